/* Python's spellings of a KpType: dtypes and array annotations. */
#ifndef KP_PYEXT_TYPES_H
#define KP_PYEXT_TYPES_H

#include "state.h"

bool kp_init_types(PyObject *module, KpState *state);

/* The type that an annotation or a dtype names: our scalar types, `float`, `int`, `bool`, NumPy's
 * scalar types and dtypes, and array annotations. KP_VOID, with nothing raised, for the rest. */
KpType kp_type_from_python(KpState *state, PyObject *object);
/* The same for a `dtype` argument: raises unless it names a scalar. */
bool kp_read_dtype(KpState *state, PyObject *object, KpType *type);
/* For an `ndim` argument. One that was not given leaves *rank as it is. */
bool kp_read_rank(KpState *state, PyObject *object, unsigned *rank);
/* One of our scalar types, or an array annotation. */
PyObject *kp_type_to_python(KpState *state, KpType type);

/* A type as a user writes it: "float32", "array[int32]", "array2d[float32]". */
typedef struct KpSpelling {
    char text[24];
} KpSpelling;
KpSpelling kp_spell_type(KpType type);

/* `array[subscript]`, or with a `rank` other than 0, `array<rank>d[subscript]`. */
PyObject *kp_subscript_array(KpState *state, PyObject *subscript, unsigned rank);

/* Between scalars and NumPy's type numbers. KP_VOID for a number that has no scalar. */
KpType kp_type_from_numpy(int type_number);
int kp_type_to_numpy(KpType type);

#endif
