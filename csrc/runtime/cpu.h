/* The CPU that kernels are compiled for: this one, or the one that `cpu_compiler_flags` names. */
#ifndef KP_RUNTIME_CPU_H
#define KP_RUNTIME_CPU_H

#include "base/error.h"
#include "base/options.h"

typedef struct KpCpu {
    KpTarget target;
    const char *triple, *name, *tuning, *features; /* as LLVM spells them */
    const char *missing_feature; /* one that this machine lacks; NULL when it can run the code */
} KpCpu;

/* `flags` is NULL for this machine, else -march=NAME, -mcpu=NAME, -mFEATURE and -mno-FEATURE, with
 * spaces between; "" is the architecture's baseline. NULL, with `error` filled, for a bad flag.
 * The result never changes and lasts as long as the process. Thread-safe. */
const KpCpu *kp_cpu_for(const char *flags, KpError *error);

#endif
