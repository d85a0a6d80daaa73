/* A decorated function's parameters and result. Names and positions come from its tree; annotations
 * and defaults come from the function, for which Python has evaluated them. */
#include "functions/decorated.h"

#include "later.h"
#include "values/types.h"
#include "values/values.h"

static const char type_advice[] = "use a type such as float, int or kernpkg.array[float]";

typedef struct Annotation {
    PyObject *object; /* borrowed; NULL when there is none */
    KpNode at;
} Annotation;

static bool read_annotation(KpDecorated *self, const char *key, Annotation *annotation)
{
    PyObject *found = kp_as_meant_in(
        self, kp_call_python("kernpkg._introspection", "annotation", "(Os)", self->function, key));
    if (kp_keep(self, found)) {
        annotation->object = found == Py_Ellipsis ? NULL : found;
        return true;
    }
    PyObject *cause = kp_take_exception();
    PyObject *summary = cause ? kp_summarize_exception(cause) : NULL;
    if (summary) {
        kp_raise_at(self, &annotation->at, kp_kind_of_exception(cause), "this annotation raised %U",
                    summary);
        kp_set_cause(cause);
    }
    Py_XDECREF(summary);
    Py_XDECREF(cause);
    return false;
}

/* To mention a missing feature is harmless. *type becomes one that no value has, or stays as it is
 * if the annotation is something else. */
static bool read_missing(KpDecorated *self, const Annotation *annotation, KpType *type,
                         const KpNode **refusal)
{
    KpMissing missing;
    if (!kp_find_missing(annotation->object, &missing))
        return false;
    if (!missing.message)
        return true;
    KpNode *node = kp_keep_memory(self, sizeof(*node));
    if (!node)
        return false;
    *node = annotation->at;
    node->kind = KP_NODE_UNSUPPORTED;
    node->text = missing.message;
    *refusal = node;
    return (*type = kp_struct_type(missing.name, NULL, 0)) || PyErr_NoMemory();
}

static bool read_parameter(KpDecorated *self, PyObject *tree, PyObject *default_value,
                           KpParameter *parameter, const KpNode **refusal)
{
    KpState *state = kp_state_of((PyObject *)self);
    Annotation annotation = {0};
    if (!kp_read_position(tree, &annotation.at) ||
        !(parameter->name = kp_keep_text(self, PyObject_GetAttrString(tree, "arg"))) ||
        !read_annotation(self, parameter->name, &annotation))
        return false;
    if (!annotation.object)
        return kp_raise_at(self, &annotation.at, KP_ERROR_COMPILE,
                           "parameter `%s` has no type annotation; %s", parameter->name,
                           type_advice);
    KpType referred = kp_referred_type(state, annotation.object);
    parameter->is_reference = referred != KP_VOID;
    parameter->type = referred ? referred : kp_type_from_python(state, annotation.object);
    if (!parameter->type && !read_missing(self, &annotation, &parameter->type, refusal))
        return false;
    if (!parameter->type)
        return kp_raise_at(self, &annotation.at, KP_ERROR_COMPILE_TYPE,
                           "parameter `%s` is annotated with %R, which kernels do not have; %s",
                           parameter->name, annotation.object, type_advice);
    const char *kind = parameter->is_reference                        ? "a ref[]"
                       : parameter->type == KP_WILD_FUNCTION          ? "a Function"
                       : kp_kind_of(parameter->type) == KP_KIND_TUPLE ? "a tuple"
                                                                      : NULL;
    if (kind && Py_IS_TYPE((PyObject *)self, state->kernel_type))
        return kp_raise_at(self, &annotation.at, KP_ERROR_COMPILE_TYPE,
                           "parameter `%s` is %s, which a @func can take but a kernel cannot",
                           parameter->name, kind);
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

static bool read_result(KpDecorated *self, PyObject *tree, const KpNode **refusal)
{
    KpState *state = kp_state_of((PyObject *)self);
    PyObject *returns = PyObject_GetAttrString(tree, "returns");
    Annotation annotation = {0};
    KpType missing = KP_VOID;
    bool done = returns && kp_read_position(returns == Py_None ? tree : returns, &annotation.at) &&
                read_annotation(self, "return", &annotation) &&
                (!annotation.object || read_missing(self, &annotation, &missing, refusal));
    Py_XDECREF(returns);
    if (!done || !annotation.object || missing)
        return done;
    if (kp_referred_type(state, annotation.object))
        return kp_raise_at(self, &annotation.at, KP_ERROR_COMPILE_TYPE,
                           "only a parameter can be a ref[]; a result is always a value");

    KpValue *result = kp_keep_memory(self, sizeof(*result));
    if (!result || !kp_convert_object(state, &self->arena, annotation.object, result))
        return false;
    if (result->kind != KP_VALUE_NONE && !names_types(result))
        return kp_raise_at(self, &annotation.at, KP_ERROR_COMPILE_TYPE,
                           "the result is annotated with %R, which kernels do not have; use a type "
                           "such as float, int or tuple[float, int], or leave it out",
                           annotation.object);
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

bool kp_read_parameters(KpDecorated *self, PyObject *tree, const KpNode **refusal)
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
               read_parameter(self, parameter, default_value, &parameters[index], refusal);
    }
    Py_DECREF(rows);
    self->definition.parameters = parameters;
    self->definition.parameter_count = (uint32_t)count;
    return done && read_result(self, tree, refusal);
}
