#include "kernels/build.h"

#include "devices/device.h"
#include "errors.h"
#include "functions/host.h"
#include "kernels/derivative.h"
#include "kernels/kernel_module.h"
#include "kernels/listings.h"
#include "kernels/variant.h"
#include "unlocked.h"

#include "emit/compile.h"
#include "ir/exact_sum.h"
#include "runtime/clock.h"

#include <stdio.h>
#include <stdlib.h>

bool kp_find_cpu(KpState *state, const KpSettings *settings, KpMachine *machine)
{
    KpError error = {0};
    *machine = (KpMachine){.cpu = kp_cpu_for(settings->cpu_compiler_flags, &error)};
    return kp_check(state, machine->cpu, &error);
}

bool kp_find_cuda_target(KpState *state, const KpCudaPreference *preference, unsigned architecture,
                         KpMachine *machine)
{
    *machine = (KpMachine){0};
    if (!kp_locate_toolkit(state))
        return false;
    KpUnlocked call;
    kp_unlock(&call);
    bool done = kp_cuda_choose_target(architecture, preference, &machine->cuda, &call.error);
    return kp_relock(state, &call, done);
}

KpBuild *kp_build_new(const KpSettings *settings, KpMachine machine, KpProgram *program)
{
    if (!program)
        return NULL;
    KpBuild *build = PyMem_Calloc(1, sizeof(*build));
    if (!build) {
        kp_program_free(program);
        return (KpBuild *)PyErr_NoMemory();
    }
    build->references = 1;
    build->machine = machine;
    build->program = program;
    build->settings = kp_copy_settings(settings);
    return build;
}

KpBuild *kp_build_planned(KpState *state, const KpSettings *settings, KpMachine machine,
                          KpProgram *program)
{
    KpBuild *build = kp_build_new(settings, machine, program);
    if (!build)
        return NULL;
    const KpOptions *options = &build->settings.code;
    KpUnlocked call;
    kp_unlock(&call);
    bool done = machine.cpu
                    ? kp_plan_cpu(program, options, &machine.cpu->target, &build->plan, &call.error)
                    : kp_plan_cuda(program, options, &build->plan, &call.error);
    if (kp_relock(state, &call, done))
        return build;
    kp_build_release(build);
    return NULL;
}

const KpParameterList *kp_list_parameters(const KpKernel *kernel, KpBuild *build)
{
    if (build->parameters)
        return build->parameters;
    KpParameterList *list = build->parameters = PyMem_Malloc(sizeof *list);
    if (!list)
        return (KpParameterList *)PyErr_NoMemory();
    const KpPlan *plan = &build->plan;
    unsigned own = kp_own_count(plan), given = kp_given_count(plan);
    for (unsigned k = 0; k < plan->parameter_count; k++) {
        bool is_accumulator = k >= given && (k - given) % 2 == 0;
        list->types[k] = k < own          ? kernel->leaves.types[k]
                         : is_accumulator ? KP_ACCUMULATOR
                                          : KP_U64;
        list->names[k] = k < own     ? kernel->leaves.names[k]
                         : k < given ? "directory"
                                     : "accumulator";
    }
    return list;
}

void kp_build_release(KpBuild *build)
{
    if (!build || --build->references > 0)
        return;
    for (KpVariant variant = 0; variant < KP_VARIANT_COUNT; variant++)
        kp_clear_variant(&build->variants[variant]);
    for (size_t k = 0; k < KP_COUNT(build->roundings); k++)
        kp_build_release(build->roundings[k]);
    kp_program_free(build->program);
    kp_clear_settings(&build->settings);
    PyMem_Free(build->parameters);
    PyMem_Free(build);
}

/* Moves a build from the kernel's list to another. Releasing it can run Python code, so that waits
 * until the kernel is consistent. */
static void move_build(KpBuild **link, KpBuild **list)
{
    KpBuild *build = *link;
    *link = build->next;
    build->next = *list;
    *list = build;
}

static void release_list(KpBuild *list)
{
    while (list) {
        KpBuild *next = list->next;
        kp_build_release(list);
        list = next;
    }
}

void kp_drop_builds(KpKernel *kernel)
{
    KpBuild *dropped = kernel->builds;
    kernel->builds = NULL;
    kp_program_free(kernel->program);
    kernel->program = NULL;
    kp_forget_derivatives(kernel);
    release_list(dropped);
}

bool kp_unload_kernel(KpKernel *kernel)
{
    PyObject *answers = PyDict_New();
    if (!answers)
        return false;
    PyObject *forgotten = kernel->answers;
    kernel->answers = answers;
    kernel->unload_count++;
    kp_drop_builds(kernel);
    Py_DECREF(forgotten);
    return true;
}

static KpBuild **find_build(KpKernel *kernel, const KpCudaDevice *device)
{
    KpBuild **link = &kernel->builds;
    while (*link && (*link)->machine.device != device)
        link = &(*link)->next;
    return link;
}

void kp_install_build(KpKernel *kernel, KpBuild *build)
{
    KpBuild **link = find_build(kernel, build->machine.device), *dropped = NULL;
    if (*link)
        move_build(link, &dropped);
    build->references++;
    build->next = kernel->builds;
    kernel->builds = build;
    release_list(dropped);
}

/* Failure leaves the kernel stale, so the next launch tries again and raises again. */
static bool refresh(KpState *state, KpKernel *kernel)
{
    KpSettings settings = {0};
    if ((kp_has_read_redefined(kernel) && !kp_unload_kernel(kernel)) ||
        !kp_read_settings(state, ((KpModule *)kernel->decorated.module)->overrides,
                          kernel->overrides, &settings))
        return false;
    KpSettings before = kernel->settings;
    kernel->settings = settings;
    if (!kp_options_equal(&before.code, &settings.code)) {
        kp_program_free(kernel->program);
        kernel->program = NULL;
    }
    KpBuild *dropped = NULL;
    for (KpBuild **link = &kernel->builds; *link;) {
        if (kp_same_code(&before, &settings, (*link)->machine.device)) {
            kp_forget_listings(*link, &before, &settings);
            link = &(*link)->next;
        } else {
            move_build(link, &dropped);
        }
    }
    if (!kp_options_equal(&before.code, &settings.code))
        kp_forget_derivatives(kernel);
    kp_clear_settings(&before);
    release_list(dropped);
    return true;
}

bool kp_refresh_kernel(KpState *state, KpKernel *kernel)
{
    return kernel->settings.epoch == state->config_epoch || refresh(state, kernel);
}

static bool warn_of_unrollings(const KpKernel *kernel, const KpProgram *program)
{
    uint32_t count;
    const KpUnrolling *loops = kp_program_unrollings(program, &count);
    unsigned limit = kernel->settings.unrolling_limit;
    bool done = true;
    for (const KpUnrolling *loop = loops; done && limit && loop < loops + count; loop++) {
        if (loop->trips <= limit)
            continue;
        KpError warning = {0};
        kp_error_set(&warning, KP_ERROR_COMPILE, kp_program_position(program, loop->span),
                     "this loop is unrolled into %lld copies, which may be slow to compile, as it "
                     "runs over a tuple or static() uses its counter; `unrolling_limit` is %u",
                     (long long)loop->trips, limit);
        done = kp_warn_error(kp_state_of((PyObject *)kernel), &warning);
        kp_error_clear(&warning);
    }
    return done;
}

/* A reference to the one lowering that all the kernel's devices share. */
static KpProgram *share_program(KpKernel *kernel, const KpOptions *options)
{
    if (kernel->program && kp_options_equal(options, &kernel->settings.code))
        return kp_program_retain(kernel->program);
    KpProgram *program = kp_lower(kernel, options);
    if (program && !warn_of_unrollings(kernel, program)) {
        kp_program_free(program);
        return NULL;
    }
    if (program && !kernel->program && kp_options_equal(options, &kernel->settings.code))
        kernel->program = kp_program_retain(program);
    return program;
}

static bool find_machine(KpState *state, const KpSettings *settings, KpCudaDevice *device,
                         KpMachine *machine)
{
    if (!device)
        return kp_find_cpu(state, settings, machine);
    KpCudaPreference preference = kp_cuda_preference(settings);
    bool found = kp_find_cuda_target(state, &preference, device->architecture, machine);
    machine->device = device;
    return found;
}

static bool log_build(KpState *state, const KpKernel *kernel, const KpBuild *build, double seconds)
{
    char outcome[64];
    if (build->machine.device)
        snprintf(outcome, sizeof(outcome), "%.1f ms, for cuda:%d", 1e3 * seconds,
                 build->machine.device->ordinal);
    else
        snprintf(outcome, sizeof(outcome), "%.1f ms, for %u lanes", 1e3 * seconds,
                 build->plan.width);
    return kp_log(state, KP_LOG_DEBUG, "kernel `%U`: lowered in %s", kernel->decorated.name,
                  outcome);
}

__attribute__((cold, noinline)) static KpBuild *add_build(KpState *state, KpKernel *kernel,
                                                          KpCudaDevice *device)
{
    KpSettings settings = kp_copy_settings(&kernel->settings);
    KpMachine machine;
    KpBuild *build = NULL;
    uint64_t unload_count = kernel->unload_count;
    if (find_machine(state, &settings, device, &machine)) {
        int64_t start = kp_nanoseconds();
        KpProgram *program = kernel->derivative
                                 ? kp_derived_program(state, kernel, &settings.code, &machine)
                                 : share_program(kernel, &settings.code);
        KpTimeline timeline = {0};
        double seconds = kp_end_phase(&timeline, "lower", &start);
        build = kp_build_planned(state, &settings, machine, program);
        seconds += kp_end_phase(&timeline, "plan", &start);
        if (build && !(log_build(state, kernel, build, seconds) &&
                       kp_trace_phases(&settings, kernel->decorated.name, &timeline))) {
            kp_build_release(build);
            build = NULL;
        }
    }
    /* Another thread may have got here, changed an option or unloaded the kernel while this one was
     * lowering. The build then serves this launch alone. */
    if (build && !*find_build(kernel, device) && unload_count == kernel->unload_count &&
        kp_same_code(&settings, &kernel->settings, device))
        kp_install_build(kernel, build);
    kp_clear_settings(&settings);
    return build;
}

KpBuild *kp_current_build(KpState *state, KpKernel *kernel, KpCudaDevice *device)
{
    if (kernel->settings.epoch != state->config_epoch && !refresh(state, kernel))
        return NULL;
    KpBuild *build = *find_build(kernel, device);
    if (!build)
        return add_build(state, kernel, device);
    build->references++;
    return build;
}
