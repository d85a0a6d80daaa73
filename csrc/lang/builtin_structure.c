/* What the library needs for meshes, trees and grids, whose ids ir/directory.h explains. */
#include "ir/directory.h"
#include "lang/builtin.h"

static KpValue array_at(KpLower *l, KpType element, KpRef address, KpRef length)
{
    KpRef stride = kp_int(l->b, KP_I64, kp_element_bytes(element));
    return kp_foreign_array(l, kp_array_of(element, 1), address, &length, &stride);
}

static KpValue load_at(KpLower *l, KpValue array, KpRef index)
{
    KpValue at = kp_runtime(l, index);
    return kp_load(l, kp_element(l, array, &at, 1));
}

/* Puts what is built next at the user's call of the library. Returns the span to go back to. */
static uint32_t blame_caller(KpLower *l)
{
    uint32_t span = l->b->span;
    l->unit->library_call.blame_count++;
    if (l->definition && l->definition->is_library)
        l->b->span = l->unit->library_call.span;
    return span;
}

KpValue kp_builtin_structure(KpLower *l, const KpBuiltinCall *call)
{
    KpBuilder *b = l->b;
    KpValue record = call->arguments[1], name = call->arguments[2];
    if (record.kind != KP_VALUE_TYPE || kp_kind_of(record.type) != KP_KIND_STRUCT ||
        name.kind != KP_VALUE_STRING)
        kp_refuse_call(l, call);
    KpRef id = kp_coerce(l, call->arguments[0], KP_U64, "an id");
    KpRef address = kp_build(b, (KpInst){.op = KP_DIRECTORY, .type = KP_U64, KP_ARGS(id)});
    KpValue directory = array_at(l, KP_U64, address, kp_int(b, KP_I64, INT32_MAX));
    KpRef zero = kp_int(b, KP_I32, 0), words[KP_ENTRY_WORDS];
    KpRef slot = kp_cast(b, KP_I32, kp_op(b, KP_AND, id, load_at(l, directory, zero).ref));
    for (int word = 0; word < KP_ENTRY_WORDS; word++) {
        KpRef index = kp_op_int(b, KP_ADD, kp_op_int(b, KP_MUL, slot, KP_ENTRY_WORDS), 1 + word);
        words[word] = load_at(l, directory, kp_op_int(b, KP_AND, index, INT32_MAX)).ref;
    }
    KpRef is_listed =
        kp_op(b, KP_AND, kp_op(b, KP_EQ, words[KP_ENTRY_ID], id),
              kp_op_int(b, KP_EQ, words[KP_ENTRY_KIND], (int64_t)kp_record_kind(record.type)));

    uint32_t span = blame_caller(l);
    /* A func_replay drops this check. It finds an array that has no record. */
    KpRef count = kp_build_noted(l,
                                 (KpInst){.op = KP_ENSURE,
                                          .type = KP_I64,
                                          .immediate = KP_FAULT_NO_STRUCTURE,
                                          KP_ARGS(is_listed, kp_cast(b, KP_I64, is_listed), id)},
                                 name.text);
    b->span = span;
    return load_at(l, array_at(l, record.type, words[KP_ENTRY_RECORD], count), zero);
}

KpValue kp_builtin_item(KpLower *l, const KpBuiltinCall *call)
{
    uint32_t span = blame_caller(l);
    KpValue item = kp_load(l, kp_element(l, call->arguments[0], &call->arguments[1], 1));
    l->b->span = span;
    return item;
}

KpValue kp_builtin_dense(KpLower *l, const KpBuiltinCall *call)
{
    KpBuilder *b = l->b;
    KpValue array = call->arguments[0];
    if (!kp_is_array_value(array) || kp_rank_of(array.type) != 1)
        kp_refuse_call(l, call);
    KpRef length = kp_cast(b, KP_I32, kp_field(b, KP_EXTENT, array.ref, 0));
    KpRef fields[] = {kp_field(b, KP_DATA, array.ref, 0), kp_bool(b, false),
                      kp_cast(b, KP_I64, length), kp_int(b, KP_I64, kp_element_bytes(array.type))};
    return kp_runtime(l, kp_build(b, (KpInst){.op = KP_ARRAY,
                                              .type = array.type,
                                              .flags = KP_FLAG_DENSE,
                                              .args = fields,
                                              .arg_count = KP_COUNT(fields)}));
}

KpValue kp_builtin_stack(KpLower *l, const KpBuiltinCall *call)
{
    KpValue dtype = call->arguments[1];
    int64_t length;
    if (!kp_known_integer(l, call->arguments[0], &length) || length < 1 || length > INT16_MAX ||
        dtype.kind != KP_VALUE_TYPE || kp_component_of(dtype.type) != KP_I32)
        kp_refuse_call(l, call);
    return kp_runtime(l, kp_build(l->b, (KpInst){.op = KP_LOCAL,
                                                 .type = kp_array_of(dtype.type, 1),
                                                 .flags = KP_FLAG_TRANSIENT,
                                                 KP_ARGS(kp_int(l->b, KP_I64, length))}));
}
