/* NVRTC, found on first use and never closed. It needs no driver. Thread-safe, and safe across
 * fork. */
#ifndef KP_RUNTIME_CUDA_NVRTC_H
#define KP_RUNTIME_CUDA_NVRTC_H

#include "base/error.h"
#include "runtime/bytes.h"

typedef struct KpNvrtc {
    int version;
    const char *path;
    const int *architectures; /* such as 86, in increasing order; at least one */
    int architecture_count;
} KpNvrtc;

/* Lasts as long as the process. The error says where it looked and how to get NVRTC. */
const KpNvrtc *kp_nvrtc(KpError *error);
bool kp_nvrtc_knows(const KpNvrtc *nvrtc, unsigned architecture);

/* For image.c, once kp_nvrtc has succeeded. The image has a NUL after its last byte. */
bool kp_nvrtc_compile(const char *text, const char *const *flags, int flag_count, bool wants_cubin,
                      KpBytes *image, KpError *error);

#endif
