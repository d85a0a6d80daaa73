/* transcendentals.c: replace calls of the C library's vector maths with our own formulas. A call
 * spills every vector register, and overlaps with nothing round it.
 * In:    IR in lanes.
 * Out:   with FMA, each vector op that elementary.c has is spelled out, in place or in a routine
 *        that its uses share. What is left of it, for rare operands, is +native.
 * Holds: results depend on the target and the operands alone, so a replay rounds as its kernel. */
#include "passes/elementary.h"
#include "passes/pass.h"

/* A formula is some 25 operations for LLVM to compile. That is repaid only while there are few of
 * them, and they are a fair part of the kernel. */
enum { MAX_INLINE_USES = 32, MAX_OPERATIONS_PER_USE = 100 };

typedef struct Census {
    const KpInst *samples[KP_OP_COUNT];
    unsigned uses, operations;
} Census;

typedef struct Replacer {
    uint32_t routines[KP_OP_COUNT]; /* 1 + the index of each, or 0 */
    KpRef *sin_and_cos;             /* a pair for each old operand */
} Replacer;

static bool is_replaced(const KpInst *inst)
{
    return kp_is_vector(inst->type) && kp_is_elementary(inst->op, inst->type) &&
           !(inst->flags & KP_FLAG_NATIVE);
}

static void count(void *context, const KpFunction *function, KpRef ref)
{
    Census *census = context;
    const KpInst *inst = kp_inst(function, ref);
    census->operations++;
    if (is_replaced(inst)) {
        census->samples[inst->op] = inst;
        census->uses++;
    }
}

static const KpFunction *build_routine(const KpCompile *c, const KpInst *sample)
{
    KpBuilder b;
    kp_builder_start(&b, c->arena, c->program, kp_ops[sample->op].text);
    for (uint32_t k = 0; k < sample->arg_count; k++)
        kp_param(&b, sample->type);
    KpRef result = kp_build_elementary(&b, sample->op, b.root->region.params.items);
    return kp_builder_finish(&b, &result, 1);
}

/* They go first, as callees must, which moves every other function. */
static void add_routines(KpCompile *c, const Census *census, uint32_t *routines)
{
    KpFunctions all = {0};
    for (unsigned op = 0; op < KP_OP_COUNT; op++) {
        if (census->samples[op]) {
            KP_PUSH(c->arena, all, build_routine(c, census->samples[op]));
            routines[op] = all.count;
        }
    }
    uint32_t added = all.count;
    for (uint32_t index = 0; index < c->functions.count; index++) {
        const KpFunction *old = c->functions.items[index];
        KpFunction *function = old ? kp_editable(c->arena, old) : NULL;
        for (KpRef ref = 0; function && ref < function->insts.count; ref++)
            if (function->insts.items[ref].op == KP_CALL)
                function->insts.items[ref].immediate += added;
        KP_PUSH(c->arena, all, function);
    }
    c->functions = all;
}

static void prepare(KpRewriter *r)
{
    Replacer *replacer = r->context;
    replacer->sin_and_cos = KP_NEW(r->b->arena, KpRef, 2 * (size_t)r->from->insts.count);
}

static bool rewrite(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    if (!is_replaced(inst))
        return false;
    const Replacer *replacer = r->context;
    uint32_t routine = replacer->routines[inst->op];
    const KpRef *args = kp_mapped_all(r, inst->args, inst->arg_count);
    if (routine) {
        r->map[ref] = *kp_call(r->b, routine - 1, r->callees->items[routine - 1], args);
    } else if (inst->op == KP_SIN || inst->op == KP_COS) {
        /* If the other is never asked for, it is dropped as dead. */
        KpRef *both = &replacer->sin_and_cos[2 * (size_t)inst->args[0]];
        if (!kp_is_visible(r->b, both[inst->op == KP_COS]))
            kp_build_sin_and_cos(r->b, args[0], both);
        r->map[ref] = both[inst->op == KP_COS];
    } else {
        r->map[ref] = kp_build_elementary(r->b, inst->op, args);
    }
    return true;
}

void kp_pass_transcendentals(KpCompile *c)
{
    Census census = {0};
    kp_walk_all(c, count, &census);
    if (!census.uses || !c->target->has_fma)
        return;
    Replacer replacer = {0};
    if (census.uses > MAX_INLINE_USES || census.operations > MAX_OPERATIONS_PER_USE * census.uses)
        add_routines(c, &census, replacer.routines);
    kp_rewrite_all(c, rewrite, prepare, &replacer);
}
