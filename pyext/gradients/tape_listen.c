/* Telling every tape of a write or an exposure that is about to happen. */
#include "gradients/tape.h"

#include "errors.h"

bool kp_tapes_are_watching(KpState *state)
{
    for (const KpTape *tape = state->tapes; tape; tape = tape->next)
        if (tape->is_watching)
            return true;
    return false;
}

/* Each is held while it is told, since that can run Python code. */
static bool tell_tapes(KpState *state, const KpTape *except, bool (*tell)(KpTape *, void *),
                       void *context)
{
    bool done = true;
    KpTape *held = NULL;
    for (KpTape *tape = state->tapes; done && tape; tape = tape->next) {
        if (tape == except || !tape->is_watching)
            continue;
        Py_INCREF((PyObject *)tape);
        Py_XDECREF((PyObject *)held);
        done = tell(held = tape, context);
        kp_update_watching(tape);
    }
    Py_XDECREF((PyObject *)held);
    return done;
}

bool kp_warn_of_overwrite(KpTape *tape, KpArray *array, const char *writer)
{
    const KpRange *input =
        tape->is_open ? kp_search_ranges(tape->inputs, &array->view, NULL, NULL) : NULL;
    return !input || kp_log(tape->state, KP_LOG_WARNING,
                            "%s overwrites %R, which was read earlier on the tape as %U", writer,
                            array, input->note);
}

typedef struct Writing {
    KpWrite write;
    const char *writer;
    const KpTape *recorder;
} Writing;

static bool tell_of_write(KpTape *tape, void *context)
{
    const Writing *writing = context;
    const KpWrite *write = &writing->write;
    if (tape->replay)
        return kp_protect_replay(tape, write->array, writing->writer);
    tape->change_count += !tape->placing.graph && write->array &&
                          kp_search_ranges(tape->results.ranges, &write->array->view, NULL, NULL);
    return kp_save_needed(tape, write, false) &&
           kp_warn_of_overwrite(tape, write->array, writing->writer) &&
           (tape == writing->recorder ||
            kp_note_stray_write(&tape->results, write, writing->writer));
}

bool kp_before_write(KpState *state, const KpTape *recorder, KpArray *array, const char *writer)
{
    return tell_tapes(state, NULL, tell_of_write, &(Writing){{.array = array}, writer, recorder});
}

static bool tell_of_rewind(KpTape *tape, void *array)
{
    return tape->replay ? kp_protect_replay(tape, array, "backward()")
                        : kp_save_needed(tape, &(KpWrite){.array = array}, false);
}

bool kp_before_rewind(KpTape *tape, KpArray *array)
{
    return tell_tapes(tape->state, tape, tell_of_rewind, array);
}

static bool tell_of_replay(KpTape *tape, void *Py_UNUSED(context))
{
    return !tape->replay || kp_lend_rewound(tape);
}

bool kp_before_replay(KpTape *tape)
{
    return tell_tapes(tape->state, tape, tell_of_replay, NULL);
}

static bool tell_of_exposure(KpTape *tape, void *array)
{
    if (tape->replay)
        return kp_protect_replay(tape, array, NULL);
    if (!array && kp_hears_at_launch(tape))
        return true;
    const KpView *view = array ? &((KpArray *)array)->view : NULL;
    return kp_guard_needs(tape, view) && kp_guard_results(&tape->results, view);
}

bool kp_before_exposure(KpState *state, KpArray *array)
{
    return tell_tapes(state, NULL, tell_of_exposure, array);
}

bool kp_before_launch(KpState *state, const KpTape *recorder, const KpCall *call,
                      const bool *is_written)
{
    const KpLeaves *leaves = &call->kernel->leaves;
    bool done = !call->addresses.follows || tell_tapes(state, recorder, tell_of_exposure, NULL);
    for (uint32_t leaf = 0; done && leaf < leaves->count; leaf++)
        if (is_written[leaf])
            done = tell_tapes(state, recorder, tell_of_write,
                              &(Writing){{kp_call_array(call, leaf), call, is_written, leaf},
                                         .writer = leaves->labels[leaf]});
    for (Py_ssize_t at = 0; done && call->writes_held_arrays && at < kp_held_count(call); at++)
        done = tell_tapes(state, recorder, tell_of_write,
                          &(Writing){{.array = kp_held_array(call, at)}, .writer = "a launch"});
    return done;
}
