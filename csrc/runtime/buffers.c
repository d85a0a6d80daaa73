#include "runtime/buffers.h"

#include "runtime/merge.h"
#include "runtime/move.h"
#include "runtime/pages.h"
#include "runtime/parallel.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 128 }; /* so that no two workers' buffers share a cache line */
/* A grain of the array stays in the cache while each buffer is merged into it. */
enum { MERGED_BYTES_PER_GRAIN = 256 << 10, MIN_GRAIN_BYTES = 4 << 10 };

static size_t padded(size_t size)
{
    return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static bool has_buffer(const KpBuffers *buffers, const KpArrayCursor *at)
{
    return buffers->strategy->ways[at->parameter] == KP_WAY_BUFFERS;
}

static int64_t element_count(const KpBuffers *buffers, const KpArrayCursor *at)
{
    return kp_element_count(kp_array_in(buffers->launch->arguments, at), at->rank);
}

static size_t buffer_bytes(const KpBuffers *buffers, const KpArrayCursor *at)
{
    return padded((size_t)element_count(buffers, at) * at->element_bytes);
}

bool kp_buffers_create(KpBuffers *buffers, const KpLaunch *launch, const KpStrategy *strategy)
{
    *buffers = (KpBuffers){.launch = launch, .strategy = strategy};
    size_t block_bytes = padded(kp_block_bytes(launch));
    for (KpArrayCursor at = {0}; kp_next_array(launch, &at);)
        buffers->part_bytes += has_buffer(buffers, &at) ? buffer_bytes(buffers, &at) : 0;
    buffers->part_bytes += buffers->part_bytes ? block_bytes : 0;
    size_t size = block_bytes + (strategy->workers - 1) * buffers->part_bytes;
    if (!(buffers->allocation = malloc(kp_room_for(size))))
        return false;
    char *start = kp_place_in(buffers->allocation, size);
    buffers->block = memcpy(start, launch->arguments, kp_block_bytes(launch));
    buffers->parts = start + block_bytes;
    for (KpArrayCursor at = {0}; kp_next_array(launch, &at);)
        if (strategy->ways[at.parameter] == KP_WAY_ATOMICS)
            kp_array_in(buffers->block, &at)->relaxed = 0;
    return true;
}

void kp_buffers_free(KpBuffers *buffers)
{
    free(buffers->allocation);
}

static void make_dense(KpArrayArgument *array, const KpArrayCursor *at)
{
    uint64_t stride = at->element_bytes;
    for (unsigned axis = at->rank; axis-- > 0; stride *= (uint64_t)array->shape[axis])
        array->strides[axis] = (int64_t)stride;
}

void *kp_buffers_fill(const KpBuffers *buffers, unsigned worker)
{
    if (worker == 0 || !buffers->part_bytes)
        return buffers->block;
    size_t block_bytes = kp_block_bytes(buffers->launch);
    char *copy =
        memcpy(buffers->parts + (worker - 1) * buffers->part_bytes, buffers->block, block_bytes);
    char *buffer = copy + padded(block_bytes);
    for (KpArrayCursor at = {0}; kp_next_array(buffers->launch, &at);) {
        size_t size = has_buffer(buffers, &at) ? buffer_bytes(buffers, &at) : 0;
        if (!size)
            continue;
        kp_array_in(copy, &at)->data = buffer;
        make_dense(kp_array_in(copy, &at), &at);
        KpType scalar = kp_component_of(at.element);
        uint64_t identity;
        kp_scalar_store(scalar, &identity, kp_atomic_identity(at.use->reduction, scalar));
        kp_replicate(buffer, size, &identity, kp_element_bytes(scalar));
        buffer += size;
    }
    return copy;
}

typedef struct Merge {
    const KpArrayCursor *at;
    KpArrayArgument array;
    unsigned rank; /* 1 if it is contiguous, however short its rows */
    void *const *copies;
    unsigned copy_count;
    void (*merge_row)(KpMergedRow row, const KpArrayCursor *at);
} Merge;

static void merge_elements(void *context, int64_t begin, int64_t end)
{
    const Merge *merge = context;
    const KpArrayCursor *at = merge->at;
    const KpArrayArgument *array = &merge->array;
    unsigned last = merge->rank - 1;
    while (begin < end) {
        int64_t rest_of_row = array->shape[last] - begin % array->shape[last];
        KpMergedRow row = {.target = array->data,
                           .stride = array->strides[last],
                           .count = rest_of_row < end - begin ? rest_of_row : end - begin};
        int64_t index = begin;
        for (unsigned axis = merge->rank; axis-- > 0; index /= array->shape[axis])
            row.target += index % array->shape[axis] * array->strides[axis];
        for (unsigned copy = 0; copy < merge->copy_count; copy++) {
            row.source = kp_array_in(merge->copies[copy], at)->data + begin * at->element_bytes;
            merge->merge_row(row, at);
        }
        begin += row.count;
    }
}

static Merge merge_into(void *block, const KpArrayCursor *at, void *const *copies, unsigned count)
{
    Merge merge = {at, *kp_array_in(block, at), at->rank, copies, count, kp_merge_row};
    KpArrayArgument dense = merge.array;
    make_dense(&dense, at);
    if (memcmp(dense.strides, merge.array.strides, at->rank * sizeof *dense.strides) == 0) {
        merge.array.shape[0] = kp_element_count(&dense, at->rank);
        merge.array.strides[0] = at->element_bytes;
        merge.rank = 1;
    }
    return merge;
}

/* Launches that flush registers to one array do not take turns, so the last step is atomic. */
static void merge_totals(const KpBuffers *buffers, const KpArrayCursor *at, void *const *copies,
                         unsigned count)
{
    Merge merge = merge_into(copies[0], at, copies + 1, count - 1);
    merge_elements(&merge, 0, element_count(buffers, at));
    merge = merge_into(buffers->block, at, copies, 1);
    merge.merge_row = kp_merge_row_atomically;
    merge_elements(&merge, 0, element_count(buffers, at));
}

static void merge_scattered(const KpBuffers *buffers, const KpArrayCursor *at, void *const *copies,
                            unsigned count)
{
    Merge merge = merge_into(buffers->block, at, copies, count);
    int64_t grain_bytes = MIN_GRAIN_BYTES + MERGED_BYTES_PER_GRAIN / count;
    bool may_share = kp_elements_are_distinct(kp_array_in(buffers->block, at), at);
    kp_parallel_for(element_count(buffers, at), kp_divide_up(grain_bytes, at->element_bytes),
                    may_share ? buffers->strategy->workers : 1, merge_elements, &merge);
}

void kp_buffers_merge(const KpBuffers *buffers, void *const *copies, unsigned copy_count)
{
    for (KpArrayCursor at = {0}; copy_count && kp_next_array(buffers->launch, &at);)
        if (has_buffer(buffers, &at))
            (at.use->sharing == KP_SHARING_REGISTER ? merge_totals : merge_scattered)(
                buffers, &at, copies, copy_count);
}
