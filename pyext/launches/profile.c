#include "launches/profile.h"

#include "ir/exact_sum.h"
#include "runtime/arguments.h"

#include <math.h>

/* What a launch must move if it touches each element once: a guess that needs no counters. */
static double traffic_bytes(const KpLaunch *launch)
{
    double total = 0;
    for (KpArrayCursor at = {0};
         kp_next_array(launch, &at) && at.parameter < kp_given_count(launch->plan);) {
        const KpArrayArgument *array = kp_array_in(launch->arguments, &at);
        KpAddresses span = kp_addresses_of(array, &at);
        double elements = (double)kp_element_count(array, at.rank);
        if (at.use->own_element)
            elements = fmin(elements, (double)launch->thread_count);
        double bytes = fmin(elements * at.element_bytes, (double)(span.end - span.begin));
        total += bytes * (at.use->read + at.use->written);
    }
    return total;
}

bool kp_profile_on_cpu(const KpLaunch *launch, const KpCode *code, int64_t start, int64_t end)
{
    return kp_succeeded(kp_call_python("kernpkg.profiler", "_note_on_cpu", "(sLdLL)", code->name,
                                       (long long)launch->thread_count, traffic_bytes(launch),
                                       (long long)start, (long long)end));
}

bool kp_profile_node(void *thread, const KpLaunch *launch, const KpCode *code, int64_t start)
{
    int64_t end = kp_nanoseconds();
    PyEval_RestoreThread(thread);
    bool done = kp_profile_on_cpu(launch, code, start, end);
    PyEval_SaveThread();
    return done;
}

bool kp_profile_on_cuda(PyObject *name, const KpLaunch *launch, PyObject *start, PyObject *stream)
{
    return kp_succeeded(kp_call_python("kernpkg.profiler", "_note_on_cuda", "(OLdOO)", name,
                                       (long long)launch->thread_count, traffic_bytes(launch),
                                       start, stream));
}
