/* Widening values: arithmetic, checks and output. */
#include "passes/lanes/lanes.h"

KpLanes kp_lanes_start(KpLanesPass *pass, KpBuilder *b, const KpFunction *from,
                       const KpShape *shapes)
{
    KpLanes l = {.pass = pass, .b = b, .from = from, .shapes = shapes};
    l.live = kp_find_live(b->arena, from);
    l.use_counts = kp_count_uses(b->arena, from, l.live);
    l.values = KP_NEW(b->arena, KpLaneValue, from->insts.count);
    l.is_done = KP_NEW(b->arena, bool, from->insts.count);
    l.count = kp_int(b, KP_I64, pass->width);
    return l;
}

KpGuess kp_guess(KpLanes *l, KpRef ref)
{
    const KpInst *inst = kp_inst(l->from, ref);
    if (inst->op == KP_CONST || inst->op == KP_UNDEF)
        return (KpGuess){.base = kp_build(l->b, *inst)};
    return l->values[ref].guess;
}

void kp_set_value(KpLanes *l, KpRef ref, KpRef value)
{
    if (l->shapes[ref].kind == KP_VARYING)
        l->values[ref] = (KpLaneValue){.vector = kp_splat(l->b, value)};
    else
        l->values[ref] = (KpLaneValue){.guess = {.base = value, .stride = l->shapes[ref].stride}};
}

/* The vector routine serves uniform values too, so that a result never depends on how much the
 * compiler could prove. It is slow on infinities and NaNs, so inactive lanes get a harmless value.
 */
static KpRef build_libm(KpLanes *l, KpInst inst, KpRef *args, bool is_uniform)
{
    KpBuilder *b = l->b;
    for (uint32_t k = 0; k < inst.arg_count; k++)
        args[k] = kp_is_vector(kp_type_of(b, args[k]))
                      ? kp_where_active(l, args[k], kp_float(b, inst.type, 0.5))
                      : kp_splat(b, args[k]);
    KpRef result = kp_build_inferred(b, inst);
    return is_uniform ? kp_extract(b, result, kp_int(b, KP_I32, 0)) : result;
}

static KpRef build_pure(KpLanes *l, KpRef ref)
{
    KpInst inst = *kp_inst(l->from, ref);
    KpRef args[3] = {0};
    for (uint32_t k = 0; k < inst.arg_count; k++)
        args[k] = kp_widened(l, inst.args[k]);
    inst.args = args;
    if (kp_ops[inst.op].traits & KP_LIBM && l->pass->width > 1)
        return build_libm(l, inst, args, l->shapes[ref].kind == KP_UNIFORM);
    if (kp_ops[inst.op].operands <= KP_OPERANDS_CHOICE)
        return kp_build_inferred(l->b, inst);
    for (uint32_t k = 0; k < inst.arg_count; k++)
        inst.type |= kp_type_of(l->b, args[k]) & KP_TYPE_VECTOR;
    return kp_build(l->b, inst);
}

/* The vector of an index is built where it is needed, which is often only on a cold path. */
KpRef kp_widened(KpLanes *l, KpRef ref)
{
    KpBuilder *b = l->b;
    KpShape shape = l->shapes[ref];
    KpLaneValue *value = &l->values[ref];
    if (shape.kind == KP_UNIFORM)
        return kp_guess(l, ref).base;
    if (shape.kind == KP_LINEAR) {
        KpType type = kp_type_of(b, value->guess.base);
        KpRef steps = l->steps ? kp_cast(b, type, l->steps) : kp_lane_index(b, type);
        return kp_op(b, KP_ADD, value->guess.base, kp_op_int(b, KP_MUL, steps, shape.stride));
    }
    if (shape.kind == KP_NEARLY_LINEAR && !kp_is_visible(b, value->vector))
        value->vector = kp_splat(b, build_pure(l, ref));
    return value->vector;
}

void kp_widen_pure(KpLanes *l, KpRef ref)
{
    const KpInst *inst = kp_inst(l->from, ref);
    KpBuilder *b = l->b;
    KpShape shape = l->shapes[ref];
    if (l->steady && l->steady->values[ref].base) {
        KpGuess start = l->steady->values[ref];
        KpRef moved = kp_op_int(b, KP_MUL, l->steps_made, start.stride);
        kp_set_value(l, ref,
                     start.stride ? kp_op(b, KP_ADD, start.base, kp_cast(b, inst->type, moved))
                                  : start.base);
    } else if (inst->op == KP_TID) {
        KpRef tid = l->tids[inst->immediate];
        kp_set_value(l, ref, l->steps && shape.kind == KP_VARYING ? kp_last_tids(l) : tid);
        l->values[ref].guess.base = tid; /* lane 0's, which a contiguous access starts from */
    } else if (shape.kind == KP_VARYING || kp_is_float(inst->type)) {
        kp_set_value(l, ref, build_pure(l, ref));
    } else {
        KpGuess operands[3];
        for (uint32_t k = 0; k < inst->arg_count; k++)
            operands[k] = kp_guess(l, inst->args[k]);
        l->values[ref] = (KpLaneValue){.guess = kp_guess_op(b, inst, shape, operands)};
    }
}

/* `context` is an instruction whose operands have been widened. */
static KpRef build_for_lane(KpLanes *l, KpRef lane, const void *context)
{
    KpInst inst = *(const KpInst *)context;
    KpRef *args = KP_NEW(l->b->arena, KpRef, inst.arg_count);
    for (uint32_t k = 0; k < inst.arg_count; k++)
        args[k] = kp_extract(l->b, inst.args[k], lane);
    inst.args = args;
    return kp_build(l->b, inst);
}

static KpInst with_widened_operands(KpLanes *l, KpInst inst)
{
    KpRef *args = KP_NEW(l->b->arena, KpRef, inst.arg_count);
    for (uint32_t k = 0; k < inst.arg_count; k++)
        args[k] = kp_widened(l, inst.args[k]);
    inst.args = args;
    return inst;
}

static void widen_check(KpLanes *l, KpInst inst)
{
    KpRef lane, ok = kp_widened(l, inst.args[0]);
    l->last_check = kp_check_kind(l, ok);
    KpBranch failure = kp_failure_open(l, ok, &lane);
    KpRef *args = KP_NEW(l->b->arena, KpRef, inst.arg_count);
    args[0] = kp_int(l->b, KP_U32, inst.span);
    for (uint32_t k = 1; k < inst.arg_count; k++)
        args[k] = kp_widened(l, inst.args[k]);
    inst.op = KP_FAULT;
    inst.args = args;
    build_for_lane(l, lane, &inst);
    kp_if_end(l->b, &failure, 0, 0);
}

/* The lanes' memories lie end to end. If they are interleaved instead, only accesses use them, and
 * those start from the base. */
static void widen_stack(KpLanes *l, KpRef ref, KpInst inst)
{
    KpBuilder *b = l->b;
    uint32_t bytes = inst.immediate;
    inst.immediate *= l->pass->width;
    KpRef base = l->values[ref].guess.base = kp_build(b, inst);
    if (l->pass->width > 1)
        l->values[ref].vector =
            kp_offset(b, base, kp_op_int(b, KP_MUL, kp_lane_index(b, KP_I32), bytes), 1);
}

static KpRef least_active(KpLanes *l, KpRef value)
{
    KpBuilder *b = l->b;
    KpType type = kp_element_of(kp_type_of(b, value));
    if (!kp_is_vector(kp_type_of(b, value)))
        return value;
    value = kp_where_active(l, value, kp_const(b, type, kp_scalar_highest(type)));
    for (unsigned bit = l->pass->width / 2; bit; bit /= 2)
        value = kp_op(b, KP_MIN, value, kp_swap_lanes(b, value, bit));
    return kp_extract(b, value, kp_int(b, KP_I32, 0));
}

static void widen_inst(KpLanes *l, KpRef ref, const KpInst *inst)
{
    KpInst widened;
    switch (inst->op) {
    case KP_IF:
        kp_widen_if(l, ref);
        break;
    case KP_LOOP:
        kp_widen_loop(l, ref);
        break;
    case KP_CALL:
        kp_widen_call(l, ref);
        break;
    case KP_LOAD:
    case KP_STORE:
        kp_widen_transfer(l, ref);
        break;
    case KP_STACK:
        widen_stack(l, ref, *inst);
        break;
    case KP_ATOMIC:
        kp_widen_atomic(l, ref);
        break;
    case KP_LEAST:
        kp_set_value(l, ref, least_active(l, kp_widened(l, inst->args[0])));
        break;
    case KP_CHECK:
        if (!kp_is_proven(l, ref))
            widen_check(l, *inst);
        kp_remark_check(l, ref, l->last_check);
        break;
    case KP_WARN:
        widened = with_widened_operands(l, *inst);
        build_for_lane(l, kp_first_lane(l, l->mask), &widened);
        break;
    case KP_PRINT:
        widened = with_widened_operands(l, *inst);
        kp_each_lane(l, KP_VOID, false, build_for_lane, &widened);
        break;
    case KP_ARRAY: /* an access reads its fields */
        break;
    default:
        if (!kp_is_pure(inst->op) || kp_ops[inst->op].operands == KP_OPERANDS_FIELD)
            kp_fail(l->b->arena, KP_ERROR_INTERNAL, NULL, "`%s` reached the lanes pass",
                    kp_ops[inst->op].text);
        if (inst->op == KP_SELECT)
            kp_remark_on(l, ref, "branch", "blended", 0);
        kp_widen_pure(l, ref);
    }
}

void kp_widen_region(KpLanes *l, const KpRegion *region)
{
    for (uint32_t at = 0; at < region->insts.count; at++) {
        KpRef ref = region->insts.items[at];
        l->later = region->insts.items + at + 1;
        l->later_count = region->insts.count - at - 1;
        l->b->span = kp_inst(l->from, ref)->span;
        if (l->live[ref] && !l->is_done[ref])
            widen_inst(l, ref, kp_inst(l->from, ref));
    }
}
