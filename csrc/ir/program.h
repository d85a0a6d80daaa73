/* A lowered kernel, for those who hold one without looking inside. It never changes, so any number
 * of threads may compile it at once, and it points into nothing of the host's. */
#ifndef KP_IR_PROGRAM_H
#define KP_IR_PROGRAM_H

#include "base/error.h"

typedef struct KpProgram KpProgram;

/* Adds an owner. The program lasts until each has called kp_program_free. Thread-safe. */
KpProgram *kp_program_retain(const KpProgram *program);
void kp_program_free(KpProgram *program);
/* Where a span that generated code reports lies in the source. NULL when it lies nowhere. */
const KpPosition *kp_program_position(const KpProgram *program, uint32_t span);

#endif
