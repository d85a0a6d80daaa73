#include "runtime/architecture.h"

#if defined(__x86_64__)

/*    id          name           needs */
#define FEATURES(X)                                \
    X(SSE3, "sse3", 0)                             \
    X(SSSE3, "ssse3", SSE3)                        \
    X(SSE4_1, "sse4.1", SSSE3)                     \
    X(SSE4_2, "sse4.2", SSE4_1)                    \
    X(SSE4A, "sse4a", SSE3)                        \
    X(POPCNT, "popcnt", 0)                         \
    X(CX16, "cx16", 0)                             \
    X(BMI, "bmi", 0)                               \
    X(BMI2, "bmi2", 0)                             \
    X(LZCNT, "lzcnt", 0)                           \
    X(MOVBE, "movbe", 0)                           \
    X(GFNI, "gfni", 0)                             \
    X(AVX, "avx", SSE4_2)                          \
    X(AVX2, "avx2", AVX)                           \
    X(FMA, "fma", AVX)                             \
    X(F16C, "f16c", AVX)                           \
    X(AVXVNNI, "avxvnni", AVX2)                    \
    X(AVX512F, "avx512f", AVX2 | FMA | F16C)       \
    X(AVX512CD, "avx512cd", AVX512F)               \
    X(AVX512BW, "avx512bw", AVX512F)               \
    X(AVX512DQ, "avx512dq", AVX512F)               \
    X(AVX512VL, "avx512vl", AVX512F)               \
    X(AVX512IFMA, "avx512ifma", AVX512F)           \
    X(AVX512VNNI, "avx512vnni", AVX512F)           \
    X(AVX512VPOPCNTDQ, "avx512vpopcntdq", AVX512F) \
    X(AVX512VBMI, "avx512vbmi", AVX512BW)          \
    X(AVX512VBMI2, "avx512vbmi2", AVX512BW)        \
    X(AVX512BITALG, "avx512bitalg", AVX512BW)      \
    X(AVX512BF16, "avx512bf16", AVX512BW)

#elif defined(__aarch64__)

#define FEATURES(X)  \
    X(CRC, "crc", 0) \
    X(LSE, "lse", 0)

#else
#error "kernpkg runs on x86-64 and AArch64"
#endif

enum {
#define X(id, name, needs) id##_BIT,
    FEATURES(X)
#undef X
};

enum {
#define X(id, name, needs) id = 1 << id##_BIT,
    FEATURES(X)
#undef X
};

const KpFeature kp_features[] = {
#define X(id, name, needs) {name, needs},
    FEATURES(X)
#undef X
        {0},
};

#if defined(__x86_64__)

enum {
    AVX512 = AVX512BW | AVX512DQ | AVX512VL,
    LEVEL_2 = SSE4_2 | POPCNT | CX16,
    LEVEL_3 = LEVEL_2 | AVX2 | FMA | F16C | BMI | BMI2 | LZCNT | MOVBE,
    LEVEL_4 = LEVEL_3 | AVX512 | AVX512CD,
    ICE_LAKE = LEVEL_4 | GFNI | AVX512IFMA | AVX512VNNI | AVX512VPOPCNTDQ | AVX512VBMI |
               AVX512VBMI2 | AVX512BITALG,
};

const char *const kp_baseline_features[] = {"sse", "sse2", NULL};

const KpModel kp_models[] = {
    {"x86-64", 0, NULL},
    {"x86-64-v2", LEVEL_2, NULL},
    {"x86-64-v3", LEVEL_3, NULL},
    {"x86-64-v4", LEVEL_4, NULL},
    {"core2", SSSE3 | CX16, "core2"},
    {"nehalem", LEVEL_2, "nehalem"},
    {"westmere", LEVEL_2, "westmere"},
    {"sandybridge", LEVEL_2 | AVX, "sandybridge"},
    {"ivybridge", LEVEL_2 | F16C, "ivybridge"},
    {"haswell", LEVEL_3, "haswell"},
    {"broadwell", LEVEL_3, "broadwell"},
    {"skylake", LEVEL_3, "skylake"},
    {"alderlake", LEVEL_3 | GFNI | AVXVNNI, "alderlake"},
    {"raptorlake", LEVEL_3 | GFNI | AVXVNNI, "alderlake"},
    {"meteorlake", LEVEL_3 | GFNI | AVXVNNI, "alderlake"},
    {"skylake-avx512", LEVEL_4, "skylake-avx512"},
    {"cascadelake", LEVEL_4 | AVX512VNNI, "cascadelake"},
    {"cooperlake", LEVEL_4 | AVX512VNNI | AVX512BF16, "cooperlake"},
    {"icelake-client", ICE_LAKE, "icelake-client"},
    {"icelake-server", ICE_LAKE, "icelake-server"},
    {"tigerlake", ICE_LAKE, "tigerlake"},
    {"rocketlake", ICE_LAKE, "rocketlake"},
    {"sapphirerapids", ICE_LAKE | AVX512BF16 | AVXVNNI, "sapphirerapids"},
    {"emeraldrapids", ICE_LAKE | AVX512BF16 | AVXVNNI, "sapphirerapids"},
    {"graniterapids", ICE_LAKE | AVX512BF16 | AVXVNNI, "sapphirerapids"},
    {"znver1", LEVEL_3 | SSE4A, "znver1"},
    {"znver2", LEVEL_3 | SSE4A, "znver2"},
    {"znver3", LEVEL_3 | SSE4A, "znver3"},
    {"znver4", ICE_LAKE | SSE4A | AVX512BF16, NULL},
    {"znver5", ICE_LAKE | SSE4A | AVX512BF16 | AVXVNNI, NULL},
    {0},
};

/* LLVM's own "generic" avoids variable shuffles and wide loads that every CPU with AVX2 does well.
 */
const char *kp_default_tuning(KpFeatureSet features)
{
    if (features & AVX512F)
        return "icelake-server";
    return features & AVX2 ? "skylake" : "generic";
}

/* Without it, LLVM takes a gather apart unless it is tuning for a recent Intel CPU. */
const char *kp_tuning_features(KpFeatureSet features)
{
    return features & AVX2 ? ",+fast-gather" : "";
}

KpTarget kp_target_with(KpFeatureSet features)
{
    KpTarget target = {
        .vector_bytes = features & AVX ? 32 : 16,
        .masked_bytes = features & AVX ? 4 : 0,
        .has_fma = features & FMA,
        .has_rounding = features & SSE4_1,
        /* Only AMD has SSE4A, and its gather is slower than a load for each lane. */
        .has_gather = features & AVX2 && !(features & SSE4A),
        .has_integer_vectors = features & AVX2,
        .is_x86 = true,
    };
    if ((features & AVX512) == AVX512) {
        target.vector_bytes = 64;
        target.masked_bytes = 1;
        target.has_scatter = target.has_mask_registers = true;
    }
    return target;
}

char kp_vector_abi_letter(const KpTarget *target, unsigned register_bytes)
{
    switch (register_bytes) {
    case 16:
        return 'b';
    case 32:
        return target->has_integer_vectors ? 'd' : 'c'; /* AVX2 or AVX */
    case 64:
        return 'e';
    default:
        return 0;
    }
}

#elif defined(__aarch64__)

const char *const kp_baseline_features[] = {"neon", NULL};

const KpModel kp_models[] = {
    {"generic", 0, NULL},
    {"armv8-a", 0, NULL},
    {"armv8.1-a", CRC | LSE, NULL},
    {"armv8.2-a", CRC | LSE, NULL},
    {"armv8.3-a", CRC | LSE, NULL},
    {"armv8.4-a", CRC | LSE, NULL},
    {"armv8.5-a", CRC | LSE, NULL},
    {"armv9-a", CRC | LSE, NULL},
    {"cortex-a53", CRC, "cortex-a53"},
    {"cortex-a72", CRC, "cortex-a72"},
    {"cortex-a76", CRC | LSE, "cortex-a76"},
    {"neoverse-n1", CRC | LSE, "neoverse-n1"},
    {"neoverse-n2", CRC | LSE, "neoverse-n2"},
    {"neoverse-v1", CRC | LSE, "neoverse-v1"},
    {"neoverse-v2", CRC | LSE, "neoverse-v1"},
    {"apple-m1", CRC | LSE, "apple-m1"},
    {0},
};

const char *kp_default_tuning(KpFeatureSet features)
{
    (void)features;
    return "generic";
}

const char *kp_tuning_features(KpFeatureSet features)
{
    (void)features;
    return "";
}

/* NEON, which every AArch64 CPU has. */
KpTarget kp_target_with(KpFeatureSet features)
{
    (void)features;
    return (KpTarget){.vector_bytes = 16, .has_fma = true, .has_rounding = true};
}

char kp_vector_abi_letter(const KpTarget *target, unsigned register_bytes)
{
    (void)target;
    return register_bytes == 16 ? 'n' : 0;
}

#endif
