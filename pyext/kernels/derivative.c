#include "kernels/derivative.h"

#include "errors.h"
#include "functions/host.h"
#include "kernels/listings.h"
#include "unlocked.h"

#include <string.h>

void kp_forget_derivatives(KpKernel *kernel)
{
    kp_program_free(kernel->ruled_program);
    kernel->ruled_program = NULL;
    Py_CLEAR(kernel->derivatives);
}

void kp_free_derivative(KpDerivative *derivative)
{
    if (!derivative)
        return;
    kp_program_free(derivative->source);
    kp_program_free(derivative->derived.program);
    kp_error_clear(&derivative->error);
    PyMem_Free(derivative);
}

static bool name_leaf(KpKernel *self, uint32_t index, const char *format, const char *name,
                      const char *label_format, const char *label)
{
    KpDecorated *owner = &self->decorated;
    const char **names = (const char **)self->leaves.names;
    const char **labels = (const char **)self->leaves.labels;
    return (names[index] = kp_keep_text(owner, PyUnicode_FromFormat(format, name))) &&
           (labels[index] = kp_keep_text(owner, PyUnicode_FromFormat(label_format, label)));
}

static bool list_leaves(KpKernel *self, const KpKernel *kernel)
{
    const KpDerivative *derivative = self->derivative;
    const KpLeaves *own = &kernel->leaves;
    KpDerivativeKind kind = derivative->derivation.kind;
    bool is_tangent = kind == KP_DERIVE_TANGENT;
    uint32_t count = derivative->derived.parameter_count, next = 0;
    self->leaves = (KpLeaves){.count = count, .types = derivative->derived.types};
    bool done = (self->leaves.names = kp_keep_memory(&self->decorated, count * sizeof(char *))) &&
                (self->leaves.labels = kp_keep_memory(&self->decorated, count * sizeof(char *)));
    for (; done && next < own->count; next++)
        done = name_leaf(self, next, "%s", own->names[next], "%s", own->labels[next]);
    for (uint32_t leaf = 0; leaf < own->count && (is_tangent || kind == KP_DERIVE_ADJOINT); leaf++)
        if (done && derivative->derived.uses[leaf].has_shadow)
            done = name_leaf(self, next++, is_tangent ? "%s.tangent" : "%s.grad", own->names[leaf],
                             is_tangent ? "the tangent of %s" : "the gradient of %s",
                             own->labels[leaf]);
    const char *name = PyUnicode_AsUTF8AndSize(kernel->decorated.name, NULL);
    while (done && next < count)
        done = name && name_leaf(self, next++, "%s", "log", "the log of kernel `%s`", name);
    return done;
}

static KpProgram *share_source(KpKernel *kernel, const KpOptions *options)
{
    if (kernel->derivative)
        return kp_program_retain(kernel->derivative->derived.program);
    if (kernel->ruled_program)
        return kp_program_retain(kernel->ruled_program);
    return kp_lower_for_derivatives(kernel, options);
}

static bool add_suffix(KpKernel *self, KpDerivativeKind kind)
{
    static const char *const suffixes[] = {[KP_DERIVE_ADJOINT] = " (adjoint)",
                                           [KP_DERIVE_RECORDING] = "",
                                           [KP_DERIVE_FOOTPRINT] = " (footprint)",
                                           [KP_DERIVE_TANGENT] = " (tangent)"};
    PyUnicode_AppendAndDel(&self->decorated.name, PyUnicode_FromString(suffixes[kind]));
    return self->decorated.name;
}

static bool differentiate(KpState *state, KpKernel *self, KpKernel *kernel)
{
    KpDerivative *made = self->derivative;
    KpTimeline timeline = {0};
    int64_t mark = kp_nanoseconds();
    if (!(made->source = share_source(kernel, &made->options)))
        return false;
    kp_end_phase(&timeline, "lower", &mark);
    PyThreadState *thread = PyEval_SaveThread();
    bool exists = kp_differentiate(made->source, &made->options, true, &made->derivation,
                                   &made->derived, &made->error);
    kp_end_phase(&timeline, "differentiate", &mark);
    PyEval_RestoreThread(thread);
    if (!exists) {
        made->derived = (KpDerived){0};
        return made->error.kind != KP_ERROR_MEMORY || kp_raise_error(state, &made->error);
    }
    KpSettings settings = kp_copy_settings(&kernel->settings);
    bool is_traced = kp_trace_phases(&settings, self->decorated.name, &timeline);
    kp_clear_settings(&settings);
    return is_traced && (!made->derived.program || list_leaves(self, kernel));
}

static bool remember(KpKernel *kernel, KpKernel *derived)
{
    if (!kernel->derivative && !kernel->ruled_program)
        kernel->ruled_program = kp_program_retain(derived->derivative->source);
    return (kernel->derivatives || (kernel->derivatives = PyList_New(0))) &&
           PyList_Append(kernel->derivatives, (PyObject *)derived) == 0;
}

/* A footprint takes some branches both ways, so it may not trust the kernel's indices. */
static PyObject *overrides_for(KpState *state, const KpKernel *kernel, KpDerivativeKind kind)
{
    if (kind != KP_DERIVE_FOOTPRINT || kernel->settings.code.bounds == KP_BOUNDS_RAISE)
        return Py_NewRef(kernel->overrides);
    PyObject *checks = Py_BuildValue("{sO}", "check_out_of_bound", Py_True);
    PyObject *overrides = checks ? PyDict_Copy(kernel->overrides) : NULL;
    if (overrides && !kp_override_options(state, overrides, checks, KP_SCOPE_KERNEL))
        Py_CLEAR(overrides);
    Py_XDECREF(checks);
    return overrides;
}

__attribute__((cold)) static KpKernel *add_derived(KpState *state, KpKernel *kernel,
                                                   const KpDerivation *derivation)
{
    uint64_t unload_count = kernel->unload_count;
    KpKernel *self = (KpKernel *)kp_derive(&kernel->decorated);
    if (!self)
        return NULL;
    if (!(self->derivative = PyMem_Calloc(1, sizeof(KpDerivative)))) {
        Py_DECREF(self);
        return (KpKernel *)PyErr_NoMemory();
    }
    memcpy(&self->derivative->derivation, derivation, sizeof *derivation);
    self->derivative->options = kernel->settings.code;
    bool done = (self->overrides = overrides_for(state, kernel, derivation->kind)) &&
                (self->answers = PyDict_New()) && add_suffix(self, derivation->kind) &&
                differentiate(state, self, kernel);
    /* If another thread has changed the kernel meanwhile, it serves this launch alone. */
    if (done && unload_count == kernel->unload_count &&
        kp_options_equal(&self->derivative->options, &kernel->settings.code))
        done = remember(kernel, self);
    if (!done)
        Py_CLEAR(self);
    return self;
}

KpKernel *kp_derived_kernel(KpState *state, KpKernel *kernel, const KpDerivation *derivation)
{
    if (!kp_refresh_kernel(state, kernel))
        return NULL;
    for (Py_ssize_t at = kernel->derivatives ? PyList_Size(kernel->derivatives) : 0; at-- > 0;) {
        PyObject *known = PyList_GetItem(kernel->derivatives, at);
        /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): both started zeroed */
        if (!memcmp(&((KpKernel *)known)->derivative->derivation, derivation, sizeof *derivation))
            return (KpKernel *)Py_NewRef(known);
    }
    return add_derived(state, kernel, derivation);
}

bool kp_check_derivative(KpState *state, const KpKernel *derived)
{
    return !derived->derivative->error.kind || kp_raise_error(state, &derived->derivative->error);
}

/* What the launch left is matched with what the replay computes, so the two must round alike. */
static bool can_stand_in(const KpDerivative *made, const KpDerived *b, const KpOptions *options,
                         uint32_t count)
{
    const KpDerived *a = &made->derived;
    bool rounds_alike = made->options.fast_math == options->fast_math &&
                        made->options.fuse_fp == options->fuse_fp &&
                        made->options.simd_width == options->simd_width;
    for (uint32_t leaf = 0; leaf < count; leaf++)
        if ((a->uses[leaf].needs_after && !rounds_alike) ||
            a->uses[leaf].has_shadow != b->uses[leaf].has_shadow ||
            a->uses[leaf].needs_before != b->uses[leaf].needs_before ||
            a->uses[leaf].needs_after != b->uses[leaf].needs_after)
            return false;
    return b->program && a->parameter_count == b->parameter_count &&
           a->fixed_words == b->fixed_words && a->has_chain == b->has_chain;
}

KpProgram *kp_derived_program(KpState *state, const KpKernel *derived, const KpOptions *options,
                              const KpMachine *machine)
{
    const KpDerivative *derivative = derived->derivative;
    bool has_fma = !machine->cpu || machine->cpu->target.has_fma;
    if (has_fma && kp_options_equal(options, &derivative->options))
        return kp_program_retain(derivative->derived.program);
    KpDerived again = {0};
    KpError error = {0};
    PyThreadState *thread = PyEval_SaveThread();
    bool done = kp_differentiate(derivative->source, options, has_fma, &derivative->derivation,
                                 &again, &error);
    PyEval_RestoreThread(thread);
    if (!kp_check(state, done, &error))
        return NULL;
    const KpKernel *kernel = (KpKernel *)derived->decorated.original;
    if (can_stand_in(derivative, &again, options, kernel->leaves.count))
        return again.program;
    kp_program_free(again.program);
    return kp_raise(state, KP_EXCEPTION_RUNTIME,
                    "the options of kernel `%U` have changed since its launch was recorded; "
                    "record it again",
                    kernel->decorated.name);
}
