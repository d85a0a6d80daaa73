/* Our own float32 exp, log, sin and the like, as IR. */
#ifndef KP_PASSES_ELEMENTARY_H
#define KP_PASSES_ELEMENTARY_H

#include "ir/build.h"

bool kp_is_elementary(KpOp op, KpType type);
/* Each lane's result depends on its own operands alone. It needs FMA to be fast. */
KpRef kp_build_elementary(KpBuilder *b, KpOp op, const KpRef *args);
/* The same two values as that gives, for little more than the price of one. */
void kp_build_sin_and_cos(KpBuilder *b, KpRef x, KpRef results[static 2]);

#endif
