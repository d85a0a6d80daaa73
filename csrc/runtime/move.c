#include "runtime/move.h"

#include "runtime/parallel.h"

#include <string.h>

enum { BYTES_PER_WORKER = 256 << 10, TILE_BYTES = 16 << 10 };

/* The elements from one to the end of its row. */
typedef struct Row {
    char *data;
    int64_t stride, count;
} Row;

static Row row_at(const KpMoveSide *side, int64_t index)
{
    unsigned last = side->rank - 1;
    Row row = {side->data, side->strides[last], 0};
    index += side->offset;
    for (unsigned axis = last; axis > 0; axis--) {
        int64_t along = index % side->shape[axis];
        row.data += along * side->strides[axis];
        row.count = axis == last ? side->shape[axis] - along : row.count;
        index /= side->shape[axis];
    }
    row.data += index * side->strides[0];
    row.count = last ? row.count : side->shape[0] - index;
    return row;
}

static inline void move_each(Row to, Row from, size_t bytes)
{
    for (int64_t k = 0; k < to.count; k++)
        memcpy(to.data + k * to.stride, from.data + k * from.stride, bytes);
}

/* Doubles the element up to a tile that stays in the cache, and then repeats that. */
void kp_replicate(char *data, size_t size, const void *element, size_t element_bytes)
{
    if (memcmp(element, (const char *)element + 1, element_bytes - 1) == 0) {
        memset(data, *(const char *)element, size);
        return;
    }
    memcpy(data, element, element_bytes);
    for (size_t filled = element_bytes, tile = filled; filled < size; filled += tile) {
        if (tile < TILE_BYTES)
            tile = filled;
        memcpy(data + filled, data, tile < size - filled ? tile : size - filled);
    }
}

static void move_range(void *context, int64_t begin, int64_t end)
{
    const KpMove *move = context;
    int64_t bytes = move->element_bytes;
    while (begin < end) {
        Row to = row_at(&move->to, begin), from = row_at(&move->from, begin);
        to.count = to.count < from.count ? to.count : from.count;
        to.count = to.count < end - begin ? to.count : end - begin;
        if (to.stride == bytes && from.stride == bytes)
            memcpy(to.data, from.data, (size_t)(to.count * bytes));
        else if (to.stride == bytes && from.stride == 0)
            kp_replicate(to.data, (size_t)(to.count * bytes), from.data, (size_t)bytes);
        else if (bytes == 4)
            move_each(to, from, 4);
        else if (bytes == 8)
            move_each(to, from, 8);
        else
            move_each(to, from, (size_t)bytes);
        begin += to.count;
    }
}

bool kp_move(const void *context, KpError *error)
{
    (void)error;
    const KpMove *move = context;
    kp_parallel_for(move->count, BYTES_PER_WORKER / move->element_bytes + 1, move->max_threads,
                    move_range, (void *)move);
    return true;
}
