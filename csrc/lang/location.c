/* Chains of attributes and subscripts. One is followed to its end before anything is read, so
 * `bodies[i].spin[k]` touches one scalar, whether it is loaded, stored or updated. */
#include "lang/builtin.h"
#include "lang/tensor.h"

#include <string.h>

KpType kp_type_at(const KpLocation *at)
{
    return at->window.type     ? at->window.type
           : at->element.count ? at->element.type
                               : kp_type_of_value(at->value);
}

static KpLocation temporary(KpValue value)
{
    return (KpLocation){.value = value};
}

static KpLocation name_location(KpLower *l, const char *name)
{
    uint32_t variable = kp_find_variable(l, name);
    const KpBinding *binding =
        kp_is_reference(l, variable) ? &l->bindings[variable - KP_FIRST_NAMED_VARIABLE] : NULL;
    if (binding && binding->element.count)
        return *binding;
    return (KpLocation){.value = kp_lower_name(l, name), .variable = variable};
}

static void enter_member(KpLower *l, KpLocation *at, uint32_t index)
{
    if (at->element.count) {
        at->element = kp_member_element(at->element, index);
        return;
    }
    at->value = at->value.items[index];
    KP_PUSH(l->arena, at->path, index);
}

static KpWindow *open_window(KpLower *l, KpLocation *at)
{
    if (!at->window.type)
        at->window = (KpWindow){kp_type_at(at), {kp_index(l, 0), kp_index(l, 0)}, {{1, 0}, {0, 1}}};
    return &at->window;
}

/* Moves `start` by `count` of the window's rows (axis 0) or columns. */
static void advance(KpLower *l, const KpWindow *window, int axis, KpRef count, KpRef start[2])
{
    for (int source = 0; source < 2; source++)
        start[source] = kp_op(l->b, KP_ADD, start[source],
                              kp_op_int(l->b, KP_MUL, count, window->steps[axis][source]));
}

/* Returns the length that the axis is left with, or 0 if it is gone. */
static uint32_t narrow_axis(KpLower *l, KpWindow *window, int axis, KpValue index)
{
    uint32_t length = axis ? kp_columns(window->type) : kp_rows(window->type);
    const char *name = kp_element_name(window->type);
    if (kp_kind_of(window->type) == KP_KIND_MAT)
        name = kp_format(l->arena, "the %s of %s", axis ? "columns" : "rows", name);
    if (index.kind != KP_VALUE_SLICE) {
        advance(l, window, axis, kp_lower_position(l, index, length, name), window->start);
        return 0;
    }
    int64_t slice[3];
    kp_known_slice(l, index, length, slice);
    if (slice[1] == 0)
        kp_refuse(l, KP_ERROR_COMPILE_VALUE, "this slice of %s is empty", name);
    advance(l, window, axis, kp_index(l, slice[0]), window->start);
    for (int source = 0; source < 2; source++)
        window->steps[axis][source] *= (int32_t)slice[2];
    return (uint32_t)slice[1];
}

static void subscript_tensor(KpLower *l, KpLocation *at, const KpValue *indices, uint32_t count)
{
    KpWindow *window = open_window(l, at);
    bool is_matrix = kp_kind_of(window->type) == KP_KIND_MAT;
    if (count == 0 || count > 1U + is_matrix)
        kp_refuse(l, KP_ERROR_COMPILE, "%s takes %s, not %u", kp_element_name(window->type),
                  is_matrix ? "1 or 2 indices" : "1 index", count);
    uint32_t rows = is_matrix ? narrow_axis(l, window, 0, *indices) : 0;
    uint32_t columns = count > is_matrix ? narrow_axis(l, window, 1, indices[is_matrix])
                                         : kp_columns(window->type);
    if (!columns) /* a column is a vector too */
        memcpy(window->steps[1], window->steps[0], sizeof window->steps[0]);
    KpType scalar = kp_component_of(window->type);
    window->type = rows && columns  ? kp_make_tensor_type(l, KP_KIND_MAT, scalar, rows, columns)
                   : rows + columns ? kp_make_tensor_type(l, KP_KIND_VEC, scalar, 1, rows + columns)
                                    : scalar;
}

static void subscript(KpLower *l, KpLocation *at, const KpValue *indices, uint32_t count)
{
    if (count == 1 && indices->kind == KP_VALUE_TUPLE && at->value.kind != KP_VALUE_TUPLE) {
        count = indices->count;
        indices = indices->items;
    }
    if (kp_is_tensor(kp_type_at(at))) {
        subscript_tensor(l, at, indices, count);
        return;
    }
    KpValue base = kp_read_location(l, at);
    int64_t known;
    if (base.kind == KP_VALUE_TUPLE) {
        KpValue item = kp_subscript_tuple(l, base, indices, count);
        /* As in Python, an item cannot be replaced, but a struct or vector in it can change. */
        if (item.kind == KP_VALUE_COMPOUND && kp_known_integer(l, *indices, &known) &&
            known >= -(int64_t)base.count && known < base.count)
            enter_member(l, at, (uint32_t)(known < 0 ? known + base.count : known));
        else
            *at = temporary(item);
        return;
    }
    if (kp_is_indirect_value(base)) {
        *at = kp_locate_indirect(l, base, indices, count);
        return;
    }
    kp_require_array(l, base);
    bool is_element = count >= kp_rank_of(base.type);
    for (uint32_t k = 0; k < count; k++)
        is_element &= indices[k].kind != KP_VALUE_SLICE;
    *at = is_element ? (KpLocation){.element = kp_element(l, base, indices, count)}
                     : temporary(kp_array_view(l, base, indices, count));
}

KpValue kp_subscript(KpLower *l, KpValue base, const KpValue *indices, uint32_t count)
{
    KpLocation at = temporary(base);
    subscript(l, &at, indices, count);
    return kp_read_location(l, &at);
}

/* `x` to `w`, or a transform's `p` and `q`. False for any other name. */
static bool enter_component(KpLower *l, KpLocation *at, const char *name)
{
    KpType type = kp_type_at(at), scalar = kp_component_of(type);
    bool is_transform = kp_kind_of(type) == KP_KIND_TRANSFORM;
    const char *letters = is_transform ? "pq" : "xyzw", *letter = strchr(letters, name[0]);
    if (kp_kind_of(type) == KP_KIND_MAT || !letter || name[1] ||
        letter - letters >= kp_columns(type))
        return false;
    KpWindow *window = open_window(l, at);
    advance(l, window, 1, kp_index(l, (letter - letters) * (is_transform ? 3 : 1)), window->start);
    window->type = is_transform ? kp_make_tensor_type(l, *name == 'p' ? KP_KIND_VEC : KP_KIND_QUAT,
                                                      scalar, 1, 3)
                                : scalar;
    return true;
}

static void attribute(KpLower *l, KpLocation *at, const KpNode *node)
{
    KpType type = kp_type_at(at);
    if (kp_is_tensor(type) && enter_component(l, at, node->text))
        return;
    bool has_members = kp_kind_of(type) == KP_KIND_STRUCT && !kp_is_indirect(type);
    for (uint32_t k = 0; has_members && k < kp_compound(type)->count; k++)
        if (strcmp(kp_compound(type)->members[k].name, node->text) == 0) {
            enter_member(l, at, k);
            return;
        }
    *at = temporary(kp_lower_attribute(l, node, kp_read_location(l, at)));
}

KpLocation kp_lower_location(KpLower *l, const KpNode *node)
{
    kp_at(l, node);
    if (node == l->adjoint_root)
        return (KpLocation){l->variables[l->adjoint_variable], .variable = l->adjoint_variable};
    if (node->kind == KP_NODE_NAME)
        return name_location(l, node->text);
    if (node->kind != KP_NODE_ATTRIBUTE && node->kind != KP_NODE_SUBSCRIPT)
        return temporary(kp_lower_expression(l, node));
    kp_check_stack(l);
    KpLocation at = kp_lower_location(l, node->value);
    if (node->kind == KP_NODE_SUBSCRIPT && kp_is_builtin(at.value, kp_builtin_adjoint))
        return kp_lower_adjoint(l, node);
    const KpValue *indices = kp_lower_expressions(l, node->items);
    kp_at(l, node);
    if (node->kind == KP_NODE_ATTRIBUTE)
        attribute(l, &at, node);
    else
        subscript(l, &at, indices, node->items.count);
    return at;
}

/* From a component of what is located to one of the tensor that holds it. */
static void find_source(KpLower *l, const KpLocation *at, KpRef *row, KpRef *column)
{
    if (!at->window.type)
        return;
    KpRef source[] = {at->window.start[0], at->window.start[1]};
    advance(l, &at->window, 0, *row, source);
    advance(l, &at->window, 1, *column, source);
    *row = source[0];
    *column = source[1];
}

static KpElement source_element(KpLower *l, const KpLocation *at, KpRef row, KpRef column)
{
    find_source(l, at, &row, &column);
    return kp_component_element(l, at->element, row, column);
}

static KpRef read_component(KpLower *l, KpRef row, KpRef column, const void *context)
{
    const KpLocation *at = context;
    if (at->element.count)
        return kp_load(l, source_element(l, at, row, column)).ref;
    find_source(l, at, &row, &column);
    return kp_component(l, at->value, row, column);
}

KpValue kp_read_location(KpLower *l, const KpLocation *at)
{
    if (at->window.type)
        return kp_tabulate(l, at->window.type, read_component, at);
    return at->element.count ? kp_load(l, at->element) : at->value;
}

KpValue kp_read_again(KpLower *l, KpLocation at)
{
    at.value = l->variables[at.variable];
    for (uint32_t k = 0; k < at.path.count; k++)
        at.value = at.value.items[at.path.items[k]];
    return kp_read_location(l, &at);
}

typedef struct Change {
    const KpLocation *at;
    KpValue value, *holder;
    KpAtomic kind;
    const KpValue *expected;
} Change;

static KpRef write_component(KpLower *l, KpRef row, KpRef column, const void *context)
{
    const Change *change = context;
    KpRef value = kp_component(l, change->value, row, column);
    if (change->holder) {
        find_source(l, change->at, &row, &column);
        *change->holder = kp_with_component(l, *change->holder, row, column, value);
    } else {
        kp_store(l, source_element(l, change->at, row, column), kp_runtime(l, value));
    }
    return 0;
}

/* The part of the variable that `at` names, in copies of all that leads to it. */
static KpValue *holder_of(KpLower *l, const KpLocation *at)
{
    KpValue *holder = &l->variables[at->variable];
    for (uint32_t k = 0; k < at->path.count; k++) {
        KpValue *items = kp_copy(l->arena, holder->items, holder->count * sizeof(KpValue));
        holder->items = items;
        holder->handle = NULL;
        holder = &items[at->path.items[k]];
    }
    return holder;
}

void kp_write_location(KpLower *l, const KpLocation *at, KpValue value)
{
    if (at->element.count && !at->window.type) {
        kp_store(l, at->element, value);
        return;
    }
    if (at->variable && !at->path.count && !at->window.type) {
        kp_assign_variable(l, at->variable, value);
        return;
    }
    kp_check_view(l, value);
    if (kp_is_tensor(at->window.type) && kp_type_of_value(value) != at->window.type)
        kp_refuse(l, KP_ERROR_COMPILE_VALUE, "these components take %s, not %s",
                  kp_element_name(at->window.type), kp_describe(l, value));
    value = kp_coerce_value(l, value, kp_type_at(at),
                            at->window.type ? "this component" : "this member");
    Change change = {at, value, .holder = at->variable ? holder_of(l, at) : NULL};
    if (at->window.type)
        kp_each_component(l, at->window.type, write_component, &change);
    else if (change.holder)
        *change.holder = kp_overwrite(l, *change.holder, value);
}

static KpRef update_component(KpLower *l, KpRef row, KpRef column, const void *context)
{
    const Change *change = context;
    return kp_atomic(l, source_element(l, change->at, row, column), change->kind,
                     change->expected ? change->expected->ref : 0,
                     kp_component(l, change->value, row, column));
}

KpValue kp_update_location(KpLower *l, const KpLocation *at, KpAtomic kind, bool negate,
                           const KpValue *values)
{
    static const char what[] = "a value for this array";
    KpType type = kp_type_at(at);
    bool compares = kind == KP_ATOMIC_COMPARE_EXCHANGE;
    bool is_bitwise = kind >= KP_ATOMIC_AND && kind <= KP_ATOMIC_XOR;
    KpType scalar = compares ? type : kp_component_of(type);
    if (!kp_is_integer(scalar) && (is_bitwise || !kp_is_float(scalar)))
        kp_refuse(l, KP_ERROR_COMPILE, "this atomic update needs an array of %s, not of %s",
                  is_bitwise ? "integers" : "numbers", kp_element_name(type));
    KpValue first = kp_coerce_value(l, values[0], type, what);
    Change change = {at, compares ? kp_coerce_value(l, values[1], type, what) : first, .kind = kind,
                     .expected = compares ? &first : NULL};
    if (negate)
        change.value = kp_lower_unary(l, KP_OPERATOR_NEGATIVE, change.value);
    return kp_tabulate(l, type, update_component, &change);
}
