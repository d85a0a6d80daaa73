/* checks.c: make every run-time error explicit.
 * In:    scalar IR.
 * Out:   no ENSURE, LENGTH or VIEW. An access says whether it is checked and which indices may be
 *        negative; the lanes pass spells that test, because it also tells when lanes are adjacent.
 */
#include "passes/address.h"
#include "passes/pass.h"

#include <math.h>

static void verify_finite(KpBuilder *b, const KpCompile *c, KpRef value, KpFault fault)
{
    KpType type = kp_type_of(b, value);
    if (!c->options->verify_fp || !kp_is_float(type))
        return;
    KpRef is_finite = kp_op(b, KP_LT, kp_op(b, KP_ABS, value), kp_float(b, type, INFINITY));
    kp_build(b, (KpInst){.op = KP_CHECK, .immediate = fault, KP_ARGS(is_finite, value)});
}

static KpRef check_access(KpBuilder *b, const KpCompile *c, KpInst inst)
{
    KpAccess access = kp_describe_access(b, &inst, c->variant == KP_VARIANT_DENSE);
    KpBounds bounds = c->options->bounds;
    inst.flags = access.flags | (bounds == KP_BOUNDS_RAISE ? KP_FLAG_CHECKED : 0);
    KpBranch fits = {0};
    if (bounds == KP_BOUNDS_WARN)
        fits = kp_if_open(b, kp_access_fits(b, &access), KP_FLAG_LIKELY);
    if (inst.op != KP_LOAD)
        verify_finite(b, c, inst.args[inst.arg_count - 1], KP_FAULT_NOT_FINITE_WRITE);
    KpRef value = kp_build(b, inst);
    if (inst.op == KP_LOAD)
        verify_finite(b, c, value, KP_FAULT_NOT_FINITE_READ);
    if (bounds != KP_BOUNDS_WARN)
        return value;
    kp_if_else(b, &fits);
    kp_build(b, kp_index_fault(b, &access, KP_WARN, KP_FAULT_INDEX_SKIPPED, 0));
    return inst.type == KP_VOID ? kp_if_end(b, &fits, 0, 0)
                                : kp_if_end(b, &fits, value, kp_int(b, inst.type, 0));
}

static KpRef check_view(KpBuilder *b, const KpCompile *c, const KpInst *inst)
{
    KpAccess access = kp_describe_access(b, inst, c->variant == KP_VARIANT_DENSE);
    KpRef fits = kp_access_fits(b, &access);
    unsigned rank = access.rank - 1;
    KpRef fields[KP_MAX_FIELDS] = {kp_address(b, &access).base, kp_bool(b, false)};
    for (unsigned axis = 0; axis < rank; axis++) {
        fields[KP_FIELD_SHAPE + axis] = access.shape[axis + 1];
        fields[KP_FIELD_SHAPE + rank + axis] = access.strides[axis + 1];
    }
    if (c->options->bounds == KP_BOUNDS_RAISE) {
        kp_build(b, kp_index_fault(b, &access, KP_CHECK, KP_FAULT_INDEX, fits));
    } else if (c->options->bounds == KP_BOUNDS_WARN) {
        /* An empty view, so that every access through it is skipped. */
        KpBranch outside = kp_if_open(b, kp_op(b, KP_NOT, fits), KP_FLAG_UNLIKELY);
        kp_build(b, kp_index_fault(b, &access, KP_WARN, KP_FAULT_INDEX_SKIPPED, 0));
        fields[KP_FIELD_SHAPE] = kp_if_end(b, &outside, kp_int(b, KP_I64, 0), access.shape[1]);
    }
    return kp_array(b, inst->type, fields);
}

static KpRef check_length(KpBuilder *b, const KpCompile *c, const KpInst *inst)
{
    KpRef extent = kp_field(b, KP_EXTENT, inst->args[0], inst->immediate);
    if (c->variant != KP_VARIANT_DENSE)
        kp_build(b, (KpInst){.op = KP_CHECK,
                             .immediate = KP_FAULT_EXTENT_OVERFLOW,
                             KP_ARGS(kp_op_int(b, KP_LE, extent, INT32_MAX), extent)});
    return kp_cast(b, KP_I32, extent);
}

static bool rewrite(KpRewriter *r, KpRef ref, const KpInst *old)
{
    if (!kp_is_access(old->op) && old->op != KP_VIEW && old->op != KP_LENGTH &&
        old->op != KP_ENSURE)
        return false;
    KpInst inst = kp_mapped_inst(r, old);
    if (inst.op == KP_ENSURE) {
        kp_build(r->b,
                 (KpInst){.op = KP_CHECK, .immediate = inst.immediate, KP_ARGS(inst.args[0])});
        r->map[ref] = inst.args[1];
    } else if (inst.op == KP_LENGTH) {
        r->map[ref] = check_length(r->b, r->context, &inst);
    } else if (inst.op == KP_VIEW) {
        r->map[ref] = check_view(r->b, r->context, &inst);
    } else {
        r->map[ref] = check_access(r->b, r->context, inst);
    }
    return true;
}

void kp_pass_checks(KpCompile *c)
{
    kp_rewrite_all(c, rewrite, NULL, c);
}
