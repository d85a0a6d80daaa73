/* kernpkg.float32 and its kin: numbers on the host that follow a kernel's rules. */
#ifndef KP_PYEXT_SCALAR_H
#define KP_PYEXT_SCALAR_H

#include "values/operand.h"

typedef struct KpHostScalar {
    PyObject ob_base;
    KpType type;
    KpScalar value;
} KpHostScalar;

bool kp_init_scalars(PyObject *module, KpState *state);

/* An instance of state->scalar_types[type]. */
PyObject *kp_scalar_new(KpState *state, KpType type, KpScalar value);
/* A plain bool, int or float. */
PyObject *kp_scalar_to_python(KpType type, KpScalar value);
/* What indexing and built-ins give: a plain number for the types that `float`, `int` and `bool`
 * name, and else an instance, so that the value keeps its type when it goes back. */
PyObject *kp_component_to_python(KpState *state, KpType type, KpScalar value);
/* The class in ctypes that has the same bits; None for a wildcard. */
PyObject *kp_ctype_of(KpType type);
/* A number as a value of `type`, for an argument: a float is no integer, and an integer must be in
 * range. Messages begin with `what`, such as "parameter `n` of kernel `step`". */
bool kp_scalar_from_python(KpState *state, PyObject *object, KpType type, const char *what,
                           KpScalar *value);

/* Any number that is bound for `type`, not yet cast to it. */
bool kp_read_number(KpState *state, PyObject *object, KpType type, const char *what,
                    KpValue *value);

/* Returns 1 and fills `value`, without a handle, for a number: a LITERAL for an int or a float
 * (subclasses such as IntEnum and numpy.float64 too), a CONSTANT for a bool, our scalars and
 * NumPy's others. Returns 0 for anything else, and raises with -1 for an integer beyond 64 bits. */
int kp_value_from_python(KpState *state, PyObject *object, KpValue *value);
/* A LITERAL or a bool as a plain Python number; any other CONSTANT as one of our scalars. */
PyObject *kp_value_to_python(KpState *state, const KpValue *value);

#endif
