/* Pure ops in LLVM IR. */
#include "emit/llvm.h"

#define PURE_FUNCTION "nounwind readnone willreturn"

/* By op, for signed, unsigned and float operands. A name with a dot is an intrinsic's. */
static const char *const spellings[KP_OP_COUNT][3] = {
    [KP_ADD] = {"add", "add", "fadd"},
    [KP_SUB] = {"sub", "sub", "fsub"},
    [KP_MUL] = {"mul", "mul", "fmul"},
    [KP_DIV] = {"sdiv", "udiv", "fdiv"},
    [KP_REM] = {"srem", "urem", "frem"},
    [KP_AND] = {"and", "and"},
    [KP_OR] = {"or", "or"},
    [KP_XOR] = {"xor", "xor"},
    [KP_SHL] = {"shl", "shl"},
    [KP_SHR] = {"ashr", "lshr"},
    [KP_EQ] = {"icmp eq", "icmp eq", "fcmp oeq"},
    [KP_NE] = {"icmp ne", "icmp ne", "fcmp une"},
    [KP_LT] = {"icmp slt", "icmp ult", "fcmp olt"},
    [KP_LE] = {"icmp sle", "icmp ule", "fcmp ole"},
    [KP_MIN] = {".smin", ".umin", ".minnum"},
    [KP_MAX] = {".smax", ".umax", ".maxnum"},
    [KP_ABS] = {".abs", NULL, ".fabs"},
    [KP_LEADING_ZEROS] = {".ctlz", ".ctlz"},
    [KP_TRAILING_ZEROS] = {".cttz", ".cttz"},
    [KP_FMA] = {[2] = ".fma"},
    [KP_COPYSIGN] = {[2] = ".copysign"},
    [KP_SQRT] = {[2] = ".sqrt"},
    [KP_FLOOR] = {[2] = ".floor"},
    [KP_CEIL] = {[2] = ".ceil"},
    [KP_TRUNC] = {[2] = ".trunc"},
    [KP_RINT] = {[2] = ".rint"},
    [KP_ROUND] = {[2] = ".round"},
};

/* <start, start + step, ...> with each lane's number first XORed with `flip`. */
static const char *lane_list(KpEmitter *e, const char *type, unsigned lanes, unsigned start,
                             unsigned step, unsigned flip)
{
    KpText text = {.arena = e->arena};
    for (unsigned k = 0; k < lanes; k++)
        kp_text_printf(&text, "%s%s %u", k ? ", " : "<", type, start + step * (k ^ flip));
    kp_text_put(&text, ">");
    return text.chars;
}

static const char *shuffle(KpEmitter *e, KpOperand first, const char *second, unsigned lanes,
                           unsigned start, unsigned flip)
{
    return kp_llvm_value(e, "shufflevector %s %s, %s %s, <%u x i32> %s", first.type, first.name,
                         first.type, second, lanes, lane_list(e, "i32", lanes, start, 1, flip));
}

/* Calls libm on `count` lanes from `start`: the vector routine if there is one of that width. */
static const char *call_libm(KpEmitter *e, const KpInst *inst, const char *function,
                             const KpOperand *args, unsigned start, unsigned count)
{
    const KpTarget *target = e->c->target;
    char routine[32];
    KpOperand parts[2];
    const char *type = kp_llvm_lanes_type(e, inst->type, count),
               *lane_type = kp_llvm_lanes_type(e, inst->type, 0);
    if (count == 1) {
        for (uint32_t k = 0; k < inst->arg_count; k++)
            parts[k] = (KpOperand){lane_type, kp_llvm_value(e, "extractelement %s %s, i32 %u",
                                                            args[k].type, args[k].name, start)};
        const char *lane =
            kp_llvm_call(e, lane_type, function, PURE_FUNCTION, parts, inst->arg_count);
        return kp_llvm_value(e, "insertelement %s undef, %s %s, i32 0", type, lane_type, lane);
    }
    if (count * kp_element_bytes(inst->type) <= target->vector_bytes &&
        target->find_vector_math(target, function, inst->arg_count, count, routine)) {
        for (uint32_t k = 0; k < inst->arg_count; k++)
            parts[k] = (KpOperand){type, shuffle(e, args[k], "undef", count, start, 0)};
        return kp_llvm_call(e, type, routine, PURE_FUNCTION, parts, inst->arg_count);
    }
    KpOperand low = {kp_llvm_lanes_type(e, inst->type, count / 2),
                     call_libm(e, inst, function, args, start, count / 2)};
    return shuffle(e, low, call_libm(e, inst, function, args, start + count / 2, count / 2), count,
                   0, 0);
}

static const char *spell_libm(KpEmitter *e, const KpInst *inst, const KpOperand *args)
{
    const char *function =
        kp_format(e->arena, "%s%s%s", e->c->device ? "__nv_" : "", kp_libm_name(inst->op),
                  kp_element_of(inst->type) == KP_F32 ? "f" : "");
    if (kp_is_vector(inst->type))
        return call_libm(e, inst, function, args, 0, e->c->plan.width);
    return kp_llvm_call(e, args->type, function, PURE_FUNCTION, args, inst->arg_count);
}

/* On `count` lanes from `start`. Out of range, x86 gives the lowest int32, where LLVM's own cast
 * would give poison. */
static const char *truncate_on_x86(KpEmitter *e, KpType from, KpOperand value, unsigned start,
                                   unsigned count)
{
    unsigned bytes = count * kp_element_bytes(from);
    if (bytes > e->c->target->vector_bytes) {
        KpOperand low = {kp_llvm_lanes_type(e, KP_I32, count / 2),
                         truncate_on_x86(e, from, value, start, count / 2)};
        return shuffle(e, low, truncate_on_x86(e, from, value, start + count / 2, count / 2), count,
                       0, 0);
    }
    const char *intrinsic = kp_element_of(from) == KP_F64 ? "llvm.x86.avx.cvtt.pd2dq.256"
                            : bytes == 32                 ? "llvm.x86.avx.cvtt.ps2dq.256"
                                                          : "llvm.x86.sse2.cvttps2dq";
    KpOperand part = {kp_llvm_lanes_type(e, from, count),
                      shuffle(e, value, "undef", count, start, 0)};
    return kp_llvm_call(e, kp_llvm_lanes_type(e, KP_I32, count), intrinsic, "", &part, 1);
}

static const char *spell_cast(KpEmitter *e, const KpInst *inst, KpOperand value)
{
    KpType to = inst->type, from = kp_inst(e->function, inst->args[0])->type;
    unsigned to_bytes = kp_element_bytes(to),
             from_bytes = kp_is_bool(from) ? 0 : kp_element_bytes(from);
    const char *verb;
    if (inst->op == KP_BITCAST)
        verb = "bitcast";
    else if (kp_is_float(from) && kp_is_float(to))
        verb = to_bytes > from_bytes ? "fpext" : "fptrunc";
    else if (kp_is_float(from) && !(inst->flags & KP_FLAG_NATIVE))
        return truncate_on_x86(e, from, value, 0, e->c->plan.width);
    else if (kp_is_float(from))
        verb = kp_is_signed(to) ? "fptosi" : "fptoui";
    else if (kp_is_float(to))
        verb = kp_is_signed(from) ? "sitofp" : "uitofp";
    else if (to_bytes == from_bytes)
        return value.name;
    else
        verb = to_bytes < from_bytes ? "trunc" : kp_is_signed(from) ? "sext" : "zext";
    if (kp_is_bool(from))
        value = kp_llvm_condition(e, inst->args[0]);
    return kp_llvm_value(e, "%s %s %s to %s", verb, value.type, value.name, kp_llvm_type(e, to));
}

static const char *spell_arithmetic(KpEmitter *e, const KpInst *inst, KpOperand *args)
{
    KpType type = kp_inst(e->function, inst->args[0])->type;
    const char *verb = spellings[inst->op][kp_is_float(type) ? 2 : !kp_is_signed(type)];
    if (!verb)
        kp_fail(e->arena, KP_ERROR_INTERNAL, NULL, "`%s` reached the emitter",
                kp_ops[inst->op].text);
    if (verb[0] == '.') {
        unsigned count = inst->arg_count;
        if (count == 1 && kp_is_integer(type)) /* every operand has a result */
            args[count++] = (KpOperand){"i1", "false"};
        return kp_llvm_call(e, args->type,
                            kp_format(e->arena, "llvm%s.%s", verb, kp_llvm_suffix(e, type)), "",
                            args, count);
    }
    bool compares = kp_ops[inst->op].operands == KP_OPERANDS_COMPARE;
    for (int k = 0; k < 2 && compares && kp_is_bool(type); k++)
        args[k] = kp_llvm_condition(e, inst->args[k]);
    /* NaNs and infinities keep their meaning, and only we fuse. */
    bool is_relaxed =
        e->c->options->fast_math && kp_is_float(inst->type) && !(inst->flags & KP_FLAG_NATIVE);
    const char *name =
        kp_llvm_value(e, "%s%s %s %s, %s", verb, is_relaxed ? " reassoc nsz arcp afn" : "",
                      args[0].type, args[0].name, args[1].name);
    return compares ? kp_llvm_truth(e, inst->type, name) : name;
}

static const char *spell_splat(KpEmitter *e, KpType type, KpOperand lane)
{
    const char *vector = kp_llvm_type(e, type);
    if (kp_is_bool(type) && !e->c->target->has_mask_registers)
        lane = (KpOperand){"i32", kp_llvm_value(e, "sext i1 %s to i32", lane.name)};
    const char *first =
        kp_llvm_value(e, "insertelement %s undef, %s %s, i32 0", vector, lane.type, lane.name);
    return kp_llvm_value(e, "shufflevector %s %s, %s undef, <%u x i32> zeroinitializer", vector,
                         first, vector, e->c->plan.width);
}

static const char *spell_lane_op(KpEmitter *e, const KpInst *inst, const KpOperand *args)
{
    unsigned width = e->c->plan.width;
    KpOperand vector = kp_llvm_condition(e, inst->args[0]);
    if (inst->op == KP_EXTRACT)
        return kp_llvm_value(e, "extractelement %s %s, i32 %s", vector.type, vector.name,
                             args[1].name);
    if (inst->op == KP_INSERT)
        return kp_llvm_truth(e, inst->type,
                             kp_llvm_value(e, "insertelement %s %s, %s %s, i32 %s", vector.type,
                                           vector.name, args[2].type, args[2].name, args[1].name));
    const char *bits = kp_llvm_value(e, "bitcast %s %s to i%u", vector.type, vector.name, width);
    return width == 64 ? bits : kp_llvm_value(e, "zext i%u %s to i64", width, bits);
}

/* LLVM has no shuffle by variable, but knows this for one. */
static const char *spell_permute(KpEmitter *e, const KpInst *inst, const KpOperand *args)
{
    const char *result = "undef", *type = kp_llvm_lanes_type(e, inst->type, 0);
    for (unsigned lane = 0; lane < e->c->plan.width; lane++) {
        const char *source =
            kp_llvm_value(e, "extractelement %s %s, i32 %u", args[1].type, args[1].name, lane);
        const char *value = kp_llvm_value(
            e, "extractelement %s %s, %s %s", args[0].type, args[0].name,
            kp_llvm_lanes_type(e, kp_inst(e->function, inst->args[1])->type, 0), source);
        result = kp_llvm_value(e, "insertelement %s %s, %s %s, i32 %u", args[0].type, result, type,
                               value, lane);
    }
    return result;
}

/* A mask that spans registers is folded into one first. */
static const char *spell_any(KpEmitter *e, KpOperand mask)
{
    unsigned lanes = e->c->plan.width;
    if (!e->c->target->has_mask_registers) {
        for (; 4 * lanes > e->c->target->vector_bytes; lanes /= 2) {
            const char *low = shuffle(e, mask, "undef", lanes / 2, 0, 0);
            const char *high = shuffle(e, mask, "undef", lanes / 2, lanes / 2, 0);
            mask.type = kp_llvm_lanes_type(e, KP_I32, lanes / 2);
            mask.name = kp_llvm_value(e, "or %s %s, %s", mask.type, low, high);
        }
        mask.name = kp_llvm_value(e, "icmp slt %s %s, zeroinitializer", mask.type, mask.name);
    }
    const char *bits = kp_llvm_value(e, "bitcast <%u x i1> %s to i%u", lanes, mask.name, lanes);
    return kp_llvm_value(e, "icmp ne i%u %s, 0", lanes, bits);
}

static const char *spell_complement(KpEmitter *e, const KpInst *inst, KpOperand value)
{
    KpScalar ones = kp_scalar_narrow(inst->type, (KpScalar){.i = -1});
    return kp_llvm_value(e, "xor %s %s, %s", value.type, value.name,
                         kp_llvm_constant(e, inst->type, ones));
}

static const char *spell_argument(KpEmitter *e, const KpInst *inst)
{
    const char *type = kp_llvm_type(e, inst->type);
    if (!e->c->device || kp_passes_by_pointer(e->c->argument_bytes))
        return kp_llvm_value(
            e, "load %s, ptr %s", type,
            kp_llvm_value(e, "getelementptr i8, ptr %%arguments, i64 %u", inst->immediate));
    const char *word = kp_llvm_value(e, "extractvalue %s %%arguments, %u",
                                     kp_llvm_arguments_type(e), inst->immediate / 8);
    if (inst->type == KP_POINTER) /* global memory has faster loads than a generic address does */
        return kp_llvm_value(e, "addrspacecast ptr addrspace(1) %s to ptr",
                             kp_llvm_value(e, "inttoptr i64 %s to ptr addrspace(1)", word));
    unsigned bits = 8 * kp_element_bytes(inst->type);
    if (inst->immediate % 8)
        word = kp_llvm_value(e, "lshr i64 %s, %u", word, inst->immediate % 8 * 8);
    if (bits < 64)
        word = kp_llvm_value(e, "trunc i64 %s to i%u", word, bits);
    return kp_llvm_value(e, "bitcast i%u %s to %s", bits, word, type);
}

/* A block that comes by value has no address until it is copied. */
static const char *spell_arguments(KpEmitter *e)
{
    if (!e->c->device || kp_passes_by_pointer(e->c->argument_bytes))
        return "%arguments";
    const char *type = kp_llvm_arguments_type(e),
               *copy = kp_llvm_allocate(e, sizeof(KpDeviceHeader) + e->c->argument_bytes);
    kp_llvm_line(e, "store %s %%arguments, ptr %s, align 8", type, copy);
    return copy;
}

/* Always in bytes: with opaque pointers, LLVM 14 takes steps of different types for the same. A
 * count of 32 bits comes from a dense array, whose bytes those hold too. */
static const char *spell_offset(KpEmitter *e, const KpInst *inst, const KpOperand *args)
{
    const char *bytes = args[1].name;
    if (inst->immediate != 1)
        bytes = kp_llvm_value(e, "mul %s %s, %s", args[1].type, bytes,
                              kp_llvm_constant(e, kp_inst(e->function, inst->args[1])->type,
                                               (KpScalar){.u = inst->immediate}));
    return kp_llvm_value(e, "getelementptr i8, %s %s, %s %s", args[0].type, args[0].name,
                         args[1].type, bytes);
}

const char *kp_llvm_pure(KpEmitter *e, const KpInst *inst)
{
    static const char *const coordinates[] = {"tid", "ctaid", "ntid", "nctaid"};
    const char *type = kp_llvm_type(e, inst->type);
    unsigned width = e->c->plan.width;
    KpOperand args[3] = {{"", ""}, {"", ""}, {"", ""}};
    for (uint32_t k = 0; k < inst->arg_count && k < KP_COUNT(args); k++)
        args[k] = kp_llvm_operand(e, inst->args[k]);
    switch (inst->op) {
    case KP_NEG:
        return kp_llvm_value(e,
                             kp_is_float(inst->type) ? "fneg %s %s" : "sub %s zeroinitializer, %s",
                             type, args[0].name);
    case KP_NOT:
        return spell_complement(e, inst, args[0]);
    case KP_SELECT:
        args[0] = kp_llvm_condition(e, inst->args[0]);
        return kp_llvm_value(e, "select %s %s, %s %s, %s %s", args[0].type, args[0].name, type,
                             args[1].name, type, args[2].name);
    case KP_CAST:
    case KP_BITCAST:
        return spell_cast(e, inst, args[0]);
    case KP_ARGUMENT:
        return spell_argument(e, inst);
    case KP_COORDINATE:
        return kp_llvm_call(
            e, type,
            kp_format(e->arena, "llvm.nvvm.read.ptx.sreg.%s.x", coordinates[inst->immediate]), "",
            NULL, 0);
    case KP_ARGUMENTS:
        return spell_arguments(e);
    case KP_ADDRESS:
        return kp_llvm_value(e, "ptrtoint %s %s to %s", args[0].type, args[0].name, type);
    case KP_FOREIGN:
        return kp_llvm_value(e, "inttoptr %s %s to %s", args[0].type, args[0].name, type);
    case KP_OFFSET:
        return spell_offset(e, inst, args);
    case KP_DEAL:
    case KP_WEAVE:
    case KP_MIX_QUADS:
        return kp_llvm_quads(e, inst);
    case KP_SPLAT:
        return spell_splat(e, inst->type, args[0]);
    case KP_LANE_INDEX:
        return lane_list(e, kp_llvm_lanes_type(e, inst->type, 0), width, 0, 1, 0);
    case KP_SWAP_LANES:
        return shuffle(e, args[0], "undef", width, 0, inst->immediate);
    case KP_SLIDE:
        return shuffle(e, args[0], args[1].name, width, inst->immediate, 0);
    case KP_PERMUTE:
        return spell_permute(e, inst, args);
    case KP_ANY:
        return spell_any(e, args[0]);
    case KP_EXTRACT:
    case KP_INSERT:
    case KP_MASK_BITS:
        return spell_lane_op(e, inst, args);
    default:
        /* NVPTX's own frem is not exact. */
        return kp_ops[inst->op].traits & KP_LIBM ||
                       (e->c->device && inst->op == KP_REM && kp_is_float(inst->type))
                   ? spell_libm(e, inst, args)
                   : spell_arithmetic(e, inst, args);
    }
}
