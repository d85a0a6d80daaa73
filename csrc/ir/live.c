/* Liveness, found backwards from effects. Each value is followed once, however loops feed it. */
#include "ir/ir.h"

typedef struct Marker {
    const KpFunction *function;
    bool *live;
    /* By value: the if or loop that an instruction lies in, or the result that a loop's parameter
     * goes with. */
    KpRef *owners;
    KpRef *pending;
    uint32_t pending_count;
} Marker;

static void mark(Marker *m, KpRef ref)
{
    if (ref && !m->live[ref]) {
        m->live[ref] = true;
        m->pending[m->pending_count++] = ref;
    }
}

static bool has_effect(const KpInst *inst)
{
    if (kp_region_count(inst))
        return inst->op == KP_LOOP && !(inst->flags & KP_FLAG_FINITE);
    /* An unused WHERE still says that its arms' loads may not fault. */
    return (kp_ops[inst->op].traits & (KP_WRITES | KP_FAULTS | KP_CONTROL) &&
            !(inst->flags & KP_FLAG_REPEATED)) ||
           inst->flags & KP_FLAG_CHECKED || inst->op == KP_WHERE;
}

static void mark_effects(Marker *m, const KpRegion *region, KpRef owner)
{
    for (uint32_t k = 0; owner && k < region->params.count; k++)
        m->owners[region->params.items[k]] = kp_result(owner, k);
    KP_EACH_INST (ref, region) {
        const KpInst *inst = kp_inst(m->function, ref);
        m->owners[ref] = owner;
        if (has_effect(inst))
            mark(m, ref);
        for (unsigned k = 0; k < kp_region_count(inst); k++)
            mark_effects(m, &inst->regions[k], ref);
    }
}

static void mark_yields(Marker *m, KpRef result, bool is_carried)
{
    uint32_t index = kp_inst(m->function, result)->immediate;
    const KpInst *control = kp_inst(m->function, result - 1 - index);
    mark(m, result - 1 - index);
    for (unsigned k = 0; k < kp_region_count(control); k++)
        mark(m, control->regions[k].yields.items[index]);
    if (is_carried)
        mark(m, control->args[index]);
}

static void mark_needs(Marker *m, KpRef ref)
{
    const KpInst *inst = kp_inst(m->function, ref);
    if (inst->op == KP_RESULT)
        mark_yields(m, ref, false);
    else if (inst->op == KP_PARAM && m->owners[ref])
        mark_yields(m, m->owners[ref], true);
    else
        mark(m, m->owners[ref]);
    if (inst->op == KP_LOOP)
        mark(m, inst->regions->again);
    for (uint32_t k = 0; inst->op != KP_LOOP && k < inst->arg_count; k++)
        mark(m, inst->args[k]);
}

bool *kp_find_live(KpArena *arena, const KpFunction *function)
{
    uint32_t count = function->insts.count;
    Marker m = {function, KP_NEW(arena, bool, count), KP_NEW(arena, KpRef, count),
                KP_NEW(arena, KpRef, count), 0};
    for (uint32_t k = 0; k < function->body.yields.count; k++)
        mark(&m, function->body.yields.items[k]);
    mark_effects(&m, &function->body, 0);
    while (m.pending_count)
        mark_needs(&m, m.pending[--m.pending_count]);
    return m.live;
}

static void count_yields(uint32_t *uses, const bool *live, const KpRegion *region)
{
    uses[region->again]++;
    for (uint32_t k = 0; k < region->yields.count; k++)
        uses[region->yields.items[k]] += live[region->yields.items[k]];
}

uint32_t *kp_count_uses(KpArena *arena, const KpFunction *function, const bool *live)
{
    uint32_t *uses = KP_NEW(arena, uint32_t, function->insts.count);
    count_yields(uses, live, &function->body);
    for (KpRef ref = 1; ref < function->insts.count; ref++) {
        const KpInst *inst = kp_inst(function, ref);
        for (uint32_t k = 0; live[ref] && k < inst->arg_count; k++)
            uses[inst->args[k]]++;
        for (unsigned k = 0; live[ref] && k < kp_region_count(inst); k++)
            count_yields(uses, live, &inst->regions[k]);
    }
    return uses;
}
