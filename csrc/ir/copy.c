/* Moving a finished function from one arena to another. */
#include "ir/ir.h"

#include <string.h>

static KpRefs copy_refs(KpArena *arena, KpRefs refs)
{
    return (KpRefs){kp_copy(arena, refs.items, refs.count * sizeof(KpRef)), refs.count, refs.count};
}

static KpRegion copy_region(KpArena *arena, KpRegion region)
{
    return (KpRegion){copy_refs(arena, region.params), copy_refs(arena, region.insts),
                      copy_refs(arena, region.yields), region.again};
}

const KpFunction *kp_copy_function(KpArena *arena, const KpFunction *function)
{
    KpFunction *copy = kp_copy(arena, function, sizeof(KpFunction));
    copy->name = kp_copy_text(arena, function->name, strlen(function->name));
    copy->body = copy_region(arena, function->body);
    copy->insts.capacity = copy->insts.count;
    copy->insts.items = kp_copy(arena, copy->insts.items, copy->insts.count * sizeof(KpInst));
    for (KpInst *inst = copy->insts.items; inst < copy->insts.items + copy->insts.count; inst++) {
        inst->args = kp_copy(arena, inst->args, inst->arg_count * sizeof(KpRef));
        if (kp_region_count(inst))
            inst->regions = kp_copy(arena, inst->regions, kp_region_count(inst) * sizeof(KpRegion));
        for (unsigned k = 0; k < kp_region_count(inst); k++)
            inst->regions[k] = copy_region(arena, inst->regions[k]);
    }
    return copy;
}
