/* Version 3 of `__cuda_array_interface__`, in both directions. */
#ifndef KP_PYEXT_CUDA_INTERFACE_H
#define KP_PYEXT_CUDA_INTERFACE_H

#include "arrays/spread.h"

/* As in foreign.h. If the object has no such interface, these succeed and give NULL. */
bool kp_spread_cuda_interface(KpState *state, PyObject *object, KpType wanted, const char *what,
                              KpSpread *spread, PyObject **keeper);
bool kp_locate_cuda_interface(KpState *state, PyObject *object, PyObject **home);

/* kp_borrow_block, for a spread. */
PyObject *kp_borrow_spread(KpState *state, KpCudaDevice *device, PyObject *holder, const char *what,
                           KpSpread *spread);

/* A stream to name to another library must live as long as the array, and must cover all its
 * pending writes. So it is the default stream, borrowed, made to wait for the current one and for
 * the last writer. */
KpCudaStream *kp_gather_writes(const KpView *view, KpError *error);
/* The dict for a view of a device's memory. */
PyObject *kp_describe_cuda_view(KpState *state, const KpView *view);

#endif
