/* Text that grows on the heap, for code that has no arena to unwind to. open_memstream would not
 * do: without memory it drops text, and neither ferror nor fclose says so. */
#ifndef KP_BASE_HEAP_TEXT_H
#define KP_BASE_HEAP_TEXT_H

#include "base/error.h"

#include <stddef.h>

/* Starts zeroed. Once an addition has failed, so do all later ones. */
typedef struct KpHeapText {
    char *chars;
    size_t length, capacity;
    bool has_failed;
} KpHeapText;

void kp_heap_printf(KpHeapText *text, const char *format, ...) KP_PRINTF(2, 3);
/* The whole text, which the caller frees; or NULL if any of it was lost, or there is none. */
char *kp_heap_text_take(KpHeapText *text);

#endif
