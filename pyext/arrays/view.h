/* One description of the memory behind an array, an ndarray or another library's tensor. */
#ifndef KP_PYEXT_VIEW_H
#define KP_PYEXT_VIEW_H

#include "state.h"

#include "ir/compound.h"
#include "runtime/cuda/memory.h"

typedef struct KpView {
    char *data;                   /* need not be aligned */
    int64_t shape[KP_MAX_RANK];   /* 0 beyond the rank */
    int64_t strides[KP_MAX_RANK]; /* in bytes; may be zero or negative; 0 beyond the rank */
    KpType type;                  /* an array type, or KP_VOID for None */
    bool writable;
    bool is_staged;            /* see kp_view_as */
    KpCudaDevice *device;      /* NULL for the host's memory, and for None */
    KpCudaMemory *memory;      /* borrowed; the device's or pinned block, if there is one */
    uintptr_t producer_stream; /* another library's, which must be waited for first; or 0 */
    PyObject *holdings;        /* borrowed; see holdings.h. NULL unless the elements hold arrays */
    PyObject *holder; /* borrowed: while it lives, so does the memory. NULL if that is not known */
} KpView;

/* Describes `object`; None is empty and writable. *keeper becomes NULL, and nothing is allocated,
 * for None, our arrays and ndarrays: the memory lives as long as `object`. For another buffer, or
 * an object with an array interface or DLPack, it is a new reference that keeps the memory in
 * place. Messages begin with `what`, such as "parameter `x` of kernel `step`".
 *
 * Another library's data is taken as `element` where it can be: its last axes as a tensor, a
 * structured dtype as a struct, uint16 as bfloat16. Our own arrays, and data of other scalars, keep
 * their type, so the caller still compares. Where the components of a tensor are not adjacent, the
 * view `is_staged`: it is of a contiguous copy, which *keeper owns. */
bool kp_view_as(KpState *state, PyObject *object, KpType element, const char *what, KpView *view,
                PyObject **keeper);
/* Copies what a staged view now holds to where it came from. `stream` is a bound argument. */
bool kp_write_back(KpState *state, PyObject *keeper, PyObject *stream);

static inline bool kp_view_from_python(KpState *state, PyObject *object, const char *what,
                                       KpView *view, PyObject **keeper)
{
    return kp_view_as(state, object, KP_VOID, what, view, keeper);
}

/* The device that holds an array of any kind, borrowed. What cannot be viewed is the CPU's. */
PyObject *kp_find_home(KpState *state, PyObject *object);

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
/* Another view's shape and type, with row-major strides and no memory. */
KpView kp_compact_layout(const KpView *like);

#endif
