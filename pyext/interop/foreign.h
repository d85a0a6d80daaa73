/* The memory of other libraries' arrays. `wanted` is the element that the caller would like, or
 * KP_VOID; only it can say which struct a record is. Messages begin with `what`. */
#ifndef KP_PYEXT_FOREIGN_H
#define KP_PYEXT_FOREIGN_H

#include "arrays/spread.h"

/* One of no dimensions has no axes. */
bool kp_spread_ndarray(KpState *state, PyObject *ndarray, KpType wanted, const char *what,
                       KpSpread *spread);

/* An ndarray over any buffer's memory. */
PyObject *kp_buffer_to_numpy(PyObject *object);

/* Whether an ndarray has the bfloat16 of the package ml_dtypes. */
bool kp_has_bfloat16(PyObject *ndarray);

/* Sets *value to a new reference, or to NULL if there is no such attribute. */
bool kp_optional_attribute(KpState *state, PyObject *object, KpName name, PyObject **value);
/* Clears the pending exception if it is of that class and the object has the attribute. */
bool kp_falls_back_to(KpState *state, PyObject *object, KpName name, PyObject *error_class);

#endif
