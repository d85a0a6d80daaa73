/* Building ifs, loops and calls. */
#include "ir/build.h"

#include <string.h>

static void leave_scope(KpBuilder *b)
{
    b->scope->is_open = false;
    b->scope = b->scope->outer;
}

static void append(KpBuilder *b, KpRef ref)
{
    const KpInst *inst = kp_built(b, ref);
    KP_PUSH(b->arena, b->scope->region.insts, ref);
    for (uint32_t k = 0; k <= inst->result_count; k++)
        b->places.items[ref + k].scope = b->scope;
}

/* Places `inst`, with a result for each of `typed`, which belong to `owner`. */
static KpRef place_control(KpBuilder *b, KpInst inst, const KpFunction *owner, const KpRefs *typed)
{
    inst.result_count = typed->count;
    KpRef ref = kp_define(b, b->scope, inst);
    for (uint32_t k = 0; k < typed->count; k++) {
        KpType type = kp_inst(owner, typed->items[k])->type;
        kp_define(b, b->scope,
                  (KpInst){.op = KP_RESULT, .type = type, .span = inst.span, .immediate = k});
    }
    append(b, ref);
    return ref;
}

KpRef *kp_call(KpBuilder *b, uint32_t index, const KpFunction *callee, const KpRef *args)
{
    KpInst call = {.op = KP_CALL, .span = b->span, .immediate = index, .args = args};
    call.arg_count = callee->body.params.count;
    b->function->traits |= callee->traits;
    uint32_t nesting = b->scope->depth + 1 + callee->nesting;
    if (nesting > KP_MAX_CALLED_NESTING)
        kp_fail(b->arena, KP_ERROR_COMPILE, kp_program_position(b->program, b->span),
                "calls, branches, loops and early exits nest more than %d deep from here",
                KP_MAX_CALLED_NESTING);
    if (nesting > b->function->nesting)
        b->function->nesting = nesting;
    b->epoch += (callee->traits & KP_WRITES) != 0;
    KpRef ref = place_control(b, call, callee, &callee->body.yields);
    KpRef *results = KP_NEW(b->arena, KpRef, callee->body.yields.count);
    for (uint32_t k = 0; k < callee->body.yields.count; k++)
        results[k] = kp_result(ref, k);
    return results;
}

KpBranch kp_if_open(KpBuilder *b, KpRef condition, uint16_t flags)
{
    KpBranch branch = {.condition = condition, .flags = flags, .span = b->span};
    branch.arms[0] = kp_scope_open(b);
    branch.arms[0]->is_cold = flags & KP_FLAG_UNLIKELY;
    return branch;
}

void kp_if_else(KpBuilder *b, KpBranch *branch)
{
    leave_scope(b);
    branch->arms[1] = kp_scope_open(b);
    branch->arms[1]->is_cold = branch->flags & KP_FLAG_LIKELY;
}

static bool can_speculate(const KpBuilder *b, const KpBranch *branch)
{
    unsigned cost = 0;
    for (int arm = 0; arm < 2; arm++) {
        KP_EACH_INST (ref, &branch->arms[arm]->region) {
            KpOp op = kp_built(b, ref)->op;
            cost += kp_ops[op].cost;
            if (!kp_is_pure(op) || cost > KP_SPECULATED_COST || branch->arms[arm]->is_cold)
                return false;
        }
    }
    return true;
}

static void splice(KpBuilder *b, const KpScope *arm)
{
    KP_EACH_INST (ref, &arm->region)
        append(b, ref);
}

static void place_if(KpBuilder *b, const KpBranch *branch, const KpRef *first, const KpRef *second,
                     uint32_t count, KpRef *results)
{
    KpScalar taken;
    bool may_go = !b->verbatim && !(branch->flags & KP_FLAG_KEPT);
    bool is_decided = may_go && kp_constant_of(b, branch->condition, &taken);
    bool is_flattened = is_decided || (may_go && can_speculate(b, branch));
    for (int arm = 0; is_flattened && arm < 2; arm++)
        if (!is_decided || taken.u == !arm)
            splice(b, branch->arms[arm]);

    /* A value that both arms take from outside needs no result. */
    KpRefs *yields[2] = {&branch->arms[0]->region.yields, &branch->arms[1]->region.yields};
    KpRefs pending = {0};
    uint32_t span = b->span;
    b->span = branch->span;
    for (uint32_t k = 0; k < count; k++) {
        if (is_decided) {
            results[k] = taken.u ? first[k] : second[k];
        } else if (!b->verbatim && kp_is_visible(b, first[k]) && kp_is_visible(b, second[k])) {
            results[k] = kp_op(b, KP_SELECT, branch->condition, first[k], second[k]);
        } else {
            KP_PUSH(b->arena, *yields[0], first[k]);
            KP_PUSH(b->arena, *yields[1], second[k]);
            KP_PUSH(b->arena, pending, k);
        }
    }
    b->span = span;
    if (is_flattened)
        return;
    KpInst inst = {.op = KP_IF, .flags = branch->flags, .span = branch->span};
    inst.args = &branch->condition;
    inst.arg_count = 1;
    inst.regions = KP_NEW(b->arena, KpRegion, 2);
    inst.regions[0] = branch->arms[0]->region;
    inst.regions[1] = branch->arms[1]->region;
    KpRef ref = place_control(b, inst, b->function, yields[0]);
    for (uint32_t k = 0; k < pending.count; k++)
        results[pending.items[k]] = kp_result(ref, k);
}

static bool is_same_element(const KpInst *store, const KpInst *other)
{
    return store->arg_count == other->arg_count &&
           memcmp(store->args, other->args, (store->arg_count - 1) * sizeof(KpRef)) == 0;
}

/* The stores to one element that are the last effects of an arm, last first, if that element can
 * be named outside. */
static KpRefs final_stores(const KpBuilder *b, const KpScope *arm)
{
    KpRefs stores = {0};
    for (uint32_t at = arm->region.insts.count; at-- > 0;) {
        const KpInst *inst = kp_built(b, arm->region.insts.items[at]);
        if (kp_is_pure(inst->op))
            continue;
        bool joins = inst->op == KP_STORE &&
                     (!stores.count || (is_same_element(inst, kp_built(b, stores.items[0])) &&
                                        inst->offset < kp_built(b, stores.items[0])->offset));
        for (uint32_t k = 0; joins && k < inst->arg_count - 1; k++)
            joins = kp_is_visible(b, inst->args[k]);
        if (!joins)
            break;
        KP_PUSH(b->arena, stores, arm->region.insts.items[at]);
    }
    return stores;
}

static bool stores_match(const KpBuilder *b, const KpRefs stores[2])
{
    bool match = stores[0].count && stores[0].count == stores[1].count;
    for (uint32_t k = 0; match && k < stores[0].count; k++) {
        const KpInst *store = kp_built(b, stores[0].items[k]),
                     *other = kp_built(b, stores[1].items[k]);
        uint32_t last = store->arg_count - 1;
        match = is_same_element(store, other) && store->offset == other->offset &&
                kp_type_of(b, store->args[last]) == kp_type_of(b, other->args[last]);
    }
    return match;
}

/* Arms that end by storing to one element yield their values to stores after the `if`, which need
 * no mask. Each store becomes a load that nothing uses, so that an error still names its own line.
 */
static bool merge_stores(KpBuilder *b, const KpBranch *branch, const KpRef *first,
                         const KpRef *second, uint32_t count, KpRef *results)
{
    KpRefs stores[2] = {final_stores(b, branch->arms[0]), final_stores(b, branch->arms[1])};
    if (!stores_match(b, stores))
        return false;
    KpRefs yields[2] = {{0}, {0}};
    for (int arm = 0; arm < 2; arm++) {
        for (uint32_t k = 0; k < count; k++)
            KP_PUSH(b->arena, yields[arm], arm ? second[k] : first[k]);
        for (uint32_t k = 0; k < stores[arm].count; k++) {
            KpInst *check = &b->function->insts.items[stores[arm].items[k]];
            KpRef value = check->args[--check->arg_count];
            check->op = KP_LOAD;
            check->type = kp_type_of(b, value);
            KP_PUSH(b->arena, yields[arm], value);
        }
    }
    place_if(b, branch, yields[0].items, yields[1].items, yields[0].count, yields[0].items);
    for (uint32_t k = 0; k < count; k++)
        results[k] = yields[0].items[k];
    for (uint32_t k = stores[0].count; k-- > 0;) {
        KpInst store = *kp_built(b, stores[0].items[k]);
        KpRef args[KP_MAX_RANK + 2];
        memcpy(args, store.args, store.arg_count * sizeof(KpRef));
        args[store.arg_count++] = yields[0].items[count + k];
        store.op = KP_STORE;
        store.type = KP_VOID;
        store.args = args;
        kp_build(b, store);
    }
    return true;
}

void kp_if_close(KpBuilder *b, KpBranch *branch, const KpRef *first, const KpRef *second,
                 uint32_t count, KpRef *results)
{
    if (!branch->arms[1])
        kp_if_else(b, branch);
    leave_scope(b);
    if (!b->merges_stores || !merge_stores(b, branch, first, second, count, results))
        place_if(b, branch, first, second, count, results);
}

KpRef kp_if_end(KpBuilder *b, KpBranch *branch, KpRef first, KpRef second)
{
    KpRef result = 0;
    kp_if_close(b, branch, &first, &second, first != 0, &result);
    return result;
}

KpLoop kp_loop_open(KpBuilder *b, uint32_t flags)
{
    KpLoop loop = {.scope = kp_scope_open(b), .flags = flags, .span = b->span};
    loop.scope->is_loop = true;
    b->epoch++; /* the end of the body may write what its start reads */
    return loop;
}

KpRef kp_loop_carry(KpBuilder *b, KpLoop *loop, KpRef start, uint16_t flags)
{
    KpInst inst = {.op = KP_PARAM, .flags = flags, .type = kp_type_of(b, start)};
    KpRef param = kp_define(b, loop->scope, inst);
    KP_PUSH(b->arena, loop->scope->region.params, param);
    KP_PUSH(b->arena, loop->starts, start);
    return param;
}

void kp_loop_close(KpBuilder *b, KpLoop *loop, KpRef again, const KpRef *next, KpRef *results)
{
    KpRegion *body = &loop->scope->region;
    body->again = again;
    for (uint32_t k = 0; k < loop->starts.count; k++)
        KP_PUSH(b->arena, body->yields, next[k]);
    leave_scope(b);
    KpInst inst = {.op = KP_LOOP, .flags = loop->flags, .span = loop->span, .regions = body};
    inst.args = loop->starts.items;
    inst.arg_count = loop->starts.count;
    KpRef ref = place_control(b, inst, b->function, &body->params);
    for (uint32_t k = 0; results && k < loop->starts.count; k++) {
        bool is_outside = !b->verbatim && kp_is_visible(b, body->yields.items[k]);
        results[k] = is_outside ? body->yields.items[k] : kp_result(ref, k);
    }
}
