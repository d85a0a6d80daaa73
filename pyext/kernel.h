/* kernpkg.Kernel, which @kernel makes. */
#ifndef KP_PYEXT_KERNEL_H
#define KP_PYEXT_KERNEL_H

#include "decorated.h"
#include "settings.h"

typedef struct KpKernel {
    KpDecorated decorated;
    /* For each parameter. A label begins a message: "parameter `x` of kernel `step`". */
    const KpType *types;
    const char *const *names, *const *labels;
    PyObject *overrides; /* a dict of the kernel's own options */
    PyObject *answers;   /* a dict of what lowering has read from Python; see host.c */
    /* The two change together, and whenever the GIL is released. `build` starts NULL. */
    KpSettings settings;
    struct KpBuild *build;
} KpKernel;

bool kp_init_kernels(PyObject *module, KpState *state);

static inline uint32_t kp_parameter_count(const KpKernel *kernel)
{
    return kernel->decorated.definition.parameter_count;
}

#endif
