#ifndef KP_IR_ATOMIC_H
#define KP_IR_ATOMIC_H

#include "ir/ir.h"

static inline bool kp_is_reduction(KpAtomic kind)
{
    return kind < KP_ATOMIC_EXCHANGE;
}

/* The op that a reduction applies. */
KpOp kp_atomic_op(KpAtomic kind);

#endif
