#include "runtime/chunks.h"

#include "runtime/thread.h"

#include <stdlib.h>

/* Counts chunks, not items, so that overshooting the end cannot overflow. */
typedef struct Share {
    KP_OWN_CACHE_LINE _Atomic int64_t next;
    int64_t end;
} Share;

struct KpChunks {
    KpRange range;
    int64_t chunk_size;
    unsigned share_count, shares_tried;
    Share shares[];
};

KpChunks *kp_chunks_create(KpRange range, int64_t chunk_size, unsigned share_count,
                           unsigned shares_tried)
{
    KpChunks *chunks = aligned_alloc(_Alignof(Share), sizeof *chunks + share_count * sizeof(Share));
    if (!chunks)
        return NULL;
    chunks->range = range;
    chunks->chunk_size = chunk_size;
    chunks->share_count = share_count;
    chunks->shares_tried = shares_tried < share_count ? shares_tried : share_count;
    int64_t count = kp_divide_up(range.end - range.begin, chunk_size), next = 0;
    for (unsigned i = 0; i < share_count; i++) {
        atomic_init(&chunks->shares[i].next, next);
        next += count / share_count + (i < count % share_count);
        chunks->shares[i].end = next;
    }
    return chunks;
}

bool kp_chunks_claim(KpChunks *chunks, KpClaim *claim)
{
    unsigned limit = claim->worker ? chunks->shares_tried : chunks->share_count;
    for (; claim->shares_finished < limit; claim->shares_finished++) {
        Share *share =
            &chunks->shares[(claim->worker + claim->shares_finished) % chunks->share_count];
        /* Looking first lets all the workers that pass a finished share keep it in their caches. */
        if (atomic_load_explicit(&share->next, memory_order_relaxed) >= share->end)
            continue;
        int64_t chunk = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed);
        if (chunk >= share->end)
            continue;
        int64_t begin = chunks->range.begin + chunk * chunks->chunk_size;
        int64_t left = chunks->range.end - begin;
        claim->range =
            (KpRange){begin, begin + (left < chunks->chunk_size ? left : chunks->chunk_size)};
        return true;
    }
    return false;
}
