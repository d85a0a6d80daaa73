/* DLPack, in both directions. */
#ifndef KP_PYEXT_DLPACK_H
#define KP_PYEXT_DLPACK_H

#include "arrays/array.h"
#include "arrays/spread.h"
#include "interop/dlpack_abi.h"

/* dlpack_import.c */

/* The CUDA device that DLPack numbers so, borrowed. */
PyObject *kp_dl_cuda_device(KpState *state, int32_t id);
/* Whether it has `__dlpack__`. Raises nothing. */
bool kp_has_dlpack(KpState *state, PyObject *object);
/* For an object that has; the device is borrowed. */
PyObject *kp_locate_dlpack(KpState *state, PyObject *object);
/* For such an object or a capsule, which is used up. Returns what keeps the memory alive. */
PyObject *kp_spread_dlpack(KpState *state, PyObject *source, const char *what, KpSpread *spread);
PyObject *kp_from_dlpack(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                         PyObject *keywords);

/* dlpack_export.c */

/* The array behind a KpDlLegacy or a KpDlVersioned, borrowed, if we made that; else NULL. */
KpArray *kp_exported_array(const void *managed, bool is_versioned);
PyObject *kp_to_dlpack(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                       PyObject *keywords);
PyObject *kp_array_dlpack(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                          PyObject *keywords);
PyObject *kp_array_dlpack_device(PyObject *self, PyObject *ignored);

#endif
