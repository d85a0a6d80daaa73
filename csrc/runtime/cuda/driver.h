/* NVIDIA's driver, opened on first use and never closed. Thread-safe.
 *
 * Throughout this folder, a function that takes a KpError and fails returns false or NULL with it
 * filled, and versions are 1000 * major + 10 * minor. A child of fork cannot use its parent's CUDA:
 * there, what can fail does, and releases do nothing. */
#ifndef KP_RUNTIME_CUDA_DRIVER_H
#define KP_RUNTIME_CUDA_DRIVER_H

#include "base/error.h"
#include "runtime/cuda/driver_api.h"

enum { KP_OLDEST_CUDA = 12000 };

/* 0 when there is no driver that we can use. Does not initialise CUDA, so a later fork is safe. */
int kp_cuda_driver_version(void);

/* The rest is for this folder. */

typedef struct KpDriver {
#define KP_DECLARE_FUNCTION(name, version, parameters) KpCuResult(*name) parameters;
    KP_DRIVER_FUNCTIONS(KP_DECLARE_FUNCTION)
#undef KP_DECLARE_FUNCTION
} KpDriver;

/* Whole once kp_driver_start has succeeded. */
extern KpDriver kp_driver;

/* Calls cuInit, once. The error says what is missing and how to get it. */
bool kp_driver_start(KpError *error);
/* False in a child of fork whose parent had started the driver. */
bool kp_driver_is_ours(KpError *error);

/* Returns false. `error` may be NULL, where nothing could be done about a failure. */
bool kp_driver_fail(const char *call, KpCuResult result, KpError *error);

static inline bool kp_driver_check(const char *call, KpCuResult result, KpError *error)
{
    if (result != KP_CUDA_SUCCESS)
        kp_driver_fail(call, result, error);
    return result == KP_CUDA_SUCCESS;
}

#define KP_DRIVER(error, name, ...) kp_driver_check(#name, kp_driver.name(__VA_ARGS__), error)

#endif
