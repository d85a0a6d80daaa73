/* The built-in functions of the kernel language, as Python objects. */
#ifndef KP_PYEXT_BUILTIN_H
#define KP_PYEXT_BUILTIN_H

#include "state.h"

/* Adds `builtin_functions`, a dict of those that the package exports. */
bool kp_init_builtins(PyObject *module, KpState *state);

/* The built-in that an object means in a kernel, be it ours, Python's or the math module's. NULL,
 * with nothing raised, for the rest. */
const struct KpBuiltin *kp_builtin_from_python(KpState *state, PyObject *object);

#endif
