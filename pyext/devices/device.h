/* kernpkg.Device: where arrays live and kernels run. There is one object for each device. */
#ifndef KP_PYEXT_DEVICE_H
#define KP_PYEXT_DEVICE_H

#include "state.h"

#include "runtime/cuda/device.h"

typedef struct KpDevice {
    PyObject ob_base;
    PyObject *alias;
    KpCudaDevice *cuda; /* NULL for the CPU */
    PyObject *stream;   /* the Stream over its current stream, once one has been needed */
} KpDevice;

bool kp_init_devices(PyObject *module, KpState *state);
bool kp_init_device_functions(PyObject *module, KpState *state);
bool kp_init_pools(PyObject *module, KpState *state);
bool kp_init_scopes(PyObject *module, KpState *state);

/* NULL for the CPU. */
static inline KpCudaDevice *kp_cuda_of(PyObject *device)
{
    return ((KpDevice *)device)->cuda;
}

/* The functions that return a device lend it; it lasts as long as the module. */

/* The device that a `device` argument names. NULL and None name the one that the user set, or else
 * the default, and choosing that may start the driver. */
PyObject *kp_find_device(KpState *state, PyObject *name);
/* The same, but refuses the CPU, which has no `what`, such as "streams". */
PyObject *kp_find_cuda_device(KpState *state, PyObject *name, const char *what);
/* What "cuda" names: the device that the user set, if that is a CUDA one, or else the first. */
PyObject *kp_current_cuda_device(KpState *state);
/* For one of the runtime's devices, or NULL for the CPU. */
PyObject *kp_device_object(KpState *state, KpCudaDevice *cuda);
/* Raises unless a `stream` argument is left out or None. */
bool kp_check_stream(KpState *state, PyObject *stream);

/* What set_device does. NULL goes back to no choice. */
static inline void kp_choose_device(KpState *state, PyObject *device)
{
    PyObject *previous = state->chosen_device;
    state->chosen_device = Py_XNewRef(device);
    Py_XDECREF(previous);
}

/* These two start the driver. When they give 0, `reason` says what is missing. The second also asks
 * for NVRTC, so it comes after kp_locate_toolkit. */
int kp_count_cuda_devices(KpError *reason);
bool kp_can_run_on_cuda(KpError *reason);

/* Steals `alias`, which may be NULL after a failure, and enters the device in state->devices. */
PyObject *kp_add_device(KpState *state, PyObject *alias, KpCudaDevice *cuda);

/* Tells the runtime where pip puts NVIDIA's files. Finding a CUDA device does so; call it before
 * compiling for CUDA with no device. */
bool kp_locate_toolkit(KpState *state);

#endif
