/* Memory as it was at an earlier time, for one backward pass.
 *
 * A saved copy of a whole array is handed to the adjoints in the array's place. So state that was
 * stepped in place costs no copying, and the user's array is not touched. The copy is written into
 * the array, or *settled*, only when that memory is reached in some other way. */
#ifndef KP_PYEXT_REWIND_H
#define KP_PYEXT_REWIND_H

#include "gradients/ranges.h"
#include "gradients/saved.h"

/* Starts zeroed, but for its first three members. */
typedef struct KpRewind {
    KpState *state;
    bool (*prepare)(void *owner, KpArray *array); /* before that memory is relied on or changed */
    void *owner;
    KpRanges pending; /* the note is the copy. No two share memory */
    KpRanges settled; /* there is a note if `undo` has all of the array */
    KpUndo undo;
} KpRewind;

/* From now on, that memory is seen to hold `saved`. */
bool kp_rewind(KpRewind *rewind, const KpSaved *saved);
/* Makes the memory itself hold what it is seen to. A NULL view is all memory. */
bool kp_settle_memory(KpRewind *rewind, const KpView *view);
/* The array, or a contiguous stand-in, with the values that it is seen to hold. */
KpArray *kp_rewound(KpRewind *rewind, KpArray *array);
/* Puts back all that it changed, and clears it. The result is that of kp_undo. */
bool kp_end_rewind(KpRewind *rewind);

#endif
