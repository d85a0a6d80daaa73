/* kernpkg.Stream: a queue of work on a CUDA device. */
#ifndef KP_PYEXT_STREAM_H
#define KP_PYEXT_STREAM_H

#include "state.h"

#include "runtime/cuda/stream.h"

typedef struct KpStream {
    PyObject ob_base;
    KpCudaStream *cuda;
    PyObject *device;
} KpStream;

bool kp_init_streams(PyObject *module, KpState *state);

/* Checks the argument that `what` names, and lends it. */
KpStream *kp_read_stream(KpState *state, PyObject *object, const char *what);
/* The same for a `stream` argument that must be on `device`. */
KpStream *kp_read_stream_on(KpState *state, PyObject *object, PyObject *device);

/* `name` is a `device` argument, and the CPU is refused. */
KpStream *kp_current_stream(KpState *state, PyObject *name);
/* With `sync`, the stream first waits for the one that it replaces. */
bool kp_set_current_stream(KpState *state, PyObject *device, PyObject *stream, bool sync);

#endif
