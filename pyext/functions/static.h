/* kernpkg.static(...): an expression in a kernel that Python evaluates. */
#ifndef KP_PYEXT_STATIC_H
#define KP_PYEXT_STATIC_H

#include "functions/decorated.h"

/* The handle of a STATIC node. Its objects are borrowed from the owner's `kept`. */
typedef struct KpStatic {
    const KpDecorated *owner;
    PyObject *code;
    PyObject *outer_names;        /* a list of what it reads, apart from the node's items */
    PyObject *result, *exception; /* one of them is set if it was evaluated at decoration */
} KpStatic;

/* Whether `callee` now names kernpkg.static. `locals` is the set of the owner's variables. */
bool kp_names_static(KpDecorated *owner, PyObject *locals, const KpNode *callee, bool *is_static);

/* Gives a STATIC node its items and handle, and evaluates `expression`, a node of Python's tree, if
 * all that it reads is bound already: so kernels that are made in a loop differ. */
bool kp_read_static(KpDecorated *owner, PyObject *locals, PyObject *expression, KpNode *node);

/* Evaluates the expression with the dict `names` as its globals. */
PyObject *kp_run_static(const KpStatic *expression, PyObject *names);

/* Steals `object`, which may be NULL. A tensor or a struct can be changed in place, so it gives a
 * copy of one, to be remembered; anything else it gives back. */
PyObject *kp_snapshot(KpState *state, PyObject *object);

#endif
