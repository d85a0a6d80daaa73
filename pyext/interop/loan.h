/* Arrays over memory that another library lends for one call, and cannot be made to keep. The loan
 * is their owner. It lists them and their views, and empties them when it ends, so that one which
 * the user has kept fails a bounds check instead of touching that memory. An array of structs
 * still has the address, so a launch refuses one that holds such an array. */
#ifndef KP_PYEXT_LOAN_H
#define KP_PYEXT_LOAN_H

#include "arrays/array.h"

bool kp_init_loans(PyObject *module, KpState *state);

/* The loan that an array's memory comes from, borrowed; or NULL. Whatever keeps the memory's
 * address also keeps this, so that the lender can tell. */
PyObject *kp_loan_behind(KpState *state, PyObject *owner);
/* Lists a new array in the loan that its memory comes from, if there is one. */
bool kp_join_loan(KpState *state, KpArray *array);

#endif
