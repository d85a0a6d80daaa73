/* The order of the passes, and what they share. */
#include "passes/pass.h"

/* clang-format off */
const KpPass kp_passes[] = {
    {"inline",     kp_pass_inline,    false},
    {"lazy_where", kp_pass_lazy_where,false},
    {"simplify",   kp_pass_simplify,  false},
    {"fuse",       kp_pass_fuse,      false},
    {"drop_rules", kp_pass_drop_rules,false},
    {"buckets",    kp_pass_buckets,   false},
    {"directories",kp_pass_directories,false},
    {"hoist",      kp_pass_hoist,     false},
    {"plan",       kp_pass_plan,      false}, /* nothing up to here depends on the variant */
    {"atomics",    kp_pass_atomics,   false},
    {"checks",     kp_pass_checks,    false},
    {"sums",       kp_pass_sums,      false},
    {"halves",     kp_pass_halves,    false},
    {"arrays",     kp_pass_arrays,    false},
    {"sweeps",     kp_pass_sweeps,    false},
    {"stretches",  kp_pass_stretches, false},
    {"lanes",      kp_pass_lanes,     false},
    {"transcendentals", kp_pass_transcendentals, false},
    {"narrow",     kp_pass_narrow,    false},
    {"device",     kp_pass_device,     true},
    {"legalize",   kp_pass_legalize,  false},
    {"simplify",   kp_pass_simplify,  false},
    {"split",      kp_pass_split,     false},
    {NULL,         NULL,               false},
};
/* clang-format on */

void kp_rewrite_all(KpCompile *c, KpRewriteHook *hook, void (*prepare)(KpRewriter *r),
                    void *context)
{
    KpFunctions rewritten = {0};
    for (uint32_t index = 0; index < c->functions.count; index++) {
        const KpFunction *function = c->functions.items[index];
        if (function) {
            KpBuilder b;
            kp_builder_start(&b, c->arena, c->program, function->name);
            KpRewriter r = kp_rewriter(&b, function, &rewritten, hook, context);
            if (prepare)
                prepare(&r);
            function = kp_rewrite_function(&r);
        }
        KP_PUSH(c->arena, rewritten, function);
    }
    c->functions = rewritten;
}

void kp_walk_all(const KpCompile *c,
                 void (*visit)(void *context, const KpFunction *function, KpRef ref), void *context)
{
    for (uint32_t index = 0; index < c->functions.count; index++)
        if (c->functions.items[index])
            kp_walk(c->functions.items[index], &c->functions.items[index]->body, visit, context);
}

/* One lowering serves every device, so only now is block_dim() known to be 1 on the CPU. */
static bool fold_block_size(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    if (inst->op != KP_COORDINATE || inst->immediate != KP_BLOCK_SIZE)
        return false;
    r->map[ref] = kp_int(r->b, KP_U32, 1);
    return true;
}

/* The builder and the rewriter do the rest of the work. */
void kp_pass_simplify(KpCompile *c)
{
    kp_rewrite_all(c, c->device ? NULL : fold_block_size, NULL, NULL);
}

int kp_parameter_index(const KpFunction *function, KpRef ref)
{
    const KpRefs *params = &function->body.params;
    for (uint32_t k = 0; kp_inst(function, ref)->op == KP_PARAM && k < params->count; k++)
        if (params->items[k] == ref)
            return (int)k;
    return -1;
}
