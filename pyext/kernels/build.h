/* A kernel as compiled for one device under one set of options.
 *
 * There is no lock, so none can be held across a fork or by a thread that waits for the GIL.
 * Threads that need the same code at once each compile it, and the first to finish wins. */
#ifndef KP_PYEXT_BUILD_H
#define KP_PYEXT_BUILD_H

#include "kernels/kernel.h"

#include "ir/addresses.h"
#include "ir/program.h"
#include "passes/races/races.h"
#include "runtime/code.h"
#include "runtime/cuda/function.h"

/* What code is for: a CPU, or else CUDA. */
typedef struct KpMachine {
    const KpCpu *cpu;
    KpCudaTarget cuda;
    KpCudaDevice *device; /* NULL for the CPU, and for CUDA code that will not be launched */
} KpMachine;

/* Each part is set once, when it is first needed. */
typedef struct KpVariantCode {
    KpCode *code;             /* on the CPU */
    KpBytes image;            /* on CUDA; kept for other devices with the same target */
    KpCudaFunction *function; /* the image, loaded */
    unsigned listed;          /* bits for the listings that have been written */
} KpVariantCode;

/* What a build's code takes: the kernel's leaves, then its directories, then its accumulators. */
typedef struct KpParameterList {
    KpType types[KP_MAX_PARAMETERS];
    const char *names[KP_MAX_PARAMETERS];
} KpParameterList;

/* Counted, so that a launch outlasts a change of options. The GIL guards what changes. */
typedef struct KpBuild {
    size_t references;
    struct KpBuild *next; /* among the kernel's */
    KpMachine machine;
    KpProgram *program;
    bool is_stored; /* compiled ahead of time: it has every variant, and its program no IR */
    /* By float type, from KP_F16: what ends its launches' sums, once needed; see sums.h. */
    struct KpBuild *roundings[KP_F64 - KP_F16 + 1];
    bool is_rounding;     /* it is one of those, and so has no listings */
    bool knows_addresses; /* once a tape or a graph has asked */
    KpAddressUse addresses;
    KpVariantCode variants[KP_VARIANT_COUNT];
    KpSettings settings;         /* of which only those that shape code are current */
    KpParameterList *parameters; /* NULL until kp_list_parameters is asked */
    KpRaceMemo races;
    KpPlan plan;
} KpBuild;

/* What `settings` ask for on the CPU, or on a CUDA device of this architecture. */
bool kp_find_cpu(KpState *state, const KpSettings *settings, KpMachine *machine);
bool kp_find_cuda_target(KpState *state, const KpCudaPreference *preference, unsigned architecture,
                         KpMachine *machine);

/* Both steal `program`, which may be NULL after a failure, and leave the kernel's builds alone. The
 * first leaves the plan empty. */
KpBuild *kp_build_new(const KpSettings *settings, KpMachine machine, KpProgram *program);
KpBuild *kp_build_planned(KpState *state, const KpSettings *settings, KpMachine machine,
                          KpProgram *program);
static inline KpAddressUse kp_address_use(KpBuild *build)
{
    if (!build->knows_addresses)
        build->addresses = kp_find_address_use(build->program);
    build->knows_addresses = true;
    return build->addresses;
}
/* Borrowed from `build`, which is the kernel's. */
const KpParameterList *kp_list_parameters(const KpKernel *kernel, KpBuild *build);
/* Takes NULL. */
void kp_build_release(KpBuild *build);

/* Rereads the kernel's settings if they are stale, and drops what a change has made wrong. */
bool kp_refresh_kernel(KpState *state, KpKernel *kernel);
/* A reference to the kernel's build for a CUDA device, or with NULL for the CPU. */
KpBuild *kp_current_build(KpState *state, KpKernel *kernel, KpCudaDevice *device);
/* Makes `build` the kernel's for its device, until an option that shapes its code changes. */
void kp_install_build(KpKernel *kernel, KpBuild *build);
void kp_drop_builds(KpKernel *kernel);
/* Also forgets what the kernel has read from Python, so that its next lowering reads it again. */
bool kp_unload_kernel(KpKernel *kernel);

#endif
