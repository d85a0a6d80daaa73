#include "build.h"

#include "errors.h"
#include "host.h"
#include "kernel_module.h"

#include "emit/compile.h"
#include "runtime/clock.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum Listing { LISTING_IR, LISTING_CODE, LISTING_ASSEMBLY, LISTING_COUNT } Listing;

/* The work on one variant that needs no GIL. */
typedef struct Job {
    const KpBuild *build;
    KpVariant variant;
    KpSettings settings; /* a copy, since the kernel's may change meanwhile */
    unsigned listings;   /* a bit for each that is due */
    char *texts[LISTING_COUNT];
    KpCode *code;
    KpCodeReport report;
    KpError error;
} Job;

const char *const kp_variant_names[KP_VARIANT_COUNT] = {
    [KP_VARIANT_DENSE] = "dense", [KP_VARIANT_STRIDED] = "strided", [KP_VARIANT_FLAT] = "flat"};

static KpDestination destination_of(const KpSettings *settings, Listing listing)
{
    const KpDestination all[] = {settings->print_ir, settings->write_code,
                                 settings->print_kernel_asm};
    return all[listing];
}

static unsigned wanted_listings(const KpSettings *settings)
{
    unsigned listings = 0;
    for (Listing listing = 0; listing < LISTING_COUNT; listing++)
        listings |= (unsigned)destination_of(settings, listing).enabled << listing;
    return listings;
}

void kp_build_release(KpBuild *build)
{
    if (!build || --build->references > 0)
        return;
    for (KpVariant variant = 0; variant < KP_VARIANT_COUNT; variant++)
        kp_code_free(build->code[variant]);
    if (build->program)
        kp_program_free(build->program);
    PyMem_Free(build);
}

static bool plan(KpState *state, KpBuild *build)
{
    KpError error = {0};
    PyThreadState *thread = PyEval_SaveThread();
    bool done =
        kp_plan_cpu(build->program, &build->options, &build->cpu->target, &build->plan, &error);
    PyEval_RestoreThread(thread);
    if (!done)
        kp_raise_error(state, &error);
    kp_error_clear(&error);
    return done;
}

KpBuild *kp_build_new(KpKernel *kernel, const KpSettings *settings)
{
    KpState *state = kp_state_of((PyObject *)kernel);
    KpBuild *build = PyMem_Calloc(1, sizeof(*build));
    if (!build)
        return (KpBuild *)PyErr_NoMemory();
    build->references = 1;
    build->options = settings->code;
    int64_t start = kp_nanoseconds();
    if ((build->cpu = kp_find_cpu(state, settings)) &&
        (build->program = kp_lower(kernel, &build->options)) && plan(state, build)) {
        char time[32];
        snprintf(time, sizeof(time), "%.1f ms", 1e3 * kp_lap_seconds(&start));
        if (kp_log(state, KP_LOG_DEBUG, "kernel `%U`: lowered in %s, for %u lanes",
                   kernel->decorated.name, time, build->plan.width))
            return build;
    }
    kp_build_release(build);
    return NULL;
}

const KpCpu *kp_find_cpu(KpState *state, const KpSettings *settings)
{
    KpError error = {0};
    const KpCpu *cpu = kp_cpu_for(settings->cpu_compiler_flags, &error);
    if (!cpu)
        kp_raise_error(state, &error);
    kp_error_clear(&error);
    return cpu;
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool same_code(const KpSettings *a, const KpSettings *b)
{
    return kp_options_equal(&a->code, &b->code) &&
           same_text(a->cpu_compiler_flags, b->cpu_compiler_flags);
}

/* A listing that has been switched on, or sent elsewhere, is due again. */
static void forget_listings(KpBuild *build, const KpSettings *before, const KpSettings *after)
{
    for (Listing listing = 0; listing < LISTING_COUNT; listing++) {
        KpDestination old = destination_of(before, listing), new = destination_of(after, listing);
        if (old.enabled != new.enabled || !same_text(old.path, new.path))
            for (KpVariant variant = 0; variant < KP_VARIANT_COUNT; variant++)
                build->listed[variant] &= ~(1U << listing);
    }
}

/* Failure leaves the kernel stale, so the next launch tries again and raises again. */
static bool refresh(KpState *state, KpKernel *kernel)
{
    KpSettings settings = {0};
    bool done = kp_read_settings(state, ((KpModule *)kernel->decorated.module)->overrides,
                                 kernel->overrides, &settings);
    KpBuild *build = NULL;
    if (done && !(kernel->build && same_code(&kernel->settings, &settings)))
        done = (build = kp_build_new(kernel, &settings));
    if (done) {
        /* Asked again, since another thread may have got here while this one was lowering. */
        if (kernel->build && same_code(&kernel->settings, &settings)) {
            forget_listings(kernel->build, &kernel->settings, &settings);
        } else {
            KpBuild *replaced = kernel->build;
            kernel->build = build;
            build = replaced;
        }
        KpSettings replaced = kernel->settings;
        kernel->settings = settings;
        settings = replaced;
    }
    kp_build_release(build);
    kp_clear_settings(&settings);
    return done;
}

KpBuild *kp_current_build(KpState *state, KpKernel *kernel)
{
    if (kernel->settings.epoch != state->config_epoch && !refresh(state, kernel))
        return NULL;
    kernel->build->references++;
    return kernel->build;
}

static void record_pass(void *stream, const char *pass, const char *ir_text)
{
    fprintf(stream, "; after %s\n%s\n", pass, ir_text);
}

static bool emit(Job *job)
{
    const KpBuild *build = job->build;
    size_t length;
    KpListener listener = {.after_pass = record_pass};
    if ((job->listings & 1U << LISTING_IR) &&
        !(listener.context = open_memstream(&job->texts[LISTING_IR], &length)))
        return kp_error_set(&job->error, KP_ERROR_MEMORY, NULL, "out of memory while compiling");
    job->texts[LISTING_CODE] =
        kp_compile_cpu(build->program, &build->options, &build->cpu->target, job->variant,
                       listener.context ? &listener : NULL, &job->error);
    if (listener.context)
        fclose(listener.context);
    return job->texts[LISTING_CODE];
}

static KpSource source_of(const Job *job)
{
    return (KpSource){job->texts[LISTING_CODE], job->build->cpu, &job->build->options};
}

static bool assemble(Job *job)
{
    KpSource source = source_of(job);
    return (job->texts[LISTING_ASSEMBLY] = kp_code_assembly(&source, &job->error));
}

static bool load(Job *job)
{
    KpSource source = source_of(job);
    return (job->code =
                kp_code_load(&source, job->settings.cache_directory, &job->report, &job->error));
}

/* Runs a step without the GIL, then writes what it has listed, which also shows why it failed. */
static bool run_step(KpState *state, Job *job, bool (*step)(Job *job))
{
    PyThreadState *thread = PyEval_SaveThread();
    bool done = step(job);
    PyEval_RestoreThread(thread);
    for (Listing listing = 0; listing < LISTING_COUNT; listing++)
        if ((job->listings & 1U << listing) && job->texts[listing]) {
            job->listings &= ~(1U << listing);
            if (!kp_write_listing(state, destination_of(&job->settings, listing),
                                  job->texts[listing]))
                return false;
        }
    return done || kp_raise_error(state, &job->error);
}

static bool log_load(KpState *state, const KpKernel *kernel, const Job *job, double emit_seconds)
{
    const KpCodeReport *report = &job->report;
    const char *outcome = report->cache_hit ? "hit" : "miss";
    char steps[256];
    snprintf(steps, sizeof(steps),
             "passes %.1f ms, parse %.1f ms, optimize %.1f ms, generate %.1f ms, cache %.1f ms, "
             "link %.1f ms",
             1e3 * emit_seconds, 1e3 * report->parse_seconds, 1e3 * report->optimize_seconds,
             1e3 * report->generate_seconds, 1e3 * report->cache_seconds,
             1e3 * report->link_seconds);
    return kp_log(state, KP_LOG_DEBUG, "kernel `%U`, %s variant: cache %s; %s",
                  kernel->decorated.name, kp_variant_names[job->variant],
                  job->settings.cache_directory ? outcome : "off", steps);
}

static bool compile_variant(KpState *state, KpKernel *kernel, KpBuild *build, KpVariant variant,
                            unsigned listings)
{
    Job job = {build, variant, kernel->settings, .listings = listings};
    Py_XINCREF(job.settings.strings);
    int64_t start = kp_nanoseconds();
    bool done = run_step(state, &job, emit);
    double emit_seconds = kp_lap_seconds(&start);
    if (done && (listings & 1U << LISTING_ASSEMBLY))
        done = run_step(state, &job, assemble);
    if (done && !build->code[variant])
        done = run_step(state, &job, load) && log_load(state, kernel, &job, emit_seconds);

    if (done)
        build->listed[variant] |= listings;
    if (build->code[variant])
        kp_code_free(job.code);
    else
        build->code[variant] = job.code;
    for (Listing listing = 0; listing < LISTING_COUNT; listing++)
        free(job.texts[listing]);
    kp_error_clear(&job.error);
    kp_clear_settings(&job.settings);
    return done;
}

KpCode *kp_build_code(KpState *state, KpKernel *kernel, KpBuild *build, KpVariant variant)
{
    unsigned due = wanted_listings(&kernel->settings) & ~build->listed[variant];
    if ((!build->code[variant] || due) && !compile_variant(state, kernel, build, variant, due))
        return NULL;
    return build->code[variant];
}
