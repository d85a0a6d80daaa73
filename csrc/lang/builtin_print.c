/* print and printf. Both become one PRINT, whose format has a conversion for each of its values. */
#include "base/format.h"
#include "lang/builtin.h"

#include <string.h>

typedef struct Output {
    KpText format;
    KpRefs values;
} Output;

static void add_text(Output *output, const char *text, size_t length)
{
    for (size_t k = 0; k < length; k++)
        kp_text_append(&output->format, text[k] == '%' ? "%%" : &text[k], text[k] == '%' ? 2 : 1);
}

static void add_string(Output *output, const char *text)
{
    add_text(output, text, strlen(text));
}

static bool is_printable(KpValue value)
{
    return kp_is_number(value) || (value.kind == KP_VALUE_RUNTIME && value.type == KP_BOOL);
}

static KpRef scalar_ref(KpLower *l, KpValue value)
{
    return value.kind == KP_VALUE_LITERAL ? kp_const(l->b, value.type, value.scalar) : value.ref;
}

static void add_value(KpLower *l, Output *output, KpValue value)
{
    if (is_printable(value)) {
        kp_text_put(&output->format, kp_is_float(value.type)    ? "%g"
                                     : kp_is_signed(value.type) ? "%d"
                                     : value.type == KP_BOOL    ? "%B"
                                                                : "%u");
        KP_PUSH(l->arena, output->values, scalar_ref(l, value));
    } else if (value.kind == KP_VALUE_TUPLE) {
        add_string(output, "(");
        for (uint32_t k = 0; k < value.count; k++) {
            add_string(output, k ? ", " : "");
            add_value(l, output, value.items[k]);
        }
        add_string(output, value.count == 1 ? ",)" : ")");
    } else if (value.kind == KP_VALUE_STRING || value.kind == KP_VALUE_NONE) {
        add_string(output, value.kind == KP_VALUE_STRING ? value.text : "None");
    } else if (value.kind == KP_VALUE_TYPE || value.kind == KP_VALUE_RUNTIME) {
        add_string(output, kp_type_name(l, value.type));
    } else {
        kp_refuse(l, KP_ERROR_COMPILE, "a kernel cannot print %s", kp_describe(l, value));
    }
}

static KpValue finish(KpLower *l, Output *output)
{
    if (output->values.count > KP_MAX_PRINT_ARGUMENTS)
        kp_refuse(l, KP_ERROR_COMPILE, "one call can print at most %d values",
                  KP_MAX_PRINT_ARGUMENTS);
    kp_text_put(&output->format, "");
    KpInst print = {
        .op = KP_PRINT, .args = output->values.items, .arg_count = output->values.count};
    kp_build_noted(l, print, output->format.chars);
    return (KpValue){.kind = KP_VALUE_NONE};
}

KpValue kp_builtin_print(KpLower *l, const KpBuiltinCall *call)
{
    Output output = {.format.arena = l->arena};
    for (uint32_t k = 0; k < call->count; k++) {
        add_string(&output, k ? " " : "");
        add_value(l, &output, call->arguments[k]);
    }
    add_string(&output, "\n");
    return finish(l, &output);
}

static void add_conversion(KpLower *l, Output *output, const KpPiece *piece, KpValue value)
{
    if (piece->kind == KP_PIECE_STRING && value.kind == KP_VALUE_STRING) {
        add_string(output, kp_format(l->arena, piece->conversion, value.text));
        return;
    }
    bool wants_float = piece->kind == KP_PIECE_FLOAT;
    if (piece->kind == KP_PIECE_STRING || !is_printable(value) ||
        (kp_is_float(value.type) && !wants_float))
        kp_refuse(l, KP_ERROR_COMPILE, "`%.*s` cannot print %s", (int)piece->length, piece->start,
                  kp_describe(l, value));
    KpRef ref = wants_float ? scalar_ref(l, value) : kp_settle(l, value).ref;
    KpType type = kp_type_of(l->b, ref);
    if (wants_float)
        type = KP_F64;
    else if (piece->kind == KP_PIECE_UNSIGNED && kp_is_signed(type)) /* as C promotes it */
        type = type == KP_I64 ? KP_U64 : KP_U32;
    KP_PUSH(l->arena, output->values, kp_cast(l->b, type, ref));
    kp_text_append(&output->format, piece->start, piece->length);
    if (piece->kind == KP_PIECE_SIGNED && type == KP_U64)
        output->format.chars[output->format.length - 1] = 'u';
}

KpValue kp_builtin_printf(KpLower *l, const KpBuiltinCall *call)
{
    if (call->arguments[0].kind != KP_VALUE_STRING)
        kp_refuse(l, KP_ERROR_COMPILE, "%s takes a format string first, not %s", call->name,
                  kp_describe(l, call->arguments[0]));
    Output output = {.format.arena = l->arena};
    const char *cursor = call->arguments[0].text;
    uint32_t conversions = 0;
    for (KpPiece piece; kp_format_next(&cursor, &piece);) {
        if (piece.kind == KP_PIECE_TEXT)
            add_text(&output, piece.start, piece.length);
        else if (piece.kind == KP_PIECE_INVALID || piece.kind == KP_PIECE_BOOL)
            kp_refuse(l, KP_ERROR_COMPILE,
                      "`%.*s` is not a conversion that %s knows; write %%%% for a percent sign",
                      (int)piece.length, piece.start, call->name);
        else if (++conversions < call->count)
            add_conversion(l, &output, &piece, call->arguments[conversions]);
    }
    if (conversions != call->count - 1)
        kp_refuse(l, KP_ERROR_COMPILE, "the format has %u conversion%s, but %u value%s",
                  conversions, conversions == 1 ? "" : "s", call->count - 1,
                  call->count == 2 ? " follows" : "s follow");
    return finish(l, &output);
}
