/* The reader of kernpkg.config. Options are defined, parsed and checked there; this turns the ones
 * that apply to a kernel into a struct. */
#ifndef KP_PYEXT_SETTINGS_H
#define KP_PYEXT_SETTINGS_H

#include "state.h"

#include "base/options.h"
#include "runtime/cuda/target.h"

/* Where a listing goes: nowhere, to sys.stdout, or to a file that the process's first listing
 * empties. */
typedef struct KpDestination {
    bool enabled;
    const char *path; /* NULL for sys.stdout */
} KpDestination;

/* What decides a CUDA image, besides KpOptions and the device. */
typedef struct KpCudaSettings {
    KpDeviceOptions code;
    KpCudaFormat output;
    unsigned ptx_architecture;        /* 0 for NVRTC's lowest */
    char suffix;                      /* 'a', 'f' or 0 */
    const char *const *build_options; /* ends with NULL */
} KpCudaSettings;

/* Starts zeroed. To use one without the GIL, or across Python code, take a kp_copy_settings. */
typedef struct KpSettings {
    uint64_t epoch; /* stale once state->config_epoch differs */
    /* The same, unless an option asks for more than a plain launch, when it is 0. So a launch tests
     * for all of those at once. */
    uint64_t plain_epoch;
#define SETTING(type, field, value) type field;
#include "settings.def"
    KpOptions code;
    KpCudaSettings cuda;
    unsigned listings; /* a bit for each KpListing that is enabled */
    PyObject *strings; /* owns the text above; holds no cycle, so it needs no traversal */
} KpSettings;

typedef enum KpOptionScope { KP_SCOPE_MODULE = 'M', KP_SCOPE_KERNEL = 'K' } KpOptionScope;

bool kp_init_settings(PyObject *module, KpState *state);

/* Checks a dict or an option string and, if all is well, merges it into the dict `overrides` under
 * canonical names and moves the epoch. None changes nothing. A kernel's `module_options` are of
 * KP_SCOPE_MODULE. */
bool kp_override_options(KpState *state, PyObject *overrides, PyObject *options,
                         KpOptionScope scope);
/* For get_module_options: a dict of every option that a module can set, at its value there. */
PyObject *kp_describe_options(PyObject *module_overrides);

/* Replaces `settings`, or leaves them on failure. Either dict may be NULL. Runs Python code. */
bool kp_read_settings(KpState *state, PyObject *module_overrides, PyObject *kernel_overrides,
                      KpSettings *settings);
void kp_clear_settings(KpSettings *settings);

/* The caller clears the copy. */
static inline KpSettings kp_copy_settings(const KpSettings *settings)
{
    Py_XINCREF(settings->strings);
    return *settings;
}

/* Either may be NULL. */
bool kp_same_text(const char *a, const char *b);
/* Whether two that have been read give the same code for CUDA, or else for the CPU. */
bool kp_same_code(const KpSettings *a, const KpSettings *b, bool for_cuda);
KpCudaPreference kp_cuda_preference(const KpSettings *settings);

/* The settings outside any module. Costs one comparison unless an option has changed. Borrowed,
 * until Python code next runs or the GIL is released. */
const KpSettings *kp_global_settings(KpState *state);

#endif
