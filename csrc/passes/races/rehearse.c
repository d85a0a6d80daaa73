/* rehearse.c: interpret a lowered kernel for one thread, on symbols in place of its data.
 * Holds: a branch whose test is not known is run both ways, and nothing in it counts as certain. A
 *        loop is followed for a few trips. A load counts only if its value is sure to be used,
 * since a red-black update may well read its neighbours before it looks at its colour. */
#include "passes/races/rehearse.h"

enum { MAX_TRIPS = 3, MAX_EVENTS = 512 };

/* The loads that a value comes from. */
typedef struct Origin {
    struct Origin *from[2];
    uint32_t event; /* if it comes from nothing else */
    bool is_observed;
} Origin;

/* All or part of an array parameter, with the strides that it would have if it were contiguous. */
typedef struct View {
    uint32_t array;
    unsigned parameter;
    uint64_t start, strides[KP_MAX_RANK];
    int64_t shape[KP_MAX_RANK];
} View;

/* A compound parameter is known as its offset in the block. */
typedef struct KpRehearsed {
    KpSymbol symbol;
    Origin *origin;
    const View *view; /* NULL for an array that cannot be followed */
} Value;

typedef struct Thread {
    KpRehearsal *r;
    uint32_t number, first_event;
    const int64_t *coordinates;
    const KpFunction *function;
    Value *values;
    unsigned doubts; /* the branches around here whose tests are not known */
    /* The arrays that it may have written in ways that are not among its events. */
    KP_LIST(uint32_t) clouded;
} Thread;

static const Value vague;

static Value known(KpScalar bits)
{
    return (Value){.symbol = {KP_KNOWN, bits}};
}

static Value symbolic(uint64_t first, uint64_t second)
{
    return (Value){.symbol = {KP_SYMBOLIC, {.u = kp_mix(kp_mix(0, first), second)}}};
}

static bool is_known(Value value)
{
    return value.symbol.knowledge == KP_KNOWN;
}

static bool is_number(Value value, KpType type, int number)
{
    return is_known(value) &&
           (kp_is_float(type) ? value.symbol.bits.f == number : value.symbol.bits.i == number);
}

static Value value_of(const Thread *t, KpRef ref)
{
    const KpInst *inst = kp_inst(t->function, ref);
    return inst->op == KP_CONST ? known(inst->constant) : t->values[ref];
}

static Origin *join(const Thread *t, Origin *first, Origin *second)
{
    if (!first || !second || first == second)
        return first ? first : second;
    return kp_copy(t->r->arena, &(Origin){.from = {first, second}}, sizeof(Origin));
}

static void observe(const Thread *t, Origin *origin)
{
    KP_LIST(Origin *) pending = {0}; /* a chain may be too long to follow by recursion */
    while (origin || pending.count) {
        if (!origin || origin->is_observed) {
            origin = pending.count ? pending.items[--pending.count] : NULL;
            continue;
        }
        origin->is_observed = true;
        if (origin->from[0])
            KP_PUSH(t->r->arena, pending, origin->from[1]);
        else
            t->r->events.items[origin->event].is_observed = true;
        origin = origin->from[0];
    }
}

/* Some function of `operands`, which `name` tells from others. */
static Value combine(const Thread *t, uint64_t name, const Value *operands, uint32_t count)
{
    Value result = symbolic(name, count);
    for (const Value *operand = operands; operand < operands + count; operand++) {
        result.symbol.bits.u = kp_mix(result.symbol.bits.u, operand->symbol.bits.u);
        if (!operand->symbol.knowledge)
            result.symbol.knowledge = KP_VAGUE;
        result.origin = join(t, result.origin, operand->origin);
    }
    return result;
}

static Value choose(const Thread *t, Value test, Value first, Value second)
{
    if (is_known(test))
        return test.symbol.bits.u ? first : second;
    if (first.view ? first.view == second.view
                   : first.symbol.knowledge && second.symbol.knowledge &&
                         !kp_symbols_differ(first.symbol, second.symbol))
        return first;
    first.origin = second.origin = NULL; /* neither is sure to be used */
    return combine(t, KP_SELECT, (Value[]){test, first, second}, 3);
}

/* Hashes add and multiply as the values do, so two spellings of one polynomial agree: thread (i, j)
 * and thread (j, i) find the same `length(a[i] - a[j])`. */
static uint64_t hash_of(KpOp op, KpType type, const Value *operands, uint64_t otherwise)
{
    uint64_t terms[2];
    for (unsigned k = 0; k < 2; k++)
        terms[k] = is_known(operands[k]) ? kp_mix(type, operands[k].symbol.bits.u)
                                         : operands[k].symbol.bits.u;
    switch (op) {
    case KP_ADD:
        return terms[0] + terms[1];
    case KP_SUB:
        return terms[0] - terms[1];
    case KP_MUL:
        return terms[0] * terms[1];
    case KP_NEG:
        return -terms[0];
    case KP_ABS:
    case KP_COS:
    case KP_COSH:
        return kp_mix(op, terms[0] < -terms[0] ? terms[0] : -terms[0]);
    default:
        return kp_ops[op].traits & KP_COMMUTES ? kp_mix(op, terms[0]) + kp_mix(op, terms[1])
                                               : otherwise;
    }
}

/* Masks are often written as `and`, `or`, or products with 0 and 1. */
static Value apply(const Thread *t, KpOp op, KpType type, KpType operand_type,
                   const Value *operands, uint32_t count)
{
    Value result = combine(t, op + ((uint64_t)type << 8), operands, count);
    KpScalar bits[3] = {{0}};
    bool are_known = true;
    for (uint32_t k = 0; k < count; k++) {
        bits[k] = operands[k].symbol.bits;
        are_known &= is_known(operands[k]);
    }
    if (are_known) {
        result.symbol.knowledge =
            kp_evaluate(op, type, operand_type, bits, &result.symbol.bits) ? KP_KNOWN : KP_VAGUE;
        return result;
    }
    for (uint32_t k = 0; count == 2 && k < 2; k++) {
        bool is_zero = is_number(operands[k], type, 0), is_one = is_number(operands[k], type, 1);
        bool is_true = is_one && type == KP_BOOL;
        if (((op == KP_MUL || op == KP_AND) && is_zero) || (op == KP_OR && is_true))
            return operands[k];
        if (((op == KP_ADD || op == KP_OR || (op == KP_SUB && k)) && is_zero) ||
            (op == KP_MUL && is_one) || (op == KP_AND && is_true))
            return operands[!k];
    }
    result.symbol.bits.u = hash_of(op, type, operands, result.symbol.bits.u);
    return result;
}

/* An integer in the block. The memo learns that searches depend on it. */
static Value read_input(const Thread *t, KpType type, size_t offset)
{
    KpRaceMemo *memo = t->r->search->memo;
    unsigned at = 0;
    while (at < memo->input_count && memo->inputs[at].offset != offset)
        at++;
    if (kp_is_float(type) || at == KP_MAX_RACE_INPUTS)
        return symbolic(KP_ARGUMENT, offset);
    memo->inputs[at].offset = (uint16_t)offset;
    memo->inputs[at].bytes = (uint16_t)kp_element_bytes(type);
    memo->input_count += at == memo->input_count;
    return known(kp_scalar_load(type, (const char *)t->r->search->arguments + offset));
}

static Value as_array(const Thread *t, View view)
{
    return (Value){.view = kp_copy(t->r->arena, &view, sizeof view)};
}

static Value read_array(const Thread *t, KpType type, unsigned parameter, size_t offset)
{
    const KpSuspects *suspects = &t->r->search->plan->suspects;
    View view = {.array = (uint32_t)offset, .parameter = parameter};
    for (unsigned k = suspects->pair_count; k-- > 0;)
        if (t->r->twins >> k & 1 && suspects->pairs[k].second == view.array)
            view.array = suspects->pairs[k].first;
    uint64_t bytes = kp_element_bytes(type);
    for (unsigned axis = kp_rank_of(type); axis-- > 0;) {
        Value extent = read_input(
            t, KP_I64, offset + offsetof(KpArrayArgument, shape) + axis * sizeof(int64_t));
        view.shape[axis] = extent.symbol.bits.i;
        view.strides[axis] = bytes;
        if (!is_known(extent) || __builtin_mul_overflow(bytes, extent.symbol.bits.u, &bytes))
            return vague;
    }
    return as_array(t, view);
}

/* Moves `place` along an axis. False if the index is not known, or out of range. */
static bool step_along(const View *view, unsigned axis, Value index, uint64_t *place)
{
    int64_t at = index.symbol.bits.i;
    at += at < 0 ? view->shape[axis] : 0;
    *place += (uint64_t)at * view->strides[axis];
    return is_known(index) && at >= 0 && at < view->shape[axis];
}

static bool is_clouded(const Thread *t, uint32_t array)
{
    for (uint32_t k = 0; k < t->clouded.count; k++)
        if (t->clouded.items[k] == array)
            return true;
    return false;
}

static void cloud(Thread *t, uint32_t array)
{
    if (!is_clouded(t, array))
        KP_PUSH(t->r->arena, t->clouded, array);
}

static Value narrow_view(Thread *t, const KpInst *inst, const Value *operands)
{
    if (!operands->view)
        return vague;
    View view = *operands->view;
    unsigned axis = inst->op == KP_INSIDE ? 0 : inst->immediate;
    bool is_followed = step_along(&view, axis, operands[1], &view.start);
    for (uint32_t k = 2; k < inst->arg_count; k++)
        is_followed &= is_known(operands[k]);
    if (!is_followed) {
        if (t->r->search->plan->uses[view.parameter].written)
            cloud(t, view.array);
        return vague;
    }
    if (inst->op == KP_VIEW) {
        for (; axis + 1 < KP_MAX_RANK; axis++) {
            view.shape[axis] = view.shape[axis + 1];
            view.strides[axis] = view.strides[axis + 1];
        }
        return as_array(t, view);
    }
    view.start += inst->offset;
    view.shape[axis] = operands[2].symbol.bits.i;
    view.strides[axis] = inst->op == KP_SLICE ? view.strides[axis] * operands[3].symbol.bits.u
                                              : kp_element_bytes(inst->type);
    return as_array(t, view);
}

static KpEvent *last_write(const Thread *t, const KpEvent *like)
{
    for (uint32_t at = t->r->events.count; at-- > t->first_event;) {
        KpEvent *event = &t->r->events.items[at];
        if (event->touch != KP_TOUCH_LOAD && event->array == like->array &&
            event->place == like->place)
            return event;
    }
    return NULL;
}

static Value load(Thread *t, KpEvent event, bool is_certain)
{
    const KpEvent *written = last_write(t, &event);
    Value value = written ? (Value){.symbol = written->value} : symbolic(event.array, event.place);
    if (!is_certain)
        return value;
    event.value = value.symbol;
    event.is_forwarded = written && written->touch == KP_TOUCH_STORE;
    value.origin = kp_copy(t->r->arena, &(Origin){.event = t->r->events.count}, sizeof(Origin));
    KP_PUSH(t->r->arena, t->r->events, event);
    return value;
}

static void record_write(Thread *t, KpEvent event, const KpInst *inst, Value value)
{
    KpEvent *earlier = last_write(t, &event);
    if (inst->op == KP_STORE) {
        event.touch = KP_TOUCH_STORE;
        event.value = value.symbol;
        event.is_idle = value.symbol.knowledge &&
                        !kp_symbols_differ(value.symbol, symbolic(event.array, event.place).symbol);
    } else {
        event.touch = KP_TOUCH_ATOMIC;
        event.is_idle = inst->immediate == KP_ATOMIC_ADD && is_number(value, inst->type, 0);
    }
    if (earlier)
        earlier->is_overwritten = true;
    KP_PUSH(t->r->arena, t->r->events, event);
}

static Value run_access(Thread *t, const KpInst *inst, const Value *operands)
{
    const View *view = operands->view;
    if (!view)
        return vague;
    unsigned rank = kp_rank_of(kp_inst(t->function, inst->args[0])->type);
    KpEvent event = {view->array, view->start + inst->offset, t->number, inst->span,
                     .parameter = view->parameter};
    bool is_located = true;
    for (unsigned axis = 0; axis < rank; axis++)
        is_located &= step_along(view, axis, operands[1 + axis], &event.place);
    bool is_certain = !t->doubts && t->r->events.count - t->first_event < MAX_EVENTS;
    if (inst->op == KP_LOAD && is_clouded(t, view->array))
        return vague;
    if (inst->op == KP_LOAD)
        return is_located ? load(t, event, is_certain)
                          : combine(t, kp_mix(kp_mix(view->array, view->start), inst->offset),
                                    operands + 1, rank);
    for (uint32_t k = 1; !t->doubts && k < inst->arg_count; k++)
        observe(t, operands[k].origin);
    if (is_located && is_certain)
        record_write(t, event, inst, operands[inst->arg_count - 1]);
    else
        cloud(t, view->array);
    /* Each thread finds something else in an element that they all update. */
    return symbolic(KP_ATOMIC, kp_mix(t->number, (uint64_t)t->r->fuel));
}

static Value evaluate(Thread *t, const KpInst *inst)
{
    Value operands[KP_MAX_RANK + 3] = {0};
    for (uint32_t k = 0; k < inst->arg_count && k < KP_COUNT(operands); k++)
        operands[k] = value_of(t, inst->args[k]);
    if (kp_ops[inst->op].operands == KP_OPERANDS_CHOICE)
        return choose(t, operands[0], operands[1], operands[2]);
    if (kp_ops[inst->op].operands <= KP_OPERANDS_CONVERT)
        return apply(t, inst->op, inst->type, kp_inst(t->function, inst->args[0])->type, operands,
                     inst->arg_count);
    if (kp_is_access(inst->op))
        return run_access(t, inst, operands);
    switch (inst->op) {
    case KP_TID:
        return known((KpScalar){.i = t->coordinates[inst->immediate]});
    case KP_ENSURE:
        return operands[1];
    case KP_SUPPLIED:
        return operands[0];
    case KP_VIEW:
    case KP_SLICE:
    case KP_INSIDE:
        return narrow_view(t, inst, operands);
    case KP_EXTENT:
    case KP_LENGTH:
        return operands->view ? known((KpScalar){.i = operands->view->shape[inst->immediate]})
                              : vague;
    case KP_PART:
        return inst->arg_count == 1 && is_known(operands[0])
                   ? read_input(t, inst->type, operands->symbol.bits.u + inst->offset)
                   : vague;
    default:
        return vague;
    }
}

static void run_region(Thread *t, const KpRegion *region);

static void run_if(Thread *t, KpRef ref, const KpInst *inst)
{
    Value test = value_of(t, inst->args[0]);
    t->doubts += !is_known(test);
    for (unsigned arm = 0; arm < 2; arm++)
        if (!is_known(test) || test.symbol.bits.u == !arm)
            run_region(t, &inst->regions[arm]);
    t->doubts -= !is_known(test);
    for (uint32_t k = 0; k < inst->result_count; k++)
        t->values[kp_result(ref, k)] =
            choose(t, test, value_of(t, inst->regions[0].yields.items[k]),
                   value_of(t, inst->regions[1].yields.items[k]));
}

static void run_loop(Thread *t, KpRef ref, const KpInst *inst)
{
    const KpRegion *body = inst->regions;
    Value *results = &t->values[kp_result(ref, 0)];
    uint32_t first_event = t->r->events.count;
    for (uint32_t k = 0; k < inst->arg_count; k++)
        results[k] = value_of(t, inst->args[k]);
    for (unsigned trip = 0; trip < MAX_TRIPS; trip++) {
        for (uint32_t k = 0; k < inst->arg_count; k++)
            t->values[body->params.items[k]] = results[k];
        run_region(t, body);
        for (uint32_t k = 0; k < inst->arg_count; k++)
            results[k] = value_of(t, body->yields.items[k]);
        Value again = value_of(t, body->again);
        if (!is_known(again))
            break;
        if (!again.symbol.bits.u)
            return;
    }
    /* What came from the data stands for its later values too. A count says nothing of them. */
    for (uint32_t k = 0; k < inst->arg_count; k++) {
        bool is_data = results[k].symbol.knowledge == KP_SYMBOLIC;
        results[k] = is_data ? combine(t, KP_LOOP, &results[k], 1) : vague;
    }
    for (uint32_t at = first_event; at < t->r->events.count; at++)
        if (t->r->events.items[at].touch != KP_TOUCH_LOAD)
            cloud(t, t->r->events.items[at].array);
}

/* No function calls itself, so each needs only one frame. */
static void enter(Thread *t, uint32_t index)
{
    t->function = t->r->search->program->functions.items[index];
    if (!t->r->frames[index])
        t->r->frames[index] = KP_NEW(t->r->arena, Value, t->function->insts.count);
    t->values = t->r->frames[index];
}

static void run_call(Thread *t, KpRef ref, const KpInst *inst)
{
    const Thread caller = *t;
    enter(t, inst->immediate);
    const KpRegion *body = &t->function->body;
    for (uint32_t k = 0; k < inst->arg_count; k++)
        t->values[body->params.items[k]] = value_of(&caller, inst->args[k]);
    run_region(t, body);
    for (uint32_t k = 0; k < inst->result_count; k++)
        caller.values[kp_result(ref, k)] = value_of(t, body->yields.items[k]);
    t->function = caller.function;
    t->values = caller.values;
}

static void run_region(Thread *t, const KpRegion *region)
{
    KP_EACH_INST (ref, region) {
        const KpInst *inst = kp_inst(t->function, ref);
        if (--t->r->fuel < 0)
            return;
        if (inst->op == KP_IF)
            run_if(t, ref, inst);
        else if (inst->op == KP_LOOP)
            run_loop(t, ref, inst);
        else if (inst->op == KP_CALL)
            run_call(t, ref, inst);
        else
            t->values[ref] = evaluate(t, inst);
    }
}

void kp_rehearse(KpRehearsal *r, uint32_t thread, const int64_t *coordinates)
{
    Thread t = {r, thread, r->events.count, .coordinates = coordinates};
    const KpFunctions *functions = &r->search->program->functions;
    if (!r->frames)
        r->frames = KP_NEW(r->arena, Value *, functions->count);
    enter(&t, functions->count - 1);
    const KpRefs *params = &t.function->body.params;
    size_t offset = sizeof(KpGrid);
    for (uint32_t k = 0; k < params->count; k++) {
        KpType type = kp_inst(t.function, params->items[k])->type;
        t.values[params->items[k]] = kp_rank_of(type)       ? read_array(&t, type, k, offset)
                                     : kp_is_compound(type) ? known((KpScalar){.u = offset})
                                                            : read_input(&t, type, offset);
        offset += kp_argument_bytes(type);
    }
    run_region(&t, &t.function->body);
    if (r->fuel < 0)
        r->events.count = t.first_event;
}
