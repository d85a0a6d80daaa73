/* effects.c: trace each access back to the parameters that its array may come from.
 * In:    simplified scalar IR.
 * Out:   a KpParameterUse for each parameter of the kernel; IR untouched.
 * Holds: an array that passes through a view, branch, loop or call is "indirect", and gets no
 *        shortcut for its atomics. Nor does any if the kernel builds an array from a pointer,
 *        which may lead anywhere. */
#include "passes/effects.h"

#include "ir/atomic.h"

enum { LOADS = 1, STORES = 2, UPDATES = 4, INDIRECT = 8, EXPOSED = 16, WRITES_HELD = 32 };

typedef struct Tracer {
    uint8_t **by_function; /* for each function so far, the bits of each value */
    const KpFunctions *functions;
    KpPlan *plan;
    uint8_t *bits;
    uint8_t foreign_bits; /* of the arrays that are built from pointers, or may be */
    bool has_foreign, has_changed;
} Tracer;

static void add_bits(Tracer *t, KpRef array, uint8_t bits)
{
    t->has_changed |= (t->bits[array] | bits) != t->bits[array];
    t->bits[array] |= bits;
}

/* What is done to a value that may be `source` is done to `source`. */
static void flow_back(Tracer *t, const KpFunction *function, KpRef source, uint8_t bits)
{
    if (bits && kp_rank_of(kp_inst(function, source)->type))
        add_bits(t, source, bits | INDIRECT);
}

static void list_written(KpPlan *plan, KpHeldArray held)
{
    for (unsigned k = 0; k < plan->written_held_count; k++)
        if (plan->written_held[k].element == held.element &&
            plan->written_held[k].offset == held.offset)
            return;
    if (plan->written_held_count < KP_COUNT(plan->written_held))
        plan->written_held[plan->written_held_count++] = held;
}

/* `pointer` is written through. It may have come from a member of an array's element. */
static void note_holder(Tracer *t, const KpFunction *function, const KpInst *pointer)
{
    const KpInst *source =
        pointer->op == KP_FOREIGN ? kp_inst(function, pointer->args[0]) : pointer;
    if (source->op != KP_LOAD)
        return;
    if (!source->offset)
        add_bits(t, source->args[0], WRITES_HELD);
    KpType element = kp_element_of(kp_inst(function, source->args[0])->type);
    list_written(t->plan, (KpHeldArray){element, source->offset});
}

static void trace(void *context, const KpFunction *function, KpRef ref)
{
    Tracer *t = context;
    const KpInst *inst = kp_inst(function, ref);
    if (kp_is_access(inst->op))
        add_bits(t, inst->args[0],
                 inst->op == KP_LOAD    ? LOADS
                 : inst->op == KP_STORE ? STORES
                                        : UPDATES);
    /* Whoever has its address or strides relies on them as a load does. */
    if (inst->op == KP_DATA || inst->op == KP_STRIDE)
        add_bits(t, inst->args[0], LOADS | INDIRECT | (inst->op == KP_DATA ? EXPOSED : 0));
    if (inst->op == KP_ARRAY && t->bits[ref] & (STORES | UPDATES))
        note_holder(t, function, kp_inst(function, inst->args[KP_FIELD_DATA]));
    uint8_t of_results = t->bits[ref];
    for (uint32_t k = 0; k < inst->result_count; k++) {
        uint8_t bits = t->bits[kp_result(ref, k)];
        of_results |= bits;
        if (inst->op == KP_LOOP) {
            bits |= t->bits[inst->regions->params.items[k]];
            flow_back(t, function, inst->args[k], bits);
        }
        for (unsigned region = 0; region < kp_region_count(inst); region++)
            flow_back(t, function, inst->regions[region].yields.items[k], bits);
    }
    t->has_foreign |= inst->op == KP_ARRAY;
    if (inst->op == KP_ARRAY || inst->op == KP_CALL)
        t->foreign_bits |= of_results;
    for (uint32_t k = 0; !kp_region_count(inst) && k < inst->arg_count; k++) {
        uint8_t bits = of_results;
        if (inst->op == KP_CALL) {
            const KpFunction *callee = t->functions->items[inst->immediate];
            bits |= t->by_function[inst->immediate][callee->body.params.items[k]];
        }
        flow_back(t, function, inst->args[k], bits);
    }
}

static Tracer trace_kernel(KpCompile *c)
{
    Tracer t = {.by_function = KP_NEW(c->arena, uint8_t *, c->functions.count),
                .functions = &c->functions,
                .plan = &c->plan};
    for (uint32_t index = 0; index < c->functions.count; index++) {
        const KpFunction *function = c->functions.items[index];
        if (!function)
            continue;
        t.bits = t.by_function[index] = KP_NEW(c->arena, uint8_t, function->insts.count);
        do {
            t.has_changed = false;
            kp_walk(function, &function->body, trace, &t);
        } while (t.has_changed);
    }
    return t;
}

bool *kp_find_fixed(KpArena *arena, const KpFunction *kernel, bool with_tid)
{
    bool *fixed = KP_NEW(arena, bool, kernel->insts.count);
    for (KpRef ref = 1; ref < kernel->insts.count; ref++) {
        const KpInst *inst = kp_inst(kernel, ref);
        fixed[ref] = kp_is_pure(inst->op) && inst->op != KP_RESULT && inst->op != KP_UNDEF &&
                     (inst->op != KP_PART || inst->arg_count == 1) && /* or it becomes a load */
                     (with_tid || inst->op != KP_TID) &&
                     (inst->op != KP_PARAM || kp_parameter_index(kernel, ref) >= 0);
        for (uint32_t k = 0; k < inst->arg_count; k++)
            fixed[ref] &= fixed[inst->args[k]];
    }
    return fixed;
}

/* What all the direct accesses to one parameter have in common. */
typedef struct Pattern {
    uint8_t not_tid[KP_MAX_RANK]; /* for each launch axis, the positions where it is ever absent */
    uint32_t kinds;               /* a bit for each KpAtomic */
    uint8_t update_count;
    bool uses_result, has_moving_index, has_halves;
} Pattern;

typedef struct Survey {
    Pattern *patterns;
    const uint32_t *use_counts;
    const bool *fixed;
} Survey;

static void survey_access(void *context, const KpFunction *kernel, KpRef ref)
{
    Survey *s = context;
    const KpInst *inst = kp_inst(kernel, ref);
    int parameter = kp_is_access(inst->op) ? kp_parameter_index(kernel, inst->args[0]) : -1;
    if (parameter < 0)
        return;
    Pattern *pattern = &s->patterns[parameter];
    for (unsigned position = 0; position < KP_MAX_RANK; position++) {
        bool exists = position < kp_rank_of(kp_inst(kernel, inst->args[0])->type);
        const KpInst *index = kp_inst(kernel, exists ? inst->args[1 + position] : 0);
        pattern->has_moving_index |= exists && !s->fixed[inst->args[1 + position]];
        for (unsigned axis = 0; axis < KP_MAX_RANK; axis++)
            pattern->not_tid[axis] |= (index->op != KP_TID || index->immediate != axis) << position;
    }
    if (inst->op == KP_ATOMIC) {
        pattern->kinds |= 1U << inst->immediate;
        pattern->update_count += pattern->update_count < UINT8_MAX;
        pattern->has_halves |= kp_is_half(inst->type);
        pattern->uses_result |= s->use_counts[ref] > 0;
    }
}

static KpParameterUse summarise(uint8_t bits, const Pattern *pattern, KpType array, unsigned rank)
{
    KpParameterUse use = {.read = bits & (LOADS | UPDATES),
                          .written = bits & (STORES | UPDATES),
                          .atomic = bits & UPDATES,
                          .writes_held = bits & WRITES_HELD,
                          .update_count = pattern->update_count};
    bool is_own = rank && bits && !(bits & INDIRECT);
    use.own_element = is_own && kp_rank_of(array) == rank;
    for (unsigned axis = 0; axis < rank; axis++) {
        is_own &= pattern->not_tid[axis] != (1 << KP_MAX_RANK) - 1;
        use.own_element &= !(pattern->not_tid[axis] >> axis & 1);
    }
    if (use.atomic && is_own) {
        use.sharing = KP_SHARING_OWN;
    } else if (bits == UPDATES && !pattern->uses_result && !pattern->has_halves &&
               __builtin_popcount(pattern->kinds) == 1) {
        use.reduction = __builtin_ctz(pattern->kinds);
        /* The runtime merges buffers of one scalar type. */
        KpType scalar = kp_component_of(kp_element_of(array));
        bool has_buffers = kp_is_scalar(scalar);
        if (kp_is_reduction(use.reduction) && (has_buffers || !pattern->has_moving_index))
            use.sharing = pattern->has_moving_index ? KP_SHARING_BUFFER : KP_SHARING_REGISTER;
        use.may_merge =
            use.sharing == KP_SHARING_REGISTER && has_buffers && kp_element_bytes(scalar) >= 4;
    }
    return use;
}

void kp_find_uses(KpCompile *c, unsigned rank, KpParameterUse *uses)
{
    const KpFunction *kernel = kp_kernel(c);
    const KpRefs *params = &kernel->body.params;
    Tracer t = trace_kernel(c);
    Survey s = {KP_NEW(c->arena, Pattern, params->count),
                kp_count_uses(c->arena, kernel, kp_find_live(c->arena, kernel)),
                kp_find_fixed(c->arena, kernel, false)};
    kp_walk(kernel, &kernel->body, survey_access, &s);
    for (uint32_t k = 0; k < params->count; k++) {
        uint8_t bits = t.by_function[c->functions.count - 1][params->items[k]];
        if (bits && t.has_foreign && t.foreign_bits)
            bits |= INDIRECT | (bits & EXPOSED ? t.foreign_bits : 0);
        uses[k] = summarise(bits, &s.patterns[k], kp_inst(kernel, params->items[k])->type, rank);
    }
    if (!c->device)
        kp_find_formula(c, uses);
}
