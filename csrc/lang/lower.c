/* Lowers whole functions, and keeps track of where in the source lowering is. */
#include "lang/lower.h"

#include <stdlib.h>
#include <string.h>

/* Keeps the C stack under a megabyte, however syntax and calls combine. */
enum { MAX_DEPTH = 1000 };

static const char *own_text(KpLower *l, const char *text)
{
    return text ? kp_copy_text(l->arena, text, strlen(text)) : NULL;
}

void kp_at(KpLower *l, const KpNode *node)
{
    if (l->node == node)
        return;
    const KpDefinition *definition = l->definition;
    uint32_t row = node->line - definition->first_line;
    KpPosition position = {.path = l->path, .function = l->b->function->name, .line = node->line};
    if (row < definition->line_count) {
        if (!l->lines[row])
            l->lines[row] = own_text(l, definition->lines[row]);
        position.line_text = l->lines[row];
        position.column = node->column;
        position.end_column =
            node->end_line == node->line ? node->end_column : (uint32_t)strlen(l->lines[row]);
    }
    l->node = node;
    l->b->span = l->unit->program->spans.count;
    KP_PUSH(l->arena, l->unit->program->spans, position);
}

void kp_build_noted(KpLower *l, KpInst inst, const char *note)
{
    KpProgram *program = l->unit->program;
    const KpPosition *here = kp_program_position(program, l->b->span);
    KpPosition position = here ? *here : (KpPosition){0};
    position.note = own_text(l, note);
    l->b->span = program->spans.count;
    KP_PUSH(l->arena, program->spans, position);
    kp_build(l->b, inst);
}

void kp_refuse(KpLower *l, KpErrorKind kind, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    kp_error_set_va(l->arena->error, kind, kp_program_position(l->unit->program, l->b->span),
                    format, arguments);
    va_end(arguments);
    kp_unwind(l->arena);
}

void kp_host_failed(KpLower *l)
{
    const KpError *error = l->arena->error;
    if (error->position.path)
        kp_unwind(l->arena);
    kp_refuse(l, error->kind, "%s", error->message ? error->message : "");
}

void kp_enter(KpLower *l, const KpNode *node)
{
    kp_at(l, node);
    if (++l->unit->depth > MAX_DEPTH)
        kp_refuse(l, KP_ERROR_COMPILE, "expressions, blocks and calls nest more than %d deep here",
                  MAX_DEPTH);
}

uint32_t kp_find_variable(const KpLower *l, const char *name)
{
    for (uint32_t k = KP_FIRST_NAMED_VARIABLE; k < l->names.count; k++)
        if (strcmp(l->names.items[k], name) == 0)
            return k;
    return 0;
}

static void each_target(KpLower *l, const KpNode *target,
                        void (*visit)(KpLower *l, const char *name, void *context), void *context)
{
    if (target->kind == KP_NODE_NAME)
        visit(l, target->text, context);
    for (uint32_t k = 0; target->kind == KP_NODE_TUPLE && k < target->items.count; k++)
        each_target(l, &target->items.at[k], visit, context);
}

void kp_each_assigned(KpLower *l, KpNodes statements,
                      void (*visit)(KpLower *l, const char *name, void *context), void *context)
{
    for (const KpNode *node = statements.at; node < statements.at + statements.count; node++) {
        if (node->target)
            each_target(l, node->target, visit, context);
        for (uint32_t k = 0; node->kind == KP_NODE_ASSIGN && k < node->items.count; k++)
            each_target(l, &node->items.at[k], visit, context);
        kp_each_assigned(l, node->body, visit, context);
        kp_each_assigned(l, node->otherwise, visit, context);
    }
}

static void declare(KpLower *l, const char *name, void *context)
{
    (void)context;
    if (!kp_find_variable(l, name))
        KP_PUSH(l->arena, l->names, name);
}

static void declare_variables(KpLower *l)
{
    const KpDefinition *definition = l->definition;
    if (definition->parameter_count > KP_MAX_PARAMETERS)
        kp_refuse(l, KP_ERROR_COMPILE, "a function may have at most %d parameters",
                  KP_MAX_PARAMETERS);
    while (l->names.count < KP_FIRST_NAMED_VARIABLE)
        KP_PUSH(l->arena, l->names, "");
    for (uint32_t k = 0; k < definition->parameter_count; k++)
        declare(l, definition->parameters[k].name, NULL);
    kp_each_assigned(l, definition->body, declare, NULL);

    l->variables = KP_NEW(l->arena, KpValue, l->names.count);
    l->assigned_types = KP_NEW(l->arena, KpType, l->names.count);
    kp_set_flags(l, KP_VARIABLE_RETURNED, kp_bool(l->b, false));
    for (uint32_t k = 0; k < definition->parameter_count; k++)
        l->variables[KP_FIRST_NAMED_VARIABLE + k] =
            kp_runtime(l, kp_param(l->b, definition->parameters[k].type));
}

static KpRefs lower_results(KpLower *l)
{
    KpRefs results = {0};
    kp_at(l, &l->definition->header);
    if (l->result.kind == KP_VALUE_UNBOUND || l->result.kind == KP_VALUE_NONE) {
        l->result.kind = KP_VALUE_NONE;
        return results;
    }
    if (l->variables[KP_VARIABLE_RESULT].kind == KP_VALUE_UNBOUND)
        kp_refuse(l, KP_ERROR_COMPILE, "`%s` is declared to return %s, but returns nothing",
                  l->definition->name, kp_describe(l, l->result));
    kp_build(l->b, (KpInst){.op = KP_CHECK,
                            .immediate = KP_FAULT_NO_RETURN,
                            KP_ARGS(l->variables[KP_VARIABLE_RETURNED].ref)});
    kp_flatten(l, l->variables[KP_VARIABLE_RESULT], &results);
    return results;
}

static void lower_definition(KpUnit *unit, KpLowered *lowered, bool is_kernel)
{
    const KpDefinition *definition = lowered->definition;
    KpProgram *program = unit->program;
    KpBuilder b;
    KpLower l = {.unit = unit, .arena = &program->arena, .b = &b, .definition = definition};
    l.is_kernel = is_kernel;
    l.path = own_text(&l, definition->path);
    l.lines = KP_NEW(l.arena, const char *, definition->line_count);
    kp_builder_start(&b, l.arena, program, own_text(&l, definition->name));
    b.separates_faults = true;
    kp_at(&l, &definition->header);
    declare_variables(&l);
    if (definition->result)
        l.result = kp_form_of(&l, *definition->result);
    if (is_kernel && definition->result && l.result.kind != KP_VALUE_NONE)
        kp_refuse(&l, KP_ERROR_COMPILE_TYPE, "a kernel returns nothing; store results in an array");

    kp_lower_block(&l, definition->body);
    KpRefs results = lower_results(&l);
    lowered->is_finished = true;
    lowered->index = program->functions.count;
    lowered->result = l.result;
    KP_PUSH(l.arena, program->functions, kp_builder_finish(&b, results.items, results.count));
}

const KpLowered *kp_lower_function(KpLower *caller, const KpDefinition *definition)
{
    KpUnit *unit = caller->unit;
    for (uint32_t k = 0; k < unit->lowered.count; k++) {
        const KpLowered *known = unit->lowered.items[k];
        if (known->definition == definition && !known->is_finished)
            kp_refuse(caller, KP_ERROR_COMPILE,
                      "`%s` calls itself, and kernels have no recursion; use a loop",
                      definition->name);
        if (known->definition == definition)
            return known;
    }
    KpLowered *lowered = KP_NEW(caller->arena, KpLowered, 1);
    lowered->definition = definition;
    KP_PUSH(caller->arena, unit->lowered, lowered);
    lower_definition(unit, lowered, false);
    return lowered;
}

typedef struct Job {
    KpUnit unit;
    KpLowered kernel;
} Job;

static void lower_kernel(void *context)
{
    Job *job = context;
    KpProgram *program = job->unit.program;
    KP_PUSH(&program->arena, program->spans, (KpPosition){0});
    lower_definition(&job->unit, &job->kernel, true);
}

KpProgram *kp_lower_kernel(KpHost *host, const KpDefinition *kernel, const KpOptions *options,
                           KpError *error)
{
    KpProgram *program = calloc(1, sizeof(KpProgram));
    Job job = {{.host = host, .options = options, .program = program}, {.definition = kernel}};
    if (!program)
        kp_error_set(error, KP_ERROR_MEMORY, NULL, "out of memory while compiling");
    else if (kp_arena_run(&program->arena, error, lower_kernel, &job))
        return program;
    kp_program_free(program);
    return NULL;
}
