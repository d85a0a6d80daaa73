/* array2d[float] and ref[float]: types that have no class of their own. */
#ifndef KP_PYEXT_ANNOTATION_H
#define KP_PYEXT_ANNOTATION_H

#include "state.h"

/* With no element it is `array2d` or `ref` itself, which takes a subscript. */
typedef struct KpAnnotation {
    PyObject ob_base;
    KpType type;
    bool is_reference;
} KpAnnotation;

bool kp_init_annotations(PyObject *module, KpState *state);

PyObject *kp_annotation_new(KpState *state, KpType type, bool refers);

#endif
