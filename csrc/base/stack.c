#include "base/stack.h"

#include "base/arena.h"

#include <pthread.h>

typedef struct Stack {
    void *lowest;
    size_t size_bytes;
} Stack;

static Stack own_stack(void)
{
    static _Thread_local Stack known; /* asking reads a file on the main thread */
    pthread_attr_t attributes;
    if (!known.lowest && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &known.lowest, &known.size_bytes);
        pthread_attr_destroy(&attributes);
    }
    return known;
}

size_t kp_stack_room(void)
{
    void *lowest = own_stack().lowest;
    return lowest ? (uintptr_t)__builtin_frame_address(0) - (uintptr_t)lowest : SIZE_MAX;
}

typedef struct Errand {
    bool (*work)(void *context);
    void *context;
    bool result;
} Errand;

static void *run_errand(void *context)
{
    Errand *errand = context;
    errand->result = errand->work(errand->context);
    return NULL;
}

bool kp_with_deep_stack(bool (*work)(void *context), void *context, KpError *error)
{
    if (kp_stack_room() >= KP_DEEP_STACK_BYTES / 2)
        return work(context);
    Errand errand = {work, context, false};
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, KP_DEEP_STACK_BYTES);
    bool started = pthread_create(&thread, &attributes, run_errand, &errand) == 0;
    pthread_attr_destroy(&attributes);
    if (!started)
        return kp_error_set(error, KP_ERROR_MEMORY, NULL,
                            "this thread's stack is too small to compile on, and no other thread "
                            "could start; raise threading.stack_size()");
    pthread_join(thread, NULL);
    return errand.result;
}

typedef struct Stage {
    KpArena *arena;
    KpError *error;
    void (*run)(void *context);
    void *context;
} Stage;

static bool run_stage(void *context)
{
    const Stage *stage = context;
    return kp_arena_run(stage->arena, stage->error, stage->run, stage->context);
}

bool kp_arena_run_deep(KpArena *arena, KpError *error, void (*stage)(void *context), void *context)
{
    return kp_with_deep_stack(run_stage, &(Stage){arena, error, stage, context}, error);
}

bool kp_has_stack(const KpPosition *position, KpError *error)
{
    enum { AMPLE_BYTES = 256 << 10 }; /* for the host to import a module, at the deepest point */
    size_t room = kp_stack_room(), size_bytes = own_stack().size_bytes;
    return room >= AMPLE_BYTES || room >= size_bytes / 3 ||
           kp_error_set(error, KP_ERROR_MEMORY, position,
                        "this takes more than the %zu KiB stack of this thread; raise "
                        "threading.stack_size(), or use the kernel once from the main thread",
                        size_bytes >> 10);
}
