#include "arrays/spread.h"

#include "arrays/transfer.h"
#include "errors.h"
#include "numpy_api.h"
#include "values/element.h"

KpSpread kp_spread(const KpView *view)
{
    KpType element = kp_element_of(view->type);
    KpSpread spread = {*view, kp_component_of(element), kp_axes_of(view)};
    KpAxes inner = kp_inner_axes(element);
    kp_append_axes(&spread.axes, &inner);
    return spread;
}

KpGrouping kp_group(const KpSpread *spread, KpType element, KpView *view)
{
    KpAxes outer = spread->axes, inner = kp_inner_axes(element);
    if (outer.count < inner.count || outer.count - inner.count > KP_MAX_RANK)
        return KP_GROUP_MISFIT;
    outer.count -= inner.count;
    bool adjacent = true;
    for (unsigned axis = 0; axis < inner.count; axis++) {
        if (outer.shape[outer.count + axis] != inner.shape[axis])
            return KP_GROUP_MISFIT;
        adjacent &=
            inner.shape[axis] == 1 || outer.strides[outer.count + axis] == inner.strides[axis];
    }
    if (outer.count == 0)
        outer = (KpAxes){1, {1}, {kp_element_bytes(element)}};
    *view = kp_view_with(&spread->place, element, &outer);
    return adjacent || kp_axes_size(&outer) == 0 ? KP_GROUPED : KP_GROUP_SCATTERED;
}

bool kp_refuse_grouping(KpState *state, const KpSpread *spread, KpType element, const char *what,
                        KpGrouping grouping)
{
    KpAxes inner = kp_inner_axes(element);
    if (grouping == KP_GROUP_SCATTERED)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "%s cannot be viewed as %s, since the components of an element are not "
                        "adjacent in memory; make it contiguous first",
                        what, kp_element_name(element));
    if (spread->axes.count > inner.count + KP_MAX_RANK)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s has %u dimensions of %s, but arrays have 1 to %d", what,
                        spread->axes.count - inner.count, kp_element_name(element), KP_MAX_RANK);
    PyObject *shape = kp_integers_tuple(spread->axes.shape, spread->axes.count);
    PyObject *wanted = shape ? kp_integers_tuple(inner.shape, inner.count) : NULL;
    if (wanted)
        kp_raise(state, KP_EXCEPTION_ARGUMENT,
                 "%s has the shape %R, but for elements of %s it must end in %R", what, shape,
                 kp_element_name(element), wanted);
    Py_XDECREF(wanted);
    Py_XDECREF(shape);
    return false;
}

static void drop_axis(KpAxes *axes, unsigned axis)
{
    for (axes->count--; axis < axes->count; axis++) {
        axes->shape[axis] = axes->shape[axis + 1];
        axes->strides[axis] = axes->strides[axis + 1];
    }
}

bool kp_copy_spread(KpState *state, const KpSpread *to, const KpSpread *from, PyObject *stream)
{
    KpSpread a = *to, b = *from;
    KpAxes flat_a = {.count = 1, .shape = {kp_axes_size(&a.axes)}}, flat_b = flat_a;
    int64_t bytes = kp_element_bytes(a.unit);
    if (kp_restride(&a.axes, &flat_a, bytes) && kp_restride(&b.axes, &flat_b, bytes)) {
        a.axes = flat_a;
        b.axes = flat_b;
    }
    if (a.axes.count <= KP_MAX_RANK) {
        KpView destination = kp_view_with(&a.place, a.unit, &a.axes);
        KpView source = kp_view_with(&b.place, b.unit, &b.axes);
        return kp_copy_elements(state, &destination, &source, (KpCopyRange){0}, stream);
    }
    /* More axes than a view has, so one copy for each index of the shortest. */
    unsigned shortest = 0;
    for (unsigned axis = 1; axis < a.axes.count; axis++)
        if (a.axes.shape[axis] < a.axes.shape[shortest])
            shortest = axis;
    drop_axis(&a.axes, shortest);
    drop_axis(&b.axes, shortest);
    for (int64_t index = 0; index < to->axes.shape[shortest]; index++) {
        a.place.data = to->place.data + index * to->axes.strides[shortest];
        b.place.data = from->place.data + index * from->axes.strides[shortest];
        if (!kp_copy_spread(state, &a, &b, stream))
            return false;
    }
    return true;
}

PyObject *kp_spread_to_numpy(KpState *state, const KpSpread *spread, PyObject *owner)
{
    PyObject *stolen = kp_numpy_dtype_of(state, spread->unit);
    if (!stolen)
        return NULL;
    /* Given no address, NumPy would allocate; an empty array only needs one that is not NULL. */
    void *data = spread->place.data ? spread->place.data : (void *)owner;
    PyObject *ndarray = PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)stolen, (int)spread->axes.count,
        (const npy_intp *)spread->axes.shape, (const npy_intp *)spread->axes.strides, data,
        spread->place.writable ? NPY_ARRAY_WRITEABLE : 0, NULL);
    if (ndarray && PyArray_SetBaseObject((PyArrayObject *)ndarray, Py_NewRef(owner)) < 0)
        Py_CLEAR(ndarray);
    return ndarray;
}
