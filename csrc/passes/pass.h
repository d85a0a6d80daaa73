/* The passes. Each replaces `functions` with new ones; pipeline.def puts them in order. */
#ifndef KP_PASSES_PASS_H
#define KP_PASSES_PASS_H

#include "base/options.h"
#include "base/remarks.h"
#include "ir/rewrite.h"

typedef struct KpCompile {
    KpArena *arena;
    const KpProgram *program; /* NULL for IR that came from text */
    const KpOptions *options;
    const KpTarget *target;
    const KpDeviceOptions *device; /* NULL for the CPU */
    KpVariant variant;
    KpFunctions functions;
    KpPlan plan;           /* once kp_pass_plan has run */
    bool waits;            /* likewise: a loop may wait for another thread */
    uint32_t waiting_span; /* of such a loop */
    size_t argument_bytes; /* of the block, once kp_pass_arrays has run */
    KpRemarks *remarks;    /* may be NULL */
} KpCompile;

typedef void KpPassFunction(KpCompile *c);

typedef struct KpPass {
    const char *name;
    KpPassFunction *run;
    bool is_for_cuda; /* alone */
} KpPass;

/* In order, ending with a NULL name. */
extern const KpPass kp_passes[];

#define PASS(name, is_for_cuda) KpPassFunction kp_pass_##name;
#include "passes/pipeline.def"

/* The part of kp_pass_plan that the `deterministic` option adds. */
void kp_plan_sums(KpCompile *c);
/* The part that fills plan.suspects, from the uses. */
void kp_find_suspects(KpCompile *c);

/* Rewrites every function through `hook`, after `prepare`, which may be NULL, has seen it. */
void kp_rewrite_all(KpCompile *c, KpRewriteHook *hook, void (*prepare)(KpRewriter *r),
                    void *context);

/* kp_walk over every function. */
void kp_walk_all(const KpCompile *c,
                 void (*visit)(void *context, const KpFunction *function, KpRef ref),
                 void *context);

static inline const KpFunction *kp_kernel(const KpCompile *c)
{
    return c->functions.items[c->functions.count - 1];
}

/* The value at `offset` in the block of arguments (ir/abi.h). */
KpRef kp_argument(KpBuilder *b, KpType type, size_t offset, uint16_t flags);

/* The position of `ref` among the function's parameters, or -1. */
int kp_parameter_index(const KpFunction *function, KpRef ref);

#endif
