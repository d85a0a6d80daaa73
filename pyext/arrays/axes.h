/* Shapes and strides, apart from any memory. Nothing here raises unless it takes the state. */
#ifndef KP_PYEXT_AXES_H
#define KP_PYEXT_AXES_H

#include "arrays/view.h"

enum { KP_MAX_AXES = KP_MAX_RANK + 2 }; /* an array's, and then a matrix's */

typedef struct KpAxes {
    unsigned count;
    int64_t shape[KP_MAX_AXES], strides[KP_MAX_AXES]; /* strides in bytes */
} KpAxes;

KpAxes kp_axes_of(const KpView *view);
/* The memory of `place`, laid out anew. There are at most KP_MAX_RANK axes. */
KpView kp_view_with(const KpView *place, KpType element, const KpAxes *axes);
/* Those of a tensor's components: two for a matrix and one for the rest. Other types have none. */
KpAxes kp_inner_axes(KpType element);
void kp_append_axes(KpAxes *axes, const KpAxes *inner);

int64_t kp_axes_size(const KpAxes *axes);
/* These two are false on overflow. */
bool kp_set_row_major(KpAxes *axes, int64_t element_bytes);
bool kp_axes_reach(const KpAxes *axes, int64_t element_bytes, KpReach *reach);
/* Gives `to`, whose size is that of `from`, the strides that visit the same elements in the same
 * order. False if there are none. */
bool kp_restride(const KpAxes *from, KpAxes *to, int64_t element_bytes);

/* Row-major unless `strides` is given. `shape` is an integer or a sequence of at most `limit`, and
 * means (0,) when not given. Refuses sizes that overflow. */
bool kp_read_axes(KpState *state, PyObject *shape, PyObject *strides, int64_t element_bytes,
                  unsigned limit, KpAxes *axes);
/* The same for a new array: fills all of `layout` but its memory. */
bool kp_read_layout(KpState *state, KpType element, PyObject *shape, PyObject *strides,
                    KpView *layout);
/* A row-major shape for `size` elements, in which one negative extent stands for what is left. */
bool kp_read_new_shape(KpState *state, PyObject *shape, int64_t size, int64_t element_bytes,
                       KpAxes *axes);
/* An integer, or a sequence of 1 to `limit`. */
bool kp_read_integers(KpState *state, PyObject *object, const char *what, unsigned limit,
                      int64_t *integers, unsigned *count);
PyObject *kp_integers_tuple(const int64_t *integers, unsigned count);

#endif
