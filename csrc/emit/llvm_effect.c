/* Memory, faults and output in LLVM IR. */
#include "emit/llvm.h"

/* On the CPU an array's elements need not be aligned, unless they are updated atomically. */
static const char *spell_transfer(KpEmitter *e, const KpInst *inst)
{
    bool reads = inst->op == KP_READ, is_masked = inst->arg_count == (reads ? 2U : 3U);
    KpType pointer_type = kp_inst(e->function, inst->args[0])->type;
    KpType type = reads ? inst->type : kp_inst(e->function, inst->args[1])->type;
    KpOperand pointer = kp_llvm_operand(e, inst->args[0]), alignment = {"i32", "1"};
    KpOperand value = reads ? (KpOperand){kp_llvm_type(e, type), "zeroinitializer"}
                            : kp_llvm_operand(e, inst->args[1]);
    if (!is_masked && !kp_is_vector(pointer_type)) {
        const char *volatility = inst->flags & KP_FLAG_ORDERED ? " volatile" : "";
        unsigned bytes = e->c->device ? kp_element_bytes(type) : 1;
        if (reads)
            return kp_llvm_value(e, "load%s %s, ptr %s, align %u", volatility, value.type,
                                 pointer.name, bytes);
        kp_llvm_line(e, "store %s %s, ptr %s, align %u", value.type, value.name, pointer.name,
                     bytes);
        return NULL;
    }
    KpOperand mask = {kp_llvm_lanes_type(e, KP_BOOL, e->c->plan.width),
                      kp_llvm_repeat(e, "i1", "true")};
    if (is_masked)
        mask = kp_llvm_condition(e, inst->args[inst->arg_count - 1]);
    static const char *const verbs[2][2] = {{"store", "load"}, {"scatter", "gather"}};
    const char *intrinsic =
        kp_format(e->arena, "llvm.masked.%s.%s.%s", verbs[kp_is_vector(pointer_type)][reads],
                  kp_llvm_suffix(e, type), kp_llvm_suffix(e, pointer_type));
    if (reads)
        return kp_llvm_call(e, value.type, intrinsic, "",
                            KP_OPERANDS(pointer, alignment, mask, value));
    return kp_llvm_call(e, "void", intrinsic, "", KP_OPERANDS(value, pointer, alignment, mask));
}

static const char *spell_update(KpEmitter *e, const KpInst *inst)
{
    static const char *const verbs[][2] = {
        [KP_ATOMIC_ADD] = {"add", "add"},        [KP_ATOMIC_MIN] = {"min", "umin"},
        [KP_ATOMIC_MAX] = {"max", "umax"},       [KP_ATOMIC_AND] = {"and", "and"},
        [KP_ATOMIC_OR] = {"or", "or"},           [KP_ATOMIC_XOR] = {"xor", "xor"},
        [KP_ATOMIC_EXCHANGE] = {"xchg", "xchg"},
    };
    const char *order = inst->flags & KP_FLAG_ORDERED ? "seq_cst" : "monotonic";
    const char *pointer = kp_llvm_operand(e, inst->args[0]).name;
    KpOperand value = kp_llvm_operand(e, inst->args[inst->arg_count - 1]);
    if (inst->immediate != KP_ATOMIC_COMPARE_EXCHANGE) {
        bool adds_floats = kp_is_float(inst->type) && inst->immediate == KP_ATOMIC_ADD;
        const char *verb = adds_floats ? "fadd" : verbs[inst->immediate][!kp_is_signed(inst->type)];
        return kp_llvm_value(e, "atomicrmw %s ptr %s, %s %s %s", verb, pointer, value.type,
                             value.name, order);
    }
    unsigned bits = 8 * kp_element_bytes(inst->type);
    const char *expected = kp_llvm_value(e, "bitcast %s %s to i%u", value.type,
                                         kp_llvm_operand(e, inst->args[1]).name, bits);
    const char *wanted = kp_llvm_value(e, "bitcast %s %s to i%u", value.type, value.name, bits);
    const char *pair = kp_llvm_value(e, "cmpxchg ptr %s, i%u %s, i%u %s %s %s", pointer, bits,
                                     expected, bits, wanted, order, order);
    return kp_llvm_value(e, "bitcast i%u %s to %s", bits,
                         kp_llvm_value(e, "extractvalue {i%u, i1} %s, 0", bits, pair), value.type);
}

static const char *spell_slot(KpEmitter *e, const KpInst *inst)
{
    KpOperand first = kp_llvm_operand(e, inst->args[0]);
    const char *name = kp_format(e->arena, "%%slot%u", e->name_count++);
    kp_text_printf(&e->prologue, "  %s = alloca %s\n", name, first.type);
    kp_llvm_line(e, "store %s %s, ptr %s", first.type, first.name, name);
    return name;
}

/* As a KpScalar. */
static const char *widen(KpEmitter *e, KpRef ref)
{
    KpType type = kp_inst(e->function, ref)->type;
    KpOperand value = kp_llvm_operand(e, ref);
    if (type == KP_F32)
        value.name = kp_llvm_value(e, "fpext float %s to double", value.name);
    if (kp_is_float(type))
        return kp_llvm_value(e, "bitcast double %s to i64", value.name);
    if (kp_element_bytes(type) == 8)
        return value.name;
    return kp_llvm_value(e, "%s %s %s to i64", kp_is_signed(type) ? "sext" : "zext", value.type,
                         value.name);
}

/* The runtime takes its values in memory. One function for each count puts them there, so that a
 * check adds only a call to the kernel. */
static const char *define_reporter(KpEmitter *e, KpOp op, unsigned count)
{
    const char *name = kp_format(e->arena, "%s%u", kp_ops[op].text, count);
    const char *attributes = op == KP_FAULT ? "cold noreturn nounwind" : "nounwind";
    KpText text = {.arena = e->arena};
    kp_text_printf(&text, "define internal void @%s(ptr %%worker, i32 %%fault, i32 %%span", name);
    for (unsigned k = 0; k < count; k++)
        kp_text_printf(&text, ", i64 %%value%u", k);
    kp_text_printf(&text, ") noinline optnone %s {\n  %%values = alloca [%u x i64]\n", attributes,
                   count + 1);
    for (unsigned k = 0; k < count; k++)
        kp_text_printf(&text,
                       "  %%at%u = getelementptr i64, ptr %%values, i64 %u\n  store i64 %%value%u, "
                       "ptr %%at%u\n",
                       k, k, k, k);
    if (op == KP_PRINT) {
        kp_llvm_declare(e, "declare void @kp_rt_print(ptr, i32, ptr) nounwind");
        kp_text_put(&text, "  call void @kp_rt_print(ptr %worker, i32 %span, ptr %values)\n");
    } else {
        kp_llvm_declare(e, kp_format(e->arena, "declare void @kp_rt_%s(ptr, i32, i32, ptr, i32) %s",
                                     kp_ops[op].text, attributes));
        kp_text_printf(&text,
                       "  call void @kp_rt_%s(ptr %%worker, i32 %%fault, i32 %%span, "
                       "ptr %%values, i32 %u)\n",
                       kp_ops[op].text, count);
    }
    kp_text_put(&text, op == KP_FAULT ? "  unreachable\n}" : "  ret void\n}");
    kp_llvm_declare(e, text.chars);
    return name;
}

static const char *spell_report(KpEmitter *e, const KpInst *inst)
{
    enum { FIXED = 3 };
    uint32_t first = inst->op == KP_FAULT, count = inst->arg_count - first;
    KpOperand *args = KP_NEW(e->arena, KpOperand, FIXED + count);
    args[0] = (KpOperand){"ptr", "%worker"};
    args[1] = (KpOperand){"i32", kp_format(e->arena, "%u", inst->immediate)};
    args[2] = first ? kp_llvm_operand(e, inst->args[0])
                    : (KpOperand){"i32", kp_format(e->arena, "%u", inst->span)};
    for (uint32_t k = 0; k < count; k++)
        args[FIXED + k] = (KpOperand){"i64", widen(e, inst->args[first + k])};
    return kp_llvm_call(e, "void", define_reporter(e, inst->op, count), NULL, args, FIXED + count);
}

const char *kp_llvm_effect(KpEmitter *e, const KpInst *inst)
{
    switch (inst->op) {
    case KP_READ:
    case KP_WRITE:
        return spell_transfer(e, inst);
    case KP_UPDATE:
        return spell_update(e, inst);
    case KP_PREFETCH: /* data, for reading, into every cache */
        return kp_llvm_call(e, "void", "llvm.prefetch.p0", "",
                            KP_OPERANDS(kp_llvm_operand(e, inst->args[0]), {"i32", "0"},
                                        {"i32", "3"}, {"i32", "1"}));
    case KP_WARP_DOWN:
        return kp_llvm_call(
            e, "i32", "llvm.nvvm.shfl.sync.down.i32", "",
            KP_OPERANDS(kp_llvm_operand(e, inst->args[0]), kp_llvm_operand(e, inst->args[1]),
                        {"i32", kp_format(e->arena, "%u", inst->immediate)}, {"i32", "31"}));
    case KP_FENCE:
        return kp_llvm_call(e, "void", "llvm.nvvm.membar.gl", "", NULL, 0);
    case KP_EXIT:
        kp_llvm_line(e, "call void asm sideeffect \"exit;\", \"\"() noreturn");
        return NULL;
    case KP_SLOT:
        return spell_slot(e, inst);
    case KP_STACK:
        return kp_llvm_allocate(e, inst->immediate);
    case KP_READ_QUADS:
    case KP_WRITE_QUAD:
        return kp_llvm_quads(e, inst);
    case KP_FAULT:
    case KP_WARN:
    case KP_PRINT:
        return spell_report(e, inst);
    default:
        kp_fail(e->arena, KP_ERROR_INTERNAL, NULL, "`%s` reached the emitter",
                kp_ops[inst->op].text);
    }
}
