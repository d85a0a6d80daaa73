/* Where NVIDIA's compiler files may be. Thread-safe, but for kp_cuda_set_site_directories. */
#ifndef KP_RUNTIME_CUDA_TOOLKIT_H
#define KP_RUNTIME_CUDA_TOOLKIT_H

#include "base/error.h"

#include <limits.h>
#include <stddef.h>

/* Each names a file, or its directory. When it is set, nowhere else is searched. */
#define KP_NVRTC_VARIABLE "KERNPKG_NVRTC_PATH"
#define KP_LIBDEVICE_VARIABLE "KERNPKG_LIBDEVICE_PATH"

/* The directories under which pip puts `nvidia/`, such as those of sys.path. Copies them. Call it
 * before anything that needs NVRTC or libdevice; only the first call counts. */
void kp_cuda_set_site_directories(const char *const *directories, size_t count);

/* The path of libdevice.10.bc. The error says where it looked. */
bool kp_cuda_find_libdevice(char path[static PATH_MAX], KpError *error);

/* The rest is for this folder. */

/* The places of one file, under each kind of installation. */
typedef struct KpToolkitFile {
    const char *name, *in_wheel, *in_conda, *in_toolkit;
} KpToolkitFile;

/* Offers each path where the file may be, best first, until `accept` returns true. */
bool kp_toolkit_search(const KpToolkitFile *file, bool (*accept)(void *context, const char *path),
                       void *context);

#endif
