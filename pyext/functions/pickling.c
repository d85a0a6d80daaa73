#include "functions/pickling.h"

#include "errors.h"
#include "functions/host.h"
#include "functions/overloads.h"
#include "functions/static.h"
#include "kernels/build.h"
#include "kernels/kernel_module.h"
#include "values/annotation.h"
#include "values/types.h"
#include "values/values.h"

PyObject *kp_reduce(PyObject *self, PyObject *protocol)
{
    return kp_call_python("kernpkg._pickling", "reduce", protocol ? "(OO)" : "(O)", self, protocol);
}

PyObject *kp_copy_as_itself(PyObject *self, PyObject *Py_UNUSED(memo))
{
    return Py_NewRef(self);
}

/* Steals `key` and `value`, either of which may be NULL after a failure. */
static bool put(PyObject *dict, PyObject *key, PyObject *value)
{
    bool done = key && value && PyDict_SetItem(dict, key, value) == 0;
    Py_XDECREF(key);
    Py_XDECREF(value);
    return done;
}

static bool put_types(KpState *state, const KpDefinition *definition, PyObject *types)
{
    for (uint32_t index = 0; index < definition->parameter_count; index++) {
        const KpParameter *parameter = &definition->parameters[index];
        PyObject *type = parameter->is_reference ? kp_annotation_new(state, parameter->type, true)
                                                 : kp_type_to_python(state, parameter->type);
        if (!type || !put(types, PyUnicode_FromString(parameter->name), type))
            return false;
    }
    PyObject *result = definition->result ? kp_convert_value(state, definition->result) : NULL;
    return !definition->result || (result && put(types, PyUnicode_FromString("return"), result));
}

static bool put_statics(KpNodes nodes, PyObject *statics)
{
    for (uint32_t index = 0; index < nodes.count; index++) {
        const KpNode *node = &nodes.at[index];
        const KpStatic *expression = node->kind == KP_NODE_STATIC ? node->handle : NULL;
        if (expression && expression->result &&
            !put(statics, Py_BuildValue("II", node->end_line, node->end_column),
                 Py_NewRef(expression->result)))
            return false;
        const KpNodes parts[] = {{node->value, node->value != NULL},
                                 {node->target, node->target != NULL},
                                 {node->annotation, node->annotation != NULL},
                                 node->items,
                                 node->body,
                                 node->otherwise};
        for (size_t part = 0; part < KP_COUNT(parts); part++)
            if (!put_statics(parts[part], statics))
                return false;
    }
    return true;
}

static bool put_rules(const KpDefinition *definition, PyObject *rules)
{
    static const char *const names[KP_RULE_COUNT] = {
        [KP_RULE_GRADIENT] = "grad", [KP_RULE_REPLAY] = "replay", [KP_RULE_TANGENT] = "tangent"};
    for (int kind = 0; kind < KP_RULE_COUNT; kind++)
        if (definition->rules[kind] &&
            PyDict_SetItemString(rules, names[kind], definition->rules[kind]->handle) < 0)
            return false;
    return true;
}

static PyObject *dissect(PyObject *core, PyObject *object)
{
    KpState *state = PyModule_GetState(core);
    if (!Py_IS_TYPE(object, state->kernel_type) && !Py_IS_TYPE(object, state->function_type))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "%R is no kernel or function", object);
    const KpDecorated *self = (KpDecorated *)object;
    PyObject *parts = Py_BuildValue("{}{}{}");
    if (parts && !(put_types(state, &self->definition, PyTuple_GetItem(parts, 0)) &&
                   put_statics(self->definition.body, PyTuple_GetItem(parts, 1)) &&
                   put_rules(&self->definition, PyTuple_GetItem(parts, 2))))
        Py_CLEAR(parts);
    return parts;
}

static PyObject *answers_of(PyObject *core, PyObject *arguments)
{
    KpState *state = PyModule_GetState(core);
    KpKernel *kernel;
    if (!PyArg_ParseTuple(arguments, "O!", state->kernel_type, &kernel) ||
        !kp_refresh_kernel(state, kernel))
        return NULL;
    PyObject *answers = PyDict_Copy(kernel->answers), *question, *answer;
    PyObject *reads = answers ? PyDict_New() : NULL;
    for (Py_ssize_t at = 0; reads && PyDict_Next(answers, &at, &question, &answer);) {
        long kind = PyLong_AsLong(PyTuple_GetItem(question, 0));
        if ((kind != KP_ASK_NAME && kind != KP_ASK_ATTRIBUTE) || answer == state->unbound)
            continue;
        void *subject = PyLong_AsVoidPtr(PyTuple_GetItem(question, 1));
        if (kind == KP_ASK_NAME)
            subject = ((KpDecorated *)((KpDefinition *)subject)->handle)->function;
        PyObject *key =
            Py_BuildValue("NO", PyLong_FromVoidPtr(subject), PyTuple_GetItem(question, 2));
        if (!put(reads, key, Py_NewRef(answer)))
            Py_CLEAR(reads);
    }
    Py_XDECREF(answers);
    return reads;
}

static PyObject *overrides_of(PyObject *core, PyObject *arguments)
{
    KpState *state = PyModule_GetState(core);
    KpModule *module;
    return PyArg_ParseTuple(arguments, "O!", state->module_type, &module)
               ? PyDict_Copy(module->overrides)
               : NULL;
}

static PyObject *overloads_of(PyObject *core, PyObject *arguments)
{
    KpState *state = PyModule_GetState(core);
    KpDecorated *set;
    if (!PyArg_ParseTuple(arguments, "O!", state->function_type, &set))
        return NULL;
    uint32_t count = set->definition.overload_count;
    PyObject *all = PyTuple_New(count + 1);
    for (uint32_t index = 0; all && index <= count; index++)
        PyTuple_SetItem(all, index, Py_NewRef((PyObject *)kp_overload_at(set, index)));
    return all;
}

static PyObject *join_overloads(PyObject *core, PyObject *functions)
{
    KpState *state = PyModule_GetState(core);
    Py_ssize_t count = PyTuple_Size(functions);
    bool are_single = count > 1;
    for (Py_ssize_t index = 0; are_single && index < count; index++) {
        PyObject *each = PyTuple_GetItem(functions, index);
        are_single = Py_IS_TYPE(each, state->function_type) && !((KpDecorated *)each)->original;
    }
    if (!are_single)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "%R cannot be overloads", functions);
    PyObject *others = PySequence_List(functions), *set = NULL;
    if (others && PySequence_DelItem(others, count - 1) == 0 &&
        (set = kp_make_overloads((KpDecorated *)PyTuple_GetItem(functions, count - 1), others)))
        kp_module_add((KpDecorated *)set);
    Py_XDECREF(others);
    return set;
}

static PyMethodDef functions[] = {
    {"_dissect", dissect, METH_O,
     "_dissect(decorated, /)\n--\n\n"
     "Three dicts: the types of its parameters and of \"return\"; the values that static() gave\n"
     "at decoration, by the line and column where the call ends; and its rules."},
    {"_answers_of", answers_of, METH_VARARGS,
     "_answers_of(kernel, /)\n--\n\n"
     "What lowering has fixed, by the id() of a Python function and a name that it reads, or that\n"
     "of any other object and an attribute."},
    {"_overrides_of", overrides_of, METH_VARARGS,
     "_overrides_of(module, /)\n--\n\nA new dict of the options that are set in a Module."},
    {"_overloads_of", overloads_of, METH_VARARGS,
     "_overloads_of(function, /)\n--\n\nThe single functions that it stands for, the newest last."},
    {"_join_overloads", join_overloads, METH_VARARGS,
     "_join_overloads(*functions)\n--\n\nThe reverse of _overloads_of, for two or more."},
    {0},
};

bool kp_init_pickling(PyObject *module, KpState *Py_UNUSED(state))
{
    return PyModule_AddFunctions(module, functions) == 0;
}
