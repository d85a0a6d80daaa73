#include "gradients/tangents.h"

#include "arrays/array_create.h"
#include "arrays/array_gradient.h"
#include "errors.h"
#include "gradients/compare.h"
#include "gradients/tape.h"
#include "interop/adopt.h"
#include "numpy_api.h"

enum { ALIGNMENT = 64 };

struct KpTangents {
    PyObject ob_base;
    KpRanges mirrors; /* blocks, as arrays of bytes; the note is the mirror */
    KpRanges views;   /* the note is the array's tangent */
    KpResults results;
    uint64_t thread;  /* on which it is open */
    KpTangents *next; /* among state->open_tangents */
};

static KpTangents **find_open(KpState *state)
{
    KpTangents **link = &state->open_tangents;
    while (*link && (*link)->thread != kp_thread_number())
        link = &(*link)->next;
    return link;
}

KpTangents *kp_open_tangents(KpState *state)
{
    return *find_open(state);
}

bool kp_has_tangent(const KpTangents *tangents, const KpArray *array)
{
    return array && kp_has_floats(array->view.type) &&
           kp_search_ranges(tangents->mirrors, &array->view, NULL, NULL);
}

/* All the memory that other views of the array could reach, as far as that is known. */
static KpArray *block_of(KpArray *array)
{
    KpReach reach;
    kp_view_reach(&array->view, &reach);
    char *start = array->view.data + reach.low;
    int64_t size_bytes = reach.size_bytes;
    PyObject *base = array->owner;
    while (base && PyArray_Check(base) && PyArray_BASE((PyArrayObject *)base))
        base = PyArray_BASE((PyArrayObject *)base);
    if (array->allocation) {
        start = array->allocation->start;
        size_bytes = array->allocation->size_bytes;
    } else if (base && PyArray_Check(base) && PyArray_ISONESEGMENT((PyArrayObject *)base) &&
               PyArray_CHKFLAGS((PyArrayObject *)base, NPY_ARRAY_OWNDATA)) {
        start = PyArray_BYTES((PyArrayObject *)base);
        size_bytes = PyArray_NBYTES((PyArrayObject *)base);
    }
    KpView block = kp_view_with(&array->view, KP_U8, &(KpAxes){1, {size_bytes}, {1}});
    block.data = start;
    block.holdings = NULL;
    return kp_array_alias(array, &block);
}

static bool add_mirror(KpState *state, KpTangents *self, KpArray *array)
{
    KpArray *block = block_of(array), *mirror = NULL;
    bool done =
        block &&
        (mirror = (KpArray *)kp_grant_gradient_wish(
             state,
             kp_new_scratch(state, array->device, KP_U8, block->capacity + ALIGNMENT, -1, true),
             (KpGradientWish){.is_required = kp_open_tape(state) != NULL})) &&
        kp_note_range(&self->mirrors, block, (PyObject *)mirror);
    Py_XDECREF((PyObject *)mirror);
    Py_XDECREF((PyObject *)block);
    return done;
}

static KpArray *view_mirror(KpArray *mirror, const KpArray *array, uintptr_t block_start)
{
    KpAxes axes = kp_axes_of(&array->view);
    KpView view = kp_view_with(&mirror->view, kp_element_of(array->view.type), &axes);
    view.data += (uintptr_t)array->view.data - block_start / ALIGNMENT * ALIGNMENT;
    KpArray *tangent = kp_array_alias(mirror, &view);
    if (tangent && mirror->gradient &&
        !(tangent->gradient = view_mirror(mirror->gradient, array, block_start)))
        Py_CLEAR(tangent);
    return tangent;
}

static KpArray *tangent_of(KpTangents *self, KpArray *array)
{
    KpState *state = kp_state_of((PyObject *)self);
    const KpView *view = &array->view;
    if (!kp_view_size(view))
        return (KpArray *)kp_grant_gradient_wish(state, kp_allocate_gradient(state, array, false),
                                                 (KpGradientWish){.is_required = true});
    const KpRange *known = kp_find_range(self->views, view);
    if (known)
        return (KpArray *)Py_NewRef(known->note);
    if (!kp_search_ranges(self->mirrors, view, NULL, NULL) && !add_mirror(state, self, array))
        return NULL;
    const KpRange *block = kp_search_ranges(self->mirrors, view, NULL, NULL);
    KpReach reach;
    kp_view_reach(view, &reach);
    if (!block || (uintptr_t)(view->data + reach.low) < block->low ||
        (uintptr_t)(view->data + reach.high) > block->high)
        return kp_raise(state, KP_EXCEPTION_UNSUPPORTED,
                        "%R overlaps part of another library's memory that already has tangents; "
                        "in forward mode, use the larger array first, or a clone()",
                        array);
    KpArray *tangent = view_mirror((KpArray *)block->note, array, block->low);
    if (tangent && !kp_note_range(&self->views, array, (PyObject *)tangent))
        Py_CLEAR(tangent);
    return tangent;
}

KpResults *kp_tangent_results(KpTangents *tangents)
{
    return &tangents->results;
}

static bool refuse_break(void *self, KpArray *result, PyObject *story)
{
    KpState *state = kp_state_of(self);
    KpArray *tangent = tangent_of(self, result);
    int is_zero = tangent ? kp_is_all_zeros(state, tangent) : -1;
    Py_XDECREF((PyObject *)tangent);
    if (is_zero)
        return is_zero > 0;
    return kp_raise(state, KP_EXCEPTION_RUNTIME,
                    "%U, so its tangent is out of date; make that write with a recorded launch, "
                    "assign() or fill_()",
                    story);
}

bool kp_check_tangent(KpTangents *tangents, KpArray *array, const char *user)
{
    return !array || kp_check_results(&tangents->results, array, user, refuse_break, tangents);
}

bool kp_note_tangent(KpTangents *tangents, KpArray *array)
{
    return !kp_has_tangent(tangents, array) || kp_note_result(&tangents->results, array);
}

bool kp_copy_tangents(KpTangents *tangents, KpArray *destination, KpArray *source,
                      KpCopyRange range)
{
    KpState *state = kp_state_of((PyObject *)tangents);
    bool varies = kp_has_tangent(tangents, source);
    if (!varies && !kp_has_tangent(tangents, destination))
        return true;
    KpArray *to = tangent_of(tangents, destination), *from = NULL;
    if (!varies)
        range.source_offset = 0;
    bool done = to && kp_note_tangent(tangents, destination) &&
                kp_check_tangent(tangents, source, "copy()") &&
                (from = varies ? tangent_of(tangents, source)
                               : kp_new_scratch(state, to->device, kp_element_of(to->view.type),
                                                range.count, -1, true)) &&
                kp_copy_array(state, to, from, range, NULL);
    Py_XDECREF((PyObject *)from);
    Py_XDECREF((PyObject *)to);
    return done;
}

static bool refuse_held(KpState *state, const KpCall *call)
{
    return kp_raise(state, KP_EXCEPTION_UNSUPPORTED,
                    "forward mode cannot follow the arrays inside the arrays of structs of kernel "
                    "`%U`; pass them as arguments, or use a Tape",
                    call->kernel->decorated.name);
}

/* Runs the kernel, silently, to learn what it will leave in some arrays, and then undoes that. */
static bool add_outcomes(KpState *state, const KpCall *call, const bool *is_written,
                         const KpDerivative *tangent, KpReferences *arguments)
{
    const KpLeaves *leaves = &call->kernel->leaves;
    bool is_needed = false;
    for (uint32_t leaf = 0; leaf < leaves->count; leaf++) {
        if (!tangent->derived.uses[leaf].needs_after)
            continue;
        is_needed = true;
        /* To a tape the copy would be a constant. */
        if (kp_open_tape(state) && kp_has_floats(leaves->types[leaf]))
            return kp_raise(state, KP_EXCEPTION_UNSUPPORTED,
                            "there is no second derivative through %s, as its first depends on "
                            "what the whole launch leaves there",
                            leaves->labels[leaf]);
    }
    if (!is_needed)
        return true;
    KpDerivation derivation;
    kp_begin_derivation(call, is_written, KP_DERIVE_RECORDING, &derivation);
    derivation.is_silent = true;
    KpKernel *silent = kp_derived_kernel(state, call->kernel, &derivation);
    const KpDerived *derived = silent ? &silent->derivative->derived : NULL;
    KpUndo undo = {0};
    bool done = silent && kp_prepare_undo(state, call, is_written, &undo);
    if (done) {
        bool is_usable = derived->program && derived->parameter_count == leaves->count;
        done = kp_run_in_order(state, is_usable ? silent : call->kernel, &call->site,
                               &call->extents, arguments->at);
        for (uint32_t leaf = 0; done && leaf < leaves->count; leaf++) {
            const KpArray *array = kp_call_array(call, leaf);
            if (tangent->derived.uses[leaf].needs_after)
                done = kp_add_argument(
                    arguments,
                    array ? (PyObject *)kp_array_clone(state, &array->view,
                                                       (KpPlacement){.device = array->device})
                          : Py_NewRef(Py_None));
        }
        done = kp_undo(state, &undo);
    }
    kp_clear_undo(&undo);
    Py_XDECREF((PyObject *)silent);
    return done;
}

bool kp_extend_with_tangents(KpTangents *tangents, const KpCall *call, const bool *is_written,
                             PyObject *const *given, KpKernel **tangent, KpReferences *arguments)
{
    KpState *state = kp_state_of((PyObject *)tangents);
    const KpLeaves *leaves = &call->kernel->leaves;
    for (Py_ssize_t index = 0; index < kp_held_count(call); index++)
        if (kp_has_tangent(tangents, kp_held_array(call, index)))
            return refuse_held(state, call);
    for (uint32_t leaf = 0; leaf < leaves->count; leaf++)
        if (!kp_check_tangent(tangents, kp_call_array(call, leaf), leaves->labels[leaf]))
            return false;
    KpDerivation derivation;
    kp_begin_derivation(call, is_written, KP_DERIVE_TANGENT, &derivation);
    bool is_reached = false;
    for (uint32_t leaf = 0; leaf < leaves->count; leaf++)
        is_reached |= kp_has_tangent(tangents, kp_call_array(call, leaf));
    if (!is_reached)
        return true;
    /* The outputs first, so that an input which shares their memory varies too. */
    for (uint32_t leaf = 0; leaf < leaves->count; leaf++)
        if (is_written[leaf] && kp_has_floats(leaves->types[leaf]) &&
            !kp_succeeded((PyObject *)tangent_of(tangents, kp_call_array(call, leaf))))
            return false;
    for (uint32_t leaf = 0; leaf < leaves->count; leaf++)
        derivation.varies[leaf] = kp_has_tangent(tangents, kp_call_array(call, leaf));

    if (!(*tangent = kp_derived_kernel(state, call->kernel, &derivation)) ||
        !kp_check_derivative(state, *tangent))
        return false;
    const KpDerived *derived = &(*tangent)->derivative->derived;
    if (derived->writes_held_arrays)
        return refuse_held(state, call);
    if (!derived->program) {
        Py_CLEAR(*tangent);
        return true;
    }
    kp_begin_arguments(call, given, arguments);
    bool done = true;
    for (uint32_t leaf = 0; done && leaf < leaves->count; leaf++) {
        KpArray *array = kp_call_array(call, leaf);
        if (derived->uses[leaf].has_shadow)
            done = kp_add_argument(arguments,
                                   !array ? Py_NewRef(Py_None)
                                   : derivation.varies[leaf]
                                       ? (PyObject *)tangent_of(tangents, array)
                                       : (PyObject *)kp_allocate_gradient(state, array, false));
    }
    return done && add_outcomes(state, call, is_written, (*tangent)->derivative, arguments);
}

static PyObject *tangents_enter(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    KpState *state = kp_state_of(self);
    KpTangents *tangents = (KpTangents *)self, **link = find_open(state);
    if (*link || tangents->thread)
        return kp_raise(state, KP_EXCEPTION_RUNTIME,
                        "forward mode is already under way on this thread, and cannot be nested");
    tangents->thread = kp_thread_number();
    *link = (KpTangents *)Py_NewRef(self);
    state->watcher_count++;
    return Py_NewRef(self);
}

/* It allocates nothing, so that no failure leaves the scope open. */
static PyObject *tangents_exit(PyObject *self, PyObject *const *Py_UNUSED(arguments),
                               Py_ssize_t Py_UNUSED(count))
{
    KpState *state = kp_state_of(self);
    KpTangents **link = find_open(state);
    if (*link == (KpTangents *)self) {
        *link = (*link)->next;
        state->watcher_count--;
        Py_DECREF(self);
    }
    Py_RETURN_NONE;
}

static PyObject *tangents_of(PyObject *self, PyObject *object)
{
    KpState *state = kp_state_of(self);
    if (object == Py_None)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "None has no tangent");
    KpTangents *tangents = (KpTangents *)self;
    KpArray *array =
        (KpArray *)kp_adopt_array(state, object, KP_VOID, "what a tangent is asked of");
    KpArray *tangent = array && kp_check_tangent(tangents, array, "forward mode's result")
                           ? tangent_of(tangents, array)
                           : NULL;
    if (tangent && !kp_note_tangent(tangents, array))
        Py_CLEAR(tangent);
    Py_XDECREF((PyObject *)array);
    return (PyObject *)tangent;
}

static int tangents_traverse(KpTangents *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE((PyObject *)self));
    int status = kp_traverse_ranges(self->mirrors, visit, arg);
    status = status ? status : kp_traverse_ranges(self->results.ranges, visit, arg);
    return status ? status : kp_traverse_ranges(self->views, visit, arg);
}

static void tangents_dealloc(KpTangents *self)
{
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_GC_UnTrack(self);
    kp_clear_ranges(&self->mirrors);
    kp_clear_ranges(&self->views);
    kp_clear_ranges(&self->results.ranges);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {
    {"__enter__", tangents_enter, METH_NOARGS, NULL},
    {"__exit__", KP_METHOD(tangents_exit), METH_FASTCALL, NULL},
    {"of", tangents_of, METH_O, "An array's tangent, which starts as zeros."},
    {0},
};

static PyType_Spec spec = {
    .name = "kernpkg._core._Tangents",
    .basicsize = sizeof(KpTangents),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = (PyType_Slot[]){{Py_tp_doc, "A scope in which arrays carry tangents."},
                             {Py_tp_new, PyType_GenericNew},
                             {Py_tp_methods, methods},
                             {Py_tp_traverse, tangents_traverse},
                             {Py_tp_dealloc, tangents_dealloc},
                             {0}},
};

bool kp_init_tangents(PyObject *module, KpState *Py_UNUSED(state))
{
    return kp_succeeded((PyObject *)kp_add_type(module, &spec, NULL));
}
