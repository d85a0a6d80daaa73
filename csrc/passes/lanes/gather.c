/* Loads and stores whose lanes each have an address of their own. */
#include "ir/indirect.h"
#include "passes/lanes/lanes.h"

#include <string.h>

enum { MAX_INLINE_TRANSFERS = 48 };

typedef struct Scatter {
    KpAddress address;
    const KpParts *parts;
} Scatter;

static KpRef write_lane(KpLanes *l, KpRef lane, const void *context)
{
    const Scatter *scatter = context;
    KpRef pointer = kp_lane_pointer(l->b, scatter->address, lane);
    for (uint32_t k = 0; k < scatter->parts->count; k++) {
        const KpPart *part = &scatter->parts->items[k];
        kp_write(l->b, kp_bytes_on(l->b, pointer, part->offset),
                 kp_extract(l->b, part->value, lane), 0);
    }
    return 0;
}

static KpRef as_in_an_active_lane(KpLanes *l, KpRef part)
{
    return part ? kp_where_active(l, part, kp_extract(l->b, part, kp_first_lane(l, l->mask))) : 0;
}

static bool may_have_windows(const KpProgram *program)
{
    const KpFunction *kernel =
        program ? program->functions.items[program->functions.count - 1] : NULL;
    for (uint32_t k = 0; kernel && k < kernel->body.params.count; k++)
        if (kp_is_bucket_table(kp_inst(kernel, kernel->body.params.items[k])->type))
            return true;
    return false;
}

/* Gives the inactive lanes something to read, so that the reads need no branches. An array that
 * all lanes share has a first element, since an active lane is in range. But a fabric array's
 * window has memory only from its bucket on. */
static KpAddress harmless(KpLanes *l, KpAddress address)
{
    if (kp_is_vector(kp_type_of(l->b, address.base))) {
        address.base = as_in_an_active_lane(l, address.base);
        address.offsets = as_in_an_active_lane(l, address.offsets);
    } else if (may_have_windows(l->pass->c->program)) {
        address.offsets = as_in_an_active_lane(l, address.offsets);
    } else {
        KpRef zeros = kp_int(l->b, kp_type_of(l->b, address.offsets), 0);
        address.offsets = kp_where_active(l, address.offsets, zeros);
    }
    return address;
}

/* Whether one gather or scatter instruction moves them all. */
static bool has_instruction(const KpLanes *l, const KpParts *parts)
{
    const KpTarget *target = l->pass->c->target;
    return (parts->writes ? target->has_scatter : target->has_gather) && parts->count == 1 &&
           kp_element_bytes(parts->items->type) >= 4;
}

static void move_all_lanes(KpLanes *l, KpAddress address, KpParts *parts)
{
    KpRef pointers[KP_MAX_WIDTH];
    for (unsigned lane = 0; lane < l->pass->width; lane++)
        pointers[lane] = kp_lane_pointer(l->b, address, kp_int(l->b, KP_I32, lane));
    if (kp_diverts(l, parts))
        kp_write_active_parts(l, parts, pointers);
    else
        kp_move_parts(l, parts, pointers, false);
}

void kp_move_each(KpLanes *l, KpAddress address, KpParts *parts, bool is_hot)
{
    KpBuilder *b = l->b;
    if (!address.offsets && !kp_is_vector(kp_type_of(b, address.base))) {
        kp_move_parts_at(l, parts, address.base);
    } else if (has_instruction(l, parts)) {
        KpPart *part = parts->items;
        address.base = kp_bytes_on(b, address.base, part->offset);
        if (parts->writes)
            kp_write(b, kp_pointer(b, address), kp_splat(b, part->value), l->mask);
        else
            part->value = kp_read(b, kp_vector_of(part->type), kp_pointer(b, address), l->mask);
    } else if (!parts->writes) {
        move_all_lanes(l, harmless(l, address), parts);
    } else if (is_hot && kp_diverts(l, parts)) {
        move_all_lanes(l, address, parts);
    } else {
        KpBranch full = kp_if_open(b, is_hot ? kp_all_active(l) : kp_bool(b, false), 0);
        if (is_hot)
            move_all_lanes(l, address, parts);
        kp_if_else(b, &full);
        kp_each_lane(l, KP_VOID, false, write_lane, &(Scatter){address, parts});
        kp_if_end(b, &full, 0, 0);
    }
}

/* A routine's operands: all that a transfer depends on. */
typedef struct Operands {
    KpRef *at[3 * KP_MAX_RANK + 3 + KP_MAX_GROUP];
    unsigned count;
} Operands;

static Operands operands_of(KpLanes *l, KpAccess *access, KpParts *parts)
{
    Operands all = {{&l->span, &l->mask, &access->data}, 3};
    for (unsigned axis = 0; axis < access->rank; axis++) {
        all.at[all.count++] = &access->shape[axis];
        all.at[all.count++] = &access->indices[axis];
        if (!kp_has_unit_stride(access, axis))
            all.at[all.count++] = &access->strides[axis];
    }
    for (uint32_t k = 0; parts->writes && k < parts->count; k++)
        all.at[all.count++] = &parts->items[k].value;
    return all;
}

static uint32_t find_routine(KpLanes *caller, KpAccess access, KpParts parts, const KpRef *args)
{
    KpLanesPass *pass = caller->pass;
    KpBuilder b;
    KpLanes l = {.pass = pass, .b = &b};
    parts.items = kp_copy(pass->c->arena, parts.items, parts.count * sizeof(KpPart));
    Operands operands = operands_of(&l, &access, &parts);
    KpText name = {.arena = pass->c->arena};
    kp_text_printf(&name, "%s %x %u %u %u%s", parts.writes ? "scatter" : "gather", access.flags,
                   access.rank, access.element_bytes, parts.element_bytes,
                   access.is_interleaved ? " interleaved" : "");
    for (uint32_t k = 0; k < parts.count; k++)
        kp_text_printf(&name, " %s@%u", kp_scalar_ir_name(parts.items[k].type),
                       parts.items[k].offset);
    for (unsigned k = 0; k < operands.count; k++)
        kp_text_printf(&name, " %x", kp_type_of(caller->b, args[k]));
    for (uint32_t index = 0; index < pass->output.count; index++)
        if (strcmp(pass->output.items[index]->name, name.chars) == 0)
            return index;

    kp_builder_start(&b, pass->c->arena, pass->c->program, name.chars);
    for (unsigned k = 0; k < operands.count; k++)
        *operands.at[k] = kp_param(&b, kp_type_of(caller->b, args[k]));
    kp_move_each(&l, kp_check_access(&l, &access), &parts, parts.count == 1);
    KpRefs results = {0};
    for (uint32_t k = 0; !parts.writes && k < parts.count; k++)
        KP_PUSH(b.arena, results, parts.items[k].value);
    KP_PUSH(b.arena, pass->output, kp_builder_finish(&b, results.items, results.count));
    return pass->output.count - 1;
}

bool kp_may_inline_transfer(KpLanes *l)
{
    return l->pass->inline_transfers++ < MAX_INLINE_TRANSFERS;
}

/* Checking and moving each lane takes some fifty instructions, which would be most of what LLVM has
 * to compile. So accesses of one kind share a routine, unless the call would show. */
void kp_transfer(KpLanes *l, KpAccess access, KpParts *parts, bool is_hot)
{
    KpBuilder *b = l->b;
    bool varies = access.is_interleaved || kp_is_vector(kp_type_of(b, access.data));
    for (unsigned axis = 0; axis < access.rank; axis++)
        varies |= kp_is_vector(kp_type_of(b, access.indices[axis]));
    l->was_uniform = !varies && !kp_is_vector(kp_type_of(b, access.strides[0]));
    l->last_check = "per_thread"; /* as in a routine */
    if (!varies || (is_hot && kp_may_inline_transfer(l))) {
        kp_move_each(l, kp_check_access(l, &access), parts, true);
        return;
    }
    KpLanes site = {.span = kp_int(b, KP_U32, b->span),
                    .mask = l->mask ? l->mask : kp_int(b, kp_vector_of(KP_BOOL), true)};
    Operands operands = operands_of(&site, &access, parts);
    KpRef args[KP_COUNT(operands.at)];
    for (unsigned k = 0; k < operands.count; k++)
        args[k] = *operands.at[k];
    uint32_t index = find_routine(l, access, *parts, args);
    const KpRef *results = kp_call(b, index, l->pass->output.items[index], args);
    for (uint32_t k = 0; !parts->writes && k < parts->count; k++)
        parts->items[k].value = results[k];
}

KpRef kp_load_slowly(KpLanes *l, KpAccess access)
{
    KpPart part = {.type = access.scalar};
    kp_transfer(l, access,
                &(KpParts){.items = &part, .count = 1, .element_bytes = access.element_bytes},
                false);
    return kp_splat(l->b, part.value);
}

bool kp_is_evenly_spaced(const KpLanes *l, const KpInst *inst, const KpParts *parts)
{
    KpType array = kp_inst(l->from, inst->args[0])->type;
    bool moves = false;
    for (unsigned axis = 0; axis < kp_rank_of(array); axis++) {
        KpRef index = inst->args[1 + axis];
        if (l->shapes[index].kind > KP_LINEAR ||
            (l->shapes[index].stride && kp_inst(l->from, index)->type != KP_I32))
            return false;
        moves |= l->shapes[index].stride != 0;
    }
    return moves && !l->pass->is_folded && !has_instruction(l, parts) &&
           l->shapes[inst->args[0]].kind == KP_UNIFORM;
}

/* Down a column, or along a strided array, the lanes are a fixed number of bytes apart. So the
 * first and last vouch for the rest, and no address need come out of a vector. */
KpSpacing kp_find_spacing(KpLanes *l, const KpInst *inst, KpAccess first, const KpParts *parts)
{
    KpBuilder *b = l->b;
    KpAccess last = first;
    KpSpacing spacing = {.step = kp_int(b, KP_I64, 0), .holds = kp_bool(b, true)};
    if (parts->writes && !kp_diverts(l, parts))
        spacing.holds = kp_all_active(l);
    /* A launch's last vector may be short, and in a long loop that is much of the work. */
    if (!parts->writes && l->loop_depth)
        spacing.last = kp_op_int(b, KP_SUB, l->count, 1);
    KpRef lanes =
        spacing.last ? kp_cast(b, KP_I32, spacing.last) : kp_int(b, KP_I32, l->pass->width - 1);
    for (unsigned axis = 0; axis < first.rank; axis++) {
        int64_t stride = l->shapes[inst->args[1 + axis]].stride;
        if (!stride)
            continue;
        /* An index that overflows on the way turns negative, and so does not fit. */
        first.flags = last.flags &= ~(KP_FLAG_WRAP0 << axis);
        last.indices[axis] =
            kp_op(b, KP_ADD, first.indices[axis], kp_op_int(b, KP_MUL, lanes, stride));
        spacing.holds = kp_op(b, KP_AND, spacing.holds, kp_index_fits(b, &last, axis));
        spacing.step =
            kp_op(b, KP_ADD, spacing.step, kp_op_int(b, KP_MUL, first.strides[axis], stride));
    }
    spacing.pointer = kp_address(b, &first).base;
    spacing.holds = kp_op(b, KP_AND, spacing.holds, kp_access_fits(b, &first));
    return spacing;
}

bool kp_transfer_apart(KpLanes *l, const KpInst *inst, KpParts *parts)
{
    if (!kp_is_evenly_spaced(l, inst, parts) || !kp_may_inline_transfer(l)) {
        kp_transfer(l, kp_widened_access(l, inst), parts, true);
        return false;
    }
    KpSpacing spacing = kp_find_spacing(l, inst, kp_first_lane_access(l, inst), parts);
    KpBranch branch = kp_if_open(l->b, spacing.holds, 0);
    kp_move_spaced_parts(l, parts, spacing);
    const KpRef *values = kp_parts_else(l, &branch, parts);
    kp_transfer(l, kp_widened_access(l, inst), parts, false);
    kp_parts_close(l, &branch, values, parts);
    return true;
}

bool kp_can_permute(const KpLanes *l, KpType scalar)
{
    const KpTarget *target = l->pass->c->target;
    unsigned bytes = kp_element_bytes(scalar);
    return target->has_integer_vectors && !kp_is_bool(scalar) &&
           bytes * l->pass->width == (bytes == 4 ? target->vector_bytes : 16);
}

KpRef kp_permuted_window(KpLanes *l, KpAccess row, KpRef start, KpRef indices, KpRef mask)
{
    KpBuilder *b = l->b;
    row.indices[row.rank - 1] = start;
    KpRef window = kp_read(b, kp_vector_of(row.scalar), kp_address(b, &row).base, mask);
    KpRef lanes = kp_op_int(b, KP_AND, kp_op(b, KP_SUB, indices, start), l->pass->width - 1);
    /* LLVM finds the instruction only if the lane numbers fill a register as the values do. */
    if (row.element_bytes < 4)
        lanes = kp_cast(b, row.element_bytes == 1 ? KP_U8 : KP_U16, lanes);
    return kp_build(
        b, (KpInst){.op = KP_PERMUTE, .type = kp_type_of(b, window), KP_ARGS(window, lanes)});
}

/* At the edge of a stencil, whether clamped, wrapped or mirrored, each lane wants one of the row's
 * first or last `width` elements: two loads and two shuffles. */
KpRef kp_gather_edge(KpLanes *l, const KpInst *inst)
{
    KpBuilder *b = l->b;
    unsigned width = l->pass->width, last = inst->arg_count - 2;
    KpAccess access = kp_widened_access(l, inst), row = access;
    bool suits = kp_can_permute(l, inst->type) &&
                 l->shapes[inst->args[1 + last]].kind == KP_NEARLY_LINEAR &&
                 kp_type_of(b, access.indices[last]) == kp_vector_of(KP_I32);
    for (unsigned axis = 0; axis < last; axis++)
        suits &= l->shapes[inst->args[1 + axis]].kind == KP_UNIFORM;
    if (!suits || !kp_may_inline_transfer(l))
        return kp_load_slowly(l, access);

    KpRef indices = access.indices[last], span = kp_int(b, KP_U32, width);
    KpRef high = row.indices[last] =
        kp_op_int(b, KP_SUB, kp_cast(b, KP_I32, access.shape[last]), width);
    row.flags &= ~(KP_FLAG_WRAP0 << last);
    KpRef is_low = kp_op(b, KP_LT, kp_cast(b, KP_U32, indices), span);
    KpRef is_high = kp_op(b, KP_LT, kp_cast(b, KP_U32, kp_op(b, KP_SUB, indices, high)), span);
    KpRef strays =
        kp_any(b, kp_active_where(l, kp_op(b, KP_NOT, kp_op(b, KP_OR, is_low, is_high))));
    KpBranch at_ends = kp_if_open(
        b, kp_op(b, KP_AND, kp_access_fits(b, &row), kp_op(b, KP_NOT, strays)), KP_FLAG_LIKELY);
    KpRef low_value = kp_permuted_window(l, row, kp_int(b, KP_I32, 0), indices, 0);
    KpRef value =
        kp_op(b, KP_SELECT, is_low, low_value, kp_permuted_window(l, row, high, indices, 0));
    kp_if_else(b, &at_ends);
    return kp_if_end(b, &at_ends, value, kp_load_slowly(l, access));
}
