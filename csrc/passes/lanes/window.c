/* Reductions into neighbouring elements of one row, such as the adjoint of a stencil makes. Done
 * one by one, each would load what the last has only half stored, and stall. So in a steady run
 * they are slid into line in registers, and what falls off the end waits for the next vector. */
#include "ir/atomic.h"
#include "passes/lanes/lanes.h"

#include <string.h>

/* In steps. A fold's are up to half a vector each, and no more than a vector can wait. */
enum { MAX_REACH = 4, MAX_FOLDED_REACH = 2 };

typedef struct KpWindow {
    KpRef lowest; /* the atomic with the lowest index */
    KpAtomic kind;
    KpRef identity;
    unsigned reach;
    /* By distance from the lowest: slots for this vector's updates, and for the last one's. */
    KpRef now[MAX_REACH + 1], before[MAX_REACH + 1];
} KpWindow;

/* An index as it is away from the edges. Only a guess, which the probe tests. */
typedef struct Neighbour {
    KpRef centre;
    int64_t distance;
} Neighbour;

static Neighbour as_neighbour(const KpLanes *l, KpRef index, bool wraps)
{
    const KpInst *inst = kp_inst(l->from, index);
    if (inst->arg_count != 2)
        return (Neighbour){index, 0};
    int side = l->shapes[inst->args[0]].kind == KP_UNIFORM && kp_ops[inst->op].traits & KP_COMMUTES;
    const KpInst *other = kp_inst(l->from, inst->args[!side]);
    bool is_step = inst->op == KP_ADD && other->op == KP_CONST &&
                   other->constant.u + MAX_REACH <= 2UL * MAX_REACH;
    bool is_edge = inst->op == KP_MIN || inst->op == KP_MAX || inst->op == KP_REM ||
                   (inst->op == KP_ADD && wraps && other->op != KP_CONST);
    if (l->shapes[inst->args[!side]].kind != KP_UNIFORM || !(is_step || is_edge))
        return (Neighbour){index, 0};
    Neighbour inner = as_neighbour(l, inst->args[side], wraps || inst->op == KP_REM);
    return (Neighbour){inner.centre, inner.distance + (is_step ? other->constant.i : 0)};
}

/* The operand that is the index along which the lanes step. */
static unsigned column_operand(const KpLanes *l, KpRef atomic)
{
    return kp_index_count(l->from, kp_inst(l->from, atomic)) - l->pass->is_folded;
}

/* The lanes in so many steps, as an i64. */
static KpRef lanes_in(const KpLanes *l, int64_t steps)
{
    KpRef each = l->pass->is_folded ? kp_fold_length(l) : kp_int(l->b, KP_I64, 1);
    return kp_op_int(l->b, KP_MUL, each, steps);
}

static Neighbour column_of(const KpLanes *l, KpRef atomic)
{
    return as_neighbour(l, kp_inst(l->from, atomic)->args[column_operand(l, atomic)], false);
}

/* How far `other` lies after `lowest` in the same row, or else a negative number. */
static int64_t distance_between(const KpLanes *l, KpRef lowest, KpRef other)
{
    const KpRef *first = kp_inst(l->from, lowest)->args, *second = kp_inst(l->from, other)->args;
    Neighbour from = column_of(l, lowest), to = column_of(l, other);
    bool is_near =
        first[0] == second[0] && from.centre == to.centre &&
        memcmp(first, second, column_operand(l, lowest) * sizeof(KpRef)) == 0 &&
        to.distance - from.distance <= (l->pass->is_folded ? MAX_FOLDED_REACH : MAX_REACH) &&
        to.distance - from.distance < l->pass->width;
    return is_near ? to.distance - from.distance : -1;
}

/* Gives a window to `lowest` and those near it, and returns whether they lie as guessed. */
static KpRef open_window(KpLanes *l, KpSteady *steady, KpRef lowest, const KpRefs *atomics)
{
    KpBuilder *b = l->b;
    const KpInst *inst = kp_inst(l->from, lowest);
    KpWindow window = {.lowest = lowest, .kind = inst->immediate};
    window.identity =
        kp_const(b, kp_vector_of(inst->type), kp_atomic_identity(window.kind, inst->type));
    KpRef start = steady->pointers[lowest].base, holds = kp_bool(b, true);
    for (const KpRef *ref = atomics->items; ref < atomics->items + atomics->count; ref++) {
        int64_t distance = steady->slots[*ref] ? -1 : distance_between(l, lowest, *ref);
        if (distance < 0)
            continue;
        if (!window.now[distance]) {
            window.now[distance] = kp_slot(b, window.identity);
            window.before[distance] = kp_slot(b, window.identity);
        }
        steady->slots[*ref] = window.now[distance];
        window.reach = distance > window.reach ? (unsigned)distance : window.reach;
        KpRef expected = kp_offset(b, start, lanes_in(l, distance), kp_element_bytes(inst->type));
        holds = kp_op(b, KP_AND, holds,
                      kp_op(b, KP_EQ, kp_address_of(b, steady->pointers[*ref].base),
                            kp_address_of(b, expected)));
    }
    KP_PUSH(b->arena, steady->windows, kp_copy(b->arena, &window, sizeof window));
    return kp_op(b, KP_AND, holds, kp_op_int(b, KP_LE, lanes_in(l, window.reach), l->pass->width));
}

KpRef kp_open_windows(KpLanes *l, KpSteady *steady)
{
    KpBuilder *b = l->b;
    KpRefs atomics = {0};
    for (KpRef ref = 1; ref < l->from->insts.count; ref++) {
        const KpInst *inst = kp_inst(l->from, ref);
        if (inst->op == KP_ATOMIC && inst->flags & KP_FLAG_BUFFER &&
            steady->pointers[ref].stride == 1 &&
            kp_element_of(kp_inst(l->from, inst->args[0])->type) == inst->type)
            KP_PUSH(b->arena, atomics, ref);
    }
    steady->slots = KP_NEW(b->arena, KpRef, l->from->insts.count);
    KpRef holds = kp_bool(b, true);
    for (;;) {
        KpRef lowest = 0;
        for (const KpRef *ref = atomics.items; ref < atomics.items + atomics.count; ref++)
            if (!steady->slots[*ref] &&
                (!lowest || column_of(l, *ref).distance < column_of(l, lowest).distance))
                lowest = *ref;
        if (!lowest)
            return holds;
        holds = kp_op(b, KP_AND, holds, open_window(l, steady, lowest, &atomics));
    }
}

void kp_empty_windows(KpLanes *l)
{
    for (uint32_t k = 0; k < l->steady->windows.count; k++) {
        const KpWindow *window = l->steady->windows.items[k];
        for (unsigned distance = 0; distance <= window->reach; distance++)
            if (window->now[distance])
                kp_write(l->b, window->now[distance], window->identity, 0);
    }
}

/* Moves `values` up by some steps. What falls off waits in the slot `before`, and what waited there
 * comes in. A fold's distance is known only at run time, so takes a rotation and a blend. */
static KpRef slide(KpLanes *l, KpRef values, KpRef before, unsigned steps)
{
    KpBuilder *b = l->b;
    KpType type = kp_type_of(b, values);
    KpRef waiting = kp_read(b, type, before, 0);
    if (!l->pass->is_folded) {
        kp_write(b, before, values, 0);
        return kp_build(b, (KpInst){.op = KP_SLIDE,
                                    .type = type,
                                    .immediate = l->pass->width - steps,
                                    KP_ARGS(waiting, values)});
    }
    KpRef sources =
        kp_op(b, KP_SUB, kp_lane_index(b, KP_I32), kp_cast(b, KP_I32, lanes_in(l, steps)));
    KpRef rotated =
        kp_build(b, (KpInst){.op = KP_PERMUTE,
                             .type = type,
                             KP_ARGS(values, kp_op_int(b, KP_AND, sources, l->pass->width - 1))});
    kp_write(b, before, rotated, 0);
    return kp_op(b, KP_SELECT, kp_op_int(b, KP_LT, sources, 0), waiting, rotated);
}

/* Each lane's total, for the elements from the lowest's on. */
static KpRef line_up(KpLanes *l, const KpWindow *window)
{
    KpBuilder *b = l->b;
    KpType type = kp_type_of(b, window->identity);
    KpRef total = 0;
    for (unsigned distance = 0; distance <= window->reach; distance++) {
        if (!window->now[distance])
            continue;
        KpRef slid = kp_read(b, type, window->now[distance], 0);
        if (distance)
            slid = slide(l, slid, window->before[distance], distance);
        total = total ? kp_op(b, kp_atomic_op(window->kind), total, slid) : slid;
    }
    return total;
}

static void update(KpLanes *l, const KpWindow *window, KpRef position, KpRef value)
{
    KpBuilder *b = l->b;
    KpType type = kp_type_of(b, value);
    KpRef pointer =
        kp_offset(b, l->steady->pointers[window->lowest].base, position, kp_element_bytes(type));
    kp_write(b, pointer, kp_op(b, kp_atomic_op(window->kind), kp_read(b, type, pointer, 0), value),
             0);
}

void kp_advance_windows(KpLanes *l)
{
    for (uint32_t k = 0; k < l->steady->windows.count; k++)
        update(l, l->steady->windows.items[k], l->progress,
               line_up(l, l->steady->windows.items[k]));
}

void kp_close_windows(KpLanes *l, KpRef length)
{
    KpBuilder *b = l->b;
    kp_empty_windows(l);
    for (uint32_t k = 0; k < l->steady->windows.count; k++) {
        const KpWindow *window = l->steady->windows.items[k];
        KpRef rest = line_up(l, window), count = lanes_in(l, window->reach);
        for (unsigned lane = 0; window->reach && lane < l->pass->width; lane++) {
            KpBranch waits =
                kp_if_open(b, kp_op(b, KP_LT, kp_int(b, KP_I64, lane), count), KP_FLAG_LIKELY);
            if (!kp_is_int(b, waits.condition, false))
                update(l, window, kp_op_int(b, KP_ADD, length, lane),
                       kp_extract(b, rest, kp_int(b, KP_I32, lane)));
            kp_if_end(b, &waits, 0, 0);
        }
    }
}
