/* The way into kernpkg._pickling, and what it needs to know of a definition. */
#ifndef KP_PYEXT_PICKLING_H
#define KP_PYEXT_PICKLING_H

#include "state.h"

bool kp_init_pickling(PyObject *module, KpState *state);

/* Either __reduce__ or __reduce_ex__, for a type that kernpkg._pickling.reduce knows. */
PyObject *kp_reduce(PyObject *self, PyObject *protocol);
/* Either __copy__ or __deepcopy__, which would otherwise go by way of a pickle. */
PyObject *kp_copy_as_itself(PyObject *self, PyObject *memo);

#define KP_REDUCE_METHOD                           \
    {                                              \
        "__reduce__", kp_reduce, METH_NOARGS, NULL \
    }
/* For what is shared by copies, as Python's functions are. */
#define KP_SHARED_PICKLE_METHODS                                          \
    KP_REDUCE_METHOD, {"__copy__", kp_copy_as_itself, METH_NOARGS, NULL}, \
    {                                                                     \
        "__deepcopy__", kp_copy_as_itself, METH_O, NULL                   \
    }

#endif
