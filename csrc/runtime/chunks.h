/* A range cut into chunks for workers to claim. It is split into equal shares, and a worker starts
 * on the share of its own number, so it meets the memory that it left in its cache at the previous
 * launch, and counts on a cache line of its own. Then it helps with those after it, in turn. Within
 * a share, chunks go out in increasing order. */
#ifndef KP_RUNTIME_CHUNKS_H
#define KP_RUNTIME_CHUNKS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct KpRange {
    int64_t begin, end;
} KpRange;

typedef struct KpChunks KpChunks;

/* One worker's progress. Starts as {.worker = number}. */
typedef struct KpClaim {
    unsigned worker, shares_finished;
    KpRange range;
} KpClaim;

/* Enough shares for a worker to try when the work is short or even. */
enum { KP_NEAR_SHARES = 8 };

/* A worker tries at most `shares_tried`, its own first; but worker 0, who may be alone, tries all.
 * The caller frees it. NULL without memory. */
KpChunks *kp_chunks_create(KpRange range, int64_t chunk_size, unsigned share_count,
                           unsigned shares_tried);
/* Sets claim->range, or returns false when this worker has no more to do. Thread-safe. */
bool kp_chunks_claim(KpChunks *chunks, KpClaim *claim);

static inline int64_t kp_divide_up(int64_t count, int64_t divisor)
{
    return count / divisor + (count % divisor != 0);
}

#endif
