/* Keeping the memory that a tape's adjoints need. Our own writes are seen before they happen. Those
 * of NumPy or PyTorch are not, so memory that they can reach is guarded at once: by a mirror, which
 * is a copy that stands in for all saving, or if it is large by a checksum.
 *
 * Before any step needs or saves memory, the mirrors of that memory catch up with it. */
#include "gradients/tape.h"

#include "errors.h"
#include "gradients/compare.h"

enum { MIRROR_BYTES = 256 << 10 };

static bool add_saved(KpTape *tape, KpSaved *saved, bool is_saved)
{
    if (!is_saved)
        kp_clear_saved(saved);
    return is_saved && kp_add_step(tape, (KpStep){KP_STEP_SAVED, .saved = *saved});
}

/* The mirror itself is what is saved. */
static bool end_mirror(void *context, KpArray *array, PyObject *mirror)
{
    KpTape *tape = context;
    KpSaved saved = {(KpArray *)Py_NewRef((PyObject *)array),
                     .values = (KpArray *)Py_NewRef(mirror)};
    if (!add_saved(tape, &saved, true))
        return false;
    kp_remove_range(&tape->mirrors, &array->view);
    return true;
}

static bool catch_up(void *context, KpArray *array, PyObject *mirror)
{
    KpTape *tape = context;
    KpSaved saved = {0};
    if (kp_matches_copy(array, (KpArray *)mirror))
        return true;
    /* Room first, since the changes can be had only once. */
    bool done =
        kp_reserve_step(tape) && kp_save_changes(tape->state, array, (KpArray *)mirror, &saved);
    return !done || saved.array ? add_saved(tape, &saved, done) : end_mirror(tape, array, mirror);
}

bool kp_catch_up(KpTape *tape, const KpArray *array)
{
    return kp_visit_ranges(&tape->mirrors, &array->view, catch_up, tape);
}

bool kp_end_mirrors(KpTape *tape, const KpArray *array)
{
    return kp_visit_ranges(&tape->mirrors, &array->view, end_mirror, tape);
}

/* A need with no label is guarded already. */
static bool guard(void *context, KpArray *array, PyObject *label)
{
    KpTape *tape = context;
    if (!label)
        return true;
    if (!kp_catch_up(tape, array))
        return false;
    if ((kp_array_bytes(array) > MIRROR_BYTES || !array->view.writable) &&
        !kp_capture_on(tape->state, array->view.device)) {
        PyObject *checksum = kp_checksum(tape->state, array);
        return checksum &&
               kp_add_step(tape,
                           (KpStep){KP_STEP_CHECKSUM,
                                    .saved = {.array = (KpArray *)Py_NewRef((PyObject *)array)},
                                    .object = checksum, .note = Py_NewRef(label)}) &&
               kp_note_range(&tape->needs, array, NULL);
    }
    KpSaved copy = {0};
    bool done = kp_find_range(tape->mirrors, &array->view) ||
                (kp_save_array(tape->state, array, &copy) &&
                 kp_note_range(&tape->mirrors, array, (PyObject *)copy.values));
    kp_clear_saved(&copy);
    if (done)
        kp_remove_range(&tape->needs, &array->view);
    return done;
}

bool kp_guard_needs(KpTape *tape, const KpView *view)
{
    return kp_visit_ranges(&tape->needs, view, guard, tape);
}

bool kp_need(KpTape *tape, KpArray *array, PyObject *label)
{
    if (kp_is_exposed(array))
        return guard(tape, array, label);
    if (!kp_catch_up(tape, array) || !kp_note_range(&tape->needs, array, label))
        return false;
    if (tape->mirrors)
        kp_remove_range(&tape->mirrors, &array->view);
    return true;
}

static bool save_whole(void *context, KpArray *array, PyObject *Py_UNUSED(label))
{
    KpTape *tape = context;
    KpSaved saved = {0};
    if (!kp_catch_up(tape, array) ||
        !add_saved(tape, &saved, kp_save_array(tape->state, array, &saved)))
        return false;
    kp_remove_range(&tape->needs, &array->view);
    return true;
}

bool kp_save_all_needed(KpTape *tape)
{
    return kp_visit_ranges(&tape->needs, NULL, save_whole, tape) &&
           kp_visit_ranges(&tape->mirrors, NULL, end_mirror, tape);
}

static bool exhausts(KpRange *need, void *remaining_bytes)
{
    return (*(int64_t *)remaining_bytes -= kp_array_bytes(need->array)) < 0;
}

static bool save_needed(KpTape *tape, const KpWrite *write, bool keeps_within)
{
    const KpView *view = &write->array->view;
    int64_t written_bytes = kp_array_bytes(write->array), remaining = written_bytes;
    bool needs_are_larger = kp_search_ranges(tape->needs, view, exhausts, &remaining);
    if (remaining == written_bytes)
        return true;
    /* Any number of writes may follow on a closed tape, and whole copies end its needs. */
    if (!tape->is_open)
        return kp_visit_ranges(&tape->needs, view, save_whole, tape);
    bool saves_written = keeps_within || needs_are_larger;
    KpSaved saved = {0};
    bool done = kp_catch_up(tape, write->array) &&
                kp_save_footprint(tape->state, write,
                                  written_bytes - (saves_written ? 0 : remaining), &saved);
    if (!done || saved.array)
        return add_saved(tape, &saved, done);
    return saves_written ? save_whole(tape, write->array, NULL)
                         : kp_visit_ranges(&tape->needs, view, save_whole, tape);
}

bool kp_save_needed(KpTape *tape, const KpWrite *write, bool keeps_within)
{
    if (save_needed(tape, write, keeps_within))
        return true;
    if (!PyErr_ExceptionMatches(PyExc_MemoryError))
        return false;
    PyObject *error = kp_fetch_exception();
    PyErr_Format((PyObject *)Py_TYPE(error),
                 "%S, as a tape saves the values of %s, %R, before they are overwritten", error,
                 write->call ? write->call->kernel->leaves.labels[write->leaf] : "the destination",
                 write->array);
    Py_DECREF(error);
    return false;
}

static bool save_if_gradient(void *context, KpArray *array, PyObject *label)
{
    KpTape *tape = context;
    return !kp_search_ranges(tape->gradients, &array->view, NULL, NULL) ||
           save_whole(tape, array, label);
}

bool kp_save_needed_gradients(KpTape *tape)
{
    return kp_visit_ranges(&tape->needs, NULL, save_if_gradient, tape);
}
