#include "runtime/arguments.h"

#include <stdlib.h>

size_t kp_block_bytes(const KpLaunch *launch)
{
    size_t size = sizeof(KpGrid);
    for (unsigned parameter = 0; parameter < launch->plan->parameter_count; parameter++)
        size += kp_argument_bytes(launch->types[parameter]);
    return size;
}

int64_t kp_element_count(const KpArrayArgument *array, unsigned rank)
{
    int64_t count = 1;
    for (unsigned axis = 0; axis < rank; axis++)
        if (__builtin_mul_overflow(count, array->shape[axis], &count))
            count = INT64_MAX;
    return count;
}

/* Each axis must step over all that the axes with steps no larger than its own can reach. */
bool kp_elements_are_distinct(const KpArrayArgument *array, const KpArrayCursor *at)
{
    for (unsigned axis = 0; axis < at->rank; axis++) {
        int64_t step = llabs(array->strides[axis]), reach = at->element_bytes;
        for (unsigned inner = 0; inner < at->rank; inner++)
            if (inner != axis && array->shape[inner] > 1 && llabs(array->strides[inner]) <= step)
                reach += (array->shape[inner] - 1) * llabs(array->strides[inner]);
        if (array->shape[axis] > 1 && step < reach)
            return false;
    }
    return true;
}

KpAddresses kp_addresses_of(const KpArrayArgument *array, const KpArrayCursor *at)
{
    KpAddresses span = {(uintptr_t)array->data, (uintptr_t)array->data + at->element_bytes};
    for (unsigned axis = 0; axis < at->rank; axis++) {
        if (array->shape[axis] == 0)
            return (KpAddresses){0};
        uintptr_t reach = (uintptr_t)(array->shape[axis] - 1) * (uintptr_t)array->strides[axis];
        *(array->strides[axis] < 0 ? &span.begin : &span.end) += reach;
    }
    return span;
}

bool kp_is_aligned(const KpArrayArgument *array, const KpArrayCursor *at)
{
    uintptr_t bits = (uintptr_t)array->data;
    for (unsigned axis = 0; axis < at->rank; axis++)
        if (array->shape[axis] > 1)
            bits |= (uintptr_t)array->strides[axis];
    return !(bits & (at->element_bytes - 1)) || kp_element_count(array, at->rank) == 0;
}
