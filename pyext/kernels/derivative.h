/* Derived kernels. Each is a Kernel that no user sees, so it is built and launched like any other.
 * It keeps the lowering that it came from, and so stays true to the launches that a tape recorded,
 * whatever becomes of the kernel. */
#ifndef KP_PYEXT_DERIVATIVE_H
#define KP_PYEXT_DERIVATIVE_H

#include "kernels/build.h"

#include "autodiff/derive.h"

typedef struct KpDerivative {
    KpDerivation derivation;
    KpProgram *source;
    KpOptions options; /* under which `derived` was made, for a target with fused multiply-add */
    KpDerived derived;
    KpError error; /* if it has a kind, there is no such derivative, and `derived` is empty */
    /* What earlier launches have shown, as a guess for the next. */
    double chunks_per_thread, writes_per_thread;
    unsigned launches_to_skip; /* of a footprint that turned out to be most of its array */
} KpDerivative;

/* Remembered until the kernel is lowered again. That there is no derivative is not a failure. */
KpKernel *kp_derived_kernel(KpState *state, KpKernel *kernel, const KpDerivation *derivation);
/* Raises the reason if there is no such derivative. */
bool kp_check_derivative(KpState *state, const KpKernel *derived);
/* A reference to the program that a build of a derived kernel is made from. */
KpProgram *kp_derived_program(KpState *state, const KpKernel *derived, const KpOptions *options,
                              const KpMachine *machine);

void kp_forget_derivatives(KpKernel *kernel);
void kp_free_derivative(KpDerivative *derivative);

/* The user's kernel that a derived one comes from; any other kernel itself. */
static inline KpKernel *kp_underived(KpKernel *kernel)
{
    while (kernel->derivative)
        kernel = (KpKernel *)kernel->decorated.original;
    return kernel;
}

#endif
