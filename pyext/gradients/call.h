/* One launch, held so that it can be differentiated, now or later. */
#ifndef KP_PYEXT_CALL_H
#define KP_PYEXT_CALL_H

#include "arrays/array.h"
#include "kernels/derivative.h"
#include "launches/launch.h"

typedef struct KpCall {
    KpKernel *kernel;
    KpSite site; /* devices last as long as the module; the stream is borrowed */
    KpExtents extents;
    /* A tuple with one item for each leaf: one of our arrays, None, or a value that nothing else
     * can change. */
    PyObject *leaves;
    PyObject *held; /* a list of the arrays in structs and behind ids; NULL if there can be none */
    Py_ssize_t first_behind_id; /* among those */
    bool writes_held_arrays;    /* it may, if there are any */
    KpAddressUse addresses;
} KpCall;

/* Raises what launching would, short of running it. `is_written` gets a flag for each leaf. The
 * caller clears the call even after a failure. */
bool kp_hold_call(KpState *state, KpKernel *kernel, const KpSite *site, const KpExtents *extents,
                  PyObject *const *arguments, KpCall *call, bool *is_written);
void kp_clear_call(KpCall *call);

/* Borrowed. NULL unless the leaf is an array that has elements. */
KpArray *kp_call_array(const KpCall *call, uint32_t leaf);
int64_t kp_call_threads(const KpCall *call);

static inline Py_ssize_t kp_held_count(const KpCall *call)
{
    return call->held ? PyList_Size(call->held) : 0;
}

static inline KpArray *kp_held_array(const KpCall *call, Py_ssize_t index)
{
    return (KpArray *)PyList_GetItem(call->held, index);
}

/* Whether an element of the type has floats of its own, outside any arrays that it holds. */
bool kp_has_floats(KpType type);
/* Borrowed. NULL for NULL, and for an array that has no gradient or no floats. */
KpArray *kp_gradient_of(const KpArray *array);

/* All but `varies` and `holds_gradients`. */
void kp_begin_derivation(const KpCall *call, const bool *is_written, KpDerivativeKind kind,
                         KpDerivation *derivation);

/* The arguments of a derived kernel start with these, or with `given` unless that is NULL. */
void kp_begin_arguments(const KpCall *call, PyObject *const *given, KpReferences *arguments);
/* Steals `object`, which may be NULL after a failure. */
bool kp_add_argument(KpReferences *arguments, void *object);

/* Contiguous, of one axis, or of two if `columns` is not negative. */
KpArray *kp_new_scratch(KpState *state, PyObject *device, KpType element, int64_t rows,
                        int64_t columns, bool zeroed);
/* Waits for the one int64 of a scratch array. */
bool kp_read_counter(KpState *state, const KpArray *counter, int64_t *count);

/* Launches one of the generic kernels of kernpkg.lib._tape, unseen by any tape. `format` is that of
 * Py_BuildValue, for a tuple of the arguments. */
bool kp_run_helper(KpState *state, const char *name, PyObject *device, const KpExtents *extents,
                   const char *format, ...);

/* Values are saved on a device's current stream. So work on another, which is a bound argument,
 * must take turns with it: this makes each wait for what the other has been given so far. */
bool kp_join_streams(KpState *state, PyObject *device, PyObject *stream);
/* Like kp_run_kernel, with the streams joined before and after. */
bool kp_run_in_order(KpState *state, KpKernel *kernel, const KpSite *site, const KpExtents *extents,
                     PyObject *const *arguments);

/* If the pending exception is one of ours, other than a lack of memory, clears it and is true. */
bool kp_forget_fault(KpState *state);

#endif
