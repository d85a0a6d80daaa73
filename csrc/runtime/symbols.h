/* The only routines that generated code may call. Thread-safe. */
#ifndef KP_RUNTIME_SYMBOLS_H
#define KP_RUNTIME_SYMBOLS_H

#include "base/options.h"

/* Returns `bytes`, for a split kernel's frame, or stops the launch if the stack lacks them. */
struct KpWorker;
uint64_t kp_rt_claim_stack(struct KpWorker *worker, uint64_t bytes);

/* 0 for any other name. Call it under kp_delay_fork. */
uintptr_t kp_symbol_address(const char *name);

/* KpTarget.find_vector_math, from glibc's libmvec. */
bool kp_find_vector_math(const KpTarget *target, const char *function, unsigned arity,
                         unsigned lanes, char symbol[static 32]);

#endif
