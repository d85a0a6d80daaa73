/* The options that change what launch() takes and gives. */
#ifndef KP_PYEXT_LAUNCH_OPTIONS_H
#define KP_PYEXT_LAUNCH_OPTIONS_H

#include "kernels/kernel.h"

/* Raises if `no_numpy` forbids this argument for parameter `index`. */
bool kp_check_no_numpy(KpState *state, const KpKernel *kernel, uint32_t index, PyObject *argument);
/* The same for all of a launch's. `inputs` and `outputs` are as bound. */
bool kp_check_launch_for_numpy(KpState *state, const KpKernel *kernel, PyObject *inputs,
                               PyObject *outputs);

/* For `return_dict`: the arguments that the kernel writes, by the names of their parameters. */
PyObject *kp_written_arguments(KpState *state, KpKernel *kernel, PyObject *inputs,
                               PyObject *outputs);

#endif
