#include "kernels/probe.h"

#include "devices/device.h"
#include "errors.h"
#include "functions/host.h"
#include "kernels/kernel_module.h"
#include "kernels/variant.h"
#include "launches/packing.h"
#include "signature.h"
#include "unlocked.h"

#include "runtime/rows.h"

#include <stdlib.h>
#include <string.h>

/* A variant by number or by name; the first if `value` is NULL. */
static bool read_variant(KpState *state, PyObject *value, KpVariant *variant)
{
    int64_t number = 0;
    if (value && PyUnicode_Check(value)) {
        while (number < KP_VARIANT_COUNT &&
               PyUnicode_CompareWithASCIIString(value, kp_variant_names[number]) != 0)
            number++;
    } else if (!kp_read_integer(state, value, "variant", &number)) {
        return false;
    }
    *variant = (KpVariant)number;
    return (number >= 0 && number < KP_VARIANT_COUNT) ||
           kp_raise(state, KP_EXCEPTION_VALUE, "there is no variant %R", value);
}

/* The settings of `kernel`, or with NULL the global ones, with `options` laid over them. */
static bool read_settings(KpState *state, KpKernel *kernel, PyObject *options, KpSettings *settings)
{
    PyObject *overrides = kernel ? PyDict_Copy(kernel->overrides) : PyDict_New();
    bool done =
        overrides &&
        (!options || kp_override_options(state, overrides, options, KP_SCOPE_MODULE)) &&
        kp_read_settings(state, kernel ? ((KpModule *)kernel->decorated.module)->overrides : NULL,
                         overrides, settings);
    Py_XDECREF(overrides);
    return done;
}

static KpBuild *build_with(KpKernel *kernel, PyObject *options)
{
    KpState *state = kp_state_of((PyObject *)kernel);
    KpSettings settings = {0};
    KpMachine machine;
    KpBuild *build = NULL;
    if (read_settings(state, kernel, options, &settings) && kp_find_cpu(state, &settings, &machine))
        build = kp_build_planned(state, &settings, machine, kp_lower(kernel, &settings.code));
    kp_clear_settings(&settings);
    return build;
}

/* `uses_llvm` is negative to follow `llvm_cuda`. */
static KpBuild *cuda_build_with(KpKernel *kernel, PyObject *options, int uses_llvm,
                                KpCudaTarget target)
{
    KpState *state = kp_state_of((PyObject *)kernel);
    KpSettings settings = {0};
    KpBuild *build = NULL;
    if (read_settings(state, kernel, options, &settings)) {
        if (uses_llvm >= 0)
            settings.cuda.code.uses_llvm = uses_llvm;
        target.suffix = settings.cuda.suffix;
        build = kp_build_planned(state, &settings, (KpMachine){.cuda = target},
                                 kp_lower(kernel, &settings.code));
    }
    kp_clear_settings(&settings);
    return build;
}

/* Frees `text` and clears `error`, of which one is set. */
static PyObject *take_text(KpState *state, char *text, KpError *error)
{
    PyObject *result = text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace")
                            : kp_raise_error(state, error);
    free(text);
    kp_error_clear(error);
    return result;
}

static PyObject *list_variant(PyObject *self, PyObject *arguments, PyObject *keywords,
                              bool as_assembly)
{
    const KpSignature signature = {
        as_assembly ? "_assembly" : "_llvm", 0, {KP_NAME_variant, KP_NAME_options}};
    KpState *state = kp_state_of(self);
    PyObject *values[2];
    KpVariant variant;
    KpBuild *build;
    if (!kp_bind_tuple(state, &signature, arguments, keywords, values) ||
        !read_variant(state, values[0], &variant) ||
        !(build = build_with((KpKernel *)self, values[1])))
        return NULL;
    KpError error = {0};
    char *text = kp_variant_text(build, variant, NULL, &error);
    if (text && as_assembly) {
        char *assembly =
            kp_code_assembly(&(KpSource){text, build->machine.cpu, &build->settings.code}, &error);
        free(text);
        text = assembly;
    }
    kp_build_release(build);
    return take_text(state, text, &error);
}

PyObject *kp_probe_llvm(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    return list_variant(self, arguments, keywords, false);
}

PyObject *kp_probe_assembly(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    return list_variant(self, arguments, keywords, true);
}

PyObject *kp_probe_cuda(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"variant", "options", "llvm", NULL};
    KpState *state = kp_state_of(self);
    PyObject *given_variant = NULL, *options = NULL;
    int uses_llvm = -1;
    KpVariant variant;
    KpBuild *build;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|OO$p:_cuda", names, &given_variant,
                                     &options, &uses_llvm) ||
        !read_variant(state, given_variant, &variant) ||
        !(build = cuda_build_with((KpKernel *)self, options, uses_llvm, (KpCudaTarget){0})))
        return NULL;
    KpError error = {0};
    char *text = kp_variant_text(build, variant, NULL, &error);
    kp_build_release(build);
    return take_text(state, text, &error);
}

PyObject *kp_probe_image(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"arch", "variant", "options", "llvm", "cubin", NULL};
    KpState *state = kp_state_of(self);
    KpKernel *kernel = (KpKernel *)self;
    PyObject *given_variant = NULL, *options = NULL, *result = NULL;
    unsigned architecture;
    int uses_llvm = -1, is_cubin = false;
    KpVariant variant;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "I|OO$pp:_cuda_image", names,
                                     &architecture, &given_variant, &options, &uses_llvm,
                                     &is_cubin) ||
        !read_variant(state, given_variant, &variant) || !kp_locate_toolkit(state) ||
        !kp_refresh_kernel(state, kernel))
        return NULL;
    KpCudaTarget target = {is_cubin ? KP_CUDA_CUBIN : KP_CUDA_PTX, .architecture = architecture};
    KpBuild *build = cuda_build_with(kernel, options, uses_llvm, target);
    KpBytes image = {0};
    if (build && kp_export_variant(state, kernel, build, variant, &image))
        result = PyBytes_FromStringAndSize(image.data, (Py_ssize_t)image.size);
    free(image.data);
    kp_build_release(build);
    return result;
}

static PyObject *describe_use(const KpParameterUse *use)
{
    static const char *const sharings[] = {[KP_SHARING_NONE] = "none",
                                           [KP_SHARING_OWN] = "own",
                                           [KP_SHARING_REGISTER] = "register",
                                           [KP_SHARING_BUFFER] = "buffer"};
    static const char *const reductions[KP_ATOMIC_COMPARE_EXCHANGE + 1] = {
        [KP_ATOMIC_ADD] = "add", [KP_ATOMIC_MIN] = "min", [KP_ATOMIC_MAX] = "max",
        [KP_ATOMIC_AND] = "and", [KP_ATOMIC_OR] = "or",   [KP_ATOMIC_XOR] = "xor"};
    return Py_BuildValue("{sN sN sN sN ss sz}", "read", PyBool_FromLong(use->read), "written",
                         PyBool_FromLong(use->written), "atomic", PyBool_FromLong(use->atomic),
                         "own_element", PyBool_FromLong(use->own_element), "sharing",
                         sharings[use->sharing], "reduction",
                         use->sharing == KP_SHARING_BUFFER ? reductions[use->reduction] : NULL);
}

PyObject *kp_probe_plan(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    static const KpSignature signature = {"_plan", 0, {KP_NAME_options}};
    KpKernel *kernel = (KpKernel *)self;
    PyObject *options;
    KpBuild *build;
    if (!kp_bind_tuple(kp_state_of(self), &signature, arguments, keywords, &options) ||
        !(build = build_with(kernel, options)))
        return NULL;
    const KpPlan *plan = &build->plan;
    PyObject *uses = PyDict_New();
    /* The plan may have more parameters, such as accumulators, which have no names. */
    for (unsigned index = 0; uses && index < kernel->leaves.count; index++) {
        PyObject *use = describe_use(&plan->uses[index]);
        if (!use || PyDict_SetItemString(uses, kernel->leaves.names[index], use) < 0)
            Py_CLEAR(uses);
        Py_XDECREF(use);
    }
    PyObject *result =
        Py_BuildValue("{sI sI sI sN sN}", "rank", plan->rank, "width", plan->width, "cost",
                      plan->cost, "has_loops", PyBool_FromLong(plan->has_loops), "uses", uses);
    kp_build_release(build);
    return result;
}

static PyObject *run_passes(PyObject *module, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"ir_text", "passes", "variant", "options", NULL};
    KpState *state = PyModule_GetState(module);
    const char *ir_text, *passes;
    PyObject *given_variant = NULL, *options = NULL, *result = NULL;
    KpVariant variant;
    KpSettings settings = {0};
    KpMachine machine;
    if (PyArg_ParseTupleAndKeywords(arguments, keywords, "ss|OO:_run_passes", names, &ir_text,
                                    &passes, &given_variant, &options) &&
        read_variant(state, given_variant, &variant) &&
        read_settings(state, NULL, options, &settings) && kp_find_cpu(state, &settings, &machine)) {
        KpError error = {0};
        char *text =
            kp_run_passes(ir_text, passes, &settings.code, &machine.cpu->target, variant, &error);
        result = take_text(state, text, &error);
    }
    kp_clear_settings(&settings);
    return result;
}

static PyObject *list_rows(const KpLaunch *launch, KpRange threads)
{
    PyObject *found = PyDict_New();
    for (KpArrayCursor at = {0}; found && kp_next_array(launch, &at);) {
        if (!at.use->row_term)
            continue;
        KpIntervals rows = kp_rows_updated(launch, &at, threads);
        PyObject *list = PyList_New(rows.count);
        for (unsigned k = 0; list && k < rows.count; k++) {
            PyObject *pair = Py_BuildValue("LL", rows.items[k].low, rows.items[k].high);
            if (!pair || PyList_SetItem(list, k, pair) < 0)
                Py_CLEAR(list);
        }
        PyObject *entry = Py_BuildValue("iN", at.use->row_axis, list);
        if (!entry || PyDict_SetItemString(found, launch->names[at.parameter], entry) < 0)
            Py_CLEAR(found);
        Py_XDECREF(entry);
    }
    return found;
}

static PyObject *rows_updated(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    KpKernel *kernel;
    PyObject *dim, *inputs, *result = NULL;
    KpRange threads;
    KpExtents extents;
    KpBuild *build;
    if (!PyArg_ParseTuple(arguments, "O!OOLL:_rows_updated", state->kernel_type, &kernel, &dim,
                          &inputs, &threads.begin, &threads.end) ||
        !kp_read_extents(state, kernel, dim, &extents) || !(build = build_with(kernel, NULL)))
        return NULL;
    KpReferences leaves = {0};
    KpBlock block = {0};
    KpLaunch launch = {build->program, &build->plan, kernel->leaves.types, kernel->leaves.names,
                       .arguments = block.bytes};
    KpError error = {0};
    if (build->plan.parameter_count != kernel->leaves.count)
        kp_raise(state, KP_EXCEPTION_VALUE, "the kernel has hidden parameters");
    else if (kp_gather_arguments(state, kernel, inputs, NULL, &leaves) &&
             kp_spread_arguments(state, kernel, &leaves) &&
             kp_pack_arguments(state, kernel, build, leaves.at, &block, NULL) &&
             kp_check(state, kp_launch_prepare(&launch, extents.along, extents.rank, &error),
                      &error))
        result =
            0 <= threads.begin && threads.begin < threads.end && threads.end <= launch.thread_count
                ? list_rows(&launch, threads)
                : kp_raise(state, KP_EXCEPTION_VALUE, "those threads are not in the launch");
    kp_release_block(&block);
    kp_release_references(&leaves);
    kp_build_release(build);
    return result;
}

static PyMethodDef functions[] = {
    {"_rows_updated", rows_updated, METH_VARARGS,
     "_rows_updated(kernel, dim, inputs, begin, end, /)\n--\n\n"
     "For each array that slabs might serve, an axis and the intervals that those threads update."},
    {"_run_passes", KP_METHOD(run_passes), METH_VARARGS | METH_KEYWORDS,
     "_run_passes(ir_text, passes, variant=0, options=None)\n--\n\n"
     "Parse IR, run the comma-separated passes on it, and return the result as text."},
    {0},
};

bool kp_init_probes(PyObject *module, KpState *state)
{
    (void)state;
    return PyModule_AddFunctions(module, functions) == 0;
}
