/* Widening loads and stores. Where the lanes may reach neighbouring elements, one scalar test shows
 * both that they do and that all are in range. Any other access checks each lane, then gathers or
 * scatters; that is also the cold path of the first kind, and the only one that reports errors. */
#include "passes/lanes/lanes.h"

/* A bool lies in memory as a byte. */
static KpType stored_type(KpType type)
{
    return kp_is_bool(type) ? KP_U8 | (type & KP_TYPE_VECTOR) : type;
}

KpRef kp_read(KpBuilder *b, KpType type, KpRef pointer, KpRef mask)
{
    KpRef args[] = {pointer, mask};
    KpInst read = {
        .op = KP_READ, .type = stored_type(type), .args = args, .arg_count = mask ? 2 : 1};
    return kp_cast(b, type, kp_build(b, read));
}

void kp_write(KpBuilder *b, KpRef pointer, KpRef value, KpRef mask)
{
    KpRef args[] = {pointer, kp_cast(b, stored_type(kp_type_of(b, value)), value), mask};
    kp_build(b, (KpInst){.op = KP_WRITE, .args = args, .arg_count = mask ? 3 : 2});
}

KpRef kp_swap_lanes(KpBuilder *b, KpRef vector, unsigned bits)
{
    return kp_build(b, (KpInst){.op = KP_SWAP_LANES,
                                .type = kp_type_of(b, vector),
                                .immediate = bits,
                                KP_ARGS(vector)});
}

static KpRef first_lane_of(KpLanes *l, KpRef ref)
{
    return kp_guess(l, ref).base;
}

bool kp_is_interleaved(const KpLanes *l, const KpInst *inst)
{
    const KpInst *data = kp_inst(l->from, kp_inst(l->from, inst->args[0])->args[KP_FIELD_DATA]);
    return data->op == KP_STACK && data->flags & KP_FLAG_INTERLEAVED;
}

bool kp_is_dense_access(const KpLanes *l, const KpInst *inst)
{
    return kp_is_dense_variant(l->pass->c->variant) && !(inst->flags & KP_FLAG_STRIDED);
}

static KpAccess describe(KpLanes *l, const KpInst *inst, KpRef (*operand)(KpLanes *, KpRef))
{
    const KpInst *array = kp_inst(l->from, inst->args[0]);
    unsigned rank = kp_rank_of(array->type);
    KpAccess access = {.scalar = kp_scalar_moved(l->from, inst),
                       .element_bytes = kp_element_bytes(array->type),
                       .rank = rank,
                       .end_axis = rank,
                       .flags = inst->flags,
                       .is_interleaved = kp_is_interleaved(l, inst)};
    access.is_dense = access.is_interleaved || kp_is_dense_access(l, inst);
    access.data = (access.is_interleaved ? first_lane_of : operand)(l, array->args[KP_FIELD_DATA]);
    for (unsigned axis = 0; axis < rank; axis++) {
        access.shape[axis] = operand(l, array->args[KP_FIELD_SHAPE + axis]);
        access.strides[axis] = operand(l, array->args[KP_FIELD_SHAPE + rank + axis]);
        access.indices[axis] = operand(l, inst->args[1 + axis]);
        if (access.is_interleaved)
            access.strides[axis] = kp_op_int(l->b, KP_MUL, access.strides[axis], l->pass->width);
    }
    return access;
}

/* An index that was clamped is hardly ever negative. If it is, it will not fit, and the
 * general path takes it. */
KpAccess kp_first_lane_access(KpLanes *l, const KpInst *inst)
{
    KpAccess access = describe(l, inst, first_lane_of);
    for (unsigned axis = 0; axis < access.rank; axis++) {
        KpOp op = kp_inst(l->from, inst->args[1 + axis])->op;
        if (op == KP_MIN && !(inst->flags & KP_FLAG_REGISTER))
            access.flags &= ~(KP_FLAG_WRAP0 << axis);
    }
    return access;
}

KpAccess kp_widened_access(KpLanes *l, const KpInst *inst)
{
    return describe(l, inst, kp_widened);
}

KpRef kp_all_fit(KpLanes *l, const KpAccess *access)
{
    KpBuilder *b = l->b;
    KpRef strays = kp_op(b, KP_NOT, kp_access_fits(b, access));
    if (kp_is_vector(kp_type_of(b, strays)))
        strays = kp_any(b, kp_active_where(l, strays));
    return kp_op(b, KP_NOT, strays);
}

static void check_indices(KpLanes *l, const KpAccess *access)
{
    KpBuilder *b = l->b;
    KpRef lane, fits = kp_access_fits(b, access);
    l->last_check = kp_check_kind(l, fits);
    KpBranch failure = kp_failure_open(l, fits, &lane);
    KpAccess failed = *access;
    for (unsigned axis = 0; axis < access->rank; axis++) {
        failed.shape[axis] = kp_extract(b, access->shape[axis], lane);
        failed.indices[axis] = kp_extract(b, access->indices[axis], lane);
    }
    kp_build(b, kp_index_fault(b, &failed, KP_FAULT, KP_FAULT_INDEX,
                               l->span ? l->span : kp_int(b, KP_U32, b->span)));
    kp_if_end(b, &failure, 0, 0);
}

/* The wrap flags of the indices that come from data. Those are hardly ever negative, and wrapping
 * them would lengthen the wait for the element. */
static uint16_t rare_wraps(const KpLanes *l, const KpAccess *access)
{
    uint16_t flags = 0;
    for (unsigned axis = 0; axis < access->rank; axis++) {
        const KpInst *index = kp_built(l->b, access->indices[axis]);
        if (index->op == KP_READ || kp_is_vector(index->type))
            flags |= KP_FLAG_WRAP0 << axis;
    }
    bool is_hot = !l->span && !l->b->scope->is_cold && !l->pass->c->device;
    return is_hot && access->is_dense ? flags & access->flags : 0;
}

KpAddress kp_check_access(KpLanes *l, const KpAccess *access)
{
    KpBuilder *b = l->b;
    if (!(access->flags & KP_FLAG_CHECKED))
        return kp_address(b, access);
    KpAccess plain = *access;
    plain.flags &= ~rare_wraps(l, access);
    if (plain.flags == access->flags) {
        check_indices(l, access);
        return kp_address(b, access);
    }
    KpRef wrapped[KP_MAX_RANK];
    KpBranch strays = kp_if_open(b, kp_op(b, KP_NOT, kp_all_fit(l, &plain)), KP_FLAG_UNLIKELY);
    check_indices(l, access);
    for (unsigned axis = 0; axis < access->rank; axis++)
        wrapped[axis] = (plain.flags ^ access->flags) & KP_FLAG_WRAP0 << axis
                            ? kp_wrapped_index(b, access, axis)
                            : access->indices[axis];
    kp_if_close(b, &strays, wrapped, access->indices, access->rank, plain.indices);
    return kp_address(b, &plain);
}

KpAddress kp_checked_address(KpLanes *l, const KpInst *inst)
{
    KpAccess access = kp_widened_access(l, inst);
    return kp_check_access(l, &access);
}

KpRef kp_lane_pointer(KpBuilder *b, KpAddress address, KpRef lane)
{
    address.base = kp_extract(b, address.base, lane);
    if (address.offsets) { /* 32-bit offsets are not negative */
        KpRef offset = kp_extract(b, address.offsets, lane);
        address.offsets =
            kp_cast(b, KP_I64, kp_cast(b, kp_unsigned_of(kp_type_of(b, offset)), offset));
    }
    return kp_pointer(b, address);
}

bool kp_lane_axis(const KpLanes *l, const KpInst *inst, unsigned *axis, int *stride)
{
    unsigned rank = kp_index_count(l->from, inst);
    *axis = rank - 1;
    *stride = 0;
    bool follows_fold = kp_follows_fold(l, inst);
    for (unsigned k = 0; k < rank - follows_fold; k++) {
        KpShape index = l->shapes[inst->args[1 + k]];
        if (index.kind == KP_VARYING || (index.stride && *stride))
            return false;
        if (index.stride) {
            *axis = k;
            *stride = index.stride;
        }
    }
    if (l->shapes[inst->args[0]].kind != KP_UNIFORM)
        return false;
    if (l->pass->is_folded)
        return follows_fold || !*stride;
    /* Only where strides are free can another axis be the contiguous one, as in Fortran order. */
    return *stride >= -1 && *stride <= 1 && (*axis == rank - 1 || !kp_is_dense_access(l, inst));
}

static bool can_mask(const KpLanes *l, KpType element)
{
    unsigned smallest = l->pass->c->target->masked_bytes;
    return smallest && kp_element_bytes(element) >= smallest;
}

/* Whether `span` elements from lane 0's are in range, along `axis`. What does not change within a
 * row is folded into one limit, which the builder hoists. */
static KpRef span_fits(KpLanes *l, KpRef ref, const KpAccess *access, unsigned axis, int stride,
                       KpRef span)
{
    KpBuilder *b = l->b;
    bool is_folded = l->pass->is_folded;
    KpRef usable = is_folded ? kp_is_packed(l, access)
                             : kp_op_int(b, KP_EQ, access->strides[axis], access->element_bytes);
    for (unsigned other = 0; other < access->rank - is_folded; other++)
        if (other != axis)
            usable = kp_op(b, KP_AND, usable, kp_index_fits(b, access, other));
    if (l->beside && l->beside->is_certain[ref])
        usable = l->beside->rows_exist;
    KpRef limit = access->shape[axis], first = access->indices[axis];
    bool is_narrow = kp_type_of(b, first) == KP_I32;
    if (is_narrow && !access->is_dense)
        limit = kp_op_int(b, KP_MIN, limit, (int64_t)INT32_MAX + 1);
    limit = kp_op(b, KP_SELECT, usable, kp_cast(b, KP_U64, limit), kp_int(b, KP_U64, 0));
    first = kp_cast(b, KP_U64, is_narrow ? kp_cast(b, KP_U32, first) : first);
    KpRef last_step = kp_op_int(b, KP_SUB, kp_cast(b, KP_U64, span), 1);
    if (stride < 0)
        return kp_op(b, KP_AND, kp_op(b, KP_LT, first, limit), kp_op(b, KP_LE, last_step, first));
    KpRef fits = kp_op(b, KP_LT, kp_op(b, KP_ADD, first, last_step), limit);
    return is_narrow ? fits : kp_op(b, KP_AND, fits, kp_op(b, KP_LT, first, limit));
}

static bool is_at_tid(const KpLanes *l, const KpInst *inst)
{
    unsigned rank = kp_index_count(l->from, inst);
    for (unsigned axis = 0; axis < rank; axis++)
        if (!kp_is_tid(l->from, inst->args[1 + axis], axis))
            return false;
    return rank == l->pass->c->plan.rank && l->shapes[inst->args[0]].kind == KP_UNIFORM;
}

/* Over a flattened launch, a[tid()] is still contiguous if the array has the launch's own layout.
 */
static void find_flat(KpLanes *l, const KpInst *inst, KpAdjacent *adjacent)
{
    KpBuilder *b = l->b;
    KpAccess access = kp_widened_access(l, inst);
    const KpRef *dims = l->pass->dims;
    KpRef step = kp_int(b, KP_I64, access.element_bytes);
    KpRef matches = kp_op_int(b, KP_EQ, dims[access.rank], 1);
    for (unsigned axis = access.rank; axis-- > 0;) {
        KpRef has_step = kp_op(b, KP_OR, kp_op(b, KP_EQ, access.strides[axis], step),
                               kp_op_int(b, KP_EQ, dims[axis], 1));
        matches =
            kp_op(b, KP_AND, matches,
                  kp_op(b, KP_AND, has_step, kp_op(b, KP_LE, dims[axis], access.shape[axis])));
        step = kp_op(b, KP_MUL, step, dims[axis]);
    }
    adjacent->holds = adjacent->is_whole
                          ? kp_op(b, KP_AND, matches, kp_op_int(b, KP_EQ, l->count, l->pass->width))
                          : matches;
    adjacent->pointer = kp_offset(b, access.data, l->thread, access.element_bytes);
    adjacent->stride = 1;
}

static bool has_uniform_indices(const KpLanes *l, const KpInst *inst)
{
    bool uniform = true;
    for (unsigned axis = 0; axis < kp_index_count(l->from, inst); axis++)
        uniform &= l->shapes[inst->args[1 + axis]].kind == KP_UNIFORM;
    return uniform;
}

KpAdjacent kp_find_adjacent(KpLanes *l, KpRef ref, const KpParts *parts)
{
    KpBuilder *b = l->b;
    const KpInst *inst = kp_inst(l->from, ref);
    if (kp_is_interleaved(l, inst) && has_uniform_indices(l, inst))
        return (KpAdjacent){kp_bool(b, true), kp_checked_address(l, inst).base, 1, .is_whole = true,
                            .is_own = true};
    unsigned axis, bytes = kp_element_bytes(kp_inst(l->from, inst->args[0])->type);
    KpType scalar = kp_scalar_moved(l->from, inst);
    bool has_masks = kp_element_bytes(scalar) == bytes && can_mask(l, scalar);
    KpAdjacent adjacent = {.is_whole = !l->mask || !has_masks};
    if (kp_is_proven(l, ref)) {
        KpGuess start = l->steady->pointers[ref];
        KpRef moved = kp_op_int(b, KP_MUL, l->progress, start.stride);
        adjacent = (KpAdjacent){kp_bool(b, true), kp_offset(b, start.base, moved, bytes),
                                start.stride, .is_whole = true};
    } else if (l->thread && is_at_tid(l, inst)) {
        find_flat(l, inst, &adjacent);
    } else if (kp_lane_axis(l, inst, &axis, &adjacent.stride)) {
        KpAccess access = kp_first_lane_access(l, inst);
        KpRef run = 0, reach = l->steps ? l->reach : l->count, span = reach;
        if (adjacent.is_whole)
            span = l->steps ? l->whole_reach : kp_int(b, KP_I64, l->pass->width);
        for (unsigned k = 0; k < access.rank; k++)
            run = kp_shorter_run(b, run, kp_guess(l, inst->args[1 + k]).run);
        if (!run && !adjacent.stride)
            return adjacent; /* uniform, so the general path is already scalar */
        if (adjacent.stride)
            access.flags &= ~(KP_FLAG_WRAP0 << axis);
        adjacent.holds = adjacent.stride ? span_fits(l, ref, &access, axis, adjacent.stride, span)
                                         : kp_access_fits(b, &access);
        adjacent.is_piecewise = run != 0;
        if (run)
            adjacent.holds = kp_op(b, KP_AND, adjacent.holds, kp_op(b, KP_LE, reach, run));
        adjacent.pointer = kp_address(b, &access).base;
    }
    if (adjacent.holds && adjacent.stride && parts->writes && !has_masks && !kp_diverts(l, parts))
        adjacent.holds = kp_op(b, KP_AND, adjacent.holds, kp_all_active(l));
    return adjacent;
}

static KpRef in_memory_order(KpLanes *l, KpAdjacent adjacent, KpRef vector)
{
    return vector && adjacent.stride < 0 ? kp_swap_lanes(l->b, vector, l->pass->width - 1) : vector;
}

static KpRef lowest_pointer(KpLanes *l, KpAdjacent adjacent, KpType element)
{
    int64_t back = adjacent.stride < 0 ? 1 - (int64_t)l->pass->width : 0;
    return kp_offset(l->b, adjacent.pointer, kp_int(l->b, KP_I64, back), kp_element_bytes(element));
}

static KpRef read_adjacent(KpLanes *l, KpAdjacent adjacent, KpType element)
{
    /* The widest mask that is safe changes least often. */
    KpRef mask = adjacent.is_whole ? 0 : l->count_mask ? l->count_mask : l->mask;
    KpRef value = kp_read(l->b, kp_vector_of(element), lowest_pointer(l, adjacent, element),
                          in_memory_order(l, adjacent, mask));
    return in_memory_order(l, adjacent, value);
}

static void write_adjacent(KpLanes *l, KpAdjacent adjacent, KpRef value)
{
    KpBuilder *b = l->b;
    KpType element = kp_type_of(b, value);
    KpRef pointer = lowest_pointer(l, adjacent, element);
    value = in_memory_order(l, adjacent, kp_splat(b, value));
    /* Some CPUs take ten times as long over a masked store. */
    KpBranch full = kp_if_open(
        b, can_mask(l, element) && !adjacent.is_own ? kp_all_active(l) : kp_bool(b, true), 0);
    kp_write(b, pointer, value, 0);
    kp_if_else(b, &full);
    kp_write(b, pointer, value, in_memory_order(l, adjacent, l->mask));
    kp_if_end(b, &full, 0, 0);
}

/* Gives the inactive lanes what their elements hold now. */
static void keep_inactive(KpLanes *l, KpAdjacent adjacent, KpParts *parts)
{
    KpParts old = *parts;
    old.items = kp_copy(l->b->arena, parts->items, parts->count * sizeof(KpPart));
    old.writes = false;
    kp_move_adjacent(l, adjacent, &old);
    for (uint32_t k = 0; k < parts->count; k++)
        parts->items[k].value = kp_where_active(l, parts->items[k].value, old.items[k].value);
}

/* The CPU prefetches a stream by itself, and better, until gathers hide the pattern from it. */
static void prefetch(KpLanes *l, KpAdjacent adjacent, const KpParts *parts)
{
    enum { BYTES_AHEAD = 512, LINE_BYTES = 64, MOST_LINES = 4 };
    unsigned bytes = parts->element_bytes * l->pass->width;
    if (!l->pass->gathers || l->loop_depth || adjacent.stride <= 0 || adjacent.is_own ||
        parts->writes || bytes > MOST_LINES * LINE_BYTES)
        return;
    for (unsigned at = 0; at < bytes; at += LINE_BYTES)
        kp_build(l->b, (KpInst){.op = KP_PREFETCH,
                                KP_ARGS(kp_bytes_on(l->b, adjacent.pointer, BYTES_AHEAD + at))});
}

void kp_move_adjacent(KpLanes *l, KpAdjacent adjacent, KpParts *parts)
{
    prefetch(l, adjacent, parts);
    if (adjacent.is_own && parts->writes && l->mask && !kp_diverts(l, parts))
        keep_inactive(l, adjacent, parts);
    if (!adjacent.stride)
        kp_move_parts_at(l, parts, adjacent.pointer);
    else if (kp_is_partial(parts))
        kp_move_spaced_parts(
            l, parts,
            (KpSpacing){.pointer = adjacent.pointer,
                        .step =
                            kp_int(l->b, KP_I64, (int64_t)parts->element_bytes * adjacent.stride)});
    else if (parts->writes)
        write_adjacent(l, adjacent, parts->items->value);
    else
        parts->items->value = read_adjacent(l, adjacent, parts->items->type);
}

static void transfer_if_adjacent(KpLanes *l, const KpInst *inst, KpAdjacent adjacent,
                                 KpParts *parts)
{
    /* With free strides, the general path may well be the usual one. */
    bool is_dense = kp_is_dense_access(l, inst);
    KpBranch branch = kp_if_open(l->b, adjacent.holds, is_dense ? KP_FLAG_LIKELY : 0);
    kp_move_adjacent(l, adjacent, parts);
    const KpRef *values = kp_parts_else(l, &branch, parts);
    if (!is_dense)
        kp_transfer_apart(l, inst, parts);
    else if (parts->writes || kp_is_partial(parts))
        kp_transfer(l, kp_widened_access(l, inst), parts, false);
    else
        parts->items->value = kp_gather_edge(l, inst);
    kp_parts_close(l, &branch, values, parts);
}

void kp_widen_transfer(KpLanes *l, KpRef ref)
{
    const KpInst *inst = kp_inst(l->from, ref);
    if (kp_transfer_row(l, inst))
        return;
    KpParts parts = kp_take_parts(l);
    if (!parts.count) {
        if (!kp_is_proven(l, ref))
            kp_checked_address(l, inst);
        kp_remark_transfer(l, ref, "unused", l->last_check);
        return;
    }
    KpAdjacent adjacent = kp_find_adjacent(l, ref, &parts);
    if (!adjacent.holds && !parts.writes && !kp_is_partial(&parts) && kp_load_repeated(l, ref))
        return;
    if (adjacent.holds)
        kp_remark_adjacent(l, &parts, adjacent);
    if (!adjacent.holds)
        kp_remark_apart(l, &parts, kp_transfer_apart(l, inst, &parts));
    else if (kp_is_int(l->b, adjacent.holds, true))
        kp_move_adjacent(l, adjacent, &parts);
    else
        transfer_if_adjacent(l, inst, adjacent, &parts);
    kp_set_parts(l, &parts);
}
