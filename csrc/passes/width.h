/* The part of planning that says how a kernel's threads share vectors. Any answer is correct. */
#ifndef KP_PASSES_WIDTH_H
#define KP_PASSES_WIDTH_H

#include "passes/pass.h"

/* With the reason, for a remark. */
typedef struct KpWidth {
    unsigned lanes;
    const char *reason;
    uint32_t span;
    bool is_ragged;
} KpWidth;

/* Needs the plan's rank, cost and has_loops, and c->waits. */
KpWidth kp_choose_width(const KpCompile *c);
/* Needs the plan's width too. */
KpFolding kp_choose_folding(const KpCompile *c);

#endif
