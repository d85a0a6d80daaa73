#include "interop/foreign.h"

#include "arrays/array_create.h"
#include "arrays/holdings.h"
#include "devices/device.h"
#include "errors.h"
#include "interop/cuda_interface.h"
#include "interop/dlpack.h"
#include "interop/torch_tensor.h"
#include "launches/placement.h"
#include "numpy_api.h"
#include "values/element.h"
#include "values/types.h"

#include <string.h>

bool kp_optional_attribute(KpState *state, PyObject *object, KpName name, PyObject **value)
{
    if ((*value = PyObject_GetAttr(object, state->names[name])))
        return true;
    if (!PyErr_ExceptionMatches(PyExc_AttributeError))
        return false;
    PyErr_Clear();
    return true;
}

bool kp_falls_back_to(KpState *state, PyObject *object, KpName name, PyObject *error_class)
{
    if (!PyErr_ExceptionMatches(error_class))
        return false;
    PyObject *class, *value, *traceback;
    PyErr_Fetch(&class, &value, &traceback);
    bool has = PyObject_HasAttr(object, state->names[name]);
    PyErr_Restore(class, value, traceback);
    if (has)
        PyErr_Clear();
    return has;
}

PyObject *kp_buffer_to_numpy(PyObject *object)
{
    /* Through a memoryview, or NumPy would take bytes for one string. */
    PyObject *memory = PyMemoryView_FromObject(object);
    PyObject *ndarray = memory ? PyArray_FROM_O(memory) : NULL;
    Py_XDECREF(memory);
    return ndarray;
}

bool kp_has_bfloat16(PyObject *ndarray)
{
    PyArrayObject *array = (PyArrayObject *)ndarray;
    if (PyArray_TYPE(array) < NPY_USERDEF || PyArray_ITEMSIZE(array) != 2)
        return false;
    PyObject *name = PyType_GetName(PyArray_DESCR(array)->typeobj);
    bool has = name && PyUnicode_CompareWithASCIIString(name, "bfloat16") == 0;
    Py_XDECREF(name);
    PyErr_Clear();
    return has;
}

static KpType unit_of_records(KpState *state, PyArrayObject *ndarray, KpType wanted,
                              const char *what)
{
    PyObject *dtype = kp_numpy_dtype_of(state, wanted);
    bool matches = dtype && PyArray_EquivTypes((PyArray_Descr *)dtype, PyArray_DESCR(ndarray));
    if (dtype && !matches)
        kp_raise(state, KP_EXCEPTION_ARGUMENT, "%s has the dtype %S, but %s.numpy_dtype() is %S",
                 what, PyArray_DESCR(ndarray), kp_element_name(wanted), dtype);
    Py_XDECREF(dtype);
    return matches ? wanted : KP_VOID;
}

/* Raises with KP_VOID. */
static KpType unit_of(KpState *state, PyArrayObject *ndarray, KpType wanted, const char *what)
{
    KpType unit = kp_type_from_numpy(PyArray_TYPE(ndarray));
    bool has_records = PyArray_TYPE(ndarray) == NPY_VOID;
    if (has_records && kp_kind_of(wanted) == KP_KIND_STRUCT)
        return unit_of_records(state, ndarray, wanted, what);
    if (unit == KP_VOID && kp_has_bfloat16((PyObject *)ndarray))
        unit = KP_BF16;
    if (unit == KP_VOID)
        kp_raise(state, KP_EXCEPTION_ARGUMENT, "%s has the dtype %S, but %s", what,
                 PyArray_DESCR(ndarray),
                 has_records ? "no struct was named for it"
                             : "arrays hold bool, integers, and floats of 16 to 64 bits");
    else if (PyArray_ISNOTSWAPPED(ndarray))
        return unit;
    else
        kp_raise(state, KP_EXCEPTION_ARGUMENT,
                 "%s is not in this machine's byte order; convert it with .astype('%s')", what,
                 kp_element_name(unit));
    return KP_VOID;
}

bool kp_spread_ndarray(KpState *state, PyObject *ndarray, KpType wanted, const char *what,
                       KpSpread *spread)
{
    PyArrayObject *array = (PyArrayObject *)ndarray;
    int count = PyArray_NDIM(array);
    *spread = (KpSpread){{.data = PyArray_BYTES(array), .writable = PyArray_ISWRITEABLE(array)},
                         unit_of(state, array, wanted, what),
                         {.count = (unsigned)count}};
    if (spread->unit == KP_VOID)
        return false;
    if (count > KP_MAX_AXES)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s has %d dimensions, but arrays have 1 to %d", what, count, KP_MAX_RANK);
    for (int axis = 0; axis < count; axis++) {
        spread->axes.shape[axis] = PyArray_DIM(array, axis);
        spread->axes.strides[axis] = PyArray_STRIDE(array, axis);
    }
    if (kp_holds_arrays(spread->unit))
        spread->place.holdings = kp_holdings_behind(state, ndarray);
    return true;
}

/* Sets *ndarray to NULL if the object has neither a buffer nor an `__array_interface__`. */
static bool share_with_numpy(KpState *state, PyObject *object, const char *what, PyObject **ndarray)
{
    PyObject *interface = NULL;
    if (PyObject_CheckBuffer(object))
        *ndarray = kp_buffer_to_numpy(object);
    else if (!kp_optional_attribute(state, object, KP_NAME___array_interface__, &interface))
        return false;
    else if (interface)
        *ndarray = PyArray_FROM_O(object);
    else
        return true;
    Py_XDECREF(interface);
    return *ndarray || kp_raise_from_numpy(state, what);
}

/* *keeper is NULL on entry, and may be set even on failure. */
static bool spread_foreign(KpState *state, PyObject *object, KpType wanted, const char *what,
                           KpSpread *spread, PyObject **keeper)
{
    if (PyArray_Check(object))
        return kp_spread_ndarray(state, object, wanted, what, spread);
    if (kp_is_torch_tensor(state, object))
        return (*keeper = kp_spread_torch_tensor(state, object, what, spread));
    /* Before buffers: CuPy's and JAX's device arrays have that protocol too, and fail in it. */
    if (!kp_spread_cuda_interface(state, object, wanted, what, spread, keeper) || *keeper)
        return *keeper != NULL;
    if (!share_with_numpy(state, object, what, keeper))
        return false;
    if (*keeper)
        return kp_spread_ndarray(state, *keeper, wanted, what, spread);
    if (kp_has_dlpack(state, object))
        return (*keeper = kp_spread_dlpack(state, object, what, spread));
    return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                    "%s must be an array, a NumPy array or another buffer, not %s", what,
                    kp_type_name_of(object).text);
}

/* A staged view's keeper is a tuple of these. */
enum { STAGED_COPY, STAGED_ORIGIN, STAGED_ORIGIN_KEEPER };

/* The copy's components, with the axes that the origin has. */
static KpSpread spread_like(const KpArray *copy, const KpSpread *origin)
{
    KpSpread spread = {copy->view, origin->unit, origin->axes};
    kp_set_row_major(&spread.axes, kp_element_bytes(spread.unit));
    return spread;
}

static bool stage(KpState *state, PyObject *object, const KpSpread *origin, KpView *view,
                  PyObject **keeper)
{
    KpPlacement placement = {kp_device_object(state, view->device), .is_scratch = true};
    KpArray *copy = placement.device
                        ? kp_array_allocate(state, kp_compact_layout(view), false, placement)
                        : NULL;
    if (!copy)
        return false;
    KpSpread packed = spread_like(copy, origin);
    PyObject *staging = NULL, *origin_keeper = *keeper;
    KpCudaStream *stream = NULL;
    if (kp_copy_spread(state, &packed, origin, NULL) &&
        (!view->device || (stream = kp_take_stream(state, placement.device, NULL))))
        staging = Py_BuildValue("Oy#O", copy, (const char *)origin, (Py_ssize_t)sizeof *origin,
                                origin_keeper ? origin_keeper : object);
    *view = copy->view;
    view->is_staged = true;
    view->writable = origin->place.writable;
    /* So that work on another stream waits for the copy. */
    view->producer_stream = stream ? kp_cuda_stream_handle(stream) : 0;
    *keeper = staging;
    kp_cuda_stream_release(stream);
    Py_XDECREF(origin_keeper);
    Py_DECREF(copy);
    return staging != NULL;
}

bool kp_write_back(KpState *state, PyObject *keeper, PyObject *stream)
{
    KpSpread origin;
    memcpy(&origin, PyBytes_AsString(PyTuple_GetItem(keeper, STAGED_ORIGIN)), sizeof origin);
    KpSpread packed = spread_like((KpArray *)PyTuple_GetItem(keeper, STAGED_COPY), &origin);
    return kp_note_torch_write(state, &origin.place) &&
           kp_copy_spread(state, &origin, &packed, stream);
}

static bool view_foreign(KpState *state, PyObject *object, KpType element, const char *what,
                         KpView *view, PyObject **keeper)
{
    KpSpread spread;
    if (kp_is_generic(element))
        element = KP_VOID;
    if (!spread_foreign(state, object, element, what, &spread, keeper))
        return false;
    spread.place.holder = *keeper ? *keeper : object;
    if (spread.axes.count == 0)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s has 0 dimensions, but arrays have 1 to %d", what, KP_MAX_RANK);
    if (spread.unit == KP_U16 && kp_component_of(element) == KP_BF16)
        spread.unit = KP_BF16;
    if (spread.unit != kp_component_of(element)) {
        /* As tensors of its own scalars if it can be, so that only those are seen to differ. */
        const KpCompound *tensor = kp_is_tensor(element) ? kp_compound(element) : NULL;
        element = tensor ? kp_tensor_type(tensor->kind, spread.unit, tensor->rows, tensor->columns)
                         : KP_VOID;
        if (element == KP_VOID || kp_group(&spread, element, view) != KP_GROUPED)
            element = spread.unit;
    }
    KpGrouping grouping = kp_group(&spread, element, view);
    if (grouping == KP_GROUP_SCATTERED)
        return stage(state, object, &spread, view, keeper);
    return grouping == KP_GROUPED || kp_refuse_grouping(state, &spread, element, what, grouping);
}

/* The common case of a launch: native scalars that need no grouping. */
static inline bool view_plain_ndarray(PyArrayObject *ndarray, KpType element, KpView *view)
{
    int rank = PyArray_NDIM(ndarray);
    KpType own = kp_type_from_numpy(PyArray_TYPE(ndarray));
    if (own == KP_VOID || (element != own && element != KP_VOID) ||
        !PyArray_ISNOTSWAPPED(ndarray) || rank < 1 || rank > KP_MAX_RANK)
        return false;
    view->data = PyArray_BYTES(ndarray);
    view->type = kp_array_of(own, (unsigned)rank);
    view->writable = PyArray_ISWRITEABLE(ndarray);
    view->is_staged = false;
    view->device = NULL;
    view->memory = NULL;
    view->producer_stream = 0;
    view->holdings = NULL;
    view->holder = (PyObject *)ndarray;
    for (int axis = 0; axis < KP_MAX_RANK; axis++) {
        view->shape[axis] = axis < rank ? PyArray_DIM(ndarray, axis) : 0;
        view->strides[axis] = axis < rank ? PyArray_STRIDE(ndarray, axis) : 0;
    }
    return true;
}

bool kp_view_as(KpState *state, PyObject *object, KpType element, const char *what, KpView *view,
                PyObject **keeper)
{
    *keeper = NULL;
    if (kp_is_array(state, object)) {
        *view = ((KpArray *)object)->view;
        return true;
    }
    if (PyArray_Check(object) && view_plain_ndarray((PyArrayObject *)object, element, view))
        return true;
    if (object == Py_None) {
        *view = (KpView){.writable = true};
        return true;
    }
    if (view_foreign(state, object, element, what, view, keeper))
        return true;
    Py_CLEAR(*keeper);
    return false;
}

PyObject *kp_find_home(KpState *state, PyObject *object)
{
    if (kp_is_array(state, object))
        return ((KpArray *)object)->device;
    if (PyArray_Check(object))
        return state->cpu;
    PyObject *home = NULL;
    if (kp_is_torch_tensor(state, object))
        home = kp_locate_torch_tensor(state, object);
    else if (kp_locate_cuda_interface(state, object, &home) && !home)
        home = !PyObject_CheckBuffer(object) && kp_has_dlpack(state, object)
                   ? kp_locate_dlpack(state, object)
                   : state->cpu;
    /* The caller will view it, and can name it in the error. */
    if (home || !PyErr_ExceptionMatches(state->exceptions[KP_EXCEPTION_BASE]))
        return home;
    PyErr_Clear();
    return state->cpu;
}
