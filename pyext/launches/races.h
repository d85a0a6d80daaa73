/* Telling the user of races between the threads of a launch; see passes/races/races.h. */
#ifndef KP_PYEXT_RACES_H
#define KP_PYEXT_RACES_H

#include "kernels/build.h"
#include "launches/arguments.h"

#include "runtime/launch.h"

bool kp_report_races(KpState *state, KpKernel *kernel, KpBuild *build, const KpLaunch *launch,
                     const KpExtents *extents);

/* Warns or raises, as `enforce_variable_access_ordered` says. The launch has been prepared. */
static inline bool kp_check_races(KpState *state, KpKernel *kernel, KpBuild *build,
                                  const KpLaunch *launch, const KpExtents *extents)
{
    return !kp_may_race(&build->plan, launch->arguments) ||
           kp_report_races(state, kernel, build, launch, extents);
}

#endif
