/* The kernels that map() assembles and keeps. */
#ifndef KP_PYEXT_MAP_KERNEL_H
#define KP_PYEXT_MAP_KERNEL_H

#include "algorithms/map_operand.h"
#include "launches/arguments.h"

typedef struct KpMapCall {
    PyObject *function;
    const KpExtents *shape; /* that the inputs broadcast to */
    const KpMapOperand *inputs, *outputs;
    uint32_t input_count, output_count; /* with no outputs, the results go to plain arrays */
} KpMapCall;

bool kp_init_map_kernels(PyObject *module, KpState *state);
/* Its parameters are the inputs, then an array for each result. It is assembled unless one that was
 * kept is still fresh. */
KpKernel *kp_map_kernel(KpState *state, const KpMapCall *call);

#endif
