/* Python's spellings of a KpType: dtypes and array annotations. */
#ifndef KP_PYEXT_TYPES_H
#define KP_PYEXT_TYPES_H

#include "state.h"

bool kp_init_types(PyObject *module, KpState *state);

/* What `float` and `int` mean. To ask is to settle the options `default_fp` and `default_ip`. */
typedef struct KpDefaultTypes {
    KpType of_float, of_int;
} KpDefaultTypes;

static inline KpDefaultTypes kp_default_types(KpState *state)
{
    state->has_used_default_types = true;
    return (KpDefaultTypes){state->has_wide_floats ? KP_F64 : KP_F32,
                            state->has_wide_integers ? KP_I64 : KP_I32};
}

/* The type that an annotation or a dtype names: our scalar, tensor and struct classes, `float`,
 * `int`, `bool`, an integer enum (as `int`), NumPy's scalar types and dtypes, array annotations,
 * tuple[...] and the wildcards. KP_VOID, with nothing raised, for the rest. */
KpType kp_type_from_python(KpState *state, PyObject *object);
/* The T of ref[T]. KP_VOID, with nothing raised, for the rest. */
KpType kp_referred_type(KpState *state, PyObject *object);
bool kp_is_integer_enum(KpState *state, PyObject *object);
/* For a `dtype` argument: raises unless it names a concrete scalar, tensor or struct. */
bool kp_read_dtype(KpState *state, PyObject *object, KpType *type);
/* The same, but it may be generic. */
bool kp_read_dtype_pattern(KpState *state, PyObject *object, KpType *type);
/* The class or the annotation. Of identical structs, the one that was defined last. */
PyObject *kp_type_to_python(KpState *state, KpType type);

/* A type as a user writes it: "float32", "array[int32]", "array2d[float32]". */
typedef struct KpSpelling {
    char text[128];
} KpSpelling;
KpSpelling kp_spell_type(KpType type);

/* `array[subscript]`, or with a `rank` other than 0, `array<rank>d[subscript]`. */
PyObject *kp_subscript_array(KpState *state, PyObject *subscript, unsigned rank);
/* `array(dtype=dtype, ndim=ndim)`, from bound arguments. Either may be generic or not given. */
PyObject *kp_annotate_array(KpState *state, PyObject *dtype, PyObject *ndim);

/* Between scalars and NumPy's type numbers. KP_VOID for a number that has no scalar. A tensor
 * has its component's number, bfloat16 that of uint16, and a struct NPY_VOID. */
KpType kp_type_from_numpy(int type_number);
int kp_type_to_numpy(KpType type);

#endif
