/* Where a launch runs, and how CUDA work is ordered with the arrays that it touches. */
#ifndef KP_PYEXT_PLACEMENT_H
#define KP_PYEXT_PLACEMENT_H

#include "arrays/view.h"

/* The device of a launch, borrowed: that of `stream`, or else `device`, or else the one that the
 * user set, or else that of the array arguments, or else the default. The first two are as bound,
 * so may be NULL or None. Where the arrays are on several devices it takes the first CUDA one, and
 * leaves the refusal of the rest to the caller. */
PyObject *kp_place_launch(KpState *state, PyObject *device, PyObject *stream, const KpType *types,
                          PyObject *const *arguments, uint32_t count);

/* A new reference to the stream for work on a CUDA device: the `stream` argument, which must be on
 * that device, or else the device's current one. */
KpCudaStream *kp_take_stream(KpState *state, PyObject *device, PyObject *stream);

/* Call it for each array just before giving `stream` a launch, with no Python code run between.
 * The view is on the stream's device, or is None. */
bool kp_use_view(KpState *state, const KpView *view, KpCudaStream *stream, bool written);
/* Call it after the launch. With `verify_cuda` it waits, and raises the launch's fault. */
bool kp_verify_stream(KpState *state, KpCudaStream *stream);
/* For a capture: raises if `verify_cuda` is on. */
bool kp_check_not_verifying(KpState *state);

/* The part of kp_use_view that waits for another library. If `stream` is on another device, the
 * current stream of the view's device waits. Raises if that library has taken the memory back. */
bool kp_await_producer(KpState *state, const KpView *view, KpCudaStream *stream);
/* For a view that is kept, and so may outlive its producer's stream: the current stream waits for
 * that now, and takes its place as the last writer. */
bool kp_adopt_writes(KpState *state, KpView *view);

/* These wait without the GIL. Kernels' prints, warnings and faults come out. */
bool kp_synchronize_stream(KpState *state, KpCudaStream *stream);
/* Takes NULL, for the CPU. */
bool kp_synchronize_device(KpState *state, KpCudaDevice *device);

#endif
