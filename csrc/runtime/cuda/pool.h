/* Each device's stream-ordered memory pool, which is our own, and one device's access to another's
 * memory. Thread-safe. */
#ifndef KP_RUNTIME_CUDA_POOL_H
#define KP_RUNTIME_CUDA_POOL_H

#include "runtime/cuda/device.h"

/* Starts as `supports_pools`, and affects later allocations. Neither makes a context. */
bool kp_cuda_pool_is_enabled(const KpCudaDevice *device);
bool kp_cuda_pool_set_enabled(KpCudaDevice *device, bool enabled, KpError *error);

typedef struct KpCudaPoolUsage {
    uint64_t used_bytes, most_used_bytes;
    uint64_t release_threshold; /* above it, a wait for the device hands unused memory back */
} KpCudaPoolUsage;

bool kp_cuda_pool_usage(KpCudaDevice *device, KpCudaPoolUsage *usage, KpError *error);
bool kp_cuda_pool_set_release_threshold(KpCudaDevice *device, uint64_t bytes, KpError *error);

/* Whether `peer` can reach the memory of `owner` directly. Copies work without that, through the
 * host. The driver grants it apart for pooled blocks and for the rest. */
typedef enum KpCudaAccessKind { KP_CUDA_PLAIN_ACCESS, KP_CUDA_POOL_ACCESS } KpCudaAccessKind;

bool kp_cuda_access_is_supported(KpCudaDevice *owner, KpCudaDevice *peer, KpCudaAccessKind kind,
                                 bool *is_supported, KpError *error);
/* As set here. */
bool kp_cuda_access_is_enabled(const KpCudaDevice *owner, const KpCudaDevice *peer,
                               KpCudaAccessKind kind);
bool kp_cuda_access_set_enabled(KpCudaDevice *owner, KpCudaDevice *peer, KpCudaAccessKind kind,
                                bool enabled, KpError *error);

#endif
