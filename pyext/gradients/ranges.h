/* A set of arrays that can be searched by the memory that they cover. No two have the same view. */
#ifndef KP_PYEXT_RANGES_H
#define KP_PYEXT_RANGES_H

#include "arrays/array.h"

typedef struct KpRange {
    KpArray *array;
    PyObject *note;               /* the set's user gives it a meaning; owned, and may be NULL */
    uintptr_t low, high, highest; /* the last is of its whole subtree */
    struct KpRange *children[2];
} KpRange;

/* Empty when NULL. A KpRange is borrowed until Python code next runs or the GIL is released. */
typedef KpRange *KpRanges;

/* Finer than kp_views_may_overlap: the columns of one matrix are apart. */
bool kp_views_share_memory(const KpView *a, const KpView *b);
bool kp_views_equal(const KpView *a, const KpView *b);

KpRange *kp_find_range(KpRanges ranges, const KpView *view);
/* Adds the array unless its view is there, and sets the note, which may be NULL. */
bool kp_note_range(KpRanges *ranges, KpArray *array, PyObject *note);
void kp_remove_range(KpRanges *ranges, const KpView *view);
void kp_clear_ranges(KpRanges *ranges);
int kp_traverse_ranges(KpRanges ranges, visitproc visit, void *arg);

/* The first that shares memory with `view` and that `accepts`, which runs no Python code, is true
 * of; or NULL. With no `accepts`, any will do. A NULL view is all memory, here and below. */
KpRange *kp_search_ranges(KpRanges ranges, const KpView *view,
                          bool (*accepts)(KpRange *range, void *context), void *context);
/* Calls `visit`, which may do anything, on each that shares memory with `view`, until one fails. */
bool kp_visit_ranges(KpRanges *ranges, const KpView *view,
                     bool (*visit)(void *context, KpArray *array, PyObject *note), void *context);

#endif
