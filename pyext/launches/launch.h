/* kernpkg.launch, and the running of a kernel. */
#ifndef KP_PYEXT_LAUNCH_H
#define KP_PYEXT_LAUNCH_H

#include "launches/packing.h"

#include "runtime/cuda/launch.h"

/* Where and how a launch runs. It borrows both objects. */
typedef struct KpSite {
    PyObject *device;
    PyObject *stream;                  /* as bound, so it may be NULL or None */
    int64_t block_threads, max_blocks; /* one that is not above 0 leaves it to the option */
} KpSite;

bool kp_init_launch(PyObject *module, KpState *state);

/* A launch keeps its block of arguments on the stack, and a Python thread's may be too small for
 * that. Raises if so. The caller's own frame must not hold the block. */
bool kp_has_launch_room(KpState *state, const KpSite *site);

/* Compiles what is needed and, without the GIL, runs it or queues it. `extents` are not empty.
 * There is one argument for each leaf, and the caller holds them all, and the kernel, until
 * this returns. */
bool kp_run_kernel(KpState *state, KpKernel *kernel, const KpSite *site, const KpExtents *extents,
                   PyObject *const *arguments);

/* The blocks of a launch on CUDA. */
bool kp_choose_geometry(KpState *state, const KpKernel *kernel, const KpBuild *build,
                        const KpSite *site, KpCudaGeometry *geometry);

/* kernpkg.launch, from bound arguments. */
bool kp_launch(KpState *state, KpKernel *kernel, PyObject *dim, PyObject *inputs, PyObject *outputs,
               PyObject *device, PyObject *block_dim);

/* Raises unless `object` is a Kernel. */
bool kp_check_kernel(KpState *state, PyObject *object);
/* For Tape.record_launch: takes (kernel, dim, inputs, outputs, device, max_blocks, block_dim). */
PyObject *kp_record_without_running(KpState *state, PyObject *arguments);

#endif
