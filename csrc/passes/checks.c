/* checks.c: make every run-time error explicit.
 * In:    scalar IR.
 * Out:   no ENSURE, LENGTH, VIEW, SLICE or INSIDE. An access says whether it is checked, whether
 *        its array is strided and which indices may be negative; the lanes pass spells that test,
 *        because it also tells when lanes are adjacent. */
#include "passes/address.h"
#include "passes/density.h"

#include <math.h>

typedef struct Checker {
    const KpCompile *c;
    KpDensity density;
} Checker;

static void verify_finite(KpBuilder *b, KpRef value, KpFault fault)
{
    KpType type = kp_type_of(b, value);
    if (!kp_is_float(type))
        return;
    KpRef is_finite = kp_op(b, KP_LT, kp_op(b, KP_ABS, value), kp_float(b, type, INFINITY));
    kp_build(b, (KpInst){.op = KP_CHECK, .immediate = fault, KP_ARGS(is_finite, value)});
}

static KpRef check_access(KpBuilder *b, const KpCompile *c, KpInst inst, bool is_dense,
                          bool verifies)
{
    KpAccess access = kp_describe_access(b, &inst, is_dense);
    KpBounds bounds = c->options->bounds;
    inst.flags = access.flags | (bounds == KP_BOUNDS_RAISE ? KP_FLAG_CHECKED : 0);
    if (!is_dense && kp_is_dense_variant(c->variant))
        inst.flags |= KP_FLAG_STRIDED;
    if (bounds != KP_BOUNDS_RAISE) /* else the lanes decide */
        kp_remark(c->remarks, b->span, "check", bounds == KP_BOUNDS_WARN ? "skips" : "off",
                  KP_FAULT_INDEX);
    KpBranch fits = {0};
    if (bounds == KP_BOUNDS_WARN)
        fits = kp_if_open(b, kp_access_fits(b, &access), KP_FLAG_LIKELY);
    if (verifies && inst.op != KP_LOAD)
        verify_finite(b, inst.args[inst.arg_count - 1],
                      c->program && c->program->is_adjoint ? KP_FAULT_NOT_FINITE_GRADIENT
                                                           : KP_FAULT_NOT_FINITE_WRITE);
    KpRef value = kp_build(b, inst);
    bool exchanges = inst.op == KP_ATOMIC && inst.immediate == KP_ATOMIC_EXCHANGE;
    if (verifies && (inst.op == KP_LOAD || exchanges))
        verify_finite(b, value, KP_FAULT_NOT_FINITE_READ);
    if (bounds != KP_BOUNDS_WARN)
        return value;
    kp_if_else(b, &fits);
    kp_build(b, kp_index_fault(b, &access, KP_WARN, KP_FAULT_INDEX_SKIPPED, 0));
    return inst.type == KP_VOID ? kp_if_end(b, &fits, 0, 0)
                                : kp_if_end(b, &fits, value, kp_int(b, inst.type, 0));
}

/* Checks the index of a VIEW or INSIDE, and returns `extent` as the first of its result. */
static KpRef checked_extent(KpBuilder *b, const KpCompile *c, const KpAccess *access, KpRef extent)
{
    KpRef fits = kp_access_fits(b, access);
    if (c->options->bounds == KP_BOUNDS_RAISE)
        kp_build(b, kp_index_fault(b, access, KP_CHECK, KP_FAULT_INDEX, fits));
    if (c->options->bounds != KP_BOUNDS_WARN)
        return extent;
    /* An empty view, so that every access through it is skipped. */
    KpBranch outside = kp_if_open(b, kp_op(b, KP_NOT, fits), KP_FLAG_UNLIKELY);
    kp_build(b, kp_index_fault(b, access, KP_WARN, KP_FAULT_INDEX_SKIPPED, 0));
    return kp_if_end(b, &outside, kp_int(b, KP_I64, 0), extent);
}

static KpRef check_view(KpBuilder *b, const KpCompile *c, const KpInst *inst, bool is_dense)
{
    KpAccess access = kp_describe_access(b, inst, is_dense);
    unsigned rank = kp_rank_of(inst->type);
    KpRef fields[KP_MAX_FIELDS] = {kp_bytes_on(b, kp_address(b, &access).base, inst->offset),
                                   kp_field(b, KP_RELAXED, inst->args[0], 0)};
    KpRef *shape = fields + KP_FIELD_SHAPE, *strides = shape + rank;
    if (inst->op == KP_INSIDE) {
        shape[0] = inst->args[2];
        strides[0] = kp_int(b, KP_I64, kp_element_bytes(inst->type));
    }
    for (unsigned axis = 0; inst->op == KP_VIEW && axis < rank; axis++) {
        shape[axis] = access.shape[axis + (axis >= inst->immediate)];
        strides[axis] = access.strides[axis + (axis >= inst->immediate)];
    }
    shape[0] = checked_extent(b, c, &access, shape[0]);
    return kp_array(b, inst->type, fields);
}

static KpRef build_slice(KpBuilder *b, const KpInst *inst)
{
    KpRef fields[KP_MAX_FIELDS] = {0};
    for (unsigned k = 0; k < kp_field_count(inst->type); k++)
        fields[k] = kp_field_at(b, inst->args[0], k);
    KpRef *extent = &fields[KP_FIELD_SHAPE + inst->immediate],
          *stride = extent + kp_rank_of(inst->type);
    fields[KP_FIELD_DATA] =
        kp_offset(b, fields[KP_FIELD_DATA], kp_op(b, KP_MUL, inst->args[1], *stride), 1);
    /* A slice of a view that was skipped is empty too. */
    *extent = kp_op(b, KP_MIN, inst->args[2], *extent);
    *stride = kp_op(b, KP_MUL, *stride, inst->args[3]);
    return kp_array(b, inst->type, fields);
}

static KpRef check_length(KpBuilder *b, const KpInst *inst, bool is_dense)
{
    KpRef extent = kp_field(b, KP_EXTENT, inst->args[0], inst->immediate);
    if (!is_dense)
        kp_build(b, (KpInst){.op = KP_CHECK,
                             .immediate = KP_FAULT_EXTENT_OVERFLOW,
                             KP_ARGS(kp_op_int(b, KP_LE, extent, INT32_MAX), extent)});
    return kp_cast(b, KP_I32, extent);
}

static void check_value(KpBuilder *b, const KpInst *ensure)
{
    KpRef *args = kp_copy(b->arena, ensure->args + 1, (ensure->arg_count - 1) * sizeof(KpRef));
    args[0] = ensure->args[0];
    kp_build(b, (KpInst){.op = KP_CHECK,
                         .immediate = ensure->immediate,
                         .args = args,
                         .arg_count = ensure->arg_count - 1});
}

/* As any other variable, a local array may hold what is not finite. So may a structure's own. */
static bool is_private(const KpFunction *function, KpRef array)
{
    const KpInst *inst = kp_inst(function, array);
    while (inst->op == KP_VIEW || inst->op == KP_SLICE || inst->op == KP_INSIDE)
        inst = kp_inst(function, inst->args[0]);
    return inst->op == KP_LOCAL || (inst->op == KP_ARRAY && inst->flags & KP_FLAG_DENSE);
}

static bool rewrite(KpRewriter *r, KpRef ref, const KpInst *old)
{
    const Checker *checker = r->context;
    bool is_view = old->op == KP_VIEW || old->op == KP_INSIDE;
    if (!kp_is_access(old->op) && !is_view && old->op != KP_SLICE && old->op != KP_LENGTH &&
        old->op != KP_ENSURE)
        return false;
    KpInst inst = kp_mapped_inst(r, old);
    if (inst.op == KP_ENSURE) {
        check_value(r->b, &inst);
        r->map[ref] = inst.args[1];
        return true;
    }
    bool is_dense = kp_is_dense(&checker->density, r->from, old->args[0]);
    if (inst.op == KP_LENGTH)
        r->map[ref] = check_length(r->b, &inst, is_dense);
    else if (inst.op == KP_SLICE)
        r->map[ref] = build_slice(r->b, &inst);
    else if (is_view)
        r->map[ref] = check_view(r->b, checker->c, &inst, is_dense);
    else
        r->map[ref] =
            check_access(r->b, checker->c, inst, is_dense,
                         checker->c->options->verify_fp && !is_private(r->from, old->args[0]));
    return true;
}

void kp_pass_checks(KpCompile *c)
{
    kp_rewrite_all(c, rewrite, NULL, &(Checker){c, kp_find_density(c)});
}
