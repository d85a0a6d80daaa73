/* Objects on disk, by key. Safe between threads and between processes, without locks. Nothing here
 * is an error: an entry that cannot be written or read back whole is a miss. */
#ifndef KP_RUNTIME_CACHE_H
#define KP_RUNTIME_CACHE_H

#include "runtime/bytes.h"

#include <stdbool.h>

bool kp_cache_read(const char *directory, const char *key, KpBytes *object);
/* Makes the directory if need be. */
void kp_cache_write(const char *directory, const char *key, KpBytes object);

#endif
