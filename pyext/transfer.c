#include "transfer.h"

#include "errors.h"
#include "numpy_api.h"

#include <string.h>

/* An ndarray for the length of one call, so it needs no owner. */
static PyObject *borrow(const KpView *view)
{
    return kp_view_to_numpy(view, Py_None);
}

static bool require_writable(KpState *state, const KpView *view)
{
    return view->writable || kp_raise(state, KP_EXCEPTION_VALUE, "the array is read-only");
}

static bool assign(const KpView *destination, PyObject *source)
{
    PyObject *target = borrow(destination);
    bool ok = target && PyArray_CopyInto((PyArrayObject *)target, (PyArrayObject *)source) == 0;
    Py_XDECREF(target);
    return ok;
}

bool kp_fill(KpState *state, const KpView *destination, KpScalar value)
{
    if (!require_writable(state, destination))
        return false;
    KpScalar element;
    kp_scalar_store(kp_scalar_of(destination->type), &element, value);
    KpView single = {
        (char *)&element, {1}, .type = kp_array_of(kp_scalar_of(destination->type), 1)};
    PyObject *source = borrow(&single);
    bool ok = source && assign(destination, source);
    Py_XDECREF(source);
    return ok;
}

static bool may_overlap(const KpView *a, const KpView *b)
{
    KpReach of_a, of_b;
    if (!kp_view_reach(a, &of_a) || !kp_view_reach(b, &of_b))
        return true;
    intptr_t distance = (intptr_t)b->data - (intptr_t)a->data;
    return distance < of_a.high - of_b.low && distance > of_a.low - of_b.high;
}

/* A run of elements as a 1-D view. False when their spacing is uneven. */
static bool flatten(const KpView *view, int64_t offset, int64_t count, KpView *run)
{
    bool contiguous = kp_view_is_contiguous(view);
    int64_t stride = contiguous ? kp_scalar_bytes(view->type) : view->strides[0];
    if (!contiguous && kp_rank_of(view->type) > 1)
        return false;
    *run = (KpView){view->data + offset * stride,
                    {count},
                    {stride},
                    kp_array_of(kp_scalar_of(view->type), 1),
                    .writable = view->writable};
    return true;
}

/* ndarray.flat, which takes slices whatever the strides, but slowly. */
static PyObject *iterate(const KpView *view)
{
    PyObject *ndarray = borrow(view);
    PyObject *iterator = ndarray ? PyArray_IterNew(ndarray) : NULL;
    Py_XDECREF(ndarray);
    return iterator;
}

static PyObject *read_run(const KpView *view, int64_t offset, int64_t count)
{
    KpView run;
    if (flatten(view, offset, count, &run))
        return borrow(&run);
    PyObject *iterator = iterate(view);
    PyObject *elements = iterator ? PySequence_GetSlice(iterator, offset, offset + count) : NULL;
    Py_XDECREF(iterator);
    return elements;
}

static bool write_run(const KpView *view, int64_t offset, int64_t count, PyObject *elements)
{
    KpView run;
    if (flatten(view, offset, count, &run))
        return assign(&run, elements);
    PyObject *iterator = iterate(view);
    bool ok = iterator && PySequence_SetSlice(iterator, offset, offset + count, elements) == 0;
    Py_XDECREF(iterator);
    return ok;
}

static bool check_run(KpState *state, const char *side, const KpView *view, int64_t offset,
                      int64_t count)
{
    int64_t size = kp_view_size(view);
    if (offset < 0 || count < 0 || offset > size || count > size - offset)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "cannot copy %lld elements at offset %lld: the %s has %lld",
                        (long long)count, (long long)offset, side, (long long)size);
    return true;
}

static bool check_types(KpState *state, KpType to, KpType from)
{
    bool same_bits =
        kp_is_integer(to) && kp_is_integer(from) && kp_scalar_bytes(to) == kp_scalar_bytes(from);
    if (to != from && !same_bits)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "cannot copy %s elements into an array of %s; convert them first, with "
                        "array(src, dtype=dest.dtype)",
                        kp_scalar_name(from), kp_scalar_name(to));
    return true;
}

bool kp_copy_elements(KpState *state, const KpView *destination, const KpView *source,
                      KpCopyRange range)
{
    int64_t size = kp_view_size(source), count = range.count;
    if (count == 0 && range.source_offset >= 0 && range.source_offset <= size)
        count = size - range.source_offset;
    if (!require_writable(state, destination) ||
        !check_types(state, kp_scalar_of(destination->type), kp_scalar_of(source->type)) ||
        !check_run(state, "source", source, range.source_offset, count) ||
        !check_run(state, "destination", destination, range.destination_offset, count))
        return false;
    if (count == 0)
        return true;

    bool whole = count == size && !memcmp(destination->shape, source->shape, sizeof source->shape);
    PyObject *elements = whole ? borrow(source) : read_run(source, range.source_offset, count);
    /* NumPy's own guard misses some overlaps of 1-D arrays whose strides differ. */
    if (elements && may_overlap(destination, source)) {
        PyObject *shared = elements;
        elements = PyArray_NewCopy((PyArrayObject *)shared, NPY_KEEPORDER);
        Py_DECREF(shared);
    }
    bool ok =
        elements && (whole ? assign(destination, elements)
                           : write_run(destination, range.destination_offset, count, elements));
    Py_XDECREF(elements);
    return ok;
}
