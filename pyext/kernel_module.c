#include "kernel_module.h"

#include "errors.h"
#include "settings.h"
#include "signature.h"

#include <structmember.h>

static PyObject *new_module(KpState *state, PyObject *name)
{
    KpModule *self = (KpModule *)PyType_GenericAlloc(state->module_type, 0);
    if (self && !((self->name = PyUnicode_FromObject(name)) && (self->overrides = PyDict_New())))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* Code that is run with no __name__ counts as the main script. */
static PyObject *find_named(KpState *state, PyObject *name)
{
    PyObject *key =
        name && PyUnicode_Check(name) ? Py_NewRef(name) : PyUnicode_FromString("__main__");
    PyObject *module = key ? Py_XNewRef(PyDict_GetItemWithError(state->modules, key)) : NULL;
    if (!module && !PyErr_Occurred()) {
        PyObject *fresh = new_module(state, key);
        module = fresh ? PyObject_CallMethod(state->modules, "setdefault", "OO", key, fresh) : NULL;
        Py_XDECREF(fresh);
    }
    Py_XDECREF(key);
    return module;
}

/* With no `module`, the caller's. */
static PyObject *find_module(KpState *state, PyObject *module)
{
    if (kp_given(module) && Py_IS_TYPE(module, state->module_type))
        return Py_NewRef(module);
    if (kp_given(module) && PyUnicode_Check(module))
        return find_named(state, module);
    if (kp_given(module) && !PyModule_Check(module))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "`module` must be a name, a Python module or a kernpkg.Module, not %R",
                        module);
    PyObject *globals = kp_given(module) ? PyModule_GetDict(module) : PyEval_GetGlobals();
    return find_named(state, globals ? PyDict_GetItemString(globals, "__name__") : NULL);
}

bool kp_is_unique(PyObject *module)
{
    return module && PyUnicode_Check(module) &&
           PyUnicode_CompareWithASCIIString(module, "unique") == 0;
}

PyObject *kp_module_for(KpState *state, PyObject *module, PyObject *function, PyObject *name)
{
    if (kp_given(module) && !kp_is_unique(module))
        return find_module(state, module);
    PyObject *text =
        kp_given(module)
            ? PyUnicode_FromFormat("%U_%llu", name, (unsigned long long)++state->unique_count)
            : PyObject_GetAttrString(function, "__module__");
    if (!text)
        return NULL;
    PyObject *found = kp_given(module) ? new_module(state, text) : find_named(state, text);
    Py_DECREF(text);
    return found;
}

void kp_module_add(KpModule *module, KpKernel *kernel)
{
    if ((kernel->next = module->kernels))
        kernel->next->link = &kernel->next;
    kernel->link = &module->kernels;
    module->kernels = kernel;
}

void kp_module_remove(KpKernel *kernel)
{
    if (kernel->link && (*kernel->link = kernel->next))
        kernel->next->link = kernel->link;
}

PyObject *kp_module_kernels(KpModule *module)
{
    PyObject *list = PyList_New(0);
    for (KpKernel *kernel = module->kernels; list && kernel; kernel = kernel->next)
        if (PyList_Insert(list, 0, (PyObject *)kernel) < 0) {
            Py_DECREF(list);
            return NULL;
        }
    if (!list || PyList_Size(list) > 0)
        return list;
    Py_DECREF(list);
    return kp_raise(kp_state_of((PyObject *)module), KP_EXCEPTION_VALUE,
                    "module `%U` has no kernels; import or define them first", module->name);
}

static PyObject *get_module(PyObject *core, PyObject *const *arguments, Py_ssize_t count,
                            PyObject *keywords)
{
    static const KpSignature signature = {"get_module", 1, {KP_NAME_name}};
    KpState *state = PyModule_GetState(core);
    PyObject *name;
    return kp_bind(state, &signature, arguments, count, keywords, &name) ? find_module(state, name)
                                                                         : NULL;
}

static PyObject *set_module_options(PyObject *core, PyObject *const *arguments, Py_ssize_t count,
                                    PyObject *keywords)
{
    static const KpSignature signature = {
        "set_module_options", 1, {KP_NAME_options, KP_NAME_module}};
    KpState *state = PyModule_GetState(core);
    PyObject *values[2], *module = NULL;
    bool done =
        kp_bind(state, &signature, arguments, count, keywords, values) &&
        (module = find_module(state, values[1])) &&
        kp_override_options(state, ((KpModule *)module)->overrides, values[0], KP_SCOPE_MODULE);
    Py_XDECREF(module);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *get_module_options(PyObject *core, PyObject *const *arguments, Py_ssize_t count,
                                    PyObject *keywords)
{
    static const KpSignature signature = {"get_module_options", 0, {KP_NAME_module}};
    KpState *state = PyModule_GetState(core);
    PyObject *given, *module = NULL, *options = NULL;
    if (kp_bind(state, &signature, arguments, count, keywords, &given) &&
        (module = find_module(state, given)))
        options = kp_describe_options(((KpModule *)module)->overrides);
    Py_XDECREF(module);
    return options;
}

static PyMethodDef functions[] = {
    {"get_module", KP_METHOD(get_module), METH_FASTCALL | METH_KEYWORDS,
     "get_module(name)\n--\n\n"
     "The Module of that name, made if need be. Kernels are in the one that is named after their\n"
     "Python module, unless their decorator says otherwise."},
    {"set_module_options", KP_METHOD(set_module_options), METH_FASTCALL | METH_KEYWORDS,
     "set_module_options(options, module=None)\n--\n\n"
     "Set options, from a dict or an option string, for the kernels of a module: by default, the\n"
     "caller's. Kernels that are already compiled follow at their next launch."},
    {"get_module_options", KP_METHOD(get_module_options), METH_FASTCALL | METH_KEYWORDS,
     "get_module_options(module=None)\n--\n\n"
     "A new dict of the options in force in a module: by default, the caller's."},
    {0},
};

/* Read-only, because a change to a copy would be lost without a word. */
static PyObject *get_options(PyObject *self, void *unused)
{
    (void)unused;
    PyObject *options = kp_describe_options(((KpModule *)self)->overrides);
    PyObject *proxy = options ? PyDictProxy_New(options) : NULL;
    Py_XDECREF(options);
    return proxy;
}

static PyObject *module_repr(PyObject *self)
{
    return PyUnicode_FromFormat("<Module %U>", ((KpModule *)self)->name);
}

static int module_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((KpModule *)self)->overrides);
    return 0;
}

static void module_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_CLEAR(((KpModule *)self)->name);
    Py_CLEAR(((KpModule *)self)->overrides);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

static PyType_Spec module_spec = {
    .name = "kernpkg.Module",
    .basicsize = sizeof(KpModule),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE |
             Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots =
        (PyType_Slot[]){
            {Py_tp_doc, "A name under which kernels share options; see get_module()."},
            {Py_tp_repr, module_repr},
            {Py_tp_traverse, module_traverse},
            {Py_tp_dealloc, module_dealloc},
            {Py_tp_members,
             (PyMemberDef[]){{"name", T_OBJECT, offsetof(KpModule, name), READONLY, NULL}, {0}}},
            {Py_tp_getset,
             (PyGetSetDef[]){{"options", .get = get_options,
                              .doc = "The options now in force; set_module_options() sets them."},
                             {0}}},
            {0},
        },
};

bool kp_init_modules(PyObject *core, KpState *state)
{
    return (state->module_type = kp_add_type(core, &module_spec, NULL)) &&
           (state->modules = PyDict_New()) && PyModule_AddFunctions(core, functions) == 0;
}
