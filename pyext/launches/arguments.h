/* A launch's `dim` and arguments: from the caller's objects to one for each leaf. */
#ifndef KP_PYEXT_ARGUMENTS_H
#define KP_PYEXT_ARGUMENTS_H

#include "kernels/kernel.h"

#include "ir/abi.h"

typedef struct KpExtents {
    int64_t along[KP_MAX_RANK]; /* each from 0 to INT32_MAX */
    unsigned rank;
} KpExtents;

bool kp_read_extents(KpState *state, const KpKernel *kernel, PyObject *dim, KpExtents *extents);

static inline bool kp_extents_are_empty(const KpExtents *extents)
{
    for (unsigned axis = 0; axis < extents->rank; axis++)
        if (extents->along[axis] == 0)
            return true;
    return false;
}

/* Owned references. It lives on the stack, at the size of the largest kernel, and
 * only `count` is initialised: so no launch allocates. */
typedef struct KpReferences {
    uint32_t count;
    PyObject *at[KP_MAX_PARAMETERS];
} KpReferences;

static inline void kp_release_references(KpReferences *references)
{
    while (references->count)
        Py_DECREF(references->at[--references->count]);
}

/* Adds as many items of `sequence` as fit, and adds its whole length to *given. It may be None or
 * NULL, and `what` names it. */
bool kp_gather_sequence(KpState *state, PyObject *sequence, const char *what,
                        KpReferences *arguments, Py_ssize_t *given);
/* Adds one object for each parameter to an empty `arguments`, which the caller always releases. */
bool kp_gather_arguments(KpState *state, const KpKernel *kernel, PyObject *inputs,
                         PyObject *outputs, KpReferences *arguments);

/* Adds one object for each leaf of parameter `index`. Raises unless a struct is of the right type.
 */
bool kp_spread_argument(KpState *state, const KpKernel *kernel, uint32_t index, PyObject *argument,
                        KpReferences *leaves);
/* Turns one argument for each parameter into one for each leaf. */
bool kp_spread_members(KpState *state, const KpKernel *kernel, KpReferences *arguments);

static inline bool kp_spread_arguments(KpState *state, const KpKernel *kernel,
                                       KpReferences *arguments)
{
    return !kernel->leaves.has_members || kp_spread_members(state, kernel, arguments);
}

#endif
