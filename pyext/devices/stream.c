#include "devices/stream.h"

#include "devices/device.h"
#include "devices/event.h"
#include "errors.h"
#include "launches/placement.h"
#include "signature.h"
#include "unlocked.h"
#include "values/scalar.h"

#include "runtime/cuda/graph.h"

#include <structmember.h>

/* Steals `cuda`. */
static KpStream *adopt(KpState *state, PyObject *device, KpCudaStream *cuda)
{
    KpStream *stream = (KpStream *)PyType_GenericAlloc(state->stream_type, 0);
    if (!stream) {
        kp_cuda_stream_release(cuda);
        return NULL;
    }
    stream->cuda = cuda;
    stream->device = Py_NewRef(device);
    return stream;
}

static PyObject *stream_new(PyTypeObject *class, PyObject *arguments, PyObject *keywords)
{
    enum { DEVICE, PRIORITY, HANDLE, COUNT };
    static const KpSignature signature = {
        "Stream", 0, {KP_NAME_device, KP_NAME_priority, KP_NAME_cuda_stream}};
    KpState *state = PyType_GetModuleState(class);
    PyObject *values[COUNT], *device;
    int64_t priority = 0;
    KpScalar handle = {0};
    if (!kp_bind_tuple(state, &signature, arguments, keywords, values) ||
        !kp_read_integer(state, values[PRIORITY], "`priority`", &priority) ||
        (kp_given(values[HANDLE]) &&
         !kp_scalar_from_python(state, values[HANDLE], KP_U64, "`cuda_stream`", &handle)) ||
        !(device = kp_find_cuda_device(state, values[DEVICE], "streams")))
        return NULL;
    KpError error = {0};
    /* As in Warp, cuda_stream=None is the null handle, and there are only two priorities. */
    KpCudaStream *cuda =
        values[HANDLE] ? kp_cuda_stream_wrap(kp_cuda_of(device), handle.u, &error)
                       : kp_cuda_stream_create(kp_cuda_of(device), priority < 0 ? -1 : 0, &error);
    return kp_check(state, cuda, &error) ? (PyObject *)adopt(state, device, cuda) : NULL;
}

KpStream *kp_read_stream(KpState *state, PyObject *object, const char *what)
{
    if (Py_IS_TYPE(object, state->stream_type))
        return (KpStream *)object;
    return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                    "%s must be a Stream, not %s; wrap another library's with "
                    "Stream(device, cuda_stream=handle)",
                    what, kp_type_name_of(object).text);
}

KpStream *kp_read_stream_on(KpState *state, PyObject *object, PyObject *device)
{
    KpStream *stream = kp_read_stream(state, object, "`stream`");
    if (stream && stream->device != device)
        return kp_raise(state, KP_EXCEPTION_DEVICE, "`stream` is on %S, not on %S", stream->device,
                        device);
    return stream;
}

KpStream *kp_current_stream(KpState *state, PyObject *name)
{
    KpDevice *device = (KpDevice *)kp_find_cuda_device(state, name, "streams");
    if (!device)
        return NULL;
    if (!device->stream) {
        KpCudaStream *cuda = kp_take_stream(state, (PyObject *)device, NULL);
        KpStream *stream = cuda ? adopt(state, (PyObject *)device, cuda) : NULL;
        if (!stream)
            return NULL;
        if (!device->stream) /* allocating can run a finaliser, and so another thread */
            device->stream = Py_NewRef((PyObject *)stream);
        Py_DECREF(stream);
    }
    return (KpStream *)Py_NewRef(device->stream);
}

static bool follow(KpState *state, const KpStream *stream, const KpStream *other)
{
    KpError error = {0};
    return kp_check(state, kp_cuda_stream_wait_stream(stream->cuda, other->cuda, &error), &error);
}

bool kp_set_current_stream(KpState *state, PyObject *device, PyObject *stream, bool sync)
{
    KpStream *next = kp_read_stream_on(state, stream, device);
    KpStream *previous = next ? kp_current_stream(state, device) : NULL;
    bool done = previous && (!sync || follow(state, next, previous));
    if (done) {
        PyObject *replaced = ((KpDevice *)device)->stream;
        ((KpDevice *)device)->stream = Py_NewRef(stream);
        kp_cuda_set_current_stream(next->cuda);
        Py_DECREF(replaced);
    }
    Py_XDECREF((PyObject *)previous);
    return done;
}

/* There is no tp_clear: the device's breaks the cycle between the two. */
static int stream_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((KpStream *)self)->device);
    return 0;
}

static void stream_dealloc(PyObject *self)
{
    PyTypeObject *class = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    kp_cuda_stream_release(((KpStream *)self)->cuda);
    Py_CLEAR(((KpStream *)self)->device);
    PyObject_GC_Del(self);
    Py_DECREF(class);
}

static PyObject *stream_repr(PyObject *self)
{
    return PyUnicode_FromFormat("<Stream on %S>", ((KpStream *)self)->device);
}

static PyObject *stream_handle(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromSize_t(kp_cuda_stream_handle(((KpStream *)self)->cuda));
}

static PyObject *stream_priority(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromLong(kp_cuda_stream_priority(((KpStream *)self)->cuda));
}

static PyObject *stream_is_complete(PyObject *self, void *Py_UNUSED(closure))
{
    KpError error = {0};
    bool complete = false;
    bool done = kp_cuda_stream_query(((KpStream *)self)->cuda, &complete, &error);
    return kp_check(kp_state_of(self), done, &error) ? PyBool_FromLong(complete) : NULL;
}

static PyObject *stream_is_capturing(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(kp_cuda_stream_is_capturing(((KpStream *)self)->cuda));
}

/* `given` is an `event` argument; without one, a new event is recorded. */
static KpEvent *record(KpState *state, const KpStream *stream, PyObject *given, bool is_external)
{
    KpEvent *event = kp_given(given)
                         ? (KpEvent *)Py_XNewRef((PyObject *)kp_read_event(state, given, "`event`"))
                         : kp_event_new(state, stream->device, false);
    if (!event)
        return NULL;
    KpError error = {0};
    bool done =
        event->device == stream->device
            ? kp_check(state, kp_cuda_event_record(event->cuda, stream->cuda, is_external, &error),
                       &error)
            : (bool)kp_raise(state, KP_EXCEPTION_DEVICE,
                             "`event` is on %S, so a stream on %S cannot record it", event->device,
                             stream->device);
    if (!done)
        Py_CLEAR(event);
    return event;
}

static bool await(KpState *state, const KpStream *stream, const KpEvent *event, bool is_external)
{
    KpError error = {0};
    return kp_check(
        state, kp_cuda_stream_wait_event(stream->cuda, event->cuda, is_external, &error), &error);
}

/* The next three are methods and, on the current stream, functions. `external` matters only while a
 * graph is captured. */

static PyObject *stream_record_event(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                                     PyObject *keywords)
{
    static const KpSignature signature = {"record_event", 0, {KP_NAME_event, KP_NAME_external}};
    KpState *state = kp_state_of(self);
    PyObject *values[2];
    bool is_external = false;
    if (!kp_bind(state, &signature, arguments, count, keywords, values) ||
        !kp_read_flag(values[1], &is_external))
        return NULL;
    return (PyObject *)record(state, (KpStream *)self, values[0], is_external);
}

static PyObject *stream_wait_event(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                                   PyObject *keywords)
{
    static const KpSignature signature = {"wait_event", 1, {KP_NAME_event, KP_NAME_external}};
    KpState *state = kp_state_of(self);
    PyObject *values[2];
    bool is_external = false;
    if (!kp_bind(state, &signature, arguments, count, keywords, values) ||
        !kp_read_flag(values[1], &is_external))
        return NULL;
    /* A graph's own wait is for whichever record is the latest when it is launched. */
    bool is_node = is_external && kp_cuda_stream_is_capturing(((KpStream *)self)->cuda);
    KpEvent *event = (is_node ? kp_read_event : kp_read_awaited_event)(state, values[0], "`event`");
    return kp_none_if(event && await(state, (KpStream *)self, event, is_external));
}

static PyObject *stream_wait_stream(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                                    PyObject *keywords)
{
    static const KpSignature signature = {
        "wait_stream", 1, {KP_NAME_other_stream, KP_NAME_event, KP_NAME_external}};
    KpState *state = kp_state_of(self);
    PyObject *values[3];
    KpStream *other;
    bool is_external = false;
    if (!kp_bind(state, &signature, arguments, count, keywords, values) ||
        !kp_read_flag(values[2], &is_external) ||
        !(other = kp_read_stream(state, values[0], "`other_stream`")))
        return NULL;
    if (!kp_given(values[1]) && !is_external)
        return kp_none_if(follow(state, (KpStream *)self, other));
    KpEvent *event = record(state, other, values[1], is_external);
    bool done = event && await(state, (KpStream *)self, event, is_external);
    Py_XDECREF((PyObject *)event);
    return kp_none_if(done);
}

#define ON_CURRENT_STREAM(name)                                                               \
    static PyObject *name(PyObject *module, PyObject *const *arguments, Py_ssize_t count,     \
                          PyObject *keywords)                                                 \
    {                                                                                         \
        PyObject *stream = (PyObject *)kp_current_stream(PyModule_GetState(module), NULL);    \
        PyObject *result = stream ? stream_##name(stream, arguments, count, keywords) : NULL; \
        Py_XDECREF(stream);                                                                   \
        return result;                                                                        \
    }
ON_CURRENT_STREAM(record_event)
ON_CURRENT_STREAM(wait_event)
ON_CURRENT_STREAM(wait_stream)

static PyObject *get_stream(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                            PyObject *keywords)
{
    static const KpSignature signature = {"get_stream", 0, {KP_NAME_device}};
    KpState *state = PyModule_GetState(module);
    PyObject *name;
    if (!kp_bind(state, &signature, arguments, count, keywords, &name))
        return NULL;
    return (PyObject *)kp_current_stream(state, name);
}

static PyObject *set_stream(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                            PyObject *keywords)
{
    enum { STREAM, DEVICE, SYNC, COUNT };
    static const KpSignature signature = {
        "set_stream", 1, {KP_NAME_stream, KP_NAME_device, KP_NAME_sync}};
    KpState *state = PyModule_GetState(module);
    PyObject *values[COUNT];
    KpStream *stream;
    bool sync = false;
    if (!kp_bind(state, &signature, arguments, count, keywords, values) ||
        !(stream = kp_read_stream(state, values[STREAM], "`stream`")) ||
        !kp_read_flag(values[SYNC], &sync))
        return NULL;
    PyObject *device =
        kp_given(values[DEVICE]) ? kp_find_device(state, values[DEVICE]) : stream->device;
    return kp_none_if(device && kp_set_current_stream(state, device, values[STREAM], sync));
}

static PyObject *synchronize_stream(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                                    PyObject *keywords)
{
    static const KpSignature signature = {"synchronize_stream", 0, {KP_NAME_stream_or_device}};
    KpState *state = PyModule_GetState(module);
    PyObject *given;
    if (!kp_bind(state, &signature, arguments, count, keywords, &given))
        return NULL;
    if (given && Py_IS_TYPE(given, state->stream_type))
        return kp_none_if(kp_synchronize_stream(state, ((KpStream *)given)->cuda));
    PyObject *device = kp_find_device(state, given);
    if (!device || device == state->cpu)
        return kp_none_if(device);
    KpCudaStream *stream = kp_take_stream(state, device, NULL);
    bool done = stream && kp_synchronize_stream(state, stream);
    kp_cuda_stream_release(stream);
    return kp_none_if(done);
}

static PyMethodDef methods[] = {
    {"record_event", KP_METHOD(stream_record_event), METH_FASTCALL | METH_KEYWORDS,
     "record_event($self, event=None, external=False)\n--\n\n"
     "Mark the work queued so far with `event`, or with a new Event, and return it."},
    {"wait_event", KP_METHOD(stream_wait_event), METH_FASTCALL | METH_KEYWORDS,
     "wait_event($self, event, external=False)\n--\n\n"
     "Make later work wait for an event of any device. The host does not wait."},
    {"wait_stream", KP_METHOD(stream_wait_stream), METH_FASTCALL | METH_KEYWORDS,
     "wait_stream($self, other_stream, event=None, external=False)\n--\n\n"
     "Make later work wait for what the other stream has been given so far."},
    {0},
};

static PyGetSetDef attributes[] = {
    {"cuda_stream", stream_handle, .doc = "The driver's handle, for other libraries."},
    {"priority", stream_priority, .doc = "-1 if its work goes first, and otherwise 0."},
    {"is_complete", stream_is_complete, .doc = "Whether all its work has finished. Does not wait."},
    {"is_capturing", stream_is_capturing, .doc = "Whether its work now goes into a graph."},
    {0},
};

static PyMemberDef members[] = {
    {"device", T_OBJECT_EX, offsetof(KpStream, device), READONLY, "The Device that does its work."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc,
     "Stream(device=None, priority=0, cuda_stream=...)\n--\n\n"
     "A queue of launches and copies, which a CUDA device carries out in order.\n\n"
     "Work on a stream of negative `priority` goes first. `cuda_stream` is the handle of another\n"
     "library's stream, which the caller keeps alive; None or 0 is the legacy default stream."},
    {Py_tp_new, stream_new},
    {Py_tp_traverse, stream_traverse},
    {Py_tp_dealloc, stream_dealloc},
    {Py_tp_repr, stream_repr},
    {Py_tp_methods, methods},
    {Py_tp_getset, attributes},
    {Py_tp_members, members},
    {0},
};

static PyType_Spec spec = {
    .name = "kernpkg.Stream",
    .basicsize = sizeof(KpStream),
    .flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = slots,
};

static PyMethodDef functions[] = {
    KP_FUNCTION(get_stream, "device=None", "The current Stream of a CUDA device."),
    KP_FUNCTION(set_stream, "stream, device=None, sync=False",
                "Make `stream` current on its device, in every thread.\n\n"
                "With `sync`, it first waits for the one that it replaces."),
    KP_FUNCTION(record_event, "event=None, external=False",
                "Stream.record_event, on the default device's current stream."),
    KP_FUNCTION(wait_event, "event, external=False",
                "Stream.wait_event, on the default device's current stream."),
    KP_FUNCTION(wait_stream, "other_stream, event=None, external=False",
                "Stream.wait_stream, on the default device's current stream."),
    KP_FUNCTION(synchronize_stream, "stream_or_device=None",
                "Wait for a stream, or a device's current one, and raise the first fault of its\n"
                "kernels."),
    {0},
};

bool kp_init_streams(PyObject *module, KpState *state)
{
    return (state->stream_type = kp_add_type(module, &spec, NULL)) &&
           PyModule_AddFunctions(module, functions) == 0;
}
