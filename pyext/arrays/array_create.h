/* The ways to make an array: over new memory, from data, or over memory that exists. */
#ifndef KP_PYEXT_ARRAY_CREATE_H
#define KP_PYEXT_ARRAY_CREATE_H

#include "arrays/array.h"
#include "arrays/spread.h"

typedef struct KpPlacement {
    PyObject *device; /* borrowed */
    bool pinned;      /* has an effect only on the CPU, and only where there is a CUDA device */
    bool is_scratch;  /* no user sees it, so the body of a conditional on CUDA may make it */
} KpPlacement;

/* Resolves the arguments that say where an array lives. One that was not given leaves its field at
 * the caller's default, and no device at all means the default one. */
bool kp_read_placement(KpState *state, PyObject *device, PyObject *pinned, KpPlacement *placement);
/* A `dtype` argument. One that was not given, or is `Any`, leaves *element as it is. */
bool kp_read_element(KpState *state, PyObject *dtype, KpType *element);

/* Over memory that `owner`, which may be NULL, keeps alive. */
KpArray *kp_array_wrap(KpState *state, const KpView *view, PyObject *owner);
/* Another view of its memory, with no gradient. */
KpArray *kp_array_alias(KpArray *array, const KpView *view);
KpArray *kp_array_allocate(KpState *state, KpView layout, bool zeroed, KpPlacement placement);
/* A contiguous copy. */
KpArray *kp_array_clone(KpState *state, const KpView *source, KpPlacement placement);
/* A contiguous copy on the host, once all work on the source's device has finished. */
KpArray *kp_array_download(KpState *state, const KpView *source);

/* array_data.c */

/* `element` is KP_VOID to keep the data's own scalars, and `shape` need not be given. Without
 * `copy`, the memory is shared if the data has any, in that place, and needs no conversion.
 * `device` and `pinned` are bound arguments; with no device, CUDA data stays on its own. */
KpArray *kp_array_from_data(KpState *state, PyObject *data, KpType element, PyObject *shape,
                            bool copy, PyObject *device, PyObject *pinned);
/* The data as `element`, over its own memory if that is possible. */
KpArray *kp_array_over_data(KpState *state, PyObject *data, KpType element);

/* array_convert.c */

/* Describes the data with the components of *element, and returns what keeps that memory alive.
 * KP_VOID becomes the data's own unit. Conversions are made on the host; *is_converted says whether
 * they left memory of the data's behind. */
PyObject *kp_convert_data(KpState *state, PyObject *data, KpType *element, KpSpread *spread,
                          bool *is_converted);

/* array_construct.c */

PyObject *kp_array_construct(PyTypeObject *class, PyObject *arguments, PyObject *keywords);
PyObject *kp_array_from_ptr(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                            PyObject *keywords);

#endif
