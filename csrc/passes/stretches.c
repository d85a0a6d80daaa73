/* stretches.c: run an inner loop in stretches, in which nothing is tested on each trip.
 * In:    scalar IR with arrays taken apart.
 * Out:   a small counted loop is a fast copy, and then itself for whatever that leaves. The copy
 *        polls once a stretch, and does not check the indices that follow its counter, as one test
 *        before it covers them. Where each thread walks along a row of its own, it makes four trips
 *        at once, with their loads first and their writes last. The lanes pass joins those, so each
 *        lane moves a quad where it would gather four times.
 * Holds: arithmetic keeps its order. An access moves only past those that reach other memory, which
 *        the same test shows where it depends on the arguments. */
#include "passes/counted.h"
#include "passes/lanes/lanes.h"

#include <string.h>

enum {
    TRIPS = 4,
    STRETCH = 1 << 12,
    /* Past these, a second copy costs more to compile than it saves. */
    MOST_COST = 160,
    MOST_COST_PER_CHECK = 24,
    MOST_ACCESSES = 24,
    MOST_LOOPS = 8,
};

typedef struct Walk {
    KpRef ref;
    KpRef values[TRIPS]; /* that it has loaded, or will write */
} Walk;

typedef struct Stretcher {
    KpLanes lanes; /* only for the shapes */
    unsigned loop_count;
    /* Of the loop at hand. */
    const KpInst *loop;
    KpCount count;
    bool *is_inside;           /* by value */
    KpRefs accesses, foreseen; /* the latter are those that one test covers */
    KP_LIST(Walk) walks;
    bool is_unfit;
    int trip; /* of the fast copy that is being built, or -1 */
} Stretcher;

static void survey(void *context, const KpFunction *function, KpRef ref)
{
    Stretcher *s = context;
    const KpInst *inst = kp_inst(function, ref);
    for (uint32_t k = 0; k <= inst->result_count; k++)
        s->is_inside[ref + k] = true;
    if (kp_is_access(inst->op))
        KP_PUSH(s->lanes.pass->c->arena, s->accesses, ref);
    else if (inst->op == KP_CHECK)
        s->is_unfit |= kp_is_assertion(inst);
    else
        s->is_unfit |= !kp_is_pure(inst->op) && inst->op != KP_IF;
}

static KpRef counter_of(const Stretcher *s)
{
    return s->loop->regions->params.items[s->count.counter];
}

/* Whether `ref` is the counter, plus what the loop does not change. */
static bool follows_counter(const Stretcher *s, KpRef ref, unsigned depth)
{
    const KpInst *sum = kp_inst(s->lanes.from, ref);
    if (ref == counter_of(s) || sum->op != KP_ADD || !depth)
        return ref == counter_of(s);
    bool side = s->is_inside[sum->args[1]];
    return !s->is_inside[sum->args[!side]] && follows_counter(s, sum->args[side], depth - 1);
}

/* An array that is dense, and the same for all lanes and trips. */
static bool is_settled(const Stretcher *s, const KpInst *access)
{
    return !s->is_inside[access->args[0]] && s->lanes.shapes[access->args[0]].kind == KP_UNIFORM &&
           kp_is_dense_access(&s->lanes, access);
}

/* A sum that all the lanes add to gains too, as four are totalled across the lanes at once. */
static bool is_walk(const Stretcher *s, const KpInst *inst)
{
    unsigned rank = kp_index_count(s->lanes.from, inst), axis;
    int stride;
    KpType element = kp_element_of(kp_inst(s->lanes.from, inst->args[0])->type);
    if (s->lanes.pass->width < TRIPS || !is_settled(s, inst) || kp_is_compound(element) ||
        kp_element_bytes(element) < 4 || !follows_counter(s, inst->args[rank], 2))
        return false;
    for (unsigned k = 1; k < rank; k++)
        if (s->is_inside[inst->args[k]])
            return false;
    bool is_together = kp_lane_axis(&s->lanes, inst, &axis, &stride);
    return inst->op == KP_ATOMIC ? inst->flags & KP_FLAG_BUFFER && !(is_together && stride)
                                 : !is_together;
}

/* Whether it is checked, and its indices are the same in all lanes and known for every trip. */
static bool is_foreseeable(const Stretcher *s, const KpInst *inst)
{
    for (unsigned k = 1; k <= kp_index_count(s->lanes.from, inst); k++) {
        KpRef index = inst->args[k];
        if (s->lanes.shapes[index].kind != KP_UNIFORM ||
            (s->is_inside[index] && !follows_counter(s, index, 2)))
            return false;
    }
    return inst->flags & KP_FLAG_CHECKED && is_settled(s, inst);
}

static Walk *walk_of(const Stretcher *s, KpRef ref)
{
    for (Walk *walk = s->walks.items; walk < s->walks.items + s->walks.count; walk++)
        if (walk->ref == ref)
            return walk;
    return NULL;
}

static KpRef ends_before(KpBuilder *b, KpRef array, KpRef other)
{
    KpType type = kp_type_of(b, array);
    KpRef end = kp_op_int(b, KP_ADD, kp_data_address(b, array), kp_element_bytes(type));
    for (unsigned axis = 0; axis < kp_rank_of(type); axis++) {
        KpRef last = kp_op_int(b, KP_SUB, kp_field(b, KP_EXTENT, array, axis), 1);
        KpRef bytes = kp_op(b, KP_MUL, last, kp_field(b, KP_STRIDE, array, axis));
        end = kp_op(b, KP_ADD, end, kp_cast(b, KP_U64, bytes));
    }
    return kp_op(b, KP_LE, end, kp_data_address(b, other));
}

/* The condition under which two accesses, `early` and `late` in a trip, may pass each other from
 * trip to trip; or 0 if they never may. */
static KpRef may_pass(KpRewriter *r, const Stretcher *s, KpRef early, KpRef late)
{
    KpBuilder *b = r->b;
    const KpInst *first = kp_inst(r->from, early), *second = kp_inst(r->from, late);
    if ((first->op == KP_LOAD && second->op == KP_LOAD) || kp_is_interleaved(&s->lanes, first) ||
        kp_is_interleaved(&s->lanes, second))
        return kp_bool(b, true);
    if (!is_settled(s, first) || !is_settled(s, second))
        return 0;
    KpRef x = kp_mapped(r, first->args[0]), y = kp_mapped(r, second->args[0]);
    if (x != y)
        return kp_op(b, KP_OR, ends_before(b, x, y), ends_before(b, y, x));
    if (first->flags & second->flags & KP_FLAG_BUFFER)
        return kp_bool(b, true);
    unsigned rank = kp_index_count(s->lanes.from, first);
    if (!walk_of(s, early) || !walk_of(s, late) || second->op == KP_LOAD ||
        memcmp(first->args, second->args, (1 + rank) * sizeof(KpRef)) != 0)
        return 0;
    /* In a shorter row, a negative index and a later one name the same element. */
    return kp_op(b, KP_LE, kp_int(b, KP_I64, TRIPS), kp_field(b, KP_EXTENT, x, rank - 1));
}

/* The condition under which the walks may move, or 0 if they never may. */
static KpRef find_licence(KpRewriter *r, const Stretcher *s)
{
    KpRef licence = kp_bool(r->b, true);
    const KpRef *end = s->accesses.items + s->accesses.count;
    for (const KpRef *early = s->accesses.items; early < end; early++) {
        for (const KpRef *late = early + 1; late < end; late++) {
            if (!walk_of(s, *early) && !walk_of(s, *late))
                continue;
            KpRef condition = may_pass(r, s, *early, *late);
            if (!condition)
                return 0;
            licence = kp_op(r->b, KP_AND, licence, condition);
        }
    }
    return licence;
}

static KpRef index_at(KpRewriter *r, const Stretcher *s, KpRef ref, KpRef counter)
{
    const KpInst *sum = kp_inst(r->from, ref);
    if (!s->is_inside[ref] || ref == counter_of(s))
        return s->is_inside[ref] ? counter : kp_mapped(r, ref);
    KpRef first = index_at(r, s, sum->args[0], counter);
    return kp_op(r->b, KP_ADD, first, index_at(r, s, sum->args[1], counter));
}

/* The shortest axis that a foreseen access has `index` for. No launch changes it. */
static KpRef least_extent(KpRewriter *r, const Stretcher *s, KpRef index)
{
    KpBuilder *b = r->b;
    KpRef least = kp_int(b, KP_I64, INT32_MAX);
    for (uint32_t k = 0; k < s->foreseen.count; k++) {
        const KpInst *access = kp_inst(r->from, s->foreseen.items[k]);
        for (unsigned axis = 0; axis < kp_index_count(r->from, access); axis++)
            if (access->args[1 + axis] == index)
                least = kp_op(b, KP_MIN, least,
                              kp_field(b, KP_EXTENT, kp_mapped(r, access->args[0]), axis));
    }
    return least;
}

/* A sparse row may have only a few trips to repay this, so each index gets one comparison, which
 * the arrays that have it share. As an unsigned number, a negative one fails. */
static KpRef stays_in_range(KpRewriter *r, const Stretcher *s, const KpInst *access, KpRef start,
                            KpRef trips)
{
    KpBuilder *b = r->b;
    KpRef fits = kp_bool(b, true);
    for (unsigned axis = 0; axis < kp_index_count(r->from, access); axis++) {
        KpRef index = access->args[1 + axis], least = least_extent(r, s, index);
        KpRef first = index_at(r, s, index, start);
        if (s->is_inside[index]) {
            KpRef end = kp_op(b, KP_ADD, kp_cast(b, KP_I64, kp_cast(b, KP_U32, first)), trips);
            fits = kp_op(b, KP_AND, fits, kp_op(b, KP_LE, end, least));
        } else {
            fits = kp_op(b, KP_AND, fits,
                         kp_op(b, KP_LT, kp_cast(b, KP_U64, first), kp_cast(b, KP_U64, least)));
        }
    }
    return fits;
}

static uint32_t flags_of(const Stretcher *s, KpRef access)
{
    uint32_t flags = kp_inst(s->lanes.from, access)->flags;
    for (uint32_t k = 0; k < s->foreseen.count; k++)
        if (s->foreseen.items[k] == access)
            return flags & ~(uint32_t)(KP_FLAG_CHECKED | KP_FLAGS_WRAP);
    return flags;
}

static void build_walks(KpRewriter *r, const Stretcher *s, KpRef counter, bool writes)
{
    for (Walk *walk = s->walks.items; walk < s->walks.items + s->walks.count; walk++) {
        KpInst inst = *kp_inst(r->from, walk->ref);
        if ((inst.op != KP_LOAD) != writes)
            continue;
        unsigned rank = kp_index_count(s->lanes.from, &inst);
        KpRef args[KP_MAX_RANK + 2], first = index_at(r, s, inst.args[rank], counter);
        for (unsigned k = 0; k < rank; k++)
            args[k] = kp_mapped(r, inst.args[k]);
        inst.args = args;
        inst.flags = flags_of(s, walk->ref);
        r->b->span = inst.span;
        for (int trip = 0; trip < TRIPS; trip++) {
            args[rank] = kp_op_int(r->b, KP_ADD, first, trip);
            args[rank + 1] = walk->values[trip];
            walk->values[trip] = kp_build(r->b, inst);
        }
    }
}

/* Opens a loop that carries what the original does, from `values`, which become its params. */
static KpLoop open_loop(KpRewriter *r, const Stretcher *s, uint32_t flags, KpRef *values)
{
    const KpRefs *params = &s->loop->regions->params;
    r->b->span = s->loop->span;
    KpLoop loop = kp_loop_open(r->b, s->loop->flags | flags);
    for (uint32_t k = 0; k < params->count; k++) {
        const KpInst *param = kp_inst(r->from, params->items[k]);
        values[k] =
            kp_label(r->b, kp_loop_carry(r->b, &loop, values[k], param->flags), param->label);
    }
    return loop;
}

static void close_loop(KpRewriter *r, const Stretcher *s, KpLoop *loop, KpRef stop, KpRef *values)
{
    r->b->span = s->loop->span;
    kp_loop_close(r->b, loop, kp_op(r->b, KP_LT, values[s->count.counter], stop), values, values);
}

static void build_trip(KpRewriter *r, const Stretcher *s, KpRef *values)
{
    const KpRegion *body = s->loop->regions;
    for (uint32_t k = 0; k < body->params.count; k++)
        r->map[body->params.items[k]] = values[k];
    kp_rewrite_region(r, body);
    for (uint32_t k = 0; k < body->params.count; k++)
        if (r->live[body->yields.items[k]])
            values[k] = kp_mapped(r, body->yields.items[k]);
}

static void build_stretches(KpRewriter *r, Stretcher *s, KpRef stop, KpRef *values)
{
    KpBuilder *b = r->b;
    bool is_one = s->loop->flags & KP_FLAG_BRIEF;
    KpLoop stretches = is_one ? (KpLoop){0} : open_loop(r, s, 0, values);
    KpRef start = values[s->count.counter],
          left = kp_cast(b, KP_U32, kp_op(b, KP_SUB, stop, start));
    KpRef end =
        is_one ? stop
               : kp_op(b, KP_ADD, start, kp_cast(b, KP_I32, kp_op_int(b, KP_MIN, left, STRETCH)));
    KpLoop trips = open_loop(r, s, KP_FLAG_BRIEF, values);
    KpRef counter = values[s->count.counter];
    build_walks(r, s, counter, false);
    for (s->trip = 0; s->trip < (s->walks.count ? TRIPS : 1); s->trip++)
        build_trip(r, s, values);
    s->trip = -1;
    build_walks(r, s, counter, true);
    close_loop(r, s, &trips, end, values);
    if (!is_one)
        close_loop(r, s, &stretches, stop, values);
}

/* The loop as it was, from where `values` have got to. */
static void build_rest(KpRewriter *r, const Stretcher *s, KpRef stop, KpRef *values)
{
    KpLoop rest = open_loop(r, s, 0, values);
    build_trip(r, s, values);
    close_loop(r, s, &rest, stop, values);
}

static bool is_worth_copying(KpRewriter *r, Stretcher *s, const KpInst *loop)
{
    const KpRegion *body = loop->regions;
    if (kp_inst(r->from, body->again)->op != KP_LT ||
        s->lanes.shapes[body->again].kind != KP_UNIFORM ||
        kp_region_cost(r->from, body) > MOST_COST || !kp_find_count(r->from, loop, &s->count))
        return false;
    s->loop = loop;
    s->accesses.count = s->foreseen.count = s->walks.count = 0;
    s->is_unfit = false;
    memset(s->is_inside, 0, r->from->insts.count);
    for (uint32_t k = 0; k < body->params.count; k++)
        s->is_inside[body->params.items[k]] = true;
    kp_walk(r->from, body, survey, s);
    KP_EACH_INST (ref, body)
        if (r->live[ref] && kp_is_access(kp_inst(r->from, ref)->op) &&
            is_walk(s, kp_inst(r->from, ref)))
            KP_PUSH(r->b->arena, s->walks, (Walk){.ref = ref});
    for (uint32_t k = 0; k < s->accesses.count; k++)
        if (is_foreseeable(s, kp_inst(r->from, s->accesses.items[k])))
            KP_PUSH(r->b->arena, s->foreseen, s->accesses.items[k]);
    bool gains =
        s->walks.count || kp_region_cost(r->from, body) <= s->foreseen.count * MOST_COST_PER_CHECK;
    return gains && !s->is_unfit && s->accesses.count <= MOST_ACCESSES;
}

static bool stretch(KpRewriter *r, Stretcher *s, KpRef ref, const KpInst *loop)
{
    KpBuilder *b = r->b;
    KpRef licence =
        s->loop_count < MOST_LOOPS && is_worth_copying(r, s, loop) ? find_licence(r, s) : 0;
    if (!licence)
        return false;
    s->loop_count++;
    KpRemarks *remarks = s->lanes.pass->c->remarks;
    if (s->walks.count)
        kp_remark(remarks, loop->span, "loop", "unrolled", TRIPS);
    KpRef *values = KP_NEW(b->arena, KpRef, loop->arg_count);
    for (uint32_t k = 0; k < loop->arg_count; k++) {
        KpRef param = loop->regions->params.items[k];
        values[k] = r->live[param] ? kp_mapped(r, loop->args[k])
                                   : kp_undef(b, kp_inst(r->from, param)->type);
    }
    KpRef start = values[s->count.counter], stop = kp_mapped(r, s->count.stop);
    KpRef trips = kp_op(b, KP_SUB, kp_cast(b, KP_I64, stop), kp_cast(b, KP_I64, start));
    trips = kp_op_int(b, KP_AND, trips, s->walks.count ? -TRIPS : -1);
    KpRef runs = kp_op(b, KP_AND, licence, kp_op(b, KP_LT, kp_int(b, KP_I64, 0), trips));
    for (uint32_t k = 0; k < s->foreseen.count; k++) {
        const KpInst *access = kp_inst(r->from, s->foreseen.items[k]);
        runs = kp_op(b, KP_AND, runs, stays_in_range(r, s, access, start, trips));
        kp_remark(remarks, access->span, "check", "hoisted", KP_FAULT_INDEX);
    }
    KpRef middle = s->walks.count ? kp_op(b, KP_ADD, start, kp_cast(b, KP_I32, trips)) : stop;
    KpRef *before = kp_copy(b->arena, values, loop->arg_count * sizeof(KpRef));
    KpBranch branch = kp_if_open(b, runs, 0);
    build_stretches(r, s, middle, values);
    if (s->walks.count) {
        kp_if_close(b, &branch, values, before, loop->arg_count, values);
        memcpy(before, values, loop->arg_count * sizeof(KpRef));
        branch = kp_if_open(
            b, kp_op(b, KP_OR, kp_op(b, KP_NOT, runs), kp_op(b, KP_NE, middle, stop)), 0);
        build_rest(r, s, stop, values);
    } else {
        kp_if_else(b, &branch);
        build_rest(r, s, stop, before);
    }
    kp_if_close(b, &branch, values, before, loop->arg_count, values);
    for (uint32_t k = 0; k < loop->arg_count; k++)
        r->map[kp_result(ref, k)] = values[k];
    return true;
}

static bool rewrite(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    Stretcher *s = r->context;
    if (inst->op == KP_LOOP)
        return r->from == s->lanes.from && stretch(r, s, ref, inst);
    if (s->trip < 0 || !kp_is_access(inst->op))
        return false;
    Walk *walk = walk_of(s, ref);
    if (!walk) {
        KpInst access = kp_mapped_inst(r, inst);
        access.flags = flags_of(s, ref);
        r->map[ref] = kp_build(r->b, access);
    } else if (inst->op == KP_LOAD) {
        r->map[ref] = walk->values[s->trip];
    } else {
        walk->values[s->trip] = kp_mapped(r, inst->args[inst->arg_count - 1]);
    }
    return true;
}

void kp_pass_stretches(KpCompile *c)
{
    if (!c->plan.has_loops || c->device || c->variant != KP_VARIANT_DENSE)
        return;
    KpLanesPass pass = {.c = c, .width = c->plan.width};
    Stretcher s = {
        .lanes = {.pass = &pass, .from = kp_kernel(c), .shapes = kp_kernel_shapes(&pass, NULL)},
        .is_inside = KP_NEW(c->arena, bool, kp_kernel(c)->insts.count),
        .trip = -1};
    kp_rewrite_all(c, rewrite, NULL, &s);
}
