/* Calls and operators that Python asks for, done by a kernel's rules. */
#ifndef KP_PYEXT_REQUEST_H
#define KP_PYEXT_REQUEST_H

#include "state.h"

#include "lang/lang.h"

/* Calls a BUILTIN or a FUNCTION with a tuple and a dict, which may be NULL. So may `host` and
 * `options`, unless it is a FUNCTION. Prints to sys.stdout, answers Ctrl-C, and writes what `ref`
 * parameters were left holding back into tensors and structs. `memo` is as in KpRequest. */
PyObject *kp_request_call(KpState *state, const KpValue *callee, PyObject *arguments,
                          PyObject *keywords, KpHost *host, const KpOptions *options, KpMemo *memo);

/* NotImplemented unless each operand is a number or a tensor. `right` is NULL if it is unary. */
PyObject *kp_request_operator(KpState *state, KpOperator operation, PyObject *left,
                              PyObject *right);

#endif
