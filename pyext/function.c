#include "function.h"

#include "decorated.h"
#include "errors.h"
#include "signature.h"

static PyObject *func(PyObject *module, PyObject *arguments, PyObject *keywords)
{
    static const KpSignature signature = {"func", 0, {KP_NAME_f, KP_NAME_name, KP_NAME_module}};
    KpState *state = PyModule_GetState(module);
    PyObject *values[3];
    if (!kp_check_decorator_call(state, "func", arguments) ||
        !kp_bind_tuple(state, &signature, arguments, keywords, values))
        return NULL;
    if (!kp_given(values[0]))
        return kp_partial_decorator(module, "func", keywords);
    return (PyObject *)kp_decorate(state, state->function_type, values[0], values[1], values[2]);
}

static PyMethodDef functions[] = {
    {"func", KP_METHOD(func), METH_VARARGS | METH_KEYWORDS,
     "func(f=None, *, name=None, module=None)\n--\n\n"
     "Decorate a function so that kernels, and other such functions, can call it.\n\n"
     "Each parameter needs a type annotation, and may have a default. The result's type is\n"
     "inferred if it is not annotated. `name` is the name that messages use."},
    {0},
};

static PyObject *function_call(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    (void)arguments, (void)keywords;
    return kp_raise(kp_state_of(self), KP_EXCEPTION_UNSUPPORTED,
                    "function `%U` can only be called from a kernel; its attribute `func` is the "
                    "plain Python function",
                    ((KpDecorated *)self)->name);
}

static PyType_Spec function_spec = {
    .name = "kernpkg.Function",
    .basicsize = sizeof(KpDecorated),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE |
             Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots =
        (PyType_Slot[]){
            {Py_tp_doc, "A function that kernels can call; @func makes one."},
            {Py_tp_call, function_call},
            {Py_tp_repr, kp_decorated_repr},
            {Py_tp_members, kp_decorated_members},
            {Py_tp_traverse, kp_decorated_traverse},
            {Py_tp_dealloc, kp_decorated_dealloc},
            {0},
        },
};

bool kp_init_functions(PyObject *module, KpState *state)
{
    return (state->function_type = kp_add_type(module, &function_spec, NULL)) &&
           PyModule_AddFunctions(module, functions) == 0;
}
