/* A launch's `dim` and arguments: from Python's objects to the block of ir/abi.h. */
#ifndef KP_PYEXT_ARGUMENTS_H
#define KP_PYEXT_ARGUMENTS_H

#include "build.h"
#include "view.h"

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

/* Owned references. Like a KpBlock it lives on the stack, at the size of the largest kernel, and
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

typedef struct KpBlock {
    KpReferences keepers; /* of buffers' memory */
    _Alignas(8) char bytes[sizeof(KpGrid) + KP_MAX_PARAMETERS * sizeof(KpArrayArgument)];
} KpBlock;

/* Fills the block, but for its grid. The caller always releases its keepers. Each array must be on
 * the build's device, and `views`, unless it is NULL, gets its view at its parameter's index. */
bool kp_pack_arguments(KpState *state, const KpKernel *kernel, const KpBuild *build,
                       PyObject *const *arguments, KpBlock *block, KpView *views);
/* Raises what packing it would. */
bool kp_check_argument(KpState *state, const KpKernel *kernel, const KpBuild *build, uint32_t index,
                       PyObject *argument);

/* The line that `print_launches` prints. */
PyObject *kp_describe_launch(const KpKernel *kernel, PyObject *device, const KpExtents *extents,
                             const KpBlock *block);

#endif
