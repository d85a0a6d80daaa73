/* What the passes share. */
#include "passes/pass.h"

const KpPass kp_passes[] = {
#define PASS(name, is_for_cuda) {#name, kp_pass_##name, is_for_cuda},
#include "passes/pipeline.def"
    {0},
};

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

int kp_parameter_index(const KpFunction *function, KpRef ref)
{
    const KpRefs *params = &function->body.params;
    for (uint32_t k = 0; kp_inst(function, ref)->op == KP_PARAM && k < params->count; k++)
        if (params->items[k] == ref)
            return (int)k;
    return -1;
}
