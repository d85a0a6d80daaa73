/* The compiler, LLVM and NVRTC recurse as deep as a kernel nests, and the caller's thread may have
 * a small stack. So work that can move to another thread does, and the rest checks as it goes. */
#ifndef KP_BASE_STACK_H
#define KP_BASE_STACK_H

#include "base/error.h"

#include <stddef.h>

struct KpArena;

/* As much as a main thread usually has. Address space only. */
enum { KP_DEEP_STACK_BYTES = 8 << 20 };

/* The bytes of stack that the calling thread has left, or SIZE_MAX if it cannot tell. */
size_t kp_stack_room(void);

/* Returns work(context), from a new thread unless this one has half of a deep stack left. So `work`
 * must not call the host. False, with `error` filled, if no thread could start. */
bool kp_with_deep_stack(bool (*work)(void *context), void *context, KpError *error);
/* kp_arena_run, in the same way. */
bool kp_arena_run_deep(struct KpArena *arena, KpError *error, void (*stage)(void *context),
                       void *context);

/* For recursion that calls the host. False, with `error` filled, once the stack is nearly spent. */
bool kp_has_stack(const KpPosition *position, KpError *error);

#endif
