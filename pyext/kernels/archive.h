/* Between a Module's kernels and an ahead-of-time file. kernpkg._ahead_of_time chooses the files.
 */
#ifndef KP_PYEXT_ARCHIVE_H
#define KP_PYEXT_ARCHIVE_H

#include "state.h"

#if defined(__x86_64__)
#define KP_CPU_MACHINE "x86_64"
#else
#define KP_CPU_MACHINE "aarch64"
#endif
#define KP_CUDA_MACHINE "cuda"

bool kp_init_archive_saving(PyObject *module, KpState *state);
bool kp_init_archive_loading(PyObject *module, KpState *state);

#endif
