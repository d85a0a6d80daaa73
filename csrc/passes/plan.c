/* plan.c: decide what all variants of a kernel share, and the runtime needs to know.
 * In:    simplified scalar IR.
 * Out:   c->plan and c->waits; IR untouched. */
#include "passes/effects.h"

enum {
    MAX_COST = 1 << 24,
    /* Up to here, a kernel's values fit the registers twice over. */
    DOUBLED_WIDTH_COST = 120,
};

typedef struct Totals {
    unsigned *costs; /* by function, with its callees */
    unsigned cost, rank;
    bool has_loops;
} Totals;

static void add_inst(void *context, const KpFunction *function, KpRef ref)
{
    Totals *totals = context;
    const KpInst *inst = kp_inst(function, ref);
    totals->cost += inst->op == KP_CALL ? totals->costs[inst->immediate] : kp_ops[inst->op].cost;
    if (totals->cost > MAX_COST)
        totals->cost = MAX_COST;
    totals->has_loops |= inst->op == KP_LOOP;
    if (inst->op == KP_TID && inst->immediate >= totals->rank)
        totals->rank = inst->immediate + 1;
}

/* A second register per value hides the latency of a loop or a sum, and halves the scalar work. It
 * also doubles what the edges of each row cost. */
static unsigned choose_width(const KpCompile *c)
{
    unsigned native = c->target->vector_bytes / 4;
    if (c->waits || c->device)
        return 1;
    if (c->options->simd_width)
        return (unsigned)c->options->simd_width;
    bool gains = c->plan.has_loops || (c->plan.rank <= 1 && native <= 8);
    return gains && c->plan.cost <= DOUBLED_WIDTH_COST ? 2 * native : native;
}

void kp_pass_plan(KpCompile *c)
{
    Totals totals = {.costs = KP_NEW(c->arena, unsigned, c->functions.count)};
    totals.rank = c->program ? c->program->rank : 0;
    for (uint32_t index = 0; index < c->functions.count; index++) {
        const KpFunction *function = c->functions.items[index];
        totals.cost = 1;
        if (function)
            kp_walk(function, &function->body, add_inst, &totals);
        totals.costs[index] = totals.cost;
    }
    KpPlan *plan = &c->plan;
    plan->rank = totals.rank;
    plan->cost = totals.cost;
    plan->has_loops = totals.has_loops;
    plan->parameter_count = kp_kernel(c)->body.params.count;
    if (plan->parameter_count > KP_MAX_PARAMETERS)
        kp_fail(c->arena, KP_ERROR_COMPILE, NULL, "a kernel may have at most %d parameters",
                KP_MAX_PARAMETERS);
    c->waits = kp_may_wait(c);
    plan->width = choose_width(c);
    kp_find_uses(c, plan->rank, plan->uses);
    /* A deferred update could come after the release of the lock that guards it. And a GPU's own
     * atomics are fast unless they meet. */
    for (unsigned k = 0; k < plan->parameter_count; k++)
        if (c->waits || (c->device && plan->uses[k].sharing != KP_SHARING_REGISTER))
            plan->uses[k].sharing = KP_SHARING_NONE;
}
