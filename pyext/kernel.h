/* kernpkg.Kernel, which @kernel makes. */
#ifndef KP_PYEXT_KERNEL_H
#define KP_PYEXT_KERNEL_H

#include "decorated.h"
#include "settings.h"

#include "ir/program.h"

typedef struct KpKernel {
    KpDecorated decorated;
    /* For each parameter. A label begins a message: "parameter `x` of kernel `step`". */
    const KpType *types;
    const char *const *names, *const *labels;
    PyObject *overrides; /* a dict of the kernel's own options */
    PyObject *answers;   /* a dict of what lowering has read from Python; see host.c */
    /* These change together, and whenever the GIL is released; see build.h. */
    KpSettings settings;
    KpProgram *program;     /* lowered under `settings`, or NULL */
    struct KpBuild *builds; /* a list, with at most one for each device */
    /* In its module's list, which holds no references. `link` is what points to this one. */
    struct KpKernel *next, **link;
} KpKernel;

bool kp_init_kernels(PyObject *module, KpState *state);

static inline uint32_t kp_parameter_count(const KpKernel *kernel)
{
    return kernel->decorated.definition.parameter_count;
}

#endif
