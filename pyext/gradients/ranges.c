/* An interval tree, balanced as a treap whose priorities are hashes of the nodes' addresses. */
#include "gradients/ranges.h"

#include <stdlib.h>
#include <string.h>

static int64_t common_stride(const KpView *view, int64_t divisor)
{
    for (unsigned axis = 0; axis < kp_rank_of(view->type); axis++)
        for (int64_t other = view->shape[axis] > 1 ? llabs(view->strides[axis]) : 0; other;) {
            int64_t rest = divisor % other;
            divisor = other;
            other = rest;
        }
    return divisor;
}

bool kp_views_share_memory(const KpView *a, const KpView *b)
{
    if (!kp_views_may_overlap(a, b) || !kp_view_size(a) || !kp_view_size(b))
        return false;
    int64_t period = common_stride(a, common_stride(b, 0));
    if (!period)
        return true;
    int64_t phase = (((intptr_t)b->data - (intptr_t)a->data) % period + period) % period;
    return phase < kp_element_bytes(a->type) || period - phase < kp_element_bytes(b->type);
}

static int compare_layouts(const KpView *a, const KpView *b)
{
    if (a->device != b->device)
        return (uintptr_t)a->device < (uintptr_t)b->device ? -1 : 1;
    if (a->type != b->type)
        return a->type < b->type ? -1 : 1;
    int order = memcmp(a->shape, b->shape, sizeof a->shape);
    return order ? order : memcmp(a->strides, b->strides, sizeof a->strides);
}

bool kp_views_equal(const KpView *a, const KpView *b)
{
    return a->data == b->data && !compare_layouts(a, b);
}

typedef struct Key {
    const KpView *view;
    uintptr_t low, high;
} Key;

static Key key_of(const KpView *view)
{
    KpReach reach;
    kp_view_reach(view, &reach);
    return (Key){view, (uintptr_t)view->data + reach.low, (uintptr_t)view->data + reach.high};
}

static int compare(const Key *key, const KpRange *range)
{
    if (key->low != range->low)
        return key->low < range->low ? -1 : 1;
    return compare_layouts(key->view, &range->array->view);
}

static uint64_t priority(const KpRange *range)
{
    uint64_t mixed = (uintptr_t)range * 0x9e3779b97f4a7c15;
    return (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15;
}

static KpRange *measured(KpRange *range)
{
    range->highest = range->high;
    for (int side = 0; side < 2; side++)
        if (range->children[side])
            range->highest = Py_MAX(range->highest, range->children[side]->highest);
    return range;
}

static KpRange *insert(KpRange *root, const Key *key, KpRange *range)
{
    if (!root)
        return measured(range);
    bool side = compare(key, root) > 0;
    KpRange *child = root->children[side] = insert(root->children[side], key, range);
    if (priority(child) <= priority(root))
        return measured(root);
    root->children[side] = child->children[!side];
    child->children[!side] = measured(root);
    return measured(child);
}

static KpRange *join(KpRange *left, KpRange *right)
{
    if (!left || !right)
        return left ? left : right;
    if (priority(left) > priority(right)) {
        left->children[1] = join(left->children[1], right);
        return measured(left);
    }
    right->children[0] = join(left, right->children[0]);
    return measured(right);
}

static KpRange *detach(KpRange *root, const Key *key, KpRange **found)
{
    if (!root)
        return NULL;
    int order = compare(key, root);
    if (!order) {
        *found = root;
        return join(root->children[0], root->children[1]);
    }
    root->children[order > 0] = detach(root->children[order > 0], key, found);
    return measured(root);
}

static KpRange *find(KpRange *range, const Key *key)
{
    for (int order; range && (order = compare(key, range));)
        range = range->children[order > 0];
    return range;
}

KpRange *kp_find_range(KpRanges ranges, const KpView *view)
{
    if (!ranges)
        return NULL;
    Key key = key_of(view);
    return find(ranges, &key);
}

bool kp_note_range(KpRanges *ranges, KpArray *array, PyObject *note)
{
    Key key = key_of(&array->view);
    KpRange *range = find(*ranges, &key);
    if (!range) {
        if (!(range = PyMem_Malloc(sizeof *range)))
            return PyErr_NoMemory();
        Py_INCREF((PyObject *)array);
        *range = (KpRange){.array = array, .low = key.low, .high = key.high};
        *ranges = insert(*ranges, &key, range);
    }
    PyObject *old = range->note;
    range->note = Py_XNewRef(note);
    Py_XDECREF(old);
    return true;
}

static void free_range(KpRange *range)
{
    Py_DECREF(range->array);
    Py_XDECREF(range->note);
    PyMem_Free(range);
}

void kp_remove_range(KpRanges *ranges, const KpView *view)
{
    Key key = key_of(view);
    KpRange *found = NULL;
    *ranges = detach(*ranges, &key, &found);
    if (found)
        free_range(found);
}

void kp_clear_ranges(KpRanges *ranges)
{
    KpRange *root = *ranges;
    *ranges = NULL;
    if (!root)
        return;
    kp_clear_ranges(&root->children[0]);
    kp_clear_ranges(&root->children[1]);
    free_range(root);
}

int kp_traverse_ranges(KpRanges ranges, visitproc visit, void *arg)
{
    if (!ranges)
        return 0;
    Py_VISIT(ranges->array);
    Py_VISIT(ranges->note);
    int status = kp_traverse_ranges(ranges->children[0], visit, arg);
    return status ? status : kp_traverse_ranges(ranges->children[1], visit, arg);
}

static KpRange *search(KpRange *range, const Key *key, bool (*accepts)(KpRange *, void *),
                       void *context)
{
    for (; range && range->highest > key->low; range = range->children[1]) {
        KpRange *found = search(range->children[0], key, accepts, context);
        if (found || range->low >= key->high)
            return found;
        if (range->high > key->low &&
            (!key->view || kp_views_share_memory(&range->array->view, key->view)) &&
            (!accepts || accepts(range, context)))
            return range;
    }
    return NULL;
}

KpRange *kp_search_ranges(KpRanges ranges, const KpView *view,
                          bool (*accepts)(KpRange *range, void *context), void *context)
{
    if (!ranges)
        return NULL;
    Key key = view ? key_of(view) : (Key){.high = UINTPTR_MAX};
    return search(ranges, &key, accepts, context);
}

static bool fails_to_append(KpRange *range, void *list)
{
    return PyList_Append(list, (PyObject *)range->array) < 0;
}

bool kp_visit_ranges(KpRanges *ranges, const KpView *view,
                     bool (*visit)(void *context, KpArray *array, PyObject *note), void *context)
{
    if (!kp_search_ranges(*ranges, view, NULL, NULL))
        return true;
    /* Making the list can start a collection, so the root is read after it. */
    PyObject *arrays = PyList_New(0);
    bool done = arrays && !kp_search_ranges(*ranges, view, fails_to_append, arrays);
    for (Py_ssize_t index = 0; done && index < PyList_Size(arrays); index++) {
        KpArray *array = (KpArray *)PyList_GetItem(arrays, index);
        const KpRange *range = kp_find_range(*ranges, &array->view);
        PyObject *note = range ? Py_XNewRef(range->note) : NULL;
        done = !range || visit(context, array, note);
        Py_XDECREF(note);
    }
    Py_XDECREF(arrays);
    return done;
}
