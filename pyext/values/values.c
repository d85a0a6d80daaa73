#include "values/values.h"

#include "numpy_api.h"

#include "arrays/array.h"
#include "errors.h"
#include "functions/builtin.h"
#include "functions/decorated.h"
#include "functions/grad.h"
#include "values/element.h"
#include "values/scalar.h"
#include "values/types.h"

#include "lang/lang.h"

#include <string.h>

static const char *describe_known(KpState *state, PyObject *object)
{
    if (PyArray_Check(object))
        return "a NumPy array";
    if (kp_is_array(state, object))
        return "an array";
    if (kp_kind_of(kp_type_of_instance(state, object)) == KP_KIND_STRUCT)
        return "a struct that holds arrays";
    if (PyModule_Check(object))
        return "a module";
    if (Py_IS_TYPE(object, state->kernel_type))
        return "a kernel";
    if (Py_IS_TYPE(object, state->python_function_type))
        return "a plain Python function (decorate it with @kernpkg.func)";
    if (PyLong_Check(object))
        return "an integer that does not fit in 64 bits";
    if (PyUnicode_Check(object))
        return "a string that holds NUL or a surrogate";
    if (PyTuple_Check(object))
        return "a tuple that is nested too deeply";
    if (PyList_Check(object))
        return "a list";
    if (PyDict_Check(object))
        return "a dict";
    if (PyObject_CheckBuffer(object) && !PyBytes_Check(object) &&
        !PyArray_IsScalar(object, Generic))
        return "an array-like buffer";
    return NULL;
}

/* The built-in that does for a number what NumPy's function does for each element, or NULL. */
static const char *counterpart_of(PyObject *numpy_name)
{
    static const char *const renamed[][2] = {
        {"absolute", "abs"},  {"arccos", "acos"}, {"arcsin", "asin"}, {"arctan", "atan"},
        {"arctan2", "atan2"}, {"clip", "clamp"},  {"maximum", "max"}, {"minimum", "min"},
        {"power", "pow"},     {"round", "rint"},
    };
    for (size_t k = 0; k < sizeof(renamed) / sizeof(*renamed); k++)
        if (PyUnicode_CompareWithASCIIString(numpy_name, renamed[k][0]) == 0)
            return renamed[k][1];
    const KpBuiltin *builtin;
    for (size_t k = 0; (builtin = kp_builtin_at(k)); k++)
        if (builtin->homes & KP_HOME_KERNPKG &&
            PyUnicode_CompareWithASCIIString(numpy_name, builtin->name) == 0)
            return builtin->name;
    return NULL;
}

/* A class, or a function that is written in C or that NumPy has wrapped, is described by its name.
 */
static PyObject *describe_other(PyObject *object)
{
    KpTypeName type = kp_type_name_of(object);
    bool is_numpy =
        strcmp(type.text, "ufunc") == 0 || strcmp(type.text, "_ArrayFunctionDispatcher") == 0;
    if (!is_numpy && !PyCFunction_Check(object) && !PyType_Check(object))
        return PyUnicode_FromFormat("an object of type %s", type.text);
    PyObject *name = PyObject_GetAttrString(object, "__name__"), *text;
    if (!name)
        return NULL;
    const char *ours = is_numpy && PyUnicode_Check(name) ? counterpart_of(name) : NULL;
    if (ours)
        text = PyUnicode_FromFormat("the NumPy function %S (kernels have kernpkg.%s)", name, ours);
    else if (PyType_Check(object))
        text = PyUnicode_FromFormat("the class %S", name);
    else
        text = PyUnicode_FromFormat("the %s function %S (kernels do not have it)",
                                    is_numpy ? "NumPy" : "Python", name);
    Py_DECREF(name);
    return text;
}

static bool describe(KpState *state, KpArena *arena, PyObject *object, KpValue *value)
{
    value->kind = KP_VALUE_OBJECT;
    if ((value->text = describe_known(state, object)))
        return true;
    PyObject *description = describe_other(object);
    Py_ssize_t length;
    const char *text = description ? PyUnicode_AsUTF8AndSize(description, &length) : NULL;
    char *copy = text ? kp_arena_try_alloc(arena, (size_t)length + 1) : NULL;
    if (copy)
        value->text = memcpy(copy, text, (size_t)length + 1);
    else if (text)
        PyErr_NoMemory();
    Py_XDECREF(description);
    return copy;
}

/* NULL, with nothing raised, when a C string cannot hold the text. */
static const char *text_of(PyObject *string)
{
    Py_ssize_t length;
    const char *text = PyUnicode_AsUTF8AndSize(string, &length);
    if (!text)
        PyErr_Clear();
    return text && strlen(text) == (size_t)length ? text : NULL;
}

/* A kernel must not hold on to an array's address. */
static bool is_constant_type(KpType type)
{
    return type != KP_VOID && !kp_holds_arrays(type);
}

bool kp_convert_element(KpState *state, KpArena *arena, PyObject *object, KpType type,
                        PyObject *arrays, KpValue *value)
{
    void *bytes = kp_arena_try_alloc(arena, kp_bytes_of(type));
    if (!bytes)
        return PyErr_NoMemory();
    *value = (KpValue){KP_VALUE_CONSTANT, type, .bytes = bytes, .handle = object};
    return kp_element_from_python(state, object, type, "the value", bytes, arrays);
}

static bool convert(KpState *state, KpArena *arena, PyObject *object, unsigned depth,
                    KpValue *value);

static bool convert_grad(KpState *state, KpArena *arena, PyObject *grad, KpValue *value)
{
    KpValue *function = kp_arena_try_alloc(arena, sizeof(*function));
    if (!function)
        return PyErr_NoMemory();
    *value = (KpValue){KP_VALUE_GRADIENT, .count = 1, .items = function, .handle = grad};
    return convert(state, arena, ((KpGrad *)grad)->function, 0, function);
}

static bool convert_tuple(KpState *state, KpArena *arena, PyObject *tuple, unsigned depth,
                          KpValue *value)
{
    uint32_t count = (uint32_t)PyTuple_Size(tuple);
    if (arena->size_bytes + count * sizeof(KpValue) > KP_MAX_ARENA_BYTES)
        return kp_raise(state, KP_EXCEPTION_COMPILE,
                        "tuples take over %d MiB of memory here; pass an array instead",
                        KP_MAX_ARENA_BYTES >> 20);
    KpValue *items = kp_arena_try_alloc(arena, count * sizeof(*items));
    if (!items)
        return PyErr_NoMemory();
    *value = (KpValue){KP_VALUE_TUPLE, .count = count, .items = items, .handle = tuple};
    for (uint32_t index = 0; index < count; index++)
        if (!convert(state, arena, PyTuple_GetItem(tuple, index), depth + 1, &items[index]))
            return false;
    return true;
}

static bool convert(KpState *state, KpArena *arena, PyObject *object, unsigned depth,
                    KpValue *value)
{
    int is_number = kp_value_from_python(state, object, value);
    if (is_number > 0) {
        value->handle = object;
        return true;
    }
    if (is_number < 0) {
        if (!PyErr_ExceptionMatches(PyExc_OverflowError))
            return false;
        PyErr_Clear();
    }
    *value = (KpValue){.handle = object};
    if (object == Py_None)
        value->kind = KP_VALUE_NONE;
    else if (PyUnicode_Check(object) && (value->text = text_of(object)))
        value->kind = KP_VALUE_STRING;
    else if (PyTuple_Check(object) && depth < KP_MAX_COMPOUND_DEPTH)
        return convert_tuple(state, arena, object, depth, value);
    else if (is_constant_type(kp_type_of_instance(state, object)))
        return kp_convert_element(state, arena, object, kp_type_of_instance(state, object), NULL,
                                  value);
    else if (!kp_is_integer_enum(state, object) && /* whose members are its attributes */
             (value->type = kp_type_from_python(state, object)))
        value->kind = KP_VALUE_TYPE;
    else if ((value->builtin = kp_builtin_from_python(state, object)))
        value->kind = KP_VALUE_BUILTIN;
    else if (Py_IS_TYPE(object, state->function_type))
        *value = (KpValue){KP_VALUE_FUNCTION, .definition = &((KpDecorated *)object)->definition,
                           .handle = object};
    else if (Py_IS_TYPE(object, state->grad_type))
        return convert_grad(state, arena, object, value);
    else
        return describe(state, arena, object, value);
    return true;
}

bool kp_convert_object(KpState *state, KpArena *arena, PyObject *object, KpValue *value)
{
    return convert(state, arena, object, 0, value);
}

static PyObject *convert_items(KpState *state, const KpValue *value)
{
    PyObject *tuple = PyTuple_New(value->count);
    for (uint32_t index = 0; tuple && index < value->count; index++) {
        PyObject *item = kp_convert_value(state, &value->items[index]);
        if (!item || PyTuple_SetItem(tuple, index, item) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *kp_convert_value(KpState *state, const KpValue *value)
{
    switch (value->kind) {
    case KP_VALUE_NONE:
        return Py_NewRef(Py_None);
    case KP_VALUE_LITERAL:
    case KP_VALUE_CONSTANT:
        if (!kp_is_scalar(value->type))
            return kp_element_to_python(state, value->type, value->bytes, NULL);
        /* Plain numbers index, format and compute as Python's do. But a plain float would come
         * back as a `float`, so the other of float32 and float64 keeps its type. */
        return value->type == (state->has_wide_floats ? KP_F32 : KP_F64)
                   ? kp_value_to_python(state, value)
                   : kp_scalar_to_python(value->type, value->scalar);
    case KP_VALUE_STRING:
        return PyUnicode_FromString(value->text);
    case KP_VALUE_TUPLE:
        return value->handle ? Py_NewRef(value->handle) : convert_items(state, value);
    case KP_VALUE_TYPE:
        return value->handle ? Py_NewRef(value->handle) : kp_type_to_python(state, value->type);
    default:
        if (value->handle)
            return Py_NewRef(value->handle);
        return kp_raise(state, KP_EXCEPTION_INTERNAL, "a value has no Python object");
    }
}

bool kp_may_hold_back(void)
{
    return PyErr_ExceptionMatches(PyExc_Exception) && !PyErr_ExceptionMatches(PyExc_MemoryError);
}

PyObject *kp_take_exception(void)
{
    return kp_may_hold_back() ? kp_fetch_exception() : NULL;
}

PyObject *kp_summarize_exception(PyObject *exception)
{
    return PyUnicode_FromFormat("%s: %S", kp_type_name_of(exception).text, exception);
}

KpErrorKind kp_kind_of_exception(PyObject *exception)
{
    if (PyErr_GivenExceptionMatches(exception, PyExc_NameError))
        return KP_ERROR_COMPILE_NAME;
    if (PyErr_GivenExceptionMatches(exception, PyExc_AttributeError))
        return KP_ERROR_COMPILE_ATTRIBUTE;
    return KP_ERROR_COMPILE;
}

void kp_set_cause(PyObject *cause)
{
    PyObject *exception = kp_fetch_exception();
    PyException_SetCause(exception, Py_NewRef(cause));
    PyErr_Restore(Py_NewRef((PyObject *)Py_TYPE(exception)), exception,
                  PyException_GetTraceback(exception));
}
