/* One description of the memory behind an array, an ndarray or any other buffer. */
#ifndef KP_PYEXT_VIEW_H
#define KP_PYEXT_VIEW_H

#include "state.h"

#include "runtime/cuda/memory.h"

typedef struct KpView {
    char *data;                   /* need not be aligned */
    int64_t shape[KP_MAX_RANK];   /* 0 beyond the rank */
    int64_t strides[KP_MAX_RANK]; /* in bytes; may be zero or negative; 0 beyond the rank */
    KpType type;                  /* an array type, or KP_VOID for None */
    bool writable;
    KpCudaDevice *device;      /* NULL for the host's memory, and for None */
    KpCudaMemory *memory;      /* borrowed; the device's or pinned block, if there is one */
    uintptr_t producer_stream; /* another library's, which must be waited for first; or 0 */
} KpView;

/* Describes `object`; None is empty and writable. *keeper becomes NULL, and nothing is allocated,
 * for None, our arrays and ndarrays: the memory lives as long as `object`. For another buffer, or
 * an object with `__cuda_array_interface__`, it is a new reference that keeps the memory in place.
 * Messages begin with `what`, such as "parameter `x` of kernel `step`". */
bool kp_view_from_python(KpState *state, PyObject *object, const char *what, KpView *view,
                         PyObject **keeper);

/* An ndarray over a view of the host's memory, which keeps `owner` alive. */
PyObject *kp_view_to_numpy(const KpView *view, PyObject *owner);

/* An ndarray over any buffer's memory. */
PyObject *kp_buffer_to_numpy(PyObject *object);

/* The bytes that a view can touch: [data + low, data + high). */
typedef struct KpReach {
    int64_t low, high, size_bytes;
} KpReach;

/* False, with nothing raised, when they overflow. */
bool kp_view_reach(const KpView *view, KpReach *reach);
int64_t kp_view_size(const KpView *view);
bool kp_view_is_contiguous(const KpView *view);
static inline bool kp_view_is_pinned(const KpView *view)
{
    return view->memory && !view->device;
}
bool kp_views_may_overlap(const KpView *a, const KpView *b);
/* A range of elements in row-major order, as a 1-D view. False when their spacing is uneven. */
bool kp_view_run(const KpView *view, int64_t offset, int64_t count, KpView *run);

/* A view's shape or strides. */
PyObject *kp_axes_tuple(const int64_t axes[KP_MAX_RANK], KpType type);

#endif
