/* Telling kernpkg.profiler of launches. */
#ifndef KP_PYEXT_PROFILE_H
#define KP_PYEXT_PROFILE_H

#include "state.h"

#include "runtime/graph.h"

/* For a launch on the CPU. The times are from kp_nanoseconds. */
bool kp_profile_on_cpu(const KpLaunch *launch, const KpCode *code, int64_t start, int64_t end);
/* The same within a graph's replay, under kp_unlock. */
KpLaunchTimer kp_profile_node;

/* For a launch that has just been queued after the Event `start`. `stream` may be None. */
bool kp_profile_on_cuda(PyObject *name, const KpLaunch *launch, PyObject *start, PyObject *stream);

#endif
