#include "arrays/transfer.h"

#include "arrays/array_create.h"
#include "arrays/cuda_transfer.h"
#include "arrays/holdings.h"
#include "devices/device.h"
#include "devices/stream.h"
#include "errors.h"
#include "graphs/capture.h"
#include "launches/placement.h"
#include "numpy_api.h"
#include "settings.h"
#include "signature.h"
#include "values/element.h"

#include "runtime/cuda/graph.h"
#include "runtime/move.h"
#include "runtime/parallel.h"

#include <string.h>

enum { UNLOCKED_BYTES = 64 << 10, BYTES_PER_WORKER = 256 << 10 };

/* An ndarray for the length of one call, so it needs no owner. Its elements are only bytes, so that
 * NumPy moves a tensor or a struct whole. */
static PyObject *borrow(const KpView *view)
{
    int bytes = (int)kp_element_bytes(view->type);
    int number = bytes == 1   ? NPY_UINT8
                 : bytes == 2 ? NPY_UINT16
                 : bytes == 4 ? NPY_UINT32
                 : bytes == 8 ? NPY_UINT64
                              : NPY_VOID;
    return PyArray_New(&PyArray_Type, (int)kp_rank_of(view->type), (const npy_intp *)view->shape,
                       number, (const npy_intp *)view->strides, view->data, bytes,
                       view->writable ? NPY_ARRAY_WRITEABLE : 0, NULL);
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

/* A new reference to the `stream` argument, on any device, or else to the current stream. */
static KpCudaStream *choose_stream(KpState *state, KpCudaDevice *cuda, PyObject *given)
{
    if (kp_given(given)) {
        KpStream *stream = kp_read_stream(state, given, "`stream`");
        return stream ? kp_cuda_stream_retain(stream->cuda) : NULL;
    }
    PyObject *device = kp_device_object(state, cuda);
    return device ? kp_take_stream(state, device, NULL) : NULL;
}

static bool fill_run(KpState *state, char *data, int64_t count, const void *element, int64_t bytes)
{
    if (count * bytes < UNLOCKED_BYTES) {
        kp_replicate(data, (size_t)(count * bytes), element, (size_t)bytes);
        return true;
    }
    const KpSettings *settings = kp_global_settings(state);
    if (!settings)
        return false;
    KpMove fill = {{data, 1, {count}, {bytes}, 0},
                   {(char *)element, 1, .shape = {count}},
                   count,
                   bytes,
                   settings->max_threads};
    PyThreadState *thread = PyEval_SaveThread();
    kp_move(&fill, NULL);
    PyEval_RestoreThread(thread);
    return true;
}

static bool fill_bytes(KpState *state, const KpView *destination, const void *element)
{
    size_t count = (size_t)kp_view_size(destination), bytes = kp_element_bytes(destination->type);
    if (count == 0)
        return true;
    KpCapture *capture = kp_capture_on(state, destination->device);
    if (capture && !kp_keep_view(capture, destination, true))
        return false;
    if (capture && !destination->device)
        return kp_capture_fill(capture, destination, element);
    if (destination->device) {
        KpCudaStream *stream = choose_stream(state, destination->device, NULL);
        bool done = stream && kp_fill_on_cuda(state, destination, element, stream);
        kp_cuda_stream_release(stream);
        return done;
    }
    if (kp_view_is_contiguous(destination))
        return fill_run(state, destination->data, (int64_t)count, element, (int64_t)bytes);
    KpType type = kp_element_of(destination->type);
    PyObject *source = borrow(&(KpView){(char *)element, {1}, .type = kp_array_of(type, 1)});
    bool ok = source && assign(destination, source);
    Py_XDECREF(source);
    return ok;
}

/* For an array of bool, integers count by their truth, alone or as a tensor's components. */
static PyObject *read_truths(KpState *state, PyObject *value)
{
    if (PyLong_Check(value))
        return PyObject_CallFunctionObjArgs((PyObject *)&PyBool_Type, value, NULL);
    if (!PyList_Check(value) && !PyTuple_Check(value) && !PyArray_Check(value))
        return Py_NewRef(value);
    PyArrayObject *numbers = (PyArrayObject *)PyArray_FROM_O(value);
    if (!numbers)
        return kp_raise_from_numpy(state, "the fill value");
    PyObject *truths = PyArray_ISINTEGER(numbers) && PyArray_NDIM(numbers) > 0
                           ? PyArray_Cast(numbers, NPY_BOOL)
                           : Py_NewRef(value);
    Py_DECREF(numbers);
    return truths;
}

bool kp_read_fill(KpState *state, PyObject *value, KpType element, KpFill *fill)
{
    size_t size = kp_element_bytes(element);
    *fill = (KpFill){.bytes = PyMem_Calloc(1, size), .is_zero = true};
    if (!fill->bytes)
        return PyErr_NoMemory();
    if (kp_holds_arrays(element) && !(fill->arrays = PyList_New(0)))
        return false;
    bool clears_struct = value && kp_kind_of(element) == KP_KIND_STRUCT &&
                         PyLong_CheckExact(value) && !PyObject_IsTrue(value);
    if (!value || clears_struct)
        return true;
    value = kp_component_of(element) == KP_BOOL ? read_truths(state, value) : Py_NewRef(value);
    bool done = value && kp_element_from_python(state, value, element, "the fill value",
                                                fill->bytes, fill->arrays);
    Py_XDECREF(value);
    fill->is_zero = fill->bytes[0] == 0 && memcmp(fill->bytes, fill->bytes + 1, size - 1) == 0;
    return done;
}

void kp_fill_clear(KpFill *fill)
{
    PyMem_Free(fill->bytes);
    Py_XDECREF(fill->arrays);
    *fill = (KpFill){0};
}

/* After a write. In a capture the old addresses are still there, and the new will be again. */
static bool settle_holdings(KpState *state, const KpView *written, int64_t count, PyObject *arrays)
{
    KpCapture *capture = written->holdings ? kp_capture_on(state, written->device) : NULL;
    for (Py_ssize_t at = 0; capture && at < PyList_Size(arrays); at++)
        if (!kp_keep_object(capture, PyList_GetItem(arrays, at)))
            return false;
    return capture || kp_hold_only(written, count, arrays);
}

bool kp_fill_with(KpState *state, const KpView *destination, const KpFill *fill)
{
    return require_writable(state, destination) && kp_hold(destination, fill->arrays) &&
           fill_bytes(state, destination, fill->bytes) &&
           settle_holdings(state, destination, kp_view_size(destination), fill->arrays);
}

bool kp_fill(KpState *state, const KpView *destination, PyObject *value)
{
    KpFill fill;
    bool done = kp_read_fill(state, value, kp_element_of(destination->type), &fill) &&
                kp_fill_with(state, destination, &fill);
    kp_fill_clear(&fill);
    return done;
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
    if (kp_view_run(view, offset, count, &run))
        return borrow(&run);
    PyObject *iterator = iterate(view);
    PyObject *elements = iterator ? PySequence_GetSlice(iterator, offset, offset + count) : NULL;
    Py_XDECREF(iterator);
    return elements;
}

static bool write_run(const KpView *view, int64_t offset, int64_t count, PyObject *elements)
{
    KpView run;
    if (kp_view_run(view, offset, count, &run))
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

/* Whether moving the bytes keeps what they mean. Between an integer and a float it does not. */
static bool has_same_bits(KpType a, KpType b)
{
    if (kp_element_bytes(a) != kp_element_bytes(b) || kp_holds_arrays(a) || kp_holds_arrays(b))
        return a == b;
    a = kp_component_of(a);
    b = kp_component_of(b);
    return a == b || (kp_is_integer(a) && kp_is_integer(b)) || !kp_is_scalar(a) || !kp_is_scalar(b);
}

static bool check_types(KpState *state, KpType to, KpType from)
{
    if (!has_same_bits(to, from))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "cannot copy %s elements into an array of %s; convert them first, with "
                        "array(src, dtype=dest.dtype)",
                        kp_element_name(from), kp_element_name(to));
    return true;
}

static bool copy_on_host(const KpView *destination, const KpView *source, KpCopyRange range)
{
    bool whole = range.count == kp_view_size(source) &&
                 !memcmp(destination->shape, source->shape, sizeof source->shape);
    PyObject *elements =
        whole ? borrow(source) : read_run(source, range.source_offset, range.count);
    /* NumPy's own guard misses some overlaps of 1-D arrays whose strides differ. */
    if (elements && kp_views_may_overlap(destination, source)) {
        PyObject *shared = elements;
        elements = PyArray_NewCopy((PyArrayObject *)shared, NPY_KEEPORDER);
        Py_DECREF(shared);
    }
    bool ok = elements &&
              (whole ? assign(destination, elements)
                     : write_run(destination, range.destination_offset, range.count, elements));
    Py_XDECREF(elements);
    return ok;
}

/* It has the shape of `like` if `count` is all its elements, since NumPy is quickest between arrays
 * of one shape. */
static KpArray *allocate_like(KpState *state, const KpView *like, int64_t count)
{
    KpView flat = {.shape = {count}, .type = kp_array_of(kp_element_of(like->type), 1)};
    return kp_array_allocate(state, kp_compact_layout(count == kp_view_size(like) ? like : &flat),
                             false, (KpPlacement){.device = state->cpu});
}

/* The driver moves only contiguous memory of the host, so NumPy packs or unpacks the rest. */
static bool copy_with_cuda(KpState *state, const KpView *destination, const KpView *source,
                           KpCopyRange range, KpCudaStream *stream)
{
    const KpView *host = destination->device ? source : destination;
    KpCudaDevice *device = destination->device ? destination->device : source->device;
    /* The graph would not keep that memory alive. */
    if (!host->device && !host->memory && state->captures && !kp_capture_on(state, device) &&
        kp_cuda_stream_is_capturing(stream))
        return kp_raise(state, KP_EXCEPTION_RUNTIME,
                        "the stream is in a capture that another thread or device began, so it "
                        "cannot copy with host memory that is not pinned; use another Stream");
    if (host->device || kp_view_is_contiguous(host))
        return kp_copy_on_cuda(state, destination, source, range, stream);
    if (kp_cuda_stream_is_capturing(stream))
        return kp_raise(state, KP_EXCEPTION_RUNTIME,
                        "in a graph on CUDA, the host's side of a copy must be contiguous");
    /* Queued copies may still be writing a pinned source. */
    if (kp_view_is_pinned(source) && !kp_synchronize_stream(state, stream))
        return false;
    KpCopyRange in = {.source_offset = range.source_offset, .count = range.count};
    KpCopyRange out = {.destination_offset = range.destination_offset, .count = range.count};
    KpArray *scratch = allocate_like(state, host, range.count);
    const KpView *packed = scratch ? &scratch->view : NULL;
    bool done =
        packed && (host == source ? copy_on_host(packed, source, in) &&
                                        kp_copy_on_cuda(state, destination, packed, out, stream)
                                  : kp_copy_on_cuda(state, packed, source, in, stream) &&
                                        copy_on_host(destination, packed, out));
    Py_XDECREF((PyObject *)scratch);
    return done;
}

static void copy_part(void *context, int64_t begin, int64_t end)
{
    const KpView *runs = context;
    memcpy(runs[0].data + begin, runs[1].data + begin, (size_t)(end - begin));
}

/* Whether both sides are plain runs of bytes that lie apart. */
static bool find_runs(const KpView *destination, const KpView *source, KpCopyRange range,
                      KpView runs[2])
{
    return kp_view_is_contiguous(destination) && kp_view_is_contiguous(source) &&
           kp_view_run(destination, range.destination_offset, range.count, &runs[0]) &&
           kp_view_run(source, range.source_offset, range.count, &runs[1]) &&
           !kp_views_may_overlap(&runs[0], &runs[1]);
}

/* One core alone neither fills the memory's bandwidth nor keeps up with fresh pages' faults. */
static bool copy_runs(KpState *state, KpView runs[2])
{
    const KpSettings *settings = kp_global_settings(state);
    if (!settings)
        return false;
    int64_t bytes = runs[0].shape[0] * kp_element_bytes(runs[0].type);
    unsigned max_threads = settings->max_threads;
    PyThreadState *thread = bytes >= UNLOCKED_BYTES ? PyEval_SaveThread() : NULL;
    kp_parallel_for(bytes, BYTES_PER_WORKER, max_threads, copy_part, runs);
    if (thread)
        PyEval_RestoreThread(thread);
    return true;
}

static bool copy_bytes(KpState *state, const KpView *destination, const KpView *source,
                       KpCopyRange range, PyObject *stream)
{
    KpCudaDevice *device = destination->device ? destination->device : source->device;
    KpCapture *capture = kp_capture_on(state, device);
    if (capture &&
        !(kp_keep_view(capture, destination, true) && kp_keep_view(capture, source, false)))
        return false;
    if (capture && !device)
        return kp_capture_copy(capture, destination, source, range);
    if (!destination->device != !source->device &&
        !kp_check_not_capturing(state, NULL, "copy to or from CUDA"))
        return false;
    KpView runs[2];
    if (!device)
        return find_runs(destination, source, range, runs)
                   ? copy_runs(state, runs)
                   : copy_on_host(destination, source, range);
    KpCudaStream *cuda = choose_stream(state, device, stream);
    bool done = cuda && copy_with_cuda(state, destination, source, range, cuda);
    kp_cuda_stream_release(cuda);
    return done;
}

bool kp_check_copy(KpState *state, const KpView *destination, const KpView *source,
                   KpCopyRange *range, PyObject *stream)
{
    int64_t size = kp_view_size(source);
    if (range->count == 0 && range->source_offset >= 0 && range->source_offset <= size)
        range->count = size - range->source_offset;
    return require_writable(state, destination) &&
           check_types(state, kp_element_of(destination->type), kp_element_of(source->type)) &&
           check_run(state, "source", source, range->source_offset, range->count) &&
           check_run(state, "destination", destination, range->destination_offset, range->count) &&
           (!kp_given(stream) || kp_read_stream(state, stream, "`stream`"));
}

bool kp_copy_elements(KpState *state, const KpView *destination, const KpView *source,
                      KpCopyRange range, PyObject *stream)
{
    if (!kp_check_copy(state, destination, source, &range, stream))
        return false;
    if (range.count == 0)
        return true;
    if (!destination->holdings || !source->holdings || destination->holdings == source->holdings)
        return copy_bytes(state, destination, source, range, stream);
    PyObject *arrays = kp_held_arrays(source);
    bool done = arrays && kp_hold(destination, arrays) &&
                copy_bytes(state, destination, source, range, stream) &&
                settle_holdings(state, destination, range.count, arrays);
    Py_XDECREF(arrays);
    return done;
}
