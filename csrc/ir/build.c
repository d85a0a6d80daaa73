/* Placing single instructions: folding, sharing and hoisting. */
#include "ir/build.h"

#include <string.h>

enum { FIRST_BUCKET_COUNT = 256 };

KpScope *kp_scope_open(KpBuilder *b)
{
    KpScope *scope = KP_NEW(b->arena, KpScope, 1);
    *scope = (KpScope){.outer = b->scope, .depth = b->scope ? b->scope->depth + 1 : 0};
    scope->is_open = true;
    if (scope->depth > KP_MAX_NESTING)
        kp_fail(b->arena, KP_ERROR_COMPILE, kp_program_position(b->program, b->span),
                "branches, loops and early exits nest more than %d deep here", KP_MAX_NESTING);
    if (scope->depth > b->function->nesting)
        b->function->nesting = scope->depth;
    return b->scope = scope;
}

/* A value of `scope` that is not yet among its instructions. */
KpRef kp_define(KpBuilder *b, KpScope *scope, KpInst inst)
{
    if (b->function->insts.count > KP_MAX_INSTRUCTIONS)
        kp_fail(b->arena, KP_ERROR_COMPILE, kp_program_position(b->program, b->span),
                "the code grows past %d operations here; use a loop that is not unrolled",
                KP_MAX_INSTRUCTIONS);
    inst.args = kp_copy(b->arena, inst.args, inst.arg_count * sizeof(KpRef));
    KP_PUSH(b->arena, b->function->insts, inst);
    KP_PUSH(b->arena, b->places, (KpPlace){.scope = scope, .epoch = b->epoch});
    b->function->traits |= kp_ops[inst.op].traits;
    return b->function->insts.count - 1;
}

void kp_builder_start(KpBuilder *b, KpArena *arena, const KpProgram *program, const char *name)
{
    *b = (KpBuilder){.arena = arena, .program = program, .bucket_count = FIRST_BUCKET_COUNT};
    b->buckets = KP_NEW(arena, KpRef, b->bucket_count);
    b->function = KP_NEW(arena, KpFunction, 1);
    b->function->name = name;
    b->root = kp_scope_open(b);
    kp_define(b, b->root, (KpInst){.op = KP_UNDEF});
}

KpRef kp_param(KpBuilder *b, KpType type)
{
    KpRefs *params = &b->root->region.params;
    KpRef ref = kp_define(b, b->root, (KpInst){.op = KP_PARAM, .type = type});
    KP_PUSH(b->arena, *params, ref);
    return ref;
}

KpFunction *kp_builder_finish(KpBuilder *b, const KpRef *results, uint32_t count)
{
    b->function->body = b->root->region;
    for (uint32_t k = 0; k < count; k++)
        KP_PUSH(b->arena, b->function->body.yields, results[k]);
    return b->function;
}

KpScope *kp_move_to(KpBuilder *b, KpRef ref)
{
    KpScope *here = b->scope;
    b->scope = b->places.items[ref].scope;
    return here;
}

bool kp_is_visible(const KpBuilder *b, KpRef ref)
{
    return ref && b->places.items[ref].scope->is_open;
}

bool kp_constant_of(const KpBuilder *b, KpRef ref, KpScalar *value)
{
    const KpInst *inst = kp_built(b, ref);
    if (inst->op == KP_CONST)
        *value = inst->constant;
    return inst->op == KP_CONST;
}

bool kp_is_int(const KpBuilder *b, KpRef ref, int64_t value)
{
    const KpInst *inst = kp_built(b, ref);
    return inst->op == KP_CONST && !kp_is_float(inst->type) &&
           inst->constant.u == kp_scalar_narrow(inst->type, (KpScalar){.i = value}).u;
}

static KpRef *bucket_of(const KpBuilder *b, const KpInst *inst)
{
    uint64_t hash =
        inst->op + 128ULL * inst->type + ((uint64_t)(inst->immediate + inst->offset) << 24);
    if (inst->op == KP_CONST)
        hash ^= inst->constant.u ^ inst->constant.u >> 29;
    for (uint32_t k = 0; k < inst->arg_count; k++)
        hash = hash * 1000003 + inst->args[k];
    return &b->buckets[(hash * 0x9e3779b97f4a7c15U >> 32) & (b->bucket_count - 1)];
}

static bool is_shareable(const KpBuilder *b, KpOp op)
{
    unsigned distinct = KP_WRITES | KP_UNIQUE | KP_CONTROL | (b->separates_faults ? KP_FAULTS : 0);
    return op != KP_PARAM && op != KP_RESULT && !(kp_ops[op].traits & distinct);
}

/* Integers are shared regardless, or no analysis could tell that two indices are the same. */
static bool stays_apart(const KpBuilder *b, const KpInst *inst)
{
    return b->program && b->program->keeps_duplicates && kp_is_float(inst->type) &&
           inst->arg_count && kp_ops[inst->op].operands < KP_OPERANDS_COMPARE;
}

static void remember(KpBuilder *b, KpRef ref)
{
    KpRef *bucket = bucket_of(b, kp_built(b, ref));
    b->places.items[ref].same_hash = *bucket;
    *bucket = ref;
}

static void grow_buckets(KpBuilder *b)
{
    b->bucket_count *= 4;
    b->buckets = KP_NEW(b->arena, KpRef, b->bucket_count);
    for (KpRef ref = 1; ref < b->places.count; ref++)
        if (is_shareable(b, kp_built(b, ref)->op))
            remember(b, ref);
}

static KpRef find_equal(KpBuilder *b, const KpInst *inst)
{
    for (KpRef *link = bucket_of(b, inst); *link;) {
        const KpInst *other = kp_built(b, *link);
        KpPlace *place = &b->places.items[*link];
        if (!place->scope->is_open ||
            (kp_ops[other->op].traits & KP_READS && place->epoch != b->epoch)) {
            *link = place->same_hash; /* unlinked, or a chain of dead twins would grow */
            continue;
        }
        if (other->op == inst->op && other->type == inst->type && other->flags == inst->flags &&
            other->immediate == inst->immediate && other->offset == inst->offset &&
            other->constant.u == inst->constant.u && other->arg_count == inst->arg_count &&
            (!inst->arg_count || !memcmp(other->args, inst->args, inst->arg_count * sizeof(KpRef))))
            return *link;
        link = &place->same_hash;
    }
    return 0;
}

/* Just outside the outermost loop that the operands do not depend on. */
static KpScope *hoisted_scope(const KpBuilder *b, const KpInst *inst)
{
    uint32_t depth = 0;
    for (uint32_t k = 0; k < inst->arg_count; k++)
        if (b->places.items[inst->args[k]].scope->depth > depth)
            depth = b->places.items[inst->args[k]].scope->depth;
    if (!inst->arg_count)
        return b->root;
    KpScope *best = b->scope;
    for (KpScope *scope = b->scope; scope->depth > depth && !scope->is_cold; scope = scope->outer)
        if (scope->is_loop)
            best = scope->outer;
    return best;
}

/* The half types have no arithmetic: each op works on float32, and rounds its result. */
static KpRef build_through_single(KpBuilder *b, KpInst inst)
{
    KpRef args[3];
    KpType type = inst.type;
    for (uint32_t k = 0; k < inst.arg_count; k++)
        args[k] = kp_cast(b, KP_F32, inst.args[k]);
    inst.args = args;
    return kp_cast(b, type, kp_build_inferred(b, inst));
}

/* A reference's index is widened for its call. Once that is inlined, it may be tid() again. */
static void narrow_indices(const KpBuilder *b, KpInst *access, KpRef *args)
{
    access->args = memcpy(args, access->args, access->arg_count * sizeof(KpRef));
    for (unsigned k = 1; k <= kp_rank_of(kp_type_of(b, args[0])); k++) {
        const KpInst *index = kp_built(b, args[k]);
        if (index->op == KP_CAST && index->type == KP_I64 &&
            kp_type_of(b, index->args[0]) == KP_I32)
            args[k] = index->args[0];
    }
}

KpRef kp_build(KpBuilder *b, KpInst inst)
{
    if (inst.arg_count && kp_ops[inst.op].operands <= KP_OPERANDS_COMPARE && !b->verbatim &&
        kp_is_half(kp_type_of(b, inst.args[0])))
        return build_through_single(b, inst);
    bool is_constant = inst.op == KP_CONST || inst.op == KP_UNDEF;
    bool optimise = !b->verbatim || is_constant;
    KpRef ordered[KP_MAX_RANK + 3];
    if (optimise && inst.arg_count && kp_is_access(inst.op))
        narrow_indices(b, &inst, ordered);
    /* In a tie, a derivative goes to the second operand. */
    bool may_tie = (inst.op == KP_MIN || inst.op == KP_MAX) && kp_is_float(inst.type);
    if (optimise && inst.arg_count == 2 && kp_ops[inst.op].traits & KP_COMMUTES && !may_tie) {
        /* A constant goes second, so that folds need look in one place. */
        bool constants[2] = {kp_built(b, inst.args[0])->op == KP_CONST,
                             kp_built(b, inst.args[1])->op == KP_CONST};
        bool swap = constants[0] != constants[1] ? constants[0] : inst.args[0] > inst.args[1];
        ordered[0] = inst.args[swap];
        ordered[1] = inst.args[!swap];
        inst.args = ordered;
    }
    KpRef ref = optimise && inst.arg_count ? kp_fold(b, &inst) : 0;
    if (!ref && optimise && is_shareable(b, inst.op) && !stays_apart(b, &inst))
        ref = find_equal(b, &inst);
    if (ref)
        return ref;

    KpScope *scope = optimise && kp_is_pure(inst.op) ? hoisted_scope(b, &inst) : b->scope;
    if ((inst.op == KP_SLOT || inst.op == KP_LOCAL || inst.op == KP_STACK) && optimise)
        scope = b->root;
    if (b->places.count > b->bucket_count)
        grow_buckets(b);
    inst.span = b->span;
    inst.label = 0;
    ref = kp_define(b, scope, inst);
    if (!is_constant)
        KP_PUSH(b->arena, scope->region.insts, ref);
    if (is_shareable(b, inst.op))
        remember(b, ref);
    b->epoch += (kp_ops[inst.op].traits & KP_WRITES) != 0;
    return ref;
}

KpRef kp_label(KpBuilder *b, KpRef ref, uint16_t label)
{
    if (label && !kp_built(b, ref)->label)
        b->function->insts.items[ref].label = label;
    return ref;
}

KpRef kp_build_inferred(KpBuilder *b, KpInst inst)
{
    KpRef args[3] = {0};
    bool any_vector = false;
    for (uint32_t k = 0; k < inst.arg_count; k++)
        any_vector |= kp_is_vector(kp_type_of(b, inst.args[k]));
    for (uint32_t k = 0; k < inst.arg_count; k++) {
        bool chooses = k == 0 && kp_ops[inst.op].operands == KP_OPERANDS_CHOICE;
        args[k] = any_vector && !chooses ? kp_splat(b, inst.args[k]) : inst.args[k];
    }
    inst.args = args;
    inst.type = kp_type_of(b, args[inst.arg_count - 1]);
    if (kp_ops[inst.op].operands == KP_OPERANDS_COMPARE)
        inst.type = any_vector ? kp_vector_of(KP_BOOL) : KP_BOOL;
    return kp_build(b, inst);
}

KpRef kp_const(KpBuilder *b, KpType type, KpScalar value)
{
    value = kp_scalar_narrow(type, value);
    return kp_build(b, (KpInst){.op = KP_CONST, .type = type, .constant = value});
}

KpRef kp_int(KpBuilder *b, KpType type, int64_t value)
{
    return kp_is_float(type) ? kp_float(b, type, (double)value)
                             : kp_const(b, type, (KpScalar){.i = value});
}

KpRef kp_float(KpBuilder *b, KpType type, double value)
{
    return kp_const(b, type, (KpScalar){.f = value});
}

KpRef kp_bool(KpBuilder *b, bool value)
{
    return kp_int(b, KP_BOOL, value);
}

KpRef kp_undef(KpBuilder *b, KpType type)
{
    return kp_build(b, (KpInst){.op = KP_UNDEF, .type = type});
}

KpRef kp_op_int(KpBuilder *b, KpOp op, KpRef value, int64_t operand)
{
    return kp_op(b, op, value, kp_int(b, kp_type_of(b, value), operand));
}

static KpRef convert(KpBuilder *b, KpOp op, KpType scalar, KpRef value)
{
    KpType type = kp_element_of(scalar) | (kp_type_of(b, value) & KP_TYPE_VECTOR);
    return kp_build(b, (KpInst){.op = op, .type = type, KP_ARGS(value)});
}

KpRef kp_cast(KpBuilder *b, KpType scalar, KpRef value)
{
    return convert(b, KP_CAST, scalar, value);
}

KpRef kp_bitcast(KpBuilder *b, KpType scalar, KpRef value)
{
    return convert(b, KP_BITCAST, scalar, value);
}

KpRef kp_same_bits(KpBuilder *b, KpRef x, KpRef y)
{
    KpType type = kp_type_of(b, x);
    if (kp_is_float(type))
        type = kp_is_half(type) ? KP_U16 : kp_element_bytes(type) == 4 ? KP_U32 : KP_U64;
    return kp_op(b, KP_EQ, kp_bitcast(b, type, x), kp_bitcast(b, type, y));
}

KpRef kp_splat(KpBuilder *b, KpRef value)
{
    KpType type = kp_type_of(b, value);
    if (kp_is_vector(type))
        return value;
    return kp_build(b, (KpInst){.op = KP_SPLAT, .type = kp_vector_of(type), KP_ARGS(value)});
}

KpRef kp_coordinate(KpBuilder *b, KpCoordinate which)
{
    return kp_build(b, (KpInst){.op = KP_COORDINATE, .type = KP_U32, .immediate = which});
}

KpRef kp_extract(KpBuilder *b, KpRef value, KpRef lane)
{
    KpType type = kp_type_of(b, value);
    if (!kp_is_vector(type))
        return value;
    return kp_build(b,
                    (KpInst){.op = KP_EXTRACT, .type = kp_element_of(type), KP_ARGS(value, lane)});
}

KpRef kp_mask_bits(KpBuilder *b, KpRef mask)
{
    return kp_build(b, (KpInst){.op = KP_MASK_BITS, .type = KP_U64, KP_ARGS(mask)});
}

KpRef kp_any(KpBuilder *b, KpRef mask)
{
    const KpInst *inst = kp_built(b, mask);
    if (!kp_is_vector(inst->type) || inst->op == KP_CONST || inst->op == KP_SPLAT)
        return kp_extract(b, mask, kp_int(b, KP_I32, 0));
    return kp_build(b, (KpInst){.op = KP_ANY, .type = KP_BOOL, KP_ARGS(mask)});
}

KpRef kp_field(KpBuilder *b, KpOp op, KpRef array, unsigned axis)
{
    KpType type = op == KP_DATA      ? KP_POINTER
                  : op == KP_RELAXED ? KP_BOOL
                  : op == KP_LENGTH  ? KP_I32
                                     : KP_I64;
    return kp_build(b, (KpInst){.op = op, .type = type, .immediate = axis, KP_ARGS(array)});
}

KpRef kp_field_at(KpBuilder *b, KpRef array, unsigned index)
{
    unsigned rank = kp_rank_of(kp_type_of(b, array));
    if (index < KP_FIELD_SHAPE)
        return kp_field(b, index == KP_FIELD_DATA ? KP_DATA : KP_RELAXED, array, 0);
    unsigned axis = index - KP_FIELD_SHAPE;
    return kp_field(b, axis < rank ? KP_EXTENT : KP_STRIDE, array,
                    axis < rank ? axis : axis - rank);
}

KpRef kp_array(KpBuilder *b, KpType type, const KpRef *fields)
{
    return kp_build(
        b,
        (KpInst){.op = KP_ARRAY, .type = type, .args = fields, .arg_count = kp_field_count(type)});
}

KpRef kp_address_of(KpBuilder *b, KpRef pointer)
{
    return kp_build(b, (KpInst){.op = KP_ADDRESS, .type = KP_U64, KP_ARGS(pointer)});
}

KpRef kp_data_address(KpBuilder *b, KpRef array)
{
    return kp_address_of(b, kp_field(b, KP_DATA, array, 0));
}

KpRef kp_slot(KpBuilder *b, KpRef first)
{
    return kp_build(b, (KpInst){.op = KP_SLOT, .type = KP_POINTER, KP_ARGS(first)});
}
