#include "runtime/strategy.h"

#include "base/stack.h"
#include "runtime/clock.h"

#include <math.h>

/* Rough prices. They need only be right within a small factor. */
#define INSTRUCTION_TIME 0.5
#define ATOMIC_TIME 10.0
#define BUFFER_BYTE_TIME 0.15  /* to fill and to merge */
#define SHARED_LINE_TIME 100.0 /* to take a cache line from another core */
#define TERM_TIME 20.0         /* to evaluate one of a formula's, for one slab */

enum {
    GUESSED_TRIPS = 16,
    WORK_PER_WORKER = 10 * KP_MICROSECOND, /* less would not repay a wake-up */
    PHASE_TIME = 3 * KP_MICROSECOND,       /* to collect the workers, and start them again */
    SHORTEST_CHUNK = 2 * KP_MICROSECOND,   /* makes claiming it negligible */
    LONGEST_CHUNK = 250 * KP_MICROSECOND,  /* a forecast 100 times too low still sees Ctrl-C */
    CHUNKS_PER_WORKER = 16,
    CHUNKS_PER_WORKER_WITH_LOOPS = 64, /* their threads may differ greatly */
    PROOF_STACK_BYTES = 64 << 10,      /* for the intervals that show slabs to be apart */
    CHUNKS_PER_SLAB = 4,               /* thinner slabs would fetch more rows twice */
    WORK_PER_OVERHEAD = 20,            /* for each cost that grows with the workers */
    MAX_BUFFER_BYTES = 256 << 20,      /* for one array, over all workers */
    MAX_TOTALS_BYTES = 1 << 10,        /* of an array that registers are flushed to */
};

static double thread_time(const KpPlan *plan, KpForecast work)
{
    if (work.thread_time > 0)
        return work.thread_time;
    return INSTRUCTION_TIME * (plan->cost + 1) * (plan->has_loops ? GUESSED_TRIPS : 1) /
           plan->width;
}

/* The threads of a kernel with loops may take any time until they have been measured. */
static bool is_unbounded(const KpPlan *plan, KpForecast work)
{
    return plan->has_loops && work.thread_time <= 0;
}

/* Such a kernel may wait for earlier threads, which must then be running or done. */
static bool runs_in_order(const KpPlan *plan)
{
    return plan->width == 1 && plan->has_loops && !plan->is_ragged;
}

static double serial_time(const KpPlan *plan, KpForecast work)
{
    return thread_time(plan, work) * (double)work.thread_count;
}

static unsigned chunks_per_worker(const KpPlan *plan)
{
    return plan->has_loops ? CHUNKS_PER_WORKER_WITH_LOOPS : CHUNKS_PER_WORKER;
}

static bool is_relaxed(const KpLaunch *launch, const KpArrayCursor *at, KpSharing sharing)
{
    return at->use->sharing == sharing && kp_array_in(launch->arguments, at)->relaxed;
}

static double array_bytes(const KpLaunch *launch, const KpArrayCursor *at)
{
    return (double)kp_element_count(kp_array_in(launch->arguments, at), at->rank) *
           at->element_bytes;
}

static double atomics_per_thread(const KpArrayCursor *at)
{
    if (at->use->update_count)
        return at->use->update_count;
    return kp_is_tensor(at->element) ? kp_compound(at->element)->count : 1;
}

/* For a scattered reduction without slabs: the cheaper way, and what it adds to the launch. */
static KpWay choose_way(const KpLaunch *launch, const KpArrayCursor *at, KpForecast work,
                        unsigned workers, double *time)
{
    double bytes = array_bytes(launch, at);
    double buffers = bytes * (workers - 1) > MAX_BUFFER_BYTES ? INFINITY : BUFFER_BYTE_TIME * bytes;
    double atomics = ATOMIC_TIME * atomics_per_thread(at) * (double)work.thread_count / workers;
    /* A loop may make any number of updates, so a buffer that is cheap beside the work also wins.
     */
    double budget = 0;
    if (launch->plan->has_loops)
        budget = is_unbounded(launch->plan, work) ? LONGEST_CHUNK
                                                  : serial_time(launch->plan, work) / workers / 2;
    KpWay way = buffers <= fmax(atomics, budget) ? KP_WAY_BUFFERS : KP_WAY_ATOMICS;
    *time = way == KP_WAY_BUFFERS ? buffers : atomics;
    return way;
}

static bool may_use_slabs(const KpLaunch *launch, const KpArrayCursor *at)
{
    return is_relaxed(launch, at, KP_SHARING_BUFFER) && at->use->row_term && !launch->has_windows &&
           !runs_in_order(launch->plan) &&
           BUFFER_BYTE_TIME * array_bytes(launch, at) > PHASE_TIME &&
           kp_elements_are_distinct(kp_array_in(launch->arguments, at), at) &&
           kp_stack_room() >= PROOF_STACK_BYTES;
}

/* Gives a way to each scattered reduction that the slabs do not serve, and returns their time. */
static double share_the_rest(const KpLaunch *launch, KpForecast work, const bool *is_served,
                             KpStrategy *strategy)
{
    double total = 0, time;
    for (KpArrayCursor at = {0}; kp_next_array(launch, &at);) {
        if (!is_relaxed(launch, &at, KP_SHARING_BUFFER) || (is_served && is_served[at.parameter]))
            continue;
        strategy->ways[at.parameter] = choose_way(launch, &at, work, strategy->workers, &time);
        if (strategy->ways[at.parameter] == KP_WAY_ATOMICS)
            strategy->atomics_time += ATOMIC_TIME * atomics_per_thread(&at);
        total += time;
    }
    return total;
}

/* Returns the launch's time with about `count` slabs. *serves_all says that fewer cannot help. */
static double try_slabs(const KpLaunch *launch, KpForecast work, unsigned count,
                        KpStrategy *strategy, bool *serves_all)
{
    KpSlabs *slabs = &strategy->slabs;
    *slabs = kp_cut_slabs(launch, slabs->threads, count);
    bool is_served[KP_MAX_PARAMETERS] = {0}, serves_any = false;
    double checks = 0;
    *serves_all = true;
    for (KpArrayCursor at = {0}; slabs->count && kp_next_array(launch, &at);) {
        if (!may_use_slabs(launch, &at))
            continue;
        unsigned phase_count = kp_phases_needed(launch, &at, slabs);
        slabs->phase_count = phase_count > slabs->phase_count ? phase_count : slabs->phase_count;
        serves_any |= is_served[at.parameter] = phase_count;
        *serves_all &= phase_count > 0;
        /* Any further slabs repay their checks by evening out the load. */
        checks += TERM_TIME * at.use->row_term * fmin(slabs->count, 2.0 * strategy->workers);
    }
    unsigned together = slabs->count / slabs->phase_count;
    /* Nothing is known yet of what idle workers would cost. */
    if (!serves_any || together < (is_unbounded(launch->plan, work) ? strategy->workers : 2))
        return INFINITY;
    strategy->workers = together < strategy->workers ? together : strategy->workers;
    double rounds = (double)kp_divide_up(together, strategy->workers);
    return serial_time(launch->plan, work) * rounds / together + checks +
           PHASE_TIME * (slabs->phase_count - 1) +
           share_the_rest(launch, work, is_served, strategy);
}

/* As many as balance the load and are cheap to check, in two phases; 0 if no array could use any.
 */
static unsigned most_slabs(const KpLaunch *launch, KpForecast work, unsigned workers)
{
    double check_time = 0;
    for (KpArrayCursor at = {0}; kp_next_array(launch, &at);)
        check_time += may_use_slabs(launch, &at) ? TERM_TIME * at.use->row_term : 0;
    if (check_time == 0)
        return 0;
    double affordable = serial_time(launch->plan, work) / workers / WORK_PER_OVERHEAD / check_time;
    unsigned count = 2 * workers,
             useful = workers * chunks_per_worker(launch->plan) / CHUNKS_PER_SLAB;
    while (2 * count <= fmin(affordable, useful))
        count *= 2;
    return count;
}

/* Chooses the slabs and the ways for strategy->workers, or fewer. Returns the launch's time. */
static double share_reductions(const KpLaunch *launch, KpForecast work, KpStrategy *strategy)
{
    const KpStrategy undecided = *strategy;
    double best = serial_time(launch->plan, work) / strategy->workers +
                  share_the_rest(launch, work, NULL, strategy);
    bool serves_all = false;
    for (unsigned count = most_slabs(launch, work, undecided.workers); count >= 2 && !serves_all;) {
        KpStrategy tried = undecided;
        double time = try_slabs(launch, work, count, &tried, &serves_all);
        if (time < best) {
            best = time;
            *strategy = tried;
        }
        count = tried.slabs.count / 2;
    }
    return best;
}

/* A sum in a register is flushed by an atomic after each chunk, so each worker gets totals of its
 * own if that is cheap. Returns whether any are left that they share. */
static bool share_totals(const KpLaunch *launch, KpStrategy *strategy)
{
    bool are_shared = false;
    for (KpArrayCursor at = {0}; kp_next_array(launch, &at);) {
        if (!is_relaxed(launch, &at, KP_SHARING_REGISTER))
            continue;
        if (at.use->may_merge && array_bytes(launch, &at) <= MAX_TOTALS_BYTES)
            strategy->ways[at.parameter] = KP_WAY_BUFFERS;
        else
            are_shared = true;
    }
    return are_shared;
}

/* About `threads`, in whole rows if they are short enough, else in whole vectors. */
static int64_t round_chunk(const KpLaunch *launch, double threads)
{
    const KpPlan *plan = launch->plan;
    const KpGrid *grid = launch->arguments;
    int64_t wanted = (int64_t)fmax(1, threads), unit = plan->width;
    if (plan->rank > 1 && launch->variant != KP_VARIANT_FLAT) {
        int64_t row = grid->dims[plan->rank - 1];
        if (launch->variant == KP_VARIANT_FOLDED)
            row *= grid->dims[plan->rank - 2];
        unit = row <= wanted + unit ? row : unit;
    }
    return kp_divide_up(wanted, unit) * unit;
}

/* If each chunk writes a line that all the workers do, they are long enough to leave it idle. */
static int64_t parallel_chunk(const KpLaunch *launch, KpForecast work, unsigned workers,
                              bool shares_a_line)
{
    const KpPlan *plan = launch->plan;
    double threads = (double)work.thread_count / (workers * chunks_per_worker(plan));
    double time = thread_time(plan, work);
    double shortest =
        fmax(SHORTEST_CHUNK, shares_a_line * WORK_PER_OVERHEAD / 2.0 * SHARED_LINE_TIME * workers);
    if (!is_unbounded(plan, work))
        threads = fmax(threads, shortest / time);
    return round_chunk(launch, fmin(threads, LONGEST_CHUNK / time));
}

bool kp_choose_strategy(const KpLaunch *launch, KpForecast work, unsigned limit,
                        KpStrategy *strategy)
{
    const KpPlan *plan = launch->plan;
    double alone = is_unbounded(plan, work) ? INFINITY : serial_time(plan, work);
    double vectors = (double)kp_divide_up(work.thread_count, plan->width);
    unsigned workers = (unsigned)fmin(fmin(limit, vectors), alone / WORK_PER_WORKER);
    if (workers < 2)
        return false;
    *strategy = (KpStrategy){
        workers,
        .slabs = {.threads = {launch->thread_count - work.thread_count, launch->thread_count},
                  .phase_count = 1}};
    if (share_reductions(launch, work, strategy) >= alone)
        return false;
    workers = strategy->workers;
    bool shares_a_line = share_totals(launch, strategy) || runs_in_order(plan);
    strategy->chunk_size = parallel_chunk(launch, work, workers, shares_a_line);
    strategy->share_count = runs_in_order(plan) ? 1 : workers;
    strategy->shares_tried = (unsigned)fmin(
        workers, fmax(KP_NEAR_SHARES, alone / workers / WORK_PER_OVERHEAD / SHARED_LINE_TIME));
    return true;
}

int64_t kp_serial_chunk(const KpLaunch *launch, KpForecast work, unsigned limit)
{
    /* A sum kept in registers rounds once a chunk. With one worker it repeats bit for bit, because
     * the chunks then depend on no measurement. */
    if (limit == 1)
        work.thread_time = 0;
    double all = (double)launch->thread_count;
    double threads = fmin(all, LONGEST_CHUNK / thread_time(launch->plan, work));
    /* The last launch says little of loops whose bounds are data: start small, and look often. */
    if (launch->plan->has_loops && limit > 1)
        threads = fmin(threads, fmin(all / 8, fmax(all / 32, all - (double)work.thread_count)));
    int64_t size = round_chunk(launch, threads);
    return size < work.thread_count ? size : work.thread_count;
}
