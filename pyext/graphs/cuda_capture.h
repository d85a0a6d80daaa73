/* The driver's side of graphs. These raise when they fail. */
#ifndef KP_PYEXT_CUDA_CAPTURE_H
#define KP_PYEXT_CUDA_CAPTURE_H

#include "arrays/view.h"

#include "runtime/cuda/stream.h"

typedef struct KpCudaGraph KpCudaGraph;

/* `mode` is a CUstreamCaptureMode. With `is_external`, another library has begun the capture, and
 * will end it. `loads_kernels` is `force_module_load`, for those that are first needed later. */
KpCudaGraph *kp_begin_cuda_capture(KpState *state, KpCudaStream *stream, int mode, bool is_external,
                                   bool loads_kernels);
/* Even if it fails, the stream works as before. */
bool kp_end_cuda_capture(KpState *state, KpCudaGraph *graph);
/* Takes NULL, and may be called at any time, during a capture too. */
void kp_release_cuda_graph(KpCudaGraph *graph);

/* If the stream is capturing, the graph becomes part of that. */
bool kp_launch_cuda_graph(KpState *state, KpCudaGraph *graph, KpCudaStream *stream);

/* Each body is a callable of no arguments, or NULL. It is called once, while what is queued on
 * `stream` goes into the conditional node. `condition` starts with an int32. */
bool kp_capture_cuda_branch(KpState *state, KpCudaStream *stream, const KpView *condition,
                            PyObject *on_true, PyObject *on_false);
bool kp_capture_cuda_loop(KpState *state, KpCudaStream *stream, const KpView *condition,
                          PyObject *body);

#endif
