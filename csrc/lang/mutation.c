/* Which variables a loop changes without naming them as a whole target. It must know before it
 * starts, and a variable that it carries is no longer a constant, so this errs only where it must.
 */
#include "lang/lower.h"

#include <string.h>

typedef struct Search {
    KpNameVisitor *visit;
    void *context;
} Search;

/* The variable of which `node` is a part, or 0. An array's elements are no part of it. */
static uint32_t root_of(const KpLower *l, const KpNode *node)
{
    while (node->kind == KP_NODE_SUBSCRIPT || node->kind == KP_NODE_ATTRIBUTE)
        node = node->value;
    uint32_t variable = node->kind == KP_NODE_NAME ? kp_find_variable(l, node->text) : 0;
    KpType type = variable ? kp_type_of_value(l->variables[variable]) : KP_VOID;
    bool is_tuple = variable && l->variables[variable].kind == KP_VALUE_TUPLE;
    return (type && !kp_rank_of(type)) || is_tuple ? variable : 0;
}

KpValue kp_peek(KpLower *l, const KpNode *node)
{
    if (node->kind == KP_NODE_CONSTANT)
        return *node->constant;
    kp_check_stack(l);
    KpHost *host = l->unit->host;
    /* What a call gives, as in type(x)(...), is a type or a gradient. */
    KpValue value = {.kind = node->kind == KP_NODE_CALL ? KP_VALUE_UNBOUND : KP_VALUE_CONFLICT};
    bool answered = true;
    if (node->kind == KP_NODE_NAME && !kp_find_variable(l, node->text)) {
        value = (KpValue){0};
        answered = host->lookup(host, l->definition, node->text, &value, l->arena->error);
    } else if (node->kind == KP_NODE_ATTRIBUTE) {
        KpValue object = kp_peek(l, node->value);
        value = (KpValue){0};
        if (object.kind == KP_VALUE_CONFLICT && strcmp(node->text, "dtype") != 0)
            return object;
        if (object.handle)
            answered = host->attribute(host, &object, node->text, &value, l->arena->error);
    }
    if (!answered && l->arena->error->kind == KP_ERROR_HOST)
        kp_host_failed(l);
    if (!answered) /* lowering will report it, if it gets there */
        kp_error_clear(l->arena->error);
    return answered ? value : (KpValue){0};
}

static void search_call(KpLower *l, const Search *search, const KpNode *call)
{
    bool is_asked = false;
    for (const KpNode *item = call->items.at; item < call->items.at + call->items.count; item++) {
        uint32_t variable = root_of(l, item->kind == KP_NODE_KEYWORD ? item->value : item);
        if (variable && !is_asked) {
            KpValue callee = kp_peek(l, call->value);
            if (callee.kind != KP_VALUE_CONFLICT && !kp_takes_references(callee))
                return;
            is_asked = true;
        }
        if (variable)
            search->visit(l, l->names.items[variable], search->context);
    }
}

static void search_target(KpLower *l, const Search *search, const KpNode *target)
{
    uint32_t variable = target->kind == KP_NODE_NAME ? 0 : root_of(l, target);
    if (variable)
        search->visit(l, l->names.items[variable], search->context);
    for (uint32_t k = 0; target->kind == KP_NODE_TUPLE && k < target->items.count; k++)
        search_target(l, search, &target->items.at[k]);
}

static void search_nodes(KpLower *l, const Search *search, KpNodes nodes)
{
    kp_check_stack(l);
    for (const KpNode *node = nodes.at; node < nodes.at + nodes.count; node++) {
        if (node->kind == KP_NODE_CALL)
            search_call(l, search, node);
        uint32_t source = node->kind == KP_NODE_FOR ? root_of(l, node->value) : 0;
        if (source && node->value->kind == KP_NODE_NAME &&
            kp_kind_of(kp_type_of_value(l->variables[source])) == KP_KIND_STRUCT &&
            !kp_is_indirect_value(l->variables[source])) /* a query, which the loop uses up */
            search->visit(l, l->names.items[source], search->context);
        if (node->target)
            search_target(l, search, node->target);
        for (uint32_t k = 0; node->kind == KP_NODE_ASSIGN && k < node->items.count; k++)
            search_target(l, search, &node->items.at[k]);
        search_nodes(l, search, (KpNodes){node->value, node->value != NULL});
        search_nodes(l, search, (KpNodes){node->target, node->target != NULL});
        search_nodes(l, search, node->items);
        search_nodes(l, search, node->body);
        search_nodes(l, search, node->otherwise);
    }
}

void kp_each_mutated(KpLower *l, KpNodes nodes, KpNameVisitor *visit, void *context)
{
    search_nodes(l, &(Search){visit, context}, nodes);
    for (uint32_t k = l->first_adjoint; k && k < l->names.count; k++)
        if (!kp_is_array_value(l->variables[k]) && !kp_is_indirect_value(l->variables[k]))
            visit(l, l->names.items[k], context);
}
