/* The private methods of a Kernel on which kernpkg._modules builds load_module and its kin. */
#ifndef KP_PYEXT_LOADING_H
#define KP_PYEXT_LOADING_H

#include "state.h"

PyObject *kp_load_kernel(PyObject *self, PyObject *name);
PyObject *kp_kernel_facts(PyObject *self, PyObject *unused);

#endif
