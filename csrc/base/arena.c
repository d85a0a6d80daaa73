#include "base/arena.h"

#include "base/limits.h"
#include "base/poison.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_BLOCK_BYTES = 4 << 10, LARGEST_BLOCK_BYTES = 256 << 10 };

typedef struct KpArenaBlock {
    struct KpArenaBlock *previous;
    size_t size_bytes;
    alignas(max_align_t) char data[];
} KpArenaBlock;

bool kp_arena_run(KpArena *arena, KpError *error, void (*stage)(void *context), void *context)
{
    jmp_buf unwind;
    jmp_buf *outer_unwind = arena->unwind;
    KpError *outer_error = arena->error;
    volatile bool finished = false;
    arena->unwind = &unwind;
    arena->error = error;
    if (setjmp(unwind) == 0) {
        stage(context);
        finished = true;
    }
    arena->unwind = outer_unwind;
    arena->error = outer_error;
    return finished;
}

void kp_arena_free(KpArena *arena)
{
    while (arena->blocks) {
        KpArenaBlock *block = arena->blocks;
        arena->blocks = block->previous;
        free(block);
    }
    *arena = (KpArena){0};
}

void *kp_arena_try_alloc(KpArena *arena, size_t size_bytes)
{
    size_t taken =
        (size_bytes + KP_GAP_BYTES + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (!arena->blocks || taken > (size_t)(arena->end - arena->next)) {
        size_t wanted = arena->blocks ? 2 * arena->blocks->size_bytes : FIRST_BLOCK_BYTES;
        if (wanted > LARGEST_BLOCK_BYTES)
            wanted = LARGEST_BLOCK_BYTES;
        if (wanted < taken)
            wanted = taken;
        KpArenaBlock *block = calloc(1, sizeof(KpArenaBlock) + wanted);
        if (!block)
            return NULL;
        block->previous = arena->blocks;
        block->size_bytes = wanted;
        arena->blocks = block;
        arena->size_bytes += wanted;
        arena->next = block->data;
        arena->end = block->data + wanted;
        KP_POISON(block->data, wanted);
    }
    void *memory = arena->next;
    arena->next += taken;
    KP_UNPOISON(memory, size_bytes);
    return memory;
}

void kp_unwind(KpArena *arena)
{
    longjmp(*arena->unwind, 1);
}

void kp_fail(KpArena *arena, KpErrorKind kind, const KpPosition *position, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    kp_error_set_va(arena->error, kind, position, format, arguments);
    va_end(arguments);
    kp_unwind(arena);
}

void *kp_alloc(KpArena *arena, size_t size_bytes)
{
    if (size_bytes > KP_MAX_ARENA_BYTES || arena->size_bytes + size_bytes > KP_MAX_ARENA_BYTES)
        kp_fail(arena, KP_ERROR_COMPILE, NULL,
                "compiling this takes over %d MiB of memory; use smaller types, and loops that are "
                "not unrolled",
                KP_MAX_ARENA_BYTES >> 20);
    void *memory = kp_arena_try_alloc(arena, size_bytes);
    if (!memory)
        kp_fail(arena, KP_ERROR_MEMORY, NULL, "out of memory while compiling");
    return memory;
}

void *kp_copy(KpArena *arena, const void *source, size_t size_bytes)
{
    void *copy = kp_alloc(arena, size_bytes);
    return size_bytes ? memcpy(copy, source, size_bytes) : copy;
}

char *kp_copy_text(KpArena *arena, const char *text, size_t length)
{
    return memcpy(kp_alloc(arena, length + 1), text, length);
}

char *kp_format(KpArena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size_bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = kp_alloc(arena, size_bytes);
    va_start(arguments, format);
    vsnprintf(text, size_bytes, format, arguments);
    va_end(arguments);
    return text;
}

void *kp_grow(KpArena *arena, const void *items, uint32_t *capacity, size_t item_bytes)
{
    uint32_t larger = *capacity ? 2 * *capacity : 8;
    void *moved = kp_alloc(arena, larger * item_bytes);
    if (items)
        memcpy(moved, items, *capacity * item_bytes);
    *capacity = larger;
    return moved;
}
