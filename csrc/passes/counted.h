/* Recognising a loop that counts an int32 up by one, to a stop that it does not change. */
#ifndef KP_PASSES_COUNTED_H
#define KP_PASSES_COUNTED_H

#include "ir/ir.h"

typedef struct KpCount {
    uint32_t counter; /* among what the loop carries */
    KpRef start, stop;
} KpCount;

/* The loop may have other reasons to end, unless its `again` is an LT. */
bool kp_find_count(const KpFunction *function, const KpInst *loop, KpCount *count);

#endif
