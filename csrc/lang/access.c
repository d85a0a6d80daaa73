/* Arrays: their views, and their elements in memory. */
#include "lang/tensor.h"

#include <string.h>

void kp_check_not_global_array(KpLower *l, KpValue value)
{
    if (value.kind == KP_VALUE_OBJECT && strstr(value.text, "array"))
        kp_refuse(l, KP_ERROR_COMPILE_TYPE,
                  "a kernel cannot reach %s through a global or closure; pass it as an argument",
                  value.text);
}

void kp_require_array(KpLower *l, KpValue value)
{
    kp_check_not_global_array(l, value);
    if (!kp_is_array_value(value))
        kp_refuse(l, KP_ERROR_COMPILE, "an array is needed here, not %s%s", kp_describe(l, value),
                  value.kind == KP_VALUE_OBJECT
                      ? "; to index it while compiling, wrap the whole subscript in static(...)"
                      : "");
}

void kp_refuse_indices(KpLower *l, KpValue array, unsigned rank, uint32_t count)
{
    kp_refuse(l, KP_ERROR_COMPILE, "an element of %s takes %u %s, not %u", kp_describe(l, array),
              rank, rank == 1 ? "index" : "indices", count);
}

static KpRef view_of(KpBuilder *b, KpRef array, unsigned axis, KpRef index)
{
    KpType whole = kp_type_of(b, array);
    return kp_build(b, (KpInst){.op = KP_VIEW,
                                .type = kp_array_of(kp_element_of(whole), kp_rank_of(whole) - 1),
                                .immediate = axis,
                                KP_ARGS(array, index)});
}

static KpRef slice_of(KpLower *l, KpRef array, unsigned axis, KpValue bounds)
{
    if (bounds.items[0].kind == KP_VALUE_NONE && bounds.items[1].kind == KP_VALUE_NONE &&
        bounds.items[2].kind == KP_VALUE_NONE)
        return array;
    KpSlice slice = kp_lower_slice(l, bounds, kp_field(l->b, KP_EXTENT, array, axis));
    return kp_build(l->b, (KpInst){.op = KP_SLICE,
                                   .type = kp_type_of(l->b, array),
                                   .immediate = axis,
                                   KP_ARGS(array, slice.start, slice.count, slice.step)});
}

KpValue kp_array_view(KpLower *l, KpValue array, const KpValue *indices, uint32_t count)
{
    if (count > kp_rank_of(array.type))
        kp_refuse_indices(l, array, kp_rank_of(array.type), count);
    KpRef view = array.ref;
    unsigned axis = 0;
    for (const KpValue *index = indices; index < indices + count; index++)
        view = index->kind == KP_VALUE_SLICE ? slice_of(l, view, axis++, *index)
                                             : view_of(l->b, view, axis, kp_lower_index(l, *index));
    return kp_runtime(l, view);
}

void kp_check_view(KpLower *l, KpValue value)
{
    if (value.kind != KP_VALUE_RUNTIME || kp_built(l->b, value.ref)->op != KP_VIEW)
        return;
    KpInst view = *kp_built(l->b, value.ref);
    uint32_t span = l->b->span;
    view.flags = KP_FLAG_CHECKED;
    l->b->span = view.span;
    kp_build(l->b, view);
    l->b->span = span;
}

KpElement kp_element(KpLower *l, KpValue array, const KpValue *indices, uint32_t count)
{
    if (kp_is_indirect_value(array)) {
        KpLocation at = kp_locate_indirect(l, array, indices, count);
        if (!at.element.count)
            kp_refuse_indices(l, array, kp_rank_of(kp_compound(array.type)->array), count);
        return at.element;
    }
    kp_require_array(l, array);
    if (count != kp_rank_of(array.type))
        kp_refuse_indices(l, array, kp_rank_of(array.type), count);
    KpElement element = {.type = kp_element_of(array.type), .count = 1, .args = {array.ref}};
    for (uint32_t k = 0; k < count; k++)
        element.args[element.count++] = kp_lower_index(l, indices[k]);
    return element;
}

static KpElement part_of(KpElement element, KpType type, size_t offset)
{
    element.type = type;
    element.offset += (uint32_t)offset;
    return element;
}

KpElement kp_member_element(KpElement element, uint32_t index)
{
    const KpMember *member = &kp_compound(element.type)->members[index];
    return part_of(element, member->type, member->offset);
}

KpElement kp_component_element(KpLower *l, KpElement tensor, KpRef row, KpRef column)
{
    KpBuilder *b = l->b;
    KpType scalar = kp_component_of(tensor.type);
    uint32_t count = kp_rows(tensor.type) * kp_columns(tensor.type);
    KpRef index = kp_flat_index(l, tensor.type, row, column), array = tensor.args[0];
    KpScalar known;
    if (kp_constant_of(b, index, &known) && known.u < count)
        return part_of(tensor, scalar, known.u * kp_element_bytes(scalar));
    for (uint32_t k = 1; k < tensor.count - 1; k++)
        array = view_of(b, array, 0, tensor.args[k]);
    KpInst inside = {.op = KP_INSIDE,
                     .type = kp_array_of(scalar, 1),
                     .offset = tensor.offset,
                     KP_ARGS(array, tensor.args[tensor.count - 1], kp_int(b, KP_I64, count))};
    return (KpElement){.type = scalar, .count = 2, .args = {kp_build(b, inside), index}};
}

static KpRef build_access(KpLower *l, KpInst inst, const KpElement *element)
{
    inst.offset = element->offset;
    inst.args = element->args;
    inst.arg_count = element->count;
    return kp_build(l->b, inst);
}

static KpRef load_component(KpLower *l, KpRef row, KpRef column, const void *tensor)
{
    KpElement element = kp_component_element(l, *(const KpElement *)tensor, row, column);
    return build_access(l, (KpInst){.op = KP_LOAD, .type = element.type}, &element);
}

#define STORED(element, type, field) part_of(element, type, offsetof(KpStoredArray, field))

static KpValue load_array(KpLower *l, KpElement element)
{
    KpRef address = kp_load(l, STORED(element, KP_U64, data)).ref;
    KpRef shape[KP_MAX_RANK], strides[KP_MAX_RANK];
    for (unsigned axis = 0; axis < kp_rank_of(element.type); axis++) {
        shape[axis] = kp_load(l, STORED(element, KP_I64, shape[axis])).ref;
        strides[axis] = kp_load(l, STORED(element, KP_I64, strides[axis])).ref;
    }
    return kp_foreign_array(l, element.type, address, shape, strides);
}

KpValue kp_load(KpLower *l, KpElement element)
{
    if (kp_rank_of(element.type))
        return load_array(l, element);
    if (kp_kind_of(element.type) != KP_KIND_STRUCT)
        return kp_tabulate(l, element.type, load_component, &element);
    uint32_t count = kp_compound(element.type)->count;
    KpValue *members = KP_NEW(l->arena, KpValue, count);
    for (uint32_t k = 0; k < count; k++)
        members[k] = kp_load(l, kp_member_element(element, k));
    return kp_compound_value(element.type, members, count);
}

typedef struct Store {
    KpElement element;
    KpValue value;
} Store;

static KpRef store_component(KpLower *l, KpRef row, KpRef column, const void *context)
{
    const Store *store = context;
    KpElement element = kp_component_element(l, store->element, row, column);
    element.args[element.count++] = kp_component(l, store->value, row, column);
    return build_access(l, (KpInst){.op = KP_STORE}, &element);
}

static void store_array(KpLower *l, KpElement element, KpValue array)
{
    KpValue zero = kp_integer_literal(0);
    kp_store(l, STORED(element, KP_U64, data), kp_runtime(l, kp_array_address(l, array)));
    kp_store(l, STORED(element, KP_U64, gradient), zero);
    for (unsigned axis = 0; axis < KP_MAX_RANK; axis++) {
        bool exists = axis < kp_rank_of(array.type);
        kp_store(l, STORED(element, KP_I64, shape[axis]),
                 exists ? kp_runtime(l, kp_field(l->b, KP_EXTENT, array.ref, axis)) : zero);
        kp_store(l, STORED(element, KP_I64, strides[axis]),
                 exists ? kp_runtime(l, kp_field(l->b, KP_STRIDE, array.ref, axis)) : zero);
    }
}

void kp_store(KpLower *l, KpElement element, KpValue value)
{
    value = kp_coerce_value(l, value, element.type, "a value for this array");
    if (kp_rank_of(element.type))
        store_array(l, element, value);
    else if (kp_kind_of(element.type) != KP_KIND_STRUCT)
        kp_each_component(l, element.type, store_component, &(Store){element, value});
    else
        for (uint32_t k = 0; k < value.count; k++)
            kp_store(l, kp_member_element(element, k), value.items[k]);
}

KpRef kp_atomic(KpLower *l, KpElement element, KpAtomic kind, KpRef expected, KpRef value)
{
    if (expected)
        element.args[element.count++] = expected;
    element.args[element.count++] = value;
    return build_access(l, (KpInst){.op = KP_ATOMIC, .type = element.type, .immediate = kind},
                        &element);
}

KpValue kp_foreign_array(KpLower *l, KpType type, KpRef address, const KpRef *shape,
                         const KpRef *strides)
{
    KpBuilder *b = l->b;
    unsigned rank = kp_rank_of(type);
    KpRef fields[KP_MAX_FIELDS] = {
        kp_build(b, (KpInst){.op = KP_FOREIGN, .type = KP_POINTER, KP_ARGS(address)}),
        kp_bool(b, false)};
    memcpy(fields + KP_FIELD_SHAPE, shape, rank * sizeof(KpRef));
    memcpy(fields + KP_FIELD_SHAPE + rank, strides, rank * sizeof(KpRef));
    return kp_runtime(l, kp_array(b, type, fields));
}

KpRef kp_array_address(KpLower *l, KpValue array)
{
    return kp_data_address(l->b, array.ref);
}

KpValue kp_local_array(KpLower *l, KpType type, const int64_t *shape)
{
    KpRef extents[KP_MAX_RANK];
    for (unsigned axis = 0; axis < kp_rank_of(type); axis++)
        extents[axis] = kp_int(l->b, KP_I64, shape[axis]);
    KpInst local = {.op = KP_LOCAL, .type = type, .args = extents, .arg_count = kp_rank_of(type)};
    return kp_runtime(l, kp_build(l->b, local));
}
