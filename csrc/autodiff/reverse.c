/* reverse.c: build the adjoint of a flat function, as needs.c has planned it. */
#include "autodiff/reverse.h"

#include "autodiff/partial.h"

/* Whether replaying the branch would only give results to the arm that it ends, whose adjoint has
 * no use for them. In a chain of `elif`s, each arm would otherwise replay all that come after it.
 */
static bool is_idle_tail(const KpReverser *r, KpRef ref)
{
    const KpStudy *s = r->s;
    const KpInst *owner = kp_inst(s->function, s->parent[ref]);
    bool is_idle = false;
    for (int arm = 0; owner->op == KP_IF && arm < 2; arm++) {
        const KpRefs *insts = &owner->regions[arm].insts;
        is_idle |= insts->count && insts->items[insts->count - 1] == ref;
    }
    for (uint32_t at = s->position[ref]; is_idle && at < s->end[ref]; at++) {
        KpRef inner = s->order.items[at];
        KpOp op = kp_inst(s->function, inner)->op;
        is_idle = !r->n->logged[inner] && !r->n->restored[inner] &&
                  (!r->n->needed[inner] || kp_is_pure(op) || op == KP_LOAD || op == KP_IF ||
                   op == KP_LOOP);
    }
    return is_idle;
}

static bool replay_inst(KpRewriter *replay, KpRef ref, const KpInst *inst)
{
    KpReverser *r = replay->context;
    const KpNeeds *n = r->n;
    bool is_reversed_next = n->works[ref] && r->s->parent[ref] == r->owner;
    if (n->logged[ref]) {
        if (n->restored[ref] && r->is_first)
            kp_copy_inst(replay, ref);
        KpRefs values = kp_logged_values(n, ref);
        for (uint32_t k = 0; k < values.count; k++)
            replay->map[values.items[k]] = kp_log_read(r->b, r->log, values.items[k]);
        return true;
    }
    if (n->restored[ref])
        return !r->is_first;
    if (kp_is_taken_on_trust(inst)) {
        replay->map[ref] = kp_mapped(replay, inst->args[1]);
        return true;
    }
    if (is_reversed_next && kp_region_count(inst))
        r->places[ref] = kp_log_tell(r->b, r->log);
    if (is_reversed_next && inst->op == KP_IF)
        return is_idle_tail(r, ref);
    if (!is_reversed_next || inst->op != KP_LOOP || kp_is_sum(n, ref))
        return false;
    kp_sweep_loop(r, ref);
    return true;
}

void kp_replay_region(KpReverser *r, const KpRegion *region, KpRef owner)
{
    KpRef outer = r->owner;
    r->owner = owner;
    kp_rewrite_region(&r->replay, region);
    r->owner = outer;
}

static void reverse_pure(KpReverser *r, KpRef ref, const KpInst *inst)
{
    KpBuilder *b = r->b;
    KpAdjoint adjoint = kp_adjoint_of(r, ref);
    KpRef values[4];
    for (uint32_t k = 0; k <= inst->arg_count; k++) {
        KpRef old = k < inst->arg_count ? inst->args[k] : ref;
        values[k] = r->n->needed[old] ? kp_mapped(&r->replay, old)
                                      : kp_undef(b, kp_inst(r->s->function, old)->type);
    }
    KpInst mapped = *inst;
    mapped.args = values;
    for (uint32_t k = 0; adjoint.value && k < inst->arg_count; k++) {
        if (!r->s->active[inst->args[k]] || !kp_has_partial(inst, k))
            continue;
        KpPartial partial = kp_partial(b, &mapped, values[inst->arg_count], k);
        KpRef gate = kp_op(b, KP_AND, adjoint.gate, partial.gate);
        bool stays_clean = gate == adjoint.gate && kp_built(b, partial.factor)->op == KP_CONST;
        kp_accumulate(r, inst->args[k],
                      (KpAdjoint){kp_op(b, KP_MUL, adjoint.value, partial.factor), gate,
                                  adjoint.is_clean && stays_clean});
    }
}

static KpValueAdjoints reverse_arm(KpReverser *r, KpRef ref, const KpRegion *arm,
                                   const KpAdjoint *results)
{
    KpGathering gathering = kp_gathering_open(r);
    kp_log_seek(r->b, r->log, r->places[ref]);
    kp_replay_region(r, arm, ref);
    for (uint32_t k = 0; k < arm->yields.count; k++)
        kp_accumulate(r, arm->yields.items[k], results[k]);
    kp_reverse_region(r, arm);
    KpValueAdjoints outer = kp_gathering_close(r, gathering, ref);
    for (KpValueAdjoint *item = outer.items; item < outer.items + outer.count; item++)
        item->adjoint = kp_filled_adjoint(r, item->adjoint, item->ref);
    return outer;
}

KpAdjoint *kp_result_adjoints(KpReverser *r, KpRef ref)
{
    const KpInst *inst = kp_inst(r->s->function, ref);
    KpAdjoint *results = KP_NEW(r->b->arena, KpAdjoint, inst->result_count);
    for (uint32_t k = 0; k < inst->result_count; k++)
        results[k] = kp_adjoint_of(r, kp_result(ref, k));
    return results;
}

static void reverse_if(KpReverser *r, KpRef ref, const KpInst *inst)
{
    KpBuilder *b = r->b;
    const KpAdjoint *results = kp_result_adjoints(r, ref);
    KpBranch branch = kp_if_open(b, kp_mapped(&r->replay, inst->args[0]), (uint16_t)inst->flags);
    KpValueAdjoints arms[2] = {reverse_arm(r, ref, &inst->regions[0], results)};
    kp_if_else(b, &branch);
    arms[1] = reverse_arm(r, ref, &inst->regions[1], results);

    KpRefs refs = {0}, yields[2] = {{0}, {0}};
    for (int arm = 0; arm < 2; arm++) {
        for (const KpValueAdjoint *item = arms[arm].items; item < arms[arm].items + arms[arm].count;
             item++) {
            size_t at = arm ? 0 : refs.count;
            while (at < refs.count && refs.items[at] != item->ref)
                at++;
            KpAdjoint none = kp_filled_adjoint(r, (KpAdjoint){0}, item->ref);
            for (int side = 0; at == refs.count && side < 2; side++) {
                KP_PUSH(b->arena, yields[side], none.value);
                KP_PUSH(b->arena, yields[side], none.gate);
            }
            if (at == refs.count)
                KP_PUSH(b->arena, refs, item->ref);
            yields[arm].items[2 * at] = item->adjoint.value;
            yields[arm].items[2 * at + 1] = item->adjoint.gate;
        }
    }
    KpRef *merged = yields[0].items;
    kp_if_close(b, &branch, merged, yields[1].items, yields[0].count, merged);
    for (size_t at = 0; at < refs.count; at++)
        kp_accumulate(r, refs.items[at], (KpAdjoint){merged[2 * at], merged[2 * at + 1], true});
}

static KpType type_of(const KpReverser *r, KpRef ref)
{
    return kp_inst(r->s->function, ref)->type;
}

/* The user's rule, unless no result was used and it has no shadows to work on. */
static void call_gradient_rule(KpReverser *r, KpRef ref, const KpInst *inst)
{
    KpBuilder *b = r->b;
    uint32_t count = kp_marked_count(inst);
    const KpAdjoint *results = kp_result_adjoints(r, ref);
    KpRefs args = {0};
    KpRef gate = kp_bool(b, false);
    for (uint32_t k = 0; k < inst->arg_count; k++) {
        KP_PUSH(b->arena, args,
                k < count ? kp_mapped(&r->replay, inst->args[k])
                          : kp_adjoint_value(b, results[k - count], type_of(r, inst->args[k])));
        if (k >= count && results[k - count].value)
            gate = kp_op(b, KP_OR, gate, results[k - count].gate);
    }
    for (uint32_t k = 0; k < count; k++) {
        KpRef shadow = r->n->shadows[inst->args[k]];
        if (shadow && kp_family(r->s, inst->args[k])->is_foreign)
            kp_cannot_derive(r->s->d, inst,
                             "a func_grad cannot be given the gradient of an array "
                             "inside an array of structs");
        if (kp_rank_of(type_of(r, inst->args[k])))
            KP_PUSH(b->arena, args, shadow ? kp_mapped(&r->replay, shadow) : args.items[k]);
        if (shadow && (kp_family(r->s, inst->args[k])->uses & ~KP_USE_LOAD || !inst->result_count))
            gate = kp_bool(b, true);
    }
    const KpFunction *rule = kp_rule_of(r->s->d, inst, KP_RULE_GRADIENT);
    uint32_t index = r->s->d->functions->items[inst->immediate]->rules[KP_RULE_GRADIENT] - 1;
    KpRef *zeros = KP_NEW(b->arena, KpRef, rule->body.yields.count);
    for (uint32_t k = 0; k < rule->body.yields.count; k++)
        zeros[k] = kp_int(b, kp_inst(rule, rule->body.yields.items[k])->type, 0);
    KpBranch branch = kp_if_open(b, gate, 0);
    KpRef *gradients = kp_call(b, index, rule, args.items);
    kp_if_close(b, &branch, gradients, zeros, rule->body.yields.count, gradients);
    for (uint32_t k = 0; k < count; k++)
        if (!kp_rank_of(type_of(r, inst->args[k])))
            kp_accumulate(r, inst->args[k], (KpAdjoint){*gradients++, gate, true});
}

/* The rule is linear in its tangents, so its adjoint with respect to them is the function's. */
static void transpose_tangent_rule(KpReverser *r, KpRef ref, const KpInst *inst)
{
    KpBuilder *b = r->b;
    KpDeriver *d = r->s->d;
    uint32_t count = kp_marked_count(inst), total = inst->arg_count + count;
    KpRef *args = KP_NEW(b->arena, KpRef, total);
    bool *vary = KP_NEW(b->arena, bool, total);
    for (uint32_t k = 0; k < inst->arg_count; k++)
        args[k] = kp_mapped(&r->replay, k < count ? inst->args[k] : kp_result(ref, k - count));
    for (uint32_t k = 0; k < count; k++) {
        args[inst->arg_count + k] = kp_int(b, type_of(r, inst->args[k]), 0);
        vary[inst->arg_count + k] = r->s->active[inst->args[k]];
    }
    KpAdjoint *gradients = KP_NEW(b->arena, KpAdjoint, total);
    kp_reverse_function(d, b, kp_flatten_calls(d, kp_rule_of(d, inst, KP_RULE_TANGENT), false),
                        vary, args, kp_result_adjoints(r, ref), gradients);
    for (uint32_t k = 0; k < count; k++)
        kp_accumulate(r, inst->args[k], gradients[inst->arg_count + k]);
}

void kp_reverse_region(KpReverser *r, const KpRegion *region)
{
    for (uint32_t at = region->insts.count; at-- > 0;) {
        KpRef ref = region->insts.items[at];
        const KpInst *inst = kp_inst(r->s->function, ref);
        if (!r->n->works[ref])
            continue;
        r->b->span = inst->span;
        if (inst->op == KP_IF)
            reverse_if(r, ref, inst);
        else if (inst->op == KP_LOOP)
            kp_reverse_loop(r, ref);
        else if (kp_is_access(inst->op))
            kp_reverse_access(r, ref, inst);
        else if (inst->op != KP_CALL)
            reverse_pure(r, ref, inst);
        else if (kp_rule_of(r->s->d, inst, KP_RULE_GRADIENT))
            call_gradient_rule(r, ref, inst);
        else
            transpose_tangent_rule(r, ref, inst);
    }
}

/* The replay has nothing to report, and its loops have ended before, so any of it may be dropped.
 */
static const KpFunction *replayable(KpArena *arena, const KpFunction *function)
{
    KpFunction *copy = kp_editable(arena, function);
    for (KpInst *inst = copy->insts.items; inst < copy->insts.items + copy->insts.count; inst++) {
        inst->flags &= ~(KP_FLAG_CHECKED | KP_FLAG_AFTER | KP_FLAG_PASSIVE);
        inst->flags |= inst->op == KP_LOOP   ? KP_FLAG_FINITE
                       : inst->op == KP_LOAD ? KP_FLAG_REPEATED
                                             : 0;
    }
    return copy;
}

void kp_reverse(KpBuilder *b, const KpNeeds *needs, const KpLog *log, const KpRef *arguments,
                const KpAdjoint *adjoints, KpAdjoint *gradients)
{
    const KpStudy *s = needs->study;
    const KpRegion *body = &s->function->body;
    size_t count = s->function->insts.count;
    KpReverser r = {.b = b,
                    .s = s,
                    .n = needs,
                    .log = log,
                    .is_first = true,
                    .adjoints = KP_NEW(b->arena, KpAdjoint, count),
                    .levels = KP_NEW(b->arena, uint32_t, count),
                    .places = KP_NEW(b->arena, KpRef, count),
                    .stacks = KP_NEW(b->arena, struct KpStack *, count)};
    r.replay = kp_rewriter(b, replayable(b->arena, s->function), s->d->functions, replay_inst, &r);
    bool *live = KP_NEW(b->arena, bool, count);
    for (KpRef ref = 1; ref < count; ref++)
        live[ref] = needs->needed[ref] || needs->restored[ref];
    r.replay.live = live;
    for (uint32_t k = 0; k < body->params.count; k++)
        r.replay.map[body->params.items[k]] = arguments[k];
    kp_replay_region(&r, body, 0);
    r.is_first = false;
    KP_EACH_INST (ref, body) {
        KpRef shadow = needs->shadows[ref];
        if (kp_inst(s->function, ref)->op == KP_LOCAL && shadow && needs->needed[shadow])
            kp_clear_local(b, r.replay.map[shadow]);
    }
    for (uint32_t k = 0; adjoints && k < body->yields.count; k++)
        kp_accumulate(&r, body->yields.items[k], adjoints[k]);
    kp_reverse_region(&r, body);
    for (uint32_t k = 0; gradients && k < body->params.count; k++)
        gradients[k] = kp_adjoint_of(&r, body->params.items[k]);
}

/* By value, from those for the first `count` parameters. */
static bool *seeds_of(KpArena *arena, const KpFunction *function, const bool *vary, uint32_t count)
{
    bool *varies = KP_NEW(arena, bool, function->insts.count);
    for (uint32_t k = 0; k < count; k++)
        varies[function->body.params.items[k]] = vary[k];
    return varies;
}

KpStudy kp_study_parameters(KpDeriver *d, const KpFunction *function, const bool *vary)
{
    bool *varies = seeds_of(d->arena, function, vary, function->body.params.count);
    for (KpRef ref = 1; d->derivation->holds_gradients && ref < function->insts.count; ref++) {
        const KpInst *inst = kp_inst(function, ref);
        varies[ref] |= inst->op == KP_ARRAY && kp_inst(function, inst->args[0])->op == KP_FOREIGN;
    }
    return kp_study(d, function, varies);
}

KpNeeds kp_plan_reverse(KpDeriver *d, const KpFunction *flattened, const bool *vary,
                        KpDerivedUse *uses)
{
    KpStudy plain = kp_study_parameters(d, flattened, vary), *s = KP_NEW(d->arena, KpStudy, 1);
    kp_check_derivable(&plain, true);
    KpShadowed shadowed = kp_add_shadows(&plain, false, uses);
    bool *varies = seeds_of(d->arena, shadowed.function, vary, flattened->body.params.count);
    for (KpRef ref = 1; ref < shadowed.function->insts.count; ref++)
        if (kp_rank_of(kp_inst(shadowed.function, ref)->type))
            varies[ref] = shadowed.shadows[ref];
    *s = kp_study(d, shadowed.function, varies);
    return kp_find_needs(s, shadowed.shadows);
}

void kp_reverse_function(KpDeriver *d, KpBuilder *b, const KpFunction *flattened, const bool *vary,
                         const KpRef *arguments, const KpAdjoint *adjoints, KpAdjoint *gradients)
{
    static const KpDerivation by_itself = {.kind = KP_DERIVE_ADJOINT};
    KpDeriver inner = *d;
    inner.derivation = &by_itself;
    KpNeeds needs = kp_plan_reverse(&inner, flattened, vary, NULL);
    if (needs.first_logged)
        kp_cannot_derive(d, kp_inst(needs.study->function, needs.first_logged),
                         "this reads an array that `%s` also changes, so its gradient can only be "
                         "taken with a tape",
                         flattened->name);
    kp_reverse(b, &needs, NULL, arguments, adjoints, gradients);
}
