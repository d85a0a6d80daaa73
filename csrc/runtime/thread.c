#include "runtime/thread.h"

#include "runtime/clock.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAUSES_PER_CLOCK_READING = 32, YIELD_AFTER = 10 * KP_MICROSECOND };
static const uint32_t has_sleeper = UINT32_C(1) << 31;

bool kp_thread_start(const char *name, void *(*body)(void *context), void *context)
{
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return false;
    pthread_attr_setstacksize(&attributes, KP_DEEP_STACK_BYTES);

    /* A thread inherits its mask. A crash stays unblocked, so that debuggers can report it. */
    sigset_t blocked, original;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &original);
    pthread_t thread;
    bool started = pthread_create(&thread, &attributes, body, context) == 0;
    pthread_sigmask(SIG_SETMASK, &original, NULL);
    pthread_attr_destroy(&attributes);
    if (started) {
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    return started;
}

static struct timespec duration(int64_t nanoseconds)
{
    return (struct timespec){.tv_sec = nanoseconds / KP_SECOND, .tv_nsec = nanoseconds % KP_SECOND};
}

void kp_sleep(int64_t nanoseconds)
{
    struct timespec time = duration(nanoseconds);
    nanosleep(&time, NULL);
}

void kp_flag_set(KpFlag *flag, uint32_t value)
{
    if (atomic_exchange(&flag->word, value) & has_sleeper)
        syscall(SYS_futex, &flag->word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

bool kp_flag_swap(KpFlag *flag, uint32_t expected, uint32_t value)
{
    return atomic_compare_exchange_strong(&flag->word, &expected, value);
}

static bool holds(KpFlag *flag, uint32_t value)
{
    return (atomic_load(&flag->word) & ~has_sleeper) == value;
}

static void pause_core(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

static bool spin_while(KpFlag *flag, uint32_t value, int64_t limit)
{
    for (int64_t start = kp_nanoseconds(), spent = 0; spent < limit;
         spent = kp_nanoseconds() - start) {
        for (int i = 0; i < PAUSES_PER_CLOCK_READING; i++) {
            if (!holds(flag, value))
                return true;
            pause_core();
        }
        if (spent > YIELD_AFTER) /* on a busy machine, the thread we wait for may need this core */
            sched_yield();
    }
    return false;
}

bool kp_flag_wait_while(KpFlag *flag, uint32_t value, int64_t spin, int64_t timeout)
{
    if (!holds(flag, value) || spin_while(flag, value, spin))
        return true;
    struct timespec limit = duration(timeout);
    kp_flag_swap(flag, value, value | has_sleeper);
    syscall(SYS_futex, &flag->word, FUTEX_WAIT_PRIVATE, value | has_sleeper,
            timeout == KP_FOREVER ? NULL : &limit);
    return !holds(flag, value);
}
