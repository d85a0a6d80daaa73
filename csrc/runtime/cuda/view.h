/* The geometry of a KpCudaView, for copies and fills. */
#ifndef KP_RUNTIME_CUDA_VIEW_H
#define KP_RUNTIME_CUDA_VIEW_H

#include "runtime/cuda/copy.h"

/* Of the elements, end to end. */
static inline size_t kp_shape_bytes(const KpCudaShape *shape)
{
    size_t size = shape->element_bytes;
    for (unsigned axis = 0; axis < shape->rank; axis++)
        size *= (size_t)shape->extents[axis];
    return size;
}

static inline bool kp_view_is_contiguous(const KpCudaView *view, const KpCudaShape *shape)
{
    int64_t stride = (int64_t)shape->element_bytes;
    for (unsigned axis = shape->rank; axis-- > 0; stride *= shape->extents[axis])
        if (shape->extents[axis] > 1 && view->strides[axis] != stride)
            return false;
    return true;
}

/* `flags` is KP_CUDA_WRITES or 0. */
static inline bool kp_view_use(const KpCudaTransfer *transfer, const KpCudaView *view,
                               KpCudaStream *stream, unsigned flags, KpError *error)
{
    flags |= transfer->follows_writer ? KP_CUDA_FOLLOWS_WRITER : 0;
    return !view->memory || kp_cuda_memory_use(view->memory, stream, flags, error);
}

#endif
