/* Arrays whose derivatives are being followed, by a tape or in forward mode, and so must change
 * only in ways that are followed too.
 *
 * Any other write makes a *break*. It does no harm until the array is used again, which is when the
 * owner hears of it. */
#ifndef KP_PYEXT_RESULTS_H
#define KP_PYEXT_RESULTS_H

#include "gradients/ranges.h"
#include "gradients/saved.h"

/* Starts zeroed. */
typedef struct KpResults {
    /* The note is NULL, a checksum if other code can reach it, or a str that names a writer. */
    KpRanges ranges;
    bool has_notes; /* now or earlier */
} KpResults;

/* `story` is a str that says what used the array, and what had changed it. */
typedef bool KpBreakHandler(void *owner, KpArray *result, PyObject *story);

/* Call it before a followed read or write. `user`, like `writer` below, is for messages. */
bool kp_check_results(KpResults *results, KpArray *array, const char *user, KpBreakHandler *handle,
                      void *owner);
/* After a followed write. The first also makes the array a result. */
bool kp_note_result(KpResults *results, KpArray *array);
bool kp_trust_results(KpResults *results, KpArray *array);
/* Call it before a write of ours that is not followed. */
bool kp_note_stray_write(KpResults *results, const KpWrite *write, const char *writer);
/* Call it before other code can reach the memory. A NULL view is all memory. */
bool kp_guard_results(KpResults *results, const KpView *view);

#endif
