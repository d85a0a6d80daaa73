/* The table of built-ins. */
#include "lang/builtin.h"

enum {
    OURS = KP_HOME_KERNPKG,
    PYTHON = KP_HOME_PYTHON,
    MATH = KP_HOME_MATH,
    HOST = KP_HOME_HOST,
    TYPES = KP_HOME_TYPES,
    PRIVATE = KP_HOME_PRIVATE,
};

static const KpBuiltinRow rows[] = {
#define BUILTIN(name, homes, lowering, detail, signature, doc) \
    {{#name, signature, doc, homes}, kp_builtin_##lowering, detail},
#include "lang/builtins.def"
};

const KpBuiltin *kp_builtin_at(size_t index)
{
    return index < KP_COUNT(rows) ? &rows[index].builtin : NULL;
}
