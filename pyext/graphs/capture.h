/* Graphs, and the captures that make them. Launches, copies, fills and sorts each ask here, just
 * before they would run. On the CPU they then add a node. On CUDA they are queued as ever, and the
 * driver records them; they only say what the graph must keep. */
#ifndef KP_PYEXT_CAPTURE_H
#define KP_PYEXT_CAPTURE_H

#include "arrays/transfer.h"
#include "graphs/cuda_capture.h"
#include "kernels/build.h"

#include "runtime/graph.h"

typedef struct KpGraph {
    PyObject ob_base;
    PyObject *device;
    KpSequence *sequence; /* on the CPU */
    KpCudaGraph *cuda;
    PyObject *kept;    /* a dict by address, of all that its nodes point into */
    PyObject *written; /* likewise, the arrays among them that it writes */
    PyObject *structs; /* likewise, the arrays whose elements lead its kernels to other arrays */
    PyObject *parts;   /* likewise, the graphs that it always launches */
    PyObject *tapes; /* likewise, (tape, change count) for each backward pass of another scope's */
    PyObject *attributes, *weak_references;
    bool writes_anywhere; /* through an address, or a struct in memory */
    bool has_run;         /* to its end, the last time that it was launched */
} KpGraph;

/* The graph itself, or the body of a branch or a loop in it. */
typedef struct KpCapture {
    KpGraph *graph;          /* owned */
    struct KpCapture *outer; /* NULL unless it is a body */
    struct KpCapture *next;  /* among state->captures, the latest first */
    KpSequence *sequence;    /* on the CPU, where nodes go */
    KpCudaStream *stream;    /* on CUDA, where the graph's capture began */
    PyObject *parts;         /* owned; as the graph's, of this scope alone */
    bool is_rewinding;       /* a tape will put back what is written now */
    unsigned long thread;
    uint64_t number; /* no other has it, and it is not 0 */
} KpCapture;

/* The innermost that this thread has begun, on any device or on this one; or NULL. */
KpCapture *kp_thread_capture(KpState *state);
KpCapture *kp_search_captures(KpState *state, const KpCudaDevice *device);
static inline KpCapture *kp_capture_on(KpState *state, const KpCudaDevice *device)
{
    return state->captures ? kp_search_captures(state, device) : NULL;
}

/* The graph keeps these alive. */
bool kp_keep_object(KpCapture *capture, PyObject *object);
bool kp_keep_view(KpCapture *capture, const KpView *view, bool is_written);
/* For a kernel's argument that has holdings. Only of buckets is it known whether it writes them. */
bool kp_keep_held(KpCapture *capture, const KpView *view, bool writes_buckets);
bool kp_keep_build(KpCapture *capture, KpKernel *kernel, KpBuild *build);

/* `object` may be NULL, after a failure. */
bool kp_enter_by_address(PyObject *dict, const void *address, PyObject *object);

/* Nodes of a graph on the CPU. The caller sees to it that their memory is kept. */
bool kp_capture_work(KpCapture *capture, KpNodeWork *work, const void *context, size_t size_bytes);
bool kp_capture_fill(KpCapture *capture, const KpView *destination, const void *element);
bool kp_capture_copy(KpCapture *capture, const KpView *destination, const KpView *source,
                     KpCopyRange range);

/* Raises if this thread is capturing on the device. `action` is like "read an array". */
bool kp_check_not_capturing(KpState *state, const KpCudaDevice *device, const char *action);

bool kp_init_graphs(PyObject *module, KpState *state);
bool kp_init_graph_launches(PyObject *module);

#endif
