/* Every answer goes into a dict, under its question. That makes answers repeat, and keeps alive the
 * objects that values borrow, so an address in a question cannot come to mean another object. */
#include "functions/host.h"

#include "errors.h"
#include "functions/builtin.h"
#include "functions/function.h"
#include "functions/request.h"
#include "functions/rules.h"
#include "functions/static.h"
#include "later.h"
#include "values/struct.h"
#include "values/types.h"
#include "values/values.h"

#include "base/text.h"
#include "evaluator/infer.h"
#include "lang/facts.h"

#include <string.h>

typedef struct Host {
    KpHost callbacks;
    KpState *state;
    KpArena arena;
    PyObject *answers;
    PyObject *cause;    /* the exception behind the error, when the user's code raised one */
    KpValue tuples[16]; /* the latest: an unrolled loop may ask for a long one on every trip */
    unsigned tuple_count;
} Host;

/* Steals `detail`, which may be NULL after a failure. */
static PyObject *make_question(KpQuestion kind, const void *subject, PyObject *detail)
{
    return Py_BuildValue("(iKN)", kind, (unsigned long long)(uintptr_t)subject, detail);
}

static PyObject *recall(Host *host, PyObject *question)
{
    return Py_XNewRef(PyDict_GetItemWithError(host->answers, question));
}

static bool refuse_missing(Host *host, const KpMissing *missing, KpError *error)
{
    Py_XDECREF(host->cause);
    host->cause = PyObject_CallFunction(host->state->exceptions[KP_EXCEPTION_UNSUPPORTED], "s",
                                        missing->message);
    return kp_error_set(error, host->cause ? KP_ERROR_COMPILE : KP_ERROR_HOST, NULL, "%s",
                        missing->message);
}

static bool convert(Host *host, PyObject *answer, KpValue *value)
{
    for (size_t k = 0; k < KP_COUNT(host->tuples); k++) {
        if (host->tuples[k].handle == answer) {
            *value = host->tuples[k];
            return true;
        }
    }
    if (!kp_convert_object(host->state, &host->arena, answer, value))
        return false;
    if (value->kind == KP_VALUE_TUPLE)
        host->tuples[host->tuple_count++ % KP_COUNT(host->tuples)] = *value;
    return true;
}

/* Ends a callback. Steals `question` and `answer`; with no answer, the value is UNBOUND. */
static bool reply(Host *host, PyObject *question, PyObject *answer, KpValue *value, KpError *error)
{
    if (!answer && !PyErr_Occurred())
        answer = Py_NewRef(host->state->unbound);
    *value = (KpValue){.kind = KP_VALUE_UNBOUND};
    KpMissing missing = {0};
    bool done = answer && PyDict_SetItem(host->answers, question, answer) == 0 &&
                (answer == host->state->unbound ||
                 (kp_find_missing(answer, &missing) && convert(host, answer, value)));
    Py_XDECREF(answer);
    Py_XDECREF(question);
    if (!done)
        return kp_error_set(error, KP_ERROR_HOST, NULL, "Python raised an exception");
    return !missing.message || refuse_missing(host, &missing, error);
}

/* Reports that the user's code raised. Steals `exception`, which is kp_take_exception's. */
static bool blame(Host *host, const char *what, PyObject *exception, KpError *error)
{
    PyObject *summary = exception ? kp_summarize_exception(exception) : NULL;
    const char *text = summary ? PyUnicode_AsUTF8AndSize(summary, NULL) : NULL;
    if (text) {
        kp_error_set(error, kp_kind_of_exception(exception), NULL, "%s raised %s", what, text);
        Py_XDECREF(host->cause);
        host->cause = Py_NewRef(exception);
    } else {
        kp_error_set(error, KP_ERROR_HOST, NULL, "Python raised an exception");
    }
    Py_XDECREF(summary);
    Py_XDECREF(exception);
    return false;
}

/* A type or a function of the module `home`. NULL, with nothing raised, for any other name. */
static PyObject *find_in_home(KpState *state, const char *home, PyObject *name)
{
    PyObject *module = PyImport_ImportModule(home);
    PyObject *found = module ? PyObject_GetAttr(module, name) : NULL;
    Py_XDECREF(module);
    if (!found && PyErr_ExceptionMatches(PyExc_AttributeError))
        PyErr_Clear();
    KpMissing missing;
    if (found && !Py_IS_TYPE(found, state->function_type) &&
        !kp_builtin_from_python(state, found) && !kp_type_from_python(state, found) &&
        !(kp_find_missing(found, &missing) && missing.message))
        Py_CLEAR(found);
    return found;
}

PyObject *kp_find_unprefixed(KpState *state, PyObject *name)
{
    PyObject *found = find_in_home(state, "kernpkg", name);
    return found || PyErr_Occurred() ? found : find_in_home(state, "kernpkg.types", name);
}

static PyObject *find_name(Host *host, const KpDecorated *scope, PyObject *name)
{
    PyObject *found;
    if (kp_find_name(scope, name, &found) && !found && !PyDict_Contains(scope->cells, name))
        found = kp_find_unprefixed(host->state, name);
    return kp_snapshot(host->state, kp_as_meant_in(scope, found));
}

static bool lookup(KpHost *callbacks, const KpDefinition *scope, const char *name, KpValue *value,
                   KpError *error)
{
    Host *host = (Host *)callbacks;
    PyObject *question = make_question(KP_ASK_NAME, scope, PyUnicode_FromString(name));
    PyObject *answer = question ? recall(host, question) : NULL;
    if (question && !answer)
        answer = find_name(host, scope->handle, PyTuple_GetItem(question, 2));
    return reply(host, question, answer, value, error);
}

static bool attribute(KpHost *callbacks, const KpValue *object, const char *name, KpValue *value,
                      KpError *error)
{
    Host *host = (Host *)callbacks;
    PyObject *owner =
        object->handle ? object->handle : (PyObject *)kp_struct_class(host->state, object->type);
    PyObject *question =
        owner ? make_question(KP_ASK_ATTRIBUTE, owner, PyUnicode_FromString(name)) : NULL;
    PyObject *answer = question ? recall(host, question) : NULL;
    if (question && !answer &&
        !(answer = kp_snapshot(host->state, PyObject_GetAttrString(owner, name)))) {
        if (!PyErr_ExceptionMatches(PyExc_AttributeError)) {
            Py_DECREF(question);
            return blame(host, "reading this attribute", kp_take_exception(), error);
        }
        PyErr_Clear();
    }
    return reply(host, question, answer, value, error);
}

static PyObject *identify_all(const KpValue *values, uint32_t count);

/* Equal only for the same value, where Python would equate 1, 1.0 and True, or 0.0 and -0.0. */
static PyObject *identify(const KpValue *value)
{
    switch (value->kind) {
    case KP_VALUE_LITERAL:
    case KP_VALUE_CONSTANT:
        if (!kp_is_scalar(value->type))
            return Py_BuildValue("(iy#)", value->type, value->bytes,
                                 (Py_ssize_t)kp_bytes_of(value->type));
        return Py_BuildValue("(iiK)", value->kind, value->type,
                             (unsigned long long)value->scalar.u);
    case KP_VALUE_STRING:
        return PyUnicode_FromString(value->text);
    case KP_VALUE_TUPLE:
        return Py_BuildValue("(NN)", PyLong_FromVoidPtr(value->handle),
                             identify_all(value->items, value->count));
    case KP_VALUE_BUILTIN:
        return Py_BuildValue("(is)", value->kind, value->builtin->name);
    default:
        return Py_BuildValue("(iiN)", value->kind, value->type, PyLong_FromVoidPtr(value->handle));
    }
}

static PyObject *identify_all(const KpValue *values, uint32_t count)
{
    PyObject *tuple = PyTuple_New(count);
    for (uint32_t index = 0; tuple && index < count; index++) {
        PyObject *item = identify(&values[index]);
        if (!item || PyTuple_SetItem(tuple, index, item) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* The dict in which a STATIC node runs. An unbound name is left for Python to miss, or to skip. */
static PyObject *gather_names(Host *host, const KpDefinition *scope, const KpNode *node,
                              const KpValue *locals, KpError *error)
{
    const KpStatic *expression = node->handle;
    PyObject *names = PyDict_New();
    for (Py_ssize_t index = 0; names && index < PyList_Size(expression->outer_names); index++) {
        PyObject *name = PyList_GetItem(expression->outer_names, index);
        const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
        KpValue value;
        if (!text || !lookup(&host->callbacks, scope, text, &value, error) ||
            (value.handle && PyDict_SetItem(names, name, value.handle) < 0))
            Py_CLEAR(names);
    }
    for (uint32_t index = 0; names && index < node->items.count; index++) {
        PyObject *local = kp_convert_value(host->state, &locals[index]);
        if (!local || PyDict_SetItemString(names, node->items.at[index].text, local) < 0)
            Py_CLEAR(names);
        Py_XDECREF(local);
    }
    return names;
}

static bool note_run(Host *host, const KpStatic *expression, PyObject *identity, PyObject *names,
                     PyObject *result)
{
    PyObject *question = make_question(KP_ASK_STATIC_RUN, expression, Py_NewRef(identity));
    PyObject *run = question ? PyTuple_Pack(2, names, result) : NULL;
    bool done = run && PyDict_SetItem(host->answers, question, run) == 0;
    Py_XDECREF(run);
    Py_XDECREF(question);
    return done;
}

static bool evaluate(KpHost *callbacks, const KpDefinition *scope, const KpNode *node,
                     const KpValue *locals, KpValue *value, KpError *error)
{
    Host *host = (Host *)callbacks;
    const KpStatic *expression = node->handle;
    if (expression->exception)
        return blame(host, "static()", Py_NewRef(expression->exception), error);
    PyObject *question =
        make_question(KP_ASK_STATIC, expression, identify_all(locals, node->items.count));
    PyObject *answer = NULL, *names = NULL;
    if (question)
        answer = expression->result ? Py_NewRef(expression->result) : recall(host, question);
    if (question && !answer && (names = gather_names(host, scope, node, locals, error))) {
        answer = kp_snapshot(host->state, kp_run_static(expression, names));
        if (answer && !note_run(host, expression, PyTuple_GetItem(question, 2), names, answer))
            Py_CLEAR(answer);
        Py_DECREF(names);
        if (!answer) {
            Py_DECREF(question);
            return blame(host, "static()", kp_take_exception(), error);
        }
    }
    return reply(host, question, answer, value, error);
}

/* The names that `scope` sees, less those of Python's built-ins that kernels lack. */
static PyObject *visible_names(Host *host, const KpDecorated *scope)
{
    PyObject *names = PyDict_Keys(scope->globals), *name, *object;
    for (Py_ssize_t at = 0; names && PyDict_Next(scope->cells, &at, &name, &object);)
        if (PyList_Append(names, name) < 0)
            Py_CLEAR(names);
    for (Py_ssize_t at = 0; names && PyDict_Next(scope->builtins, &at, &name, &object);)
        if ((kp_builtin_from_python(host->state, object) || PyBool_Check(object) ||
             kp_type_from_python(host->state, object)) &&
            PyList_Append(names, name) < 0)
            Py_CLEAR(names);
    return names;
}

static const char *suggest(KpHost *callbacks, const KpDefinition *scope, const KpValue *object,
                           const char *name)
{
    Host *host = (Host *)callbacks;
    if (object && !object->handle)
        return NULL;
    PyObject *names = object ? PyObject_Dir(object->handle) : visible_names(host, scope->handle);
    KpSuggestion suggestion = {.typed = name};
    for (Py_ssize_t index = 0; names && index < PyList_Size(names); index++) {
        const char *candidate = PyUnicode_AsUTF8AndSize(PyList_GetItem(names, index), NULL);
        if (candidate)
            kp_suggest(&suggestion, candidate);
        else
            PyErr_Clear();
    }
    size_t size_bytes = suggestion.best ? strlen(suggestion.best) + 1 : 0;
    char *best = size_bytes ? kp_arena_try_alloc(&host->arena, size_bytes) : NULL;
    if (best)
        memcpy(best, suggestion.best, size_bytes);
    Py_XDECREF(names);
    PyErr_Clear(); /* the error that wanted a suggestion matters more */
    return best;
}

static Host open_host(KpState *state, PyObject *answers)
{
    state->has_used_default_types = true; /* lowering gives literals their types */
    return (Host){{lookup, attribute, evaluate, suggest}, .state = state, .answers = answers};
}

static void close_host(Host *host)
{
    if (host->cause && PyErr_Occurred())
        kp_set_cause(host->cause);
    Py_XDECREF(host->cause);
    kp_arena_free(&host->arena);
}

/* Adds what it reads to `answers`. */
static KpProgram *lower_with(KpKernel *kernel, const KpOptions *options, PyObject *answers,
                             KpArena *arena, KpFacts *facts, bool has_rules)
{
    Host host = open_host(kp_state_of((PyObject *)kernel), answers);
    KpError error = {0};
    const KpDefinition *definition = &kernel->decorated.definition;
    if (kernel->instances)
        return kp_raise(host.state, KP_EXCEPTION_ARGUMENT,
                        "kernel `%U` is generic; use the one that overload() gives for its types",
                        kernel->decorated.name);
    KpProgram *program =
        facts ? kp_lower_with_facts(&host.callbacks, definition, options, arena, facts, &error)
              : (has_rules ? kp_lower_with_rules : kp_lower_kernel)(&host.callbacks, definition,
                                                                    options, &error);
    if (!program)
        kp_raise_error(host.state, &error);
    kp_error_clear(&error);
    close_host(&host);
    return program;
}

static KpProgram *lower(KpKernel *kernel, const KpOptions *options, KpArena *arena, KpFacts *facts,
                        bool has_rules)
{
    /* Works on a copy, so that a failure fixes nothing. Answers are only ever added, so a change in
     * their number means that another thread got in first; its answers then stand. */
    for (;;) {
        Py_ssize_t known = PyDict_Size(kernel->answers);
        uint64_t unload_count = kernel->unload_count;
        PyObject *answers = PyDict_Copy(kernel->answers);
        KpProgram *program =
            answers ? lower_with(kernel, options, answers, arena, facts, has_rules) : NULL;
        bool overtaken = program && (PyDict_Size(kernel->answers) != known ||
                                     kernel->unload_count != unload_count);
        if (program && (overtaken || PyDict_Update(kernel->answers, answers) < 0)) {
            kp_program_free(program);
            program = NULL;
        }
        Py_XDECREF(answers);
        if (!overtaken)
            return program;
    }
}

KpProgram *kp_lower(KpKernel *kernel, const KpOptions *options)
{
    return lower(kernel, options, NULL, NULL, false);
}

KpProgram *kp_lower_stating(KpKernel *kernel, const KpOptions *options, KpArena *arena,
                            KpFacts *facts)
{
    return lower(kernel, options, arena, facts, false);
}

KpProgram *kp_lower_for_derivatives(KpKernel *kernel, const KpOptions *options)
{
    return lower(kernel, options, NULL, NULL, true);
}

bool kp_preview_facts(KpKernel *kernel, const KpOptions *options, KpArena *arena, KpFacts *facts)
{
    PyObject *answers = PyDict_New();
    KpProgram *program = answers ? lower_with(kernel, options, answers, arena, facts, false) : NULL;
    bool done = program;
    kp_program_free(program);
    Py_XDECREF(answers);
    return done;
}

bool kp_has_read_redefined(const KpKernel *kernel)
{
    KpState *state = kp_state_of((PyObject *)kernel);
    PyObject *question, *answer;
    for (Py_ssize_t at = 0; PyDict_Next(kernel->answers, &at, &question, &answer);)
        if (kp_gained_rule_since(state, answer, kernel->settings.epoch) ||
            (Py_IS_TYPE(answer, state->function_type) &&
             ((KpFunction *)answer)->redefined_at > kernel->settings.epoch &&
             PyLong_AsLong(PyTuple_GetItem(question, 0)) != KP_ASK_STATIC))
            return true;
    return false;
}

PyObject *kp_call_function(KpState *state, PyObject *function, PyObject *arguments,
                           PyObject *keywords, const KpOptions *options)
{
    Host host = open_host(state, PyDict_New());
    KpValue callee;
    PyObject *result = NULL;
    if (host.answers && kp_convert_object(state, &host.arena, function, &callee))
        result = kp_request_call(state, &callee, arguments, keywords, &host.callbacks, options,
                                 callee.kind == KP_VALUE_FUNCTION && callee.definition->is_library
                                     ? &((KpFunction *)function)->memo
                                     : NULL);
    close_host(&host);
    Py_XDECREF(host.answers);
    return result;
}

bool kp_infer_types(KpState *state, KpRequest request, KpArena *arena, KpType *types,
                    KpValue *result)
{
    Host host = open_host(state, PyDict_New());
    KpError error = {0};
    request.host = &host.callbacks;
    bool done = host.answers && (kp_infer_call(&request, arena, types, result, &error) ||
                                 kp_raise_error(state, &error));
    kp_error_clear(&error);
    close_host(&host);
    Py_XDECREF(host.answers);
    return done;
}
