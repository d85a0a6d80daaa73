/* Whether a kernel that was lowered earlier is what lowering it now would give. A launch never
 * asks, as a kernel reads its globals once; map() asks on every call. */
#ifndef KP_PYEXT_FRESHNESS_H
#define KP_PYEXT_FRESHNESS_H

#include "kernels/kernel.h"

/* Each takes the Function that the kernel calls in place of a plain Python one, or else NULL. */

/* Bytes that identify all that the kernel has read. They are valid while it keeps its `answers`. */
PyObject *kp_fingerprint(const KpKernel *kernel, const KpDecorated *adopted);
/* 1 if reading it all again gives that fingerprint, 0 if not, -1 on failure. `function` has the
 * code of `adopted`, and its closure, globals and defaults are read in their place. Runs the user's
 * code.
 */
int kp_is_fresh(const KpKernel *kernel, const KpDecorated *adopted, PyObject *function,
                PyObject *fingerprint);

#endif
