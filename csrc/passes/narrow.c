/* narrow.c: do arithmetic on widened bytes in 16 bits, so that a register holds twice the lanes.
 * In:    IR in lanes.
 * Out:   where a vector of int32 takes several registers, each op whose operands and result are
 *        known to fit 16 bits is between casts. The builder cancels those that meet. */
#include "passes/pass.h"

/* An empty one says that nothing is known. */
typedef struct Range {
    int64_t low, end;
} Range;

static Range between(int64_t a, int64_t b)
{
    return a < b ? (Range){a, b + 1} : (Range){b, a + 1};
}

static Range joined(Range a, Range b)
{
    return (Range){a.low < b.low ? a.low : b.low, a.end > b.end ? a.end : b.end};
}

static Range range_of_type(KpType type)
{
    return between(kp_scalar_lowest(kp_element_of(type)).i,
                   kp_scalar_highest(kp_element_of(type)).i);
}

static bool fits(Range range, KpType type)
{
    Range whole = range_of_type(type);
    return range.low < range.end && whole.low <= range.low && range.end <= whole.end;
}

static Range range_of(const KpRewriter *r, KpRef ref)
{
    const KpInst *inst = kp_inst(r->from, ref);
    if (inst->op == KP_CONST)
        return between(inst->constant.i, inst->constant.i);
    KpType source = inst->op == KP_CAST ? kp_inst(r->from, inst->args[0])->type : KP_VOID;
    if (kp_is_integer(source) && kp_element_bytes(source) <= 2 &&
        fits(range_of_type(source), inst->type))
        return range_of_type(source);
    return ((const Range *)r->context)[ref];
}

/* Of an op on operands of 16 bits, if it does not wrap. */
static Range range_of_op(KpOp op, Range x, Range y)
{
    int64_t x_high = x.end - 1, y_high = y.end - 1;
    bool is_count = y.low == y_high && y.low >= 0 && y.low < 16;
    switch (op) {
    case KP_ADD:
        return between(x.low + y.low, x_high + y_high);
    case KP_SUB:
        return between(x.low - y_high, x_high - y.low);
    case KP_MUL:
        return joined(between(x.low * y.low, x.low * y_high),
                      between(x_high * y.low, x_high * y_high));
    case KP_NEG:
        return between(-x.low, -x_high);
    case KP_ABS:
        return between(0, x_high > -x.low ? x_high : -x.low);
    case KP_MIN:
        return (Range){joined(x, y).low, x.end < y.end ? x.end : y.end};
    case KP_MAX:
        return (Range){x.low > y.low ? x.low : y.low, joined(x, y).end};
    case KP_SHL:
        return is_count ? between(x.low * (1 << y.low), x_high * (1 << y.low)) : (Range){0};
    case KP_SHR:
        return is_count ? between(x.low >> y.low, x_high >> y.low) : (Range){0};
    case KP_DIV:
    case KP_FLOOR_DIV: /* which may be one less */
        return y.low == y_high && y.low > 0 ? between(x.low / y.low - (x.low < 0), x_high / y.low)
                                            : (Range){0};
    default:
        return (Range){0};
    }
}

static void prepare(KpRewriter *r)
{
    r->context = KP_NEW(r->b->arena, Range, r->from->insts.count);
}

static bool rewrite(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    if (kp_ops[inst->op].operands > KP_OPERANDS_INTEGER2 ||
        (inst->type != kp_vector_of(KP_I32) && inst->type != kp_vector_of(KP_U32)))
        return false;
    Range x = range_of(r, inst->args[0]), y = range_of(r, inst->args[inst->arg_count - 1]);
    KpType lane = fits(x, KP_I16) && fits(y, KP_I16) ? KP_I16 : KP_U16;
    if (!fits(x, lane) || !fits(y, lane))
        return false;
    Range result = range_of_op(inst->op, x, y);
    if (!fits(result, lane))
        lane = KP_U16;
    if (!fits(result, inst->type) || !fits(joined(result, joined(x, y)), lane))
        return false;

    KpRef args[2];
    for (uint32_t k = 0; k < inst->arg_count; k++)
        args[k] = kp_cast(r->b, lane, kp_mapped(r, inst->args[k]));
    KpInst narrowed = {.op = inst->op, .args = args, .arg_count = inst->arg_count};
    r->map[ref] = kp_cast(r->b, inst->type, kp_build_inferred(r->b, narrowed));
    ((Range *)r->context)[ref] = result;
    return true;
}

static void note_bytes(void *found, const KpFunction *function, KpRef ref)
{
    KpType type = kp_inst(function, ref)->type;
    *(bool *)found |= kp_is_vector(type) && kp_is_integer(type) && kp_element_bytes(type) <= 2;
}

void kp_pass_narrow(KpCompile *c)
{
    bool has_bytes = false;
    if (4 * c->plan.width > c->target->vector_bytes)
        kp_walk_all(c, note_bytes, &has_bytes);
    if (has_bytes)
        kp_rewrite_all(c, rewrite, prepare, NULL);
}
