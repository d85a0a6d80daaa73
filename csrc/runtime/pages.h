/* Where large blocks lie in memory. Thread-safe. */
#ifndef KP_RUNTIME_PAGES_H
#define KP_RUNTIME_PAGES_H

#include <stddef.h>

/* Asks for huge pages where they fit inside the block, and returns it. Takes NULL. With small ones,
 * faults are much of the work on a block that is used once, and misses of the TLB on any other. */
void *kp_with_huge_pages(void *memory, size_t bytes);

/* What to allocate for `bytes`, which is under 2**63, and then where to start in that allocation:
 * on a cache line, in huge pages if it is large, and out of step with blocks of the same size. */
size_t kp_room_for(size_t bytes);
void *kp_place_in(void *allocation, size_t bytes);

#endif
