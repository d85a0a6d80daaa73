/* The controls alone, until the driver's functions land. */
#include "calls.h"

bool has_function(const char *name)
{
    return name[0] == 'c';
}

EXPORT const char *standin_refusals(void)
{
    return "";
}

EXPORT void standin_clear_refusals(void)
{
}

EXPORT size_t standin_allocated_bytes(void)
{
    return 0;
}
