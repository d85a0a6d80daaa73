#ifndef KP_RUNTIME_BYTES_H
#define KP_RUNTIME_BYTES_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Whoever is given one frees `data`. */
typedef struct KpBytes {
    char *data;
    size_t size;
} KpBytes;

/* The copy has a NUL after its last byte. False without memory. */
static inline bool kp_copy_bytes(KpBytes bytes, KpBytes *copy)
{
    *copy = (KpBytes){calloc(bytes.size + 1, 1), bytes.size};
    return copy->data && memcpy(copy->data, bytes.data, bytes.size);
}

#endif
