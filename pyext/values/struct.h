/* Structs on the host. kernpkg/_struct.py makes their classes. */
#ifndef KP_PYEXT_STRUCT_H
#define KP_PYEXT_STRUCT_H

#include "state.h"

/* A class's `_layout_`. Identical definitions share a type, but each has its own methods. */
typedef struct KpLayout {
    PyObject ob_base;
    KpType type;
    PyTypeObject *class;
    PyObject *indices; /* a dict by name */
    PyObject *inner;   /* a tuple by member: the layout of a struct, else None */
} KpLayout;

/* Each member is an object that it alone holds, unless that is a number or an array. So a write to
 * `s.v[0]` reaches the struct, and a value that was read stays as it is when `s.v` is assigned. */
typedef struct KpStruct {
    PyObject ob_base;
    KpType type;
    KpLayout *layout;
    PyObject **members; /* each has been checked against its type */
} KpStruct;

/* struct_class.c: definitions. What these return is borrowed. */

bool kp_init_structs(PyObject *module, KpState *state);
/* NULL or KP_VOID, with nothing raised, for a class that @struct has not made. */
KpLayout *kp_layout_of_class(KpState *state, PyTypeObject *class);
KpType kp_type_of_struct_class(KpState *state, PyTypeObject *class);
/* Of the last definition that has this type. */
KpLayout *kp_layout_of_type(KpState *state, KpType type);
PyTypeObject *kp_struct_class(KpState *state, KpType type);

/* struct.c: instances. */

extern PyType_Spec kp_struct_spec;
int kp_struct_init(PyObject *self, PyObject *arguments, PyObject *keywords);
/* See kp_element_to_python. */
PyObject *kp_struct_new(KpState *state, KpType type, const char *bytes, PyObject *arrays);
/* Gives every member of an instance the value that it has in `bytes`. */
bool kp_struct_load(PyObject *instance, const char *bytes, PyObject *arrays);

#endif
