#include "runtime/rows.h"

#include "ir/ir.h"

/* Holds any sum or product of two values, so that overflow is seen afterwards. */
typedef __int128 Wide;

/* The values of one term, while they are gathered. */
typedef struct Values {
    KpIntervals *set;
    KpInterval whole; /* of its type */
} Values;

static Wide lower(Wide a, Wide b)
{
    return a < b ? a : b;
}

static Wide higher(Wide a, Wide b)
{
    return a > b ? a : b;
}

static Wide gap_after(const KpIntervals *set, unsigned k)
{
    return (Wide)set->items[k + 1].low - set->items[k].high - 1;
}

static void join_with_next(KpIntervals *set, unsigned k)
{
    set->items[k].high = (int64_t)higher(set->items[k].high, set->items[k + 1].high);
    for (set->count--; ++k < set->count;)
        set->items[k] = set->items[k + 1];
}

static void insert(KpIntervals *set, KpInterval added)
{
    unsigned k = set->count++;
    for (; k > 0 && set->items[k - 1].low > added.low; k--)
        set->items[k] = set->items[k - 1];
    set->items[k] = added;
    while (set->count > 1) {
        unsigned closest = 0;
        for (k = 1; k + 1 < set->count; k++)
            closest = gap_after(set, k) < gap_after(set, closest) ? k : closest;
        if (gap_after(set, closest) > 0 && set->count <= KP_MAX_INTERVALS)
            break;
        join_with_next(set, closest);
    }
}

/* What wraps round may be anything. */
static void add(Values *values, Wide low, Wide high)
{
    bool fits = low >= values->whole.low && high <= values->whole.high;
    insert(values->set, fits ? (KpInterval){(int64_t)low, (int64_t)high} : values->whole);
}

static void add_anything(Values *values)
{
    insert(values->set, values->whole);
}

static void add_truth(Values *values, bool always, bool never)
{
    add(values, always, !never);
}

static void add_corners(Values *values, Wide a, Wide b, Wide c, Wide d)
{
    add(values, lower(lower(a, b), lower(c, d)), higher(higher(a, b), higher(c, d)));
}

static int64_t divide(int64_t dividend, int64_t divisor, bool floors)
{
    return dividend / divisor - (floors && dividend % divisor < 0);
}

static void add_quotients(Values *values, KpInterval a, KpInterval b, bool floors)
{
    if (b.low < 1)
        add_anything(values);
    else
        add_corners(values, divide(a.low, b.low, floors), divide(a.low, b.high, floors),
                    divide(a.high, b.low, floors), divide(a.high, b.high, floors));
}

/* Those of `a` modulo `modulus`, counted from `least` up. */
static void add_residues(Values *values, KpInterval a, int64_t modulus, int64_t least)
{
    Wide most = (Wide)least + modulus - 1, low = a.low % modulus;
    low += low < least ? modulus : low > most ? -modulus : 0;
    Wide high = low + ((Wide)a.high - a.low);
    add(values, low, lower(high, most));
    if (high > most)
        add(values, least, lower(high - modulus, most));
}

/* A remainder has the sign of its dividend. */
static void add_remainders(Values *values, KpInterval a, KpInterval b)
{
    if (b.low < 1 || b.low != b.high) {
        add(values, lower(a.low, 0), higher(a.high, 0));
        return;
    }
    if (a.high >= 0)
        add_residues(values, (KpInterval){a.low > 0 ? a.low : 0, a.high}, b.low, 0);
    if (a.low < 0)
        add_residues(values, (KpInterval){a.low, a.high < 0 ? a.high : -1}, b.low, 1 - b.low);
}

static void add_masked(Values *values, KpInterval a, KpInterval mask)
{
    if (mask.low < 0)
        add_anything(values);
    else if (mask.low == mask.high && mask.low < INT64_MAX && !(mask.low & (mask.low + 1)))
        add_residues(values, a, mask.low + 1, 0);
    else
        add(values, 0, a.low < 0 ? mask.high : lower(a.high, mask.high));
}

static void add_shifted(Values *values, const KpTerm *term, KpInterval a, KpInterval count)
{
    if (count.low != count.high || count.low < 0 || count.low >= 8 * kp_element_bytes(term->type))
        add_anything(values);
    else if (term->op == KP_SHR)
        add(values, a.low >> count.low, a.high >> count.low);
    else
        add(values, a.low * ((Wide)1 << count.low), a.high * ((Wide)1 << count.low));
}

/* An operation with one operand ignores `b`. */
static void add_results(Values *values, const KpTerm *term, KpInterval a, KpInterval b)
{
    bool is_bool = term->type == KP_BOOL, are_apart = a.high < b.low || b.high < a.low;
    bool are_equal = a.low == b.high && a.high == b.low;
    switch (term->op) {
    case KP_ADD:
        return add(values, (Wide)a.low + b.low, (Wide)a.high + b.high);
    case KP_SUB:
        return add(values, (Wide)a.low - b.high, (Wide)a.high - b.low);
    case KP_MUL:
        return add_corners(values, (Wide)a.low * b.low, (Wide)a.low * b.high, (Wide)a.high * b.low,
                           (Wide)a.high * b.high);
    case KP_DIV:
    case KP_FLOOR_DIV:
        return add_quotients(values, a, b, term->op == KP_FLOOR_DIV);
    case KP_REM:
        return add_remainders(values, a, b);
    case KP_NEG:
        return add(values, -(Wide)a.high, -(Wide)a.low);
    case KP_ABS:
        return add(values, higher(0, higher(a.low, -(Wide)a.high)), higher(a.high, -(Wide)a.low));
    case KP_MIN:
        return add(values, lower(a.low, b.low), lower(a.high, b.high));
    case KP_MAX:
        return add(values, higher(a.low, b.low), higher(a.high, b.high));
    case KP_AND:
        return add_masked(values, a, b);
    case KP_OR:
        return is_bool ? add(values, a.low | b.low, a.high | b.high) : add_anything(values);
    case KP_NOT:
        return is_bool ? add(values, !a.high, !a.low) : add_anything(values);
    case KP_SHL:
    case KP_SHR:
        return add_shifted(values, term, a, b);
    case KP_EQ:
        return add_truth(values, are_equal, are_apart);
    case KP_NE:
        return add_truth(values, are_apart, are_equal);
    case KP_LT:
        return add_truth(values, a.high < b.low, a.low >= b.high);
    case KP_LE:
        return add_truth(values, a.high <= b.low, a.low > b.high);
    case KP_CAST:
        return is_bool ? add_truth(values, a.low > 0 || a.high < 0, !a.low && !a.high)
                       : add(values, a.low, a.high);
    case KP_LOOP:
        return add(values, lower(a.low, b.low), higher(a.high, b.high));
    default:
        return add_anything(values);
    }
}

static void add_choices(Values *values, const KpTerm *term, const KpIntervals *terms)
{
    KpInterval condition = terms[term->args[0]].items[0];
    for (int64_t holds = condition.low; holds <= condition.high; holds++) {
        const KpIntervals *arm = &terms[term->args[holds ? 1 : 2]];
        for (unsigned k = 0; k < arm->count; k++)
            insert(values->set, arm->items[k]);
    }
}

int64_t kp_threads_per_index(const KpLaunch *launch)
{
    return launch->thread_count / ((const KpGrid *)launch->arguments)->dims[0];
}

/* Fills terms[index] from those before it. */
static void evaluate(const KpLaunch *launch, KpInterval first_index, KpIntervals *terms,
                     unsigned index)
{
    const KpTerm *term = &launch->plan->formula.terms[index];
    const KpGrid *grid = launch->arguments;
    Values values = {&terms[index],
                     {kp_scalar_lowest(term->type).i, kp_scalar_highest(term->type).i}};
    values.set->count = 0;
    if (term->op == KP_CONST || term->op == KP_ARGUMENT) {
        int64_t value = term->op == KP_CONST
                            ? term->value
                            : kp_scalar_load(term->type, (const char *)grid + term->value).i;
        add(&values, value, value);
    } else if (term->op == KP_TID) {
        insert(values.set,
               term->value ? (KpInterval){0, grid->dims[term->value] - 1} : first_index);
    } else if (term->op == KP_SELECT) {
        add_choices(&values, term, terms);
    } else {
        const KpIntervals *a = &terms[term->args[0]], *b = &terms[term->args[1]];
        for (unsigned i = 0; i < a->count; i++)
            for (unsigned j = 0; j < b->count; j++)
                add_results(&values, term, a->items[i], b->items[j]);
    }
}

KpIntervals kp_rows_updated(const KpLaunch *launch, const KpArrayCursor *at, KpRange threads)
{
    int64_t each = kp_threads_per_index(launch);
    KpInterval first_index = {threads.begin / each, (threads.end - 1) / each};
    KpIntervals terms[KP_MAX_TERMS];
    terms[0] = (KpIntervals){.count = 1}; /* for the operands that an operation lacks */
    for (unsigned index = 1; index <= at->use->row_term; index++)
        evaluate(launch, first_index, terms, index);

    /* A negative index counts from the end, and one outside the array updates nothing. */
    int64_t extent = kp_array_in(launch->arguments, at)->shape[at->use->row_axis];
    const KpIntervals *indices = &terms[at->use->row_term];
    KpIntervals rows = {0};
    for (unsigned k = 0; k < 2 * indices->count; k++) {
        Wide shift = k % 2 ? extent : 0;
        Wide low = higher(indices->items[k / 2].low + shift, 0);
        Wide high = lower(indices->items[k / 2].high + shift, extent - 1);
        if (low <= high)
            insert(&rows, (KpInterval){(int64_t)low, (int64_t)high});
    }
    return rows;
}
