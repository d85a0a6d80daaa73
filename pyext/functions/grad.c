#include "functions/grad.h"

#include "errors.h"
#include "functions/builtin.h"
#include "functions/function.h"
#include "functions/host.h"
#include "functions/pickling.h"
#include "settings.h"
#include "signature.h"

#include <structmember.h>

PyObject *kp_make_grad(KpState *state, PyObject *arguments, PyObject *keywords)
{
    static const KpSignature signature = {"grad", 1, {KP_NAME_func}};
    PyObject *function;
    if (!kp_bind_tuple(state, &signature, arguments, keywords, &function))
        return NULL;
    if (!Py_IS_TYPE(function, state->function_type) && !kp_builtin_from_python(state, function))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "grad() needs a @func or a built-in, not %s",
                        kp_type_name_of(function).text);
    KpGrad *self = (KpGrad *)PyType_GenericAlloc(state->grad_type, 0);
    if (self)
        self->function = Py_NewRef(function);
    return (PyObject *)self;
}

static PyObject *grad_call(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    KpState *state = kp_state_of(self);
    PyObject *function = ((KpGrad *)self)->function;
    const KpSettings *settings = Py_IS_TYPE(function, state->function_type)
                                     ? kp_function_settings(state, (KpFunction *)function)
                                     : kp_global_settings(state);
    if (!settings)
        return NULL;
    KpOptions options = settings->code;
    return kp_call_function(state, self, arguments, keywords, &options);
}

static PyObject *grad_repr(PyObject *self)
{
    return PyUnicode_FromFormat("grad(%R)", ((KpGrad *)self)->function);
}

static int grad_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((KpGrad *)self)->function);
    return 0;
}

static void grad_dealloc(PyObject *self)
{
    PyTypeObject *class = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_CLEAR(((KpGrad *)self)->function);
    PyObject_GC_Del(self);
    Py_DECREF(class);
}

static PyMemberDef members[] = {
    {"func", T_OBJECT, offsetof(KpGrad, function), READONLY,
     "The function that it differentiates."},
    {0},
};

static PyType_Spec spec = {
    .name = "kernpkg._core._Grad",
    .basicsize = sizeof(KpGrad),
    .flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_call, grad_call},
                             {Py_tp_repr, grad_repr},
                             {Py_tp_members, members},
                             {Py_tp_methods, (PyMethodDef[]){KP_SHARED_PICKLE_METHODS, {0}}},
                             {Py_tp_traverse, grad_traverse},
                             {Py_tp_dealloc, grad_dealloc},
                             {0}},
};

bool kp_init_grad(PyObject *module, KpState *state)
{
    return (state->grad_type = (PyTypeObject *)PyType_FromModuleAndSpec(module, &spec, NULL));
}
