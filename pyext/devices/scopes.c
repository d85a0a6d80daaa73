/* ScopedDevice and ScopedStream: a choice that lasts for a `with` block. */
#include "devices/device.h"
#include "devices/stream.h"
#include "signature.h"

#include <structmember.h>

/* Needs no tp_clear: the list breaks any cycle. */
typedef struct Scope {
    PyObject ob_base;
    PyObject *device, *stream; /* None where the scope changes nothing */
    PyObject *saved; /* a (device, stream) for each block that is open, so that they can nest */
    bool sync_enter, sync_exit;
} Scope;

static Scope *scope_new(PyTypeObject *class, PyObject *device, PyObject *stream)
{
    Scope *self = (Scope *)PyType_GenericAlloc(class, 0);
    if (!self)
        return NULL;
    self->device = Py_NewRef(device);
    self->stream = Py_NewRef(stream);
    if (!(self->saved = PyList_New(0)))
        Py_CLEAR(self);
    return self;
}

static PyObject *device_scope_new(PyTypeObject *class, PyObject *arguments, PyObject *keywords)
{
    static const KpSignature signature = {"ScopedDevice", 1, {KP_NAME_device}};
    KpState *state = PyType_GetModuleState(class);
    PyObject *name, *device = Py_None;
    if (!kp_bind_tuple(state, &signature, arguments, keywords, &name) ||
        (kp_given(name) && !(device = kp_find_device(state, name))))
        return NULL;
    return (PyObject *)scope_new(class, device, Py_None);
}

static PyObject *stream_scope_new(PyTypeObject *class, PyObject *arguments, PyObject *keywords)
{
    static const KpSignature signature = {
        "ScopedStream", 1, {KP_NAME_stream, KP_NAME_sync_enter, KP_NAME_sync_exit}};
    KpState *state = PyType_GetModuleState(class);
    PyObject *values[3];
    KpStream *stream = NULL;
    bool sync_enter = true, sync_exit = false;
    if (!kp_bind_tuple(state, &signature, arguments, keywords, values) ||
        (kp_given(values[0]) && !(stream = kp_read_stream(state, values[0], "`stream`"))) ||
        !kp_read_flag(values[1], &sync_enter) || !kp_read_flag(values[2], &sync_exit))
        return NULL;
    Scope *self = scope_new(class, stream ? stream->device : Py_None, values[0]);
    if (self) {
        self->sync_enter = sync_enter;
        self->sync_exit = sync_exit;
    }
    return (PyObject *)self;
}

static int scope_traverse(Scope *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE((PyObject *)self));
    Py_VISIT(self->device);
    Py_VISIT(self->stream);
    Py_VISIT(self->saved);
    return 0;
}

static void scope_dealloc(Scope *self)
{
    PyTypeObject *class = Py_TYPE((PyObject *)self);
    PyObject_GC_UnTrack(self);
    Py_CLEAR(self->saved);
    Py_CLEAR(self->stream);
    Py_CLEAR(self->device);
    PyObject_GC_Del(self);
    Py_DECREF(class);
}

static bool enter(KpState *state, Scope *self)
{
    if (!kp_given(self->device))
        return true;
    PyObject *stream = kp_given(self->stream) ? (PyObject *)kp_current_stream(state, self->device)
                                              : Py_NewRef(Py_None);
    PyObject *saved =
        Py_BuildValue("(ON)", state->chosen_device ? state->chosen_device : Py_None, stream);
    bool done = saved && PyList_Append(self->saved, saved) == 0;
    Py_XDECREF(saved);
    if (done && kp_given(self->stream) &&
        !kp_set_current_stream(state, self->device, self->stream, self->sync_enter)) {
        PySequence_DelItem(self->saved, -1);
        return false;
    }
    if (done)
        kp_choose_device(state, self->device);
    return done;
}

static PyObject *device_scope_enter(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    KpState *state = kp_state_of(self);
    return enter(state, (Scope *)self) ? Py_XNewRef(kp_find_device(state, NULL)) : NULL;
}

static PyObject *stream_scope_enter(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    return enter(kp_state_of(self), (Scope *)self) ? Py_NewRef(((Scope *)self)->stream) : NULL;
}

/* Nothing is allocated until all is put back, so that a lack of memory cannot prevent that. */
static PyObject *scope_exit(Scope *self, PyObject *const *Py_UNUSED(exception),
                            Py_ssize_t Py_UNUSED(count))
{
    KpState *state = kp_state_of((PyObject *)self);
    Py_ssize_t last = PyList_Size(self->saved) - 1;
    if (last < 0)
        Py_RETURN_NONE;
    PyObject *saved = Py_NewRef(PyList_GetItem(self->saved, last));
    PyObject *device = PyTuple_GetItem(saved, 0), *stream = PyTuple_GetItem(saved, 1);
    kp_choose_device(state, kp_given(device) ? device : NULL);
    /* Restored before the wait is added, so that it is even if that fails. */
    bool done = !kp_given(stream) || kp_set_current_stream(state, self->device, stream, false);
    done = PyList_SetSlice(self->saved, last, last + 1, NULL) == 0 && done &&
           (!kp_given(stream) || !self->sync_exit ||
            kp_succeeded(PyObject_CallMethod(stream, "wait_stream", "O", self->stream)));
    Py_DECREF(saved);
    return kp_none_if(done);
}

static PyMemberDef device_members[] = {
    {"device", T_OBJECT_EX, offsetof(Scope, device), READONLY, "The Device, or None."},
    {0},
};

static PyMethodDef device_methods[] = {
    {"__enter__", device_scope_enter, METH_NOARGS, NULL},
    {"__exit__", KP_METHOD(scope_exit), METH_FASTCALL, NULL},
    {0},
};

static PyType_Slot device_slots[] = {
    {Py_tp_doc, "ScopedDevice(device)\n--\n\n"
                "Do as set_device() within a `with` block. None changes nothing."},
    {Py_tp_new, device_scope_new},
    {Py_tp_traverse, scope_traverse},
    {Py_tp_dealloc, scope_dealloc},
    {Py_tp_methods, device_methods},
    {Py_tp_members, device_members},
    {0},
};

static PyMemberDef stream_members[] = {
    {"stream", T_OBJECT_EX, offsetof(Scope, stream), READONLY, "The Stream, or None."},
    {0},
};

static PyMethodDef stream_methods[] = {
    {"__enter__", stream_scope_enter, METH_NOARGS, NULL},
    {"__exit__", KP_METHOD(scope_exit), METH_FASTCALL, NULL},
    {0},
};

static PyType_Slot stream_slots[] = {
    {Py_tp_doc,
     "ScopedStream(stream, sync_enter=True, sync_exit=False)\n--\n\n"
     "Make `stream` and its device current within a `with` block. None changes nothing.\n\n"
     "With `sync_enter` it first waits for the stream that it replaces, and with `sync_exit` that\n"
     "one afterwards waits for it. The host waits for neither."},
    {Py_tp_new, stream_scope_new},
    {Py_tp_traverse, scope_traverse},
    {Py_tp_dealloc, scope_dealloc},
    {Py_tp_methods, stream_methods},
    {Py_tp_members, stream_members},
    {0},
};

static bool add_scope(PyObject *module, const char *name, PyType_Slot *slots)
{
    PyType_Spec spec = {.name = name,
                        .basicsize = sizeof(Scope),
                        .flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
                        .slots = slots};
    return kp_succeeded((PyObject *)kp_add_type(module, &spec, NULL));
}

bool kp_init_scopes(PyObject *module, KpState *Py_UNUSED(state))
{
    return add_scope(module, "kernpkg.ScopedDevice", device_slots) &&
           add_scope(module, "kernpkg.ScopedStream", stream_slots);
}
