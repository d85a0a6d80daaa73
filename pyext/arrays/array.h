/* kernpkg.array: typed, strided memory of one to four dimensions. */
#ifndef KP_PYEXT_ARRAY_H
#define KP_PYEXT_ARRAY_H

#include "arrays/view.h"

/* A block that we allocated. The arrays that have its owner share this. */
typedef struct KpAllocation {
    char *start;
    int64_t size_bytes;
    Py_ssize_t array_count;  /* any further references to the owner are other code's */
    bool has_escaped;        /* other code has its address */
    bool has_new_gradient;   /* one of its views has been given a gradient that others lack */
    PyObject *torch_counter; /* owned; the tensors over it share this one's version. Or NULL */
} KpAllocation;

/* Its memory and layout never change, so a launch may read `view` without the GIL. The exception is
 * the end of a loan; see loan.h. */
typedef struct KpArray {
    PyObject ob_base;
    KpView view;      /* owns its `holdings` */
    int64_t capacity; /* in bytes */
    PyObject *device;
    PyObject *owner;          /* keeps the memory and view.memory alive; may be NULL */
    KpAllocation *allocation; /* NULL for other code's memory */
    PyObject *deleter;        /* the one that it was made with, which `owner` calls; or NULL */
    PyObject *attributes, *weak_references;
    struct KpArray *gradient;   /* NULL unless it requires one; see array_gradient.h */
    PyObject *stored_gradients; /* a list, or NULL: each whose address went into a struct */
    struct KpArray *next_to_free;
    bool retains_gradient, is_stored, is_transposed;
    bool is_lent, is_recalled; /* see loan.h */
} KpArray;

bool kp_init_array(PyObject *module, KpState *state);
bool kp_init_array_functions(PyObject *module, KpState *state);

static inline bool kp_is_array(KpState *state, PyObject *object)
{
    return Py_IS_TYPE(object, state->array_type);
}

#endif
