/* One value of any type that an array can hold, between Python's objects and its bytes in memory.
 * The bytes need not be aligned. */
#ifndef KP_PYEXT_ELEMENT_H
#define KP_PYEXT_ELEMENT_H

#include "state.h"

#include "ir/compound.h"

/* The type of one of our scalars, tensors or struct instances; else KP_VOID, with nothing raised.
 * Runs no Python code. */
KpType kp_type_of_instance(KpState *state, PyObject *object);

/* Raises unless `object` is of this struct or array type. None passes for any array. */
bool kp_require_type(KpState *state, PyObject *object, KpType type, const char *what);

/* Fills kp_bytes_of(type) bytes. A tensor also takes a sequence, an ndarray or one number for all
 * its components. Appends to the list `arrays` each array whose address it stores; that may be
 * NULL. Messages begin with `what`, such as "parameter `g` of kernel `step`". */
bool kp_element_from_python(KpState *state, PyObject *object, KpType type, const char *what,
                            void *bytes, PyObject *arrays);
/* A scalar as a plain number, a tensor or a struct as a new instance. An array is looked up by
 * address in the list `arrays`, which may be NULL; it is None unless it is one of them or a view of
 * one. */
PyObject *kp_element_to_python(KpState *state, KpType type, const void *bytes, PyObject *arrays);

/* Member `index` of a struct instance, which must have that type: an array or None, a struct
 * instance, or any other value. */
PyObject *kp_struct_member(PyObject *instance, uint32_t index);

/* NumPy's dtype for a scalar or a tensor's component, or the structured one for a struct. bfloat16
 * has uint16. */
PyObject *kp_numpy_dtype_of(KpState *state, KpType type);
/* A struct instance as a read-only ndarray of that dtype and no dimensions. */
PyObject *kp_struct_to_numpy(KpState *state, PyObject *instance);

#endif
