/* The walk from Python's syntax tree to that of lang/syntax.h. It judges nothing: what the kernel
 * language lacks becomes an UNSUPPORTED node, which is an error only if lowering reaches it. */
#include "functions/decorated.h"

#include "errors.h"
#include "functions/static.h"
#include "values/values.h"

#include "base/stack.h"

#include <stdio.h>
#include <string.h>

typedef struct Walker {
    KpDecorated *owner;
    PyObject *locals; /* a set of the function's variable names */
    unsigned depth;
    const KpNode *too_deep; /* the first node that was cut off */
} Walker;

typedef bool Finish(Walker *walker, PyObject *tree, KpNode *node);

/* For a class of Python's, the names of the fields that fill each field of a KpNode. */
typedef struct Rule {
    const char *python_class;
    KpNodeKind kind;
    const char *text, *operation, *value, *target, *annotation, *body, *otherwise;
    const char *items[2]; /* joined; each is a list or one node */
    Finish *finish;
} Rule;

static Finish finish_constant, finish_subscript, finish_slice, finish_call, finish_keyword,
    finish_compare, finish_expression, finish_assert;

static const Rule rules[] = {
    {"Name", KP_NODE_NAME, .text = "id"},
    {"Constant", KP_NODE_CONSTANT, .finish = finish_constant},
    {"Attribute", KP_NODE_ATTRIBUTE, .value = "value", .text = "attr"},
    {"Subscript", KP_NODE_SUBSCRIPT, .value = "value", .items = {"slice"},
     .finish = finish_subscript},
    {"Tuple", KP_NODE_TUPLE, .items = {"elts"}},
    {"Slice", KP_NODE_SLICE, .finish = finish_slice},
    {"Starred", KP_NODE_STARRED, .value = "value"},
    {"Call", KP_NODE_CALL, .value = "func", .finish = finish_call},
    {"keyword", KP_NODE_KEYWORD, .text = "arg", .value = "value", .finish = finish_keyword},
    {"UnaryOp", KP_NODE_UNARY, .operation = "op", .value = "operand"},
    {"BinOp", KP_NODE_BINARY, .operation = "op", .items = {"left", "right"}},
    {"BoolOp", KP_NODE_LOGIC, .operation = "op", .items = {"values"}},
    {"Compare", KP_NODE_COMPARE, .value = "left", .items = {"comparators"},
     .finish = finish_compare},
    {"IfExp", KP_NODE_CONDITIONAL, .value = "test", .items = {"body", "orelse"}},
    {"Expr", KP_NODE_EXPRESSION, .value = "value", .finish = finish_expression},
    {"Assign", KP_NODE_ASSIGN, .items = {"targets"}, .value = "value"},
    {"AnnAssign", KP_NODE_DECLARE, .target = "target", .annotation = "annotation",
     .value = "value"},
    {"AugAssign", KP_NODE_UPDATE, .target = "target", .operation = "op", .value = "value"},
    {"If", KP_NODE_IF, .value = "test", .body = "body", .otherwise = "orelse"},
    {"For", KP_NODE_FOR, .target = "target", .value = "iter", .body = "body",
     .otherwise = "orelse"},
    {"While", KP_NODE_WHILE, .value = "test", .body = "body", .otherwise = "orelse"},
    {"Break", .kind = KP_NODE_BREAK},
    {"Continue", .kind = KP_NODE_CONTINUE},
    {"Pass", .kind = KP_NODE_PASS},
    {"Return", KP_NODE_RETURN, .value = "value"},
    {"Assert", KP_NODE_ASSERT, .value = "test", .finish = finish_assert},
};

static const struct {
    const char *python_classes; /* each between spaces */
    const char *message;
} refusals[] = {
    {" List ", "lists are not supported in kernels; use a tuple, a vector or kernpkg.zeros(...)"},
    {" Dict ", "dicts are not supported in kernels; use variables, or pass an array"},
    {" Set ", "sets are not supported in kernels; compare with == and join the tests with `or`"},
    {" ListComp SetComp DictComp GeneratorExp ",
     "comprehensions are not supported in kernels; write a for loop"},
    {" Lambda ", "lambda is not supported in kernels; define a function with @kernpkg.func"},
    {" FunctionDef AsyncFunctionDef ",
     "a nested def is not supported in kernels; move it out and decorate it with @kernpkg.func"},
    {" ClassDef TypeAlias ", "defining a type is not supported in kernels; move it out"},
    {" Try TryStar ", "try is not supported in kernels; test for the bad case with if"},
    {" Raise ", "raise is not supported in kernels; use assert, or set a flag in an array"},
    {" With AsyncWith ", "with is not supported in kernels; put it around the launch"},
    {" In NotIn ",
     "`in` is not supported in kernels; compare with == and join the tests with `or`"},
    {" Is IsNot ", "`is` is not supported in kernels; compare with == or !=, or for a value that "
                   "is known beforehand write kernpkg.static(x is None)"},
    {" NamedExpr ", ":= is not supported in kernels; assign on a line of its own"},
    {" JoinedStr TemplateStr ",
     "f-strings are not supported in kernels; use kernpkg.printf(\"x = %f\\n\", x)"},
    {" Global Nonlocal ", "global and nonlocal are not supported in kernels; an outer variable can "
                          "be read without them, and results go into an array"},
    {" Import ImportFrom ", "import is not supported in kernels; move it out"},
    {" Delete ", "del is not supported in kernels; leave it out"},
    {" Match ", "match is not supported in kernels; use if and elif"},
    {" Yield YieldFrom Await ",
     "yield and await are not supported in kernels; write the results into an array"},
};

static const char *const operator_classes[KP_OPERATOR_COUNT] = {
#define X(id, python_class, spelling) [KP_OPERATOR_##id] = python_class,
    KP_OPERATORS(X)
#undef X
};

static bool walk(Walker *walker, PyObject *tree, KpNode *node);

/* Keeps only the node's position. */
static bool replace(KpNode *node, KpNodeKind kind, const char *text)
{
    *node = (KpNode){.kind = kind,
                     .text = text,
                     .line = node->line,
                     .column = node->column,
                     .end_line = node->end_line,
                     .end_column = node->end_column};
    return true;
}

static bool refuse(KpNode *node, const char *message)
{
    return replace(node, KP_NODE_UNSUPPORTED, message);
}

static bool refuse_class(KpNode *node, const char *python_class)
{
    char spaced[sizeof(KpTypeName) + 2];
    snprintf(spaced, sizeof(spaced), " %s ", python_class);
    for (size_t index = 0; index < KP_COUNT(refusals); index++)
        if (strstr(refusals[index].python_classes, spaced))
            return refuse(node, refusals[index].message);
    return refuse(node, "this syntax is not supported in kernels");
}

/* Borrowed from `tree`, whose fields are all in its dict. */
static PyObject *field_of(PyObject *tree, const char *name)
{
    PyObject *field = PyObject_GetAttrString(tree, name);
    Py_XDECREF(field);
    return field;
}

static bool read_number(PyObject *tree, const char *name, uint32_t *number)
{
    PyObject *field = field_of(tree, name);
    return field && PyArg_Parse(field, "I", number);
}

bool kp_read_position(PyObject *tree, KpNode *node)
{
    return read_number(tree, "lineno", &node->line) &&
           read_number(tree, "col_offset", &node->column) &&
           read_number(tree, "end_lineno", &node->end_line) &&
           read_number(tree, "end_col_offset", &node->end_column);
}

/* Each of these readers does nothing when `name` is NULL or the field is None. */

static bool read_text(Walker *walker, PyObject *tree, const char *name, const char **text)
{
    PyObject *field = name ? field_of(tree, name) : Py_None;
    return field == Py_None || (*text = kp_keep_text(walker->owner, Py_XNewRef(field)));
}

static bool read_child(Walker *walker, PyObject *tree, const char *name, const KpNode **child)
{
    PyObject *field = name ? field_of(tree, name) : Py_None;
    if (field == Py_None)
        return true;
    KpNode *node = field ? kp_keep_memory(walker->owner, sizeof(*node)) : NULL;
    *child = node;
    return node && walk(walker, field, node);
}

static bool read_children(Walker *walker, PyObject *tree, const char *first, const char *second,
                          KpNodes *children)
{
    if (!first)
        return true;
    const char *names[] = {first, second};
    PyObject *all = PyList_New(0);
    bool done = all;
    for (size_t index = 0; done && index < KP_COUNT(names) && names[index]; index++) {
        PyObject *field = field_of(tree, names[index]);
        done = field &&
               (PyList_Check(field) ? PyList_SetSlice(all, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, field)
                                    : PyList_Append(all, field)) == 0;
    }
    uint32_t count = done ? (uint32_t)PyList_Size(all) : 0;
    KpNode *nodes = done ? kp_keep_memory(walker->owner, count * sizeof(*nodes)) : NULL;
    done = nodes;
    for (uint32_t index = 0; done && index < count; index++)
        done = walk(walker, PyList_GetItem(all, index), &nodes[index]);
    *children = (KpNodes){nodes, count};
    Py_XDECREF(all);
    return done;
}

/* KP_OPERATOR_COUNT for `in` and `is`. */
static KpOperator operator_of(PyObject *tree)
{
    KpTypeName name = kp_type_name_of(tree);
    KpOperator operation = 0;
    while (operation < KP_OPERATOR_COUNT && strcmp(operator_classes[operation], name.text) != 0)
        operation++;
    return operation;
}

static bool read_operation(PyObject *tree, const char *name, KpOperator *operation)
{
    if (!name)
        return true;
    PyObject *field = field_of(tree, name);
    if (field)
        *operation = operator_of(field);
    return field;
}

static bool finish_constant(Walker *walker, PyObject *tree, KpNode *node)
{
    KpDecorated *owner = walker->owner;
    PyObject *object = kp_keep(owner, PyObject_GetAttrString(tree, "value"));
    KpValue *value = object ? kp_keep_memory(owner, sizeof(*value)) : NULL;
    if (!value || !kp_convert_object(kp_state_of((PyObject *)owner), &owner->arena, object, value))
        return false;
    node->constant = value;
    if (value->kind != KP_VALUE_OBJECT)
        return true;
    if (PyLong_Check(object))
        return refuse(node, "this integer does not fit in 64 bits; write it as a float");
    if (PyUnicode_Check(object))
        return refuse(node, "a string in a kernel cannot hold NUL or a surrogate; leave it out");
    if (PyBytes_Check(object))
        return refuse(node, "bytes are not supported in kernels; use a string or an integer");
    if (PyComplex_Check(object))
        return refuse(node, "complex numbers are not supported in kernels; use two floats");
    return refuse(node, "`...` is not supported in an expression; write out each index");
}

static bool finish_subscript(Walker *walker, PyObject *tree, KpNode *node)
{
    (void)walker, (void)tree;
    if (node->items.at[0].kind == KP_NODE_TUPLE)
        node->items = node->items.at[0].items;
    return true;
}

static bool finish_slice(Walker *walker, PyObject *tree, KpNode *node)
{
    static const char *const names[] = {"lower", "upper", "step"};
    static const KpValue none = {.kind = KP_VALUE_NONE};
    KpNode *parts = kp_keep_memory(walker->owner, KP_COUNT(names) * sizeof(*parts));
    for (size_t index = 0; parts && index < KP_COUNT(names); index++) {
        PyObject *field = field_of(tree, names[index]);
        parts[index] = *node;
        replace(&parts[index], field == Py_None ? KP_NODE_CONSTANT : KP_NODE_UNSUPPORTED, NULL);
        parts[index].constant = field == Py_None ? &none : NULL;
        if (!field || (field != Py_None && !walk(walker, field, &parts[index])))
            return false;
    }
    node->items = (KpNodes){parts, KP_COUNT(names)};
    return parts;
}

static bool finish_call(Walker *walker, PyObject *tree, KpNode *node)
{
    bool is_static;
    if (!kp_names_static(walker->owner, walker->locals, node->value, &is_static))
        return false;
    if (!is_static)
        return read_children(walker, tree, "args", "keywords", &node->items);

    PyObject *arguments = field_of(tree, "args");
    PyObject *keywords = arguments ? field_of(tree, "keywords") : NULL;
    if (!keywords)
        return false;
    if (PyList_Size(arguments) != 1 || PyList_Size(keywords) != 0 ||
        strcmp(kp_type_name_of(PyList_GetItem(arguments, 0)).text, "Starred") == 0)
        return refuse(node, "static() takes one expression, with no keyword");
    replace(node, KP_NODE_STATIC, NULL);
    PyObject *argument = PyList_GetItem(arguments, 0);
    if (!kp_read_static(walker->owner, walker->locals, argument, node))
        return false;
    KpNode *expression = node->items.count ? kp_keep_memory(walker->owner, sizeof(*node)) : NULL;
    node->annotation = expression;
    return !node->items.count || (expression && walk(walker, argument, expression));
}

static bool finish_keyword(Walker *walker, PyObject *tree, KpNode *node)
{
    (void)walker, (void)tree;
    return node->text ||
           refuse(node, "unpacking with ** is not supported in kernels; write out each argument");
}

/* Python lists the operators apart from the operands; we pair them. */
static bool finish_compare(Walker *walker, PyObject *tree, KpNode *node)
{
    PyObject *operators = field_of(tree, "ops");
    KpNode *pairs =
        operators ? kp_keep_memory(walker->owner, node->items.count * sizeof(*pairs)) : NULL;
    if (!pairs)
        return false;
    for (uint32_t index = 0; index < node->items.count; index++) {
        PyObject *comparison = PyList_GetItem(operators, index);
        pairs[index] = node->items.at[index];
        replace(&pairs[index], KP_NODE_COMPARAND, NULL);
        pairs[index].value = &node->items.at[index];
        if ((pairs[index].operation = operator_of(comparison)) == KP_OPERATOR_COUNT)
            return refuse_class(node, kp_type_name_of(comparison).text);
    }
    node->items.at = pairs;
    return true;
}

/* A docstring, like any other constant on a line of its own, does nothing. */
static bool finish_expression(Walker *walker, PyObject *tree, KpNode *node)
{
    (void)walker;
    PyObject *value = field_of(tree, "value");
    if (value && strcmp(kp_type_name_of(value).text, "Constant") == 0)
        replace(node, KP_NODE_PASS, NULL);
    return value;
}

static bool finish_assert(Walker *walker, PyObject *tree, KpNode *node)
{
    const KpNode *message = NULL;
    if (!read_child(walker, tree, "msg", &message))
        return false;
    if (message && message->kind == KP_NODE_CONSTANT && message->constant->kind == KP_VALUE_STRING)
        node->text = message->constant->text;
    return true;
}

static bool follow(Walker *walker, const Rule *rule, PyObject *tree, KpNode *node)
{
    node->kind = rule->kind;
    return read_text(walker, tree, rule->text, &node->text) &&
           read_operation(tree, rule->operation, &node->operation) &&
           read_child(walker, tree, rule->value, &node->value) &&
           read_child(walker, tree, rule->target, &node->target) &&
           read_child(walker, tree, rule->annotation, &node->annotation) &&
           read_children(walker, tree, rule->items[0], rule->items[1], &node->items) &&
           read_children(walker, tree, rule->body, NULL, &node->body) &&
           read_children(walker, tree, rule->otherwise, NULL, &node->otherwise) &&
           (!rule->finish || rule->finish(walker, tree, node));
}

/* Apart, so that the error takes no room in the frames of the walk. */
__attribute__((noinline)) static bool has_stack(const Walker *walker, const KpNode *node)
{
    KpError error = {0};
    if (!kp_has_stack(NULL, &error))
        kp_raise_at(walker->owner, node, error.kind, "%s", error.message);
    bool has_room = !error.kind;
    kp_error_clear(&error);
    return has_room;
}

static bool walk(Walker *walker, PyObject *tree, KpNode *node)
{
    if (!kp_read_position(tree, node))
        return false;
    if (walker->depth == KP_MAX_SYNTAX_DEPTH) {
        if (!walker->too_deep)
            walker->too_deep = node;
        _Static_assert(KP_MAX_SYNTAX_DEPTH == 2000, "as the message says");
        return refuse(node, "this is nested too deeply: the limit is 2000 levels, and each term of "
                            "a sum is one; split it into several statements or functions");
    }
    if (!has_stack(walker, node))
        return false;
    KpTypeName name = kp_type_name_of(tree);
    for (const Rule *rule = rules; rule < rules + KP_COUNT(rules); rule++)
        if (strcmp(rule->python_class, name.text) == 0) {
            walker->depth++;
            bool done = follow(walker, rule, tree, node);
            walker->depth--;
            return done;
        }
    return refuse_class(node, name.text);
}

bool kp_read_body(KpDecorated *self, PyObject *tree)
{
    KpDefinition *definition = &self->definition;
    Walker walker = {self, .locals = kp_call_python("kernpkg._introspection", "local_names", "(O)",
                                                    self->function)};
    bool done = walker.locals && kp_read_position(tree, &definition->header) &&
                read_children(&walker, tree, "body", NULL, &definition->body);
    Py_XDECREF(walker.locals);
    if (!done)
        return false;
    KpNode *header = &definition->header;
    header->end_line = header->line;
    header->end_column = (uint32_t)strlen(definition->lines[header->line - definition->first_line]);
    /* The cut may fall where lowering expects a node of one kind, so none of that tree is kept. */
    if (walker.too_deep)
        definition->body = (KpNodes){walker.too_deep, 1};
    return true;
}
