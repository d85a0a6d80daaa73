/* Arithmetic on whole gradients. No tape sees it. */
#ifndef KP_PYEXT_ACCUMULATE_H
#define KP_PYEXT_ACCUMULATE_H

#include "arrays/array.h"
#include "arrays/transfer.h"

/* Adds or subtracts the floats of `part`, which has the type, shape and device of `total`. */
bool kp_add_arrays(KpState *state, const KpView *total, const KpView *part, bool subtracts);
/* The adjoint of a copy: zeroes the range of `destination`, and adds what it held to that of
 * `source`, unless that is NULL. The range has its count. */
bool kp_copy_backward(KpState *state, const KpArray *destination, const KpArray *source,
                      KpCopyRange range);

/* The elements of a copy's side as one view. False, with nothing raised, if they make none. */
bool kp_view_of_range(const KpView *view, int64_t offset, int64_t count, KpView *part);

#endif
