/* kernpkg.Graph: beginning and ending a capture, and its branches and loops. */
#include "graphs/capture.h"

#include "arrays/array.h"
#include "devices/device.h"
#include "devices/stream.h"
#include "errors.h"
#include "gradients/tape.h"
#include "launches/placement.h"
#include "signature.h"
#include "unlocked.h"

#include <structmember.h>

static int graph_traverse(KpGraph *self, visitproc visit, void *arg)
{
    PyObject *members[] = {(PyObject *)Py_TYPE((PyObject *)self),
                           self->device,
                           self->kept,
                           self->written,
                           self->structs,
                           self->parts,
                           self->tapes,
                           self->attributes};
    for (size_t index = 0; index < KP_COUNT(members); index++)
        Py_VISIT(members[index]);
    return 0;
}

/* Any cycle leads through one of its dicts, so it needs no tp_clear. */
static void graph_dealloc(KpGraph *self)
{
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_GC_UnTrack(self);
    if (self->weak_references)
        PyObject_ClearWeakRefs((PyObject *)self);
    kp_sequence_free(self->sequence);
    kp_release_cuda_graph(self->cuda);
    PyObject *members[] = {self->kept,  self->written,    self->structs, self->parts,
                           self->tapes, self->attributes, self->device};
    for (size_t index = 0; index < KP_COUNT(members); index++)
        Py_XDECREF(members[index]);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

static PyObject *graph_repr(KpGraph *self)
{
    return PyUnicode_FromFormat("<Graph on %S>", self->device);
}

static PyMemberDef graph_members[] = {
    {"device", T_OBJECT, offsetof(KpGraph, device), READONLY, "Where it was captured, and runs."},
    {"__dictoffset__", T_PYSSIZET, offsetof(KpGraph, attributes), READONLY, NULL},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(KpGraph, weak_references), READONLY, NULL},
    {0},
};

static PyType_Spec graph_spec = {
    .name = "kernpkg.Graph",
    .basicsize = sizeof(KpGraph),
    .flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots =
        (PyType_Slot[]){
            {Py_tp_doc, "Captured work, for capture_launch(). It keeps alive all that it uses."},
            {Py_tp_traverse, graph_traverse},
            {Py_tp_dealloc, graph_dealloc},
            {Py_tp_repr, graph_repr},
            {Py_tp_members, graph_members},
            {0}},
};

static KpGraph *new_graph(KpState *state, PyObject *device)
{
    KpGraph *graph = (KpGraph *)PyType_GenericAlloc(state->graph_type, 0);
    if (!graph)
        return NULL;
    graph->device = Py_NewRef(device);
    if (!(graph->kept = PyDict_New()) || !(graph->written = PyDict_New()) ||
        !(graph->structs = PyDict_New()) || !(graph->parts = PyDict_New()) ||
        !(graph->tapes = PyDict_New()))
        Py_CLEAR(graph);
    return graph;
}

/* Scopes. Each owns its graph, and the outermost its stream. */

static void unlink_capture(KpState *state, KpCapture *capture)
{
    KpCapture **link = &state->captures;
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;
    if (!capture->outer)
        kp_cuda_stream_release(capture->stream);
    Py_XDECREF(capture->parts);
    Py_DECREF(capture->graph);
    PyMem_Free(capture);
}

/* When its thread ends, or is lost in a fork. The next thread would get the same identifier, and
 * have all its work captured. */
static void abandon(PyObject *capsule)
{
    KpGraph *graph = (KpGraph *)Py_NewRef(PyCapsule_GetPointer(capsule, NULL));
    KpState *state = kp_state_of((PyObject *)graph);
    for (KpCapture *capture = state->captures, *next; capture; capture = next) {
        next = capture->next;
        if (capture->graph == graph)
            unlink_capture(state, capture);
    }
    if (graph->cuda && !kp_end_cuda_capture(state, graph->cuda))
        PyErr_Clear();
    Py_DECREF(graph);
}

static bool tie_to_thread(KpGraph *graph)
{
    PyObject *locals = PyThreadState_GetDict();
    PyObject *capsule = locals ? PyCapsule_New(graph, NULL, NULL) : PyErr_NoMemory();
    bool done = capsule && PyDict_SetItem(locals, (PyObject *)graph, capsule) == 0 &&
                PyCapsule_SetDestructor(capsule, abandon) == 0;
    Py_XDECREF(capsule);
    return done;
}

static void leave(KpState *state, KpCapture *capture)
{
    PyObject *locals = PyThreadState_GetDict(), *graph = (PyObject *)capture->graph;
    PyObject *capsule = capture->outer ? NULL : PyDict_GetItem(locals, graph);
    if (capsule && PyCapsule_SetDestructor(capsule, NULL) == 0)
        PyDict_DelItem(locals, graph);
    unlink_capture(state, capture);
}

static KpCapture *enter(KpState *state, KpCapture model)
{
    KpCapture *capture = PyMem_Malloc(sizeof *capture);
    if (!capture)
        return (KpCapture *)PyErr_NoMemory();
    model.parts = model.outer ? PyDict_New() : Py_NewRef(model.graph->parts);
    if (!model.parts || (!model.outer && !tie_to_thread(model.graph))) {
        Py_XDECREF(model.parts);
        PyMem_Free(capture);
        return NULL;
    }
    *capture = model;
    Py_INCREF((PyObject *)capture->graph);
    capture->thread = PyThread_get_thread_ident();
    capture->number = ++state->capture_count;
    capture->next = state->captures;
    return state->captures = capture;
}

/* Borrowed: that of the stream if there is one. */
static PyObject *find_site(KpState *state, PyObject *device, PyObject *stream)
{
    if (!kp_given(stream))
        return kp_find_device(state, device);
    return kp_place_launch(state, device, stream, NULL, NULL, 0);
}

static PyObject *begin_capture(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    PyObject *name, *given_stream, *device;
    int is_external, mode, loads_kernels;
    if (!PyArg_ParseTuple(arguments, "OOpip", &name, &given_stream, &is_external, &mode,
                          &loads_kernels) ||
        !(device = find_site(state, name, given_stream)))
        return NULL;
    if (kp_capture_on(state, kp_cuda_of(device)))
        return kp_raise(state, KP_EXCEPTION_RUNTIME,
                        "this thread is already capturing a graph on %S", device);
    if (is_external && !kp_cuda_of(device))
        return kp_raise(state, KP_EXCEPTION_VALUE, "only a capture on CUDA can be `external`");
    KpGraph *graph = kp_seal_tapes(state, NULL) ? new_graph(state, device) : NULL;
    KpCudaStream *stream = NULL;
    bool done = graph;
    if (done && kp_cuda_of(device))
        done =
            (stream = kp_take_stream(state, device, given_stream)) &&
            (graph->cuda = kp_begin_cuda_capture(state, stream, mode, is_external, loads_kernels));
    else if (done && !(graph->sequence = kp_sequence_new()))
        done = PyErr_NoMemory();
    if (!(done = done &&
                 enter(state, (KpCapture){graph, .sequence = graph->sequence, .stream = stream})))
        kp_cuda_stream_release(stream);
    Py_XDECREF((PyObject *)graph);
    return kp_none_if(done);
}

static PyObject *end_capture(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    PyObject *name, *stream, *device;
    if (!PyArg_ParseTuple(arguments, "OO", &name, &stream))
        return NULL;
    KpCapture *capture = kp_thread_capture(state);
    if (!capture || kp_given(name) || kp_given(stream)) {
        if (!(device = find_site(state, name, stream)))
            return NULL;
        if (!(capture = kp_capture_on(state, kp_cuda_of(device))))
            return kp_raise(state, KP_EXCEPTION_RUNTIME,
                            "there is no capture to end: this thread has not begun one on %S",
                            device);
    }
    if (kp_given(stream) && ((KpStream *)stream)->cuda != capture->stream)
        return kp_raise(state, KP_EXCEPTION_RUNTIME,
                        "a capture must end on the stream where it began");
    if (capture->outer)
        return kp_raise(state, KP_EXCEPTION_RUNTIME,
                        "a capture cannot end inside the body of a branch or a loop");
    KpGraph *graph = (KpGraph *)Py_NewRef((PyObject *)capture->graph);
    bool done = kp_finish_tapes(state, capture);
    leave(state, capture);
    /* The stream must leave its capture in any case. */
    PyObject *class, *failure, *traceback;
    PyErr_Fetch(&class, &failure, &traceback);
    done = (!graph->cuda || kp_end_cuda_capture(state, graph->cuda)) && done;
    if (class)
        PyErr_Restore(class, failure, traceback);
    if (!done)
        Py_CLEAR(graph);
    return (PyObject *)graph;
}

/* Branches and loops. */

static PyObject *call_in_scope(KpCapture *outer, KpSequence *sequence, PyObject *body)
{
    KpState *state = kp_state_of((PyObject *)outer->graph);
    KpCapture *inner = enter(
        state, (KpCapture){outer->graph, outer, .sequence = sequence, .stream = outer->stream});
    if (!inner)
        return NULL;
    bool done = kp_succeeded(PyObject_CallNoArgs(body));
    /* Even after a failure, from which the capture may go on. */
    done = kp_finish_tapes(state, inner) && done;
    leave(state, inner);
    return kp_none_if(done);
}

/* `bound` is (the graph, a body). */
static PyObject *call_cuda_body(PyObject *bound, PyObject *Py_UNUSED(ignored))
{
    const KpGraph *graph = (KpGraph *)PyTuple_GetItem(bound, 0);
    return call_in_scope(kp_capture_on(kp_state_of((PyObject *)graph), kp_cuda_of(graph->device)),
                         NULL, PyTuple_GetItem(bound, 1));
}

static bool capture_on_cuda(KpCapture *capture, const KpView *condition, PyObject *given_stream,
                            PyObject *const bodies[2], bool is_loop)
{
    static PyMethodDef method = {"body", call_cuda_body, METH_NOARGS, NULL};
    KpGraph *graph = capture->graph;
    KpState *state = kp_state_of((PyObject *)graph);
    PyObject *scoped[2] = {NULL, NULL};
    KpCudaStream *stream = kp_take_stream(state, graph->device, given_stream);
    bool done = stream;
    for (int k = 0; done && k < 2; k++) {
        PyObject *bound = kp_given(bodies[k]) ? PyTuple_Pack(2, graph, bodies[k]) : NULL;
        done = !kp_given(bodies[k]) || (bound && (scoped[k] = PyCFunction_New(&method, bound)));
        Py_XDECREF(bound);
    }
    done =
        done && (is_loop ? kp_capture_cuda_loop(state, stream, condition, scoped[0])
                         : kp_capture_cuda_branch(state, stream, condition, scoped[0], scoped[1]));
    Py_XDECREF(scoped[0]);
    Py_XDECREF(scoped[1]);
    kp_cuda_stream_release(stream);
    return done;
}

static bool capture_on_cpu(KpCapture *capture, const KpView *condition, PyObject *const bodies[2],
                           bool is_loop)
{
    KpSequence *sequences[2] = {NULL, NULL};
    for (int k = 0; k < 2; k++) {
        if (!kp_given(bodies[k]))
            continue;
        if (!(sequences[k] = kp_sequence_body(capture->sequence)))
            return PyErr_NoMemory();
        if (!kp_succeeded(call_in_scope(capture, sequences[k], bodies[k])))
            return false;
    }
    KpError error = {0};
    bool done = is_loop ? kp_add_loop(capture->sequence, condition->data, sequences[0], &error)
                        : kp_add_branch(capture->sequence, condition->data, sequences[0],
                                        sequences[1], &error);
    return kp_check(kp_state_of((PyObject *)capture->graph), done, &error);
}

static PyObject *capture_conditional(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    KpArray *condition;
    PyObject *stream, *bodies[2];
    int is_loop;
    if (!PyArg_ParseTuple(arguments, "O!OOOp", state->array_type, &condition, &stream, &bodies[0],
                          &bodies[1], &is_loop))
        return NULL;
    const KpView *view = &condition->view;
    if (kp_element_of(view->type) != KP_I32 || !kp_view_size(view))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "the condition must be an array of int32 that is not empty, not %R",
                        condition);
    KpCapture *capture = kp_capture_on(state, view->device), *any = kp_thread_capture(state);
    if (!capture && any)
        return kp_raise(state, KP_EXCEPTION_DEVICE,
                        "the condition is on %S, but the graph is being captured on %S",
                        condition->device, any->graph->device);
    if (!capture)
        Py_RETURN_FALSE;
    bool done = kp_keep_view(capture, view, false) && kp_seal_tapes(state, capture) &&
                (view->device ? capture_on_cuda(capture, view, stream, bodies, is_loop)
                              : capture_on_cpu(capture, view, bodies, is_loop));
    return done ? Py_NewRef(Py_True) : NULL;
}

static PyMethodDef functions[] = {
    {"_begin_capture", begin_capture, METH_VARARGS,
     "Takes a device, a stream, `external`, a mode, and whether kernels must be loaded."},
    {"_end_capture", end_capture, METH_VARARGS,
     "Takes a device and a stream, and gives the Graph."},
    {"_capture_conditional", capture_conditional, METH_VARARGS,
     "Takes a condition, a stream, two bodies and whether it loops. False outside a capture."},
    {0},
};

bool kp_init_graphs(PyObject *module, KpState *state)
{
    return (state->graph_type = kp_add_type(module, &graph_spec, NULL)) &&
           kp_init_graph_launches(module) && PyModule_AddFunctions(module, functions) == 0;
}
