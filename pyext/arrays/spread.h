/* Memory as other libraries see it. They have no tensors, so the components are further axes. */
#ifndef KP_PYEXT_SPREAD_H
#define KP_PYEXT_SPREAD_H

#include "arrays/axes.h"

typedef struct KpSpread {
    KpView place; /* all but its shape, strides and type */
    KpType unit;  /* a scalar or a struct */
    KpAxes axes;
} KpSpread;

KpSpread kp_spread(const KpView *view);

typedef enum KpGrouping {
    KP_GROUPED,
    KP_GROUP_SCATTERED, /* the view has its shape, but the components are not adjacent */
    KP_GROUP_MISFIT,    /* the last axes are not the element's, or too many are left */
} KpGrouping;

/* The reverse, for an element whose components have the size of the unit. With no axes left there
 * is one element. Raises nothing. */
KpGrouping kp_group(const KpSpread *spread, KpType element, KpView *view);
/* Raises for a grouping that failed. */
bool kp_refuse_grouping(KpState *state, const KpSpread *spread, KpType element, const char *what,
                        KpGrouping grouping);

/* Between two of one shape and unit, on any devices. `stream` is a bound argument. */
bool kp_copy_spread(KpState *state, const KpSpread *to, const KpSpread *from, PyObject *stream);

/* An ndarray over the host's memory, which keeps `owner` alive. */
PyObject *kp_spread_to_numpy(KpState *state, const KpSpread *spread, PyObject *owner);

#endif
