#include "store.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

uint64_t hash_bytes(const void *bytes, size_t size)
{
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
    return hash;
}

size_t image_size(const void *image)
{
    if (strncmp(image, ELFMAG, SELFMAG))
        return strlen(image);
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    size_t sections_end = header.e_shoff + (size_t)header.e_shnum * header.e_shentsize;
    size_t segments_end = header.e_phoff + (size_t)header.e_phnum * header.e_phentsize;
    return sections_end > segments_end ? sections_end : segments_end;
}

Path store_path(uint64_t hash, const char *suffix)
{
    Path path;
    snprintf(path.text, sizeof path.text, "%s/%016lx.%s", getenv("STANDIN_STORE"), hash, suffix);
    return path;
}

Path scratch_path(void)
{
    return store_path(gettid(), "partial");
}

void write_file(Path path, const void *bytes, size_t size)
{
    Path scratch = scratch_path();
    FILE *file = fopen(scratch.text, "wb");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) ||
        rename(scratch.text, path.text)) {
        perror(path.text);
        abort();
    }
}

char *read_file(Path path)
{
    FILE *file = fopen(path.text, "rb");
    if (!file)
        return NULL;
    struct stat status;
    fstat(fileno(file), &status);
    char *contents = malloc(status.st_size + 1);
    contents[fread(contents, 1, status.st_size, file)] = 0;
    fclose(file);
    return contents;
}
