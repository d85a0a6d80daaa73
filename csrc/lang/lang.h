/* The front end, as its host sees it: syntax trees in, scalar IR out. */
#ifndef KP_LANG_LANG_H
#define KP_LANG_LANG_H

#include "base/arena.h"
#include "base/options.h"
#include "ir/program.h"
#include "lang/syntax.h"

/* How lowering asks about Python. Values, and all that they point to, stay valid until lowering
 * returns. A callback that returns false has filled `error`, whose position lowering then sets; it
 * never unwinds. Asked the same twice, in any lowering of one kernel, it gives the same answer. */
typedef struct KpHost KpHost;
struct KpHost {
    /* A closure variable, global or Python built-in, as `scope` sees it, or else one of kernpkg's
     * own types and functions, which need no prefix; UNBOUND if none. */
    bool (*lookup)(KpHost *host, const KpDefinition *scope, const char *name, KpValue *value,
                   KpError *error);
    /* An attribute of a value that has a handle, or of a struct's TYPE; UNBOUND if none. */
    bool (*attribute)(KpHost *host, const KpValue *object, const char *name, KpValue *value,
                      KpError *error);
    /* The value of a STATIC node, given a value for each of its items. */
    bool (*evaluate)(KpHost *host, const KpDefinition *scope, const KpNode *node,
                     const KpValue *locals, KpValue *value, KpError *error);
    /* The nearest name that `scope` sees, or with `object` its nearest attribute; NULL if none. */
    const char *(*suggest)(KpHost *host, const KpDefinition *scope, const KpValue *object,
                           const char *name);
};

/* Lowers a kernel and the functions that it calls. NULL, with `error` filled, on failure. */
KpProgram *kp_lower_kernel(KpHost *host, const KpDefinition *kernel, const KpOptions *options,
                           KpError *error);

/* The same, and the functions' rules, for autodiff/derive.h. */
KpProgram *kp_lower_with_rules(KpHost *host, const KpDefinition *kernel, const KpOptions *options,
                               KpError *error);

typedef enum KpBuiltinHome {
    KP_HOME_KERNPKG = 1, /* kernpkg.NAME */
    KP_HOME_PYTHON = 2,  /* Python's built-in NAME means this one in a kernel */
    KP_HOME_MATH = 4,    /* so does math.NAME */
    /* So does kernpkg.NAME, such as `zeros`, which Python defines for itself. */
    KP_HOME_HOST = 8,
    KP_HOME_TYPES = 16,   /* likewise kernpkg.types.NAME */
    KP_HOME_PRIVATE = 32, /* kernpkg._core.NAME, for the library alone */
} KpBuiltinHome;

/* The public part of a row in the table of built-ins. */
typedef struct KpBuiltin {
    const char *name;
    const char *signature; /* as in Python: "(x: Float) -> Float" */
    const char *doc;
    unsigned homes; /* KpBuiltinHome bits */
} KpBuiltin;

/* Row `index`, or NULL past the last. */
const KpBuiltin *kp_builtin_at(size_t index);

/* Something that Python asks to have done by the kernel's rules. */
typedef enum KpRequestKind {
    KP_REQUEST_CALL,     /* values[0](values[1], ...): a BUILTIN, a FUNCTION or a TYPE */
    KP_REQUEST_OPERATOR, /* `operation` on one or two values; not `and` or `or` */
} KpRequestKind;

/* Keeps the programs of recent requests. Starts NULL. Only one thread may be in kp_fulfil with it
 * at a time, not counting those that wait in a callback. */
typedef struct KpMemoEntry *KpMemo;
void kp_forget(KpMemo *memo);

/* Those of a request that has none. */
#define KP_USUAL_OPTIONS                            \
    {                                               \
        .bounds = KP_BOUNDS_RAISE, .max_unroll = 16 \
    }

typedef struct KpRequest {
    KpRequestKind kind;
    KpOperator operation;
    const KpValue *values;
    const char *const *keywords; /* by value, NULL for a positional one; may itself be NULL */
    uint32_t count;
    /* These may be NULL if no function is called and nothing is printed. */
    KpHost *host;
    const KpOptions *options;
    bool (*write)(void *context, const char *text, size_t length); /* false stops it */
    bool (*interrupted)(void *context); /* now and then in a loop; true stops it */
    void *context;
    /* If not NULL, by value: what a `ref` parameter was left holding; else UNBOUND. */
    KpValue *written;
    /* NULL unless the callee outlasts it, and the host's answers never change. */
    KpMemo *memo;
} KpRequest;

/* The result is a compile-time value, and may point into `arena`, which the caller frees. When a
 * callback stops it, the error is KP_ERROR_HOST. */
bool kp_fulfil(const KpRequest *request, KpArena *arena, KpValue *result, KpError *error);

#endif
