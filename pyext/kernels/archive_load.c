/* Every kernel is checked before any code is loaded, and all are loaded before any is installed: so
 * a refused file changes nothing. */
#include "kernels/archive.h"

#include "devices/device.h"
#include "errors.h"
#include "functions/host.h"
#include "kernels/kernel_module.h"
#include "kernels/variant.h"
#include "unlocked.h"

#include "lang/facts.h"
#include "runtime/archive.h"

#include <string.h>

enum { LONGEST_QUOTED_VALUE = 60 };

#define AGAIN "compile the module again with compile_aot_module()"

typedef struct Match {
    KpKernel *kernel;
    KpSettings settings;
    const KpArchivedType *types;
    const KpArchivedKernel *entry;
    KpBuild *build;
} Match;

typedef struct Loader {
    KpState *state;
    const char *path;
    KpArchive archive;
    KpMachine machine;
} Loader;

static bool check_cpu(Loader *l)
{
    KpError error = {0};
    const KpCpu *cpu = l->machine.cpu = kp_cpu_with(l->archive.features, &error);
    if (error.kind == KP_ERROR_MEMORY)
        return kp_check(l->state, false, &error);
    kp_error_clear(&error);
    if (cpu && !cpu->missing_feature)
        return true;
    return kp_raise(l->state, KP_EXCEPTION_VALUE,
                    "%s needs CPU features that this machine lacks (%s); " AGAIN
                    ", with `cpu_compiler_flags` naming an older CPU",
                    l->path, cpu ? cpu->missing_feature : l->archive.features);
}

static bool check_machine(Loader *l, KpCudaDevice *device)
{
    const KpArchive *archive = &l->archive;
    const char *wanted = device ? KP_CUDA_MACHINE : KP_CPU_MACHINE;
    if (strcmp(archive->machine, wanted) != 0 || (archive->kind == KP_ARCHIVE_OBJECT) != !device)
        return kp_raise(l->state, KP_EXCEPTION_VALUE, "%s holds code for %s, not for %s; " AGAIN,
                        l->path, archive->machine, wanted);
    if (!device)
        return check_cpu(l);
    bool is_ptx = archive->kind == KP_ARCHIVE_PTX;
    l->machine = (KpMachine){
        .cuda = {is_ptx ? KP_CUDA_PTX : KP_CUDA_CUBIN, archive->architecture, archive->features[0]},
        .device = device};
    return kp_cuda_target_runs_on(l->machine.cuda, device->architecture) ||
           kp_raise(l->state, KP_EXCEPTION_VALUE,
                    "%s holds %s for sm_%u%s, which cannot run on cuda:%d, an sm_%u; " AGAIN
                    " and arch=%u",
                    l->path, is_ptx ? "PTX" : "a CUBIN", archive->architecture, archive->features,
                    device->ordinal, device->architecture, device->architecture);
}

static bool has_types(const KpArchivedKernel *entry, const Match *match)
{
    bool same = entry->plan.parameter_count == match->kernel->leaves.count;
    for (unsigned index = 0; same && index < entry->plan.parameter_count; index++)
        same = entry->types[index].rank == match->types[index].rank &&
               strcmp(entry->types[index].element, match->types[index].element) == 0;
    return same;
}

static bool is_quotable(const KpFact *fact)
{
    return strlen(fact->value) <= LONGEST_QUOTED_VALUE && !strchr(fact->value, '\n') &&
           !strstr(fact->value, "with bits");
}

static bool refuse_stale(const Loader *l, const KpKernel *kernel, const KpFact *old,
                         const KpFact *now)
{
    PyObject *change = is_quotable(old) && is_quotable(now)
                           ? PyUnicode_FromFormat("was %s and is now %s", old->value, now->value)
                           : PyUnicode_FromString("has changed");
    if (change)
        kp_raise(l->state, KP_EXCEPTION_VALUE,
                 "%s is stale: for kernel `%U`, %s %U; " AGAIN
                 ", or pass strip_hash=True to run the stored code",
                 l->path, kernel->decorated.name, now->subject, change);
    Py_XDECREF(change);
    return false;
}

/* Kernels from one factory share a name, and only their facts tell them apart. */
static bool find_entry(const Loader *l, Match *match, KpFacts facts)
{
    const KpKernel *kernel = match->kernel;
    const KpFact *old = NULL, *changed = NULL;
    bool has_name = false;
    for (uint32_t index = 0; index < l->archive.kernel_count; index++) {
        const KpArchivedKernel *entry = &l->archive.kernels[index];
        if (strcmp(entry->name, kernel->decorated.definition.name) != 0)
            continue;
        has_name = true;
        if (!has_types(entry, match) || (changed = kp_changed_fact(entry->facts, facts, &old)))
            continue;
        if (match->entry && kp_changed_fact(match->entry->facts, entry->facts, &old))
            return kp_raise(l->state, KP_EXCEPTION_VALUE,
                            "%s has several kernels called `%U`, which strip_hash cannot tell "
                            "apart; give each a name with @kernel(name=...)",
                            l->path, kernel->decorated.name);
        match->entry = entry;
        if (!match->settings.strip_hash)
            break;
    }
    if (match->entry)
        return true;
    if (changed)
        return refuse_stale(l, kernel, old, changed);
    if (has_name && kernel->decorated.original)
        return kp_raise(l->state, KP_EXCEPTION_VALUE,
                        "%s is stale: it lacks one of the overloads of kernel `%U`, or a struct's "
                        "members have changed; " AGAIN,
                        l->path, kernel->decorated.name);
    return kp_raise(l->state, KP_EXCEPTION_VALUE,
                    has_name
                        ? "%s is stale: the parameter types of kernel `%U` have changed; " AGAIN
                        : "%s is stale: it has no kernel `%U`; " AGAIN,
                    l->path, kernel->decorated.name);
}

/* The reader knows types only as words, so could not tell. */
static bool check_buffers(const Loader *l, const Match *match)
{
    const KpPlan *plan = &match->entry->plan;
    for (unsigned index = 0; index < plan->parameter_count; index++) {
        KpType scalar = kp_component_of(kp_element_of(match->kernel->leaves.types[index]));
        if (plan->uses[index].sharing == KP_SHARING_BUFFER &&
            (!kp_is_scalar(scalar) || kp_is_half(scalar)))
            return kp_raise(l->state, KP_EXCEPTION_VALUE,
                            "%s is damaged: its contents are malformed; " AGAIN, l->path);
    }
    return true;
}

static bool match_kernel(Loader *l, Match *match)
{
    const KpDefinition *definition = &match->kernel->decorated.definition;
    KpError error = {0};
    if (!kp_check(l->state,
                  kp_archive_types(&l->archive.arena, definition->parameters,
                                   definition->parameter_count, &match->types, &error),
                  &error) ||
        !kp_refresh_kernel(l->state, match->kernel))
        return false;
    match->settings = kp_copy_settings(&match->kernel->settings);
    KpFacts facts = {0};
    if (!match->settings.strip_hash) {
        KpProgram *program =
            kp_lower_stating(match->kernel, &match->settings.code, &l->archive.arena, &facts);
        if (!program)
            return false;
        kp_program_free(program);
    }
    return find_entry(l, match, facts) && check_buffers(l, match);
}

/* Needs no GIL. On CUDA the other variants are loaded when a launch needs them, as the driver may
 * have to compile each. */
static bool load_variants(KpBuild *build, const KpArchivedKernel *entry, KpError *error)
{
    const KpMachine *machine = &build->machine;
    for (KpVariant variant = 0; variant < KP_STORED_VARIANT_COUNT; variant++) {
        KpVariantCode *code = &build->variants[variant];
        if (machine->cpu &&
            !(code->code = kp_code_link(machine->cpu, entry->code[variant], entry->name, error)))
            return false;
        if (!machine->cpu && !kp_copy_bytes(entry->code[variant], &code->image))
            return kp_error_set(error, KP_ERROR_MEMORY, NULL, "out of memory");
    }
    KpVariantCode *dense = &build->variants[KP_VARIANT_DENSE];
    return machine->cpu ||
           (dense->function = kp_cuda_function_load(machine->device, dense->image, KP_ENTRY_SYMBOL,
                                                    build->program, error));
}

static bool load_kernel(const Loader *l, Match *match)
{
    const KpArchivedKernel *entry = match->entry;
    KpError error = {0};
    KpProgram *program = kp_program_of_positions(entry->positions, entry->position_count, &error);
    KpBuild *build;
    if (!kp_check(l->state, program, &error) ||
        !(build = match->build = kp_build_new(&match->settings, l->machine, program)))
        return false;
    build->is_stored = true;
    build->plan = entry->plan;
    build->settings.cuda.code.has_grid_stride = entry->has_grid_stride;
    build->settings.cuda.code.max_block_threads = entry->max_block_threads;

    KpUnlocked call;
    kp_unlock(&call);
    bool done = load_variants(build, entry, &call.error);
    if (!done && call.error.kind != KP_ERROR_MEMORY)
        kp_error_set(&call.error, KP_ERROR_VALUE, NULL,
                     "kernel `%s` of %s cannot be loaded here: %s", entry->name, l->path,
                     call.error.message);
    return kp_relock(l->state, &call, done);
}

static bool load_kernels(Loader *l, PyObject *kernels)
{
    Py_ssize_t count = PyList_Size(kernels);
    Match *matches = kp_arena_try_alloc(&l->archive.arena, (size_t)count * sizeof(*matches));
    if (!matches)
        return PyErr_NoMemory();
    bool done = true;
    for (Py_ssize_t index = 0; done && index < count; index++) {
        matches[index].kernel = (KpKernel *)PyList_GetItem(kernels, index);
        done = match_kernel(l, &matches[index]);
    }
    for (Py_ssize_t index = 0; done && index < count; index++)
        done = load_kernel(l, &matches[index]);
    for (Match *match = matches; match < matches + count; match++) {
        /* As if an option that another thread has changed meanwhile had changed just after. */
        if (done && kp_same_code(&match->settings, &match->kernel->settings, l->machine.device))
            kp_install_build(match->kernel, match->build);
        kp_build_release(match->build);
        kp_clear_settings(&match->settings);
    }
    return done;
}

static PyObject *load_archive(PyObject *core, PyObject *arguments)
{
    KpState *state = PyModule_GetState(core);
    Loader l = {.state = state};
    KpModule *module;
    PyObject *device, *kernels = NULL;
    if (!PyArg_ParseTuple(arguments, "O!yO!", state->module_type, &module, &l.path,
                          state->device_type, &device))
        return NULL;
    KpUnlocked call;
    kp_unlock(&call);
    bool done = kp_archive_read(l.path, &l.archive, &call.error);
    done =
        kp_relock(state, &call, done) && check_machine(&l, kp_cuda_of(device)) &&
        (kernels = kp_module_kernels(module)) && load_kernels(&l, kernels) &&
        kp_log(state, KP_LOG_DEBUG, "module `%U`: loaded %s on %S", module->name, l.path, device);
    Py_XDECREF(kernels);
    kp_arena_free(&l.archive.arena);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *runs_on(PyObject *Py_UNUSED(core), PyObject *arguments)
{
    int is_ptx;
    unsigned architecture, device_architecture;
    const char *suffix;
    if (!PyArg_ParseTuple(arguments, "(pIs)I", &is_ptx, &architecture, &suffix,
                          &device_architecture))
        return NULL;
    KpCudaTarget target = {is_ptx ? KP_CUDA_PTX : KP_CUDA_CUBIN, architecture, suffix[0]};
    return PyBool_FromLong(kp_cuda_target_runs_on(target, device_architecture));
}

static PyMethodDef functions[] = {
    {"_load_archive", load_archive, METH_VARARGS,
     "_load_archive(module, path, device, /)\n--\n\nGive a Module's kernels the code in a file."},
    {"_runs_on", runs_on, METH_VARARGS,
     "_runs_on(target, architecture, /)\n--\n\nWhether code for a target suits such a device."},
    {0},
};

bool kp_init_archive_loading(PyObject *module, KpState *state)
{
    (void)state;
    return PyModule_AddFunctions(module, functions) == 0;
}
