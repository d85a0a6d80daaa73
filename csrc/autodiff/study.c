/* study.c: order a flat function's instructions, group its arrays, and find where derivatives flow.
 * Holds: marks only get set, so loops converge. */
#include "autodiff/autodiff.h"
#include "autodiff/partial.h"
#include "passes/effects.h"

#include <string.h>

static const KpInst *inst_of(const KpStudy *s, KpRef ref)
{
    return kp_inst(s->function, ref);
}

static KpRef eldest(const KpStudy *s, KpRef array)
{
    while (s->kin[array])
        array = s->kin[array];
    return array;
}

KpFamily *kp_family(const KpStudy *s, KpRef array)
{
    return &s->families[eldest(s, array)];
}

static bool is_foreign(const KpStudy *s, const KpInst *inst)
{
    return inst->op == KP_ARRAY && inst_of(s, inst->args[KP_FIELD_DATA])->op != KP_CONST;
}

/* An undefined or an empty array is one value for all who use it, and has no memory. */
static void relate(KpStudy *s, KpRef array, KpRef source)
{
    const KpInst *inst = inst_of(s, source);
    if (!kp_rank_of(inst_of(s, array)->type) || !kp_rank_of(inst->type) || inst->op == KP_UNDEF ||
        (inst->op == KP_ARRAY && !is_foreign(s, inst)))
        return;
    KpRef first = eldest(s, array), second = eldest(s, source);
    if (first != second)
        s->kin[first > second ? first : second] = first > second ? second : first;
}

static void number_region(KpStudy *s, const KpRegion *region, KpRef parent, KpRef loop)
{
    KP_EACH_INST (ref, region) {
        const KpInst *inst = inst_of(s, ref);
        s->position[ref] = s->order.count;
        s->parent[ref] = parent;
        s->outermost_loop[ref] = loop;
        KP_PUSH(s->d->arena, s->order, ref);
        for (unsigned arm = 0; arm < kp_region_count(inst); arm++)
            number_region(s, &inst->regions[arm], ref, loop || inst->op != KP_LOOP ? loop : ref);
        s->end[ref] = s->order.count;
        for (uint32_t k = 0; k < inst->arg_count; k++)
            relate(s, ref, inst->args[k]);
        for (uint32_t k = 0; k < inst->result_count; k++) {
            KpRef result = kp_result(ref, k);
            s->position[result] = s->position[ref];
            s->parent[result] = parent;
            s->outermost_loop[result] = loop;
            for (unsigned arm = 0; arm < kp_region_count(inst); arm++)
                relate(s, result, inst->regions[arm].yields.items[k]);
            if (inst->op == KP_CALL)
                relate(s, result, inst->args[kp_marked_count(inst) + k]);
            if (inst->op != KP_LOOP)
                continue;
            KpRef param = inst->regions->params.items[k];
            s->position[param] = s->position[ref];
            s->parent[param] = ref;
            relate(s, result, param);
            relate(s, result, inst->args[k]);
        }
    }
}

/* Whether some tid() has no axis that it indexes in every access. */
static bool strays(const KpStudy *s, const KpFamily *family)
{
    unsigned all = (1U << KP_MAX_RANK) - 1;
    for (unsigned id = 0; id < s->d->program->rank; id++)
        if ((family->stray_axes >> KP_MAX_RANK * id & all) == all)
            return true;
    return false;
}

/* Whether this access and the family's earlier ones all have each tid() on one same axis. */
static bool keeps_to_own_elements(const KpStudy *s, KpFamily *family, const KpInst *access)
{
    unsigned rank = s->d->program->rank, found = 0;
    for (unsigned axis = 0; axis < kp_rank_of(inst_of(s, access->args[0])->type); axis++) {
        const KpInst *index = inst_of(s, access->args[1 + axis]);
        if (index->op == KP_TID)
            found |= 1U << (KP_MAX_RANK * index->immediate + axis);
    }
    family->stray_axes |= (uint16_t)~found;
    return !strays(s, family) && (!rank || s->d->derivation->launch_rank <= rank) &&
           inst_of(s, access->args[0])->op == KP_PARAM && !s->parent[access->args[0]];
}

static KpFamily *memory_of(KpFamily *family)
{
    while (family->memory != family)
        family = family->memory;
    return family;
}

static void find_overlaps(KpStudy *s, uint32_t parameter_count)
{
    const KpRef *params = s->function->body.params.items;
    KpFamily *foreign = NULL;
    for (KpRef ref = 1; ref < s->function->insts.count; ref++) {
        s->families[ref].memory = &s->families[ref];
        bool is_parameter = inst_of(s, ref)->op == KP_PARAM && !s->parent[ref];
        kp_family(s, ref)->is_foreign |= is_foreign(s, inst_of(s, ref));
        kp_family(s, ref)->is_shared |= is_parameter || is_foreign(s, inst_of(s, ref));
    }
    for (uint32_t k = 0; k < parameter_count; k++)
        if (s->d->derivation->overlaps[k])
            memory_of(kp_family(s, params[k]))->memory =
                memory_of(kp_family(s, params[s->d->derivation->overlaps[k] - 1]));
    for (uint32_t at = 1; at < s->order.count && !foreign; at++) {
        const KpInst *inst = inst_of(s, s->order.items[at]);
        if (kp_is_access(inst->op) && inst->op != KP_LOAD &&
            kp_family(s, inst->args[0])->is_foreign)
            foreign = memory_of(kp_family(s, inst->args[0]));
    }
    /* A write through an address may land in any array. */
    for (KpRef ref = 1; ref < s->function->insts.count; ref++)
        if (foreign && s->families[ref].is_shared)
            memory_of(&s->families[ref])->memory = foreign;
    for (KpRef ref = 1; ref < s->function->insts.count; ref++)
        s->families[ref].memory = memory_of(&s->families[ref]);
}

static void note_access(KpStudy *s, KpRef ref, const KpInst *inst)
{
    KpFamily *family = kp_family(s, inst->args[0]), *memory = family->memory;
    if (inst->flags & KP_FLAG_AFTER)
        return;
    family->is_anyones |= family->is_shared && !keeps_to_own_elements(s, family, inst);
    family->has_passive_load |= inst->op == KP_LOAD && inst->flags & KP_FLAG_PASSIVE;
    family->uses |= inst->op == KP_ATOMIC ? 1U << inst->immediate
                    : inst->op == KP_LOAD ? KP_USE_LOAD
                                          : KP_USE_STORE;
    if (inst->op == KP_LOAD)
        return;
    KpRef span = s->outermost_loop[ref] ? s->outermost_loop[ref] : ref;
    if (!memory->first_writer) {
        memory->first_writer = ref;
        memory->first_write = s->position[span];
    }
    memory->last_write = s->end[span] - 1;
}

/* An argument names an earlier one that it overlaps, so uses go down the list and then back up.
 * An array that is passed twice is still each thread's own if both parameters index it alike. */
static void share_uses(KpStudy *s, uint32_t parameter_count)
{
    const KpRef *params = s->function->body.params.items;
    for (uint32_t k = 0; k < parameter_count; k++)
        kp_family(s, params[k])->is_anyones |= s->d->derivation->overlaps_in_part[k];
    for (uint32_t step = 0; step < 2 * parameter_count; step++) {
        uint32_t k = step < parameter_count ? parameter_count - 1 - step : step - parameter_count;
        if (!s->d->derivation->overlaps[k])
            continue;
        KpFamily *one = kp_family(s, params[k]);
        KpFamily *other = kp_family(s, params[s->d->derivation->overlaps[k] - 1]);
        one->stray_axes = other->stray_axes |= one->stray_axes;
        one->is_anyones = other->is_anyones |= one->is_anyones || strays(s, one);
        one->uses = other->uses |= one->uses;
    }
}

bool kp_is_private(const KpStudy *s, const KpInst *access)
{
    const KpFamily *family = kp_family(s, access->args[0]);
    return !family->is_shared || (!family->is_anyones && s->d->program->rank);
}

static void find_races(KpStudy *s)
{
    bool *privacy = KP_NEW(s->d->arena, bool, s->function->insts.count);
    for (KpRef ref = 1; ref < s->function->insts.count; ref++)
        privacy[ref] = inst_of(s, ref)->op == KP_ATOMIC && kp_is_private(s, inst_of(s, ref));
    s->has_order = kp_flat_function_may_wait(s->d->arena, s->function, privacy, &s->is_raced);
}

static KpType scalar_moved(const KpStudy *s, const KpInst *access)
{
    return access->op == KP_LOAD ? access->type
                                 : inst_of(s, access->args[access->arg_count - 1])->type;
}

bool kp_moves_derivative(const KpStudy *s, const KpInst *access)
{
    return kp_family(s, access->args[0])->varies && kp_is_float(scalar_moved(s, access)) &&
           !(access->flags & KP_FLAG_PASSIVE);
}

bool kp_wins_by_result(const KpStudy *s, const KpInst *atomic)
{
    const KpFamily *family = kp_family(s, atomic->args[0]);
    return atomic->op == KP_ATOMIC && family->is_shared && !family->is_foreign &&
           !(family->uses & ~(1U << KP_ATOMIC_MIN | 1U << KP_ATOMIC_MAX));
}

/* The position in the rule's parameters of the shadow of a marker's array operand. */
static uint32_t shadow_parameter(const KpStudy *s, const KpInst *call, uint32_t operand)
{
    uint32_t position = call->arg_count;
    for (uint32_t k = 0; k < operand; k++)
        position += kp_rank_of(inst_of(s, call->args[k])->type) != 0;
    return position;
}

typedef struct Marks {
    KpStudy *s;
    bool *marks;
    bool has_changed;
} Marks;

static void set(Marks *m, bool *mark, bool holds)
{
    m->has_changed |= holds && !*mark;
    *mark |= holds;
}

static void mark(Marks *m, KpRef ref, bool holds)
{
    set(m, &m->marks[ref], holds && kp_is_float(inst_of(m->s, ref)->type));
}

static bool marker_varies(const KpStudy *s, const KpInst *call)
{
    bool varies = false;
    for (uint32_t k = 0; k < kp_marked_count(call); k++)
        varies |= s->varied[call->args[k]] || kp_family(s, call->args[k])->varies;
    return varies;
}

/* A gradient rule is given a shadow for each array whose adjoint it mentions. */
static void vary_marker(Marks *m, KpRef ref, const KpInst *call)
{
    KpStudy *s = m->s;
    const KpFunction *rule = kp_rule_of(s->d, call, KP_RULE_GRADIENT);
    const bool *live = NULL;
    if (!marker_varies(s, call))
        return;
    for (uint32_t k = 0; k < call->result_count; k++)
        mark(m, kp_result(ref, k), true);
    for (uint32_t k = 0; rule && k < kp_marked_count(call); k++) {
        if (!kp_rank_of(inst_of(s, call->args[k])->type))
            continue;
        live = live ? live : kp_find_live(s->d->arena, rule);
        set(m, &kp_family(s, call->args[k])->varies,
            live[rule->body.params.items[shadow_parameter(s, call, k)]]);
    }
}

static void vary(Marks *m, KpRef ref, const KpInst *inst)
{
    KpStudy *s = m->s;
    if (inst->op == KP_CALL) {
        vary_marker(m, ref, inst);
    } else if (kp_is_access(inst->op)) {
        KpFamily *family = kp_family(s, inst->args[0]);
        /* What is stored in an argument that has no shadow is a constant from then on. */
        set(m, &family->varies,
            !family->is_shared && s->varied[inst->args[inst->arg_count - 1]] &&
                !(inst->flags & KP_FLAG_PASSIVE));
        mark(m, ref, kp_moves_derivative(s, inst));
    } else {
        for (uint32_t k = 0; k < inst->arg_count; k++)
            mark(m, ref, s->varied[inst->args[k]] && kp_has_partial(inst, k));
    }
    for (unsigned arm = 0; arm < kp_region_count(inst); arm++) {
        for (uint32_t k = 0; k < inst->result_count; k++) {
            bool is_yielded = s->varied[inst->regions[arm].yields.items[k]];
            mark(m, kp_result(ref, k), is_yielded);
            if (inst->op == KP_LOOP)
                mark(m, inst->regions->params.items[k], is_yielded || s->varied[inst->args[k]]);
        }
    }
}

static void want(Marks *m, KpRef ref, bool is_wanted)
{
    mark(m, ref, is_wanted && m->s->varied[ref]);
}

static void activate(Marks *m, KpRef ref, const KpInst *inst)
{
    KpStudy *s = m->s;
    if (inst->op == KP_CALL) {
        bool is_wanted = false;
        for (uint32_t k = 0; k < inst->arg_count; k++)
            is_wanted |= kp_family(s, inst->args[k])->varies ||
                         (k < inst->result_count && s->active[kp_result(ref, k)]);
        for (uint32_t k = 0; k < kp_marked_count(inst); k++)
            want(m, inst->args[k], is_wanted);
    } else if (kp_is_access(inst->op)) {
        want(m, inst->args[inst->arg_count - 1], kp_moves_derivative(s, inst));
    } else {
        for (uint32_t k = 0; k < inst->arg_count; k++)
            want(m, inst->args[k], s->active[ref] && kp_has_partial(inst, k));
    }
    for (unsigned arm = 0; arm < kp_region_count(inst); arm++) {
        for (uint32_t k = 0; k < inst->result_count; k++) {
            bool is_carried = inst->op == KP_LOOP && s->active[inst->regions->params.items[k]];
            want(m, inst->regions[arm].yields.items[k], is_carried || s->active[kp_result(ref, k)]);
            if (is_carried)
                want(m, inst->args[k], true);
        }
    }
}

static void spread(KpStudy *s, bool *marks, bool is_backward,
                   void (*step)(Marks *m, KpRef ref, const KpInst *inst))
{
    for (Marks m = {s, marks, true}; m.has_changed;) {
        m.has_changed = false;
        for (uint32_t at = 1; at < s->order.count; at++) {
            KpRef ref = s->order.items[is_backward ? s->order.count - at : at];
            step(&m, ref, inst_of(s, ref));
        }
    }
}

KpStudy kp_study(KpDeriver *d, const KpFunction *function, const bool *varies)
{
    size_t count = function->insts.count;
    KpStudy s = {.d = d,
                 .function = function,
                 .position = KP_NEW(d->arena, uint32_t, count),
                 .end = KP_NEW(d->arena, uint32_t, count),
                 .parent = KP_NEW(d->arena, KpRef, count),
                 .outermost_loop = KP_NEW(d->arena, KpRef, count),
                 .kin = KP_NEW(d->arena, KpRef, count),
                 .families = KP_NEW(d->arena, KpFamily, count),
                 .varied = KP_NEW(d->arena, bool, count),
                 .active = KP_NEW(d->arena, bool, count)};
    KP_PUSH(d->arena, s.order, 0); /* so that constants and parameters come before all else */
    number_region(&s, &function->body, 0, 0);
    uint32_t parameter_count = function->body.params.count;
    parameter_count = parameter_count < KP_MAX_PARAMETERS ? parameter_count : KP_MAX_PARAMETERS;
    find_overlaps(&s, parameter_count);
    for (uint32_t at = 1; at < s.order.count; at++)
        if (kp_is_access(inst_of(&s, s.order.items[at])->op))
            note_access(&s, s.order.items[at], inst_of(&s, s.order.items[at]));
    share_uses(&s, parameter_count);
    find_races(&s);
    for (KpRef ref = 1; ref < count; ref++) {
        KpType type = inst_of(&s, ref)->type;
        s.varied[ref] = varies[ref] && kp_is_float(type);
        kp_family(&s, ref)->varies |= varies[ref] && kp_rank_of(type);
    }
    spread(&s, s.varied, false, vary);
    for (uint32_t k = 0; k < function->body.yields.count; k++)
        s.active[function->body.yields.items[k]] = s.varied[function->body.yields.items[k]];
    spread(&s, s.active, true, activate);
    for (KpRef ref = 1; ref < count; ref++)
        if (s.active[ref] && inst_of(&s, ref)->op == KP_ATOMIC)
            kp_family(&s, inst_of(&s, ref)->args[0])->uses |= KP_USE_RESULT;
    return s;
}
