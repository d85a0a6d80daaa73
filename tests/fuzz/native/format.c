/* Any text prints within its values and a bounded width, since a stored file may hold any. */
#include "fuzzer.h"

#include "base/format.h"
#include "runtime/output.h"

#include <float.h>
#include <string.h>

void fuzz_format(char *input, size_t size)
{
    size_t count = 0;
    const char *cursor = input;
    for (KpPiece piece; kp_format_next(&cursor, &piece);) {
        CHECK(piece.length && piece.start >= input && piece.start + piece.length <= cursor);
        count += piece.kind != KP_PIECE_TEXT;
    }
    CHECK(cursor == input + strlen(input));

    KpScalar *values = calloc(count, sizeof *values);
    for (size_t k = 0; k < count; k++) /* the input's own bytes, for the fuzzer to steer */
        memcpy(&values[k], input + k, size - k < sizeof *values ? size - k : sizeof *values);
    KpOutput output = KP_OUTPUT_EMPTY;
    CHECK(kp_output_print(&output, input, values));
    KpBytes text = kp_output_take(&output);
    CHECK(text.size <= size + count * (KP_MAX_FORMAT_WIDTH + DBL_MAX_10_EXP + 3));
    free(text.data);
    free(values);
}
