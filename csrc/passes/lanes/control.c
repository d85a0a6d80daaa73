/* Widening branches, loops and calls. One whose condition is uniform stays as it is. One that
 * diverges runs under a mask, and is skipped when no lane needs it. */
#include "passes/lanes/lanes.h"

enum { MAX_TEST_DEPTH = 4 };

/* `ref` as the scalar or vector that a value of `shape` travels as. */
static KpRef pass_as(KpLanes *l, KpRef ref, KpShape shape)
{
    return shape.kind == KP_VARYING ? kp_splat(l->b, kp_widened(l, ref)) : kp_guess(l, ref).base;
}

/* Runs one arm of an `if`, and gives what it yields for the live results. */
static KpRefs widen_arm(KpLanes *l, KpRef ref, const KpRegion *arm)
{
    KpRefs yields = {KP_NEW(l->b->arena, KpRef, arm->yields.count), 0, arm->yields.count};
    kp_widen_region(l, arm);
    for (uint32_t k = 0; k < arm->yields.count; k++)
        if (l->live[kp_result(ref, k)])
            KP_PUSH(l->b->arena, yields,
                    pass_as(l, arm->yields.items[k], l->shapes[kp_result(ref, k)]));
    return yields;
}

static bool is_harmless(const KpLanes *l, const KpRegion *region)
{
    KP_EACH_INST (ref, region) {
        const KpInst *inst = kp_inst(l->from, ref);
        bool is_safe =
            inst->op == KP_IF
                ? is_harmless(l, &inst->regions[0]) && is_harmless(l, &inst->regions[1])
                : kp_is_pure(inst->op) ||
                      (inst->op != KP_STORE && inst->op != KP_ATOMIC && kp_is_proven(l, ref));
        if (!is_safe)
            return false;
    }
    return true;
}

/* Whether an arm is short, and harmless even when no lane is active. Then a test for that, which
 * would follow the data and so be mispredicted, costs more than it saves. */
static bool can_always_run(const KpLanes *l, const KpRegion *arm)
{
    return is_harmless(l, arm) && kp_region_cost(l->from, arm) <= KP_SPECULATED_COST;
}

static KpRefs widen_masked_arm(KpLanes *l, KpRef ref, const KpRegion *arm, KpRef condition,
                               bool is_cold)
{
    KpBuilder *b = l->b;
    if (can_always_run(l, arm))
        return widen_arm(l, ref, arm);
    KpRef outer = l->mask;
    l->mask = kp_active_where(l, condition);
    KpBranch needed = kp_if_open(b, kp_any(b, l->mask), is_cold ? KP_FLAG_UNLIKELY : 0);
    KpRefs yields = widen_arm(l, ref, arm);
    KpRef *unused = KP_NEW(b->arena, KpRef, yields.count);
    for (uint32_t k = 0; k < yields.count; k++)
        unused[k] = kp_undef(b, kp_type_of(b, yields.items[k]));
    kp_if_close(b, &needed, yields.items, unused, yields.count, yields.items);
    l->mask = outer;
    return yields;
}

void kp_widen_if(KpLanes *l, KpRef ref)
{
    KpBuilder *b = l->b;
    const KpInst *inst = kp_inst(l->from, ref);
    KpRef condition = kp_widened(l, inst->args[0]);
    bool diverges = l->shapes[inst->args[0]].kind != KP_UNIFORM;
    kp_remark_control(
        l, ref, diverges,
        diverges && l->pass->c->remarks &&
            !(can_always_run(l, inst->regions) && can_always_run(l, inst->regions + 1)));
    KpRefs first, second;
    if (diverges) {
        first =
            widen_masked_arm(l, ref, &inst->regions[0], condition, inst->flags & KP_FLAG_UNLIKELY);
        second = widen_masked_arm(l, ref, &inst->regions[1], kp_op(b, KP_NOT, condition),
                                  inst->flags & KP_FLAG_LIKELY);
    } else {
        KpBranch branch = kp_if_open(b, condition, inst->flags);
        first = widen_arm(l, ref, &inst->regions[0]);
        kp_if_else(b, &branch);
        second = widen_arm(l, ref, &inst->regions[1]);
        kp_if_close(b, &branch, first.items, second.items, first.count, first.items);
    }
    for (uint32_t k = 0, at = 0; k < inst->result_count; k++) {
        if (!l->live[kp_result(ref, k)])
            continue;
        KpRef value = first.items[at];
        if (diverges && kp_inst(l->from, inst->regions[0].yields.items[k])->op == KP_UNDEF)
            value = second.items[at];
        else if (diverges && kp_inst(l->from, inst->regions[1].yields.items[k])->op != KP_UNDEF)
            value = kp_op(b, KP_SELECT, condition, value, second.items[at]);
        kp_set_value(l, kp_result(ref, k), value);
        at++;
    }
}

static void note_loop(void *found, const KpFunction *function, KpRef ref)
{
    KpOp op = kp_inst(function, ref)->op;
    *(bool *)found |= op == KP_LOOP || op == KP_CALL;
}

static bool may_run_long(const KpFunction *function, const KpInst *loop)
{
    bool has_inner_loop = false;
    kp_walk(function, loop->regions, note_loop, &has_inner_loop);
    return has_inner_loop || !(loop->flags & KP_FLAG_BRIEF);
}

/* Adds each term of `a and b and ...` to terms[0] if it is uniform, else to terms[1]. */
static void split_test(KpLanes *l, KpRef test, KpRef terms[2], unsigned depth)
{
    const KpInst *inst = kp_inst(l->from, test);
    bool varies = l->shapes[test].kind != KP_UNIFORM;
    if (varies && inst->op == KP_AND && depth) {
        split_test(l, inst->args[0], terms, depth - 1);
        split_test(l, inst->args[1], terms, depth - 1);
    } else {
        terms[varies] = kp_op(l->b, KP_AND, terms[varies], kp_widened(l, test));
    }
}

/* When lanes leave at different times, the carried values are not blended: what an inactive lane
 * computes is never seen. Each result has its own carry instead, which keeps a lane's last value.
 */
void kp_widen_loop(KpLanes *l, KpRef ref)
{
    KpBuilder *b = l->b;
    const KpInst *inst = kp_inst(l->from, ref);
    const KpRegion *body = inst->regions;
    bool diverges = l->shapes[body->again].kind != KP_UNIFORM;
    kp_remark_control(l, ref, diverges, true);
    KpRefs carried = {0}, starts = {0}, next = {0};
    for (uint32_t k = 0; k < inst->arg_count; k++) {
        KpRef param = body->params.items[k];
        if (!l->live[param] && (diverges || !l->live[kp_result(ref, k)]))
            continue;
        KpType type = kp_inst(l->from, param)->type;
        KpRef unused = kp_undef(b, l->shapes[param].kind == KP_VARYING ? kp_vector_of(type) : type);
        KP_PUSH(b->arena, carried, k);
        KP_PUSH(b->arena, starts,
                l->live[param] ? pass_as(l, inst->args[k], l->shapes[param]) : unused);
    }
    KpRef outer = l->mask;
    KpLoop loop = kp_loop_open(b, inst->flags);
    for (uint32_t at = 0; at < carried.count; at++) {
        KpRef param = body->params.items[carried.items[at]];
        KpRef value = kp_loop_carry(b, &loop, starts.items[at], 0);
        kp_set_value(l, param, kp_label(b, value, kp_inst(l->from, param)->label));
    }
    if (diverges)
        l->mask =
            kp_loop_carry(b, &loop, outer ? outer : kp_int(b, kp_vector_of(KP_BOOL), true), 0);
    /* First, where the fewest values are live that its call would have to save. */
    if (l->pass->c->device ? !(inst->flags & KP_FLAG_FINITE) : may_run_long(l->from, inst))
        kp_build(b, (KpInst){.op = KP_POLL});
    l->loop_depth++;
    kp_widen_region(l, body);
    l->loop_depth--;

    for (uint32_t at = 0; at < carried.count; at++) {
        uint32_t k = carried.items[at];
        KP_PUSH(b->arena, next,
                pass_as(l, body->yields.items[k], l->shapes[body->params.items[k]]));
    }
    KpRef terms[2] = {kp_bool(b, true), l->mask};
    split_test(l, body->again, terms, MAX_TEST_DEPTH);
    uint32_t first_result = 0;
    if (diverges) {
        terms[0] = kp_op(b, KP_AND, terms[0], kp_any(b, terms[1]));
        KP_PUSH(b->arena, next, terms[1]);
        first_result = next.count;
        carried.count = 0;
    }
    for (uint32_t k = 0; diverges && k < inst->arg_count; k++) {
        if (!l->live[kp_result(ref, k)])
            continue;
        KpRef value = kp_splat(b, kp_widened(l, body->yields.items[k]));
        KpRef kept = kp_loop_carry(b, &loop, kp_undef(b, kp_type_of(b, value)), 0);
        KP_PUSH(b->arena, carried, k);
        KP_PUSH(b->arena, next, kp_where_active(l, value, kept));
    }
    kp_loop_close(b, &loop, terms[0], next.items, next.items);
    for (uint32_t at = 0; at < carried.count; at++)
        kp_set_value(l, kp_result(ref, carried.items[at]), next.items[first_result + at]);
    l->mask = outer;
}

/* A function takes the mask and the count of lanes after its own parameters. */
static void build_version(KpLanesPass *pass, KpVersion *version)
{
    const KpRegion *body = &version->from->body;
    KpBuilder b;
    kp_builder_start(&b, pass->c->arena, pass->c->program, version->from->name);
    KpLanes l = kp_lanes_start(pass, &b, version->from, version->shapes);
    for (uint32_t k = 0; k < body->params.count; k++) {
        KpRef param = body->params.items[k];
        KpType type = kp_inst(l.from, param)->type;
        kp_set_value(&l, param,
                     kp_param(&b, l.shapes[param].kind == KP_VARYING ? kp_vector_of(type) : type));
    }
    if (pass->width > 1) {
        l.mask = kp_param(&b, kp_vector_of(KP_BOOL));
        l.count = kp_param(&b, KP_I64);
    }
    kp_widen_region(&l, body);
    KpRef *results = KP_NEW(b.arena, KpRef, body->yields.count);
    for (uint32_t k = 0; k < body->yields.count; k++)
        results[k] =
            pass_as(&l, body->yields.items[k], kp_passed_shape(l.shapes[body->yields.items[k]]));
    version->is_built = true;
    version->index = pass->output.count;
    KP_PUSH(b.arena, pass->output, kp_builder_finish(&b, results, body->yields.count));
}

void kp_widen_call(KpLanes *l, KpRef ref)
{
    const KpInst *inst = kp_inst(l->from, ref);
    KpVersion *version = kp_version_for(l->pass, inst, l->shapes);
    kp_remark_on(l, ref, "call", "kept", 0);
    if (!version->is_built)
        build_version(l->pass, version);
    KpRef *args = KP_NEW(l->b->arena, KpRef, inst->arg_count + 2);
    for (uint32_t k = 0; k < inst->arg_count; k++)
        args[k] = pass_as(l, inst->args[k], version->shapes[version->from->body.params.items[k]]);
    args[inst->arg_count] = l->mask ? l->mask : kp_int(l->b, kp_vector_of(KP_BOOL), true);
    args[inst->arg_count + 1] = l->count;
    const KpRef *results =
        kp_call(l->b, version->index, l->pass->output.items[version->index], args);
    for (uint32_t k = 0; k < inst->result_count; k++)
        kp_set_value(l, kp_result(ref, k), results[k]);
}
