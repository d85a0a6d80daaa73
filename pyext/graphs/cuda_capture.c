#include "graphs/cuda_capture.h"

#include "arrays/cuda_transfer.h"
#include "launches/placement.h"
#include "settings.h"
#include "unlocked.h"

#include "runtime/cuda/graph.h"

KpCudaGraph *kp_begin_cuda_capture(KpState *state, KpCudaStream *stream, int mode, bool is_external,
                                   bool loads_kernels)
{
    if (!kp_check_not_verifying(state))
        return NULL;
    KpUnlocked call;
    kp_unlock(&call);
    KpCudaGraph *graph =
        is_external ? kp_cuda_capture_adopt(stream, &call.error)
                    : kp_cuda_capture_begin(stream, (unsigned)mode, loads_kernels, &call.error);
    kp_relock(state, &call, graph);
    return graph;
}

bool kp_end_cuda_capture(KpState *state, KpCudaGraph *graph)
{
    KpUnlocked call;
    kp_unlock(&call);
    bool done = kp_cuda_capture_end(graph, &call.error);
    return kp_relock(state, &call, done);
}

void kp_release_cuda_graph(KpCudaGraph *graph)
{
    kp_cuda_graph_release(graph);
}

bool kp_launch_cuda_graph(KpState *state, KpCudaGraph *graph, KpCudaStream *stream)
{
    KpUnlocked call;
    KpCudaTransfer transfer = {stream, .host = &call.host, .warning = &call.warning};
    kp_unlock(&call);
    bool done = kp_cuda_graph_launch(graph, &transfer, &call.error);
    return kp_relock(state, &call, done) && kp_verify_stream(state, stream);
}

typedef struct Bodies {
    PyObject *callables[2];
    KpUnlocked *call;
} Bodies;

static bool fill(void *context, unsigned body, KpError *error)
{
    const Bodies *bodies = context;
    PyEval_RestoreThread(bodies->call->host.context);
    bool done = kp_succeeded(PyObject_CallNoArgs(bodies->callables[body]));
    PyEval_SaveThread();
    return done || kp_error_set(error, KP_ERROR_HOST, NULL, "the body raised");
}

static bool capture_conditional(KpState *state, KpCudaStream *stream, const KpView *condition,
                                PyObject *on_true, PyObject *on_false, bool is_loop)
{
    const KpSettings *settings = kp_global_settings(state);
    if (!settings)
        return false;
    KpUnlocked call;
    KpCudaTransfer transfer = kp_cuda_transfer(settings, stream, &call);
    KpCudaConditional conditional = {
        {condition->device, condition->memory, .data = condition->data},
        is_loop,
        {on_true, on_false},
        fill,
        &(Bodies){{on_true, on_false}, &call}};
    PyObject *strings = Py_NewRef(settings->strings);
    kp_unlock(&call);
    bool done = kp_cuda_capture_conditional(&transfer, &conditional, &call.error);
    done = kp_relock(state, &call, done);
    Py_DECREF(strings);
    return done;
}

bool kp_capture_cuda_branch(KpState *state, KpCudaStream *stream, const KpView *condition,
                            PyObject *on_true, PyObject *on_false)
{
    return capture_conditional(state, stream, condition, on_true, on_false, false);
}

bool kp_capture_cuda_loop(KpState *state, KpCudaStream *stream, const KpView *condition,
                          PyObject *body)
{
    return capture_conditional(state, stream, condition, body, NULL, true);
}
