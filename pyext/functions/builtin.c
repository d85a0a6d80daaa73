#include "functions/builtin.h"

#include "errors.h"
#include "functions/grad.h"
#include "functions/pickling.h"
#include "functions/request.h"
#include "values/types.h"

#include <string.h>

typedef struct Builtin {
    PyObject ob_base;
    const KpBuiltin *row;
} Builtin;

static const KpBuiltin *row_of(PyObject *self)
{
    return ((Builtin *)self)->row;
}

const KpBuiltin *kp_builtin_from_python(KpState *state, PyObject *object)
{
    /* Only objects that hash by identity are looked up, so no code of the user's runs. */
    if (PyCFunction_Check(object) || PyType_CheckExact(object))
        object = PyDict_GetItem(state->builtin_aliases, object);
    return object && Py_IS_TYPE(object, state->builtin_type) ? row_of(object) : NULL;
}

static PyObject *builtin_call(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    KpState *state = kp_state_of(self);
    if (self == state->static_builtin) {
        if (PyTuple_Size(arguments) != 1 || (keywords && PyDict_Size(keywords)))
            return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                            "static() takes one expression, with no keyword");
        return Py_NewRef(PyTuple_GetItem(arguments, 0));
    }
    if (strcmp(row_of(self)->name, "grad") == 0)
        return kp_make_grad(state, arguments, keywords);
    KpValue callee = {KP_VALUE_BUILTIN, .builtin = row_of(self), .handle = self};
    KpOptions options = KP_USUAL_OPTIONS;
    options.has_wide_floats = kp_default_types(state).of_float == KP_F64;
    options.has_wide_integers = kp_default_types(state).of_int == KP_I64;
    return kp_request_call(state, &callee, arguments, keywords, NULL, &options, &state->memo);
}

static PyObject *builtin_repr(PyObject *self)
{
    return PyUnicode_FromFormat("<built-in kernpkg.%s>", row_of(self)->name);
}

static PyObject *get_name(PyObject *self, void *unused)
{
    (void)unused;
    return PyUnicode_FromString(row_of(self)->name);
}

static PyObject *get_doc(PyObject *self, void *unused)
{
    (void)unused;
    const KpBuiltin *row = row_of(self);
    return PyUnicode_FromFormat("%s%s\n\n%s", row->name, row->signature, row->doc);
}

static PyType_Spec builtin_spec = {
    .name = "kernpkg.Builtin",
    .basicsize = sizeof(Builtin),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE |
             Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots =
        (PyType_Slot[]){
            {Py_tp_call, builtin_call},
            {Py_tp_repr, builtin_repr},
            {Py_tp_methods, (PyMethodDef[]){KP_SHARED_PICKLE_METHODS, {0}}},
            {Py_tp_traverse, kp_traverse_type},
            {Py_tp_getset,
             (PyGetSetDef[]){{"__name__", .get = get_name}, {"__doc__", .get = get_doc}, {0}}},
            {0},
        },
};

/* Lets the function of the same name in `home` stand for `builtin`, if this Python has one. */
static bool add_alias(KpState *state, PyObject *home, PyObject *builtin)
{
    PyObject *alias = PyDict_GetItemString(PyModule_GetDict(home), row_of(builtin)->name);
    return !alias || PyDict_SetItem(state->builtin_aliases, alias, builtin) == 0;
}

static bool add_row(KpState *state, const KpBuiltin *row, PyObject *module, PyObject *exported,
                    PyObject *python, PyObject *math)
{
    PyObject *builtin = PyType_GenericAlloc(state->builtin_type, 0);
    if (!builtin)
        return false;
    ((Builtin *)builtin)->row = row;
    if (strcmp(row->name, "static") == 0)
        state->static_builtin = Py_NewRef(builtin);
    bool done =
        (!(row->homes & KP_HOME_KERNPKG) ||
         PyDict_SetItemString(exported, row->name, builtin) == 0) &&
        (!(row->homes & KP_HOME_PYTHON) || add_alias(state, python, builtin)) &&
        (!(row->homes & KP_HOME_MATH) || add_alias(state, math, builtin)) &&
        (!(row->homes & (KP_HOME_HOST | KP_HOME_TYPES)) || add_alias(state, module, builtin)) &&
        (!(row->homes & KP_HOME_PRIVATE) || PyModule_AddObjectRef(module, row->name, builtin) == 0);
    Py_DECREF(builtin);
    return done;
}

bool kp_init_builtins(PyObject *module, KpState *state)
{
    PyObject *exported = NULL, *python = NULL, *math = NULL;
    bool done = (state->builtin_type = kp_add_type(module, &builtin_spec, NULL)) &&
                (state->builtin_aliases = PyDict_New()) && (exported = PyDict_New()) &&
                (python = PyImport_ImportModule("builtins")) &&
                (math = PyImport_ImportModule("math")) &&
                PyModule_AddObjectRef(module, "builtin_functions", exported) == 0;
    for (size_t index = 0; done && kp_builtin_at(index); index++)
        done = add_row(state, kp_builtin_at(index), module, exported, python, math);
    Py_XDECREF(math);
    Py_XDECREF(python);
    Py_XDECREF(exported);
    return done;
}
