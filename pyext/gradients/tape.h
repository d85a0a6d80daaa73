/* What lies behind kernpkg.Tape: a list of steps, which the backward pass walks from its end.
 *
 * Some steps are adjoints to run. The others hold values that were overwritten, and rewind memory
 * as the walk passes, so that each adjoint finds it as its launch did. */
#ifndef KP_PYEXT_TAPE_H
#define KP_PYEXT_TAPE_H

#include "gradients/results.h"
#include "gradients/watch.h"
#include "graphs/capture.h"

typedef enum KpStepKind {
    KP_STEP_LAUNCH,
    KP_STEP_COPY,
    KP_STEP_FUNCTION,
    KP_STEP_SAVED,
    KP_STEP_CHECKSUM, /* of exposed memory that is too large to copy */
    KP_STEP_BREAK,    /* no gradient may pass it; see results.h */
} KpStepKind;

typedef struct KpLaunchStep {
    KpCall call;       /* with no stream */
    KpKernel *adjoint; /* the one whose needs were met; NULL if there was none */
    PyObject *log;     /* a tuple of the adjoint's last arguments, or NULL */
    PyObject *listed;  /* see KpLaunchWish */
    PyObject *refusal; /* an exception for the backward pass to raise, or NULL */
    Py_ssize_t input_count;
    uint64_t unload_count; /* the kernel's */
    bool has_backward, has_failed;
    bool is_abandoned; /* it failed before it began */
    bool is_written[];
} KpLaunchStep;

/* It owns all that it points to, and what its kind does not use is NULL. */
typedef struct KpStep {
    KpStepKind kind;
    KpLaunchStep *launch;
    KpSaved saved;     /* saved.array is also a copy's destination, and what the last two check */
    PyObject *object;  /* a copy's source, a function, or a checksum */
    PyObject *note;    /* a function's arrays, what needs a checksum, or a break's story */
    KpCopyRange range; /* of a copy */
} KpStep;

/* Where a tape's steps were recorded; see tape_capture.c. */
typedef struct KpPlacing {
    uint64_t scope;   /* a capture's number, or 0 */
    KpGraph *graph;   /* owned; NULL for that 0 */
    PyObject *device; /* borrowed; that of the last step */
    bool spans_devices;
    uint64_t last_scope;          /* the last to have begun before its backward pass */
    const char *obstacle;         /* to any backward pass, or NULL */
    bool has_steps, was_replayed; /* the latter in that scope, since its last step */
} KpPlacing;

typedef struct KpTape {
    PyObject ob_base;
    KpState *state;
    struct KpTape *next, **link; /* among state->tapes, which holds no references */
    KpStep *steps;
    Py_ssize_t step_count, step_capacity;
    uint64_t thread;         /* on which it is open, or is being replayed */
    struct KpReplay *replay; /* NULL outside the backward pass */
    bool is_open, is_watching;
    bool is_paused;     /* it is open, but its thread is in a backward pass */
    unsigned use_count; /* of calls that point into its steps while Python code may run */

    /* Memory that an adjoint needs and that has not been saved whole. A note says what needs it,
     * and is NULL once a checksum guards it. */
    KpRanges needs;
    KpRanges mirrors;   /* the note is the copy; see tape_memory.c */
    KpRanges gradients; /* those that the steps so far use */
    KpResults results;  /* steps wrote them, and they have gradients */
    KpRanges inputs;    /* under `verify_autograd_array_access`; the note says what read it */
    /* Written while they had no gradient, which a seed may yet give them. There is a note if no
     * step would then pass that gradient back through some write. */
    KpRanges constants;

    KpPlacing placing;
    uint64_t change_count; /* of resets, and of writes to the results of steps that ran at once */
} KpTape;

/* tape.c */

bool kp_init_tapes(PyObject *module, KpState *state);
/* For the module's end, which a tape may outlast. */
void kp_detach_tapes(KpState *state);
/* The one that records this thread's work, borrowed; or NULL. */
KpTape *kp_open_tape(KpState *state);
/* After it, adding one step cannot fail. */
bool kp_reserve_step(KpTape *tape);
/* Takes over what `step` owns, even on failure. */
bool kp_add_step(KpTape *tape, KpStep step);
void kp_clear_step(KpStep *step);
/* Call it after opening or closing the tape, or changing its ranges. */
void kp_update_watching(KpTape *tape);

/* tape_record.c */

/* Runs the launch too. It may take over what `call` owns. */
bool kp_tape_launch(KpTape *tape, KpCall *call, const bool *is_written, PyObject *const *arguments,
                    const KpLaunchWish *wish);
/* Call it before a step reads or writes the array, to put a step at each break. */
bool kp_mark_breaks(KpTape *tape, KpArray *array, const char *user);
/* After the copy. `source` is NULL for a fill, and the range has its count. */
bool kp_tape_copy(KpTape *tape, KpArray *destination, KpArray *source, KpCopyRange range);
/* Raises if the steps could not follow a seed of this array through every write to it. */
bool kp_check_seeded(KpTape *tape, KpArray *output);
/* `arrays` is a tuple of ours. */
bool kp_tape_function(KpTape *tape, PyObject *function, PyObject *arrays);

/* tape_memory.c */

/* Call it before adding a step that will need the array, so that older values go before the step.
 * The second is for a step that will first write it, and then need what it wrote. */
bool kp_catch_up(KpTape *tape, const KpArray *array);
bool kp_end_mirrors(KpTape *tape, const KpArray *array);
/* From here back, the walk must find `array` as it is now. `label` begins a message. */
bool kp_need(KpTape *tape, KpArray *array, PyObject *label);
/* Saves what the write would destroy of that. With `keeps_within`, the walk will change nothing
 * outside the written array as it passes here. */
bool kp_save_needed(KpTape *tape, const KpWrite *write, bool keeps_within);
/* The same, for the backward pass's own writes to gradients. */
bool kp_save_needed_gradients(KpTape *tape);
/* Call it before other code can reach the memory. A NULL view is all memory, here and below. */
bool kp_guard_needs(KpTape *tape, const KpView *view);
bool kp_save_all_needed(KpTape *tape);

/* tape_capture.c */

/* Call these before adding a step, and before the backward pass. */
void kp_place_step(KpTape *tape, const KpStep *step);
bool kp_place_replay(KpTape *tape);
/* Whether a write to the array would go into a scope that began during the backward pass. */
bool kp_is_in_later_scope(const KpTape *tape, const KpArray *array);
/* Whether work on its device is going into a graph that it has no steps in. */
bool kp_hears_at_launch(const KpTape *tape);
/* Call these before a scope begins, before it ends, before a graph is launched, and before it
 * becomes a part. `outer` is NULL unless the scope is a body. */
bool kp_seal_tapes(KpState *state, const KpCapture *outer);
bool kp_finish_tapes(KpState *state, const KpCapture *capture);
bool kp_before_graph(KpState *state, KpGraph *graph);
bool kp_take_backward_passes(KpCapture *capture, const KpGraph *part);

/* tape_listen.c */

bool kp_tapes_are_watching(KpState *state);
/* `recorder`, which may be NULL, is the tape that will have a step for the write. It is not told of
 * a launch. */
bool kp_before_write(KpState *state, const KpTape *recorder, KpArray *array, const char *writer);
bool kp_before_launch(KpState *state, const KpTape *recorder, const KpCall *call,
                      const bool *is_written);
bool kp_before_exposure(KpState *state, KpArray *array);
/* Other tapes may be replayed before the memory is put back. */
bool kp_before_rewind(KpTape *tape, KpArray *array);
bool kp_before_replay(KpTape *tape);
/* Under `verify_autograd_array_access`. */
bool kp_warn_of_overwrite(KpTape *tape, KpArray *array, const char *writer);

/* tape_replay.c */

bool kp_replay(KpTape *tape);
/* Call it during the backward pass, before a recorded function starts another. The two could not
 * agree on whose values memory holds, if each were still to write some back. */
bool kp_lend_rewound(KpTape *tape);
/* Call it during the backward pass, before `writer` writes the array, or with NULL before it is
 * exposed. A NULL array is all memory. */
bool kp_protect_replay(KpTape *tape, KpArray *array, const char *writer);

#endif
