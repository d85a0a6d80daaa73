/* Operators on tensors, and the user's own on anything that has none. */
#include "lang/overload.h"
#include "lang/tensor.h"

typedef struct Operands {
    KpOperator operation;
    KpValue left, right;
    KpRef row, column; /* of a product's component */
} Operands;

static KpValue component(KpLower *l, KpValue tensor, KpRef row, KpRef column)
{
    return kp_runtime(l, kp_component(l, tensor, row, column));
}

static KpRef apply_unary(KpLower *l, KpRef row, KpRef column, const void *context)
{
    const Operands *x = context;
    return kp_lower_unary(l, x->operation, component(l, x->left, row, column)).ref;
}

static KpRef apply_binary(KpLower *l, KpRef row, KpRef column, const void *context)
{
    const Operands *x = context;
    KpValue left = component(l, x->left, row, column);
    return kp_lower_binary(l, x->operation, left, component(l, x->right, row, column)).ref;
}

/* A number as a component of `tensor`, if it can be one. */
static bool as_component(KpLower *l, KpValue number, KpType tensor, KpValue *component)
{
    KpRef ref;
    if (kp_is_float(kp_component_of(tensor)))
        kp_check_not_quotient(l, number);
    if (!kp_try_coerce(l, number, kp_component_of(tensor), &ref))
        return false;
    *component = kp_runtime(l, ref);
    return true;
}

KpValue kp_componentwise(KpLower *l, KpOperator operation, KpValue left, KpValue right)
{
    KpType type = kp_is_tensor(left.type) ? left.type : right.type;
    return kp_tabulate(l, type, apply_binary, &(Operands){operation, left, right, 0, 0});
}

static KpRef combine_pairs(KpLower *l, KpOp op, KpOperator operation, KpValue left, KpValue right)
{
    return kp_combine(l, op, kp_rows(left.type), kp_columns(left.type), kp_is_large(left.type),
                      apply_binary, &(Operands){operation, left, right, 0, 0});
}

static KpRef tensors_equal(KpLower *l, KpValue left, KpValue right)
{
    return combine_pairs(l, KP_AND, KP_OPERATOR_EQUAL, left, right);
}

KpRef kp_dot(KpLower *l, KpValue left, KpValue right)
{
    return combine_pairs(l, KP_ADD, KP_OPERATOR_MUL, left, right);
}

static KpRef times(KpBuilder *b, KpValue left, KpValue right)
{
    return kp_op(b, KP_MUL, left.ref, right.ref);
}

void kp_cross(KpLower *l, const KpValue *left, const KpValue *right, KpRef product[3])
{
    for (int k = 0; k < 3; k++) {
        int next = (k + 1) % 3, last = (k + 2) % 3;
        KpRef first = times(l->b, left[next], right[last]);
        product[k] = kp_op(l->b, KP_SUB, first, times(l->b, left[last], right[next]));
    }
}

static KpRef product_term(KpLower *l, KpRef zero, KpRef k, const void *context)
{
    const Operands *x = context;
    bool is_column = kp_kind_of(x->right.type) == KP_KIND_VEC;
    KpValue left = component(l, x->left, is_column ? x->column : x->row, k);
    KpValue right = component(l, x->right, is_column ? zero : k, is_column ? k : x->column);
    return kp_lower_binary(l, KP_OPERATOR_MUL, left, right).ref;
}

static KpRef product_component(KpLower *l, KpRef row, KpRef column, const void *context)
{
    Operands x = *(const Operands *)context;
    x.row = row;
    x.column = column;
    bool loops = kp_is_large(x.left.type) || kp_is_large(x.right.type);
    return kp_combine(l, KP_ADD, 1, kp_columns(x.left.type), loops, product_term, &x);
}

static KpValue matrix_product(KpLower *l, KpValue left, KpValue right)
{
    const KpCompound *a = kp_compound(left.type), *b = kp_compound(right.type);
    bool is_column = b->kind == KP_KIND_VEC;
    if (a->kind > KP_KIND_MAT || b->kind > KP_KIND_MAT || (a->kind == KP_KIND_VEC && is_column) ||
        a->columns != (is_column ? b->columns : b->rows))
        return (KpValue){0};
    KpType type = kp_make_tensor_type(l, is_column ? KP_KIND_VEC : a->kind, a->component, a->rows,
                                      is_column ? a->rows : b->columns);
    return kp_tabulate(l, type, product_component, &(Operands){.left = left, .right = right});
}

static KpRef dot3(KpBuilder *b, const KpValue *left, const KpValue *right)
{
    KpRef sum = times(b, left[0], right[0]);
    for (int k = 1; k < 3; k++)
        sum = kp_op(b, KP_ADD, sum, times(b, left[k], right[k]));
    return sum;
}

static void multiply_quaternions(KpLower *l, const KpValue *p, const KpValue *q, KpRef product[4])
{
    KpBuilder *b = l->b;
    kp_cross(l, p, q, product);
    for (int k = 0; k < 3; k++)
        product[k] = kp_op(b, KP_ADD, kp_op(b, KP_ADD, product[k], times(b, p[3], q[k])),
                           times(b, q[3], p[k]));
    product[3] = kp_op(b, KP_SUB, times(b, p[3], q[3]), dot3(b, p, q));
}

/* The translation is a.p + quat_rotate(a.q, b.p). */
static void multiply_transforms(KpLower *l, const KpValue *a, const KpValue *v, KpRef product[7])
{
    KpBuilder *b = l->b;
    const KpValue *q = a + 3;
    KpRef twice_w = kp_op_int(b, KP_MUL, q[3].ref, 2), across[3];
    KpRef scale = kp_op_int(b, KP_SUB, kp_op(b, KP_MUL, twice_w, q[3].ref), 1);
    KpRef along = kp_op_int(b, KP_MUL, dot3(b, q, v), 2);
    kp_cross(l, q, v, across);
    for (int k = 0; k < 3; k++) {
        KpRef turned = kp_op(b, KP_MUL, v[k].ref, scale);
        turned = kp_op(b, KP_ADD, turned, kp_op(b, KP_MUL, q[k].ref, along));
        turned = kp_op(b, KP_ADD, turned, kp_op(b, KP_MUL, across[k], twice_w));
        product[k] = kp_op(b, KP_ADD, turned, a[k].ref);
    }
    multiply_quaternions(l, q, v + 3, product + 3);
}

static KpValue multiply(KpLower *l, KpOperator operation, KpValue left, KpValue right)
{
    KpKind kind = kp_kind_of(left.type);
    if (kind <= KP_KIND_MAT || left.type != right.type || operation == KP_OPERATOR_MATMUL)
        return matrix_product(l, left, right);
    KpRef product[7];
    (kind == KP_KIND_QUAT ? multiply_quaternions : multiply_transforms)(l, left.items, right.items,
                                                                        product);
    return kp_tensor_of(l, left.type, product);
}

/* UNBOUND if the language gives it no meaning. */
static KpValue tensor_binary(KpLower *l, KpOperator operation, KpValue left, KpValue right)
{
    KpType types[] = {kp_type_of_value(left), kp_type_of_value(right)};
    if (!kp_is_tensor(types[0]) || !kp_is_tensor(types[1])) {
        bool is_right = kp_is_tensor(types[0]);
        KpValue *number = is_right ? &right : &left;
        bool scales = (operation == KP_OPERATOR_MUL || operation == KP_OPERATOR_DIV) &&
                      kp_is_tensor(types[!is_right]) &&
                      as_component(l, *number, types[!is_right], number);
        return scales ? kp_componentwise(l, operation, left, right) : (KpValue){0};
    }
    if (kp_component_of(types[0]) != kp_component_of(types[1]))
        return (KpValue){0};
    if (operation == KP_OPERATOR_MUL || operation == KP_OPERATOR_MATMUL)
        return multiply(l, operation, left, right);
    if (types[0] != types[1] || operation == KP_OPERATOR_DIV || operation == KP_OPERATOR_POW ||
        operation == KP_OPERATOR_FLOOR_DIV || operation > KP_OPERATOR_NOT_EQUAL)
        return (KpValue){0};
    if (operation < KP_OPERATOR_EQUAL)
        return kp_componentwise(l, operation, left, right);
    KpRef equal = tensors_equal(l, left, right);
    return kp_runtime(l, operation == KP_OPERATOR_EQUAL ? equal : kp_op(l->b, KP_NOT, equal));
}

/* As in Warp, a function that is named after an operator gives it a meaning for other types. */
static KpValue users_operator(KpLower *l, KpOperator operation, const KpArguments *operands)
{
    static const char *const names[KP_OPERATOR_COUNT] = {
        "add",    "sub",    "mul",     "div",    "floordiv", "mod", "pow", "mul",
        "lshift", "rshift", "bit_and", "bit_or", "bit_xor",  "pos", "neg", "invert"};
    KpHost *host = l->unit->host;
    KpValue function = {0};
    if (l->definition && names[operation] &&
        !host->lookup(host, l->definition, names[operation], &function, l->arena->error))
        kp_host_failed(l);
    if (function.kind != KP_VALUE_FUNCTION || !kp_best_overload(l, function.definition, operands))
        return (KpValue){0};
    return kp_apply(l, function, operands);
}

static const char *advice(KpOperator operation, KpType left, KpType right)
{
    bool scales = operation == KP_OPERATOR_MUL || operation == KP_OPERATOR_DIV;
    if (kp_kind_of(left) == KP_KIND_STRUCT || kp_kind_of(right) == KP_KIND_STRUCT)
        return "";
    if (left == right && (scales || operation == KP_OPERATOR_MATMUL))
        return operation == KP_OPERATOR_DIV ? "; cw_div divides component by component"
                                            : "; use dot, cross, outer or cw_mul";
    if (kp_is_tensor(left) == kp_is_tensor(right))
        return kp_component_of(left) == kp_component_of(right)
                   ? ""
                   : "; convert one of them to the other's scalar type";
    return scales ? "; convert the number to the type of the components"
                  : "; a number only scales: to repeat it, write as in vec3(x)";
}

KpValue kp_lower_compound_operator(KpLower *l, KpOperator operation, KpValue left,
                                   const KpValue *right)
{
    KpValue result = {0}, operands[] = {left, right ? *right : left};
    if (right)
        result = tensor_binary(l, operation, left, *right);
    else if (kp_is_tensor(left.type))
        result = kp_tabulate(l, left.type, apply_unary, &(Operands){operation, left, left, 0, 0});
    if (result.kind == KP_VALUE_UNBOUND)
        result = users_operator(l, operation,
                                &(KpArguments){.values = operands, .count = right ? 2 : 1});
    if (result.kind != KP_VALUE_UNBOUND)
        return result;
    if (!right)
        kp_refuse(l, KP_ERROR_COMPILE, "%s is not defined for %s", kp_operator_spelling(operation),
                  kp_describe(l, left));
    kp_refuse(l, KP_ERROR_COMPILE, "%s is not defined for %s and %s%s",
              kp_operator_spelling(operation), kp_describe(l, left), kp_describe(l, *right),
              advice(operation, kp_type_of_value(left), kp_type_of_value(*right)));
}
