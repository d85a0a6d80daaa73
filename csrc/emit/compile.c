#include "emit/compile.h"

#include "base/stack.h"
#include "emit/cuda.h"
#include "emit/llvm.h"

#include <string.h>

typedef struct Job {
    KpCompile c;
    const KpListener *listener;
    const char *ir_text, *pass_names;
    char *output;
    KpArena outgrown;
} Job;

/* Each pass leaves a copy of the whole program behind. Nothing but the functions is handed on, so
 * once that adds up, they move to a new arena. */
static void run_pass(Job *job, const KpPass *pass)
{
    enum { NEGLIGIBLE_BYTES = 16 << 20 };
    KpCompile *c = &job->c;
    pass->run(c);
    if (c->arena->size_bytes < NEGLIGIBLE_BYTES)
        return;
    job->outgrown = *c->arena;
    *c->arena = (KpArena){.unwind = c->arena->unwind, .error = c->arena->error};
    KpFunctions old = c->functions;
    c->functions = (KpFunctions){0};
    for (uint32_t index = 0; index < old.count; index++)
        KP_PUSH(c->arena, c->functions,
                old.items[index] ? kp_copy_function(c->arena, old.items[index]) : NULL);
    kp_arena_free(&job->outgrown);
}

static const char *print_ir(const KpCompile *c, bool with_positions)
{
    KpText text = {.arena = c->arena};
    kp_print_functions(&text, &c->functions, with_positions ? c->program : NULL);
    return text.chars;
}

/* Verifying costs far less than LLVM does, and bad IR could make that abort the process. */
static void finish_stage(Job *job, const char *name)
{
    const KpListener *listener = job->listener;
    if (listener && listener->after_pass)
        listener->after_pass(listener->context, name,
                             listener->wants_ir ? print_ir(&job->c, listener->wants_positions)
                                                : NULL);
    kp_verify_functions(job->c.arena, &job->c.functions, name);
}

static void set_output(Job *job, const char *text)
{
    job->output = strdup(text);
    if (!job->output)
        kp_fail(job->c.arena, KP_ERROR_MEMORY, NULL, "out of memory while compiling");
}

static void make_plan(void *context)
{
    Job *job = context;
    for (const KpPass *pass = kp_passes; !job->c.plan.width; pass++)
        run_pass(job, pass);
}

static void compile(void *context)
{
    Job *job = context;
    finish_stage(job, "lower");
    for (const KpPass *pass = kp_passes; pass->name; pass++) {
        if (pass->is_for_cuda && !job->c.device)
            continue;
        run_pass(job, pass);
        finish_stage(job, pass->name);
    }
    bool is_cuda_c = job->c.device && !job->c.device->uses_llvm;
    set_output(job, is_cuda_c ? kp_emit_cuda(&job->c) : kp_emit_llvm(&job->c));
}

static void run_named_passes(void *context)
{
    Job *job = context;
    job->c.functions = kp_parse_functions(job->c.arena, job->ir_text);
    finish_stage(job, "parse");
    for (const char *at = job->pass_names; *(at += strspn(at, ", "));) {
        const char *name = kp_copy_text(job->c.arena, at, strcspn(at, ", "));
        const KpPass *pass = kp_passes;
        while (pass->name && strcmp(pass->name, name) != 0)
            pass++;
        if (!pass->name)
            kp_fail(job->c.arena, KP_ERROR_VALUE, NULL, "there is no pass `%s`", name);
        pass->run(&job->c);
        finish_stage(job, name);
        at += strlen(name);
    }
    set_output(job, print_ir(&job->c, false));
}

static bool run(Job *job, void (*stage)(void *), KpError *error)
{
    KpArena arena = {0};
    job->c.arena = &arena;
    job->c.remarks = job->listener ? job->listener->remarks : NULL;
    if (job->c.program)
        job->c.functions = job->c.program->functions;
    bool succeeded = kp_arena_run_deep(&arena, error, stage, job);
    kp_arena_free(&job->outgrown);
    kp_arena_free(&arena);
    job->c.arena = NULL;
    return succeeded;
}

bool kp_plan_cpu(const KpProgram *program, const KpOptions *options, const KpTarget *target,
                 KpPlan *plan, KpError *error)
{
    Job job = {.c = {.program = program, .options = options, .target = target}};
    bool succeeded = run(&job, make_plan, error);
    *plan = job.c.plan;
    return succeeded;
}

char *kp_compile_cpu(const KpProgram *program, const KpOptions *options, const KpTarget *target,
                     KpVariant variant, const KpListener *listener, KpError *error)
{
    Job job = {.c = {.program = program, .options = options, .target = target, .variant = variant},
               .listener = listener};
    run(&job, compile, error);
    return job.output;
}

/* Without `has_rounding`, a float remainder is left to the maths library. */
static const KpTarget cuda_target = {.has_fma = true};

bool kp_plan_cuda(const KpProgram *program, const KpOptions *options, KpPlan *plan, KpError *error)
{
    static const KpDeviceOptions any_device;
    Job job = {
        .c = {
            .program = program, .options = options, .target = &cuda_target, .device = &any_device}};
    bool succeeded = run(&job, make_plan, error);
    *plan = job.c.plan;
    return succeeded;
}

char *kp_compile_cuda(const KpProgram *program, const KpOptions *options,
                      const KpDeviceOptions *device, KpVariant variant, const KpListener *listener,
                      KpError *error)
{
    Job job = {.c = {.program = program,
                     .options = options,
                     .target = &cuda_target,
                     .device = device,
                     .variant = variant},
               .listener = listener};
    if (device->max_registers && device->max_block_threads)
        kp_error_set(error, KP_ERROR_VALUE, NULL,
                     "`cuda_max_registers` and `launch_bounds` both limit a kernel's registers; "
                     "set only one");
    else
        run(&job, compile, error);
    return job.output;
}

char *kp_run_passes(const char *ir_text, const char *passes, const KpOptions *options,
                    const KpTarget *target, KpVariant variant, KpError *error)
{
    Job job = {.c = {.options = options, .target = target, .variant = variant},
               .ir_text = ir_text,
               .pass_names = passes};
    run(&job, run_named_passes, error);
    return job.output;
}
