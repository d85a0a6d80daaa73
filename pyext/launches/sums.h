/* The accumulators of one launch of a `deterministic` kernel; see ir/exact_sum.h. */
#ifndef KP_PYEXT_SUMS_H
#define KP_PYEXT_SUMS_H

#include "graphs/capture.h"

#include "runtime/cuda/launch.h"

typedef struct KpSums KpSums;

/* For a launch whose arguments are packed, and whose plan `has_sums`. Fills in the accumulators
 * among its parameters, with their memory cleared, and compiles what will round them. `stream` is
 * NULL on the CPU. Borrows all its arguments until kp_release_sums. */
KpSums *kp_begin_sums(KpState *state, KpKernel *kernel, KpBuild *build, KpLaunch *launch,
                      KpCudaStream *stream);
/* Once the launch has run or been queued, adds each sum to its array. */
bool kp_finish_sums(KpSums *sums);
/* Instead of running it on the CPU, adds all of that to a graph, which takes over the sums. */
bool kp_capture_sums(KpSums **sums, KpCapture *capture, const KpLaunch *launch, KpCode *code);
void kp_release_sums(KpSums *sums);

/* The parts, for a caller that has its own memory for the accumulators. */

/* Of kp_rounding_program. Borrowed from `build`, whose machine it shares. */
KpBuild *kp_rounding_build(KpState *state, KpBuild *build, KpType scalar);
extern const KpCudaGeometry kp_rounding_geometry;

#endif
