#include "interop/torch_tensor.h"

#include "arrays/array.h"
#include "arrays/cuda_memory.h"
#include "arrays/holdings.h"
#include "devices/device.h"
#include "errors.h"
#include "gradients/tape.h"
#include "interop/cuda_interface.h"
#include "interop/dlpack.h"

static const char helpers[] = "kernpkg._torch.memory";

typedef struct Lease {
    PyObject ob_base;
    PyObject *tensor; /* has the version counter of the one that was lent */
    PyObject *storage;
    int64_t address, size_bytes; /* the storage's, when it was lent */
    bool is_secured;
    bool is_revocable; /* PyTorch can free the memory even so */
} Lease;

static int traverse_lease(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((Lease *)self)->tensor);
    Py_VISIT(((Lease *)self)->storage);
    return 0;
}

static void free_lease(PyObject *self)
{
    PyTypeObject *class = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_CLEAR(((Lease *)self)->tensor);
    Py_CLEAR(((Lease *)self)->storage);
    PyObject_GC_Del(self);
    Py_DECREF(class);
}

/* Until the program has imported PyTorch, nothing is a tensor. */
static bool is_first_tensor(KpState *state, PyObject *object)
{
    PyObject *torch = PyDict_GetItem(PyImport_GetModuleDict(), state->names[KP_NAME_torch]);
    PyObject *class = torch ? PyObject_GetAttrString(torch, "Tensor") : NULL;
    bool is_tensor = class && PyType_Check(class) &&
                     PyObject_TypeCheck(object, (PyTypeObject *)class) &&
                     kp_succeeded(PyImport_ImportModule(helpers)) && state->torch_tensor_type;
    Py_XDECREF(class);
    PyErr_Clear();
    return is_tensor;
}

bool kp_is_torch_tensor(KpState *state, PyObject *object)
{
    return state->torch_tensor_type ? PyObject_TypeCheck(object, state->torch_tensor_type)
                                    : is_first_tensor(state, object);
}

static PyObject *call(KpState *state, PyObject *object, KpName method)
{
    return PyObject_CallMethodObjArgs(object, state->names[method], NULL);
}

/* These two steal `value`, which is NULL after a failure. */
static bool take_flag(PyObject *value, bool *flag)
{
    *flag = value == Py_True;
    return kp_succeeded(value);
}

static bool take_integer(PyObject *value, int64_t *integer)
{
    *integer = value ? PyLong_AsLongLong(value) : -1;
    Py_XDECREF(value);
    return *integer != -1 || !PyErr_Occurred();
}

/* *ordinal is -1 on the CPU. On CUDA, *stream is PyTorch's current one, or 0 for the default. */
static bool find_place(KpState *state, PyObject *tensor, const char *what, int *ordinal,
                       unsigned long long *stream)
{
    bool is_on_cpu;
    *ordinal = -1;
    *stream = 0;
    if (!take_flag(PyObject_GetAttr(tensor, state->names[KP_NAME_is_cpu]), &is_on_cpu))
        return false;
    if (is_on_cpu)
        return true;
    PyObject *place = kp_call_python(helpers, "cuda_place", "(Os)", tensor, what);
    bool done = place && PyArg_ParseTuple(place, "iK", ordinal, stream);
    Py_XDECREF(place);
    return done;
}

PyObject *kp_locate_torch_tensor(KpState *state, PyObject *tensor)
{
    int ordinal;
    unsigned long long stream;
    if (!find_place(state, tensor, "the array", &ordinal, &stream))
        return NULL;
    return ordinal < 0 ? state->cpu : kp_dl_cuda_device(state, ordinal);
}

/* Such a tensor would pass for a constant, in autograd's graph or on the tape. */
static bool check_constant(KpState *state, PyObject *tensor, const char *what)
{
    bool requires_grad, is_recorded = kp_open_tape(state);
    if (!take_flag(PyObject_GetAttr(tensor, state->names[KP_NAME_requires_grad]), &requires_grad) ||
        (requires_grad && !is_recorded &&
         !take_flag(PyObject_CallNoArgs(state->torch_is_grad_enabled), &is_recorded)))
        return false;
    return !requires_grad || !is_recorded ||
           kp_raise(state, KP_EXCEPTION_ARGUMENT,
                    "%s is a tensor that requires a gradient, which would be lost here; use "
                    "torch_kernel() for autograd, from_torch() for a Tape, or else .detach()",
                    what);
}

static bool read_unit(KpState *state, PyObject *tensor, const char *what, KpType *unit)
{
    PyObject *dtype = PyObject_GetAttr(tensor, state->names[KP_NAME_dtype]);
    PyObject *class = dtype ? PyDict_GetItem(state->torch_scalars, dtype) : NULL;
    for (*unit = KP_BOOL; *unit <= KP_F64 && (PyObject *)state->scalar_types[*unit] != class;)
        ++*unit;
    bool done = dtype && (*unit <= KP_F64 ||
                          kp_raise(state, KP_EXCEPTION_ARGUMENT,
                                   "%s has the dtype %S, but arrays hold bool, integers, and "
                                   "floats of 16 to 64 bits",
                                   what, dtype));
    Py_XDECREF(dtype);
    return done;
}

/* PyTorch's own complaint is about its internals. */
static bool refuse_layout(KpState *state, const char *what)
{
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_RuntimeError))
        return false;
    PyErr_Clear();
    return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                    "%s is a tensor with no strided memory of its own, such as a sparse or nested "
                    "one, or one that is being traced; under torch.compile or vmap, use "
                    "torch_kernel()",
                    what);
}

static bool read_axes(KpState *state, PyObject *tensor, int64_t unit_bytes, const char *what,
                      KpAxes *axes)
{
    PyObject *shape = PyObject_GetAttr(tensor, state->names[KP_NAME_shape]);
    PyObject *strides = shape ? call(state, tensor, KP_NAME_stride) : NULL;
    Py_ssize_t count = strides ? PyTuple_Size(shape) : -1;
    bool done = count >= 0 || refuse_layout(state, what);
    if (count > KP_MAX_AXES)
        done = kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s has %zd dimensions, but arrays have 1 to %d", what, count, KP_MAX_RANK);
    *axes = (KpAxes){.count = done ? (unsigned)count : 0};
    for (unsigned axis = 0; done && axis < axes->count; axis++) {
        int64_t stride;
        done = take_integer(Py_XNewRef(PyTuple_GetItem(shape, axis)), &axes->shape[axis]) &&
               take_integer(Py_XNewRef(PyTuple_GetItem(strides, axis)), &stride) &&
               (!__builtin_mul_overflow(stride, unit_bytes, &axes->strides[axis]) ||
                refuse_layout(state, what));
    }
    Py_XDECREF(strides);
    Py_XDECREF(shape);
    return done;
}

static bool measure(KpState *state, PyObject *storage, int64_t *address, int64_t *size_bytes)
{
    return take_integer(call(state, storage, KP_NAME_data_ptr), address) &&
           take_integer(call(state, storage, KP_NAME_nbytes), size_bytes);
}

static Lease *borrow(KpState *state, PyObject *tensor, const char *what)
{
    Lease *lease = (Lease *)PyType_GenericAlloc(state->lease_type, 0);
    if (!lease)
        return NULL;
    lease->tensor = Py_NewRef(tensor);
    if (!(lease->storage = call(state, tensor, KP_NAME_untyped_storage)) ||
        !measure(state, lease->storage, &lease->address, &lease->size_bytes)) {
        refuse_layout(state, what);
        Py_CLEAR(lease);
    }
    return lease;
}

/* A tensor keeps its shape when its storage shrinks, and when a resize_() fails. */
static bool find_data(KpState *state, const Lease *lease, const char *what, KpSpread *spread)
{
    int64_t offset, end, unit_bytes = kp_element_bytes(spread->unit);
    bool is_negated;
    KpReach reach;
    if (kp_axes_size(&spread->axes) == 0)
        return true;
    if (!take_integer(call(state, lease->tensor, KP_NAME_storage_offset), &offset) ||
        !take_flag(call(state, lease->tensor, KP_NAME_is_neg), &is_negated))
        return false;
    if (is_negated)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s is a tensor whose memory holds its negative; pass its .resolve_neg()",
                        what);
    if (!kp_axes_reach(&spread->axes, unit_bytes, &reach) ||
        __builtin_mul_overflow(offset, unit_bytes, &offset) ||
        __builtin_add_overflow(offset, reach.high, &end) || end > lease->size_bytes)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "%s is a tensor that reaches past the %lld bytes of its storage, which has "
                        "been freed or resized",
                        what, (long long)lease->size_bytes);
    if (!lease->address)
        return refuse_layout(state, what);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    spread->place.data = (char *)(uintptr_t)lease->address + offset;
    return true;
}

PyObject *kp_spread_torch_tensor(KpState *state, PyObject *tensor, const char *what,
                                 KpSpread *spread)
{
    int ordinal;
    unsigned long long stream;
    Lease *lease = NULL;
    *spread = (KpSpread){.place.writable = true};
    if (!check_constant(state, tensor, what) ||
        !find_place(state, tensor, what, &ordinal, &stream) ||
        !read_unit(state, tensor, what, &spread->unit) || !(lease = borrow(state, tensor, what)) ||
        !read_axes(state, tensor, kp_element_bytes(spread->unit), what, &spread->axes) ||
        !find_data(state, lease, what, spread))
        Py_CLEAR(lease);
    if (!lease || ordinal < 0)
        return (PyObject *)lease;
    lease->is_revocable = true;
    spread->place.producer_stream = spread->place.data ? stream : 0;
    PyObject *device = kp_dl_cuda_device(state, ordinal);
    PyObject *block =
        device ? kp_borrow_spread(state, kp_cuda_of(device), (PyObject *)lease, what, spread)
               : NULL;
    Py_DECREF(lease);
    return block;
}

/* What an array's or a view's memory belongs to, in the end: an array that we allocated, a lease,
 * or something else. Borrowed, and may be NULL. */
static PyObject *find_owner(KpState *state, PyObject *holder)
{
    while (holder)
        if (PyCapsule_CheckExact(holder))
            holder = kp_holder_of_block(holder);
        else if (kp_is_array(state, holder) && !((KpArray *)holder)->allocation)
            holder = ((KpArray *)holder)->owner;
        else
            break;
    return holder;
}

static Lease *find_lease(KpState *state, PyObject *holder)
{
    PyObject *owner = state->torch_tensor_type ? find_owner(state, holder) : NULL;
    return owner && Py_IS_TYPE(owner, state->lease_type) ? (Lease *)owner : NULL;
}

bool kp_is_torch_memory(KpState *state, const KpView *view)
{
    return find_lease(state, view->holder) != NULL;
}

bool kp_secure_lease(KpState *state, PyObject *keeper)
{
    Lease *lease = find_lease(state, keeper);
    if (!lease || lease->is_secured)
        return true;
    PyObject *tensor, *storage;
    PyObject *pair = kp_call_python(helpers, "secure", "(OO)", lease->tensor, lease->storage);
    if (pair && (lease->is_secured = PyArg_ParseTuple(pair, "OO", &tensor, &storage))) {
        PyObject *old_tensor = lease->tensor, *old_storage = lease->storage;
        lease->tensor = Py_NewRef(tensor);
        lease->storage = Py_NewRef(storage);
        Py_DECREF(old_tensor);
        Py_DECREF(old_storage);
    }
    Py_XDECREF(pair);
    return lease->is_secured;
}

static bool check_lease(KpState *state, const Lease *lease)
{
    int64_t address, size_bytes;
    return !lease || !lease->is_secured || !lease->is_revocable ||
           (measure(state, lease->storage, &address, &size_bytes) &&
            ((address == lease->address && size_bytes >= lease->size_bytes) ||
             kp_raise(state, KP_EXCEPTION_VALUE,
                      "an array shares the memory of a CUDA tensor whose storage has since been "
                      "freed or resized; call from_torch() again")));
}

bool kp_check_lease(KpState *state, const KpView *view)
{
    return !view->device || check_lease(state, find_lease(state, view->holder));
}

/* A tensor whose version counter stands for the memory, borrowed; or NULL. */
static PyObject *find_counter(KpState *state, PyObject *holder)
{
    PyObject *owner = find_owner(state, holder);
    if (owner && kp_is_array(state, owner))
        return ((KpArray *)owner)->allocation->torch_counter;
    return owner && Py_IS_TYPE(owner, state->lease_type) ? ((Lease *)owner)->tensor : NULL;
}

bool kp_note_torch_write(KpState *state, const KpView *view)
{
    PyObject *counter = state->torch_tensor_type ? find_counter(state, view->holder) : NULL;
    return !counter ||
           kp_succeeded(PyObject_CallFunction(state->torch_increment_version, "((O))", counter));
}

bool kp_note_torch_bucket_writes(KpState *state, const KpView *table)
{
    PyObject *buckets = kp_held_arrays(table);
    bool done = buckets;
    for (Py_ssize_t at = 0; done && at < PyList_Size(buckets); at++)
        done = kp_note_torch_write(state, &((KpArray *)PyList_GetItem(buckets, at))->view);
    Py_XDECREF(buckets);
    return done;
}

bool kp_before_torch_replay(KpState *state, PyObject *kept, PyObject *written)
{
    PyObject *key, *each;
    bool done = true;
    if (!state->torch_tensor_type)
        return true;
    for (Py_ssize_t at = 0; done && PyDict_Next(kept, &at, &key, &each);)
        done = check_lease(state, find_lease(state, each));
    for (Py_ssize_t at = 0; done && PyDict_Next(written, &at, &key, &each);)
        done = kp_note_torch_write(state, &((KpArray *)each)->view);
    return done;
}

static PyObject *share_counter(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    PyObject *array, *spare;
    if (!PyArg_ParseTuple(arguments, "O!O", state->array_type, &array, &spare))
        return NULL;
    PyObject *counter = find_counter(state, array), *owner = find_owner(state, array);
    if (!counter && owner && kp_is_array(state, owner))
        ((KpArray *)owner)->allocation->torch_counter = Py_NewRef(spare);
    return Py_NewRef(counter ? counter : spare);
}

static PyObject *meet_torch(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    PyObject *tensor, *descriptor, *scalars, *is_grad_enabled, *increment_version;
    if (!PyArg_ParseTuple(arguments, "O!O!O!OO", &PyType_Type, &tensor, &PyType_Type, &descriptor,
                          &PyDict_Type, &scalars, &is_grad_enabled, &increment_version))
        return NULL;
    if (!state->torch_tensor_type && PyType_IsSubtype((PyTypeObject *)descriptor, &PyTuple_Type)) {
        state->torch_tensor_type = (PyTypeObject *)Py_NewRef(tensor);
        state->descriptor_type = (PyTypeObject *)Py_NewRef(descriptor);
        state->torch_scalars = Py_NewRef(scalars);
        state->torch_is_grad_enabled = Py_NewRef(is_grad_enabled);
        state->torch_increment_version = Py_NewRef(increment_version);
    }
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"_meet_torch", meet_torch, METH_VARARGS, "Takes what the extension needs of PyTorch."},
    {"_torch_counter", share_counter, METH_VARARGS,
     "The tensor whose version counts our writes to an array. If there is none, the given one."},
    {0},
};

static PyType_Slot lease_slots[] = {
    {Py_tp_doc, "Keeps the memory of a tensor in place."},
    {Py_tp_traverse, traverse_lease},
    {Py_tp_dealloc, free_lease},
    {0},
};

static PyType_Spec lease_spec = {
    "kernpkg._core._Lease",
    sizeof(Lease),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE |
             Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = lease_slots,
};

bool kp_init_torch(PyObject *module, KpState *state)
{
    return (state->lease_type = kp_add_type(module, &lease_spec, NULL)) &&
           PyModule_AddFunctions(module, functions) == 0;
}
