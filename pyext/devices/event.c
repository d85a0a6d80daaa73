#include "devices/event.h"

#include "devices/device.h"
#include "errors.h"
#include "graphs/capture.h"
#include "settings.h"
#include "signature.h"
#include "unlocked.h"
#include "values/scalar.h"

#include "runtime/cuda/wait.h"

#include <structmember.h>

/* Steals `cuda`. If that is NULL, raises `error`. */
static KpEvent *adopt(KpState *state, PyObject *device, KpCudaEvent *cuda, KpError *error)
{
    if (!kp_check(state, cuda, error))
        return NULL;
    KpEvent *event = (KpEvent *)PyType_GenericAlloc(state->event_type, 0);
    if (!event) {
        kp_cuda_event_release(cuda);
        return NULL;
    }
    event->cuda = cuda;
    event->device = Py_NewRef(device);
    return event;
}

KpEvent *kp_event_new(KpState *state, PyObject *device, bool has_timing)
{
    KpError error = {0};
    KpEvent *event =
        adopt(state, device, kp_cuda_event_create(kp_cuda_of(device), has_timing, &error), &error);
    if (event)
        event->lacks_timing = !has_timing;
    return event;
}

static PyObject *event_new(PyTypeObject *class, PyObject *arguments, PyObject *keywords)
{
    enum { DEVICE, HANDLE, TIMING, INTERPROCESS, COUNT };
    static const KpSignature signature = {
        "Event",
        0,
        {KP_NAME_device, KP_NAME_cuda_event, KP_NAME_enable_timing, KP_NAME_interprocess}};
    KpState *state = PyType_GetModuleState(class);
    PyObject *values[COUNT], *device;
    bool has_timing = false, interprocess = false;
    if (!kp_bind_tuple(state, &signature, arguments, keywords, values) ||
        !kp_read_flag(values[TIMING], &has_timing) ||
        !kp_read_flag(values[INTERPROCESS], &interprocess) ||
        !(device = kp_find_cuda_device(state, values[DEVICE], "events")))
        return NULL;
    if (interprocess)
        return kp_raise(state, KP_EXCEPTION_UNSUPPORTED,
                        "events cannot be shared between processes yet");
    if (!kp_given(values[HANDLE]))
        return (PyObject *)kp_event_new(state, device, has_timing);

    KpScalar handle;
    if (!kp_scalar_from_python(state, values[HANDLE], KP_U64, "`cuda_event`", &handle))
        return NULL;
    if (handle.u == 0)
        return kp_raise(state, KP_EXCEPTION_VALUE, "`cuda_event` is null");
    KpError error = {0};
    return (PyObject *)adopt(state, device,
                             kp_cuda_event_wrap(kp_cuda_of(device), handle.u, &error), &error);
}

KpEvent *kp_read_event(KpState *state, PyObject *object, const char *what)
{
    if (Py_IS_TYPE(object, state->event_type))
        return (KpEvent *)object;
    return kp_raise(state, KP_EXCEPTION_ARGUMENT, "%s must be an Event, not %s", what,
                    kp_type_name_of(object).text);
}

KpEvent *kp_read_awaited_event(KpState *state, PyObject *object, const char *what)
{
    KpEvent *event = kp_read_event(state, object, what);
    const KpSettings *settings = event ? kp_global_settings(state) : NULL;
    if (!settings)
        return NULL;
    if (settings->check_dep_resolution && !kp_cuda_event_was_recorded(event->cuda))
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "%s was never recorded, so waiting for it would do nothing; record it "
                        "first, or turn `check_dep_resolution` off",
                        what);
    return event;
}

static int event_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((KpEvent *)self)->device);
    return 0;
}

static void event_dealloc(PyObject *self)
{
    PyTypeObject *class = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    kp_cuda_event_release(((KpEvent *)self)->cuda);
    Py_CLEAR(((KpEvent *)self)->device);
    PyObject_GC_Del(self);
    Py_DECREF(class);
}

static PyObject *event_repr(PyObject *self)
{
    return PyUnicode_FromFormat("<Event on %S>", ((KpEvent *)self)->device);
}

static PyObject *event_handle(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromSize_t(kp_cuda_event_handle(((KpEvent *)self)->cuda));
}

static PyObject *event_is_complete(PyObject *self, void *Py_UNUSED(closure))
{
    KpError error = {0};
    bool complete = false;
    bool done = kp_cuda_event_query(((KpEvent *)self)->cuda, &complete, &error);
    return kp_check(kp_state_of(self), done, &error) ? PyBool_FromLong(complete) : NULL;
}

static bool wait_for(KpState *state, const KpEvent *event)
{
    if (!kp_check_not_capturing(state, kp_cuda_of(event->device), "synchronise an event"))
        return false;
    KpUnlocked call;
    kp_unlock(&call);
    bool done = kp_cuda_event_synchronize(event->cuda, &call.host, &call.warning, &call.error);
    return kp_relock(state, &call, done);
}

static PyObject *synchronize_event(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                                   PyObject *keywords)
{
    static const KpSignature signature = {"synchronize_event", 1, {KP_NAME_event}};
    KpState *state = PyModule_GetState(module);
    PyObject *given;
    KpEvent *event;
    return kp_none_if(kp_bind(state, &signature, arguments, count, keywords, &given) &&
                      (event = kp_read_event(state, given, "`event`")) &&
                      (kp_capture_on(state, kp_cuda_of(event->device)) ||
                       kp_read_awaited_event(state, given, "`event`")) &&
                      wait_for(state, event));
}

static KpEvent *read_timed_event(KpState *state, PyObject *object, const char *what)
{
    KpEvent *event = kp_read_event(state, object, what);
    if (event && event->lacks_timing)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "%s keeps no time; make it with Event(enable_timing=True)", what);
    if (event && !kp_cuda_event_was_recorded(event->cuda))
        return kp_raise(state, KP_EXCEPTION_VALUE, "%s was never recorded", what);
    return event;
}

static PyObject *get_event_elapsed_time(PyObject *module, PyObject *const *arguments,
                                        Py_ssize_t count, PyObject *keywords)
{
    static const KpSignature signature = {
        "get_event_elapsed_time", 2, {KP_NAME_start_event, KP_NAME_end_event, KP_NAME_synchronize}};
    KpState *state = PyModule_GetState(module);
    PyObject *values[3];
    KpEvent *start, *end;
    bool waits = true;
    if (!kp_bind(state, &signature, arguments, count, keywords, values) ||
        !(start = read_timed_event(state, values[0], "`start_event`")) ||
        !(end = read_timed_event(state, values[1], "`end_event`")) ||
        !kp_read_flag(values[2], &waits))
        return NULL;
    if (start->device != end->device)
        return kp_raise(state, KP_EXCEPTION_DEVICE,
                        "the events are on %S and %S, which have no clock in common", start->device,
                        end->device);
    /* Both, since they may be on different streams. */
    if (waits && !(wait_for(state, end) && wait_for(state, start)))
        return NULL;
    KpError error = {0};
    float milliseconds = 0;
    bool done = kp_cuda_event_elapsed(start->cuda, end->cuda, &milliseconds, &error);
    return kp_check(state, done, &error) ? PyFloat_FromDouble(milliseconds) : NULL;
}

static PyGetSetDef attributes[] = {
    {"cuda_event", event_handle, .doc = "The driver's handle, for other libraries."},
    {"is_complete", event_is_complete,
     .doc = "Whether the work before its last record has finished. Does not wait."},
    {0},
};

static PyMemberDef members[] = {
    {"device", T_OBJECT_EX, offsetof(KpEvent, device), READONLY,
     "The Device whose streams can record it."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc,
     "Event(device=None, cuda_event=None, enable_timing=False, interprocess=False)\n--\n\n"
     "A mark that a stream records, and that the host or any stream can wait for.\n\n"
     "`cuda_event` is the handle of another library's event, which the caller keeps alive."},
    {Py_tp_new, event_new},
    {Py_tp_traverse, event_traverse},
    {Py_tp_dealloc, event_dealloc},
    {Py_tp_repr, event_repr},
    {Py_tp_getset, attributes},
    {Py_tp_members, members},
    {0},
};

static PyType_Spec spec = {
    .name = "kernpkg.Event",
    .basicsize = sizeof(KpEvent),
    .flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = slots,
};

static PyMethodDef functions[] = {
    KP_FUNCTION(synchronize_event, "event",
                "Wait for the work before an event, and raise the first fault of its kernels."),
    KP_FUNCTION(get_event_elapsed_time, "start_event, end_event, synchronize=True",
                "The milliseconds between two events that were made with `enable_timing`.\n\n"
                "Without `synchronize`, both must already be complete."),
    {0},
};

bool kp_init_events(PyObject *module, KpState *state)
{
    return (state->event_type = kp_add_type(module, &spec, NULL)) &&
           PyModule_AddFunctions(module, functions) == 0;
}
