/* A monotonic clock. A reading takes some 25 ns and no system call. */
#ifndef KP_RUNTIME_CLOCK_H
#define KP_RUNTIME_CLOCK_H

#include <stdint.h>
#include <time.h>

enum { KP_MICROSECOND = 1000, KP_MILLISECOND = 1000000, KP_SECOND = 1000000000 };

static inline int64_t kp_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * KP_SECOND + now.tv_nsec;
}

/* The seconds since *mark, which moves to now. */
static inline double kp_lap_seconds(int64_t *mark)
{
    int64_t start = *mark;
    *mark = kp_nanoseconds();
    return (double)(*mark - start) / KP_SECOND;
}

#endif
