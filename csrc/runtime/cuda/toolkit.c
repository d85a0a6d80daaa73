#include "runtime/cuda/toolkit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static char **sites;
static size_t site_count;

bool kp_cuda_set_site_directories(const char *const *directories, size_t count)
{
    if (sites)
        return true;
    char **copies = calloc(count + 1, sizeof *copies);
    size_t copied = 0;
    while (copies && copied < count &&
           (copies[copied] = strdup(*directories[copied] ? directories[copied] : ".")))
        copied++;
    if (copies && copied == count) {
        sites = copies;
        site_count = count;
        return true;
    }
    while (copied)
        free(copies[--copied]);
    free((void *)copies);
    return false;
}

/* The error's message gathers the places. */
static bool offer(const KpToolkitSearch *search, const char *path, KpError *places)
{
    const char *reason = NULL;
    struct stat status;
    bool is_bare_name = !strchr(path, '/');
    if ((is_bare_name || stat(path, &status) == 0) &&
        search->accept(search->context, path, &reason))
        return true;
    return kp_error_set(places, KP_ERROR_RUNTIME, NULL, "%s\n    %s%s%s%s", places->message, path,
                        is_bare_name ? ", by the system's library search" : "", reason ? ": " : "",
                        reason ? reason : "");
}

typedef enum Layout { PLAIN, WHEEL, CONDA, TOOLKIT } Layout;

static bool search_under(const KpToolkitSearch *search, const char *root, Layout layout,
                         KpError *places)
{
    for (size_t i = 0; root && *root && i < search->file_count; i++) {
        const KpToolkitFile *file = &search->files[i];
        const char *inner[] = {".", file->in_wheel, file->in_conda, file->in_toolkit};
        char path[PATH_MAX];
        if (inner[layout] &&
            snprintf(path, sizeof path, "%s/%s/%s", root, inner[layout], file->name) < PATH_MAX &&
            offer(search, path, places))
            return true;
    }
    return false;
}

static bool search_override(const KpToolkitSearch *search, const char *chosen, KpError *places)
{
    struct stat status;
    if (stat(chosen, &status) == 0 && S_ISDIR(status.st_mode))
        return search_under(search, chosen, PLAIN, places);
    return offer(search, chosen, places);
}

/* Most of Python's path cannot, and would only lengthen the list of places. */
static bool holds_wheels(const char *site)
{
    char path[PATH_MAX];
    struct stat status;
    snprintf(path, sizeof path, "%s/nvidia", site);
    return strstr(site, "-packages") || stat(path, &status) == 0;
}

static bool search_installations(const KpToolkitSearch *search, KpError *places)
{
    for (size_t i = 0; i < site_count; i++)
        if (holds_wheels(sites[i]) && search_under(search, sites[i], WHEEL, places))
            return true;
    if (search_under(search, getenv("CONDA_PREFIX"), CONDA, places) ||
        search_under(search, getenv("CUDA_HOME"), TOOLKIT, places) ||
        search_under(search, "/usr/local/cuda", TOOLKIT, places))
        return true;
    for (size_t i = 0; search->asks_loader && i < search->file_count; i++)
        if (offer(search, search->files[i].name, places))
            return true;
    return false;
}

bool kp_toolkit_search(const KpToolkitSearch *search, const char *failure, KpError *error)
{
    const char *chosen = getenv(search->variable);
    bool is_chosen = chosen && *chosen;
    KpError places = {0};
    kp_error_set(&places, KP_ERROR_RUNTIME, NULL, "%s, or %s %s. Looked for:", failure,
                 is_chosen ? "correct" : "name the file in", search->variable);
    bool found = is_chosen ? search_override(search, chosen, &places)
                           : search_installations(search, &places);
    if (!found)
        kp_error_set(error, KP_ERROR_RUNTIME, NULL, "%s", places.message);
    kp_error_clear(&places);
    return found;
}

static bool accept_libdevice(void *found, const char *path, const char **reason)
{
    (void)reason;
    return realpath(path, found);
}

bool kp_cuda_find_libdevice(char path[static PATH_MAX], KpError *error)
{
    static const KpToolkitFile files[] = {
        {"libdevice.10.bc", "nvidia/cu13/nvvm/libdevice", "nvvm/libdevice", "nvvm/libdevice"},
        {"libdevice.10.bc", "nvidia/cuda_nvcc/nvvm/libdevice", NULL, NULL},
    };
    KpToolkitSearch search = {.variable = KP_LIBDEVICE_VARIABLE,
                              .files = files,
                              .file_count = KP_COUNT(files),
                              .accept = accept_libdevice,
                              .context = path};
    return kp_toolkit_search(&search,
                             "with `llvm_cuda`, this kernel's maths needs NVIDIA's libdevice, "
                             "which was not found; run `pip install nvidia-nvvm`",
                             error);
}
