/* The runtime's own threads, and the word on which they wait for each other. */
#ifndef KP_RUNTIME_THREAD_H
#define KP_RUNTIME_THREAD_H

#include "base/stack.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Two lines of 64 bytes, because x86 prefetches them in pairs and some ARM cores have 128. */
#define KP_OWN_CACHE_LINE _Alignas(128)
#define KP_FOREVER INT64_MAX

/* Starts a detached thread that receives no signals. False if the system refuses. */
bool kp_thread_start(const char *name, void *(*body)(void *context), void *context);

/* Holds a value below 2**31; starts as 0. Changing it releases, and seeing the change acquires. */
typedef struct KpFlag {
    _Atomic uint32_t word;
} KpFlag;

/* Makes a system call only if a thread is asleep on the flag. */
void kp_flag_set(KpFlag *flag, uint32_t value);
/* From `expected`, on which no thread may be waiting, to `value`. False if it held another. */
bool kp_flag_swap(KpFlag *flag, uint32_t expected, uint32_t value);
/* Spins, then sleeps, until the flag does not hold `value`. False if it still does: after
 * `timeout`, or early. Times are in nanoseconds. */
bool kp_flag_wait_while(KpFlag *flag, uint32_t value, int64_t spin, int64_t timeout);

static inline bool kp_flag_is_zero(KpFlag *flag)
{
    return (atomic_load(&flag->word) & INT32_MAX) == 0;
}

void kp_sleep(int64_t nanoseconds);

#endif
