/* Files named by the hash of a device image, in the folder STANDIN_STORE. The wrapper of NVRTC
 * leaves an image's source there, so the image itself is the real one, and any later process that
 * loads it, from the kernel cache or an ahead-of-time file, can run it. */
#ifndef STANDIN_STORE_H
#define STANDIN_STORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Path {
    char text[1024];
} Path;

uint64_t hash_bytes(const void *bytes, size_t size);

/* The driver is not told an image's size: PTX ends at its NUL, and a CUBIN's header says. */
size_t image_size(const void *image);

Path store_path(uint64_t hash, const char *suffix);

/* Where to write a file that is then renamed into the store, which processes share. */
Path scratch_path(void);

void write_file(Path path, const void *bytes, size_t size);

/* The contents and a NUL, to be freed; NULL if there is no such file. */
char *read_file(Path path);

#endif
