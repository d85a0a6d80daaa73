/* Lowers whole functions, and keeps track of where in the source lowering is. */
#include "base/stack.h"
#include "lang/tensor.h"

#include <stdlib.h>
#include <string.h>

/* A generic function may call itself for other types, but must come to an end. */
enum { MAX_OPEN_SIGNATURES = 16 };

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

KpRef kp_build_noted(KpLower *l, KpInst inst, const char *note)
{
    KpProgram *program = l->unit->program;
    const KpPosition *here = kp_program_position(program, l->b->span);
    KpPosition position = here ? *here : (KpPosition){0};
    position.note = own_text(l, note);
    l->b->span = program->spans.count;
    KP_PUSH(l->arena, program->spans, position);
    return kp_build(l->b, inst);
}

void kp_refuse(KpLower *l, KpErrorKind kind, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    kp_error_set_va(l->arena->error, kind, kp_program_position(l->unit->program, l->b->span),
                    format, arguments);
    va_end(arguments);
    /* The mistake is in the call of a built-in, not in the line of it that came upon it. */
    if (l->definition && l->definition->is_library && l->unit->library_call.name)
        kp_fail(l->arena, kind, kp_program_position(l->unit->program, l->unit->library_call.span),
                "`%s` cannot take these arguments: %s", l->unit->library_call.name,
                own_text(l, l->arena->error->message));
    kp_unwind(l->arena);
}

void kp_host_failed(KpLower *l)
{
    const KpError *error = l->arena->error;
    if (error->position.path)
        kp_unwind(l->arena);
    kp_refuse(l, error->kind, "%s", error->message ? error->message : "");
}

void kp_check_stack(KpLower *l)
{
    if (!kp_has_stack(kp_program_position(l->unit->program, l->b->span), l->arena->error))
        kp_unwind(l->arena);
}

void kp_enter(KpLower *l, const KpNode *node)
{
    kp_at(l, node);
    kp_check_stack(l);
    if (++l->unit->entered > KP_MAX_EXPRESSIONS)
        kp_refuse(l, KP_ERROR_COMPILE,
                  "the code grows past %d expressions here; use a loop that is not unrolled",
                  KP_MAX_EXPRESSIONS);
    if (++l->unit->depth > KP_MAX_LOWERING_DEPTH)
        kp_refuse(l, KP_ERROR_COMPILE, "expressions, blocks and calls nest more than %d deep here",
                  KP_MAX_LOWERING_DEPTH);
}

static void declare(KpLower *l, const char *name, void *context)
{
    (void)context;
    if (!kp_find_variable(l, name))
        kp_add_variable(l, name);
}

static void declare_variables(KpLower *l, const KpLowered *lowered)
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
    kp_declare_query_variables(l);
    if (lowered->ruled && lowered->rule == KP_RULE_GRADIENT)
        kp_declare_adjoints(l, lowered->ruled->definition->parameter_count);

    l->variables = KP_NEW(l->arena, KpValue, l->names.count);
    l->assigned_types = KP_NEW(l->arena, KpType, l->names.count);
    kp_set_flags(l, KP_VARIABLE_RETURNED, kp_bool(l->b, false));
}

bool kp_is_reference(const KpLower *l, uint32_t variable)
{
    uint32_t parameter = variable - KP_FIRST_NAMED_VARIABLE;
    return l->bindings && parameter < l->definition->parameter_count &&
           l->definition->parameters[parameter].is_reference;
}

typedef struct Part {
    KpRef parameter;
    KpType type;
    uint32_t offset;
} Part;

static KpRef read_component(KpLower *l, KpRef row, KpRef column, const void *context)
{
    const Part *part = context;
    KpRef args[] = {part->parameter, kp_flat_index(l, part->type, row, column)};
    KpInst inst = {.op = KP_PART, .type = kp_component_of(part->type), .offset = part->offset};
    KpScalar index;
    bool is_known = kp_constant_of(l->b, args[1], &index);
    inst.offset += is_known ? (uint32_t)index.u * kp_element_bytes(inst.type) : 0;
    inst.args = args;
    inst.arg_count = 2 - is_known;
    return kp_build(l->b, inst);
}

/* A kernel's parameter is one in the IR for each leaf, as in kp_each_leaf. */
static KpValue read_parameter(KpLower *l, Part part)
{
    bool is_leaf = !kp_is_compound(part.type) || !kp_holds_arrays(part.type);
    if (is_leaf && !part.parameter) {
        part = (Part){kp_param(l->b, part.type), part.type, 0};
        if (!kp_is_compound(part.type))
            return kp_runtime(l, part.parameter);
    }
    if (kp_kind_of(part.type) < KP_KIND_STRUCT)
        return kp_tabulate(l, part.type, read_component, &part);
    const KpCompound *compound = kp_compound(part.type);
    KpValue *members = KP_NEW(l->arena, KpValue, compound->count);
    for (uint32_t k = 0; k < compound->count; k++)
        members[k] = read_parameter(l, (Part){part.parameter, compound->members[k].type,
                                              part.offset + compound->members[k].offset});
    return compound->kind == KP_KIND_TUPLE ? kp_tuple(members, compound->count)
                                           : kp_compound_value(part.type, members, compound->count);
}

/* In memory, `value` is the array. */
void kp_flatten_binding(KpLower *l, const KpBinding *binding, KpRefs *refs)
{
    kp_flatten(l, binding->value, refs);
    for (uint32_t k = 1; k < binding->element.count; k++)
        KP_PUSH(l->arena, *refs, kp_cast(l->b, KP_I64, binding->element.args[k]));
    for (int axis = 0; binding->window.type && axis < 2; axis++)
        KP_PUSH(l->arena, *refs, binding->window.start[axis]);
}

static KpValue new_parameter(KpLower *l, KpValue leaf)
{
    return kp_runtime(l, kp_param(l->b, leaf.type));
}

/* Indices come as int64, so that their types need not be part of a signature. */
static KpBinding receive(KpLower *l, KpBinding binding)
{
    binding.value = kp_map_leaves(l, binding.value, new_parameter);
    for (uint32_t k = 0; k < binding.element.count; k++)
        binding.element.args[k] = k ? kp_param(l->b, KP_I64) : binding.value.ref;
    for (int axis = 0; binding.window.type && axis < 2; axis++)
        binding.window.start[axis] = kp_param(l->b, KP_I32);
    return binding;
}

static void own_parameter(KpLower *l, const char *name, void *is_owned)
{
    uint32_t variable = kp_find_variable(l, name);
    if (!((bool *)is_owned)[variable] && !kp_is_reference(l, variable))
        l->variables[variable] = kp_duplicate(l, l->variables[variable]);
    ((bool *)is_owned)[variable] = true;
}

static void bind_parameters(KpLower *l, const KpBinding *bindings)
{
    const KpDefinition *definition = l->definition;
    KpValue *parameters = l->variables + KP_FIRST_NAMED_VARIABLE;
    bool has_large = false;
    l->bindings = bindings ? KP_NEW(l->arena, KpBinding, definition->parameter_count) : NULL;
    for (uint32_t k = 0; k < definition->parameter_count; k++) {
        if (bindings)
            l->bindings[k] = receive(l, bindings[k]);
        parameters[k] = bindings
                            ? l->bindings[k].value
                            : read_parameter(l, (Part){.type = definition->parameters[k].type});
        has_large |= bindings && kp_holds_large(parameters[k]);
    }
    if (!has_large)
        return;
    /* A large tensor is the caller's until this function needs to change it. */
    bool *is_owned = KP_NEW(l->arena, bool, l->names.count);
    kp_each_assigned(l, definition->body, own_parameter, is_owned);
    kp_each_mutated(l, definition->body, own_parameter, is_owned);
}

static KpRefs lower_results(KpLower *l)
{
    KpRefs results = {0};
    kp_at(l, &l->definition->header);
    if (l->result.kind == KP_VALUE_UNBOUND)
        l->result.kind = KP_VALUE_NONE;
    if (l->result.kind != KP_VALUE_NONE) {
        if (l->variables[KP_VARIABLE_RESULT].kind == KP_VALUE_UNBOUND)
            kp_refuse(l, KP_ERROR_COMPILE, "`%s` is declared to return %s, but returns nothing",
                      l->definition->name, kp_describe(l, l->result));
        kp_build(l->b, (KpInst){.op = KP_CHECK,
                                .immediate = KP_FAULT_NO_RETURN,
                                KP_ARGS(l->variables[KP_VARIABLE_RETURNED].ref)});
        kp_flatten(l, l->variables[KP_VARIABLE_RESULT], &results);
    }
    for (uint32_t k = 0; k < l->definition->parameter_count; k++)
        if (kp_is_reference(l, KP_FIRST_NAMED_VARIABLE + k) && !l->bindings[k].element.count)
            kp_flatten(l, l->variables[KP_FIRST_NAMED_VARIABLE + k], &results);
    return results;
}

static bool is_generic(KpValue annotation)
{
    bool generic = annotation.kind == KP_VALUE_TYPE && kp_is_generic(annotation.type);
    for (uint32_t k = 0; annotation.kind == KP_VALUE_TUPLE && k < annotation.count; k++)
        generic |= is_generic(annotation.items[k]);
    return generic;
}

void kp_lower_definition(KpUnit *unit, KpLowered *lowered)
{
    bool is_kernel = !lowered->bindings && !lowered->ruled;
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
    if (lowered->ruled)
        kp_bind_rule(&l, lowered);
    declare_variables(&l, lowered);
    bind_parameters(&l, lowered->bindings);
    if (l.first_adjoint)
        kp_start_adjoints(&l);
    if (definition->result && !lowered->ruled && (is_kernel || !is_generic(*definition->result)))
        l.result = kp_form_of(&l, *definition->result);
    if (is_kernel && definition->result && l.result.kind != KP_VALUE_NONE)
        kp_refuse(&l, KP_ERROR_COMPILE_TYPE, "a kernel returns nothing; store results in an array");

    kp_lower_block(&l, definition->body);
    KpRefs results = l.first_adjoint ? kp_adjoint_results(&l) : lower_results(&l);
    for (KpRule kind = 0; kind < KP_RULE_COUNT; kind++)
        if (definition->rules[kind])
            b.function->role = KP_ROLE_RULED;
    if (lowered->ruled)
        b.function->role = KP_ROLE_RULE;
    lowered->is_finished = true;
    lowered->index = program->functions.count;
    lowered->result = l.result;
    KP_PUSH(l.arena, program->functions, kp_builder_finish(&b, results.items, results.count));
}

static bool same_binding(const KpBinding *a, const KpBinding *b)
{
    return kp_same_form(a->value, b->value) && a->element.type == b->element.type &&
           a->element.offset == b->element.offset && a->window.type == b->window.type &&
           memcmp(a->window.steps, b->window.steps, sizeof a->window.steps) == 0;
}

/* Each trip of an unrolled loop has spans of its own. */
static bool is_same_place(const KpUnit *unit, uint32_t span, uint32_t other)
{
    const KpPosition *a = &unit->program->spans.items[span],
                     *b = &unit->program->spans.items[other];
    return a->line == b->line && a->column == b->column && a->path && b->path &&
           strcmp(a->path, b->path) == 0;
}

const KpLowered *kp_lower_function(KpLower *caller, const KpDefinition *definition,
                                   const KpBinding *bindings)
{
    KpUnit *unit = caller->unit;
    if (!caller->definition || !caller->definition->is_library) {
        unit->library_call.name = definition->name;
        unit->library_call.span = caller->b->span;
    }
    unsigned open_count = 0;
    for (uint32_t k = 0; k < unit->lowered.count; k++) {
        const KpLowered *known = unit->lowered.items[k];
        bool is_same = known->definition == definition;
        open_count += is_same && !known->is_finished;
        for (uint32_t at = 0; is_same && at < definition->parameter_count; at++)
            is_same = same_binding(&known->bindings[at], &bindings[at]);
        if (is_same && known->is_finished) {
            if (known->blamed && !is_same_place(unit, known->blamed, unit->library_call.span))
                continue;
            unit->library_call.blame_count += known->blamed != 0;
            return known;
        }
        if (is_same || open_count == MAX_OPEN_SIGNATURES)
            kp_refuse(caller, KP_ERROR_COMPILE,
                      "`%s` calls itself, and kernels have no recursion; use a loop",
                      definition->name);
    }
    unsigned blame_count = unit->library_call.blame_count;
    KpLowered *lowered = KP_NEW(caller->arena, KpLowered, 1);
    *lowered = (KpLowered){.definition = definition, .bindings = bindings};
    KP_PUSH(caller->arena, unit->lowered, lowered);
    kp_lower_definition(unit, lowered);
    if (definition->is_library && unit->library_call.blame_count != blame_count)
        lowered->blamed = unit->library_call.span;
    return lowered;
}

typedef struct Job {
    KpUnit unit;
    KpLowered kernel;
    bool has_rules;
} Job;

static void lower_kernel(void *context)
{
    Job *job = context;
    KpProgram *program = job->unit.program;
    KP_PUSH(&program->arena, program->spans, (KpPosition){0});
    program->keeps_duplicates = job->unit.options->keeps_duplicates;
    if (job->unit.options->traces_assignments) {
        /* A trace names the thread, and only a whole lowering tells how many indices it has. */
        KpUnit untraced = job->unit;
        kp_lower_definition(&untraced, &(KpLowered){.definition = job->kernel.definition});
        program->functions.count = program->unrollings.count = 0;
        job->unit.is_traced = true;
    }
    kp_lower_definition(&job->unit, &job->kernel);
    if (!job->has_rules)
        return;
    const KpFunction *kernel = program->functions.items[--program->functions.count];
    kp_lower_rules(&job->unit);
    KP_PUSH(&program->arena, program->functions, kernel);
}

static KpProgram *lower_program(KpHost *host, const KpDefinition *kernel, const KpOptions *options,
                                bool has_rules, KpError *error)
{
    KpProgram *program = calloc(1, sizeof(KpProgram));
    Job job = {
        {.host = host, .options = options, .program = program}, {.definition = kernel}, has_rules};
    if (!program)
        kp_error_set(error, KP_ERROR_MEMORY, NULL, "out of memory while compiling");
    else if (kp_arena_run(&program->arena, error, lower_kernel, &job))
        return program;
    kp_program_free(program);
    return NULL;
}

KpProgram *kp_lower_kernel(KpHost *host, const KpDefinition *kernel, const KpOptions *options,
                           KpError *error)
{
    return lower_program(host, kernel, options, false, error);
}

KpProgram *kp_lower_with_rules(KpHost *host, const KpDefinition *kernel, const KpOptions *options,
                               KpError *error)
{
    return lower_program(host, kernel, options, true, error);
}
