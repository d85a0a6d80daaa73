/* The least that a thread pool can cost: workers are pinned, and spin until it is stopped. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>

enum { LINE_BYTES = 64, WIDEST_VECTOR = 16, LONG_RANGE = 4096 };

typedef void Task(const void *arguments, int begin, int end, int worker);

typedef struct {
    Task *task;
    const void *arguments;
    int count;
    int grain; /* items to take at a time, or 0 for one equal share each */
} Step;

static alignas(LINE_BYTES) atomic_int generation;
static const Step *current; /* NULL ends the workers */
static alignas(LINE_BYTES) atomic_int next_item;
static alignas(LINE_BYTES) atomic_int running;
static alignas(LINE_BYTES) int workers;
static pthread_t threads[CPU_SETSIZE];
static cpu_set_t allowed;

static int share_start(int count, int worker)
{
    int start = (int)((int64_t)count * worker / workers);
    return worker == workers || count < LONG_RANGE ? start : start - start % WIDEST_VECTOR;
}

static void take_part(const Step *step, int worker)
{
    int count = step->count, grain = step->grain;
    if (!grain) {
        int begin = share_start(count, worker), end = share_start(count, worker + 1);
        if (begin < end)
            step->task(step->arguments, begin, end, worker);
        return;
    }
    for (int begin; (begin = atomic_fetch_add(&next_item, grain)) < count;)
        step->task(step->arguments, begin, count - begin < grain ? count : begin + grain, worker);
}

static void pin(int worker)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && worker-- == 0)
            CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

static void *serve(void *number)
{
    int worker = (int)(intptr_t)number;
    pin(worker);
    for (int seen = 0;; seen++) {
        while (atomic_load(&generation) == seen) {
        }
        if (!current)
            return NULL;
        take_part(current, worker);
        atomic_fetch_sub(&running, 1);
    }
}

/* One worker for each core that the process may use, the caller included. Returns an errno. */
int pool_start(void)
{
    sched_getaffinity(0, sizeof allowed, &allowed);
    workers = CPU_COUNT(&allowed);
    generation = 0;
    for (intptr_t worker = 1; worker < workers; worker++) {
        int error = pthread_create(&threads[worker], NULL, serve, (void *)worker);
        if (error)
            return error;
    }
    pin(0);
    return 0;
}

/* Each step has ended on every worker before the next begins. */
void pool_run(const Step *steps, int count)
{
    for (current = steps; current < steps + count; current++) {
        atomic_store_explicit(&next_item, 0, memory_order_relaxed);
        atomic_store_explicit(&running, workers - 1, memory_order_relaxed);
        atomic_fetch_add(&generation, 1);
        take_part(current, 0);
        while (atomic_load(&running)) {
        }
    }
}

void pool_stop(void)
{
    current = NULL;
    atomic_fetch_add(&generation, 1);
    for (int worker = 1; worker < workers; worker++)
        pthread_join(threads[worker], NULL);
    sched_setaffinity(0, sizeof allowed, &allowed);
}
