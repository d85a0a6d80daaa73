/* Running a launch's adjoint, for a tape or for launch(adjoint=True). */
#ifndef KP_PYEXT_ADJOINT_H
#define KP_PYEXT_ADJOINT_H

#include "gradients/call.h"

/* Sets `varies` and `holds_gradients` from the arrays' own gradients. Whether any has one. */
bool kp_find_gradients(const KpCall *call, KpDerivation *derivation);

/* Raises, at the line, if the adjoint needs what memory no longer holds after the launch. */
bool kp_check_needs_no_tape(KpState *state, const KpKernel *kernel, const KpDerived *derived);

/* `given` is as for kp_begin_arguments. `shadows` has a gradient or NULL for each leaf, or is NULL
 * for the arrays' own. `log` is a tuple of arguments, or NULL. `retained` is a dict: see below. */
bool kp_run_adjoint(KpState *state, const KpCall *call, const bool *is_written, KpKernel *adjoint,
                    PyObject *const *given, KpArray *const *shadows, PyObject *log,
                    PyObject *retained);

/* With `retain_grad`, an adjoint still takes the gradient of what was stored, or else earlier
 * stores would be credited too. What it took is summed in a dict by gradient, and given back at the
 * end. The first two go before and after the adjoint; the second steals `before`. */
KpArray *kp_begin_retaining(KpState *state, const KpArray *gradient);
bool kp_end_retaining(KpState *state, KpArray *gradient, KpArray *before, PyObject *retained);
bool kp_give_back_retained(KpState *state, PyObject *retained);

/* `arguments` has one item for each leaf. `adjoints` has one for each parameter, or fewer; None
 * stands for the argument's own gradient. */
bool kp_launch_adjoint(KpState *state, KpKernel *kernel, const KpSite *site,
                       const KpExtents *extents, PyObject *const *arguments,
                       const KpReferences *adjoints);
/* Adds `adj_inputs` and `adj_outputs` to an empty `adjoints`, which the caller always releases. */
bool kp_gather_adjoints(KpState *state, const KpKernel *kernel, PyObject *inputs, PyObject *outputs,
                        KpReferences *adjoints);

#endif
