/* plan.c: decide what all variants of a kernel share, and the runtime needs to know.
 * In:    simplified scalar IR.
 * Out:   c->plan and c->waits; IR untouched. */
#include "passes/effects.h"
#include "passes/width.h"

#include <math.h>

enum {
    MAX_COST = 1 << 24,
    MAX_STACK_BYTES = 1 << 20, /* of all the lanes: an eighth of a usual stack */
};

typedef struct Totals {
    unsigned *costs; /* by function, with its callees */
    unsigned cost, rank;
    bool has_loops;
    double *stacks; /* by function: the bytes of its local arrays, with its hungriest callee's */
    double local_bytes, callee_bytes;
    uint32_t local_span; /* of the last local array */
} Totals;

static double local_bytes(const KpFunction *function, const KpInst *local)
{
    double bytes = kp_element_bytes(local->type);
    for (uint32_t axis = 0; axis < local->arg_count; axis++)
        bytes *= (double)kp_inst(function, local->args[axis])->constant.u;
    return fmax(bytes, 1);
}

static void add_inst(void *context, const KpFunction *function, KpRef ref)
{
    Totals *totals = context;
    const KpInst *inst = kp_inst(function, ref);
    totals->cost += inst->op == KP_CALL ? totals->costs[inst->immediate] : kp_ops[inst->op].cost;
    if (totals->cost > MAX_COST)
        totals->cost = MAX_COST;
    totals->has_loops |= inst->op == KP_LOOP;
    if (inst->op == KP_CALL)
        totals->callee_bytes = fmax(totals->callee_bytes, totals->stacks[inst->immediate]);
    if (inst->op == KP_LOCAL) {
        totals->local_bytes += local_bytes(function, inst);
        totals->local_span = inst->span;
    }
    if (inst->op == KP_TID && inst->immediate >= totals->rank)
        totals->rank = inst->immediate + 1;
}

static void fit_locals(KpCompile *c, const Totals *totals)
{
    double bytes = totals->stacks[c->functions.count - 1];
    if (bytes > KP_MAX_LOCAL_BYTES)
        kp_fail(c->arena, KP_ERROR_COMPILE, kp_program_position(c->program, totals->local_span),
                "a thread's local arrays and large values take %.0f bytes, and the limit is %d; "
                "keep them in an array that is passed to the kernel",
                bytes, KP_MAX_LOCAL_BYTES);
    while (c->plan.width * bytes > MAX_STACK_BYTES)
        c->plan.width /= 2;
    c->plan.stack_bytes = c->plan.width * (unsigned)bytes;
}

static void check_argument_bytes(const KpCompile *c)
{
    const KpFunction *kernel = kp_kernel(c);
    size_t bytes = 0;
    for (uint32_t k = 0; k < kernel->body.params.count; k++)
        bytes += kp_argument_bytes(kp_inst(kernel, kernel->body.params.items[k])->type);
    if (bytes > KP_MAX_ARGUMENT_BYTES)
        kp_fail(c->arena, KP_ERROR_COMPILE, NULL,
                "a kernel's arguments may take at most %d bytes, not %zu; pass the large ones in "
                "arrays",
                KP_MAX_ARGUMENT_BYTES, bytes);
}

void kp_pass_plan(KpCompile *c)
{
    Totals totals = {.costs = KP_NEW(c->arena, unsigned, c->functions.count),
                     .stacks = KP_NEW(c->arena, double, c->functions.count)};
    totals.rank = c->program ? c->program->rank : 0;
    for (uint32_t index = 0; index < c->functions.count; index++) {
        const KpFunction *function = c->functions.items[index];
        totals.cost = 1;
        totals.local_bytes = totals.callee_bytes = 0;
        if (function)
            kp_walk(function, &function->body, add_inst, &totals);
        totals.costs[index] = totals.cost;
        totals.stacks[index] = totals.local_bytes + totals.callee_bytes;
    }
    KpPlan *plan = &c->plan;
    plan->rank = totals.rank;
    plan->cost = totals.cost;
    plan->has_loops = totals.has_loops;
    plan->parameter_count = kp_kernel(c)->body.params.count;
    if (plan->parameter_count > KP_MAX_PARAMETERS)
        kp_fail(c->arena, KP_ERROR_COMPILE, NULL, "a kernel may have at most %d parameters",
                KP_MAX_PARAMETERS);
    check_argument_bytes(c);
    /* A derivative waits only if its origin does. The atomics of its log may look as if it did, and
     * without lanes a recording would round unlike its replay. */
    c->waits = (!c->program || !c->program->origin || c->program->lacks_lanes) && kp_may_wait(c);
    KpWidth width = kp_choose_width(c);
    plan->width = width.lanes;
    plan->is_ragged = width.is_ragged;
    fit_locals(c, &totals);
    if (plan->width < width.lanes)
        width = (KpWidth){plan->width, "locals", .span = totals.local_span};
    kp_remark(c->remarks, width.span, "width", width.reason, width.lanes);
    plan->folding = kp_choose_folding(c);
    kp_find_uses(c, plan->rank, plan->uses);
    kp_find_suspects(c);
    if (c->options->deterministic)
        kp_plan_sums(c);
    /* A deferred update could come after the release of the lock that guards it. And a GPU's own
     * atomics are fast unless they meet. */
    for (unsigned k = 0; k < plan->parameter_count; k++)
        if (c->waits || (c->device && plan->uses[k].sharing != KP_SHARING_REGISTER))
            plan->uses[k].sharing = KP_SHARING_NONE;
}
