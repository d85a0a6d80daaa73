#include "ir/atomic.h"

#include <math.h>

KpOp kp_atomic_op(KpAtomic kind)
{
    static const KpOp ops[] = {
        [KP_ATOMIC_ADD] = KP_ADD, [KP_ATOMIC_MIN] = KP_MIN, [KP_ATOMIC_MAX] = KP_MAX,
        [KP_ATOMIC_AND] = KP_AND, [KP_ATOMIC_OR] = KP_OR,   [KP_ATOMIC_XOR] = KP_XOR,
    };
    return ops[kind];
}

KpScalar kp_atomic_identity(KpAtomic kind, KpType type)
{
    if (kp_is_float(type))
        return (KpScalar){.f = kind == KP_ATOMIC_ADD ? -0.0 : NAN};
    if (kind == KP_ATOMIC_MIN)
        return kp_scalar_highest(type);
    if (kind == KP_ATOMIC_MAX)
        return kp_scalar_lowest(type);
    return kp_scalar_narrow(type, (KpScalar){.i = kind == KP_ATOMIC_AND ? -1 : 0});
}

KpRef kp_atomic_result(KpBuilder *b, KpAtomic kind, KpRef old, KpRef expected, KpRef value)
{
    if (kp_is_reduction(kind))
        return kp_op(b, kp_atomic_op(kind), old, value);
    return kind == KP_ATOMIC_EXCHANGE
               ? value
               : kp_op(b, KP_SELECT, kp_same_bits(b, old, expected), value, old);
}
