/* What kernpkg._jax needs of the extension. */
#ifndef KP_PYEXT_XLA_H
#define KP_PYEXT_XLA_H

#include "state.h"

bool kp_init_xla_queries(PyObject *module, KpState *state);   /* what tracing asks of a kernel */
bool kp_init_xla_calls(PyObject *module, KpState *state);     /* making a KpXlaCall */
bool kp_init_xla_callbacks(PyObject *module, KpState *state); /* a frame, for a Python handler */

#endif
