/* NumPy's C API, through one table that module.c fills. */
#ifndef KP_PYEXT_NUMPY_API_H
#define KP_PYEXT_NUMPY_API_H

#include "state.h"

#define NPY_NO_DEPRECATED_API NPY_1_25_API_VERSION
#define NPY_TARGET_VERSION NPY_1_25_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL kp_numpy_api
#ifndef KP_DEFINE_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

_Static_assert(sizeof(npy_intp) == sizeof(int64_t), "shapes and strides are shared with NumPy");

#endif
