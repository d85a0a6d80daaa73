/* Branches, and the merging of variables after them. */
#include "lang/lower.h"

void kp_set_flags(KpLower *l, uint32_t last, KpRef value)
{
    for (uint32_t flag = 0; flag <= last; flag++)
        l->variables[flag] = kp_runtime(l, value);
}

bool kp_flag_is(const KpLower *l, uint32_t flag, bool value)
{
    return kp_is_int(l->b, l->variables[flag].ref, value);
}

KpFork kp_fork_open(KpLower *l, KpRef condition)
{
    return (KpFork){.branch = kp_if_open(l->b, condition, 0),
                    .other = kp_take_table(l, l->variables)};
}

void kp_fork_else(KpLower *l, KpFork *fork)
{
    KpValue *first = l->variables;
    l->variables = fork->other;
    fork->other = first;
    kp_if_else(l->b, &fork->branch);
}

static bool outlasts_return(const KpLower *l, uint32_t variable)
{
    return kp_is_reference(l, variable) || (l->first_adjoint && variable >= l->first_adjoint);
}

/* Gives both arms a value of one form for the variable, if that can be done. */
static bool reconcile(KpLower *l, uint32_t variable, KpValue *const arms[2])
{
    for (int arm = 0; arm < 2 && variable >= KP_VARIABLE_RESULT; arm++) {
        KpValue *value = &arms[arm][variable], model = arms[!arm][variable];
        bool is_unbound = value->kind == KP_VALUE_UNBOUND;
        bool has_returned = kp_is_int(l->b, arms[arm][KP_VARIABLE_RETURNED].ref, true);
        if (variable == KP_VARIABLE_RESULT ? is_unbound
                                           : has_returned && !outlasts_return(l, variable)) {
            *value = kp_undefined(l, model);
            return true;
        }
        if (is_unbound && model.kind != KP_VALUE_UNBOUND)
            *value = kp_earlier_value(l, variable, model);
    }
    return kp_same_form(arms[0][variable], arms[1][variable]);
}

static bool same_flag(KpValue *const arms[2], uint32_t flag, uint32_t other)
{
    return arms[0][flag].ref == arms[0][other].ref && arms[1][flag].ref == arms[1][other].ref;
}

void kp_fork_close(KpLower *l, KpFork *fork)
{
    if (!fork->branch.arms[1])
        kp_fork_else(l, fork);
    KpValue *const arms[2] = {fork->other, l->variables};
    /* Flags that agree must stay one value, for kp_guard_close to see that they do. */
    bool follows[] = {false, same_flag(arms, KP_VARIABLE_STOPPED, KP_VARIABLE_LEFT),
                      same_flag(arms, KP_VARIABLE_RETURNED, KP_VARIABLE_STOPPED)};
    KpRefs merged = {0}, refs[2] = {{0}, {0}};
    for (uint32_t k = 0; k < l->names.count; k++) {
        const KpValue *first = &arms[0][k], *second = &arms[1][k];
        bool is_unchanged = first->kind == second->kind &&
                            (first->kind == KP_VALUE_COMPOUND
                                 ? first->items == second->items
                                 : first->kind == KP_VALUE_RUNTIME && first->ref == second->ref);
        if (is_unchanged || (k < KP_COUNT(follows) && follows[k]))
            continue;
        if (!reconcile(l, k, arms)) {
            l->variables[k] = (KpValue){.kind = KP_VALUE_CONFLICT};
            continue;
        }
        KP_PUSH(l->arena, merged, k);
        kp_flatten(l, *first, &refs[0]);
        kp_flatten(l, *second, &refs[1]);
    }
    kp_if_close(l->b, &fork->branch, refs[0].items, refs[1].items, refs[0].count, refs[0].items);
    const KpRef *results = refs[0].items;
    for (uint32_t k = 0; k < merged.count; k++)
        l->variables[merged.items[k]] = kp_unflatten(l, l->variables[merged.items[k]], &results);
    for (uint32_t flag = 1; flag < KP_COUNT(follows); flag++)
        if (follows[flag])
            l->variables[flag] = l->variables[flag - 1];
    kp_return_table(l, fork->other);
}

static KpValue seen_from_outside(KpLower *l, KpValue leaf)
{
    return l->b->places.items[leaf.ref].scope == l->b->scope ? kp_undefined(l, leaf) : leaf;
}

void kp_fork_close_decided(KpLower *l, KpFork *fork, bool taken)
{
    KpValue *live = l->variables;
    KpRefs refs[2] = {{0}, {0}};
    for (uint32_t k = 0; k < l->names.count; k++) {
        kp_flatten(l, live[k], &refs[!taken]);
        kp_flatten(l, kp_map_leaves(l, live[k], seen_from_outside), &refs[taken]);
    }
    kp_if_close(l->b, &fork->branch, refs[0].items, refs[1].items, refs[0].count, refs[0].items);
    const KpRef *results = refs[0].items;
    for (uint32_t k = 0; k < l->names.count; k++) {
        KpValue merged = kp_unflatten(l, live[k], &results);
        merged.handle = live[k].handle;
        merged.is_quotient = live[k].is_quotient;
        live[k] = merged;
    }
}

KpFork kp_guard_open(KpLower *l, uint32_t flag)
{
    KpFork guard = kp_fork_open(l, kp_op(l->b, KP_NOT, l->variables[flag].ref));
    guard.flag = flag;
    kp_set_flags(l, KP_VARIABLE_RETURNED, kp_bool(l->b, false));
    l->variables[KP_VARIABLE_RESULT] = (KpValue){0};
    return guard;
}

void kp_guard_close(KpLower *l, KpFork *guard)
{
    kp_fork_else(l, guard);
    KpRef is_set = l->variables[guard->flag].ref;
    for (uint32_t flag = 0; flag <= KP_VARIABLE_RETURNED; flag++)
        if (l->variables[flag].ref == is_set)
            l->variables[flag] = kp_runtime(l, kp_bool(l->b, true));
    kp_fork_close(l, guard);
}
