/* Each function reduces its operand to a short interval, where a polynomial from tools/minimax.py
 * serves. All the arithmetic is +native, so that `fast_math` cannot reorder it. */
#include "passes/elementary.h"

#include <math.h>

static const float expm1_terms[] = {0.49999997F, 0.16666546F, 0.041667435F, 0.008366259F,
                                    0.0013870646F};
static const float log1p_terms[] = {-0.4999999F,  0.33333948F, -0.25001782F, 0.19962151F,
                                    -0.16570109F, 0.14916925F, -0.1430936F,  0.087394305F};
static const float sin_terms[] = {-0.16666654F, 0.008332106F, -0.00019507846F};
static const float cos_terms[] = {-0.5F, 0.041666646F, -0.00138873F, 2.443053e-05F};
static const float asin_terms[] = {0.16666752F, 0.074953094F, 0.04546915F, 0.024184778F,
                                   0.042158306F};
static const float atan_terms[] = {-0.33333153F,  0.19993769F,  -0.14211024F, 0.10665893F,
                                   -0.075519934F, 0.043209426F, -0.01636652F, 0.0029203598F};

/* Each is rounded down, so all are positive, and taking away zero times them leaves a -0 alone. */
static const float ln2_parts[] = {0x1.62e42ep-1F, 0x1.efa39ep-25F};
static const float half_pi_parts[] = {0x1.921fb4p0F, 0x1.4442dp-24F, 0x1.846988p-48F};

enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127, SIGN_BIT = 31, ROOT_HALF_BITS = 0x3f3504f3 };

#define TERMS(array) (array), KP_COUNT(array)
#define EXACT(id, ...) \
    kp_build_inferred(b, (KpInst){.op = KP_##id, .flags = KP_FLAG_NATIVE, KP_ARGS(__VA_ARGS__)})
#define REAL(value) kp_float(b, KP_F32, (value))
#define WHOLE(value) kp_int(b, KP_I32, (value))

/* Horner's rule on pairs of terms, which halves the chain of dependent operations. */
static KpRef polynomial(KpBuilder *b, KpRef x, const float *terms, unsigned count)
{
    KpRef first = count == 1 ? REAL(terms[0]) : EXACT(FMA, x, REAL(terms[1]), REAL(terms[0]));
    if (count <= 2)
        return first;
    return EXACT(FMA, EXACT(MUL, x, x), polynomial(b, x, terms + 2, count - 2), first);
}

static KpRef bits_of(KpBuilder *b, KpRef x)
{
    return kp_bitcast(b, KP_I32, x);
}

static KpRef is_negative(KpBuilder *b, KpRef bits)
{
    return kp_op_int(b, KP_LT, bits, 0);
}

/* From the low bits of an exponent that has its bias. */
static KpRef power_of_two(KpBuilder *b, KpRef exponent)
{
    return kp_bitcast(b, KP_F32, EXACT(SHL, exponent, WHOLE(FRACTION_BITS)));
}

/* Unlike MIN, it keeps a NaN. */
static KpRef at_most(KpBuilder *b, KpRef x, float limit)
{
    return kp_op(b, KP_SELECT, kp_op(b, KP_LT, REAL(limit), x), REAL(limit), x);
}

/* In the lanes that are `rare`, replaces each value with the C library's for its op. */
static void defer_to_library(KpBuilder *b, KpRef rare, const KpRef *args, const KpOp *ops,
                             KpRef *values, unsigned count)
{
    KpRef mended[2];
    KpBranch branch = kp_if_open(b, kp_any(b, rare), KP_FLAG_UNLIKELY);
    for (unsigned k = 0; k < count; k++) {
        KpInst call = {.op = ops[k], .flags = KP_FLAG_NATIVE, .args = args};
        call.arg_count = kp_ops[ops[k]].operands == KP_OPERANDS_FLOAT2 ? 2 : 1;
        mended[k] = kp_op(b, KP_SELECT, rare, kp_build_inferred(b, call), values[k]);
    }
    kp_if_close(b, &branch, mended, values, count, values);
}

typedef struct Reduced {
    KpRef count, rest;
} Reduced;

/* Takes the nearest multiple of a period from x (Cody and Waite). Only the low 22 bits of `count`
 * mean anything: they say which multiple, plus `bias`. */
static Reduced reduce(KpBuilder *b, KpRef x, int bias, const float *period, unsigned parts)
{
    KpRef rounder = REAL(0x1.8p23 + bias); /* a sum with it has no fraction */
    KpRef sum = EXACT(FMA, x, REAL(1 / ((double)period[0] + period[1])), rounder);
    KpRef count = EXACT(SUB, sum, rounder);
    for (unsigned k = 0; k < parts; k++)
        x = EXACT(FMA, count, REAL(-period[k]), x);
    return (Reduced){bits_of(b, sum), x};
}

static KpRef small_expm1(KpBuilder *b, KpRef x)
{
    return EXACT(FMA, EXACT(MUL, x, x), polynomial(b, x, TERMS(expm1_terms)), x);
}

/* Scaling in two steps overflows and underflows as it should, so no operand is rare. */
static KpRef build_exp(KpBuilder *b, KpOp op, const KpRef *args)
{
    (void)op;
    KpRef x = at_most(b, args[0], 128);
    x = kp_op(b, KP_SELECT, kp_op(b, KP_LT, x, REAL(-128)), REAL(-128), x);
    Reduced r = reduce(b, x, 2 * EXPONENT_BIAS, TERMS(ln2_parts));
    KpRef half = EXACT(SHR, r.count, WHOLE(1)), scale = power_of_two(b, half);
    return EXACT(MUL, EXACT(FMA, small_expm1(b, r.rest), scale, scale),
                 power_of_two(b, EXACT(SUB, r.count, half)));
}

/* e / (e + 2), where e is exp(2x) - 1. Past 10 it rounds to 1. */
static KpRef build_tanh(KpBuilder *b, KpOp op, const KpRef *args)
{
    (void)op;
    KpRef x = at_most(b, kp_op(b, KP_ABS, args[0]), 10);
    Reduced r = reduce(b, EXACT(ADD, x, x), EXPONENT_BIAS, TERMS(ln2_parts));
    KpRef scale = power_of_two(b, r.count);
    KpRef e = EXACT(FMA, small_expm1(b, r.rest), scale, EXACT(SUB, scale, REAL(1)));
    return kp_op(b, KP_COPYSIGN, EXACT(DIV, e, EXACT(ADD, e, REAL(2))), args[0]);
}

/* x is 2 ** n * (1 + f), with 1 + f between the roots of a half and of two. */
static KpRef build_log(KpBuilder *b, KpOp op, const KpRef *args)
{
    KpRef bits = bits_of(b, args[0]), moved = EXACT(SUB, bits, WHOLE(ROOT_HALF_BITS));
    KpRef n = kp_cast(b, KP_F32, EXACT(SHR, moved, WHOLE(FRACTION_BITS)));
    KpRef scaled = EXACT(SUB, bits, kp_op_int(b, KP_AND, moved, -(1 << FRACTION_BITS)));
    KpRef f = EXACT(SUB, kp_bitcast(b, KP_F32, scaled), REAL(1));
    KpRef small = EXACT(FMA, EXACT(MUL, f, f), polynomial(b, f, TERMS(log1p_terms)), f);
    KpRef value =
        op == KP_LOG ? EXACT(FMA, n, REAL(M_LN2), small) : EXACT(FMA, small, REAL(M_LOG2E), n);
    /* With its exponent one higher, all but a positive normal number is small or negative. */
    KpRef rare =
        kp_op_int(b, KP_LT, kp_op_int(b, KP_ADD, bits, 1 << FRACTION_BITS), 2 << FRACTION_BITS);
    defer_to_library(b, rare, args, &op, &value, 1);
    return value;
}

void kp_build_sin_and_cos(KpBuilder *b, KpRef x, KpRef results[static 2])
{
    Reduced r = reduce(b, x, 0, TERMS(half_pi_parts));
    KpRef square = EXACT(MUL, r.rest, r.rest);
    /* Adding 0 makes a product of -0 positive, so that sin(-0) is -0. */
    KpRef excess = EXACT(FMA, square, polynomial(b, square, TERMS(sin_terms)), REAL(0));
    KpRef near[] = {EXACT(FMA, r.rest, excess, r.rest),
                    EXACT(FMA, square, polynomial(b, square, TERMS(cos_terms)), REAL(1))};
    KpRef is_odd = is_negative(b, EXACT(SHL, r.count, WHOLE(SIGN_BIT)));
    for (int k = 0; k < 2; k++) { /* the cosine is the sine a quadrant on */
        KpRef quadrant = kp_op_int(b, KP_ADD, r.count, k);
        KpRef sign = kp_op_int(b, KP_AND, EXACT(SHL, quadrant, WHOLE(SIGN_BIT - 1)), INT32_MIN);
        KpRef size = kp_op(b, KP_SELECT, is_odd, near[!k], near[k]);
        results[k] = kp_bitcast(b, KP_F32, kp_op(b, KP_XOR, bits_of(b, size), sign));
    }
    KpRef rare = kp_op(b, KP_LT, REAL(0x1p17), kp_op(b, KP_ABS, x));
    defer_to_library(b, rare, &x, (KpOp[]){KP_SIN, KP_COS}, results, 2);
}

static KpRef build_sin(KpBuilder *b, KpOp op, const KpRef *args)
{
    KpRef both[2];
    kp_build_sin_and_cos(b, args[0], both);
    return both[op == KP_COS];
}

/* Past a half, acos(x) is 2 * asin(sqrt((1 - x) / 2)). */
static KpRef build_asin(KpBuilder *b, KpOp op, const KpRef *args)
{
    KpRef x = args[0], size = kp_op(b, KP_ABS, x), is_far = kp_op(b, KP_LT, REAL(0.5), size);
    KpRef far = EXACT(FMA, size, REAL(-0.5), REAL(0.5));
    KpRef square = kp_op(b, KP_SELECT, is_far, far, EXACT(MUL, x, x));
    KpRef root = kp_op(b, KP_SELECT, is_far, kp_op(b, KP_SQRT, far), size);
    KpRef angle =
        EXACT(FMA, EXACT(MUL, root, square), polynomial(b, square, TERMS(asin_terms)), root);
    if (op == KP_ASIN) {
        KpRef complement = EXACT(FMA, angle, REAL(-2), REAL(M_PI_2));
        return kp_op(b, KP_COPYSIGN, kp_op(b, KP_SELECT, is_far, complement, angle), x);
    }
    angle = kp_op(b, KP_COPYSIGN, angle, x);
    KpRef end = kp_op(b, KP_SELECT, is_negative(b, bits_of(b, x)), REAL(M_PI), REAL(0));
    return kp_op(b, KP_SELECT, is_far, EXACT(FMA, angle, REAL(2), end),
                 EXACT(SUB, REAL(M_PI_2), angle));
}

/* atan(y) is atan2(y, 1). The polynomial takes the smaller size over the larger. */
static KpRef build_atan(KpBuilder *b, KpOp op, const KpRef *args)
{
    KpRef y = args[0], x = op == KP_ATAN2 ? args[1] : REAL(1);
    KpRef rise = kp_op(b, KP_ABS, y), run = kp_op(b, KP_ABS, x);
    KpRef is_steep = kp_op(b, KP_LT, run, rise);
    KpRef slope = EXACT(DIV, kp_op(b, KP_SELECT, is_steep, run, rise),
                        kp_op(b, KP_SELECT, is_steep, rise, run));
    KpRef square = EXACT(MUL, slope, slope);
    KpRef angle =
        EXACT(FMA, EXACT(MUL, slope, square), polynomial(b, square, TERMS(atan_terms)), slope);
    angle = kp_op(b, KP_SELECT, is_steep, EXACT(SUB, REAL(M_PI_2), angle), angle);
    angle =
        kp_op(b, KP_SELECT, is_negative(b, bits_of(b, x)), EXACT(SUB, REAL(M_PI), angle), angle);
    angle = kp_op(b, KP_COPYSIGN, angle, y);
    if (op == KP_ATAN2) /* two zeros or two infinities have no slope */
        defer_to_library(b, kp_op(b, KP_NE, slope, slope), args, &op, &angle, 1);
    return angle;
}

static KpRef (*const formulas[KP_OP_COUNT])(KpBuilder *b, KpOp op, const KpRef *args) = {
    [KP_EXP] = build_exp,   [KP_TANH] = build_tanh,  [KP_LOG] = build_log,   [KP_LOG2] = build_log,
    [KP_SIN] = build_sin,   [KP_COS] = build_sin,    [KP_ASIN] = build_asin, [KP_ACOS] = build_asin,
    [KP_ATAN] = build_atan, [KP_ATAN2] = build_atan,
};

bool kp_is_elementary(KpOp op, KpType type)
{
    return formulas[op] && kp_element_of(type) == KP_F32;
}

KpRef kp_build_elementary(KpBuilder *b, KpOp op, const KpRef *args)
{
    return formulas[op](b, op, args);
}
