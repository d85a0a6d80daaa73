#ifndef KP_IR_ATOMIC_H
#define KP_IR_ATOMIC_H

#include "ir/build.h"

static inline bool kp_is_reduction(KpAtomic kind)
{
    return kind < KP_ATOMIC_EXCHANGE;
}

/* The op that a reduction applies. */
KpOp kp_atomic_op(KpAtomic kind);

/* Builds what an atomic leaves in an element that held `old`. */
KpRef kp_atomic_result(KpBuilder *b, KpAtomic kind, KpRef old, KpRef expected, KpRef value);

#endif
