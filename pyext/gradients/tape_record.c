/* Turning launches, copies and functions into a tape's steps. */
#include "gradients/tape.h"

#include "devices/device.h"
#include "errors.h"
#include "gradients/accumulate.h"
#include "gradients/adjoint.h"
#include "unlocked.h"
#include "values/values.h"

#include <string.h>

typedef struct Recorder {
    KpState *state;
    KpTape *tape;
    KpLaunchStep *step;
    const KpCall *call;
    const KpDerived *derived; /* of step->adjoint; NULL if that has nothing to do */
    bool varies;              /* some argument has a gradient */
    bool keeps_memory;        /* for its own adjoint */
} Recorder;

/* A launch whose gradient cannot be had still runs, since nobody may ask for it. */
static bool defer_error(Recorder *r)
{
    PyObject *error = kp_take_exception();
    if (!error)
        return false;
    if (r->step->refusal)
        Py_DECREF(error);
    else
        r->step->refusal = error;
    return true;
}

/* backward(grads=...) can give an output its first gradient. So where none has one, the launch is
 * recorded as if they all had. */
static bool assume_output_gradients(const Recorder *r, KpDerivation *derivation)
{
    const KpLeaves *leaves = &r->call->kernel->leaves;
    for (uint32_t leaf = 0; leaf < leaves->count; leaf++)
        if (r->step->is_written[leaf] && derivation->varies[leaf])
            return false;
    bool has_assumed = false;
    for (uint32_t leaf = 0; leaf < leaves->count && !derivation->holds_gradients; leaf++)
        if (r->step->is_written[leaf] && kp_has_floats(leaves->types[leaf]))
            has_assumed = derivation->varies[leaf] = true;
    return has_assumed;
}

static bool derive(Recorder *r, bool is_only_recorded)
{
    KpLaunchStep *step = r->step;
    KpDerivation derivation;
    kp_begin_derivation(r->call, step->is_written, KP_DERIVE_ADJOINT, &derivation);
    derivation.avoids_log = is_only_recorded;
    r->varies = kp_find_gradients(r->call, &derivation);
    if (!step->has_backward || !r->varies)
        return true;
    bool has_assumed = assume_output_gradients(r, &derivation);
    if (!(step->adjoint = kp_derived_kernel(r->state, r->call->kernel, &derivation)))
        return defer_error(r);
    const KpDerived *derived = &step->adjoint->derivative->derived;
    /* A log that turns out too short is recorded again, once the launch has been undone. */
    if (derived->has_chain && derived->writes_held_arrays && r->call->addresses.follows) {
        KpError error = {0};
        kp_error_set(&error, KP_ERROR_RUNTIME, derived->logged_at,
                     "the adjoint needs the values that this had in a loop, which cannot be kept "
                     "in a kernel that writes through raw addresses; pass arrays");
        return kp_check(r->state, false, &error) || defer_error(r);
    }
    if (has_assumed && derived->logged_at)
        Py_CLEAR(step->adjoint);
    else if (derived->program)
        r->derived = derived;
    r->keeps_memory = r->derived && !derivation.ignores_overwrites;
    return true;
}

/* Whether the adjoint must find some of this memory as it was before the launch, or after. */
static bool is_needed(const Recorder *r, const KpArray *array, bool after)
{
    for (uint32_t leaf = 0; r->keeps_memory && leaf < r->call->kernel->leaves.count; leaf++) {
        const KpDerivedUse *use = &r->derived->uses[leaf];
        const KpArray *needed =
            (after ? use->needs_after : use->needs_before) ? kp_call_array(r->call, leaf) : NULL;
        if (needed && (needed == array || kp_views_share_memory(&needed->view, &array->view)))
            return true;
    }
    return false;
}

/* Those that are `for_adjoint` follow the launch's step, so the walk meets them before it. */
static bool save_writes(const Recorder *r, bool for_adjoint)
{
    const KpCall *call = r->call;
    bool done = true;
    for (uint32_t leaf = 0; done && leaf < call->kernel->leaves.count; leaf++) {
        KpWrite write = {r->step->is_written[leaf] ? kp_call_array(call, leaf) : NULL, call,
                         r->step->is_written, leaf};
        if (write.array && is_needed(r, write.array, false) == for_adjoint)
            done = kp_save_needed(r->tape, &write, for_adjoint) &&
                   kp_warn_of_overwrite(r->tape, write.array, call->kernel->leaves.labels[leaf]);
    }
    for (Py_ssize_t at = 0; done && call->writes_held_arrays && at < kp_held_count(call); at++) {
        KpWrite write = {.array = kp_held_array(call, at)};
        if (is_needed(r, write.array, false) == for_adjoint)
            done = kp_save_needed(r->tape, &write, for_adjoint);
    }
    return done;
}

/* The label of a leaf as a str, borrowed; one past the last is that of the held arrays. */
static PyObject *label_of(KpKernel *kernel, uint32_t leaf)
{
    uint32_t count = kernel->leaves.count;
    PyObject *labels = kernel->leaf_labels ? NULL : PyTuple_New(count + 1);
    for (uint32_t index = 0; labels && index <= count; index++) {
        PyObject *label = index < count
                              ? PyUnicode_FromString(kernel->leaves.labels[index])
                              : PyUnicode_FromFormat("a member of the structs of kernel `%U`",
                                                     kernel->decorated.name);
        if (!label || PyTuple_SetItem(labels, index, label) < 0)
            Py_CLEAR(labels);
    }
    if (kernel->leaf_labels)
        Py_XDECREF(labels);
    else if (!(kernel->leaf_labels = labels))
        return NULL;
    return PyTuple_GetItem(kernel->leaf_labels, leaf);
}

static bool need(const Recorder *r, KpArray *array, uint32_t leaf)
{
    PyObject *label = array ? label_of(r->call->kernel, leaf) : NULL;
    return !array || (label && kp_need(r->tape, array, label));
}

static bool catch_up(const Recorder *r)
{
    if (!r->tape->mirrors || !r->keeps_memory)
        return true;
    bool done = true;
    for (uint32_t leaf = 0; done && leaf < r->call->kernel->leaves.count; leaf++) {
        const KpArray *array = kp_call_array(r->call, leaf);
        const KpDerivedUse *use = &r->derived->uses[leaf];
        if (r->step->is_written[leaf] && is_needed(r, array, true))
            done = kp_end_mirrors(r->tape, array);
        else if (array && (use->needs_before || use->needs_after))
            done = kp_catch_up(r->tape, array);
    }
    for (Py_ssize_t at = 0; done && at < kp_held_count(r->call); at++)
        done = kp_catch_up(r->tape, kp_held_array(r->call, at));
    return done;
}

static bool add_needs(const Recorder *r, bool after)
{
    uint32_t count = r->keeps_memory ? r->call->kernel->leaves.count : 0;
    bool done = true;
    for (uint32_t leaf = 0; done && leaf < count; leaf++)
        if (after ? r->derived->uses[leaf].needs_after : r->derived->uses[leaf].needs_before)
            done = need(r, kp_call_array(r->call, leaf), leaf);
    for (Py_ssize_t at = 0; done && after && count && at < kp_held_count(r->call); at++)
        done = need(r, kp_held_array(r->call, at), count);
    return done;
}

static bool use_gradient(KpTape *tape, const KpArray *array)
{
    return !kp_gradient_of(array) || kp_note_range(&tape->gradients, array->gradient, NULL);
}

static bool add_break(void *tape, KpArray *result, PyObject *story)
{
    return kp_add_step(tape, (KpStep){KP_STEP_BREAK,
                                      .saved = {.array = (KpArray *)Py_NewRef((PyObject *)result)},
                                      .note = Py_NewRef(story)});
}

bool kp_mark_breaks(KpTape *tape, KpArray *array, const char *user)
{
    return kp_check_results(&tape->results, array, user, add_break, tape);
}

/* A launch that is recorded late answers for its own writes, which were unrecorded at the time. One
 * through a view that has no gradient is as good as unrecorded. */
static bool check_results(const Recorder *r, bool runs)
{
    const KpCall *call = r->call;
    const bool *is_written = r->step->is_written;
    bool done = true;
    for (uint32_t leaf = 0; done && leaf < call->kernel->leaves.count; leaf++) {
        KpWrite write = {kp_call_array(call, leaf), call, is_written, leaf};
        const char *label = call->kernel->leaves.labels[leaf];
        if (kp_gradient_of(write.array))
            done = (!runs && is_written[leaf]) || kp_mark_breaks(r->tape, write.array, label);
        else if (is_written[leaf])
            done = kp_note_stray_write(&r->tape->results, &write, label);
    }
    for (Py_ssize_t at = 0; done && (runs || !call->writes_held_arrays) && at < kp_held_count(call);
         at++)
        done = kp_mark_breaks(r->tape, kp_held_array(call, at), "an array of structs");
    return done;
}

/* An address may lead anywhere, so such a kernel counts as other code. */
static bool expose_to_addresses(const Recorder *r)
{
    return !r->call->addresses.follows ||
           (kp_guard_needs(r->tape, NULL) && kp_guard_results(&r->tape->results, NULL));
}

/* With `varies`, what is written may follow a gradient; without, it may cut one off. */
static bool note_constant(KpTape *tape, KpArray *array, bool varies, bool has_step)
{
    if (!kp_has_floats(array->view.type) ||
        (!varies && !kp_search_ranges(tape->constants, &array->view, NULL, NULL)))
        return true;
    const KpRange *known = kp_find_range(tape->constants, &array->view);
    bool is_lost = !has_step || (known && (known->note || known->array != array));
    return kp_note_range(&tape->constants, array, is_lost ? Py_True : NULL);
}

static bool loses_seed(KpRange *constant, void *output)
{
    return constant->note || (constant->array != output && !constant->array->gradient);
}

bool kp_check_seeded(KpTape *tape, KpArray *output)
{
    return !kp_search_ranges(tape->constants, &output->view, loses_seed, output) ||
           kp_raise(tape->state, KP_EXCEPTION_RUNTIME,
                    "the gradient of %R cannot be followed, since it was filled or written through "
                    "a view while that had none; give it requires_grad=True before recording",
                    output);
}

static bool note_arrays(const Recorder *r)
{
    KpKernel *kernel = r->call->kernel;
    bool done = true;
    for (uint32_t leaf = 0; done && leaf < kernel->leaves.count; leaf++) {
        KpArray *array = kp_call_array(r->call, leaf);
        if (!kp_gradient_of(array)) {
            done = !r->step->is_written[leaf] || note_constant(r->tape, array, r->varies, true);
            continue;
        }
        PyObject *label;
        done = use_gradient(r->tape, array) &&
               (r->step->is_written[leaf] ? kp_note_result(&r->tape->results, array)
                                          : !kernel->settings.warns_of_overwrites ||
                                                ((label = label_of(kernel, leaf)) &&
                                                 kp_note_range(&r->tape->inputs, array, label)));
    }
    for (Py_ssize_t index = 0; done && index < kp_held_count(r->call); index++) {
        KpArray *array = kp_held_array(r->call, index);
        done = use_gradient(r->tape, array) &&
               (!r->call->writes_held_arrays || !kp_gradient_of(array) ||
                kp_note_result(&r->tape->results, array));
    }
    return done;
}

/* The log. */

static bool add_log(const Recorder *r, int64_t chunks, KpReferences *arguments)
{
    const KpExtents *extents = &r->call->extents;
    PyObject *device = r->call->site.device;
    bool done = true;
    for (unsigned axis = 1; done && axis < KP_MAX_RANK; axis++)
        done = kp_add_argument(
            arguments, PyLong_FromLongLong(axis < extents->rank ? extents->along[axis] : 1));
    return done &&
           kp_add_argument(arguments,
                           kp_new_scratch(r->state, device, KP_U32, r->derived->fixed_words,
                                          kp_call_threads(r->call), false)) &&
           (!r->derived->has_chain ||
            (kp_add_argument(arguments, kp_new_scratch(r->state, device, KP_U32,
                                                       chunks * KP_CHUNK_WORDS, -1, false)) &&
             kp_add_argument(arguments, kp_new_scratch(r->state, device, KP_I64, 1, -1, true))));
}

static bool keep_log(const Recorder *r, const KpReferences *arguments)
{
    uint32_t first = r->call->kernel->leaves.count;
    PyObject *log = PyTuple_New(arguments->count - first);
    for (uint32_t index = first; log && index < arguments->count; index++)
        PyTuple_SetItem(log, index - first, Py_NewRef(arguments->at[index]));
    Py_XDECREF(r->step->log);
    return (r->step->log = log);
}

/* *extra_chunks is the room beyond each thread's first chunk, and becomes what was used of it. */
static bool run_with_log(const Recorder *r, const KpSite *site, PyObject *const *given,
                         bool is_silent, int64_t *extra_chunks)
{
    KpDerivation derivation;
    memcpy(&derivation, &r->step->adjoint->derivative->derivation, sizeof derivation);
    derivation.kind = KP_DERIVE_RECORDING;
    derivation.is_silent = is_silent;
    KpKernel *recording = kp_derived_kernel(r->state, r->call->kernel, &derivation);
    KpReferences arguments;
    kp_begin_arguments(r->call, given, &arguments);
    int64_t threads = Py_MIN(kp_call_threads(r->call), INT64_MAX / 4 / KP_CHUNK_WORDS);
    bool done =
        recording && kp_check_derivative(r->state, recording) &&
        add_log(r, threads + *extra_chunks, &arguments) && keep_log(r, &arguments) &&
        kp_run_in_order(r->state, recording, site, &r->call->extents, arguments.at) &&
        (!r->derived->has_chain ||
         kp_read_counter(r->state, (KpArray *)arguments.at[arguments.count - 1], extra_chunks));
    kp_release_references(&arguments);
    Py_XDECREF((PyObject *)recording);
    return done;
}

static bool run_recording(const Recorder *r, const KpSite *site, PyObject *const *arguments)
{
    KpDerivative *adjoint = r->step->adjoint->derivative;
    double threads = (double)kp_call_threads(r->call);
    int64_t used = (int64_t)Py_MIN(adjoint->chunks_per_thread * threads, (double)(1 << 22));
    const KpPosition *at = r->derived->logged_at;
    if (r->derived->has_chain && kp_capture_on(r->state, kp_cuda_of(site->device)))
        return kp_raise(
            r->state, KP_EXCEPTION_RUNTIME,
            "kernel `%U` cannot be taped in a graph: its gradient needs a value from each trip of "
            "a loop (see line %u of %s), and the room for those is known only once it has run",
            r->call->kernel->decorated.name, at->line, at->path ? at->path : "its source");
    KpUndo undo = {0};
    bool done =
        !r->derived->has_chain || kp_prepare_undo(r->state, r->call, r->step->is_written, &undo);
    for (bool is_silent = false; done; is_silent = true) {
        int64_t room = used += used / 4;
        if (!(done = run_with_log(r, site, arguments, is_silent, &used)) || used <= room)
            break;
        done = kp_undo(r->state, &undo);
    }
    if (done)
        adjoint->chunks_per_thread = (double)used / threads;
    kp_clear_undo(&undo);
    return done;
}

static bool run(const Recorder *r, const KpSite *site, PyObject *const *arguments,
                const KpLaunchWish *wish)
{
    if (wish->is_only_recorded)
        return true;
    if (r->derived && r->derived->logged_at)
        return run_recording(r, site, arguments);
    return kp_run_in_order(r->state, r->call->kernel, site, &r->call->extents, arguments);
}

/* Tape.record_launch is told of a launch too late to keep what only the launch knew. */
static bool check_late_record(Recorder *r)
{
    if (!r->derived || kp_check_needs_no_tape(r->state, r->call->kernel, r->derived))
        return true;
    r->derived = NULL;
    r->keeps_memory = false;
    return defer_error(r);
}

/* A replay finds the records as they then are, but the tape keeps only the arrays they have now. */
static bool pin_records(const Recorder *r)
{
    const KpCall *call = r->call;
    if (!r->keeps_memory || call->first_behind_id == kp_held_count(call) ||
        !kp_capture_on(r->state, kp_cuda_of(call->site.device)))
        return true;
    return kp_succeeded(kp_call_python("kernpkg._geometry._structure", "pin_records", "(OO)",
                                       call->site.device, call->held));
}

bool kp_tape_launch(KpTape *tape, KpCall *call, const bool *is_written, PyObject *const *arguments,
                    const KpLaunchWish *wish)
{
    uint32_t count = call->kernel->leaves.count;
    KpSite site = call->site;
    KpLaunchStep *step = PyMem_Malloc(sizeof *step + count);
    if (!step)
        return PyErr_NoMemory();
    *step =
        (KpLaunchStep){*call, .listed = Py_NewRef(wish->listed), .input_count = wish->input_count,
                       .unload_count = call->kernel->unload_count,
                       .has_backward = call->kernel->settings.enable_backward};
    memcpy(step->is_written, is_written, count);
    *call = (KpCall){0};
    Recorder r = {tape->state, tape, step, .call = &step->call};
    bool runs = !wish->is_only_recorded;

    tape->use_count++;
    bool done = derive(&r, !runs) && (runs || check_late_record(&r)) && pin_records(&r) &&
                check_results(&r, runs) &&
                (!runs ||
                 (kp_before_launch(r.state, tape, r.call, is_written) && save_writes(&r, false))) &&
                catch_up(&r);
    if (!done) {
        kp_clear_step(&(KpStep){.launch = step});
    } else if ((done = kp_add_step(tape, (KpStep){KP_STEP_LAUNCH, .launch = step}))) {
        done =
            add_needs(&r, false) && (!runs || (save_writes(&r, true) && expose_to_addresses(&r)));
        step->is_abandoned = !done;
        done = done && run(&r, &site, arguments, wish) && add_needs(&r, true) && note_arrays(&r);
        step->has_failed = !done;
        step->call.site.stream = NULL;
    }
    tape->use_count--;
    return done;
}

bool kp_tape_copy(KpTape *tape, KpArray *destination, KpArray *source, KpCopyRange range)
{
    const KpArray *gradient = kp_gradient_of(destination);
    KpView part;
    bool varies = kp_gradient_of(source);
    if (!gradient && !note_constant(tape, destination, varies, varies))
        return false;
    if (!varies) {
        /* A constant cuts the gradient off from earlier steps. With none, it is an input's. */
        if (!gradient)
            return true;
        if (!kp_view_of_range(&gradient->view, range.destination_offset, range.count, &part))
            part = gradient->view;
        if (!kp_search_ranges(tape->gradients, &part, NULL, NULL))
            return kp_trust_results(&tape->results, destination);
        source = NULL;
    }
    /* No gradient passes a fill, so none will reach back to what wrote the array. */
    if (!source && range.count == kp_view_size(&destination->view))
        kp_remove_range(&tape->results.ranges, &destination->view);
    return (!gradient ||
            (source ? kp_note_result : kp_trust_results)(&tape->results, destination)) &&
           (!source || kp_mark_breaks(tape, source, "copy()")) &&
           kp_add_step(tape,
                       (KpStep){KP_STEP_COPY,
                                .saved = {.array = (KpArray *)Py_NewRef((PyObject *)destination)},
                                .object = Py_XNewRef((PyObject *)source), .range = range}) &&
           use_gradient(tape, destination) && use_gradient(tape, source);
}

bool kp_tape_function(KpTape *tape, PyObject *function, PyObject *arrays)
{
    const KpSettings *settings = kp_global_settings(tape->state);
    bool keeps_memory = settings && !settings->ignores_overwrites;
    PyObject *label = settings ? PyUnicode_FromFormat("an array of %R", function) : NULL;
    bool done = label;
    for (Py_ssize_t index = 0; done && index < PyTuple_Size(arrays); index++)
        done = kp_catch_up(tape, (KpArray *)PyTuple_GetItem(arrays, index));
    done = done && kp_add_step(tape, (KpStep){KP_STEP_FUNCTION, .object = Py_NewRef(function),
                                              .note = Py_NewRef(arrays)});
    for (Py_ssize_t index = 0; done && index < PyTuple_Size(arrays); index++) {
        KpArray *array = (KpArray *)PyTuple_GetItem(arrays, index);
        done = !kp_view_size(&array->view) ||
               (use_gradient(tape, array) && kp_note_result(&tape->results, array) &&
                (!keeps_memory || kp_need(tape, array, label)));
    }
    Py_XDECREF(label);
    return done;
}
