/* Running a prepared launch. The calling thread runs chunks alone for as long as the forecast,
 * which it corrects after each, says that workers would not pay; then it shares out what is left.
 */
#include "runtime/launch.h"

#include "runtime/buffers.h"
#include "runtime/clock.h"
#include "runtime/pool.h"
#include "runtime/strategy.h"
#include "runtime/thread.h"
#include "runtime/turns.h"
#include "runtime/worker.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* How often a caller that waits for workers looks after their output. */
enum { WAIT_SLICE = 5 * KP_MILLISECOND };

/* What one worker writes, and the caller reads at the end. */
typedef struct Member {
    KP_OWN_CACHE_LINE int64_t busy_time;
    void *block; /* the arguments that it runs with; NULL until it has claimed a chunk */
} Member;

/* Not on the caller's stack, where its writes would fall on lines that all the workers read. */
typedef struct Team {
    KpRun *run;
    KpStrategy strategy;
    KpBuffers buffers;
    KpChunks *chunks[KP_MAX_SLAB_PHASES]; /* of threads, or else of slabs */
    unsigned phase;
    Member members[];
} Team;

/* A slab is run a chunk at a time, so that the caller sees signals and all see a fault. */
static bool run_claim(const Team *team, KpRunner *runner, const void *block, KpRange claimed)
{
    const KpSlabs *slabs = &team->strategy.slabs;
    KpRange rest =
        slabs->count ? kp_slab(slabs, claimed.begin * slabs->phase_count + team->phase) : claimed;
    for (int64_t size = team->strategy.chunk_size; rest.begin < rest.end; rest.begin += size) {
        KpRange chunk = {rest.begin, rest.end - rest.begin < size ? rest.end : rest.begin + size};
        if (!kp_runner_call(runner, block, chunk))
            return false;
        if (runner->is_caller)
            kp_run_attend(runner->run, kp_nanoseconds());
    }
    return true;
}

static void run_claims(Team *team, KpRunner *runner, KpClaim *claim)
{
    Member *member = &team->members[claim->worker];
    if (!member->block)
        member->block = kp_buffers_fill(&team->buffers, claim->worker);
    int64_t start = kp_nanoseconds();
    while (run_claim(team, runner, member->block, claim->range) &&
           kp_chunks_claim(team->chunks[team->phase], claim)) {
    }
    member->busy_time += kp_nanoseconds() - start;
}

static void help(void *context, unsigned worker)
{
    Team *team = context;
    KpRunner runner;
    kp_runner_start(&runner, team->run, false);
    KpClaim claim = {.worker = worker};
    if (kp_chunks_claim(team->chunks[team->phase], &claim))
        run_claims(team, &runner, &claim);
}

static void free_team(Team *team)
{
    for (unsigned phase = 0; phase < KP_MAX_SLAB_PHASES; phase++)
        free(team->chunks[phase]);
    kp_buffers_free(&team->buffers);
    free(team);
}

/* NULL without memory. */
static Team *create_team(KpRun *run, const KpStrategy *strategy)
{
    Team *team = aligned_alloc(_Alignof(Team), sizeof *team + strategy->workers * sizeof(Member));
    if (!team)
        return NULL;
    *team = (Team){.run = run, .strategy = *strategy};
    memset(team->members, 0, strategy->workers * sizeof(Member));
    bool done = kp_buffers_create(&team->buffers, run->launch, &team->strategy);
    const KpSlabs *slabs = &strategy->slabs;
    for (unsigned phase = 0; done && phase < slabs->phase_count; phase++)
        done = (team->chunks[phase] = kp_chunks_create(
                    slabs->count ? (KpRange){0, slabs->count / slabs->phase_count} : slabs->threads,
                    slabs->count ? 1 : strategy->chunk_size, strategy->share_count,
                    strategy->shares_tried));
    if (done)
        return team;
    free_team(team);
    return NULL;
}

static void run_phase(Team *team, KpRunner *caller)
{
    KpClaim claim = {.worker = 0};
    kp_chunks_claim(team->chunks[team->phase], &claim);
    kp_pool_offer(team->strategy.workers, help, team);
    run_claims(team, caller, &claim);
    while (!kp_pool_collect(WAIT_SLICE))
        kp_run_attend(team->run, kp_nanoseconds());
}

/* Runs the rest of the launch and measures work->thread_time. False if it could not start.
 * Not inlined, so that a launch on one thread needs little stack. */
__attribute__((noinline)) static bool run_in_parallel(KpRunner *caller, KpForecast *work,
                                                      const KpStrategy *strategy)
{
    if (!kp_pool_acquire())
        return false;
    KpRun *run = caller->run;
    Team *team = create_team(run, strategy);
    for (; team && team->phase < strategy->slabs.phase_count && !run->stopped; team->phase++)
        run_phase(team, caller);
    kp_pool_release();
    if (!team)
        return false;

    int64_t busy_time = 0;
    void *copies[KP_MAX_WORKERS];
    unsigned copy_count = 0;
    for (unsigned worker = 0; worker < strategy->workers; worker++) {
        busy_time += team->members[worker].busy_time;
        if (worker > 0 && team->members[worker].block)
            copies[copy_count++] = team->members[worker].block;
    }
    if (!run->stopped)
        kp_buffers_merge(&team->buffers, copies, copy_count);
    free_team(team);
    double measured = (double)busy_time / (double)work->thread_count;
    work->thread_time = fmax(measured - strategy->atomics_time, measured / 16);
    return true;
}

static void run_timed(KpRunner *caller, KpCode *code, unsigned limit)
{
    KpRun *run = caller->run;
    const KpLaunch *launch = run->launch;
    KpForecast work = {launch->thread_count,
                       atomic_load_explicit(&code->thread_nanoseconds, memory_order_relaxed)};
    int64_t start = kp_nanoseconds(), done = 0;
    while (work.thread_count > 0) {
        KpStrategy strategy;
        if (kp_choose_strategy(launch, work, limit, &strategy) &&
            run_in_parallel(caller, &work, &strategy))
            break;
        KpRange chunk = {done, done + kp_serial_chunk(launch, work, limit)};
        if (!kp_runner_call(caller, launch->arguments, chunk))
            break;
        int64_t now = kp_nanoseconds();
        done = chunk.end;
        work = (KpForecast){launch->thread_count - done, (double)(now - start + 1) / (double)done};
        kp_run_attend(run, now);
    }
    if (!run->stopped)
        atomic_store_explicit(&code->thread_nanoseconds, (float)work.thread_time,
                              memory_order_relaxed);
}

/* The caller runs threads too, and threading.stack_size() may have left it little room. */
static bool check_stack(const KpPlan *plan, KpError *error)
{
    enum { NEGLIGIBLE_BYTES = 4 << 10, SPARE_BYTES = 64 << 10 };
    return plan->stack_bytes <= NEGLIGIBLE_BYTES ||
           plan->stack_bytes + SPARE_BYTES <= kp_stack_room() ||
           kp_error_set(error, KP_ERROR_MEMORY, NULL,
                        "the kernel's local arrays need %u KiB of stack, and this thread has %zu "
                        "KiB left; raise threading.stack_size(), or lower `cpu_simd_width`",
                        (plan->stack_bytes + SPARE_BYTES) >> 10, kp_stack_room() >> 10);
}

bool kp_launch_run(const KpLaunch *launch, KpCode *code, unsigned max_threads,
                   const KpLaunchHost *host, KpError *warning, KpError *error)
{
    if (launch->thread_count == 0)
        return true;
    if (!check_stack(launch->plan, error))
        return false;
    KpRun run = {.launch = launch,
                 .entry = code->entry,
                 .host = host,
                 .warning = warning,
                 .error = error,
                 .output = KP_OUTPUT_EMPTY};
    KpTurn turn;
    if (kp_turn_begin(&turn, &run)) {
        KpRunner caller;
        kp_runner_start(&caller, &run, true);
        if (kp_is_tiny(launch))
            kp_runner_call(&caller, launch->arguments, (KpRange){0, launch->thread_count});
        else
            run_timed(&caller, code, kp_pool_size(max_threads));
    }
    kp_turn_end(&turn);
    return kp_run_finish(&run);
}
