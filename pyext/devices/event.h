/* kernpkg.Event: a mark in a CUDA stream. */
#ifndef KP_PYEXT_EVENT_H
#define KP_PYEXT_EVENT_H

#include "state.h"

#include "runtime/cuda/stream.h"

typedef struct KpEvent {
    PyObject ob_base;
    KpCudaEvent *cuda;
    PyObject *device;
    bool lacks_timing; /* false for another library's, of which the driver is the judge */
} KpEvent;

bool kp_init_events(PyObject *module, KpState *state);

/* On a CUDA device. */
KpEvent *kp_event_new(KpState *state, PyObject *device, bool has_timing);

/* Both check the argument that `what` names, and lend it. The second is for an event that will be
 * waited for, and applies `check_dep_resolution`. */
KpEvent *kp_read_event(KpState *state, PyObject *object, const char *what);
KpEvent *kp_read_awaited_event(KpState *state, PyObject *object, const char *what);

#endif
