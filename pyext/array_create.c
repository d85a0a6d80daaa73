#include "array_create.h"

#include "device.h"
#include "errors.h"
#include "numpy_api.h"
#include "scalar.h"
#include "signature.h"
#include "transfer.h"
#include "types.h"

enum { ALIGNMENT = 64 }; /* a cache line, and the widest vector */

PyObject *kp_read_placement(KpState *state, PyObject *device, PyObject *requires_grad,
                            PyObject *retain_grad)
{
    bool requires = false, retains = false;
    if (!kp_read_flag(requires_grad, &requires) || !kp_read_flag(retain_grad, &retains))
        return NULL;
    if (requires || retains)
        return kp_raise(state, KP_EXCEPTION_UNSUPPORTED,
                        "%s=True is not supported yet: kernpkg has no gradients",
                        requires ? "requires_grad" : "retain_grad");
    return kp_find_device(state, device);
}

/* An integer, or a sequence with one for each axis. */
static bool read_axes(KpState *state, PyObject *object, const char *what, int64_t *axes,
                      unsigned *rank)
{
    Py_ssize_t count = PySequence_Check(object) ? PySequence_Size(object) : -1;
    if (count < 0) {
        PyErr_Clear(); /* an ndarray of no dimensions has no length */
        *rank = 1;
        return kp_read_integer(state, object, what, axes);
    }
    if (count < 1 || count > KP_MAX_RANK)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "an array has 1 to %d dimensions, but %R has %zd", KP_MAX_RANK, object,
                        count);
    *rank = (unsigned)count;
    bool ok = true;
    for (Py_ssize_t axis = 0; ok && axis < count; axis++) {
        PyObject *item = PySequence_GetItem(object, axis);
        KpScalar value = {0};
        ok = item && kp_scalar_from_python(state, item, KP_I64, what, &value);
        axes[axis] = value.i;
        Py_XDECREF(item);
    }
    return ok;
}

/* False on overflow. As in NumPy, an empty axis counts as 1, so the others must fit by themselves.
 */
static bool set_row_major_strides(KpView *layout)
{
    int64_t stride = kp_scalar_bytes(layout->type);
    for (unsigned axis = kp_rank_of(layout->type); axis-- > 0;) {
        layout->strides[axis] = stride;
        if (__builtin_mul_overflow(stride, layout->shape[axis] ? layout->shape[axis] : 1, &stride))
            return false;
    }
    return true;
}

KpView kp_compact_layout(const KpView *like)
{
    KpView layout = *like;
    set_row_major_strides(&layout);
    return layout;
}

bool kp_read_layout(KpState *state, KpType element, PyObject *shape, PyObject *strides,
                    KpView *layout)
{
    *layout = (KpView){0};
    unsigned rank = 1, stride_count = 0;
    if (kp_given(shape) && !read_axes(state, shape, "an extent of `shape`", layout->shape, &rank))
        return false;
    layout->type = kp_array_of(element, rank);
    for (unsigned axis = 0; axis < rank; axis++)
        if (layout->shape[axis] < 0)
            return kp_raise(state, KP_EXCEPTION_VALUE, "the shape %R has a negative extent", shape);
    if (!set_row_major_strides(layout))
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "the shape %R is too large: its size in bytes overflows 64 bits", shape);
    if (!kp_given(strides))
        return true;

    if (!read_axes(state, strides, "a stride", layout->strides, &stride_count))
        return false;
    if (stride_count != rank)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "the strides %R do not match the shape's %u dimensions", strides, rank);
    if (!kp_view_reach(layout, &(KpReach){0}))
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "the strides %R are too large: offsets overflow 64 bits", strides);
    return true;
}

static KpReach reach_of(const KpView *checked_view)
{
    KpReach reach;
    kp_view_reach(checked_view, &reach);
    return reach;
}

static KpArray *wrap(KpState *state, const KpView *view, PyObject *device, PyObject *owner)
{
    KpArray *array = (KpArray *)PyType_GenericAlloc(state->array_type, 0);
    if (array) {
        array->view = *view;
        array->capacity = reach_of(view).size_bytes;
        array->device = Py_NewRef(device);
        array->owner = Py_XNewRef(owner);
    }
    return array;
}

KpArray *kp_array_allocate(KpState *state, KpView layout, bool zeroed, PyObject *device)
{
    KpReach reach = reach_of(&layout);
    layout.data = NULL;
    layout.writable = true;
    if (reach.size_bytes == 0)
        return wrap(state, &layout, device, NULL);

    /* NumPy's allocator maps big zeroed blocks lazily, advises huge pages and is seen by
     * tracemalloc. All it lacks is our alignment. */
    npy_intp padded;
    PyObject *block = NULL;
    if (!__builtin_add_overflow(reach.size_bytes, ALIGNMENT, &padded))
        block = zeroed ? PyArray_ZEROS(1, &padded, NPY_UINT8, false)
                       : PyArray_EMPTY(1, &padded, NPY_UINT8, false);
    if (!block)
        return kp_raise(state, KP_EXCEPTION_MEMORY, "cannot allocate %lld bytes for an array",
                        (long long)reach.size_bytes);
    char *start = PyArray_BYTES((PyArrayObject *)block);
    layout.data = start + -(uintptr_t)start % ALIGNMENT - reach.low;
    KpArray *array = wrap(state, &layout, device, block);
    Py_DECREF(block);
    return array;
}

PyObject *kp_data_to_numpy(KpState *state, PyObject *data, KpType element)
{
    PyObject *source = NULL, *ndarray = NULL;
    if (kp_is_array(state, data))
        source = kp_array_to_numpy((KpArray *)data);
    else if (!PyArray_Check(data) && PyObject_CheckBuffer(data))
        source = kp_buffer_to_numpy(data);
    else
        source = Py_NewRef(data);
    if (source) {
        PyArray_Descr *stolen = element ? PyArray_DescrFromType(kp_type_to_numpy(element)) : NULL;
        ndarray = PyArray_CheckFromAny(
            source, stolen, 0, 0,
            NPY_ARRAY_FORCECAST | NPY_ARRAY_NOTSWAPPED | NPY_ARRAY_ENSUREARRAY, NULL);
    }
    Py_XDECREF(source);
    if (!ndarray)
        return kp_raise_from_numpy(state, "the data");
    if (PyArray_NDIM((PyArrayObject *)ndarray) > 0)
        return ndarray;

    PyObject *flat = PyArray_Check(data)
                         ? PyArray_Ravel((PyArrayObject *)ndarray, NPY_CORDER)
                         : kp_raise(state, KP_EXCEPTION_ARGUMENT,
                                    "the data must be a sequence or a buffer, not %s; for an array "
                                    "of a given size, use zeros() or full()",
                                    kp_type_name_of(data).text);
    Py_DECREF(ndarray);
    return flat;
}

static PyObject *reshape(KpState *state, PyObject *ndarray, PyObject *shape)
{
    if (!kp_given(shape))
        return Py_NewRef(ndarray);
    PyObject *reshaped = PyArray_Reshape((PyArrayObject *)ndarray, shape);
    return reshaped ? reshaped : kp_raise_from_numpy(state, "the shape");
}

/* Asking to share and silently getting a copy would lose the user's writes. */
static bool warn_unless_shared(KpState *state, PyObject *data, const KpView *view)
{
    if (!PyObject_CheckBuffer(data) || kp_view_size(view) == 0)
        return true;
    PyObject *original = PyArray_Check(data) ? Py_NewRef(data) : kp_buffer_to_numpy(data);
    bool ok = original &&
              (PyArray_BYTES((PyArrayObject *)original) == view->data ||
               kp_log(state, KP_LOG_WARNING,
                      "array(copy=False) had to copy its %S data to make an %s of this shape, so "
                      "the two do not share memory",
                      PyArray_DESCR((PyArrayObject *)original), kp_spell_type(view->type).text));
    Py_XDECREF(original);
    return ok;
}

KpArray *kp_array_from_data(KpState *state, PyObject *data, KpType element, PyObject *shape,
                            bool copy, PyObject *device)
{
    PyObject *converted = NULL, *ndarray = NULL, *no_keeper = NULL;
    KpArray *array = NULL;
    KpView view;
    if (!(converted = kp_data_to_numpy(state, data, element)) ||
        !(ndarray = reshape(state, converted, shape)) ||
        !kp_view_from_python(state, ndarray, "the data", &view, &no_keeper))
        goto done;
    if (copy) {
        array = kp_array_allocate(state, kp_compact_layout(&view), false, device);
        if (array && !kp_copy_elements(state, &array->view, &view, (KpCopyRange){0}))
            Py_CLEAR(array);
    } else if (warn_unless_shared(state, data, &view)) {
        array = wrap(state, &view, device, ndarray);
    }
done:
    Py_XDECREF(ndarray);
    Py_XDECREF(converted);
    return array;
}

static KpArray *from_address(KpState *state, KpView layout, PyObject *ptr, PyObject *capacity,
                             PyObject *device)
{
    KpScalar address;
    int64_t needed = reach_of(&layout).size_bytes, available = needed;
    if (!kp_scalar_from_python(state, ptr, KP_U64, "`ptr`", &address) ||
        !kp_read_integer(state, capacity, "`capacity`", &available))
        return NULL;
    if (available < needed)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "the shape and strides span %lld bytes, but `capacity` is %lld",
                        (long long)needed, (long long)available);
    if (address.u == 0 && needed > 0)
        return kp_raise(state, KP_EXCEPTION_VALUE, "`ptr` is null, but the shape is not empty");
    layout.data = (char *)(uintptr_t)address.u; /* NOLINT(performance-no-int-to-ptr) */
    layout.writable = true;
    KpArray *array = wrap(state, &layout, device, NULL);
    if (array)
        array->capacity = available;
    return array;
}

PyObject *kp_array_construct(PyTypeObject *class, PyObject *arguments, PyObject *keywords)
{
    enum {
        DATA,
        DTYPE,
        SHAPE,
        STRIDES,
        PTR,
        CAPACITY,
        DEVICE,
        PINNED,
        COPY,
        DELETER,
        NDIM,
        GRAD,
        REQUIRES_GRAD,
        RETAIN_GRAD,
        COUNT
    };
    static const KpSignature signature = {
        "array",
        0,
        {KP_NAME_data, KP_NAME_dtype, KP_NAME_shape, KP_NAME_strides, KP_NAME_ptr, KP_NAME_capacity,
         KP_NAME_device, KP_NAME_pinned, KP_NAME_copy, KP_NAME_deleter, KP_NAME_ndim, KP_NAME_grad,
         KP_NAME_requires_grad, KP_NAME_retain_grad}};
    KpState *state = PyType_GetModuleState(class);
    PyObject *values[COUNT], *device;
    KpType element = KP_VOID;
    bool copy = true;
    if (!kp_bind_tuple(state, &signature, arguments, keywords, values) ||
        (kp_given(values[DTYPE]) && !kp_read_dtype(state, values[DTYPE], &element)) ||
        !kp_read_flag(values[COPY], &copy) ||
        !(device =
              kp_read_placement(state, values[DEVICE], values[REQUIRES_GRAD], values[RETAIN_GRAD])))
        return NULL;
    if (kp_given(values[DELETER]) || kp_given(values[GRAD]))
        return kp_raise(state, KP_EXCEPTION_UNSUPPORTED, "array(%s=...) is not supported yet",
                        kp_given(values[GRAD]) ? "grad" : "deleter");

    if (kp_given(values[DATA])) {
        if (kp_given(values[PTR]) || kp_given(values[STRIDES]))
            return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                            "array() takes `data` or `%s`, but not both",
                            kp_given(values[PTR]) ? "ptr" : "strides");
        return (PyObject *)kp_array_from_data(state, values[DATA], element, values[SHAPE], copy,
                                              device);
    }
    if (element == KP_VOID)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "array() needs `data` or a `dtype`");
    if (kp_given(values[SHAPE])) {
        KpView layout;
        if (!kp_read_layout(state, element, values[SHAPE], values[STRIDES], &layout))
            return NULL;
        return (PyObject *)(kp_given(values[PTR])
                                ? from_address(state, layout, values[PTR], values[CAPACITY], device)
                                : kp_array_allocate(state, layout, false, device));
    }
    if (kp_given(values[PTR]) || kp_given(values[STRIDES]))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "array() needs a `shape` with `ptr` or `strides`");
    unsigned rank = 1;
    if (!kp_read_rank(state, values[NDIM], &rank))
        return NULL;
    return kp_type_to_python(state, kp_array_of(element, rank));
}
