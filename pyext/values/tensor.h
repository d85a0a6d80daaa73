/* Vectors, matrices, quaternions and transforms on the host. */
#ifndef KP_PYEXT_TENSOR_H
#define KP_PYEXT_TENSOR_H

#include "values/operand.h"

typedef struct KpTensor {
    PyObject ob_base;
    KpType type;          /* never generic */
    PyObject *attributes; /* __dict__, or NULL until one is set */
    char bytes[];
} KpTensor;

static inline bool kp_is_tensor_instance(KpState *state, PyObject *object)
{
    return PyObject_TypeCheck(object, state->tensor_bases[KP_KIND_NONE]);
}

static inline const KpCompound *kp_form_of(PyObject *tensor)
{
    return kp_compound(((KpTensor *)tensor)->type);
}

static inline char *kp_component_at(PyObject *tensor, Py_ssize_t index)
{
    return ((KpTensor *)tensor)->bytes + index * kp_element_bytes(kp_form_of(tensor)->component);
}

/* tensor_class.c: a class for each type. */

bool kp_init_tensors(PyObject *module, KpState *state);
/* Borrowed; made when first asked for. */
PyTypeObject *kp_tensor_class(KpState *state, KpType type);
/* Of such a class or one derived from it; else KP_VOID, with nothing raised. */
KpType kp_type_of_tensor_class(KpState *state, PyTypeObject *class);

/* tensor.c: what all instances do. */

extern PyType_Spec kp_tensor_spec;
/* Zero if `bytes` is NULL. */
PyObject *kp_tensor_new(KpState *state, KpType type, const void *bytes);

/* tensor_index.c: their parts. */

extern PyGetSetDef kp_axis_attributes[], kp_transform_attributes[];
extern PyMethodDef kp_matrix_methods[];
Py_ssize_t kp_tensor_length(PyObject *self);
PyObject *kp_tensor_item(PyObject *self, Py_ssize_t index);
PyObject *kp_tensor_subscript(PyObject *self, PyObject *key);
int kp_tensor_assign(PyObject *self, PyObject *key, PyObject *value);

/* tensor_fill.c: their components from Python's objects. */

typedef enum KpFit {
    KP_FIT_EXACT, /* an integer must be in range, as an argument's */
    KP_FIT_CAST,  /* an integer wraps, and another tensor is cast, as in a kernel's constructor */
} KpFit;

/* Fills a tensor, or a single scalar, from one number for all components, or from nested sequences
 * and tensors that hold just enough. On failure, some may have been written. */
bool kp_fill_components(KpState *state, PyObject *object, KpType type, KpFit fit, const char *what,
                        void *bytes);

#endif
