#include "base/format.h"

#include <stdio.h>
#include <string.h>

static KpPieceKind kind_of(char letter)
{
    static const char *const letters[] = {
        [KP_PIECE_SIGNED] = "di",      [KP_PIECE_UNSIGNED] = "uoxX", [KP_PIECE_CHAR] = "c",
        [KP_PIECE_FLOAT] = "fFeEgGaA", [KP_PIECE_STRING] = "s",      [KP_PIECE_BOOL] = "B",
    };
    for (KpPieceKind kind = KP_PIECE_SIGNED; letter && kind < KP_PIECE_INVALID; kind++)
        if (strchr(letters[kind], letter))
            return kind;
    return KP_PIECE_INVALID;
}

/* Skips at most `most` of `chars`. Any more are then met as an invalid letter. */
static const char *skip(const char *at, const char *chars, size_t most)
{
    size_t count = strspn(at, chars);
    return at + (count < most ? count : most);
}

bool kp_format_next(const char **cursor, KpPiece *piece)
{
    const char *start = *cursor;
    if (!*start)
        return false;
    if (start[0] != '%' || start[1] == '%') {
        bool percent = start[0] == '%';
        *piece = (KpPiece){.start = start, .length = percent ? 1 : strcspn(start, "%")};
        *cursor += piece->length + percent;
        return true;
    }
    _Static_assert(KP_MAX_FORMAT_WIDTH == 999, "three digits");
    const char *modifiers_end = skip(skip(start + 1, "-+ #0", 5), "0123456789", 3);
    if (*modifiers_end == '.')
        modifiers_end = skip(modifiers_end + 1, "0123456789", 3);
    const char *letter = skip(modifiers_end, "hlzjt", 2);
    *cursor = *letter ? letter + 1 : letter;

    KpPieceKind kind = kind_of(*letter);
    *piece = (KpPiece){.kind = kind, .start = start, .length = (size_t)(*cursor - start)};
    snprintf(piece->conversion, sizeof piece->conversion, "%.*s%s%c", (int)(modifiers_end - start),
             start, kind == KP_PIECE_SIGNED || kind == KP_PIECE_UNSIGNED ? "ll" : "",
             kind == KP_PIECE_BOOL ? 's' : *letter);
    return true;
}
