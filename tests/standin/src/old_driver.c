/* A driver from before CUDA 12, which has no cuGetProcAddress_v2. */
#include <stdlib.h>

#pragma GCC visibility push(default)

int cuInit(unsigned flags)
{
    return flags != 0;
}

int cuDriverGetVersion(int *version)
{
    *version = atoi(getenv("STANDIN_DRIVER"));
    return 0;
}
