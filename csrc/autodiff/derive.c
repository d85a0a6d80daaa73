/* The steps of each kind of derivative, from one program to another. */
#include "autodiff/autodiff.h"
#include "autodiff/gradient.h"
#include "base/stack.h"
#include "passes/effects.h"

#include <stdlib.h>

typedef struct Job {
    KpCompile c;
    KpDeriver d;
    KpDerived *derived;
    KpProgram *program;
    bool waits;
} Job;

static const KpPosition *position_of(const KpStudy *s, KpRef ref)
{
    static const KpPosition nowhere;
    const KpPosition *position =
        kp_program_position(s->d->program, kp_inst(s->function, ref)->span);
    return position ? position : &nowhere;
}

static void describe_needs(const KpNeeds *n, uint32_t parameter_count, KpDerived *derived)
{
    const KpStudy *s = n->study;
    for (uint32_t k = 0; k < parameter_count; k++) {
        const KpFamily *family = kp_family(s, s->function->body.params.items[k]);
        KpDerivedUse *use = &derived->uses[k];
        use->needs_before = n->reads_before[family - s->families];
        use->needs_after = n->reads_after[family - s->families];
        if (use->needs_before && family->memory->first_writer)
            use->overwritten_at = position_of(s, family->memory->first_writer);
    }
    derived->fixed_words = n->fixed_words;
    derived->has_chain = n->has_chain;
    derived->logged_at = n->first_logged ? position_of(s, n->first_logged) : NULL;
    for (KpRef ref = 1; ref < s->function->insts.count; ref++)
        derived->writes_held_arrays |=
            s->families[ref].is_foreign && s->families[ref].uses & ~KP_USE_LOAD;
}

static void remark_on_needs(const KpNeeds *n)
{
    const KpStudy *s = n->study;
    KpRemarks *remarks = s->d->derivation->remarks;
    for (uint32_t at = 1; remarks && at < s->order.count; at++) {
        KpRef ref = s->order.items[at];
        const KpInst *inst = kp_inst(s->function, ref);
        KpRefs logged = n->logged[ref] ? kp_logged_values(n, ref) : (KpRefs){0};
        for (uint32_t k = 0; k < logged.count; k++)
            kp_remark(remarks, inst->span, "adjoint", "logged",
                      kp_element_bytes(kp_inst(s->function, logged.items[k])->type));
        if (n->logged[ref])
            continue;
        if (n->needed[ref] && inst->op == KP_LOAD)
            kp_remark(remarks, inst->span, "adjoint", "reloaded", 0);
        else if (n->needed[ref] && kp_is_float(inst->type) && kp_ops[inst->op].cost)
            kp_remark(remarks, inst->span, "adjoint", "recomputed", 0);
    }
}

static const KpFunction *build_adjoint(const KpNeeds *needs)
{
    const KpStudy *s = needs->study;
    const KpRefs *params = &s->function->body.params;
    KpBuilder b;
    kp_builder_start(&b, s->d->arena, s->d->program, s->function->name);
    for (uint32_t k = 0; k < params->count; k++)
        kp_param(&b, kp_inst(s->function, params->items[k])->type);
    KpLog log = kp_log_open(&b, needs);
    kp_reverse(&b, needs, &log, b.root->region.params.items, NULL, NULL);
    return kp_builder_finish(&b, NULL, 0);
}

static const KpFunction *build(Job *job, const KpFunction *kernel)
{
    KpDeriver *d = &job->d;
    const KpDerivation *wanted = d->derivation;
    bool is_reverse = wanted->kind == KP_DERIVE_ADJOINT || wanted->kind == KP_DERIVE_RECORDING;
    kernel = kp_flatten_calls(d, kernel, is_reverse);
    if (is_reverse) {
        KpNeeds needs = kp_plan_reverse(d, kernel, wanted->varies, job->derived->uses);
        describe_needs(&needs, kernel->body.params.count, job->derived);
        remark_on_needs(&needs);
        if (wanted->kind == KP_DERIVE_RECORDING)
            return kp_build_recording(&needs, kernel->body.params.count);
        return needs.works[0] ? build_adjoint(&needs) : NULL;
    }
    KpStudy study = kp_study_parameters(d, kernel, wanted->varies);
    if (wanted->kind == KP_DERIVE_FOOTPRINT)
        return kp_build_footprint(&study, kernel->body.params.items[wanted->parameter]);
    kp_check_derivable(&study, false);
    return kp_add_shadows(&study, true, job->derived->uses).function;
}

/* Copies the result out of the arena in which it was worked out, less what is dead. */
static void keep(void *context)
{
    Job *job = context;
    job->c.arena = &job->program->arena;
    kp_rewrite_all(&job->c, NULL, NULL, NULL);
    job->program->functions = job->c.functions;
}

static void derive(void *context)
{
    Job *job = context;
    KpCompile *c = &job->c;
    KpDerived *derived = job->derived;
    /* As the kernel itself is compiled, so that a replay takes the branches that it took. */
    for (const KpPass *pass = kp_passes; pass->run != kp_pass_drop_rules; pass++)
        pass->run(c);
    job->waits = kp_may_wait(c);
    const KpFunction *function = build(job, kp_kernel(c));
    if (!function)
        return;
    derived->parameter_count = function->body.params.count;
    if (derived->parameter_count > KP_MAX_PARAMETERS)
        kp_fail(c->arena, KP_ERROR_COMPILE, NULL,
                "with their gradients, kernel `%s` has over %d parameters", function->name,
                KP_MAX_PARAMETERS);
    for (unsigned k = 0; k < derived->parameter_count; k++)
        derived->types[k] = kp_inst(function, function->body.params.items[k])->type;
    KP_PUSH(c->arena, c->functions, function);
    kp_verify_functions(c->arena, &c->functions, "derive");
    if (!(job->program = calloc(1, sizeof(KpProgram))))
        kp_fail(c->arena, KP_ERROR_MEMORY, NULL, "out of memory while compiling");
}

bool kp_differentiate(const KpProgram *kernel, const KpOptions *options, bool has_fma,
                      const KpDerivation *derivation, KpDerived *derived, KpError *error)
{
    static const KpDeviceOptions any_device; /* so that block_dim() is left for the device */
    KpArena arena = {0};
    KpTarget target = {.has_fma = has_fma};
    Job job = {.c = {&arena, kernel, options, &target, &any_device, .functions = kernel->functions},
               .derived = derived};
    job.d = (KpDeriver){&arena, kernel, &job.c.functions, derivation,
                        .fuses = has_fma && options->fuse_fp};
    *derived = (KpDerived){0};
    bool succeeded = kp_arena_run_deep(&arena, error, derive, &job) &&
                     (!job.program || kp_arena_run_deep(&job.program->arena, error, keep, &job));
    kp_arena_free(&arena);
    if (!succeeded || !job.program) {
        kp_program_free(job.program);
        return succeeded;
    }
    derived->program = job.program;
    job.program->origin = kp_program_retain(kernel);
    job.program->is_adjoint = derivation->kind == KP_DERIVE_ADJOINT;
    job.program->spans = kernel->spans;
    job.program->rank = kernel->rank;
    job.program->lacks_lanes = kernel->lacks_lanes || job.waits;
    return true;
}

uint32_t kp_add_gradient(KpProgram *program, uint32_t index)
{
    static const KpDerivation by_itself = {.kind = KP_DERIVE_ADJOINT};
    KpArena *arena = &program->arena;
    KpDeriver d = {arena, program, &program->functions, &by_itself, .fuses = false};
    KpFunctions one = {0};
    const KpFunction *flat = kp_flatten_calls(&d, program->functions.items[index], false);
    for (uint32_t k = 0; k <= program->functions.count; k++) {
        const KpFunction *other = k < program->functions.count ? program->functions.items[k] : flat;
        KP_PUSH(arena, one, other == flat || other->role == KP_ROLE_MARKER ? other : NULL);
    }
    KpCompile c = {arena, program, .functions = one};
    kp_pass_lazy_where(&c);
    flat = kp_kernel(&c);

    const KpRefs *params = &flat->body.params;
    KpBuilder b;
    kp_builder_start(&b, arena, program, flat->name);
    bool *vary = KP_NEW(arena, bool, params->count);
    for (uint32_t k = 0; k < params->count; k++)
        vary[k] = kp_is_float(kp_type_of(&b, kp_param(&b, kp_inst(flat, params->items[k])->type)));
    KpAdjoint *gradients = KP_NEW(arena, KpAdjoint, params->count);
    KpAdjoint seed = {kp_float(&b, KP_F64, 1), kp_bool(&b, true), true};
    kp_reverse_function(&d, &b, flat, vary, b.root->region.params.items, &seed, gradients);
    KpRefs results = {0};
    for (uint32_t k = 0; k < params->count; k++) {
        KpType type = kp_inst(flat, params->items[k])->type;
        if (!kp_rank_of(type))
            KP_PUSH(arena, results, kp_adjoint_value(&b, gradients[k], type));
    }
    KP_PUSH(arena, program->functions, kp_builder_finish(&b, results.items, results.count));
    return program->functions.count - 1;
}
