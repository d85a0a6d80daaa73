/* The attributes and methods of kernpkg.Device. */
#include "devices/device.h"

#include "devices/stream.h"
#include "errors.h"
#include "functions/pickling.h"
#include "graphs/capture.h"
#include "settings.h"
#include "signature.h"
#include "unlocked.h"

#include "runtime/cuda/graph.h"
#include "runtime/cuda/pool.h"
#include "runtime/cuda/target.h"

#include <stdio.h>
#include <structmember.h>
#include <unistd.h>

static PyObject *alias_of(PyObject *device)
{
    return ((KpDevice *)device)->alias;
}

static int device_traverse(KpDevice *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE((PyObject *)self));
    Py_VISIT(self->stream);
    return 0;
}

static int device_clear(KpDevice *self)
{
    Py_CLEAR(self->stream);
    return 0;
}

static void device_dealloc(PyObject *self)
{
    PyTypeObject *class = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    device_clear((KpDevice *)self);
    Py_CLEAR(((KpDevice *)self)->alias);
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
    KpState *state = kp_state_of(self);
    PyObject *named = kp_cuda_of(self) && PyUnicode_CompareWithASCIIString(other, "cuda") == 0
                          ? kp_current_cuda_device(state)
                          : PyDict_GetItemWithError(state->devices, other);
    return PyErr_Occurred() ? NULL : PyBool_FromLong((named == self) == (operation == Py_EQ));
}

static PyObject *host_bytes(int pages)
{
    return PyLong_FromLongLong((long long)sysconf(pages) * sysconf(_SC_PAGESIZE));
}

static PyObject *spell_uuid(const KpCuUuid *uuid)
{
    char text[48] = "GPU-", *end = text + 4;
    for (size_t index = 0; index < sizeof uuid->bytes; index++) {
        bool starts_group = index >= 4 && index <= 10 && index % 2 == 0;
        end += snprintf(end, 4, "%s%02x", starts_group ? "-" : "", uuid->bytes[index]);
    }
    return PyUnicode_FromString(text);
}

static PyObject *spell_bus(const KpCudaDevice *cuda)
{
    char text[32];
    snprintf(text, sizeof text, "%08X:%02X:%02X", (unsigned)cuda->pci_domain,
             (unsigned)cuda->pci_bus, (unsigned)cuda->pci_device);
    return PyUnicode_FromString(text);
}

#define FACT(name, on_cuda, on_cpu)                                          \
    static PyObject *device_##name(PyObject *self, void *Py_UNUSED(closure)) \
    {                                                                        \
        const KpCudaDevice *cuda = kp_cuda_of(self);                         \
        return cuda ? (on_cuda) : (on_cpu);                                  \
    }
FACT(is_cpu, Py_NewRef(Py_False), Py_NewRef(Py_True))
FACT(is_cuda, Py_NewRef(Py_True), Py_NewRef(Py_False))
FACT(ordinal, PyLong_FromLong(cuda->ordinal), PyLong_FromLong(-1))
FACT(name, PyUnicode_FromFormat("%s", cuda->name), PyUnicode_FromString("CPU"))
FACT(arch, PyLong_FromUnsignedLong(cuda->architecture), PyLong_FromLong(0))
FACT(sm_count, PyLong_FromLong(cuda->multiprocessor_count), PyLong_FromLong(0))
FACT(uuid, spell_uuid(&cuda->uuid), Py_NewRef(Py_None))
FACT(pci_bus_id, spell_bus(cuda), Py_NewRef(Py_None))
FACT(total_memory, PyLong_FromSize_t(cuda->total_bytes), host_bytes(_SC_PHYS_PAGES))
FACT(is_mempool_supported, PyBool_FromLong(cuda->supports_pools), Py_NewRef(Py_False))
FACT(is_mempool_enabled, PyBool_FromLong(kp_cuda_pool_is_enabled(cuda)), Py_NewRef(Py_False))
FACT(has_stream, Py_NewRef(Py_True), Py_NewRef(Py_False))
FACT(is_uva, Py_NewRef(Py_True), Py_NewRef(Py_False)) /* as every GPU is, in a 64-bit process */
FACT(is_primary, Py_NewRef(Py_True), Py_NewRef(Py_False))
FACT(has_context, PyBool_FromLong(kp_cuda_has_context(cuda)), Py_NewRef(Py_False))

static PyObject *device_is_capturing(PyObject *self, void *Py_UNUSED(closure))
{
    const KpCudaDevice *cuda = kp_cuda_of(self);
    return PyBool_FromLong(kp_capture_on(kp_state_of(self), cuda) ||
                           (cuda && kp_cuda_device_is_capturing(cuda)));
}

static PyObject *device_free_memory(PyObject *self, void *Py_UNUSED(closure))
{
    if (!kp_cuda_of(self))
        return host_bytes(_SC_AVPHYS_PAGES);
    KpState *state = kp_state_of(self);
    KpUnlocked call;
    size_t bytes = 0;
    kp_unlock(&call);
    bool done = kp_cuda_free_bytes(kp_cuda_of(self), &bytes, &call.error);
    return kp_relock(state, &call, done) ? PyLong_FromSize_t(bytes) : NULL;
}

static PyObject *device_context(PyObject *self, void *Py_UNUSED(closure))
{
    if (!kp_cuda_of(self))
        Py_RETURN_NONE;
    KpState *state = kp_state_of(self);
    KpUnlocked call;
    kp_unlock(&call);
    KpCuContext context = kp_cuda_context(kp_cuda_of(self), &call.error);
    return kp_relock(state, &call, context) ? PyLong_FromVoidPtr(context) : NULL;
}

static PyObject *device_stream(PyObject *self, void *Py_UNUSED(closure))
{
    return (PyObject *)kp_current_stream(kp_state_of(self), self);
}

static int device_assign_stream(PyObject *self, PyObject *stream, void *Py_UNUSED(closure))
{
    return kp_set_current_stream(kp_state_of(self), self, stream ? stream : Py_None, true) ? 0 : -1;
}

static PyObject *device_set_stream(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                                   PyObject *keywords)
{
    static const KpSignature signature = {"set_stream", 1, {KP_NAME_stream, KP_NAME_sync}};
    KpState *state = kp_state_of(self);
    PyObject *values[2];
    bool sync = true;
    return kp_none_if(kp_bind(state, &signature, arguments, count, keywords, values) &&
                      kp_read_flag(values[1], &sync) &&
                      kp_set_current_stream(state, self, values[0], sync));
}

static PyObject *device_can_access(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                                   PyObject *keywords)
{
    static const KpSignature signature = {"can_access", 1, {KP_NAME_other}};
    KpState *state = kp_state_of(self);
    PyObject *other;
    if (!kp_bind(state, &signature, arguments, count, keywords, &other) ||
        !(other = kp_find_device(state, other)))
        return NULL;
    if (other == self || !kp_cuda_of(self) || !kp_cuda_of(other))
        return PyBool_FromLong(other == self);
    return kp_call_python("kernpkg._core",
                          kp_cuda_pool_is_enabled(kp_cuda_of(other)) ? "is_mempool_access_enabled"
                                                                     : "is_peer_access_enabled",
                          "(OO)", other, self);
}

static bool read_format(KpState *state, PyObject *name, KpCudaFormat *format)
{
    if (!kp_given(name))
        *format = KP_CUDA_ANY_FORMAT;
    else if (PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, "ptx") == 0)
        *format = KP_CUDA_PTX;
    else if (PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, "cubin") == 0)
        *format = KP_CUDA_CUBIN;
    else
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "the preferred output is \"ptx\", \"cubin\" or None, not %R", name);
    return true;
}

/* On the CPU, only checks the arguments. */
static bool choose_target(const KpSignature *signature, PyObject *self, PyObject *const *arguments,
                          Py_ssize_t count, PyObject *keywords, KpCudaTarget *target)
{
    KpState *state = kp_state_of(self);
    PyObject *name;
    KpCudaFormat preferred = KP_CUDA_ANY_FORMAT;
    const KpSettings *settings;
    if (!kp_bind(state, signature, arguments, count, keywords, &name) ||
        !read_format(state, name, &preferred) || !(settings = kp_global_settings(state)))
        return false;
    if (!kp_cuda_of(self))
        return true;
    KpCudaPreference preference = kp_cuda_preference(settings);
    if (preferred != KP_CUDA_ANY_FORMAT)
        preference.format = preferred;
    KpUnlocked call;
    kp_unlock(&call);
    bool done =
        kp_cuda_choose_target(kp_cuda_of(self)->architecture, &preference, target, &call.error);
    return kp_relock(state, &call, done);
}

static PyObject *device_output_format(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                                      PyObject *keywords)
{
    static const KpSignature signature = {
        "get_cuda_output_format", 0, {KP_NAME_preferred_cuda_output}};
    KpCudaTarget target = {0};
    if (!choose_target(&signature, self, arguments, count, keywords, &target))
        return NULL;
    return kp_cuda_of(self) ? PyUnicode_FromString(target.format == KP_CUDA_PTX ? "ptx" : "cubin")
                            : Py_NewRef(Py_None);
}

static PyObject *device_compile_arch(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                                     PyObject *keywords)
{
    static const KpSignature signature = {
        "get_cuda_compile_arch", 0, {KP_NAME_preferred_cuda_output}};
    KpCudaTarget target = {0};
    if (!choose_target(&signature, self, arguments, count, keywords, &target))
        return NULL;
    return kp_cuda_of(self) ? PyLong_FromUnsignedLong(target.architecture) : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    KP_SHARED_PICKLE_METHODS,
    {"set_stream", KP_METHOD(device_set_stream), METH_FASTCALL | METH_KEYWORDS,
     "set_stream($self, stream, sync=True)\n--\n\n"
     "Make `stream` current. With `sync`, it first waits for the one that it replaces."},
    {"can_access", KP_METHOD(device_can_access), METH_FASTCALL | METH_KEYWORDS,
     "can_access($self, other)\n--\n\n"
     "Whether this device can reach the memory of arrays that are now made on `other`."},
    {"get_cuda_output_format", KP_METHOD(device_output_format), METH_FASTCALL | METH_KEYWORDS,
     "get_cuda_output_format($self, preferred_cuda_output=None)\n--\n\n"
     "Whether code for this device is built as \"ptx\" or \"cubin\"; None for the CPU.\n\n"
     "A preference stands for a module's `cuda_output`, and comes before the global one."},
    {"get_cuda_compile_arch", KP_METHOD(device_compile_arch), METH_FASTCALL | METH_KEYWORDS,
     "get_cuda_compile_arch($self, preferred_cuda_output=None)\n--\n\n"
     "The architecture that code for this device is built for, such as 75; None for the CPU."},
    {0},
};

static PyGetSetDef attributes[] = {
    {"is_cpu", device_is_cpu, .doc = "Whether this is the CPU."},
    {"is_cuda", device_is_cuda, .doc = "Whether this is a CUDA GPU."},
    {"ordinal", device_ordinal, .doc = "The N of 'cuda:N'; -1 for the CPU."},
    {"name", device_name, .doc = "The product's name, or \"CPU\"."},
    {"arch", device_arch, .doc = "The compute capability, such as 86; 0 for the CPU."},
    {"sm_count", device_sm_count, .doc = "The number of multiprocessors; 0 for the CPU."},
    {"uuid", device_uuid, .doc = "The GPU's identifier, as nvidia-smi shows it, or None."},
    {"pci_bus_id", device_pci_bus_id, .doc = "The GPU's domain, bus and slot, or None."},
    {"total_memory", device_total_memory, .doc = "The size of its memory, in bytes."},
    {"free_memory", device_free_memory, .doc = "The bytes that no process or pool holds."},
    {"is_mempool_supported", device_is_mempool_supported,
     .doc = "Whether it can allocate in the order of a stream."},
    {"is_mempool_enabled", device_is_mempool_enabled,
     .doc = "Whether new arrays come from its stream-ordered pool."},
    {"context", device_context, .doc = "The handle of its primary context; None for the CPU."},
    {"has_context", device_has_context, .doc = "Whether kernpkg has needed that context yet."},
    {"is_primary", device_is_primary,
     .doc = "Whether its context is the primary one: any GPU's is."},
    {"is_uva", device_is_uva, .doc = "Whether it shares one address space with the host."},
    {"is_capturing", device_is_capturing,
     .doc = "Whether a graph is being captured on it; on the CPU, by this thread."},
    {"has_stream", device_has_stream, .doc = "Whether it has a `stream`: any GPU has."},
    {"stream", device_stream, device_assign_stream,
     .doc = "The Stream that takes its work when no other is named."},
    {0},
};

static PyMemberDef members[] = {
    {"alias", T_OBJECT_EX, offsetof(KpDevice, alias), READONLY,
     "The name that selects the device."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "A place where arrays live and kernels run. get_device() returns one."},
    {Py_tp_traverse, device_traverse},
    {Py_tp_clear, device_clear},
    {Py_tp_dealloc, device_dealloc},
    {Py_tp_str, device_str},
    {Py_tp_repr, device_repr},
    {Py_tp_hash, device_hash},
    {Py_tp_richcompare, device_compare},
    {Py_tp_methods, methods},
    {Py_tp_getset, attributes},
    {Py_tp_members, members},
    {0},
};

static PyType_Spec spec = {
    .name = "kernpkg.Device",
    .basicsize = sizeof(KpDevice),
    .flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};

PyObject *kp_add_device(KpState *state, PyObject *alias, KpCudaDevice *cuda)
{
    KpDevice *device = alias ? (KpDevice *)PyType_GenericAlloc(state->device_type, 0) : NULL;
    if (!device) {
        Py_XDECREF(alias);
        return NULL;
    }
    PyUnicode_InternInPlace(&alias);
    device->alias = alias;
    device->cuda = cuda;
    /* Another thread may have found the same device meanwhile, and there must be only one. */
    PyObject *entered = PyDict_GetItem(state->devices, alias);
    if (!entered && PyDict_SetItem(state->devices, alias, (PyObject *)device) == 0)
        entered = (PyObject *)device;
    Py_DECREF(device);
    return entered;
}

bool kp_init_devices(PyObject *module, KpState *state)
{
    return (state->device_type = kp_add_type(module, &spec, NULL)) &&
           (state->devices = PyDict_New()) &&
           (state->cpu = Py_XNewRef(kp_add_device(state, PyUnicode_FromString("cpu"), NULL)));
}
