/* The cost model of a launch: how many workers, in what chunks, and how they share the arrays that
 * they reduce into. Times are in nanoseconds, and a wrong one costs only speed. Thread-safe. */
#ifndef KP_RUNTIME_STRATEGY_H
#define KP_RUNTIME_STRATEGY_H

#include "runtime/launch.h"
#include "runtime/slabs.h"

/* The work that is left. */
typedef struct KpForecast {
    int64_t thread_count;
    double thread_time; /* measured, with plain updates for reductions; 0 if unknown */
} KpForecast;

/* Too small to be worth a look at the clock. */
static inline bool kp_is_tiny(const KpLaunch *launch)
{
    enum { TINY_INSTRUCTIONS = 4096 };
    const KpPlan *plan = launch->plan;
    return launch->thread_count <= plan->width ||
           (!plan->has_loops &&
            (double)launch->thread_count * plan->cost <= TINY_INSTRUCTIONS * plan->width);
}

/* How several workers share an array. */
typedef enum KpWay {
    KP_WAY_AS_IT_IS, /* they need nothing, or slabs keep them apart */
    KP_WAY_BUFFERS,  /* see buffers.h */
    KP_WAY_ATOMICS,  /* its `relaxed` is cleared */
} KpWay;

typedef struct KpStrategy {
    unsigned workers;      /* the caller included */
    unsigned share_count;  /* see chunks.h */
    unsigned shares_tried; /* likewise */
    int64_t chunk_size;
    KpSlabs slabs;       /* always has the threads; a `count` of 0 shares them out as chunks */
    double atomics_time; /* what KP_WAY_ATOMICS adds to each thread */
    uint8_t ways[KP_MAX_PARAMETERS];
} KpStrategy;

/* For at most `limit` workers. False if the caller is better off alone. */
bool kp_choose_strategy(const KpLaunch *launch, KpForecast work, unsigned limit,
                        KpStrategy *strategy);

/* The threads to run on the caller before choosing again. At most those that are left. */
int64_t kp_serial_chunk(const KpLaunch *launch, KpForecast work, unsigned limit);

#endif
