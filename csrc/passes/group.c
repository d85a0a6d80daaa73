#include "passes/group.h"

#include "passes/address.h"

#include <string.h>

enum {
    MAX_GAP = 64,      /* between two members, which bounds the search */
    MAX_DISTANCE = 15, /* in elements, from the first of a row whose place varies */
    MAX_SUM_DEPTH = 2,
};

typedef struct Search {
    const KpFunction *function;
    const uint32_t *use_counts;
    bool is_row;
} Search;

/* An index as some values plus a constant. */
typedef struct Sum {
    KpRef terms[1 << MAX_SUM_DEPTH]; /* in falling order */
    uint64_t constant;
} Sum;

static void add_to_sum(const KpFunction *function, KpRef ref, unsigned depth, Sum *sum)
{
    const KpInst *inst = kp_inst(function, ref);
    if (inst->op == KP_CONST) {
        sum->constant += inst->constant.u;
    } else if (inst->op == KP_ADD && depth) {
        bool is_free = kp_inst(function, inst->args[1])->op == KP_CONST; /* it adds no term */
        add_to_sum(function, inst->args[0], depth - !is_free, sum);
        add_to_sum(function, inst->args[1], depth - 1, sum);
    } else {
        for (KpRef *term = sum->terms, held; ref; term++, ref = held) {
            held = ref < *term ? ref : *term;
            *term = ref < *term ? *term : ref;
        }
    }
}

static Sum last_index(const KpFunction *function, const KpInst *access)
{
    Sum sum = {0};
    add_to_sum(function, access->args[kp_index_count(function, access)], MAX_SUM_DEPTH, &sum);
    return sum;
}

int kp_distance_in_row(const KpFunction *function, const KpInst *first, const KpInst *member)
{
    return (int)(last_index(function, member).constant - last_index(function, first).constant);
}

static bool is_in_row(const KpFunction *function, const KpInst *first, const KpInst *other)
{
    unsigned last = kp_index_count(function, first);
    Sum from = last_index(function, first), to = last_index(function, other);
    if (kp_inst(function, first->args[last])->type != kp_inst(function, other->args[last])->type ||
        memcmp(from.terms, to.terms, sizeof from.terms) != 0)
        return false;
    /* A negative constant counts from the row's other end. */
    return from.terms[0] ? to.constant - from.constant + MAX_DISTANCE <= 2UL * MAX_DISTANCE
                         : from.constant < KP_MAX_GROUP && to.constant < KP_MAX_GROUP;
}

static bool is_alike(const Search *s, const KpInst *first, const KpInst *other)
{
    unsigned rank = kp_index_count(s->function, first);
    uint32_t free_flags = s->is_row ? KP_FLAG_WRAP0 << (rank - 1) : 0;
    return other->op == first->op && other->immediate == first->immediate &&
           !((other->flags ^ first->flags) & ~free_flags) && other->args[0] == first->args[0] &&
           memcmp(first->args, other->args, (1 + rank - s->is_row) * sizeof(KpRef)) == 0 &&
           (!s->is_row || is_in_row(s->function, first, other));
}

static int64_t place_of(const Search *s, KpRef ref)
{
    const KpInst *inst = kp_inst(s->function, ref);
    return (int64_t)(s->is_row ? last_index(s->function, inst).constant : inst->offset);
}

static bool may_join(const Search *s, const KpGroup *group, KpRef ref)
{
    const KpInst *inst = kp_inst(s->function, ref);
    bool may = group->count < KP_MAX_GROUP &&
               (inst->op != KP_ATOMIC ||
                (!s->use_counts[ref] && inst->immediate != KP_ATOMIC_COMPARE_EXCHANGE));
    for (uint32_t k = 0; may && k < group->count; k++)
        may = place_of(s, group->members[k]) != place_of(s, ref);
    return may;
}

static KpGroup search(const Search *s, const KpRef *insts, uint32_t count)
{
    const KpInst *first = kp_inst(s->function, insts[0]);
    unsigned barriers = first->op == KP_LOAD ? KP_WRITES | KP_CONTROL : KP_PINNED;
    KpGroup group = {0};
    for (uint32_t at = 0; at < count && at < group.length + MAX_GAP; at++) {
        const KpInst *other = kp_inst(s->function, insts[at]);
        bool is_member = is_alike(s, first, other);
        bool is_barrier = kp_ops[other->op].traits & barriers || kp_is_assertion(other);
        if (is_member ? !may_join(s, &group, insts[at]) : is_barrier)
            break;
        if (is_member) {
            group.members[group.count++] = insts[at];
            group.length = at + 1;
        }
    }
    return group.count ? group : (KpGroup){.members = {insts[0]}, .count = 1, .length = 1};
}

static bool has_compounds(const KpFunction *function, KpRef access)
{
    return kp_is_compound(
        kp_element_of(kp_inst(function, kp_inst(function, access)->args[0])->type));
}

KpGroup kp_find_group(const KpFunction *function, const KpRef *insts, uint32_t count,
                      const uint32_t *use_counts)
{
    return search(&(Search){function, use_counts, false}, insts,
                  has_compounds(function, insts[0]) ? count : 0);
}

KpGroup kp_find_row(const KpFunction *function, const KpRef *insts, uint32_t count,
                    const uint32_t *use_counts)
{
    return search(&(Search){function, use_counts, true}, insts,
                  has_compounds(function, insts[0]) ? 0 : count);
}
