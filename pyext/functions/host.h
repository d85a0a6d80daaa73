/* Lowering a kernel, with Python answering its questions. */
#ifndef KP_PYEXT_HOST_H
#define KP_PYEXT_HOST_H

#include "kernels/kernel.h"

#include "ir/program.h"
#include "lang/lang.h"

/* A key of a kernel's `answers` is a tuple of one of these, an address and a detail. */
typedef enum KpQuestion {
    KP_ASK_NAME,       /* a KpDefinition, and the name */
    KP_ASK_ATTRIBUTE,  /* an object, and the name */
    KP_ASK_STATIC,     /* a KpStatic, and what identifies its variables' values */
    KP_ASK_STATIC_RUN, /* the same, if lowering ran it; the answer is (its names, its result) */
} KpQuestion;

/* A type or a function of kernpkg's. NULL, with nothing raised, for any other name. */
PyObject *kp_find_unprefixed(KpState *state, PyObject *name);

/* The first lowering that succeeds fixes the kernel's view of globals, closures, attributes and
 * statics, and all later ones see the same. Runs the user's code, so other threads may run too. */
KpProgram *kp_lower(KpKernel *kernel, const KpOptions *options);
/* The same, and what it was lowered from, which lies in `arena`; see lang/facts.h. */
KpProgram *kp_lower_stating(KpKernel *kernel, const KpOptions *options, KpArena *arena,
                            KpFacts *facts);
/* Like kp_lower, with the functions' rules; see autodiff/derive.h. */
KpProgram *kp_lower_for_derivatives(KpKernel *kernel, const KpOptions *options);
/* The facts that a first lowering would find now. Fixes nothing. */
bool kp_preview_facts(KpKernel *kernel, const KpOptions *options, KpArena *arena, KpFacts *facts);

/* Whether a function that the kernel found by name has been defined again since the kernel
 * last read its settings. */
bool kp_has_read_redefined(const KpKernel *kernel);

/* Calls a Function by a kernel's rules. A user's reads its globals anew each time, as Python's do.
 */
PyObject *kp_call_function(KpState *state, PyObject *function, PyObject *arguments,
                           PyObject *keywords, const KpOptions *options);

/* As evaluator/infer.h, with the globals as they are now. */
bool kp_infer_types(KpState *state, KpRequest request, KpArena *arena, KpType *types,
                    KpValue *result);

#endif
