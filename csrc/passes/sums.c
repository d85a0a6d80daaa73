/* sums.c: turn the float sums that the plan has found into integer ones; see ir/exact_sum.h.
 * In:    scalar IR with its checks.
 * Out:   the kernel, and each function that writes, also takes each accumulator and the address of
 *        its first slot. A float sum that is not on a thread's own element adds to one of them. */
#include "ir/exact_sum.h"
#include "passes/address.h"
#include "passes/pass.h"

typedef struct Summer {
    const KpCompile *c;
    KpRef *added; /* the parameters that this function has gained */
} Summer;

/* Where one sum may go. */
typedef struct Target {
    KpRef accumulator, base;
    uint16_t flags;
} Target;

/* Checks the indices, as the access would have. */
static KpRef address_of(KpBuilder *b, const KpInst *atomic)
{
    KpAccess access = kp_describe_access(b, atomic, false);
    if (atomic->flags & KP_FLAG_CHECKED)
        kp_build(b,
                 kp_index_fault(b, &access, KP_CHECK, KP_FAULT_INDEX, kp_access_fits(b, &access)));
    KpRef address = kp_address_of(b, access.data);
    address = kp_op_int(b, KP_ADD, address, atomic->offset);
    for (unsigned axis = 0; axis < access.rank; axis++) {
        KpRef step = kp_op(b, KP_MUL, kp_wrapped_index(b, &access, axis), access.strides[axis]);
        address = kp_op(b, KP_ADD, address, kp_cast(b, KP_U64, step));
    }
    return address;
}

static void add_digits(KpBuilder *b, const Target *target, KpRef slot, const KpDigits *digits)
{
    slot = kp_op_int(b, KP_AND, kp_cast(b, KP_I32, slot), INT32_MAX);
    for (unsigned k = 0; k < digits->count; k++) {
        KpRef limb = kp_op_int(b, KP_AND, kp_op_int(b, KP_ADD, digits->first, k), INT32_MAX);
        kp_build(b, (KpInst){.op = KP_ATOMIC,
                             .type = KP_I64,
                             .flags = target->flags,
                             .immediate = KP_ATOMIC_ADD,
                             KP_ARGS(target->accumulator, limb, slot, digits->values[k])});
    }
}

/* To the first target that has a slot for the address. One of them has. */
static void add_to_any(KpBuilder *b, const Target *targets, unsigned count, KpRef address,
                       KpType scalar, const KpDigits *digits)
{
    KpBranch *branches = KP_NEW(b->arena, KpBranch, count);
    for (unsigned k = 0; k < count; k++) {
        KpRef slot = kp_op_int(b, KP_SHR, kp_op(b, KP_SUB, address, targets[k].base),
                               __builtin_ctz(kp_element_bytes(scalar)));
        KpRef slots = kp_cast(b, KP_U64, kp_field(b, KP_EXTENT, targets[k].accumulator, 1));
        if (k + 1 < count)
            branches[k] = kp_if_open(b, kp_op(b, KP_LT, slot, slots), 0);
        add_digits(b, &targets[k], slot, digits);
        if (k + 1 < count)
            kp_if_else(b, &branches[k]);
    }
    for (unsigned k = count - 1; k-- > 0;)
        kp_if_end(b, &branches[k], 0, 0);
}

static bool rewrite_sum(KpRewriter *r, KpRef ref, const KpInst *old)
{
    const Summer *s = r->context;
    const KpPlan *plan = &s->c->plan;
    bool is_kernel = r->from == kp_kernel(s->c);
    int parameter = is_kernel ? kp_parameter_index(r->from, old->args[0]) : -1;
    Target *targets = KP_NEW(r->b->arena, Target, plan->sum_count);
    unsigned count = 0;
    for (KpSumCursor at = {0}; kp_next_sum(plan, &at);) {
        const KpRef *added = s->added + (at.accumulator - kp_given_count(plan));
        /* A callee's lanes do not know that they share an array, so they update even a worker's own
         * buffer atomically. */
        bool has_buffer = is_kernel && plan->uses[at.accumulator].sharing == KP_SHARING_BUFFER;
        if (at.scalar == old->type && (parameter < 0 || at.parameter == (unsigned)parameter))
            targets[count++] = (Target){added[0], added[1], has_buffer ? KP_FLAG_BUFFER : 0};
    }
    if (!count)
        return false;
    kp_remark(s->c->remarks, old->span, "atomic", "exact", 0);
    KpInst atomic = kp_mapped_inst(r, old);
    KpRef address = address_of(r->b, &atomic);
    KpDigits digits = kp_digits_of(r->b, atomic.args[atomic.arg_count - 1]);
    add_to_any(r->b, targets, count, address, old->type, &digits);
    /* It may be named, but only where the array is local, and so does not come this way. */
    r->map[ref] = kp_undef(r->b, old->type);
    return true;
}

static unsigned added_count(const KpCompile *c, const KpFunction *function)
{
    return function == kp_kernel(c) || function->traits & KP_WRITES ? 2 * c->plan.sum_count : 0;
}

static void rewrite_call(KpRewriter *r, KpRef ref, const KpInst *call)
{
    const Summer *s = r->context;
    unsigned added = added_count(s->c, s->c->functions.items[call->immediate]);
    KpRef *args = KP_NEW(r->b->arena, KpRef, call->arg_count + added);
    for (uint32_t k = 0; k < call->arg_count + added; k++)
        args[k] = k < call->arg_count ? kp_mapped(r, call->args[k]) : s->added[k - call->arg_count];
    const KpRef *results = kp_call(r->b, call->immediate, r->callees->items[call->immediate], args);
    for (uint32_t k = 0; k < call->result_count; k++)
        r->map[kp_result(ref, k)] = results[k];
}

static bool rewrite(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    if (inst->op == KP_CALL)
        rewrite_call(r, ref, inst);
    return inst->op == KP_CALL || (kp_is_float_sum(inst) && rewrite_sum(r, ref, inst));
}

static KpFunction *rewrite_function(KpCompile *c, const KpFunction *function,
                                    const KpFunctions *callees)
{
    KpBuilder b;
    kp_builder_start(&b, c->arena, c->program, function->name);
    const KpRefs *old = &function->body.params;
    KpRef *params = KP_NEW(c->arena, KpRef, old->count + added_count(c, function));
    for (uint32_t k = 0; k < old->count; k++)
        params[k] = kp_param(&b, kp_inst(function, old->items[k])->type);
    Summer summer = {c, params + old->count};
    for (unsigned k = 0; k < added_count(c, function); k++)
        summer.added[k] = kp_param(&b, k % 2 ? KP_U64 : KP_ACCUMULATOR);
    KpRewriter r = kp_rewriter(&b, function, callees, rewrite, &summer);
    KpRefs results = kp_rewrite_body(&r, params);
    return kp_builder_finish(&b, results.items, results.count);
}

void kp_pass_sums(KpCompile *c)
{
    if (!c->plan.sum_count)
        return;
    KpFunctions rewritten = {0};
    for (uint32_t index = 0; index < c->functions.count; index++) {
        const KpFunction *function = c->functions.items[index];
        function = function ? rewrite_function(c, function, &rewritten) : NULL;
        KP_PUSH(c->arena, rewritten, function);
    }
    c->functions = rewritten;
}
