/* Values that are set aside before a write, to be put back later. No tape sees these moves. */
#ifndef KP_PYEXT_SAVED_H
#define KP_PYEXT_SAVED_H

#include "gradients/call.h"

/* It never changes once it is made. */
typedef struct KpSaved {
    KpArray *array;   /* where they belong */
    KpArray *values;  /* a copy of it; or with `offsets`, a row of words for each */
    KpArray *offsets; /* in words, from the array's lowest address; NULL if it is all there */
} KpSaved;

/* A write that is about to happen. */
typedef struct KpWrite {
    KpArray *array;
    const KpCall *call; /* the launch whose `leaf` it is; NULL if any element may be written */
    const bool *is_written;
    uint32_t leaf;
} KpWrite;

/* In all of these the caller clears `saved`, which starts zeroed, even after a failure. */
bool kp_save_array(KpState *state, KpArray *array, KpSaved *saved);
/* What restoring `other` would overwrite. */
bool kp_save_displaced(KpState *state, const KpSaved *other, KpSaved *saved);
/* Only the elements that the launch will write, if they can be known and take far less than a copy
 * of `copy_bytes`. Otherwise saved->array stays NULL. */
bool kp_save_footprint(KpState *state, const KpWrite *write, int64_t copy_bytes, KpSaved *saved);
/* The words of `copy` that the array no longer holds, which `copy` then takes from it; if they are
 * few, and both are contiguous on the host. Otherwise saved->array stays NULL. */
bool kp_save_changes(KpState *state, KpArray *array, KpArray *copy, KpSaved *saved);
void kp_clear_saved(KpSaved *saved);

bool kp_restore(KpState *state, const KpSaved *saved);

static inline int64_t kp_array_bytes(const KpArray *array)
{
    return kp_view_size(&array->view) * kp_element_bytes(array->view.type);
}

/* A stack of saved values, which starts zeroed. */
typedef struct KpUndo {
    Py_ssize_t count, capacity;
    KpSaved *items;
} KpUndo;

/* Takes over `saved`, and only clears it unless `is_saved`. */
bool kp_push_undo(KpUndo *undo, KpSaved *saved, bool is_saved);
/* Pushes what it would take to undo a launch. */
bool kp_prepare_undo(KpState *state, const KpCall *call, const bool *is_written, KpUndo *undo);
/* Restores them all, the last first, even with an exception pending or through an interrupt. False
 * if one is pending afterwards, which is the first. */
bool kp_undo(KpState *state, const KpUndo *undo);
void kp_clear_undo(KpUndo *undo);

#endif
