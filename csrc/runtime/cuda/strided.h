/* Our own kernel for views that the driver's copies cannot follow. Thread-safe. */
#ifndef KP_RUNTIME_CUDA_STRIDED_H
#define KP_RUNTIME_CUDA_STRIDED_H

#include "runtime/cuda/copy.h"

/* Only queues the kernel, on `stream`, which the caller has given both views' blocks. They are on
 * its device, are not empty, and do not overlap. The first call for a device compiles. */
bool kp_strided_copy(const KpCudaTransfer *transfer, KpCudaStream *stream, const KpCudaView *to,
                     const KpCudaView *from, const KpCudaShape *shape, KpError *error);

#endif
