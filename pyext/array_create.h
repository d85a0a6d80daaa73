/* The ways to make an array: over new memory, from data, or at an address. */
#ifndef KP_PYEXT_ARRAY_CREATE_H
#define KP_PYEXT_ARRAY_CREATE_H

#include "array.h"

/* Resolves the arguments that say where an array lives, any of which may be NULL. The device is
 * borrowed. */
PyObject *kp_read_placement(KpState *state, PyObject *device, PyObject *requires_grad,
                            PyObject *retain_grad);

/* Fills all of `layout` but its data. `shape` is an integer or a sequence of them, and means (0,)
 * when not given; `strides` are row-major when not given. Refuses sizes that overflow. */
bool kp_read_layout(KpState *state, KpType element, PyObject *shape, PyObject *strides,
                    KpView *layout);
/* The same, with row-major strides, for another view's shape and type. */
KpView kp_compact_layout(const KpView *like);

KpArray *kp_array_allocate(KpState *state, KpView layout, bool zeroed, PyObject *device);
/* `element` is KP_VOID to keep the data's own, and `shape` need not be given. Without `copy`, the
 * memory is shared if the data has any and needs no conversion. */
KpArray *kp_array_from_data(KpState *state, PyObject *data, KpType element, PyObject *shape,
                            bool copy, PyObject *device);
/* The data as an ndarray of `element`, shared where that is possible. */
PyObject *kp_data_to_numpy(KpState *state, PyObject *data, KpType element);

/* array's tp_new. */
PyObject *kp_array_construct(PyTypeObject *class, PyObject *arguments, PyObject *keywords);

#endif
