/* Remarks about lanes; see base/remarks.h. */
#include "passes/lanes/lanes.h"

/* What a steady run does otherwise is said by its checks. */
void kp_remark_on(const KpLanes *l, KpRef ref, const char *topic, const char *kind, int64_t amount)
{
    if (!l->steady)
        kp_remark(l->pass->c->remarks, kp_inst(l->from, ref)->span, topic, kind, amount);
}

const char *kp_check_kind(const KpLanes *l, KpRef ok)
{
    if (kp_is_int(l->b, ok, true))
        return "proved";
    return kp_is_vector(kp_type_of(l->b, ok)) || l->pass->width == 1 ? "per_thread" : "per_vector";
}

void kp_remark_check(const KpLanes *l, KpRef ref, const char *kind)
{
    const KpCompile *c = l->pass->c;
    const KpInst *inst = kp_inst(l->from, ref);
    bool is_access = inst->op != KP_CHECK;
    if (is_access && !(inst->flags & KP_FLAG_CHECKED))
        return;
    int64_t fault = is_access ? KP_FAULT_INDEX : inst->immediate;
    if (kp_is_proven(l, ref))
        kp_remark(c->remarks, inst->span, "check", "hoisted", fault);
    else
        kp_remark_on(l, ref, "check", kind, fault);
}

static const char *topic_of(const KpInst *access)
{
    return access->op == KP_LOAD ? "load" : "store";
}

void kp_remark_transfer(const KpLanes *l, KpRef ref, const char *kind, const char *check)
{
    const KpInst *inst = kp_inst(l->from, ref);
    kp_remark_check(l, ref, check);
    if (inst->op == KP_LOAD && !l->use_counts[ref]) /* it is there only for its check */
        kp_remark_on(l, ref, "load", "unused", 0);
    else if (!l->pass->c->device)
        kp_remark_on(l, ref, topic_of(inst), l->pass->width > 1 ? kind : "scalar", 0);
}

void kp_remark_apart(const KpLanes *l, const KpParts *parts, bool is_spaced)
{
    const char *kind = is_spaced                          ? (parts->is_row ? "row" : "strided")
                       : l->was_uniform && !parts->is_row ? "uniform"
                       : parts->writes                    ? "scatter"
                       : parts->is_row                    ? "paired"
                                                          : "gather";
    for (uint32_t k = 0; k < parts->count; k++)
        kp_remark_transfer(l, parts->items[k].ref, kind, is_spaced ? "per_vector" : l->last_check);
}

void kp_remark_adjacent(const KpLanes *l, const KpParts *parts, KpAdjacent adjacent)
{
    const KpInst *inst = kp_inst(l->from, parts->items->ref);
    const char *kind = adjacent.is_own                ? "local"
                       : !adjacent.stride             ? "uniform"
                       : !kp_is_dense_access(l, inst) ? "any_stride"
                       : adjacent.is_piecewise        ? "piecewise"
                       : adjacent.stride < 0          ? "reversed"
                                                      : "contiguous";
    for (uint32_t k = 0; k < parts->count; k++)
        kp_remark_transfer(l, parts->items[k].ref, kind,
                           adjacent.is_own ? l->last_check : "per_vector");
}

void kp_remark_control(const KpLanes *l, KpRef ref, bool diverges, bool is_skippable)
{
    const KpInst *inst = kp_inst(l->from, ref);
    if (l->pass->width == 1 || inst->flags & (KP_FLAG_LIKELY | KP_FLAG_UNLIKELY))
        return; /* the latter is the compiler's own */
    const char *topic = inst->op == KP_LOOP ? "loop" : "branch";
    const char *kind = !diverges ? "uniform" : is_skippable ? "divergent" : "blended";
    if (l->steady && !diverges)
        kp_remark(l->pass->c->remarks, inst->span, topic, "steady", 0);
    kp_remark_on(l, ref, topic, kind, 0);
}

static const char *kind_in_warp(const KpLanes *l, const KpInst *access)
{
    unsigned axis;
    int stride;
    if (kp_lane_axis(l, access, &axis, &stride))
        return !stride ? "uniform" : kp_is_dense_access(l, access) ? "contiguous" : "any_stride";
    const KpInst *array = kp_inst(l->from, access->args[0]);
    if (kp_inst(l->from, array->args[KP_FIELD_DATA])->op == KP_STACK)
        return "local";
    for (unsigned k = 0; k <= kp_rank_of(array->type); k++)
        if (l->shapes[access->args[k]].kind == KP_VARYING)
            return access->op == KP_LOAD ? "gather" : "scatter";
    return "strided";
}

static void describe_in_warp(void *context, const KpFunction *function, KpRef ref)
{
    const KpLanes *l = context;
    const KpInst *inst = kp_inst(function, ref);
    if (!l->live[ref])
        return;
    if (inst->op == KP_STORE || (inst->op == KP_LOAD && l->use_counts[ref]))
        kp_remark_on(l, ref, topic_of(inst), kind_in_warp(l, inst), 0);
    if (inst->op == KP_IF || inst->op == KP_LOOP) {
        KpRef test = inst->op == KP_IF ? inst->args[0] : inst->regions->again;
        kp_remark_control(l, ref, l->shapes[test].kind != KP_UNIFORM, true);
    }
}

static void describe_function(KpLanesPass *pass, const KpFunction *function, const KpShape *shapes)
{
    KpLanes l = {.pass = pass, .from = function, .shapes = shapes};
    l.live = kp_find_live(pass->c->arena, function);
    l.use_counts = kp_count_uses(pass->c->arena, function, l.live);
    kp_walk(function, &function->body, describe_in_warp, &l);
}

void kp_remark_warps(KpCompile *c)
{
    KpLanesPass pass = {.c = c, .width = KP_WARP_SIZE};
    describe_function(&pass, kp_kernel(c), kp_kernel_shapes(&pass, NULL));
    for (uint32_t k = 0; k < pass.versions.count; k++)
        describe_function(&pass, pass.versions.items[k]->from, pass.versions.items[k]->shapes);
}
