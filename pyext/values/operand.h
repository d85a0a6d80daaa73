/* What scalars and tensors share: operators that follow a kernel's rules. */
#ifndef KP_PYEXT_OPERAND_H
#define KP_PYEXT_OPERAND_H

#include "state.h"

#include "lang/syntax.h"

/* How a KpHostScalar and a KpTensor begin. */
typedef struct KpOperand {
    PyObject ob_base;
    KpType type;
} KpOperand;

bool kp_init_operands(PyObject *module, KpState *state);

/* For a class of scalars or tensors, even one that Python has derived; NULL for any other. */
KpState *kp_state_of_operands(PyTypeObject *class);

/* Gives a new, immutable class the attributes in a dict, which is stolen and may be NULL. */
bool kp_describe_class(PyTypeObject *class, PyObject *attributes);

/* At least one operand is ours. `right` is NULL for a unary operator. */
PyObject *kp_operate(KpOperator operation, PyObject *left, PyObject *right);

#endif
