#include "functions/function.h"

#include "functions/host.h"
#include "functions/overloads.h"
#include "functions/pickling.h"
#include "kernels/kernel_module.h"
#include "signature.h"

#include <string.h>

KpFunction *kp_new_function(KpState *state, PyObject *function, PyObject *name, PyObject *module)
{
    KpDecorated *self = kp_decorate(state, state->function_type, function, name, module);
    if (self)
        self->definition.is_library = self->definition.keeps_32_bits;
    return (KpFunction *)self;
}

/* Takes NULL. */
static PyObject *enlist(PyObject *function)
{
    if (function && !((KpDecorated *)function)->definition.is_library)
        kp_module_add((KpDecorated *)function);
    return function;
}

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
    KpFunction *newest = kp_new_function(state, values[0], values[1], values[2]);
    PyObject *result = newest ? kp_join_overloads(state, newest) : NULL;
    Py_XDECREF((PyObject *)newest);
    return enlist(result);
}

static PyObject *function_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    static const KpSignature signature = {
        "Function",
        1,
        {KP_NAME_func, KP_NAME_key, KP_NAME_namespace, KP_NAME_module, KP_NAME_code_transformers}};
    KpState *state = PyType_GetModuleState(type);
    PyObject *values[5];
    if (!kp_bind_tuple(state, &signature, arguments, keywords, values) ||
        !kp_refuse_argument(state, "code_transformers", values[4]))
        return NULL;
    return enlist((PyObject *)kp_new_function(state, values[0], values[1], values[3]));
}

static PyMethodDef functions[] = {
    {"func", KP_METHOD(func), METH_VARARGS | METH_KEYWORDS,
     "func(f=None, *, name=None, module=None)\n--\n\n"
     "Decorate a function so that kernels, and other such functions, can call it.\n\n"
     "Each parameter needs a type annotation, and may have a default. The result's type is\n"
     "inferred if it is not annotated. `name` is the name that messages use.\n\n"
     "A function with the name of an earlier one in the same scope overloads it, or replaces it\n"
     "if their parameters have the same types."},
    {0},
};

const KpSettings *kp_function_settings(KpState *state, KpFunction *self)
{
    bool is_fresh = self->settings.epoch == state->config_epoch ||
                    kp_read_settings(state, ((KpModule *)self->decorated.module)->overrides, NULL,
                                     &self->settings);
    return is_fresh ? &self->settings : NULL;
}

static PyObject *function_call(PyObject *object, PyObject *arguments, PyObject *keywords)
{
    KpState *state = kp_state_of(object);
    const KpSettings *settings = kp_function_settings(state, (KpFunction *)object);
    if (!settings)
        return NULL;
    KpOptions options = settings->code;
    return kp_call_function(state, object, arguments, keywords, &options);
}

static void function_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    kp_clear_settings(&((KpFunction *)self)->settings);
    kp_forget(&((KpFunction *)self)->memo);
    kp_decorated_dealloc(self);
}

static PyType_Spec function_spec = {
    .name = "kernpkg.Function",
    .basicsize = sizeof(KpFunction),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
    .slots =
        (PyType_Slot[]){
            {Py_tp_doc,
             "Function(func, key=None, namespace=None, module=None, code_transformers=None)\n--\n\n"
             "A function that kernels can call; @func makes one. Called from Python, it follows\n"
             "a kernel's rules. As an annotation, it is a parameter that takes a function."},
            {Py_tp_new, function_new},
            {Py_tp_call, function_call},
            {Py_tp_repr, kp_decorated_repr},
            {Py_tp_members, kp_decorated_members},
            {Py_tp_methods, (PyMethodDef[]){KP_SHARED_PICKLE_METHODS, {0}}},
            {Py_tp_traverse, kp_decorated_traverse},
            {Py_tp_dealloc, function_dealloc},
            {0},
        },
};

bool kp_init_functions(PyObject *module, KpState *state)
{
    return (state->function_type = kp_add_type(module, &function_spec, NULL)) &&
           PyModule_AddFunctions(module, functions) == 0;
}
