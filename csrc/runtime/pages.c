#include "runtime/pages.h"

#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };
/* A pair of cache lines, which x86 fetches together, and one way of a second-level cache. */
enum { ALIGNMENT = 128, CACHE_WAY = 64 << 10 };
/* Odd, and no simple fraction of 4 KiB or of a way, so that recent starts lie well apart. */
enum { STAGGER = 141 * ALIGNMENT };

void *kp_with_huge_pages(void *memory, size_t bytes)
{
    size_t skipped = -(uintptr_t)memory % HUGE_PAGE;
    if (memory && bytes >= skipped + HUGE_PAGE)
        madvise((char *)memory + skipped, (bytes - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return memory;
}

/* The allocator starts all large blocks at one place in a page. Arrays that a kernel steps through
 * together would then compete for a set of the cache, and loads would wait for unrelated stores. */
static size_t stagger_range(size_t bytes)
{
    size_t range = ALIGNMENT;
    while (range < CACHE_WAY && range * 32 <= bytes)
        range *= 2;
    return range;
}

/* A last huge page is worth having if the block fills half of it. */
static size_t paged_bytes(size_t bytes)
{
    return (bytes + HUGE_PAGE / 2) / HUGE_PAGE * HUGE_PAGE;
}

size_t kp_room_for(size_t bytes)
{
    size_t staggered = bytes + stagger_range(bytes), paged = paged_bytes(staggered);
    return bytes < HUGE_PAGE ? staggered : HUGE_PAGE + (paged > staggered ? paged : staggered);
}

void *kp_place_in(void *allocation, size_t bytes)
{
    static _Atomic size_t count;
    size_t range = stagger_range(bytes), alignment = bytes < HUGE_PAGE ? ALIGNMENT : HUGE_PAGE;
    char *start = (char *)allocation + -(uintptr_t)allocation % alignment;
    if (bytes >= HUGE_PAGE)
        kp_with_huge_pages(start, paged_bytes(bytes + range));
    if (range == ALIGNMENT)
        return start;
    return start + (atomic_fetch_add(&count, STAGGER) - (uintptr_t)start) % range;
}
