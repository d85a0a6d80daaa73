/* The arithmetic operators of arrays, each of which is a map() of a built-in. */
#ifndef KP_PYEXT_ARRAY_OPERATORS_H
#define KP_PYEXT_ARRAY_OPERATORS_H

#include "state.h"

/*    Python's slot  our built-in */
#define KP_ARRAY_BINARY_OPERATORS(X) \
    X(add, "add")                    \
    X(subtract, "sub")               \
    X(multiply, "mul")               \
    X(true_divide, "div")            \
    X(floor_divide, "floordiv")      \
    X(remainder, "mod")

#define X(slot, builtin)                                        \
    PyObject *kp_array_##slot(PyObject *left, PyObject *right); \
    PyObject *kp_array_inplace_##slot(PyObject *left, PyObject *right);
KP_ARRAY_BINARY_OPERATORS(X)
#undef X
PyObject *kp_array_power(PyObject *left, PyObject *right, PyObject *modulus);
PyObject *kp_array_inplace_power(PyObject *left, PyObject *right, PyObject *modulus);
PyObject *kp_array_negative(PyObject *self);
PyObject *kp_array_positive(PyObject *self);
PyObject *kp_array_ufunc(PyObject *self, PyObject *arguments, PyObject *keywords);

/* Rows of a type's slots, and of its methods. */
/* clang-format off */
#define KP_ARRAY_BINARY_SLOTS(slot, builtin) \
    {Py_nb_##slot, kp_array_##slot}, {Py_nb_inplace_##slot, kp_array_inplace_##slot},
#define KP_ARRAY_OPERATOR_SLOTS                                                      \
    KP_ARRAY_BINARY_OPERATORS(KP_ARRAY_BINARY_SLOTS) KP_ARRAY_BINARY_SLOTS(power, ) \
    {Py_nb_negative, kp_array_negative}, {Py_nb_positive, kp_array_positive}
#define KP_ARRAY_UFUNC_METHOD \
    {"__array_ufunc__", KP_METHOD(kp_array_ufunc), METH_VARARGS | METH_KEYWORDS, NULL}
/* clang-format on */

#endif
