#include "launches/launch.h"

#include "arrays/holdings.h"
#include "devices/device.h"
#include "errors.h"
#include "gradients/adjoint.h"
#include "gradients/tape.h"
#include "graphs/capture.h"
#include "kernels/generic.h"
#include "kernels/variant.h"
#include "launches/command.h"
#include "launches/directories.h"
#include "launches/launch_options.h"
#include "launches/placement.h"
#include "launches/profile.h"
#include "launches/races.h"
#include "launches/sums.h"
#include "signature.h"
#include "unlocked.h"

#include "base/stack.h"
#include "ir/indirect.h"
#include "runtime/cuda/launch.h"
#include "runtime/sums.h"

enum { MAX_BLOCK_THREADS = 1024 };

/* One launch, once its arguments are packed. */
typedef struct Run {
    KpState *state;
    KpKernel *kernel;
    KpBuild *build;
    const KpSite *site;
    const KpExtents *extents;
    PyObject *const *arguments;
    KpSums *sums;         /* NULL unless the plan has sums */
    PyObject *structures; /* what its directories lead to; NULL if it has none */
    KpLaunch launch;
    KpBlock block;
} Run;

__attribute__((cold)) static bool add_directories(Run *run, KpCudaStream *stream)
{
    KpCapture *capture = kp_capture_on(run->state, run->build->machine.device);
    run->structures = kp_pack_directories(run->kernel, run->build, run->site->device, &run->block);
    bool done =
        run->structures && (!run->block.stores_arrays ||
                            kp_hold_reachable(run->state, &run->kernel->leaves, &run->build->plan,
                                              run->arguments, run->structures));
    for (Py_ssize_t at = 0; done && at < PyList_Size(run->structures); at++) {
        const KpView *view = &((KpArray *)PyList_GetItem(run->structures, at))->view;
        done = kp_check_held_writes(run->state, view, &run->build->plan, "a mesh") &&
               (!capture || (kp_keep_view(capture, view, false) &&
                             (!view->holdings || kp_keep_held(capture, view, false)))) &&
               (!stream || (kp_use_view(run->state, view, stream, false) &&
                            kp_use_holdings(run->state, view, view->device, stream, "a record")));
    }
    return done;
}

__attribute__((cold)) static bool add_hidden_arguments(Run *run, KpCudaStream *stream)
{
    const KpPlan *plan = &run->build->plan;
    const KpParameterList *parameters = kp_list_parameters(run->kernel, run->build);
    if (!parameters)
        return false;
    run->launch.types = parameters->types;
    run->launch.names = parameters->names;
    return (!plan->directory_count || add_directories(run, stream)) &&
           (!plan->has_sums ||
            (run->sums = kp_begin_sums(run->state, run->kernel, run->build, &run->launch, stream)));
}

/* Completes the argument block, and gives the variant that it calls for. */
static inline const KpVariantCode *prepare(Run *run, KpCudaStream *stream)
{
    KpKernel *kernel = run->kernel;
    const KpExtents *extents = run->extents;
    const KpPlan *plan = &run->build->plan;
    if ((plan->directory_count || plan->has_sums) && !add_hidden_arguments(run, stream))
        return NULL;
    KpError error = {0};
    bool prepared =
        run->build->machine.cpu
            ? kp_launch_prepare(&run->launch, extents->along, extents->rank, &error)
            : kp_cuda_launch_prepare(&run->launch, extents->along, extents->rank, &error);
    if (!prepared || (run->sums && !kp_check_sums(&run->launch, &error))) {
        kp_check(run->state, false, &error);
        return NULL;
    }
    if (!kp_check_races(run->state, kernel, run->build, &run->launch, extents))
        return NULL;
    const KpVariantCode *code =
        kp_ready_variant(run->state, kernel, run->build, run->launch.variant);
    if (code && kernel->settings.print_launches &&
        !kp_print_text(kp_describe_launch(kernel, run->site->device, extents, &run->block)))
        return NULL;
    return code;
}

static bool keep_for_graph(const Run *run, KpCapture *capture, const KpView *views)
{
    const KpLeaves *leaves = &run->kernel->leaves;
    bool done = kp_keep_build(capture, run->kernel, run->build);
    /* What an adjoint writes through a table are the buckets' gradients. */
    const KpDerivative *derivative = run->kernel->derivative;
    bool is_adjoint = derivative && derivative->derivation.kind == KP_DERIVE_ADJOINT;
    for (uint32_t index = 0; done && index < leaves->count; index++) {
        const KpView *view = &views[index];
        const KpParameterUse *use = &run->build->plan.uses[index];
        if (kp_rank_of(leaves->types[index]))
            done = kp_keep_view(capture, view, use->written) &&
                   (!view->holdings ||
                    kp_keep_held(capture, view, !is_adjoint && kp_writes_buckets(view->type, use)));
    }
    return done;
}

__attribute__((noinline)) static bool capture_on_cpu(Run *run, KpCapture *capture)
{
    KpView views[KP_MAX_PARAMETERS];
    const KpVariantCode *code;
    if (!kp_pack_arguments(run->state, run->kernel, run->build, run->arguments, &run->block,
                           views) ||
        !(code = prepare(run, NULL)) || !keep_for_graph(run, capture, views))
        return false;
    if (run->sums)
        return kp_capture_sums(&run->sums, capture, &run->launch, code->code);
    KpError error = {0};
    return kp_check(run->state,
                    kp_add_launch(capture->sequence, &run->launch, code->code,
                                  run->kernel->settings.max_threads, &error),
                    &error);
}

__attribute__((cold)) static bool run_timed(Run *run, KpCode *code, unsigned max_threads)
{
    KpUnlocked call;
    kp_unlock(&call);
    int64_t start = kp_nanoseconds();
    bool done =
        kp_launch_run(&run->launch, code, max_threads, &call.host, &call.warning, &call.error);
    int64_t end = kp_nanoseconds(); /* before the wait for the GIL */
    return kp_relock(run->state, &call, done) && (!run->sums || kp_finish_sums(run->sums)) &&
           kp_profile_on_cpu(&run->launch, code, start, run->sums ? kp_nanoseconds() : end);
}

static bool run_on_cpu(Run *run)
{
    const KpVariantCode *code;
    if (!kp_pack_arguments(run->state, run->kernel, run->build, run->arguments, &run->block,
                           NULL) ||
        !(code = prepare(run, NULL)))
        return false;
    unsigned max_threads = run->kernel->settings.max_threads;
    if (run->kernel->settings.kernel_profiler)
        return run_timed(run, code->code, max_threads);
    KpUnlocked call;
    kp_unlock(&call);
    bool done = kp_launch_run(&run->launch, code->code, max_threads, &call.host, &call.warning,
                              &call.error);
    return kp_relock(run->state, &call, done) && (!run->sums || kp_finish_sums(run->sums));
}

/* An option gives way to what the kernel can do, but the launch's own argument is an error. */
bool kp_choose_geometry(KpState *state, const KpKernel *kernel, const KpBuild *build,
                        const KpSite *site, KpCudaGeometry *geometry)
{
    const KpSettings *settings = &kernel->settings;
    const KpDeviceOptions *code = &build->settings.cuda.code;
    PyObject *name = kernel->decorated.name;
    unsigned limit = code->max_block_threads ? code->max_block_threads : MAX_BLOCK_THREADS;
    if (site->block_threads > limit)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "`block_dim` of kernel `%U` is %lld, but %s at most %u threads in a block",
                        name, (long long)site->block_threads,
                        code->max_block_threads ? "its `launch_bounds` allow" : "CUDA allows",
                        limit);
    if (site->max_blocks > 0 && !code->has_grid_stride)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "kernel `%U` has grid_stride=False, so it needs a CUDA thread for each of "
                        "its own and cannot take `max_blocks`",
                        name);
    int64_t threads = site->block_threads > 0 ? site->block_threads : settings->block_threads;
    int64_t blocks = site->max_blocks > 0 ? site->max_blocks : settings->max_blocks;
    *geometry = (KpCudaGeometry){.block_threads = (unsigned)Py_MIN(threads, limit),
                                 .max_blocks = (unsigned)Py_MIN(blocks, INT32_MAX),
                                 .has_grid_stride = code->has_grid_stride};
    return true;
}

static bool enqueue(Run *run, const KpView *views, KpCudaFunction *function,
                    KpCudaGeometry geometry, KpCudaStream *stream)
{
    const KpLeaves *leaves = &run->kernel->leaves;
    for (uint32_t index = 0; index < leaves->count; index++) {
        const KpView *view = &views[index];
        if (kp_rank_of(leaves->types[index]) &&
            (!kp_use_view(run->state, view, stream, run->build->plan.uses[index].written) ||
             (view->holdings &&
              !kp_use_holdings(run->state, view, view->device, stream, leaves->labels[index]))))
            return false;
    }
    /* The driver blocks while its queue is full, which can last as long as a kernel. */
    KpUnlocked call;
    kp_unlock(&call);
    bool done = kp_cuda_launch_enqueue(&run->launch, function, geometry, stream, &call.error);
    return kp_relock(run->state, &call, done) && (!run->sums || kp_finish_sums(run->sums));
}

__attribute__((cold)) static bool enqueue_timed(Run *run, const KpView *views,
                                                KpCudaFunction *function, KpCudaGeometry geometry,
                                                KpCudaStream *stream)
{
    PyObject *named = run->site->stream ? run->site->stream : Py_None;
    PyObject *name = run->kernel->decorated.name;
    bool is_timed = run->state->times_launches;
    bool is_profiled = run->kernel->settings.kernel_profiler;
    PyObject *start = kp_call_python("kernpkg._timing", "mark", "(OO)", run->site->device, named);
    bool done = start && enqueue(run, views, function, geometry, stream) &&
                (!is_profiled || kp_profile_on_cuda(name, &run->launch, start, named)) &&
                (!is_timed || kp_succeeded(kp_call_python("kernpkg._timing", "note_launch", "(OOO)",
                                                          name, start, named)));
    Py_XDECREF(start);
    return done;
}

/* Not inlined, so that a launch on the CPU does not have the views on its stack. */
__attribute__((noinline)) static bool run_on_cuda(Run *run)
{
    KpView views[KP_MAX_PARAMETERS];
    KpCudaGeometry geometry = {0};
    KpCudaStream *stream;
    if (!kp_pack_arguments(run->state, run->kernel, run->build, run->arguments, &run->block,
                           views) ||
        !kp_choose_geometry(run->state, run->kernel, run->build, run->site, &geometry) ||
        !(stream = kp_take_stream(run->state, run->site->device, run->site->stream)))
        return false;
    const KpVariantCode *code = prepare(run, stream);
    KpCapture *capture = kp_capture_on(run->state, run->build->machine.device);
    bool is_timed =
        (run->state->times_launches || run->kernel->settings.kernel_profiler) && !capture;
    bool done =
        code && (!capture || keep_for_graph(run, capture, views)) &&
        (is_timed ? enqueue_timed : enqueue)(run, views, code->function, geometry, stream) &&
        kp_verify_stream(run->state, stream);
    kp_cuda_stream_release(stream);
    return done;
}

__attribute__((noinline)) static bool run_kernel(KpState *state, KpKernel *kernel,
                                                 const KpSite *site, const KpExtents *extents,
                                                 PyObject *const *arguments)
{
    KpCudaDevice *cuda = kp_cuda_of(site->device);
    KpBuild *build = kp_current_build(state, kernel, cuda);
    if (!build)
        return false;
    Run run; /* an initialiser would clear the whole block */
    run.state = state;
    run.kernel = kernel;
    run.build = build;
    run.site = site;
    run.extents = extents;
    run.arguments = arguments;
    run.sums = NULL;
    run.structures = NULL;
    run.launch = (KpLaunch){.program = build->program,
                            .plan = &build->plan,
                            .types = kernel->leaves.types,
                            .names = kernel->leaves.names,
                            .arguments = run.block.bytes};
    KpCapture *capture = kp_capture_on(state, NULL);
    bool done = cuda      ? run_on_cuda(&run)
                : capture ? capture_on_cpu(&run, capture)
                          : run_on_cpu(&run);
    done = done && (!run.block.staged || kp_write_back_copies(state, &run.block, site->stream));
    if (run.sums)
        kp_release_sums(run.sums);
    Py_XDECREF(run.structures);
    kp_release_block(&run.block);
    kp_build_release(build);
    return done;
}

bool kp_has_launch_room(KpState *state, const KpSite *site)
{
    enum { SPARE_BYTES = 12 << 10 };
    /* On CUDA, the arrays' views and the driver's copy of the block take as much again each. */
    size_t needed = (kp_cuda_of(site->device) ? 3 : 1) * sizeof(KpBlock) + SPARE_BYTES;
    return kp_stack_room() >= needed ||
           kp_raise(state, KP_EXCEPTION_MEMORY,
                    "a launch needs %zu KiB of stack, and this thread has %zu KiB left; raise "
                    "threading.stack_size()",
                    needed >> 10, kp_stack_room() >> 10);
}

bool kp_run_kernel(KpState *state, KpKernel *kernel, const KpSite *site, const KpExtents *extents,
                   PyObject *const *arguments)
{
    return kp_has_launch_room(state, site) && run_kernel(state, kernel, site, extents, arguments);
}

bool kp_check_kernel(KpState *state, PyObject *object)
{
    if (Py_IS_TYPE(object, state->kernel_type))
        return true;
    if (Py_IS_TYPE(object, state->function_type) || Py_IS_TYPE(object, state->python_function_type))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%R is not a kernel; decorate it with @kernpkg.kernel", object);
    return kp_raise(state, KP_EXCEPTION_ARGUMENT, "launch() takes a kernel first, not %s",
                    kp_type_name_of(object).text);
}

static const KpSignature signature = {
    "launch",
    2,
    {KP_NAME_kernel, KP_NAME_dim, KP_NAME_inputs, KP_NAME_outputs, KP_NAME_adj_inputs,
     KP_NAME_adj_outputs, KP_NAME_device, KP_NAME_stream, KP_NAME_adjoint, KP_NAME_record_tape,
     KP_NAME_record_cmd, KP_NAME_max_blocks, KP_NAME_block_dim},
};
enum {
    KERNEL,
    DIM,
    INPUTS,
    OUTPUTS,
    ADJOINT_INPUTS,
    ADJOINT_OUTPUTS,
    DEVICE,
    STREAM,
    ADJOINT,
    RECORD_TAPE,
    RECORD_COMMAND,
    MAX_BLOCKS,
    BLOCK_DIM,
    PARAMETER_COUNT
};

static bool read_blocks(KpState *state, PyObject *const *values, KpSite *site)
{
    return (!values[MAX_BLOCKS] ||
            kp_read_integer(state, values[MAX_BLOCKS], "`max_blocks`", &site->max_blocks)) &&
           (!values[BLOCK_DIM] ||
            kp_read_integer(state, values[BLOCK_DIM], "`block_dim`", &site->block_threads));
}

static inline bool place(KpState *state, const KpKernel *kernel, PyObject *device, KpSite *site,
                         KpReferences *arguments)
{
    return kp_spread_arguments(state, kernel, arguments) &&
           (site->device = kp_place_launch(state, device, site->stream, kernel->leaves.types,
                                           arguments->at, arguments->count));
}

__attribute__((noinline)) static bool launch_watched(KpState *state, KpKernel *kernel,
                                                     PyObject *const *values, KpSite *site,
                                                     const KpExtents *extents,
                                                     KpReferences *arguments, bool is_only_recorded)
{
    KpLaunchWish wish = {.carries_tangents = true, .is_only_recorded = is_only_recorded};
    if (!kp_read_flag(values[RECORD_TAPE], &wish.carries_tangents))
        return false;
    if (wish.carries_tangents && kp_open_tape(state)) {
        if (!(wish.listed = PyTuple_New(arguments->count)))
            return false;
        for (uint32_t index = 0; index < arguments->count; index++)
            PyTuple_SetItem(wish.listed, index, Py_NewRef(arguments->at[index]));
        PyObject *inputs = values[INPUTS];
        bool is_counted = kp_given(inputs) && (PyList_Check(inputs) || PyTuple_Check(inputs));
        wish.input_count = is_counted         ? PySequence_Size(inputs)
                           : kp_given(inputs) ? arguments->count
                                              : 0;
    }
    bool done = place(state, kernel, values[DEVICE], site, arguments) &&
                kp_run_watched(state, kernel, site, extents, arguments->at, wish);
    Py_XDECREF(wish.listed);
    return done;
}

__attribute__((noinline)) static PyObject *launch_adjoint(KpState *state, KpKernel *kernel,
                                                          PyObject *const *values, KpSite *site,
                                                          const KpExtents *extents,
                                                          KpReferences *arguments, bool record)
{
    PyObject *result = NULL;
    KpReferences adjoints;
    adjoints.count = 0;
    if (kp_gather_adjoints(state, kernel, values[ADJOINT_INPUTS], values[ADJOINT_OUTPUTS],
                           &adjoints))
        result = record ? kp_record_launch(state, kernel, values[DEVICE], site, extents, arguments,
                                           &adjoints)
                        : kp_none_if(place(state, kernel, values[DEVICE], site, arguments) &&
                                     kp_launch_adjoint(state, kernel, site, extents, arguments->at,
                                                       &adjoints));
    kp_release_references(&adjoints);
    return result;
}

/* The first of `values` is known to be a kernel. */
static inline PyObject *launch_bound(KpState *state, PyObject *const *values, bool is_only_recorded)
{
    KpKernel *kernel = (KpKernel *)values[KERNEL];
    KpExtents extents;
    bool record = false, is_adjoint = false;
    KpSite site = {.stream = values[STREAM]};
    if ((values[ADJOINT] && !kp_read_flag(values[ADJOINT], &is_adjoint)) ||
        !kp_read_flag(values[RECORD_COMMAND], &record) || !read_blocks(state, values, &site) ||
        !kp_read_extents(state, kernel, values[DIM], &extents))
        return NULL;
    /* As in Warp, an empty launch does not look at its arguments, which are often placeholders. */
    if (!record && kp_extents_are_empty(&extents)) {
        bool names_place = kp_given(values[DEVICE]) || kp_given(site.stream);
        if (names_place && !kp_place_launch(state, values[DEVICE], site.stream, NULL, NULL, 0))
            return NULL;
        Py_RETURN_NONE;
    }

    PyObject *result = NULL;
    KpReferences arguments;
    arguments.count = 0;
    if (kp_gather_arguments(state, kernel, values[INPUTS], values[OUTPUTS], &arguments) &&
        (!kernel->instances || (kernel = kp_instance_for(state, kernel, arguments.at)))) {
        if (is_adjoint)
            result = launch_adjoint(state, kernel, values, &site, &extents, &arguments, record);
        else if (record)
            result =
                kp_record_launch(state, kernel, values[DEVICE], &site, &extents, &arguments, NULL);
        else if (state->watcher_count || is_only_recorded)
            result = kp_none_if(launch_watched(state, kernel, values, &site, &extents, &arguments,
                                               is_only_recorded));
        else
            result = kp_none_if(place(state, kernel, values[DEVICE], &site, &arguments) &&
                                kp_run_kernel(state, kernel, &site, &extents, arguments.at));
    }
    kp_release_references(&arguments);
    return result;
}

__attribute__((cold, noinline)) static PyObject *launch_with_options(KpState *state,
                                                                     PyObject *const *values)
{
    KpKernel *kernel = (KpKernel *)values[KERNEL];
    bool is_adjoint = false;
    if (!kp_refresh_kernel(state, kernel) || !kp_read_flag(values[ADJOINT], &is_adjoint) ||
        (kernel->settings.no_numpy &&
         !kp_check_launch_for_numpy(state, kernel, values[INPUTS], values[OUTPUTS])))
        return NULL;
    bool returns_dict = kernel->settings.return_dict && !is_adjoint;
    PyObject *result = launch_bound(state, values, false);
    if (!returns_dict || result != Py_None)
        return result;
    Py_DECREF(result);
    return kp_written_arguments(state, kernel, values[INPUTS], values[OUTPUTS]);
}

static PyObject *launch(PyObject *module, PyObject *const *given, Py_ssize_t count,
                        PyObject *keywords)
{
    KpState *state = PyModule_GetState(module);
    PyObject *values[PARAMETER_COUNT];
    if (!kp_bind(state, &signature, given, count, keywords, values) ||
        !kp_check_kernel(state, values[KERNEL]))
        return NULL;
    return ((KpKernel *)values[KERNEL])->settings.plain_epoch == state->config_epoch
               ? launch_bound(state, values, false)
               : launch_with_options(state, values);
}

PyObject *kp_record_without_running(KpState *state, PyObject *arguments)
{
    PyObject *values[PARAMETER_COUNT] = {0};
    return PyArg_ParseTuple(arguments, "OOOOOOO", &values[KERNEL], &values[DIM], &values[INPUTS],
                            &values[OUTPUTS], &values[DEVICE], &values[MAX_BLOCKS],
                            &values[BLOCK_DIM]) &&
                   kp_check_kernel(state, values[KERNEL])
               ? launch_bound(state, values, true)
               : NULL;
}

bool kp_launch(KpState *state, KpKernel *kernel, PyObject *dim, PyObject *inputs, PyObject *outputs,
               PyObject *device, PyObject *block_dim)
{
    PyObject *values[PARAMETER_COUNT] = {
        (PyObject *)kernel, dim, inputs, outputs, [DEVICE] = device, [BLOCK_DIM] = block_dim};
    return kp_succeeded(launch_bound(state, values, false));
}

static PyObject *time_launches(PyObject *module, PyObject *wanted)
{
    return kp_none_if(
        kp_read_flag(wanted, &((KpState *)PyModule_GetState(module))->times_launches));
}

static PyMethodDef functions[] = {
    {"_time_launches", time_launches, METH_O,
     "_time_launches(wanted, /)\n--\n\nWhether kernpkg._timing hears of each CUDA launch."},
    {"launch", KP_METHOD(launch), METH_FASTCALL | METH_KEYWORDS,
     "launch(kernel, dim, inputs=(), outputs=(), adj_inputs=(), adj_outputs=(), device=None,\n"
     "       stream=None, adjoint=False, record_tape=True, record_cmd=False, max_blocks=0,\n"
     "       block_dim=None)\n--\n\n"
     "Run a kernel once for each thread of a grid. On the CPU it returns when all have finished.\n"
     "On CUDA it returns at once, and a fault is raised by the next call that waits.\n\n"
     "`dim` is the grid: an integer, or up to four. The kernel's arguments are `inputs` followed\n"
     "by `outputs`. An array parameter takes, without a copy, an array of the right dtype and\n"
     "number of dimensions on the launch's device: a kernpkg array, on the CPU a NumPy array or\n"
     "any other buffer, and on CUDA anything with __cuda_array_interface__. None is empty.\n"
     "Such data of shape (n, 3) passes for an array[vec3], and a sequence for a vec3. A generic\n"
     "kernel is compiled for each list of types that it is launched with.\n\n"
     "It runs on the device of `stream`, or else on `device`, or else on the one that was set,\n"
     "or else where its arrays are. On CUDA, `block_dim` is the threads in a block and\n"
     "`max_blocks` caps the grid; they default to the options of those names.\n\n"
     "With `record_cmd`, nothing runs, and the result is a Launch. An open Tape records the "
     "launch\n"
     "unless `record_tape` is false. With `adjoint`, the kernel's adjoint runs in its place, on "
     "the\n"
     "gradients in `adj_inputs` and `adj_outputs`, where None stands for an array's own `grad`."},
    {0},
};

bool kp_init_launch(PyObject *module, KpState *state)
{
    (void)state;
    return PyModule_AddFunctions(module, functions) == 0;
}
