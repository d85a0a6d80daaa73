#include "evaluator/lowering.h"

#include "base/stack.h"
#include "passes/pass.h"

KpLower *kp_start_request(KpProgram *program, const KpRequest *request)
{
    static const KpOptions usual = KP_USUAL_OPTIONS;
    KpArena *arena = &program->arena;
    KpUnit *unit = KP_NEW(arena, KpUnit, 1);
    *unit = (KpUnit){request->host, request->options ? request->options : &usual, program,
                     .is_from_python = true};
    KpLower *l = KP_NEW(arena, KpLower, 1);
    *l = (KpLower){.unit = unit, .arena = arena, .b = KP_NEW(arena, KpBuilder, 1)};
    KP_PUSH(arena, program->spans, (KpPosition){0});
    kp_builder_start(l->b, arena, program, "");
    l->b->separates_faults = true;
    return l;
}

KpArguments kp_arguments_of(const KpRequest *request, const KpValue *values)
{
    return (KpArguments){values + 1, request->keywords ? request->keywords + 1 : NULL, NULL,
                         request->count - 1};
}

KpValue kp_lower_request(KpLower *l, const KpRequest *request, const KpValue *values,
                         KpValue *written)
{
    if (request->kind == KP_REQUEST_OPERATOR)
        return request->count == 1 ? kp_lower_unary(l, request->operation, values[0])
                                   : kp_lower_binary(l, request->operation, values[0], values[1]);
    KpArguments arguments = kp_arguments_of(request, values);
    if (!kp_takes_references(*values))
        return kp_apply(l, *values, &arguments);

    /* Each argument is a variable, so that a reference to it can be passed. */
    KpLocation *locations = KP_NEW(l->arena, KpLocation, request->count);
    l->variables = KP_NEW(l->arena, KpValue, request->count);
    l->assigned_types = KP_NEW(l->arena, KpType, request->count);
    for (uint32_t k = 0; k < request->count; k++) {
        KP_PUSH(l->arena, l->names, "");
        l->variables[k] = values[k];
        locations[k] =
            (KpLocation){.value = values[k], .variable = kp_type_of_value(values[k]) ? k : 0};
    }
    arguments.locations = locations + 1;
    KpValue result = kp_apply(l, *values, &arguments);
    for (uint32_t k = 1; written && k < request->count; k++)
        if (values[k].kind == KP_VALUE_COMPOUND
                ? l->variables[k].items != values[k].items || kp_holds_large(values[k])
                : l->variables[k].ref != values[k].ref)
            written[k] = l->variables[k];
    return result;
}

static void run_passes(void *compile)
{
    kp_pass_inline(compile);
    kp_pass_lazy_where(compile);
}

KpMachine *kp_finish_request(KpLower *l, const KpRef *results, uint32_t count)
{
    KpProgram *program = l->unit->program;
    KP_PUSH(l->arena, program->functions, kp_builder_finish(l->b, results, count));
    KpCompile c = {l->arena, program, l->unit->options, .functions = program->functions};
    if (!kp_arena_run_deep(l->arena, l->arena->error, run_passes, &c))
        kp_unwind(l->arena);
    return kp_new_machine(program, c.functions);
}
