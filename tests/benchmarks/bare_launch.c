/* The host's cost of cuLaunchKernel, with no Python in the loop. */
#include <time.h>

typedef int Launch(void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                   unsigned shared_bytes, void *stream, void **arguments, void **extra);

/* Seconds for `count` launches of one thread, or -1 if one fails. */
double time_launches(Launch *launch, void *function, void *stream, void **arguments, int count)
{
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < count; i++)
        if (launch(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, 0))
            return -1;
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec);
}
