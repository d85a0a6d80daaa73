/* A kernel as compiled under one set of options.
 *
 * There is no lock, so none can be held across a fork or by a thread that waits for the GIL.
 * Threads that need the same code at once each compile it, and the first to finish wins. */
#ifndef KP_PYEXT_BUILD_H
#define KP_PYEXT_BUILD_H

#include "kernel.h"

#include "ir/program.h"
#include "runtime/code.h"

/* Counted, so that a launch outlasts a change of options. The GIL guards what changes. */
typedef struct KpBuild {
    size_t references;
    KpOptions options;
    const KpCpu *cpu;
    KpProgram *program;
    KpCode *code[KP_VARIANT_COUNT];    /* each is set once, when it is first needed */
    unsigned listed[KP_VARIANT_COUNT]; /* bits for the listings that have been written */
    KpPlan plan;
} KpBuild;

extern const char *const kp_variant_names[KP_VARIANT_COUNT];

/* The CPU that `settings` name. */
const KpCpu *kp_find_cpu(KpState *state, const KpSettings *settings);

/* Lowers and plans the kernel, whose own build is left alone. */
KpBuild *kp_build_new(KpKernel *kernel, const KpSettings *settings);
/* Takes NULL. */
void kp_build_release(KpBuild *build);

/* A reference to the kernel's build, made anew if an option that shapes its code has changed. */
KpBuild *kp_current_build(KpState *state, KpKernel *kernel);
/* A variant's code, which lasts as long as `build`. Writes the listings that are due. */
KpCode *kp_build_code(KpState *state, KpKernel *kernel, KpBuild *build, KpVariant variant);

#endif
