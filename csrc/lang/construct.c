/* Calling a type. */
#include "lang/overload.h"
#include "lang/tensor.h"

#include <string.h>

static bool is_scalar_value(KpValue value)
{
    return value.kind == KP_VALUE_LITERAL || kp_is_scalar(kp_type_of_value(value));
}

static KpRef convert(KpLower *l, KpType type, KpValue value)
{
    if (value.kind == KP_VALUE_LITERAL)
        return kp_const(l->b, type, kp_scalar_cast(type, value.type, value.scalar));
    return kp_cast(l->b, type, value.ref);
}

static KpValue construct_scalar(KpLower *l, KpType type, const KpValue *arguments, uint32_t count)
{
    if (count == 0)
        return kp_runtime(l, kp_int(l->b, type, 0));
    KpValue value = arguments[0];
    if (count == 1 && type == KP_BOOL)
        return kp_runtime(l, kp_truth(l, value));
    if (count == 1 && is_scalar_value(value))
        return kp_runtime(l, convert(l, type, value));
    bool may_name_float = value.kind == KP_VALUE_STRING && kp_is_float(type);
    kp_refuse(l, KP_ERROR_COMPILE, "%s(...) takes one number, not %s%s", kp_element_name(type),
              count == 1 ? kp_describe(l, value) : kp_format(l->arena, "%u arguments", count),
              may_name_float ? "; for an infinity or a NaN write kernpkg.inf or kernpkg.nan" : "");
}

/* Matches arguments to members, each of which may be left out. */
static const KpValue **match_members(KpLower *l, KpType type, const KpMember *members,
                                     uint32_t count, const KpArguments *arguments)
{
    static const KpValue absent = {.kind = KP_VALUE_UNBOUND};
    KpParameter *parameters = KP_NEW(l->arena, KpParameter, count);
    for (uint32_t k = 0; k < count; k++)
        parameters[k] = (KpParameter){.name = members[k].name, .default_value = &absent};
    KpCallable signature = {kp_element_name(type), parameters, count, count, false};
    return kp_match_arguments(l, &signature, arguments);
}

static KpValue construct_struct(KpLower *l, KpType type, const KpArguments *arguments)
{
    const KpCompound *compound = kp_compound(type);
    const KpValue **matched = match_members(l, type, compound->members, compound->count, arguments);
    KpValue *members = KP_NEW(l->arena, KpValue, compound->count);
    for (uint32_t k = 0; k < compound->count; k++) {
        const KpMember *member = &compound->members[k];
        const char *what = kp_format(l->arena, "member `%s` of %s", member->name, compound->name);
        members[k] = matched[k] && matched[k]->kind != KP_VALUE_NONE
                         ? kp_duplicate(l, kp_coerce_value(l, *matched[k], member->type, what))
                         : kp_zero(l, kp_form_of_type(l, member->type));
    }
    return kp_compound_value(type, members, compound->count);
}

/* Vectors, quaternions and tuples stand for their components. */
static void gather(KpLower *l, KpValue value, KpValues *numbers)
{
    if (kp_is_tensor(kp_type_of_value(value)) && kp_kind_of(value.type) != KP_KIND_MAT)
        value = kp_items_of(l, value);
    if (value.kind != KP_VALUE_TUPLE)
        KP_PUSH(l->arena, *numbers, value);
    for (uint32_t k = 0; value.kind == KP_VALUE_TUPLE && k < value.count; k++)
        gather(l, value.items[k], numbers);
}

/* That of the first number that has one; else `float` if any literal is a float. */
static KpType infer_scalar(KpLower *l, const KpValue *values, uint32_t count, KpType usual)
{
    for (uint32_t k = 0; k < count; k++)
        if (kp_is_scalar(kp_component_of(kp_type_of_value(values[k]))))
            return kp_component_of(values[k].type);
    for (uint32_t k = 0; k < count; k++)
        if (values[k].kind == KP_VALUE_LITERAL && !kp_is_float(usual))
            usual = kp_settle(l, values[k]).type;
    return usual ? usual : kp_default_float(l);
}

/* Fills in what a generic type leaves open. `model` is the tensor to be copied, or KP_VOID. */
static KpType complete(KpLower *l, KpType pattern, const KpValue *values, uint32_t count,
                       KpType model)
{
    KpCompound shape = *kp_compound(pattern);
    if (!shape.is_generic)
        return pattern;
    if (kp_is_generic(shape.component))
        shape.component = infer_scalar(l, values, count,
                                       shape.kind > KP_KIND_MAT ? kp_default_float(l) : KP_VOID);
    if (!shape.count && model) {
        shape.rows = kp_rows(model);
        shape.columns = kp_columns(model);
    } else if (!shape.count && shape.kind == KP_KIND_VEC && count > 1) {
        shape.columns = count;
    } else if (!shape.count) {
        kp_refuse(l, KP_ERROR_COMPILE, "the size cannot be told from the arguments; give `%s`",
                  shape.kind == KP_KIND_VEC ? "length" : "shape");
    }
    KpType type = kp_make_tensor_type(l, shape.kind, shape.component, shape.rows, shape.columns);
    if (!kp_type_matches(pattern, type))
        kp_refuse(l, KP_ERROR_COMPILE, "%s cannot have components of %s", shape.name,
                  kp_element_name(shape.component));
    return type;
}

/* A constant may be of any type; a value that is only known at run time is never converted. */
static KpRef as_component(KpLower *l, KpType tensor, KpValue value)
{
    KpType scalar = kp_component_of(tensor);
    if (kp_is_float(scalar))
        kp_check_not_quotient(l, value);
    if (value.kind == KP_VALUE_LITERAL ||
        (is_scalar_value(value) && kp_built(l->b, value.ref)->op == KP_CONST))
        return convert(l, scalar, value);
    return kp_coerce(l, value, scalar,
                     kp_format(l->arena, "a component of %s", kp_element_name(tensor)));
}

typedef struct Conversion {
    KpValue tensor;
    KpType scalar;
} Conversion;

static KpRef convert_component(KpLower *l, KpRef row, KpRef column, const void *context)
{
    const Conversion *c = context;
    return kp_cast(l->b, c->scalar, kp_component(l, c->tensor, row, column));
}

static KpValue convert_tensor(KpLower *l, KpType pattern, KpValue tensor)
{
    KpType type = complete(l, pattern, &tensor, 1, tensor.type);
    if (kp_rows(type) != kp_rows(tensor.type) || kp_columns(type) != kp_columns(tensor.type))
        kp_refuse(l, KP_ERROR_COMPILE, "%s cannot be made from %s, which has another size",
                  kp_element_name(type), kp_describe(l, tensor));
    return kp_tabulate(l, type, convert_component, &(Conversion){tensor, kp_component_of(type)});
}

static KpValue from_numbers(KpLower *l, KpType pattern, const KpValues *numbers, bool may_fill)
{
    KpType type = complete(l, pattern, numbers->items, numbers->count, KP_VOID);
    KpRef *components = KP_NEW(l->arena, KpRef, numbers->count);
    for (uint32_t k = 0; k < numbers->count; k++)
        components[k] = as_component(l, type, numbers->items[k]);
    if (may_fill && numbers->count <= 1)
        return kp_filled(l, type,
                         numbers->count ? *components : kp_int(l->b, kp_component_of(type), 0));
    if (numbers->count != kp_compound(type)->count)
        kp_refuse(l, KP_ERROR_COMPILE, "%s has %u components, but is given %u",
                  kp_element_name(type), kp_compound(type)->count, numbers->count);
    return kp_tensor_of(l, type, components);
}

/* From a translation and a rotation, of which what is left out does nothing. */
static KpValue construct_transform(KpLower *l, KpType type, const KpArguments *arguments)
{
    static const KpMember parts[] = {{.name = "p"}, {.name = "q"}};
    const KpValue **matched = match_members(l, type, parts, 2, arguments);
    KpValues numbers = {0};
    for (uint32_t part = 0; part < 2; part++) {
        uint32_t end = part ? 7 : 3;
        if (matched[part])
            gather(l, *matched[part], &numbers);
        while (!matched[part] && numbers.count < end)
            KP_PUSH(l->arena, numbers, kp_integer_literal(numbers.count == 6));
        if (numbers.count != end)
            kp_refuse(l, KP_ERROR_COMPILE,
                      "a transform is made from a vector of 3 and a quaternion, or from 7 numbers, "
                      "not from %s",
                      kp_describe_arguments(l, arguments));
    }
    return from_numbers(l, type, &numbers, false);
}

/* A quaternion's parts may be named, as in quat(x=0.0, ...) or quat(ijk=v, real=w). */
static const KpValue *in_order(KpLower *l, KpType type, const KpArguments *arguments)
{
    static const KpMember components[] = {
        {.name = "x"}, {.name = "y"}, {.name = "z"}, {.name = "w"}};
    static const KpMember halves[] = {{.name = "ijk"}, {.name = "real"}};
    static const KpMember spatial[] = {{.name = "w"}, {.name = "v"}};
    uint32_t count = arguments->count;
    bool is_quat = kp_kind_of(type) == KP_KIND_QUAT, is_spatial = kp_columns(type) == 6;
    if (kp_kind_of(type) == KP_KIND_MAT || count > 4)
        kp_refuse(l, KP_ERROR_COMPILE, "%s takes these components by position",
                  kp_element_name(type));
    const KpMember *names = count == 2 && is_quat ? halves : is_spatial ? spatial : components;
    const KpValue **matched =
        match_members(l, type, names, names == components ? count : 2, arguments);
    KpValue *values = KP_NEW(l->arena, KpValue, count);
    for (uint32_t k = 0; k < count; k++)
        values[k] = matched[k] ? *matched[k] : (KpValue){.kind = KP_VALUE_NONE};
    return values;
}

uint32_t kp_read_size(KpLower *l, KpValue value, const char *name)
{
    int64_t size;
    if (!kp_known_integer(l, value, &size) || size < 1 || size > KP_MAX_COMPONENTS)
        kp_refuse(l, KP_ERROR_COMPILE_VALUE,
                  "`%s` must be known while compiling, and from 1 to %d; it is %s", name,
                  KP_MAX_COMPONENTS, kp_describe(l, value));
    return (uint32_t)size;
}

KpType kp_read_scalar_type(KpLower *l, KpValue value, KpType otherwise)
{
    if (value.kind == KP_VALUE_UNBOUND || value.kind == KP_VALUE_NONE)
        return otherwise;
    if (value.kind != KP_VALUE_TYPE || !kp_is_scalar(value.type))
        kp_refuse(l, KP_ERROR_COMPILE, "`dtype` must be a scalar type, not %s",
                  kp_describe(l, value));
    return value.type;
}

/* The detail is the kind. Its options are `dtype`, then any that give the size or name a part. */
static void read_shape(KpLower *l, KpValue shape, KpCompound *form)
{
    if (shape.kind != KP_VALUE_TUPLE || shape.count != 2)
        kp_refuse(l, KP_ERROR_COMPILE, "`shape` must be a tuple of two sizes, not %s",
                  kp_describe(l, shape));
    form->rows = kp_read_size(l, shape.items[0], "shape");
    form->columns = kp_read_size(l, shape.items[1], "shape");
}

/* Takes `dtype`, `length` and `shape` out of the arguments. They fill in what a generic type leaves
 * open, and must agree with the rest of it. */
static KpType apply_type_keywords(KpLower *l, KpType pattern, KpArguments *arguments)
{
    const KpCompound *fixed = kp_compound(pattern);
    KpCompound form = *fixed;
    KpValues values = {0};
    KP_LIST(const char *) keywords = {0};
    for (uint32_t k = 0; k < arguments->count; k++) {
        const char *keyword = arguments->keywords[k];
        KpValue value = arguments->values[k];
        if (keyword && strcmp(keyword, "dtype") == 0) {
            form.component = kp_read_scalar_type(l, value, form.component);
        } else if (keyword && form.kind == KP_KIND_VEC && strcmp(keyword, "length") == 0) {
            form.columns = kp_read_size(l, value, keyword);
        } else if (keyword && form.kind == KP_KIND_MAT && strcmp(keyword, "shape") == 0) {
            read_shape(l, value, &form);
        } else {
            KP_PUSH(l->arena, values, value);
            KP_PUSH(l->arena, keywords, keyword);
        }
    }
    KpType type = kp_make_tensor_type(l, form.kind, form.component, form.rows, form.columns);
    if ((fixed->rows && fixed->rows != form.rows) ||
        (fixed->columns && fixed->columns != form.columns) ||
        (!kp_is_generic(fixed->component) && fixed->component != form.component))
        kp_refuse(l, KP_ERROR_COMPILE, "%s is called with the keywords of another type, %s",
                  fixed->name, kp_element_name(type));
    *arguments = (KpArguments){values.items, keywords.items, NULL, values.count};
    return type;
}

static KpValue construct_tensor(KpLower *l, KpType type, const KpArguments *arguments)
{
    uint32_t count = arguments->count;
    const KpValue *values = arguments->values;
    KpKind kind = kp_kind_of(type);
    bool has_keywords = count && arguments->keywords && arguments->keywords[count - 1];
    KpType first = count ? kp_type_of_value(*values) : KP_VOID;
    bool is_copy = count == 1 && !has_keywords && kp_is_tensor(first);
    if (kind == KP_KIND_TRANSFORM &&
        (has_keywords || count == 0 || count == 2 || (is_copy && kp_columns(first) == 3)))
        return construct_transform(l, type, arguments);
    if (is_copy)
        return convert_tensor(l, type, *values);
    if (has_keywords)
        values = in_order(l, type, arguments);
    KpValues numbers = {0};
    for (uint32_t k = 0; k < count; k++) {
        /* Warp has taken them as columns in kernels, and as rows in Python. */
        if (kind == KP_KIND_MAT && kp_is_tensor(kp_type_of_value(values[k])))
            kp_refuse(l, KP_ERROR_COMPILE,
                      "to make a matrix of vectors, use matrix_from_rows or matrix_from_cols");
        gather(l, values[k], &numbers);
    }
    return from_numbers(l, type, &numbers, !count || values->kind != KP_VALUE_TUPLE);
}

KpValue kp_construct(KpLower *l, KpType type, const KpArguments *arguments)
{
    if (kp_is_scalar(type))
        return construct_scalar(l, type, arguments->values, arguments->count);
    if (kp_is_tensor(type)) {
        KpArguments parts = *arguments;
        if (parts.keywords)
            type = apply_type_keywords(l, type, &parts);
        return construct_tensor(l, type, &parts);
    }
    if (kp_kind_of(type) != KP_KIND_STRUCT || kp_indirection_of(type))
        kp_refuse(l, KP_ERROR_COMPILE, "%s is only an annotation, and makes no value",
                  kp_type_name(l, type));
    return construct_struct(l, type, arguments);
}
