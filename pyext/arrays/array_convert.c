/* Data of every kind, as memory that holds the wanted scalars or structs. */
#include "arrays/array_create.h"
#include "arrays/holdings.h"
#include "errors.h"
#include "graphs/capture.h"
#include "interop/cuda_interface.h"
#include "interop/dlpack.h"
#include "interop/foreign.h"
#include "interop/torch_tensor.h"
#include "launches/placement.h"
#include "numpy_api.h"
#include "values/element.h"

#include <math.h>
#include <string.h>

static const char what[] = "the data";

static bool is_nest(PyObject *object)
{
    return PyList_Check(object) || PyTuple_Check(object);
}

/* The type of the first item in nested lists, and the shape that the first of each level gives. */
static KpType peek(KpState *state, PyObject *data, KpAxes *axes)
{
    for (*axes = (KpAxes){0}; is_nest(data) && axes->count < KP_MAX_RANK;) {
        if ((axes->shape[axes->count++] = Py_SIZE(data)) == 0)
            return KP_VOID;
        data = PyList_Check(data) ? PyList_GetItem(data, 0) : PyTuple_GetItem(data, 0);
    }
    return axes->count ? kp_type_of_instance(state, data) : KP_VOID;
}

static bool store_nest(KpState *state, PyObject *data, const KpView *view, unsigned axis, char *at,
                       PyObject *arrays)
{
    if (axis == kp_rank_of(view->type) && (PyLong_Check(data) || PyFloat_Check(data)) &&
        kp_is_tensor(kp_element_of(view->type)))
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "the data cannot be used: it has the number %R among elements of %s", data,
                        kp_element_name(view->type));
    if (axis == kp_rank_of(view->type))
        return kp_element_from_python(state, data, kp_element_of(view->type),
                                      "an element of the data", at, arrays);
    if (!is_nest(data) || Py_SIZE(data) != view->shape[axis])
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "the data cannot be used: its lists differ in length along axis %u", axis);
    bool done = true;
    for (int64_t index = 0; done && index < view->shape[axis]; index++) {
        PyObject *item = PySequence_GetItem(data, index);
        done = item &&
               store_nest(state, item, view, axis + 1, at + index * view->strides[axis], arrays);
        Py_XDECREF(item);
    }
    return done;
}

/* Lists of our own values, which NumPy would read slowly or not at all. */
static PyObject *spread_instances(KpState *state, PyObject *data, KpType element, KpAxes axes,
                                  KpSpread *spread)
{
    if (!kp_set_row_major(&axes, kp_element_bytes(element)))
        return kp_raise(state, KP_EXCEPTION_VALUE, "the data is too large for an array");
    KpArray *array = kp_array_allocate(state, kp_view_with(&(KpView){0}, element, &axes), false,
                                       (KpPlacement){.device = state->cpu});
    if (array &&
        array->capacity) /* at once: in a capture, a zeroed array is zeroed by each replay */
        memset(array->view.data, 0, (size_t)array->capacity);
    PyObject *arrays = array ? PyList_New(0) : NULL;
    if (arrays && store_nest(state, data, &array->view, 0, array->view.data, arrays) &&
        kp_hold(&array->view, arrays))
        *spread = kp_spread(&array->view);
    else
        Py_CLEAR(array);
    Py_XDECREF(arrays);
    return (PyObject *)array;
}

/* Each of these steals an ndarray, which may be NULL after a failure, and returns another. */

/* Also steals `dtype`, which may be NULL to keep the data's. */
static PyObject *cast(PyObject *data, PyArray_Descr *dtype, int flags)
{
    /* Asked for the native byte order, NumPy would also take the padding out of a struct's dtype.
     */
    flags |= NPY_ARRAY_FORCECAST | NPY_ARRAY_ENSUREARRAY | (dtype ? 0 : NPY_ARRAY_NOTSWAPPED);
    PyObject *ndarray = data ? PyArray_CheckFromAny(data, dtype, 0, 0, flags, NULL) : NULL;
    Py_XDECREF(data ? data : (PyObject *)dtype);
    return ndarray;
}

static uint16_t round_to_bfloat16(double value)
{
    float single = (float)value;
    uint32_t bits;
    memcpy(&bits, &single, sizeof bits);
    /* Rounding twice differs from rounding once only where the first lands on a tie. */
    if (!isnan(value) && (bits & 0xffff) != 0x8000)
        return (uint16_t)((bits + 0x8000) >> 16);
    uint16_t exact;
    kp_scalar_store(KP_BF16, &exact, (KpScalar){.f = value});
    return exact;
}

static PyObject *to_bfloat16(PyObject *data)
{
    PyArrayObject *from =
        (PyArrayObject *)cast(data, PyArray_DescrFromType(NPY_DOUBLE), NPY_ARRAY_CARRAY_RO);
    PyObject *to =
        from ? PyArray_EMPTY(PyArray_NDIM(from), PyArray_DIMS(from), NPY_UINT16, 0) : NULL;
    if (to) {
        const double *values = PyArray_DATA(from);
        uint16_t *bits = PyArray_DATA((PyArrayObject *)to);
        for (npy_intp index = 0, size = PyArray_SIZE(from); index < size; index++)
            bits[index] = round_to_bfloat16(values[index]);
    }
    Py_XDECREF((PyObject *)from);
    return to;
}

/* From its bits, as uint16, to float32. */
static PyObject *from_bfloat16(PyObject *data)
{
    PyArrayObject *wide = (PyArrayObject *)cast(data, PyArray_DescrFromType(NPY_UINT32),
                                                NPY_ARRAY_CARRAY | NPY_ARRAY_ENSURECOPY);
    if (!wide)
        return NULL;
    uint32_t *bits = PyArray_DATA(wide);
    for (npy_intp index = 0, size = PyArray_SIZE(wide); index < size; index++)
        bits[index] <<= 16;
    PyObject *floats = PyArray_View(wide, PyArray_DescrFromType(NPY_FLOAT32), NULL);
    Py_DECREF(wide);
    return floats;
}

/* NumPy pairs fields by position, and copies a plain number into all of them. */
static bool check_fields(KpState *state, PyObject *data, KpType unit, PyObject *dtype)
{
    if (is_nest(data) && Py_SIZE(data) == 0)
        return true;
    if (!PyArray_Check(data))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "the data for an array of %s must be a list of its instances or a "
                        "structured NumPy array, not this %s",
                        kp_element_name(unit), kp_type_name_of(data).text);
    PyObject *own = (PyObject *)PyArray_DESCR((PyArrayObject *)data);
    PyObject *given = PyObject_GetAttrString(own, "names");
    PyObject *wanted = given ? PyObject_GetAttrString(dtype, "names") : NULL;
    int same = wanted ? PyObject_RichCompareBool(given, wanted, Py_EQ) : -1;
    if (same == 0)
        kp_raise(state, KP_EXCEPTION_ARGUMENT,
                 "the data has the dtype %S, but %s has the fields %R", own, kp_element_name(unit),
                 wanted);
    Py_XDECREF(wanted);
    Py_XDECREF(given);
    return same > 0;
}

/* Steals `data`, which is on the host, and is an ndarray if it has memory. */
static PyObject *convert(KpState *state, PyObject *data, KpType unit)
{
    if (!data || unit == KP_VOID)
        return cast(data, NULL, 0);
    if (unit == KP_BF16) {
        bool has_bits = PyArray_Check(data) && (PyArray_TYPE((PyArrayObject *)data) == NPY_UINT16 ||
                                                kp_has_bfloat16(data));
        return has_bits ? cast(data, NULL, 0) : to_bfloat16(data);
    }
    PyObject *dtype = kp_numpy_dtype_of(state, unit);
    if (dtype && (kp_is_scalar(unit) || check_fields(state, data, unit, dtype)))
        return cast(data, (PyArray_Descr *)dtype, 0);
    Py_XDECREF(dtype);
    Py_DECREF(data);
    return NULL;
}

/* Leaves *keeper NULL for data that NumPy should read. */
static bool spread_without_numpy(KpState *state, PyObject *data, KpType element, KpSpread *spread,
                                 PyObject **keeper)
{
    *keeper = NULL;
    if (kp_is_array(state, data)) {
        *spread = kp_spread(&((KpArray *)data)->view);
        *keeper = Py_NewRef(
            ((KpArray *)data)->owner && !spread->place.holdings ? ((KpArray *)data)->owner : data);
        return true;
    }
    if (PyArray_Check(data) || is_nest(data))
        return true;
    KpType own = kp_type_of_instance(state, data);
    if (kp_is_tensor(own) && kp_component_of(own) == KP_BF16) {
        /* Its buffer has only the bits. */
        if ((*keeper = kp_buffer_to_numpy(data)) &&
            !kp_spread_ndarray(state, *keeper, KP_VOID, what, spread))
            Py_CLEAR(*keeper);
        spread->unit = KP_BF16;
        return *keeper != NULL;
    }
    if (kp_is_torch_tensor(state, data))
        return (*keeper = kp_spread_torch_tensor(state, data, what, spread));
    if (!kp_spread_cuda_interface(state, data, element, what, spread, keeper))
        return false;
    if (*keeper || PyObject_CheckBuffer(data) || !kp_has_dlpack(state, data) ||
        PyObject_HasAttr(data, state->names[KP_NAME___array_interface__]))
        return true;
    if ((*keeper = kp_spread_dlpack(state, data, what, spread)))
        return true;
    /* It may still be able to convert what DLPack cannot describe. */
    return kp_falls_back_to(state, data, KP_NAME___array__, PyExc_Exception);
}

/* The values as an ndarray on the host. */
static PyObject *fetch(KpState *state, const KpSpread *spread, PyObject *keeper)
{
    KpSpread host = *spread;
    KpArray *copy = NULL;
    if (spread->place.device) {
        KpAxes flat = {1, {kp_axes_size(&spread->axes)}, {kp_element_bytes(spread->unit)}};
        if (!kp_synchronize_device(state, spread->place.device) ||
            !(copy = kp_array_allocate(state, kp_view_with(&(KpView){0}, spread->unit, &flat),
                                       false, (KpPlacement){.device = state->cpu})))
            return NULL;
        host.place = copy->view;
        kp_set_row_major(&host.axes, flat.strides[0]);
    }
    PyObject *ndarray = !copy || kp_copy_spread(state, &host, spread, NULL)
                            ? kp_spread_to_numpy(state, &host, copy ? (PyObject *)copy : keeper)
                            : NULL;
    Py_XDECREF((PyObject *)copy);
    return spread->unit == KP_BF16 ? from_bfloat16(ndarray) : ndarray;
}

/* NumPy carries bfloat16 as uint16, so between those two the bits are kept. */
static bool has_same_bits(KpType a, KpType b)
{
    return a == b || (a == KP_U16 && b == KP_BF16) || (a == KP_BF16 && b == KP_U16);
}

/* Steals `source`. */
static PyObject *spread_through_numpy(KpState *state, PyObject *source, KpType unit,
                                      KpSpread *spread, bool *is_converted)
{
    char *memory = source && PyArray_Check(source) ? PyArray_BYTES((PyArrayObject *)source) : NULL;
    PyObject *ndarray = convert(state, Py_XNewRef(source), unit);
    if (!ndarray && !PyErr_ExceptionMatches(state->exceptions[KP_EXCEPTION_BASE]))
        kp_raise_from_numpy(state, what);
    *is_converted = ndarray && memory && memory != PyArray_BYTES((PyArrayObject *)ndarray);
    if (ndarray && !kp_spread_ndarray(state, ndarray, unit, what, spread))
        Py_CLEAR(ndarray);
    Py_XDECREF(source);
    return ndarray;
}

PyObject *kp_convert_data(KpState *state, PyObject *data, KpType *element, KpSpread *spread,
                          bool *is_converted)
{
    KpAxes nest;
    KpType unit = kp_component_of(*element), first = peek(state, data, &nest);
    PyObject *keeper = NULL;
    *is_converted = false;
    if (kp_is_compound(first) || first == KP_BF16) {
        /* A list of tensors that are not all of the first one's type is NumPy's to promote. */
        bool suits = *element == first || kp_kind_of(first) == KP_KIND_STRUCT ||
                     kp_component_of(first) == KP_BF16;
        if (suits && !(keeper = spread_instances(state, data, first, nest, spread)))
            return NULL;
    }
    if (!keeper && !spread_without_numpy(state, data, *element, spread, &keeper))
        return NULL;

    if (!keeper) {
        PyObject *source = PyArray_Check(data) || is_nest(data) ? Py_NewRef(data)
                           : PyObject_CheckBuffer(data)         ? kp_buffer_to_numpy(data)
                           : PyObject_HasAttr(data, state->names[KP_NAME___array_interface__])
                               ? PyArray_FROM_O(data)
                               : Py_NewRef(data);
        keeper = spread_through_numpy(state, source, unit, spread, is_converted);
        if (keeper && spread->axes.count == 0 && !PyArray_Check(data)) {
            Py_DECREF(keeper);
            return kp_raise(
                state, KP_EXCEPTION_ARGUMENT,
                "the data must be a sequence or a buffer, not %s; for an array of a given size, "
                "use zeros() or full()",
                kp_type_name_of(data).text);
        }
    } else if (unit != KP_VOID && !has_same_bits(unit, spread->unit)) {
        bool can_read = is_nest(data) || kp_type_of_instance(state, data) ||
                        kp_check_not_capturing(state, spread->place.device,
                                               "convert an array's dtype without array_cast()");
        PyObject *values = can_read ? fetch(state, spread, keeper) : NULL;
        Py_DECREF(keeper);
        keeper = spread_through_numpy(state, values, unit, spread, is_converted);
        *is_converted = !is_nest(data);
    }
    if (keeper && unit != KP_VOID)
        spread->unit = unit;
    else if (keeper)
        *element = spread->unit;
    return keeper;
}
