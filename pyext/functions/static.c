#include "functions/static.h"

#include "values/element.h"
#include "values/values.h"

#include <string.h>

/* What a name or a dotted name means now, or NULL. */
static bool resolve(KpDecorated *owner, PyObject *locals, const KpNode *node, PyObject **found)
{
    PyObject *name = NULL, *object = NULL;
    bool done = true;
    *found = NULL;
    if (node->kind == KP_NODE_NAME) {
        if (!(name = PyUnicode_FromString(node->text)))
            return false;
        if (PySet_Contains(locals, name) != 1) {
            done = kp_find_name(owner, name, found);
            /* Like the other built-ins, it needs no prefix. */
            if (done && !*found && strcmp(node->text, "static") == 0)
                *found = Py_NewRef(kp_state_of((PyObject *)owner)->static_builtin);
        }
    } else if (node->kind == KP_NODE_ATTRIBUTE) {
        done = resolve(owner, locals, node->value, &object);
        /* Lowering will meet the same failure, and report it with its position. */
        if (object && !(*found = PyObject_GetAttrString(object, node->text)) &&
            (done = kp_may_hold_back()))
            PyErr_Clear();
    }
    Py_XDECREF(object);
    Py_XDECREF(name);
    return done;
}

bool kp_names_static(KpDecorated *owner, PyObject *locals, const KpNode *callee, bool *is_static)
{
    *is_static = false;
    /* Reading an attribute can run the user's code, so only the likely ones are read this early. */
    if (callee->kind == KP_NODE_ATTRIBUTE && strcmp(callee->text, "static") != 0)
        return true;
    PyObject *found;
    if (!resolve(owner, locals, callee, &found))
        return false;
    *is_static = found && found == kp_state_of((PyObject *)owner)->static_builtin;
    Py_XDECREF(found);
    return true;
}

PyObject *kp_snapshot(KpState *state, PyObject *object)
{
    KpType type = object ? kp_type_of_instance(state, object) : KP_VOID;
    if (!kp_is_compound(type) || kp_holds_arrays(type))
        return object;
    PyObject *copy = PyObject_CallMethod(object, "__copy__", NULL);
    Py_DECREF(object);
    return copy;
}

PyObject *kp_run_static(const KpStatic *expression, PyObject *names)
{
    /* Python imports through the running code's built-ins, as a @func that it calls may need to. */
    if (PyDict_SetItemString(names, "__builtins__", PyEval_GetBuiltins()) < 0)
        return NULL;
    return PyEval_EvalCode(expression->code, names, names);
}

/* Sorts the names that the expression reads into the node's items and the outer names. */
static bool sort_names(KpDecorated *owner, PyObject *locals, PyObject *names, KpNode *node)
{
    const KpStatic *expression = node->handle;
    KpNode *items = kp_keep_memory(owner, (size_t)PyTuple_Size(names) * sizeof(*items));
    if (!items)
        return false;
    uint32_t count = 0;
    for (Py_ssize_t index = 0; index < PyTuple_Size(names); index++) {
        PyObject *name = PyTuple_GetItem(names, index);
        if (PySet_Contains(locals, name) == 1) {
            KpNode *item = &items[count++];
            *item = *node;
            item->kind = KP_NODE_NAME;
            item->handle = NULL;
            if (!(item->text = kp_keep_text(owner, Py_NewRef(name))))
                return false;
        } else if (PyList_Append(expression->outer_names, name) < 0) {
            return false;
        }
    }
    node->items = (KpNodes){items, count};
    return true;
}

/* A failure waits, since the expression may lie in a branch that is never compiled. Its traceback
 * goes, or the kernel would keep every variable of the frames that decorated it. */
static bool hold_exception(KpDecorated *owner, KpStatic *expression)
{
    expression->exception = kp_keep(owner, kp_take_exception());
    return expression->exception && PyException_SetTraceback(expression->exception, Py_None) == 0;
}

static bool evaluate_if_bound(KpDecorated *owner, KpStatic *expression)
{
    PyObject *names = PyDict_New();
    bool done = names, bound = true;
    for (Py_ssize_t index = 0; done && bound && index < PyList_Size(expression->outer_names);
         index++) {
        PyObject *name = PyList_GetItem(expression->outer_names, index), *found = NULL;
        done = kp_find_name(owner, name, &found) &&
               (!found || PyDict_SetItem(names, name, found) == 0);
        bound = found;
        Py_XDECREF(found);
    }
    if (done && bound &&
        !(expression->result = kp_keep(owner, kp_snapshot(kp_state_of((PyObject *)owner),
                                                          kp_run_static(expression, names)))))
        done = hold_exception(owner, expression);
    Py_XDECREF(names);
    return done;
}

bool kp_read_static(KpDecorated *owner, PyObject *locals, PyObject *tree, KpNode *node)
{
    KpStatic *expression = node->handle = kp_keep_memory(owner, sizeof(*expression));
    if (!expression || !(expression->outer_names = kp_keep(owner, PyList_New(0))))
        return false;
    expression->owner = owner;
    PyObject *names; /* borrowed */
    PyObject *compiled = kp_keep(owner, kp_call_python("kernpkg._introspection", "compile_static",
                                                       "(OO)", owner->function, tree));
    if (!compiled)
        return hold_exception(owner, expression);
    return PyArg_ParseTuple(compiled, "OO", &expression->code, &names) &&
           sort_names(owner, locals, names, node) &&
           (node->items.count > 0 || evaluate_if_bound(owner, expression));
}
