/* atomics.c: give each atomic the shortcut that the plan allows for its array.
 * In:    planned scalar IR.
 * Out:   an atomic on a thread's own element is a load and a store if the array is relaxed. Others
 *        are flagged for the lanes pass. */
#include "ir/atomic.h"
#include "passes/pass.h"

#include <string.h>

static KpRef update_plainly(KpBuilder *b, const KpInst *atomic)
{
    uint32_t count = 1 + kp_rank_of(kp_type_of(b, atomic->args[0]));
    KpRef args[KP_MAX_RANK + 2], value = atomic->args[atomic->arg_count - 1];
    memcpy(args, atomic->args, count * sizeof(KpRef));
    KpRef old = kp_build(
        b, (KpInst){.op = KP_LOAD, .type = atomic->type, .args = args, .arg_count = count});
    args[count] = kp_atomic_result(b, atomic->immediate, old, atomic->args[count], value);
    kp_build(b, (KpInst){.op = KP_STORE, .args = args, .arg_count = count + 1});
    return old;
}

static bool rewrite(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    const KpCompile *c = r->context;
    if (inst->op != KP_ATOMIC)
        return false;
    int parameter = r->from == kp_kernel(c) ? kp_parameter_index(r->from, inst->args[0]) : -1;
    KpSharing sharing = parameter < 0 ? KP_SHARING_NONE : c->plan.uses[parameter].sharing;
    KpInst atomic = kp_mapped_inst(r, inst);
    atomic.flags |= (sharing == KP_SHARING_REGISTER ? KP_FLAG_REGISTER : 0) |
                    (sharing == KP_SHARING_BUFFER ? KP_FLAG_BUFFER : 0) |
                    (c->waits ? KP_FLAG_ORDERED : 0);
    if (sharing != KP_SHARING_OWN) {
        r->map[ref] = kp_build(r->b, atomic);
        return true;
    }
    KpBranch relaxed =
        kp_if_open(r->b, kp_field(r->b, KP_RELAXED, atomic.args[0], 0), KP_FLAG_LIKELY);
    KpRef old = update_plainly(r->b, &atomic);
    kp_if_else(r->b, &relaxed);
    r->map[ref] = kp_if_end(r->b, &relaxed, old, kp_build(r->b, atomic));
    return true;
}

void kp_pass_atomics(KpCompile *c)
{
    kp_rewrite_all(c, rewrite, NULL, c);
}
