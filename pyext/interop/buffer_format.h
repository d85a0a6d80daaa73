/* Structs in the buffer protocol. NumPy's own format leaves out the padding at the end of a struct,
 * and then reads the members that follow a nested one from the wrong place. */
#ifndef KP_PYEXT_BUFFER_FORMAT_H
#define KP_PYEXT_BUFFER_FORMAT_H

#include "state.h"

/* PyObject_GetBuffer for NumPy's array or record of `unit`, a scalar or a struct. */
int kp_get_numpy_buffer(KpState *state, PyObject *exporter, KpType unit, Py_buffer *buffer,
                        int flags);

#endif
