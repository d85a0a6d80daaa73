/* Widening atomics. A locked instruction for each lane is the last resort: see KpSharing. */
#include "ir/atomic.h"

#include "passes/lanes/lanes.h"

enum { MAX_UNROLLED_PARTS = 4 };

typedef struct Update {
    KpAtomic kind;
    uint16_t flags;
    bool is_plain; /* no other worker can reach the element */
    KpAddress address;
    KpParts parts;  /* only one, if the result is used */
    KpRef expected; /* 0 but for a compare-and-exchange */
} Update;

static KpRef build_update(KpBuilder *b, const Update *u, KpAtomic kind, KpRef pointer,
                          KpRef expected, KpRef value)
{
    KpRef args[] = {pointer, expected ? expected : value, value};
    return kp_build(b, (KpInst){.op = KP_UPDATE,
                                .type = kp_type_of(b, value),
                                .flags = u->flags & KP_FLAG_ORDERED,
                                .immediate = kind,
                                .args = args,
                                .arg_count = expected ? 3 : 2});
}

/* No instruction skips a NaN. */
static bool is_float_bound(KpAtomic kind, KpType type)
{
    return kp_is_float(type) && (kind == KP_ATOMIC_MIN || kind == KP_ATOMIC_MAX);
}

/* Returns what was there. */
static KpRef update_scalar(KpBuilder *b, const Update *u, KpRef pointer, KpRef expected,
                           KpRef value)
{
    KpType type = kp_type_of(b, value);
    if (!u->is_plain && !is_float_bound(u->kind, type))
        return build_update(b, u, u->kind, pointer, expected, value);
    KpRef old = kp_read(b, type, pointer, 0);
    if (u->is_plain) {
        kp_write(b, pointer, kp_op(b, kp_atomic_op(u->kind), old, value), 0);
        return old;
    }
    KpLoop retry = kp_loop_open(b, KP_FLAG_BRIEF);
    old = kp_loop_carry(b, &retry, old, 0);
    KpRef wanted = kp_op(b, kp_atomic_op(u->kind), old, value);
    KpRef found = build_update(b, u, KP_ATOMIC_COMPARE_EXCHANGE, pointer, old, wanted);
    kp_loop_close(b, &retry, kp_op(b, KP_NOT, kp_same_bits(b, found, old)), &found, &found);
    return found;
}

static KpRef update_lane(KpLanes *l, KpRef lane, const void *context)
{
    const Update *u = context;
    KpRef pointer = kp_lane_pointer(l->b, u->address, lane), old = 0;
    KpRef expected = u->expected ? kp_extract(l->b, u->expected, lane) : 0;
    for (const KpPart *part = u->parts.items; part < u->parts.items + u->parts.count; part++)
        old = update_scalar(l->b, u, kp_bytes_on(l->b, pointer, part->offset), expected,
                            kp_extract(l->b, part->value, lane));
    return old;
}

static KpRef identity(KpBuilder *b, KpAtomic kind, KpType type)
{
    return kp_const(b, type, kp_atomic_identity(kind, kp_element_of(type)));
}

/* Combines all the lanes. `before`, if given, gets each lane's combination of those below it. */
static KpRef reduce(KpBuilder *b, unsigned width, KpAtomic kind, KpRef vector, KpRef *before)
{
    KpOp op = kp_atomic_op(kind);
    for (unsigned bit = 1; bit < width; bit *= 2) {
        KpRef other_half = kp_swap_lanes(b, vector, bit);
        vector = kp_op(b, op, vector, other_half);
        KpRef is_upper = kp_cast(b, KP_BOOL, kp_op_int(b, KP_AND, kp_lane_index(b, KP_I32), bit));
        if (before)
            *before = kp_op(b, KP_SELECT, is_upper, kp_op(b, op, *before, other_half), *before);
    }
    return kp_extract(b, vector, kp_int(b, KP_I32, 0));
}

static KpRef active_values(KpLanes *l, KpAtomic kind, const KpPart *part)
{
    return l->pass->width == 1 ? part->value
                               : kp_where_active(l, part->value, identity(l->b, kind, part->type));
}

/* Combines the lanes of `count` vectors at once, into the first lanes of one. Each shuffle serves
 * two of them, so four cost little more than one does alone. */
static KpRef reduce_quad(KpLanes *l, KpAtomic kind, const KpPart *parts, unsigned count)
{
    KpBuilder *b = l->b;
    KpOp op = kp_atomic_op(kind);
    KpRef vectors[KP_QUAD], pairs[2];
    for (unsigned k = 0; k < KP_QUAD; k++) {
        vectors[k] = active_values(l, kind, &parts[k < count ? k : count - 1]);
        for (unsigned bit = l->pass->width / 2; bit > KP_QUAD; bit /= 2)
            vectors[k] = kp_op(b, op, vectors[k], kp_swap_lanes(b, vectors[k], bit));
    }
    for (unsigned k = 0; k < KP_QUAD; k += 2)
        pairs[k / 2] = kp_op(b, op, kp_mix_quads(b, vectors[k], vectors[k + 1], 0x0415),
                             kp_mix_quads(b, vectors[k], vectors[k + 1], 0x2637));
    KpRef totals = kp_op(b, op, kp_mix_quads(b, pairs[0], pairs[1], 0x0145),
                         kp_mix_quads(b, pairs[0], pairs[1], 0x2367));
    return l->pass->width > KP_QUAD ? kp_op(b, op, totals, kp_swap_lanes(b, totals, KP_QUAD))
                                    : totals;
}

/* How many parts from `first` on lie side by side, and so could be a quad. */
static unsigned quad_length(const KpLanes *l, const KpParts *parts, const KpPart *first)
{
    unsigned count = 1, bytes = kp_element_bytes(first->type);
    while (l->pass->width >= KP_QUAD && bytes >= 4 && count < KP_QUAD &&
           first + count < parts->items + parts->count && first[count].type == first->type &&
           first[count].offset == first->offset + count * bytes)
        count++;
    return count;
}

static void update_quad(KpLanes *l, const Update *u, KpRef pointer, KpRef totals, unsigned count)
{
    KpBuilder *b = l->b;
    KpType type = kp_type_of(b, totals);
    if (!u->is_plain || count < KP_QUAD) {
        for (unsigned k = 0; k < count; k++)
            update_scalar(b, u, kp_bytes_on(b, pointer, (int64_t)k * kp_element_bytes(type)), 0,
                          kp_extract(b, totals, kp_int(b, KP_I32, k)));
        return;
    }
    KpRef pointers[KP_MAX_WIDTH / KP_QUAD];
    for (unsigned quad = 0; quad < l->pass->width / KP_QUAD; quad++)
        pointers[quad] = pointer;
    KpRef old = kp_build(b, (KpInst){.op = KP_READ_QUADS,
                                     .type = type,
                                     .immediate = KP_QUAD,
                                     .args = pointers,
                                     .arg_count = l->pass->width / KP_QUAD});
    KpRef sums = kp_op(b, kp_atomic_op(u->kind), old, totals);
    kp_build(b, (KpInst){.op = KP_WRITE_QUAD,
                         .immediate = KP_QUAD,
                         KP_ARGS(pointer, sums, kp_int(b, KP_I32, 0))});
}

/* One update serves all the lanes. Returns what each would have found in its turn. */
static KpRef update_together(KpLanes *l, const Update *u, KpRef pointer)
{
    KpBuilder *b = l->b;
    KpRef found = 0;
    for (const KpPart *part = u->parts.items; part < u->parts.items + u->parts.count; part++) {
        unsigned count = quad_length(l, &u->parts, part);
        if (count > 1) {
            update_quad(l, u, kp_bytes_on(b, pointer, part->offset),
                        reduce_quad(l, u->kind, part, count), count);
            part += count - 1;
            continue;
        }
        KpRef before = identity(b, u->kind, part->type);
        KpRef total = reduce(b, l->pass->width, u->kind, active_values(l, u->kind, part), &before);
        KpRef old = update_scalar(b, u, kp_bytes_on(b, pointer, part->offset), 0, total);
        found = kp_op(b, kp_atomic_op(u->kind), old, before);
    }
    return found;
}

static KpRef update_anywhere(KpLanes *l, KpRef ref, Update u)
{
    const KpInst *inst = kp_inst(l->from, ref);
    u.address = kp_checked_address(l, inst);
    bool is_used = l->use_counts[ref];
    bool is_one_address = !u.address.offsets && !kp_is_vector(kp_type_of(l->b, u.address.base));
    /* Sums of floats taken in another order would not be what any lane had left. */
    bool is_shared =
        is_one_address && kp_is_reduction(u.kind) && (!is_used || kp_is_integer(inst->type));
    if (!(u.flags & (KP_FLAG_REGISTER | KP_FLAG_BUFFER))) { /* or this is only their fallback */
        kp_remark_on(l, ref, "atomic",
                     u.flags & KP_FLAG_ORDERED            ? "ordered"
                     : is_shared && l->pass->width > 1    ? "together"
                     : is_float_bound(u.kind, inst->type) ? "retried"
                                                          : "each",
                     0);
        kp_remark_check(l, ref, l->last_check);
    }
    if (is_shared)
        return update_together(l, &u, u.address.base);
    return kp_each_lane(l, is_used ? inst->type : KP_VOID,
                        u.is_plain && u.parts.count <= MAX_UNROLLED_PARTS, update_lane, &u);
}

static void update_adjacent(KpLanes *l, const Update *u, KpAdjacent adjacent)
{
    KpParts sums = u->parts;
    sums.items = kp_copy(l->b->arena, sums.items, sums.count * sizeof(KpPart));
    sums.writes = false;
    kp_move_adjacent(l, adjacent, &sums);
    for (uint32_t k = 0; k < sums.count; k++)
        sums.items[k].value =
            kp_op(l->b, kp_atomic_op(u->kind), sums.items[k].value, u->parts.items[k].value);
    sums.writes = true;
    kp_move_adjacent(l, adjacent, &sums);
}

static void update_plainly(KpLanes *l, KpRef ref, Update u)
{
    KpBuilder *b = l->b;
    KpAdjacent adjacent = kp_find_adjacent(l, ref, &u.parts);
    u.is_plain = true;
    KpBranch branch = kp_if_open(b, adjacent.holds ? adjacent.holds : kp_bool(b, false), 0);
    if (adjacent.holds && adjacent.stride)
        update_adjacent(l, &u, adjacent);
    else if (adjacent.holds)
        update_together(l, &u, adjacent.pointer);
    kp_if_else(b, &branch);
    update_anywhere(l, ref, u);
    kp_if_end(b, &branch, 0, 0);
    l->last_check = adjacent.holds ? "per_vector" : l->last_check;
}

static void collect(KpBuilder *b, KpAtomic kind, KpRef slot, KpRef values)
{
    KpRef total = kp_read(b, kp_type_of(b, values), slot, 0);
    kp_write(b, slot, kp_op(b, kp_atomic_op(kind), total, values), 0);
}

static void accumulate(KpLanes *l, const KpAccess *access, KpAtomic kind, const KpPart *part)
{
    KpBuilder *b = l->b;
    KpLanesPass *pass = l->pass;
    KpRef values = active_values(l, kind, part), slot = 0;
    KpType type = kp_type_of(b, values);
    for (uint32_t k = 0; k < pass->accumulators.count; k++)
        if (pass->accumulators.items[k].atomic == part->ref)
            slot = pass->accumulators.items[k].slot;
    if (!slot) {
        slot = kp_slot(b, identity(b, kind, type));
        /* The address is the same for the whole launch, so the builder hoists it. */
        KpRef pointer = kp_bytes_on(b, kp_address(b, access).base, part->offset);
        KP_PUSH(b->arena, pass->accumulators,
                (KpAccumulator){part->ref, slot, pointer, kp_access_fits(b, access)});
    }
    collect(b, kind, slot, values);
}

static void accumulate_parts(KpLanes *l, KpRef ref, const Update *u)
{
    KpAccess access = kp_first_lane_access(l, kp_inst(l->from, ref));
    if (!kp_is_proven(l, ref))
        kp_checked_address(l, kp_inst(l->from, ref));
    for (uint32_t k = 0; k < u->parts.count; k++)
        accumulate(l, &access, u->kind, &u->parts.items[k]);
}

static KpRef warp_down(KpBuilder *b, KpRef members, KpRef value, unsigned distance)
{
    KpType type = kp_type_of(b, value);
    if (kp_element_bytes(type) == 8) {
        KpRef bits = kp_bitcast(b, KP_U64, value);
        KpRef low = warp_down(b, members, kp_cast(b, KP_U32, bits), distance);
        KpRef high =
            warp_down(b, members, kp_cast(b, KP_U32, kp_op_int(b, KP_SHR, bits, 32)), distance);
        high = kp_op_int(b, KP_SHL, kp_cast(b, KP_U64, high), 32);
        return kp_bitcast(b, type, kp_op(b, KP_OR, kp_cast(b, KP_U64, low), high));
    }
    KpRef word = kp_is_float(type) ? kp_bitcast(b, KP_U32, value) : kp_cast(b, KP_U32, value);
    word = kp_build(
        b, (KpInst){
               .op = KP_WARP_DOWN, .type = KP_U32, .immediate = distance, KP_ARGS(members, word)});
    return kp_is_float(type) ? kp_bitcast(b, type, word) : kp_cast(b, type, word);
}

/* The warp's total in its first thread, and the identity in the others. A block's last warp may be
 * short. */
static KpRef reduce_warp(KpBuilder *b, KpAtomic kind, KpRef value)
{
    KpRef thread = kp_coordinate(b, KP_THREAD_IN_BLOCK),
          lane = kp_op_int(b, KP_AND, thread, KP_WARP_SIZE - 1);
    KpRef present =
        kp_op(b, KP_SUB, kp_coordinate(b, KP_BLOCK_SIZE), kp_op(b, KP_SUB, thread, lane));
    present = kp_op_int(b, KP_MIN, present, KP_WARP_SIZE);
    KpRef members = kp_op(b, KP_SHR, kp_int(b, KP_U32, -1),
                          kp_op(b, KP_SUB, kp_int(b, KP_U32, KP_WARP_SIZE), present));
    for (unsigned distance = KP_WARP_SIZE / 2; distance; distance /= 2) {
        KpRef combined =
            kp_op(b, kp_atomic_op(kind), value, warp_down(b, members, value, distance));
        value = kp_op(b, KP_SELECT, kp_op(b, KP_LT, kp_op_int(b, KP_ADD, lane, distance), present),
                      combined, value);
    }
    return kp_op(b, KP_SELECT, kp_op_int(b, KP_EQ, lane, 0), value,
                 identity(b, kind, kp_type_of(b, value)));
}

static KpRef changes_anything(KpBuilder *b, const Update *u, KpRef total)
{
    KpType type = kp_type_of(b, total);
    if (kp_is_float(type) && u->kind != KP_ATOMIC_ADD)
        return kp_op(b, KP_EQ, total, total);
    return kp_op(b, KP_NE, total, identity(b, u->kind, type));
}

void kp_flush_accumulators(KpLanesPass *pass, KpBuilder *b)
{
    for (uint32_t k = 0; k < pass->accumulators.count; k++) {
        const KpAccumulator *accumulator = &pass->accumulators.items[k];
        const KpInst *atomic = kp_inst(kp_kernel(pass->c), accumulator->atomic);
        Update u = {.kind = atomic->immediate};
        KpRef values = kp_read(b, pass->width > 1 ? kp_vector_of(atomic->type) : atomic->type,
                               accumulator->slot, 0);
        KpRef total = pass->c->device ? reduce_warp(b, u.kind, values)
                                      : reduce(b, pass->width, u.kind, values, NULL);
        /* The index is tested again: a CUDA thread that failed on it leaves garbage in its warp. */
        KpBranch is_due =
            kp_if_open(b, kp_op(b, KP_AND, accumulator->fits, changes_anything(b, &u, total)), 0);
        update_scalar(b, &u, accumulator->pointer, 0, total);
        kp_if_end(b, &is_due, 0, 0);
    }
}

/* Plain updates of neighbouring elements share a test and an address, as loads and stores do. */
static bool update_row(KpLanes *l, KpRef ref)
{
    KpBuilder *b = l->b;
    const KpInst *inst = kp_inst(l->from, ref);
    unsigned axis;
    int stride;
    if (!(inst->flags & KP_FLAG_BUFFER) || l->pass->width == 1 || kp_is_proven(l, ref) ||
        (kp_lane_axis(l, inst, &axis, &stride) && stride))
        return false;
    KpGroup group = kp_row_from(l, inst);
    if (group.count == 1)
        return false;
    KpRow row = kp_take_row(l, &group);
    KpAccess access = kp_row_access(b, &row, kp_widened_access(l, inst));
    KpRef is_relaxed = kp_widened(l, kp_inst(l->from, inst->args[0])->args[KP_FIELD_RELAXED]);
    KpBranch plain = kp_if_open(b, kp_op(b, KP_AND, is_relaxed, kp_all_fit(l, &access)), 0);
    Update u = {inst->immediate, inst->flags, true, kp_address(b, &access), row.parts, 0};
    if (u.address.offsets)
        kp_each_lane(l, KP_VOID, group.count <= MAX_UNROLLED_PARTS, update_lane, &u);
    else
        update_together(l, &u, u.address.base);
    kp_if_else(b, &plain);
    for (uint32_t k = 0; k < group.count; k++) {
        KpPart alone = *kp_part_for(&row.parts, group.members[k]);
        alone.offset = 0;
        b->span = kp_inst(l->from, alone.ref)->span;
        update_anywhere(l, alone.ref,
                        (Update){inst->immediate, inst->flags,
                                 .parts = {&alone, 1, access.element_bytes, .writes = true}});
        kp_remark_on(l, alone.ref, "atomic", "buffer", 0);
        kp_remark_check(l, alone.ref, l->last_check);
    }
    kp_if_end(b, &plain, 0, 0);
    return true;
}

void kp_widen_atomic(KpLanes *l, KpRef ref)
{
    if (update_row(l, ref))
        return;
    const KpInst *inst = kp_inst(l->from, ref);
    Update u = {.kind = inst->immediate, .flags = inst->flags, .parts = kp_take_parts(l)};
    if (u.kind == KP_ATOMIC_COMPARE_EXCHANGE)
        u.expected = kp_widened(l, inst->args[inst->arg_count - 2]);
    if (!(inst->flags & (KP_FLAG_REGISTER | KP_FLAG_BUFFER))) {
        KpRef old = update_anywhere(l, ref, u);
        if (l->use_counts[ref])
            kp_set_value(l, ref, old);
        return;
    }
    KpRef is_relaxed = kp_widened(l, kp_inst(l->from, inst->args[0])->args[KP_FIELD_RELAXED]);
    KpBranch relaxed = kp_if_open(l->b, kp_is_proven(l, ref) ? kp_bool(l->b, true) : is_relaxed, 0);
    if (inst->flags & KP_FLAG_REGISTER)
        accumulate_parts(l, ref, &u);
    else if (l->steady && l->steady->slots[ref])
        collect(l->b, u.kind, l->steady->slots[ref], active_values(l, u.kind, u.parts.items));
    else
        update_plainly(l, ref, u);
    kp_remark_on(l, ref, "atomic", inst->flags & KP_FLAG_REGISTER ? "register" : "buffer", 0);
    kp_remark_check(l, ref, l->last_check);
    kp_if_else(l->b, &relaxed);
    update_anywhere(l, ref, u);
    kp_if_end(l->b, &relaxed, 0, 0);
}
