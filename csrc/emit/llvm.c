/* Functions and control flow in LLVM IR: regions become blocks, and what they yield becomes phis.
 */
#include "emit/llvm.h"

#include <string.h>

_Static_assert(offsetof(KpWorker, attention) == 0, "the prologue loads it from the worker's start");

static const char *new_label(KpEmitter *e, const char *role)
{
    return kp_format(e->arena, "%s%u", role, e->name_count++);
}

static void start_block(KpEmitter *e, const char *label)
{
    kp_text_printf(&e->body, "%s:\n", label);
    e->block = label;
}

static void branch(KpEmitter *e, const char *condition, const char *first, const char *second,
                   uint16_t flags)
{
    const char *odds = flags & KP_FLAG_LIKELY     ? ", !prof !0"
                       : flags & KP_FLAG_UNLIKELY ? ", !prof !1"
                                                  : "";
    kp_llvm_line(e, "br i1 %s, label %%%s, label %%%s%s", condition, first, second, odds);
}

static void annotate(KpEmitter *e, KpRef ref)
{
    uint16_t label = kp_inst(e->function, ref)->label;
    if (label)
        kp_text_printf(&e->body, "  ; %s is %s\n", e->names[ref],
                       kp_label_text(e->arena, e->c->program, label));
}

/* Debuggers and profilers show the symbols of code that has line tables. */
static const char *function_symbol(KpEmitter *e, uint32_t index)
{
    if (!e->c->options->line_tables || e->c->device)
        return kp_format(e->arena, "function%u", index);
    /* No name of LLVM's or of the runtime's has this form. */
    return kp_quote_path(
        e->c, kp_format(e->arena, "%s#%u", e->c->functions.items[index]->name, index), false);
}

static void emit_region(KpEmitter *e, const KpRegion *region);

static void emit_if(KpEmitter *e, KpRef ref, const KpInst *inst)
{
    const char *blocks[] = {new_label(e, "then"), new_label(e, "else")},
               *end = new_label(e, "endif");
    branch(e, kp_llvm_operand(e, inst->args[0]).name, blocks[0], blocks[1], inst->flags);
    for (int arm = 0; arm < 2; arm++) {
        start_block(e, blocks[arm]);
        emit_region(e, &inst->regions[arm]);
        kp_llvm_line(e, "br label %%%s", end);
        blocks[arm] = e->block;
    }
    start_block(e, end);
    for (uint32_t k = 0; k < inst->result_count; k++) {
        KpOperand first = kp_llvm_operand(e, inst->regions[0].yields.items[k]);
        KpOperand second = kp_llvm_operand(e, inst->regions[1].yields.items[k]);
        e->names[kp_result(ref, k)] = kp_llvm_value(e, "phi %s [%s, %%%s], [%s, %%%s]", first.type,
                                                    first.name, blocks[0], second.name, blocks[1]);
    }
}

/* The phis come before the values that they take from the latch have names, so it copies them. */
static void emit_loop(KpEmitter *e, KpRef ref, const KpInst *inst)
{
    const KpRegion *body = inst->regions;
    const char *before = e->block, *head = new_label(e, "loop"), *end = new_label(e, "endloop");
    kp_llvm_line(e, "br label %%%s", head);
    start_block(e, head);
    for (uint32_t k = 0; k < inst->arg_count; k++) {
        KpOperand start = kp_llvm_operand(e, inst->args[k]);
        const char *next = e->names[kp_result(ref, k)] =
            kp_format(e->arena, "%%%s.next%u", head, k);
        e->names[body->params.items[k]] = kp_llvm_value(e, "phi %s [%s, %%%s], [%s, %%%s.latch]",
                                                        start.type, start.name, before, next, head);
        annotate(e, body->params.items[k]);
    }
    emit_region(e, body);
    kp_llvm_line(e, "br label %%%s.latch", head);
    start_block(e, kp_format(e->arena, "%s.latch", head));
    for (uint32_t k = 0; k < inst->arg_count; k++) {
        KpOperand next = kp_llvm_operand(e, body->yields.items[k]);
        kp_llvm_line(e, "%s = bitcast %s %s to %s", e->names[kp_result(ref, k)], next.type,
                     next.name, next.type);
    }
    branch(e, kp_llvm_operand(e, body->again).name, head, end, 0);
    start_block(e, end);
}

static void emit_poll(KpEmitter *e)
{
    const char *poll = new_label(e, "poll"), *end = new_label(e, "endpoll");
    const char *now = kp_llvm_value(e, "load atomic i32, ptr %%attention monotonic, align 4");
    const char *seen = kp_llvm_value(e, "load i32, ptr %%seen");
    branch(e, kp_llvm_value(e, "icmp ne i32 %s, %s", now, seen), poll, end, KP_FLAG_UNLIKELY);
    start_block(e, poll);
    kp_llvm_call(e, "void", "kp_rt_poll", "cold nounwind", KP_OPERANDS({"ptr", "%worker"}));
    kp_llvm_line(e, "br label %%%s", end);
    start_block(e, end);
}

/* Its size comes back from the check, so that LLVM cannot allocate it first. */
static const char *emit_checked_stack(KpEmitter *e, const KpInst *inst)
{
    const char *bytes = kp_llvm_call(
        e, "i64", "kp_rt_claim_stack", "nounwind",
        KP_OPERANDS({"ptr", "%worker"}, {"i64", kp_format(e->arena, "%u", inst->immediate)}));
    return kp_llvm_value(e, "alloca i8, i64 %s, align 64", bytes);
}

/* Several results, or one, travel as a struct. */
static const char *result_type(KpEmitter *e, const KpFunction *function)
{
    const KpRefs *results = &function->body.yields;
    KpText text = {.arena = e->arena};
    for (uint32_t k = 0; k < results->count; k++)
        kp_text_printf(&text, "%s%s", k ? ", " : "{",
                       kp_llvm_type(e, kp_inst(function, results->items[k])->type));
    kp_text_put(&text, results->count ? "}" : "void");
    return text.chars;
}

/* LLVM 14's NVPTX target crashes on a parameter that is an opaque pointer. */
static bool passes_as_integer(const KpEmitter *e, const char *type)
{
    return e->c->device && strcmp(type, "ptr") == 0;
}

static void emit_call(KpEmitter *e, KpRef ref, const KpInst *inst)
{
    const char *type = result_type(e, e->c->functions.items[inst->immediate]);
    KpOperand *args = KP_NEW(e->arena, KpOperand, inst->arg_count + 1);
    for (uint32_t k = 0; k < inst->arg_count; k++) {
        args[k] = kp_llvm_operand(e, inst->args[k]);
        if (passes_as_integer(e, args[k].type))
            args[k] = (KpOperand){"i64", kp_llvm_value(e, "ptrtoint ptr %s to i64", args[k].name)};
    }
    args[inst->arg_count] = (KpOperand){"ptr", "%worker"};
    const char *results = kp_llvm_call(e, type, function_symbol(e, inst->immediate), NULL, args,
                                       inst->arg_count + !e->c->device);
    for (uint32_t k = 0; k < inst->result_count; k++)
        e->names[kp_result(ref, k)] = kp_llvm_value(e, "extractvalue %s %s, %u", type, results, k);
}

static void emit_region(KpEmitter *e, const KpRegion *region)
{
    uint32_t owner_span = e->span;
    KP_EACH_INST (ref, region) {
        const KpInst *inst = kp_inst(e->function, ref);
        e->span = inst->span;
        if (inst->op == KP_IF)
            emit_if(e, ref, inst);
        else if (inst->op == KP_LOOP)
            emit_loop(e, ref, inst);
        else if (inst->op == KP_CALL)
            emit_call(e, ref, inst);
        else if (inst->op == KP_POLL)
            emit_poll(e);
        else if (inst->op == KP_STACK && inst->flags & KP_FLAG_CHECKED)
            e->names[ref] = emit_checked_stack(e, inst);
        else
            e->names[ref] = kp_is_pure(inst->op) ? kp_llvm_pure(e, inst) : kp_llvm_effect(e, inst);
        annotate(e, ref);
    }
    e->span = owner_span;
}

static void emit_return(KpEmitter *e, const char *type)
{
    const KpRefs *results = &e->function->body.yields;
    const char *all = results->count ? "undef" : "";
    for (uint32_t k = 0; k < results->count; k++) {
        KpOperand value = kp_llvm_operand(e, results->items[k]);
        all =
            kp_llvm_value(e, "insertvalue %s %s, %s %s, %u", type, all, value.type, value.name, k);
    }
    kp_llvm_line(e, "ret %s %s", type, all);
}

static void add_parameter(KpEmitter *e, KpText *list, const char *type, const char *name)
{
    kp_text_put(list, list->length ? ", " : "");
    if (passes_as_integer(e, type)) {
        kp_text_printf(list, "i64 %s.address", name);
        kp_llvm_line(e, "%s = inttoptr i64 %s.address to ptr", name, name);
    } else {
        kp_text_printf(list, "%s %s", type, name);
    }
}

static void emit_function(KpEmitter *e, uint32_t index, KpText *out)
{
    const KpFunction *function = e->function = e->c->functions.items[index];
    const char *type = result_type(e, function);
    KpText parameters = e->prologue = e->body = (KpText){.arena = e->arena};
    e->names = KP_NEW(e->arena, const char *, function->insts.count);
    e->block = "start";
    bool is_kernel = function == kp_kernel(e->c);
    const char *symbol = is_kernel ? KP_ENTRY_SYMBOL : function_symbol(e, index);
    const char *debug = kp_lines_open_function(&e->lines, symbol);
    kp_text_printf(out, "\ndefine %s%s @%s", is_kernel ? "" : "internal ", type, symbol);
    if (is_kernel)
        add_parameter(e, &parameters, kp_llvm_arguments_type(e), "%arguments");
    for (uint32_t k = 0; k < function->body.params.count; k++) {
        KpRef param = function->body.params.items[k];
        e->names[param] = kp_format(e->arena, "%%parameter%u", k);
        add_parameter(e, &parameters, kp_llvm_operand(e, param).type, e->names[param]);
    }
    kp_text_put(&e->prologue, "start:\n");
    if (!e->c->device) {
        add_parameter(e, &parameters, "ptr", "%worker");
        kp_text_printf(&e->prologue,
                       "  %%attention = load ptr, ptr %%worker\n"
                       "  %%seen = getelementptr i8, ptr %%worker, i64 %zu\n",
                       offsetof(KpWorker, seen));
    }
    emit_region(e, &function->body);
    emit_return(e, type);
    kp_text_printf(out, "(%s) noinline nounwind%s {\n%s%s}\n", parameters.chars, debug,
                   e->prologue.chars, e->body.chars);
}

static void annotate_kernel(KpText *module, const KpDeviceOptions *device)
{
    const struct {
        const char *name;
        unsigned value;
    } limits[] = {{"maxntidx", device->max_block_threads},
                  {"minctasm", device->min_blocks},
                  {"maxnreg", device->max_registers}};
    kp_text_put(module,
                "!nvvm.annotations = !{!2}\n!2 = !{ptr @" KP_ENTRY_SYMBOL ", !\"kernel\", i32 1");
    for (size_t k = 0; k < KP_COUNT(limits); k++)
        if (limits[k].value)
            kp_text_printf(module, ", !\"%s\", i32 %u", limits[k].name, limits[k].value);
    kp_text_put(module, "}\n");
}

const char *kp_emit_llvm(const KpCompile *c)
{
    KpEmitter e = {.c = c, .arena = c->arena, .module.arena = c->arena, .lines.c = c};
    KpText functions = {.arena = c->arena};
    for (uint32_t index = 0; index < c->functions.count; index++)
        if (c->functions.items[index])
            emit_function(&e, index, &functions);
    kp_text_printf(&e.module,
                   "%s\n"
                   "!0 = !{!\"branch_weights\", i32 2000, i32 1}\n"
                   "!1 = !{!\"branch_weights\", i32 1, i32 2000}\n",
                   functions.chars);
    if (c->device)
        annotate_kernel(&e.module, c->device);
    kp_lines_finish(&e.lines, &e.module);
    return e.module.chars;
}
