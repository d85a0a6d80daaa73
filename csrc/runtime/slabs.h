/* Scattered reductions with no buffers. The threads are cut into slabs along the launch's first
 * axis. If the slabs that run together update different rows of an array, they may all update it
 * plainly. A stencil's slab meets only the two beside it, so the even ones run first, and then the
 * odd ones. Thread-safe. */
#ifndef KP_RUNTIME_SLABS_H
#define KP_RUNTIME_SLABS_H

#include "runtime/arguments.h"
#include "runtime/chunks.h"

enum { KP_MAX_SLAB_PHASES = 2 };

typedef struct KpSlabs {
    KpRange threads;
    int64_t unit;         /* threads; a slab ends at a multiple of it, or with the launch */
    unsigned count;       /* even, so that the first and the last are in different phases */
    unsigned phase_count; /* 1 or 2. Slab k runs in phase k % phase_count */
} KpSlabs;

/* At most `count` slabs, which may be none, in one phase. The launch must have a tid(). */
KpSlabs kp_cut_slabs(const KpLaunch *launch, KpRange threads, unsigned count);
KpRange kp_slab(const KpSlabs *slabs, int64_t index);

/* How many phases keep the slabs' updates of an array apart: 1 or 2, or 0 if neither is known to.
 */
unsigned kp_phases_needed(const KpLaunch *launch, const KpArrayCursor *at, const KpSlabs *slabs);

#endif
