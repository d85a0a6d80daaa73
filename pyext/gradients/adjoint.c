#include "gradients/adjoint.h"

#include "arrays/array_create.h"
#include "arrays/array_gradient.h"
#include "devices/device.h"
#include "errors.h"
#include "gradients/accumulate.h"
#include "gradients/watch.h"
#include "interop/adopt.h"
#include "interop/torch_tensor.h"
#include "unlocked.h"

#include "ir/indirect.h"

#include <string.h>

bool kp_find_gradients(const KpCall *call, KpDerivation *derivation)
{
    bool found = derivation->holds_gradients = false;
    for (uint32_t leaf = 0; leaf < call->kernel->leaves.count; leaf++)
        found |= derivation->varies[leaf] = kp_gradient_of(kp_call_array(call, leaf)) != NULL;
    for (Py_ssize_t index = 0; index < kp_held_count(call); index++)
        derivation->holds_gradients |= kp_gradient_of(kp_held_array(call, index)) != NULL;
    return found || derivation->holds_gradients;
}

/* Raises if a struct in an array still has the address of a gradient that has been replaced. */
static bool check_held_gradients(KpState *state, const KpCall *call)
{
    for (Py_ssize_t index = 0; index < kp_held_count(call); index++)
        if (kp_stored_gradient_is_stale(kp_held_array(call, index)))
            return kp_raise(
                state, KP_EXCEPTION_RUNTIME,
                index >= call->first_behind_id
                    ? "kernel `%U` can reach a mesh that has %R, whose `grad` has changed since; "
                      "assign it to the mesh again before recording"
                    : "kernel `%U` was given structs that hold %R, whose `grad` has changed "
                      "since they were put in their array; store them again",
                call->kernel->decorated.name, kp_held_array(call, index));
    return true;
}

KpArray *kp_begin_retaining(KpState *state, const KpArray *gradient)
{
    return kp_array_clone(state, &gradient->view,
                          (KpPlacement){gradient->device, .is_scratch = true});
}

bool kp_end_retaining(KpState *state, KpArray *gradient, KpArray *before, PyObject *retained)
{
    bool done = kp_add_arrays(state, &before->view, &gradient->view, true);
    const KpArray *total = (KpArray *)PyDict_GetItem(retained, (PyObject *)gradient);
    done = done && (total ? kp_add_arrays(state, &total->view, &before->view, false)
                          : !PyDict_SetItem(retained, (PyObject *)gradient, (PyObject *)before));
    Py_DECREF(before);
    return done;
}

bool kp_give_back_retained(KpState *state, PyObject *retained)
{
    PyObject *gradient, *taken;
    for (Py_ssize_t at = 0; PyDict_Next(retained, &at, &gradient, &taken);)
        if (!kp_add_arrays(state, &((KpArray *)gradient)->view, &((KpArray *)taken)->view, false))
            return false;
    return true;
}

/* Adds a copy of the gradient to the dict *befores, which is made on demand. */
static bool note_retained(KpState *state, KpArray *gradient, PyObject **befores)
{
    KpArray *before = NULL;
    bool done = (*befores || (*befores = PyDict_New())) &&
                (before = kp_begin_retaining(state, gradient)) &&
                PyDict_SetItem(*befores, (PyObject *)gradient, (PyObject *)before) == 0;
    Py_XDECREF((PyObject *)before);
    return done;
}

/* Whether elements that are apart in the array share one element of its gradient. */
static bool is_expanded(const KpArray *gradient, const KpArray *array)
{
    for (unsigned axis = 0; axis < kp_rank_of(array->view.type); axis++)
        if (array->view.shape[axis] > 1 && array->view.strides[axis] &&
            !gradient->view.strides[axis])
            return kp_view_size(&array->view) > 0;
    return false;
}

static bool find_use(KpState *state, const KpCall *call, uint32_t leaf, KpParameterUse *use)
{
    KpBuild *build = kp_current_build(state, call->kernel, kp_cuda_of(call->site.device));
    if (!build)
        return false;
    *use = build->plan.uses[leaf];
    kp_build_release(build);
    return true;
}

/* The adjoint of a store clears its element of the gradient, which the other stores still need. */
static bool check_not_expanded(KpState *state, const KpCall *call, uint32_t leaf,
                               const KpArray *shadow)
{
    KpParameterUse use;
    return !is_expanded(shadow, kp_call_array(call, leaf)) ||
           (find_use(state, call, leaf, &use) &&
            (use.atomic ||
             kp_raise(state, KP_EXCEPTION_VALUE,
                      "%s is written, but the elements of its gradient share memory, as those of "
                      "an expanded tensor do; give it a contiguous copy",
                      call->kernel->leaves.labels[leaf])));
}

static bool add_shadows(KpState *state, const KpCall *call, const bool *is_written,
                        const KpDerived *derived, KpArray *const *shadows, KpReferences *arguments,
                        PyObject **befores)
{
    bool done = true;
    for (uint32_t leaf = 0; done && leaf < call->kernel->leaves.count; leaf++) {
        if (!derived->uses[leaf].has_shadow)
            continue;
        KpArray *array = kp_call_array(call, leaf);
        KpArray *shadow = shadows ? shadows[leaf] : kp_gradient_of(array);
        if (!shadow)
            done = kp_add_argument(arguments,
                                   array ? (PyObject *)kp_allocate_gradient(state, array, true)
                                         : Py_NewRef(Py_None));
        else
            done = kp_add_argument(arguments, Py_NewRef((PyObject *)shadow)) &&
                   (!is_written[leaf] ||
                    (check_not_expanded(state, call, leaf, shadow) &&
                     (!array->retains_gradient || note_retained(state, shadow, befores))));
    }
    for (Py_ssize_t at = 0; done && derived->writes_held_arrays && at < kp_held_count(call); at++)
        if (kp_held_array(call, at)->retains_gradient)
            done = note_retained(state, kp_held_array(call, at)->gradient, befores);
    return done;
}

bool kp_run_adjoint(KpState *state, const KpCall *call, const bool *is_written, KpKernel *adjoint,
                    PyObject *const *given, KpArray *const *shadows, PyObject *log,
                    PyObject *retained)
{
    const KpDerived *derived = &adjoint->derivative->derived;
    if (!kp_check_derivative(state, adjoint) || !check_held_gradients(state, call))
        return false;
    if (!derived->program)
        return true;
    PyObject *befores = NULL, *gradient, *before;
    KpReferences arguments;
    kp_begin_arguments(call, given, &arguments);
    bool done = add_shadows(state, call, is_written, derived, shadows, &arguments, &befores);
    for (Py_ssize_t index = 0; done && log && index < PyTuple_Size(log); index++)
        kp_add_argument(&arguments, Py_NewRef(PyTuple_GetItem(log, index)));
    done = done && kp_join_streams(state, call->site.device, befores ? call->site.stream : NULL) &&
           kp_run_untaped(state, adjoint, &call->site, &call->extents, arguments.at) &&
           kp_join_streams(state, call->site.device, befores ? call->site.stream : NULL);
    for (Py_ssize_t at = 0; done && befores && PyDict_Next(befores, &at, &gradient, &before);)
        done = kp_end_retaining(state, (KpArray *)gradient, (KpArray *)Py_NewRef(before), retained);
    Py_XDECREF(befores);
    kp_release_references(&arguments);
    return done;
}

bool kp_gather_adjoints(KpState *state, const KpKernel *kernel, PyObject *inputs, PyObject *outputs,
                        KpReferences *adjoints)
{
    Py_ssize_t given = 0;
    return kp_gather_sequence(state, inputs, "adj_inputs", adjoints, &given) &&
           kp_gather_sequence(state, outputs, "adj_outputs", adjoints, &given) &&
           (!given || given == (Py_ssize_t)kp_parameter_count(kernel) ||
            kp_raise(state, KP_EXCEPTION_ARGUMENT,
                     "kernel `%U` takes %u arguments, but `adj_inputs` and `adj_outputs` have %zd; "
                     "pass one for each, with None for an array's own gradient",
                     kernel->decorated.name, kp_parameter_count(kernel), given));
}

/* One item for each leaf. Only those of arrays mean anything. */
static bool spread_adjoints(KpState *state, const KpKernel *kernel, const KpReferences *adjoints,
                            KpReferences *leaves)
{
    uint32_t count = kp_parameter_count(kernel);
    for (uint32_t index = 0; index < count; index++) {
        uint32_t end = index + 1 < count ? kernel->leaves.first[index + 1] : kernel->leaves.count;
        PyObject *given = index < adjoints->count ? adjoints->at[index] : Py_None;
        KpType type = kernel->decorated.definition.parameters[index].type;
        /* That of an indexed array may be just that of its data, which is its first leaf. */
        if (kp_indirection_of(type) == KP_INDEXED && kp_is_array(state, given))
            kp_add_argument(leaves, Py_NewRef(given));
        else if (given != Py_None && kp_holds_arrays(type) &&
                 !kp_spread_argument(state, kernel, index, given, leaves))
            return false;
        while (leaves->count < end)
            kp_add_argument(leaves, Py_NewRef(Py_None));
    }
    return true;
}

/* Replaces *given with the array that the leaf's gradient goes to, or None. */
static bool choose_shadow(KpState *state, const KpCall *call, uint32_t leaf, PyObject **given)
{
    const KpArray *array = kp_call_array(call, leaf);
    const char *label = call->kernel->leaves.labels[leaf];
    PyObject *chosen = !array || !kp_has_floats(array->view.type) ? Py_None
                       : *given == Py_None && array->gradient     ? (PyObject *)array->gradient
                                                                  : *given;
    if (!(chosen = kp_adopt_array(state, chosen, array ? kp_element_of(array->view.type) : KP_VOID,
                                  "a gradient in `adj_inputs` or `adj_outputs`")))
        return false;
    Py_DECREF(*given);
    *given = chosen;
    return !array || chosen == Py_None ||
           !memcmp(((KpArray *)chosen)->view.shape, array->view.shape, sizeof array->view.shape) ||
           kp_raise(state, KP_EXCEPTION_VALUE, "%s is %R, but the gradient given for it is %R",
                    label, array, chosen);
}

/* A tensor never is, since autograd may be handing it to other operations too. */
static bool is_own_gradient(KpState *state, const KpArray *seed, const KpArray *array)
{
    const KpArray *own = array->gradient;
    return seed == own ||
           (own && seed->view.data == own->view.data && !kp_is_torch_memory(state, &seed->view));
}

/* For an array that is only stored to, all that the adjoint does to the seed is to clear it. That
 * is for the array's own gradient, which earlier adjoints go on with. Of another it gets a copy. */
static bool spare_seed(KpState *state, const KpCall *call, uint32_t leaf, PyObject **given)
{
    const KpArray *array = kp_call_array(call, leaf), *seed = (KpArray *)*given;
    KpParameterUse use;
    if (is_own_gradient(state, seed, array) && !is_expanded(seed, array))
        return true;
    if (!find_use(state, call, leaf, &use))
        return false;
    if (use.read)
        return true;
    KpArray *copy =
        kp_join_streams(state, call->site.device, call->site.stream)
            ? kp_array_clone(state, &seed->view, (KpPlacement){seed->device, .is_scratch = true})
            : NULL;
    if (!copy)
        return false;
    Py_DECREF(*given);
    *given = (PyObject *)copy;
    return kp_join_streams(state, call->site.device, call->site.stream);
}

bool kp_check_needs_no_tape(KpState *state, const KpKernel *kernel, const KpDerived *derived)
{
    const char *name = PyUnicode_AsUTF8AndSize(kernel->decorated.name, NULL);
    KpError error = {0};
    for (uint32_t leaf = 0; name && leaf < kernel->leaves.count; leaf++)
        if (derived->uses[leaf].overwritten_at)
            return kp_check(state,
                            kp_error_set(&error, KP_ERROR_RUNTIME,
                                         derived->uses[leaf].overwritten_at,
                                         "kernel `%s` overwrites values of `%s` that its adjoint "
                                         "needs; record the launch on a Tape, which saves them",
                                         name, kernel->leaves.names[leaf]),
                            &error);
    return name &&
           (!derived->logged_at ||
            kp_check(state,
                     kp_error_set(&error, KP_ERROR_RUNTIME, derived->logged_at,
                                  "the adjoint of kernel `%s` needs the value that this had "
                                  "during the launch; record the launch on a Tape, which "
                                  "keeps it",
                                  name),
                     &error));
}

bool kp_launch_adjoint(KpState *state, KpKernel *kernel, const KpSite *site,
                       const KpExtents *extents, PyObject *const *arguments,
                       const KpReferences *adjoints)
{
    KpCall call;
    KpDerivation derivation;
    KpReferences given;
    given.count = 0;
    KpArray *shadows[KP_MAX_PARAMETERS] = {0};
    bool is_written[KP_MAX_PARAMETERS];
    KpKernel *adjoint = NULL;
    PyObject *retained = NULL;
    bool done = kp_hold_call(state, kernel, site, extents, arguments, &call, is_written) &&
                (kernel->settings.enable_backward ||
                 kp_raise(state, KP_EXCEPTION_RUNTIME,
                          "kernel `%U` has no adjoint, as it has enable_backward=False",
                          kernel->decorated.name)) &&
                spread_adjoints(state, kernel, adjoints, &given);
    if (done) {
        kp_begin_derivation(&call, is_written, KP_DERIVE_ADJOINT, &derivation);
        derivation.avoids_log = true;
        kp_find_gradients(&call, &derivation);
    }
    for (uint32_t leaf = 0; done && leaf < given.count; leaf++) {
        done = choose_shadow(state, &call, leaf, &given.at[leaf]) &&
               (given.at[leaf] == Py_None || !is_written[leaf] || derivation.overlaps[leaf] ||
                spare_seed(state, &call, leaf, &given.at[leaf]));
        if ((derivation.varies[leaf] = given.at[leaf] != Py_None))
            shadows[leaf] = (KpArray *)given.at[leaf];
    }
    done = done && (adjoint = kp_derived_kernel(state, kernel, &derivation)) &&
           kp_check_needs_no_tape(state, kernel, &adjoint->derivative->derived) &&
           (retained = PyDict_New()) &&
           kp_run_adjoint(state, &call, is_written, adjoint, NULL, shadows, NULL, retained) &&
           kp_give_back_retained(state, retained);
    Py_XDECREF(retained);
    Py_XDECREF((PyObject *)adjoint);
    kp_release_references(&given);
    kp_clear_call(&call);
    return done;
}
