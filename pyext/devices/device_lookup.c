/* From a name to a Device, and the choice of the default one. Nothing here starts the driver until
 * a CUDA device or the default is asked for. */
#include "devices/device.h"
#include "errors.h"
#include "signature.h"
#include "unlocked.h"

#include "runtime/cuda/nvrtc.h"
#include "runtime/cuda/pool.h"
#include "runtime/cuda/toolkit.h"

#include <stdlib.h>
#include <string.h>

bool kp_locate_toolkit(KpState *state)
{
    if (state->has_located_toolkit)
        return true;
    PyObject *paths = kp_call_python("kernpkg._options", "site_directories", "()");
    if (!paths)
        return false;
    size_t count = (size_t)PyList_Size(paths);
    const char **directories = PyMem_Calloc(count, sizeof *directories);
    for (size_t index = 0; directories && index < count; index++)
        directories[index] = PyBytes_AsString(PyList_GetItem(paths, (Py_ssize_t)index));
    state->has_located_toolkit =
        (directories && kp_cuda_set_site_directories(directories, count)) || PyErr_NoMemory();
    PyMem_Free((void *)directories);
    Py_DECREF(paths);
    return state->has_located_toolkit;
}

int kp_count_cuda_devices(KpError *reason)
{
    PyThreadState *thread = PyEval_SaveThread();
    int count = kp_cuda_device_count(reason);
    PyEval_RestoreThread(thread);
    return count;
}

static bool can_compile_for_first_device(KpError *reason)
{
    const KpCudaDevice *device = kp_cuda_device(0, reason);
    const KpNvrtc *nvrtc = device ? kp_nvrtc(reason) : NULL;
    return nvrtc && (device->architecture >= (unsigned)nvrtc->architectures[0] ||
                     kp_error_set(reason, KP_ERROR_RUNTIME, NULL,
                                  "cuda:0 is sm_%u, and this NVRTC starts at sm_%d; run `pip "
                                  "install nvidia-cuda-nvrtc-cu12` in its place",
                                  device->architecture, nvrtc->architectures[0]));
}

bool kp_can_run_on_cuda(KpError *reason)
{
    PyThreadState *thread = PyEval_SaveThread();
    /* NVRTC before cuInit, so that a process that ends up on the CPU can still fork freely. With no
     * driver, counting says why, and NVRTC is not loaded for nothing. */
    bool can = (kp_cuda_driver_version() == 0 || kp_nvrtc(reason)) &&
               kp_cuda_device_count(reason) && can_compile_for_first_device(reason);
    PyEval_RestoreThread(thread);
    return can;
}

/* Whether an option that is read at initialisation equals `value`. -1 after raising. */
static int option_is(const char *name, PyObject *value)
{
    PyObject *config = PyImport_ImportModule("kernpkg.config");
    PyObject *actual = config ? PyObject_GetAttrString(config, name) : NULL;
    int equal = actual ? PyObject_RichCompareBool(actual, value, Py_EQ) : -1;
    Py_XDECREF(actual);
    Py_XDECREF(config);
    return equal;
}

static bool settle(const char *name)
{
    return kp_succeeded(kp_call_python("kernpkg._options", "settle", "(s)", name));
}

static bool prepare_device(KpState *state, KpCudaDevice *cuda)
{
    KpError error = {0};
    int pooled = option_is("enable_mempools_at_init", Py_True);
    return pooled >= 0 && settle("enable_mempools_at_init") && kp_locate_toolkit(state) &&
           kp_succeeded(kp_call_python("kernpkg._exit", "watch", "()")) &&
           (pooled || kp_check(state, kp_cuda_pool_set_enabled(cuda, false, &error), &error));
}

PyObject *kp_device_object(KpState *state, KpCudaDevice *cuda)
{
    if (!cuda)
        return state->cpu;
    PyObject *name, *device;
    for (Py_ssize_t cursor = 0; PyDict_Next(state->devices, &cursor, &name, &device);)
        if (kp_cuda_of(device) == cuda)
            return device;
    if (!prepare_device(state, cuda))
        return NULL;
    return kp_add_device(state, PyUnicode_FromFormat("cuda:%d", cuda->ordinal), cuda);
}

static PyObject *open_device(KpState *state, const char *name, int ordinal)
{
    KpError error = {0};
    KpCudaDevice *cuda = kp_count_cuda_devices(&error) ? kp_cuda_device(ordinal, &error) : NULL;
    if (cuda)
        return kp_device_object(state, cuda);
    kp_raise(state, KP_EXCEPTION_DEVICE, "cannot use the device '%s': %s", name, error.message);
    kp_error_clear(&error);
    return NULL;
}

PyObject *kp_current_cuda_device(KpState *state)
{
    if (state->chosen_device && kp_cuda_of(state->chosen_device))
        return state->chosen_device;
    PyObject *first = kp_item_named(state->devices, "cuda:0");
    if (first || !PyErr_ExceptionMatches(PyExc_KeyError))
        return first;
    PyErr_Clear();
    return open_device(state, "cuda", 0);
}

static PyObject *fall_back(KpState *state, const char *reason)
{
    int unnamed = option_is("arch", Py_None);
    int allowed = unnamed ? unnamed : option_is("enable_fallback", Py_True);
    if (allowed == 0)
        return kp_raise(state, KP_EXCEPTION_DEVICE,
                        "`arch` is \"cuda\" and `enable_fallback` is off, but %s", reason);
    return allowed > 0 && kp_log(state, unnamed ? KP_LOG_DEBUG : KP_LOG_WARNING,
                                 "the default device is the CPU, because %s", reason)
               ? state->cpu
               : NULL;
}

static PyObject *choose_default(KpState *state)
{
    int wants_cpu = option_is("arch", ((KpDevice *)state->cpu)->alias);
    if (wants_cpu)
        return wants_cpu > 0 ? state->cpu : NULL;
    if (!kp_locate_toolkit(state))
        return NULL;
    KpError reason = {0};
    PyObject *device = kp_can_run_on_cuda(&reason) ? open_device(state, "cuda:0", 0)
                                                   : fall_back(state, reason.message);
    kp_error_clear(&reason);
    return device;
}

static PyObject *default_device(KpState *state)
{
    if (state->default_device)
        return state->default_device;
    PyObject *device = choose_default(state);
    if (!device || !settle("arch") || !settle("enable_fallback"))
        return NULL;
    if (!state->default_device) /* another thread may have chosen meanwhile */
        state->default_device = Py_NewRef(device);
    return state->default_device;
}

/* The N of "cuda:N", or -1. */
static int parse_ordinal(const char *name)
{
    static const char prefix[] = "cuda:";
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return -1;
    const char *digits = name + strlen(prefix);
    size_t length = strspn(digits, "0123456789");
    return length > 0 && length < 10 && !digits[length] ? (int)strtol(digits, NULL, 10) : -1;
}

static PyObject *find_by_name(KpState *state, PyObject *name)
{
    PyObject *device = PyDict_GetItemWithError(state->devices, name);
    if (device || PyErr_Occurred())
        return device;
    Py_ssize_t length;
    const char *text = PyUnicode_AsUTF8AndSize(name, &length);
    if (text && strlen(text) == (size_t)length) {
        if (!strcmp(text, "cuda"))
            return kp_current_cuda_device(state);
        if (parse_ordinal(text) >= 0)
            return open_device(state, text, parse_ordinal(text));
    }
    return kp_raise(state, KP_EXCEPTION_DEVICE,
                    "unknown device %R; devices are named 'cpu', 'cuda', 'cuda:0', 'cuda:1' and "
                    "so on",
                    name);
}

PyObject *kp_find_device(KpState *state, PyObject *name)
{
    if (!kp_given(name))
        return state->chosen_device ? state->chosen_device : default_device(state);
    if (name == ((KpDevice *)state->cpu)->alias)
        return state->cpu;
    if (Py_IS_TYPE(name, state->device_type))
        return name;
    if (PyUnicode_Check(name))
        return find_by_name(state, name);
    return kp_raise(state, KP_EXCEPTION_DEVICE,
                    "a device is a Device or a name such as 'cpu', not %s",
                    kp_type_name_of(name).text);
}

PyObject *kp_find_cuda_device(KpState *state, PyObject *name, const char *what)
{
    PyObject *device = kp_find_device(state, name);
    if (device == state->cpu)
        return kp_raise(state, KP_EXCEPTION_DEVICE,
                        "the CPU has no %s; name a CUDA device, such as 'cuda:0'", what);
    return device;
}

bool kp_check_stream(KpState *state, PyObject *stream)
{
    return !kp_given(stream) ||
           kp_raise(state, KP_EXCEPTION_ARGUMENT, "the CPU has no streams; leave `stream` out");
}
