/* How a built-in is lowered. The table of them is builtins.def. */
#ifndef KP_LANG_BUILTIN_H
#define KP_LANG_BUILTIN_H

#include "lang/lower.h"

typedef struct KpBuiltinCall {
    const KpBuiltin *builtin;
    const KpArguments *given;
    const char *name;         /* quoted, for messages */
    int detail;               /* from the table: a KpOp, KpOperator or KpAtomic, or a variation */
    const KpValue *arguments; /* one for each parameter that the signature names, then any more */
    uint32_t count;
    const KpValue *options; /* one for each after the `*`. One that was left out is UNBOUND */
} KpBuiltinCall;

typedef KpValue KpLowerBuiltin(KpLower *l, const KpBuiltinCall *call);

typedef struct KpBuiltinRow {
    KpBuiltin builtin; /* first, so that a pointer to it is one to the row */
    KpLowerBuiltin *lower;
    int detail;
} KpBuiltinRow;

static inline bool kp_is_builtin(KpValue value, KpLowerBuiltin *lower)
{
    return value.kind == KP_VALUE_BUILTIN && ((const KpBuiltinRow *)value.builtin)->lower == lower;
}

/* Lists the arguments and the signature. */
_Noreturn void kp_refuse_call(KpLower *l, const KpBuiltinCall *call);

/* Each lowering that the table names. The builtin_*.c files define them, by subject. */
#define BUILTIN(name, homes, lowering, ...) KpLowerBuiltin kp_builtin_##lowering;
#include "lang/builtins.def"

/* builtin_tensor.c. The least or greatest component. */
KpRef kp_extreme(KpLower *l, KpOp op, KpValue vector);
/* A scalar built-in whose first `tensor_count` arguments are tensors of one type is applied to each
 * component. With a `join`, the results are combined by that op. */
bool kp_is_lifted(const KpBuiltinCall *call);
KpValue kp_lift(KpLower *l, const KpBuiltinCall *call, uint32_t tensor_count, KpOp join,
                KpLowerBuiltin *lower);

#endif
