#include "passes/width.h"

#include "passes/address.h"
#include "passes/counted.h"
#include "passes/lanes/shape.h"

enum {
    /* Up to here, a kernel's values fit the registers twice over. */
    DOUBLED_WIDTH_COST = 120,
    /* Each step through a tree waits for a load, so more lanes pay although they spill. */
    WALKING_WIDTH_COST = 500,
    /* A lane's part in a gather costs more than this much scalar arithmetic. */
    ARITHMETIC_PER_GATHER = 2,
    RAGGED_COST = 80,
    /* A loop's sum across the lanes, as in an adjoint, costs the same for twice as many. */
    SUMMING_WIDTH_COST = 200,
    /* A formula is mostly ops that wait for one another, and there too spills cost less. */
    FORMULA_COST_PER_ACCESS = 20,
    FORMULA_WIDTH_COST = 1500,
    SHORT_FORMULA_COST = 250,
};

typedef struct Survey {
    const KpCompile *c;
    bool has_compounds, has_words, has_bytes, has_libm, has_atomics, walks;
    bool has_while;
    const KpInst *ragged; /* a loop that is_ragged */
    unsigned access_count;
    unsigned chained_cost; /* of the loops that are chains */
} Survey;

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

/* Whether each thread loads where its range starts, as over a sparse matrix, and then does little
 * but move data. Lanes would gather all of it, and wait for the longest range too. */
static bool is_ragged(const KpFunction *function, const KpInst *loop)
{
    KpCount count;
    if (loop->flags & KP_FLAG_OVERLAPPING || !kp_find_count(function, loop, &count))
        return false;
    const KpInst *start = kp_inst(function, count.start);
    if (start->op != KP_LOAD || kp_inst(function, start->args[1])->op == KP_CONST)
        return false;
    unsigned accesses = 0, arithmetic = kp_region_cost(function, loop->regions);
    KP_EACH_INST (ref, loop->regions) {
        KpOp op = kp_inst(function, ref)->op;
        accesses += kp_is_access(op);
        arithmetic -= kp_is_access(op) ? kp_ops[op].cost : 0;
    }
    return arithmetic <= 2 + ARITHMETIC_PER_GATHER * accesses;
}

static void survey_inst(void *context, const KpFunction *function, KpRef ref)
{
    Survey *s = context;
    const KpInst *inst = kp_inst(function, ref);
    s->has_while |= inst->op == KP_LOOP && !(inst->flags & KP_FLAG_FINITE);
    s->walks |= is_walk(function, inst);
    s->has_atomics |= inst->op == KP_ATOMIC;
    s->has_libm |= kp_ops[inst->op].traits & KP_LIBM;
    if (kp_is_access(inst->op)) {
        unsigned bytes = kp_element_bytes(kp_scalar_moved(function, inst));
        s->has_compounds |= inst->offset != 0;
        s->has_bytes |= bytes < 4;
        s->has_words |= bytes >= 4;
        s->access_count++;
    }
    if (inst->op == KP_LOOP && s->c->plan.cost <= RAGGED_COST && is_ragged(function, inst))
        s->ragged = inst;
    if (inst->op == KP_LOOP && s->c->plan.cost <= DOUBLED_WIDTH_COST &&
        is_chain(s->c->arena, function, inst->regions))
        s->chained_cost += kp_region_cost(function, inst->regions);
}

/* A second register per value hides the latency of a loop or a sum, and halves the scalar work. It
 * also doubles what the edges of each row cost, and the parts of an element are independent
 * already. A kernel that is mostly a chain leaves the units idle even so, and gets four. */
KpWidth kp_choose_width(const KpCompile *c)
{
    unsigned native = c->target->vector_bytes / 4, cost = c->plan.cost;
    if (c->device)
        return (KpWidth){1, .reason = "device"};
    if (c->waits)
        return (KpWidth){1, "waits", .span = c->waiting_span};
    if (c->program && c->program->lacks_lanes)
        return (KpWidth){1, .reason = "replay"};
    if (c->options->simd_width)
        return (KpWidth){(unsigned)c->options->simd_width, .reason = "option"};
    Survey s = {.c = c};
    kp_walk_all(c, survey_inst, &s);
    /* libm would round unlike the vector routines of the kernel's derivatives. */
    if (s.ragged && c->plan.rank == 1 && !s.has_libm)
        return (KpWidth){1, "ragged", s.ragged->span, true};
    if (s.has_bytes && !s.has_words && native <= 8 && cost <= DOUBLED_WIDTH_COST)
        return (KpWidth){2 * native, .reason = "bytes"};
    if (s.walks && native <= 8 && cost <= WALKING_WIDTH_COST)
        return (KpWidth){2 * native, .reason = "doubled"};
    if (s.has_atomics && c->plan.has_loops && native <= 8 && cost <= SUMMING_WIDTH_COST)
        return (KpWidth){2 * native, .reason = "doubled"};
    bool has_room = c->plan.rank <= 1 && native <= 8;
    if (has_room && cost <= DOUBLED_WIDTH_COST && 2 * s.chained_cost > cost)
        return (KpWidth){4 * native, .reason = "chain"};
    bool is_formula = has_room && cost >= FORMULA_COST_PER_ACCESS * s.access_count && !s.walks;
    if (is_formula && s.has_libm && cost <= SHORT_FORMULA_COST && !s.has_while)
        return (KpWidth){4 * native, .reason = "chain"};
    if (is_formula && cost <= FORMULA_WIDTH_COST)
        return (KpWidth){2 * native, .reason = "doubled"};
    bool gains = c->plan.has_loops || (has_room && !s.has_compounds);
    return gains && cost <= DOUBLED_WIDTH_COST ? (KpWidth){2 * native, .reason = "doubled"}
                                               : (KpWidth){native, .reason = "native"};
}

/* Whether the access is the same in all lanes, or contiguous across them. */
static bool survives_folding(const KpFunction *kernel, const KpInst *access, const KpShape *shapes,
                             unsigned last_axis)
{
    unsigned rank = kp_index_count(kernel, access), fixed_count = rank;
    if (rank > 1 && kp_is_tid(kernel, access->args[rank], last_axis) &&
        shapes[access->args[rank - 1]].stride == 1)
        fixed_count -= 2;
    /* Updates of neighbours are lined up in registers only if the rows are very short. */
    if (access->op == KP_ATOMIC && fixed_count < rank &&
        !kp_is_tid(kernel, access->args[rank - 1], last_axis - 1))
        return false;
    for (unsigned k = 1; k <= fixed_count; k++)
        if (shapes[access->args[k]].kind != KP_UNIFORM)
            return false;
    return kp_parameter_index(kernel, access->args[0]) >= 0;
}

/* The shapes here are a sketch of those that the lanes pass will find. */
KpFolding kp_choose_folding(const KpCompile *c)
{
    unsigned rank = c->plan.rank;
    if (rank < 2 || c->plan.width == 1)
        return KP_FOLDS_NEVER;
    const KpFunction *kernel = kp_kernel(c);
    KpShape *shapes = KP_NEW(c->arena, KpShape, kernel->insts.count);
    for (KpRef ref = 1; ref < kernel->insts.count; ref++) {
        const KpInst *inst = kp_inst(kernel, ref);
        if (inst->op == KP_LOOP || inst->op == KP_CALL ||
            (kp_is_access(inst->op) && !survives_folding(kernel, inst, shapes, rank - 1)))
            return KP_FOLDS_POORLY;
        if (kp_is_tid(kernel, ref, rank - 2))
            shapes[ref] = (KpShape){.kind = KP_LINEAR, .stride = 1};
        else if (kp_is_tid(kernel, ref, rank - 1) || inst->op == KP_RESULT || !kp_is_pure(inst->op))
            shapes[ref] = (KpShape){.kind = KP_VARYING};
        else
            shapes[ref] = kp_shape_of_op(kernel, inst, shapes);
    }
    return KP_FOLDS_WELL;
}
