/* Private copies of the arrays that a kernel only reduces into (KP_SHARING_BUFFER). The calling
 * thread updates the real array plainly; each other worker has a copy that starts as the
 * reduction's identity, and is merged in at the end. */
#ifndef KP_RUNTIME_BUFFERS_H
#define KP_RUNTIME_BUFFERS_H

#include "runtime/arguments.h"

/* Whether the kernel updates this array plainly, so that a second worker would need a copy. */
static inline bool kp_needs_buffer(void *block, const KpArrayCursor *at)
{
    return at->use->sharing == KP_SHARING_BUFFER && kp_array_in(block, at)->relaxed;
}

/* A copy of `block` in which those arrays are private and dense, so it suits any variant that
 * `block` does. It is one allocation, which the caller frees. NULL without memory. */
void *kp_buffers_create(const KpLaunch *launch, void *block);

/* Merges `copies`, any of which may be NULL, into the arrays of `block`. May use the pool. */
void kp_buffers_merge(const KpLaunch *launch, void *block, void *const *copies, unsigned copy_count,
                      unsigned max_threads);

#endif
