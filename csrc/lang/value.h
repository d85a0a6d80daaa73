/* What an expression can be while it is lowered. Only a RUNTIME value exists in the IR. */
#ifndef KP_LANG_VALUE_H
#define KP_LANG_VALUE_H

#include "ir/type.h"

typedef enum KpValueKind {
    KP_VALUE_UNBOUND, /* a variable before its first assignment; a name that the host lacks */
    KP_VALUE_NONE,
    /* A Python number, whose type is still open. `type` says how `scalar` is held: KP_F64, KP_I64,
     * or KP_U64 above INT64_MAX. */
    KP_VALUE_LITERAL,
    KP_VALUE_CONSTANT, /* `scalar`, of `type`: True, float32(1). Only to and from the host */
    KP_VALUE_STRING,   /* `text`, in UTF-8 */
    KP_VALUE_TUPLE,    /* `count` `items` */
    KP_VALUE_TYPE,     /* `type`, a scalar or an array */
    KP_VALUE_BUILTIN,  /* `builtin` */
    KP_VALUE_FUNCTION, /* `definition` */
    KP_VALUE_OBJECT,   /* any other object; `text` describes it, as in "a list" */
    /* The host never sees the rest. */
    KP_VALUE_RUNTIME,  /* `ref`, of `type` */
    KP_VALUE_RANGE,    /* `items`: start, stop, step; if reversed, also first + last */
    KP_VALUE_CONFLICT, /* a variable to which branches gave different compile-time values */
} KpValueKind;

typedef struct KpValue {
    KpValueKind kind;
    KpType type;
    uint32_t count;
    bool is_quotient; /* a RUNTIME integer that `/` gave, for messages */
    union {
        KpScalar scalar;
        uint32_t ref;
        const char *text;
        const struct KpValue *items;
        const struct KpBuiltin *builtin;
        const struct KpDefinition *definition;
    };
    void *handle; /* the host's object, when the value is one; always set on an OBJECT */
} KpValue;

#endif
