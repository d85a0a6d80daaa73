/* arrays.c: take arrays apart, and read the kernel's parameters from the launch's block.
 * In:    scalar IR with its checks.
 * Out:   the kernel has no parameters, and the array of every access is an ARRAY of scalars. What
 *        the variant promises of the arguments is constant. No LOCAL or PART. */
#include "passes/address.h"
#include "passes/pass.h"

typedef struct Splitter {
    const KpCompile *c;
    uint32_t *other_uses; /* by value: how many of its uses are not as the array of an access */
} Splitter;

static KpRef split_select(KpBuilder *b, const KpInst *inst)
{
    KpRef fields[KP_MAX_FIELDS];
    for (unsigned k = 0; k < kp_field_count(inst->type); k++) {
        KpRef first = kp_field_at(b, inst->args[1], k), second = kp_field_at(b, inst->args[2], k);
        fields[k] = kp_op(b, KP_SELECT, inst->args[0], first, second);
    }
    return kp_array(b, inst->type, fields);
}

static KpRef split_local(KpBuilder *b, const KpInst *inst, bool is_interleaved)
{
    unsigned rank = inst->arg_count;
    KpRef fields[KP_MAX_FIELDS] = {[KP_FIELD_RELAXED] = kp_bool(b, true)};
    int64_t bytes = kp_element_bytes(inst->type);
    for (unsigned axis = rank; axis-- > 0;) {
        fields[KP_FIELD_SHAPE + axis] = inst->args[axis];
        fields[KP_FIELD_SHAPE + rank + axis] = kp_int(b, KP_I64, bytes);
        bytes *= kp_built(b, inst->args[axis])->constant.i;
    }
    fields[KP_FIELD_DATA] = kp_build(b, (KpInst){.op = KP_STACK,
                                                 .type = KP_POINTER,
                                                 .flags = is_interleaved ? KP_FLAG_INTERLEAVED : 0,
                                                 .immediate = (uint32_t)(bytes + !bytes)});
    return kp_array(b, inst->type, fields);
}

/* A compound parameter has been replaced by its offset in the block. */
static KpRef read_part(KpBuilder *b, const KpInst *inst, KpType whole)
{
    int64_t offset = kp_built(b, inst->args[0])->constant.i + inst->offset;
    int64_t bytes = kp_element_bytes(inst->type),
            count = (kp_element_bytes(whole) - inst->offset) / bytes;
    /* A PART is pure, so it may run where its index has not been checked. */
    KpRef index = kp_cast(b, KP_U32, inst->arg_count > 1 ? inst->args[1] : kp_int(b, KP_I32, 0));
    index = kp_cast(b, KP_I32, kp_op_int(b, KP_MIN, index, count - 1));
    KpScalar known;
    if (kp_constant_of(b, index, &known))
        return kp_argument(b, inst->type, (size_t)(offset + known.i * bytes), 0);
    KpRef block = kp_build(b, (KpInst){.op = KP_ARGUMENTS, .type = KP_POINTER});
    KpRef fields[] = {kp_bytes_on(b, block, offset), kp_bool(b, false), kp_int(b, KP_I64, count),
                      kp_int(b, KP_I64, bytes)};
    KpRef scalars = kp_array(b, kp_array_of(inst->type, 1), fields);
    return kp_build(b, (KpInst){.op = KP_LOAD, .type = inst->type, KP_ARGS(scalars, index)});
}

static bool rewrite(KpRewriter *r, KpRef ref, const KpInst *old)
{
    const Splitter *s = r->context;
    if (old->op != KP_LOCAL && old->op != KP_PART &&
        (old->op != KP_SELECT || !kp_rank_of(old->type)))
        return false;
    KpInst inst = kp_mapped_inst(r, old);
    if (inst.op == KP_LOCAL)
        r->map[ref] = split_local(r->b, &inst, s->c->plan.width > 1 && !s->other_uses[ref]);
    else if (inst.op == KP_PART)
        r->map[ref] = read_part(r->b, &inst, kp_inst(r->from, old->args[0])->type);
    else
        r->map[ref] = split_select(r->b, &inst);
    return true;
}

static void prepare(KpRewriter *r)
{
    Splitter *s = r->context;
    s->other_uses = kp_count_uses(r->b->arena, r->from, r->live);
    for (KpRef ref = 1; ref < r->from->insts.count; ref++)
        if (r->live[ref] && kp_is_access(kp_inst(r->from, ref)->op))
            s->other_uses[kp_inst(r->from, ref)->args[0]]--;
    r->splits_arrays = true;
    r->b->merges_stores = true;
}

KpRef kp_argument(KpBuilder *b, KpType type, size_t offset, uint16_t flags)
{
    KpType stored = type == KP_BOOL ? KP_U8 : type;
    KpInst inst = {
        .op = KP_ARGUMENT, .type = stored, .flags = flags, .immediate = (uint32_t)offset};
    return kp_cast(b, type, kp_build(b, inst));
}

static void read_array(KpBuilder *b, KpType type, size_t offset, bool is_dense, KpSharing sharing,
                       KpRef *fields)
{
    unsigned rank = kp_rank_of(type);
    bool is_relaxed = is_dense && (sharing == KP_SHARING_OWN || sharing == KP_SHARING_REGISTER);
    fields[KP_FIELD_DATA] = kp_argument(b, KP_POINTER, offset + offsetof(KpArrayArgument, data), 0);
    fields[KP_FIELD_RELAXED] =
        is_relaxed ? kp_bool(b, true)
                   : kp_argument(b, KP_BOOL, offset + offsetof(KpArrayArgument, relaxed), 0);
    for (unsigned axis = 0; axis < rank; axis++) {
        size_t item = offset + axis * sizeof(int64_t);
        KpRef extent = kp_argument(b, is_dense ? KP_I32 : KP_I64,
                                   item + offsetof(KpArrayArgument, shape), KP_FLAG_NONNEGATIVE);
        fields[KP_FIELD_SHAPE + axis] = kp_cast(b, KP_I64, extent);
        fields[KP_FIELD_SHAPE + rank + axis] =
            is_dense && axis == rank - 1
                ? kp_int(b, KP_I64, kp_element_bytes(type))
                : kp_argument(b, KP_I64, item + offsetof(KpArrayArgument, strides), 0);
    }
}

void kp_pass_arrays(KpCompile *c)
{
    const KpFunction *kernel = kp_kernel(c);
    KpBuilder b;
    kp_builder_start(&b, c->arena, c->program, kernel->name);
    KpRef *parts = KP_NEW(c->arena, KpRef, (size_t)kernel->body.params.count * KP_MAX_FIELDS),
          *part = parts;
    size_t offset = sizeof(KpGrid);
    for (uint32_t k = 0; k < kernel->body.params.count; k++) {
        KpType type = kp_inst(kernel, kernel->body.params.items[k])->type;
        if (kp_rank_of(type))
            read_array(&b, type, offset, kp_is_dense_variant(c->variant), c->plan.uses[k].sharing,
                       part);
        else if (kp_is_compound(type))
            *part = kp_int(&b, KP_I64, (int64_t)offset);
        else
            *part = kp_argument(&b, type, offset, 0);
        part += kp_rank_of(type) ? kp_field_count(type) : 1;
        offset += kp_argument_bytes(type);
    }

    c->argument_bytes = offset;
    c->functions.count--;
    Splitter splitter = {.c = c};
    kp_rewrite_all(c, rewrite, prepare, &splitter);
    KpRewriter r = kp_rewriter(&b, kernel, &c->functions, rewrite, &splitter);
    prepare(&r);
    kp_rewrite_body(&r, parts);
    KP_PUSH(c->arena, c->functions, kp_builder_finish(&b, NULL, 0));
}
