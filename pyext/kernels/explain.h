/* Kernel.explain, which kernpkg._explain words from the compiler's remarks. */
#ifndef KP_PYEXT_EXPLAIN_H
#define KP_PYEXT_EXPLAIN_H

#include "kernels/kernel.h"

PyObject *kp_explain_kernel(PyObject *self, PyObject *arguments, PyObject *keywords);

#endif
