#include "functions/rules.h"

#include "errors.h"
#include "functions/builtin.h"
#include "functions/function.h"
#include "functions/grad.h"
#include "functions/overloads.h"
#include "kernels/kernel_module.h"
#include "later.h"
#include "signature.h"
#include "values/types.h"

#include <string.h>

enum { MAX_DEPTH = 64 };

static const char *const decorators[KP_RULE_COUNT] = {[KP_RULE_GRADIENT] = "func_grad",
                                                      [KP_RULE_REPLAY] = "func_replay",
                                                      [KP_RULE_TANGENT] = "_func_tangent"};

/* Several results may come one by one, or as a tuple. Without an annotation they are not known
 * until the function is lowered, which checks again. */
static bool takes_results(const KpValue *result, const KpParameter *parameters, uint32_t count)
{
    if (!result)
        return true;
    if (result->kind == KP_VALUE_NONE)
        return count == 0;
    bool is_tuple = result->kind == KP_VALUE_TUPLE;
    if (count == 1 && (is_tuple || kp_kind_of(result->type) == KP_KIND_TUPLE))
        return true;
    if (!is_tuple)
        return kp_kind_of(result->type) == KP_KIND_TUPLE || kp_is_generic(result->type) ||
               (count == 1 && kp_type_matches(parameters->type, result->type));
    return count == result->count;
}

/* 0 if the rule cannot go with the function. Otherwise the same types count for most, then the same
 * names, then the number of parameters. */
static uint32_t rate(const KpDefinition *function, const KpDefinition *rule, KpRule kind)
{
    uint32_t count = function->parameter_count, others = (kind == KP_RULE_TANGENT ? 2 : 1) * count;
    if (rule->parameter_count < others)
        return 0;
    uint32_t left = rule->parameter_count - others;
    if (kind == KP_RULE_REPLAY ? left > 0
                               : !takes_results(function->result, rule->parameters + count, left))
        return 0;
    bool same_types = true, same_names = true;
    for (uint32_t k = 0; k < count; k++) {
        const KpParameter *own = &function->parameters[k], *ruled = &rule->parameters[k];
        if (ruled->type != own->type && !kp_type_matches(ruled->type, own->type))
            return 0;
        same_types &= ruled->type == own->type;
        same_names &= strcmp(ruled->name, own->name) == 0;
    }
    return 1 + count + ((2U * same_types + same_names) << 16);
}

static KpDecorated *choose_overload(KpDecorated *function, KpDecorated *rule, KpRule kind)
{
    KpDecorated *best = NULL;
    uint32_t best_rating = 0;
    bool is_tied = false;
    for (uint32_t index = 0; index <= function->definition.overload_count; index++) {
        KpDecorated *overload = kp_overload_at(function, index);
        uint32_t rating = rate(&overload->definition, &rule->definition, kind);
        if (rating && rating >= best_rating) {
            is_tied = rating == best_rating;
            best = overload;
            best_rating = rating;
        }
    }
    const KpNode *at = &rule->definition.header;
    if (!best)
        kp_raise_at(rule, at, KP_ERROR_COMPILE,
                    "`%U` does not go with `%U`: a %s takes the function's parameters, with the "
                    "same types, and %s",
                    rule->name, function->name, decorators[kind],
                    kind == KP_RULE_REPLAY     ? "no others"
                    : kind == KP_RULE_GRADIENT ? "then the adjoint of each result"
                                               : "then each result, and a tangent per parameter");
    else if (is_tied)
        kp_raise_at(rule, at, KP_ERROR_COMPILE,
                    "`%U` could go with several overloads of `%U`; give its parameters the types "
                    "of one",
                    rule->name, function->name);
    return is_tied ? NULL : best;
}

static bool has_reference(const KpDefinition *definition)
{
    bool found = false;
    for (uint32_t k = 0; k < definition->parameter_count; k++)
        found |= definition->parameters[k].is_reference;
    return found;
}

static bool check_rule(const KpDecorated *single, const KpDecorated *rule, KpRule kind)
{
    const KpNode *at = &rule->definition.header;
    if (has_reference(&single->definition) || has_reference(&rule->definition))
        return kp_raise_at(rule, at, KP_ERROR_COMPILE,
                           "neither `%U` nor its %s may have a `ref` parameter", single->name,
                           decorators[kind]);
    const KpValue *result = rule->definition.result;
    if (kind == KP_RULE_GRADIENT && result && result->kind != KP_VALUE_NONE)
        return kp_raise_at(rule, at, KP_ERROR_COMPILE,
                           "a func_grad returns nothing; add to adjoint[parameter]");
    /* As with any function, running its `def` again replaces it. */
    const KpDefinition *earlier = single->definition.rules[kind];
    if (earlier && (strcmp(earlier->name, rule->definition.name) != 0 ||
                    ((KpDecorated *)earlier->handle)->globals != rule->globals))
        return kp_raise_at(rule, at, KP_ERROR_COMPILE, "`%U` already has a %s: `%s`, at %s:%u",
                           single->name, decorators[kind], earlier->name, earlier->path,
                           earlier->header.line);
    return true;
}

/* A rule that is replaced stays alive too, as another thread may be lowering it. */
static bool attach(KpState *state, KpDecorated *function, KpDecorated *rule, KpRule kind)
{
    KpDecorated *single = choose_overload(function, rule, kind);
    if (!single || !check_rule(single, rule, kind) || !kp_keep(single, Py_NewRef((PyObject *)rule)))
        return false;
    single->definition.rules[kind] = &rule->definition;
    /* A set of overloads has its own copy of the definition of its newest. */
    if (function->original == single)
        function->definition.rules[kind] = &rule->definition;
    for (KpDecorated *set = ((KpModule *)single->module)->members; set; set = set->next)
        if (set->original == single)
            set->definition.rules[kind] = &rule->definition;
    /* The library's have their rules before any kernel can see them. */
    if (!single->definition.is_library)
        ((KpFunction *)single)->ruled_at = ++state->config_epoch;
    return true;
}

/* `bound` is the tuple (module, function, kind). */
static PyObject *decorate(PyObject *bound, PyObject *python_function)
{
    KpState *state = PyModule_GetState(PyTuple_GetItem(bound, 0));
    PyObject *function = PyTuple_GetItem(bound, 1);
    KpRule kind = (KpRule)PyLong_AsLong(PyTuple_GetItem(bound, 2));
    if (!Py_IS_TYPE(function, state->function_type))
        return Py_NewRef(function); /* a stand-in, which raises when it is used */
    KpDecorated *ruled = (KpDecorated *)function;
    KpDecorated *rule = (KpDecorated *)kp_new_function(state, python_function, NULL, ruled->module);
    if (rule && ruled->definition.is_library && !rule->definition.is_library) {
        kp_raise(state, KP_EXCEPTION_ARGUMENT,
                 "%s() cannot change the built-in `%U`; wrap it in a @func of your own",
                 decorators[kind], ruled->name);
        Py_CLEAR(rule);
    }
    if (rule && !attach(state, ruled, rule, kind))
        Py_CLEAR(rule);
    return (PyObject *)rule;
}

static PyObject *make_decorator(KpRule kind, PyObject *module, PyObject *const *arguments,
                                Py_ssize_t count, PyObject *keywords)
{
    static PyMethodDef decorator = {"decorate", decorate, METH_O, NULL};
    KpState *state = PyModule_GetState(module);
    KpSignature signature = {decorators[kind], 1, {KP_NAME_forward_fn}};
    PyObject *function;
    KpMissing missing = {0};
    if (!kp_bind(state, &signature, arguments, count, keywords, &function) ||
        !kp_find_missing(function, &missing))
        return NULL;
    const KpBuiltin *builtin = kp_builtin_from_python(state, function);
    if (builtin)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s() cannot change the built-in `%s`; wrap it in a @func of your own",
                        decorators[kind], builtin->name);
    if (!Py_IS_TYPE(function, state->function_type) && !missing.message)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s() needs a function that is decorated with @func, not %s; write "
                        "@%s(that_function)",
                        decorators[kind], kp_type_name_of(function).text, decorators[kind]);
    PyObject *bound = Py_BuildValue("(OOi)", module, function, kind);
    PyObject *result = bound ? PyCFunction_New(&decorator, bound) : NULL;
    Py_XDECREF(bound);
    return result;
}

#define DECORATOR(name, kind)                                                             \
    static PyObject *name(PyObject *module, PyObject *const *arguments, Py_ssize_t count, \
                          PyObject *keywords)                                             \
    {                                                                                     \
        return make_decorator(kind, module, arguments, count, keywords);                  \
    }
DECORATOR(func_grad, KP_RULE_GRADIENT)
DECORATOR(func_replay, KP_RULE_REPLAY)
DECORATOR(func_tangent, KP_RULE_TANGENT)

static PyMethodDef functions[] = {
    KP_FUNCTION(func_grad, "forward_fn",
                "Decorate the function that gives the gradient of a @func in the backward pass.\n\n"
                "It takes the parameters of `forward_fn`, which choose among its overloads, and "
                "then the\nadjoint of each result. It adds to `adjoint[parameter]`, and returns "
                "nothing."),
    KP_FUNCTION(func_replay, "forward_fn",
                "Decorate the function that the backward pass calls in place of a @func.\n\n"
                "It has the parameters of `forward_fn`, and gives the same results with no "
                "effects."),
    {"_func_tangent", KP_METHOD(func_tangent), METH_FASTCALL | METH_KEYWORDS,
     "_func_tangent(forward_fn)\n--\n\n"
     "Decorate the function that gives the derivative of a @func in both modes.\n\n"
     "It takes the parameters, each result, and a tangent for each parameter. It returns the\n"
     "results' tangents, and must be linear in the tangents."},
    {0},
};

bool kp_init_rules(PyObject *module, KpState *Py_UNUSED(state))
{
    return PyModule_AddFunctions(module, functions) == 0;
}

static bool gained_rule(KpState *state, PyObject *object, uint64_t epoch, unsigned depth)
{
    bool found = false;
    if (!object || depth == MAX_DEPTH)
        return false;
    if (Py_IS_TYPE(object, state->grad_type))
        return gained_rule(state, ((KpGrad *)object)->function, epoch, depth + 1);
    for (Py_ssize_t k = 0; !found && PyTuple_Check(object) && k < PyTuple_Size(object); k++)
        found = gained_rule(state, PyTuple_GetItem(object, k), epoch, depth + 1);
    if (!Py_IS_TYPE(object, state->function_type))
        return found;
    KpDecorated *function = (KpDecorated *)object;
    for (uint32_t index = 0; !found && index <= function->definition.overload_count; index++) {
        const KpDecorated *single = kp_overload_at(function, index);
        found = ((const KpFunction *)single)->ruled_at > epoch;
        for (uint32_t k = 0; !found && k < single->definition.parameter_count; k++) {
            const KpValue *value = single->definition.parameters[k].default_value;
            found = value && gained_rule(state, value->handle, epoch, depth + 1);
        }
    }
    return found;
}

bool kp_gained_rule_since(KpState *state, PyObject *object, uint64_t epoch)
{
    return gained_rule(state, object, epoch, 0);
}
