/* AddressSanitizer sees only the ends of what malloc gave. Whoever divides such a block leaves a
 * gap after each piece and poisons all but the pieces. In an ordinary build this costs nothing. */
#ifndef KP_BASE_POISON_H
#define KP_BASE_POISON_H

#ifdef __has_feature
#define KP_HAS_FEATURE(name) __has_feature(name)
#else
#define KP_HAS_FEATURE(name) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || KP_HAS_FEATURE(address_sanitizer)
#include <sanitizer/asan_interface.h>
enum { KP_GAP_BYTES = 32 };
#define KP_POISON __asan_poison_memory_region
#define KP_UNPOISON __asan_unpoison_memory_region
#else
enum { KP_GAP_BYTES = 0 };
#define KP_POISON(memory, size_bytes) ((void)0)
#define KP_UNPOISON(memory, size_bytes) ((void)0)
#endif

#endif
