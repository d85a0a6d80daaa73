/* Constants, between the host's bytes and the IR. */
#include "lang/tensor.h"

#include <string.h>

static KpValue import_array(KpLower *l, KpType type, const char *bytes)
{
    KpStoredArray array;
    memcpy(&array, bytes, sizeof array);
    if (!array.data && !l->unit->is_from_python)
        return kp_zero(l, kp_form_of_type(l, type));
    if (!l->unit->is_from_python)
        kp_refuse(l, KP_ERROR_COMPILE_TYPE,
                  "a kernel cannot reach an array through a global or closure, even inside a "
                  "struct; pass it as an argument");
    KpRef shape[KP_MAX_RANK], strides[KP_MAX_RANK];
    for (unsigned axis = 0; axis < kp_rank_of(type); axis++) {
        shape[axis] = kp_int(l->b, KP_I64, array.shape[axis]);
        strides[axis] = kp_int(l->b, KP_I64, array.strides[axis]);
    }
    return kp_foreign_array(l, type, kp_int(l->b, KP_U64, (int64_t)array.data), shape, strides);
}

static KpValue import_bytes(KpLower *l, KpType type, const char *bytes)
{
    if (kp_rank_of(type))
        return import_array(l, type, bytes);
    if (kp_kind_of(type) == KP_KIND_STRUCT) {
        const KpCompound *compound = kp_compound(type);
        KpValue *members = KP_NEW(l->arena, KpValue, compound->count);
        for (uint32_t k = 0; k < compound->count; k++)
            members[k] =
                import_bytes(l, compound->members[k].type, bytes + compound->members[k].offset);
        return kp_compound_value(type, members, compound->count);
    }
    KpType scalar = kp_component_of(type);
    uint32_t count = kp_rows(type) * kp_columns(type);
    KpRef *components = KP_NEW(l->arena, KpRef, count);
    for (size_t k = 0; k < count; k++)
        components[k] =
            kp_const(l->b, scalar, kp_scalar_load(scalar, bytes + k * kp_element_bytes(scalar)));
    return kp_tensor_of(l, type, components);
}

static bool holds_constants(const KpValue *tuple)
{
    for (const KpValue *item = tuple->items; item < tuple->items + tuple->count; item++)
        if (item->kind == KP_VALUE_CONSTANT ||
            (item->kind == KP_VALUE_TUPLE && holds_constants(item)))
            return true;
    return false;
}

KpValue kp_import(KpLower *l, KpValue value)
{
    if (value.kind == KP_VALUE_CONSTANT) {
        void *handle = value.handle;
        value = kp_is_scalar(value.type) ? kp_runtime(l, kp_const(l->b, value.type, value.scalar))
                                         : import_bytes(l, value.type, value.bytes);
        value.handle = handle;
    } else if (value.kind == KP_VALUE_TUPLE && holds_constants(&value)) {
        KpValue *items = KP_NEW(l->arena, KpValue, value.count);
        for (uint32_t k = 0; k < value.count; k++)
            items[k] = kp_import(l, value.items[k]);
        value.items = items;
    }
    return value;
}

static bool export_bytes(KpLower *l, KpValue value, char *bytes)
{
    KpScalar scalar;
    if (value.kind == KP_VALUE_RUNTIME) {
        bool is_known = kp_constant_of(l->b, value.ref, &scalar);
        if (is_known)
            kp_scalar_store(value.type, bytes, scalar);
        return is_known;
    }
    const KpCompound *compound = kp_compound(value.type);
    for (size_t k = 0; k < value.count; k++)
        if (!export_bytes(l, value.items[k],
                          bytes + (compound->kind == KP_KIND_STRUCT
                                       ? compound->members[k].offset
                                       : k * kp_element_bytes(compound->component))))
            return false;
    return true;
}

bool kp_export(KpLower *l, KpValue value, KpValue *exported)
{
    *exported = value;
    if (value.kind == KP_VALUE_RUNTIME) {
        exported->kind = KP_VALUE_CONSTANT;
        return kp_constant_of(l->b, value.ref, &exported->scalar);
    }
    if (value.kind == KP_VALUE_COMPOUND) {
        char *bytes = kp_alloc(l->arena, kp_bytes_of(value.type));
        *exported = (KpValue){.kind = KP_VALUE_CONSTANT, .type = value.type, .bytes = bytes};
        exported->handle = value.handle;
        return export_bytes(l, value, bytes);
    }
    if (value.kind == KP_VALUE_TUPLE) {
        KpValue *items = KP_NEW(l->arena, KpValue, value.count);
        exported->items = items;
        for (uint32_t k = 0; k < value.count; k++)
            if (!kp_export(l, value.items[k], &items[k]))
                return false;
    }
    return value.kind != KP_VALUE_UNBOUND && value.kind < KP_VALUE_RUNTIME;
}
