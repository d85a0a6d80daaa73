/* Loops over queries, rewritten as loops that the rest of the front end knows. A query is a struct
 * whose class has library functions under these names:
 *
 *   _next_(query: ref, item: ref) -> bool   writes the next item, if there is one
 *   _next_run_(query: ref) -> bool          moves `cursor` and `end` to the next run, or makes them
 *                                           equal if there is none
 *   _item_(query, position)                 the item at a position from `cursor` up to `end`
 *
 * The last two are for a query whose items lie in runs, which then get a counted loop. In either
 * form the function that advances is called in one place, so it is inlined however large it is. */
#include "lang/tensor.h"

#include <string.h>

/* The variables that each level of nesting has, under names that no program can spell. */
typedef enum Hidden { QUERY, ITEM, MORE, HIDDEN_COUNT } Hidden;

typedef struct Writer {
    KpLower *l;
    const KpNode *place;
} Writer;

#define NODES(w, ...) \
    list(w, (const KpNode[]){__VA_ARGS__}, KP_COUNT(((const KpNode[]){__VA_ARGS__})))

static const char *hidden_name(KpLower *l, uint32_t level, Hidden which)
{
    return kp_format(l->arena, "<%u>", level * HIDDEN_COUNT + which);
}

static uint32_t loop_nesting(KpLower *l, KpNodes statements)
{
    kp_check_stack(l);
    uint32_t deepest = 0;
    for (const KpNode *node = statements.at; node < statements.at + statements.count; node++) {
        bool is_loop = node->kind == KP_NODE_FOR || node->kind == KP_NODE_WHILE;
        uint32_t body = is_loop + loop_nesting(l, node->body),
                 other = loop_nesting(l, node->otherwise);
        deepest = body > deepest ? body : deepest;
        deepest = other > deepest ? other : deepest;
    }
    return deepest;
}

void kp_declare_query_variables(KpLower *l)
{
    for (uint32_t level = loop_nesting(l, l->definition->body); level-- > 0;)
        for (Hidden which = 0; which < HIDDEN_COUNT; which++)
            kp_add_variable(l, hidden_name(l, level, which));
}

/* UNBOUND unless `value` is a struct whose class has a function of the library by that name. */
static KpValue method_of(KpLower *l, KpValue value, const char *name)
{
    KpHost *host = l->unit->host;
    KpValue type = kp_type_value(kp_type_of_value(value)), method = {0};
    if (kp_kind_of(type.type) == KP_KIND_STRUCT && !kp_is_indirect(type.type) &&
        !host->attribute(host, &type, name, &method, l->arena->error))
        kp_host_failed(l);
    return method.kind == KP_VALUE_FUNCTION && method.definition->is_library ? method
                                                                             : (KpValue){0};
}

static bool mentions(KpNodes nodes, const char *name)
{
    for (const KpNode *node = nodes.at; node < nodes.at + nodes.count; node++)
        if ((node->kind == KP_NODE_NAME && strcmp(node->text, name) == 0) ||
            mentions((KpNodes){node->value, node->value != NULL}, name) ||
            mentions((KpNodes){node->target, node->target != NULL}, name) ||
            mentions(node->items, name) || mentions(node->body, name) ||
            mentions(node->otherwise, name))
            return true;
    return false;
}

static KpNodes list(const Writer *w, const KpNode *nodes, uint32_t count)
{
    KpNode *placed = kp_copy(w->l->arena, nodes, count * sizeof(KpNode));
    for (KpNode *node = placed; node < placed + count; node++) {
        if (node->line)
            continue;
        node->is_synthetic = true;
        node->line = w->place->line;
        node->column = w->place->column;
        node->end_line = w->place->end_line;
        node->end_column = w->place->end_column;
    }
    return (KpNodes){placed, count};
}

static const KpNode *one(const Writer *w, KpNode node)
{
    return list(w, &node, 1).at;
}

static KpNodes joined(const Writer *w, KpNodes first, KpNodes second)
{
    KpNode *nodes = KP_NEW(w->l->arena, KpNode, first.count + second.count);
    for (uint32_t k = 0; k < first.count + second.count; k++)
        nodes[k] = k < first.count ? first.at[k] : second.at[k - first.count];
    return (KpNodes){nodes, first.count + second.count};
}

static KpNode constant(const Writer *w, KpValue value)
{
    return (KpNode){KP_NODE_CONSTANT, .constant = kp_copy(w->l->arena, &value, sizeof value)};
}

static KpNode call(const Writer *w, KpValue callee, KpNodes arguments)
{
    return (KpNode){KP_NODE_CALL, .value = one(w, constant(w, callee)), .items = arguments};
}

static KpNode member(const Writer *w, KpNode object, const char *name)
{
    return (KpNode){KP_NODE_ATTRIBUTE, .value = one(w, object), .text = name};
}

static KpNode assignment(const Writer *w, KpNode target, KpNode value)
{
    return (KpNode){KP_NODE_ASSIGN, .items = NODES(w, target), .value = one(w, value)};
}

/* The innermost query loop's variable, which is given `value`. */
static KpNode hidden(KpLower *l, Hidden which, KpValue value)
{
    const char *name = hidden_name(l, l->query_depth - 1, which);
    uint32_t variable = kp_find_variable(l, name);
    l->variables[variable] = kp_duplicate(l, value);
    l->assigned_types[variable] = KP_VOID;
    return (KpNode){KP_NODE_NAME, .text = name};
}

/*   more = _next_(query, item)
 *   if more:
 *       target = item
 *       ...                              */
static KpNodes by_items(const Writer *w, const KpNode *loop, KpNode query, KpNode more,
                        KpValue next)
{
    KpLower *l = w->l;
    const KpDefinition *first =
        next.definition->overload_count ? next.definition->overloads[0] : next.definition;
    KpType type = first->parameters[1].type;
    KpNode item = hidden(l, ITEM, kp_zero(l, kp_form_of_type(l, type)));
    KpNode value =
        type == KP_I32 ? call(w, kp_type_value(kp_default_integer(l)), NODES(w, item)) : item;
    KpNodes body = joined(w, NODES(w, assignment(w, *loop->target, value)), loop->body);
    return NODES(w, assignment(w, more, call(w, next, NODES(w, query, item))),
                 {KP_NODE_IF, .value = one(w, more), .body = body});
}

static const KpBuiltin *range_builtin(void)
{
    size_t row = 0;
    while (strcmp(kp_builtin_at(row)->name, "range") != 0)
        row++;
    return kp_builtin_at(row);
}

/*   for position in range(query.cursor, query.end):
 *       query.cursor = position + 1
 *       target = _item_(query, position)
 *       ...
 *   else:
 *       more = _next_run_(query)
 *       continue
 *   break                                */
static KpNodes by_runs(const Writer *w, const KpNode *loop, KpNode query, KpNode more,
                       KpValue next_run, KpValue item)
{
    KpNode position = hidden(w->l, ITEM, (KpValue){0}), cursor = member(w, query, "cursor");
    KpNode after = {KP_NODE_BINARY, KP_OPERATOR_ADD,
                    .items = NODES(w, position, constant(w, kp_integer_literal(1)))};
    KpNodes start = NODES(w, assignment(w, cursor, after),
                          assignment(w, *loop->target, call(w, item, NODES(w, query, position))));
    KpValue range = {KP_VALUE_BUILTIN, .builtin = range_builtin()};
    KpNode run = {KP_NODE_FOR, .target = one(w, position),
                  .value = one(w, call(w, range, NODES(w, cursor, member(w, query, "end")))),
                  .body = joined(w, start, loop->body),
                  .otherwise = NODES(w, assignment(w, more, call(w, next_run, NODES(w, query))),
                                     {.kind = KP_NODE_CONTINUE})};
    return NODES(w, run, {.kind = KP_NODE_BREAK});
}

static bool is_variable(const KpLower *l, const KpNode *node)
{
    return node->kind == KP_NODE_NAME && kp_find_variable(l, node->text);
}

const KpNode *kp_open_for_query(KpLower *l, const KpNode *loop, KpValue source)
{
    KpValue next = method_of(l, source, "_next_");
    if (next.kind == KP_VALUE_UNBOUND)
        return NULL;
    Writer w = {l, loop->value};
    l->query_depth++;
    /* A loop uses up a query that has a name, and its body may advance that too. */
    KpNode query = is_variable(l, loop->value) ? *loop->value : hidden(l, QUERY, source);
    KpNode more = hidden(l, MORE, kp_runtime(l, kp_bool(l->b, true)));
    KpValue next_run = method_of(l, source, "_next_run_");
    KpNodes body = next_run.kind == KP_VALUE_UNBOUND || mentions(loop->body, query.text)
                       ? by_items(&w, loop, query, more, next)
                       : by_runs(&w, loop, query, more, next_run, method_of(l, source, "_item_"));
    return one(&w, (KpNode){KP_NODE_WHILE, .value = one(&w, more), .body = body});
}

const KpNode *kp_open_while_query(KpLower *l, const KpNode *loop)
{
    const KpNode *test = loop->value, *arguments = test->items.at;
    if (test->kind != KP_NODE_CALL || test->items.count != 2 || !is_variable(l, arguments) ||
        !is_variable(l, arguments + 1) || mentions(loop->body, arguments->text))
        return NULL;
    KpValue query = l->variables[kp_find_variable(l, arguments[0].text)];
    KpValue item = l->variables[kp_find_variable(l, arguments[1].text)];
    KpValue next = method_of(l, query, "_next_"), callee = kp_peek(l, test->value);
    if (next.kind == KP_VALUE_UNBOUND || callee.kind != KP_VALUE_FUNCTION ||
        callee.definition != next.definition || kp_type_of_value(item) != kp_default_integer(l))
        return NULL;
    KpNode as_for = {KP_NODE_FOR, .target = arguments + 1, .value = arguments, .body = loop->body};
    return kp_open_for_query(l, &as_for, query);
}

void kp_close_query(KpLower *l)
{
    for (Hidden which = 0; which < HIDDEN_COUNT; which++)
        hidden(l, which, (KpValue){0});
    l->query_depth--;
}
