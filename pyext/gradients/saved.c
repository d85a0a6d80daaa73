#include "gradients/saved.h"

#include "arrays/array_create.h"
#include "arrays/transfer.h"
#include "devices/device.h"
#include "gradients/ranges.h"
#include "graphs/capture.h"
#include "launches/placement.h"

#include <string.h>

/* Up to these sizes a copy is quicker than finding a footprint, which on CUDA takes a wait. */
enum { SMALL_BYTES = 4 << 10, SMALL_CUDA_BYTES = 64 << 10 };
/* Scattered elements move far more slowly than a copy, so they must take this many times less. */
enum { SPARSENESS = 4, LAUNCHES_TO_SKIP = 31, ATTEMPTS_TO_UNDO = 8 };

bool kp_save_array(KpState *state, KpArray *array, KpSaved *saved)
{
    saved->array = (KpArray *)Py_NewRef((PyObject *)array);
    return (saved->values = kp_array_clone(state, &array->view,
                                           (KpPlacement){array->device, .is_scratch = true}));
}

void kp_clear_saved(KpSaved *saved)
{
    Py_CLEAR(saved->array);
    Py_CLEAR(saved->values);
    Py_CLEAR(saved->offsets);
}

/* All the memory that a view spans, in the words that its elements are made of. */
static KpView words_of(const KpView *view)
{
    uint64_t bits = (uintptr_t)view->data | kp_element_bytes(view->type);
    for (unsigned axis = 0; axis < kp_rank_of(view->type); axis++)
        bits |= (uint64_t)view->strides[axis];
    KpType word = bits % 4 == 0 ? KP_U32 : bits % 2 == 0 ? KP_U16 : KP_U8;
    int64_t bytes = kp_element_bytes(word);
    KpReach reach;
    kp_view_reach(view, &reach);
    KpView words = kp_view_with(view, word, &(KpAxes){1, {reach.size_bytes / bytes}, {bytes}});
    words.data += reach.low;
    words.holdings = NULL;
    words.writable = true;
    return words;
}

static bool move(KpState *state, const KpSaved *saved, bool scatters)
{
    KpView words = words_of(&saved->array->view);
    KpExtents extents = {{saved->values->view.shape[0]}, 1};
    return !extents.along[0] ||
           kp_run_helper(state, "move", saved->array->device, &extents, "(NOON)",
                         kp_array_wrap(state, &words, words.holder), saved->offsets, saved->values,
                         PyBool_FromLong(scatters));
}

bool kp_save_displaced(KpState *state, const KpSaved *other, KpSaved *saved)
{
    if (!other->offsets)
        return kp_save_array(state, other->array, saved);
    *saved = (KpSaved){(KpArray *)Py_NewRef((PyObject *)other->array),
                       kp_array_allocate(state, kp_compact_layout(&other->values->view), false,
                                         (KpPlacement){other->array->device, .is_scratch = true}),
                       (KpArray *)Py_NewRef((PyObject *)other->offsets)};
    return saved->values && move(state, saved, false);
}

static bool allocate_rows(KpState *state, KpArray *array, int64_t count, int64_t row_bytes,
                          KpSaved *saved)
{
    KpView words = words_of(&array->view);
    KpType index = words.shape[0] <= UINT32_MAX ? KP_U32 : KP_U64;
    saved->array = (KpArray *)Py_NewRef((PyObject *)array);
    return (saved->offsets = kp_new_scratch(state, array->device, index, count, -1, false)) &&
           (saved->values = kp_new_scratch(state, array->device, kp_element_of(words.type), count,
                                           row_bytes / words.strides[0], false));
}

/* Without `saved` it only counts them. */
static int64_t take_changes(const KpView *words, char *copy, const KpSaved *saved)
{
    enum { BLOCK_BYTES = 256 };
    size_t bytes = (size_t)words->strides[0], size = (size_t)words->shape[0] * bytes;
    int64_t count = 0, room = saved ? saved->offsets->view.shape[0] : words->shape[0] / SPARSENESS;
    for (size_t block = 0; block < size; block += BLOCK_BYTES) {
        size_t end = Py_MIN(block + BLOCK_BYTES, size);
        if (!memcmp(words->data + block, copy + block, end - block))
            continue;
        for (size_t at = block; at < end && count < room; at += bytes) {
            if (!memcmp(words->data + at, copy + at, bytes))
                continue;
            if (saved) {
                ((uint32_t *)saved->offsets->view.data)[count] = (uint32_t)(at / bytes);
                memcpy(saved->values->view.data + count * bytes, copy + at, bytes);
                memcpy(copy + at, words->data + at, bytes);
            }
            count++;
        }
    }
    return count;
}

bool kp_save_changes(KpState *state, KpArray *array, KpArray *copy, KpSaved *saved)
{
    const KpView *view = &array->view;
    KpView words = words_of(view);
    if (view->device || view->holdings || kp_capture_on(state, NULL) ||
        !kp_view_is_contiguous(view) || kp_array_bytes(array) <= SMALL_BYTES ||
        words.shape[0] > UINT32_MAX)
        return true;
    int64_t count = take_changes(&words, copy->view.data, NULL);
    if (count >= words.shape[0] / SPARSENESS)
        return true;
    if (!allocate_rows(state, array, count, words.strides[0], saved))
        return false;
    /* Fewer, if another thread has put some back. */
    saved->values->view.shape[0] = take_changes(&words, copy->view.data, saved);
    return true;
}

/* After a fault, which the kernel itself may not have, *count is more than any limit. */
static bool list_addresses(KpState *state, const KpCall *call, KpKernel *footprint,
                           int64_t capacity, KpArray **addresses, int64_t *count)
{
    PyObject *device = call->site.device;
    KpReferences arguments;
    kp_begin_arguments(call, NULL, &arguments);
    Py_CLEAR(*addresses);
    /* The faults of earlier launches must not pass for this one's. */
    bool done = kp_synchronize_device(state, kp_cuda_of(device)) &&
                (*addresses = kp_new_scratch(state, device, KP_U64, capacity, -1, false)) &&
                kp_add_argument(&arguments, Py_NewRef((PyObject *)*addresses)) &&
                kp_add_argument(&arguments, kp_new_scratch(state, device, KP_I64, 1, -1, true));
    if (done && !(kp_run_kernel(state, footprint, &call->site, &call->extents, arguments.at) &&
                  kp_read_counter(state, (KpArray *)arguments.at[arguments.count - 1], count))) {
        *count = INT64_MAX;
        done = kp_forget_fault(state);
    }
    kp_release_references(&arguments);
    return done;
}

/* The elements from the lowest address to the highest, if the list has at least half of them. */
static bool find_window(const KpView *view, const KpArray *list, int64_t count, KpView *window)
{
    if (view->device || !count || !kp_view_is_contiguous(view))
        return false;
    const uint64_t *addresses = (const uint64_t *)list->view.data;
    uint64_t low = UINT64_MAX, high = 0, bytes = kp_element_bytes(view->type);
    for (int64_t index = 0; index < count; index++) {
        low = Py_MIN(low, addresses[index]);
        high = Py_MAX(high, addresses[index]);
    }
    uint64_t first = (low - (uintptr_t)view->data) / bytes, length = (high - low) / bytes + 1;
    return length <= 2 * (uint64_t)count && first + length <= (uint64_t)kp_view_size(view) &&
           kp_view_run(view, (int64_t)first, (int64_t)length, window);
}

static bool save_at(KpState *state, KpArray *array, KpArray *addresses, int64_t count,
                    KpSaved *saved)
{
    KpView words = words_of(&array->view), window;
    int64_t bytes = kp_element_bytes(array->view.type);
    if (find_window(&array->view, addresses, count, &window)) {
        KpArray *part = kp_array_alias(array, &window);
        bool done = part && kp_save_array(state, part, saved);
        Py_XDECREF((PyObject *)part);
        return done;
    }
    return allocate_rows(state, array, count, bytes, saved) &&
           (!count || kp_run_helper(state, "locate", array->device, &(KpExtents){{count}, 1},
                                    "(OKLLO)", addresses, (unsigned long long)(uintptr_t)words.data,
                                    (long long)(words.shape[0] * words.strides[0] - bytes),
                                    (long long)words.strides[0], saved->offsets)) &&
           move(state, saved, false);
}

static bool save_listed(KpState *state, const KpWrite *write, KpKernel *footprint, int64_t limit,
                        KpSaved *saved)
{
    KpDerivative *derivative = footprint->derivative;
    double threads = (double)kp_call_threads(write->call);
    double guess = threads * (derivative->writes_per_thread ? derivative->writes_per_thread : 1);
    int64_t capacity = guess < (double)limit ? (int64_t)guess + 1 : limit, count = 0;
    KpArray *addresses = NULL;
    bool done = list_addresses(state, write->call, footprint, capacity, &addresses, &count);
    if (done && count > capacity && count <= limit)
        done = list_addresses(state, write->call, footprint, capacity = count, &addresses, &count);
    if (done && count > capacity) {
        derivative->launches_to_skip = LAUNCHES_TO_SKIP;
    } else if (done) {
        derivative->writes_per_thread = (double)(count + 1) / threads;
        done = save_at(state, write->array, addresses, count, saved);
    }
    Py_XDECREF((PyObject *)addresses);
    return done;
}

static bool is_aliased(const KpWrite *write)
{
    for (uint32_t leaf = 0; leaf < write->call->kernel->leaves.count; leaf++) {
        const KpArray *other = leaf == write->leaf ? NULL : kp_call_array(write->call, leaf);
        if (other && kp_views_share_memory(&other->view, &write->array->view))
            return true;
    }
    return false;
}

bool kp_save_footprint(KpState *state, const KpWrite *write, int64_t copy_bytes, KpSaved *saved)
{
    const KpView *view = &write->array->view;
    if (!write->call || copy_bytes <= (view->device ? SMALL_CUDA_BYTES : SMALL_BYTES) ||
        view->holdings || kp_capture_on(state, view->device) || is_aliased(write))
        return true;
    KpDerivation derivation;
    kp_begin_derivation(write->call, write->is_written, KP_DERIVE_FOOTPRINT, &derivation);
    derivation.parameter = write->leaf;
    KpKernel *footprint = kp_derived_kernel(state, write->call->kernel, &derivation);
    if (!footprint)
        return kp_forget_fault(state);
    KpDerivative *derivative = footprint->derivative;
    int64_t limit =
        copy_bytes / SPARSENESS / (int64_t)(sizeof(uint32_t) + kp_element_bytes(view->type));
    bool done = true;
    if (derivative->launches_to_skip && kp_call_threads(write->call) > limit)
        derivative->launches_to_skip--;
    else if (derivative->derived.program)
        done = save_listed(state, write, footprint, Py_MIN(limit, INT32_MAX), saved);
    Py_DECREF(footprint);
    return done;
}

static bool restore(KpState *state, const KpSaved *saved)
{
    if (saved->offsets)
        return move(state, saved, true);
    /* Even a read-only view, since its memory has been written through another. */
    KpView view = saved->array->view;
    view.writable = true;
    /* The arrays that the structs hold must outlast both sets of values. */
    view.holdings = NULL;
    return kp_copy_elements(state, &view, &saved->values->view, (KpCopyRange){0}, NULL);
}

bool kp_restore(KpState *state, const KpSaved *saved)
{
    KpCapture *capture = kp_capture_on(state, saved->array->view.device);
    if (!capture)
        return restore(state, saved);
    capture->is_rewinding = true;
    bool done = restore(state, saved);
    capture->is_rewinding = false;
    return done;
}

bool kp_push_undo(KpUndo *undo, KpSaved *saved, bool is_saved)
{
    if (is_saved && undo->count == undo->capacity) {
        Py_ssize_t capacity = 2 * undo->capacity + 4;
        KpSaved *items = PyMem_Realloc(undo->items, (size_t)capacity * sizeof *items);
        if (items)
            *undo = (KpUndo){undo->count, capacity, items};
        else
            is_saved = PyErr_NoMemory();
    }
    if (is_saved)
        undo->items[undo->count++] = *saved;
    else
        kp_clear_saved(saved);
    return is_saved;
}

static bool push_write(KpState *state, const KpWrite *write, KpUndo *undo)
{
    KpSaved saved = {0};
    return kp_push_undo(undo, &saved,
                        kp_save_footprint(state, write, kp_array_bytes(write->array), &saved) &&
                            (saved.array || kp_save_array(state, write->array, &saved)));
}

bool kp_prepare_undo(KpState *state, const KpCall *call, const bool *is_written, KpUndo *undo)
{
    bool done = true;
    for (uint32_t leaf = 0; done && leaf < call->kernel->leaves.count; leaf++)
        if (is_written[leaf])
            done = push_write(state, &(KpWrite){kp_call_array(call, leaf), call, is_written, leaf},
                              undo);
    for (Py_ssize_t at = 0; done && call->writes_held_arrays && at < kp_held_count(call); at++)
        if (kp_held_array(call, at)->view.writable)
            done = push_write(state, &(KpWrite){.array = kp_held_array(call, at)}, undo);
    return done;
}

/* A failure may be only an interrupt, or a GPU's report of an earlier fault. */
bool kp_undo(KpState *state, const KpUndo *undo)
{
    PyObject *class, *value, *traceback;
    PyErr_Fetch(&class, &value, &traceback);
    for (Py_ssize_t index = undo->count; index-- > 0;)
        for (int attempt = 0; attempt < ATTEMPTS_TO_UNDO && !kp_restore(state, &undo->items[index]);
             attempt++) {
            if (class)
                PyErr_Clear();
            else
                PyErr_Fetch(&class, &value, &traceback);
        }
    PyErr_Restore(class, value, traceback);
    return !class;
}

void kp_clear_undo(KpUndo *undo)
{
    while (undo->count)
        kp_clear_saved(&undo->items[--undo->count]);
    PyMem_Free(undo->items);
    *undo = (KpUndo){0};
}
