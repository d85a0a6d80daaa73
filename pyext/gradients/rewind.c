#include "gradients/rewind.h"

#include "gradients/compare.h"

static bool write_back(KpRewind *rewind, const KpSaved *saved)
{
    KpArray *array = saved->array;
    const KpRange *settled = kp_find_range(rewind->settled, &array->view);
    bool can_undo = settled && settled->note;
    if (!rewind->prepare(rewind->owner, array))
        return false;
    if (!saved->offsets && kp_matches_copy(array, saved->values))
        return settled || kp_note_range(&rewind->settled, array, NULL);
    KpSaved displaced = {0};
    return (can_undo ||
            (kp_push_undo(&rewind->undo, &displaced,
                          kp_save_displaced(rewind->state, saved, &displaced)) &&
             kp_note_range(&rewind->settled, array, saved->offsets ? NULL : Py_True))) &&
           kp_restore(rewind->state, saved);
}

bool kp_settle_memory(KpRewind *rewind, const KpView *view)
{
    for (const KpRange *range; (range = kp_search_ranges(rewind->pending, view, NULL, NULL));) {
        if (!write_back(rewind, &(KpSaved){range->array, .values = (KpArray *)range->note}))
            return false;
        kp_remove_range(&rewind->pending, &range->array->view);
    }
    return true;
}

bool kp_rewind(KpRewind *rewind, const KpSaved *saved)
{
    const KpView *view = &saved->array->view;
    if (saved->offsets)
        return kp_settle_memory(rewind, view) && write_back(rewind, saved);
    return (kp_find_range(rewind->pending, view) || kp_settle_memory(rewind, view)) &&
           kp_note_range(&rewind->pending, saved->array, (PyObject *)saved->values);
}

KpArray *kp_rewound(KpRewind *rewind, KpArray *array)
{
    const KpRange *range = kp_find_range(rewind->pending, &array->view);
    if (!range && !kp_settle_memory(rewind, &array->view))
        return NULL;
    return (KpArray *)Py_NewRef(range ? range->note : (PyObject *)array);
}

bool kp_end_rewind(KpRewind *rewind)
{
    bool done = kp_undo(rewind->state, &rewind->undo);
    kp_clear_undo(&rewind->undo);
    kp_clear_ranges(&rewind->pending);
    kp_clear_ranges(&rewind->settled);
    return done;
}
