/* Tapes and graphs. A tape does all its work by launches, copies and fills, so in a capture its
 * saving is recorded too, and each replay refreshes what it holds.
 *
 * That is right only while its steps and its backward pass run together, in order. So all its steps
 * must come from one scope; and where a scope begins or ends, the tape is *sealed*: it saves all
 * that it still needs, after which no write matters to it. */
#include "gradients/tape.h"

#include "arrays/holdings.h"
#include "devices/device.h"
#include "errors.h"
#include "gradients/tangents.h"
#include "graphs/capture.h"

/* The one that would take the tape's work. */
static KpCapture *capture_for(const KpTape *tape)
{
    PyObject *device = tape->placing.device;
    return device ? kp_capture_on(tape->state, kp_cuda_of(device)) : kp_thread_capture(tape->state);
}

static void note_device(KpPlacing *placing, PyObject *device)
{
    placing->spans_devices |= placing->device && placing->device != device;
    placing->device = device;
}

static void note_devices(KpPlacing *placing, const KpStep *step)
{
    if (step->launch)
        note_device(placing, step->launch->call.site.device);
    if (step->saved.array)
        note_device(placing, step->saved.array->device);
    for (Py_ssize_t at = 0; step->kind == KP_STEP_FUNCTION && at < PyTuple_Size(step->note); at++)
        note_device(placing, ((KpArray *)PyTuple_GetItem(step->note, at))->device);
    const KpArray *source = step->kind == KP_STEP_COPY ? (KpArray *)step->object : NULL;
    if (source)
        placing->spans_devices |= source->device != placing->device;
    /* A copy between the host and a GPU is the GPU's work. */
    if (source && !kp_cuda_of(placing->device))
        placing->device = source->device;
}

void kp_place_step(KpTape *tape, const KpStep *step)
{
    KpPlacing *placing = &tape->placing;
    if (step->launch && !step->launch->adjoint && !step->launch->refusal)
        return;
    note_devices(placing, step);
    const KpCapture *capture = capture_for(tape);
    uint64_t scope = capture ? capture->number : 0;
    if (!placing->has_steps && capture)
        placing->graph = (KpGraph *)Py_NewRef((PyObject *)capture->graph);
    else if (placing->has_steps && placing->scope != scope)
        placing->obstacle = "only some of its steps were recorded in a graph, or in the body of a "
                            "branch or a loop; record the whole tape there, or none of it";
    placing->scope = scope;
    placing->has_steps = true;
    placing->was_replayed = false;
}

/* Each is held while it is visited, since that can run Python code. */
static bool each_tape(KpState *state, bool (*visit)(KpTape *tape, const KpCapture *capture),
                      const KpCapture *capture)
{
    bool done = true;
    KpTape *held = NULL;
    for (KpTape *tape = state->tapes; done && tape; tape = tape->next) {
        Py_INCREF((PyObject *)tape);
        Py_XDECREF((PyObject *)held);
        done = visit(held = tape, capture);
        kp_update_watching(tape);
    }
    Py_XDECREF((PyObject *)held);
    return done;
}

static bool is_recorded_in(const KpTape *tape, const KpCapture *capture)
{
    return tape->placing.has_steps && tape->placing.scope == (capture ? capture->number : 0);
}

/* A recorded function's body cannot save what it writes. Its graph tells of that when launched. */
static bool seal(KpTape *tape, const KpCapture *outer)
{
    if (tape->replay)
        return !outer || kp_protect_replay(tape, NULL, NULL);
    return !is_recorded_in(tape, outer) || kp_save_all_needed(tape);
}

bool kp_seal_tapes(KpState *state, const KpCapture *outer)
{
    /* Which arrays have tangents is settled once, but changes from one trip or replay to the next.
     */
    if (kp_open_tangents(state))
        return kp_raise(state, KP_EXCEPTION_UNSUPPORTED, "forward mode cannot follow %s",
                        outer ? "a graph's branch or loop" : "a graph; begin the capture first");
    return each_tape(state, seal, outer);
}

bool kp_is_in_later_scope(const KpTape *tape, const KpArray *array)
{
    const KpCapture *capture = kp_capture_on(tape->state, array->view.device);
    return capture && capture->number > tape->placing.last_scope;
}

bool kp_hears_at_launch(const KpTape *tape)
{
    const KpCapture *capture = capture_for(tape);
    return capture && tape->placing.graph != capture->graph;
}

/* Most tapes have had their backward pass by now, and sealing would copy for nothing. */
static bool finish(KpTape *tape, const KpCapture *capture)
{
    if (!is_recorded_in(tape, capture) || tape->replay)
        return true;
    if (capture->outer)
        tape->placing.obstacle = "it was recorded in the body of a branch or a loop, so its "
                                 "backward pass must be in that body too";
    else if (tape->placing.was_replayed)
        tape->placing.obstacle = "it was recorded in a graph together with a backward pass, and "
                                 "keeps no values for another; launch the graph";
    else
        return kp_save_all_needed(tape);
    kp_clear_ranges(&tape->needs);
    kp_clear_ranges(&tape->mirrors);
    return true;
}

bool kp_finish_tapes(KpState *state, const KpCapture *capture)
{
    return each_tape(state, finish, capture);
}

/* `entry` is as in KpGraph.tapes. It needs no check if the forward pass is sure to run before it.
 */
static bool add_backward_pass(KpCapture *capture, PyObject *entry)
{
    const KpTape *tape = (KpTape *)PyTuple_GetItem(entry, 0);
    PyObject *forward = PyLong_FromVoidPtr(tape->placing.graph);
    bool is_safe = tape->placing.graph == capture->graph;
    for (const KpCapture *scope = capture; forward && scope; scope = scope->outer)
        is_safe |= PyDict_GetItem(scope->parts, forward) != NULL;
    bool done = forward && (is_safe || kp_enter_by_address(capture->graph->tapes, tape, entry));
    Py_XDECREF(forward);
    return done;
}

bool kp_take_backward_passes(KpCapture *capture, const KpGraph *part)
{
    PyObject *key, *entry;
    for (Py_ssize_t at = 0; PyDict_Next(part->tapes, &at, &key, &entry);)
        if (!add_backward_pass(capture, entry))
            return false;
    return true;
}

bool kp_place_replay(KpTape *tape)
{
    KpPlacing *placing = &tape->placing;
    KpCapture *capture = capture_for(tape);
    const char *obstacle = placing->obstacle;
    if (!obstacle && placing->spans_devices && kp_thread_capture(tape->state))
        obstacle = "it has steps on several devices, and a graph takes those of only one";
    if (!obstacle && !capture && placing->graph && !placing->graph->has_run)
        obstacle = "it was recorded in a graph that has not been launched, or has failed";
    if (obstacle)
        return kp_raise(tape->state, KP_EXCEPTION_RUNTIME, "the tape can give no gradient: %s",
                        obstacle);
    placing->last_scope = tape->state->capture_count;
    placing->was_replayed = capture && capture->number == placing->scope;
    if (!capture || !placing->has_steps)
        return true;
    PyObject *entry = Py_BuildValue("(OK)", tape, (unsigned long long)tape->change_count);
    bool done = entry && add_backward_pass(capture, entry);
    Py_XDECREF(entry);
    return done;
}

/* A backward pass that was captured apart from its forward pass has the values of that. */
static bool check_tapes(KpState *state, const KpGraph *graph)
{
    PyObject *key, *entry;
    for (Py_ssize_t at = 0; PyDict_Next(graph->tapes, &at, &key, &entry);) {
        const KpTape *tape = (KpTape *)PyTuple_GetItem(entry, 0);
        const KpGraph *forward = tape->placing.graph;
        if (forward && !forward->has_run && !kp_capture_on(state, kp_cuda_of(graph->device)))
            return kp_raise(state, KP_EXCEPTION_RUNTIME,
                            "this graph has the backward pass of a tape whose own graph has not "
                            "been launched, or has failed");
        if (tape->change_count != PyLong_AsUnsignedLongLong(PyTuple_GetItem(entry, 1)))
            return kp_raise(state, KP_EXCEPTION_RUNTIME,
                            "this graph has the backward pass of a tape that has since been reset, "
                            "or whose results have been overwritten, so it would give the gradient "
                            "at old values; capture the forward pass too");
    }
    return true;
}

static bool refuse_taping(KpState *state, const char *verb, PyObject *array)
{
    return kp_raise(state, KP_EXCEPTION_UNSUPPORTED,
                    "a tape cannot record a graph, and this one %s %R, which has a gradient; open "
                    "the tape inside the capture",
                    verb, array);
}

static bool check_held(KpState *state, const KpArray *structs)
{
    PyObject *arrays = kp_held_arrays(&structs->view);
    bool done = arrays;
    for (Py_ssize_t at = 0; done && at < PyList_Size(arrays); at++) {
        KpArray *held = (KpArray *)PyList_GetItem(arrays, at);
        done = held->gradient ? refuse_taping(state, "may write", (PyObject *)held)
                              : check_held(state, held);
    }
    Py_XDECREF(arrays);
    return done;
}

static bool check_writes_constants(KpState *state, const KpGraph *graph)
{
    PyObject *key, *array;
    for (Py_ssize_t at = 0; PyDict_Next(graph->written, &at, &key, &array);)
        if (((KpArray *)array)->gradient)
            return refuse_taping(state, "writes", array);
    for (Py_ssize_t at = 0; PyDict_Next(graph->structs, &at, &key, &array);)
        if (!check_held(state, (KpArray *)array))
            return false;
    return true;
}

static bool announce(KpState *state, const KpGraph *graph)
{
    if (kp_open_tangents(state))
        return kp_raise(state, KP_EXCEPTION_UNSUPPORTED,
                        "forward mode cannot follow a graph; call what was captured instead");
    bool done = !kp_open_tape(state) || check_writes_constants(state, graph);
    PyObject *key, *array;
    for (Py_ssize_t at = 0; done && PyDict_Next(graph->written, &at, &key, &array);)
        done = kp_before_write(state, NULL, (KpArray *)array, "a graph");
    return done && (!graph->writes_anywhere || kp_before_exposure(state, NULL));
}

/* In this order, since the graph may itself overwrite the results of a tape that it has. */
bool kp_before_graph(KpState *state, KpGraph *graph)
{
    return (!state->watcher_count || announce(state, graph)) && check_tapes(state, graph);
}
