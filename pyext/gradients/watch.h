/* The gate that the user's launches, copies and fills pass through, so that tapes can record them
 * or save what they overwrite, and tangents can follow them. While nothing is watching, each costs
 * one test. */
#ifndef KP_PYEXT_WATCH_H
#define KP_PYEXT_WATCH_H

#include "arrays/array.h"
#include "arrays/transfer.h"
#include "launches/launch.h"

typedef struct KpLaunchWish {
    bool carries_tangents;
    /* For a launch that an open tape records, a tuple of its arguments by parameter; else NULL. */
    PyObject *listed;
    Py_ssize_t input_count;
    bool is_only_recorded; /* it does not run */
} KpLaunchWish;

/* Like kp_run_kernel. */
bool kp_run_watched(KpState *state, KpKernel *kernel, const KpSite *site, const KpExtents *extents,
                    PyObject *const *arguments, KpLaunchWish wish);
bool kp_run_untaped(KpState *state, KpKernel *kernel, const KpSite *site, const KpExtents *extents,
                    PyObject *const *arguments);

/* Like kp_fill and kp_copy_elements. */
bool kp_fill_array(KpState *state, KpArray *array, PyObject *value);
bool kp_copy_array(KpState *state, KpArray *destination, KpArray *source, KpCopyRange range,
                   PyObject *stream);
/* Steals `copy`, a new array or NULL that has all the elements of `source`, and returns it. */
PyObject *kp_note_clone(KpState *state, PyObject *copy, PyObject *source);
/* Call it before giving `destination` the elements of `source` as another type. */
bool kp_note_conversion(KpState *state, KpArray *destination, KpArray *source);

/* Call it before other code gets the address of an array's memory. That lasts as long as it holds
 * the array's owner, or else `is_for_good`. */
bool kp_expose(KpArray *array, bool is_for_good);
/* The same for a list of arrays and those that they hold, for the length of one call. */
bool kp_expose_briefly(KpState *state, PyObject *arrays);
/* Whether other code may be able to write it now. None runs between the nodes of a graph. */
bool kp_is_exposed(const KpArray *array);

/* Whether an open tape or set of tangents follows the array. */
bool kp_is_differentiated(KpState *state, const KpArray *array);

#endif
