/* The accesses to the scalars of one element, which can share a test and an address. */
#ifndef KP_PASSES_GROUP_H
#define KP_PASSES_GROUP_H

#include "ir/abi.h"
#include "ir/ir.h"

enum { KP_MAX_GROUP = 64 };

typedef struct KpGroup {
    KpRef members[KP_MAX_GROUP]; /* in order; no two move the same scalar */
    uint32_t count;
    uint32_t length; /* how many instructions it spans, those between its members included */
} KpGroup;

/* It may guard a later load, which then must not be tried first. */
static inline bool kp_is_assertion(const KpInst *inst)
{
    return inst->op == KP_CHECK && inst->immediate == KP_FAULT_ASSERTION;
}

/* The group that starts with the access insts[0], among the `count` instructions that are left of
 * its region. Loads may all be done at the first. So may stores and atomics, once the instructions
 * between them, which are pure, have been. An atomic whose result is used stays alone. */
KpGroup kp_find_group(const KpFunction *function, const KpRef *insts, uint32_t count,
                      const uint32_t *use_counts);

/* The same for accesses to scalars whose indices differ only by small constants in the last one, as
 * in a[i, 0] and a[i, 1], or in x[3 * i] and x[3 * i + 1]. */
KpGroup kp_find_row(const KpFunction *function, const KpRef *insts, uint32_t count,
                    const uint32_t *use_counts);
/* How many elements after the access `first` a member of its row lies. */
int kp_distance_in_row(const KpFunction *function, const KpInst *first, const KpInst *member);

#endif
