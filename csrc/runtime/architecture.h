/* What cpu.c knows of the architecture that we were built for. LLVM's C API cannot list CPUs or
 * features, and it prints or aborts over a name that it does not know, so we keep our own short
 * lists and pass it nothing else. */
#ifndef KP_RUNTIME_ARCHITECTURE_H
#define KP_RUNTIME_ARCHITECTURE_H

#include "base/options.h"

#include <stddef.h>

/* Bit i stands for kp_features[i]. */
typedef uint64_t KpFeatureSet;

typedef struct KpFeature {
    const char *name;   /* LLVM's, which is also the flag's */
    KpFeatureSet needs; /* earlier features; at least those that LLVM would turn on with this one */
} KpFeature;

typedef struct KpModel {
    const char *name;
    KpFeatureSet features; /* of those that matter to kernels; what they need is implied */
    const char *tuning;    /* a CPU that LLVM 14 knows, or NULL for kp_default_tuning */
} KpModel;

/* Each ends with a NULL name. The first model is the baseline, which LLVM knows by its name. */
extern const KpFeature kp_features[];
extern const KpModel kp_models[];
extern const char *const kp_baseline_features[]; /* always on */

const char *kp_default_tuning(KpFeatureSet features);
/* LLVM's tuning switches, each after a comma. */
const char *kp_tuning_features(KpFeatureSet features);
/* All but find_vector_math. */
KpTarget kp_target_with(KpFeatureSet features);
/* The letter of the vector function ABI for registers of this size, or 0 if there is none. */
char kp_vector_abi_letter(const KpTarget *target, unsigned register_bytes);

#endif
