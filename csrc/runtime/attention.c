/* A signal handler could move the counter without a thread, but handlers belong to the host. */
#include "runtime/attention.h"

#include "runtime/thread.h"

#include <pthread.h>

/* The ticker runs on a little, so that occasional launches need not wake it. */
enum { IDLE_TICKS = 20 };

static struct {
    KP_OWN_CACHE_LINE _Atomic uint32_t counter;
    KP_OWN_CACHE_LINE KpFlag tick_wanted;
    atomic_bool has_ticker;
} attention;

void kp_attention_watch(KpWorker *worker)
{
    worker->attention = &attention.counter;
    worker->seen = atomic_load(&attention.counter);
}

void kp_attention_call(void)
{
    atomic_fetch_add(&attention.counter, 1);
}

/* The wish is cleared before the counter moves, so whoever saw it standing still gets a tick. */
static void *tick(void *context)
{
    for (;;) {
        for (int idle = 0; idle < IDLE_TICKS;) {
            kp_sleep(KP_TICK);
            idle = kp_flag_swap(&attention.tick_wanted, 1, 0) ? 0 : idle + 1;
            kp_attention_call();
        }
        kp_flag_wait_while(&attention.tick_wanted, 0, 0, KP_FOREVER);
    }
    return context;
}

void kp_attention_want_tick(void)
{
    if (!kp_flag_is_zero(&attention.tick_wanted))
        return;
    kp_flag_set(&attention.tick_wanted, 1);
    if (!atomic_exchange(&attention.has_ticker, true) &&
        !kp_thread_start("kernpkg-ticker", tick, NULL)) {
        atomic_store(&attention.has_ticker, false); /* the next launch tries again */
        kp_flag_set(&attention.tick_wanted, 0);
    }
}

static void forget_ticker(void)
{
    atomic_store(&attention.has_ticker, false);
    atomic_store(&attention.tick_wanted.word, 0);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_ticker);
}
