/* Moving the scalars of an element between memory, where they lie together, and vectors, which each
 * hold one of them from every lane. Up to four neighbours travel as a quad, and four vectors of
 * quads are transposed by shuffles that stay within 128 bits, which every CPU does cheaply. */
#include "passes/lanes/lanes.h"

#include <stdlib.h>

enum { MAX_DIVERTED_BYTES = 256 };

static int compare_offsets(const void *first, const void *second)
{
    return (int)((const KpPart *)first)->offset - (int)((const KpPart *)second)->offset;
}

void kp_sort_parts(KpParts *parts)
{
    qsort(parts->items, parts->count, sizeof(KpPart), compare_offsets);
}

KpParts kp_parts_of(KpLanes *l, const KpGroup *group)
{
    const KpInst *first = kp_inst(l->from, group->members[0]);
    const KpRef *insts = l->later - 1;
    KpParts parts = {.items = KP_NEW(l->b->arena, KpPart, group->count),
                     .element_bytes = kp_element_bytes(kp_inst(l->from, first->args[0])->type),
                     .writes = first->op != KP_LOAD};
    for (uint32_t at = 1; parts.writes && at < group->length; at++) {
        KpOp op = kp_inst(l->from, insts[at])->op;
        if (l->live[insts[at]] && kp_is_pure(op) && op != KP_ARRAY)
            kp_widen_pure(l, insts[at]);
    }
    for (uint32_t k = 0; k < group->count; k++) {
        const KpInst *inst = kp_inst(l->from, group->members[k]);
        KpPart part = {kp_scalar_moved(l->from, inst), inst->offset, group->members[k], 0};
        bool is_whole = kp_element_bytes(part.type) == parts.element_bytes;
        if (parts.writes)
            part.value = kp_widened(l, inst->args[inst->arg_count - 1]);
        l->is_done[part.ref] = true;
        if (!parts.writes && !l->use_counts[part.ref] && !is_whole)
            continue;
        parts.items[parts.count++] = part;
    }
    kp_sort_parts(&parts);
    return parts;
}

KpParts kp_take_parts(KpLanes *l)
{
    KpGroup group = kp_find_group(l->from, l->later - 1, l->later_count + 1, l->use_counts);
    return kp_parts_of(l, &group);
}

bool kp_is_partial(const KpParts *parts)
{
    return parts->count != 1 || kp_element_bytes(parts->items->type) != parts->element_bytes;
}

void kp_move_parts_at(KpLanes *l, KpParts *parts, KpRef pointer)
{
    for (KpPart *part = parts->items; part < parts->items + parts->count; part++) {
        KpRef at = kp_bytes_on(l->b, pointer, part->offset);
        if (parts->writes)
            kp_write(l->b, at, kp_extract(l->b, part->value, kp_last_active_lane(l)), 0);
        else
            part->value = kp_read(l->b, part->type, at, 0);
    }
}

KpRef kp_mix_quads(KpBuilder *b, KpRef first, KpRef second, uint32_t lanes)
{
    return kp_build(b, (KpInst){.op = KP_MIX_QUADS,
                                .type = kp_type_of(b, first),
                                .immediate = lanes,
                                KP_ARGS(first, second)});
}

static void transpose(KpBuilder *b, KpRef rows[KP_QUAD])
{
    KpRef low[] = {kp_mix_quads(b, rows[0], rows[1], 0x0415),
                   kp_mix_quads(b, rows[2], rows[3], 0x0415)};
    KpRef high[] = {kp_mix_quads(b, rows[0], rows[1], 0x2637),
                    kp_mix_quads(b, rows[2], rows[3], 0x2637)};
    rows[0] = kp_mix_quads(b, low[0], low[1], 0x0145);
    rows[1] = kp_mix_quads(b, low[0], low[1], 0x2367);
    rows[2] = kp_mix_quads(b, high[0], high[1], 0x0145);
    rows[3] = kp_mix_quads(b, high[0], high[1], 0x2367);
}

/* From the two or three rows that four adjacent elements fill, to a column for each scalar. */
static void unpack(KpBuilder *b, KpRef rows[KP_QUAD], unsigned count)
{
    KpRef first = rows[0], second = rows[1], third = rows[2];
    if (count == 2) {
        rows[0] = kp_mix_quads(b, first, second, 0x0246);
        rows[1] = kp_mix_quads(b, first, second, 0x1357);
        return;
    }
    KpRef early_yz = kp_mix_quads(b, first, second, 0x1245),
          late_xy = kp_mix_quads(b, second, third, 0x2356);
    rows[0] = kp_mix_quads(b, first, late_xy, 0x0346);
    rows[1] = kp_mix_quads(b, early_yz, late_xy, 0x0257);
    rows[2] = kp_mix_quads(b, early_yz, third, 0x1347);
}

static void pack(KpBuilder *b, KpRef columns[KP_QUAD], unsigned count)
{
    KpRef x = columns[0], y = columns[1], z = columns[2];
    if (count == 2) {
        columns[0] = kp_mix_quads(b, x, y, 0x0415);
        columns[1] = kp_mix_quads(b, x, y, 0x2637);
        return;
    }
    KpRef xy = kp_mix_quads(b, x, y, 0x0246), yz = kp_mix_quads(b, y, z, 0x1357),
          zx = kp_mix_quads(b, z, x, 0x0257);
    columns[0] = kp_mix_quads(b, xy, zx, 0x0246);
    columns[1] = kp_mix_quads(b, yz, xy, 0x0257);
    columns[2] = kp_mix_quads(b, zx, yz, 0x1357);
}

/* Up to four neighbouring scalars of one size, or else one of any size. */
typedef struct Chunk {
    KpPart *parts[KP_QUAD]; /* NULL for one that is read only because it lies there */
    uint32_t offset;
    unsigned count;
    KpType unit;    /* what they travel as, or KP_VOID for one that is alone */
    bool is_packed; /* it is all of an element of two or three, and the lanes are adjacent */
    KpRef rows[KP_QUAD];
} Chunk;

/* The chunk that starts with parts->items[*next], which moves past it. */
static Chunk next_chunk(const KpLanes *l, KpParts *parts, uint32_t *next, bool are_adjacent)
{
    KpPart *first = &parts->items[(*next)++];
    unsigned bytes = kp_element_bytes(first->type), taken = 1;
    Chunk chunk = {.parts = {first}, .offset = first->offset, .count = 1};
    if (bytes < 4 || l->pass->width < KP_QUAD)
        return chunk;
    for (; *next < parts->count; ++*next, taken++) {
        KpPart *part = &parts->items[*next];
        unsigned place = (part->offset - chunk.offset) / bytes;
        if (kp_element_bytes(part->type) != bytes || place >= KP_QUAD ||
            (parts->writes && place != chunk.count))
            break;
        chunk.parts[place] = part;
        chunk.count = place + 1;
    }
    unsigned room = parts->element_bytes / bytes;
    chunk.is_packed = are_adjacent && room < KP_QUAD && (!parts->writes || taken == room);
    if (taken == 1 && !chunk.is_packed)
        return chunk;
    chunk.unit = kp_vector_of(bytes == 4 ? KP_F32 : KP_F64);
    if (parts->writes || (room < KP_QUAD && !chunk.is_packed))
        return chunk;
    /* A whole quad is one load, so take as much of the element as makes one. */
    chunk.count = room < KP_QUAD ? room : KP_QUAD;
    for (; chunk.offset + chunk.count * bytes > parts->element_bytes; chunk.offset -= bytes) {
        for (unsigned k = KP_QUAD - 1; k > 0; k--)
            chunk.parts[k] = chunk.parts[k - 1];
        chunk.parts[0] = NULL;
    }
    return chunk;
}

static KpRef quad_pointer(KpBuilder *b, const Chunk *chunk, const KpRef *pointers, unsigned quad,
                          unsigned row)
{
    pointers += (size_t)KP_QUAD * quad;
    if (chunk->is_packed)
        return kp_bytes_on(b, pointers[0], (int64_t)row * KP_QUAD * kp_element_bytes(chunk->unit));
    return kp_bytes_on(b, pointers[row], chunk->offset);
}

typedef struct Single {
    const KpPart *part;
    const KpRef *pointers;
} Single;

static KpRef read_single(KpLanes *l, KpRef lane, const void *context)
{
    const Single *single = context;
    KpRef pointer = single->pointers[kp_built(l->b, lane)->constant.u];
    return kp_read(l->b, single->part->type, kp_bytes_on(l->b, pointer, single->part->offset), 0);
}

static void read_chunk(KpLanes *l, Chunk *chunk, const KpRef *pointers)
{
    KpBuilder *b = l->b;
    if (!chunk->unit) {
        KpPart *part = chunk->parts[0];
        part->value = kp_all_lanes(l, part->type, read_single, &(Single){part, pointers});
        return;
    }
    for (unsigned row = 0; row < (chunk->is_packed ? chunk->count : KP_QUAD); row++) {
        KpRef args[KP_MAX_WIDTH / KP_QUAD];
        for (unsigned quad = 0; quad < l->pass->width / KP_QUAD; quad++)
            args[quad] = quad_pointer(b, chunk, pointers, quad, row);
        chunk->rows[row] =
            kp_build(b, (KpInst){.op = KP_READ_QUADS,
                                 .type = chunk->unit,
                                 .immediate = chunk->is_packed ? KP_QUAD : chunk->count,
                                 .args = args,
                                 .arg_count = l->pass->width / KP_QUAD});
    }
    if (chunk->is_packed)
        unpack(b, chunk->rows, chunk->count);
    else
        transpose(b, chunk->rows);
    for (unsigned k = 0; k < chunk->count; k++)
        if (chunk->parts[k])
            chunk->parts[k]->value = kp_bitcast(b, chunk->parts[k]->type, chunk->rows[k]);
}

static void arrange_rows(KpBuilder *b, Chunk *chunk)
{
    for (unsigned k = 0; k < KP_QUAD; k++)
        chunk->rows[k] = k < chunk->count
                             ? kp_bitcast(b, chunk->unit, kp_splat(b, chunk->parts[k]->value))
                             : chunk->rows[k - 1];
    if (chunk->is_packed)
        pack(b, chunk->rows, chunk->count);
    else
        transpose(b, chunk->rows);
}

static void write_lane(KpBuilder *b, const Chunk *chunk, const KpRef *pointers, unsigned lane)
{
    unsigned quad = lane / KP_QUAD, row = lane % KP_QUAD;
    if (chunk->is_packed && row >= chunk->count)
        return;
    KpRef pointer = quad_pointer(b, chunk, pointers, quad, row);
    if (chunk->unit)
        kp_build(b, (KpInst){.op = KP_WRITE_QUAD,
                             .immediate = chunk->is_packed ? KP_QUAD : chunk->count,
                             KP_ARGS(pointer, chunk->rows[row], kp_int(b, KP_I32, quad))});
    else
        kp_write(b, pointer, kp_extract(b, chunk->parts[0]->value, kp_int(b, KP_I32, lane)), 0);
}

/* How many scalars an element has, if they are all of one size that is too small for quads. */
static unsigned count_small_scalars(const KpLanes *l, const KpParts *parts)
{
    unsigned bytes = kp_element_bytes(parts->items->type), count = parts->element_bytes / bytes;
    bool suits = bytes < 4 && count <= KP_QUAD && count * bytes == parts->element_bytes &&
                 l->pass->width >= KP_QUAD && (!parts->writes || parts->count == count);
    for (uint32_t k = 0; suits && k < parts->count; k++)
        suits =
            kp_element_bytes(parts->items[k].type) == bytes && parts->items[k].offset % bytes == 0;
    return suits ? count : 0;
}

/* Adjacent elements of `count` small scalars, such as pixels, fill that many vectors. */
static void move_small_scalars(KpLanes *l, KpParts *parts, KpRef pointer, unsigned count)
{
    KpBuilder *b = l->b;
    unsigned bytes = parts->element_bytes / count;
    KpRef vectors[KP_QUAD];
    KpInst shuffle = {.op = parts->writes ? KP_WEAVE : KP_DEAL,
                      .type = kp_vector_of(bytes == 1 ? KP_U8 : KP_U16),
                      .args = vectors,
                      .arg_count = count};
    int64_t vector_bytes = (int64_t)bytes * l->pass->width;
    for (unsigned k = 0; k < count; k++)
        vectors[k] = parts->writes
                         ? kp_cast(b, shuffle.type, kp_splat(b, parts->items[k].value))
                         : kp_read(b, shuffle.type, kp_bytes_on(b, pointer, k * vector_bytes), 0);
    for (KpPart *part = parts->items; part < parts->items + parts->count; part++) {
        shuffle.immediate = part->offset / bytes;
        if (parts->writes)
            kp_write(b, kp_bytes_on(b, pointer, shuffle.immediate * vector_bytes),
                     kp_build(b, shuffle), 0);
        else
            part->value = kp_cast(b, part->type, kp_build(b, shuffle));
    }
}

/* Lanes write in order, so of those that collide, the last leaves all of its parts. */
void kp_move_parts(KpLanes *l, KpParts *parts, const KpRef *pointers, bool are_adjacent)
{
    unsigned small_count = are_adjacent ? count_small_scalars(l, parts) : 0;
    if (small_count) {
        move_small_scalars(l, parts, pointers[0], small_count);
        return;
    }
    for (uint32_t next = 0; next < parts->count;) {
        Chunk chunk = next_chunk(l, parts, &next, are_adjacent);
        if (!parts->writes) {
            read_chunk(l, &chunk, pointers);
            continue;
        }
        if (chunk.unit)
            arrange_rows(l->b, &chunk);
        for (unsigned lane = 0; lane < l->pass->width; lane++)
            write_lane(l->b, &chunk, pointers, lane);
    }
}

/* A mask that follows the data would be mispredicted. One that only ends a row is nearly always
 * full. */
bool kp_diverts(const KpLanes *l, const KpParts *parts)
{
    return parts->writes && l->mask && l->mask != l->count_mask && kp_is_partial(parts) &&
           parts->element_bytes <= MAX_DIVERTED_BYTES;
}

void kp_write_active_parts(KpLanes *l, KpParts *parts, KpRef *pointers)
{
    KpBuilder *b = l->b;
    KpRef bin = kp_build(
        b, (KpInst){.op = KP_STACK, .type = KP_POINTER, .immediate = parts->element_bytes});
    KpRef bits = kp_mask_bits(b, l->mask);
    for (unsigned lane = 0; lane < l->pass->width; lane++) {
        KpRef bit = kp_op(b, KP_AND, bits, kp_const(b, KP_U64, (KpScalar){.u = 1ULL << lane}));
        pointers[lane] = kp_op(b, KP_SELECT, kp_cast(b, KP_BOOL, bit), pointers[lane], bin);
    }
    kp_move_parts(l, parts, pointers, false);
}

static void move_spaced(KpLanes *l, KpParts *parts, KpSpacing spacing)
{
    KpBuilder *b = l->b;
    KpRef pointers[KP_MAX_WIDTH];
    for (unsigned lane = 0; lane < l->pass->width; lane++) {
        KpRef steps = kp_int(b, KP_I64, lane);
        if (spacing.last && lane)
            steps = kp_op(b, KP_MIN, steps, spacing.last);
        pointers[lane] = kp_offset(b, spacing.pointer, kp_op(b, KP_MUL, spacing.step, steps), 1);
    }
    if (kp_diverts(l, parts))
        kp_write_active_parts(l, parts, pointers);
    else
        kp_move_parts(l, parts, pointers,
                      kp_is_partial(parts) && !spacing.last &&
                          kp_is_int(b, spacing.step, parts->element_bytes));
}

void kp_move_spaced_parts(KpLanes *l, KpParts *parts, KpSpacing spacing)
{
    KpBuilder *b = l->b;
    unsigned bytes = kp_element_bytes(parts->items->type);
    if (!parts->is_row || kp_diverts(l, parts) ||
        parts->element_bytes > (bytes < 4 ? KP_QUAD : KP_QUAD - 1) * bytes) {
        move_spaced(l, parts, spacing);
        return;
    }
    /* Most short rows are all that lies between one lane and the next. */
    KpSpacing packed = {.pointer = spacing.pointer,
                        .step = kp_int(b, KP_I64, parts->element_bytes)};
    KpRef is_whole = kp_op_int(
        b, KP_EQ, spacing.last ? l->count : kp_int(b, KP_I64, l->pass->width), l->pass->width);
    KpBranch is_packed =
        kp_if_open(b, kp_op(b, KP_AND, is_whole, kp_op(b, KP_EQ, spacing.step, packed.step)), 0);
    move_spaced(l, parts, packed);
    const KpRef *values = kp_parts_else(l, &is_packed, parts);
    move_spaced(l, parts, spacing);
    kp_parts_close(l, &is_packed, values, parts);
}

void kp_set_parts(KpLanes *l, const KpParts *parts)
{
    for (uint32_t k = 0; !parts->writes && k < parts->count; k++)
        kp_set_value(l, parts->items[k].ref, parts->items[k].value);
}

static KpRef *vectors_read(KpLanes *l, const KpParts *parts)
{
    KpRef *values = KP_NEW(l->b->arena, KpRef, parts->count + 1);
    for (uint32_t k = 0; !parts->writes && k < parts->count; k++)
        values[k] = kp_splat(l->b, parts->items[k].value);
    return values;
}

KpRef *kp_parts_else(KpLanes *l, KpBranch *branch, const KpParts *parts)
{
    KpRef *values = vectors_read(l, parts);
    kp_if_else(l->b, branch);
    return values;
}

void kp_parts_close(KpLanes *l, KpBranch *branch, const KpRef *first, KpParts *parts)
{
    uint32_t count = parts->writes ? 0 : parts->count;
    KpRef *values = vectors_read(l, parts);
    kp_if_close(l->b, branch, first, values, count, values);
    for (uint32_t k = 0; k < count; k++)
        parts->items[k].value = values[k];
}
