#include "ir/addresses.h"

#include "ir/compound.h"
#include "ir/ir.h"

/* Whether the bytes at `offset` of an element are the address of an array, or of its gradient. */
static bool begins_array(KpType type, int64_t offset)
{
    if (kp_rank_of(type))
        return offset == offsetof(KpStoredArray, data) ||
               offset == offsetof(KpStoredArray, gradient);
    const KpCompound *compound = kp_kind_of(type) == KP_KIND_STRUCT ? kp_compound(type) : NULL;
    for (uint32_t k = compound ? compound->count : 0; k-- > 0;)
        if (compound->members[k].offset <= offset)
            return begins_array(compound->members[k].type, offset - compound->members[k].offset);
    return false;
}

static bool is_held_array(const KpFunction *function, const KpInst *address)
{
    return address->op == KP_CONST ||
           ((address->op == KP_LOAD || address->op == KP_BUCKET) &&
            begins_array(kp_element_of(kp_inst(function, address->args[0])->type),
                         address->offset));
}

/* Whether it was read from a table whose own address is the result of `op`. */
static bool is_listed(const KpFunction *function, const KpInst *address, KpOp op)
{
    const KpInst *array = address->op == KP_LOAD ? kp_inst(function, address->args[0]) : address;
    if (array->op != KP_ARRAY || kp_element_of(array->type) != KP_U64)
        return false;
    const KpInst *pointer = kp_inst(function, array->args[KP_FIELD_DATA]);
    return pointer->op == KP_FOREIGN && kp_inst(function, pointer->args[0])->op == op;
}

KpAddressUse kp_find_address_use(const KpProgram *program)
{
    KpAddressUse use = {!program->functions.count, .follows = !program->functions.count};
    for (uint32_t k = 0; k < program->functions.count; k++) {
        const KpFunction *function = program->functions.items[k];
        for (KpRef ref = 1; function && ref < function->insts.count; ref++) {
            const KpInst *inst = kp_inst(function, ref);
            use.takes |= inst->op == KP_ADDRESS || inst->op == KP_STRIDE;
            const KpInst *address =
                inst->op == KP_FOREIGN ? kp_inst(function, inst->args[0]) : NULL;
            if (!address || is_held_array(function, address) || address->op == KP_DIRECTORY ||
                is_listed(function, address, KP_DIRECTORY))
                continue;
            /* The rows of another library's jagged array are listed in its buckets. */
            *(is_listed(function, address, KP_BUCKET) ? &use.follows_listed : &use.follows) = true;
        }
    }
    return use;
}
