#include "runtime/output.h"

#include "base/format.h"

#include <math.h>

/* The bytes written, or a negative number. */
static int print_piece(FILE *stream, const KpPiece *piece, const KpScalar *value)
{
    switch (piece->kind) {
    case KP_PIECE_SIGNED:
        return fprintf(stream, piece->conversion, (long long)value->i);
    case KP_PIECE_UNSIGNED:
        return fprintf(stream, piece->conversion, (unsigned long long)value->u);
    case KP_PIECE_CHAR:
        return fprintf(stream, piece->conversion, (int)value->i);
    case KP_PIECE_FLOAT: /* the sign of a NaN differs between CPUs and means nothing */
        return fprintf(stream, piece->conversion, isnan(value->f) ? NAN : value->f);
    case KP_PIECE_BOOL:
        return fprintf(stream, piece->conversion, value->u ? "True" : "False");
    default:
        return fprintf(stream, "%.*s", (int)piece->length, piece->start);
    }
}

bool kp_output_print(KpOutput *output, const char *format, const KpScalar *values)
{
    pthread_mutex_lock(&output->lock);
    if (!output->stream)
        output->stream = open_memstream(&output->text.data, &output->text.size);
    bool printed = output->stream;
    for (KpPiece piece; printed && kp_format_next(&format, &piece);) {
        int size = print_piece(output->stream, &piece, values);
        if (piece.kind != KP_PIECE_TEXT)
            values++;
        printed = size >= 0;
        output->pending_bytes += printed ? (size_t)size : 0;
    }
    pthread_mutex_unlock(&output->lock);
    return printed;
}

KpBytes kp_output_take(KpOutput *output)
{
    pthread_mutex_lock(&output->lock);
    if (output->stream)
        fclose(output->stream);
    KpBytes text = output->text;
    output->stream = NULL;
    output->text = (KpBytes){0};
    output->pending_bytes = 0;
    pthread_mutex_unlock(&output->lock);
    return text;
}
