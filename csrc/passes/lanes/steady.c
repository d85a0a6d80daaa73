/* Steady runs. Away from the edges of its arrays a kernel is regular: no clamp bites, no index
 * wraps or is out of range, and each test of the thread's index goes the same way. The probe built
 * here works out, once, how long that lasts, so that the entry can run that stretch with plain
 * vector loads and stores and no tests at all. */
#include "passes/effects.h"
#include "passes/lanes/lanes.h"

/* A second copy of the body pays only while memory accesses are much of its cost. */
enum { MAX_COST = 1500, MAX_COST_PER_ACCESS = 60 };

typedef struct Probe {
    KpLanes *l;
    KpSteady *steady;
    const bool *fixed;
    KpRef run, row_fits, start_fits;
    KpRef guard;             /* whether the region being visited can be reached at all */
    KpRefs terms, row_terms; /* already in those three, and in `rows_exist` */
    KpRefs loads;
    unsigned access_count, depth;
} Probe;

static bool is_new(Probe *p, KpRefs *terms, KpRef term)
{
    for (uint32_t k = 0; k < terms->count; k++)
        if (terms->items[k] == term)
            return false;
    KP_PUSH(p->l->b->arena, *terms, term);
    return true;
}

static void limit_run(Probe *p, KpRef run)
{
    if (run && is_new(p, &p->terms, run))
        p->run = kp_shorter_run(p->l->b, p->run, run);
}

/* An optional array, behind `if len(a) > 0`, must not end the run by being absent. */
static void require(Probe *p, KpRef *fits, KpRef guard, KpRef term)
{
    KpBuilder *b = p->l->b;
    term = kp_op(b, KP_OR, kp_op(b, KP_NOT, guard), term);
    if (is_new(p, fits == &p->steady->rows_exist ? &p->row_terms : &p->terms, term))
        *fits = kp_op(b, KP_AND, *fits, term);
}

/* Computes `ref` at the run's first thread. From here on it counts as exactly linear. */
static void settle(Probe *p, KpRef ref)
{
    KpLanes *l = p->l;
    const KpInst *inst = kp_inst(l->from, ref);
    if (kp_guess(l, ref).base)
        return;
    KpGuess operands[3], *guess = &l->values[ref].guess;
    for (uint32_t k = 0; k < inst->arg_count; k++) {
        settle(p, inst->args[k]);
        operands[k] = kp_guess(l, inst->args[k]);
    }
    if (inst->op == KP_TID)
        *guess = (KpGuess){.base = l->tids[inst->immediate], .stride = l->shapes[ref].stride};
    else
        *guess = kp_guess_op(l->b, inst, l->shapes[ref], operands);
    limit_run(p, guess->run);
    guess->run = 0;
    if (l->shapes[ref].kind == KP_NEARLY_LINEAR)
        p->steady->values[ref] = *guess;
}

static bool has_uniform_row(const KpLanes *l, const KpInst *access)
{
    for (unsigned k = 1; k < kp_index_count(l->from, access); k++)
        if (l->shapes[access->args[k]].kind != KP_UNIFORM)
            return false;
    return true;
}

/* The thread's index that `index` is, unless it lies outside an array: the middle of a stencil's
 * `(i + d + n) % n` or `min(i + d, n - 1)`. Or 0. */
static KpRef tid_within(const KpFunction *function, KpRef index)
{
    const KpInst *inst = kp_inst(function, index);
    if (inst->op != KP_REM && inst->op != KP_MIN)
        return inst->op == KP_TID ? index : 0;
    const KpInst *pair = inst->op == KP_REM ? kp_inst(function, inst->args[0]) : inst;
    for (unsigned side = 0; side < 2 && (pair->op == KP_ADD || pair == inst); side++) {
        KpRef bound = pair->args[!side];
        if (kp_inst(function, pair->args[side])->op == KP_TID &&
            (pair == inst ? kp_inst(function, bound)->op == KP_ADD : bound == inst->args[1]))
            return pair->args[side];
    }
    return 0;
}

/* A kernel that loops over a stencil often names its middle again, and one load can serve both. */
static void share_middle(Probe *p, KpRef ref, KpRef guard)
{
    const KpFunction *function = p->l->from;
    const KpInst *load = kp_inst(function, ref);
    for (const KpRef *other = p->loads.items; other < p->loads.items + p->loads.count; other++) {
        const KpRef *args = kp_inst(function, *other)->args;
        bool is_same = args[0] == load->args[0] && kp_is_int(p->l->b, guard, true);
        for (uint32_t k = 1; is_same && k < load->arg_count; k++)
            is_same = tid_within(function, args[k]) &&
                      tid_within(function, args[k]) == tid_within(function, load->args[k]);
        if (!is_same)
            continue;
        KpRef *own = &p->steady->pointers[ref].base, first = p->steady->pointers[*other].base;
        require(p, &p->row_fits, guard,
                kp_op(p->l->b, KP_EQ, kp_address_of(p->l->b, *own), kp_address_of(p->l->b, first)));
        *own = first;
        return;
    }
    KP_PUSH(p->l->b->arena, p->loads, ref);
}

static void probe_access(Probe *p, KpRef ref, const KpInst *inst)
{
    KpLanes *l = p->l;
    KpBuilder *b = l->b;
    const KpInst *array = kp_inst(l->from, inst->args[0]);
    unsigned axis, rank = kp_rank_of(array->type);
    int stride;
    bool has_shortcut = inst->op != KP_ATOMIC || inst->flags & (KP_FLAG_REGISTER | KP_FLAG_BUFFER);
    if (!has_shortcut || !kp_is_dense_access(l, inst) || !kp_lane_axis(l, inst, &axis, &stride))
        return;
    for (unsigned k = 0; k <= rank; k++)
        if (!p->fixed[inst->args[k]])
            return;
    for (uint32_t k = 0; k < array->arg_count; k++)
        settle(p, array->args[k]);
    for (unsigned k = 1; k <= rank; k++)
        settle(p, inst->args[k]);

    KpAccess access = kp_first_lane_access(l, inst);
    /* A window reaches an atomic's memory outside its branch. */
    KpRef guard = inst->op == KP_ATOMIC ? kp_bool(b, true) : p->guard;
    bool is_folded = stride && l->pass->is_folded;
    if (is_folded)
        require(p, &p->row_fits, guard, kp_is_packed(l, &access));
    bool is_certain = p->steady->is_certain[ref] =
        !p->depth && stride && !is_folded && has_uniform_row(l, inst);
    for (unsigned k = 0; k < rank - is_folded; k++) {
        /* What holds for a whole row is kept apart, so that it is worked out once a row. */
        KpRef *fits = is_certain && k != axis                           ? &p->steady->rows_exist
                      : l->shapes[inst->args[1 + k]].kind == KP_UNIFORM ? &p->row_fits
                                                                        : &p->start_fits;
        require(p, fits, guard, kp_index_fits(b, &access, k));
    }
    KpRef is_relaxed = kp_guess(l, array->args[KP_FIELD_RELAXED]).base;
    if (inst->op == KP_ATOMIC)
        require(p, &p->row_fits, guard, is_relaxed);
    /* A negative index counts from the end, and so also runs until the end. */
    KpRef index = kp_cast(b, KP_I64, kp_wrapped_index(b, &access, axis));
    if (stride)
        limit_run(p, kp_op(b, KP_SELECT, guard,
                           stride > 0 ? kp_op(b, KP_SUB, access.shape[axis], index)
                                      : kp_op_int(b, KP_ADD, index, 1),
                           kp_int(b, KP_I64, INT32_MAX)));
    p->steady->pointers[ref] = (KpGuess){.base = kp_address(b, &access).base, .stride = stride};
    if (inst->op == KP_LOAD && stride)
        share_middle(p, ref, guard);
    p->access_count += stride && !inst->offset;
}

/* The value of a condition that is the same throughout a run, or 0. */
static KpRef settled_condition(Probe *p, KpRef condition)
{
    if (!p->fixed[condition] || p->l->shapes[condition].kind != KP_UNIFORM)
        return 0;
    settle(p, condition);
    return kp_guess(p->l, condition).base;
}

static void probe_faults(Probe *p, const KpRegion *region)
{
    KpBuilder *b = p->l->b;
    KpRef outer = p->guard;
    KP_EACH_INST (ref, region) {
        const KpInst *inst = kp_inst(p->l->from, ref);
        KpRef condition =
            inst->op == KP_CHECK || inst->op == KP_IF ? settled_condition(p, inst->args[0]) : 0;
        if (kp_is_access(inst->op) && p->l->live[ref])
            probe_access(p, ref, inst);
        if (inst->op == KP_CHECK && condition) {
            p->steady->pointers[ref] = kp_guess(p->l, inst->args[0]);
            require(p, &p->row_fits, outer, condition);
        }
        for (unsigned arm = 0; arm < kp_region_count(inst); arm++) {
            if (condition)
                p->guard = kp_op(b, KP_AND, outer, arm ? kp_op(b, KP_NOT, condition) : condition);
            p->depth++;
            probe_faults(p, &inst->regions[arm]);
            p->depth--;
            p->guard = outer;
        }
    }
}

/* A comparison is settled only if its operands are, so that `i % n == 0` cannot end every run. */
static void visit_comparison(void *context, const KpFunction *function, KpRef ref)
{
    Probe *p = context;
    const KpInst *inst = kp_inst(function, ref);
    const KpShape *shapes = p->l->shapes;
    bool settles = p->l->live[ref] && p->fixed[ref] && shapes[ref].kind == KP_NEARLY_LINEAR &&
                   kp_ops[inst->op].operands == KP_OPERANDS_COMPARE;
    for (uint32_t k = 0; settles && k < inst->arg_count; k++)
        settles =
            shapes[inst->args[k]].kind != KP_NEARLY_LINEAR || p->steady->values[inst->args[k]].base;
    if (settles)
        settle(p, ref);
}

bool kp_probe_steady(KpLanes *l, KpSteady *steady)
{
    const KpCompile *c = l->pass->c;
    if (!kp_is_dense_variant(c->variant) || l->pass->width == 1)
        return false;
    const char *obstacle = c->plan.has_loops         ? "loops"
                           : c->plan.stack_bytes     ? "locals"
                           : c->plan.cost > MAX_COST ? "large"
                                                     : NULL;
    if (obstacle) {
        kp_remark(c->remarks, 0, "steady", obstacle, 0);
        return false;
    }
    steady->values = KP_NEW(c->arena, KpGuess, l->from->insts.count);
    steady->pointers = KP_NEW(c->arena, KpGuess, l->from->insts.count);
    Probe p = {.l = l, .steady = steady, .fixed = kp_find_fixed(c->arena, l->from, true)};
    steady->is_certain = KP_NEW(c->arena, bool, l->from->insts.count);
    steady->rows_exist = p.row_fits = p.start_fits = p.guard = kp_bool(l->b, true);
    probe_faults(&p, &l->from->body);
    kp_walk(l->from, &l->from->body, visit_comparison, &p);
    bool pays = c->plan.cost <= p.access_count * MAX_COST_PER_ACCESS;
    kp_remark(c->remarks, 0, "steady", pays ? "yes" : "arithmetic", 0);
    if (!pays)
        return false;
    KpBuilder *b = l->b;
    KpRef run = l->steps ? kp_threads_within(l, p.run) : p.run;
    steady->run = kp_op(b, KP_SELECT, p.start_fits, run, kp_int(b, KP_I64, 0));
    steady->fits = kp_op(b, KP_AND, kp_op(b, KP_AND, steady->rows_exist, p.row_fits),
                         kp_open_windows(l, steady));
    return true;
}
