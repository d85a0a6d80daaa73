/* What a kernel does to its arrays, and whether its threads may wait for each other. */
#ifndef KP_PASSES_EFFECTS_H
#define KP_PASSES_EFFECTS_H

#include "passes/pass.h"

/* Fills a use for each of the kernel's parameters, given the rank of its tid(). */
void kp_find_uses(KpCompile *c, unsigned rank, KpParameterUse *uses);
/* Its last step, for the CPU: the plan's formula, and the uses' terms in it. */
void kp_find_formula(KpCompile *c, KpParameterUse *uses);

/* Whether the exit of some loop depends on an atomic inside it. */
bool kp_may_wait(KpCompile *c);
/* The same, where calls do nothing and some atomics are known to meet no other thread's.
 * *is_raced says for each value whether it depends on what any other atomic returned. */
bool kp_flat_function_may_wait(KpArena *arena, const KpFunction *function, const bool *is_private,
                               bool **is_raced);

/* For each value, whether it comes by pure ops alone from constants, the kernel's arguments and,
 * if `with_tid`, the thread's index. */
bool *kp_find_fixed(KpArena *arena, const KpFunction *kernel, bool with_tid);

#endif
