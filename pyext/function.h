/* kernpkg.Function, which @func makes: a KpDecorated and nothing more, since it is lowered anew
 * with each kernel that calls it. */
#ifndef KP_PYEXT_FUNCTION_H
#define KP_PYEXT_FUNCTION_H

#include "state.h"

bool kp_init_functions(PyObject *module, KpState *state);

#endif
