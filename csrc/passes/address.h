/* From an array and its indices to a bounds test and an address. Any operand may be a vector. */
#ifndef KP_PASSES_ADDRESS_H
#define KP_PASSES_ADDRESS_H

#include "ir/build.h"

enum { KP_FLAGS_WRAP = KP_FLAG_WRAP0 | KP_FLAG_WRAP1 | KP_FLAG_WRAP2 | KP_FLAG_WRAP3 };

typedef struct KpAccess {
    KpType scalar; /* what it moves, which may be only a part of the element */
    unsigned element_bytes, rank;
    unsigned first_axis, end_axis; /* of those that have an index: all, or one for a view */
    uint16_t flags;
    bool is_dense;       /* as KP_VARIANT_DENSE says, so 32 bits hold any offset */
    bool is_interleaved; /* each lane has its own array, one element after the lane before */
    KpRef data, shape[KP_MAX_RANK], strides[KP_MAX_RANK];
    KpRef indices[KP_MAX_RANK]; /* as the user gave them */
} KpAccess;

static inline bool kp_has_unit_stride(const KpAccess *access, unsigned axis)
{
    return access->is_dense && !access->is_interleaved && axis == access->rank - 1;
}

/* How many indices a load, store or atomic has. They follow its array among its operands. */
static inline unsigned kp_index_count(const KpFunction *function, const KpInst *access)
{
    return kp_rank_of(kp_inst(function, access->args[0])->type);
}

/* The type that a load, store or atomic moves. */
static inline KpType kp_scalar_moved(const KpFunction *function, const KpInst *inst)
{
    return inst->op == KP_STORE ? kp_inst(function, inst->args[inst->arg_count - 1])->type
                                : inst->type;
}

/* base + offsets * scale. Only what differs between lanes goes into `offsets`, which is 0 if
 * nothing does: a gather is fastest from one pointer and 32-bit offsets. */
typedef struct KpAddress {
    KpRef base, offsets;
    unsigned scale;
} KpAddress;

/* Of an access, VIEW or INSIDE whose operands are the builder's, with wrap flags where they are
 * needed. */
KpAccess kp_describe_access(KpBuilder *b, const KpInst *inst, bool is_dense);

/* The index, counted from the start. */
KpRef kp_wrapped_index(KpBuilder *b, const KpAccess *access, unsigned axis);
KpRef kp_index_fits(KpBuilder *b, const KpAccess *access, unsigned axis);
KpRef kp_access_fits(KpBuilder *b, const KpAccess *access);
/* An `op` with the values of KP_FAULT_INDEX, after `first_arg` unless that is 0. */
KpInst kp_index_fault(KpBuilder *b, const KpAccess *access, KpOp op, KpFault fault,
                      KpRef first_arg);

/* Of the element's first byte. */
KpAddress kp_address(KpBuilder *b, const KpAccess *access);
KpRef kp_offset(KpBuilder *b, KpRef pointer, KpRef count, unsigned scale);
KpRef kp_bytes_on(KpBuilder *b, KpRef pointer, int64_t bytes);
KpRef kp_lane_index(KpBuilder *b, KpType type);
/* The address as one pointer, or one vector of them. */
KpRef kp_pointer(KpBuilder *b, KpAddress address);

#endif
