/* The cost model of a launch: how many workers, in what chunks, and with which kind of atomics.
 * Any answer gives correct results. Times are in nanoseconds. Thread-safe. */
#ifndef KP_RUNTIME_STRATEGY_H
#define KP_RUNTIME_STRATEGY_H

#include "runtime/launch.h"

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

/* From 1 to `limit`, the caller included. */
unsigned kp_choose_workers(const KpLaunch *launch, KpForecast work, unsigned limit);

/* Clears `relaxed` in a copy of the launch's block for each array that is better served by real
 * atomics than by private buffers. Returns the time that those add to a thread. */
double kp_choose_atomics(const KpLaunch *launch, KpForecast work, unsigned workers, void *block);

int64_t kp_parallel_chunk(const KpLaunch *launch, KpForecast work, unsigned workers);
/* The threads to run on the caller before choosing again. At most those that are left. */
int64_t kp_serial_chunk(const KpLaunch *launch, KpForecast work, unsigned limit);

#endif
