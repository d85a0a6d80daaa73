/* Forward mode. While a set of tangents is open on a thread, launches, copies and fills carry them.
 *
 * A block of memory that has tangents has a mirror of the same size. An array's tangent is the same
 * view of the mirror, so all the views of one array share theirs. */
#ifndef KP_PYEXT_TANGENTS_H
#define KP_PYEXT_TANGENTS_H

#include "arrays/transfer.h"
#include "gradients/results.h"

typedef struct KpTangents KpTangents;

bool kp_init_tangents(PyObject *module, KpState *state);
/* This thread's, borrowed; or NULL. */
KpTangents *kp_open_tangents(KpState *state);
/* False for NULL. */
bool kp_has_tangent(const KpTangents *tangents, const KpArray *array);

/* The arrays whose tangents a write that carries none would leave out of date. */
KpResults *kp_tangent_results(KpTangents *tangents);
/* Raises if that has happened to the array, which may be NULL. `user` is for the message. */
bool kp_check_tangent(KpTangents *tangents, KpArray *array, const char *user);
/* Call it after a write that has carried tangents. */
bool kp_note_tangent(KpTangents *tangents, KpArray *array);

/* Gives the kernel to launch in place of the call's, with its arguments; or leaves *tangent NULL if
 * no tangent reaches the launch. The caller always releases both. */
bool kp_extend_with_tangents(KpTangents *tangents, const KpCall *call, const bool *is_written,
                             PyObject *const *given, KpKernel **tangent, KpReferences *arguments);
/* After a copy. `source` is NULL for a fill, and the range has its count. */
bool kp_copy_tangents(KpTangents *tangents, KpArray *destination, KpArray *source,
                      KpCopyRange range);

#endif
