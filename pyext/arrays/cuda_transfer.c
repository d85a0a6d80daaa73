/* The runtime copies between two views of one shape. A range of elements in row-major order is cut
 * into such pieces here. */
#include "arrays/cuda_transfer.h"

#include "arrays/cuda_memory.h"
#include "launches/placement.h"

#include <string.h>

static KpCudaView side_of(const KpView *view)
{
    KpCudaView side = {.device = view->device, .memory = view->memory, .data = view->data};
    memcpy(side.strides, view->strides, sizeof side.strides);
    return side;
}

KpCudaTransfer kp_cuda_transfer(const KpSettings *settings, KpCudaStream *stream, KpUnlocked *call)
{
    return (KpCudaTransfer){.stream = stream,
                            .follows_writer = settings->manage_array_events,
                            .host = &call->host,
                            .warning = &call->warning,
                            .preference = kp_cuda_preference(settings),
                            .cache_directory = settings->cache_directory};
}

/* Copies `source`, of the destination's shape, or with none fills with `element`. */
static bool enqueue(KpState *state, const KpView *destination, const KpView *source,
                    const void *element, KpCudaStream *stream)
{
    const KpSettings *settings = kp_global_settings(state);
    if (!settings)
        return false;
    KpUnlocked call;
    KpCudaTransfer transfer = kp_cuda_transfer(settings, stream, &call);
    KpCudaShape shape = {.rank = kp_rank_of(destination->type),
                         .element_bytes = kp_element_bytes(destination->type)};
    memcpy(shape.extents, destination->shape, sizeof shape.extents);
    KpCudaView to = side_of(destination), from = source ? side_of(source) : to;

    PyObject *strings = Py_NewRef(settings->strings);
    kp_unlock(&call);
    bool done = source ? kp_cuda_copy(&transfer, &to, &from, &shape, &call.error)
                       : kp_cuda_fill(&transfer, &to, &shape, element, &call.error);
    done = kp_relock(state, &call, done);
    Py_DECREF(strings);
    return done;
}

bool kp_fill_on_cuda(KpState *state, const KpView *destination, const void *element,
                     KpCudaStream *stream)
{
    return enqueue(state, destination, NULL, element, stream) && kp_verify_stream(state, stream);
}

/* The largest block of whole rows, planes and so on that starts `offset` elements into the view and
 * has at most `count`. A range is at most two of these for each axis. */
static KpView leading_box(const KpView *view, int64_t offset, int64_t count)
{
    KpView box = *view;
    bool is_whole_so_far = true;
    for (unsigned axis = kp_rank_of(view->type); axis-- > 0;) {
        int64_t extent = view->shape[axis], index = offset % extent;
        box.data += index * view->strides[axis];
        box.shape[axis] = !is_whole_so_far ? 1 : count < extent - index ? count : extent - index;
        is_whole_so_far = is_whole_so_far && box.shape[axis] == extent;
        offset /= extent;
        count /= extent;
    }
    return box;
}

/* The start of a 1-D view, folded into the shape of `box`. */
static KpView fold_like(const KpView *run, const KpView *box)
{
    KpView folded = *run;
    folded.type = box->type;
    int64_t stride = run->strides[0];
    for (unsigned axis = kp_rank_of(box->type); axis-- > 0; stride *= box->shape[axis]) {
        folded.shape[axis] = box->shape[axis];
        folded.strides[axis] = stride;
    }
    return folded;
}

/* Between all of a 1-D `run`, and as many elements of `view` from `offset` on. */
static bool copy_by_boxes(KpState *state, const KpView *view, int64_t offset, KpView run,
                          bool into_run, KpCudaStream *stream)
{
    for (int64_t end = offset + run.shape[0]; offset < end;) {
        KpView box = leading_box(view, offset, end - offset), piece = fold_like(&run, &box);
        if (!enqueue(state, into_run ? &piece : &box, into_run ? &box : &piece, NULL, stream))
            return false;
        offset += kp_view_size(&box);
        run.data += kp_view_size(&box) * run.strides[0];
    }
    return true;
}

static bool copy_by_way_of_scratch(KpState *state, const KpView *destination, const KpView *source,
                                   KpCopyRange range, KpCudaStream *stream)
{
    KpType element = kp_element_of(source->type);
    KpView scratch = {.shape = {range.count},
                      .strides = {kp_element_bytes(element)},
                      .type = kp_array_of(element, 1)};
    PyObject *owner =
        kp_allocate_scratch(state, stream, range.count * scratch.strides[0], &scratch);
    bool done = owner && copy_by_boxes(state, source, range.source_offset, scratch, true, stream) &&
                copy_by_boxes(state, destination, range.destination_offset, scratch, false, stream);
    Py_XDECREF(owner);
    return done;
}

static bool copy_range(KpState *state, const KpView *destination, const KpView *source,
                       KpCopyRange range, KpCudaStream *stream)
{
    KpView to, from;
    bool to_is_run = kp_view_run(destination, range.destination_offset, range.count, &to);
    bool from_is_run = kp_view_run(source, range.source_offset, range.count, &from);
    if (to_is_run && from_is_run)
        return enqueue(state, &to, &from, NULL, stream);
    if (destination->device && source->device && range.count == kp_view_size(source) &&
        !memcmp(destination->shape, source->shape, sizeof source->shape))
        return enqueue(state, destination, source, NULL, stream);
    /* One box could overwrite what a later one reads. */
    if ((!to_is_run && !from_is_run) || kp_views_may_overlap(destination, source))
        return copy_by_way_of_scratch(state, destination, source, range, stream);
    return to_is_run
               ? copy_by_boxes(state, source, range.source_offset, to, true, stream)
               : copy_by_boxes(state, destination, range.destination_offset, from, false, stream);
}

bool kp_copy_on_cuda(KpState *state, const KpView *destination, const KpView *source,
                     KpCopyRange range, KpCudaStream *stream)
{
    return kp_await_producer(state, destination, stream) &&
           kp_await_producer(state, source, stream) &&
           copy_range(state, destination, source, range, stream) && kp_verify_stream(state, stream);
}
