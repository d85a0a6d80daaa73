#include "gradients/results.h"

#include "gradients/compare.h"
#include "gradients/watch.h"

static bool note_checksum(KpResults *results, KpArray *result)
{
    PyObject *checksum = kp_checksum(kp_state_of((PyObject *)result), result);
    bool done = checksum && kp_note_range(&results->ranges, result, checksum);
    results->has_notes = true;
    Py_XDECREF(checksum);
    return done;
}

static bool trust(void *context, KpArray *result, PyObject *Py_UNUSED(note))
{
    KpResults *results = context;
    return kp_is_exposed(result) ? note_checksum(results, result)
                                 : kp_note_range(&results->ranges, result, NULL);
}

bool kp_trust_results(KpResults *results, KpArray *array)
{
    return !results->has_notes || kp_visit_ranges(&results->ranges, &array->view, trust, results);
}

bool kp_note_result(KpResults *results, KpArray *array)
{
    if (results->has_notes && kp_find_range(results->ranges, &array->view))
        return kp_trust_results(results, array);
    return kp_trust_results(results, array) && trust(results, array, NULL);
}

typedef struct Checker {
    KpResults *results;
    const char *user;
    KpBreakHandler *handle;
    void *owner;
} Checker;

static bool check(void *context, KpArray *result, PyObject *note)
{
    const Checker *checker = context;
    if (!note)
        return true;
    bool is_checksum = PyLong_Check(note);
    PyObject *now = is_checksum ? kp_checksum(kp_state_of((PyObject *)result), result) : NULL;
    int is_same = now ? PyObject_RichCompareBool(note, now, Py_EQ) : -is_checksum;
    Py_XDECREF(now);
    if (is_same < 0 || (is_same && kp_is_exposed(result)))
        return is_same > 0;
    PyObject *story =
        is_same ? NULL
                : PyUnicode_FromFormat("%s was given %R after an unrecorded write to it by %V",
                                       checker->user, result, is_checksum ? NULL : note,
                                       "other code, such as NumPy, or through its address");
    bool done = (is_same || (story && checker->handle(checker->owner, result, story))) &&
                trust(checker->results, result, NULL);
    Py_XDECREF(story);
    return done;
}

bool kp_check_results(KpResults *results, KpArray *array, const char *user, KpBreakHandler *handle,
                      void *owner)
{
    return !results->has_notes || kp_visit_ranges(&results->ranges, &array->view, check,
                                                  &(Checker){results, user, handle, owner});
}

static bool guard(void *results, KpArray *result, PyObject *note)
{
    return note || note_checksum(results, result);
}

bool kp_guard_results(KpResults *results, const KpView *view)
{
    return kp_visit_ranges(&results->ranges, view, guard, results);
}

static bool is_unblamed(KpRange *result, void *Py_UNUSED(context))
{
    return !result->note || !PyUnicode_Check(result->note);
}

static bool blame(KpRange *result, void *writer)
{
    if (is_unblamed(result, NULL)) {
        Py_XDECREF(result->note);
        result->note = Py_NewRef(writer);
    }
    return false;
}

/* Adding to an array leaves its gradient as it is, which shows as an adjoint with nothing to do. */
static int only_adds(KpState *state, const KpWrite *write)
{
    KpDerivation derivation;
    kp_begin_derivation(write->call, write->is_written, KP_DERIVE_ADJOINT, &derivation);
    derivation.varies[write->leaf] = true;
    KpKernel *adjoint = kp_derived_kernel(state, write->call->kernel, &derivation);
    if (!adjoint)
        return kp_forget_fault(state) ? 0 : -1;
    bool adds = !adjoint->derivative->error.kind && !adjoint->derivative->derived.program;
    Py_DECREF(adjoint);
    return adds;
}

static bool has_note(KpRange *result, void *Py_UNUSED(context))
{
    return result->note;
}

bool kp_note_stray_write(KpResults *results, const KpWrite *write, const char *writer)
{
    const KpView *view = &write->array->view;
    if (!kp_search_ranges(results->ranges, view, is_unblamed, NULL))
        return true;
    /* To a checksum, an addition is a change like any other. */
    int adds = write->call && kp_has_floats(view->type) &&
                       !kp_search_ranges(results->ranges, view, has_note, NULL)
                   ? only_adds(kp_state_of((PyObject *)write->array), write)
                   : 0;
    PyObject *name = adds ? NULL : PyUnicode_FromString(writer);
    if (!name)
        return adds > 0;
    kp_search_ranges(results->ranges, view, blame, name);
    Py_DECREF(name);
    return results->has_notes = true;
}
