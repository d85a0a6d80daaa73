/* Version 3 of `__cuda_array_interface__`, in both directions. */
#ifndef KP_PYEXT_CUDA_INTERFACE_H
#define KP_PYEXT_CUDA_INTERFACE_H

#include "view.h"

/* As kp_view_from_python. If the object has no such interface, this succeeds with *keeper NULL and
 * `view` as it was. */
bool kp_view_cuda_interface(KpState *state, PyObject *object, const char *what, KpView *view,
                            PyObject **keeper);

/* The dict for a view of a device's memory. */
PyObject *kp_describe_cuda_view(KpState *state, const KpView *view);

#endif
