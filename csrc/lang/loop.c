/* Loops: unrolled when their trips are few and known, else as a test and then a loop that tests at
 * its end. With the test at the end, a counter changes outside any branch, so lanes share it. */
#include "lang/tensor.h"

#include <string.h>

enum {
    /* Times max_unroll, the size that unrolling may reach: nested loops would multiply. */
    UNROLLED_SIZE_PER_TRIP = 128,
    CROWDED_SIZE = 30000, /* of a function that takes seconds to compile */
    ACCESS_SIZE = 8,
    BRIEF_TRIPS = 256,
};

typedef struct KpLoopFrame {
    struct KpLoopFrame *outer;
    KpLoop loop;
    KpValue *carried; /* by variable, its value at the start of a trip; UNBOUND if not carried */
    KpRefs order;     /* the carried variables */
    uint32_t bound_count; /* how many of those had values before the loop */
    KpRef first;          /* of the values that the loop makes */
} KpLoopFrame;

/* What a `for` runs over: a range, and the array or tuple that it indexes, if any. */
typedef struct Sequence {
    KpRef start, stop, step;
    KpValue source;
} Sequence;

static KpValue carry(KpLower *l, KpLoopFrame *frame, uint32_t variable, KpValue start)
{
    KpRefs refs = {0};
    kp_flatten(l, start, &refs);
    for (uint32_t k = 0; k < refs.count; k++)
        refs.items[k] = kp_loop_carry(l->b, &frame->loop, refs.items[k], 0);
    KP_PUSH(l->arena, frame->order, variable);
    return frame->carried[variable] = kp_unflatten(l, start, &(const KpRef *){refs.items});
}

static KpValue earlier_value(KpLower *l, KpLoopFrame *frame, uint32_t variable, KpValue form)
{
    if (frame && frame->carried[variable].kind != KP_VALUE_UNBOUND)
        return frame->carried[variable];
    if (frame)
        return carry(l, frame, variable, earlier_value(l, frame->outer, variable, form));
    /* Among the constants, where both arms of any branch can see it. */
    KpScope *here = kp_move_to(l->b, kp_bool(l->b, false));
    KpValue zero = kp_zero(l, form);
    l->b->scope = here;
    return zero;
}

KpValue kp_earlier_value(KpLower *l, uint32_t variable, KpValue form)
{
    return earlier_value(l, l->loop, variable, form);
}

static void carry_if_bound(KpLower *l, const char *name, void *context)
{
    (void)context;
    uint32_t variable = kp_find_variable(l, name);
    KpValue *value = &l->variables[variable];
    bool is_bound = value->kind != KP_VALUE_UNBOUND && value->kind != KP_VALUE_CONFLICT;
    if (is_bound && l->loop->carried[variable].kind == KP_VALUE_UNBOUND)
        *value = carry(l, l->loop, variable, *value);
}

static void check_lifetimes(KpLower *l, const KpLoopFrame *frame, const KpRefs *next, uint32_t at)
{
    for (uint32_t k = 0; k < frame->bound_count; k++) {
        KpRefs params = {0};
        kp_flatten(l, frame->carried[frame->order.items[k]], &params);
        for (uint32_t leaf = 0; leaf < params.count; leaf++)
            if (kp_outlives_trip(l, frame->first, params.items[leaf], next, next->items[at++]))
                kp_refuse(
                    l, KP_ERROR_COMPILE,
                    "`%s` would keep an array that the next trip of this loop makes anew, in "
                    "the same memory; make both arrays before the loop, and swap or copy them",
                    l->names.items[frame->order.items[k]]);
    }
}

/* Closes the loop, whose first carry is `counter` if that is not 0. */
static void close_frame(KpLower *l, KpLoopFrame *frame, KpRef again, KpRef counter)
{
    KpRefs next = {0};
    if (counter)
        KP_PUSH(l->arena, next, counter);
    /* What this trip made is carried only so that it comes out. */
    for (uint32_t k = KP_VARIABLE_STOPPED; k < l->names.count; k++) {
        KpRefs refs = {0};
        kp_flatten(l, l->variables[k], &refs);
        bool is_inside = false;
        for (uint32_t at = 0; at < refs.count; at++)
            is_inside |= l->b->places.items[refs.items[at]].scope == frame->loop.scope;
        if (is_inside && frame->carried[k].kind == KP_VALUE_UNBOUND)
            carry(l, frame, k, earlier_value(l, NULL, k, l->variables[k]));
    }
    for (uint32_t k = 0; k < frame->order.count; k++) {
        uint32_t variable = frame->order.items[k];
        KpValue *value = &l->variables[variable], carried = frame->carried[variable];
        if (!kp_same_form(*value, carried)) {
            if (value->kind > KP_VALUE_UNBOUND && value->kind != KP_VALUE_CONFLICT &&
                strcmp(l->names.items[variable], "_") != 0)
                kp_refuse(l, KP_ERROR_COMPILE_TYPE, "`%s` changes from %s to %s in this loop",
                          l->names.items[variable], kp_describe(l, carried),
                          kp_describe(l, *value));
            value->kind = value->kind == KP_VALUE_UNBOUND ? KP_VALUE_UNBOUND : KP_VALUE_CONFLICT;
        }
        kp_flatten(l, kp_same_form(*value, carried) ? *value : carried, &next);
    }
    check_lifetimes(l, frame, &next, counter != 0);
    kp_loop_close(l->b, &frame->loop, again, next.items, next.items);
    const KpRef *results = next.items + (counter != 0);
    for (uint32_t k = 0; k < frame->order.count; k++) {
        KpValue *value = &l->variables[frame->order.items[k]];
        KpValue result = kp_unflatten(l, frame->carried[frame->order.items[k]], &results);
        if (kp_same_form(*value, result))
            *value = result;
    }
    l->variables[KP_VARIABLE_LEFT] = l->variables[KP_VARIABLE_STOPPED];
    l->loop = frame->outer;
    kp_return_table(l, frame->carried);
}

static KpRef comes_before(KpBuilder *b, const Sequence *sequence, KpRef x, KpRef y)
{
    return kp_op(b, KP_SELECT, kp_op_int(b, KP_LT, sequence->step, 0), kp_op(b, KP_LT, y, x),
                 kp_op(b, KP_LT, x, y));
}

/* Whether a value follows `counter`. A longer step is compared with the distance left, since adding
 * it may overflow. */
static KpRef has_next(KpBuilder *b, const Sequence *sequence, KpRef counter)
{
    KpRef step = sequence->step;
    KpType type = kp_type_of(b, step);
    if (kp_is_int(b, step, 1) || (kp_is_signed(type) && kp_is_int(b, step, -1)))
        return comes_before(b, sequence, kp_op(b, KP_ADD, counter, step), sequence->stop);
    KpRef ahead = kp_op(b, KP_SUB, sequence->stop, counter);
    KpRef distance =
        kp_op(b, KP_SELECT, kp_op_int(b, KP_LT, step, 0), kp_op(b, KP_NEG, ahead), ahead);
    type = kp_unsigned_of(type);
    return kp_op(b, KP_LT, kp_cast(b, type, kp_op(b, KP_ABS, step)), kp_cast(b, type, distance));
}

/* The number of trips, or -1 if it is not known. */
static int64_t count_trips(KpBuilder *b, const Sequence *sequence)
{
    KpScalar start, stop, step;
    if (!kp_constant_of(b, sequence->start, &start) || !kp_constant_of(b, sequence->stop, &stop) ||
        !kp_constant_of(b, sequence->step, &step) || step.u == 0)
        return -1;
    if (kp_is_int(b, comes_before(b, sequence, sequence->start, sequence->stop), false))
        return 0;
    bool descends = kp_is_signed(kp_type_of(b, sequence->step)) && step.i < 0;
    uint64_t distance = descends ? start.u - stop.u : stop.u - start.u;
    uint64_t more = (distance - 1) / (descends ? 0 - step.u : step.u);
    return more < INT64_MAX ? (int64_t)more + 1 : -1;
}

static void lower_trip(KpLower *l, const KpNode *node, const Sequence *sequence, KpRef counter)
{
    l->variables[KP_VARIABLE_LEFT] = kp_runtime(l, kp_bool(l->b, false));
    if (sequence) {
        KpValue item = kp_runtime(l, counter);
        kp_at(l, node->value);
        if (sequence->source.kind != KP_VALUE_RANGE)
            item = kp_subscript(l, sequence->source, &item, 1);
        else if (sequence->source.count == 4)
            item = kp_runtime(l, kp_op(l->b, KP_SUB, sequence->source.items[3].ref, counter));
        kp_assign(l, node->target, item);
    }
    kp_lower_block(l, node->body);
    kp_at(l, node);
}

static KpRef lower_test(KpLower *l, const KpNode *node)
{
    return kp_truth(l, kp_lower_expression(l, node->value));
}

/* The loop itself, once its first test has passed. `sequence` is NULL for a `while`. */
static void lower_trips(KpLower *l, const KpNode *node, const Sequence *sequence)
{
    KpBuilder *b = l->b;
    int64_t trips = sequence ? count_trips(b, sequence) : -1;
    uint32_t flags = sequence ? KP_FLAG_FINITE : 0;
    if (sequence && node->is_synthetic) /* a run of a query */
        flags |= KP_FLAG_OVERLAPPING;
    if (trips >= 0 && trips <= BRIEF_TRIPS)
        flags |= KP_FLAG_BRIEF;
    KpLoopFrame frame = {.outer = l->loop, .loop = kp_loop_open(b, flags)};
    frame.carried = kp_take_table(l, NULL);
    frame.first = b->function->insts.count;
    l->loop = &frame;
    KpRef counter = 0;
    if (sequence) {
        bool is_nonnegative = kp_is_nonnegative(b->function, sequence->start) &&
                              kp_is_nonnegative(b->function, sequence->step);
        counter = kp_loop_carry(b, &frame.loop, sequence->start,
                                is_nonnegative ? KP_FLAG_NONNEGATIVE : 0);
        bool is_target = sequence->source.kind == KP_VALUE_RANGE && sequence->source.count < 4;
        kp_label_counter(l, node, counter, is_target);
    }
    KpNode trip = {.target = node->target, .body = node->body};
    kp_each_assigned(l, (KpNodes){&trip, 1}, carry_if_bound, NULL);
    kp_each_mutated(l, (KpNodes){sequence ? &trip : node, 1}, carry_if_bound, NULL);
    frame.bound_count = frame.order.count;
    lower_trip(l, node, sequence, counter);

    KpRef again = kp_op(b, KP_NOT, l->variables[KP_VARIABLE_STOPPED].ref);
    if (sequence) {
        again = kp_op(b, KP_AND, again, has_next(b, sequence, counter));
        counter = kp_op(b, KP_ADD, counter, sequence->step);
    } else if (!kp_is_int(b, again, false)) {
        KpBranch goes_on = kp_if_open(b, again, 0);
        again = kp_if_end(b, &goes_on, lower_test(l, node), kp_bool(b, false));
    }
    close_frame(l, &frame, again, counter);
}

static void lower_rolled(KpLower *l, const KpNode *node, const Sequence *sequence)
{
    KpRef enters = sequence ? comes_before(l->b, sequence, sequence->start, sequence->stop)
                            : lower_test(l, node);
    if (kp_is_int(l->b, enters, true)) {
        lower_trips(l, node, sequence);
    } else if (!kp_is_int(l->b, enters, false)) {
        KpFork fork = kp_fork_open(l, enters);
        lower_trips(l, node, sequence);
        kp_fork_close(l, &fork);
    }
}

typedef struct Survey {
    const char *counter;
    bool jumps;         /* a break or continue of this loop */
    bool has_static;    /* that mentions a variable */
    bool counts_static; /* one that mentions the counter */
} Survey;

static void survey(KpLower *l, Survey *found, KpNodes nodes, bool is_own_level)
{
    kp_check_stack(l);
    for (const KpNode *node = nodes.at; node < nodes.at + nodes.count; node++) {
        bool is_loop = node->kind == KP_NODE_FOR || node->kind == KP_NODE_WHILE;
        found->jumps |=
            is_own_level && (node->kind == KP_NODE_BREAK || node->kind == KP_NODE_CONTINUE);
        for (uint32_t k = 0; node->kind == KP_NODE_STATIC && k < node->items.count; k++) {
            found->has_static = true;
            found->counts_static |= strcmp(node->items.at[k].text, found->counter) == 0;
        }
        survey(l, found, (KpNodes){node->value, node->value != NULL}, false);
        survey(l, found, (KpNodes){node->target, node->target != NULL}, false);
        survey(l, found, node->items, false);
        survey(l, found, node->body, is_own_level && !is_loop);
        survey(l, found, node->otherwise, is_own_level);
    }
}

static int64_t size_since(const KpBuilder *b, KpRef first)
{
    int64_t size = 0;
    for (KpRef ref = first; ref < b->function->insts.count; ref++) {
        KpOp op = kp_built(b, ref)->op;
        size += kp_is_access(op) ? ACCESS_SIZE : op > KP_RESULT;
    }
    return size;
}

static bool was_too_large(const KpLower *l, const KpNode *loop)
{
    for (uint32_t k = 0; k < l->large_loops.count; k++)
        if (l->large_loops.items[k] == loop)
            return true;
    return false;
}

/* Unless it is forced, unrolling stops after one trip if the rest would be too large. That still
 * makes two copies, which nested loops multiply. So a crowded function gets only one of a loop that
 * has been too large before. */
static void lower_unrolled(KpLower *l, const KpNode *node, Sequence sequence, int64_t trips,
                           bool is_forced)
{
    KpRef first = l->b->function->insts.count;
    int64_t budget = (int64_t)UNROLLED_SIZE_PER_TRIP * l->unit->options->max_unroll;
    bool rolls = false;
    for (int64_t trip = 0; trip < trips && !rolls; trip++) {
        if (kp_flag_is(l, KP_VARIABLE_STOPPED, true))
            break;
        bool is_guarded = !kp_flag_is(l, KP_VARIABLE_STOPPED, false);
        KpFork guard = is_guarded ? kp_guard_open(l, KP_VARIABLE_STOPPED) : (KpFork){0};
        bool is_large = trip == 1 && !is_forced && size_since(l->b, first) * trips > budget;
        if (is_large && !was_too_large(l, node))
            KP_PUSH(l->arena, l->large_loops, node);
        rolls = is_large
                    ? trips > 2
                    : trip == 0 && !is_forced && first > CROWDED_SIZE && was_too_large(l, node);
        if (rolls)
            lower_rolled(l, node, &sequence);
        else
            lower_trip(l, node, &sequence, sequence.start);
        l->variables[KP_VARIABLE_LEFT] = l->variables[KP_VARIABLE_STOPPED];
        if (is_guarded)
            kp_guard_close(l, &guard);
        sequence.start = kp_op(l->b, KP_ADD, sequence.start, sequence.step);
    }
}

static Sequence sequence_of(KpLower *l, KpValue source)
{
    if (source.kind == KP_VALUE_RANGE)
        return (Sequence){source.items[0].ref, source.items[1].ref, source.items[2].ref, source};
    KpRef stop = kp_length_of(l, source);
    if (!stop)
        kp_refuse(l, KP_ERROR_COMPILE,
                  "a loop runs over a range, an array, a vector, a tuple or a query, not %s",
                  kp_describe(l, source));
    return (Sequence){kp_int(l->b, KP_I32, 0), stop, kp_int(l->b, KP_I32, 1), source};
}

/* An inner loop is lowered once for each trip of the outer one, but is noted once. */
static void note_unrolling(KpLower *l, const KpNode *node, int64_t trips)
{
    KpProgram *program = l->unit->program;
    for (uint32_t k = 0; k < program->unrollings.count; k++) {
        KpUnrolling *known = &program->unrollings.items[k];
        const KpPosition *at = kp_program_position(program, known->span);
        if (at->line == node->value->line && strcmp(at->path, l->path) == 0) {
            known->trips = trips > known->trips ? trips : known->trips;
            return;
        }
    }
    kp_at(l, node->value);
    KP_PUSH(l->arena, program->unrollings, (KpUnrolling){l->b->span, trips});
}

static void lower_for(KpLower *l, const KpNode *node, KpValue source)
{
    Sequence sequence = sequence_of(l, source);
    int64_t trips = count_trips(l->b, &sequence);
    Survey found = {.counter = node->target->kind == KP_NODE_NAME ? node->target->text : ""};
    survey(l, &found, node->body, true);
    bool is_short = trips <= l->unit->options->max_unroll;
    bool has_no_choice = found.counts_static || sequence.source.kind == KP_VALUE_TUPLE;
    bool is_forced = has_no_choice || (found.has_static && is_short);
    if (has_no_choice && !l->definition->is_library)
        note_unrolling(l, node, trips);
    if (is_forced && trips > KP_MAX_UNROLLED_TRIPS)
        kp_refuse(l, KP_ERROR_COMPILE, "static(...) unrolls this loop, which has over %d trips",
                  KP_MAX_UNROLLED_TRIPS);
    if (trips >= 0 && (is_forced || (is_short && !found.jumps)))
        lower_unrolled(l, node, sequence, trips, is_forced);
    else
        lower_rolled(l, node, &sequence);
}

void kp_lower_loop(KpLower *l, const KpNode *node)
{
    l->loop_depth++;
    bool is_for = node->kind == KP_NODE_FOR;
    KpValue source = is_for ? kp_lower_expression(l, node->value) : (KpValue){0};
    const KpNode *query =
        is_for ? kp_open_for_query(l, node, source) : kp_open_while_query(l, node);
    if (query) {
        lower_rolled(l, query, NULL);
        kp_close_query(l);
    } else if (is_for) {
        lower_for(l, node, source);
    } else {
        lower_rolled(l, node, NULL);
    }
    l->loop_depth--;

    bool runs_else = node->otherwise.count && !kp_flag_is(l, KP_VARIABLE_STOPPED, true);
    bool is_guarded = runs_else && !kp_flag_is(l, KP_VARIABLE_STOPPED, false);
    KpFork guard = {0};
    if (is_guarded) {
        guard = kp_guard_open(l, KP_VARIABLE_STOPPED);
        /* A break ends this loop only: outside it, just a return still counts. */
        for (uint32_t flag = 0; flag < KP_VARIABLE_RETURNED; flag++)
            guard.other[flag] = guard.other[KP_VARIABLE_RETURNED];
    }
    kp_set_flags(l, KP_VARIABLE_STOPPED, l->variables[KP_VARIABLE_RETURNED].ref);
    if (runs_else)
        kp_lower_block(l, node->otherwise);
    if (is_guarded)
        kp_fork_close(l, &guard);
}
