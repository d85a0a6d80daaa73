/* Waiting for the device, which is also when the host hears what kernels reported. Thread-safe; the
 * caller should drop the GIL.
 *
 * A wait covers the kernels of its stream, and of the streams that this was made to wait for. Their
 * prints go to host->write, the first skipped access to `warning`, and the first fault to `error`;
 * each is reported once. `host` and `warning` are as for kp_launch_run, but `warning` may also be a
 * KP_ERROR_RUNTIME that says prints were dropped. When host->interrupted returns true, the kernels
 * that were waited for are told to leave their `while` loops. */
#ifndef KP_RUNTIME_CUDA_WAIT_H
#define KP_RUNTIME_CUDA_WAIT_H

#include "runtime/cuda/stream.h"
#include "runtime/launch.h"

bool kp_cuda_stream_synchronize(KpCudaStream *stream, const KpLaunchHost *host, KpError *warning,
                                KpError *error);
bool kp_cuda_event_synchronize(KpCudaEvent *event, const KpLaunchHost *host, KpError *warning,
                               KpError *error);
/* Other libraries' work too. Does nothing for a device that has no context. */
bool kp_cuda_device_synchronize(KpCudaDevice *device, const KpLaunchHost *host, KpError *warning,
                                KpError *error);

#endif
