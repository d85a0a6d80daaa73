#include "device.h"

#include "errors.h"
#include "signature.h"

#include <string.h>
#include <structmember.h>

typedef struct Device {
    PyObject ob_base;
    PyObject *alias; /* a str, so never part of a cycle */
    char is_cpu, is_cuda;
} Device;

static PyObject *alias_of(PyObject *device)
{
    return ((Device *)device)->alias;
}

PyObject *kp_find_device(KpState *state, PyObject *name)
{
    if (!kp_given(name) || name == state->cpu || name == alias_of(state->cpu))
        return state->cpu;
    if (!PyUnicode_Check(name))
        return kp_raise(state, KP_EXCEPTION_DEVICE,
                        "a device is a Device or a name such as 'cpu', not %s",
                        kp_type_name_of(name).text);
    if (PyUnicode_Compare(name, alias_of(state->cpu)) == 0)
        return state->cpu;
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    if (text && (!strcmp(text, "cuda") || !strncmp(text, "cuda:", strlen("cuda:"))))
        return kp_raise(
            state, KP_EXCEPTION_DEVICE,
            "the device %R is not available: kernpkg has no CUDA back end yet; use 'cpu'", name);
    return kp_raise(state, KP_EXCEPTION_DEVICE, "unknown device %R; the only device is 'cpu'",
                    name);
}

bool kp_check_stream(KpState *state, PyObject *stream)
{
    return !kp_given(stream) ||
           kp_raise(state, KP_EXCEPTION_ARGUMENT, "the CPU has no streams; leave `stream` out");
}

static void device_dealloc(PyObject *self)
{
    PyTypeObject *class = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_CLEAR(((Device *)self)->alias);
    PyObject_GC_Del(self);
    Py_DECREF(class);
}

static PyObject *device_str(PyObject *self)
{
    return Py_NewRef(alias_of(self));
}

static PyObject *device_repr(PyObject *self)
{
    return PyUnicode_FromFormat("<Device %R>", alias_of(self));
}

/* A device equals its name, so it must hash like it. */
static Py_hash_t device_hash(PyObject *self)
{
    return PyObject_Hash(alias_of(self));
}

static PyObject *device_compare(PyObject *self, PyObject *other, int operation)
{
    if (!PyUnicode_Check(other) || (operation != Py_EQ && operation != Py_NE))
        Py_RETURN_NOTIMPLEMENTED;
    return PyObject_RichCompare(alias_of(self), other, operation);
}

static PyMemberDef device_members[] = {
    {"alias", T_OBJECT_EX, offsetof(Device, alias), READONLY, "The name that selects the device."},
    {"is_cpu", T_BOOL, offsetof(Device, is_cpu), READONLY, "Whether this is the CPU."},
    {"is_cuda", T_BOOL, offsetof(Device, is_cuda), READONLY, "Whether this is a CUDA GPU."},
    {0},
};

static PyType_Slot device_slots[] = {
    {Py_tp_doc, "A place where arrays live and kernels run. get_device() returns one."},
    {Py_tp_traverse, kp_traverse_type},
    {Py_tp_dealloc, device_dealloc},
    {Py_tp_str, device_str},
    {Py_tp_repr, device_repr},
    {Py_tp_hash, device_hash},
    {Py_tp_richcompare, device_compare},
    {Py_tp_members, device_members},
    {0},
};

static PyType_Spec device_spec = {
    .name = "kernpkg.Device",
    .basicsize = sizeof(Device),
    .flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = device_slots,
};

/* With one device there is no current one to save and restore: the scope only checks the name. */

static PyObject *scope_new(PyTypeObject *class, PyObject *arguments, PyObject *keywords)
{
    static const KpSignature signature = {"ScopedDevice", 1, {KP_NAME_device}};
    KpState *state = PyType_GetModuleState(class);
    PyObject *name;
    if (!kp_bind_tuple(state, &signature, arguments, keywords, &name) ||
        !kp_find_device(state, name))
        return NULL;
    return PyType_GenericAlloc(class, 0);
}

static PyObject *scope_enter(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    return Py_NewRef(kp_state_of(self)->cpu);
}

static PyObject *do_nothing(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(ignored))
{
    Py_RETURN_NONE;
}

static PyMethodDef scope_methods[] = {
    {"__enter__", scope_enter, METH_NOARGS, NULL},
    {"__exit__", do_nothing, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot scope_slots[] = {
    {Py_tp_doc, "ScopedDevice(device)\n--\n\nMake `device` the default within a `with` block."},
    {Py_tp_new, scope_new},
    {Py_tp_methods, scope_methods},
    {0},
};

static PyType_Spec scope_spec = {
    .name = "kernpkg.ScopedDevice",
    .flags = Py_TPFLAGS_IMMUTABLETYPE,
    .slots = scope_slots,
};

/* For the functions whose one parameter names a device. Borrowed. */
static PyObject *bind_device(const KpSignature *signature, PyObject *module,
                             PyObject *const *arguments, Py_ssize_t count, PyObject *keywords)
{
    KpState *state = PyModule_GetState(module);
    PyObject *name;
    if (!kp_bind(state, signature, arguments, count, keywords, &name))
        return NULL;
    return kp_find_device(state, name);
}

static PyObject *get_device(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                            PyObject *keywords)
{
    static const KpSignature signature = {"get_device", 0, {KP_NAME_ident}};
    return Py_XNewRef(bind_device(&signature, module, arguments, count, keywords));
}

static PyObject *set_device(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                            PyObject *keywords)
{
    static const KpSignature signature = {"set_device", 1, {KP_NAME_ident}};
    return bind_device(&signature, module, arguments, count, keywords) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *synchronize_device(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                                    PyObject *keywords)
{
    static const KpSignature signature = {"synchronize_device", 0, {KP_NAME_device}};
    return bind_device(&signature, module, arguments, count, keywords) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *get_devices(PyObject *module, PyObject *Py_UNUSED(ignored))
{
    return Py_BuildValue("[O]", ((KpState *)PyModule_GetState(module))->cpu);
}

static PyObject *get_cuda_devices(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return PyList_New(0);
}

static PyObject *is_cpu_available(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    Py_RETURN_TRUE;
}

static PyObject *is_cuda_available(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    Py_RETURN_FALSE;
}

static PyMethodDef functions[] = {
    {"get_device", KP_METHOD(get_device), METH_FASTCALL | METH_KEYWORDS,
     "get_device(ident=None)\n--\n\nThe Device of that name, or the default one."},
    {"set_device", KP_METHOD(set_device), METH_FASTCALL | METH_KEYWORDS,
     "set_device(ident)\n--\n\nChoose the default device."},
    {"get_devices", get_devices, METH_NOARGS, "get_devices()\n--\n\nA list of every device."},
    {"get_cuda_devices", get_cuda_devices, METH_NOARGS,
     "get_cuda_devices()\n--\n\nA list of the CUDA devices, which is empty for now."},
    {"is_cpu_available", is_cpu_available, METH_NOARGS,
     "is_cpu_available()\n--\n\nWhether kernels can run on the CPU, which they always can."},
    {"is_cuda_available", is_cuda_available, METH_NOARGS,
     "is_cuda_available()\n--\n\nWhether kernels can run on a CUDA GPU, which they cannot yet."},
    {"synchronize", do_nothing, METH_NOARGS,
     "synchronize()\n--\n\nWait for every device. A CPU launch has finished when it returns."},
    {"synchronize_device", KP_METHOD(synchronize_device), METH_FASTCALL | METH_KEYWORDS,
     "synchronize_device(device=None)\n--\n\nWait for one device."},
    {0},
};

bool kp_init_devices(PyObject *module, KpState *state)
{
    if (!(state->device_type = kp_add_type(module, &device_spec, NULL)) ||
        !(state->scoped_device_type = kp_add_type(module, &scope_spec, NULL)) ||
        !(state->cpu = PyType_GenericAlloc(state->device_type, 0)))
        return false;
    Device *cpu = (Device *)state->cpu;
    cpu->is_cpu = true;
    cpu->alias = PyUnicode_InternFromString("cpu");
    return cpu->alias && PyModule_AddFunctions(module, functions) == 0;
}
