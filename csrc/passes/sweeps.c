/* sweeps.c: let lanes whose ranges overlap count through them together.
 * In:    scalar IR with arrays taken apart. A loop that is +overlapping counts up by one, through a
 *        range that is not empty, and that neighbouring threads are likely to share.
 * Out:   such a loop is a choice, the same in all lanes, between itself and a sweep: one counter
 *        that starts with the lowest lane, and that each lane joins on reaching its own start.
 * Holds: each thread makes the trips that it did, in their order. What it loads by the counter is
 *        now one scalar for all the lanes, where it was a gather. */
#include "passes/counted.h"
#include "passes/pass.h"

enum {
    /* A sweep may make this many times the trips of the longest range. */
    MOST_STRETCH = 5,
    /* A larger body has too little to gain from its loads to be compiled twice. */
    MOST_COST = 1500,
    MOST_TRIPS = 1 << 14, /* so that it needs no poll */
};

static void find_overlapping(void *is_found, const KpFunction *function, KpRef ref)
{
    const KpInst *inst = kp_inst(function, ref);
    *(bool *)is_found |= inst->op == KP_LOOP && inst->flags & KP_FLAG_OVERLAPPING;
}

static bool has_overlapping(const KpFunction *function, const KpRegion *region)
{
    bool is_found = false;
    kp_walk(function, region, find_overlapping, &is_found);
    return is_found;
}

static KpRef least(KpBuilder *b, KpRef value)
{
    return kp_build(b, (KpInst){.op = KP_LEAST, .type = KP_I32, KP_ARGS(value)});
}

static KpRef greatest(KpBuilder *b, KpRef value)
{
    return kp_op(b, KP_NOT, least(b, kp_op(b, KP_NOT, value)));
}

static KpRefs live_results(KpRewriter *r, KpRef ref)
{
    KpRefs results = {0};
    for (uint32_t k = 0; k < kp_inst(r->from, ref)->result_count; k++)
        if (r->live[kp_result(ref, k)])
            KP_PUSH(r->b->arena, results, r->map[kp_result(ref, k)]);
    return results;
}

/* Arrays have been taken apart, so each carried value is one scalar. */
static void build_sweep(KpRewriter *r, KpRef ref, const KpInst *inst, KpCount range, KpCount all)
{
    KpBuilder *b = r->b;
    const KpRegion *body = inst->regions;
    KpLoop loop = kp_loop_open(b, KP_FLAG_FINITE | KP_FLAG_BRIEF);
    const KpInst *own = kp_inst(r->from, body->params.items[range.counter]);
    KpRef counter = kp_label(b, kp_loop_carry(b, &loop, all.start, own->flags), own->label);
    KpRefs carried = {0}, waiting = {0}, advanced = {0};
    for (uint32_t k = 0; k < inst->arg_count; k++) {
        KpRef param = body->params.items[k];
        if (k == range.counter || (!r->live[param] && !r->live[kp_result(ref, k)]))
            continue;
        KpRef start = r->live[param] ? kp_mapped(r, inst->args[k])
                                     : kp_undef(b, kp_inst(r->from, param)->type);
        r->map[param] = kp_loop_carry(b, &loop, start, kp_inst(r->from, param)->flags);
        KP_PUSH(b->arena, carried, k);
        KP_PUSH(b->arena, waiting, r->map[param]);
    }
    r->map[body->params.items[range.counter]] = counter;
    KpRef next = kp_op_int(b, KP_ADD, counter, 1);

    /* With no `break`, the loop itself can be the same in all lanes, and carry no mask. */
    bool only_counts = kp_inst(r->from, body->again)->op == KP_LT;
    KpRef takes_part = kp_op(b, KP_LE, kp_mapped(r, range.start), counter);
    if (only_counts)
        takes_part =
            kp_op(b, KP_AND, takes_part, kp_op(b, KP_LT, counter, kp_mapped(r, range.stop)));
    KpBranch has_joined = kp_if_open(b, takes_part, 0);
    kp_rewrite_region(r, body);
    for (uint32_t at = 0; at < carried.count; at++)
        KP_PUSH(b->arena, advanced, kp_mapped(r, body->yields.items[carried.items[at]]));
    KP_PUSH(b->arena, advanced, kp_mapped(r, body->again));
    KP_PUSH(b->arena, waiting, kp_bool(b, true));
    KpRef *values = KP_NEW(b->arena, KpRef, 1 + advanced.count);
    kp_if_close(b, &has_joined, advanced.items, waiting.items, advanced.count, values + 1);
    values[0] = next;
    b->span = inst->span;
    KpRef again = only_counts ? kp_op(b, KP_LT, next, all.stop) : values[advanced.count];
    kp_loop_close(b, &loop, again, values, values);
    r->map[kp_result(ref, range.counter)] = only_counts ? kp_mapped(r, range.stop) : values[0];
    for (uint32_t at = 0; at < carried.count; at++)
        r->map[kp_result(ref, carried.items[at])] = values[1 + at];
}

static bool offer_sweep(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    KpBuilder *b = r->b;
    KpCount range;
    if (inst->op != KP_LOOP || !(inst->flags & KP_FLAG_OVERLAPPING) ||
        has_overlapping(r->from, inst->regions) ||
        kp_region_cost(r->from, inst->regions) > MOST_COST || !kp_find_count(r->from, inst, &range))
        return false;
    KpRef start = kp_mapped(r, range.start), stop = kp_mapped(r, range.stop);
    KpCount all = {.start = least(b, start), .stop = greatest(b, stop)};
    KpRef trips = kp_op(b, KP_SUB, kp_cast(b, KP_I64, all.stop), kp_cast(b, KP_I64, all.start));
    KpRef longest = kp_cast(b, KP_I64, greatest(b, kp_op(b, KP_SUB, stop, start)));
    KpRef most = kp_op_int(b, KP_MIN, kp_op_int(b, KP_MUL, longest, MOST_STRETCH), MOST_TRIPS);
    KpBranch pays = kp_if_open(b, kp_op(b, KP_LE, trips, most), 0);
    build_sweep(r, ref, inst, range, all);
    KpRefs together = live_results(r, ref);
    kp_if_else(b, &pays);
    kp_copy_inst(r, ref);
    KpRefs apart = live_results(r, ref);
    kp_if_close(b, &pays, together.items, apart.items, apart.count, apart.items);
    for (uint32_t k = 0, at = 0; at < apart.count; k++)
        if (r->live[kp_result(ref, k)])
            r->map[kp_result(ref, k)] = apart.items[at++];
    return true;
}

void kp_pass_sweeps(KpCompile *c)
{
    bool has_any = false;
    kp_walk_all(c, find_overlapping, &has_any);
    if (has_any && c->plan.width > 1)
        kp_rewrite_all(c, offer_sweep, NULL, NULL);
}
