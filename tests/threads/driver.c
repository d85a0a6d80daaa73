/* Uses the runtime from several threads at once, as Python's threads may. */
#include "driver.h"

#include "native/job.h"
#include "runtime/cache.h"
#include "runtime/cores.h"
#include "runtime/parallel.h"
#include "runtime/pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

/* Whatever the machine has, so that the pool's tree has a second level. */
unsigned kp_count_cores(void)
{
    return 12;
}

static void count_up(void *numbers, int64_t begin, int64_t end)
{
    for (int64_t i = begin; i < end; i++)
        ((int64_t *)numbers)[i] += i;
}

static void share_out_a_loop(unsigned round)
{
    enum { COUNT = 1 << 15 };
    int64_t *numbers = calloc(COUNT, sizeof *numbers);
    kp_parallel_for(COUNT, 100, 2 * round, count_up, numbers);
    for (int64_t i = 0; i < COUNT; i++)
        CHECK(numbers[i] == i);
    free(numbers);
}

static void run_job(KpCpuRun *run, size_t (*scratch_bytes)(const void *, unsigned), const void *job)
{
    unsigned workers = kp_pool_size(0);
    KpCpuSite site = {workers, malloc(scratch_bytes(job, workers))};
    run(job, &site);
    free(site.scratch);
}

/* Not in place. There a worker may read a tile while it is overwritten, as a seqlock's reader does,
 * and then discards what it read: see add_tile. ThreadSanitizer does not follow the fences. */
static void scan(unsigned round)
{
    enum { COUNT = 1 << 17 };
    uint32_t *terms = malloc(COUNT * sizeof *terms), *sums = malloc(COUNT * sizeof *sums);
    for (uint32_t i = 0; i < COUNT; i++)
        terms[i] = round;
    run_job(kp_scan_on_cpu, kp_scan_cpu_scratch_bytes,
            &(KpScan){(char *)terms, (char *)sums, COUNT, 1, KP_U32, false});
    for (uint32_t i = 0; i < COUNT; i++)
        CHECK(sums[i] == i * round);
    free(terms);
    free(sums);
}

static void sort(unsigned round)
{
    enum { COUNT = 1 << 16, ODD = 40503 };
    uint32_t *keys = calloc(COUNT, 2 * sizeof *keys), *values = calloc(COUNT, 2 * sizeof *values);
    for (uint32_t i = 0; i < COUNT; i++)
        values[i] = ~(keys[i] = (i * ODD + round) % COUNT);
    run_job(kp_sort_on_cpu, kp_sort_cpu_scratch_bytes,
            &(KpSort){(char *)keys, (char *)values, COUNT, KP_U32, 4, .end_bit = 32});
    for (uint32_t i = 0; i < COUNT; i++)
        CHECK(keys[i] == i && values[i] == ~i);
    free(keys);
    free(values);
}

static atomic_uint hits;

/* Entries are read while they are replaced and evicted. */
static void use_the_cache(unsigned round)
{
    enum { KEYS = 16, SIZE = 1000 };
    kp_cache_set_limit((uint64_t)(round + KEYS / 2) * SIZE);
    for (int turn = 0; turn < 2 * KEYS; turn++) {
        char key[] = {(char)('a' + turn / 2), 0}, content[SIZE];
        memset(content, key[0], SIZE);
        KpBytes found;
        if (!kp_cache_read("cache/kernels", key, &found)) {
            kp_cache_write("cache/kernels", key, (KpBytes){content, SIZE});
            continue;
        }
        CHECK(found.size == SIZE && memcmp(found.data, content, SIZE) == 0);
        free(found.data);
        hits++;
    }
}

static void *call(void *scenario)
{
    for (unsigned round = 0; round < ROUNDS; round++)
        (*(Scenario **)scenario)(round);
    return NULL;
}

int main(void)
{
    Scenario *scenarios[] = {share_out_a_loop,
                             scan,
                             sort,
                             update_one_array,
                             reduce_through_buffers,
                             reduce_through_totals,
                             reduce_in_slabs,
                             print_from_workers,
                             fault_in_workers,
                             interrupt_a_loop,
                             use_the_cache};
    for (size_t index = 0; index < KP_COUNT(scenarios); index++) {
        pthread_t callers[CALLERS];
        for (int k = 0; k < CALLERS; k++)
            CHECK(pthread_create(&callers[k], NULL, call, (void *)&scenarios[index]) == 0);
        for (int k = 0; k < CALLERS; k++)
            pthread_join(callers[k], NULL);
    }
    check_updates();
    CHECK(hits > 0);
    return 0;
}
