#include "kernels/variant.h"

#include "errors.h"
#include "kernels/derivative.h"
#include "kernels/listings.h"

#include "base/heap_text.h"
#include "emit/wrapper.h"
#include "runtime/cuda/image.h"
#include "runtime/trial.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The work on one variant. Its steps need no GIL. */
typedef struct Job {
    const KpKernel *kernel;
    const KpBuild *build;
    KpVariant variant;
    KpSettings settings; /* a copy, since the kernel's may change meanwhile */
    PyObject *name,
        *subject; /* strs: what the code is called, and that with its device and variant */
    const char *name_text, *subject_text;
    KpListings listings;
    PyObject *draft; /* with `edit_code`: see kernpkg._editor */
    KpVariantCode made;
    const char *origin; /* of the code, for the log */
    KpHeapText ir;
    int64_t mark;
    double emit_seconds;
    KpCodeReport report;
    KpError error;
} Job;

const char *const kp_variant_names[KP_VARIANT_COUNT] = {[KP_VARIANT_DENSE] = "dense",
                                                        [KP_VARIANT_STRIDED] = "strided",
                                                        [KP_VARIANT_FLAT] = "flat",
                                                        [KP_VARIANT_FOLDED] = "folded"};

void kp_clear_variant(KpVariantCode *code)
{
    kp_code_free(code->code);
    free(code->image.data);
    kp_cuda_function_release(code->function);
    *code = (KpVariantCode){0};
}

char *kp_variant_text(const KpBuild *build, KpVariant variant, const KpListener *listener,
                      KpError *error)
{
    const KpSettings *settings = &build->settings;
    if (build->machine.cpu)
        return kp_compile_cpu(build->program, &settings->code, &build->machine.cpu->target, variant,
                              listener, error);
    return kp_compile_cuda(build->program, &settings->code, &settings->cuda.code, variant, listener,
                           error);
}

/* The steps. */

static void end_pass(void *context, const char *pass, const char *ir_text)
{
    Job *job = context;
    if (ir_text)
        kp_heap_printf(&job->ir, "; after %s\n%s\n", pass, ir_text);
    /* The program comes lowered, so the first stage only verifies it. */
    kp_end_phase(&job->report.timeline, job->report.timeline.count ? pass : "verify", &job->mark);
}

static bool describe_wrapper(Job *job)
{
    const KpBuild *build = job->build;
    const KpLeaves *leaves = &job->kernel->leaves;
    KpWrapper wrapper = {job->subject_text, &build->plan,        &build->settings.code,
                         job->variant,      !build->machine.cpu, job->settings.skip_arg_checks,
                         leaves->types,     leaves->names};
    return (job->listings.texts[KP_LISTING_WRAPPER] = kp_describe_wrapper(&wrapper, &job->error));
}

static bool emit(Job *job)
{
    char **texts = job->listings.texts;
    int64_t start = job->mark = kp_nanoseconds();
    KpListener listener = {.after_pass = end_pass,
                           .context = job,
                           .wants_ir = kp_wants_listing(&job->listings, KP_LISTING_IR),
                           .wants_positions = job->settings.ir_shows_positions};
    texts[KP_LISTING_CODE] = kp_variant_text(job->build, job->variant, &listener, &job->error);
    bool has_lost_ir = job->ir.has_failed;
    texts[KP_LISTING_IR] = kp_heap_text_take(&job->ir);
    if (has_lost_ir)
        return kp_error_set(&job->error, KP_ERROR_MEMORY, NULL, "out of memory while compiling");
    kp_end_phase(&job->report.timeline, "emit", &job->mark);
    job->emit_seconds = kp_lap_seconds(&start);
    return texts[KP_LISTING_CODE] &&
           (!kp_wants_listing(&job->listings, KP_LISTING_WRAPPER) || describe_wrapper(job));
}

static KpSource source_of(const Job *job)
{
    return (KpSource){job->listings.texts[KP_LISTING_CODE], job->build->machine.cpu,
                      &job->build->settings.code};
}

static bool build_image(Job *job, KpCudaFormat format, KpBytes *image)
{
    const KpSettings *settings = &job->build->settings;
    KpCudaSource source = {.text = job->listings.texts[KP_LISTING_CODE],
                           .options = &settings->code,
                           .device = &settings->cuda.code,
                           .target = job->build->machine.cuda,
                           .flags = settings->cuda.build_options};
    source.target.format = format;
    while (source.flags[source.flag_count])
        source.flag_count++;
    const char *directory = job->settings.cache_directory;
    return kp_cuda_build_image(&source, directory, image, &job->report, &job->error);
}

static bool assemble(Job *job)
{
    char **texts = job->listings.texts;
    KpSource source = source_of(job);
    KpBytes ptx;
    if (source.cpu && kp_wants_listing(&job->listings, KP_LISTING_OPTIMIZED) &&
        !(texts[KP_LISTING_OPTIMIZED] = kp_code_optimized(&source, &job->error)))
        return false;
    if (source.cpu)
        texts[KP_LISTING_ASSEMBLY] = kp_code_assembly(&source, &job->error);
    else if (build_image(job, KP_CUDA_PTX, &ptx))
        texts[KP_LISTING_ASSEMBLY] = ptx.data;
    return texts[KP_LISTING_ASSEMBLY];
}

static void note_cache(Job *job)
{
    const char *outcome = job->report.cache_hit ? "cache hit" : "cache miss";
    job->origin = job->draft ? "edited" : job->settings.cache_directory ? outcome : "cache off";
}

static bool load_code(Job *job)
{
    KpSource source = source_of(job);
    job->made.code = kp_code_load(&source, job->name_text, job->settings.cache_directory,
                                  &job->report, &job->error);
    note_cache(job);
    return job->made.code;
}

static bool make_object(Job *job)
{
    KpSource source = source_of(job);
    return kp_code_object(&source, &job->made.image, &job->error);
}

static bool make_image(Job *job)
{
    const KpCudaTarget *target = &job->build->machine.cuda;
    bool done = build_image(job, target->format, &job->made.image);
    note_cache(job);
    /* The image is then the listing too, which saves a compile. */
    if (done && target->format == KP_CUDA_PTX &&
        kp_wants_listing(&job->listings, KP_LISTING_ASSEMBLY) &&
        !(job->listings.texts[KP_LISTING_ASSEMBLY] = strdup(job->made.image.data)))
        return kp_error_set(&job->error, KP_ERROR_MEMORY, NULL, "out of memory while compiling");
    return done;
}

static bool load_function(Job *job)
{
    const KpBuild *build = job->build;
    int64_t start = kp_nanoseconds();
    job->made.function = kp_cuda_function_load(build->machine.device, job->made.image,
                                               KP_ENTRY_SYMBOL, build->program, &job->error);
    job->report.link_seconds = kp_end_phase(&job->report.timeline, "load", &start);
    return job->made.function;
}

/* All that LLVM will be asked to do with the text. An error comes again when it is. */
static void use_llvm(void *context)
{
    Job *job = context;
    if (kp_wants_listing(&job->listings, KP_LISTING_ASSEMBLY))
        assemble(job);
    (job->build->machine.cpu ? load_code : make_image)(job);
}

static bool try_edit(Job *job)
{
    bool uses_llvm = job->build->machine.cpu || job->build->settings.cuda.code.uses_llvm;
    return !uses_llvm || kp_try_in_child(use_llvm, job, &job->error);
}

static bool raise_failure(KpState *state, Job *job)
{
    if (!job->draft || job->error.kind == KP_ERROR_MEMORY)
        return kp_raise_error(state, &job->error);
    return kp_succeeded(PyObject_CallMethod(job->draft, "reject", "y", job->error.message));
}

/* Runs a step without the GIL, then writes what it has listed, which also shows why it failed. */
static bool run_step(KpState *state, Job *job, bool (*step)(Job *job))
{
    PyThreadState *thread = PyEval_SaveThread();
    bool done = step(job);
    PyEval_RestoreThread(thread);
    return kp_write_listings(&job->listings, &job->settings, job->build, job->subject) &&
           kp_trace_phases(&job->settings, job->subject, &job->report.timeline) &&
           (done || raise_failure(state, job));
}

/* Puts the user's version in place of the code, and keeps it out of the cache. */
static bool edit(KpState *state, Job *job)
{
    char **code = &job->listings.texts[KP_LISTING_CODE];
    job->settings.cache_directory = NULL;
    PyObject *edited = NULL;
    bool done = (!job->kernel->derivative ||
                 kp_log(state, KP_LOG_WARNING,
                        "with `edit_code`, `%U` is derived from the Python source, and does not "
                        "follow edits to its kernel's code",
                        job->name)) &&
                (job->draft = kp_call_python("kernpkg._editor", "Draft", "(Osy)", job->subject,
                                             kp_code_suffix(job->build), *code)) &&
                (edited = PyObject_CallMethod(job->draft, "edit", NULL));
    if (done) {
        free(*code);
        done = (*code = strdup(PyBytes_AsString(edited))) || PyErr_NoMemory();
    }
    Py_XDECREF(edited);
    return done && run_step(state, job, try_edit);
}

/* Writes the listings, and runs `generate` unless it is NULL. */
static bool run_compiler(KpState *state, Job *job, bool (*generate)(Job *job))
{
    if (!generate && !job->listings.due)
        return true;
    bool lists_itself = generate == make_image && job->build->machine.cuda.format == KP_CUDA_PTX;
    return run_step(state, job, emit) &&
           (!generate || !job->settings.edit_code || edit(state, job)) &&
           (lists_itself || !kp_wants_listing(&job->listings, KP_LISTING_ASSEMBLY) ||
            run_step(state, job, assemble)) &&
           (!generate || run_step(state, job, generate));
}

/* The caller ends the job even after a failure. */
static bool begin_job(Job *job, const KpKernel *kernel, const KpBuild *build, KpVariant variant)
{
    *job = (Job){kernel, build, variant, kp_copy_settings(&kernel->settings),
                 .listings.due = kp_due_listings(&kernel->settings, build, variant)};
    job->settings.edit_code &= !build->is_rounding;
    char device[24] = "cpu";
    if (!build->machine.cpu)
        snprintf(device, sizeof device, "sm_%u", build->machine.cuda.architecture);
    return (job->name = PyUnicode_FromFormat("%U%s", kernel->decorated.name,
                                             build->is_rounding ? " (rounding)" : "")) &&
           (job->subject =
                PyUnicode_FromFormat("%U, %s, %s", job->name, device, kp_variant_names[variant])) &&
           (job->name_text = PyUnicode_AsUTF8AndSize(job->name, NULL)) &&
           (job->subject_text = PyUnicode_AsUTF8AndSize(job->subject, NULL));
}

static void end_job(Job *job)
{
    kp_clear_listings(&job->listings);
    kp_clear_variant(&job->made);
    kp_error_clear(&job->error);
    kp_clear_settings(&job->settings);
    Py_XDECREF(job->name);
    Py_XDECREF(job->subject);
    Py_XDECREF(job->draft);
}

static bool check_cache(const Job *job)
{
    return !job->settings.cache_directory || job->report.cache_hit || job->build->is_stored ||
           kp_succeeded(kp_call_python("kernpkg._options", "check_cache_directory", "()"));
}

static bool log_load(KpState *state, const KpKernel *kernel, const Job *job)
{
    const KpCodeReport *report = &job->report;
    const KpMachine *machine = &job->build->machine;
    char steps[256];
    if (machine->cpu)
        snprintf(steps, sizeof(steps),
                 "passes %.1f ms, parse %.1f ms, optimize %.1f ms, generate %.1f ms, "
                 "cache %.1f ms, link %.1f ms",
                 1e3 * job->emit_seconds, 1e3 * report->parse_seconds,
                 1e3 * report->optimize_seconds, 1e3 * report->generate_seconds,
                 1e3 * report->cache_seconds, 1e3 * report->link_seconds);
    else
        snprintf(steps, sizeof(steps),
                 "%s for sm_%u%.1s on cuda:%d, passes %.1f ms, %s %.1f ms, cache %.1f ms, "
                 "load %.1f ms",
                 machine->cuda.format == KP_CUDA_PTX ? "PTX" : "CUBIN", machine->cuda.architecture,
                 &machine->cuda.suffix, machine->device->ordinal, 1e3 * job->emit_seconds,
                 job->build->settings.cuda.code.uses_llvm ? "LLVM" : "NVRTC",
                 1e3 *
                     (report->parse_seconds + report->optimize_seconds + report->generate_seconds),
                 1e3 * report->cache_seconds, 1e3 * report->link_seconds);
    return kp_log(state, KP_LOG_DEBUG, "%skernel `%U`, %s variant: %s; %s",
                  job->build->is_rounding ? "rounding the sums of " : "", kernel->decorated.name,
                  kp_variant_names[job->variant], job->origin, steps);
}

/* A build that already has the image that the job needs: its own, or another device's. */
static const KpBuild *find_image(const KpKernel *kernel, const Job *job)
{
    const KpBuild *build = job->build;
    KpCudaTarget target = build->machine.cuda;
    if (build->variants[job->variant].image.data)
        return build;
    for (const KpBuild *other = kernel->builds; other; other = other->next)
        if (other->program == build->program && other->variants[job->variant].image.data &&
            other->machine.cuda.format == target.format &&
            other->machine.cuda.architecture == target.architecture &&
            kp_same_code(&other->settings, &build->settings, true))
            return other;
    return NULL;
}

static bool make_function(KpState *state, const KpKernel *kernel, Job *job)
{
    const KpBuild *holder = find_image(kernel, job);
    if (holder) {
        job->origin = holder->is_stored ? "compiled ahead of time" : "shared with another device";
        if (!kp_copy_bytes(holder->variants[job->variant].image, &job->made.image))
            return PyErr_NoMemory();
    }
    return run_compiler(state, job, holder ? NULL : make_image) &&
           run_step(state, job, load_function);
}

static bool is_ready(const KpVariantCode *code)
{
    return code->code || code->function;
}

/* Cold, so that a launch which finds its code ready does not pay for this frame. */
__attribute__((cold, noinline)) static bool compile_variant(KpState *state, KpKernel *kernel,
                                                            KpBuild *build, KpVariant variant)
{
    KpVariantCode *code = &build->variants[variant];
    Job job;
    bool done = begin_job(&job, kernel, build, variant);
    if (done && is_ready(code))
        done = run_compiler(state, &job, NULL);
    else if (done)
        done = (build->machine.cpu ? run_compiler(state, &job, load_code)
                                   : make_function(state, kernel, &job)) &&
               (!job.draft || kp_succeeded(PyObject_CallMethod(job.draft, "discard", NULL))) &&
               check_cache(&job) && log_load(state, kernel, &job);
    unsigned listings = code->listed | (done ? job.listings.due : 0);
    if (!is_ready(code) && is_ready(&job.made)) {
        KpVariantCode replaced = *code;
        *code = job.made;
        job.made = replaced;
    }
    code->listed = listings;
    end_job(&job);
    return done;
}

const KpVariantCode *kp_ready_variant(KpState *state, KpKernel *kernel, KpBuild *build,
                                      KpVariant variant)
{
    const KpVariantCode *code = &build->variants[variant];
    bool is_current = is_ready(code) && !kp_due_listings(&kernel->settings, build, variant);
    return is_current || compile_variant(state, kernel, build, variant) ? code : NULL;
}

bool kp_export_variant(KpState *state, KpKernel *kernel, KpBuild *build, KpVariant variant,
                       KpBytes *bytes)
{
    Job job;
    bool done = begin_job(&job, kernel, build, variant);
    job.settings.edit_code = false; /* a file must hold what the source says */
    done = done && run_compiler(state, &job, build->machine.cpu ? make_object : make_image);
    if (done) {
        *bytes = job.made.image;
        job.made.image = (KpBytes){0};
    }
    end_job(&job);
    return done;
}
