/* A launch whose last axis is short, such as over an image's channels, is folded: lanes run over
 * the last two axes as one. The last index then varies, and the one before it takes a step every
 * few lanes. It is still linear, in those steps, so every rule of shape.c holds with "step" for
 * "lane". An access is contiguous if it moves by one with each step, and has the last index for its
 * own. */
#include "passes/lanes/lanes.h"

enum { FRACTION_BITS = 20 };
_Static_assert((KP_LONGEST_FOLD + KP_MAX_WIDTH) * KP_LONGEST_FOLD <= 1 << FRACTION_BITS,
               "steps_to() divides exactly");

static unsigned last_axis(const KpLanes *l)
{
    return l->pass->c->plan.rank - 1;
}

KpRef kp_fold_length(const KpLanes *l)
{
    return l->pass->dims[last_axis(l)];
}

/* From lane 0 to `lane`, an i32. */
static KpRef steps_to(KpLanes *l, KpRef lane)
{
    KpBuilder *b = l->b;
    KpRef length = kp_cast(b, KP_U32, kp_fold_length(l));
    KpRef reciprocal =
        kp_op(b, KP_DIV, kp_op_int(b, KP_ADD, length, (1 << FRACTION_BITS) - 1), length);
    KpRef place = kp_cast(b, KP_U32, kp_op(b, KP_ADD, l->tids[last_axis(l)], lane));
    return kp_cast(b, KP_I32,
                   kp_op_int(b, KP_SHR, kp_op(b, KP_MUL, place, reciprocal), FRACTION_BITS));
}

static KpRef reach_of(KpLanes *l, KpRef count)
{
    KpRef last_lane = kp_op_int(l->b, KP_SUB, kp_cast(l->b, KP_I32, count), 1);
    return kp_cast(l->b, KP_I64, kp_op_int(l->b, KP_ADD, steps_to(l, last_lane), 1));
}

void kp_unfold(KpLanes *l, KpRef place)
{
    KpBuilder *b = l->b;
    KpRef length = kp_cast(b, KP_U32, kp_fold_length(l));
    place = kp_cast(b, KP_U32, place);
    KpRef row = kp_op(b, KP_DIV, place, length);
    l->tids[last_axis(l) - 1] = kp_cast(b, KP_I32, row);
    l->tids[last_axis(l)] =
        kp_cast(b, KP_I32, kp_op(b, KP_SUB, place, kp_op(b, KP_MUL, row, length)));
    l->steps = steps_to(l, kp_lane_index(b, KP_I32));
    l->reach = reach_of(l, l->count);
    l->whole_reach = reach_of(l, kp_int(b, KP_I64, l->pass->width));
}

KpRef kp_last_tids(KpLanes *l)
{
    KpBuilder *b = l->b;
    KpRef places = kp_op(b, KP_ADD, l->tids[last_axis(l)], kp_lane_index(b, KP_I32));
    return kp_op(b, KP_SUB, places,
                 kp_op(b, KP_MUL, l->steps, kp_cast(b, KP_I32, kp_fold_length(l))));
}

KpRef kp_threads_within(KpLanes *l, KpRef run)
{
    KpBuilder *b = l->b;
    run = kp_op_int(b, KP_MAX, kp_op_int(b, KP_MIN, run, INT32_MAX), 0);
    return kp_op(b, KP_SUB, kp_op(b, KP_MUL, run, kp_fold_length(l)),
                 kp_cast(b, KP_I64, l->tids[last_axis(l)]));
}

bool kp_follows_fold(const KpLanes *l, const KpInst *inst)
{
    unsigned rank = kp_index_count(l->from, inst);
    return l->pass->is_folded && rank > 1 && kp_is_tid(l->from, inst->args[rank], last_axis(l)) &&
           l->shapes[inst->args[rank - 1]].stride == 1 && kp_is_dense_access(l, inst) &&
           !kp_is_interleaved(l, inst);
}

KpRef kp_is_packed(KpLanes *l, const KpAccess *access)
{
    KpBuilder *b = l->b;
    KpRef row_bytes = kp_op_int(b, KP_MUL, kp_fold_length(l), access->element_bytes);
    return kp_op(b, KP_AND, kp_op(b, KP_EQ, access->shape[access->rank - 1], kp_fold_length(l)),
                 kp_op(b, KP_EQ, access->strides[access->rank - 2], row_bytes));
}

bool kp_load_repeated(KpLanes *l, KpRef ref)
{
    KpBuilder *b = l->b;
    const KpInst *inst = kp_inst(l->from, ref);
    unsigned last = inst->arg_count - 2;
    KpRef index = inst->args[1 + last];
    bool cycles = kp_is_tid(l->from, index, last_axis(l));
    bool suits = l->steps && (cycles || l->shapes[index].stride == 1) &&
                 kp_inst(l->from, index)->type == KP_I32 && kp_element_bytes(inst->type) == 4 &&
                 kp_can_permute(l, inst->type) && kp_is_dense_access(l, inst) &&
                 !kp_is_interleaved(l, inst);
    for (unsigned k = 0; k <= last; k++)
        suits &= l->shapes[inst->args[k]].kind == KP_UNIFORM;
    if (!suits || !kp_may_inline_transfer(l))
        return false;

    KpGuess guess = cycles ? (KpGuess){.base = kp_int(b, KP_I32, 0)} : kp_guess(l, index);
    KpRef count = cycles ? kp_fold_length(l) : l->reach;
    KpAccess row = kp_first_lane_access(l, inst);
    row.flags &= ~(KP_FLAG_WRAP0 << last);
    row.indices[last] = guess.base;
    KpRef room = kp_op(b, KP_SUB, row.shape[last], kp_cast(b, KP_I64, guess.base));
    room = kp_op_int(b, KP_MIN, kp_shorter_run(b, room, guess.run), l->pass->width);
    KpBranch is_near = kp_if_open(
        b, kp_op(b, KP_AND, kp_access_fits(b, &row), kp_op(b, KP_LE, count, room)), KP_FLAG_LIKELY);
    KpRef wanted = kp_op(b, KP_LT, kp_lane_index(b, KP_I32), kp_cast(b, KP_I32, count));
    KpRef indices = cycles ? kp_widened(l, index) : kp_op(b, KP_ADD, guess.base, l->steps);
    KpRef value = kp_permuted_window(l, row, guess.base, indices, wanted);
    kp_if_else(b, &is_near);
    kp_set_value(l, ref,
                 kp_if_end(b, &is_near, value, kp_load_slowly(l, kp_widened_access(l, inst))));
    kp_remark_transfer(l, ref, "repeated", "per_vector");
    return true;
}
