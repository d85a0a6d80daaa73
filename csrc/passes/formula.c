/* formula.c: say how the updates of a scattered reduction follow the thread's first index.
 * In:    simplified scalar IR, and the uses of its parameters.
 * Out:   c->plan.formula, and `row_term` and `row_axis` in the uses; IR untouched.
 * Holds: a term takes every value that its instruction can, whether or not that is executed. So a
 *        test round an update narrows nothing: steady runs add an identity where it fails. */
#include "passes/effects.h"

#include <string.h>

enum { MAX_DEPTH = 64 };

typedef struct Writer {
    const KpFunction *kernel;
    KpFormula *formula;
    KpRef *loops;                   /* by value: the loop that carries it, or 0 */
    uint8_t *terms;                 /* by value: its term, or 0 */
    bool follows_tid[KP_MAX_TERMS]; /* by term */
    bool is_full;
    KpRefs atomics;
    KpArena *arena;
} Writer;

static uint8_t add_term(Writer *w, KpTerm term)
{
    KpFormula *formula = w->formula;
    for (unsigned k = 1; k < formula->count; k++) {
        const KpTerm *other = &formula->terms[k];
        if (other->op == term.op && other->type == term.type && other->value == term.value &&
            memcmp(other->args, term.args, sizeof term.args) == 0)
            return (uint8_t)k;
    }
    if ((w->is_full |= formula->count == KP_MAX_TERMS))
        return 0;
    bool follows = term.op == KP_TID && term.value == 0;
    for (unsigned k = 0; k < sizeof term.args; k++)
        follows |= w->follows_tid[term.args[k]];
    w->follows_tid[formula->count] = follows;
    formula->terms[formula->count] = term;
    return (uint8_t)formula->count++;
}

static uint8_t leaf(Writer *w, KpOp op, KpType type, int64_t value)
{
    return add_term(w, (KpTerm){.op = op, .type = (uint8_t)type, .value = value});
}

static uint8_t binary(Writer *w, KpOp op, KpType type, uint8_t first, uint8_t second)
{
    return add_term(w, (KpTerm){op, (uint8_t)type, .args = {first, second}});
}

static uint8_t either(Writer *w, uint8_t first, uint8_t second)
{
    return add_term(
        w, (KpTerm){KP_SELECT, KP_I64, .args = {leaf(w, KP_UNDEF, KP_BOOL, 0), first, second}});
}

static bool is_unknown(const Writer *w, uint8_t term)
{
    return w->formula->terms[term].op == KP_UNDEF;
}

/* The place in the argument block of a parameter of the kernel, or 0. */
static int64_t offset_of(const Writer *w, KpRef ref)
{
    int parameter = kp_parameter_index(w->kernel, ref);
    size_t offset = parameter < 0 ? 0 : sizeof(KpGrid);
    for (int k = 0; k < parameter; k++)
        offset += kp_argument_bytes(kp_inst(w->kernel, w->kernel->body.params.items[k])->type);
    return (int64_t)offset;
}

static uint8_t term_of(Writer *w, KpRef ref, unsigned depth);

/* The comparison of `next` that must hold for `again` to, with `next` on the given side. */
static const KpInst *find_test(const Writer *w, KpRef again, KpRef next, int side)
{
    for (const KpInst *test = kp_inst(w->kernel, again);;
         test = kp_inst(w->kernel, test->args[0])) {
        const KpInst *last = test->op == KP_AND ? kp_inst(w->kernel, test->args[1]) : test;
        if ((last->op == KP_LT || last->op == KP_LE) && last->args[side] == next)
            return last;
        if (test->op != KP_AND)
            return NULL;
    }
}

/* A value that a loop steps by a constant lies between its start and its limit. The step is added
 * to the farther and taken off again, so that one that could wrap round gives anything. */
static uint8_t counter_term(Writer *w, KpRef ref, unsigned depth)
{
    const KpInst *loop = kp_inst(w->kernel, w->loops[ref]);
    const KpRegion *body = loop->regions;
    uint32_t k = 0;
    while (body->params.items[k] != ref)
        k++;
    const KpInst *next = kp_inst(w->kernel, body->yields.items[k]);
    if (next->op != KP_ADD || next->args[0] != ref || !kp_is_signed(next->type) ||
        kp_inst(w->kernel, next->args[1])->op != KP_CONST)
        return 0;
    bool descends = kp_inst(w->kernel, next->args[1])->constant.i < 0;
    const KpInst *test = find_test(w, body->again, body->yields.items[k], descends);
    if (!test)
        return 0;
    KpType type = next->type;
    uint8_t start = term_of(w, loop->args[k], depth), step = term_of(w, next->args[1], depth);
    uint8_t last = term_of(w, test->args[!descends], depth);
    if (test->op == KP_LT)
        last = binary(w, KP_ADD, type, last, leaf(w, KP_CONST, type, descends ? 1 : -1));
    last = binary(w, descends ? KP_MIN : KP_MAX, type, start, last);
    last = binary(w, KP_SUB, type, binary(w, KP_ADD, type, last, step), step);
    return binary(w, KP_LOOP, type, start, last);
}

static uint8_t result_term(Writer *w, KpRef ref, unsigned depth)
{
    const KpInst *result = kp_inst(w->kernel, ref);
    const KpInst *branch = kp_inst(w->kernel, ref - 1 - result->immediate);
    if (branch->op != KP_IF)
        return 0;
    KpTerm term = {KP_SELECT, (uint8_t)result->type, .args = {term_of(w, branch->args[0], depth)}};
    for (unsigned arm = 0; arm < 2; arm++)
        term.args[1 + arm] =
            term_of(w, branch->regions[arm].yields.items[result->immediate], depth);
    return add_term(w, term);
}

static uint8_t operation_term(Writer *w, const KpInst *inst, unsigned depth)
{
    KpTerm term = {.op = inst->op == KP_WHERE ? KP_SELECT : inst->op, .type = (uint8_t)inst->type};
    for (uint32_t k = 0; k < inst->arg_count; k++) {
        term.args[k] = term_of(w, inst->args[k], depth);
        bool spreads = inst->op == KP_ADD || inst->op == KP_SUB;
        if (!term.args[k] || (spreads && is_unknown(w, term.args[k])))
            return 0;
    }
    return add_term(w, term);
}

/* 0 if nothing is known of it. */
static uint8_t known_term(Writer *w, KpRef ref, unsigned depth)
{
    const KpInst *inst = kp_inst(w->kernel, ref);
    int64_t offset = inst->arg_count == 1 ? offset_of(w, inst->args[0]) : 0;
    switch (inst->op) {
    case KP_CONST:
        return leaf(w, KP_CONST, inst->type, inst->constant.i);
    case KP_TID:
        return leaf(w, KP_TID, inst->type, inst->immediate);
    case KP_PARAM:
        offset = offset_of(w, ref);
        return w->loops[ref] ? counter_term(w, ref, depth)
                             : leaf(w, KP_ARGUMENT, inst->type, offset);
    case KP_PART:
        return offset ? leaf(w, KP_ARGUMENT, inst->type, offset + inst->offset) : 0;
    case KP_EXTENT:
    case KP_LENGTH:
        if (!offset)
            return 0;
        offset += (int64_t)(offsetof(KpArrayArgument, shape) + inst->immediate * sizeof(int64_t));
        return binary(w, KP_CAST, inst->type, leaf(w, KP_ARGUMENT, KP_I64, offset), 0);
    case KP_ENSURE:
        return term_of(w, inst->args[1], depth);
    case KP_RESULT:
        return result_term(w, ref, depth);
    default:
        return kp_ops[inst->op].operands <= KP_OPERANDS_CONVERT ? operation_term(w, inst, depth)
                                                                : 0;
    }
}

/* 0 for a type that has no terms. */
static uint8_t term_of(Writer *w, KpRef ref, unsigned depth)
{
    KpType type = kp_inst(w->kernel, ref)->type;
    if (w->terms[ref] || w->is_full || !kp_type_within(type, KP_BOOL, KP_U32))
        return w->terms[ref];
    /* Set first, since a loop's limit may depend on its counter. */
    uint8_t unknown = w->terms[ref] = leaf(w, KP_UNDEF, type, 0);
    uint8_t known = depth < MAX_DEPTH ? known_term(w, ref, depth + 1) : 0;
    return w->terms[ref] = known ? known : unknown;
}

/* All the indices along one axis of an array, if each follows the thread; else 0. */
static uint8_t rows_term(Writer *w, KpRef array, unsigned axis)
{
    uint8_t rows = 0;
    bool is_listed[KP_MAX_TERMS] = {0};
    for (const KpRef *ref = w->atomics.items; ref < w->atomics.items + w->atomics.count; ref++) {
        const KpInst *atomic = kp_inst(w->kernel, *ref);
        if (atomic->args[0] != array)
            continue;
        uint8_t index = term_of(w, atomic->args[1 + axis], 0);
        if (!w->follows_tid[index])
            return 0;
        if (!is_listed[index])
            rows = rows ? either(w, rows, index) : index;
        is_listed[index] = true;
    }
    return w->is_full ? 0 : rows;
}

static void note_inst(void *context, const KpFunction *kernel, KpRef ref)
{
    Writer *w = context;
    const KpInst *inst = kp_inst(kernel, ref);
    if (inst->op == KP_ATOMIC)
        KP_PUSH(w->arena, w->atomics, ref);
    for (uint32_t k = 0; inst->op == KP_LOOP && k < inst->regions->params.count; k++)
        w->loops[inst->regions->params.items[k]] = ref;
}

void kp_find_formula(KpCompile *c, KpParameterUse *uses)
{
    const KpFunction *kernel = kp_kernel(c);
    Writer w = {.kernel = kernel, .formula = &c->plan.formula, .arena = c->arena};
    w.formula->count = 1;
    for (uint32_t k = 0; k < kernel->body.params.count; k++) {
        KpParameterUse *use = &uses[k];
        if (use->sharing != KP_SHARING_BUFFER)
            continue;
        if (!w.terms) {
            w.terms = KP_NEW(c->arena, uint8_t, kernel->insts.count);
            w.loops = KP_NEW(c->arena, KpRef, kernel->insts.count);
            kp_walk(kernel, &kernel->body, note_inst, &w);
        }
        KpRef array = kernel->body.params.items[k];
        unsigned rank = kp_rank_of(kp_inst(kernel, array)->type), kept = w.formula->count;
        for (unsigned axis = 0; axis < rank; axis++) {
            use->row_axis = (uint8_t)axis;
            if ((use->row_term = rows_term(&w, array, axis)))
                break;
            w.formula->count = kept;
            w.is_full = false;
            memset(w.terms, 0, kernel->insts.count);
        }
    }
}
