#include "runtime/fork.h"

#include <pthread.h>
#include <stdbool.h>
#include <unistd.h>

/* Prefers the writer, or a stream of overlapping compiles would put off a fork for ever. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static bool has_ended;

void kp_delay_fork(void)
{
    pthread_rwlock_rdlock(&gate);
    if (!has_ended)
        return;
    kp_allow_fork();
    for (;;)
        pause();
}

void kp_allow_fork(void)
{
    pthread_rwlock_unlock(&gate);
}

static void close_gate(void)
{
    pthread_rwlock_wrlock(&gate);
}

void kp_end_compiling(void)
{
    close_gate();
    has_ended = true;
    kp_allow_fork();
}

/* Unlocking would hand the gate to waiters that the child does not have. */
static void replace_gate(void)
{
    gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(close_gate, kp_allow_fork, replace_gate);
}
