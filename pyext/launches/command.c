/* A command keeps its arguments as objects and packs them at each launch. That costs some tens of
 * nanoseconds, and means that it cannot point into a buffer that has since been resized. */
#include "launches/command.h"

#include "devices/device.h"
#include "errors.h"
#include "gradients/adjoint.h"
#include "gradients/watch.h"
#include "kernels/build.h"
#include "launches/placement.h"
#include "signature.h"
#include "values/element.h"

/* Needs no tp_clear: the list and the kernel's dicts break any cycle. */
typedef struct Command {
    PyObject ob_base;
    KpKernel *kernel;
    KpSite site;         /* owns its device, and has no stream */
    PyObject *arguments; /* a list, with one for each parameter */
    PyObject *adjoints;  /* the same for an adjoint's gradients; else NULL */
    KpExtents extents;
} Command;

/* Sets `count` parameters from `first` on: all of them, or none if one is wrong. */
static bool set_arguments(Command *self, uint32_t first, PyObject *const *arguments, uint32_t count)
{
    KpState *state = kp_state_of((PyObject *)self);
    KpBuild *build = kp_current_build(state, self->kernel, kp_cuda_of(self->site.device));
    bool done = build;
    for (uint32_t index = 0; done && index < count; index++)
        done = kp_check_argument(state, self->kernel, build, first + index, arguments[index]);
    for (uint32_t index = 0; done && index < count; index++)
        done = PyList_SetItem(self->arguments, first + index, Py_NewRef(arguments[index])) == 0;
    kp_build_release(build);
    return done;
}

/* It has no device or arguments yet. */
static Command *new_command(KpState *state, KpKernel *kernel, const KpSite *site,
                            const KpExtents *extents)
{
    Command *self = (Command *)PyType_GenericAlloc(state->command_type, 0);
    if (!self)
        return NULL;
    self->kernel = (KpKernel *)Py_NewRef((PyObject *)kernel);
    self->site = (KpSite){NULL, NULL, site->block_threads, site->max_blocks};
    self->extents = *extents;
    if (!(self->arguments = PyList_New(kp_parameter_count(kernel))))
        Py_CLEAR(self);
    return self;
}

PyObject *kp_record_launch(KpState *state, KpKernel *kernel, PyObject *device, const KpSite *site,
                           const KpExtents *extents, KpReferences *arguments,
                           const KpReferences *adjoints)
{
    KpReferences leaves;
    leaves.count = 0;
    Command *self = new_command(state, kernel, site, extents);
    bool done = self && (!adjoints || (self->adjoints = PyList_New(0)));
    for (uint32_t index = 0; done && adjoints && index < arguments->count; index++)
        done =
            !PyList_Append(self->adjoints, index < adjoints->count ? adjoints->at[index] : Py_None);
    for (uint32_t index = 0; done && index < arguments->count; index++)
        done = kp_spread_argument(state, kernel, index, arguments->at[index], &leaves);
    if (!done ||
        !(self->site.device = Py_XNewRef(kp_place_launch(
              state, device, site->stream, kernel->leaves.types, leaves.at, leaves.count))) ||
        !set_arguments(self, 0, arguments->at, arguments->count))
        Py_CLEAR(self);
    kp_release_references(&leaves);
    return (PyObject *)self;
}

static PyObject *zero_of(KpState *state, KpType type)
{
    if (kp_rank_of(type))
        Py_RETURN_NONE;
    void *bytes = PyMem_Calloc(1, kp_bytes_of(type));
    PyObject *zero = bytes ? kp_element_to_python(state, type, bytes, NULL) : PyErr_NoMemory();
    PyMem_Free(bytes);
    return zero;
}

static PyObject *command_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"kernel", "device", "max_blocks", "block_dim", "adjoint", NULL};
    KpState *state = PyType_GetModuleState(type);
    PyObject *given, *device = NULL, *adjoint = NULL;
    bool is_adjoint = false;
    long long max_blocks = 0, block_threads = 0;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|O$LLO:Launch", names, &given, &device,
                                     &max_blocks, &block_threads, &adjoint) ||
        !kp_check_kernel(state, given) || !kp_read_flag(adjoint, &is_adjoint))
        return NULL;
    KpKernel *kernel = (KpKernel *)given;
    KpReferences zeros;
    zeros.count = 0;
    PyObject *zero, *result = NULL;
    if (kernel->instances)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "kernel `%U` is generic; use the one that overload() gives for its types",
                        kernel->decorated.name);
    while (zeros.count < kp_parameter_count(kernel) &&
           (zero = zero_of(state, kernel->decorated.definition.parameters[zeros.count].type)))
        zeros.at[zeros.count++] = zero;
    if (zeros.count == kp_parameter_count(kernel))
        result = kp_record_launch(
            state, kernel, device,
            &(KpSite){.block_threads = block_threads, .max_blocks = max_blocks},
            &(KpExtents){.rank = 1}, &zeros, is_adjoint ? &(KpReferences){0} : NULL);
    kp_release_references(&zeros);
    return result;
}

static bool check_stream(KpState *state, const KpSite *site)
{
    PyObject *device = kp_place_launch(state, NULL, site->stream, NULL, NULL, 0);
    return device && (device == site->device ||
                      kp_raise(state, KP_EXCEPTION_DEVICE,
                               "the launch was recorded for %S, but `stream` is on %S",
                               site->device, device));
}

__attribute__((noinline)) static bool launch_adjoint(KpState *state, const Command *self,
                                                     const KpSite *site, const KpExtents *extents,
                                                     PyObject *const *arguments)
{
    KpReferences adjoints;
    adjoints.count = 0;
    bool done = kp_gather_adjoints(state, self->kernel, self->adjoints, NULL, &adjoints) &&
                kp_launch_adjoint(state, self->kernel, site, extents, arguments, &adjoints);
    kp_release_references(&adjoints);
    return done;
}

static PyObject *command_launch(Command *self, PyObject *const *given, Py_ssize_t count,
                                PyObject *keywords)
{
    static const KpSignature signature = {"launch", 0, {KP_NAME_stream}};
    KpState *state = kp_state_of((PyObject *)self);
    KpSite site = self->site;
    if (!kp_bind(state, &signature, given, count, keywords, &site.stream) ||
        (kp_given(site.stream) && !check_stream(state, &site)))
        return NULL;
    if (kp_extents_are_empty(&self->extents))
        Py_RETURN_NONE;
    /* Copies, since another thread may change the command while it runs. */
    KpExtents extents = self->extents;
    KpReferences arguments;
    arguments.count = 0;
    bool done = kp_gather_arguments(state, self->kernel, self->arguments, NULL, &arguments) &&
                kp_spread_arguments(state, self->kernel, &arguments) &&
                (self->adjoints ? launch_adjoint(state, self, &site, &extents, arguments.at)
                 : state->watcher_count
                     ? kp_run_watched(state, self->kernel, &site, &extents, arguments.at,
                                      (KpLaunchWish){.carries_tangents = true})
                     : kp_run_kernel(state, self->kernel, &site, &extents, arguments.at));
    kp_release_references(&arguments);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *set_dim(Command *self, PyObject *const *given, Py_ssize_t count,
                         PyObject *keywords)
{
    static const KpSignature signature = {"set_dim", 1, {KP_NAME_dim}};
    KpState *state = kp_state_of((PyObject *)self);
    PyObject *dim;
    KpExtents extents;
    if (!kp_bind(state, &signature, given, count, keywords, &dim) ||
        !kp_read_extents(state, self->kernel, dim, &extents))
        return NULL;
    self->extents = extents;
    Py_RETURN_NONE;
}

/* A gradient is checked at the launch, against the argument as it is then. */
static bool set_param(Command *self, uint32_t index, PyObject *value, PyObject *adjoint)
{
    bool is_adjoint = false;
    if (!kp_read_flag(adjoint, &is_adjoint))
        return false;
    if (!is_adjoint)
        return set_arguments(self, index, &value, 1);
    if (!self->adjoints)
        return kp_raise(kp_state_of((PyObject *)self), KP_EXCEPTION_VALUE,
                        "%R takes no gradients; record it with adjoint=True", self);
    return PyList_SetItem(self->adjoints, index, Py_NewRef(value)) == 0;
}

static PyObject *set_param_at_index(Command *self, PyObject *const *given, Py_ssize_t count,
                                    PyObject *keywords)
{
    static const KpSignature signature = {
        "set_param_at_index", 2, {KP_NAME_index, KP_NAME_value, KP_NAME_adjoint}};
    KpState *state = kp_state_of((PyObject *)self);
    PyObject *values[3];
    int64_t index = -1;
    if (!kp_bind(state, &signature, given, count, keywords, values) ||
        !kp_read_integer(state, values[0], "`index`", &index))
        return NULL;
    if (index < 0 || index >= kp_parameter_count(self->kernel))
        return kp_raise(state, KP_EXCEPTION_INDEX, "kernel `%U` has no parameter %R; it has %u",
                        self->kernel->decorated.name, values[0], kp_parameter_count(self->kernel));
    return set_param(self, (uint32_t)index, values[1], values[2]) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *set_param_by_name(Command *self, PyObject *const *given, Py_ssize_t count,
                                   PyObject *keywords)
{
    static const KpSignature signature = {
        "set_param_by_name", 2, {KP_NAME_name, KP_NAME_value, KP_NAME_adjoint}};
    KpState *state = kp_state_of((PyObject *)self);
    PyObject *values[3];
    uint32_t index = 0;
    bool done = kp_bind(state, &signature, given, count, keywords, values) &&
                kp_find_parameter(state, self->kernel, values[0], &index) &&
                set_param(self, index, values[1], values[2]);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *set_params(Command *self, PyObject *const *given, Py_ssize_t count,
                            PyObject *keywords)
{
    static const KpSignature signature = {"set_params", 1, {KP_NAME_values}};
    KpState *state = kp_state_of((PyObject *)self);
    PyObject *values;
    KpReferences arguments;
    arguments.count = 0;
    Py_ssize_t total = 0;
    bool done = kp_bind(state, &signature, given, count, keywords, &values) &&
                kp_gather_sequence(state, values, "values", &arguments, &total);
    if (done && total > (Py_ssize_t)kp_parameter_count(self->kernel))
        done = kp_raise(state, KP_EXCEPTION_INDEX, "kernel `%U` has %u parameters, not %zd",
                        self->kernel->decorated.name, kp_parameter_count(self->kernel), total);
    done = done && set_arguments(self, 0, arguments.at, arguments.count);
    kp_release_references(&arguments);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef command_methods[] = {
    {"launch", KP_METHOD(command_launch), METH_FASTCALL | METH_KEYWORDS,
     "launch($self, stream=None)\n--\n\n"
     "Run the kernel under the options now in force; on CUDA, on `stream` or the current one."},
    {"set_dim", KP_METHOD(set_dim), METH_FASTCALL | METH_KEYWORDS,
     "set_dim($self, dim)\n--\n\nSet the grid."},
    {"set_param_at_index", KP_METHOD(set_param_at_index), METH_FASTCALL | METH_KEYWORDS,
     "set_param_at_index($self, index, value, adjoint=False)\n--\n\n"
     "Set one argument, by its parameter's position from 0."},
    {"set_param_by_name", KP_METHOD(set_param_by_name), METH_FASTCALL | METH_KEYWORDS,
     "set_param_by_name($self, name, value, adjoint=False)\n--\n\n"
     "Set one argument, by its parameter's name."},
    {"set_params", KP_METHOD(set_params), METH_FASTCALL | METH_KEYWORDS,
     "set_params($self, values)\n--\n\n"
     "Set the arguments from the first on. If one of the values is wrong, none is set."},
    /* Warp has these to skip a conversion, which here takes no time worth saving. */
    {"set_param_at_index_from_ctype", KP_METHOD(set_param_at_index), METH_FASTCALL | METH_KEYWORDS,
     "set_param_at_index_from_ctype($self, index, value)\n--\n\nThe same as set_param_at_index."},
    {"set_param_by_name_from_ctype", KP_METHOD(set_param_by_name), METH_FASTCALL | METH_KEYWORDS,
     "set_param_by_name_from_ctype($self, name, value)\n--\n\nThe same as set_param_by_name."},
    {"set_params_from_ctypes", KP_METHOD(set_params), METH_FASTCALL | METH_KEYWORDS,
     "set_params_from_ctypes($self, values)\n--\n\nThe same as set_params."},
    {0},
};

static PyMemberDef command_members[] = {
    {"kernel", T_OBJECT, offsetof(Command, kernel), READONLY, NULL},
    {"device", T_OBJECT, offsetof(Command, site.device), READONLY, NULL},
    {0},
};

static PyObject *command_repr(Command *self)
{
    return PyUnicode_FromFormat("<Launch of %U>", self->kernel->decorated.name);
}

static int command_traverse(Command *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE((PyObject *)self));
    Py_VISIT(self->kernel);
    Py_VISIT(self->site.device);
    Py_VISIT(self->arguments);
    Py_VISIT(self->adjoints);
    return 0;
}

static void command_dealloc(Command *self)
{
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_GC_UnTrack(self);
    Py_CLEAR(self->kernel);
    Py_CLEAR(self->site.device);
    Py_CLEAR(self->arguments);
    Py_CLEAR(self->adjoints);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

static PyType_Spec command_spec = {
    .name = "kernpkg.Launch",
    .basicsize = sizeof(Command),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
    .slots =
        (PyType_Slot[]){
            {Py_tp_doc,
             "Launch(kernel, device=None, *, max_blocks=0, block_dim=0, adjoint=False)\n--\n\n"
             "A recorded launch, from launch(..., record_cmd=True). It keeps its arguments alive.\n"
             "One that is made directly starts with no threads, and with each argument zero."},
            {Py_tp_new, command_new},
            {Py_tp_methods, command_methods},
            {Py_tp_members, command_members},
            {Py_tp_repr, command_repr},
            {Py_tp_traverse, command_traverse},
            {Py_tp_dealloc, command_dealloc},
            {0},
        },
};

bool kp_init_commands(PyObject *module, KpState *state)
{
    return (state->command_type = kp_add_type(module, &command_spec, NULL));
}
