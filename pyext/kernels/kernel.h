/* kernpkg.Kernel, which @kernel makes. */
#ifndef KP_PYEXT_KERNEL_H
#define KP_PYEXT_KERNEL_H

#include "functions/decorated.h"
#include "kernels/leaves.h"
#include "settings.h"

#include "ir/program.h"

typedef struct KpKernel {
    KpDecorated decorated;
    const char *const *parameter_labels; /* "parameter `x` of kernel `step`" */
    KpLeaves leaves;                     /* empty if it is generic */
    PyObject *instances;                 /* a list if it is generic, else NULL; see generic.h */
    PyObject *overrides;                 /* a dict of the kernel's own options */
    PyObject *answers; /* a dict of what lowering has read from Python; see host.c */
    /* These change together, and whenever the GIL is released; see build.h. */
    KpSettings settings;
    KpProgram *program;     /* lowered under `settings`, or NULL */
    struct KpBuild *builds; /* a list, with at most one for each device */
    uint64_t unload_count;  /* work that began before it last moved is out of date */
    /* See derivative.h. The first two go with `program`, and each of them may be NULL. */
    KpProgram *ruled_program;
    PyObject *derivatives;           /* a list */
    struct KpDerivative *derivative; /* what it is, if it is derived */
    PyObject *leaf_labels;           /* a tuple of str, once a tape has needed them */
    PyObject *raced_lines;           /* a set of those that have been warned of, or NULL */
} KpKernel;

bool kp_init_kernels(PyObject *module, KpState *state);

/* Gives a kernel that has only its definition the rest, and lists it in its module. */
bool kp_complete_kernel(KpKernel *self, PyObject *overrides);
bool kp_find_parameter(KpState *state, const KpKernel *kernel, PyObject *name, uint32_t *index);

static inline uint32_t kp_parameter_count(const KpKernel *kernel)
{
    return kernel->decorated.definition.parameter_count;
}

#endif
