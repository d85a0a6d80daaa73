#include "gradients/accumulate.h"

#include "arrays/array_create.h"
#include "gradients/call.h"
#include "gradients/ranges.h"

#include <string.h>

/* One side of a sum: a float at the same place in each element, or a row of them. */
static KpArray *wrap_floats(KpState *state, const KpView *view, KpAxes axes, KpType scalar,
                            int64_t offset)
{
    KpAxes padded = {.count = KP_MAX_RANK - axes.count, .shape = {1, 1, 1, 1}};
    kp_append_axes(&padded, &axes);
    KpView floats = kp_view_with(view, scalar, &padded);
    floats.data += offset;
    floats.holdings = NULL;
    return kp_array_wrap(state, &floats, floats.holder);
}

static bool add_floats(KpState *state, const KpView *const sides[2], const KpAxes axes[2],
                       KpType scalar, int64_t offset, bool subtracts)
{
    KpArray *total = wrap_floats(state, sides[0], axes[0], scalar, offset);
    if (!total)
        return false;
    KpExtents extents = {.rank = KP_MAX_RANK};
    memcpy(extents.along, total->view.shape, sizeof extents.along);
    return kp_run_helper(state, subtracts ? "subtract" : "add", total->device, &extents, "(NN)",
                         total, wrap_floats(state, sides[1], axes[1], scalar, offset));
}

static bool add_member(KpState *state, const KpView *const sides[2], KpType type, int64_t offset,
                       bool subtracts)
{
    bool done = true;
    if (kp_rank_of(type) || !kp_has_floats(type))
        return true;
    if (kp_kind_of(type) == KP_KIND_STRUCT) {
        const KpCompound *compound = kp_compound(type);
        for (uint32_t index = 0; done && index < compound->count; index++)
            done = add_member(state, sides, compound->members[index].type,
                              offset + compound->members[index].offset, subtracts);
        return done;
    }
    KpType scalar = kp_component_of(type);
    int64_t bytes = kp_element_bytes(scalar), count = kp_element_bytes(type) / bytes;
    int64_t all = kp_view_size(sides[0]) * count;
    KpAxes axes[2] = {kp_axes_of(sides[0]), kp_axes_of(sides[1])};
    if (type == kp_element_of(sides[0]->type) && all <= INT32_MAX &&
        kp_view_is_contiguous(sides[0]) && kp_view_is_contiguous(sides[1])) {
        axes[0] = axes[1] = (KpAxes){1, {all}, {bytes}};
        count = 1;
    } else if (count > 1 && axes[0].count < KP_MAX_RANK) {
        for (int side = 0; side < 2; side++)
            kp_append_axes(&axes[side], &(KpAxes){1, {count}, {bytes}});
        count = 1;
    }
    for (int64_t index = 0; done && index < count; index++)
        done = add_floats(state, sides, axes, scalar, offset + index * bytes, subtracts);
    return done;
}

bool kp_add_arrays(KpState *state, const KpView *total, const KpView *part, bool subtracts)
{
    return !kp_view_size(total) || add_member(state, (const KpView *const[]){total, part},
                                              kp_element_of(total->type), 0, subtracts);
}

bool kp_view_of_range(const KpView *view, int64_t offset, int64_t count, KpView *part)
{
    *part = *view;
    return count == kp_view_size(view) || kp_view_run(view, offset, count, part);
}

/* A contiguous copy of some elements of `from`, with the type and on the device of `like`. */
static KpArray *extract(KpState *state, const KpArray *like, const KpArray *from, int64_t offset,
                        int64_t count)
{
    KpArray *run =
        kp_new_scratch(state, like->device, kp_element_of(like->view.type), count, -1, false);
    if (run &&
        !kp_copy_elements(state, &run->view, &from->view, (KpCopyRange){0, offset, count}, NULL))
        Py_CLEAR(run);
    return run;
}

static bool zero_range(KpState *state, const KpArray *array, int64_t offset, int64_t count)
{
    KpView part;
    if (kp_view_of_range(&array->view, offset, count, &part))
        return kp_fill(state, &part, NULL);
    KpArray *zeros =
        kp_new_scratch(state, array->device, kp_element_of(array->view.type), count, -1, true);
    bool done = zeros && kp_copy_elements(state, &array->view, &zeros->view,
                                          (KpCopyRange){offset, 0, count}, NULL);
    Py_XDECREF((PyObject *)zeros);
    return done;
}

bool kp_copy_backward(KpState *state, const KpArray *destination, const KpArray *source,
                      KpCopyRange range)
{
    int64_t to = range.destination_offset, from = range.source_offset, count = range.count;
    if (!source)
        return zero_range(state, destination, to, count);
    KpView taken, total;
    if (kp_view_of_range(&destination->view, to, count, &taken) &&
        kp_view_of_range(&source->view, from, count, &total) && taken.type == total.type &&
        taken.device == total.device && !memcmp(taken.shape, total.shape, sizeof total.shape) &&
        !kp_views_share_memory(&taken, &total))
        return kp_add_arrays(state, &total, &taken, false) && kp_fill(state, &taken, NULL);

    KpArray *part = extract(state, source, destination, to, count), *sum = NULL;
    bool done =
        part && zero_range(state, destination, to, count) &&
        (sum = extract(state, source, source, from, count)) &&
        kp_add_arrays(state, &sum->view, &part->view, false) &&
        kp_copy_elements(state, &source->view, &sum->view, (KpCopyRange){from, 0, count}, NULL);
    Py_XDECREF((PyObject *)sum);
    Py_XDECREF((PyObject *)part);
    return done;
}
