#include "signature.h"

#include "errors.h"

typedef struct Binding {
    KpState *state;
    const KpSignature *signature;
    int parameter_count;
    PyObject **values;
} Binding;

static PyObject *name_at(const Binding *binding, int index)
{
    return binding->state->names[binding->signature->parameters[index]];
}

static bool begin(Binding *binding, Py_ssize_t positional_count)
{
    const KpSignature *signature = binding->signature;
    int count = 0;
    while (count < KP_MAX_SIGNATURE && signature->parameters[count] != KP_NAME_END)
        binding->values[count++] = NULL;
    binding->parameter_count = count;
    if (positional_count > count)
        return kp_raise(binding->state, KP_EXCEPTION_ARGUMENT,
                        "%s() takes at most %d argument%s, but got %zd", signature->function, count,
                        count == 1 ? "" : "s", positional_count);
    return true;
}

static int find_parameter(const Binding *binding, PyObject *keyword)
{
    for (int index = 0; index < binding->parameter_count; index++)
        if (name_at(binding, index) == keyword)
            return index;
    /* Only keywords built at run time are not interned. */
    for (int index = 0; index < binding->parameter_count; index++)
        if (PyUnicode_Check(keyword) && PyUnicode_Compare(name_at(binding, index), keyword) == 0)
            return index;
    return -1;
}

static bool bind_keyword(const Binding *binding, PyObject *keyword, PyObject *value)
{
    int index = find_parameter(binding, keyword);
    if (index < 0)
        return kp_raise(binding->state, KP_EXCEPTION_ARGUMENT, "%s() has no parameter `%S`",
                        binding->signature->function, keyword);
    if (binding->values[index])
        return kp_raise(binding->state, KP_EXCEPTION_ARGUMENT, "%s() got two values for `%S`",
                        binding->signature->function, keyword);
    binding->values[index] = value;
    return true;
}

static bool finish(const Binding *binding)
{
    for (int index = 0; index < binding->signature->required; index++)
        if (!binding->values[index])
            return kp_raise(binding->state, KP_EXCEPTION_ARGUMENT, "%s() needs the argument `%S`",
                            binding->signature->function, name_at(binding, index));
    return true;
}

bool kp_bind(KpState *state, const KpSignature *signature, PyObject *const *arguments,
             Py_ssize_t count, PyObject *keywords, PyObject **values)
{
    Binding binding = {.state = state, .signature = signature, .values = values};
    if (!begin(&binding, count))
        return false;
    for (Py_ssize_t index = 0; index < count; index++)
        values[index] = arguments[index];
    Py_ssize_t keyword_count = keywords ? Py_SIZE(keywords) : 0;
    for (Py_ssize_t index = 0; index < keyword_count; index++)
        if (!bind_keyword(&binding, PyTuple_GetItem(keywords, index), arguments[count + index]))
            return false;
    return finish(&binding);
}

bool kp_bind_tuple(KpState *state, const KpSignature *signature, PyObject *arguments,
                   PyObject *keywords, PyObject **values)
{
    Binding binding = {.state = state, .signature = signature, .values = values};
    Py_ssize_t count = PyTuple_Size(arguments), cursor = 0;
    if (!begin(&binding, count))
        return false;
    for (Py_ssize_t index = 0; index < count; index++)
        values[index] = PyTuple_GetItem(arguments, index);
    PyObject *keyword, *value;
    while (keywords && PyDict_Next(keywords, &cursor, &keyword, &value))
        if (!bind_keyword(&binding, keyword, value))
            return false;
    return finish(&binding);
}

bool kp_read_flag(PyObject *value, bool *flag)
{
    int truth = kp_given(value) ? PyObject_IsTrue(value) : *flag;
    *flag = truth > 0;
    return truth >= 0;
}

bool kp_read_integer(KpState *state, PyObject *value, const char *what, int64_t *integer)
{
    if (!kp_given(value))
        return true;
    int overflow = 0;
    long long result = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow)
        return kp_raise(state, KP_EXCEPTION_OVERFLOW, "%s does not fit in 64 bits", what);
    if (result == -1 && PyErr_Occurred()) {
        if (!PyErr_ExceptionMatches(PyExc_TypeError))
            return false;
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "%s must be an integer, not %s", what,
                        kp_type_name_of(value).text);
    }
    *integer = result;
    return true;
}
