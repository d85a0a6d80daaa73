/* reverse_loop.c: the adjoint of a loop, for any number of trips in a fixed amount of memory.
 *
 * The sweep counts the trips, and pushes the state at the start of each. If they all fit, going
 * back only pops. If not, the stack holds checkpoints, from which trips are run again and pushed,
 * spaced as in Griewank, "Achieving logarithmic growth of temporal and spatial complexity in
 * reverse automatic differentiation", 1992. With 128 slots, a million trips each run about five
 * times. */
#include "autodiff/reverse.h"

enum { STACK_BYTES = 2048, FEWEST_SLOTS = 16, MOST_SLOTS = 128 };

typedef struct KpStack {
    const KpInst *loop;
    const bool *is_state; /* by value */
    KpRefs arrays;        /* one for each scalar of the state, with a spare slot at its end */
    bool has_place;       /* in the log, as the last of them */
    int64_t slots;
    KpRef trips;
} KpStack;

/* What each trip adds to an integer that it only counts with; else 0. */
static KpRef step_of(const KpReverser *r, KpRef loop, uint32_t index)
{
    const KpRegion *body = kp_inst(r->s->function, loop)->regions;
    const KpInst *next = kp_inst(r->s->function, body->yields.items[index]);
    for (int side = 0; next->op == KP_ADD && kp_is_integer(next->type) && side < 2; side++)
        if (next->args[side] == body->params.items[index] &&
            !kp_is_inside(r->s, next->args[!side], loop))
            return next->args[!side];
    return 0;
}

static bool is_stacked(const KpReverser *r, KpRef loop, uint32_t index)
{
    const KpStack *stack = r->stacks[loop];
    return stack->is_state[stack->loop->regions->params.items[index]] && !step_of(r, loop, index);
}

/* An array goes on the stack as its address, extents and strides. */
static void take_apart(KpBuilder *b, KpRef value, KpRefs *scalars)
{
    KpType type = kp_type_of(b, value);
    if (kp_rank_of(type))
        value = kp_data_address(b, value);
    KP_PUSH(b->arena, *scalars, value);
}

static KpRefs state_of(KpReverser *r, KpRef loop, const KpRef *refs)
{
    KpBuilder *b = r->b;
    KpRefs scalars = {0};
    for (uint32_t k = 0; k < r->stacks[loop]->loop->arg_count; k++) {
        if (!is_stacked(r, loop, k))
            continue;
        KpRef value = kp_mapped(&r->replay, refs[k]);
        KpType type = kp_type_of(b, value);
        take_apart(b, value, &scalars);
        for (unsigned field = KP_FIELD_RELAXED; kp_rank_of(type) && field < kp_field_count(type);
             field++)
            KP_PUSH(b->arena, scalars, kp_field_at(b, value, field));
    }
    if (r->stacks[loop]->has_place)
        KP_PUSH(b->arena, scalars, kp_log_tell(b, r->log));
    return scalars;
}

static KpRef put_together(KpBuilder *b, KpType type, const KpRef **scalars)
{
    if (!kp_rank_of(type))
        return *(*scalars)++;
    KpRef fields[KP_MAX_FIELDS];
    for (unsigned field = 0; field < kp_field_count(type); field++)
        fields[field] = *(*scalars)++;
    fields[KP_FIELD_DATA] =
        kp_build(b, (KpInst){.op = KP_FOREIGN, .type = KP_POINTER, KP_ARGS(fields[KP_FIELD_DATA])});
    return kp_array(b, type, fields);
}

/* Sets the replay at the start of `trip`. */
static void enter_trip(KpReverser *r, KpRef loop, KpRef trip, const KpRef *scalars)
{
    KpBuilder *b = r->b;
    const KpStack *stack = r->stacks[loop];
    for (uint32_t k = 0; k < stack->loop->arg_count; k++) {
        KpRef param = stack->loop->regions->params.items[k], *value = &r->replay.map[param];
        KpType type = kp_inst(r->s->function, param)->type;
        if (!stack->is_state[param]) {
            *value = kp_undef(b, type);
        } else if (is_stacked(r, loop, k)) {
            *value = put_together(b, type, &scalars);
        } else {
            KpRef step = kp_mapped(&r->replay, step_of(r, loop, k));
            *value = kp_op(b, KP_ADD, kp_mapped(&r->replay, stack->loop->args[k]),
                           kp_op(b, KP_MUL, kp_cast(b, type, trip), step));
        }
    }
    if (stack->has_place)
        kp_log_seek(b, r->log, *scalars);
}

static void push(KpBuilder *b, const KpStack *stack, KpRef slot, const KpRef *scalars)
{
    for (uint32_t k = 0; k < stack->arrays.count; k++)
        kp_array_store(b, stack->arrays.items[k], slot, scalars[k]);
}

static KpRef *peek(KpBuilder *b, const KpStack *stack, KpRef slot)
{
    KpRef *scalars = KP_NEW(b->arena, KpRef, stack->arrays.count);
    for (uint32_t k = 0; k < stack->arrays.count; k++)
        scalars[k] = kp_array_load(b, stack->arrays.items[k], slot);
    return scalars;
}

static void allocate(KpReverser *r, KpStack *stack, const KpRefs *state)
{
    int64_t bytes = 1;
    for (uint32_t k = 0; k < state->count; k++)
        bytes += kp_element_bytes(kp_type_of(r->b, state->items[k]));
    int64_t slots = STACK_BYTES / bytes, wanted = r->s->d->derivation->stack_size;
    stack->slots = wanted                 ? wanted
                   : slots < FEWEST_SLOTS ? FEWEST_SLOTS
                   : slots > MOST_SLOTS   ? MOST_SLOTS
                                          : slots;
    for (uint32_t k = 0; k < state->count; k++)
        KP_PUSH(r->b->arena, stack->arrays,
                kp_array_local(r->b, kp_type_of(r->b, state->items[k]), stack->slots + 1));
}

static uint32_t flags_of(const KpInst *loop)
{
    return KP_FLAG_FINITE | (loop->flags & (KP_FLAG_BRIEF | KP_FLAG_OVERLAPPING));
}

static bool is_replayed(const KpReverser *r, KpRef loop, uint32_t index)
{
    return r->n->needed[kp_inst(r->s->function, loop)->regions->params.items[index]] ||
           r->n->needed[kp_result(loop, index)];
}

static void carry_forward(KpReverser *r, KpRef ref, KpLoop *loop)
{
    const KpInst *inst = kp_inst(r->s->function, ref);
    for (uint32_t k = 0; k < inst->arg_count; k++) {
        KpRef param = inst->regions->params.items[k];
        const KpInst *old = kp_inst(r->s->function, param);
        if (is_replayed(r, ref, k))
            r->replay.map[param] =
                kp_loop_carry(r->b, loop,
                              r->n->needed[param] ? kp_mapped(&r->replay, inst->args[k])
                                                  : kp_undef(r->b, old->type),
                              (uint16_t)old->flags);
    }
}

static KpRefs next_forward(KpReverser *r, KpRef ref)
{
    const KpRefs *yields = &kp_inst(r->s->function, ref)->regions->yields;
    KpRefs next = {0};
    for (uint32_t k = 0; k < yields->count; k++)
        if (is_replayed(r, ref, k))
            KP_PUSH(r->b->arena, next, kp_mapped(&r->replay, yields->items[k]));
    return next;
}

void kp_sweep_loop(KpReverser *r, KpRef ref)
{
    KpBuilder *b = r->b;
    const KpStudy *s = r->s;
    const KpInst *inst = kp_inst(s->function, ref);
    KpStack *stack = r->stacks[ref] = KP_NEW(b->arena, KpStack, 1);
    *stack = (KpStack){.loop = inst, .is_state = kp_find_loop_state(r->n, ref)};
    for (uint32_t at = s->position[ref]; at < s->end[ref]; at++)
        stack->has_place |= r->n->logged[s->order.items[at]];

    KpLoop loop = kp_loop_open(b, flags_of(inst));
    carry_forward(r, ref, &loop);
    KpRef trip = kp_loop_carry(b, &loop, kp_int(b, KP_I64, 0), KP_FLAG_NONNEGATIVE);
    KpRefs state = state_of(r, ref, inst->regions->params.items);
    allocate(r, stack, &state);
    push(b, stack, kp_cast(b, KP_I32, kp_op_int(b, KP_MIN, trip, stack->slots)), state.items);
    kp_replay_region(r, inst->regions, KP_NO_OWNER);
    KpRefs next = next_forward(r, ref);
    KP_PUSH(b->arena, next, kp_op_int(b, KP_ADD, trip, 1));
    kp_loop_close(b, &loop, kp_mapped(&r->replay, inst->regions->again), next.items, next.items);
    for (uint32_t k = 0; k < inst->arg_count; k++)
        if (is_replayed(r, ref, k))
            r->replay.map[kp_result(ref, k)] = *next.items++;
    stack->trips = *next.items;
}

/* How far to go before the next checkpoint. With f free slots, and each trip run at most r more
 * times, C(f + r, r) trips can be reversed, of which the share r / (f + r) lie before the first. */
static KpRef choose_stride(KpBuilder *b, KpRef distance, KpRef free_slots)
{
    KpRef wanted = kp_cast(b, KP_F64, distance), f = kp_cast(b, KP_F64, free_slots);
    KpRef one = kp_float(b, KP_F64, 1);
    KpLoop loop = kp_loop_open(b, KP_FLAG_FINITE | KP_FLAG_BRIEF);
    KpRef repeats = kp_op(b, KP_ADD, kp_loop_carry(b, &loop, kp_float(b, KP_F64, 0), 0), one);
    KpRef reach = kp_op(b, KP_MUL, kp_loop_carry(b, &loop, one, 0), kp_op(b, KP_ADD, f, repeats));
    KpRef next[] = {repeats, kp_op(b, KP_DIV, reach, repeats)};
    KpRef goes_on = kp_op(b, KP_AND, kp_op(b, KP_LE, next[1], wanted), kp_op(b, KP_LT, one, f));
    kp_loop_close(b, &loop, kp_op(b, KP_AND, goes_on, kp_op_int(b, KP_LT, repeats, 256)), next,
                  next);
    KpRef share = kp_op(b, KP_DIV, next[0], kp_op(b, KP_ADD, f, next[0]));
    return kp_op_int(b, KP_MAX, kp_cast(b, KP_I64, kp_op(b, KP_MUL, wanted, share)), 1);
}

static KpRefs run_trips(KpReverser *r, KpRef ref, KpRef first, KpRef end, const KpRef *state)
{
    KpBuilder *b = r->b;
    const KpStack *stack = r->stacks[ref];
    KpLoop loop = kp_loop_open(b, KP_FLAG_FINITE);
    KpRef *carried = KP_NEW(b->arena, KpRef, stack->arrays.count);
    for (uint32_t k = 0; k < stack->arrays.count; k++)
        carried[k] = kp_loop_carry(b, &loop, state[k], 0);
    KpRef trip = kp_loop_carry(b, &loop, first, KP_FLAG_NONNEGATIVE);
    enter_trip(r, ref, trip, carried);
    kp_replay_region(r, stack->loop->regions, KP_NO_OWNER);
    KpRefs next = state_of(r, ref, stack->loop->regions->yields.items);
    trip = kp_op_int(b, KP_ADD, trip, 1);
    KP_PUSH(b->arena, next, trip);
    kp_loop_close(b, &loop, kp_op(b, KP_LT, trip, end), next.items, next.items);
    return next;
}

/* Leaves the state at the start of `trip` on top of the stack, and returns its slot. `marks` has
 * the trip of each slot. Only the trip that is wanted ever takes the spare slot. */
static KpRef reach_trip(KpReverser *r, KpRef ref, KpRef marks, KpRef top, KpRef trip)
{
    KpBuilder *b = r->b;
    const KpStack *stack = r->stacks[ref];
    KpBranch behind = kp_if_open(b, kp_op(b, KP_LT, kp_array_load(b, marks, top), trip), 0);
    KpLoop loop = kp_loop_open(b, KP_FLAG_FINITE);
    KpRef slot = kp_loop_carry(b, &loop, top, KP_FLAG_NONNEGATIVE);
    KpRef first = kp_array_load(b, marks, slot), distance = kp_op(b, KP_SUB, trip, first);
    KpRef free_slots =
        kp_op(b, KP_SUB, kp_int(b, KP_I64, stack->slots - 1), kp_cast(b, KP_I64, slot));
    KpBranch is_far = kp_if_open(b, kp_op(b, KP_LT, free_slots, distance), 0);
    KpRef stride =
        kp_if_end(b, &is_far, choose_stride(b, distance, free_slots), kp_int(b, KP_I64, 1));
    KpRef end = kp_op(b, KP_ADD, first, stride);
    KpRefs state = run_trips(r, ref, first, end, peek(b, stack, slot));
    slot = kp_op_int(b, KP_ADD, slot, 1);
    push(b, stack, slot, state.items);
    kp_array_store(b, marks, slot, end);
    kp_loop_close(b, &loop, kp_op(b, KP_LT, end, trip), &slot, &slot);
    return kp_if_end(b, &behind, slot, top);
}

/* Opens a trip's adjoint, given those of what it yields, and leaves the gathering open. */
static KpGathering reverse_trip(KpReverser *r, KpRef ref, const KpAdjoint *yielded)
{
    const KpRegion *body = kp_inst(r->s->function, ref)->regions;
    KpGathering gathering = kp_gathering_open(r);
    for (uint32_t k = 0; k < body->yields.count; k++)
        kp_accumulate(r, body->yields.items[k], yielded[k]);
    kp_reverse_region(r, body);
    return gathering;
}

/* Closes the gathering and the loop. What the trips owe to values from outside is summed over them.
 * Returns the loop's results, of which the first are for `next`. */
static const KpRef *close_trips(KpReverser *r, KpRef ref, KpGathering gathering, KpLoop *loop,
                                KpRefs next, KpRef again)
{
    KpBuilder *b = r->b;
    KpValueAdjoints outer = kp_gathering_close(r, gathering, ref);
    size_t first = next.count;
    for (size_t k = 0; k < outer.count; k++) {
        const KpValueAdjoint *item = &outer.items[k];
        KpAdjoint total = kp_filled_adjoint(r, (KpAdjoint){0}, item->ref);
        total.value = kp_loop_carry(b, loop, total.value, 0);
        total.gate = kp_loop_carry(b, loop, total.gate, 0);
        total = kp_filled_adjoint(r, kp_add_adjoints(r, total, item->adjoint), item->ref);
        KP_PUSH(b->arena, next, total.value);
        KP_PUSH(b->arena, next, total.gate);
    }
    kp_loop_close(b, loop, again, next.items, next.items);
    for (size_t k = 0; k < outer.count; k++)
        kp_accumulate(r, outer.items[k].ref,
                      (KpAdjoint){next.items[first + 2 * k], next.items[first + 2 * k + 1], true});
    return next.items;
}

static void reverse_sum(KpReverser *r, KpRef ref, const KpInst *inst, const KpAdjoint *results)
{
    KpBuilder *b = r->b;
    kp_log_seek(b, r->log, r->places[ref]);
    KpLoop loop = kp_loop_open(b, flags_of(inst));
    carry_forward(r, ref, &loop);
    kp_replay_region(r, inst->regions, ref);
    KpRefs next = next_forward(r, ref);
    KpRef again = kp_mapped(&r->replay, inst->regions->again), place = kp_log_tell(b, r->log);
    KpGathering gathering = reverse_trip(r, ref, results);
    kp_log_seek(b, r->log, place);
    close_trips(r, ref, gathering, &loop, next, again);
    for (uint32_t k = 0; k < inst->arg_count; k++)
        kp_accumulate(r, inst->args[k], results[k]);
}

static bool carries_adjoint(const KpReverser *r, KpRef loop, uint32_t index)
{
    return r->s->active[kp_inst(r->s->function, loop)->regions->params.items[index]] ||
           r->s->active[kp_result(loop, index)];
}

static void reverse_trips(KpReverser *r, KpRef ref, const KpInst *inst, KpAdjoint *adjoints)
{
    KpBuilder *b = r->b;
    const KpStack *stack = r->stacks[ref];
    const KpRef *params = inst->regions->params.items;
    KpRef last = kp_op_int(b, KP_SUB, stack->trips, 1), zero = kp_int(b, KP_I32, 0);
    KpRef overflowed = kp_op(b, KP_LT, kp_int(b, KP_I64, stack->slots), stack->trips);
    KpRef marks = stack->arrays.count ? kp_array_local(b, KP_I64, stack->slots + 1) : 0;
    if (marks)
        kp_array_store(b, marks, zero, kp_int(b, KP_I64, 0));
    for (uint32_t k = 0; k < inst->arg_count; k++)
        if (carries_adjoint(r, ref, k))
            adjoints[k] = kp_filled_adjoint(r, adjoints[k], params[k]);

    KpLoop loop = kp_loop_open(b, flags_of(inst));
    KpRef trip = kp_loop_carry(b, &loop, last, KP_FLAG_NONNEGATIVE);
    KpRef top = kp_loop_carry(b, &loop, zero, 0), slot = kp_cast(b, KP_I32, trip);
    for (uint32_t k = 0; k < inst->arg_count; k++) {
        if (!carries_adjoint(r, ref, k))
            continue;
        adjoints[k].value = kp_loop_carry(b, &loop, adjoints[k].value, 0);
        adjoints[k].gate = kp_loop_carry(b, &loop, adjoints[k].gate, 0);
    }
    if (marks) {
        KpBranch is_long = kp_if_open(b, overflowed, 0);
        slot = kp_if_end(b, &is_long, reach_trip(r, ref, marks, top, trip), slot);
    }
    enter_trip(r, ref, trip, peek(b, stack, slot));
    kp_replay_region(r, inst->regions, ref);
    KpGathering gathering = reverse_trip(r, ref, adjoints);

    KpRefs next = {0};
    KP_PUSH(b->arena, next, kp_op_int(b, KP_SUB, trip, 1));
    KP_PUSH(b->arena, next, kp_op_int(b, KP_SUB, slot, 1));
    for (uint32_t k = 0; k < inst->arg_count; k++) {
        if (!carries_adjoint(r, ref, k))
            continue;
        KpAdjoint earlier = kp_filled_adjoint(r, kp_adjoint_of(r, params[k]), params[k]);
        KP_PUSH(b->arena, next, earlier.value);
        KP_PUSH(b->arena, next, earlier.gate);
    }
    const KpRef *starts = close_trips(r, ref, gathering, &loop, next, kp_cast(b, KP_BOOL, trip));
    for (uint32_t k = 0; k < inst->arg_count; k++) {
        if (!carries_adjoint(r, ref, k))
            continue;
        starts += 2;
        kp_accumulate(r, inst->args[k], (KpAdjoint){starts[0], starts[1], true});
    }
}

void kp_reverse_loop(KpReverser *r, KpRef ref)
{
    const KpInst *inst = kp_inst(r->s->function, ref);
    KpAdjoint *results = kp_result_adjoints(r, ref);
    const KpStack *stack = r->stacks[ref];
    bool saves = stack && stack->arrays.count;
    kp_remark(r->s->d->derivation->remarks, inst->span, "adjoint",
              saves   ? "stacked"
              : stack ? "counted"
                      : "summed",
              saves ? stack->slots : 0);
    if (stack)
        reverse_trips(r, ref, inst, results);
    else
        reverse_sum(r, ref, inst, results);
}
