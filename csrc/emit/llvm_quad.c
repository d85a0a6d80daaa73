/* Quads in LLVM IR: short vectors that move to and from memory, and shuffles within them. */
#include "emit/llvm.h"

#include <assert.h>

/* `lanes` lanes, of which the first `count` run from `start` and the rest are undefined. */
static KpOperand take(KpEmitter *e, KpType type, KpOperand first, const char *second,
                      unsigned start, unsigned count, unsigned lanes)
{
    KpText list = {.arena = e->arena};
    for (unsigned k = 0; k < lanes; k++)
        kp_text_printf(&list, k < count ? "%si32 %u" : "%si32 undef", k ? ", " : "", start + k);
    return (KpOperand){kp_llvm_lanes_type(e, type, lanes),
                       kp_llvm_value(e, "shufflevector %s %s, %s %s, <%u x i32> <%s>", first.type,
                                     first.name, first.type, second, lanes, list.chars)};
}

static KpOperand read_quads(KpEmitter *e, const KpInst *inst, const KpRef *pointers, unsigned count)
{
    if (count > 1) {
        KpOperand low = read_quads(e, inst, pointers, count / 2);
        KpOperand high = read_quads(e, inst, pointers + count / 2, count / 2);
        return take(e, inst->type, low, high.name, 0, 4 * count, 4 * count);
    }
    KpOperand quad = {kp_llvm_lanes_type(e, inst->type, inst->immediate), NULL};
    quad.name =
        kp_llvm_value(e, "load %s, ptr %s, align 1", quad.type, kp_llvm_operand(e, *pointers).name);
    return inst->immediate == 4 ? quad : take(e, inst->type, quad, "undef", 0, inst->immediate, 4);
}

static void write_quad(KpEmitter *e, const KpInst *inst)
{
    unsigned start = 4 * (unsigned)kp_inst(e->function, inst->args[2])->constant.u;
    KpOperand quad =
        take(e, kp_inst(e->function, inst->args[1])->type, kp_llvm_operand(e, inst->args[1]),
             "undef", start, inst->immediate, inst->immediate);
    kp_llvm_line(e, "store %s %s, ptr %s, align 1", quad.type, quad.name,
                 kp_llvm_operand(e, inst->args[0]).name);
}

static const char *mix_quads(KpEmitter *e, const KpInst *inst)
{
    unsigned width = e->c->plan.width;
    KpText list = {.arena = e->arena};
    for (unsigned k = 0; k < width; k++) {
        unsigned digit = inst->immediate >> 4 * (3 - k % 4) & 7;
        kp_text_printf(&list, "%si32 %u", k ? ", " : "", digit / 4 * width + k / 4 * 4 + digit % 4);
    }
    KpOperand first = kp_llvm_operand(e, inst->args[0]);
    return kp_llvm_value(e, "shufflevector %s %s, %s %s, <%u x i32> <%s>", first.type, first.name,
                         first.type, kp_llvm_operand(e, inst->args[1]).name, width, list.chars);
}

/* A DEAL or a WEAVE. A shuffle has two operands, so each takes a pair of the vectors. */
static const char *interleave(KpEmitter *e, const KpInst *inst)
{
    unsigned width = e->c->plan.width, count = inst->arg_count;
    assert(count >= 2 && count <= 4);
    KpOperand pairs[2] = {{0}, {.name = "undef"}};
    for (unsigned k = 0; k < count; k += 2)
        pairs[k / 2] = take(e, inst->type, kp_llvm_operand(e, inst->args[k]),
                            k + 1 < count ? kp_llvm_operand(e, inst->args[k + 1]).name : "undef", 0,
                            2 * width, 2 * width);
    KpText list = {.arena = e->arena};
    for (unsigned k = 0; k < width; k++) {
        unsigned place = inst->immediate * width + k;
        kp_text_printf(&list, "%si32 %u", k ? ", " : "",
                       inst->op == KP_DEAL ? inst->immediate + k * count
                                           : place % count * width + place / count);
    }
    return kp_llvm_value(e, "shufflevector %s %s, %s %s, <%u x i32> <%s>", pairs[0].type,
                         pairs[0].name, pairs[0].type, pairs[1].name, width, list.chars);
}

const char *kp_llvm_quads(KpEmitter *e, const KpInst *inst)
{
    if (inst->op == KP_DEAL || inst->op == KP_WEAVE)
        return interleave(e, inst);
    if (inst->op == KP_MIX_QUADS)
        return mix_quads(e, inst);
    if (inst->op == KP_READ_QUADS)
        return read_quads(e, inst, inst->args, inst->arg_count).name;
    write_quad(e, inst);
    return NULL;
}
