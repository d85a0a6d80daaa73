#include "arrays/axes.h"

#include "errors.h"
#include "signature.h"
#include "values/scalar.h"

#include <string.h>

KpAxes kp_axes_of(const KpView *view)
{
    KpAxes axes = {.count = kp_rank_of(view->type)};
    memcpy(axes.shape, view->shape, sizeof view->shape);
    memcpy(axes.strides, view->strides, sizeof view->strides);
    return axes;
}

KpView kp_view_with(const KpView *place, KpType element, const KpAxes *axes)
{
    KpView view = *place;
    view.type = kp_array_of(element, axes->count);
    for (unsigned axis = 0; axis < KP_MAX_RANK; axis++) {
        view.shape[axis] = axis < axes->count ? axes->shape[axis] : 0;
        view.strides[axis] = axis < axes->count ? axes->strides[axis] : 0;
    }
    return view;
}

KpAxes kp_inner_axes(KpType element)
{
    if (!kp_is_tensor(element))
        return (KpAxes){0};
    const KpCompound *tensor = kp_compound(element);
    int64_t bytes = kp_element_bytes(tensor->component);
    if (tensor->kind == KP_KIND_MAT)
        return (KpAxes){2, {tensor->rows, tensor->columns}, {tensor->columns * bytes, bytes}};
    return (KpAxes){1, {tensor->count}, {bytes}};
}

void kp_append_axes(KpAxes *axes, const KpAxes *inner)
{
    for (unsigned axis = 0; axis < inner->count; axis++, axes->count++) {
        axes->shape[axes->count] = inner->shape[axis];
        axes->strides[axes->count] = inner->strides[axis];
    }
}

int64_t kp_axes_size(const KpAxes *axes)
{
    int64_t size = 1;
    for (unsigned axis = 0; axis < axes->count; axis++)
        size *= axes->shape[axis];
    return size;
}

/* As in NumPy, an empty axis counts as 1, so the others must fit by themselves. */
bool kp_set_row_major(KpAxes *axes, int64_t element_bytes)
{
    int64_t stride = element_bytes;
    for (unsigned axis = axes->count; axis-- > 0;) {
        axes->strides[axis] = stride;
        if (__builtin_mul_overflow(stride, axes->shape[axis] ? axes->shape[axis] : 1, &stride))
            return false;
    }
    return true;
}

bool kp_axes_reach(const KpAxes *axes, int64_t element_bytes, KpReach *reach)
{
    *reach = (KpReach){0};
    if (axes->count == 0 || kp_axes_size(axes) == 0)
        return true;
    reach->high = element_bytes;
    for (unsigned axis = 0; axis < axes->count; axis++) {
        int64_t step, *end = axes->strides[axis] < 0 ? &reach->low : &reach->high;
        if (__builtin_mul_overflow(axes->shape[axis] - 1, axes->strides[axis], &step) ||
            __builtin_add_overflow(*end, step, end))
            return false;
    }
    return !__builtin_sub_overflow(reach->high, reach->low, &reach->size_bytes);
}

/* From the last axis on, each new one is cut from a run of evenly spaced elements, which grows by
 * old axes for as long as they continue it. */
bool kp_restride(const KpAxes *from, KpAxes *to, int64_t element_bytes)
{
    if (kp_axes_size(from) == 0)
        return kp_set_row_major(to, element_bytes);
    unsigned old = from->count;
    int64_t run = 1, stride = element_bytes;
    for (unsigned axis = to->count; axis-- > 0;) {
        while (run % to->shape[axis] != 0) {
            if (from->shape[--old] == 1)
                continue;
            if (run == 1)
                stride = from->strides[old];
            else if ((uint64_t)from->strides[old] != (uint64_t)stride * (uint64_t)run)
                return false;
            run *= from->shape[old];
        }
        to->strides[axis] = stride;
        run /= to->shape[axis];
        /* It wraps only past the end of a run, where no index multiplies it. */
        stride = (int64_t)((uint64_t)stride * (uint64_t)to->shape[axis]);
    }
    return true;
}

bool kp_read_integers(KpState *state, PyObject *object, const char *what, unsigned limit,
                      int64_t *integers, unsigned *count)
{
    Py_ssize_t length = PySequence_Check(object) ? PySequence_Size(object) : -1;
    if (length < 0) {
        PyErr_Clear(); /* an ndarray of no dimensions has no length */
        *count = 1;
        return kp_read_integer(state, object, what, integers);
    }
    if (length < 1 || length > (Py_ssize_t)limit)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "an array has 1 to %d dimensions, but %R has %zd", KP_MAX_RANK, object,
                        length);
    *count = (unsigned)length;
    bool ok = true;
    for (Py_ssize_t axis = 0; ok && axis < length; axis++) {
        PyObject *item = PySequence_GetItem(object, axis);
        KpScalar value = {0};
        ok = item && kp_scalar_from_python(state, item, KP_I64, what, &value);
        integers[axis] = value.i;
        Py_XDECREF(item);
    }
    return ok;
}

PyObject *kp_integers_tuple(const int64_t *integers, unsigned count)
{
    PyObject *tuple = PyTuple_New(count);
    for (unsigned index = 0; tuple && index < count; index++) {
        PyObject *integer = PyLong_FromLongLong(integers[index]);
        if (!integer || PyTuple_SetItem(tuple, index, integer) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static bool lay_out_rows(KpState *state, PyObject *shape, int64_t element_bytes, KpAxes *axes)
{
    for (unsigned axis = 0; axis < axes->count; axis++)
        if (axes->shape[axis] < 0)
            return kp_raise(state, KP_EXCEPTION_VALUE, "the shape %R has a negative extent", shape);
    return kp_set_row_major(axes, element_bytes) ||
           kp_raise(state, KP_EXCEPTION_VALUE,
                    "the shape %R is too large: its size in bytes overflows 64 bits", shape);
}

bool kp_read_axes(KpState *state, PyObject *shape, PyObject *strides, int64_t element_bytes,
                  unsigned limit, KpAxes *axes)
{
    *axes = (KpAxes){.count = 1};
    if (kp_given(shape) &&
        !kp_read_integers(state, shape, "an extent of `shape`", limit, axes->shape, &axes->count))
        return false;
    if (!lay_out_rows(state, shape, element_bytes, axes))
        return false;
    if (!kp_given(strides))
        return true;

    unsigned stride_count = 0;
    if (!kp_read_integers(state, strides, "a stride", limit, axes->strides, &stride_count))
        return false;
    if (stride_count != axes->count)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "the strides %R do not match the shape's %u dimensions", strides,
                        axes->count);
    return kp_axes_reach(axes, element_bytes, &(KpReach){0}) ||
           kp_raise(state, KP_EXCEPTION_VALUE,
                    "the strides %R are too large: offsets overflow 64 bits", strides);
}

bool kp_read_layout(KpState *state, KpType element, PyObject *shape, PyObject *strides,
                    KpView *layout)
{
    KpAxes axes;
    if (!kp_read_axes(state, shape, strides, kp_element_bytes(element), KP_MAX_RANK, &axes))
        return false;
    *layout = kp_view_with(&(KpView){0}, element, &axes);
    return true;
}

bool kp_read_new_shape(KpState *state, PyObject *shape, int64_t size, int64_t element_bytes,
                       KpAxes *axes)
{
    *axes = (KpAxes){0};
    if (!kp_read_integers(state, shape, "an extent of `shape`", KP_MAX_RANK, axes->shape,
                          &axes->count))
        return false;
    int64_t *open = NULL;
    for (unsigned axis = 0; !open && axis < axes->count; axis++)
        if (axes->shape[axis] < 0)
            *(open = &axes->shape[axis]) = 1;
    if (!lay_out_rows(state, shape, element_bytes, axes))
        return false;
    if (open && kp_axes_size(axes) > 0)
        *open = size / kp_axes_size(axes);
    if (kp_axes_size(axes) != size)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "the shape cannot be used: %lld elements do not fill %R", (long long)size,
                        shape);
    return lay_out_rows(state, shape, element_bytes, axes);
}
