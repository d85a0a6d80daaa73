#include "launch.h"

#include "build.h"
#include "command.h"
#include "device.h"
#include "errors.h"
#include "signature.h"

#include "runtime/launch.h"

#include <pthread.h>
#include <unistd.h>

/* Steals `text`, which may be NULL after a failure. */
static bool print_text(PyObject *text)
{
    PyObject *file = Py_XNewRef(PySys_GetObject("stdout"));
    bool done =
        text && (!kp_given(file) || (PyFile_WriteObject(text, file, Py_PRINT_RAW) == 0 &&
                                     kp_succeeded(PyObject_CallMethod(file, "flush", NULL))));
    Py_XDECREF(file);
    Py_XDECREF(text);
    return done;
}

/* The runtime's callbacks. Their context is the state that the calling thread saved. */

static void hang(void *Py_UNUSED(unused))
{
    for (;;)
        pause();
}

/* During shutdown, Python before 3.14 ends a daemon thread that asks for the GIL. Workers are still
 * using this one's stack, so it hangs instead, as it would in later versions. */
static void take_gil(PyThreadState *thread)
{
    pthread_cleanup_push(hang, NULL);
    PyEval_RestoreThread(thread);
    pthread_cleanup_pop(false);
}

static bool is_interrupted(void *thread)
{
    take_gil(thread);
    bool interrupted = PyErr_CheckSignals() < 0;
    PyEval_SaveThread();
    return interrupted;
}

static bool write_output(void *thread, const char *text, size_t length)
{
    take_gil(thread);
    bool written = print_text(PyUnicode_DecodeUTF8(text, (Py_ssize_t)length, "replace"));
    PyEval_SaveThread();
    return written;
}

static bool run(KpState *state, const KpLaunch *launch, KpCode *code, unsigned max_threads)
{
    KpError warning = {0}, error = {0};
    PyThreadState *thread = PyEval_SaveThread();
    bool done =
        kp_launch_run(launch, code, max_threads,
                      &(KpLaunchHost){is_interrupted, write_output, thread}, &warning, &error);
    PyEval_RestoreThread(thread);
    if (done && !warning.kind)
        return true;
    /* No Python code may run while a callback's exception is pending. */
    bool warned = !warning.kind || PyErr_Occurred() || kp_warn_error(state, &warning);
    if (warned && !done)
        kp_raise_error(state, &error);
    kp_error_clear(&warning);
    kp_error_clear(&error);
    return warned && done;
}

static bool prepare(KpState *state, KpLaunch *launch, const KpExtents *extents)
{
    KpError error = {0};
    if (kp_launch_prepare(launch, extents->along, extents->rank, &error))
        return true;
    kp_raise_error(state, &error);
    kp_error_clear(&error);
    return false;
}

bool kp_run_kernel(KpState *state, KpKernel *kernel, const KpExtents *extents,
                   PyObject *const *arguments)
{
    KpBuild *build = kp_current_build(state, kernel);
    if (!build)
        return false;
    KpBlock block;
    KpLaunch launch = {.program = build->program,
                       .plan = &build->plan,
                       .types = kernel->types,
                       .names = kernel->names,
                       .arguments = block.bytes};
    KpCode *code;
    bool done = kp_pack_arguments(state, kernel, &build->plan, arguments, &block) &&
                prepare(state, &launch, extents) &&
                (code = kp_build_code(state, kernel, build, launch.variant)) &&
                (!kernel->settings.print_launches ||
                 print_text(kp_describe_launch(state, kernel, extents, &block))) &&
                run(state, &launch, code, kernel->settings.max_threads);
    kp_release_references(&block.keepers);
    kp_build_release(build);
    return done;
}

bool kp_check_adjoint(KpState *state, PyObject *adjoint)
{
    bool wanted = false;
    return !adjoint || (kp_read_flag(adjoint, &wanted) &&
                        (!wanted || kp_raise(state, KP_EXCEPTION_UNSUPPORTED,
                                             "this version of kernpkg has no adjoint kernels")));
}

static bool refuse_kernel(KpState *state, PyObject *object)
{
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

/* The CPU has no blocks, but a program that is wrong about them should hear of it here too. */
static bool check_blocks(KpState *state, PyObject *const *values)
{
    int64_t unused;
    return (!values[MAX_BLOCKS] ||
            kp_read_integer(state, values[MAX_BLOCKS], "`max_blocks`", &unused)) &&
           (!values[BLOCK_DIM] ||
            kp_read_integer(state, values[BLOCK_DIM], "`block_dim`", &unused));
}

static PyObject *launch(PyObject *module, PyObject *const *given, Py_ssize_t count,
                        PyObject *keywords)
{
    KpState *state = PyModule_GetState(module);
    PyObject *values[PARAMETER_COUNT], *device;
    if (!kp_bind(state, &signature, given, count, keywords, values) ||
        (!Py_IS_TYPE(values[KERNEL], state->kernel_type) && !refuse_kernel(state, values[KERNEL])))
        return NULL;
    KpKernel *kernel = (KpKernel *)values[KERNEL];
    KpExtents extents;
    bool record = false;
    if (!(device = kp_find_device(state, values[DEVICE])) ||
        !kp_check_stream(state, values[STREAM]) || !kp_check_adjoint(state, values[ADJOINT]) ||
        !kp_read_flag(values[RECORD_COMMAND], &record) || !check_blocks(state, values) ||
        !kp_read_extents(state, kernel, values[DIM], &extents))
        return NULL;
    /* As in Warp, an empty launch does not look at its arguments, which are often placeholders. */
    if (!record && kp_extents_are_empty(&extents))
        Py_RETURN_NONE;

    PyObject *result = NULL;
    KpReferences arguments;
    arguments.count = 0;
    if (kp_gather_arguments(state, kernel, values[INPUTS], values[OUTPUTS], &arguments)) {
        if (record)
            result = kp_command_new(state, kernel, device, &extents, arguments.at);
        else if (kp_run_kernel(state, kernel, &extents, arguments.at))
            result = Py_NewRef(Py_None);
    }
    kp_release_references(&arguments);
    return result;
}

static PyMethodDef functions[] = {
    {"launch", KP_METHOD(launch), METH_FASTCALL | METH_KEYWORDS,
     "launch(kernel, dim, inputs=(), outputs=(), adj_inputs=(), adj_outputs=(), device=None,\n"
     "       stream=None, adjoint=False, record_tape=True, record_cmd=False, max_blocks=0,\n"
     "       block_dim=256)\n--\n\n"
     "Run a kernel once for each thread of a grid, and return when all have finished.\n\n"
     "`dim` is the grid: an integer, or up to four. The kernel's arguments are `inputs` followed\n"
     "by `outputs`. An array parameter takes, without a copy, a kernpkg array, a NumPy array or\n"
     "any other buffer of the right dtype and number of dimensions; None is an empty array.\n\n"
     "With `record_cmd`, nothing runs, and the result is a Launch. The other parameters are for\n"
     "gradients and GPUs: `stream` must be None, `adjoint` must be false, and the rest have no\n"
     "effect on the CPU."},
    {0},
};

bool kp_init_launch(PyObject *module, KpState *state)
{
    (void)state;
    return PyModule_AddFunctions(module, functions) == 0;
}
