/* The memory of CUDA arrays and pinned ones. Each function sets the `device` and `memory` of a
 * view, and returns the object that owns the block. Dropping that is safe on any thread, after fork
 * and at exit; the block itself lasts until the streams that used it are done. */
#ifndef KP_PYEXT_CUDA_MEMORY_H
#define KP_PYEXT_CUDA_MEMORY_H

#include "arrays/view.h"

/* On the stream's device, or with no stream pinned on the host. Sets `data` to the block's start.
 */
PyObject *kp_allocate_block(KpState *state, KpCudaStream *stream, int64_t size_bytes, KpView *view);
/* The same for a block that no user sees, which the body of a conditional may also have. */
PyObject *kp_allocate_scratch(KpState *state, KpCudaStream *stream, int64_t size_bytes,
                              KpView *view);
/* `_scratch(maker, *arguments, **keywords)`: the blocks that the call allocates are of that kind.
 */
PyObject *kp_call_for_scratch(PyObject *module, PyObject *arguments, PyObject *keywords);

/* For another library's memory at view->data, whose `holder` is kept alive and may be NULL. The
 * driver is asked which device has it; `device` may be NULL, or says which is expected. */
PyObject *kp_borrow_block(KpState *state, KpCudaDevice *device, PyObject *holder, const char *what,
                          KpView *view);
/* For any capsule: the holder that was given to that, borrowed, or else NULL. */
PyObject *kp_holder_of_block(PyObject *capsule);

#endif
