/* The backward pass, from a tape's last step to its first. */
#include "gradients/tape.h"

#include "errors.h"
#include "gradients/accumulate.h"
#include "gradients/adjoint.h"
#include "gradients/compare.h"
#include "gradients/rewind.h"

#include <string.h>

typedef struct KpReplay {
    KpRewind rewind;
    PyObject *retained; /* see adjoint.h */
    /* While a recorded function runs: the needed memory that it may have changed. */
    bool is_in_function;
    KpRanges lent;
    KpUndo loans;
} KpReplay;

static bool warn_of_no_backward(KpState *state, const KpLaunchStep *step)
{
    const KpKernel *kernel = step->call.kernel;
    for (uint32_t leaf = 0; leaf < kernel->leaves.count; leaf++)
        if (step->is_written[leaf] && kp_gradient_of(kp_call_array(&step->call, leaf)))
            return kp_log(state, KP_LOG_WARNING,
                          "kernel `%U` has enable_backward=False, so no gradient flows back from "
                          "`%s`, which it writes, and gradients may be wrong",
                          kernel->decorated.name, kernel->leaves.names[leaf]);
    return !step->call.writes_held_arrays ||
           kp_log(
               state, KP_LOG_WARNING,
               "kernel `%U` has enable_backward=False, so no gradient flows back from the arrays "
               "that it writes inside structs, and gradients may be wrong",
               kernel->decorated.name);
}

/* An adjoint for other gradients than were recorded will do if it needs no more than was kept, and
 * comes from the same code and constants. */
static bool check_kept(KpState *state, const KpLaunchStep *step, const KpDerivative *wanted)
{
    static const KpDerivative nothing;
    const KpDerivative *kept =
        step->adjoint && step->adjoint->derivative ? step->adjoint->derivative : &nothing;
    const KpKernel *kernel = step->call.kernel;
    bool is_kept = !wanted->derived.logged_at && (!step->call.held || kept->derived.program);
    const char *changed = "";
    for (uint32_t leaf = 0; leaf < kernel->leaves.count; leaf++) {
        const KpDerivedUse *use = &wanted->derived.uses[leaf], *had = &kept->derived.uses[leaf];
        bool is_constant = !step->is_written[leaf] && !wanted->derivation.overlaps[leaf];
        is_kept &= wanted->derivation.ignores_overwrites ||
                   (is_constant ? (use->needs_before || use->needs_after) <=
                                      (had->needs_before || had->needs_after)
                                : use->needs_before <= had->needs_before &&
                                      use->needs_after <= had->needs_after);
        if (wanted->derivation.varies[leaf] != kept->derivation.varies[leaf])
            changed = kernel->leaves.names[leaf];
    }
    bool is_reloaded = kernel->unload_count != step->unload_count;
    return (is_kept && !is_reloaded) || !wanted->derived.program ||
           kp_raise(
               state, KP_EXCEPTION_RUNTIME,
               "`requires_grad` of the argument `%s` of kernel `%U` has changed since the launch "
               "was recorded, and %s; set it before the launch",
               changed, kernel->decorated.name,
               is_reloaded ? "the kernel has been unloaded or its functions redefined"
                           : "the tape lacks values that its adjoint now needs");
}

static bool has_other_gradient(KpRange *result, void *context)
{
    const KpArray *array = context, *other = result->array;
    return other->allocation == array->allocation && other->gradient &&
           !kp_views_share_memory(&other->gradient->view, &array->gradient->view);
}

static bool check_shared_gradient(KpTape *tape, KpArray *array, const char *user)
{
    return !kp_gradient_of(array) || !array->allocation || !array->allocation->has_new_gradient ||
           !kp_search_ranges(tape->results.ranges, &array->view, has_other_gradient, array) ||
           kp_raise(tape->state, KP_EXCEPTION_RUNTIME,
                    "%s was given %R, which the tape wrote through a view that has another `grad`; "
                    "set `grad` and `requires_grad` before taking views",
                    user, array);
}

static bool run_adjoint(KpTape *tape, const KpLaunchStep *step, KpKernel *adjoint, PyObject *log)
{
    const KpCall *call = &step->call;
    KpRewind *rewind = &tape->replay->rewind;
    KpReferences arguments;
    kp_begin_arguments(call, NULL, &arguments);
    bool done =
        !(call->addresses.takes || call->addresses.follows) || kp_settle_memory(rewind, NULL);
    for (Py_ssize_t at = 0; done && at < kp_held_count(call); at++)
        done = kp_settle_memory(rewind, &kp_held_array(call, at)->view);
    for (uint32_t leaf = 0; done && leaf < arguments.count; leaf++) {
        const KpDerivedUse *use = &adjoint->derivative->derived.uses[leaf];
        KpArray *array = kp_call_array(call, leaf), *then = NULL;
        done = check_shared_gradient(tape, array, call->kernel->leaves.labels[leaf]);
        if (done && array && (use->needs_before || use->needs_after) &&
            (done = (then = kp_rewound(rewind, array)))) {
            Py_DECREF(arguments.at[leaf]);
            arguments.at[leaf] = (PyObject *)then;
        }
    }
    done = done && kp_run_adjoint(tape->state, call, step->is_written, adjoint, arguments.at, NULL,
                                  log, tape->replay->retained);
    kp_release_references(&arguments);
    return done;
}

static bool replay_launch(KpTape *tape, const KpLaunchStep *step)
{
    KpState *state = tape->state;
    const KpCall *call = &step->call;
    const KpDerivation *recorded = step->adjoint ? &step->adjoint->derivative->derivation : NULL;
    KpDerivation derivation;
    if (recorded)
        memcpy(&derivation, recorded, sizeof derivation);
    else
        kp_begin_derivation(call, step->is_written, KP_DERIVE_ADJOINT, &derivation);
    if (step->is_abandoned || !kp_find_gradients(call, &derivation))
        return true;
    if (step->refusal) {
        PyErr_SetObject((PyObject *)Py_TYPE(step->refusal), step->refusal);
        return false;
    }
    if (step->has_failed)
        return kp_raise(state, KP_EXCEPTION_RUNTIME,
                        "a launch of kernel `%U` failed while the tape recorded it, so there is no "
                        "gradient; reset the tape and record again",
                        call->kernel->decorated.name);
    if (!step->has_backward)
        return warn_of_no_backward(state, step);
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): one is a copy of the other */
    if (recorded && !memcmp(&derivation, recorded, sizeof derivation))
        return run_adjoint(tape, step, step->adjoint, step->log);
    KpKernel *adjoint = kp_derived_kernel(state, call->kernel, &derivation);
    bool done = adjoint && check_kept(state, step, adjoint->derivative) &&
                run_adjoint(tape, step, adjoint, NULL);
    Py_XDECREF((PyObject *)adjoint);
    return done;
}

static bool replay_copy(KpTape *tape, const KpStep *step)
{
    KpState *state = tape->state;
    KpArray *to = kp_gradient_of(step->saved.array),
            *from = kp_gradient_of((KpArray *)step->object);
    if (!to)
        return true;
    if (!check_shared_gradient(tape, step->saved.array, "copy()") ||
        !check_shared_gradient(tape, (KpArray *)step->object, "copy()"))
        return false;
    Py_INCREF((PyObject *)to);
    Py_XINCREF((PyObject *)from);
    KpArray *before = NULL;
    bool done =
        (!step->saved.array->retains_gradient || (before = kp_begin_retaining(state, to))) &&
        kp_before_write(state, NULL, to, "backward()") &&
        (!from || kp_before_write(state, NULL, from, "backward()")) &&
        kp_copy_backward(state, to, from, step->range);
    if (done && before)
        done = kp_end_retaining(state, to, before, tape->replay->retained);
    else
        Py_XDECREF((PyObject *)before);
    Py_XDECREF((PyObject *)from);
    Py_DECREF(to);
    return done;
}

static bool verify_checksum(KpTape *tape, const KpStep *step)
{
    KpState *state = tape->state;
    KpArray *seen = kp_rewound(&tape->replay->rewind, step->saved.array);
    PyObject *now = seen ? kp_checksum(state, seen) : NULL;
    Py_XDECREF((PyObject *)seen);
    int is_same = now ? PyObject_RichCompareBool(now, step->object, Py_EQ) : -1;
    Py_XDECREF(now);
    return is_same > 0 ||
           (!is_same && kp_raise(state, KP_EXCEPTION_RUNTIME,
                                 "%U, %R, has been changed by other code, such as NumPy, or "
                                 "through its address since it "
                                 "was recorded, and the gradient needs the old values; change it "
                                 "with assign(), or give the launch a copy",
                                 step->note, step->saved.array));
}

static bool cross_break(KpState *state, const KpStep *step)
{
    const KpArray *gradient = kp_gradient_of(step->saved.array);
    int is_zero = gradient ? kp_is_all_zeros(state, gradient) : 1;
    if (is_zero)
        return is_zero > 0;
    return kp_raise(state, KP_EXCEPTION_RUNTIME,
                    "%U, so its gradient cannot be followed back to the step that wrote it before; "
                    "make that write on the tape, with a kernel, assign() or fill_(), or call "
                    "reset() if the earlier steps are done with",
                    step->note);
}

static bool lend(void *context, KpArray *array, PyObject *Py_UNUSED(note))
{
    KpTape *tape = context;
    KpReplay *replay = tape->replay;
    KpSaved saved = {0};
    /* That scope may run any number of times, so it is lent to before it does. */
    return !array->view.writable || kp_is_in_later_scope(tape, array) ||
           kp_find_range(replay->lent, &array->view) ||
           (kp_settle_memory(&replay->rewind, &array->view) &&
            kp_push_undo(&replay->loans, &saved, kp_save_array(tape->state, array, &saved)) &&
            kp_note_range(&replay->lent, array, NULL));
}

static bool lend_if_exposed(void *context, KpArray *array, PyObject *note)
{
    KpTape *tape = context;
    return !kp_is_exposed(array) || lend(tape, array, note);
}

bool kp_protect_replay(KpTape *tape, KpArray *array, const char *writer)
{
    KpReplay *replay = tape->replay;
    bool is_ours = tape->thread == kp_thread_number();
    /* Adjoints write only gradients, and other threads are free to look. */
    if (is_ours ? !replay->is_in_function : !writer)
        return true;
    KpRanges *kept[] = {&tape->needs, &replay->rewind.pending, &replay->rewind.settled};
    for (size_t index = 0; index < Py_ARRAY_LENGTH(kept); index++) {
        if (!array && !kp_visit_ranges(kept[index], NULL, lend, tape))
            return false;
        if (array && kp_search_ranges(*kept[index], &array->view, NULL, NULL))
            return is_ours
                       ? lend(tape, array, NULL)
                       : (bool)kp_raise(tape->state, KP_EXCEPTION_RUNTIME,
                                        "%s would overwrite %R, which a backward pass on another "
                                        "thread is using; wait for it",
                                        writer, array);
    }
    return true;
}

/* The function may use needed memory as scratch: that is put back when it returns. */
static bool replay_function(KpTape *tape, const KpStep *step)
{
    KpReplay *replay = tape->replay;
    bool done = true;
    for (Py_ssize_t index = 0; done && index < PyTuple_Size(step->note); index++)
        done = kp_settle_memory(&replay->rewind,
                                &((KpArray *)PyTuple_GetItem(step->note, index))->view);
    if (done && kp_visit_ranges(&replay->rewind.settled, NULL, lend_if_exposed, tape)) {
        replay->is_in_function = true;
        kp_succeeded(PyObject_CallNoArgs(step->object));
        replay->is_in_function = false;
    }
    done = kp_undo(tape->state, &replay->loans);
    kp_clear_undo(&replay->loans);
    kp_clear_ranges(&replay->lent);
    return done;
}

static bool step_back(KpTape *tape, KpStep step)
{
    switch (step.kind) {
    case KP_STEP_LAUNCH:
        return replay_launch(tape, step.launch);
    case KP_STEP_COPY:
        return replay_copy(tape, &step);
    case KP_STEP_FUNCTION:
        return replay_function(tape, &step);
    case KP_STEP_SAVED:
        return kp_rewind(&tape->replay->rewind, &step.saved);
    case KP_STEP_CHECKSUM:
        return verify_checksum(tape, &step);
    case KP_STEP_BREAK:
        return cross_break(tape->state, &step);
    }
    return true;
}

static bool prepare_to_settle(void *owner, KpArray *array)
{
    KpTape *tape = owner;
    if (!kp_search_ranges(tape->gradients, &array->view, NULL, NULL))
        return kp_before_rewind(tape, array);
    return kp_raise(tape->state, KP_EXCEPTION_RUNTIME,
                    "the backward pass needs earlier values of %R, which is also a gradient that "
                    "it writes; record with a clone() of it",
                    array);
}

static bool rewind_to_mirror(void *context, KpArray *array, PyObject *mirror)
{
    KpTape *tape = context;
    return kp_rewind(&tape->replay->rewind, &(KpSaved){array, .values = (KpArray *)mirror});
}

bool kp_lend_rewound(KpTape *tape)
{
    KpReplay *replay = tape->replay;
    return tape->thread != kp_thread_number() || !replay->is_in_function ||
           kp_visit_ranges(&replay->rewind.pending, NULL, lend, tape);
}

bool kp_replay(KpTape *tape)
{
    /* Not on the stack, which a child of fork would give to a new thread. */
    KpReplay *replay = PyMem_Malloc(sizeof *replay);
    if (!replay)
        return PyErr_NoMemory();
    *replay = (KpReplay){{tape->state, prepare_to_settle, .owner = tape}, .retained = PyDict_New()};
    tape->replay = replay;
    tape->thread = kp_thread_number();
    kp_update_watching(tape);
    bool done = replay->retained && kp_save_needed_gradients(tape) &&
                kp_visit_ranges(&tape->mirrors, NULL, rewind_to_mirror, tape);
    for (Py_ssize_t index = tape->step_count; done && index-- > 0;)
        done = PyErr_CheckSignals() == 0 && step_back(tape, tape->steps[index]);
    done = kp_end_rewind(&replay->rewind) && kp_give_back_retained(tape->state, replay->retained);
    tape->replay = NULL;
    kp_update_watching(tape);
    kp_clear_ranges(&tape->inputs);
    Py_XDECREF(replay->retained);
    PyMem_Free(replay);
    return done;
}
