/* The built-ins that are part of the language itself: operators, tid, where, range and the like. */
#include "lang/builtin.h"
#include "lang/tensor.h"

KpValue kp_builtin_operator(KpLower *l, const KpBuiltinCall *call)
{
    if (call->count == 1)
        return kp_lower_unary(l, call->detail, call->arguments[0]);
    return kp_lower_binary(l, call->detail, call->arguments[0], call->arguments[1]);
}

KpValue kp_builtin_tid(KpLower *l, const KpBuiltinCall *call)
{
    if (!l->is_kernel)
        kp_refuse(l, KP_ERROR_COMPILE, "only a kernel can call %s; pass the index as an argument",
                  call->name);
    bool is_unpacked = l->unpacked == l->node;
    uint32_t rank = is_unpacked ? l->unpacked_count : 1;
    if (rank > KP_MAX_RANK)
        kp_refuse(l, KP_ERROR_COMPILE, "a launch has at most %d axes", KP_MAX_RANK);
    if (rank > l->unit->program->rank)
        l->unit->program->rank = rank;
    KpValue *ids = KP_NEW(l->arena, KpValue, rank);
    for (uint32_t axis = 0; axis < rank; axis++)
        ids[axis] = kp_runtime(
            l, kp_build(l->b, (KpInst){.op = KP_TID, .type = KP_I32, .immediate = axis}));
    return is_unpacked ? kp_tuple(ids, rank) : ids[0];
}

KpValue kp_builtin_where(KpLower *l, const KpBuiltinCall *call)
{
    KpRef condition = kp_truth(l, call->arguments[0]);
    KpValue first = call->arguments[1], second = call->arguments[2];
    KpScalar taken;
    if (kp_constant_of(l->b, condition, &taken) && first.kind == KP_VALUE_LITERAL &&
        second.kind == KP_VALUE_LITERAL && first.type == second.type)
        return taken.u ? first : second;
    kp_unify_arms(l, &first, &second);
    KpRefs refs[2] = {{0}, {0}};
    kp_flatten(l, first, &refs[0]);
    kp_flatten(l, second, &refs[1]);
    for (uint32_t k = 0; k < refs[0].count; k++)
        refs[0].items[k] = kp_op(l->b, KP_WHERE, condition, refs[0].items[k], refs[1].items[k]);
    return kp_unflatten(l, first, &(const KpRef *){refs[0].items});
}

KpValue kp_builtin_select(KpLower *l, const KpBuiltinCall *call)
{
    kp_refuse(l, KP_ERROR_COMPILE,
              "%s has been replaced by where(cond, value_if_true, value_if_false)", call->name);
}

KpValue kp_builtin_block_dim(KpLower *l, const KpBuiltinCall *call)
{
    (void)call;
    KpRef size = l->definition ? kp_coordinate(l->b, KP_BLOCK_SIZE) : kp_int(l->b, KP_U32, 1);
    return kp_runtime(l, kp_cast(l->b, KP_I32, size));
}

KpValue kp_builtin_cast(KpLower *l, const KpBuiltinCall *call)
{
    KpValue value = kp_settle(l, call->arguments[0]), target = call->arguments[1];
    KpType type = kp_type_of_value(value);
    if (!type || target.kind != KP_VALUE_TYPE || kp_is_generic(target.type) ||
        kp_holds_arrays(type) || kp_holds_arrays(target.type) || type == KP_BOOL ||
        target.type == KP_BOOL || kp_kind_of(target.type) == KP_KIND_TUPLE ||
        kp_bytes_of(type) != kp_bytes_of(target.type))
        kp_refuse(l, KP_ERROR_COMPILE, "%s takes a value and a type of its size, not %s and %s",
                  call->name, kp_describe(l, value), kp_describe(l, target));
    if (kp_is_scalar(type) && kp_is_scalar(target.type))
        return kp_runtime(l, kp_bitcast(l->b, target.type, value.ref));
    /* Through memory, which LLVM and NVRTC turn back into moves. */
    KpType bytes = kp_make_tensor_type(l, KP_KIND_VEC, KP_U64, 1, (kp_bytes_of(type) + 7) / 8);
    KpValue zero = kp_integer_literal(0);
    KpElement element =
        kp_element(l, kp_local_array(l, kp_array_of(bytes, 1), &(int64_t){1}), &zero, 1);
    kp_store(l, element, kp_zero(l, kp_form_of_type(l, bytes)));
    element.type = type;
    kp_store(l, element, value);
    element.type = target.type;
    return kp_load(l, element);
}

KpValue kp_builtin_len(KpLower *l, const KpBuiltinCall *call)
{
    KpValue value = call->arguments[0];
    KpRef length = kp_length_of(l, value);
    if (!length)
        kp_refuse(l, KP_ERROR_COMPILE, "%s takes an array, a vector, a matrix or a tuple, not %s%s",
                  call->name, kp_describe(l, value),
                  value.kind == KP_VALUE_OBJECT ? "; wrap the call in static(...)" : "");
    return kp_is_array_value(value) || kp_is_indirect_value(value)
               ? kp_runtime(l, length)
               : kp_integer_literal(kp_built(l->b, length)->constant.i);
}

KpValue kp_builtin_breakpoint(KpLower *l, const KpBuiltinCall *call)
{
    kp_refuse(l, KP_ERROR_COMPILE,
              "%s would kill the process unless a debugger is attached; use print or assert",
              call->name);
}

/* The host makes a STATIC node of any direct call, so this one came through another name. */
KpValue kp_builtin_static(KpLower *l, const KpBuiltinCall *call)
{
    KpValue known;
    if (!kp_export(l, call->arguments[0], &known))
        kp_refuse(l, KP_ERROR_COMPILE, "%s needs a value that is known while compiling",
                  call->name);
    return call->arguments[0];
}

static KpValue range_of(KpLower *l, KpRef start, KpRef stop, KpRef step)
{
    KpValue items[] = {kp_runtime(l, start), kp_runtime(l, stop), kp_runtime(l, step)};
    return (KpValue){
        .kind = KP_VALUE_RANGE, .count = 3, .items = kp_copy(l->arena, items, sizeof items)};
}

KpValue kp_builtin_range(KpLower *l, const KpBuiltinCall *call)
{
    if (call->count < 1 || call->count > 3)
        kp_refuse(l, KP_ERROR_COMPILE, "%s takes one to three integers", call->name);
    KpValue bounds[3];
    bool fits_int32 = true;
    for (uint32_t k = 0; k < 3; k++) {
        bool is_given = call->count == 1 ? k == 1 : k < call->count;
        bounds[k] =
            is_given ? call->arguments[call->count == 1 ? 0 : k] : kp_integer_literal(k / 2);
        fits_int32 &= bounds[k].kind == KP_VALUE_LITERAL && kp_literal_fits(bounds[k], KP_I32);
    }
    if (fits_int32)
        bounds[0] = kp_settle(l, bounds[0]);
    KpUnified range = kp_unify(l, call->name, KP_INTEGERS, bounds, 3);
    kp_build(l->b, (KpInst){.op = KP_CHECK,
                            .immediate = KP_FAULT_ZERO_STEP,
                            KP_ARGS(kp_op_int(l->b, KP_NE, range.refs[2], 0))});
    return range_of(l, range.refs[0], range.refs[1], range.refs[2]);
}

KpValue kp_builtin_reversed(KpLower *l, const KpBuiltinCall *call)
{
    KpBuilder *b = l->b;
    KpValue sequence = call->arguments[0];
    if (sequence.kind == KP_VALUE_TUPLE) {
        KpValue *items = KP_NEW(l->arena, KpValue, sequence.count);
        for (uint32_t k = 0; k < sequence.count; k++)
            items[k] = sequence.items[sequence.count - 1 - k];
        return kp_tuple(items, sequence.count);
    }
    if (sequence.kind != KP_VALUE_RANGE)
        kp_refuse(l, KP_ERROR_COMPILE, "%s takes a tuple or a range, not %s", call->name,
                  kp_describe(l, sequence));
    KpRef start = sequence.items[0].ref, stop = sequence.items[1].ref, step = sequence.items[2].ref;
    if (sequence.count == 4)
        return range_of(l, start, stop, step);
    /* The loop still counts forward, since one step before `start` may not fit the type. */
    KpType type = sequence.items->type, distance_type = kp_unsigned_of(type);
    KpRef inward =
        kp_op(b, KP_SELECT, kp_op_int(b, KP_LT, step, 0), kp_int(b, type, 1), kp_int(b, type, -1));
    KpRef last = kp_op(b, KP_ADD, stop, inward);
    KpRef distance =
        kp_cast(b, distance_type, kp_op(b, KP_MUL, kp_op(b, KP_SUB, start, last), inward));
    KpRef excess = kp_op(b, KP_REM, distance, kp_cast(b, distance_type, kp_op(b, KP_ABS, step)));
    last = kp_op(b, KP_ADD, last, kp_op(b, KP_MUL, kp_cast(b, type, excess), inward));
    KpValue items[] = {sequence.items[0], sequence.items[1], sequence.items[2],
                       kp_runtime(l, kp_op(b, KP_ADD, start, last))};
    return (KpValue){
        .kind = KP_VALUE_RANGE, .count = 4, .items = kp_copy(l->arena, items, sizeof items)};
}

KpValue kp_builtin_type(KpLower *l, const KpBuiltinCall *call)
{
    KpValue value = kp_settle(l, call->arguments[0]);
    if (!kp_type_of_value(value))
        kp_refuse(l, KP_ERROR_COMPILE, "%s takes a number, a vector, a struct or an array, not %s",
                  call->name, kp_describe(l, value));
    return kp_type_value(value.type);
}
