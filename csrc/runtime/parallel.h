/* A loop on every core, for work that is not a kernel. Thread-safe. */
#ifndef KP_RUNTIME_PARALLEL_H
#define KP_RUNTIME_PARALLEL_H

#include <stdint.h>

typedef void KpRangeBody(void *context, int64_t begin, int64_t end);

/* Calls `body` on ranges that cover [0, count) once, on at most `max_threads` (0 for all). Each
 * starts at a multiple of `grain`, which is positive and should be some tens of microseconds of
 * work. */
void kp_parallel_for(int64_t count, int64_t grain, unsigned max_threads, KpRangeBody *body,
                     void *context);

#endif
