#include "calls.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Failure {
    char function[64];
    int nth, seen, error;
} Failure;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Log calls;
static Failure failures[16];
static size_t failure_count;

void log_line(Log *log, const char *line)
{
    size_t needed = log->length + strlen(line) + 2;
    if (needed > log->capacity)
        log->text = realloc(log->text, log->capacity = 2 * needed);
    log->length += sprintf(log->text + log->length, "%s\n", line);
}

const char *log_text(const Log *log)
{
    return log->length ? log->text : "";
}

static bool matches(const char *pattern, const char *function)
{
    if (strcmp(pattern, "cu*"))
        return !strcmp(pattern, function);
    return strncmp(function, "cuGetError", strlen("cuGetError")) != 0;
}

int note_call(const char *function)
{
    int error = 0;
    pthread_mutex_lock(&lock);
    log_line(&calls, function);
    for (Failure *f = failures; f < failures + failure_count; f++)
        if (matches(f->function, function) && (++f->seen == f->nth || !f->nth))
            error = f->error;
    pthread_mutex_unlock(&lock);
    return error;
}

EXPORT int standin_fail(const char *function, int nth, int error)
{
    if (!has_function(function) || failure_count == COUNT(failures))
        return false;
    Failure failure = {.nth = nth, .error = error};
    snprintf(failure.function, sizeof failure.function, "%s", function);
    pthread_mutex_lock(&lock);
    failures[failure_count++] = failure;
    pthread_mutex_unlock(&lock);
    return true;
}

EXPORT void standin_reset(void)
{
    pthread_mutex_lock(&lock);
    calls.length = failure_count = 0;
    pthread_mutex_unlock(&lock);
}

EXPORT const char *standin_calls(void)
{
    return log_text(&calls);
}

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void start(void)
{
    pthread_atfork(take_lock, drop_lock, drop_lock);
    char function[64];
    int nth = 1, error = 999;
    const char *setting = getenv("STANDIN_FAIL");
    if (setting && sscanf(setting, "%63s %d %d", function, &nth, &error) > 0 &&
        has_function(function)) {
        failures[0] = (Failure){.nth = nth, .error = error};
        strcpy(failures[failure_count++].function, function);
    }
}
