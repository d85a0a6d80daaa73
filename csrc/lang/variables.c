/* A function's variables: their names, and the tables of their values. Generated code has
 * thousands, so nothing here may cost in proportion to their number more than it must. */
#include "lang/lower.h"

#include <string.h>

/* Where the name's variable is in the index, or would go. */
static uint32_t *slot_of(const KpLower *l, const char *name)
{
    uint32_t hash = 0;
    for (const char *at = name; *at; at++)
        hash = (hash + (unsigned char)*at) * 0x9e3779b1U;
    for (hash ^= hash >> 16;; hash++) {
        uint32_t *slot = &l->name_index[hash % (2 * l->names.capacity)];
        if (!*slot || strcmp(l->names.items[*slot], name) == 0)
            return slot;
    }
}

uint32_t kp_find_variable(const KpLower *l, const char *name)
{
    return l->name_index ? *slot_of(l, name) : 0;
}

void kp_add_variable(KpLower *l, const char *name)
{
    uint32_t first = l->names.count;
    bool grows = !l->name_index || l->names.count == l->names.capacity;
    KP_PUSH(l->arena, l->names, name);
    if (grows) {
        l->name_index = KP_NEW(l->arena, uint32_t, 2 * (size_t)l->names.capacity);
        first = KP_FIRST_NAMED_VARIABLE;
    }
    for (uint32_t k = first; k < l->names.count; k++)
        if (!kp_find_variable(l, l->names.items[k]))
            *slot_of(l, l->names.items[k]) = k;
}

KpValue *kp_take_table(KpLower *l, const KpValue *values)
{
    size_t bytes = l->names.count * sizeof(KpValue);
    KpValue *table = l->spare_tables.count ? l->spare_tables.items[--l->spare_tables.count]
                                           : kp_alloc(l->arena, bytes);
    return values ? memcpy(table, values, bytes) : memset(table, 0, bytes);
}

void kp_return_table(KpLower *l, KpValue *table)
{
    KP_PUSH(l->arena, l->spare_tables, table);
}

static void each_target(KpLower *l, const KpNode *target, KpNameVisitor *visit, void *context)
{
    if (target->kind == KP_NODE_NAME)
        visit(l, target->text, context);
    for (uint32_t k = 0; target->kind == KP_NODE_TUPLE && k < target->items.count; k++)
        each_target(l, &target->items.at[k], visit, context);
}

void kp_each_assigned(KpLower *l, KpNodes statements, KpNameVisitor *visit, void *context)
{
    kp_check_stack(l);
    for (const KpNode *node = statements.at; node < statements.at + statements.count; node++) {
        if (node->target)
            each_target(l, node->target, visit, context);
        for (uint32_t k = 0; node->kind == KP_NODE_ASSIGN && k < node->items.count; k++)
            each_target(l, &node->items.at[k], visit, context);
        kp_each_assigned(l, node->body, visit, context);
        kp_each_assigned(l, node->otherwise, visit, context);
    }
}
