/* Filling and copying arrays. On the host NumPy runs the strided loops; long ones drop the GIL.
 * On CUDA the work is queued on the device's current stream, the destination's if there are two. */
#ifndef KP_PYEXT_TRANSFER_H
#define KP_PYEXT_TRANSFER_H

#include "arrays/view.h"

/* In elements, counted in row-major order. A `count` of 0 takes the rest of the source. */
typedef struct KpCopyRange {
    int64_t destination_offset, source_offset, count;
} KpCopyRange;

/* One element, read before there is an array for it. */
typedef struct KpFill {
    char *bytes;
    PyObject *arrays; /* those whose addresses are among the bytes; NULL if the type holds none */
    bool is_zero;
} KpFill;

/* A `value` of NULL is zero. Clear the fill even after a failure. */
bool kp_read_fill(KpState *state, PyObject *value, KpType element, KpFill *fill);
void kp_fill_clear(KpFill *fill);

/* In all of these, the caller keeps the memory alive. */
bool kp_fill_with(KpState *state, const KpView *destination, const KpFill *fill);
bool kp_fill(KpState *state, const KpView *destination, PyObject *value);
/* Raises what copying would, and gives the range its count. */
bool kp_check_copy(KpState *state, const KpView *destination, const KpView *source,
                   KpCopyRange *range, PyObject *stream);
/* The two may overlap. `stream` is a bound argument, on any device. A copy to the host has finished
 * on return, unless it is to contiguous pinned memory. */
bool kp_copy_elements(KpState *state, const KpView *destination, const KpView *source,
                      KpCopyRange range, PyObject *stream);

#endif
