/* uniform.c: find how each value changes across the active lanes.
 * In:    scalar IR with arrays taken apart.
 * Out:   a shape for each value; IR untouched.
 * Holds: a carried value only ever turns varying, so loops converge. */
#include "passes/lanes/lanes.h"

/* Past this many versions of one function, the rest share one whose arguments all vary. */
enum { MAX_VERSIONS = 3 };

typedef struct Analysis {
    KpLanesPass *pass;
    const KpFunction *function;
    const KpSteady *steady;
    KpShape *shapes;
    bool *is_entered; /* by loop */
} Analysis;

static const KpShape varying = {.kind = KP_VARYING};

KpShape kp_passed_shape(KpShape shape)
{
    return shape.kind == KP_NEARLY_LINEAR ? varying : shape;
}

static bool same_shape(KpShape a, KpShape b)
{
    return a.kind == b.kind && a.stride == b.stride;
}

static KpShape either(KpShape a, KpShape b)
{
    return same_shape(a, b) ? kp_passed_shape(a) : varying;
}

static bool is_undef(const Analysis *a, KpRef ref)
{
    return kp_inst(a->function, ref)->op == KP_UNDEF;
}

static void analyse_region(Analysis *a, const KpRegion *region);

static void analyse_if(Analysis *a, KpRef ref, const KpInst *inst)
{
    analyse_region(a, &inst->regions[0]);
    analyse_region(a, &inst->regions[1]);
    bool diverges = a->shapes[inst->args[0]].kind != KP_UNIFORM;
    for (uint32_t k = 0; k < inst->result_count; k++) {
        KpRef first = inst->regions[0].yields.items[k], second = inst->regions[1].yields.items[k];
        KpShape *result = &a->shapes[kp_result(ref, k)];
        if (is_undef(a, first) || is_undef(a, second))
            *result = kp_passed_shape(a->shapes[is_undef(a, first) ? second : first]);
        else
            *result = diverges ? varying : either(a->shapes[first], a->shapes[second]);
    }
}

static bool widen_param(Analysis *a, KpRef param, KpRef incoming)
{
    KpShape before = a->shapes[param];
    if (!is_undef(a, incoming))
        a->shapes[param] = either(before, a->shapes[incoming]);
    return !same_shape(before, a->shapes[param]);
}

/* Inside a loop, the lanes still active have all made the same number of trips. They leave after
 * different numbers, though, so if the test varies then all that comes out does. */
static void analyse_loop(Analysis *a, KpRef ref, const KpInst *inst)
{
    const KpRegion *body = inst->regions;
    for (uint32_t k = 0; k < inst->arg_count; k++) {
        if (!a->is_entered[ref])
            a->shapes[body->params.items[k]] = a->shapes[inst->args[k]];
        widen_param(a, body->params.items[k], inst->args[k]);
    }
    a->is_entered[ref] = true;
    for (bool has_changed = true; has_changed;) {
        analyse_region(a, body);
        has_changed = false;
        for (uint32_t k = 0; k < inst->arg_count; k++)
            has_changed |= widen_param(a, body->params.items[k], body->yields.items[k]);
    }
    bool diverges = a->shapes[body->again].kind != KP_UNIFORM;
    for (uint32_t k = 0; k < inst->arg_count; k++)
        a->shapes[kp_result(ref, k)] = diverges ? varying : a->shapes[body->params.items[k]];
}

static KpShape shape_of_tid(const KpLanesPass *pass, unsigned axis)
{
    if (pass->width > 1 && pass->c->variant == KP_VARIANT_FLAT)
        return varying;
    unsigned last = pass->c->plan.rank - 1;
    if (pass->is_folded && axis == last)
        return varying;
    bool moves = pass->width > 1 && axis == last - pass->is_folded;
    return (KpShape){.kind = moves ? KP_LINEAR : KP_UNIFORM, .stride = moves};
}

static KpShape shape_of_inst(const Analysis *a, KpRef ref, const KpInst *inst)
{
    if (a->steady && a->steady->values[ref].base) {
        int32_t stride = a->steady->values[ref].stride;
        return (KpShape){.kind = stride ? KP_LINEAR : KP_UNIFORM, .stride = stride};
    }
    if (inst->op == KP_TID)
        return shape_of_tid(a->pass, inst->immediate);
    if (inst->op == KP_LEAST)
        return (KpShape){.kind = KP_UNIFORM};
    if ((inst->op == KP_ATOMIC || inst->op == KP_STACK) && a->pass->width > 1)
        return varying;
    if (kp_is_pure(inst->op) && inst->op != KP_ARRAY)
        return kp_shape_of_op(a->function, inst, a->shapes);
    for (uint32_t k = 0; k < inst->arg_count; k++)
        if (a->shapes[inst->args[k]].kind != KP_UNIFORM)
            return varying;
    return (KpShape){.kind = KP_UNIFORM};
}

static void analyse_region(Analysis *a, const KpRegion *region)
{
    KP_EACH_INST (ref, region) {
        const KpInst *inst = kp_inst(a->function, ref);
        if (inst->op == KP_IF) {
            analyse_if(a, ref, inst);
        } else if (inst->op == KP_LOOP) {
            analyse_loop(a, ref, inst);
        } else if (inst->op == KP_CALL) {
            const KpVersion *callee = kp_version_for(a->pass, inst, a->shapes);
            for (uint32_t k = 0; k < inst->result_count; k++)
                a->shapes[kp_result(ref, k)] =
                    kp_passed_shape(callee->shapes[callee->from->body.yields.items[k]]);
        } else {
            a->shapes[ref] = shape_of_inst(a, ref, inst);
        }
    }
}

static Analysis start(KpLanesPass *pass, const KpFunction *function)
{
    return (Analysis){.pass = pass,
                      .function = function,
                      .shapes = KP_NEW(pass->c->arena, KpShape, function->insts.count),
                      .is_entered = KP_NEW(pass->c->arena, bool, function->insts.count)};
}

const KpShape *kp_kernel_shapes(KpLanesPass *pass, const KpSteady *steady)
{
    Analysis a = start(pass, kp_kernel(pass->c));
    a.steady = steady;
    analyse_region(&a, &a.function->body);
    return a.shapes;
}

/* With `shapes` NULL, all the arguments vary. A function is not told the steps of a fold. */
static KpShape argument_shape(const KpLanesPass *pass, const KpInst *call, const KpShape *shapes,
                              uint32_t k)
{
    if (!shapes || (pass->is_folded && shapes[call->args[k]].kind != KP_UNIFORM))
        return varying;
    return kp_passed_shape(shapes[call->args[k]]);
}

KpVersion *kp_version_for(KpLanesPass *pass, const KpInst *call, const KpShape *shapes)
{
    const KpFunction *callee = pass->c->functions.items[call->immediate];
    const KpRef *params = callee->body.params.items;
    unsigned version_count = 0;
    for (uint32_t at = 0; at < pass->versions.count; at++) {
        KpVersion *version = pass->versions.items[at];
        bool matches = version->from == callee;
        version_count += matches;
        for (uint32_t k = 0; matches && k < call->arg_count; k++)
            matches = same_shape(version->shapes[params[k]], argument_shape(pass, call, shapes, k));
        if (matches)
            return version;
    }
    if (shapes && version_count >= MAX_VERSIONS)
        return kp_version_for(pass, call, NULL);

    Analysis a = start(pass, callee);
    for (uint32_t k = 0; k < call->arg_count; k++)
        a.shapes[params[k]] = argument_shape(pass, call, shapes, k);
    analyse_region(&a, &callee->body);
    KpVersion *version = KP_NEW(pass->c->arena, KpVersion, 1);
    *version = (KpVersion){.from = callee, .shapes = a.shapes};
    KP_PUSH(pass->c->arena, pass->versions, version);
    return version;
}
