/* Between Python's objects and the values of lang/value.h, and from the exceptions of the user's
 * code to compile errors. */
#ifndef KP_PYEXT_VALUES_H
#define KP_PYEXT_VALUES_H

#include "state.h"

#include "base/arena.h"
#include "lang/value.h"

/* What `object` means in a kernel. The value borrows `object`, and may point into `arena`. */
bool kp_convert_object(KpState *state, KpArena *arena, PyObject *object, KpValue *value);
/* A tensor, a struct or an array as a CONSTANT; see kp_element_from_python. */
bool kp_convert_element(KpState *state, KpArena *arena, PyObject *object, KpType type,
                        PyObject *arrays, KpValue *value);
/* The object for a compile-time value. */
PyObject *kp_convert_value(KpState *state, const KpValue *value);

/* Whether the pending exception says something of the user's program, as KeyboardInterrupt and
 * MemoryError do not. */
bool kp_may_hold_back(void);
/* If so, clears it and returns it. Else it stays pending, and the result is NULL. */
PyObject *kp_take_exception(void);
/* As in "KeyError: 'x'". */
PyObject *kp_summarize_exception(PyObject *exception);
KpErrorKind kp_kind_of_exception(PyObject *exception);
/* Makes `cause` the __cause__ of the pending exception. */
void kp_set_cause(PyObject *cause);

#endif
