/* Spelling IR from the device pass as CUDA C. */
#ifndef KP_EMIT_CUDA_H
#define KP_EMIT_CUDA_H

#include "passes/pass.h"

const char *kp_emit_cuda(const KpCompile *c);

/* For the emitter's own files: a value's name or constant, and an instruction's expression. */
const char *kp_cuda_operand(KpArena *arena, const KpFunction *function, KpRef ref);
const char *kp_cuda_expression(KpArena *arena, const KpFunction *function, const KpInst *inst);

#endif
