/* simplify.c: copy each function through the builder, which folds, shares and drops what is dead.
 * In:    any IR.
 * Out:   the same, simpler. */
#include "passes/pass.h"

/* One lowering serves every device, so only now is block_dim() known to be 1 on the CPU. */
static bool fold_block_size(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    if (inst->op != KP_COORDINATE || inst->immediate != KP_BLOCK_SIZE)
        return false;
    r->map[ref] = kp_int(r->b, KP_U32, 1);
    return true;
}

void kp_pass_simplify(KpCompile *c)
{
    kp_rewrite_all(c, c->device ? NULL : fold_block_size, NULL, NULL);
}
