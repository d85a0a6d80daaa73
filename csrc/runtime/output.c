#include "runtime/output.h"

#include "base/format.h"

#include <math.h>

static void print_piece(KpHeapText *text, const KpPiece *piece, const KpScalar *value)
{
    switch (piece->kind) {
    case KP_PIECE_SIGNED:
        kp_heap_printf(text, piece->conversion, (long long)value->i);
        break;
    case KP_PIECE_UNSIGNED:
        kp_heap_printf(text, piece->conversion, (unsigned long long)value->u);
        break;
    case KP_PIECE_CHAR:
        kp_heap_printf(text, piece->conversion, (int)value->i);
        break;
    case KP_PIECE_FLOAT: /* the sign of a NaN differs between CPUs and means nothing */
        kp_heap_printf(text, piece->conversion, isnan(value->f) ? NAN : value->f);
        break;
    case KP_PIECE_BOOL:
        kp_heap_printf(text, piece->conversion, value->u ? "True" : "False");
        break;
    default:
        kp_heap_printf(text, "%.*s", (int)piece->length, piece->start);
    }
}

bool kp_output_print(KpOutput *output, const char *format, const KpScalar *values)
{
    pthread_mutex_lock(&output->lock);
    for (KpPiece piece; kp_format_next(&format, &piece);) {
        print_piece(&output->text, &piece, values);
        if (piece.kind != KP_PIECE_TEXT)
            values++;
    }
    bool printed = !output->text.has_failed;
    if (printed)
        output->pending_bytes = output->text.length;
    pthread_mutex_unlock(&output->lock);
    return printed;
}

KpBytes kp_output_take(KpOutput *output)
{
    pthread_mutex_lock(&output->lock);
    KpBytes text = {output->text.chars, output->pending_bytes};
    output->text = (KpHeapText){0};
    output->pending_bytes = 0;
    pthread_mutex_unlock(&output->lock);
    return text;
}
