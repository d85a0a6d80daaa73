/* The counter that every loop of every running kernel compares with the value that it last saw: one
 * load from a line that stays in cache. When it moves, they all call kp_rt_poll. Thread-safe. */
#ifndef KP_RUNTIME_ATTENTION_H
#define KP_RUNTIME_ATTENTION_H

#include "ir/abi.h"
#include "runtime/clock.h"

enum { KP_TICK = 50 * KP_MILLISECOND };

/* Points the worker at the counter, and notes its present value. */
void kp_attention_watch(KpWorker *worker);
void kp_attention_call(void);
/* Makes sure that the counter moves within about a tick. While ticks are wanted it is one load. */
void kp_attention_want_tick(void);

#endif
