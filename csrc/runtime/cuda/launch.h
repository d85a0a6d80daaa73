/* A launch on CUDA, in two steps: prepare, which names the variant to compile, and enqueue. Both
 * are thread-safe. */
#ifndef KP_RUNTIME_CUDA_LAUNCH_H
#define KP_RUNTIME_CUDA_LAUNCH_H

#include "runtime/cuda/function.h"
#include "runtime/cuda/stream.h"
#include "runtime/launch.h"

typedef struct KpCudaGeometry {
    unsigned block_threads; /* `block_dim`, from 1; lowered to what the function can take */
    unsigned max_blocks;    /* 0 for no limit; has no effect without a grid-stride loop */
    bool has_grid_stride;   /* as in the KpDeviceOptions that the function was compiled with */
} KpCudaGeometry;

/* As kp_launch_prepare, for a plan from kp_plan_cuda and arrays at device addresses. Every array
 * that the kernel reads or writes must be aligned to its element. */
bool kp_cuda_launch_prepare(KpLaunch *launch, const int64_t *extents, unsigned rank,
                            KpError *error);

/* Queues `function`, which is launch->variant on the stream's device, and copies the block. Call
 * kp_cuda_memory_use for each array first. Faults and prints come out at a wait; see wait.h. It
 * blocks only while the driver's queue is full. */
bool kp_cuda_launch_enqueue(const KpLaunch *launch, KpCudaFunction *function,
                            KpCudaGeometry geometry, KpCudaStream *stream, KpError *error);

#endif
