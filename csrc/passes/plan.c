/* plan.c: decide what all variants of a kernel share, and the runtime needs to know.
 * In:    simplified scalar IR.
 * Out:   c->plan and c->waits; IR untouched. */
#include "passes/effects.h"

#include <math.h>

enum {
    MAX_COST = 1 << 24,
    /* Up to here, a kernel's values fit the registers twice over. */
    DOUBLED_WIDTH_COST = 120,
    /* Each step through a tree waits for a load, so more lanes pay although they spill. */
    WALKING_WIDTH_COST = 500,
    MAX_STACK_BYTES = 1 << 20, /* of all the lanes: an eighth of a usual stack */
};

typedef struct Totals {
    unsigned *costs; /* by function, with its callees */
    unsigned cost, rank;
    bool has_loops, has_compounds, walks;
    unsigned chained_cost; /* of the loops that are chains */
    KpArena *arena;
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

/* Whether it is a `while` loop that loads the nodes of a structure. */
static bool is_walk(const KpFunction *function, const KpInst *loop)
{
    if (loop->op != KP_LOOP || loop->flags & KP_FLAG_FINITE)
        return false;
    KP_EACH_INST (ref, loop->regions) {
        const KpInst *inst = kp_inst(function, ref);
        if (inst->op == KP_LOAD && inst->offset &&
            kp_inst(function, inst->args[0])->flags & KP_FLAG_DENSE)
            return true;
    }
    return false;
}

/* The cost of the longest path from a loop's `k`th value to its next. */
static unsigned recurrence_cost(KpArena *arena, const KpFunction *function, const KpRegion *body,
                                uint32_t k)
{
    unsigned *ready = KP_NEW(arena, unsigned, function->insts.count); /* 0 is off every path */
    ready[body->params.items[k]] = 1;
    KP_EACH_INST (ref, body) {
        const KpInst *inst = kp_inst(function, ref);
        unsigned start = 0;
        for (uint32_t at = 0; at < inst->arg_count; at++)
            start = ready[inst->args[at]] > start ? ready[inst->args[at]] : start;
        ready[ref] = start ? start + kp_ops[inst->op].cost : 0;
    }
    unsigned end = ready[body->yields.items[k]];
    return end ? end - 1 : 0;
}

/* Whether a loop is plain arithmetic, half of which must wait for the op before. */
static bool is_chain(KpArena *arena, const KpFunction *function, const KpRegion *body)
{
    KP_EACH_INST (ref, body) {
        const KpInst *inst = kp_inst(function, ref);
        if (kp_ops[inst->op].traits & (KP_PINNED | KP_LIBM) || kp_element_bytes(inst->type) > 4)
            return false;
    }
    unsigned cost = kp_region_cost(function, body);
    for (uint32_t k = 0; cost <= DOUBLED_WIDTH_COST && k < body->params.count; k++)
        if (2 * recurrence_cost(arena, function, body, k) >= cost)
            return true;
    return false;
}

static void add_inst(void *context, const KpFunction *function, KpRef ref)
{
    Totals *totals = context;
    const KpInst *inst = kp_inst(function, ref);
    totals->cost += inst->op == KP_CALL ? totals->costs[inst->immediate] : kp_ops[inst->op].cost;
    if (totals->cost > MAX_COST)
        totals->cost = MAX_COST;
    totals->has_loops |= inst->op == KP_LOOP;
    totals->walks |= is_walk(function, inst);
    if (inst->op == KP_LOOP && totals->cost <= DOUBLED_WIDTH_COST &&
        is_chain(totals->arena, function, inst->regions))
        totals->chained_cost += kp_region_cost(function, inst->regions);
    totals->has_compounds |= kp_is_access(inst->op) && inst->offset;
    if (inst->op == KP_CALL)
        totals->callee_bytes = fmax(totals->callee_bytes, totals->stacks[inst->immediate]);
    if (inst->op == KP_LOCAL) {
        totals->local_bytes += local_bytes(function, inst);
        totals->local_span = inst->span;
    }
    if (inst->op == KP_TID && inst->immediate >= totals->rank)
        totals->rank = inst->immediate + 1;
}

/* With the reason, for a remark. */
typedef struct Width {
    unsigned lanes;
    const char *reason;
    uint32_t span;
} Width;

/* A second register per value hides the latency of a loop or a sum, and halves the scalar work. It
 * also doubles what the edges of each row cost, and the parts of an element are independent
 * already. A kernel that is mostly a chain leaves the units idle even so, and gets four. */
static Width choose_width(const KpCompile *c, const Totals *totals)
{
    unsigned native = c->target->vector_bytes / 4;
    if (c->device)
        return (Width){1, .reason = "device"};
    if (c->waits)
        return (Width){1, "waits", c->waiting_span};
    if (c->program && c->program->lacks_lanes)
        return (Width){1, .reason = "replay"};
    if (c->options->simd_width)
        return (Width){(unsigned)c->options->simd_width, .reason = "option"};
    if (totals->walks && native <= 8 && c->plan.cost <= WALKING_WIDTH_COST)
        return (Width){2 * native, .reason = "doubled"};
    bool has_room = c->plan.rank <= 1 && native <= 8;
    if (has_room && c->plan.cost <= DOUBLED_WIDTH_COST && 2 * totals->chained_cost > c->plan.cost)
        return (Width){4 * native, .reason = "chain"};
    bool gains = c->plan.has_loops || (has_room && !totals->has_compounds);
    return gains && c->plan.cost <= DOUBLED_WIDTH_COST ? (Width){2 * native, .reason = "doubled"}
                                                       : (Width){native, .reason = "native"};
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
    Totals totals = {.arena = c->arena,
                     .costs = KP_NEW(c->arena, unsigned, c->functions.count),
                     .stacks = KP_NEW(c->arena, double, c->functions.count)};
    totals.rank = c->program ? c->program->rank : 0;
    for (uint32_t index = 0; index < c->functions.count; index++) {
        const KpFunction *function = c->functions.items[index];
        totals.cost = 1;
        totals.chained_cost = 0;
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
    Width width = choose_width(c, &totals);
    plan->width = width.lanes;
    fit_locals(c, &totals);
    if (plan->width < width.lanes)
        width = (Width){plan->width, "locals", totals.local_span};
    kp_remark(c->remarks, width.span, "width", width.reason, width.lanes);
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
