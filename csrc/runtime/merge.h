/* Combining a worker's buffer with the array that it stands for, by the use's reduction. */
#ifndef KP_RUNTIME_MERGE_H
#define KP_RUNTIME_MERGE_H

#include "runtime/arguments.h"

/* Part of one row of an array, and the same elements of a buffer. */
typedef struct KpMergedRow {
    char *target;
    int64_t stride;
    const void *source;
    int64_t count;
} KpMergedRow;

void kp_merge_row(KpMergedRow row, const KpArrayCursor *at);
/* The same, where other launches may be updating the array with atomics. For scalars of 4 or 8
 * bytes, and tensors of them. */
void kp_merge_row_atomically(KpMergedRow row, const KpArrayCursor *at);

#endif
