/* atomics.c: give each atomic the shortcut that the plan allows for its array.
 * In:    planned scalar IR.
 * Out:   an atomic on a thread's own element, or on what may be a local array, is a load and a
 *        store if the array is relaxed. Others are flagged for the lanes pass. */
#include "ir/atomic.h"
#include "passes/group.h"
#include "passes/pass.h"

#include <string.h>

/* An instruction and those after it in its region. */
typedef struct Rest {
    const KpRef *insts;
    uint32_t count;
} Rest;

typedef struct Relaxer {
    const KpCompile *c;
    const uint32_t *use_counts;
    Rest *rests; /* by instruction */
} Relaxer;

static void note_rests(const KpFunction *function, const KpRegion *region, Rest *rests)
{
    KP_EACH_INST (ref, region) {
        const KpInst *inst = kp_inst(function, ref);
        rests[ref] = (Rest){region->insts.items + ref_at, region->insts.count - ref_at};
        for (unsigned k = 0; k < kp_region_count(inst); k++)
            note_rests(function, &inst->regions[k], rests);
    }
}

static void prepare(KpRewriter *r)
{
    Relaxer *relaxer = r->context;
    relaxer->use_counts = kp_count_uses(r->b->arena, r->from, r->live);
    relaxer->rests = KP_NEW(r->b->arena, Rest, r->from->insts.count);
    note_rests(r->from, &r->from->body, relaxer->rests);
}

/* All the loads and then all the stores, so that each kind is a group again. */
static void update_plainly(KpBuilder *b, const KpInst *atomics, uint32_t count, KpRef *olds)
{
    uint32_t end = 1 + kp_rank_of(kp_type_of(b, atomics->args[0]));
    KpRef args[KP_MAX_RANK + 2];
    memcpy(args, atomics->args, end * sizeof(KpRef));
    for (uint32_t k = 0; k < count; k++) {
        KpInst load = {.op = KP_LOAD, .type = atomics[k].type, .args = args, .arg_count = end};
        load.offset = atomics[k].offset;
        olds[k] = kp_build(b, load);
    }
    for (uint32_t k = 0; k < count; k++) {
        const KpInst *atomic = &atomics[k];
        args[end] = kp_atomic_result(b, atomic->immediate, olds[k], atomic->args[end],
                                     atomic->args[atomic->arg_count - 1]);
        kp_build(
            b,
            (KpInst){.op = KP_STORE, .offset = atomic->offset, .args = args, .arg_count = end + 1});
    }
}

static void relax_group(KpRewriter *r, KpRef ref, uint16_t flags, uint16_t odds)
{
    const Relaxer *relaxer = r->context;
    Rest rest = relaxer->rests[ref];
    KpGroup group = kp_find_group(r->from, rest.insts, rest.count, relaxer->use_counts);
    for (uint32_t at = 1; at < group.length; at++)
        if (r->live[rest.insts[at]] && kp_is_pure(kp_inst(r->from, rest.insts[at])->op))
            kp_copy_inst(r, rest.insts[at]);
    r->b->span = kp_inst(r->from, ref)->span;
    KpInst *atomics = KP_NEW(r->b->arena, KpInst, group.count);
    for (uint32_t k = 0; k < group.count; k++) {
        atomics[k] = kp_mapped_inst(r, kp_inst(r->from, group.members[k]));
        atomics[k].flags |= flags;
    }
    KpRef plain[KP_MAX_GROUP], real[KP_MAX_GROUP];
    KpBranch relaxed = kp_if_open(r->b, kp_field(r->b, KP_RELAXED, atomics->args[0], 0), odds);
    update_plainly(r->b, atomics, group.count, plain);
    kp_if_else(r->b, &relaxed);
    for (uint32_t k = 0; k < group.count; k++)
        real[k] = kp_build(r->b, atomics[k]);
    kp_if_close(r->b, &relaxed, plain, real, group.count, plain);
    for (uint32_t k = 0; k < group.count; k++)
        r->map[group.members[k]] = plain[k];
}

static bool rewrite(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    const KpCompile *c = ((const Relaxer *)r->context)->c;
    if (inst->op != KP_ATOMIC || r->map[ref]) /* the latter with an earlier one of its group */
        return inst->op == KP_ATOMIC;
    int parameter = r->from == kp_kernel(c) ? kp_parameter_index(r->from, inst->args[0]) : -1;
    KpSharing sharing = parameter < 0 ? KP_SHARING_NONE : c->plan.uses[parameter].sharing;
    uint16_t flags = (sharing == KP_SHARING_REGISTER ? KP_FLAG_REGISTER : 0) |
                     (sharing == KP_SHARING_BUFFER ? KP_FLAG_BUFFER : 0) |
                     (c->waits ? KP_FLAG_ORDERED : 0);
    if (sharing == KP_SHARING_BUFFER && c->plan.uses[parameter].row_term)
        kp_remark(c->remarks, inst->span, "atomic", "slabs", 0);
    if (sharing == KP_SHARING_OWN) {
        kp_remark(c->remarks, inst->span, "atomic", "own", 0);
        relax_group(r, ref, flags, KP_FLAG_LIKELY);
    } else if (parameter < 0 && c->plan.stack_bytes) { /* on which a GPU has no atomics */
        relax_group(r, ref, flags, 0);
    } else {
        KpInst atomic = kp_mapped_inst(r, inst);
        atomic.flags |= flags;
        r->map[ref] = kp_build(r->b, atomic);
    }
    return true;
}

void kp_pass_atomics(KpCompile *c)
{
    kp_rewrite_all(c, rewrite, prepare, &(Relaxer){.c = c});
}
