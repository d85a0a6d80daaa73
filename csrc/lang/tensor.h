/* Vectors, matrices, quaternions and transforms, a component at a time. A small tensor is a value
 * for each component, and these unroll. A large one lies in an array of the thread's own, and they
 * loop. So each operation is written once for both. A scalar counts as one row and one column. */
#ifndef KP_LANG_TENSOR_H
#define KP_LANG_TENSOR_H

#include "lang/lower.h"

enum { KP_MAX_SMALL_COMPONENTS = 64 };

static inline bool kp_is_large(KpType type)
{
    return kp_is_tensor(type) && kp_compound(type)->count > KP_MAX_SMALL_COMPONENTS;
}

static inline uint32_t kp_rows(KpType type)
{
    return kp_is_tensor(type) ? kp_compound(type)->rows : 1;
}

static inline uint32_t kp_columns(KpType type)
{
    return kp_is_tensor(type) ? kp_compound(type)->columns : 1;
}

/* kp_tensor_type, which fails instead of giving KP_VOID. */
KpType kp_make_tensor_type(KpLower *l, KpKind kind, KpType component, uint32_t rows,
                           uint32_t columns);

/* Rows and columns are int32 values, within the tensor. */
typedef KpRef KpComponentRule(KpLower *l, KpRef row, KpRef column, const void *context);

KpRef kp_index(KpLower *l, int64_t index);
KpRef kp_flat_index(KpLower *l, KpType type, KpRef row, KpRef column);
KpRef kp_component(KpLower *l, KpValue tensor, KpRef row, KpRef column);
/* Component `index`, counting row after row. */
KpRef kp_component_at(KpLower *l, KpValue tensor, uint32_t index);
/* The tensor with one component replaced. A large one changes in place. */
KpValue kp_with_component(KpLower *l, KpValue tensor, KpRef row, KpRef column, KpRef value);

KpValue kp_tabulate(KpLower *l, KpType type, KpComponentRule *rule, const void *context);
KpValue kp_filled(KpLower *l, KpType type, KpRef value);
KpValue kp_tensor_of(KpLower *l, KpType type, const KpRef *components);
/* Runs `rule` for its effect. */
void kp_each_component(KpLower *l, KpType type, KpComponentRule *rule, const void *context);
/* Joins what `rule` gives over a shape, in order, with `op`; by a loop if `loops`. */
KpRef kp_combine(KpLower *l, KpOp op, uint32_t rows, uint32_t columns, bool loops,
                 KpComponentRule *rule, const void *context);

/* What `len` gives, as an int32, for an array, a tensor or a tuple; else 0. */
KpRef kp_length_of(KpLower *l, KpValue value);
/* A matrix's rows, or any other tensor's components, as a tuple. */
KpValue kp_items_of(KpLower *l, KpValue tensor);

/* A variable owns the memory of the large tensors in it, and changes it in place. So it starts with
 * a duplicate of its first value, and later ones overwrite that. Both cost nothing for the rest. */
bool kp_holds_large(KpValue value);
KpValue kp_duplicate(KpLower *l, KpValue value);
KpValue kp_overwrite(KpLower *l, KpValue old, KpValue value);

/* construct.c. Arguments that decide a type; `name` is the parameter's. */
uint32_t kp_read_size(KpLower *l, KpValue value, const char *name);
KpType kp_read_scalar_type(KpLower *l, KpValue value, KpType otherwise);

/* tensor_operator.c */
/* `operation` between like components of tensors of one type, or between each and a scalar. */
KpValue kp_componentwise(KpLower *l, KpOperator operation, KpValue left, KpValue right);
KpRef kp_dot(KpLower *l, KpValue left, KpValue right);
/* Of the first three components. */
void kp_cross(KpLower *l, const KpValue *left, const KpValue *right, KpRef product[3]);

#endif
