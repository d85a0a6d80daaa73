/* get_device, synchronize and the other functions over devices. */
#include "devices/device.h"
#include "launches/placement.h"
#include "signature.h"

#include "runtime/cuda/nvrtc.h"

/* For the functions whose one parameter names a device. Borrowed. */
static PyObject *bind_device(const KpSignature *signature, PyObject *module,
                             PyObject *const *arguments, Py_ssize_t count, PyObject *keywords)
{
    KpState *state = PyModule_GetState(module);
    PyObject *name;
    if (!kp_bind(state, signature, arguments, count, keywords, &name))
        return NULL;
    return kp_find_device(state, name);
}

static PyObject *get_device(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                            PyObject *keywords)
{
    static const KpSignature signature = {"get_device", 0, {KP_NAME_ident}};
    return Py_XNewRef(bind_device(&signature, module, arguments, count, keywords));
}

static PyObject *set_device(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                            PyObject *keywords)
{
    static const KpSignature signature = {"set_device", 1, {KP_NAME_ident}};
    KpState *state = PyModule_GetState(module);
    PyObject *name, *device = NULL;
    if (!kp_bind(state, &signature, arguments, count, keywords, &name) ||
        (kp_given(name) && !(device = kp_find_device(state, name))))
        return NULL;
    if (device)
        kp_choose_device(state, device);
    Py_RETURN_NONE;
}

static PyObject *is_device_available(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                                     PyObject *keywords)
{
    static const KpSignature signature = {"is_device_available", 1, {KP_NAME_device}};
    KpState *state = PyModule_GetState(module);
    if (bind_device(&signature, module, arguments, count, keywords))
        Py_RETURN_TRUE;
    if (!PyErr_ExceptionMatches(state->exceptions[KP_EXCEPTION_DEVICE]))
        return NULL;
    PyErr_Clear();
    Py_RETURN_FALSE;
}

static int count_cuda_devices(void)
{
    KpError reason = {0};
    int count = kp_count_cuda_devices(&reason);
    kp_error_clear(&reason);
    return count;
}

static PyObject *get_cuda_device_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return PyLong_FromLong(count_cuda_devices());
}

static PyObject *find_ordinal(KpState *state, int64_t ordinal)
{
    PyObject *name = PyUnicode_FromFormat("cuda:%lld", (long long)ordinal);
    PyObject *device = name ? kp_find_device(state, name) : NULL;
    Py_XDECREF(name);
    return device;
}

static PyObject *get_cuda_device(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                                 PyObject *keywords)
{
    static const KpSignature signature = {"get_cuda_device", 0, {KP_NAME_ordinal}};
    KpState *state = PyModule_GetState(module);
    PyObject *given;
    int64_t ordinal = 0;
    if (!kp_bind(state, &signature, arguments, count, keywords, &given) ||
        !kp_read_integer(state, given, "`ordinal`", &ordinal))
        return NULL;
    return Py_XNewRef(kp_given(given) ? find_ordinal(state, ordinal)
                                      : kp_current_cuda_device(state));
}

static PyObject *get_cuda_devices(PyObject *module, PyObject *Py_UNUSED(ignored))
{
    PyObject *devices = PyList_New(0);
    for (int ordinal = 0, count = count_cuda_devices(); devices && ordinal < count; ordinal++) {
        PyObject *device = find_ordinal(PyModule_GetState(module), ordinal);
        if (!device || PyList_Append(devices, device) < 0)
            Py_CLEAR(devices);
    }
    return devices;
}

static PyObject *get_devices(PyObject *module, PyObject *Py_UNUSED(ignored))
{
    PyObject *devices = get_cuda_devices(module, NULL);
    if (devices && PyList_Insert(devices, 0, ((KpState *)PyModule_GetState(module))->cpu) < 0)
        Py_CLEAR(devices);
    return devices;
}

static PyObject *is_cpu_available(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    Py_RETURN_TRUE;
}

static bool can_run_on_cuda(void)
{
    KpError reason = {0};
    bool can = kp_can_run_on_cuda(&reason);
    kp_error_clear(&reason);
    return can;
}

static PyObject *is_cuda_available(PyObject *module, PyObject *Py_UNUSED(ignored))
{
    return kp_locate_toolkit(PyModule_GetState(module)) ? PyBool_FromLong(can_run_on_cuda()) : NULL;
}

static PyObject *get_preferred_device(PyObject *module, PyObject *Py_UNUSED(ignored))
{
    KpState *state = PyModule_GetState(module);
    if (!kp_locate_toolkit(state))
        return NULL;
    return Py_XNewRef(can_run_on_cuda() ? find_ordinal(state, 0) : state->cpu);
}

/* Until a CUDA device has been named there is nothing to wait for, and no need of the driver. */
static bool has_cuda_work(KpState *state)
{
    return PyDict_Size(state->devices) > 1;
}

static PyObject *synchronize(PyObject *module, PyObject *Py_UNUSED(ignored))
{
    KpState *state = PyModule_GetState(module);
    if (!has_cuda_work(state))
        return kp_none_if(kp_synchronize_device(state, NULL));
    PyObject *devices = PyDict_Values(state->devices);
    bool done = devices;
    for (Py_ssize_t index = 0; done && index < PyList_Size(devices); index++)
        done = kp_synchronize_device(state, kp_cuda_of(PyList_GetItem(devices, index)));
    Py_XDECREF(devices);
    return kp_none_if(done);
}

static PyObject *synchronize_device(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                                    PyObject *keywords)
{
    static const KpSignature signature = {"synchronize_device", 0, {KP_NAME_device}};
    KpState *state = PyModule_GetState(module);
    PyObject *name, *device;
    if (!kp_bind(state, &signature, arguments, count, keywords, &name))
        return NULL;
    /* With no device set, launches have gone wherever their arrays were. */
    if (!kp_given(name) && !state->chosen_device)
        return synchronize(module, NULL);
    return kp_none_if((device = kp_find_device(state, name)) &&
                      kp_synchronize_device(state, kp_cuda_of(device)));
}

static PyObject *version_tuple(int version)
{
    return version ? Py_BuildValue("(ii)", version / 1000, version % 1000 / 10)
                   : Py_NewRef(Py_None);
}

static PyObject *get_cuda_driver_version(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return version_tuple(kp_cuda_driver_version());
}

static const KpNvrtc *find_nvrtc(void)
{
    KpError reason = {0};
    PyThreadState *thread = PyEval_SaveThread();
    const KpNvrtc *nvrtc = kp_nvrtc(&reason);
    PyEval_RestoreThread(thread);
    kp_error_clear(&reason);
    return nvrtc;
}

static PyObject *get_cuda_toolkit_version(PyObject *module, PyObject *Py_UNUSED(ignored))
{
    if (!kp_locate_toolkit(PyModule_GetState(module)))
        return NULL;
    const KpNvrtc *nvrtc = find_nvrtc();
    return version_tuple(nvrtc ? nvrtc->version : 0);
}

static PyObject *get_cuda_supported_archs(PyObject *module, PyObject *Py_UNUSED(ignored))
{
    if (!kp_locate_toolkit(PyModule_GetState(module)))
        return NULL;
    const KpNvrtc *nvrtc = find_nvrtc();
    int count = nvrtc ? nvrtc->architecture_count : 0;
    PyObject *list = PyList_New(count);
    for (int index = 0; list && index < count; index++) {
        PyObject *stolen = PyLong_FromLong(nvrtc->architectures[index]);
        if (!stolen || PyList_SetItem(list, index, stolen) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyMethodDef functions[] = {
    KP_FUNCTION(get_device, "ident=None", "The Device of that name, or the default one."),
    KP_FUNCTION(set_device, "ident",
                "Choose the device for new arrays and for launches, in every thread."),
    KP_FUNCTION(is_device_available, "device", "Whether get_device() would find this device."),
    KP_FUNCTION(get_cuda_device, "ordinal=None", "The Device 'cuda:N', or else 'cuda'."),
    KP_FUNCTION(synchronize_device, "device=None",
                "Wait for one device, as synchronize() does for all.\n\n"
                "With none named or set, it waits for all."),
    KP_PLAIN_FUNCTION(synchronize,
                      "Wait for every device, and raise the first fault of their kernels.\n\n"
                      "A CPU launch has finished when it returns."),
    KP_PLAIN_FUNCTION(get_devices, "A list of the CPU and then every CUDA device."),
    KP_PLAIN_FUNCTION(get_cuda_devices, "A list of the CUDA devices; empty without a driver."),
    KP_PLAIN_FUNCTION(get_cuda_device_count, "The number of CUDA devices; 0 without a driver."),
    KP_PLAIN_FUNCTION(get_preferred_device, "'cuda:0' if is_cuda_available(), or else the CPU."),
    KP_PLAIN_FUNCTION(is_cpu_available,
                      "Whether kernels can run on the CPU, which they always can."),
    KP_PLAIN_FUNCTION(is_cuda_available,
                      "Whether there is a CUDA device, and NVRTC to compile kernels for it."),
    KP_PLAIN_FUNCTION(get_cuda_driver_version,
                      "The newest CUDA that the driver supports, as (major, minor), or None."),
    KP_PLAIN_FUNCTION(get_cuda_toolkit_version, "NVRTC's version, as (major, minor), or None."),
    KP_PLAIN_FUNCTION(get_cuda_supported_archs,
                      "The architectures that NVRTC compiles for; empty without it."),
    {0},
};

bool kp_init_device_functions(PyObject *module, KpState *Py_UNUSED(state))
{
    return PyModule_AddFunctions(module, functions) == 0;
}
