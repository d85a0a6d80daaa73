/* The syntax tree of a decorated function: Python's, reduced to what the kernel language has. */
#ifndef KP_LANG_SYNTAX_H
#define KP_LANG_SYNTAX_H

#include "ir/program.h"
#include "lang/value.h"

#include <stddef.h>

typedef enum KpNodeKind {
    KP_NODE_UNSUPPORTED, /* text: the whole message; an error only if it is reached */

    KP_NODE_CONSTANT,  /* constant */
    KP_NODE_NAME,      /* text */
    KP_NODE_ATTRIBUTE, /* value . text */
    KP_NODE_SUBSCRIPT, /* value [ items ] */
    KP_NODE_TUPLE,     /* items */
    KP_NODE_SLICE,     /* items[0] : items[1] : items[2]; one that is absent is the constant None */
    KP_NODE_STARRED,   /* * value */
    KP_NODE_CALL,      /* value ( items ), keywords last */
    KP_NODE_KEYWORD,   /* text = value */
    /* static(annotation); items: a NAME for each local variable that it mentions. Without any, the
     * host alone has the expression. */
    KP_NODE_STATIC,
    KP_NODE_UNARY,       /* operation value */
    KP_NODE_BINARY,      /* items[0] operation items[1] */
    KP_NODE_LOGIC,       /* two or more items, joined by KP_OPERATOR_AND or KP_OPERATOR_OR */
    KP_NODE_COMPARE,     /* value, then items, each a COMPARAND */
    KP_NODE_COMPARAND,   /* operation value */
    KP_NODE_CONDITIONAL, /* items[0] if value else items[1] */

    KP_NODE_EXPRESSION, /* value */
    KP_NODE_ASSIGN,     /* items[0] = items[1] = ... = value */
    KP_NODE_DECLARE,    /* target : annotation = value, or with no value */
    KP_NODE_UPDATE,     /* target operation= value */
    KP_NODE_IF,         /* if value: body else: otherwise */
    KP_NODE_FOR,        /* for target in value: body else: otherwise */
    KP_NODE_WHILE,      /* while value: body else: otherwise */
    KP_NODE_BREAK,
    KP_NODE_CONTINUE,
    KP_NODE_PASS,
    KP_NODE_RETURN, /* value, or NULL */
    KP_NODE_ASSERT, /* assert value, text; text is NULL unless the message is a string literal */
} KpNodeKind;

/*    id      Python's class  spelling */
#define KP_OPERATORS(X)            \
    X(ADD, "Add", "+")             \
    X(SUB, "Sub", "-")             \
    X(MUL, "Mult", "*")            \
    X(DIV, "Div", "/")             \
    X(FLOOR_DIV, "FloorDiv", "//") \
    X(MOD, "Mod", "%")             \
    X(POW, "Pow", "**")            \
    X(MATMUL, "MatMult", "@")      \
    X(SHIFT_LEFT, "LShift", "<<")  \
    X(SHIFT_RIGHT, "RShift", ">>") \
    X(BIT_AND, "BitAnd", "&")      \
    X(BIT_OR, "BitOr", "|")        \
    X(BIT_XOR, "BitXor", "^")      \
    X(POSITIVE, "UAdd", "+")       \
    X(NEGATIVE, "USub", "-")       \
    X(INVERT, "Invert", "~")       \
    X(NOT, "Not", "not")           \
    X(AND, "And", "and")           \
    X(OR, "Or", "or")              \
    X(EQUAL, "Eq", "==")           \
    X(NOT_EQUAL, "NotEq", "!=")    \
    X(LESS, "Lt", "<")             \
    X(LESS_EQUAL, "LtE", "<=")     \
    X(GREATER, "Gt", ">")          \
    X(GREATER_EQUAL, "GtE", ">=")

typedef enum KpOperator {
#define X(id, python_class, spelling) KP_OPERATOR_##id,
    KP_OPERATORS(X)
#undef X
        KP_OPERATOR_COUNT
} KpOperator;

typedef struct KpNode KpNode;

typedef struct KpNodes {
    const KpNode *at;
    uint32_t count;
} KpNodes;

struct KpNode {
    KpNodeKind kind;
    KpOperator operation;
    bool is_synthetic; /* made by the front end, so the user never wrote it */
    /* As Python counts them in the file: lines from 1, columns in UTF-8 bytes from 0. */
    uint32_t line, column, end_line, end_column;
    const char *text;
    const KpValue *constant;
    const KpNode *value, *target, *annotation;
    KpNodes items, body, otherwise;
    void *handle; /* the host's, on a STATIC */
};

typedef struct KpParameter {
    const char *name;
    KpType type;                  /* may be generic; never in a kernel that is lowered */
    bool is_reference;            /* ref[type] */
    const KpValue *default_value; /* or NULL */
} KpParameter;

/* A decorated function. The host owns it, and changes only its `rules` once lowering has seen it.
 */
typedef struct KpDefinition {
    const char *name, *path;
    const char *const *lines; /* lines[0] is line `first_line` of the file; no line ends */
    uint32_t first_line, line_count;
    KpNode header; /* only its position, the `def` line */
    const KpParameter *parameters;
    uint32_t parameter_count;
    const KpValue *result; /* the annotation: a TYPE, a TUPLE of them, NONE; NULL if absent */
    KpNodes body;
    /* The other functions that this one's name stands for, each with a signature of its own. */
    const struct KpDefinition *const *overloads;
    uint32_t overload_count;
    /* A built-in that is written in the kernel language. Its wildcards all stand for one scalar
     * type, and a reference may be given a value that is stored nowhere. */
    bool is_library;
    /* A function or kernel of the library: `float`, `int` and literals ignore the options. */
    bool keeps_32_bits;
    /* What stands in for it in derivatives; each may be NULL. */
    const struct KpDefinition *rules[KP_RULE_COUNT];
    void *handle; /* the host's */
} KpDefinition;

#endif
