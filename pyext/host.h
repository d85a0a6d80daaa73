/* Lowering a kernel, with Python answering its questions. */
#ifndef KP_PYEXT_HOST_H
#define KP_PYEXT_HOST_H

#include "kernel.h"

#include "ir/program.h"

/* The first lowering that succeeds fixes the kernel's view of globals, closures, attributes and
 * statics, and all later ones see the same. Runs the user's code, so other threads may run too. */
KpProgram *kp_lower(KpKernel *kernel, const KpOptions *options);
/* The same, and what it was lowered from, which lies in `arena`; see lang/facts.h. */
KpProgram *kp_lower_stating(KpKernel *kernel, const KpOptions *options, KpArena *arena,
                            KpFacts *facts);

#endif
