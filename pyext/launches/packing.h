/* From a launch's arguments to the block of ir/abi.h. */
#ifndef KP_PYEXT_PACKING_H
#define KP_PYEXT_PACKING_H

#include "arrays/view.h"
#include "kernels/build.h"
#include "launches/arguments.h"

typedef struct KpBlock {
    KpReferences keepers; /* of buffers' memory */
    /* Arrays whose elements are in pieces, so that the kernel gets a copy; NULL if there are none.
     */
    struct KpStagedArray *staged;
    uint32_t staged_count;
    bool stores_arrays; /* the kernel writes structs that hold arrays */
    _Alignas(8) char bytes[sizeof(KpGrid) + KP_MAX_ARGUMENT_BYTES];
} KpBlock;

/* Fills the block, but for its grid, from one argument for each leaf. The caller always calls
 * kp_release_block. Each array must be on the build's device, and `views`, unless it is NULL, gets
 * its view at its leaf's index. */
bool kp_pack_arguments(KpState *state, const KpKernel *kernel, const KpBuild *build,
                       PyObject *const *arguments, KpBlock *block, KpView *views);
static inline void kp_release_block(KpBlock *block)
{
    kp_release_references(&block->keepers);
    if (block->staged)
        PyMem_Free(block->staged);
}

/* A kernel may store any array that it can reach in the structs that it writes, so this makes them
 * hold its arguments, and `others`, which is a list of arrays or NULL. */
bool kp_hold_reachable(KpState *state, const KpLeaves *leaves, const KpPlan *plan,
                       PyObject *const *arguments, PyObject *others);
/* After a launch, gives each array that was copied what the kernel wrote. `stream` is as bound. */
bool kp_write_back_copies(KpState *state, const KpBlock *block, PyObject *stream);
/* Raises what packing parameter `index` would. */
bool kp_check_argument(KpState *state, const KpKernel *kernel, const KpBuild *build, uint32_t index,
                       PyObject *argument);

/* The line that `print_launches` prints. */
PyObject *kp_describe_launch(const KpKernel *kernel, PyObject *device, const KpExtents *extents,
                             const KpBlock *block);

#endif
