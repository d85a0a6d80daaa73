/* Accesses to neighbouring elements of a dense array, such as a[i, 0], a[i, 1] and a[i, 2], the two
 * sides of an interpolation, or the trips of an unrolled loop. They lie together as the parts of
 * one element do, and so share one test and move as one. */
#include "passes/lanes/lanes.h"

KpGroup kp_row_from(const KpLanes *l, const KpInst *inst)
{
    if (!kp_is_dense_access(l, inst) || l->shapes[inst->args[0]].kind != KP_UNIFORM ||
        kp_is_interleaved(l, inst))
        return (KpGroup){.count = 1};
    return kp_find_row(l->from, l->later - 1, l->later_count + 1, l->use_counts);
}

KpRow kp_take_row(KpLanes *l, const KpGroup *group)
{
    const KpInst *first = kp_inst(l->from, group->members[0]);
    KpRow row = {.first = first, .parts = kp_parts_of(l, group)};
    KpParts *parts = &row.parts;
    for (uint32_t k = 0; k < group->count; k++) {
        int distance = kp_distance_in_row(l->from, first, kp_inst(l->from, group->members[k]));
        row.lowest = distance < row.lowest ? distance : row.lowest;
        row.highest = distance > row.highest ? distance : row.highest;
    }
    for (KpPart *part = parts->items; part < parts->items + parts->count; part++)
        part->offset =
            (kp_distance_in_row(l->from, first, kp_inst(l->from, part->ref)) - row.lowest) *
            parts->element_bytes;
    kp_sort_parts(parts);
    parts->element_bytes *= 1 + row.highest - row.lowest;
    parts->is_row = true;
    return row;
}

KpAccess kp_row_access(KpBuilder *b, const KpRow *row, KpAccess first)
{
    unsigned last = first.rank - 1;
    first.indices[last] = kp_op_int(b, KP_ADD, first.indices[last], row->lowest);
    first.shape[last] = kp_op_int(
        b, KP_MAX, kp_op_int(b, KP_SUB, first.shape[last], row->highest - row->lowest), 0);
    first.flags &= ~(KP_FLAG_CHECKED | KP_FLAG_WRAP0 << last);
    return first;
}

KpPart *kp_part_for(const KpParts *parts, KpRef ref)
{
    KpPart *part = parts->items;
    while (part->ref != ref)
        part++;
    return part;
}

/* A later load's index has not been widened yet, but follows from the first's. */
static KpAccess member_access(KpLanes *l, const KpRow *row, const KpInst *member)
{
    KpAccess access = kp_widened_access(l, row->first);
    KpRef *index = &access.indices[access.rank - 1];
    *index = kp_op_int(l->b, KP_ADD, *index, kp_distance_in_row(l->from, row->first, member));
    access.flags = member->flags;
    l->b->span = member->span;
    return access;
}

/* For an index that counts from the end, or an error, which must name its own line. */
static void transfer_one_by_one(KpLanes *l, const KpGroup *group, KpRow *row)
{
    for (uint32_t k = 0; k < group->count; k++) {
        KpPart *part = kp_part_for(&row->parts, group->members[k]), alone = *part;
        KpAccess access = member_access(l, row, kp_inst(l->from, part->ref));
        alone.offset = 0;
        kp_transfer(l, access,
                    &(KpParts){&alone, 1, access.element_bytes, .writes = row->parts.writes},
                    false);
        part->value = alone.value;
    }
    l->b->span = row->first->span;
}

static void transfer_anywhere(KpLanes *l, const KpGroup *group, KpRow *row, bool is_spaced)
{
    KpBuilder *b = l->b;
    KpAccess access = kp_row_access(
        b, row, (is_spaced ? kp_first_lane_access : kp_widened_access)(l, row->first));
    KpSpacing spacing = {0};
    if (is_spaced)
        spacing = kp_find_spacing(l, row->first, access, &row->parts);
    KpBranch fits =
        kp_if_open(b, is_spaced ? spacing.holds : kp_all_fit(l, &access), KP_FLAG_LIKELY);
    if (is_spaced)
        kp_move_spaced_parts(l, &row->parts, spacing);
    else
        kp_move_each(l, kp_address(b, &access), &row->parts, true);
    const KpRef *values = kp_parts_else(l, &fits, &row->parts);
    transfer_one_by_one(l, group, row);
    kp_parts_close(l, &fits, values, &row->parts);
}

/* Constant columns are the same for all lanes, so one scalar test covers them. If it fails, one of
 * the accesses is sure to. */
static bool transfer_columns(KpLanes *l, const KpGroup *group, KpRow *row)
{
    KpBuilder *b = l->b;
    const KpInst *last = kp_inst(l->from, row->parts.items[row->parts.count - 1].ref);
    if (row->first->flags & KP_FLAG_CHECKED) {
        KpAccess access = kp_widened_access(l, last);
        KpBranch is_short = kp_if_open(
            b, kp_op(b, KP_NOT, kp_index_fits(b, &access, access.rank - 1)), KP_FLAG_UNLIKELY);
        for (uint32_t k = 0; k < group->count; k++) {
            access = member_access(l, row, kp_inst(l->from, group->members[k]));
            kp_check_access(l, &access);
        }
        b->span = row->first->span;
        kp_if_end(b, &is_short, 0, 0);
    }
    return kp_transfer_apart(l, kp_inst(l->from, row->parts.items->ref), &row->parts);
}

static bool has_constant_columns(const KpLanes *l, const KpGroup *group)
{
    const KpInst *first = kp_inst(l->from, group->members[0]);
    KpRef column = first->args[kp_index_count(l->from, first)];
    return kp_inst(l->from, column)->op == KP_CONST;
}

bool kp_transfer_row(KpLanes *l, const KpInst *inst)
{
    unsigned axis;
    int stride;
    if (kp_lane_axis(l, inst, &axis, &stride))
        return false;
    KpGroup group = kp_row_from(l, inst);
    if (group.count == 1)
        return false;
    bool is_constant = has_constant_columns(l, &group);
    if (!is_constant && !kp_may_inline_transfer(l))
        return false;
    KpRow row = kp_take_row(l, &group);
    bool is_spaced = kp_is_evenly_spaced(l, inst, &row.parts);
    if (is_constant)
        is_spaced = transfer_columns(l, &group, &row);
    else
        transfer_anywhere(l, &group, &row, is_spaced);
    kp_remark_apart(l, &row.parts, is_spaced);
    kp_set_parts(l, &row.parts);
    return true;
}
