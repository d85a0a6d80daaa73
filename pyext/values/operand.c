#include "values/operand.h"

#include "functions/request.h"

PyObject *kp_operate(KpOperator operation, PyObject *left, PyObject *right)
{
    KpState *state = kp_state_of_operands(Py_TYPE(left));
    if (!state && right)
        state = kp_state_of_operands(Py_TYPE(right));
    return kp_request_operator(state, operation, left, right);
}

/*    slot  operator */
#define BINARY_SLOTS(X)           \
    X(nb_add, ADD)                \
    X(nb_subtract, SUB)           \
    X(nb_multiply, MUL)           \
    X(nb_matrix_multiply, MATMUL) \
    X(nb_true_divide, DIV)        \
    X(nb_floor_divide, FLOOR_DIV) \
    X(nb_remainder, MOD)          \
    X(nb_lshift, SHIFT_LEFT)      \
    X(nb_rshift, SHIFT_RIGHT)     \
    X(nb_and, BIT_AND)            \
    X(nb_or, BIT_OR)              \
    X(nb_xor, BIT_XOR)
#define UNARY_SLOTS(X)       \
    X(nb_positive, POSITIVE) \
    X(nb_negative, NEGATIVE) \
    X(nb_invert, INVERT)

#define X(slot, operation)                                           \
    static PyObject *operand_##slot(PyObject *left, PyObject *right) \
    {                                                                \
        return kp_operate(KP_OPERATOR_##operation, left, right);     \
    }
BINARY_SLOTS(X)
#undef X
#define X(slot, operation)                                      \
    static PyObject *operand_##slot(PyObject *self)             \
    {                                                           \
        return kp_operate(KP_OPERATOR_##operation, self, NULL); \
    }
UNARY_SLOTS(X)
#undef X

static PyObject *operand_power(PyObject *left, PyObject *right, PyObject *modulus)
{
    if (modulus != Py_None)
        Py_RETURN_NOTIMPLEMENTED;
    return kp_operate(KP_OPERATOR_POW, left, right);
}

KpState *kp_state_of_operands(PyTypeObject *class)
{
    PyTypeObject *base;
    while ((base = PyType_GetSlot(class, Py_tp_base)) && base != &PyBaseObject_Type)
        class = base;
    return PyType_GetSlot(class, Py_nb_add) == (void *)operand_nb_add ? PyType_GetModuleState(class)
                                                                      : NULL;
}

bool kp_describe_class(PyTypeObject *class, PyObject *attributes)
{
    PyObject *own = attributes ? PyObject_GenericGetDict((PyObject *)class, NULL) : NULL;
    bool ok = own && PyDict_Update(own, attributes) == 0;
    PyType_Modified(class);
    Py_XDECREF(own);
    Py_XDECREF(attributes);
    return ok;
}

static PyType_Slot operand_slots[] = {
    {Py_tp_doc, "The base of scalars, vectors, matrices, quaternions and transforms."},
    {Py_nb_power, operand_power},
#define X(slot, operation) {Py_##slot, operand_##slot},
    BINARY_SLOTS(X) UNARY_SLOTS(X)
#undef X
        {0},
};

static PyType_Spec operand_spec = {
    .name = "kernpkg._core.Operand",
    .basicsize = sizeof(KpOperand),
    .flags = Py_TPFLAGS_BASETYPE | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = operand_slots,
};

bool kp_init_operands(PyObject *module, KpState *state)
{
    return (state->operand_base = kp_add_type(module, &operand_spec, NULL));
}
