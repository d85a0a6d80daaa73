/* The methods and slots of kernpkg.array that array.c only lists. */
#ifndef KP_PYEXT_ARRAY_METHODS_H
#define KP_PYEXT_ARRAY_METHODS_H

#include "arrays/array.h"

typedef PyObject *KpFastMethod(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                               PyObject *keywords);

/* array_views.c: other arrays over the same memory. */
PyObject *kp_array_subscript(PyObject *self, PyObject *subscript);
PyObject *kp_array_flatten(PyObject *self, PyObject *ignored);
KpFastMethod kp_array_reshape, kp_array_transpose, kp_array_reinterpret;

/* array_export.c: the elements as Python and NumPy see them. */
PyObject *kp_array_numpy(PyObject *self, PyObject *ignored);
PyObject *kp_array_list(PyObject *self, PyObject *ignored);
PyObject *kp_array_cptr(PyObject *self, PyObject *ignored);
PyObject *kp_array_str(PyObject *self);
PyObject *kp_array_array(PyObject *self, PyObject *arguments, PyObject *keywords);
PyObject *kp_array_interface(PyObject *self, void *closure);
PyObject *kp_array_cuda_interface(PyObject *self, void *closure);
int kp_array_get_buffer(PyObject *self, Py_buffer *buffer, int flags);

#endif
