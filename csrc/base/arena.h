/* Memory that is freed all at once, and the exit that this makes safe: a stage of the compiler owns
 * nothing outside its arena, so a failure can unwind straight to kp_arena_run. Not thread-safe. */
#ifndef KP_BASE_ARENA_H
#define KP_BASE_ARENA_H

#include "base/error.h"

#include <setjmp.h>
#include <stddef.h>

/* Starts zeroed. */
typedef struct KpArena {
    struct KpArenaBlock *blocks;
    char *next, *end;
    size_t size_bytes; /* of all the blocks */
    jmp_buf *unwind;   /* with `error`, set during kp_arena_run */
    KpError *error;
} KpArena;

/* Calls stage(context). False, with `error` filled, when it failed or ran out of memory. */
bool kp_arena_run(KpArena *arena, KpError *error, void (*stage)(void *context), void *context);
void kp_arena_free(KpArena *arena);

/* Zeroed memory, or NULL. For callers that own other things and so must not be unwound. */
void *kp_arena_try_alloc(KpArena *arena, size_t size_bytes);

/* The rest may only be called under kp_arena_run. */

_Noreturn void kp_fail(KpArena *arena, KpErrorKind kind, const KpPosition *position,
                       const char *format, ...) KP_PRINTF(4, 5);
/* Leaves the stage once arena->error has been filled. */
_Noreturn void kp_unwind(KpArena *arena);

void *kp_alloc(KpArena *arena, size_t size_bytes);
void *kp_copy(KpArena *arena, const void *source, size_t size_bytes);
char *kp_copy_text(KpArena *arena, const char *text, size_t length);
char *kp_format(KpArena *arena, const char *format, ...) KP_PRINTF(2, 3);
#define KP_NEW(arena, Type, count) ((Type *)kp_alloc((arena), sizeof(Type) * (count)))

/* A growing list; starts zeroed. Pushing moves the items. */
#define KP_LIST(Type)             \
    struct {                      \
        Type *items;              \
        uint32_t count, capacity; \
    }
#define KP_PUSH(arena, list, ...)                                                        \
    do {                                                                                 \
        if ((list).count == (list).capacity)                                             \
            (list).items =                                                               \
                kp_grow((arena), (list).items, &(list).capacity, sizeof(*(list).items)); \
        (list).items[(list).count] = (__VA_ARGS__);                                      \
        (list).count++;                                                                  \
    } while (0)
void *kp_grow(KpArena *arena, const void *items, uint32_t *capacity, size_t item_bytes);

#endif
