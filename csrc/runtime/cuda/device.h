/* The CUDA devices. They last as long as the process. Thread-safe; see driver.h for errors. */
#ifndef KP_RUNTIME_CUDA_DEVICE_H
#define KP_RUNTIME_CUDA_DEVICE_H

#include "runtime/cuda/driver.h"

enum { KP_MAX_CUDA_DEVICES = 64 };

/* Never changes. */
typedef struct KpCudaDevice {
    int ordinal;
    char name[256];
    KpCuUuid uuid;
    unsigned architecture; /* such as 86 */
    int multiprocessor_count, threads_per_multiprocessor;
    int pci_domain, pci_bus, pci_device;
    size_t total_bytes;
    bool supports_pools;
    struct KpCudaState *state; /* private */
} KpCudaDevice;

/* Initialises the driver, but makes no context. When it gives 0, `error` says what is missing and
 * how to get it. */
int kp_cuda_device_count(KpError *error);
/* An ordinal out of range is a KP_ERROR_VALUE. */
KpCudaDevice *kp_cuda_device(int ordinal, KpError *error);
/* The device that holds memory which another library allocated. */
KpCudaDevice *kp_cuda_device_of_address(const void *address, KpError *error);

/* The primary context, which the first use of a device retains. That can take a second. */
KpCuContext kp_cuda_context(KpCudaDevice *device, KpError *error);
bool kp_cuda_has_context(const KpCudaDevice *device);

bool kp_cuda_free_bytes(KpCudaDevice *device, size_t *bytes, KpError *error);

#endif
