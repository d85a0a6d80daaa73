/* Finding out whether memory has changed. */
#ifndef KP_PYEXT_COMPARE_H
#define KP_PYEXT_COMPARE_H

#include "arrays/array.h"

/* An int that depends on the elements' bytes in row-major order, and not on their layout. On CUDA
 * it waits for the current stream, but only the sum leaves the device. */
PyObject *kp_checksum(KpState *state, const KpArray *array);
/* Whether the array is known to hold what a contiguous copy does, as it never is on CUDA. */
bool kp_matches_copy(const KpArray *array, const KpArray *copy);
/* Whether all its bytes are zero; -1 after a failure. */
int kp_is_all_zeros(KpState *state, const KpArray *array);

#endif
