/* Preloaded into a process, to make one of its calls to the C library go wrong. It tells whose a
 * call is by its return address, since LLVM lies in the same file as kernpkg. See shim.py. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <unwind.h>

typedef enum Owner { NOBODY, KERNPKG, PYTHON, LLVM, LIBC } Owner;
typedef enum Subject { OUR_MEMORY = 1, PYTHONS_MEMORY = 2, FILES = 4 } Subject;
typedef enum Effect { FAIL, KEEP_FAILING, KILL } Effect;

enum { MAX_RANGES = 4096, MAX_CALLS = 1 << 20, SLOTS = 1 << 20, SITE_FRAMES = 2 };

/* shim.py reads and writes these. With `nth` 0 nothing fails, and `sites` is filled. */
struct Range {
    uintptr_t start, end, owner;
} ranges[MAX_RANGES]; /* in order */
int range_count, subjects, effect, nth, is_armed;
_Atomic int call_count, live_blocks;
uint64_t sites[MAX_CALLS];

#define CALLER ((uintptr_t)__builtin_return_address(0))
#define NEXT(name)                                      \
    ({                                                  \
        static __typeof__(&(name)) next;                \
        next ? next : (next = dlsym(RTLD_NEXT, #name)); \
    })

static Owner owner_at(uintptr_t address)
{
    int low = 0, high = range_count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (address >= ranges[middle].end)
            low = middle + 1;
        else
            high = middle;
    }
    return low < range_count && address >= ranges[low].start ? (Owner)ranges[low].owner : NOBODY;
}

typedef struct Walk {
    int frames;
    Owner owner;
    uint64_t site;
} Walk;

static _Unwind_Reason_Code leave_libc(struct _Unwind_Context *frame, void *context)
{
    Walk *walk = context;
    walk->owner = owner_at(_Unwind_GetIP(frame));
    walk->frames += walk->owner == LIBC;
    return walk->frames && walk->owner != LIBC ? _URC_END_OF_STACK : _URC_NO_REASON;
}

/* What the C library does, as in strdup or fprintf, is its caller's. */
static Owner owner_of(uintptr_t caller)
{
    Walk walk = {.owner = is_armed ? owner_at(caller) : NOBODY};
    if (walk.owner == LIBC)
        _Unwind_Backtrace(leave_libc, &walk);
    return walk.owner;
}

static _Unwind_Reason_Code add_to_site(struct _Unwind_Context *frame, void *context)
{
    Walk *walk = context;
    if (owner_at(_Unwind_GetIP(frame)) != KERNPKG)
        return _URC_NO_REASON;
    walk->site = walk->site * 1000003 + _Unwind_GetIP(frame);
    return ++walk->frames == SITE_FRAMES ? _URC_END_OF_STACK : _URC_NO_REASON;
}

static bool is_struck(Subject subject)
{
    if (!(subjects & subject))
        return false;
    int number = ++call_count;
    if (!nth && number <= MAX_CALLS) {
        Walk walk = {0};
        _Unwind_Backtrace(add_to_site, &walk);
        sites[number - 1] = walk.site;
    }
    return number == nth || (nth && number > nth && effect == KEEP_FAILING);
}

static bool fail_with(int error)
{
    if (effect == KILL)
        raise(SIGKILL);
    errno = error;
    return true;
}

static bool lacks_memory(Owner owner)
{
    return (owner == KERNPKG || owner == PYTHON) &&
           is_struck(owner == KERNPKG ? OUR_MEMORY : PYTHONS_MEMORY) && fail_with(ENOMEM);
}

static bool lacks_disk(uintptr_t caller)
{
    return owner_of(caller) == KERNPKG && is_struck(FILES) && fail_with(ENOSPC);
}

/* The blocks that were allocated while armed and are still there, with linear probing. */

static void *blocks[SLOTS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static size_t slot_for(const void *block)
{
    size_t slot = ((uintptr_t)block * 0x9e3779b97f4a7c15 >> 32) % SLOTS;
    while (blocks[slot] && blocks[slot] != block)
        slot = (slot + 1) % SLOTS;
    return slot;
}

static void *remember(void *block, bool is_wanted)
{
    if (block && is_wanted) {
        pthread_mutex_lock(&lock);
        blocks[slot_for(block)] = block;
        live_blocks++;
        pthread_mutex_unlock(&lock);
    }
    return block;
}

static bool forget(const void *block)
{
    if (!block || !live_blocks)
        return false;
    pthread_mutex_lock(&lock);
    size_t slot = slot_for(block);
    bool is_known = blocks[slot];
    live_blocks -= is_known;
    blocks[slot] = NULL;
    for (void *later; is_known && (later = blocks[slot = (slot + 1) % SLOTS]);) {
        blocks[slot] = NULL;
        blocks[slot_for(later)] = later;
    }
    pthread_mutex_unlock(&lock);
    return is_known;
}

void *malloc(size_t size)
{
    Owner owner = owner_of(CALLER);
    return lacks_memory(owner) ? NULL : remember(NEXT(malloc)(size), owner);
}

void *calloc(size_t count, size_t size)
{
    Owner owner = owner_of(CALLER);
    return lacks_memory(owner) ? NULL : remember(NEXT(calloc)(count, size), owner);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    Owner owner = owner_of(CALLER);
    return lacks_memory(owner) ? NULL : remember(NEXT(aligned_alloc)(alignment, size), owner);
}

void *realloc(void *block, size_t size)
{
    Owner owner = owner_of(CALLER);
    if (lacks_memory(owner))
        return NULL;
    bool is_wanted = block ? forget(block) : owner;
    return remember(NEXT(realloc)(block, size), is_wanted);
}

void free(void *block)
{
    forget(block);
    NEXT(free)(block);
}

void *mmap(void *address, size_t size, int access, int flags, int file, off_t offset)
{
    return owner_of(CALLER) == KERNPKG && lacks_memory(KERNPKG)
               ? MAP_FAILED
               : NEXT(mmap)(address, size, access, flags, file, offset);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *),
                   void *context)
{
    return owner_of(CALLER) == KERNPKG && lacks_memory(KERNPKG)
               ? EAGAIN
               : NEXT(pthread_create)(thread, attributes, body, context);
}

int open(const char *path, int flags, ...)
{
    va_list more;
    va_start(more, flags);
    mode_t mode = flags & (O_CREAT | O_TMPFILE) ? va_arg(more, mode_t) : 0;
    va_end(more);
    return lacks_disk(CALLER) ? -1 : NEXT(open)(path, flags, mode);
}

/* A write is three chances: before it, after half of it, and in the close that follows. */
ssize_t writev(int file, const struct iovec *parts, int count)
{
    if (lacks_disk(CALLER))
        return -1;
    if (owner_of(CALLER) != KERNPKG || !is_struck(FILES))
        return NEXT(writev)(file, parts, count);
    ssize_t written = NEXT(writev)(file, parts, count - 1);
    fail_with(0);
    return written;
}

int close(int file)
{
    int status = NEXT(close)(file);
    return lacks_disk(CALLER) ? -1 : status;
}

int mkdir(const char *path, mode_t mode)
{
    return lacks_disk(CALLER) ? -1 : NEXT(mkdir)(path, mode);
}

int rename(const char *from, const char *to)
{
    return lacks_disk(CALLER) ? -1 : NEXT(rename)(from, to);
}

int unlink(const char *path)
{
    return lacks_disk(CALLER) ? -1 : NEXT(unlink)(path);
}

int unlinkat(int folder, const char *path, int flags)
{
    return lacks_disk(CALLER) ? -1 : NEXT(unlinkat)(folder, path, flags);
}
