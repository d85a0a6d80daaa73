/* legalize.c: spell out the ops whose edge cases the hardware leaves undefined, or that it lacks,
 * and those for which LLVM misses a shorter way.
 * In:    IR in lanes.
 * Out:   no FLOOR_DIV; each division, shift and cast to an integer is +native, which means that it
 *        is defined for all the operands that its result is taken for. A cast that x86 has as it is
 *        stays. */
#include "passes/pass.h"

#include <math.h>

static KpRef native(KpBuilder *b, KpOp op, KpRef x, KpRef y)
{
    return kp_build_inferred(b, (KpInst){.op = op, .flags = KP_FLAG_NATIVE, KP_ARGS(x, y)});
}

static KpRef native_cast(KpBuilder *b, KpType scalar, KpRef value)
{
    KpType type = scalar | (kp_type_of(b, value) & KP_TYPE_VECTOR);
    return kp_build(b,
                    (KpInst){.op = KP_CAST, .type = type, .flags = KP_FLAG_NATIVE, KP_ARGS(value)});
}

static KpType truncated_via(KpType to)
{
    return to == KP_U32 || kp_element_bytes(to) == 8 ? KP_I64 : KP_I32;
}

/* See kp_scalar_cast. */
static KpRef truncate_with_test(KpBuilder *b, KpType to, KpRef value)
{
    KpType from = kp_type_of(b, value), via = truncated_via(to);
    KpRef limit = kp_float(b, from, via == KP_I64 ? 0x1p63 : 0x1p31);
    KpRef fits = kp_op(b, KP_LT, kp_op(b, KP_ABS, value), limit);
    KpRef result = kp_cast(b, to,
                           kp_op(b, KP_SELECT, fits, native_cast(b, via, value),
                                 kp_const(b, via, kp_scalar_lowest(via))));
    if (to != KP_U64)
        return result;
    KpRef is_high = kp_op(b, KP_AND, kp_op(b, KP_LE, limit, value),
                          kp_op(b, KP_LT, value, kp_float(b, from, 0x1p64)));
    return kp_op(b, KP_SELECT, is_high, native_cast(b, KP_U64, value), result);
}

/* Before AVX-512, x86 converts only lanes of int32, and gives the lowest when out of range. */
static bool converts_only_words(const KpCompile *c, KpType type)
{
    return kp_is_vector(type) && c->target->is_x86 && !c->target->has_mask_registers &&
           c->plan.width >= 4 && 4 * kp_element_bytes(type) <= c->target->vector_bytes;
}

static KpRef truncate(const KpCompile *c, KpBuilder *b, KpType to, KpRef value)
{
    if (!converts_only_words(c, kp_type_of(b, value)))
        return truncate_with_test(b, to, value);
    KpRef word = kp_cast(b, KP_I32, value), result = kp_cast(b, to, word);
    if (truncated_via(to) == KP_I32)
        return result;
    KpBranch large =
        kp_if_open(b, kp_any(b, kp_op_int(b, KP_EQ, word, INT32_MIN)), KP_FLAG_UNLIKELY);
    return kp_if_end(b, &large, truncate_with_test(b, to, value), result);
}

/* x86's instruction gives its second operand if either is a NaN. That is right for a bound that is
 * a number, and LLVM knows it only for scalars. */
static KpRef bound_by_constant(KpBuilder *b, KpOp op, KpRef x, KpRef y)
{
    KpScalar bound;
    if (kp_built(b, x)->op == KP_CONST && kp_built(b, y)->op != KP_CONST)
        return bound_by_constant(b, op, y, x);
    if (!kp_constant_of(b, y, &bound) || isnan(bound.f))
        return 0;
    return kp_op(b, KP_SELECT, op == KP_MIN ? kp_op(b, KP_LT, x, y) : kp_op(b, KP_LT, y, x), x, y);
}

static bool is_power_of_two(int64_t value)
{
    return value > 0 && !(value & (value - 1));
}

/* A product of 32-bit lanes takes up to ten cycles, and a shift and a sum two. */
static KpRef multiply_by_shift(KpBuilder *b, KpRef x, KpRef y)
{
    KpScalar factor;
    if (!kp_constant_of(b, y, &factor) || factor.i < 3)
        return 0;
    bool adds = is_power_of_two(factor.i - 1);
    int64_t power = adds ? factor.i - 1 : factor.i + 1;
    if (!is_power_of_two(power) || power > INT32_MAX)
        return 0;
    KpRef count = kp_int(b, kp_type_of(b, x), __builtin_ctzll((uint64_t)power));
    return kp_op(b, adds ? KP_ADD : KP_SUB, native(b, KP_SHL, x, count), x);
}

/* The magnitudes of lanes by that of one scalar: Granlund and Montgomery (1994), figure 4.1. */
static KpRef divide_by_multiplier(KpBuilder *b, KpRef x, KpRef divisor)
{
    /* The multiplier is worked out where the divisor is, even if only a cold path needs it. */
    KpScope *here = kp_move_to(b, divisor);
    divisor = kp_cast(b, kp_type_of(b, x), divisor);
    divisor = kp_op_int(b, KP_MAX, kp_cast(b, KP_U32, kp_op(b, KP_ABS, divisor)), 1);
    KpRef zeros = kp_op(b, KP_LEADING_ZEROS, kp_op_int(b, KP_SUB, divisor, 1));
    KpRef bits = kp_op(b, KP_SUB, kp_int(b, KP_U32, 32), zeros), wide = kp_cast(b, KP_U64, divisor);
    KpRef half = kp_int(b, KP_U64, 32);
    KpRef excess =
        kp_op(b, KP_SUB, native(b, KP_SHL, kp_int(b, KP_U64, 1), kp_cast(b, KP_U64, bits)), wide);
    KpRef multiplier =
        kp_op_int(b, KP_ADD, native(b, KP_DIV, native(b, KP_SHL, excess, half), wide), 1);
    multiplier = kp_cast(b, KP_U32, multiplier);
    KpRef first_shift = kp_op_int(b, KP_MIN, bits, 1),
          last_shift = kp_op(b, KP_SUB, bits, first_shift);
    b->scope = here;

    /* Widened as a vector, so that LLVM sees a 32 by 32 bit product. */
    x = kp_cast(b, KP_U32, kp_op(b, KP_ABS, x));
    KpRef product =
        kp_op(b, KP_MUL, kp_cast(b, KP_U64, x), kp_cast(b, KP_U64, kp_splat(b, multiplier)));
    KpRef high = kp_cast(b, KP_U32, native(b, KP_SHR, product, half));
    KpRef sum = kp_op(b, KP_ADD, high, native(b, KP_SHR, kp_op(b, KP_SUB, x, high), first_shift));
    return native(b, KP_SHR, sum, last_shift);
}

/* No CPU divides vectors of integers. */
static KpRef divide_lanes(const KpCompile *c, KpBuilder *b, KpRef x, KpRef y)
{
    KpType type = kp_element_of(kp_type_of(b, x)), word = type == KP_U32 ? KP_U32 : KP_I32;
    const KpInst *divisor = kp_built(b, y);
    if (divisor->op != KP_SPLAT) {
        /* A double holds the quotient of 32-bit numbers closely enough. */
        y = kp_op(b, KP_SELECT, kp_op_int(b, KP_EQ, y, 0), kp_int(b, type, 1), y);
        KpRef exact = native(b, KP_DIV, kp_cast(b, KP_F64, x), kp_cast(b, KP_F64, y));
        return kp_cast(b, type,
                       word == KP_U32 ? native_cast(b, word, exact) : truncate(c, b, word, exact));
    }
    x = kp_cast(b, word, x);
    y = kp_cast(b, word, divisor->args[0]);
    KpRef quotient = kp_cast(b, word, divide_by_multiplier(b, x, divisor->args[0]));
    if (kp_is_signed(type)) {
        KpRef sign = native(b, KP_SHR, kp_op(b, KP_XOR, x, y), kp_int(b, word, 31));
        quotient = kp_op(b, KP_SUB, kp_op(b, KP_XOR, quotient, sign), sign);
    }
    return kp_cast(b, type, quotient);
}

static KpRef quotient_of(const KpCompile *c, KpBuilder *b, KpRef x, KpRef y)
{
    KpType type = kp_type_of(b, x);
    if (kp_is_vector(type) && kp_element_bytes(type) <= 4 && kp_built(b, y)->op != KP_CONST)
        return divide_lanes(c, b, x, y);
    KpRef negates =
        kp_is_nonnegative(b->function, y) ? kp_bool(b, false) : kp_op_int(b, KP_EQ, y, -1);
    KpRef would_trap = kp_op(b, KP_OR, negates, kp_op_int(b, KP_EQ, y, 0));
    KpRef quotient = native(b, KP_DIV, x, kp_op(b, KP_SELECT, would_trap, kp_int(b, type, 1), y));
    return kp_op(b, KP_SELECT, negates, kp_op(b, KP_NEG, x), quotient);
}

static KpRef divide(const KpCompile *c, KpBuilder *b, KpOp op, KpRef x, KpRef y)
{
    KpRef quotient = quotient_of(c, b, x, y);
    KpRef remainder = kp_op(b, KP_SUB, x, kp_op(b, KP_MUL, quotient, y));
    if (op != KP_FLOOR_DIV)
        return op == KP_DIV ? quotient : remainder;
    KpRef rounded_up = kp_op(b, KP_AND, kp_op_int(b, KP_NE, remainder, 0),
                             kp_op_int(b, KP_LT, kp_op(b, KP_XOR, remainder, y), 0));
    return kp_op(b, KP_SUB, quotient, kp_cast(b, kp_type_of(b, x), rounded_up));
}

static bool has_term(const KpBuilder *b, KpRef sum, KpRef term, unsigned depth)
{
    const KpInst *inst = kp_built(b, sum);
    if (inst->op == KP_SPLAT)
        return has_term(b, inst->args[0], term, depth);
    return sum == term || (depth && inst->op == KP_ADD &&
                           (has_term(b, inst->args[0], term, depth - 1) ||
                            has_term(b, inst->args[1], term, depth - 1)));
}

/* `(i + n) % n` is how an index is wrapped, and then two subtractions nearly always do. */
static KpRef integer_remainder(const KpCompile *c, KpBuilder *b, KpRef x, KpRef y)
{
    KpRef period = kp_built(b, y)->op == KP_SPLAT ? kp_built(b, y)->args[0] : y;
    if (kp_type_of(b, period) != KP_I32 || kp_built(b, y)->op == KP_CONST ||
        !has_term(b, x, period, 3))
        return divide(c, b, KP_REM, x, y);
    KpRef rest = kp_cast(b, KP_U32, x), size = kp_cast(b, KP_U32, period);
    for (int step = 0; step < 2; step++)
        rest = kp_op(b, KP_MIN, rest, kp_op(b, KP_SUB, rest, size));
    /* Up to this size, a negative x stays too large. */
    KpRef limit =
        kp_op(b, KP_SELECT, kp_op_int(b, KP_LE, size, INT32_MAX / 3), size, kp_int(b, KP_U32, 0));
    KpBranch far = kp_if_open(b, kp_any(b, kp_op(b, KP_LE, limit, rest)), KP_FLAG_UNLIKELY);
    KpRef divided = divide(c, b, KP_REM, x, y);
    kp_if_else(b, &far);
    return kp_if_end(b, &far, divided, kp_cast(b, KP_I32, rest));
}

/* `x % 8 == 3` needs no division: the low bits decide, and unless they are zero, the sign. */
static KpRef test_remainder(KpRewriter *r, KpOp op, const KpInst *remainder, KpRef y)
{
    KpBuilder *b = r->b;
    KpScalar divisor, wanted;
    if (remainder->op != KP_REM || !kp_is_integer(remainder->type) ||
        !kp_constant_of(b, kp_mapped(r, remainder->args[1]), &divisor) ||
        !is_power_of_two(divisor.i) || !kp_constant_of(b, y, &wanted) || wanted.i < 0)
        return 0;
    int64_t sign = wanted.i ? kp_scalar_lowest(kp_element_of(remainder->type)).i : 0;
    KpRef x = kp_mapped(r, remainder->args[0]);
    return kp_op(b, op, kp_op_int(b, KP_AND, x, sign | (divisor.i - 1)), y);
}

/* While the quotient is a small whole number it is right or one too large, and the fused remainder
 * is exact. libm's fmod, a call for each lane, takes the rest. */
static KpRef float_remainder(KpBuilder *b, KpRef x, KpRef y)
{
    KpType type = kp_type_of(b, x);
    KpRef dividend = kp_op(b, KP_ABS, x), divisor = kp_op(b, KP_ABS, y);
    KpRef quotient = kp_op(b, KP_TRUNC, native(b, KP_DIV, dividend, divisor));
    KpRef rest = kp_op(b, KP_FMA, kp_op(b, KP_NEG, quotient), divisor, dividend);
    rest =
        kp_op(b, KP_SELECT, kp_op_int(b, KP_LT, rest, 0), native(b, KP_ADD, rest, divisor), rest);
    rest = kp_op(b, KP_COPYSIGN, rest, x);

    KpRef limit = kp_float(b, type, kp_element_bytes(type) == 4 ? 0x1p23 : 0x1p52);
    KpRef is_hard = kp_op(b, KP_OR, kp_op(b, KP_LE, limit, quotient),
                          kp_op(b, KP_EQ, divisor, kp_float(b, type, INFINITY)));
    KpBranch hard = kp_if_open(b, kp_any(b, is_hard), KP_FLAG_UNLIKELY);
    return kp_if_end(b, &hard, native(b, KP_REM, x, y), rest);
}

/* 0 if the op is fit as it is. */
static KpRef legal_form(KpRewriter *r, const KpInst *inst)
{
    const KpCompile *c = r->context;
    KpBuilder *b = r->b;
    KpRef x = kp_mapped(r, inst->args[0]), y = kp_mapped(r, inst->args[inst->arg_count - 1]);
    const KpTarget *target = c->target;
    bool is_integer = kp_is_integer(inst->type);
    bool is_on_x86_lanes = target->is_x86 && kp_is_vector(inst->type);
    switch (inst->op) {
    case KP_SHL:
    case KP_SHR:
        return native(b, inst->op, x,
                      kp_op_int(b, KP_AND, y, 8 * kp_element_bytes(inst->type) - 1));
    case KP_DIV:
    case KP_FLOOR_DIV:
        return is_integer ? divide(c, b, inst->op, x, y) : 0;
    case KP_REM:
        if (is_integer)
            return integer_remainder(c, b, x, y);
        return target->has_fma && target->has_rounding ? float_remainder(b, x, y) : 0;
    case KP_EQ:
    case KP_NE:
        return test_remainder(r, inst->op, kp_inst(r->from, inst->args[0]), y);
    case KP_MUL:
        return is_on_x86_lanes && is_integer && kp_element_bytes(inst->type) == 4
                   ? multiply_by_shift(b, x, y)
                   : 0;
    case KP_MIN:
    case KP_MAX:
        return is_on_x86_lanes && !is_integer ? bound_by_constant(b, inst->op, x, y) : 0;
    case KP_CAST:
        return is_integer && kp_is_float(kp_type_of(b, x))
                   ? truncate(c, b, kp_element_of(inst->type), x)
                   : 0;
    default:
        return 0;
    }
}

static bool rewrite(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    if (inst->flags & KP_FLAG_NATIVE || kp_ops[inst->op].operands > KP_OPERANDS_CONVERT)
        return false;
    r->map[ref] = legal_form(r, inst);
    return r->map[ref] != 0;
}

void kp_pass_legalize(KpCompile *c)
{
    kp_rewrite_all(c, rewrite, NULL, c);
}
