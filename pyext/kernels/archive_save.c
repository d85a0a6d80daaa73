#include "kernels/archive.h"

#include "errors.h"
#include "functions/host.h"
#include "kernels/kernel_module.h"
#include "kernels/variant.h"
#include "unlocked.h"

#include "runtime/archive.h"

#include <stdlib.h>

static bool add_kernel(KpState *state, KpArchive *archive, KpKernel *kernel, KpMachine machine,
                       KpBuild **build)
{
    KpArchivedKernel *entry = &archive->kernels[archive->kernel_count++];
    const KpDefinition *definition = &kernel->decorated.definition;
    KpError error = {0};
    if (!kp_check(state,
                  kp_archive_types(&archive->arena, definition->parameters,
                                   definition->parameter_count, &entry->types, &error),
                  &error) ||
        !kp_refresh_kernel(state, kernel))
        return false;
    KpSettings settings = kp_copy_settings(&kernel->settings);
    *build =
        kp_build_planned(state, &settings, machine,
                         kp_lower_stating(kernel, &settings.code, &archive->arena, &entry->facts));
    bool done = *build && (!(*build)->plan.has_sums ||
                           kp_raise(state, KP_EXCEPTION_UNSUPPORTED,
                                    "kernel `%U` sums floats with `deterministic`, which an "
                                    "ahead-of-time file cannot hold; move it to another module",
                                    kernel->decorated.name));
    /* Such code would depend on the layout of records, which a later release may change. */
    done = done && (!(*build)->plan.directory_count ||
                    kp_raise(state, KP_EXCEPTION_UNSUPPORTED,
                             "kernel `%U` queries a mesh, a tree or a grid, which an ahead-of-time "
                             "file cannot hold; move it to another module",
                             kernel->decorated.name));
    if (done) {
        entry->name = definition->name;
        entry->plan = (*build)->plan;
        entry->has_grid_stride = !machine.cpu && settings.cuda.code.has_grid_stride;
        entry->max_block_threads = machine.cpu ? 0 : settings.cuda.code.max_block_threads;
        entry->positions = kp_program_positions((*build)->program, &entry->position_count);
    }
    for (KpVariant variant = 0; done && variant < KP_STORED_VARIANT_COUNT; variant++)
        done = kp_export_variant(state, kernel, *build, variant, &entry->code[variant]);
    kp_clear_settings(&settings);
    return done;
}

static bool write_file(KpState *state, const KpArchive *archive, const char *path)
{
    KpUnlocked call;
    kp_unlock(&call);
    bool done = kp_archive_write(archive, path, &call.error);
    return kp_relock(state, &call, done);
}

/* `archive` has only its target so far. */
static bool save(KpState *state, KpModule *module, KpMachine machine, KpArchive *archive,
                 const char *path)
{
    PyObject *kernels = kp_module_kernels(module);
    if (!kernels)
        return false;
    size_t count = (size_t)PyList_Size(kernels);
    KpBuild **builds = kp_arena_try_alloc(&archive->arena, count * sizeof(*builds));
    archive->kernels = kp_arena_try_alloc(&archive->arena, count * sizeof(*archive->kernels));
    bool done = ((builds && archive->kernels) || PyErr_NoMemory()) &&
                (archive->module = PyUnicode_AsUTF8AndSize(module->name, NULL));
    for (size_t index = 0; done && index < count; index++)
        done = add_kernel(state, archive, (KpKernel *)PyList_GetItem(kernels, (Py_ssize_t)index),
                          machine, &builds[index]);
    done = done && write_file(state, archive, path);
    for (uint32_t index = 0; builds && archive->kernels && index < archive->kernel_count; index++) {
        kp_build_release(builds[index]);
        for (KpVariant variant = 0; variant < KP_STORED_VARIANT_COUNT; variant++)
            free(archive->kernels[index].code[variant].data);
    }
    kp_arena_free(&archive->arena);
    Py_DECREF(kernels);
    return done;
}

static bool aim_at_cpu(KpState *state, const KpSettings *settings, KpMachine *machine)
{
    if (!kp_find_cpu(state, settings, machine))
        return false;
    /* The file must name all that its code needs, and "this CPU" implies more than we can name. */
    KpError error = {0};
    if (machine->cpu->is_native)
        machine->cpu = kp_cpu_with(machine->cpu->named_features, &error);
    return kp_check(state, machine->cpu, &error);
}

static PyObject *save_for_cpu(PyObject *core, PyObject *arguments)
{
    KpState *state = PyModule_GetState(core);
    KpModule *module;
    const char *path;
    KpSettings settings = {0};
    KpMachine machine;
    bool done = PyArg_ParseTuple(arguments, "O!y", state->module_type, &module, &path) &&
                kp_read_settings(state, module->overrides, NULL, &settings) &&
                aim_at_cpu(state, &settings, &machine) &&
                save(state, module, machine,
                     &(KpArchive){.kind = KP_ARCHIVE_OBJECT,
                                  .machine = KP_CPU_MACHINE,
                                  .features = machine.cpu->named_features},
                     path);
    kp_clear_settings(&settings);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *save_for_cuda(PyObject *core, PyObject *arguments)
{
    KpState *state = PyModule_GetState(core);
    KpModule *module;
    const char *path, *suffix;
    int is_ptx;
    unsigned architecture;
    if (!PyArg_ParseTuple(arguments, "O!y(pIs)", state->module_type, &module, &path, &is_ptx,
                          &architecture, &suffix))
        return NULL;
    KpMachine machine = {.cuda = {is_ptx ? KP_CUDA_PTX : KP_CUDA_CUBIN, architecture, suffix[0]}};
    KpArchive archive = {.kind = is_ptx ? KP_ARCHIVE_PTX : KP_ARCHIVE_CUBIN,
                         .machine = KP_CUDA_MACHINE,
                         .features = suffix,
                         .architecture = architecture};
    return save(state, module, machine, &archive, path) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *choose_target(PyObject *core, PyObject *arguments)
{
    KpState *state = PyModule_GetState(core);
    KpModule *module;
    unsigned architecture;
    int is_named;
    PyObject *use_ptx;
    KpSettings settings = {0};
    if (!PyArg_ParseTuple(arguments, "O!IpO", state->module_type, &module, &architecture, &is_named,
                          &use_ptx) ||
        !kp_read_settings(state, module->overrides, NULL, &settings))
        return NULL;
    KpCudaPreference preference = kp_cuda_preference(&settings);
    kp_clear_settings(&settings);
    if (use_ptx != Py_None)
        preference.format = use_ptx == Py_True ? KP_CUDA_PTX : KP_CUDA_CUBIN;
    if (is_named)
        preference.ptx_architecture = architecture;
    KpMachine machine;
    if (!kp_find_cuda_target(state, &preference, architecture, &machine))
        return NULL;
    KpCudaTarget target = machine.cuda;
    return Py_BuildValue("(NIs#)", PyBool_FromLong(target.format == KP_CUDA_PTX),
                         target.architecture, &target.suffix, (Py_ssize_t)(target.suffix != 0));
}

static PyMethodDef functions[] = {
    {"_choose_cuda_target", choose_target, METH_VARARGS,
     "_choose_cuda_target(module, architecture, is_named, use_ptx, /)\n--\n\n"
     "Whether to make PTX, the architecture and its suffix. PTX keeps a named architecture."},
    {"_save_for_cpu", save_for_cpu, METH_VARARGS,
     "_save_for_cpu(module, path, /)\n--\n\nCompile a Module's kernels into a file."},
    {"_save_for_cuda", save_for_cuda, METH_VARARGS,
     "_save_for_cuda(module, path, target, /)\n--\n\nCompile a Module's kernels into a file."},
    {0},
};

bool kp_init_archive_saving(PyObject *module, KpState *state)
{
    (void)state;
    return PyModule_AddStringConstant(module, "_CPU_MACHINE", KP_CPU_MACHINE) == 0 &&
           PyModule_AddFunctions(module, functions) == 0;
}
