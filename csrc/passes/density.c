#include "passes/density.h"

static bool breaks_density(const KpFunction *function, const KpInst *inst)
{
    if (inst->op == KP_VIEW)
        return inst->immediate == kp_rank_of(inst->type);
    if (inst->op != KP_SLICE)
        return inst->op == KP_ARRAY && !(inst->flags & KP_FLAG_DENSE);
    const KpInst *step = kp_inst(function, inst->args[3]);
    bool is_last = inst->immediate + 1 == kp_rank_of(inst->type);
    return step->op != KP_CONST || step->constant.i < 1 || (is_last && step->constant.i != 1);
}

static void note_exception(void *found, const KpFunction *function, KpRef ref)
{
    *(bool *)found |= breaks_density(function, kp_inst(function, ref));
}

KpDensity kp_find_density(const KpCompile *c)
{
    KpDensity density = {.kernel = kp_is_dense_variant(c->variant) ? kp_kernel(c) : NULL};
    kp_walk_all(c, note_exception, &density.has_exceptions);
    return density;
}

bool kp_is_dense(const KpDensity *density, const KpFunction *function, KpRef array)
{
    const KpInst *inst = kp_inst(function, array);
    for (; !breaks_density(function, inst); inst = kp_inst(function, array = inst->args[0]))
        if (inst->op != KP_VIEW && inst->op != KP_SLICE)
            return density->kernel &&
                   (!density->has_exceptions || inst->op == KP_LOCAL || inst->op == KP_INSIDE ||
                    inst->op == KP_ARRAY ||
                    (function == density->kernel && kp_parameter_index(function, array) >= 0));
    return false;
}
