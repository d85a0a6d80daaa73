#include "interop/dlpack.h"

#include "arrays/array_create.h"
#include "devices/device.h"
#include "errors.h"
#include "interop/cuda_interface.h"
#include "interop/torch_tensor.h"
#include "launches/placement.h"
#include "signature.h"

static const char legacy_owner[] = "kernpkg.dltensor",
                  versioned_owner[] = "kernpkg.dltensor_versioned";

/* A capsule that has been looked into, but not yet taken. */
typedef struct Offer {
    PyObject *capsule;
    void *managed;
    bool is_versioned, is_copy;
    KpCudaDevice *device;
    uintptr_t stream; /* ours, which the producer has made to wait for its writes; or 0 */
} Offer;

PyObject *kp_dl_cuda_device(KpState *state, int32_t id)
{
    PyObject *name = PyUnicode_FromFormat("cuda:%d", id);
    PyObject *device = name ? kp_find_device(state, name) : NULL;
    Py_XDECREF(name);
    return device;
}

static PyObject *find_device(KpState *state, KpDlDevice device)
{
    if (device.type == KP_DL_CPU || device.type == KP_DL_CUDA_HOST)
        return state->cpu;
    if (device.type == KP_DL_CUDA || device.type == KP_DL_CUDA_MANAGED)
        return kp_dl_cuda_device(state, device.id);
    return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                    "the DLPack device (%d, %d) is neither the CPU nor a CUDA device", device.type,
                    device.id);
}

bool kp_has_dlpack(KpState *state, PyObject *object)
{
    /* The class first: binding a method allocates, and HasAttr takes any failure for a no. */
    PyObject *name = state->names[KP_NAME___dlpack__];
    return PyObject_HasAttr((PyObject *)Py_TYPE(object), name) || PyObject_HasAttr(object, name);
}

PyObject *kp_locate_dlpack(KpState *state, PyObject *object)
{
    KpDlDevice device;
    PyObject *pair = PyObject_CallMethod(object, "__dlpack_device__", NULL);
    if (!pair)
        return NULL;
    bool is_pair = PyTuple_Check(pair) && PyArg_ParseTuple(pair, "ii", &device.type, &device.id);
    Py_DECREF(pair);
    return is_pair ? find_device(state, device)
                   : kp_raise(state, KP_EXCEPTION_ARGUMENT,
                              "__dlpack_device__() of %s must return a tuple of two integers",
                              kp_type_name_of(object).text);
}

static PyObject *request(KpState *state, PyObject *object, uintptr_t *handle)
{
    PyObject *device = kp_locate_dlpack(state, object);
    PyObject *method = NULL, *none = NULL, *keywords = NULL, *capsule = NULL;
    KpCudaStream *stream = NULL;
    if (!device || (kp_cuda_of(device) && !(stream = kp_take_stream(state, device, NULL))))
        return NULL;
    *handle = stream ? kp_cuda_stream_handle(stream) : 0;
    if ((method = PyObject_GetAttr(object, state->names[KP_NAME___dlpack__])) &&
        (none = PyTuple_New(0)) &&
        (keywords = Py_BuildValue("{sN s(ii)}", "stream",
                                  stream ? PyLong_FromSize_t(*handle) : Py_NewRef(Py_None),
                                  "max_version", KP_DL_MAJOR, KP_DL_MINOR)) &&
        !(capsule = PyObject_Call(method, none, keywords)) &&
        PyErr_ExceptionMatches(PyExc_TypeError)) {
        PyErr_Clear(); /* a producer from before there were versions */
        if (PyDict_DelItemString(keywords, "max_version") == 0)
            capsule = PyObject_Call(method, none, keywords);
    }
    kp_cuda_stream_release(stream);
    Py_XDECREF(keywords);
    Py_XDECREF(none);
    Py_XDECREF(method);
    return capsule;
}

static bool read_unit(KpState *state, const KpDlTensor *tensor, const char *what, KpType *unit)
{
    for (*unit = KP_BOOL; tensor->lanes == 1 && *unit <= KP_F64; ++*unit)
        if (kp_dl_code_of(*unit) == tensor->code && 8 * kp_element_bytes(*unit) == tensor->bits)
            return true;
    return kp_raise(
        state, KP_EXCEPTION_ARGUMENT,
        "%s has the DLPack type code %d with %d bits and %d lanes, but arrays hold bool, "
        "integers, and floats of 16 to 64 bits",
        what, tensor->code, tensor->bits, tensor->lanes);
}

static bool read_axes(const KpDlTensor *tensor, int64_t bytes, KpAxes *axes)
{
    *axes = (KpAxes){.count = (unsigned)tensor->rank};
    for (unsigned axis = 0; axis < axes->count; axis++)
        if (!tensor->shape || (axes->shape[axis] = tensor->shape[axis]) < 0)
            return false;
    if (!kp_set_row_major(axes, bytes))
        return false;
    for (unsigned axis = 0; tensor->strides && axis < axes->count; axis++)
        if (__builtin_mul_overflow(tensor->strides[axis], bytes, &axes->strides[axis]))
            return false;
    return kp_axes_reach(axes, bytes, &(KpReach){0}) && (tensor->data || kp_axes_size(axes) == 0);
}

/* offer->capsule may be set even on failure. */
static bool inspect(KpState *state, PyObject *source, const char *what, Offer *offer,
                    KpSpread *spread)
{
    *offer = (Offer){0};
    *spread = (KpSpread){0};
    offer->capsule =
        PyCapsule_CheckExact(source) ? Py_NewRef(source) : request(state, source, &offer->stream);
    if (!offer->capsule)
        return false;
    offer->is_versioned = PyCapsule_IsValid(offer->capsule, KP_DL_VERSIONED_NAME);
    if (!offer->is_versioned && !PyCapsule_IsValid(offer->capsule, KP_DL_LEGACY_NAME))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s gives %R, which is not a DLPack capsule or has been used already", what,
                        offer->capsule);
    offer->managed = PyCapsule_GetPointer(offer->capsule, PyCapsule_GetName(offer->capsule));
    const KpDlVersioned *versioned = offer->managed;
    if (offer->is_versioned && versioned->major != KP_DL_MAJOR)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s has DLPack version %u, but kernpkg has %d", what, versioned->major,
                        KP_DL_MAJOR);

    const KpDlTensor *tensor = offer->is_versioned ? &versioned->tensor : offer->managed;
    PyObject *device = find_device(state, tensor->device);
    if (!device || !read_unit(state, tensor, what, &spread->unit))
        return false;
    if (tensor->rank < 0 || tensor->rank > KP_MAX_AXES)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s has %d dimensions, but arrays have 1 to %d", what, tensor->rank,
                        KP_MAX_RANK);
    if (!read_axes(tensor, kp_element_bytes(spread->unit), &spread->axes))
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "%s has a negative extent, sizes that overflow 64 bits, or no address",
                        what);
    offer->device = kp_cuda_of(device);
    offer->is_copy = offer->is_versioned && versioned->flags & KP_DL_IS_COPIED;
    spread->place.data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    spread->place.writable = !offer->is_versioned || !(versioned->flags & KP_DL_READ_ONLY);
    return true;
}

/* The deleter may run Python code, which must not see an exception that is on its way. */
static void call_deleter(PyObject *owner)
{
    PyObject *class, *value, *traceback;
    PyErr_Fetch(&class, &value, &traceback);
    const char *name = PyCapsule_GetName(owner);
    KpDlVersioned *versioned = PyCapsule_GetPointer(owner, name);
    KpDlLegacy *legacy = PyCapsule_GetPointer(owner, name);
    if (name == versioned_owner && versioned->deleter)
        versioned->deleter(versioned);
    if (name == legacy_owner && legacy->deleter)
        legacy->deleter(legacy);
    PyErr_Restore(class, value, traceback);
}

static PyObject *take(KpState *state, const Offer *offer, const char *what, KpSpread *spread)
{
    PyObject *owner = PyCapsule_New(
        offer->managed, offer->is_versioned ? versioned_owner : legacy_owner, call_deleter);
    if (!owner)
        return NULL;
    PyCapsule_SetName(offer->capsule, offer->is_versioned ? "used_" KP_DL_VERSIONED_NAME
                                                          : "used_" KP_DL_LEGACY_NAME);
    /* Our own block is known already, and with it who wrote last and whether it is pinned. */
    const KpArray *ours = kp_exported_array(offer->managed, offer->is_versioned);
    if (ours) {
        spread->place = ours->view;
        return owner;
    }
    if (!offer->device)
        return owner;
    spread->place.producer_stream = kp_axes_size(&spread->axes) ? offer->stream : 0;
    PyObject *block = kp_borrow_spread(state, offer->device, owner, what, spread);
    Py_DECREF(owner);
    return block;
}

PyObject *kp_spread_dlpack(KpState *state, PyObject *source, const char *what, KpSpread *spread)
{
    Offer offer;
    PyObject *keeper =
        inspect(state, source, what, &offer, spread) ? take(state, &offer, what, spread) : NULL;
    spread->place.writable &= !offer.is_copy; /* a write would not reach `source` */
    Py_XDECREF(offer.capsule);
    return keeper;
}

/* Before the capsule is taken, so that a refusal leaves it usable. */
static bool check_element(KpState *state, const KpSpread *spread, KpType element)
{
    KpType from = spread->unit, to = kp_component_of(element);
    if (from != to &&
        (kp_is_float(from) || !kp_is_integer(to) || kp_element_bytes(from) != kp_element_bytes(to)))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "`source` holds %s, which cannot be viewed as %s; array(source, dtype) "
                        "converts",
                        kp_element_name(from), kp_element_name(element));
    KpGrouping grouping = kp_group(spread, element, &(KpView){0});
    return grouping == KP_GROUPED ||
           kp_refuse_grouping(state, spread, element, "`source`", grouping);
}

PyObject *kp_from_dlpack(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                         PyObject *keywords)
{
    /* The hint is for textures, whose opaque type is refused. */
    enum { SOURCE, DTYPE, HINT, COUNT };
    static const KpSignature signature = {
        "from_dlpack", 1, {KP_NAME_source, KP_NAME_dtype, KP_NAME_hint}};
    KpState *state = PyModule_GetState(module);
    PyObject *values[COUNT], *keeper = NULL;
    KpType element = KP_VOID;
    if (!kp_bind(state, &signature, arguments, count, keywords, values) ||
        !kp_read_element(state, values[DTYPE], &element))
        return NULL;
    if (!PyCapsule_CheckExact(values[SOURCE]) && !kp_has_dlpack(state, values[SOURCE]))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "`source` must have __dlpack__() or be a DLPack capsule, not %s",
                        kp_type_name_of(values[SOURCE]).text);
    Offer offer = {0};
    KpSpread spread;
    KpView view;
    KpArray *array = NULL;
    /* A tensor's capsule would not keep its memory in place. */
    if ((kp_is_torch_tensor(state, values[SOURCE])
             ? (keeper = kp_spread_torch_tensor(state, values[SOURCE], "`source`", &spread)) != NULL
             : inspect(state, values[SOURCE], "`source`", &offer, &spread)) &&
        check_element(state, &spread, element = element ? element : spread.unit) &&
        (keeper || (keeper = take(state, &offer, "`source`", &spread))) &&
        kp_group(&spread, element, &view) == KP_GROUPED && kp_adopt_writes(state, &view))
        array = kp_array_wrap(state, &view, keeper);
    Py_XDECREF(keeper);
    Py_XDECREF(offer.capsule);
    return (PyObject *)array;
}
