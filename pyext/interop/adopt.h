/* Another library's array as one of ours. */
#ifndef KP_PYEXT_ADOPT_H
#define KP_PYEXT_ADOPT_H

#include "arrays/array.h"

/* A new reference to a plain array over the same memory. `element` and `what` are as for
 * kp_view_as. */
KpArray *kp_as_array(KpState *state, PyObject *object, KpType element, const char *what);
/* The same for what a launch takes: None stays, and a view that is staged is of a copy. */
PyObject *kp_adopt_array(KpState *state, PyObject *object, KpType element, const char *what);

bool kp_init_adoption(PyObject *module, KpState *state);

#endif
