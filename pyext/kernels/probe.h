/* Private ways into the compiler, for kernpkg's own tests. Nothing here runs a kernel. */
#ifndef KP_PYEXT_PROBE_H
#define KP_PYEXT_PROBE_H

#include "state.h"

/* Adds _run_passes and _rows_updated. */
bool kp_init_probes(PyObject *module, KpState *state);

/* Kernel._llvm and the other private methods. */
PyObject *kp_probe_llvm(PyObject *self, PyObject *arguments, PyObject *keywords);
PyObject *kp_probe_assembly(PyObject *self, PyObject *arguments, PyObject *keywords);
PyObject *kp_probe_cuda(PyObject *self, PyObject *arguments, PyObject *keywords);
PyObject *kp_probe_image(PyObject *self, PyObject *arguments, PyObject *keywords);
PyObject *kp_probe_plan(PyObject *self, PyObject *arguments, PyObject *keywords);

#endif
