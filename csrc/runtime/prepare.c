/* What a launch can tell that the compiler could not: its grid, which atomics may be relaxed, and
 * so which variant to run. An axis of one element is never stepped along, so its stride, which
 * NumPy leaves arbitrary, is ignored throughout. */
#include "runtime/arguments.h"
#include "runtime/launch.h"
#include "runtime/windows.h"

#include <inttypes.h>

static bool fill_grid(KpLaunch *launch, const int64_t *extents, unsigned rank, KpError *error)
{
    KpGrid *grid = launch->arguments;
    *grid = (KpGrid){.dims = {1, 1, 1, 1}, .repeats = 1};
    launch->thread_count = 0;
    for (unsigned axis = 0; axis < rank; axis++)
        if (extents[axis] == 0)
            return true;

    unsigned id_count = launch->plan->rank;
    int64_t count = 1;
    for (unsigned axis = 0; axis < rank; axis++) {
        if (__builtin_mul_overflow(count, extents[axis], &count) ||
            count > INT64_C(1) << KP_MAX_THREAD_BITS)
            return kp_error_set(error, KP_ERROR_VALUE, NULL, "`dim` asks for over 2**%d threads",
                                KP_MAX_THREAD_BITS);
        if (axis < id_count)
            grid->dims[axis] = extents[axis];
        else if (id_count)
            grid->repeats *= extents[axis];
    }
    if (grid->repeats > KP_MAX_AXIS_THREADS)
        return kp_error_set(error, KP_ERROR_VALUE, NULL,
                            "%" PRId64 " threads would share each id; unpack more names from tid()",
                            grid->repeats);
    launch->thread_count = count;
    return true;
}

static bool is_accessed(const KpArrayCursor *at)
{
    return at->use->read || at->use->written;
}

static bool is_dense(const KpArrayArgument *array, const KpArrayCursor *at)
{
    for (unsigned axis = 0; axis < at->rank; axis++) {
        int64_t stride = array->strides[axis];
        if (array->shape[axis] > INT32_MAX)
            return false;
        if (array->shape[axis] <= 1 || !is_accessed(at))
            continue;
        if (axis == at->rank - 1 ? stride != at->element_bytes
                                 : stride < 0 || stride % at->element_bytes)
            return false;
    }
    KpAddresses span = kp_addresses_of(array, at);
    return !is_accessed(at) || span.end - span.begin <= INT32_MAX;
}

/* Whether each thread meets, through both parameters, only the same one element. */
static bool is_own_twin(const KpLaunch *launch, const KpArrayCursor *at, const KpArrayCursor *other)
{
    const KpArrayArgument *a = kp_array_in(launch->arguments, at);
    const KpArrayArgument *b = kp_array_in(launch->arguments, other);
    if (at->use->sharing != KP_SHARING_OWN || !at->use->own_element || !other->use->own_element ||
        launch->types[at->parameter] != launch->types[other->parameter] || a->data != b->data)
        return false;
    for (unsigned axis = 0; axis < at->rank; axis++)
        if (a->shape[axis] != b->shape[axis] || a->strides[axis] != b->strides[axis])
            return false;
    return true;
}

static bool may_relax(const KpLaunch *launch, const KpArrayCursor *at)
{
    const KpGrid *grid = launch->arguments;
    const KpArrayArgument *array = kp_array_in(launch->arguments, at);
    if (at->use->sharing == KP_SHARING_OWN &&
        (grid->repeats > 1 || !kp_elements_are_distinct(array, at) ||
         (kp_is_window(launch, at) && kp_facts_of(launch->arguments, at)->repeats)))
        return false;
    KpAddresses span = kp_addresses_of(array, at);
    for (KpArrayCursor other = {0}; kp_next_array(launch, &other);) {
        if (other.parameter == at->parameter || !is_accessed(&other))
            continue;
        KpAddresses others = kp_addresses_of(kp_array_in(launch->arguments, &other), &other);
        if (!kp_addresses_overlap(span, others))
            continue;
        if (kp_is_window(launch, at) || kp_is_window(launch, &other)
                ? kp_pieces_overlap(launch, at, &other)
                : !is_own_twin(launch, at, &other))
            return false;
    }
    return true;
}

/* Along the last axis, half the lanes or more would be idle. */
static bool wants_flat(const KpLaunch *launch)
{
    const KpGrid *grid = launch->arguments;
    const KpPlan *plan = launch->plan;
    if (grid->repeats > 1 || plan->rank < 2)
        return grid->repeats > 1;
    int64_t row = grid->dims[plan->rank - 1];
    return row <= plan->width / 2 && launch->thread_count > row;
}

/* Whether each array's rows follow one another, and are as long as the launch's. */
static bool has_packed_rows(const KpLaunch *launch, int64_t row)
{
    for (KpArrayCursor at = {0}; kp_next_array(launch, &at);) {
        const KpArrayArgument *array = kp_array_in(launch->arguments, &at);
        if (is_accessed(&at) && at.rank > 1 &&
            (array->shape[at.rank - 1] != row ||
             array->strides[at.rank - 2] != row * at.element_bytes))
            return false;
    }
    return true;
}

/* The last axis is short, and the last two fill enough vectors to repay a row's set-up. */
static bool wants_folded(const KpLaunch *launch)
{
    enum { SHORT_VECTORS = 8, ENOUGH_VECTORS = 4 };
    _Static_assert(SHORT_VECTORS * KP_MAX_WIDTH <= KP_LONGEST_FOLD, "as the variant promises");
    const KpGrid *grid = launch->arguments;
    const KpPlan *plan = launch->plan;
    if (plan->folding == KP_FOLDS_NEVER || grid->repeats > 1 || launch->has_windows)
        return false;
    int64_t row = grid->dims[plan->rank - 1], folded = row * grid->dims[plan->rank - 2];
    if (folded == row || folded < (int64_t)ENOUGH_VECTORS * plan->width || folded > INT32_MAX)
        return false;
    return wants_flat(launch) ||
           (plan->folding == KP_FOLDS_WELL && row <= (int64_t)SHORT_VECTORS * plan->width &&
            has_packed_rows(launch, row));
}

static bool refuse_misaligned(const KpLaunch *launch, const KpArrayCursor *at, KpError *error)
{
    return kp_error_set(error, KP_ERROR_VALUE, NULL,
                        "the kernel updates `%s` atomically, so its elements must be aligned to %u "
                        "bytes; pass an aligned copy",
                        launch->names[at->parameter], kp_alignment_of(at->element));
}

bool kp_launch_prepare(KpLaunch *launch, const int64_t *extents, unsigned rank, KpError *error)
{
    if (!fill_grid(launch, extents, rank, error))
        return false;
    bool dense = true;
    launch->has_windows = false;
    for (KpArrayCursor at = {0}; kp_next_array(launch, &at);) {
        if (!kp_is_window(launch, &at))
            continue;
        if (at.use->atomic &&
            kp_facts_of(launch->arguments, &at)->alignment % kp_alignment_of(at.element))
            return refuse_misaligned(launch, &at, error);
        dense &= kp_span_window(launch, &at);
        launch->has_windows = true;
    }
    for (KpArrayCursor at = {0}; kp_next_array(launch, &at);) {
        KpArrayArgument *array = kp_array_in(launch->arguments, &at);
        if (at.use->atomic && !kp_is_aligned(array, &at))
            return refuse_misaligned(launch, &at, error);
        KpSharing sharing = at.use->sharing;
        array->relaxed = sharing != KP_SHARING_NONE && may_relax(launch, &at);
        bool presumed_relaxed = sharing == KP_SHARING_OWN || sharing == KP_SHARING_REGISTER;
        dense = dense && (is_dense(array, &at) || kp_is_window(launch, &at)) &&
                (array->relaxed || !presumed_relaxed);
    }
    if (dense && wants_folded(launch))
        launch->variant = KP_VARIANT_FOLDED;
    else if (wants_flat(launch))
        launch->variant = KP_VARIANT_FLAT;
    else
        launch->variant = dense ? KP_VARIANT_DENSE : KP_VARIANT_STRIDED;
    return true;
}
