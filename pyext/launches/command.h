/* kernpkg.Launch: a launch that has been recorded, to be changed and run again. */
#ifndef KP_PYEXT_COMMAND_H
#define KP_PYEXT_COMMAND_H

#include "launches/launch.h"

bool kp_init_commands(PyObject *module, KpState *state);

/* There is one argument for each parameter, and `device` is as bound. Raises what launching with
 * them would. As in Warp, the site's stream is not recorded. `adjoints` is NULL unless it is the
 * adjoint that is to run. */
PyObject *kp_record_launch(KpState *state, KpKernel *kernel, PyObject *device, const KpSite *site,
                           const KpExtents *extents, KpReferences *arguments,
                           const KpReferences *adjoints);

#endif
