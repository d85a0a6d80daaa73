/* The geometry of views. foreign.c makes them from Python's objects. */
#include "arrays/view.h"

#include "arrays/axes.h"

int64_t kp_view_size(const KpView *view)
{
    int64_t size = view->shape[0];
    for (unsigned axis = 1; axis < kp_rank_of(view->type); axis++)
        size *= view->shape[axis];
    return size;
}

bool kp_view_is_contiguous(const KpView *view)
{
    int64_t expected = kp_element_bytes(view->type);
    for (unsigned axis = kp_rank_of(view->type); axis-- > 0; expected *= view->shape[axis])
        if (view->shape[axis] != 1 && view->strides[axis] != expected)
            return kp_view_size(view) == 0;
    return true;
}

bool kp_view_reach(const KpView *view, KpReach *reach)
{
    KpAxes axes = kp_axes_of(view);
    return kp_axes_reach(&axes, kp_element_bytes(view->type), reach);
}

bool kp_views_may_overlap(const KpView *a, const KpView *b)
{
    KpReach of_a, of_b;
    if (a->device != b->device)
        return false;
    if (!kp_view_reach(a, &of_a) || !kp_view_reach(b, &of_b))
        return true;
    intptr_t distance = (intptr_t)b->data - (intptr_t)a->data;
    return distance < of_a.high - of_b.low && distance > of_a.low - of_b.high;
}

bool kp_view_run(const KpView *view, int64_t offset, int64_t count, KpView *run)
{
    bool contiguous = kp_view_is_contiguous(view);
    int64_t stride = contiguous ? kp_element_bytes(view->type) : view->strides[0];
    if (!contiguous && kp_rank_of(view->type) > 1)
        return false;
    *run = kp_view_with(view, kp_element_of(view->type), &(KpAxes){1, {count}, {stride}});
    run->data += offset * stride;
    return true;
}

KpView kp_compact_layout(const KpView *like)
{
    KpAxes axes = kp_axes_of(like);
    kp_set_row_major(&axes, kp_element_bytes(like->type));
    return kp_view_with(&(KpView){0}, kp_element_of(like->type), &axes);
}
