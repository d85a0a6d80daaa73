/* One libFuzzer program for the parsers in C. --parser=NAME picks one. */
#ifndef FUZZER_H
#define FUZZER_H

#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)   \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

/* The input is the parser's to change, and has a NUL after it. */
typedef void Parser(char *input, size_t size);
Parser fuzz_ir, fuzz_format, fuzz_cache, fuzz_archive;

void write_file(const char *path, const char *bytes, size_t size);

#endif
