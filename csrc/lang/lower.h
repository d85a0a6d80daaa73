/* What the files of the front end share. Lowering runs the syntax tree once, with a KpValue for
 * each variable, and whatever is not known by then comes out as IR. Errors unwind (base/arena.h).
 */
#ifndef KP_LANG_LOWER_H
#define KP_LANG_LOWER_H

#include "ir/build.h"
#include "ir/indirect.h"
#include "lang/lang.h"

/* Part of an array's element. */
typedef struct KpElement {
    KpType type; /* of the part */
    uint32_t offset, count;
    KpRef args[KP_MAX_RANK + 3]; /* the array and its indices, with room for an access's values */
} KpElement;

/* Some of a tensor's components, as a scalar or a tensor. */
typedef struct KpWindow {
    KpType type;
    KpRef start[2];      /* the row and column of the first */
    int32_t steps[2][2]; /* how those move for each row, and each column, of the window */
} KpWindow;

/* What a chain of attributes and subscripts names, before it is read or written. */
typedef struct KpLocation {
    KpValue value;     /* the whole of it, less the window; unless it is in memory */
    uint32_t variable; /* that holds it, or 0 */
    KpRefs path;       /* the members that lead there from the variable */
    KpElement element; /* has a count if it is in memory */
    KpWindow window;   /* has a type if there is one */
} KpLocation;

/* What a function is lowered for, by parameter: the form of a value, or a location in memory. A
 * reference to anything else is passed by value, and comes back as one more result. */
typedef KpLocation KpBinding;

/* A function that has been lowered, or is being. */
typedef struct KpLowered {
    const KpDefinition *definition;
    const KpBinding *bindings;     /* NULL for the kernel */
    const struct KpLowered *ruled; /* if this is a rule, with `rule`: the function that it is for */
    KpRule rule;
    unsigned begun_rules; /* a bit for each of its own */
    bool is_finished;
    uint32_t blamed; /* the span of a user's call, if its faults name that; no other may share it */
    uint32_t index;  /* among the program's functions */
    KpValue result;  /* NONE, or the form and types of what it returns */
} KpLowered;

/* The lowering of one kernel, with its callees. */
typedef struct KpUnit {
    KpHost *host;
    const KpOptions *options;
    KpProgram *program;
    KP_LIST(KpLowered *) lowered;
    struct {
        const char *name;
        uint32_t span;
        unsigned blame_count; /* rises whenever a fault is made to name it */
    } library_call;           /* the latest call from outside the library */
    unsigned depth;           /* of our own recursion */
    unsigned entered;         /* how many nodes that has been through */
    bool is_from_python;      /* so it runs at once, and may hold the addresses of arrays */
    bool is_traced;           /* and the program has its rank from the start */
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
    KpBinding *bindings;            /* in this function's own values; NULL in a kernel */
    bool is_kernel;
    const KpNode *node; /* that errors and new instructions belong to */
    const char *path;   /* with `lines`, the program's own copies */
    const char **lines;
    KP_LIST(const char *) names; /* of the variables */
    uint32_t *name_index;        /* a hash table of those */
    KpValue *variables;
    KP_LIST(KpValue *) spare_tables;
    KpType *assigned_types;              /* by variable, from any branch so far; KP_VOID if none */
    uint32_t loop_depth;                 /* unrolled or not */
    uint32_t query_depth;                /* how many of those loops are over queries */
    KpValue result;                      /* as in KpLowered; UNBOUND until it is known */
    struct KpLoopFrame *loop;            /* the innermost that is not unrolled */
    KP_LIST(const KpNode *) large_loops; /* whose copies came to too much */
    const KpNode *unpacked; /* with `unpacked_count`, the value of the latest `a, b = ...` */
    uint32_t unpacked_count;
    uint32_t first_adjoint; /* in a func_grad, the last variables are the parameters' adjoints */
    const KpNode *adjoint_root; /* the name inside the latest adjoint[...], and what it means */
    uint32_t adjoint_variable;
} KpLower;

/* lower.c */
void kp_at(KpLower *l, const KpNode *node);
/* Builds `inst` at a span of its own, which keeps a copy of `note`. */
KpRef kp_build_noted(KpLower *l, KpInst inst, const char *note);
_Noreturn void kp_refuse(KpLower *l, KpErrorKind kind, const char *format, ...) KP_PRINTF(3, 4);
/* After a host callback has returned false. */
_Noreturn void kp_host_failed(KpLower *l);
/* Each level of recursion enters, then does `l->unit->depth--`. */
void kp_enter(KpLower *l, const KpNode *node);
/* For recursion that does not enter. */
void kp_check_stack(KpLower *l);
void kp_lower_definition(KpUnit *unit, KpLowered *lowered);
/* Whether the variable is a `ref` parameter. */
bool kp_is_reference(const KpLower *l, uint32_t variable);
const KpLowered *kp_lower_function(KpLower *caller, const KpDefinition *definition,
                                   const KpBinding *bindings);
/* The values that a call passes for a binding. */
void kp_flatten_binding(KpLower *l, const KpBinding *binding, KpRefs *refs);

/* variables.c */
void kp_add_variable(KpLower *l, const char *name);
/* The variable's index, or 0 if the function assigns no such name. */
uint32_t kp_find_variable(const KpLower *l, const char *name);
/* Calls visit for each name that the statements assign. */
typedef void KpNameVisitor(KpLower *l, const char *name, void *context);
void kp_each_assigned(KpLower *l, KpNodes statements, KpNameVisitor *visit, void *context);
/* A copy of a value for each variable, or with NULL, all UNBOUND. It goes back to be used again. */
KpValue *kp_take_table(KpLower *l, const KpValue *values);
void kp_return_table(KpLower *l, KpValue *table);

/* mutation.c. Calls visit for each variable whose present value the nodes may change in part, or
 * pass by reference. */
void kp_each_mutated(KpLower *l, KpNodes nodes, KpNameVisitor *visit, void *context);
/* What a name or a dotted name means, without failing if it means nothing. CONFLICT if that cannot
 * be known yet. */
KpValue kp_peek(KpLower *l, const KpNode *node);

/* defaults.c */
KpType kp_default_float(const KpLower *l);
KpType kp_default_integer(const KpLower *l);
/* A float32 or int32 that stands for `float` or `int`, or a tuple of them, as what those mean. */
KpValue kp_widen(KpLower *l, KpValue value);
/* The reverse, where `type` is wanted. Any other value is left as it is. */
KpValue kp_narrow(KpLower *l, KpValue value, KpType type);

/* value.c */
KpValue kp_runtime(const KpLower *l, KpRef ref);
KpValue kp_tuple(const KpValue *items, uint32_t count);
KpValue kp_compound_value(KpType type, const KpValue *items, uint32_t count);
KpValue kp_integer_literal(int64_t value);
KpValue kp_type_value(KpType type);
/* The type of a scalar, an array or a compound; KP_VOID for a literal and the rest. */
KpType kp_type_of_value(KpValue value);
bool kp_is_array_value(KpValue value);
/* Whether the value is an integer that is known by now. */
bool kp_known_integer(const KpLower *l, KpValue value, int64_t *integer);
/* Like `value`, with change(leaf) for each RUNTIME in it. */
KpValue kp_map_leaves(KpLower *l, KpValue value, KpValue (*change)(KpLower *l, KpValue leaf));
/* A value of that type, or of that form, which holds nothing. */
KpValue kp_form_of_type(KpLower *l, KpType type);
KpValue kp_undefined(KpLower *l, KpValue form);
/* Zeros, and for an array an empty one. */
KpValue kp_zero(KpLower *l, KpValue form);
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
/* The rest of that sentence: "must be float32, not ...". */
const char *kp_explain_mismatch(KpLower *l, KpValue value, KpType type);
/* kp_coerce for any type. */
KpValue kp_coerce_value(KpLower *l, KpValue value, KpType type, const char *what);
/* Coerces to the types in `form`. */
KpValue kp_conform(KpLower *l, KpValue value, KpValue form, const char *what);
bool kp_same_form(KpValue a, KpValue b);
/* Appends the value's IR values in order; and makes the same form from such values. */
void kp_flatten(KpLower *l, KpValue value, KpRefs *refs);
KpValue kp_unflatten(KpLower *l, KpValue form, const KpRef **refs);
KpRef kp_truth(KpLower *l, KpValue value);
bool kp_is_number(KpValue value);
/* For a value that should be a float. Advice to convert 1 / 2 would only lead to 0.0. */
void kp_check_not_quotient(KpLower *l, KpValue value);

/* constant.c */
/* A value from the host, with its constants in the IR; and the reverse, if it is known by now. */
KpValue kp_import(KpLower *l, KpValue value);
bool kp_export(KpLower *l, KpValue value, KpValue *exported);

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

/* tensor_operator.c. For operands of which one is a compound; `right` is NULL if it is unary. */
KpValue kp_lower_compound_operator(KpLower *l, KpOperator operation, KpValue left,
                                   const KpValue *right);
const char *kp_operator_spelling(KpOperator operation);

/* expression.c */
KpValue kp_lower_expression(KpLower *l, const KpNode *node);
KpValue *kp_lower_expressions(KpLower *l, KpNodes nodes);
typedef KP_LIST(KpValue) KpValues;
/* Appends the node's value, or for `*x` each of its items. */
void kp_lower_spread(KpLower *l, const KpNode *node, KpValues *values);

/* name.c */
KpValue kp_lower_name(KpLower *l, const char *name);
/* Of anything but a compound's members. */
KpValue kp_lower_attribute(KpLower *l, const KpNode *node, KpValue object);
/* One of kernpkg's own; NULL if none has the name. */
const KpBuiltin *kp_find_builtin(const char *name);
const char *kp_did_you_mean(KpLower *l, const char *name);

/* location.c */
KpLocation kp_lower_location(KpLower *l, const KpNode *node);
KpValue kp_subscript(KpLower *l, KpValue base, const KpValue *indices, uint32_t count);
KpType kp_type_at(const KpLocation *at);
static inline bool kp_is_stored(const KpLocation *at)
{
    return at->variable || at->element.count;
}
KpValue kp_read_location(KpLower *l, const KpLocation *at);
/* Of part of a variable, as that is now. */
KpValue kp_read_again(KpLower *l, KpLocation at);
void kp_write_location(KpLower *l, const KpLocation *at, KpValue value);
/* Of numbers or tensors in memory. `values` has two for a compare-and-exchange. Returns what was
 * there. */
KpValue kp_update_location(KpLower *l, const KpLocation *at, KpAtomic kind, bool negate,
                           const KpValue *values);

/* index.c */
/* An int32 or int64 with the same meaning. */
KpRef kp_lower_index(KpLower *l, KpValue value);
/* A negative index counts from the end. */
KpRef kp_from_start(KpBuilder *b, KpRef index, KpRef length);
/* An index into `length` items of `owner`, checked and counted from the start, as an int32. */
KpRef kp_lower_position(KpLower *l, KpValue value, uint32_t length, const char *owner);
typedef struct KpSlice {
    KpRef start, count, step; /* int64 */
} KpSlice;
KpSlice kp_lower_slice(KpLower *l, KpValue slice, KpRef length);
/* The same as numbers: start, count, step. */
void kp_known_slice(KpLower *l, KpValue slice, uint32_t length, int64_t parts[3]);
KpValue kp_subscript_tuple(KpLower *l, KpValue tuple, const KpValue *indices, uint32_t count);

/* access.c */
void kp_check_not_global_array(KpLower *l, KpValue value);
void kp_require_array(KpLower *l, KpValue value);
_Noreturn void kp_refuse_indices(KpLower *l, KpValue array, unsigned rank, uint32_t count);
/* With fewer indices than axes, or with slices. */
KpValue kp_array_view(KpLower *l, KpValue array, const KpValue *indices, uint32_t count);
/* An access through a view becomes one to the whole array. If the value is a view, this has its
 * index checked here all the same, so that an error names the line that took it. */
void kp_check_view(KpLower *l, KpValue value);
KpElement kp_element(KpLower *l, KpValue array, const KpValue *indices, uint32_t count);
KpElement kp_member_element(KpElement element, uint32_t index);
KpElement kp_component_element(KpLower *l, KpElement tensor, KpRef row, KpRef column);
KpValue kp_load(KpLower *l, KpElement element);
void kp_store(KpLower *l, KpElement element, KpValue value);
/* On one scalar. `expected` is 0 but for a compare-and-exchange. */
KpRef kp_atomic(KpLower *l, KpElement element, KpAtomic kind, KpRef expected, KpRef value);
/* An array at a uint64 address, with int64 extents and strides. */
KpValue kp_foreign_array(KpLower *l, KpType type, KpRef address, const KpRef *shape,
                         const KpRef *strides);
KpRef kp_array_address(KpLower *l, KpValue array);
/* A new array of the thread's own, whose elements are undefined. */
KpValue kp_local_array(KpLower *l, KpType type, const int64_t *shape);

/* indirect.c */
static inline bool kp_is_indirect_value(KpValue value)
{
    return value.kind == KP_VALUE_COMPOUND && kp_is_indirect(value.type);
}
/* An element, or a temporary view. */
KpLocation kp_locate_indirect(KpLower *l, KpValue array, const KpValue *indices, uint32_t count);
KpValue kp_indirect_shape(KpLower *l, KpValue array);
KpRef kp_indirect_size(KpLower *l, KpValue array);

/* call.c */
typedef struct KpArguments {
    const KpValue *values;
    const char *const *keywords; /* NULL for a positional one; may itself be NULL */
    const KpLocation *locations; /* NULL unless the callee takes a reference */
    uint32_t count;
} KpArguments;

KpValue kp_lower_call(KpLower *l, const KpNode *node);
KpValue kp_apply(KpLower *l, KpValue callee, const KpArguments *arguments);
/* Whether any overload of a function has a `ref` parameter. */
bool kp_takes_references(KpValue callee);

/* The arguments as a tuple, in the order and with the types that the callee takes them. */
KpValue kp_typed_arguments(KpLower *l, KpValue callee, const KpArguments *arguments);

/* rules.c */
/* Of each function that has been lowered. */
void kp_lower_rules(KpUnit *unit);
void kp_bind_rule(KpLower *l, KpLowered *lowered);
void kp_declare_adjoints(KpLower *l, uint32_t count);
void kp_start_adjoints(KpLower *l);
KpRefs kp_adjoint_results(KpLower *l);
/* `node` is adjoint[...]. */
KpLocation kp_lower_adjoint(KpLower *l, const KpNode *node);
KpValue kp_apply_gradient(KpLower *l, KpValue callee, const KpArguments *arguments);

/* construct.c. A tensor type may be generic, and is then completed from the arguments. */
KpValue kp_construct(KpLower *l, KpType type, const KpArguments *arguments);

/* statement.c */
void kp_lower_block(KpLower *l, KpNodes statements);
void kp_assign(KpLower *l, const KpNode *target, KpValue value);
/* A variable keeps its type once it has one. */
void kp_assign_variable(KpLower *l, uint32_t index, KpValue value);
/* The form that an annotation describes. */
KpValue kp_form_of(KpLower *l, KpValue annotation);

/* trace.c: for the options that show what a kernel does. Each does nothing without its option. */
/* After `value` has gone to `target`, which is `at` unless that is NULL. `update` is NULL
 * unless it was an atomic one, such as `+=`. */
void kp_trace_assignment(KpLower *l, const KpNode *target, const KpLocation *at,
                         const KpOperator *update, KpValue value);
/* After `value` has gone to a variable. */
void kp_note_index_name(KpLower *l, const char *name, KpValue value);
/* `is_target` if the loop's variable is the counter itself. */
void kp_label_counter(KpLower *l, const KpNode *loop, KpRef counter, bool is_target);

/* builtin_print.c. Prints the values with nothing between them. */
void kp_print_values(KpLower *l, const KpValue *values, uint32_t count);

/* flow.c: an `if` whose arms may assign variables. */
typedef struct KpFork {
    KpBranch branch;
    KpValue *other; /* the variables of the arm that is not being lowered */
    uint32_t flag;  /* of a guard */
} KpFork;

KpFork kp_fork_open(KpLower *l, KpRef condition);
void kp_fork_else(KpLower *l, KpFork *fork);
/* For a condition that is known, once the live arm has been lowered: the other gives nothing. */
void kp_fork_close_decided(KpLower *l, KpFork *fork, bool taken);
void kp_fork_close(KpLower *l, KpFork *fork);
/* A fork whose first arm runs if the flag is clear, and whose second is empty. */
KpFork kp_guard_open(KpLower *l, uint32_t flag);
void kp_guard_close(KpLower *l, KpFork *guard);
/* Sets the flags up to and including `last`. */
void kp_set_flags(KpLower *l, uint32_t last, KpRef value);
bool kp_flag_is(const KpLower *l, uint32_t flag, bool value);

/* lifetime.c. Whether a parameter of the open loop, whose values start at `first`, is given an
 * array that the loop makes, and still has a use once that is made again. */
bool kp_outlives_trip(KpLower *l, KpRef first, KpRef param, const KpRefs *next, KpRef its_next);

/* query.c. Opening gives a `while` that does what the loop does, less its `else`; or NULL if the
 * loop is not over a query. Closing follows, once that has been lowered. */
void kp_declare_query_variables(KpLower *l);
const KpNode *kp_open_for_query(KpLower *l, const KpNode *loop, KpValue source);
const KpNode *kp_open_while_query(KpLower *l, const KpNode *loop);
void kp_close_query(KpLower *l);

/* loop.c */
void kp_lower_loop(KpLower *l, const KpNode *node);
/* What a variable holds where no assignment has reached it: its value from an earlier trip of the
 * enclosing loops, else zero. */
KpValue kp_earlier_value(KpLower *l, uint32_t variable, KpValue form);

#endif
