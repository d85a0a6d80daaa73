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
 * before anything that needs NVRTC or libdevice; only the first call counts. False without
 * memory. */
bool kp_cuda_set_site_directories(const char *const *directories, size_t count);

/* The path of libdevice.10.bc. The error says where it looked. */
bool kp_cuda_find_libdevice(char path[static PATH_MAX], KpError *error);

/* The rest is for this folder. */

/* A file, and its directory under each kind of installation. `in_conda` and `in_toolkit` are NULL
 * in a row that only adds another wheel. */
typedef struct KpToolkitFile {
    const char *name, *in_wheel, *in_conda, *in_toolkit;
} KpToolkitFile;

typedef struct KpToolkitSearch {
    const char *variable;
    const KpToolkitFile *files; /* any of them will do; the best first */
    size_t file_count;
    bool asks_loader; /* at the end, offers each bare name */
    /* Says whether to take the file. If not, it may set *reason to a text that outlasts the call.
     */
    bool (*accept)(void *context, const char *path, const char **reason);
    void *context;
} KpToolkitSearch;

/* Offers each such file, from the best installation first, until one is accepted. Otherwise the
 * error is `failure` and then the places, one on a line. */
bool kp_toolkit_search(const KpToolkitSearch *search, const char *failure, KpError *error);

#endif
