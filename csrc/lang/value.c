/* Values, and how one comes to have a type. */
#include "lang/tensor.h"

#include <inttypes.h>
#include <string.h>

KpValue kp_runtime(const KpLower *l, KpRef ref)
{
    return (KpValue){.kind = KP_VALUE_RUNTIME, .type = kp_type_of(l->b, ref), .ref = ref};
}

KpValue kp_tuple(const KpValue *items, uint32_t count)
{
    return (KpValue){.kind = KP_VALUE_TUPLE, .count = count, .items = items};
}

KpValue kp_compound_value(KpType type, const KpValue *items, uint32_t count)
{
    return (KpValue){.kind = KP_VALUE_COMPOUND, .type = type, .count = count, .items = items};
}

KpValue kp_integer_literal(int64_t value)
{
    return (KpValue){.kind = KP_VALUE_LITERAL, .type = KP_I64, .scalar.i = value};
}

KpValue kp_type_value(KpType type)
{
    return (KpValue){.kind = KP_VALUE_TYPE, .type = type};
}

KpType kp_type_of_value(KpValue value)
{
    return value.kind == KP_VALUE_RUNTIME || value.kind == KP_VALUE_COMPOUND ? value.type : KP_VOID;
}

bool kp_is_array_value(KpValue value)
{
    return kp_rank_of(kp_type_of_value(value));
}

bool kp_known_integer(const KpLower *l, KpValue value, int64_t *integer)
{
    KpScalar known = value.scalar;
    if (!kp_is_number(value) || !kp_is_integer(value.type) ||
        (value.kind == KP_VALUE_RUNTIME && !kp_constant_of(l->b, value.ref, &known)))
        return false;
    *integer = value.type == KP_U64 && known.i < 0 ? INT64_MAX : known.i;
    return true;
}

static bool has_items(KpValue value)
{
    return value.kind == KP_VALUE_TUPLE || value.kind == KP_VALUE_RANGE ||
           value.kind == KP_VALUE_COMPOUND || value.kind == KP_VALUE_SLICE;
}

static KpValue map_items(KpLower *l, KpValue value, KpValue (*change)(KpLower *, KpValue))
{
    kp_check_stack(l); /* a loop can nest a tuple in itself */
    KpValue *items = KP_NEW(l->arena, KpValue, value.count);
    for (uint32_t k = 0; k < value.count; k++)
        items[k] = change(l, value.items[k]);
    value.items = items;
    return value;
}

KpValue kp_map_leaves(KpLower *l, KpValue value, KpValue (*change)(KpLower *l, KpValue leaf))
{
    if (!has_items(value))
        return value.kind == KP_VALUE_RUNTIME ? change(l, value) : value;
    KpValue *items = KP_NEW(l->arena, KpValue, value.count);
    for (uint32_t k = 0; k < value.count; k++)
        items[k] = kp_map_leaves(l, value.items[k], change);
    value.items = items;
    value.handle = NULL;
    return value;
}

KpValue kp_form_of_type(KpLower *l, KpType type)
{
    if (!kp_is_compound(type))
        return kp_runtime(l, kp_undef(l->b, type));
    const KpCompound *compound = kp_compound(type);
    uint32_t count = kp_is_large(type) ? 1 : compound->count;
    KpValue *items = KP_NEW(l->arena, KpValue, count);
    for (uint32_t k = 0; k < count; k++)
        items[k] = kp_form_of_type(l, kp_is_tensor(type)
                                          ? kp_array_of(compound->component, kp_is_large(type))
                                          : compound->members[k].type);
    return compound->kind == KP_KIND_TUPLE ? kp_tuple(items, count)
                                           : kp_compound_value(type, items, count);
}

static KpValue undefined_leaf(KpLower *l, KpValue leaf)
{
    return kp_form_of_type(l, leaf.type);
}

KpValue kp_undefined(KpLower *l, KpValue form)
{
    return kp_map_leaves(l, form, undefined_leaf);
}

static KpValue empty_array(KpLower *l, KpType type)
{
    KpRef fields[KP_MAX_FIELDS];
    for (unsigned field = 0; field < KP_MAX_FIELDS; field++)
        fields[field] = kp_int(l->b, kp_field_type(field), 0);
    /* Among the constants, since it stands in for one. */
    KpScope *here = kp_move_to(l->b, fields[0]);
    KpValue array = kp_runtime(l, kp_array(l->b, type, fields));
    l->b->scope = here;
    return array;
}

KpValue kp_zero(KpLower *l, KpValue form)
{
    KpType type = kp_type_of_value(form);
    if (kp_rank_of(type))
        return empty_array(l, type);
    if (kp_is_scalar(kp_component_of(type)))
        return kp_filled(l, type, kp_int(l->b, kp_component_of(type), 0));
    return has_items(form) ? map_items(l, form, kp_zero) : form;
}

const char *kp_type_name(KpLower *l, KpType type)
{
    if (kp_rank_of(type) > 1 && kp_rank_of(type) != KP_WILD_RANK)
        return kp_format(l->arena, "array%ud[%s]", kp_rank_of(type), kp_element_name(type));
    return kp_format(l->arena, kp_rank_of(type) ? "array[%s]" : "%s", kp_element_name(type));
}

static const char *describe_literal(KpLower *l, KpValue value)
{
    if (value.type == KP_I64)
        return kp_format(l->arena, "the integer %" PRId64, value.scalar.i);
    if (value.type == KP_U64)
        return kp_format(l->arena, "the integer %" PRIu64, value.scalar.u);
    const char *digits = kp_format(l->arena, "%.15g", value.scalar.f);
    return kp_format(l->arena, "the float %s%s", digits, strpbrk(digits, ".en") ? "" : ".0");
}

const char *kp_describe(KpLower *l, KpValue value)
{
    switch (value.kind) {
    case KP_VALUE_LITERAL:
        return describe_literal(l, value);
    case KP_VALUE_RUNTIME:
    case KP_VALUE_CONSTANT:
    case KP_VALUE_COMPOUND:
        return kp_type_name(l, value.type);
    case KP_VALUE_STRING:
        return "a string";
    case KP_VALUE_TUPLE:
        return kp_format(l->arena, "a tuple of %u", value.count);
    case KP_VALUE_TYPE:
        return kp_format(l->arena, "the type %s", kp_type_name(l, value.type));
    case KP_VALUE_BUILTIN:
        return kp_format(l->arena, "the built-in `%s`", value.builtin->name);
    case KP_VALUE_FUNCTION:
        return kp_format(l->arena, "the function `%s`", value.definition->name);
    case KP_VALUE_OBJECT:
        return value.text;
    case KP_VALUE_RANGE:
        return "a range";
    case KP_VALUE_SLICE:
        return "a slice";
    case KP_VALUE_GRADIENT:
        return kp_format(l->arena, "the gradient of %s", kp_describe(l, *value.items));
    default:
        return "None";
    }
}

void kp_check_not_quotient(KpLower *l, KpValue value)
{
    if (value.is_quotient)
        kp_refuse(l, KP_ERROR_COMPILE,
                  "a float is needed here, but `/` on integers gives %s and drops the fraction; "
                  "divide floats, as in 1.0 / 3.0 or float(i) / float(n)",
                  kp_describe(l, value));
}

bool kp_is_number(KpValue value)
{
    return value.kind == KP_VALUE_LITERAL ||
           (value.kind == KP_VALUE_RUNTIME && kp_type_within(value.type, KP_I8, KP_F64));
}

bool kp_literal_fits(KpValue literal, KpType type)
{
    if (!kp_is_integer(type) || literal.type == KP_F64)
        return kp_is_float(type);
    if (literal.type == KP_I64 && literal.scalar.i < 0)
        return literal.scalar.i >= kp_scalar_lowest(type).i;
    return literal.scalar.u <= kp_scalar_highest(type).u;
}

bool kp_try_coerce(KpLower *l, KpValue value, KpType type, KpRef *ref)
{
    if (value.kind == KP_VALUE_LITERAL && kp_literal_fits(value, type))
        *ref = kp_const(l->b, type, kp_scalar_cast(type, value.type, value.scalar));
    else if (value.kind == KP_VALUE_RUNTIME && value.type == type)
        *ref = value.ref;
    else
        return false;
    return true;
}

const char *kp_explain_mismatch(KpLower *l, KpValue value, KpType type)
{
    kp_check_not_global_array(l, value);
    if (kp_is_float(type))
        kp_check_not_quotient(l, value);
    const char *name = kp_type_name(l, type), *given = kp_describe(l, value);
    bool can_convert = kp_is_scalar(type) && (kp_is_number(value) || value.type == KP_BOOL);
    return kp_format(l->arena, "must be %s, not %s%s%s", name,
                     strcmp(name, given) == 0 ? "another struct called " : "", given,
                     can_convert ? kp_format(l->arena, "; convert it with kernpkg.%s(...)", name)
                                 : "");
}

KpValue kp_coerce_value(KpLower *l, KpValue value, KpType type, const char *what)
{
    KpRef ref;
    if (value.kind == KP_VALUE_COMPOUND && value.type == type)
        return value;
    if (!kp_try_coerce(l, value, type, &ref))
        kp_refuse(l, KP_ERROR_COMPILE, "%s %s", what, kp_explain_mismatch(l, value, type));
    return kp_runtime(l, ref);
}

KpRef kp_coerce(KpLower *l, KpValue value, KpType type, const char *what)
{
    return kp_coerce_value(l, value, type, what).ref;
}

KpValue kp_settle(KpLower *l, KpValue value)
{
    if (value.kind != KP_VALUE_LITERAL)
        return has_items(value) && !value.type ? map_items(l, value, kp_settle) : value;
    KpType type = value.type == KP_F64 ? kp_default_float(l) : kp_default_integer(l);
    return kp_runtime(l, kp_coerce(l, value, kp_literal_fits(value, type) ? type : value.type, ""));
}

KpValue kp_conform(KpLower *l, KpValue value, KpValue form, const char *what)
{
    if (kp_type_of_value(form))
        return kp_coerce_value(l, value, form.type, what);
    if (value.kind != form.kind || value.count != form.count)
        kp_refuse(l, KP_ERROR_COMPILE, "%s must be %s, not %s", what, kp_describe(l, form),
                  kp_describe(l, value));
    if (!has_items(form))
        return value;
    KpValue *items = KP_NEW(l->arena, KpValue, form.count);
    for (uint32_t k = 0; k < form.count; k++)
        items[k] = kp_conform(l, value.items[k], form.items[k], what);
    value.items = items;
    return value;
}

bool kp_same_form(KpValue a, KpValue b)
{
    if (a.kind != b.kind)
        return false;
    switch (a.kind) {
    case KP_VALUE_RUNTIME:
    case KP_VALUE_COMPOUND:
    case KP_VALUE_TYPE:
        return a.type == b.type;
    case KP_VALUE_TUPLE:
    case KP_VALUE_SLICE:
    case KP_VALUE_GRADIENT:
    case KP_VALUE_RANGE:
        for (uint32_t k = 0; a.count == b.count && k < a.count; k++)
            if (!kp_same_form(a.items[k], b.items[k]))
                return false;
        return a.count == b.count;
    case KP_VALUE_STRING:
        return strcmp(a.text, b.text) == 0;
    case KP_VALUE_BUILTIN:
        return a.builtin == b.builtin;
    case KP_VALUE_FUNCTION:
        return a.definition == b.definition;
    case KP_VALUE_OBJECT:
        return a.handle == b.handle;
    default:
        return true;
    }
}

void kp_flatten(KpLower *l, KpValue value, KpRefs *refs)
{
    if (value.kind == KP_VALUE_RUNTIME)
        KP_PUSH(l->arena, *refs, value.ref);
    for (uint32_t k = 0; has_items(value) && k < value.count; k++)
        kp_flatten(l, value.items[k], refs);
}

KpValue kp_unflatten(KpLower *l, KpValue form, const KpRef **refs)
{
    if (form.kind == KP_VALUE_RUNTIME)
        return kp_runtime(l, *(*refs)++);
    if (!has_items(form))
        return form;
    KpValue *items = KP_NEW(l->arena, KpValue, form.count);
    for (uint32_t k = 0; k < form.count; k++)
        items[k] = kp_unflatten(l, form.items[k], refs);
    form.items = items;
    form.handle = NULL;
    return form;
}

KpRef kp_truth(KpLower *l, KpValue value)
{
    KpBuilder *b = l->b;
    if (value.kind == KP_VALUE_LITERAL)
        return kp_const(b, KP_BOOL, kp_scalar_cast(KP_BOOL, value.type, value.scalar));
    if (value.kind == KP_VALUE_NONE || value.kind == KP_VALUE_STRING)
        return kp_bool(b, value.kind == KP_VALUE_STRING && value.text[0]);
    if (kp_is_indirect_value(value))
        return kp_cast(b, KP_BOOL, kp_indirect_size(l, value));
    if (value.kind != KP_VALUE_RUNTIME)
        kp_refuse(l, KP_ERROR_COMPILE, "%s cannot be a condition", kp_describe(l, value));
    if (!kp_rank_of(value.type))
        return kp_cast(b, KP_BOOL, value.ref);
    KpRef has_elements = kp_bool(b, true);
    for (unsigned axis = 0; axis < kp_rank_of(value.type); axis++)
        has_elements = kp_op(b, KP_AND, has_elements,
                             kp_cast(b, KP_BOOL, kp_field(b, KP_EXTENT, value.ref, axis)));
    return has_elements;
}
