/* printf formats. The compiler checks them and the runtime follows them with this one reader, so a
 * user's text never reaches the C library as a format. */
#ifndef KP_BASE_FORMAT_H
#define KP_BASE_FORMAT_H

#include <stdbool.h>
#include <stddef.h>

enum { KP_MAX_FORMAT_WIDTH = 999 };

typedef enum KpPieceKind {
    KP_PIECE_TEXT,     /* print `start`, `length` as it is; "%%" arrives as "%" */
    KP_PIECE_SIGNED,   /* d i */
    KP_PIECE_UNSIGNED, /* u o x X */
    KP_PIECE_CHAR,     /* c */
    KP_PIECE_FLOAT,    /* f F e E g G a A */
    KP_PIECE_STRING,   /* s */
    KP_PIECE_BOOL,     /* B, our own: True or False */
    KP_PIECE_INVALID,
} KpPieceKind;

typedef struct KpPiece {
    KpPieceKind kind;
    const char *start; /* the piece in the format */
    size_t length;
    /* A conversion rebuilt for snprintf, whatever length the user gave. It takes, by kind, a long
     * long, an unsigned long long, an int, a double, or (STRING and BOOL) a string. */
    char conversion[24];
} KpPiece;

/* Reads the piece at *cursor and moves past it. False at the end of the format. */
bool kp_format_next(const char **cursor, KpPiece *piece);

#endif
