#include "runtime/headroom.h"

#include <stdatomic.h>
#include <sys/mman.h>

enum { MIB = 1 << 20 };

static _Atomic size_t claimed_bytes;

/* Three times the most that was seen: see docs/runtime.md. */
size_t kp_headroom_to_compile(size_t text_bytes)
{
    return 16 * MIB + 256 * text_bytes;
}

/* When the heap cannot grow in place, glibc asks for 1 MiB at a time. */
size_t kp_headroom_to_link(size_t object_bytes)
{
    return 4 * MIB + 16 * object_bytes;
}

bool kp_claim_headroom(size_t size_bytes, KpError *error)
{
    size_t total = atomic_fetch_add(&claimed_bytes, size_bytes) + size_bytes;
    /* Never touched, so only the limits that would make malloc fail can refuse it. */
    void *room = mmap(NULL, total, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room != MAP_FAILED) {
        munmap(room, total);
        return true;
    }
    kp_end_claim(size_bytes);
    return error && kp_error_set(error, KP_ERROR_MEMORY, NULL,
                                 "out of memory while compiling: the compiler may need %zu MiB",
                                 total / MIB);
}

void kp_end_claim(size_t size_bytes)
{
    atomic_fetch_sub(&claimed_bytes, size_bytes);
}
