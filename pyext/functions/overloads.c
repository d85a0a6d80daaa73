/* A definition never changes, so each new overload makes a new set. A set refers only to single
 * functions, never to an earlier set: one that is replaced is freed, however often a cell is run.
 */
#include "functions/overloads.h"

KpDecorated *kp_overload_at(KpDecorated *function, uint32_t index)
{
    const KpDefinition *set = &function->definition;
    return index < set->overload_count ? set->overloads[index]->handle
           : function->original        ? function->original
                                       : function;
}

static bool takes_same_types(const KpDefinition *a, const KpDefinition *b)
{
    bool same = a->parameter_count == b->parameter_count;
    for (uint32_t index = 0; same && index < a->parameter_count; index++)
        same = a->parameters[index].type == b->parameters[index].type;
    return same;
}

static bool check_replacement(const KpDecorated *newest, const KpDefinition *replaced)
{
    const KpDefinition *definition = &newest->definition;
    for (uint32_t index = 0; index < definition->parameter_count; index++)
        if (definition->parameters[index].is_reference != replaced->parameters[index].is_reference)
            return kp_raise_at(newest, &definition->header, KP_ERROR_COMPILE,
                               "this `%U` and the one at line %u differ only by ref[] on parameter "
                               "`%s`, so no call could choose between them; rename one",
                               newest->name, replaced->header.line,
                               definition->parameters[index].name);
    return true;
}

/* Adds to the list `kept` those of the functions in `earlier` that `newest` does not replace. */
static bool list_survivors(const KpDecorated *newest, KpDecorated *earlier, PyObject *kept)
{
    for (uint32_t index = 0; index <= earlier->definition.overload_count; index++) {
        KpDecorated *single = kp_overload_at(earlier, index);
        if (takes_same_types(&newest->definition, &single->definition)
                ? !check_replacement(newest, &single->definition)
                : PyList_Append(kept, (PyObject *)single) < 0)
            return false;
    }
    return true;
}

PyObject *kp_make_overloads(KpDecorated *newest, PyObject *others)
{
    uint32_t count = (uint32_t)PyList_Size(others);
    if (count == 0)
        return Py_NewRef((PyObject *)newest);
    KpDecorated *set = kp_derive(newest);
    const KpDefinition **overloads = set ? kp_keep_memory(set, count * sizeof(void *)) : NULL;
    if (!overloads || !kp_keep(set, Py_NewRef(others))) {
        Py_XDECREF((PyObject *)set);
        return NULL;
    }
    for (uint32_t index = 0; index < count; index++)
        overloads[index] = &((KpDecorated *)PyList_GetItem(others, index))->definition;
    set->definition.overloads = overloads;
    set->definition.overload_count = count;
    return (PyObject *)set;
}

PyObject *kp_join_overloads(KpState *state, KpFunction *function)
{
    KpDecorated *newest = &function->decorated;
    PyObject *bound =
        kp_call_python("kernpkg._introspection", "earlier_binding", "(O)", newest->function);
    if (!bound)
        return NULL;
    KpFunction *earlier = (KpFunction *)bound;
    PyObject *others = NULL, *result = NULL;
    if (!Py_IS_TYPE(bound, state->function_type)) {
        result = Py_NewRef((PyObject *)newest);
    } else if ((others = PyList_New(0)) && list_survivors(newest, &earlier->decorated, others) &&
               (result = kp_make_overloads(newest, others))) {
        PyObject *name = PyDict_GetItem(newest->dict, state->names[KP_NAME___qualname__]);
        if (name && earlier->decorated.globals == newest->globals &&
            PyDict_GetItem(newest->globals, name) == bound) {
            /* Moving the epoch makes each kernel look, at its next launch. */
            earlier->redefined_at = ++state->config_epoch;
        }
    }
    Py_XDECREF(others);
    Py_DECREF(bound);
    return result;
}
