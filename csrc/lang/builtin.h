/* How a built-in is lowered. The table of them is builtins.def. */
#ifndef KP_LANG_BUILTIN_H
#define KP_LANG_BUILTIN_H

#include "lang/lower.h"

typedef struct KpBuiltinCall {
    const char *name;         /* quoted, for messages */
    int detail;               /* from the table: a KpOp, KpOperator or KpAtomic, or a variation */
    const KpValue *arguments; /* one for each parameter that the signature names, then any more */
    uint32_t count;
} KpBuiltinCall;

typedef KpValue KpLowerBuiltin(KpLower *l, const KpBuiltinCall *call);

typedef struct KpBuiltinRow {
    KpBuiltin builtin; /* first, so that a pointer to it is one to the row */
    KpLowerBuiltin *lower;
    int detail;
} KpBuiltinRow;

/* builtin_math.c */
KpLowerBuiltin kp_builtin_float_op, kp_builtin_number_op, kp_builtin_to_int, kp_builtin_clamp,
    kp_builtin_sign, kp_builtin_step, kp_builtin_nonzero, kp_builtin_frac, kp_builtin_arc,
    kp_builtin_angle, kp_builtin_is_nan, kp_builtin_is_finite, kp_builtin_lerp,
    kp_builtin_smoothstep, kp_builtin_erf_inverse;
/* builtin_print.c */
KpLowerBuiltin kp_builtin_print, kp_builtin_printf;

#endif
