/* A decorated function's parameters and result. Names and positions come from its tree; annotations
 * and defaults come from the function, for which Python has evaluated them. */
#include "decorated.h"

#include "types.h"
#include "values.h"

static const char type_advice[] = "use a type such as float, int or kernpkg.array[float]";

/* Sets *annotation to a borrowed object, or to NULL when `key` has none. `at` is for errors. */
static bool read_annotation(KpDecorated *self, const char *key, const KpNode *at,
                            PyObject **annotation)
{
    PyObject *found =
        kp_call_python("kernpkg._introspection", "annotation", "(Os)", self->function, key);
    if (kp_keep(self, found)) {
        *annotation = found == Py_Ellipsis ? NULL : found;
        return true;
    }
    PyObject *cause = kp_take_exception();
    PyObject *summary = cause ? kp_summarize_exception(cause) : NULL;
    if (summary) {
        kp_raise_at(self, at, kp_kind_of_exception(cause), "this annotation raised %U", summary);
        kp_set_cause(cause);
    }
    Py_XDECREF(summary);
    Py_XDECREF(cause);
    return false;
}

static bool read_parameter(KpDecorated *self, PyObject *tree, PyObject *default_value,
                           KpParameter *parameter)
{
    KpState *state = kp_state_of((PyObject *)self);
    KpNode at = {0};
    PyObject *annotation;
    if (!kp_read_position(tree, &at) ||
        !(parameter->name = kp_keep_text(self, PyObject_GetAttrString(tree, "arg"))) ||
        !read_annotation(self, parameter->name, &at, &annotation))
        return false;
    if (!annotation)
        return kp_raise_at(self, &at, KP_ERROR_COMPILE, "parameter `%s` has no type annotation; %s",
                           parameter->name, type_advice);
    if (!(parameter->type = kp_type_from_python(state, annotation)))
        return kp_raise_at(self, &at, KP_ERROR_COMPILE_TYPE,
                           "parameter `%s` is annotated with %R, which kernels do not have; %s",
                           parameter->name, annotation, type_advice);
    if (!default_value)
        return true;
    KpValue *value = kp_keep_memory(self, sizeof(*value));
    parameter->default_value = value;
    return value && kp_keep(self, Py_NewRef(default_value)) &&
           kp_convert_object(state, &self->arena, default_value, value);
}

static bool names_types(const KpValue *value)
{
    if (value->kind != KP_VALUE_TUPLE)
        return value->kind == KP_VALUE_TYPE;
    for (uint32_t index = 0; index < value->count; index++)
        if (!names_types(&value->items[index]))
            return false;
    return true;
}

static bool read_result(KpDecorated *self, PyObject *tree)
{
    PyObject *returns = PyObject_GetAttrString(tree, "returns"), *annotation = NULL;
    KpNode at = {0};
    bool done = returns && kp_read_position(returns == Py_None ? tree : returns, &at) &&
                read_annotation(self, "return", &at, &annotation);
    Py_XDECREF(returns);
    if (!done || !annotation)
        return done;

    KpValue *result = kp_keep_memory(self, sizeof(*result));
    if (!result ||
        !kp_convert_object(kp_state_of((PyObject *)self), &self->arena, annotation, result))
        return false;
    if (result->kind != KP_VALUE_NONE && !names_types(result))
        return kp_raise_at(self, &at, KP_ERROR_COMPILE_TYPE,
                           "the result is annotated with %R, which kernels do not have; use a type "
                           "such as float, int or tuple[float, int], or leave it out",
                           annotation);
    self->definition.result = result;
    return true;
}

static bool refuse_variadic(KpDecorated *self, PyObject *tree, const char *field)
{
    PyObject *arguments = PyObject_GetAttrString(tree, "args");
    PyObject *parameter = arguments ? PyObject_GetAttrString(arguments, field) : NULL;
    bool absent = parameter == Py_None;
    KpNode at = {0};
    if (parameter && !absent && kp_read_position(parameter, &at))
        kp_raise_at(self, &at, KP_ERROR_COMPILE,
                    "* and ** parameters are not supported; name each parameter");
    Py_XDECREF(parameter);
    Py_XDECREF(arguments);
    return absent;
}

bool kp_read_parameters(KpDecorated *self, PyObject *tree)
{
    if (!refuse_variadic(self, tree, "vararg") || !refuse_variadic(self, tree, "kwarg"))
        return false;
    PyObject *rows =
        kp_call_python("kernpkg._introspection", "parameters", "(OO)", self->function, tree);
    if (!rows)
        return false;
    Py_ssize_t count = PyList_Size(rows);
    KpParameter *parameters = kp_keep_memory(self, (size_t)count * sizeof(*parameters));
    bool done = parameters;
    for (Py_ssize_t index = 0; done && index < count; index++) {
        PyObject *parameter, *default_value = NULL; /* borrowed */
        done = PyArg_ParseTuple(PyList_GetItem(rows, index), "O|O", &parameter, &default_value) &&
               read_parameter(self, parameter, default_value, &parameters[index]);
    }
    Py_DECREF(rows);
    self->definition.parameters = parameters;
    self->definition.parameter_count = (uint32_t)count;
    return done && read_result(self, tree);
}
