/* Private ways into the compiler, for kernpkg's own tests. Nothing here runs a kernel. */
#ifndef KP_PYEXT_PROBE_H
#define KP_PYEXT_PROBE_H

#include "state.h"

/* Adds _run_passes. */
bool kp_init_probes(PyObject *module, KpState *state);

/* Kernel._llvm, Kernel._assembly and Kernel._plan. */
extern PyMethodDef kp_kernel_probes[];

#endif
