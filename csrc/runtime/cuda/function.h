/* An image loaded on one device. Reference-counted, starting with one reference; a stream holds one
 * from a launch until a wait has heard its reports. Thread-safe. */
#ifndef KP_RUNTIME_CUDA_FUNCTION_H
#define KP_RUNTIME_CUDA_FUNCTION_H

#include "ir/program.h"
#include "runtime/bytes.h"
#include "runtime/cuda/device.h"

typedef struct KpCudaFunction KpCudaFunction;

/* Only borrows `image`, which has a NUL after its last byte, and which the driver trusts to be
 * whole. `symbol` is KP_ENTRY_SYMBOL for a kernel. Takes its own reference to `program`, for the
 * positions in reports; that may be NULL. The driver compiles PTX here, so drop the GIL. */
KpCudaFunction *kp_cuda_function_load(KpCudaDevice *device, KpBytes image, const char *symbol,
                                      const KpProgram *program, KpError *error);
KpCudaFunction *kp_cuda_function_retain(KpCudaFunction *function);
/* Takes NULL. Launches may still be queued. */
void kp_cuda_function_release(KpCudaFunction *function);

#endif
