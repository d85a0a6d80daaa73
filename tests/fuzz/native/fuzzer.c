#include "fuzzer.h"

#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

static Parser *parser;

int LLVMFuzzerInitialize(const int *count, char ***arguments)
{
    static const struct {
        const char *option;
        Parser *parser;
    } parsers[] = {{"--parser=ir", fuzz_ir},
                   {"--parser=format", fuzz_format},
                   {"--parser=cache", fuzz_cache},
                   {"--parser=archive", fuzz_archive}};
    for (size_t k = 0; *count > 1 && k < sizeof parsers / sizeof *parsers; k++)
        if (strcmp((*arguments)[1], parsers[k].option) == 0)
            parser = parsers[k].parser;
    CHECK(parser);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    char *copy = memcpy(calloc(size + 1, 1), input, size);
    parser(copy, size);
    free(copy);
    return 0;
}

/* Without O_TRUNC, after which ext4 would flush the file. */
void write_file(const char *path, const char *bytes, size_t size)
{
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    CHECK(write(file, bytes, size) == (ssize_t)size && ftruncate(file, (off_t)size) == 0);
    close(file);
}
