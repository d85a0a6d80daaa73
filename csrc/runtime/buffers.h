/* Private copies of the arrays that a kernel only reduces into. The calling thread, worker 0,
 * updates the real array; each other worker has a copy that starts as the reduction's identity, and
 * is merged in at the end. */
#ifndef KP_RUNTIME_BUFFERS_H
#define KP_RUNTIME_BUFFERS_H

#include "runtime/strategy.h"

/* One allocation serves all the workers, and each is the first to touch its own part. */
typedef struct KpBuffers {
    const KpLaunch *launch;
    const KpStrategy *strategy;
    void *allocation;
    void *block;       /* the launch's, with the strategy's choice of atomics */
    char *parts;       /* from worker 1 on: a copy of `block`, and then its buffers */
    size_t part_bytes; /* 0 if no array has buffers */
} KpBuffers;

/* Borrows its arguments. False without memory. Either way, the caller calls kp_buffers_free. */
bool kp_buffers_create(KpBuffers *buffers, const KpLaunch *launch, const KpStrategy *strategy);
void kp_buffers_free(KpBuffers *buffers);

/* Each worker may call this once, for the arguments to run with. Its buffers are dense, so they
 * suit any variant that the launch does. */
void *kp_buffers_fill(const KpBuffers *buffers, unsigned worker);

/* Takes what kp_buffers_fill gave to workers other than 0, once they have left. May use the pool.
 */
void kp_buffers_merge(const KpBuffers *buffers, void *const *copies, unsigned copy_count);

#endif
