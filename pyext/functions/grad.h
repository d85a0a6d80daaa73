/* What grad(f) gives in Python: a function that kernels and Python can call. */
#ifndef KP_PYEXT_GRAD_H
#define KP_PYEXT_GRAD_H

#include "state.h"

typedef struct KpGrad {
    PyObject ob_base;
    PyObject *function; /* a Function or a built-in */
} KpGrad;

bool kp_init_grad(PyObject *module, KpState *state);
/* The call grad(func). */
PyObject *kp_make_grad(KpState *state, PyObject *arguments, PyObject *keywords);

#endif
