#include "passes/address.h"

KpAccess kp_describe_access(KpBuilder *b, const KpInst *inst, bool is_dense)
{
    KpRef array = inst->args[0];
    KpType type = kp_type_of(b, array);
    bool is_view = inst->op == KP_VIEW;
    KpAccess access = {.scalar = kp_scalar_moved(b->function, inst),
                       .element_bytes = kp_element_bytes(type),
                       .rank = kp_rank_of(type),
                       .first_axis = is_view ? inst->immediate : 0,
                       .end_axis = is_view ? inst->immediate + 1 : kp_rank_of(type),
                       .flags = inst->flags,
                       .is_dense = is_dense,
                       .data = kp_field(b, KP_DATA, array, 0)};
    for (unsigned axis = 0; axis < access.rank; axis++) {
        access.shape[axis] = kp_field(b, KP_EXTENT, array, axis);
        access.strides[axis] = kp_field(b, KP_STRIDE, array, axis);
    }
    for (unsigned axis = access.first_axis; axis < access.end_axis; axis++) {
        access.indices[axis] = inst->args[1 + axis - access.first_axis];
        if (!kp_is_nonnegative(b->function, access.indices[axis]))
            access.flags |= KP_FLAG_WRAP0 << axis;
    }
    return access;
}

KpRef kp_wrapped_index(KpBuilder *b, const KpAccess *access, unsigned axis)
{
    KpRef index = access->indices[axis];
    if (!access->is_dense)
        index = kp_cast(b, KP_I64, index);
    if (!(access->flags & KP_FLAG_WRAP0 << axis))
        return index;
    KpRef extent = kp_cast(b, kp_type_of(b, index), access->shape[axis]);
    return kp_op(b, KP_SELECT, kp_op_int(b, KP_LT, index, 0), kp_op(b, KP_ADD, index, extent),
                 index);
}

KpRef kp_index_fits(KpBuilder *b, const KpAccess *access, unsigned axis)
{
    KpRef index = kp_wrapped_index(b, access, axis);
    KpType type = kp_unsigned_of(kp_type_of(b, index));
    return kp_op(b, KP_LT, kp_cast(b, type, index), kp_cast(b, type, access->shape[axis]));
}

KpRef kp_access_fits(KpBuilder *b, const KpAccess *access)
{
    KpRef fits = kp_index_fits(b, access, access->first_axis);
    for (unsigned axis = access->first_axis + 1; axis < access->end_axis; axis++)
        fits = kp_op(b, KP_AND, fits, kp_index_fits(b, access, axis));
    return fits;
}

KpInst kp_index_fault(KpBuilder *b, const KpAccess *access, KpOp op, KpFault fault, KpRef first_arg)
{
    KpRefs args = {0};
    if (first_arg)
        KP_PUSH(b->arena, args, first_arg);
    for (unsigned axis = 0; axis < access->rank; axis++)
        KP_PUSH(b->arena, args,
                access->indices[axis] ? access->indices[axis] : kp_int(b, KP_I32, 0));
    for (unsigned axis = 0; axis < access->rank; axis++)
        KP_PUSH(b->arena, args, access->shape[axis]);
    return (KpInst){.op = op, .immediate = fault, .args = args.items, .arg_count = args.count};
}

KpRef kp_offset(KpBuilder *b, KpRef pointer, KpRef count, unsigned scale)
{
    KpType type = kp_type_of(b, pointer) | (kp_type_of(b, count) & KP_TYPE_VECTOR);
    return kp_build(
        b, (KpInst){.op = KP_OFFSET, .type = type, .immediate = scale, KP_ARGS(pointer, count)});
}

KpRef kp_bytes_on(KpBuilder *b, KpRef pointer, int64_t bytes)
{
    return kp_offset(b, pointer, kp_int(b, KP_I64, bytes), 1);
}

KpRef kp_lane_index(KpBuilder *b, KpType type)
{
    return kp_build(b, (KpInst){.op = KP_LANE_INDEX, .type = kp_vector_of(type)});
}

KpAddress kp_address(KpBuilder *b, const KpAccess *access)
{
    /* The largest scale that divides the element, and that an instruction can apply. */
    unsigned bytes = access->element_bytes, shift = access->is_dense ? __builtin_ctz(bytes | 8) : 0;
    KpAddress address = {.base = access->data, .scale = 1U << shift};
    if (access->is_interleaved)
        address.offsets = kp_op_int(b, KP_MUL, kp_lane_index(b, KP_I32), bytes >> shift);
    for (unsigned axis = access->first_axis; axis < access->end_axis; axis++) {
        KpRef index = kp_wrapped_index(b, access, axis), stride = access->strides[axis];
        bool is_unit = kp_has_unit_stride(access, axis);
        if (!kp_is_vector(kp_type_of(b, index))) {
            /* It is not negative, and widening without a sign is free. */
            index = kp_cast(b, KP_I64, kp_cast(b, kp_unsigned_of(kp_type_of(b, index)), index));
            address.base = is_unit ? kp_offset(b, address.base, index, bytes)
                                   : kp_offset(b, address.base, kp_op(b, KP_MUL, index, stride), 1);
            continue;
        }
        if (access->is_dense) {
            index = kp_cast(b, KP_I32, index);
            stride = is_unit ? kp_int(b, KP_I32, bytes >> shift)
                             : kp_cast(b, KP_I32, kp_op_int(b, KP_SHR, stride, shift));
        }
        KpRef offsets = kp_op(b, KP_MUL, index, stride);
        address.offsets = address.offsets ? kp_op(b, KP_ADD, address.offsets, offsets) : offsets;
    }
    return address;
}

KpRef kp_pointer(KpBuilder *b, KpAddress address)
{
    return address.offsets ? kp_offset(b, address.base, address.offsets, address.scale)
                           : address.base;
}
