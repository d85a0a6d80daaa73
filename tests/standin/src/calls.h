/* The log of calls, and the failures that a test asked for. The driver and NVRTC each have one. */
#ifndef STANDIN_CALLS_H
#define STANDIN_CALLS_H

#include <stdbool.h>
#include <stddef.h>

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct Log {
    char *text;
    size_t length, capacity;
} Log;

void log_line(Log *log, const char *line);
const char *log_text(const Log *log);

/* Logs a call. Returns the error that it is to fail with, or 0. */
int note_call(const char *function);

/* Each library says which functions it has. */
bool has_function(const char *name);

#endif
