/* What the files of the front end share. Lowering runs the syntax tree once, with a KpValue for
 * each variable, and whatever is not known by then comes out as IR. Errors unwind (base/arena.h).
 */
#ifndef KP_LANG_LOWER_H
#define KP_LANG_LOWER_H

#include "ir/build.h"
#include "lang/lang.h"

/* A function that has been lowered, or is being. */
typedef struct KpLowered {
    const KpDefinition *definition;
    bool is_finished;
    uint32_t index; /* among the program's functions */
    KpValue result; /* NONE, or the form and types of what it returns */
} KpLowered;

/* The lowering of one kernel, with its callees. */
typedef struct KpUnit {
    KpHost *host;
    const KpOptions *options;
    KpProgram *program;
    KP_LIST(KpLowered *) lowered;
    unsigned depth; /* of our own recursion */
} KpUnit;

/* `break`, `continue` and `return` set flags, which are variables like any other. */
enum {
    KP_VARIABLE_LEFT,     /* skip the rest of this trip or function */
    KP_VARIABLE_STOPPED,  /* and make no more trips */
    KP_VARIABLE_RETURNED, /* and leave every loop */
    KP_VARIABLE_RESULT,
    KP_FIRST_NAMED_VARIABLE,
};

/* The lowering of one function. */
typedef struct KpLower {
    KpUnit *unit;
    KpArena *arena;
    KpBuilder *b;
    const KpDefinition *definition; /* NULL for a call from Python */
    bool is_kernel;
    const KpNode *node; /* that errors and new instructions belong to */
    const char *path;   /* with `lines`, the program's own copies */
    const char **lines;
    KP_LIST(const char *) names; /* of the variables */
    KpValue *variables;
    KpType *assigned_types;   /* by variable, from any branch so far; KP_VOID if none */
    uint32_t loop_depth;      /* unrolled or not */
    KpValue result;           /* as in KpLowered; UNBOUND until it is known */
    struct KpLoopFrame *loop; /* the innermost that is not unrolled */
    const KpNode *unpacked;   /* with `unpacked_count`, the value of the latest `a, b = ...` */
    uint32_t unpacked_count;
} KpLower;

/* lower.c */
void kp_at(KpLower *l, const KpNode *node);
/* Builds `inst` at a span of its own, which keeps a copy of `note`. */
void kp_build_noted(KpLower *l, KpInst inst, const char *note);
_Noreturn void kp_refuse(KpLower *l, KpErrorKind kind, const char *format, ...) KP_PRINTF(3, 4);
/* After a host callback has returned false. */
_Noreturn void kp_host_failed(KpLower *l);
/* Each level of recursion enters, then does `l->unit->depth--`. */
void kp_enter(KpLower *l, const KpNode *node);
/* The variable's index, or 0 if the function assigns no such name. */
uint32_t kp_find_variable(const KpLower *l, const char *name);
/* Calls visit for each name that the statements assign. */
void kp_each_assigned(KpLower *l, KpNodes statements,
                      void (*visit)(KpLower *l, const char *name, void *context), void *context);
const KpLowered *kp_lower_function(KpLower *caller, const KpDefinition *definition);

/* value.c */
KpValue kp_runtime(const KpLower *l, KpRef ref);
KpValue kp_tuple(const KpValue *items, uint32_t count);
/* A value from the host, with its constants in the IR; and the reverse, if it is known by now. */
KpValue kp_import(KpLower *l, KpValue value);
bool kp_export(KpLower *l, KpValue value, KpValue *exported);
const char *kp_type_name(KpLower *l, KpType type);
/* For messages: "float32", "the number 1.5", "a tuple". */
const char *kp_describe(KpLower *l, KpValue value);
/* Gives literals their default types. */
KpValue kp_settle(KpLower *l, KpValue value);
bool kp_literal_fits(KpValue literal, KpType type);
/* Whether the value has that type, or is a literal that can take it; then it is in `ref`. */
bool kp_try_coerce(KpLower *l, KpValue value, KpType type, KpRef *ref);
/* `what` finishes "... must be float32": "the value stored in this array". */
KpRef kp_coerce(KpLower *l, KpValue value, KpType type, const char *what);
/* Coerces to the types in `form`, a RUNTIME or a TUPLE of forms. */
KpValue kp_conform(KpLower *l, KpValue value, KpValue form, const char *what);
bool kp_same_form(KpValue a, KpValue b);
/* Appends the value's IR values in order; and makes the same form from such values. */
void kp_flatten(KpLower *l, KpValue value, KpRefs *refs);
KpValue kp_unflatten(KpLower *l, KpValue form, const KpRef **refs);
KpRef kp_truth(KpLower *l, KpValue value);
bool kp_is_number(KpValue value);
/* For a value that should be a float. Advice to convert 1 / 2 would only lead to 0.0. */
void kp_check_not_quotient(KpLower *l, KpValue value);

/* operator.c */
typedef enum KpDomain { KP_NUMBERS, KP_FLOATS, KP_INTEGERS, KP_BITS } KpDomain;
enum { KP_MAX_OPERANDS = 3 };

/* Operands brought to one type. If all were literals it is a 64-bit one, and kp_finish turns the
 * folded result back into a literal. */
typedef struct KpUnified {
    KpType type;
    KpRef refs[KP_MAX_OPERANDS];
    bool are_literals;
} KpUnified;

KpUnified kp_unify(KpLower *l, const char *what, KpDomain domain, const KpValue *values,
                   uint32_t count);
KpValue kp_finish(KpLower *l, const KpUnified *operands, KpRef result);
/* Brings the two arms of a choice to one form. */
void kp_unify_arms(KpLower *l, KpValue *first, KpValue *second);
KpValue kp_lower_unary(KpLower *l, KpOperator operation, KpValue value);
KpValue kp_lower_binary(KpLower *l, KpOperator operation, KpValue left, KpValue right);

/* expression.c */
KpValue kp_lower_expression(KpLower *l, const KpNode *node);
KpValue *kp_lower_expressions(KpLower *l, KpNodes nodes);

/* access.c */
typedef struct KpElement {
    KpType type;
    uint32_t count;
    KpRef args[KP_MAX_RANK + 3]; /* the array and its indices, with room for an access's values */
} KpElement;

KpValue kp_subscript(KpLower *l, KpValue base, const KpValue *indices, uint32_t count);
/* An access through a view becomes one to the whole array. If the value is a view, this has its
 * index checked here all the same, so that an error names the line that took it. */
void kp_check_view(KpLower *l, KpValue value);
KpElement kp_element(KpLower *l, KpValue array, const KpValue *indices, uint32_t count);
KpValue kp_load(KpLower *l, KpElement element);
void kp_store(KpLower *l, KpElement element, KpValue value);
/* `values` has two for a compare-and-exchange. Returns what the element held. */
KpValue kp_atomic(KpLower *l, KpElement element, KpAtomic kind, bool negate, const KpValue *values);

/* call.c */
KpValue kp_lower_call(KpLower *l, const KpNode *node);
KpValue kp_apply(KpLower *l, KpValue callee, const KpValue *arguments, const char *const *keywords,
                 uint32_t count);

/* statement.c */
void kp_lower_block(KpLower *l, KpNodes statements);
void kp_assign(KpLower *l, const KpNode *target, KpValue value);
/* The form that a result annotation describes. */
KpValue kp_form_of(KpLower *l, KpValue annotation);

/* flow.c: an `if` whose arms may assign variables. */
typedef struct KpFork {
    KpBranch branch;
    KpValue *other; /* the variables of the arm that is not being lowered */
    uint32_t flag;  /* of a guard */
} KpFork;

KpFork kp_fork_open(KpLower *l, KpRef condition);
void kp_fork_else(KpLower *l, KpFork *fork);
void kp_fork_close(KpLower *l, KpFork *fork);
/* A fork whose first arm runs if the flag is clear, and whose second is empty. */
KpFork kp_guard_open(KpLower *l, uint32_t flag);
void kp_guard_close(KpLower *l, KpFork *guard);
/* Sets the flags up to and including `last`. */
void kp_set_flags(KpLower *l, uint32_t last, KpRef value);
bool kp_flag_is(const KpLower *l, uint32_t flag, bool value);

/* loop.c */
void kp_lower_loop(KpLower *l, const KpNode *node);
/* What a variable holds where no assignment has reached it: its value from an earlier trip of the
 * enclosing loops, else zero. */
KpValue kp_earlier_value(KpLower *l, uint32_t variable, KpValue form);

#endif
