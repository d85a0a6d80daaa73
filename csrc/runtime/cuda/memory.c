/* A pooled block is freed in stream order. The driver cannot do that for the other kinds, so when
 * one of those is released while in use, it waits in a queue for an event on each of its users. */
#include "runtime/cuda/memory.h"

#include "runtime/cuda/capture.h"

#include <stdlib.h>

typedef enum Kind { EMPTY, POOLED, PLAIN, PINNED, FOREIGN } Kind;

typedef struct User {
    KpCudaStream *stream;
    KpCudaEvent *end; /* of its work, once the block is in the queue; NULL if it was idle */
} User;

struct KpCudaMemory {
    KpDeferred destruction;
    _Atomic unsigned references; /* its owner's, and those of graphs */
    KpGraphPlace place;          /* under the lock of the captures */
    Kind kind;
    KpCudaDevice *device; /* for pinned memory, the one in whose context it was made */
    char *address;
    _Atomic(KpCudaStream *) last_user, writer;
    _Atomic(KpCudaStream *) follower; /* one that has waited since the last write */
    pthread_mutex_t lock;             /* for changing those three and the users */
    User *users;                      /* of a pooled block, the first is where it was allocated */
    size_t user_count;
    KpCudaEvent *allocated; /* of a pooled block */
    void (*release)(void *owner);
    void *owner;
    KpCudaMemory *next; /* in the queue */
};

static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static KpCudaMemory *queue, **queue_end = &queue;

static KpCudaMemory *create(KpCudaDevice *device, KpError *error)
{
    KpCudaMemory *memory = calloc(1, sizeof *memory);
    if (!memory) {
        kp_fail_for_host_memory(error);
        return NULL;
    }
    memory->device = device;
    memory->references = 1;
    pthread_mutex_init(&memory->lock, NULL);
    return memory;
}

/* Frees our record of the block, and not the block. */
static void discard(KpCudaMemory *memory)
{
    for (size_t i = 0; i < memory->user_count; i++)
        kp_cuda_event_release(memory->users[i].end);
    kp_cuda_event_release(memory->allocated);
    pthread_mutex_destroy(&memory->lock);
    free(memory->users);
    free(memory);
}

static bool add_user(KpCudaMemory *memory, KpCudaStream *stream, KpError *error)
{
    for (size_t i = 0; i < memory->user_count; i++)
        if (memory->users[i].stream == stream)
            return true;
    if (memory->allocated && !kp_stream_follow(stream, memory->allocated->handle, 0, error))
        return false;
    User *users = realloc(memory->users, (memory->user_count + 1) * sizeof *users);
    if (!users)
        return kp_fail_for_host_memory(error);
    memory->users = users;
    users[memory->user_count++] = (User){.stream = stream};
    return true;
}

/* From the pool, if there is one. In the device's context. */
static KpCuResult take(KpCuAddress *address, size_t size, KpCuPool pool, const KpCudaStream *stream)
{
    return pool ? kp_driver.cuMemAllocFromPoolAsync(address, size, pool, stream->handle)
                : kp_driver.cuMemAlloc(address, size);
}

/* Lets the frees that are queued happen. In the device's context. */
static void reclaim(const KpCudaDevice *device)
{
    kp_driver.cuCtxSynchronize();
    kp_memory_reap(true);
    if (device->state->pool)
        kp_driver.cuMemPoolTrimTo(device->state->pool, 0);
}

static bool run_out(const KpCudaDevice *device, size_t size, KpError *error)
{
    size_t free_bytes = 0, total;
    kp_driver.cuMemGetInfo(&free_bytes, &total);
    return kp_error_set(error, KP_ERROR_MEMORY, NULL,
                        "cuda:%d is out of memory: %zu bytes were asked for, and %zu of its %zu "
                        "are free",
                        device->ordinal, size, free_bytes, device->total_bytes);
}

/* The block would be a node of that graph, with no memory behind it until that is launched. */
static bool check_not_captured(const KpCudaStream *stream, KpError *error)
{
    uint64_t id;
    return kp_read_capture(stream->handle, &id, error) && (!id || kp_refuse_unknown_capture(error));
}

static bool allocate_on_device(KpCudaMemory *memory, KpCudaStream *stream, size_t size,
                               KpError *error)
{
    KpCudaDevice *device = stream->device;
    KpCuPool pool = NULL;
    if (device->state->pool_is_enabled &&
        (!check_not_captured(stream, error) || !(pool = kp_pool_of(device, error)) ||
         !add_user(memory, stream, error)))
        return false;
    KpCuAddress address;
    KpCuResult result = take(&address, size, pool, stream);
    if (result == KP_CUDA_ERROR_OUT_OF_MEMORY && size <= device->total_bytes &&
        !kp_recording_count) {
        reclaim(device);
        result = take(&address, size, pool, stream);
    }
    if (result == KP_CUDA_ERROR_OUT_OF_MEMORY ||
        (result == KP_CUDA_ERROR_INVALID_VALUE && size > device->total_bytes))
        return run_out(device, size, error);
    if (!kp_driver_check(pool ? "cuMemAllocFromPoolAsync" : "cuMemAlloc", result, error))
        return false;
    memory->address = (char *)(uintptr_t)address;
    memory->kind = pool ? POOLED : PLAIN;
    /* Recorded now, or another stream would have to wait for all that this one is given later. */
    return !pool || (memory->allocated = kp_stream_mark(stream, error));
}

static bool allocate_on_host(KpCudaMemory *memory, size_t size, KpError *error)
{
    void *address;
    KpCuResult result = kp_driver.cuMemHostAlloc(&address, size, KP_CU_MEMHOSTALLOC_PORTABLE);
    /* Only the size can be invalid. */
    if (result == KP_CUDA_ERROR_OUT_OF_MEMORY || result == KP_CUDA_ERROR_INVALID_VALUE)
        return kp_error_set(error, KP_ERROR_MEMORY, NULL,
                            "out of memory: the host cannot pin %zu more bytes", size);
    if (!kp_driver_check("cuMemHostAlloc", result, error))
        return false;
    memory->address = address;
    memory->kind = PINNED;
    return true;
}

/* `stream` is NULL for pinned memory. */
static KpCudaMemory *allocate(KpCudaDevice *device, KpCudaStream *stream, size_t size,
                              KpError *error)
{
    KpContextScope scope;
    kp_memory_reap(false);
    if (!kp_context_enter(&scope, device, error))
        return NULL;
    kp_context_relax(&scope);
    KpCudaMemory *memory = create(device, error);
    bool allocated = memory && (!size || (stream ? allocate_on_device(memory, stream, size, error)
                                                 : allocate_on_host(memory, size, error)));
    kp_context_leave(&scope);
    if (allocated)
        return memory;
    kp_cuda_memory_release(memory);
    return NULL;
}

/* On the capturing stream it would be a node, and such a graph could not be part of another. The
 * launch of a graph waits for its blocks, unless another library makes that launch. */
static KpCudaMemory *allocate_aside(KpCudaDevice *device, size_t size, bool waits, KpError *error)
{
    KpCudaStream *aside = kp_standing_stream(device, KP_STREAM_ALLOCATING, error);
    KpCudaMemory *memory = aside ? allocate(device, aside, size, error) : NULL;
    KpContextScope scope;
    if (!memory || !waits)
        return memory;
    bool is_ready = kp_context_enter(&scope, device, error);
    if (is_ready) {
        is_ready = KP_DRIVER(error, cuStreamSynchronize, aside->handle);
        kp_context_leave(&scope);
    }
    if (is_ready)
        return memory;
    kp_cuda_memory_release(memory);
    return NULL;
}

KpCudaMemory *kp_cuda_allocate(KpCudaStream *stream, size_t size_bytes, KpError *error)
{
    KpRecording *recording;
    if (!kp_lock_recording(stream, &recording, error))
        return NULL;
    if (!recording)
        return allocate(stream->device, stream, size_bytes, error);
    bool is_external = recording->graph->is_external;
    kp_unlock_captures();
    return allocate_aside(stream->device, size_bytes, is_external, error);
}

KpCudaMemory *kp_cuda_allocate_pinned(size_t size_bytes, KpError *error)
{
    KpCudaDevice *device = kp_any_device(error);
    return device ? allocate(device, NULL, size_bytes, error) : NULL;
}

KpCudaMemory *kp_cuda_memory_wrap(KpCudaDevice *device, void *address, void (*release)(void *owner),
                                  void *owner, KpError *error)
{
    KpCudaMemory *memory = create(device, error);
    if (!memory)
        return NULL;
    memory->kind = release ? FOREIGN : EMPTY;
    memory->address = address;
    memory->release = release;
    memory->owner = owner;
    return memory;
}

char *kp_cuda_memory_address(const KpCudaMemory *memory)
{
    return memory->address;
}

KpCudaMemory *kp_memory_retain(KpCudaMemory *memory)
{
    memory->references++;
    return memory;
}

KpGraphPlace *kp_memory_place(KpCudaMemory *memory)
{
    return &memory->place;
}

bool kp_memory_may_be_pooled(const KpCudaMemory *memory)
{
    return !memory || memory->kind != PLAIN;
}

static bool must_follow(const KpCudaMemory *memory, const KpCudaStream *stream, unsigned flags)
{
    const KpCudaStream *writer = memory->writer;
    return flags & KP_CUDA_FOLLOWS_WRITER && writer && writer != stream &&
           memory->follower != stream;
}

static bool note_use(KpCudaMemory *memory, KpCudaStream *stream, unsigned flags, KpError *error)
{
    if (!add_user(memory, stream, error))
        return false;
    memory->last_user = stream;
    if (must_follow(memory, stream, flags)) {
        if (!kp_follow_past(stream, memory->writer, error))
            return false;
        memory->follower = stream;
    }
    if (flags & KP_CUDA_WRITES) {
        memory->writer = stream;
        memory->follower = NULL;
    }
    return true;
}

bool kp_cuda_memory_use(KpCudaMemory *memory, KpCudaStream *stream, unsigned flags, KpError *error)
{
    KpRecording *recording;
    if (!kp_lock_recording(stream, &recording, error))
        return false;
    if (recording) {
        bool is_kept = kp_keep_block(recording, memory, stream, flags, error);
        kp_unlock_captures();
        return is_kept;
    }
    if (memory->last_user == stream && !must_follow(memory, stream, flags) &&
        (!(flags & KP_CUDA_WRITES) || (memory->writer == stream && !memory->follower)))
        return true;
    if (!kp_driver_is_ours(error))
        return false;
    pthread_mutex_lock(&memory->lock);
    bool noted = note_use(memory, stream, flags, error);
    pthread_mutex_unlock(&memory->lock);
    return noted;
}

/* Failures from here on have nobody to go to, and are usual at exit, when the driver may have shut
 * down. They leak the block, which is safer than freeing it early. */

static void free_pooled(const KpCudaMemory *memory)
{
    KpCudaStream *stream = memory->users[0].stream;
    if (memory->user_count > 1) {
        if (!(stream = kp_standing_stream(memory->device, KP_STREAM_FREEING, NULL)))
            return;
        for (size_t i = 0; i < memory->user_count; i++)
            if (!kp_cuda_stream_wait_stream(stream, memory->users[i].stream, NULL))
                return;
    }
    KpContextScope scope;
    if (kp_stream_enter(&scope, stream, NULL)) {
        kp_context_relax(&scope);
        kp_driver.cuMemFreeAsync((uintptr_t)memory->address, stream->handle);
        kp_stream_leave(&scope, stream);
    }
}

static void free_unused(KpCudaMemory *memory)
{
    KpContextScope scope;
    if (memory->kind == FOREIGN) {
        memory->release(memory->owner);
    } else if (kp_context_enter(&scope, memory->device, NULL)) {
        kp_context_relax(&scope);
        if (memory->kind == PINNED)
            kp_driver.cuMemFreeHost(memory->address);
        else
            kp_driver.cuMemFree((uintptr_t)memory->address);
        kp_context_leave(&scope);
    }
    discard(memory);
}

/* For when there is no memory even for an event. */
static bool wait_for(const KpCudaStream *stream)
{
    KpContextScope scope;
    if (!kp_context_enter(&scope, stream->device, NULL))
        return false;
    kp_context_relax(&scope);
    bool is_idle = KP_DRIVER(NULL, cuStreamSynchronize, stream->handle);
    kp_context_leave(&scope);
    return is_idle;
}

static void retire(KpCudaMemory *memory)
{
    bool is_in_use = false;
    for (size_t i = 0; i < memory->user_count; i++) {
        User *user = &memory->users[i];
        bool is_idle;
        if (!kp_cuda_stream_query(user->stream, &is_idle, NULL) ||
            (!is_idle && !(user->end = kp_stream_mark(user->stream, NULL)) &&
             !wait_for(user->stream))) {
            discard(memory);
            return;
        }
        is_in_use |= user->end != NULL;
    }
    if (!is_in_use) {
        free_unused(memory);
        return;
    }
    pthread_mutex_lock(&queue_lock);
    *queue_end = memory;
    queue_end = &memory->next;
    pthread_mutex_unlock(&queue_lock);
}

static bool has_captured_user(const KpCudaMemory *memory)
{
    for (size_t i = 0; i < memory->user_count; i++)
        if (kp_is_captured_by_anyone(memory->users[i].stream))
            return true;
    return false;
}

static void destroy(KpDeferred *destruction)
{
    KpCudaMemory *memory = (KpCudaMemory *)destruction;
    if (kp_recording_count || (memory->kind != EMPTY && has_captured_user(memory))) {
        kp_put_off(destruction, destroy);
        return;
    }
    if (memory->kind == POOLED)
        free_pooled(memory);
    if (memory->kind == POOLED || memory->kind == EMPTY) {
        discard(memory);
        return;
    }
    kp_memory_reap(false);
    retire(memory);
}

void kp_cuda_memory_release(KpCudaMemory *memory)
{
    if (memory && kp_driver_is_ours(NULL) && --memory->references == 0)
        destroy(&memory->destruction);
}

static bool is_unused(const KpCudaMemory *memory)
{
    for (size_t i = 0; i < memory->user_count; i++) {
        KpCudaEvent *end = memory->users[i].end;
        bool is_complete;
        if (end && !(kp_cuda_event_query(end, &is_complete, NULL) && is_complete))
            return false;
    }
    return true;
}

void kp_memory_reap(bool is_thorough)
{
    kp_settle_captures();
    if (!kp_driver_is_ours(NULL) || kp_recording_count)
        return;
    KpCudaMemory *unused = NULL;
    pthread_mutex_lock(&queue_lock);
    for (KpCudaMemory **link = &queue, *memory; (memory = *link);) {
        if (is_unused(memory)) {
            if (!(*link = memory->next))
                queue_end = link;
            memory->next = unused;
            unused = memory;
        } else if (is_thorough) {
            link = &memory->next;
        } else {
            break;
        }
    }
    pthread_mutex_unlock(&queue_lock);
    for (KpCudaMemory *memory; (memory = unused);) {
        unused = memory->next;
        free_unused(memory);
    }
}
