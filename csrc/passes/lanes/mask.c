/* Working with the set of active lanes. */
#include "passes/lanes/lanes.h"

enum { MAX_UNROLLED_LANES = 32 };

static KpRef all_bits(KpLanes *l)
{
    return kp_const(l->b, KP_U64, (KpScalar){.u = UINT64_MAX >> ((64 - l->pass->width) & 63)});
}

static KpRef bits_of(KpLanes *l, KpRef mask)
{
    return mask ? kp_mask_bits(l->b, mask) : all_bits(l);
}

KpRef kp_active_where(KpLanes *l, KpRef condition)
{
    return l->mask ? kp_op(l->b, KP_AND, l->mask, condition) : kp_splat(l->b, condition);
}

KpRef kp_all_active(KpLanes *l)
{
    if (l->mask && l->mask == l->count_mask)
        return kp_op_int(l->b, KP_EQ, l->count, l->pass->width);
    return kp_op(l->b, KP_EQ, bits_of(l, l->mask), all_bits(l));
}

KpRef kp_where_active(KpLanes *l, KpRef value, KpRef otherwise)
{
    return l->mask ? kp_op(l->b, KP_SELECT, l->mask, value, otherwise) : kp_splat(l->b, value);
}

KpRef kp_first_lane(KpLanes *l, KpRef mask)
{
    if (!mask || mask == l->count_mask)
        return kp_int(l->b, KP_I32, 0);
    return kp_cast(l->b, KP_I32, kp_op(l->b, KP_TRAILING_ZEROS, bits_of(l, mask)));
}

KpRef kp_last_active_lane(KpLanes *l)
{
    KpRef above = kp_cast(l->b, KP_I32, kp_op(l->b, KP_LEADING_ZEROS, bits_of(l, l->mask)));
    return kp_op(l->b, KP_SUB, kp_int(l->b, KP_I32, 63), above);
}

KpBranch kp_failure_open(KpLanes *l, KpRef ok, KpRef *lane)
{
    KpRef failed = kp_op(l->b, KP_NOT, ok);
    bool is_uniform = !kp_is_vector(kp_type_of(l->b, ok));
    if (!is_uniform)
        failed = kp_active_where(l, failed);
    KpBranch branch = kp_if_open(l->b, kp_any(l->b, failed), KP_FLAG_UNLIKELY);
    *lane = kp_first_lane(l, is_uniform ? l->mask : failed);
    return branch;
}

/* Builds one lane, and puts its value into `results` unless that is 0. */
static KpRef build_lane(KpLanes *l, KpRef lane, KpRef results, KpPerLane *build,
                        const void *context)
{
    KpRef value = build(l, lane, context);
    if (!results)
        return 0;
    return kp_build(l->b, (KpInst){.op = KP_INSERT,
                                   .type = kp_type_of(l->b, results),
                                   KP_ARGS(results, lane, value)});
}

static KpRef loop_over_lanes(KpLanes *l, KpRef results, KpPerLane *build, const void *context)
{
    KpBuilder *b = l->b;
    KpRef first = bits_of(l, l->mask);
    KpLoop loop = kp_loop_open(b, KP_FLAG_FINITE | KP_FLAG_BRIEF);
    KpRef bits = kp_loop_carry(b, &loop, first, 0);
    if (results)
        results = kp_loop_carry(b, &loop, results, 0);
    KpRef lane = kp_cast(b, KP_I32, kp_op(b, KP_TRAILING_ZEROS, bits));
    results = build_lane(l, lane, results, build, context);
    KpRef next[] = {kp_op(b, KP_AND, bits, kp_op_int(b, KP_SUB, bits, 1)), results};
    kp_loop_close(b, &loop, kp_cast(b, KP_BOOL, next[0]), next, next);
    return next[1];
}

static KpRef no_results(KpLanes *l, KpType type)
{
    return type == KP_VOID ? 0 : kp_undef(l->b, kp_vector_of(type));
}

KpRef kp_all_lanes(KpLanes *l, KpType type, KpPerLane *build, const void *context)
{
    KpRef results = no_results(l, type);
    for (unsigned lane = 0; lane < l->pass->width; lane++)
        results = build_lane(l, kp_int(l->b, KP_I32, lane), results, build, context);
    return results;
}

KpRef kp_each_lane(KpLanes *l, KpType type, bool is_hot, KpPerLane *build, const void *context)
{
    KpBuilder *b = l->b;
    if (l->pass->width == 1)
        return build(l, kp_int(b, KP_I32, 0), context);
    if (!is_hot || l->pass->width > MAX_UNROLLED_LANES)
        return loop_over_lanes(l, no_results(l, type), build, context);
    KpBranch full = kp_if_open(b, kp_all_active(l), 0);
    KpRef results = kp_all_lanes(l, type, build, context);
    kp_if_else(b, &full);
    return kp_if_end(b, &full, results, loop_over_lanes(l, no_results(l, type), build, context));
}
