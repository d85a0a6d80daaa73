/* kernpkg.launch, and the running of a kernel. */
#ifndef KP_PYEXT_LAUNCH_H
#define KP_PYEXT_LAUNCH_H

#include "arguments.h"

bool kp_init_launch(PyObject *module, KpState *state);

/* Compiles what is needed and runs it without the GIL. `extents` are not empty. There is one
 * argument for each parameter, and the caller holds them all, and the kernel, until this returns.
 */
bool kp_run_kernel(KpState *state, KpKernel *kernel, const KpExtents *extents,
                   PyObject *const *arguments);

/* Raises if an `adjoint` argument is true. */
bool kp_check_adjoint(KpState *state, PyObject *adjoint);

#endif
