/* capture_launch(): running a graph, or making it a part of another. */
#include "graphs/capture.h"

#include "arrays/array.h"
#include "arrays/holdings.h"
#include "devices/device.h"
#include "devices/stream.h"
#include "errors.h"
#include "gradients/tape.h"
#include "interop/torch_tensor.h"
#include "launches/placement.h"
#include "launches/profile.h"
#include "signature.h"
#include "unlocked.h"

/* Its nodes may copy the address of any array that it keeps into any struct that it writes. */
static bool hold_reachable(KpState *state, KpGraph *graph)
{
    PyObject *key, *written, *kept;
    bool done = true;
    for (Py_ssize_t at = 0; done && PyDict_Next(graph->written, &at, &key, &written);)
        for (Py_ssize_t each = 0; done && ((KpArray *)written)->view.holdings &&
                                  PyDict_Next(graph->kept, &each, &key, &kept);)
            done =
                !kp_is_array(state, kept) || kp_hold_candidates(&((KpArray *)written)->view, kept);
    return done;
}

/* They may have been given other arrays since the capture. */
static bool check_structs(KpState *state, KpGraph *graph)
{
    PyObject *key, *structs;
    for (Py_ssize_t at = 0; PyDict_Next(graph->structs, &at, &key, &structs);)
        if (!kp_use_holdings(state, &((KpArray *)structs)->view, kp_cuda_of(graph->device), NULL,
                             "an array in the graph"))
            return false;
    return true;
}

static bool add_part(KpCapture *capture, KpGraph *part)
{
    KpGraph *whole = capture->graph;
    if (!kp_take_backward_passes(capture, part) || !kp_keep_object(capture, (PyObject *)part) ||
        PyDict_Update(whole->kept, part->kept) < 0 ||
        PyDict_Update(whole->written, part->written) < 0 ||
        PyDict_Update(whole->structs, part->structs) < 0 ||
        PyDict_Update(capture->parts, part->parts) < 0 ||
        !kp_enter_by_address(capture->parts, part, (PyObject *)part))
        return false;
    whole->writes_anywhere |= part->writes_anywhere;
    KpError error = {0};
    return part->cuda || kp_check(kp_state_of((PyObject *)part),
                                  kp_add_part(capture->sequence, part->sequence, &error), &error);
}

static void note_run(KpGraph *graph, bool has_run)
{
    PyObject *key, *part;
    for (Py_ssize_t at = 0; PyDict_Next(graph->parts, &at, &key, &part);)
        ((KpGraph *)part)->has_run = has_run;
    graph->has_run = has_run;
}

static bool run(KpState *state, KpGraph *graph, PyObject *given_stream, bool is_part)
{
    if (graph->cuda) {
        KpCudaStream *stream = kp_take_stream(state, graph->device, given_stream);
        bool done = stream && kp_launch_cuda_graph(state, graph->cuda, stream);
        kp_cuda_stream_release(stream);
        return done;
    }
    if (is_part)
        return true;
    const KpSettings *settings = kp_global_settings(state);
    if (!settings)
        return false;
    KpLaunchTimer *timer = settings->kernel_profiler ? kp_profile_node : NULL;
    KpUnlocked call;
    kp_unlock(&call);
    bool done = kp_sequence_replay(graph->sequence, &call.host, timer, &call.warning, &call.error);
    return kp_relock(state, &call, done);
}

static PyObject *capture_launch(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                                PyObject *keywords)
{
    static const KpSignature signature = {"capture_launch", 1, {KP_NAME_graph, KP_NAME_stream}};
    KpState *state = PyModule_GetState(module);
    PyObject *values[2];
    if (!kp_bind(state, &signature, arguments, count, keywords, values))
        return NULL;
    if (!Py_IS_TYPE(values[0], state->graph_type))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "capture_launch() takes a Graph, not %s",
                        kp_type_name_of(values[0]).text);
    KpGraph *graph = (KpGraph *)values[0];
    KpCapture *capture = kp_capture_on(state, kp_cuda_of(graph->device));
    if (kp_given(values[1]) && !kp_read_stream_on(state, values[1], graph->device))
        return NULL;
    if ((graph->writes_anywhere &&
         !(hold_reachable(state, graph) && check_structs(state, graph))) ||
        !kp_before_torch_replay(state, graph->kept, graph->written) ||
        !kp_before_graph(state, graph) || (capture && !add_part(capture, graph)))
        return NULL;
    bool done = run(state, graph, values[1], capture);
    if (!capture)
        note_run(graph, done);
    return kp_none_if(done);
}

static PyMethodDef functions[] = {
    KP_FUNCTION(capture_launch, "graph, stream=None",
                "Run a graph; on CUDA, queue it on `stream` or the device's current one.\n\n"
                "During a capture, it becomes a part of that graph."),
    {0},
};

bool kp_init_graph_launches(PyObject *module)
{
    return PyModule_AddFunctions(module, functions) == 0;
}
