/* What a launch has printed and the host has not yet been given. Thread-safe. */
#ifndef KP_RUNTIME_OUTPUT_H
#define KP_RUNTIME_OUTPUT_H

#include "base/heap_text.h"
#include "ir/type.h"
#include "runtime/bytes.h"

#include <pthread.h>
#include <stdatomic.h>

/* Starts as KP_OUTPUT_EMPTY, and owns nothing once taken. */
typedef struct KpOutput {
    pthread_mutex_t lock;
    KpHeapText text;
    _Atomic size_t pending_bytes; /* up to the end of the last whole print */
} KpOutput;

#define KP_OUTPUT_EMPTY                   \
    {                                     \
        .lock = PTHREAD_MUTEX_INITIALIZER \
    }

/* Appends one print, whole. False without memory. */
bool kp_output_print(KpOutput *output, const char *format, const KpScalar *values);
KpBytes kp_output_take(KpOutput *output);

#endif
