#include "arrays/array_operators.h"

#include "algorithms/map.h"
#include "numpy_api.h"
#include "values/element.h"

static bool has_operators(PyObject *object)
{
    return PyType_GetSlot(Py_TYPE(object), Py_nb_add) == (void *)kp_array_add;
}

static bool is_numpys(PyObject *object)
{
    return PyArray_CheckExact(object) || PyArray_IsScalar(object, Number) ||
           PyArray_IsScalar(object, Bool);
}

static PyObject *apply(KpState *state, const char *builtin, PyObject *const *operands,
                       uint32_t count, PyObject *out)
{
    PyObject *function = kp_item_named(state->builtin_functions, builtin);
    return function ? kp_map(state, function, operands, count, (KpMapWish){.out = out}) : NULL;
}

/* Any other operand gets its turn. One of NumPy's comes back through kp_array_ufunc. */
static PyObject *operate(const char *builtin, PyObject *left, PyObject *right, PyObject *out)
{
    bool is_left = has_operators(left);
    KpState *state = kp_state_of(is_left ? left : right);
    PyObject *other = is_left ? right : left;
    bool is_number = (PyLong_Check(other) || PyFloat_Check(other)) && !is_numpys(other);
    if (!is_number && !has_operators(other) && !kp_type_of_instance(state, other))
        Py_RETURN_NOTIMPLEMENTED;
    return apply(state, builtin, (PyObject *[]){left, right}, 2, out);
}

static PyObject *update(const char *builtin, PyObject *self, PyObject *other)
{
    if (!is_numpys(other))
        return operate(builtin, self, other, self);
    PyObject *operand = kp_call_python("kernpkg._operators", "operand", "(OO)", other, self);
    PyObject *result = operand ? operate(builtin, self, operand, self) : NULL;
    Py_XDECREF(operand);
    return result;
}

#define X(slot, builtin)                                               \
    PyObject *kp_array_##slot(PyObject *left, PyObject *right)         \
    {                                                                  \
        return operate(builtin, left, right, NULL);                    \
    }                                                                  \
    PyObject *kp_array_inplace_##slot(PyObject *left, PyObject *right) \
    {                                                                  \
        return update(builtin, left, right);                           \
    }
KP_ARRAY_BINARY_OPERATORS(X)
#undef X

PyObject *kp_array_power(PyObject *left, PyObject *right, PyObject *modulus)
{
    return modulus == Py_None ? operate("pow", left, right, NULL) : Py_NewRef(Py_NotImplemented);
}

PyObject *kp_array_inplace_power(PyObject *left, PyObject *right, PyObject *modulus)
{
    return modulus == Py_None ? update("pow", left, right) : Py_NewRef(Py_NotImplemented);
}

PyObject *kp_array_negative(PyObject *self)
{
    return apply(kp_state_of(self), "neg", &self, 1, NULL);
}

PyObject *kp_array_positive(PyObject *self)
{
    return apply(kp_state_of(self), "pos", &self, 1, NULL);
}

PyObject *kp_array_ufunc(PyObject *Py_UNUSED(self), PyObject *arguments, PyObject *keywords)
{
    PyObject *function = kp_import_name("kernpkg._operators", "ufunc");
    PyObject *result = function ? PyObject_Call(function, arguments, keywords) : NULL;
    Py_XDECREF(function);
    return result;
}
