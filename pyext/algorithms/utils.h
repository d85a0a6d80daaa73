/* The sorts, the scan and the run-length encoder of kernpkg.utils. */
#ifndef KP_PYEXT_UTILS_H
#define KP_PYEXT_UTILS_H

#include "state.h"

bool kp_init_utils(PyObject *module, KpState *state);

#endif
