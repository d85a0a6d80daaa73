/* kernpkg.Device: where arrays live and kernels run. There is one object for each device. */
#ifndef KP_PYEXT_DEVICE_H
#define KP_PYEXT_DEVICE_H

#include "state.h"

bool kp_init_devices(PyObject *module, KpState *state);

/* The device that a `device` argument names, borrowed. NULL and None name the current one. */
PyObject *kp_find_device(KpState *state, PyObject *name);
/* Raises unless a `stream` argument is left out or None. */
bool kp_check_stream(KpState *state, PyObject *stream);

#endif
