/* Filling and copying arrays. NumPy runs the loops, and drops the GIL for long ones. */
#ifndef KP_PYEXT_TRANSFER_H
#define KP_PYEXT_TRANSFER_H

#include "view.h"

/* In elements, counted in row-major order. A `count` of 0 takes the rest of the source. */
typedef struct KpCopyRange {
    int64_t destination_offset, source_offset, count;
} KpCopyRange;

/* The caller keeps the memory alive. */
bool kp_fill(KpState *state, const KpView *destination, KpScalar value);
/* The two may overlap. */
bool kp_copy_elements(KpState *state, const KpView *destination, const KpView *source,
                      KpCopyRange range);

#endif
