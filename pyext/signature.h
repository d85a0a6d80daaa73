/* Matching a call's arguments to parameters, without building a tuple or a dict. */
#ifndef KP_PYEXT_SIGNATURE_H
#define KP_PYEXT_SIGNATURE_H

#include "state.h"

enum { KP_MAX_SIGNATURE = 16 };

/*     static const KpSignature signature = {"copy", 2, {KP_NAME_dest, KP_NAME_src, KP_NAME_count}};
 *     PyObject *values[3];
 *     if (!kp_bind(state, &signature, arguments, count, keywords, values)) ...
 */
typedef struct KpSignature {
    const char *function;
    int required; /* how many of the first parameters have no default */
    KpName parameters[KP_MAX_SIGNATURE];
} KpSignature;

/* For METH_FASTCALL | METH_KEYWORDS. Sets one value for each parameter: a borrowed reference, or
 * NULL if it was left out. */
bool kp_bind(KpState *state, const KpSignature *signature, PyObject *const *arguments,
             Py_ssize_t count, PyObject *keywords, PyObject **values);
/* The same for tp_new and tp_call; `keywords` is a dict or NULL. */
bool kp_bind_tuple(KpState *state, const KpSignature *signature, PyObject *arguments,
                   PyObject *keywords, PyObject **values);

/* PyMethodDef rows, for a function that calls kp_bind and for one with no parameters. */
/* clang-format off */
#define KP_FUNCTION(name, parameters, doc) \
    {#name, KP_METHOD(name), METH_FASTCALL | METH_KEYWORDS, #name "(" parameters ")\n--\n\n" doc}
#define KP_PLAIN_FUNCTION(name, doc) {#name, name, METH_NOARGS, #name "()\n--\n\n" doc}
/* clang-format on */

/* Whether a bound value is neither left out nor None. */
static inline bool kp_given(PyObject *value)
{
    return value && value != Py_None;
}

/* Read a bound value. One that was not given leaves the result at the caller's default. */
bool kp_read_flag(PyObject *value, bool *flag);
bool kp_read_integer(KpState *state, PyObject *value, const char *what, int64_t *integer);

#endif
