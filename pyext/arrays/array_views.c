/* Slicing, reshaping and reinterpreting. None of them copies, and each takes the same view of the
 * gradient. */
#include "arrays/array_create.h"
#include "arrays/array_gradient.h"
#include "arrays/array_methods.h"
#include "arrays/indirect.h"
#include "errors.h"
#include "signature.h"

static const KpView *view_of(PyObject *self)
{
    return &((KpArray *)self)->view;
}

/* It shares the owner, so views of views build no chain of objects. */
static PyObject *derive(PyObject *self, const KpView *view)
{
    return (PyObject *)kp_array_alias((KpArray *)self, view);
}

static PyObject *with_axes(PyObject *self, const KpAxes *axes, int64_t offset)
{
    KpView view = kp_view_with(view_of(self), kp_element_of(view_of(self)->type), axes);
    if (kp_axes_size(axes) > 0)
        view.data += offset;
    return derive(self, &view);
}

typedef struct Selection {
    KpState *state;
    const KpView *from;
    unsigned axis; /* of `from`: the next to be used */
    KpAxes kept;
    uint64_t offset; /* can wrap only in an empty array, where it is not used */
} Selection;

static void keep(Selection *selection, int64_t start, int64_t length, int64_t step)
{
    uint64_t stride = (uint64_t)selection->from->strides[selection->axis++];
    selection->offset += (uint64_t)start * stride;
    /* A step that is never taken may be of any size. */
    kp_append_axes(&selection->kept,
                   &(KpAxes){1, {length}, {(int64_t)(length > 1 ? stride * step : stride)}});
}

static void keep_until(Selection *selection, unsigned axis)
{
    while (selection->axis < axis)
        keep(selection, 0, selection->from->shape[selection->axis], 1);
}

static bool select_along_axis(Selection *selection, PyObject *item)
{
    KpState *state = selection->state;
    int64_t extent = selection->from->shape[selection->axis], index = 0;
    if (PySlice_Check(item)) {
        Py_ssize_t start, stop, step;
        if (PySlice_Unpack(item, &start, &stop, &step) < 0)
            return kp_raise_from_numpy(state, "the slice");
        Py_ssize_t length = PySlice_AdjustIndices(extent, &start, &stop, step);
        keep(selection, start, length, step);
        return true;
    }
    if (item == Py_None || !PyIndex_Check(item))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "an index must be an integer, a slice or `...`, not %s",
                        kp_type_name_of(item).text);
    if (!kp_read_integer(state, item, "an index", &index))
        return false;
    if (index < -extent || index >= extent)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "index %lld is out of range for axis %u, of length %lld", (long long)index,
                        selection->axis, (long long)extent);
    keep(selection, index < 0 ? index + extent : index, 1, 1);
    selection->kept.count--;
    return true;
}

static PyObject *view_part(PyObject *self, PyObject *const *arguments, Py_ssize_t Py_UNUSED(count),
                           PyObject *Py_UNUSED(keywords))
{
    PyObject *subscript = arguments[0];
    Selection selection = {.state = kp_state_of(self), .from = view_of(self)};
    bool is_tuple = PyTuple_Check(subscript);
    Py_ssize_t count = is_tuple ? PyTuple_Size(subscript) : 1, ellipsis = -1;
    for (Py_ssize_t at = 0; at < count; at++)
        if ((is_tuple ? PyTuple_GetItem(subscript, at) : subscript) == Py_Ellipsis)
            ellipsis = at;
    unsigned rank = kp_rank_of(selection.from->type);
    if (count - (ellipsis >= 0) > rank)
        return kp_raise(selection.state, KP_EXCEPTION_INDEX,
                        "an array of %u dimension%s cannot take %zd indices", rank,
                        rank == 1 ? "" : "s", count - (ellipsis >= 0));
    for (Py_ssize_t at = 0; at < count; at++)
        if (at == ellipsis)
            keep_until(&selection, rank - (unsigned)(count - 1 - at));
        else if (!select_along_axis(&selection,
                                    is_tuple ? PyTuple_GetItem(subscript, at) : subscript))
            return NULL;
    keep_until(&selection, rank);
    if (selection.kept.count == 0)
        return kp_raise(selection.state, KP_EXCEPTION_UNSUPPORTED,
                        "a single element cannot be read outside a kernel; index the array's "
                        ".numpy(), which %s",
                        selection.from->device ? "is a copy" : "shares the memory");
    return with_axes(self, &selection.kept, (int64_t)selection.offset);
}

static PyObject *restride(PyObject *self, KpAxes axes)
{
    KpAxes own = kp_axes_of(view_of(self));
    if (!kp_restride(&own, &axes, kp_element_bytes(view_of(self)->type)))
        return kp_raise(kp_state_of(self), KP_EXCEPTION_VALUE,
                        "no strides give this array that shape without a copy; reshape its "
                        ".contiguous()");
    return with_axes(self, &axes, 0);
}

static PyObject *view_flat(PyObject *self, PyObject *const *Py_UNUSED(arguments),
                           Py_ssize_t Py_UNUSED(count), PyObject *Py_UNUSED(keywords))
{
    return restride(self, (KpAxes){.count = 1, .shape = {kp_view_size(view_of(self))}});
}

static PyObject *view_reshaped(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                               PyObject *keywords)
{
    static const KpSignature signature = {"reshape", 1, {KP_NAME_shape}};
    KpState *state = kp_state_of(self);
    PyObject *shape;
    KpAxes axes;
    if (!kp_bind(state, &signature, arguments, count, keywords, &shape))
        return NULL;
    if (shape == Py_None)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "reshape() needs a shape, not None");
    if (!kp_read_new_shape(state, shape, kp_view_size(view_of(self)),
                           kp_element_bytes(view_of(self)->type), &axes))
        return NULL;
    return restride(self, axes);
}

static PyObject *view_transposed(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                                 PyObject *keywords)
{
    static const KpSignature signature = {"transpose", 0, {KP_NAME_axes}};
    KpState *state = kp_state_of(self);
    const KpView *view = view_of(self);
    int64_t rank = kp_rank_of(view->type), order[KP_MAX_RANK] = {rank - 1, rank - 2, rank - 3, 0};
    KpAxes axes = {.count = (unsigned)rank};
    PyObject *given;
    if (!kp_bind(state, &signature, arguments, count, keywords, &given) ||
        (kp_given(given) &&
         !kp_read_integers(state, given, "an axis", KP_MAX_RANK, order, &axes.count)))
        return NULL;
    unsigned seen = 0;
    for (unsigned axis = 0; axis < axes.count && order[axis] >= -rank && order[axis] < rank;
         axis++) {
        int64_t from = order[axis] < 0 ? order[axis] + rank : order[axis];
        seen |= 1U << from;
        axes.shape[axis] = view->shape[from];
        axes.strides[axis] = view->strides[from];
    }
    if (axes.count != rank || seen != (1U << rank) - 1)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "`axes` must name each of the array's %d axes once, but is %R", (int)rank,
                        given);
    PyObject *result = with_axes(self, &axes, 0);
    if (result)
        ((KpArray *)result)->is_transposed = rank > 1 && !((KpArray *)self)->is_transposed;
    return result;
}

static PyObject *view_reinterpreted(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                                    PyObject *keywords)
{
    static const KpSignature signature = {"view", 1, {KP_NAME_dtype}};
    KpState *state = kp_state_of(self);
    KpView view = *view_of(self);
    KpType from = kp_element_of(view.type), to = from;
    PyObject *dtype;
    if (!kp_bind(state, &signature, arguments, count, keywords, &dtype) ||
        !kp_read_element(state, dtype, &to))
        return NULL;
    if (to != from && (kp_holds_arrays(from) || kp_holds_arrays(to)))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "cannot view %s as %s: a struct that holds arrays has no other reading",
                        kp_element_name(from), kp_element_name(to));
    if (((KpArray *)self)->gradient && kp_is_float(kp_component_of(to)) &&
        kp_component_of(to) != kp_component_of(from))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "cannot view %s as %s: the array has a gradient, which means nothing for "
                        "its bits in another format",
                        kp_element_name(from), kp_element_name(to));
    if (kp_element_bytes(to) == kp_element_bytes(from)) {
        view.type = kp_array_of(to, kp_rank_of(view.type));
        return derive(self, &view);
    }
    if (kp_is_scalar(to) == kp_is_scalar(from) ||
        kp_element_bytes(kp_component_of(to)) != kp_element_bytes(kp_component_of(from)))
        return kp_raise(
            state, KP_EXCEPTION_ARGUMENT,
            "cannot view %s, of %u bytes, as %s, of %u: the sizes must be equal, or one "
            "must be a scalar with the size of the other's components",
            kp_element_name(from), kp_element_bytes(from), kp_element_name(to),
            kp_element_bytes(to));
    KpSpread spread = kp_spread(&view);
    KpGrouping grouping = kp_group(&spread, to, &view);
    if (grouping != KP_GROUPED) {
        kp_refuse_grouping(state, &spread, to, "the array", grouping);
        return NULL;
    }
    return derive(self, &view);
}

static PyObject *view_both(KpFastMethod *take_view, PyObject *self, PyObject *const *arguments,
                           Py_ssize_t count, PyObject *keywords)
{
    PyObject *view = take_view(self, arguments, count, keywords);
    if (!view || !((KpArray *)self)->gradient)
        return view;
    PyObject *whole = Py_NewRef((PyObject *)((KpArray *)self)->gradient);
    PyObject *gradient = take_view(whole, arguments, count, keywords);
    if (!gradient || !kp_set_gradient(kp_state_of(self), (KpArray *)view, gradient))
        Py_CLEAR(view);
    Py_XDECREF(gradient);
    Py_DECREF(whole);
    return view;
}

static bool has_indices(KpState *state, PyObject *subscript)
{
    bool found = kp_is_array(state, subscript);
    for (Py_ssize_t k = 0; PyTuple_Check(subscript) && k < PyTuple_Size(subscript); k++)
        found |= kp_is_array(state, PyTuple_GetItem(subscript, k));
    return found;
}

PyObject *kp_array_subscript(PyObject *self, PyObject *subscript)
{
    if (has_indices(kp_state_of(self), subscript))
        return kp_call_python(KP_INDIRECT_MODULE, "select", "(OO)", self, subscript);
    return view_both(view_part, self, &subscript, 1, NULL);
}

PyObject *kp_array_flatten(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    return view_both(view_flat, self, NULL, 0, NULL);
}

PyObject *kp_array_reshape(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                           PyObject *keywords)
{
    return view_both(view_reshaped, self, arguments, count, keywords);
}

PyObject *kp_array_transpose(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                             PyObject *keywords)
{
    return view_both(view_transposed, self, arguments, count, keywords);
}

PyObject *kp_array_reinterpret(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                               PyObject *keywords)
{
    return view_both(view_reinterpreted, self, arguments, count, keywords);
}
