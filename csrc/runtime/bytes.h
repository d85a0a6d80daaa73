#ifndef KP_RUNTIME_BYTES_H
#define KP_RUNTIME_BYTES_H

#include <stddef.h>

/* Whoever is given one frees `data`. */
typedef struct KpBytes {
    char *data;
    size_t size;
} KpBytes;

#endif
