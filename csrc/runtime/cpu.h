/* The CPU that kernels are compiled for: this one, or the one that `cpu_compiler_flags` names. */
#ifndef KP_RUNTIME_CPU_H
#define KP_RUNTIME_CPU_H

#include "base/error.h"
#include "base/options.h"

typedef struct KpCpu {
    KpTarget target;
    const char *triple, *name, *tuning, *features; /* as LLVM spells them */
    /* The features that it has beyond the baseline, of those that flags can name, with spaces
     * between. Code for a native CPU may use others too. */
    const char *named_features;
    bool is_native;
    const char *missing_feature; /* one that this machine lacks; NULL when it can run the code */
} KpCpu;

/* `flags` is NULL for this machine, else -march=NAME, -mcpu=NAME, -mFEATURE and -mno-FEATURE, with
 * spaces between; "" is the architecture's baseline. NULL, with `error` filled, for a bad flag.
 * The result never changes and lasts as long as the process. Thread-safe. */
const KpCpu *kp_cpu_for(const char *flags, KpError *error);
/* The baseline with exactly these `named_features`. */
const KpCpu *kp_cpu_with(const char *named_features, KpError *error);

#endif
