/* Copies and fills, in the order of a stream. Thread-safe. They may wait or compile, so the caller
 * should drop the GIL. */
#ifndef KP_RUNTIME_CUDA_COPY_H
#define KP_RUNTIME_CUDA_COPY_H

#include "runtime/cuda/memory.h"
#include "runtime/cuda/target.h"
#include "runtime/launch.h"

/* Borrows all that it points to. */
typedef struct KpCudaTransfer {
    KpCudaStream *stream;     /* on any device */
    bool follows_writer;      /* see KP_CUDA_FOLLOWS_WRITER */
    const KpLaunchHost *host; /* this and `warning` are as in wait.h */
    KpError *warning;
    /* For our own kernels, which strided device data needs. `uses_llvm` is ignored. */
    KpCudaPreference preference;
    const char *cache_directory;
} KpCudaTransfer;

/* One side of a copy. */
typedef struct KpCudaView {
    KpCudaDevice *device; /* NULL for the host */
    KpCudaMemory *memory; /* the block that it lies in; NULL for host memory that we did not pin */
    char *data;
    int64_t strides[KP_MAX_RANK]; /* in bytes. On the host they must be those of C order */
} KpCudaView;

/* `rank` may be 0, for one element of any size: a plain copy of bytes. */
typedef struct KpCudaShape {
    unsigned rank;
    int64_t extents[KP_MAX_RANK];
    size_t element_bytes;
} KpCudaShape;

/* At least one side is on a device. The two may overlap. Host memory with no `memory` is free for
 * other uses on return, so a copy to it is a wait, as in wait.h; a copy to or from a pinned block
 * is only queued. A side on another device than the stream's is ordered with that device's current
 * stream, before and after. */
bool kp_cuda_copy(const KpCudaTransfer *transfer, const KpCudaView *destination,
                  const KpCudaView *source, const KpCudaShape *shape, KpError *error);

/* Sets every element, on the stream's device, to the bytes at `value`. A contiguous destination
 * needs no NVRTC. */
bool kp_cuda_fill(const KpCudaTransfer *transfer, const KpCudaView *destination,
                  const KpCudaShape *shape, const void *value, KpError *error);

#endif
