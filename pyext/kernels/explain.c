#include "kernels/explain.h"

#include "devices/device.h"
#include "errors.h"
#include "functions/host.h"
#include "kernels/derivative.h"
#include "kernels/variant.h"
#include "unlocked.h"

#include <stdlib.h>
#include <string.h>

/* Adds (stage, topic, kind, amount or text, position or None) to the list. Steals `amount`. */
static bool add_row(PyObject *rows, const char *stage, const char *topic, const char *kind,
                    PyObject *amount, const KpPosition *at)
{
    PyObject *position =
        at && at->path ? Py_BuildValue("(NIzyII)", PyUnicode_DecodeFSDefault(at->path), at->line,
                                       at->function, at->line_text, at->column, at->end_column)
                       : Py_NewRef(Py_None);
    PyObject *row = Py_BuildValue("(sssNN)", stage, topic, kind, amount, position);
    bool done = row && PyList_Append(rows, row) == 0;
    Py_XDECREF(row);
    return done;
}

static bool add_remarks(PyObject *rows, const char *stage, const KpRemarks *remarks,
                        const KpProgram *program)
{
    bool done = !remarks->lacked_memory || PyErr_NoMemory();
    for (uint32_t k = 0; done && k < remarks->count; k++) {
        const KpRemark *remark = &remarks->items[k];
        done =
            add_row(rows, stage, remark->topic, remark->kind, PyLong_FromLongLong(remark->amount),
                    kp_program_position(program, remark->span));
    }
    return done;
}

/* Runs the passes that a launch would, and drops the code. */
static bool add_compile(KpState *state, PyObject *rows, const char *stage, const KpBuild *build,
                        KpVariant variant)
{
    KpRemarks remarks = {0};
    KpUnlocked call;
    kp_unlock(&call);
    char *text = kp_variant_text(build, variant, &(KpListener){.remarks = &remarks}, &call.error);
    bool done = kp_relock(state, &call, text) && add_remarks(rows, stage, &remarks, build->program);
    free(text);
    free(remarks.items);
    return done;
}

static bool add_no_adjoint(PyObject *rows, const char *kind, const KpError *error)
{
    return add_row(rows, "kernel", "adjoint", kind,
                   error ? PyUnicode_FromFormat("%s", error->message) : PyLong_FromLong(0),
                   error ? &error->position : NULL);
}

static bool add_copies(PyObject *rows, const KpKernel *kernel, const KpDerived *derived)
{
    bool done = true;
    for (uint32_t leaf = 0; done && leaf < kernel->leaves.count; leaf++)
        if (derived->uses[leaf].overwritten_at)
            done = add_row(rows, "kernel", "adjoint", "saved",
                           PyUnicode_FromString(kernel->leaves.names[leaf]),
                           derived->uses[leaf].overwritten_at);
    return done;
}

static bool holds_floats(KpType type)
{
    bool holds = kp_is_float(kp_component_of(type));
    for (uint32_t k = 0; kp_kind_of(type) == KP_KIND_STRUCT && k < kp_compound(type)->count; k++)
        holds |= holds_floats(kp_element_of(kp_compound(type)->members[k].type));
    return holds;
}

/* As if every array of floats had a gradient, and none overlapped another. */
static bool add_adjoint(KpState *state, PyObject *rows, KpKernel *kernel, const KpBuild *build,
                        KpVariant variant)
{
    const KpSettings *settings = &kernel->settings;
    if (!settings->enable_backward)
        return add_no_adjoint(rows, "disabled", NULL);
    KpRemarks remarks = {0};
    KpDerivation derivation = {.kind = KP_DERIVE_ADJOINT,
                               .launch_rank = Py_MAX(build->plan.rank, 1),
                               .stack_size = settings->ad_stack_size,
                               .ignores_overwrites = settings->ignores_overwrites,
                               .remarks = &remarks};
    for (uint32_t leaf = 0; leaf < kernel->leaves.count; leaf++) {
        KpType type = kernel->leaves.types[leaf];
        derivation.varies[leaf] = kp_rank_of(type) && holds_floats(kp_element_of(type));
    }
    const KpOptions *options = &build->settings.code;
    KpProgram *source = kp_lower_for_derivatives(kernel, options);
    if (!source)
        return false;
    KpDerived derived;
    KpError error = {0};
    bool has_fma = !build->machine.cpu || build->machine.cpu->target.has_fma, done;
    PyThreadState *thread = PyEval_SaveThread();
    bool exists = kp_differentiate(source, options, has_fma, &derivation, &derived, &error);
    PyEval_RestoreThread(thread);
    if (!exists) {
        done = error.kind == KP_ERROR_MEMORY ? kp_raise_error(state, &error) != NULL
                                             : add_no_adjoint(rows, "refused", &error);
    } else if (!derived.program) {
        done = add_no_adjoint(rows, "empty", NULL);
    } else {
        KpBuild *adjoint = kp_build_new(&build->settings, build->machine, derived.program);
        done = adjoint && add_remarks(rows, "kernel", &remarks, source) &&
               add_copies(rows, kernel, &derived) &&
               add_compile(state, rows, "adjoint", adjoint, variant);
        kp_build_release(adjoint);
    }
    kp_error_clear(&error);
    kp_program_free(source);
    free(remarks.items);
    return done;
}

/* A rule that does not compile, or an adjoint past a limit, still leaves a kernel to explain. */
static bool add_refusal(KpState *state, PyObject *rows)
{
    if (!PyErr_ExceptionMatches(state->exceptions[KP_EXCEPTION_COMPILE]))
        return false;
    PyObject *exception = kp_fetch_exception();
    bool done = add_row(rows, "kernel", "adjoint", "refused", PyObject_Str(exception), NULL);
    Py_DECREF(exception);
    return done;
}

/* Borrowed from `kernel`. */
static KpKernel *find_instance(KpState *state, KpKernel *kernel)
{
    if (!kernel->instances)
        return kernel;
    Py_ssize_t count = PyList_Size(kernel->instances);
    if (count == 1)
        return (KpKernel *)PyList_GetItem(kernel->instances, 0);
    return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                    "kernel `%U` is generic and has %zd overloads; %s overload(kernel, types)",
                    kernel->decorated.name, count,
                    count ? "explain one, from its `overloads` or from"
                          : "launch it first, or explain");
}

PyObject *kp_explain_kernel(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"device", "layout", NULL};
    KpState *state = kp_state_of(self);
    PyObject *named = NULL, *device, *rows = NULL, *result = NULL;
    const char *layout = kp_variant_names[KP_VARIANT_DENSE];
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|O$s:explain", names, &named, &layout))
        return NULL;
    KpVariant variant = 0;
    while (variant < KP_VARIANT_COUNT && strcmp(layout, kp_variant_names[variant]) != 0)
        variant++;
    if (variant == KP_VARIANT_COUNT)
        return kp_raise(
            state, KP_EXCEPTION_VALUE,
            "`layout` must be \"dense\", \"strided\", \"folded\" or \"flat\", not \"%s\"", layout);
    KpKernel *kernel = find_instance(state, (KpKernel *)self);
    if (!kernel || !(device = kp_find_device(state, named)))
        return NULL;
    Py_INCREF((PyObject *)kernel);
    KpBuild *build = kp_current_build(state, kernel, kp_cuda_of(device));
    if (build && variant == KP_VARIANT_FOLDED && build->plan.folding == KP_FOLDS_NEVER)
        variant = KP_VARIANT_DENSE;
    if (build && build->is_stored)
        kp_raise(
            state, KP_EXCEPTION_RUNTIME,
            "kernel `%U` runs code that was compiled ahead of time, of which nothing is known; "
            "explain it before loading that code",
            kernel->decorated.name);
    else if (build && (rows = PyList_New(0)) &&
             add_compile(state, rows, "kernel", build, variant) &&
             (add_adjoint(state, rows, kernel, build, variant) || add_refusal(state, rows)))
        result = kp_call_python("kernpkg._explain", "explain", "(OOsIO)", kernel->decorated.name,
                                device, kp_variant_names[variant], build->plan.width, rows);
    Py_XDECREF(rows);
    kp_build_release(build);
    Py_DECREF((PyObject *)kernel);
    return result;
}
