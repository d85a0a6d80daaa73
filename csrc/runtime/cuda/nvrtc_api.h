/* The part of NVRTC's API that we use. It can be included beside nvrtc.h, against which a test
 * checks it. */
#ifndef KP_RUNTIME_CUDA_NVRTC_API_H
#define KP_RUNTIME_CUDA_NVRTC_API_H

#include <stddef.h>

typedef unsigned KpNvrtcResult;
typedef struct _nvrtcProgram *KpNvrtcProgram;

/* X(NVIDIA's name, value). Ours has KP_ before it. */
#define KP_NVRTC_CONSTANTS(X)       \
    X(NVRTC_SUCCESS, 0)             \
    X(NVRTC_ERROR_OUT_OF_MEMORY, 1) \
    X(NVRTC_ERROR_INVALID_OPTION, 5)

#define KP_DECLARE_CONSTANT(name, value) KP_##name = value,
enum { KP_NVRTC_CONSTANTS(KP_DECLARE_CONSTANT) };
#undef KP_DECLARE_CONSTANT

/* X(symbol, result, parameters) */
/* clang-format off */
#define KP_NVRTC_FUNCTIONS(X) \
    X(nvrtcVersion, KpNvrtcResult, (int *, int *)) \
    X(nvrtcGetErrorString, const char *, (KpNvrtcResult)) \
    X(nvrtcGetNumSupportedArchs, KpNvrtcResult, (int *)) \
    X(nvrtcGetSupportedArchs, KpNvrtcResult, (int *)) \
    X(nvrtcCreateProgram, KpNvrtcResult, \
      (KpNvrtcProgram *, const char *, const char *, int, const char *const *, const char *const *)) \
    X(nvrtcDestroyProgram, KpNvrtcResult, (KpNvrtcProgram *)) \
    X(nvrtcCompileProgram, KpNvrtcResult, (KpNvrtcProgram, int, const char *const *)) \
    X(nvrtcGetProgramLogSize, KpNvrtcResult, (KpNvrtcProgram, size_t *)) \
    X(nvrtcGetProgramLog, KpNvrtcResult, (KpNvrtcProgram, char *)) \
    X(nvrtcGetPTXSize, KpNvrtcResult, (KpNvrtcProgram, size_t *)) \
    X(nvrtcGetPTX, KpNvrtcResult, (KpNvrtcProgram, char *)) \
    X(nvrtcGetCUBINSize, KpNvrtcResult, (KpNvrtcProgram, size_t *)) \
    X(nvrtcGetCUBIN, KpNvrtcResult, (KpNvrtcProgram, char *))
/* clang-format on */

#endif
