/* Checks that every value is used where it is visible, and that operands fit their op. */
#include "ir/ir.h"

typedef struct Verifier {
    KpArena *arena;
    const KpFunctions *functions;
    const KpFunction *function;
    const char *pass;
    bool *visible;
} Verifier;

static void require(const Verifier *v, bool holds, const KpInst *inst, const char *what)
{
    if (!holds)
        kp_fail(v->arena, KP_ERROR_INTERNAL, NULL, "bad IR after %s, in %s: `%s` %s", v->pass,
                v->function->name, inst ? kp_ops[inst->op].text : "func", what);
}

static KpType type_of(const Verifier *v, const KpInst *user, KpRef ref)
{
    const KpInst *inst = kp_inst(v->function, ref);
    require(v, ref && (v->visible[ref] || inst->op == KP_CONST || inst->op == KP_UNDEF), user,
            "uses a value that is not visible");
    return inst->type;
}

static bool fits_arithmetic(const KpInst *inst, const KpType *types)
{
    static const struct {
        uint8_t count;
        KpType first, last;
    } rules[] = {
        [KP_OPERANDS_NUMBER1] = {1, KP_I8, KP_F64},  [KP_OPERANDS_NUMBER2] = {2, KP_I8, KP_F64},
        [KP_OPERANDS_INTEGER1] = {1, KP_I8, KP_U64}, [KP_OPERANDS_INTEGER2] = {2, KP_I8, KP_U64},
        [KP_OPERANDS_BITS1] = {1, KP_BOOL, KP_U64},  [KP_OPERANDS_BITS2] = {2, KP_BOOL, KP_U64},
        [KP_OPERANDS_FLOAT1] = {1, KP_F32, KP_F64},  [KP_OPERANDS_FLOAT2] = {2, KP_F32, KP_F64},
        [KP_OPERANDS_FLOAT3] = {3, KP_F32, KP_F64},  [KP_OPERANDS_COMPARE] = {2, KP_BOOL, KP_F64},
    };
    KpOperands kind = kp_ops[inst->op].operands;
    bool fits = inst->arg_count == rules[kind].count &&
                kp_type_within(types[0], rules[kind].first, rules[kind].last);
    for (uint32_t k = 1; k < inst->arg_count; k++)
        fits &= types[k] == types[0];
    KpType truth = KP_BOOL | (types[0] & KP_TYPE_VECTOR);
    return fits && inst->type == (kind == KP_OPERANDS_COMPARE ? truth : types[0]);
}

static bool is_index(KpType type)
{
    return type == KP_I32 || type == KP_I64;
}

/* Whether a scalar lies within `whole`. Passes may change its type for another of its size. */
static bool lies_in(KpType whole, uint32_t offset, KpType scalar)
{
    return kp_is_scalar(scalar) &&
           (kp_is_compound(whole) || kp_is_half(whole) || scalar == whole) &&
           offset + kp_element_bytes(scalar) <= kp_element_bytes(whole);
}

static bool fits_access(const KpInst *inst, const KpType *types)
{
    unsigned rank = kp_rank_of(types[0]), value_count = inst->op != KP_LOAD;
    value_count += inst->op == KP_ATOMIC && inst->immediate == KP_ATOMIC_COMPARE_EXCHANGE;
    bool fits = rank && inst->arg_count == 1 + rank + value_count &&
                inst->immediate <= KP_ATOMIC_COMPARE_EXCHANGE;
    KpType scalar = fits && value_count ? types[1 + rank] : inst->type;
    for (uint32_t k = 1; k < inst->arg_count; k++)
        fits &= k <= rank ? is_index(types[k]) : types[k] == scalar;
    return fits && lies_in(kp_element_of(types[0]), inst->offset, scalar) &&
           inst->type == (inst->op == KP_STORE ? KP_VOID : scalar);
}

/* `types` is padded with KP_VOID. */
static bool fits(const KpInst *inst, const KpType *types)
{
    uint32_t count = inst->arg_count;
    bool has_pointer = kp_element_of(types[0]) == KP_POINTER;
    switch (kp_ops[inst->op].operands) {
    case KP_OPERANDS_CHOICE:
        return count == 3 && kp_is_bool(types[0]) && types[1] == inst->type &&
               types[2] == inst->type && kp_is_vector(types[0]) <= kp_is_vector(inst->type);
    case KP_OPERANDS_CONVERT:
        return count == 1 && kp_is_vector(types[0]) == kp_is_vector(inst->type) &&
               kp_type_within(types[0], KP_BOOL, KP_F64) &&
               kp_type_within(inst->type, KP_BOOL, KP_F64);
    case KP_OPERANDS_ACCESS:
        return fits_access(inst, types);
    case KP_OPERANDS_FIELD:
        return count == 1 && inst->immediate < kp_rank_of(types[0]);
    case KP_OPERANDS_FREE:
        break;
    default:
        return fits_arithmetic(inst, types);
    }
    switch (inst->op) {
    case KP_IF:
    case KP_CHECK:
        return types[0] == KP_BOOL;
    case KP_ENSURE:
        return types[0] == KP_BOOL && count >= 2 && types[1] == inst->type;
    case KP_FAULT:
        return types[0] == KP_U32;
    case KP_COORDINATE:
        return inst->type == KP_U32 && inst->immediate <= KP_BLOCK_COUNT;
    case KP_WARP_DOWN:
        return types[0] == KP_U32 && types[1] == KP_U32 && inst->type == KP_U32;
    case KP_TID:
        return inst->type == KP_I32 && inst->immediate < KP_MAX_RANK;
    case KP_PRINT:
        return count <= KP_MAX_PRINT_ARGUMENTS;
    case KP_VIEW:
        return count == 2 && is_index(types[1]) && kp_rank_of(inst->type) &&
               inst->immediate <= kp_rank_of(inst->type) &&
               types[0] == kp_array_of(kp_element_of(inst->type), kp_rank_of(inst->type) + 1);
    case KP_SLICE:
        return count == 4 && types[0] == inst->type && inst->immediate < kp_rank_of(inst->type) &&
               types[1] == KP_I64 && types[2] == KP_I64 && types[3] == KP_I64;
    case KP_INSIDE:
        return count == 3 && kp_rank_of(types[0]) == 1 && is_index(types[1]) &&
               types[2] == KP_I64 && kp_rank_of(inst->type) == 1 &&
               lies_in(kp_element_of(types[0]), inst->offset, kp_element_of(inst->type));
    case KP_LOCAL:
        return count && count == kp_rank_of(inst->type);
    case KP_PART:
        return kp_is_compound(types[0]) && lies_in(types[0], inst->offset, inst->type) &&
               (count == 1 || types[1] == KP_I32);
    case KP_BUCKET:
        return count == 2 && kp_rank_of(types[0]) == 1 && types[1] == KP_I32 &&
               lies_in(kp_element_of(types[0]), inst->offset, inst->type);
    case KP_DIRECTORY:
        return count == 1 && types[0] == KP_U64 && inst->type == KP_U64;
    case KP_FOREIGN:
        return count == 1 && kp_element_of(types[0]) == KP_U64;
    case KP_ARRAY:
        return has_pointer && count == kp_field_count(inst->type);
    case KP_OFFSET:
        return has_pointer && count == 2 && kp_is_integer(types[1]);
    case KP_READ:
        return has_pointer && (count == 1 || types[1] == kp_vector_of(KP_BOOL));
    case KP_WRITE:
        return has_pointer && (count == 2 || types[2] == kp_vector_of(KP_BOOL));
    case KP_PREFETCH:
        return count == 1 && types[0] == KP_POINTER;
    case KP_UPDATE:
        return types[0] == KP_POINTER && types[1] == inst->type;
    case KP_SPLAT:
        return !kp_is_vector(types[0]) && inst->type == kp_vector_of(types[0]);
    case KP_EXTRACT:
        return types[0] == kp_vector_of(inst->type) && types[1] == KP_I32;
    case KP_INSERT:
        return types[0] == inst->type && types[1] == KP_I32 && types[2] == kp_element_of(types[0]);
    case KP_SWAP_LANES:
        return types[0] == inst->type && kp_is_vector(inst->type);
    case KP_READ_QUADS:
        return types[0] == KP_POINTER && kp_is_vector(inst->type) && inst->immediate - 1 < 4;
    case KP_WRITE_QUAD:
        return types[0] == KP_POINTER && kp_is_vector(types[1]) && inst->immediate - 1 < 4;
    case KP_SLIDE:
    case KP_MIX_QUADS:
        return types[0] == inst->type && types[1] == inst->type && kp_is_vector(inst->type);
    case KP_DEAL:
    case KP_WEAVE:
        return count >= 2 && count <= 4 && inst->immediate < count && kp_is_vector(inst->type) &&
               types[0] == inst->type && types[1] == inst->type && types[count - 2] == inst->type &&
               types[count - 1] == inst->type;
    case KP_MASK_BITS:
    case KP_ANY:
        return types[0] == kp_vector_of(KP_BOOL) &&
               inst->type == (inst->op == KP_ANY ? KP_BOOL : KP_U64);
    default:
        return true;
    }
}

static void verify_region(Verifier *v, KpRef owner, const KpRegion *region);

static void verify_inst(Verifier *v, KpRef ref)
{
    const KpInst *inst = kp_inst(v->function, ref);
    KpType *types = KP_NEW(v->arena, KpType, inst->arg_count + 3);
    for (uint32_t k = 0; k < inst->arg_count; k++)
        types[k] = type_of(v, inst, inst->args[k]);
    require(v, fits(inst, types), inst, "has operands or a result of the wrong type");
    if (inst->op == KP_CALL) {
        const KpFunction *callee = v->functions->items[inst->immediate];
        for (uint32_t k = 0; k < inst->arg_count; k++)
            require(v, types[k] == kp_inst(callee, callee->body.params.items[k])->type, inst,
                    "passes the wrong type");
    }
    for (unsigned k = 0; k < kp_region_count(inst); k++)
        verify_region(v, ref, &inst->regions[k]);
}

static void set_visible(Verifier *v, KpRef ref, bool visible)
{
    for (uint32_t k = 0; k <= kp_inst(v->function, ref)->result_count; k++)
        v->visible[ref + k] = visible;
}

static void verify_region(Verifier *v, KpRef owner, const KpRegion *region)
{
    const KpInst *inst = owner ? kp_inst(v->function, owner) : NULL;
    for (uint32_t k = 0; k < region->params.count; k++)
        set_visible(v, region->params.items[k], true);
    KP_EACH_INST (ref, region) {
        verify_inst(v, ref);
        set_visible(v, ref, true);
    }
    for (uint32_t k = 0; k < region->yields.count; k++) {
        KpType type = type_of(v, inst, region->yields.items[k]);
        require(v, !owner || type == kp_inst(v->function, kp_result(owner, k))->type, inst,
                "yields the wrong type");
    }
    if (region->again)
        require(v, type_of(v, inst, region->again) == KP_BOOL, inst, "needs a bool after `while`");
    for (uint32_t k = 0; k < region->params.count; k++)
        set_visible(v, region->params.items[k], false);
    KP_EACH_INST (ref, region)
        set_visible(v, ref, false);
}

void kp_verify_functions(KpArena *arena, const KpFunctions *functions, const char *pass)
{
    for (uint32_t index = 0; index < functions->count; index++) {
        const KpFunction *function = functions->items[index];
        if (!function)
            continue;
        Verifier v = {arena, functions, function, pass, KP_NEW(arena, bool, function->insts.count)};
        verify_region(&v, 0, &function->body);
    }
}
