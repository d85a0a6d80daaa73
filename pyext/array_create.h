/* The ways to make an array: over new memory, from data, or at an address. */
#ifndef KP_PYEXT_ARRAY_CREATE_H
#define KP_PYEXT_ARRAY_CREATE_H

#include "array.h"

typedef struct KpPlacement {
    PyObject *device; /* borrowed */
    bool pinned;      /* has an effect only on the CPU, and only where there is a CUDA device */
} KpPlacement;

/* Resolves the arguments that say where an array lives. One that was not given leaves its field at
 * the caller's default, and no device at all means the default one. */
bool kp_read_placement(KpState *state, PyObject *device, PyObject *pinned, KpPlacement *placement);
/* Raises if either argument is true. */
bool kp_refuse_gradients(KpState *state, PyObject *requires_grad, PyObject *retain_grad);

/* Fills all of `layout` but its data. `shape` is an integer or a sequence of them, and means (0,)
 * when not given; `strides` are row-major when not given. Refuses sizes that overflow. */
bool kp_read_layout(KpState *state, KpType element, PyObject *shape, PyObject *strides,
                    KpView *layout);
/* The same, with row-major strides, for another view's shape and type. */
KpView kp_compact_layout(const KpView *like);

KpArray *kp_array_allocate(KpState *state, KpView layout, bool zeroed, KpPlacement placement);
/* A contiguous copy. */
KpArray *kp_array_clone(KpState *state, const KpView *source, KpPlacement placement);
/* `element` is KP_VOID to keep the data's own, and `shape` need not be given. Without `copy`, the
 * memory is shared if the data has any, in that place, and needs no conversion. `device` and
 * `pinned` are bound arguments; with no device, CUDA data stays on its own. */
KpArray *kp_array_from_data(KpState *state, PyObject *data, KpType element, PyObject *shape,
                            bool copy, PyObject *device, PyObject *pinned);
/* Describes the data as `element`, or as it is for KP_VOID, and returns what keeps that memory
 * alive. It is the data's own where that is possible; conversions are made on the host. */
PyObject *kp_view_data(KpState *state, PyObject *data, KpType element, KpView *view);

/* array's tp_new. */
PyObject *kp_array_construct(PyTypeObject *class, PyObject *arguments, PyObject *keywords);

#endif
