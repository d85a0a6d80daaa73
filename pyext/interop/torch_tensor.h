/* The memory of PyTorch's tensors. We link to nothing of PyTorch's, and never import it first.
 *
 * DLPack would keep only the tensor alive, whose storage can be replaced, resized or moved under
 * it. So a view's keeper is a lease, which holds the storage. Autograd must also hear of our
 * writes, or it would use saved values that have changed. */
#ifndef KP_PYEXT_TORCH_TENSOR_H
#define KP_PYEXT_TORCH_TENSOR_H

#include "arrays/spread.h"

bool kp_init_torch(PyObject *module, KpState *state);

/* These two raise nothing. */
bool kp_is_torch_tensor(KpState *state, PyObject *object);
bool kp_is_torch_memory(KpState *state, const KpView *view);
/* These two take a tensor. The device is borrowed. */
PyObject *kp_locate_torch_tensor(KpState *state, PyObject *tensor);
/* Returns what keeps the memory alive. */
PyObject *kp_spread_torch_tensor(KpState *state, PyObject *tensor, const char *what,
                                 KpSpread *spread);

/* The rest do nothing for other memory, and cost one test until a tensor has been seen. */

/* Call it on a keeper that will outlast the call that viewed the tensor. */
bool kp_secure_lease(KpState *state, PyObject *keeper);
/* Raises if the view is of CUDA memory that PyTorch has taken back, which we cannot prevent. */
bool kp_check_lease(KpState *state, const KpView *view);
/* Tells autograd that the view is about to be written. */
bool kp_note_torch_write(KpState *state, const KpView *view);
/* The same for each bucket of a fabric array. */
bool kp_note_torch_bucket_writes(KpState *state, const KpView *table);
/* Checks and notes for a replay, given a graph's dicts of what it keeps and of what it writes. */
bool kp_before_torch_replay(KpState *state, PyObject *kept, PyObject *written);

#endif
