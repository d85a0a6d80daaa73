#include "base/heap_text.h"

#include <stdio.h>
#include <stdlib.h>

static bool reserve(KpHeapText *text, size_t length)
{
    if (text->length + length < text->capacity)
        return true;
    size_t capacity = 2 * (text->length + length) + 64;
    char *moved = realloc(text->chars, capacity);
    if (!moved)
        return false;
    text->chars = moved;
    text->capacity = capacity;
    return true;
}

void kp_heap_printf(KpHeapText *text, const char *format, ...)
{
    /* The first try finds the length, and most often fits. */
    for (int length = 0; !text->has_failed;) {
        if (length < 0 || !reserve(text, (size_t)length)) {
            text->has_failed = true;
            return;
        }
        size_t room = text->capacity - text->length;
        va_list arguments;
        va_start(arguments, format);
        length = vsnprintf(text->chars + text->length, room, format, arguments);
        va_end(arguments);
        if (length >= 0 && (size_t)length < room) {
            text->length += (size_t)length;
            return;
        }
    }
}

char *kp_heap_text_take(KpHeapText *text)
{
    char *chars = text->chars;
    if (text->has_failed) {
        free(chars);
        chars = NULL;
    }
    *text = (KpHeapText){0};
    return chars;
}
