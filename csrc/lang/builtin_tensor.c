/* The built-ins that make vectors and matrices, and their linear algebra. */
#include "lang/builtin.h"
#include "lang/tensor.h"

enum { VEC = 1 << KP_KIND_VEC, MAT = 1 << KP_KIND_MAT, QUAT = 1 << KP_KIND_QUAT };

/* The first argument, if each is a tensor of one of `kinds`, and of one scalar type. */
static KpValue operand(KpLower *l, const KpBuiltinCall *call, unsigned kinds)
{
    for (uint32_t k = 0; k < call->count; k++) {
        KpType type = kp_type_of_value(call->arguments[k]);
        if (!(kinds >> kp_kind_of(type) & 1) ||
            kp_component_of(type) != kp_component_of(call->arguments->type))
            kp_refuse_call(l, call);
    }
    return call->arguments[0];
}

static void require(KpLower *l, const KpBuiltinCall *call, bool holds)
{
    if (!holds)
        kp_refuse_call(l, call);
}

/* The same, if they are numbers of one type. */
static KpValue like_operands(KpLower *l, const KpBuiltinCall *call, unsigned kinds)
{
    KpValue first = operand(l, call, kinds);
    for (uint32_t k = 0; k < call->count; k++)
        require(l, call, call->arguments[k].type == first.type);
    require(l, call, kp_component_of(first.type) != KP_BOOL);
    return first;
}

static KpType matrix_like(KpLower *l, KpValue model, uint32_t rows, uint32_t columns)
{
    return kp_make_tensor_type(l, KP_KIND_MAT, kp_component_of(model.type), rows, columns);
}

KpValue kp_builtin_construct(KpLower *l, const KpBuiltinCall *call)
{
    KpKind kind = call->detail;
    KpType scalar = kind > KP_KIND_MAT ? KP_WILD_FLOAT : KP_WILD_ANY;
    return kp_construct(l, kp_make_tensor_type(l, kind, scalar, 0, 0), call->given);
}

static KpRef on_diagonal(KpLower *l, KpRef row, KpRef column, const void *context)
{
    const KpValue *diagonal = context;
    return kp_op(l->b, KP_SELECT, kp_op(l->b, KP_EQ, row, column),
                 kp_component(l, *diagonal, kp_index(l, 0), row),
                 kp_int(l->b, kp_component_of(diagonal->type), 0));
}

KpValue kp_builtin_identity(KpLower *l, const KpBuiltinCall *call)
{
    uint32_t size = kp_read_size(l, call->arguments[0], "n");
    KpValue one = kp_runtime(
        l, kp_int(l->b, kp_read_scalar_type(l, call->arguments[1], kp_default_float(l)), 1));
    return kp_tabulate(l, matrix_like(l, one, size, size), on_diagonal, &one);
}

KpValue kp_builtin_diag(KpLower *l, const KpBuiltinCall *call)
{
    KpValue diagonal = operand(l, call, VEC);
    uint32_t size = kp_columns(diagonal.type);
    return kp_tabulate(l, matrix_like(l, diagonal, size, size), on_diagonal, &diagonal);
}

static KpRef from_diagonal(KpLower *l, KpRef zero, KpRef k, const void *matrix)
{
    (void)zero;
    return kp_component(l, *(const KpValue *)matrix, k, k);
}

/* The detail says whether to sum it. */
KpValue kp_builtin_get_diag(KpLower *l, const KpBuiltinCall *call)
{
    KpValue matrix = call->detail ? like_operands(l, call, MAT) : operand(l, call, MAT);
    uint32_t size = kp_rows(matrix.type);
    require(l, call, size == kp_columns(matrix.type));
    if (call->detail)
        return kp_runtime(
            l, kp_combine(l, KP_ADD, 1, size, kp_is_large(matrix.type), from_diagonal, &matrix));
    KpType type = kp_make_tensor_type(l, KP_KIND_VEC, kp_component_of(matrix.type), 1, size);
    return kp_tabulate(l, type, from_diagonal, &matrix);
}

static KpRef transposed(KpLower *l, KpRef row, KpRef column, const void *matrix)
{
    return kp_component(l, *(const KpValue *)matrix, column, row);
}

KpValue kp_builtin_transpose(KpLower *l, const KpBuiltinCall *call)
{
    KpValue matrix = operand(l, call, MAT);
    return kp_tabulate(l, matrix_like(l, matrix, kp_columns(matrix.type), kp_rows(matrix.type)),
                       transposed, &matrix);
}

/* The detail says whether the vectors are columns. */
KpValue kp_builtin_matrix_from(KpLower *l, const KpBuiltinCall *call)
{
    KpValue first = operand(l, call, VEC);
    uint32_t length = kp_columns(first.type), count = call->count;
    KpType type =
        matrix_like(l, first, call->detail ? length : count, call->detail ? count : length);
    KpRef *components = KP_NEW(l->arena, KpRef, (size_t)length * count);
    for (uint32_t k = 0; k < count; k++) {
        require(l, call, call->arguments[k].type == first.type);
        for (uint32_t at = 0; at < length; at++)
            components[call->detail ? at * count + k : k * length + at] =
                kp_component_at(l, call->arguments[k], at);
    }
    return kp_tensor_of(l, type, components);
}

static KpRef outer_component(KpLower *l, KpRef row, KpRef column, const void *context)
{
    const KpValue *vectors = context;
    KpRef left = kp_component(l, vectors[0], kp_index(l, 0), row);
    return kp_op(l->b, KP_MUL, left, kp_component(l, vectors[1], kp_index(l, 0), column));
}

KpValue kp_builtin_outer(KpLower *l, const KpBuiltinCall *call)
{
    KpValue left = operand(l, call, VEC);
    require(l, call, kp_component_of(left.type) != KP_BOOL);
    KpType type = matrix_like(l, left, kp_columns(left.type), kp_columns(call->arguments[1].type));
    return kp_tabulate(l, type, outer_component, call->arguments);
}

KpValue kp_builtin_skew(KpLower *l, const KpBuiltinCall *call)
{
    KpValue vector = like_operands(l, call, VEC);
    require(l, call, kp_columns(vector.type) == 3);
    KpRef components[9];
    for (size_t k = 0; k < 3; k++) {
        size_t next = (k + 1) % 3, last = (k + 2) % 3;
        components[4 * k] = kp_int(l->b, kp_component_of(vector.type), 0);
        components[3 * last + next] = vector.items[k].ref;
        components[3 * next + last] = kp_op(l->b, KP_NEG, vector.items[k].ref);
    }
    return kp_tensor_of(l, matrix_like(l, vector, 3, 3), components);
}

KpValue kp_builtin_cross(KpLower *l, const KpBuiltinCall *call)
{
    KpValue left = like_operands(l, call, VEC);
    require(l, call, kp_columns(left.type) == 3);
    KpRef product[3];
    kp_cross(l, left.items, call->arguments[1].items, product);
    return kp_tensor_of(l, left.type, product);
}

/* The detail is the kind, besides which a quaternion counts as a vector. */
KpValue kp_builtin_dot(KpLower *l, const KpBuiltinCall *call)
{
    KpValue left = like_operands(l, call, call->detail == KP_KIND_MAT ? MAT : VEC | QUAT);
    return kp_runtime(l, kp_dot(l, left, call->arguments[call->count - 1]));
}

KpValue kp_builtin_length(KpLower *l, const KpBuiltinCall *call)
{
    KpValue vector = operand(l, call, VEC | QUAT);
    require(l, call, kp_is_float(kp_component_of(vector.type)));
    KpInst root = {.op = KP_SQRT, .flags = KP_FLAG_BLUNT, KP_ARGS(kp_dot(l, vector, vector))};
    return kp_runtime(l, kp_build_inferred(l->b, root));
}

typedef struct Scaling {
    KpValue tensor;
    KpRef is_defined, divisor;
} Scaling;

static KpRef scale_component(KpLower *l, KpRef row, KpRef column, const void *context)
{
    const Scaling *s = context;
    KpRef is_one = kp_kind_of(s->tensor.type) == KP_KIND_QUAT ? kp_op_int(l->b, KP_EQ, column, 3)
                                                              : kp_bool(l->b, false);
    KpRef scaled = kp_op(l->b, KP_DIV, kp_component(l, s->tensor, row, column), s->divisor);
    return kp_op(l->b, KP_SELECT, s->is_defined, scaled,
                 kp_cast(l->b, kp_component_of(s->tensor.type), is_one));
}

KpValue kp_builtin_normalize(KpLower *l, const KpBuiltinCall *call)
{
    KpValue length = kp_builtin_length(l, call);
    KpRef is_defined = kp_op(l->b, KP_LT, kp_int(l->b, length.type, 0), length.ref);
    Scaling scaling = {call->arguments[0], is_defined, length.ref};
    return kp_tabulate(l, scaling.tensor.type, scale_component, &scaling);
}

KpValue kp_builtin_componentwise(KpLower *l, const KpBuiltinCall *call)
{
    return kp_componentwise(l, call->detail, like_operands(l, call, VEC | MAT), call->arguments[1]);
}

typedef struct Search {
    KpValue vector;
    KpRef best;
} Search;

static KpRef component_of(KpLower *l, KpRef row, KpRef column, const void *tensor)
{
    return kp_component(l, *(const KpValue *)tensor, row, column);
}

KpRef kp_extreme(KpLower *l, KpOp op, KpValue vector)
{
    return kp_combine(l, op, 1, kp_columns(vector.type), kp_is_large(vector.type), component_of,
                      &vector);
}

static KpRef position_if_best(KpLower *l, KpRef row, KpRef column, const void *context)
{
    const Search *search = context;
    KpRef is_best = kp_op(l->b, KP_EQ, kp_component(l, search->vector, row, column), search->best);
    return kp_op(l->b, KP_SELECT, is_best, column, kp_index(l, KP_MAX_COMPONENTS));
}

KpValue kp_builtin_arg_extreme(KpLower *l, const KpBuiltinCall *call)
{
    KpValue vector = like_operands(l, call, VEC);
    Search search = {vector, kp_extreme(l, call->detail, vector)};
    KpRef first = kp_combine(l, KP_MIN, 1, kp_columns(vector.type), kp_is_large(vector.type),
                             position_if_best, &search);
    /* If all are NaN, none is best, and this makes it 0. */
    return kp_runtime(l,
                      kp_cast(l->b, KP_U32, kp_op_int(l->b, KP_AND, first, KP_MAX_COMPONENTS - 1)));
}

/* The determinant of some rows and columns, given as bits. The builder shares what repeats. */
static KpRef minor_of(KpBuilder *b, const KpRef *entries, uint32_t size, unsigned rows,
                      unsigned columns)
{
    const KpRef *row = entries + (size_t)size * (unsigned)__builtin_ctz(rows);
    if (!(rows & (rows - 1)))
        return row[__builtin_ctz(columns)];
    KpRef sum = 0;
    bool adds = true;
    for (unsigned left = columns; left; left &= left - 1, adds = !adds) {
        KpRef rest = minor_of(b, entries, size, rows & (rows - 1), columns & ~(left & -left));
        KpRef term = kp_op(b, KP_MUL, row[__builtin_ctz(left)], rest);
        sum = sum ? kp_op(b, adds ? KP_ADD : KP_SUB, sum, term) : term;
    }
    return sum;
}

/* The detail says whether to invert. Cofactors cancel, so they are taken in a wider type where the
 * matrix's own would lose too much. */
KpValue kp_builtin_determinant(KpLower *l, const KpBuiltinCall *call)
{
    KpBuilder *b = l->b;
    KpValue matrix = operand(l, call, MAT);
    KpType scalar = kp_component_of(matrix.type);
    uint32_t size = kp_rows(matrix.type), all = (1U << size % 8) - 1;
    require(l, call,
            kp_is_float(scalar) && size == kp_columns(matrix.type) && size >= 2 && size <= 4);
    KpType wide = size == 4 ? KP_F64 : kp_is_half(scalar) ? KP_F32 : scalar;
    KpRef entries[16], inverse[16];
    for (uint32_t k = 0; k < matrix.count; k++)
        entries[k] = kp_cast(b, wide, matrix.items[k].ref);
    KpRef determinant = minor_of(b, entries, size, all, all);
    if (!call->detail)
        return kp_runtime(l, kp_cast(b, scalar, determinant));
    KpRef is_singular = kp_op_int(b, KP_EQ, determinant, 0), zero = kp_int(b, scalar, 0);
    KpRef scale = kp_op(b, KP_DIV, kp_int(b, wide, 1), determinant);
    for (uint32_t k = 0; k < matrix.count; k++) {
        uint32_t row = k / size, column = k % size;
        KpRef minor = minor_of(b, entries, size, all & ~(1U << column), all & ~(1U << row));
        KpRef value = kp_op(b, KP_MUL, minor, (row + column) % 2 ? kp_op(b, KP_NEG, scale) : scale);
        inverse[k] = kp_op(b, KP_SELECT, is_singular, zero, kp_cast(b, scalar, value));
    }
    return kp_tensor_of(l, matrix.type, inverse);
}

typedef struct Lifted {
    const KpBuiltinCall *call;
    KpLowerBuiltin *lower;
} Lifted;

static KpRef lifted_component(KpLower *l, KpRef row, KpRef column, const void *context)
{
    const Lifted *lifted = context;
    KpBuiltinCall call = *lifted->call;
    KpValue *scalars = kp_copy(l->arena, call.arguments, call.count * sizeof(KpValue));
    for (uint32_t k = 0; k < call.count; k++)
        if (scalars[k].kind == KP_VALUE_COMPOUND)
            scalars[k] = kp_runtime(l, kp_component(l, scalars[k], row, column));
    call.arguments = scalars;
    return lifted->lower(l, &call).ref;
}

bool kp_is_lifted(const KpBuiltinCall *call)
{
    return kp_is_tensor(kp_type_of_value(call->arguments[0]));
}

KpValue kp_lift(KpLower *l, const KpBuiltinCall *call, uint32_t tensor_count, KpOp join,
                KpLowerBuiltin *lower)
{
    KpType type = call->arguments[0].type;
    for (uint32_t k = 1; k < call->count; k++)
        require(l, call,
                k < tensor_count ? kp_type_of_value(call->arguments[k]) == type
                                 : call->arguments[k].kind != KP_VALUE_COMPOUND);
    Lifted lifted = {call, lower};
    if (!join)
        return kp_tabulate(l, type, lifted_component, &lifted);
    return kp_runtime(l, kp_combine(l, join, kp_rows(type), kp_columns(type), kp_is_large(type),
                                    lifted_component, &lifted));
}
