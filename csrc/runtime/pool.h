/* The process's worker threads. One caller holds them at a time, and works as number 0. They start
 * on first use, sleep when idle, and start afresh in a child of fork. */
#ifndef KP_RUNTIME_POOL_H
#define KP_RUNTIME_POOL_H

#include <stdbool.h>
#include <stdint.h>

enum { KP_MAX_WORKERS = 1024 };

typedef void KpTask(void *context, unsigned worker);

/* The most workers that a caller can have, itself included, under a limit (0 for none). */
unsigned kp_pool_size(unsigned max_threads);

/* False if another caller holds the pool, or this one further up its stack. Never waits. */
bool kp_pool_acquire(void);
void kp_pool_release(void);

/* The rest is for the holder. */

/* Offers the task to workers 1 to worker_count - 1, who run it in the caller's floating-point
 * environment. Any of them may miss the offer, so the caller must be able to do all the work. */
void kp_pool_offer(unsigned worker_count, KpTask *task, void *context);
/* Withdraws the offers not yet taken, and waits for the rest. True once they have finished, and
 * their writes are visible; false after about `timeout` nanoseconds, or early: call it again. */
bool kp_pool_collect(int64_t timeout);

#endif
