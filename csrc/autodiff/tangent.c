/* tangent.c: forward mode. Each active float gets a tangent, and each array that varies a shadow,
 * which goes through the same views, branches and loops. Reverse mode takes only the shadows. */
#include "autodiff/autodiff.h"
#include "autodiff/partial.h"

#include <stddef.h>

typedef struct Pusher {
    const KpStudy *s;
    bool has_tangents;
    KpRef *duals;  /* by old value; 0 for a tangent of zero */
    KpRef *finals; /* by old parameter: what the launch will leave in it */
} Pusher;

static bool has_dual(const Pusher *p, KpRef ref)
{
    return kp_rank_of(kp_inst(p->s->function, ref)->type) ? kp_family(p->s, ref)->varies
                                                          : p->has_tangents && p->s->active[ref];
}

/* An empty array is its own shadow. */
static KpRef dual_of(KpRewriter *r, KpRef ref)
{
    const Pusher *p = r->context;
    KpType type = kp_inst(r->from, ref)->type;
    return p->duals[ref]      ? p->duals[ref]
           : kp_rank_of(type) ? kp_mapped(r, ref)
                              : kp_int(r->b, type, 0);
}

/* Across the edge of a region, a dual goes right after its value. */
static void push_pair(KpRewriter *r, KpRefs *pairs, KpRef ref, bool is_paired)
{
    KP_PUSH(r->b->arena, *pairs, kp_mapped(r, ref));
    if (is_paired)
        KP_PUSH(r->b->arena, *pairs, dual_of(r, ref));
}

static void take_pair(KpRewriter *r, const KpRef **pairs, KpRef ref, bool is_paired)
{
    r->map[ref] = *(*pairs)++;
    if (is_paired)
        ((Pusher *)r->context)->duals[ref] = *(*pairs)++;
}

static bool is_paired(const KpRewriter *r, KpRef ref, uint32_t index)
{
    const KpInst *inst = kp_inst(r->from, ref);
    return has_dual(r->context, kp_result(ref, index)) ||
           (inst->op == KP_LOOP && has_dual(r->context, inst->regions->params.items[index]));
}

static KpRefs push_region(KpRewriter *r, KpRef ref, const KpRegion *region)
{
    KpRefs yields = {0};
    kp_rewrite_region(r, region);
    for (uint32_t k = 0; k < region->yields.count; k++)
        push_pair(r, &yields, region->yields.items[k], is_paired(r, ref, k));
    return yields;
}

static void push_control(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    KpBuilder *b = r->b;
    KpRefs results = {0};
    if (inst->op == KP_IF) {
        KpBranch branch = kp_if_open(b, kp_mapped(r, inst->args[0]), (uint16_t)inst->flags);
        results = push_region(r, ref, &inst->regions[0]);
        kp_if_else(b, &branch);
        KpRefs second = push_region(r, ref, &inst->regions[1]);
        kp_if_close(b, &branch, results.items, second.items, results.count, results.items);
    } else {
        const KpRegion *body = inst->regions;
        KpRefs *starts = KP_NEW(b->arena, KpRefs, inst->arg_count);
        for (uint32_t k = 0; k < inst->arg_count; k++)
            push_pair(r, &starts[k], inst->args[k], is_paired(r, ref, k));
        KpLoop loop = kp_loop_open(b, inst->flags);
        for (uint32_t k = 0; k < inst->arg_count; k++) {
            uint16_t flags = (uint16_t)kp_inst(r->from, body->params.items[k])->flags;
            for (uint32_t part = 0; part < starts[k].count; part++)
                starts[k].items[part] = kp_loop_carry(b, &loop, starts[k].items[part], flags);
            take_pair(r, &(const KpRef *){starts[k].items}, body->params.items[k],
                      is_paired(r, ref, k));
        }
        results = push_region(r, ref, body);
        kp_loop_close(b, &loop, kp_mapped(r, body->again), results.items, results.items);
    }
    const KpRef *pairs = results.items;
    for (uint32_t k = 0; pairs && k < inst->result_count; k++)
        take_pair(r, &pairs, kp_result(ref, k), is_paired(r, ref, k));
}

/* A struct in memory has the address of an array's gradient beside that of its data. */
static KpRef stored_shadow(KpRewriter *r, const KpInst *array)
{
    KpBuilder *b = r->b;
    const KpInst *pointer = kp_inst(r->from, array->args[KP_FIELD_DATA]);
    const KpInst *source = pointer->op == KP_FOREIGN ? kp_inst(r->from, pointer->args[0]) : pointer;
    KpRef address = kp_int(b, KP_U64, 0);
    if ((source->op == KP_LOAD || source->op == KP_BUCKET) &&
        kp_holds_arrays(kp_element_of(kp_inst(r->from, source->args[0])->type))) {
        KpInst load = kp_mapped_inst(r, source);
        load.offset += offsetof(KpStoredArray, gradient);
        address = kp_build(b, load);
    }
    KpRef *fields = kp_mapped_all(r, array->args, array->arg_count);
    fields[KP_FIELD_DATA] =
        kp_build(b, (KpInst){.op = KP_FOREIGN, .type = KP_POINTER, KP_ARGS(address)});
    return kp_array(b, array->type, fields);
}

KpRef kp_has_shadow(const KpStudy *s, KpBuilder *b, KpRef array, KpRef shadow)
{
    if (!kp_family(s, array)->is_foreign)
        return kp_bool(b, true);
    /* A view of no shadow starts a little way from address zero, so the test is of the whole. */
    while (kp_built(b, shadow)->op == KP_VIEW || kp_built(b, shadow)->op == KP_SLICE ||
           kp_built(b, shadow)->op == KP_INSIDE)
        shadow = kp_built(b, shadow)->args[0];
    return kp_cast(b, KP_BOOL, kp_data_address(b, shadow));
}

static KpRef shadow_of_array(KpRewriter *r, const KpInst *inst)
{
    if (inst->op == KP_ARRAY)
        return stored_shadow(r, inst);
    KpInst copy = kp_mapped_inst(r, inst);
    copy.flags &= ~KP_FLAG_CHECKED;
    for (uint32_t k = 0; k < inst->arg_count; k++)
        if (kp_rank_of(kp_inst(r->from, inst->args[k])->type))
            ((KpRef *)copy.args)[k] = dual_of(r, inst->args[k]);
    return kp_build(r->b, copy);
}

static KpRef push_pure(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    const Pusher *p = r->context;
    KpBuilder *b = r->b;
    KpInst mapped = kp_mapped_inst(r, inst);
    KpRef sum = 0;
    for (uint32_t k = 0; k < inst->arg_count; k++) {
        if (!p->duals[inst->args[k]] || !kp_has_partial(inst, k))
            continue;
        KpPartial partial = kp_partial(b, &mapped, r->map[ref], k);
        KpType type = kp_type_of(b, partial.factor);
        KpRef term = kp_op(b, KP_MUL, kp_cast(b, type, p->duals[inst->args[k]]), partial.factor);
        term = kp_op(b, KP_SELECT, partial.gate, term, kp_int(b, type, 0));
        sum = sum ? kp_op(b, KP_ADD, sum, term) : term;
    }
    return sum ? kp_cast(b, inst->type, sum) : 0;
}

/* The tangent follows the value only if that is the one that stays. */
static KpRef push_bound(KpRewriter *r, KpRef ref, const KpInst *inst, KpInst access)
{
    const Pusher *p = r->context;
    KpBuilder *b = r->b;
    KpRef value = kp_mapped(r, inst->args[inst->arg_count - 1]), kept;
    KpInst load = access;
    load.op = KP_LOAD;
    load.immediate = 0;
    load.arg_count--;
    KpRef old = p->s->active[ref] ? kp_build(b, load) : 0;
    if (kp_family(p->s, inst->args[0])->is_anyones) {
        load.args = kp_copy(b->arena, load.args, load.arg_count * sizeof(KpRef));
        ((KpRef *)load.args)[0] = p->finals[inst->args[0]];
        kept = kp_build(b, load);
    } else {
        kept = kp_op(b, inst->immediate == KP_ATOMIC_MIN ? KP_MIN : KP_MAX, r->map[ref], value);
    }
    KpBranch wins = kp_if_open(b, kp_op(b, KP_EQ, kept, value), 0);
    access.op = KP_STORE;
    access.type = KP_VOID;
    access.immediate = 0;
    kp_build(b, access);
    kp_if_end(b, &wins, 0, 0);
    return old;
}

static KpRef push_access(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    KpInst access = kp_mapped_inst(r, inst);
    KpRef *args = (KpRef *)access.args, last = inst->arg_count - 1;
    args[0] = dual_of(r, inst->args[0]);
    if (inst->op != KP_LOAD)
        args[last] = dual_of(r, inst->args[last]);
    if (inst->op == KP_ATOMIC &&
        (inst->immediate == KP_ATOMIC_MIN || inst->immediate == KP_ATOMIC_MAX))
        return push_bound(r, ref, inst, access);
    return kp_build(r->b, access);
}

static void push_marker(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    Pusher *p = r->context;
    uint32_t count = kp_marked_count(inst);
    bool is_wanted = false;
    KpRef *args = KP_NEW(r->b->arena, KpRef, inst->arg_count + count);
    for (uint32_t k = 0; k < inst->result_count; k++) {
        KpRef result = kp_result(ref, k);
        args[count + k] = r->map[result];
        if (kp_rank_of(kp_inst(r->from, result)->type))
            p->duals[result] = p->duals[inst->args[count + k]];
        else
            is_wanted |= has_dual(p, result);
    }
    if (!is_wanted)
        return;
    for (uint32_t k = 0; k < count; k++) {
        args[k] = kp_mapped(r, inst->args[k]);
        args[inst->arg_count + k] = dual_of(r, inst->args[k]);
    }
    uint32_t rule = r->callees->items[inst->immediate]->rules[KP_RULE_TANGENT] - 1;
    const KpRef *tangents = kp_call(r->b, rule, r->callees->items[rule], args);
    for (uint32_t k = 0; k < inst->result_count; k++)
        if (has_dual(p, kp_result(ref, k)))
            p->duals[kp_result(ref, k)] = tangents[k];
}

static bool push(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    Pusher *p = r->context;
    if (kp_region_count(inst)) {
        push_control(r, ref, inst);
        return true;
    }
    kp_copy_inst(r, ref);
    if (inst->op == KP_CALL)
        push_marker(r, ref, inst);
    else if (kp_is_access(inst->op) && p->has_tangents && kp_moves_derivative(p->s, inst))
        p->duals[ref] = inst->op != KP_LOAD || p->s->active[ref] ? push_access(r, ref, inst) : 0;
    else if (has_dual(p, ref))
        p->duals[ref] = kp_rank_of(inst->type) ? shadow_of_array(r, inst) : push_pure(r, ref, inst);
    return true;
}

/* Threads race for these, so the winner is known only from a run that has been made already. */
static void add_finals(Pusher *p, KpBuilder *b, KpDerivedUse *uses)
{
    const KpStudy *s = p->s;
    for (uint32_t at = 1; at < s->order.count; at++) {
        const KpInst *inst = kp_inst(s->function, s->order.items[at]);
        if (inst->op != KP_ATOMIC || !kp_moves_derivative(s, inst) || !kp_wins_by_result(s, inst) ||
            !kp_family(s, inst->args[0])->is_anyones)
            continue;
        int parameter = kp_parameter_index(s->function, inst->args[0]);
        if (parameter < 0)
            kp_cannot_derive(s->d, inst,
                             "in forward mode, this atomic must index the kernel's argument "
                             "itself, and whole components of it");
        uses[parameter].needs_after = true;
    }
    const KpRefs *params = &s->function->body.params;
    for (uint32_t k = 0; k < params->count; k++)
        if (uses[k].needs_after)
            p->finals[params->items[k]] = kp_param(b, kp_inst(s->function, params->items[k])->type);
}

KpShadowed kp_add_shadows(const KpStudy *s, bool has_tangents, KpDerivedUse *uses)
{
    KpArena *arena = s->d->arena;
    const KpFunction *from = s->function;
    const KpRefs *params = &from->body.params;
    Pusher p = {s, has_tangents, KP_NEW(arena, KpRef, from->insts.count),
                KP_NEW(arena, KpRef, from->insts.count)};
    KpBuilder b;
    kp_builder_start(&b, arena, s->d->program, from->name);
    KpRewriter r = kp_rewriter(&b, from, s->d->functions, push, &p);
    for (uint32_t k = 0; k < params->count; k++)
        kp_param(&b, kp_inst(from, params->items[k])->type);
    for (uint32_t k = 0; uses && k < params->count; k++) {
        KpRef param = params->items[k];
        if ((uses[k].has_shadow = r.live[param] && kp_family(s, param)->varies))
            p.duals[param] = kp_param(&b, kp_inst(from, param)->type);
    }
    if (has_tangents && uses)
        add_finals(&p, &b, uses);
    KpRefs results = kp_rewrite_body(&r, b.root->region.params.items);
    KpShadowed shadowed = {kp_builder_finish(&b, results.items, results.count),
                           KP_NEW(arena, KpRef, b.function->insts.count)};
    for (KpRef ref = 1; ref < from->insts.count; ref++)
        if (r.map[ref] && p.duals[ref] && kp_rank_of(kp_inst(from, ref)->type))
            shadowed.shadows[r.map[ref]] = p.duals[ref];
    return shadowed;
}
