/* footprint.c: list the elements of one array that a launch would write, without writing any. So a
 * tape can save just those.
 * Holds: nothing that is computed here depends on memory that the launch writes. A branch that does
 *        is taken both ways; an index or a loop that does leaves no footprint. */
#include "autodiff/autodiff.h"

typedef struct Lister {
    const KpStudy *s;
    const KpFamily *family;
    bool *is_unknown;  /* by value: it depends on what the launch writes */
    bool *holds_write; /* by if or loop */
    KpRef addresses, count;
    KpRef latest; /* the address listed last, which the element's other scalars share */
} Lister;

static bool find_unknown(Lister *l, KpRef ref, const KpInst *inst)
{
    const KpStudy *s = l->s;
    bool *unknown = l->is_unknown, was_changed = false;
    bool depends = kp_is_access(inst->op) && (kp_family(s, inst->args[0])->memory->first_writer ||
                                              kp_family(s, inst->args[0])->is_foreign);
    for (uint32_t k = 0; inst->op != KP_LOOP && k < inst->arg_count; k++)
        depends |= unknown[inst->args[k]];
    depends |=
        inst->op == KP_LOOP && (unknown[inst->regions->again] || !(inst->flags & KP_FLAG_FINITE));
    was_changed |= depends && !unknown[ref];
    unknown[ref] |= depends;
    for (uint32_t k = 0; k < inst->result_count; k++) {
        bool yielded = depends;
        for (unsigned arm = 0; arm < kp_region_count(inst); arm++)
            yielded |= unknown[inst->regions[arm].yields.items[k]];
        was_changed |= yielded && !unknown[kp_result(ref, k)];
        unknown[kp_result(ref, k)] |= yielded;
        if (inst->op == KP_LOOP && (yielded || unknown[inst->args[k]])) {
            was_changed |= !unknown[inst->regions->params.items[k]];
            unknown[inst->regions->params.items[k]] = true;
        }
    }
    return was_changed;
}

static bool is_listed(const Lister *l, const KpInst *inst)
{
    return kp_is_access(inst->op) && inst->op != KP_LOAD &&
           kp_family(l->s, inst->args[0]) == l->family;
}

/* What names the whole element: the access itself, or the INSIDE that it goes through. */
static const KpInst *element_of(const Lister *l, const KpInst *access)
{
    const KpInst *array = kp_inst(l->s->function, access->args[0]);
    return array->op == KP_INSIDE ? array : access;
}

static bool can_list(Lister *l, KpRef ref, KpRef parameter)
{
    const KpFunction *function = l->s->function;
    const KpInst *element = element_of(l, kp_inst(function, ref));
    for (unsigned k = 0; k <= kp_rank_of(kp_inst(function, element->args[0])->type); k++)
        if (l->is_unknown[element->args[k]])
            return false;
    KpRef array = element->args[0];
    while (kp_inst(function, array)->op == KP_VIEW || kp_inst(function, array)->op == KP_SLICE)
        array = kp_inst(function, array)->args[0];
    for (KpRef around = l->s->parent[ref]; around; around = l->s->parent[around]) {
        if (kp_inst(function, around)->op == KP_LOOP && l->is_unknown[around])
            return false;
        l->holds_write[around] = true;
    }
    return array == parameter;
}

static void list_element(KpRewriter *r, const KpInst *element)
{
    Lister *l = r->context;
    KpBuilder *b = r->b;
    KpRef array = kp_mapped(r, element->args[0]), fits = kp_bool(b, true);
    KpRef address = kp_data_address(b, array);
    for (unsigned axis = 0; axis < kp_rank_of(kp_type_of(b, array)); axis++) {
        KpRef index = kp_cast(b, KP_I64, kp_mapped(r, element->args[1 + axis]));
        KpRef extent = kp_field(b, KP_EXTENT, array, axis);
        index = kp_op(b, KP_SELECT, kp_op_int(b, KP_LT, index, 0), kp_op(b, KP_ADD, index, extent),
                      index);
        fits = kp_op(b, KP_AND, fits,
                     kp_op(b, KP_LT, kp_cast(b, KP_U64, index), kp_cast(b, KP_U64, extent)));
        index = kp_op(b, KP_MUL, index, kp_field(b, KP_STRIDE, array, axis));
        address = kp_op(b, KP_ADD, address, kp_cast(b, KP_U64, index));
    }
    if (address == l->latest)
        return;
    KpBranch exists = kp_if_open(b, fits, 0);
    kp_array_store_if_room(b, l->addresses, kp_array_count(b, l->count), address);
    kp_if_end(b, &exists, 0, 0);
    l->latest = address;
}

static bool rewrite(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    Lister *l = r->context;
    if (is_listed(l, inst))
        list_element(r, element_of(l, inst));
    bool is_dropped =
        l->is_unknown[ref] || kp_ops[inst->op].traits & KP_WRITES || inst->op == KP_CHECK;
    if (kp_region_count(inst) && !is_dropped) {
        l->latest = 0;
        kp_copy_inst(r, ref);
        l->latest = 0;
        return true;
    }
    if (!is_dropped)
        return false;
    for (unsigned arm = 0; l->holds_write[ref] && arm < 2; arm++)
        kp_rewrite_region(r, &inst->regions[arm]);
    for (uint32_t k = 0; k <= inst->result_count; k++)
        if (kp_inst(r->from, ref + k)->type)
            r->map[ref + k] = kp_undef(r->b, kp_inst(r->from, ref + k)->type);
    return true;
}

/* A branch or a loop that stays may not carry what is unknown into anything known, so the undefined
 * values that stand for those are never looked at. */
const KpFunction *kp_build_footprint(const KpStudy *s, KpRef parameter)
{
    KpArena *arena = s->d->arena;
    size_t count = s->function->insts.count;
    Lister l = {
        s, kp_family(s, parameter), KP_NEW(arena, bool, count), KP_NEW(arena, bool, count), 0, 0,
        0};
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        for (uint32_t at = 1; at < s->order.count; at++)
            has_changed |=
                find_unknown(&l, s->order.items[at], kp_inst(s->function, s->order.items[at]));
    }
    for (uint32_t at = 1; at < s->order.count; at++) {
        const KpInst *inst = kp_inst(s->function, s->order.items[at]);
        bool is_foreign_write = kp_is_access(inst->op) && inst->op != KP_LOAD &&
                                kp_family(s, inst->args[0])->is_foreign;
        if (is_foreign_write ||
            (is_listed(&l, inst) && !can_list(&l, s->order.items[at], parameter)))
            return NULL;
    }
    KpFunction *from = kp_editable(arena, s->function);
    for (KpInst *inst = from->insts.items; inst < from->insts.items + count; inst++)
        inst->flags |= inst->op == KP_LOAD ? KP_FLAG_REPEATED : 0;
    KpBuilder b;
    kp_builder_start(&b, arena, s->d->program, from->name);
    for (uint32_t k = 0; k < from->body.params.count; k++)
        kp_param(&b, kp_inst(from, from->body.params.items[k])->type);
    l.addresses = kp_param(&b, kp_array_of(KP_U64, 1));
    l.count = kp_param(&b, kp_array_of(KP_I64, 1));
    KpRewriter r = kp_rewriter(&b, from, s->d->functions, rewrite, &l);
    kp_rewrite_body(&r, b.root->region.params.items);
    return kp_builder_finish(&b, NULL, 0);
}
