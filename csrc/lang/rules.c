/* The user's part in derivatives: func_grad and its kin, `adjoint[x]`, and `grad(f)`. */
#include "autodiff/gradient.h"
#include "base/stack.h"
#include "lang/builtin.h"

static bool has_arrays(KpValue value)
{
    bool has_items = value.kind == KP_VALUE_TUPLE || value.kind == KP_VALUE_COMPOUND;
    bool found = kp_is_array_value(value);
    for (uint32_t k = 0; has_items && k < value.count; k++)
        found |= has_arrays(value.items[k]);
    return found;
}

/* The rule's arguments, as program.h lists them. Several results may come as one tuple. */
static const KpBinding *bind_rule(KpLower *l, const KpLowered *function, KpRule kind)
{
    const KpDefinition *definition = function->definition, *rule = definition->rules[kind];
    uint32_t count = definition->parameter_count, result_count = 0;
    KpValue result = function->result;
    uint32_t others = kind == KP_RULE_TANGENT ? 2 * count : count;
    if (kind != KP_RULE_REPLAY && result.kind != KP_VALUE_NONE)
        result_count =
            result.kind == KP_VALUE_TUPLE && rule->parameter_count != others + 1 ? result.count : 1;
    if (rule->parameter_count != others + result_count)
        kp_refuse(l, KP_ERROR_COMPILE, "`%s` must take the %u parameter%s of `%s`%s", rule->name,
                  count, count == 1 ? "" : "s", definition->name,
                  result_count ? ", and then one for each result" : "");
    if (kind != KP_RULE_REPLAY && has_arrays(result))
        kp_refuse(l, KP_ERROR_COMPILE,
                  "`%s` returns an array or a large matrix, so it cannot have a func_grad",
                  definition->name);
    KpBinding *bindings = KP_NEW(l->arena, KpBinding, rule->parameter_count + 1);
    for (uint32_t k = 0; k < rule->parameter_count; k++) {
        uint32_t own = k < count ? k : k - count - result_count;
        bool is_result = k >= count && k < count + result_count;
        if (rule->parameters[k].is_reference ||
            (!is_result && definition->parameters[own].is_reference))
            kp_refuse(l, KP_ERROR_COMPILE, "neither `%s` nor `%s` may have a `ref` parameter",
                      definition->name, rule->name);
        bindings[k].value = !is_result         ? function->bindings[own].value
                            : result_count > 1 ? result.items[k - count]
                                               : result;
        KpType type = kp_type_of_value(bindings[k].value);
        if (type && !kp_type_matches(rule->parameters[k].type, type))
            kp_refuse(l, KP_ERROR_COMPILE, "to go with `%s`, parameter `%s` must be %s, not %s",
                      definition->name, rule->parameters[k].name, kp_type_name(l, type),
                      kp_type_name(l, rule->parameters[k].type));
    }
    return bindings;
}

void kp_bind_rule(KpLower *l, KpLowered *lowered)
{
    lowered->bindings = bind_rule(l, lowered->ruled, lowered->rule);
    if (lowered->rule != KP_RULE_GRADIENT)
        l->result = lowered->ruled->result;
}

void kp_lower_rules(KpUnit *unit)
{
    for (uint32_t k = 0; k < unit->lowered.count; k++) {
        KpLowered *function = unit->lowered.items[k];
        for (KpRule kind = 0; function->is_finished && kind < KP_RULE_COUNT; kind++) {
            KpFunction *built = (KpFunction *)unit->program->functions.items[function->index];
            KpLowered rule = {function->definition->rules[kind], .ruled = function, .rule = kind};
            if (!rule.definition || function->begun_rules >> kind & 1)
                continue;
            function->begun_rules |= 1U << kind; /* it may take a grad() itself */
            kp_lower_definition(unit, &rule);
            built->rules[kind] = rule.index + 1;
        }
    }
}

static KpValue adjoint_leaf(KpLower *l, KpValue leaf)
{
    return kp_runtime(l, kp_rank_of(leaf.type) ? kp_param(l->b, leaf.type)
                                               : kp_int(l->b, leaf.type, 0));
}

void kp_declare_adjoints(KpLower *l, uint32_t count)
{
    l->first_adjoint = l->names.count;
    for (uint32_t k = 0; k < count; k++)
        kp_add_variable(l, kp_format(l->arena, "adjoint[%s]", l->definition->parameters[k].name));
}

void kp_start_adjoints(KpLower *l)
{
    for (uint32_t k = l->first_adjoint; k < l->names.count; k++)
        l->variables[k] = kp_map_leaves(l, l->bindings[k - l->first_adjoint].value, adjoint_leaf);
}

KpRefs kp_adjoint_results(KpLower *l)
{
    KpRefs leaves = {0}, results = {0};
    for (uint32_t k = l->first_adjoint; k < l->names.count; k++)
        kp_flatten(l, l->variables[k], &leaves);
    for (uint32_t k = 0; k < leaves.count; k++)
        if (!kp_rank_of(kp_type_of(l->b, leaves.items[k])))
            KP_PUSH(l->arena, results, leaves.items[k]);
    return results;
}

KpLocation kp_lower_adjoint(KpLower *l, const KpNode *node)
{
    const KpNode *root = node->items.at;
    while (root->kind == KP_NODE_ATTRIBUTE || root->kind == KP_NODE_SUBSCRIPT)
        root = root->value;
    uint32_t parameter = root->kind == KP_NODE_NAME
                             ? kp_find_variable(l, root->text) - KP_FIRST_NAMED_VARIABLE
                             : UINT32_MAX;
    if (!l->first_adjoint)
        kp_refuse(l, KP_ERROR_COMPILE, "`adjoint` has a meaning only in a func_grad");
    if (node->items.count != 1 || parameter >= l->names.count - l->first_adjoint)
        kp_refuse(l, KP_ERROR_COMPILE,
                  "`adjoint` takes a parameter of the function that is differentiated, or a part "
                  "of one");
    l->adjoint_root = root;
    l->adjoint_variable = l->first_adjoint + parameter;
    return kp_lower_location(l, node->items.at);
}

KpValue kp_builtin_adjoint(KpLower *l, const KpBuiltinCall *call)
{
    kp_refuse(l, KP_ERROR_COMPILE, "%s is indexed, not called: write adjoint[x]", call->name);
}

KpValue kp_builtin_grad(KpLower *l, const KpBuiltinCall *call)
{
    KpValue function = call->arguments[0];
    if (function.kind != KP_VALUE_FUNCTION && function.kind != KP_VALUE_BUILTIN)
        kp_refuse_call(l, call);
    return (KpValue){KP_VALUE_GRADIENT, .count = 1,
                     .items = kp_copy(l->arena, &function, sizeof function)};
}

typedef struct Gradient {
    KpProgram *program;
    uint32_t index; /* of a function, and then of its gradient */
} Gradient;

static void add_gradient(void *context)
{
    Gradient *gradient = context;
    gradient->index = kp_add_gradient(gradient->program, gradient->index);
}

/* The callee is applied in a function of its own, which is then differentiated. */
KpValue kp_apply_gradient(KpLower *l, KpValue callee, const KpArguments *arguments)
{
    KpProgram *program = l->unit->program;
    KpValue given = kp_typed_arguments(l, callee, arguments);
    KpRefs args = {0};
    kp_flatten(l, given, &args);
    KpBuilder *outer = l->b, b;
    kp_builder_start(&b, l->arena, program,
                     callee.kind == KP_VALUE_FUNCTION ? callee.definition->name
                                                      : outer->function->name);
    b.span = outer->span;
    KpRef *params = KP_NEW(l->arena, KpRef, args.count);
    for (uint32_t k = 0; k < args.count; k++)
        params[k] = kp_param(&b, kp_type_of(outer, args.items[k]));
    l->b = &b;
    KpValue inner = kp_unflatten(l, given, &(const KpRef *){params});
    KpValue result =
        kp_apply(l, callee, &(KpArguments){.values = inner.items, .count = inner.count});
    if (!kp_is_float(kp_type_of_value(result)))
        kp_refuse(l, KP_ERROR_COMPILE, "grad() needs a function that returns one float, not %s",
                  kp_describe(l, result));
    KP_PUSH(l->arena, program->functions, kp_builder_finish(&b, &result.ref, 1));
    l->b = outer;
    uint32_t index = program->functions.count - 1;
    kp_lower_rules(l->unit);
    Gradient gradient = {program, index};
    if (!kp_arena_run_deep(l->arena, l->arena->error, add_gradient, &gradient))
        kp_unwind(l->arena);
    index = gradient.index;

    const KpRef *gradients = kp_call(outer, index, program->functions.items[index], args.items);
    KpValues items = {0};
    for (uint32_t k = 0; k < given.count; k++) {
        if (kp_is_array_value(given.items[k]))
            continue;
        if (has_arrays(given.items[k]))
            kp_refuse(l, KP_ERROR_COMPILE, "grad() has no gradient to give for %s",
                      kp_describe(l, given.items[k]));
        if (kp_type_of_value(given.items[k]) || given.items[k].kind == KP_VALUE_TUPLE)
            KP_PUSH(l->arena, items, kp_unflatten(l, given.items[k], &gradients));
    }
    return items.count == 1 ? *items.items : kp_tuple(items.items, items.count);
}
