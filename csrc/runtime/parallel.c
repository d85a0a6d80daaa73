#include "runtime/parallel.h"

#include "runtime/chunks.h"
#include "runtime/pool.h"
#include "runtime/thread.h"

#include <stdlib.h>

typedef struct Loop {
    KpChunks *chunks;
    KpRangeBody *body;
    void *context;
} Loop;

static void work(void *context, unsigned worker)
{
    const Loop *loop = context;
    for (KpClaim claim = {.worker = worker}; kp_chunks_claim(loop->chunks, &claim);)
        loop->body(loop->context, claim.range.begin, claim.range.end);
}

static bool run_on_pool(int64_t count, int64_t grain, unsigned max_threads, Loop loop)
{
    int64_t chunk_count = kp_divide_up(count, grain);
    unsigned workers = kp_pool_size(max_threads);
    workers = chunk_count < workers ? (unsigned)chunk_count : workers;
    if (workers < 2 || !kp_pool_acquire())
        return false;
    loop.chunks = kp_chunks_create((KpRange){0, count}, grain, workers, workers);
    bool ran = loop.chunks;
    if (ran) {
        kp_pool_offer(workers, work, &loop);
        work(&loop, 0);
        while (!kp_pool_collect(KP_FOREVER)) {
        }
    }
    kp_pool_release();
    free(loop.chunks);
    return ran;
}

void kp_parallel_for(int64_t count, int64_t grain, unsigned max_threads, KpRangeBody *body,
                     void *context)
{
    if (count > grain && run_on_pool(count, grain, max_threads, (Loop){NULL, body, context}))
        return;
    if (count > 0)
        body(context, 0, count);
}
