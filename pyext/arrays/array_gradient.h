/* An array's gradient: a second array of the same type and shape, on the same device. */
#ifndef KP_PYEXT_ARRAY_GRADIENT_H
#define KP_PYEXT_ARRAY_GRADIENT_H

#include "arrays/array.h"

/* What the arguments of a function that makes an array ask for. */
typedef struct KpGradientWish {
    bool is_required, is_retained;
    PyObject *given; /* borrowed; the gradient to use, or NULL */
} KpGradientWish;

/* From bound arguments. One that was not given leaves its field at the caller's default. */
bool kp_read_gradient_wish(KpState *state, PyObject *requires_grad, PyObject *retain_grad,
                           KpGradientWish *wish);
/* Steals `array`, which is new or NULL, and returns it or NULL. */
PyObject *kp_grant_gradient_wish(KpState *state, KpArray *array, KpGradientWish wish);

/* Zeros that could be the gradient of `array`. */
KpArray *kp_allocate_gradient(KpState *state, const KpArray *array, bool is_scratch);
/* Checks `gradient`, which is any object. NULL and None take the gradient away. */
bool kp_set_gradient(KpState *state, KpArray *array, PyObject *gradient);

/* The array as a struct holds it in memory. From then on it keeps that gradient alive. */
bool kp_store_array(KpState *state, KpArray *array, const char *what, KpStoredArray *stored);
/* Whether its gradient has been given, replaced or taken away since it was last stored. */
bool kp_stored_gradient_is_stale(const KpArray *array);

PyObject *kp_array_get_grad(PyObject *self, void *closure);
PyObject *kp_array_get_requires_grad(PyObject *self, void *closure);
PyObject *kp_array_get_retain_grad(PyObject *self, void *closure);
int kp_array_set_grad(PyObject *self, PyObject *value, void *closure);
int kp_array_set_requires_grad(PyObject *self, PyObject *value, void *closure);
int kp_array_set_retain_grad(PyObject *self, PyObject *value, void *closure);

#endif
