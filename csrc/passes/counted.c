#include "passes/counted.h"

enum { MAX_TEST_DEPTH = 4 };

typedef struct Search {
    KpRef wanted;
    bool is_found;
} Search;

static void find_value(void *context, const KpFunction *function, KpRef ref)
{
    Search *search = context;
    search->is_found |= search->wanted - ref <= kp_inst(function, ref)->result_count;
}

static bool is_made_in(const KpFunction *function, const KpRegion *body, KpRef ref)
{
    Search search = {.wanted = ref};
    for (uint32_t k = 0; k < body->params.count; k++)
        search.is_found |= body->params.items[k] == ref;
    kp_walk(function, body, find_value, &search);
    return search.is_found;
}

static bool is_successor(const KpFunction *function, KpRef next, KpRef param)
{
    const KpInst *sum = kp_inst(function, next);
    const KpInst *step = sum->op == KP_ADD ? kp_inst(function, sum->args[1]) : NULL;
    return step && sum->type == KP_I32 && sum->args[0] == param && step->op == KP_CONST &&
           step->constant.i == 1;
}

/* Looks for `counter + 1 < stop` among the terms of the loop's test. */
static bool find_range(const KpFunction *function, const KpInst *loop, KpRef test, unsigned depth,
                       KpCount *range)
{
    const KpRegion *body = loop->regions;
    const KpInst *term = kp_inst(function, test);
    if (term->op == KP_AND && depth)
        return find_range(function, loop, term->args[0], depth - 1, range) ||
               find_range(function, loop, term->args[1], depth - 1, range);
    for (uint32_t k = 0; term->op == KP_LT && k < loop->arg_count; k++) {
        *range = (KpCount){k, loop->args[k], term->args[1]};
        if (term->args[0] == body->yields.items[k] &&
            is_successor(function, term->args[0], body->params.items[k]))
            return !is_made_in(function, body, range->stop);
    }
    return false;
}

bool kp_find_count(const KpFunction *function, const KpInst *loop, KpCount *count)
{
    return find_range(function, loop, loop->regions->again, MAX_TEST_DEPTH, count);
}
