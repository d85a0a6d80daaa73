#include "gradients/watch.h"

#include "arrays/array_create.h"
#include "arrays/holdings.h"
#include "errors.h"
#include "gradients/tangents.h"
#include "gradients/tape.h"
#include "graphs/capture.h"
#include "interop/torch_tensor.h"

static bool run_taped(KpState *state, KpCall *call, const bool *is_written,
                      PyObject *const *arguments, const KpLaunchWish *wish)
{
    KpTape *tape = wish->listed ? kp_open_tape(state) : NULL;
    Py_XINCREF((PyObject *)tape);
    bool done =
        tape ? kp_tape_launch(tape, call, is_written, arguments, wish)
             : kp_before_launch(state, NULL, call, is_written) &&
                   kp_run_in_order(state, call->kernel, &call->site, &call->extents, arguments);
    Py_XDECREF((PyObject *)tape);
    return done;
}

/* An adjoint is launched without tangents, so the gradients that it writes would seem constant. */
static bool note_stray_launch(KpState *state, KpTangents *tangents, const KpCall *call,
                              const bool *is_written)
{
    const KpLeaves *leaves = &call->kernel->leaves;
    bool done = true;
    for (uint32_t leaf = 0; done && leaf < leaves->count; leaf++) {
        KpWrite write = {kp_call_array(call, leaf), call, is_written, leaf};
        if (call->kernel->derivative && kp_has_tangent(tangents, write.array))
            return kp_raise(state, KP_EXCEPTION_UNSUPPORTED,
                            "forward mode cannot follow %s through a backward pass; use hvp()",
                            leaves->labels[leaf]);
        done = !is_written[leaf] ||
               kp_note_stray_write(kp_tangent_results(tangents), &write, leaves->labels[leaf]);
    }
    return done;
}

static bool run_with_tangents(KpState *state, KpTangents *tangents, KpCall *call,
                              const bool *is_written, PyObject *const *arguments,
                              const KpLaunchWish *wish)
{
    if (call->addresses.follows && !kp_guard_results(kp_tangent_results(tangents), NULL))
        return false;
    if (!wish->carries_tangents)
        return note_stray_launch(state, tangents, call, is_written) &&
               run_taped(state, call, is_written, arguments, wish);
    KpKernel *tangent = NULL;
    KpReferences extended;
    extended.count = 0;
    KpCall carrier = {0};
    bool carrier_writes[KP_MAX_PARAMETERS];
    bool done =
        kp_extend_with_tangents(tangents, call, is_written, arguments, &tangent, &extended) &&
        (tangent ? kp_hold_call(state, tangent, &call->site, &call->extents, extended.at, &carrier,
                                carrier_writes) &&
                       run_taped(state, &carrier, carrier_writes, extended.at, wish)
                 : run_taped(state, call, is_written, arguments, wish));
    for (uint32_t leaf = 0; done && tangent && leaf < call->kernel->leaves.count; leaf++)
        done = !is_written[leaf] || kp_note_tangent(tangents, kp_call_array(call, leaf));
    kp_clear_call(&carrier);
    kp_release_references(&extended);
    Py_XDECREF((PyObject *)tangent);
    return done;
}

bool kp_run_watched(KpState *state, KpKernel *kernel, const KpSite *site, const KpExtents *extents,
                    PyObject *const *arguments, KpLaunchWish wish)
{
    KpTangents *tangents = wish.is_only_recorded ? NULL : kp_open_tangents(state);
    if (!wish.listed && !tangents && !kp_tapes_are_watching(state))
        return kp_run_kernel(state, kernel, site, extents, arguments);
    Py_XINCREF((PyObject *)tangents);
    KpCall call;
    bool is_written[KP_MAX_PARAMETERS];
    bool done = kp_hold_call(state, kernel, site, extents, arguments, &call, is_written) &&
                kp_join_streams(state, site->device, site->stream) &&
                (tangents ? run_with_tangents(state, tangents, &call, is_written, arguments, &wish)
                          : run_taped(state, &call, is_written, arguments, &wish));
    kp_clear_call(&call);
    Py_XDECREF((PyObject *)tangents);
    return done;
}

bool kp_run_untaped(KpState *state, KpKernel *kernel, const KpSite *site, const KpExtents *extents,
                    PyObject *const *arguments)
{
    return kp_run_watched(state, kernel, site, extents, arguments, (KpLaunchWish){0});
}

/* Before a copy or a fill of some elements. */
static bool before_copy(KpState *state, KpArray *destination, KpCopyRange range, const char *writer)
{
    KpView part;
    bool is_partial = range.count < kp_view_size(&destination->view) &&
                      kp_view_run(&destination->view, range.destination_offset, range.count, &part);
    KpArray *written = is_partial ? kp_array_alias(destination, &part)
                                  : (KpArray *)Py_NewRef((PyObject *)destination);
    KpTape *recorder = kp_gradient_of(destination) ? kp_open_tape(state) : NULL;
    KpTangents *tangents = kp_open_tangents(state);
    Py_XINCREF((PyObject *)recorder);
    Py_XINCREF((PyObject *)tangents);
    bool done = written && (!recorder || kp_mark_breaks(recorder, destination, writer)) &&
                (!tangents || kp_check_tangent(tangents, destination, writer)) &&
                kp_before_write(state, recorder, written, writer);
    Py_XDECREF((PyObject *)tangents);
    Py_XDECREF((PyObject *)recorder);
    Py_XDECREF((PyObject *)written);
    return done;
}

/* After a copy from `source`, or from a constant if that is NULL. */
static bool follow_copy(KpState *state, KpArray *destination, KpArray *source, KpCopyRange range)
{
    if (!range.count)
        return true;
    KpTape *tape = kp_open_tape(state);
    Py_XINCREF((PyObject *)tape);
    bool done = !tape || kp_tape_copy(tape, destination, source, range);
    Py_XDECREF((PyObject *)tape);
    KpTangents *tangents = done ? kp_open_tangents(state) : NULL;
    Py_XINCREF((PyObject *)tangents);
    done = done && (!tangents || kp_copy_tangents(tangents, destination, source, range));
    Py_XDECREF((PyObject *)tangents);
    return done;
}

bool kp_fill_array(KpState *state, KpArray *array, PyObject *value)
{
    if (!kp_check_lease(state, &array->view) || !kp_note_torch_write(state, &array->view))
        return false;
    if (!state->watcher_count)
        return kp_fill(state, &array->view, value);
    KpFill fill;
    KpCopyRange all = {.count = kp_view_size(&array->view)};
    bool done = kp_read_fill(state, value, kp_element_of(array->view.type), &fill) &&
                (!array->view.writable || before_copy(state, array, all, "zero_() or fill_()")) &&
                kp_fill_with(state, &array->view, &fill) && follow_copy(state, array, NULL, all);
    kp_fill_clear(&fill);
    return done;
}

static bool join_streams(KpState *state, const KpArray *destination, const KpArray *source,
                         PyObject *stream)
{
    return kp_join_streams(state, (destination->view.device ? destination : source)->device,
                           stream);
}

bool kp_copy_array(KpState *state, KpArray *destination, KpArray *source, KpCopyRange range,
                   PyObject *stream)
{
    if (!kp_note_torch_write(state, &destination->view))
        return false;
    if (!state->watcher_count)
        return kp_copy_elements(state, &destination->view, &source->view, range, stream);
    return kp_check_copy(state, &destination->view, &source->view, &range, stream) &&
           (!range.count ||
            (join_streams(state, destination, source, stream) &&
             before_copy(state, destination, range, "copy()") &&
             join_streams(state, destination, source, stream) &&
             kp_copy_elements(state, &destination->view, &source->view, range, stream) &&
             join_streams(state, destination, source, stream) &&
             follow_copy(state, destination, source, range)));
}

PyObject *kp_note_clone(KpState *state, PyObject *copy, PyObject *source)
{
    if (copy && state->watcher_count && kp_is_array(state, source) &&
        !follow_copy(state, (KpArray *)copy, (KpArray *)source,
                     (KpCopyRange){.count = kp_view_size(&((KpArray *)copy)->view)}))
        Py_CLEAR(copy);
    return copy;
}

bool kp_note_conversion(KpState *state, KpArray *destination, KpArray *source)
{
    if (!state->watcher_count || !kp_has_floats(destination->view.type))
        return true;
    KpTangents *tangents = kp_open_tangents(state);
    bool is_taped = kp_open_tape(state) && kp_gradient_of(destination) && kp_gradient_of(source);
    return (!is_taped && !(tangents && kp_has_tangent(tangents, source))) ||
           kp_raise(state, KP_EXCEPTION_UNSUPPORTED,
                    "assign() cannot carry a derivative from %R to %R, whose dtype differs; "
                    "convert the elements in a kernel, or regroup them with .view(dtype)",
                    source, destination);
}

static bool before_exposure(KpState *state, KpArray *array)
{
    KpTangents *tangents = kp_open_tangents(state);
    Py_XINCREF((PyObject *)tangents);
    bool done = !tangents || kp_guard_results(kp_tangent_results(tangents), &array->view);
    Py_XDECREF((PyObject *)tangents);
    return done && kp_before_exposure(state, array);
}

bool kp_expose(KpArray *array, bool is_for_good)
{
    KpState *state = kp_state_of((PyObject *)array);
    if (!kp_check_lease(state, &array->view))
        return false;
    if (state->watcher_count && !kp_capture_on(state, array->view.device) &&
        !before_exposure(state, array))
        return false;
    if (array->allocation)
        array->allocation->has_escaped |= is_for_good;
    return true;
}

bool kp_expose_briefly(KpState *state, PyObject *arrays)
{
    bool done =
        !PyList_Size(arrays) || kp_check_not_capturing(state, NULL, "call a function on an array");
    for (Py_ssize_t at = 0; done && state->watcher_count && at < PyList_Size(arrays); at++) {
        KpArray *array = (KpArray *)PyList_GetItem(arrays, at);
        PyObject *held = NULL;
        done = before_exposure(state, array) &&
               (!array->view.holdings ||
                ((held = kp_held_arrays(&array->view)) && kp_expose_briefly(state, held)));
        Py_XDECREF(held);
    }
    return done;
}

bool kp_is_differentiated(KpState *state, const KpArray *array)
{
    if (!state->watcher_count)
        return false;
    const KpTangents *tangents = kp_open_tangents(state);
    return (kp_open_tape(state) && kp_gradient_of(array)) ||
           (tangents && kp_has_tangent(tangents, array));
}

bool kp_is_exposed(const KpArray *array)
{
    const KpAllocation *allocation = array->allocation;
    if (kp_capture_on(kp_state_of((PyObject *)array), array->view.device))
        return false;
    return !allocation || allocation->has_escaped ||
           Py_REFCNT(array->owner) > allocation->array_count;
}
