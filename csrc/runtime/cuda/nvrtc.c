#include "runtime/cuda/nvrtc.h"

#include "base/stack.h"
#include "ir/device_abi.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc_api.h"
#include "runtime/cuda/toolkit.h"
#include "runtime/fork.h"
#include "runtime/headroom.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ARCHITECTURES = 128 };

static struct {
#define DECLARE(name, result, parameters) result(*name) parameters;
    KP_NVRTC_FUNCTIONS(DECLARE)
#undef DECLARE
} api;

static KpNvrtc found;
static KpError failure;

static bool find_functions(void *library)
{
    bool has_all = true;
#define FIND(name, result, parameters) \
    has_all = has_all && (api.name = (result(*) parameters)dlsym(library, #name));
    KP_NVRTC_FUNCTIONS(FIND)
#undef FIND
    return has_all;
}

/* NULL if the library will do. */
static const char *examine(void *library, int driver_version)
{
    static int architectures[MAX_ARCHITECTURES];
    int major, minor, count;
    if (!find_functions(library) || api.nvrtcVersion(&major, &minor) != KP_NVRTC_SUCCESS ||
        major * 1000 < KP_OLDEST_CUDA)
        return "not NVRTC 12 or later";
    if (driver_version && major > driver_version / 1000)
        return "too new for the driver";
    if (api.nvrtcGetNumSupportedArchs(&count) != KP_NVRTC_SUCCESS || count < 1 ||
        count > MAX_ARCHITECTURES || api.nvrtcGetSupportedArchs(architectures) != KP_NVRTC_SUCCESS)
        return "does not list its architectures";
    found = (KpNvrtc){1000 * major + 10 * minor, "", architectures, count};
    return NULL;
}

/* NVRTC opens this by its bare name when it first compiles, and does not look beside itself. If it
 * is not there either, the system's search may still find it. */
static void open_builtins(void)
{
    const char *slash = strrchr(found.path, '/');
    char path[PATH_MAX];
    if (slash &&
        snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - found.path),
                 found.path, found.version / 1000, found.version % 1000 / 10) < PATH_MAX)
        dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static bool accept_library(void *driver_version, const char *path, const char **reason)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        *reason = strchr(path, '/') ? dlerror() : NULL;
        return false;
    }
    if ((*reason = examine(library, *(int *)driver_version))) {
        dlclose(library);
        return false;
    }
    Dl_info file;
    if (dladdr((void *)api.nvrtcVersion, &file))
        found.path = file.dli_fname;
    open_builtins();
    return true;
}

static void search_once(void)
{
    static const KpToolkitFile files[] = {
        {"libnvrtc.so.13", "nvidia/cu13/lib", "lib", "lib64"},
        {"libnvrtc.so.12", "nvidia/cuda_nvrtc/lib", "lib", "lib64"},
    };
    int driver_version = kp_cuda_driver_version();
    KpToolkitSearch search = {.variable = KP_NVRTC_VARIABLE,
                              .files = files,
                              .file_count = KP_COUNT(files),
                              .asks_loader = true,
                              .accept = accept_library,
                              .context = &driver_version};
#define MISSING "no usable NVRTC, which compiles kernels for CUDA, was found; "
    const char *advice = driver_version / 1000 == 12 ? MISSING
                             "for this CUDA 12 driver run `pip install "
                             "nvidia-cuda-nvrtc-cu12`"
                                                     : MISSING
                             "run `pip install nvidia-cuda-nvrtc`, which the `cuda` extra brings";
    kp_delay_fork();
    kp_toolkit_search(&search, advice, &failure);
    kp_allow_fork();
}

const KpNvrtc *kp_nvrtc(KpError *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, search_once);
    if (!failure.kind)
        return &found;
    kp_error_set(error, failure.kind, NULL, "%s", failure.message);
    return NULL;
}

bool kp_nvrtc_knows(const KpNvrtc *nvrtc, unsigned architecture)
{
    for (int i = 0; i < nvrtc->architecture_count; i++)
        if ((unsigned)nvrtc->architectures[i] == architecture)
            return true;
    return false;
}

static KpNvrtcResult fetch(KpNvrtcProgram program,
                           KpNvrtcResult (*measure)(KpNvrtcProgram, size_t *),
                           KpNvrtcResult (*get)(KpNvrtcProgram, char *), KpBytes *bytes)
{
    size_t size = 0;
    KpNvrtcResult result = measure(program, &size);
    if (result != KP_NVRTC_SUCCESS)
        return result;
    char *data = calloc(size + 1, 1);
    if (!data)
        return KP_NVRTC_ERROR_OUT_OF_MEMORY;
    if (size && (result = get(program, data)) != KP_NVRTC_SUCCESS)
        free(data);
    else
        *bytes = (KpBytes){data, size};
    return result;
}

static bool fail(KpNvrtcProgram program, KpNvrtcResult result, KpError *error)
{
    KpBytes log = {0};
    if (program)
        fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog, &log);
    int length = log.data ? (int)strlen(log.data) : 0;
    while (length && log.data[length - 1] == '\n')
        length--;
    kp_error_set(error, result == KP_NVRTC_ERROR_OUT_OF_MEMORY ? KP_ERROR_MEMORY : KP_ERROR_COMPILE,
                 NULL, "NVRTC %d.%d failed with %s%s%s%.*s", found.version / 1000,
                 found.version % 1000 / 10, api.nvrtcGetErrorString(result),
                 result == KP_NVRTC_ERROR_INVALID_OPTION
                     ? "; check `build_options` and `cuda_arch_suffix`"
                     : "",
                 length ? ":\n" : "", length, length ? log.data : "");
    free(log.data);
    return false;
}

typedef struct Build {
    const char *text, *const *flags;
    int flag_count;
    bool wants_cubin;
    KpBytes *image;
    KpError *error;
} Build;

static bool build(void *context)
{
    const Build *b = context;
    KpNvrtcProgram program = NULL;
    KpNvrtcResult result =
        api.nvrtcCreateProgram(&program, b->text, KP_CUDA_FILE_NAME, 0, NULL, NULL);
    if (result == KP_NVRTC_SUCCESS)
        result = api.nvrtcCompileProgram(program, b->flag_count, b->flags);
    if (result == KP_NVRTC_SUCCESS)
        result = b->wants_cubin ? fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN, b->image)
                                : fetch(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX, b->image);
    if (result != KP_NVRTC_SUCCESS)
        fail(program, result, b->error);
    if (program)
        api.nvrtcDestroyProgram(&program);
    return result == KP_NVRTC_SUCCESS;
}

bool kp_nvrtc_compile(const char *text, const char *const *flags, int flag_count, bool wants_cubin,
                      KpBytes *image, KpError *error)
{
    *image = (KpBytes){0};
    /* It has an LLVM inside, and a line of C stands for several of IR. */
    size_t headroom = kp_headroom_to_compile(4 * strlen(text));
    if (!kp_claim_headroom(headroom, error))
        return false;
    kp_delay_fork();
    kp_with_deep_stack(build, &(Build){text, flags, flag_count, wants_cubin, image, error}, error);
    kp_allow_fork();
    kp_end_claim(headroom);
    if (!image->data)
        return false;

    if (!wants_cubin)
        image->size = strlen(image->data);
    if (image->size)
        return true;
    free(image->data);
    *image = (KpBytes){0};
    return kp_error_set(error, KP_ERROR_COMPILE, NULL,
                        "NVRTC made no %s; take out of `build_options` any flag that changes the "
                        "architecture or the kind of output",
                        wants_cubin ? "CUBIN" : "PTX");
}
