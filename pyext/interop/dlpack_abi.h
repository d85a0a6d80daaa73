/* What we use of DLPack 1.0, the in-memory tensor structure that array libraries exchange. */
#ifndef KP_PYEXT_DLPACK_ABI_H
#define KP_PYEXT_DLPACK_ABI_H

#include "state.h"

enum { KP_DL_MAJOR = 1, KP_DL_MINOR = 0 };
enum { KP_DL_CPU = 1, KP_DL_CUDA = 2, KP_DL_CUDA_HOST = 3, KP_DL_CUDA_MANAGED = 13 };
enum { KP_DL_INT = 0, KP_DL_UINT = 1, KP_DL_FLOAT = 2, KP_DL_BFLOAT = 4, KP_DL_BOOL = 6 };
enum { KP_DL_READ_ONLY = 1, KP_DL_IS_COPIED = 2 };

/* A consumer takes a capsule by putting "used_" before its name, and then owes the deleter's call.
 */
#define KP_DL_LEGACY_NAME "dltensor"
#define KP_DL_VERSIONED_NAME "dltensor_versioned"

typedef struct KpDlDevice {
    int32_t type, id;
} KpDlDevice;

typedef struct KpDlTensor {
    void *data;
    KpDlDevice device;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* strides in elements; NULL for row-major */
    uint64_t byte_offset;
} KpDlTensor;

typedef struct KpDlLegacy {
    KpDlTensor tensor;
    void *context;
    void (*deleter)(struct KpDlLegacy *self); /* may be NULL */
} KpDlLegacy;

typedef struct KpDlVersioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct KpDlVersioned *self); /* may be NULL */
    uint64_t flags;
    KpDlTensor tensor;
} KpDlVersioned;

_Static_assert(sizeof(KpDlTensor) == 48 && sizeof(KpDlLegacy) == 64 && sizeof(KpDlVersioned) == 80,
               "the specification's layout");

static inline uint8_t kp_dl_code_of(KpType scalar)
{
    return scalar == KP_BOOL      ? KP_DL_BOOL
           : scalar == KP_BF16    ? KP_DL_BFLOAT
           : kp_is_float(scalar)  ? KP_DL_FLOAT
           : kp_is_signed(scalar) ? KP_DL_INT
                                  : KP_DL_UINT;
}

#endif
