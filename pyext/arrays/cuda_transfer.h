/* Fills and copies that touch a CUDA device, once transfer.c has checked them. */
#ifndef KP_PYEXT_CUDA_TRANSFER_H
#define KP_PYEXT_CUDA_TRANSFER_H

#include "arrays/transfer.h"
#include "settings.h"
#include "unlocked.h"

#include "runtime/cuda/copy.h"

/* It borrows `call`, and the settings' strings. */
KpCudaTransfer kp_cuda_transfer(const KpSettings *settings, KpCudaStream *stream, KpUnlocked *call);

/* `element` is stored as in an array. */
bool kp_fill_on_cuda(KpState *state, const KpView *destination, const void *element,
                     KpCudaStream *stream);
/* The range is in bounds and not empty. A side on the host is contiguous. */
bool kp_copy_on_cuda(KpState *state, const KpView *destination, const KpView *source,
                     KpCopyRange range, KpCudaStream *stream);

#endif
