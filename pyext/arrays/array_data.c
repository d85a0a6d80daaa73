/* Arrays from data: which of its axes make an element, and whether its memory can be shared. */
#include "arrays/array_create.h"
#include "devices/device.h"
#include "errors.h"
#include "gradients/watch.h"
#include "launches/placement.h"
#include "numpy_api.h"
#include "signature.h"
#include "values/types.h"

#include "ir/indirect.h"

#include <string.h>

static bool refuse_size(KpState *state, int64_t size, KpType element)
{
    return kp_raise(state, KP_EXCEPTION_VALUE,
                    "the shape cannot be used: the data has %lld numbers, which is no whole count "
                    "of %s",
                    (long long)size, kp_element_name(element));
}

/* Drops the last axes if they hold exactly one element, as the (2, 1) of a column vector does. */
static bool gather_last_axes(KpAxes *axes, int64_t components)
{
    int64_t size = 1;
    unsigned count = axes->count;
    while (count > 0 && size < components &&
           !__builtin_mul_overflow(size, axes->shape[count - 1], &size))
        count--;
    if (components == 1 || size != components || count > KP_MAX_RANK)
        return false;
    axes->count = count ? count : 1;
    axes->shape[0] = count ? axes->shape[0] : 1;
    return true;
}

/* The shape in elements, with row-major strides. */
static bool choose_shape(KpState *state, const KpSpread *data, KpType element, PyObject *shape,
                         KpAxes *outer)
{
    KpAxes inner = kp_inner_axes(element);
    int64_t components = kp_axes_size(&inner), size = kp_axes_size(&data->axes);
    int64_t bytes = kp_element_bytes(element);
    if (kp_given(shape))
        return (size % components == 0 || refuse_size(state, size, element)) &&
               kp_read_new_shape(state, shape, size / components, bytes, outer);

    KpView grouped;
    *outer = data->axes;
    int64_t *last = &outer->shape[outer->count ? outer->count - 1 : 0];
    if (kp_group(data, element, &grouped) != KP_GROUP_MISFIT)
        *outer = kp_axes_of(&grouped);
    else if (outer->count > 1 && outer->count <= KP_MAX_RANK + 1 && inner.count &&
             *last == components)
        outer->count--; /* a matrix as one row */
    else if (outer->count > 0 && outer->count <= KP_MAX_RANK && *last % components == 0)
        *last /= components; /* several elements end to end */
    else if (!gather_last_axes(outer, components))
        return kp_refuse_grouping(state, data, element, "the data", KP_GROUP_MISFIT);
    return kp_set_row_major(outer, bytes) ||
           kp_raise(state, KP_EXCEPTION_VALUE, "the data is too large for an array");
}

/* False, with nothing raised, if no strides lay that shape over the data. */
static bool view_in_place(const KpSpread *data, KpType element, const KpAxes *outer, KpView *view)
{
    KpView own;
    KpSpread reshaped = {data->place, data->unit, *outer};
    KpAxes inner = kp_inner_axes(element);
    kp_append_axes(&reshaped.axes, &inner);
    bool keeps_shape =
        kp_group(data, element, &own) == KP_GROUPED && kp_rank_of(own.type) == outer->count;
    for (unsigned axis = 0; keeps_shape && axis < outer->count; axis++)
        keeps_shape = own.shape[axis] == outer->shape[axis];
    if (keeps_shape)
        *view = own;
    return keeps_shape || (kp_restride(&data->axes, &reshaped.axes, kp_element_bytes(data->unit)) &&
                           kp_group(&reshaped, element, view) == KP_GROUPED);
}

static KpArray *copy_data(KpState *state, const KpSpread *data, KpType element, const KpAxes *outer,
                          KpPlacement placement)
{
    KpArray *array =
        kp_array_allocate(state, kp_view_with(&(KpView){0}, element, outer), false, placement);
    if (!array)
        return NULL;
    KpSpread target = {array->view, data->unit, data->axes};
    kp_set_row_major(&target.axes, kp_element_bytes(data->unit));
    if (!kp_copy_spread(state, &target, data, NULL))
        Py_CLEAR(array);
    /* Launches are prepared from a table of buckets, so it cannot wait for a graph's replay. */
    if (array && kp_is_bucket_table(array->view.type) && !array->view.device &&
        !data->place.device && array->view.data)
        memcpy(array->view.data, data->place.data, (size_t)array->capacity);
    return array;
}

/* With no device in `placement`, wherever the converted data is. *is_apart says whether the data
 * has memory that the array does not share. */
static KpArray *make(KpState *state, PyObject *data, KpType element, PyObject *shape, bool copy,
                     KpPlacement placement, bool *is_apart)
{
    KpSpread spread;
    KpAxes outer;
    KpView view;
    KpArray *array = NULL;
    PyObject *keeper = kp_convert_data(state, data, &element, &spread, is_apart);
    if (!keeper || !choose_shape(state, &spread, element, shape, &outer) ||
        (!placement.device && !(placement.device = kp_device_object(state, spread.place.device))))
        goto done;
    spread.place.holder = keeper;
    if (!copy && kp_cuda_of(placement.device) == spread.place.device &&
        view_in_place(&spread, element, &outer, &view)) {
        array = kp_adopt_writes(state, &view) ? kp_array_wrap(state, &view, keeper) : NULL;
    } else {
        array = copy_data(state, &spread, element, &outer, placement);
        *is_apart |= !PyList_Check(data) && !PyTuple_Check(data) && !PyRange_Check(data);
    }
done:
    Py_XDECREF(keeper);
    return array;
}

KpArray *kp_array_from_data(KpState *state, PyObject *data, KpType element, PyObject *shape,
                            bool copy, PyObject *device, PyObject *pinned)
{
    bool is_apart = false;
    if (!copy && kp_is_array(state, data) && !kp_expose((KpArray *)data, true))
        return NULL;
    PyObject *home = kp_given(device) ? state->cpu : kp_find_home(state, data);
    KpPlacement placement = {.device = home == state->cpu ? NULL : home};
    if (!home || !kp_read_placement(state, device, pinned, &placement))
        return NULL;
    bool has_too_many_axes =
        kp_given(shape) && PyArray_Check(data) && PyArray_NDIM((PyArrayObject *)data) > KP_MAX_AXES;
    PyObject *source =
        has_too_many_axes ? PyArray_Ravel((PyArrayObject *)data, NPY_CORDER) : Py_NewRef(data);
    KpArray *array =
        source ? make(state, source, element, shape, copy, placement, &is_apart) : NULL;
    Py_XDECREF(source);
    is_apart |= has_too_many_axes && !PyArray_IS_C_CONTIGUOUS((PyArrayObject *)data);
    /* Asking to share and silently getting a copy would lose the user's writes. */
    if (array && !copy && is_apart && kp_view_size(&array->view) > 0 &&
        !kp_log(state, KP_LOG_WARNING,
                "array(copy=False) had to copy its data to make an %s of this shape on %S, so the "
                "two do not share memory",
                kp_spell_type(array->view.type).text, array->device))
        Py_CLEAR(array);
    return array;
}

KpArray *kp_array_over_data(KpState *state, PyObject *data, KpType element)
{
    if (kp_is_array(state, data) && kp_element_of(((KpArray *)data)->view.type) == element)
        return (KpArray *)Py_NewRef(data);
    return make(state, data, element, NULL, false, (KpPlacement){0}, &(bool){false});
}
