/* Workers form a tree. Each has a mailbox on a cache line that only it and its parent touch, offers
 * a task to its children before starting on it, and collects them before reporting back. So no
 * thread makes more than FAN_OUT wake-up calls, and no word is contended, however many there are.
 */
#include "runtime/pool.h"

#include "runtime/clock.h"
#include "runtime/cores.h"
#include "runtime/thread.h"

#include <fenv.h>
#include <pthread.h>
#include <stddef.h>

enum { FAN_OUT = 8 };
/* Long enough to bridge the Python between two launches, since waking takes tens of microseconds.
 */
enum { SPIN = 200 * KP_MICROSECOND };

/* The parent moves a mailbox from IDLE to OFFERED and perhaps back; the worker, on to BUSY and
 * IDLE. */
enum { IDLE, OFFERED, BUSY };

typedef struct Mailbox {
    KP_OWN_CACHE_LINE KpFlag state;
} Mailbox;

static Mailbox mailboxes[KP_MAX_WORKERS];

static struct {
    KP_OWN_CACHE_LINE _Atomic unsigned size; /* 0 until it is first needed */
    atomic_bool held;
    unsigned thread_count; /* started, as workers from 1 up */
    /* The offer, which all the workers read. */
    KP_OWN_CACHE_LINE unsigned worker_count;
    KpTask *task;
    void *context;
    fenv_t environment;
} pool;

static unsigned first_child(unsigned worker)
{
    return worker * FAN_OUT + 1;
}

static unsigned end_of_children(unsigned worker)
{
    unsigned end = first_child(worker) + FAN_OUT;
    return end < pool.worker_count ? end : pool.worker_count;
}

static void offer_to_children(unsigned worker)
{
    for (unsigned child = first_child(worker); child < end_of_children(worker); child++)
        kp_flag_set(&mailboxes[child].state, OFFERED);
}

static bool collect_children(unsigned worker, int64_t timeout)
{
    for (unsigned child = first_child(worker); child < end_of_children(worker); child++)
        kp_flag_swap(&mailboxes[child].state, OFFERED, IDLE);
    for (unsigned child = first_child(worker); child < end_of_children(worker); child++)
        if (!kp_flag_wait_while(&mailboxes[child].state, BUSY, SPIN, timeout))
            return false;
    return true;
}

static void *serve(void *context)
{
    Mailbox *mailbox = context;
    unsigned worker = (unsigned)(mailbox - mailboxes);
    for (;;) {
        kp_flag_wait_while(&mailbox->state, IDLE, SPIN, KP_FOREVER);
        if (!kp_flag_swap(&mailbox->state, OFFERED, BUSY))
            continue;
        offer_to_children(worker);
        fesetenv(&pool.environment);
        pool.task(pool.context, worker);
        while (!collect_children(worker, KP_FOREVER)) {
        }
        kp_flag_set(&mailbox->state, IDLE);
    }
    return NULL;
}

unsigned kp_pool_size(unsigned max_threads)
{
    unsigned size = atomic_load_explicit(&pool.size, memory_order_relaxed);
    if (size == 0) {
        size = kp_count_cores();
        size = size < KP_MAX_WORKERS ? size : KP_MAX_WORKERS;
        atomic_store_explicit(&pool.size, size, memory_order_relaxed);
    }
    return max_threads && max_threads < size ? max_threads : size;
}

bool kp_pool_acquire(void)
{
    return !atomic_exchange(&pool.held, true);
}

void kp_pool_release(void)
{
    atomic_store(&pool.held, false);
}

void kp_pool_offer(unsigned worker_count, KpTask *task, void *context)
{
    /* A worker that could not be started is one that never takes its offer. */
    while (pool.thread_count + 1 < worker_count &&
           kp_thread_start("kernpkg-worker", serve, &mailboxes[pool.thread_count + 1]))
        pool.thread_count++;
    pool.worker_count = worker_count;
    pool.task = task;
    pool.context = context;
    fegetenv(&pool.environment);
    offer_to_children(0);
}

bool kp_pool_collect(int64_t timeout)
{
    return collect_children(0, timeout);
}

/* The child counts its cores again, since it may well be pinned before its first launch. */
static void forget_threads(void)
{
    for (unsigned worker = 1; worker < atomic_load(&pool.size); worker++)
        atomic_store(&mailboxes[worker].state.word, IDLE);
    pool.thread_count = 0;
    atomic_store(&pool.size, 0);
    kp_pool_release();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_threads);
}
