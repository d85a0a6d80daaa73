/* Filling and copying arrays. On the host NumPy runs the loops, and drops the GIL for long ones.
 * On CUDA the work is queued on the device's current stream, the destination's if there are two. */
#ifndef KP_PYEXT_TRANSFER_H
#define KP_PYEXT_TRANSFER_H

#include "view.h"

/* In elements, counted in row-major order. A `count` of 0 takes the rest of the source. */
typedef struct KpCopyRange {
    int64_t destination_offset, source_offset, count;
} KpCopyRange;

/* The caller keeps the memory alive. */
bool kp_fill(KpState *state, const KpView *destination, KpScalar value);
/* The two may overlap. `stream` is a bound argument, on any device. A copy to the host has finished
 * on return, unless it is to contiguous pinned memory. */
bool kp_copy_elements(KpState *state, const KpView *destination, const KpView *source,
                      KpCopyRange range, PyObject *stream);
/* A new ndarray with the elements of a CUDA view, once all work on its device has finished. */
PyObject *kp_download(KpState *state, const KpView *source);

#endif
