/* `launcher KERNEL WORKERS MICROSECONDS` runs one launch, forecast to take each worker that long,
 * and prints its counts. The kernels are C that does what generated code would. They sleep where
 * that would work, so that all the workers take part on any number of cores. */
#include "counter.h"

#include "ir/ir.h"
#include "runtime/cores.h"
#include "runtime/launch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { THREADS_PER_WORKER = 4096, BINS = 32 };

typedef struct Block {
    KpGrid grid;
    KpArrayArgument array;
} Block;

static unsigned workers;
static int32_t *values; /* the launch's array */

unsigned kp_count_cores(void)
{
    return workers;
}

static void work(void)
{
    static _Thread_local bool has_begun;
    if (!has_begun)
        wait_for_all(workers);
    has_begun = true;
    usleep(100);
}

/* a[i] = 1 */
static void own(const void *block, int64_t begin, int64_t end, KpWorker *worker)
{
    work();
    for (int64_t i = begin; i < end; i++)
        ((int32_t *)((const Block *)block)->array.data)[i]++;
}

/* a[0] += 1 */
static void total(const void *block, int64_t begin, int64_t end, KpWorker *worker)
{
    work();
    atomic_fetch_add((_Atomic int32_t *)((const Block *)block)->array.data, (int32_t)(end - begin));
}

/* a[hash(i)] += 1 */
static void histogram(const void *block, int64_t begin, int64_t end, KpWorker *worker)
{
    work();
    for (int64_t i = begin; i < end; i++)
        ((int32_t *)((const Block *)block)->array.data)[i % BINS]++;
}

/* a[i - 1] += 1; a[(i + 1) % len(a)] += 1. It sleeps between loading and storing its outermost
 * elements, so an update is lost if a neighbour runs meanwhile. */
static void stencil(const void *block, int64_t begin, int64_t end, KpWorker *worker)
{
    const KpArrayArgument *array = &((const Block *)block)->array;
    if ((int32_t *)array->data != values || !array->relaxed) {
        fputs("the stencil got buffers or atomics\n", stderr);
        exit(1);
    }
    int64_t count = array->shape[0];
    int32_t *first = &values[(begin + count - 1) % count], *last = &values[end % count];
    int32_t before[] = {*first, *last};
    work();
    *first = before[0] + 1;
    *last = before[1] + 1;
    for (int64_t i = begin + 1; i < end; i++) {
        values[i - 1]++;
        values[i]++;
    }
}

static const KpFormula stencil_formula = {
    10,
    {[1] = {KP_TID, KP_I32},
     [2] = {KP_CONST, KP_I32, .value = 1},
     [3] = {KP_SUB, KP_I32, {1, 2}},
     [4] = {KP_ADD, KP_I32, {1, 2}},
     [5] = {KP_ARGUMENT, KP_I64, .value = offsetof(Block, array.shape)},
     [6] = {KP_CAST, KP_I32, {5}},
     [7] = {KP_REM, KP_I32, {4, 6}},
     [8] = {KP_UNDEF, KP_BOOL},
     [9] = {KP_SELECT, KP_I64, {8, 3, 7}}},
};

typedef struct Kernel {
    const char *name;
    KpEntry *entry;
    KpParameterUse use;
    int64_t length;  /* of the array; 0 for an element a thread */
    int32_t updates; /* by each thread */
    bool waits;
} Kernel;

static const Kernel kernels[] = {
    {"own", own, {.written = true}, 0, 1},
    {"total", total, {.atomic = true, .sharing = KP_SHARING_REGISTER, .may_merge = true}, 1, 1},
    {"histogram", histogram, {.atomic = true, .sharing = KP_SHARING_BUFFER}, BINS, 1},
    {"stencil", stencil, {.atomic = true, .sharing = KP_SHARING_BUFFER, .row_term = 9}, 0, 2},
    {"shared_total", total, {.atomic = true, .sharing = KP_SHARING_REGISTER}, 1, 1},
    {"in_order", own, {.written = true}, 0, 1, .waits = true},
};

static bool is_interrupted(void *context)
{
    return false;
}

int main(int argc, char **argv)
{
    const Kernel *kernel = kernels;
    while (strcmp(kernel->name, argv[1]) != 0)
        kernel++;
    workers = (unsigned)atoi(argv[2]);
    int64_t threads = (int64_t)workers * THREADS_PER_WORKER;
    int64_t length = kernel->length ? kernel->length : threads;
    values = aligned_alloc(128, (size_t)(length + 31) / 32 * 128);
    memset(values, 0, (size_t)length * sizeof *values);

    static KpPlan plan = {.rank = 1, .cost = 10, .parameter_count = 1};
    plan.width = kernel->waits ? 1 : 16;
    plan.has_loops = kernel->waits;
    plan.uses[0] = kernel->use;
    plan.formula = stencil_formula;
    static Block block;
    block.array = (KpArrayArgument){(char *)values, {length}, {sizeof *values}};
    static KpType type;
    type = kp_array_of(KP_I32, 1);
    static KpLaunch launch = {.plan = &plan, .types = &type, .arguments = &block};
    KpCode *code = calloc(1, sizeof *code);
    code->entry = kernel->entry;
    code->thread_nanoseconds = (float)(1000 * atof(argv[3]) / THREADS_PER_WORKER);
    KpError warning = {0}, error = {0};
    if (!kp_launch_prepare(&launch, &threads, 1, &error))
        return 1;

    start_counting();
    bool done = kp_launch_run(&launch, code, 0, &(KpLaunchHost){is_interrupted}, &warning, &error);
    Counts counts = stop_counting(workers);

    int64_t wrong = 0;
    for (int64_t i = 0; i < length; i++)
        wrong += values[i] != kernel->updates * threads / length;
    printf("{\"wrong\": %lld, \"writers\": %u, \"handovers\": %u, \"common_lines\": %u, "
           "\"common_writes\": %u, \"worker_allocations\": %u}\n",
           (long long)wrong, counts.writers, counts.handovers, counts.common_lines,
           counts.common_writes, counts.worker_allocations);
    return !done;
}
