/* kernpkg.map: a function, applied to each element of arrays that broadcast together. */
#ifndef KP_PYEXT_MAP_H
#define KP_PYEXT_MAP_H

#include "state.h"

/* Bound arguments. */
typedef struct KpMapWish {
    PyObject *out, *block_dim, *device;
    bool returns_kernel;
} KpMapWish;

bool kp_init_map(PyObject *module, KpState *state);
PyObject *kp_map(KpState *state, PyObject *function, PyObject *const *given, uint32_t count,
                 KpMapWish wish);

#endif
