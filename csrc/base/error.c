#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t stored_size(const char *text)
{
    return text ? strlen(text) + 1 : 0;
}

static const char *store(char **cursor, const char *text)
{
    if (!text)
        return NULL;
    const char *copy = memcpy(*cursor, text, stored_size(text));
    *cursor += stored_size(text);
    return copy;
}

bool kp_error_set_va(KpError *error, KpErrorKind kind, const KpPosition *position,
                     const char *format, va_list arguments)
{
    KpPosition at = position ? *position : (KpPosition){0};
    at.note = NULL;
    va_list measured;
    va_copy(measured, arguments);
    size_t message_size = (size_t)vsnprintf(NULL, 0, format, measured) + 1;
    va_end(measured);

    /* Built aside, because the arguments may point into the error being replaced. */
    KpError fresh = {.kind = KP_ERROR_MEMORY, .message = "out of memory"};
    char *cursor = malloc(message_size + stored_size(at.path) + stored_size(at.function) +
                          stored_size(at.line_text));
    if (cursor) {
        fresh = (KpError){.kind = kind, .position = at, .message = cursor, .storage = cursor};
        vsnprintf(cursor, message_size, format, arguments);
        cursor += message_size;
        fresh.position.path = store(&cursor, at.path);
        fresh.position.function = store(&cursor, at.function);
        fresh.position.line_text = store(&cursor, at.line_text);
    }
    kp_error_clear(error);
    *error = fresh;
    return false;
}

bool kp_error_set(KpError *error, KpErrorKind kind, const KpPosition *position, const char *format,
                  ...)
{
    va_list arguments;
    va_start(arguments, format);
    kp_error_set_va(error, kind, position, format, arguments);
    va_end(arguments);
    return false;
}

void kp_error_clear(KpError *error)
{
    free(error->storage);
    *error = (KpError){0};
}
