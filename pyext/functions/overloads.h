/* Functions that share a name. */
#ifndef KP_PYEXT_OVERLOADS_H
#define KP_PYEXT_OVERLOADS_H

#include "functions/function.h"

/* What the name of a newly decorated function should now stand for: that function or, if the name
 * already stood for functions with other signatures, a Function that has those as its overloads. */
PyObject *kp_join_overloads(KpState *state, KpFunction *function);
/* What stands for `newest` and for a list of others, each of which is a single function. */
PyObject *kp_make_overloads(KpDecorated *newest, PyObject *others);
/* Overload `index` of a function, from 0 to its `overload_count`. */
KpDecorated *kp_overload_at(KpDecorated *function, uint32_t index);

#endif
