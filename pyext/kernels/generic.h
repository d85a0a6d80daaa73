/* Generic kernels. One is never lowered: it has an instance, an ordinary Kernel, for each list of
 * parameter types that it has been launched or overloaded with. */
#ifndef KP_PYEXT_GENERIC_H
#define KP_PYEXT_GENERIC_H

#include "kernels/kernel.h"

/* The instance for these arguments, one for each parameter. It is borrowed from `generic`. */
KpKernel *kp_instance_for(KpState *state, KpKernel *generic, PyObject *const *arguments);

/* Kernel.add_overload, Kernel.get_overload and Kernel.overloads. */
PyObject *kp_add_overload(PyObject *self, PyObject *given);
PyObject *kp_get_overload(PyObject *self, PyObject *given);
PyObject *kp_get_overloads(PyObject *self, void *unused);

#endif
