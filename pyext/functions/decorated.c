#include "functions/decorated.h"

#include "errors.h"
#include "interop/foreign.h"
#include "kernels/kernel_module.h"
#include "signature.h"

#include <string.h>

enum { MAX_WRAPPERS = 100 };

PyObject *kp_keep(KpDecorated *self, PyObject *object)
{
    bool kept = object && PyList_Append(self->kept, object) == 0;
    Py_XDECREF(object);
    return kept ? object : NULL;
}

void *kp_keep_memory(KpDecorated *self, size_t size_bytes)
{
    void *memory = kp_arena_try_alloc(&self->arena, size_bytes);
    return memory ? memory : PyErr_NoMemory();
}

const char *kp_keep_text(KpDecorated *self, PyObject *text)
{
    return kp_keep(self, text) ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
}

bool kp_raise_at(const KpDecorated *self, const KpNode *node, KpErrorKind kind, const char *format,
                 ...)
{
    const KpDefinition *definition = &self->definition;
    KpPosition position = {
        .path = definition->path, .function = definition->name, .line = node->line};
    if (node->line - definition->first_line < definition->line_count) {
        position.line_text = definition->lines[node->line - definition->first_line];
        position.column = node->column;
        position.end_column =
            node->end_line == node->line ? node->end_column : (uint32_t)strlen(position.line_text);
    }
    va_list arguments;
    va_start(arguments, format);
    PyObject *message = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    const char *text = message ? PyUnicode_AsUTF8AndSize(message, NULL) : NULL;
    if (text)
        kp_raise_error(kp_state_of((PyObject *)self),
                       &(KpError){.kind = kind, .position = position, .message = text});
    Py_XDECREF(message);
    return false;
}

bool kp_find_name(const KpDecorated *self, PyObject *name, PyObject **found)
{
    PyObject *cell = PyDict_GetItemWithError(self->cells, name);
    if (cell) {
        /* An empty cell hides the global of the same name, as in Python. */
        *found = PyObject_GetAttrString(cell, "cell_contents");
        if (!*found && PyErr_ExceptionMatches(PyExc_ValueError))
            PyErr_Clear();
    } else {
        *found = PyDict_GetItemWithError(self->globals, name);
        if (!*found && !PyErr_Occurred())
            *found = PyDict_GetItemWithError(self->builtins, name);
        Py_XINCREF(*found);
    }
    return *found || !PyErr_Occurred();
}

/* The Python function beneath any other decorators. */
static PyObject *unwrap(KpState *state, PyObject *decorated)
{
    PyObject *function = Py_NewRef(decorated);
    for (int depth = 0; depth < MAX_WRAPPERS; depth++) {
        PyObject *inner = PyObject_GetAttrString(function, "__wrapped__");
        if (!inner && !PyErr_ExceptionMatches(PyExc_MemoryError)) {
            PyErr_Clear();
            break;
        }
        Py_DECREF(function);
        if (!(function = inner))
            return NULL;
    }
    if (Py_IS_TYPE(function, state->python_function_type))
        return function;
    kp_raise(state, KP_EXCEPTION_ARGUMENT,
             "only a function written with def can be decorated, not %s; "
             "give options by keyword",
             kp_type_name_of(function).text);
    Py_DECREF(function);
    return NULL;
}

static bool read_name(KpState *state, KpDecorated *self, PyObject *name)
{
    if (kp_given(name) && !PyUnicode_Check(name))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "`name` must be a str, not %R", name);
    self->name =
        kp_given(name) ? Py_NewRef(name) : PyObject_GetAttrString(self->function, "__name__");
    return self->name && (self->definition.name = PyUnicode_AsUTF8AndSize(self->name, NULL));
}

/* Makes help(), inspect and documentation tools see the function. */
static bool copy_attributes(KpDecorated *self)
{
    static const char *const names[] = {"__module__", "__name__", "__qualname__", "__doc__"};
    for (size_t index = 0; index < KP_COUNT(names); index++) {
        PyObject *value = PyObject_GetAttrString(self->function, names[index]);
        bool copied = value && PyDict_SetItemString(self->dict, names[index], value) == 0;
        Py_XDECREF(value);
        if (!copied)
            return false;
    }
    return PyDict_SetItemString(self->dict, "__wrapped__", self->function) == 0;
}

static bool is_in_library(const KpDecorated *self)
{
    static const char package[] = "kernpkg.lib.";
    KpState *state = kp_state_of((PyObject *)self);
    PyObject *name = PyDict_GetItem(self->globals, state->names[KP_NAME___name__]);
    const char *text = name && PyUnicode_Check(name) ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
    PyErr_Clear(); /* the library's names are ASCII, which cannot fail */
    return text && strncmp(text, package, sizeof(package) - 1) == 0;
}

PyObject *kp_as_meant_in(const KpDecorated *self, PyObject *object)
{
    KpState *state = kp_state_of((PyObject *)self);
    PyObject *meant;
    if (object && PyType_Check(object) &&
        (!kp_optional_attribute(state, object, KP_NAME__in_kernels_, &meant) || meant)) {
        Py_DECREF(object);
        return meant;
    }
    KpType type = object == (PyObject *)&PyFloat_Type  ? KP_F32
                  : object == (PyObject *)&PyLong_Type ? KP_I32
                                                       : KP_VOID;
    if (!type || !self->definition.keeps_32_bits)
        return object;
    Py_DECREF(object);
    return Py_NewRef((PyObject *)state->scalar_types[type]);
}

static bool read_scope(KpDecorated *self)
{
    if (!(self->globals = PyObject_GetAttrString(self->function, "__globals__")))
        return false;
    self->definition.keeps_32_bits = is_in_library(self);
    return (self->builtins = PyObject_GetAttrString(self->function, "__builtins__")) &&
           (self->cells = kp_call_python("kernpkg._introspection", "cells", "(O)", self->function));
}

static bool read_lines(KpDecorated *self, PyObject *lines)
{
    Py_ssize_t count = PyList_Size(lines);
    const char **texts = kp_keep_memory(self, (size_t)count * sizeof(*texts));
    if (!texts)
        return false;
    for (Py_ssize_t index = 0; index < count; index++)
        if (!(texts[index] = kp_keep_text(self, Py_NewRef(PyList_GetItem(lines, index)))))
            return false;
    self->definition.lines = texts;
    self->definition.line_count = (uint32_t)count;
    return true;
}

static bool read_source(KpDecorated *self)
{
    KpDefinition *definition = &self->definition;
    PyObject *path, *tree, *lines; /* borrowed */
    PyObject *source = kp_call_python("kernpkg._source", "capture", "(O)", self->function);
    bool done = source &&
                PyArg_ParseTuple(source, "OIOO", &path, &definition->first_line, &tree, &lines) &&
                (path = kp_keep(self, PyUnicode_EncodeFSDefault(path))) &&
                (definition->path = PyBytes_AsString(path));
    if (done && PyUnicode_Check(tree))
        done = kp_raise_at(self, &(KpNode){.line = definition->first_line}, KP_ERROR_COMPILE, "%U",
                           tree);
    const KpNode *refusal = NULL;
    done = done && read_lines(self, lines) && kp_read_parameters(self, tree, &refusal) &&
           kp_read_body(self, tree);
    if (refusal)
        definition->body = (KpNodes){refusal, 1};
    Py_XDECREF(source);
    return done;
}

KpDecorated *kp_decorate(KpState *state, PyTypeObject *type, PyObject *function, PyObject *name,
                         PyObject *module)
{
    KpDecorated *self = (KpDecorated *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->definition.handle = self;
    if ((self->kept = PyList_New(0)) && (self->dict = PyDict_New()) &&
        (self->function = unwrap(state, function)) && read_name(state, self, name) &&
        (self->module = kp_module_for(state, module, self->function, self->name)) &&
        copy_attributes(self) && read_scope(self) && read_source(self))
        return self;
    Py_DECREF(self);
    return NULL;
}

KpDecorated *kp_derive(KpDecorated *original)
{
    KpDecorated *self = (KpDecorated *)PyType_GenericAlloc(Py_TYPE((PyObject *)original), 0);
    if (!self)
        return NULL;
    self->definition = original->definition;
    self->definition.handle = self;
    self->original = original;
    self->function = Py_NewRef(original->function);
    self->name = Py_NewRef(original->name);
    self->module = Py_NewRef(original->module);
    self->cells = Py_NewRef(original->cells);
    self->globals = Py_NewRef(original->globals);
    self->builtins = Py_NewRef(original->builtins);
    if (!(self->kept = Py_BuildValue("[O]", original)) ||
        !(self->dict = PyDict_Copy(original->dict)))
        Py_CLEAR(self);
    return self;
}

bool kp_refuse_argument(KpState *state, const char *name, PyObject *value)
{
    bool given = false;
    return kp_read_flag(value, &given) &&
           (!given || kp_raise(state, KP_EXCEPTION_UNSUPPORTED,
                               "`%s` is not supported, as kernpkg compiles a function's own "
                               "source; generate that with kernpkg.exec_source()",
                               name));
}

bool kp_check_decorator_call(KpState *state, const char *decorator, PyObject *arguments)
{
    return PyTuple_Size(arguments) <= 1 ||
           kp_raise(state, KP_EXCEPTION_ARGUMENT,
                    "%s() takes only the function by position; give the rest by keyword",
                    decorator);
}

PyObject *kp_partial_decorator(PyObject *core, const char *decorator, PyObject *keywords)
{
    PyObject *functools = NULL, *partial = NULL, *arguments = NULL, *result = NULL;
    if ((functools = PyImport_ImportModule("functools")) &&
        (partial = PyObject_GetAttrString(functools, "partial")) &&
        (arguments = Py_BuildValue("(N)", PyObject_GetAttrString(core, decorator))))
        result = PyObject_Call(partial, arguments, keywords);
    Py_XDECREF(arguments);
    Py_XDECREF(partial);
    Py_XDECREF(functools);
    return result;
}

int kp_decorated_traverse(PyObject *object, visitproc visit, void *arg)
{
    KpDecorated *self = (KpDecorated *)object;
    PyObject *fields[] = {(PyObject *)Py_TYPE(object),
                          self->kept,
                          self->function,
                          self->name,
                          self->module,
                          self->cells,
                          self->globals,
                          self->builtins,
                          self->dict};
    for (size_t index = 0; index < KP_COUNT(fields); index++)
        Py_VISIT(fields[index]);
    return 0;
}

void kp_decorated_dealloc(PyObject *object)
{
    KpDecorated *self = (KpDecorated *)object;
    PyTypeObject *type = Py_TYPE(object);
    PyObject_GC_UnTrack(object);
    kp_module_remove(self);
    if (self->weak_references)
        PyObject_ClearWeakRefs(object);
    Py_CLEAR(self->kept);
    Py_CLEAR(self->function);
    Py_CLEAR(self->name);
    Py_CLEAR(self->module);
    Py_CLEAR(self->cells);
    Py_CLEAR(self->globals);
    Py_CLEAR(self->builtins);
    Py_CLEAR(self->dict);
    kp_arena_free(&self->arena);
    PyObject_GC_Del(object);
    Py_DECREF(type);
}

PyObject *kp_decorated_repr(PyObject *self)
{
    return PyUnicode_FromFormat("<%s %U>", kp_type_name_of(self).text, ((KpDecorated *)self)->name);
}

PyMemberDef kp_decorated_members[] = {
    {"key", T_OBJECT, offsetof(KpDecorated, name), READONLY, "The name that messages use."},
    {"func", T_OBJECT, offsetof(KpDecorated, function), READONLY, "The Python function."},
    {"module", T_OBJECT, offsetof(KpDecorated, module), READONLY, "The Module that it is in."},
    {"__dict__", T_OBJECT, offsetof(KpDecorated, dict), READONLY, NULL},
    {"__dictoffset__", T_PYSSIZET, offsetof(KpDecorated, dict), READONLY, NULL},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(KpDecorated, weak_references), READONLY, NULL},
    {0},
};

bool kp_init_decoration(PyObject *module, KpState *state)
{
    (void)module;
    PyObject *types = PyImport_ImportModule("types");
    if (types)
        state->python_function_type = (PyTypeObject *)PyObject_GetAttrString(types, "FunctionType");
    Py_XDECREF(types);
    return state->python_function_type;
}
