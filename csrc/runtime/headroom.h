/* LLVM aborts the process when an allocation fails, and cannot be unwound. So it is entered only if
 * the system would grant all that it may need, besides what other threads have claimed. */
#ifndef KP_RUNTIME_HEADROOM_H
#define KP_RUNTIME_HEADROOM_H

#include "base/error.h"

#include <stddef.h>

/* What compiling that much text, and loading or unloading an object of that size, may take. */
size_t kp_headroom_to_compile(size_t text_bytes);
size_t kp_headroom_to_link(size_t object_bytes);

/* Thread-safe. A claim that succeeds must be ended. `error` may be NULL. */
bool kp_claim_headroom(size_t size_bytes, KpError *error);
void kp_end_claim(size_t size_bytes);

#endif
