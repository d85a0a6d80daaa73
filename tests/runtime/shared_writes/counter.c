#include "counter.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

enum { LINE_BYTES = 64, TABLE_SIZE = 1 << 18 };

typedef struct Line {
    _Atomic uintptr_t number;
    _Atomic unsigned long long readers, writers; /* a bit for each thread */
    _Atomic unsigned last_writer, handovers, writes;
} Line;

static Line lines[TABLE_SIZE];
static atomic_bool is_counting;
static _Atomic unsigned threads_seen, worker_allocations, arrivals;

/* The launching thread is the first. */
static unsigned this_thread(void)
{
    static _Thread_local unsigned number;
    if (!number)
        number = ++threads_seen;
    return number;
}

static Line *find_line(uintptr_t number)
{
    for (size_t at = number % TABLE_SIZE;; at = (at + 1) % TABLE_SIZE) {
        uintptr_t found = 0;
        if (atomic_compare_exchange_strong(&lines[at].number, &found, number) || found == number)
            return &lines[at];
    }
}

static void note(const volatile void *address, size_t size, bool writes)
{
    if (!is_counting || !size)
        return;
    unsigned thread = this_thread();
    uintptr_t last = ((uintptr_t)address + size - 1) / LINE_BYTES;
    for (uintptr_t number = (uintptr_t)address / LINE_BYTES; number <= last; number++) {
        Line *line = find_line(number);
        atomic_fetch_or(writes ? &line->writers : &line->readers, 1ULL << (thread - 1) % 64);
        if (!writes)
            continue;
        unsigned before = atomic_exchange(&line->last_writer, thread);
        line->handovers += before && before != thread;
        line->writes++;
    }
}

void start_counting(void)
{
    this_thread();
    is_counting = true;
}

static void raise_to(unsigned *most, unsigned count)
{
    *most = count > *most ? count : *most;
}

Counts stop_counting(unsigned thread_count)
{
    is_counting = false;
    Counts counts = {.worker_allocations = worker_allocations};
    for (const Line *line = lines; line < lines + TABLE_SIZE; line++) {
        raise_to(&counts.writers, (unsigned)__builtin_popcountll(line->writers));
        raise_to(&counts.handovers, line->handovers);
        if ((unsigned)__builtin_popcountll(line->readers | line->writers) >= thread_count) {
            counts.common_lines++;
            raise_to(&counts.common_writes, line->writes);
        }
    }
    return counts;
}

void wait_for_all(unsigned count)
{
    for (arrivals++; arrivals < count;)
        usleep(1000);
}

/* What the compiler calls. A compare-and-swap takes the line even if it fails. */

void __tsan_init(void)
{
}
void __tsan_func_entry(void *caller)
{
}
void __tsan_func_exit(void)
{
}
void __tsan_read_range(void *at, size_t size)
{
    note(at, size, false);
}
void __tsan_write_range(void *at, size_t size)
{
    note(at, size, true);
}

#define PLAIN(size)                             \
    void __tsan_read##size(void *at)            \
    {                                           \
        note(at, size, false);                  \
    }                                           \
    void __tsan_write##size(void *at)           \
    {                                           \
        note(at, size, true);                   \
    }                                           \
    void __tsan_unaligned_read##size(void *at)  \
    {                                           \
        note(at, size, false);                  \
    }                                           \
    void __tsan_unaligned_write##size(void *at) \
    {                                           \
        note(at, size, true);                   \
    }

#define UPDATE(bits, name, operation)                                                             \
    uint##bits##_t __tsan_atomic##bits##_##name(_Atomic uint##bits##_t *at, uint##bits##_t value) \
    {                                                                                             \
        note(at, bits / 8, true);                                                                 \
        return operation(at, value);                                                              \
    }

#define SWAP(bits, name)                                                            \
    bool __tsan_atomic##bits##_compare_exchange_##name(                             \
        _Atomic uint##bits##_t *at, uint##bits##_t *expected, uint##bits##_t value) \
    {                                                                               \
        note(at, bits / 8, true);                                                   \
        return atomic_compare_exchange_strong(at, expected, value);                 \
    }

#define ATOMIC(bits)                                                               \
    uint##bits##_t __tsan_atomic##bits##_load(_Atomic uint##bits##_t *at)          \
    {                                                                              \
        note(at, bits / 8, false);                                                 \
        return *at;                                                                \
    }                                                                              \
    uint##bits##_t __tsan_atomic##bits##_compare_exchange_val(                     \
        _Atomic uint##bits##_t *at, uint##bits##_t expected, uint##bits##_t value) \
    {                                                                              \
        note(at, bits / 8, true);                                                  \
        atomic_compare_exchange_strong(at, &expected, value);                      \
        return expected;                                                           \
    }                                                                              \
    UPDATE(bits, store, atomic_exchange)                                           \
    UPDATE(bits, exchange, atomic_exchange)                                        \
    UPDATE(bits, fetch_add, atomic_fetch_add)                                      \
    UPDATE(bits, fetch_sub, atomic_fetch_sub)                                      \
    SWAP(bits, weak)                                                               \
    SWAP(bits, strong)

PLAIN(1)
PLAIN(2)
PLAIN(4)
PLAIN(8)
PLAIN(16)
ATOMIC(8)
ATOMIC(32)
ATOMIC(64)

/* What the linker diverts here, since the C library is not instrumented. */

#define WRAP(Result, name, parameters, arguments, noting) \
    Result __real_##name parameters;                      \
    Result __wrap_##name parameters                       \
    {                                                     \
        noting;                                           \
        return __real_##name arguments;                   \
    }

static void note_allocation(void)
{
    worker_allocations += is_counting && this_thread() > 1;
}

WRAP(void *, memcpy, (void *to, const void *from, size_t size), (to, from, size),
     (note(from, size, false), note(to, size, true)))
WRAP(void *, memset, (void *to, int byte, size_t size), (to, byte, size), note(to, size, true))
WRAP(int, pthread_mutex_lock, (pthread_mutex_t * lock), (lock), note(lock, 1, true))
WRAP(void *, malloc, (size_t size), (size), note_allocation())
WRAP(void *, calloc, (size_t count, size_t size), (count, size), note_allocation())
WRAP(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size), note_allocation())
