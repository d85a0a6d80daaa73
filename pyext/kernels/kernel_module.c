#include "kernels/kernel_module.h"

#include "errors.h"
#include "kernels/build.h"
#include "settings.h"
#include "signature.h"

#include <structmember.h>

static PyObject *new_module(KpState *state, PyObject *name)
{
    KpModule *self = (KpModule *)PyType_GenericAlloc(state->module_type, 0);
    if (self && !((self->name = PyUnicode_FromObject(name)) && (self->overrides = PyDict_New()) &&
                  (self->top_level = PyDict_New())))
        Py_CLEAR(self);
    if (self) {
        if ((self->next = state->all_modules))
            self->next->link = &self->next;
        self->link = &state->all_modules;
        state->all_modules = self;
    }
    return (PyObject *)self;
}

void kp_detach_modules(KpState *state)
{
    for (KpModule *module = state->all_modules; module; module = module->next)
        module->link = NULL;
    state->all_modules = NULL;
}

/* Borrowed: those of the imported Python module of the same name, or NULL. */
static PyObject *find_globals(const KpModule *module)
{
    PyObject *home = PyDict_GetItem(PyImport_GetModuleDict(), module->name);
    return home && PyModule_Check(home) ? PyModule_GetDict(home) : NULL;
}

/* Lets go of the kernels of a Python module that has left sys.modules. They all have its globals.
 */
static void drop_orphans(KpModule *module)
{
    PyObject *kernel;
    if (PyDict_Next(module->top_level, &(Py_ssize_t){0}, NULL, &kernel) &&
        ((KpDecorated *)kernel)->globals != find_globals(module))
        PyDict_Clear(module->top_level);
}

/* One with no options, to which nothing refers, is no different from a new one of its name. */
static bool forget_unused(KpState *state)
{
    PyObject *modules = PyDict_Values(state->modules); /* freeing a kernel may run any code */
    bool done = modules;
    for (Py_ssize_t index = 0; done && index < PyList_Size(modules); index++) {
        KpModule *module = (KpModule *)PyList_GetItem(modules, index);
        drop_orphans(module);
        if (Py_REFCNT((PyObject *)module) == 2 && !PyDict_Size(module->overrides) &&
            PyDict_GetItem(state->modules, module->name) == (PyObject *)module)
            done = PyDict_DelItem(state->modules, module->name) == 0;
    }
    Py_XDECREF(modules);
    return done;
}

/* Code that is run with no __name__ counts as the main script. */
static PyObject *find_named(KpState *state, PyObject *name)
{
    PyObject *key =
        name && PyUnicode_Check(name) ? Py_NewRef(name) : PyUnicode_FromString("__main__");
    PyObject *module = key ? Py_XNewRef(PyDict_GetItemWithError(state->modules, key)) : NULL;
    if (!module && !PyErr_Occurred() && forget_unused(state)) {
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
    return find_named(state,
                      globals ? PyDict_GetItem(globals, state->names[KP_NAME___name__]) : NULL);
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

void kp_module_add(KpDecorated *member)
{
    KpModule *module = (KpModule *)member->module;
    if ((member->next = module->members))
        member->next->link = &member->next;
    member->link = &module->members;
    module->members = member;
}

bool kp_module_hold(KpDecorated *kernel)
{
    KpModule *module = (KpModule *)kernel->module;
    if (find_globals(module) != kernel->globals)
        return true;
    drop_orphans(module);
    /* The code's own name, which a factory cannot vary as it can the function's. */
    PyObject *code = PyObject_GetAttrString(kernel->function, "__code__");
    PyObject *name = code ? PyObject_GetAttrString(code, "co_qualname") : NULL;
    bool done = name && (PyUnicode_FindChar(name, '.', 0, PyUnicode_GetLength(name), 1) >= 0 ||
                         PyDict_SetItem(module->top_level, name, (PyObject *)kernel) == 0);
    Py_XDECREF(name);
    Py_XDECREF(code);
    return done;
}

void kp_module_remove(KpDecorated *member)
{
    if (member->link && (*member->link = member->next))
        member->next->link = member->link;
    member->link = NULL;
}

/* In the order of decoration. Growing a list starts no collection, so no member can go meanwhile.
 */
static PyObject *list_members(KpModule *module, bool only_concrete_kernels)
{
    KpState *state = kp_state_of((PyObject *)module);
    PyObject *list = PyList_New(0);
    for (KpDecorated *member = module->members; list && member; member = member->next) {
        bool is_wanted =
            !only_concrete_kernels || (Py_IS_TYPE((PyObject *)member, state->kernel_type) &&
                                       !((KpKernel *)member)->instances);
        if (is_wanted && PyList_Append(list, (PyObject *)member) < 0)
            Py_CLEAR(list);
    }
    if (list && PyList_Reverse(list) < 0)
        Py_CLEAR(list);
    return list;
}

PyObject *kp_module_kernels(KpModule *module)
{
    PyObject *list = list_members(module, true);
    if (!list || PyList_Size(list) > 0)
        return list;
    Py_DECREF(list);
    return kp_raise(kp_state_of((PyObject *)module), KP_EXCEPTION_VALUE,
                    "module `%U` has no kernels; import or define them first, and give generic "
                    "ones their types with overload()",
                    module->name);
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

static PyObject *list_modules(PyObject *core, PyObject *unused)
{
    (void)unused;
    PyObject *list = PyList_New(0);
    KpState *state = PyModule_GetState(core);
    for (KpModule *module = state->all_modules; list && module; module = module->next)
        if (PyList_Append(list, (PyObject *)module) < 0)
            Py_CLEAR(list);
    if (list && PyList_Reverse(list) < 0)
        Py_CLEAR(list);
    return list;
}

static PyMethodDef functions[] = {
    {"_modules", list_modules, METH_NOARGS, "_modules()\n--\n\nEvery Module, the oldest first."},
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

static PyObject *module_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    static const KpSignature signature = {"Module", 1, {KP_NAME_name, KP_NAME_loader}};
    KpState *state = PyType_GetModuleState(type);
    PyObject *values[2];
    if (!kp_bind_tuple(state, &signature, arguments, keywords, values))
        return NULL;
    if (!PyUnicode_Check(values[0]))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "`name` must be a str, not %R", values[0]);
    return new_module(state, values[0]);
}

/* The attribute that the function `name` of kernpkg._modules works out. */
static PyObject *get_from_python(PyObject *self, void *name)
{
    return kp_call_python("kernpkg._modules", name, "(O)", self);
}

static PyObject *module_load(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                             PyObject *keywords)
{
    static const KpSignature signature = {"load", 0, {KP_NAME_device, KP_NAME_block_dim}};
    PyObject *values[2];
    bool done = kp_bind(kp_state_of(self), &signature, arguments, count, keywords, values) &&
                kp_succeeded(kp_call_python("kernpkg._modules", "force_load", "([O][O])",
                                            values[0] ? values[0] : Py_None, self));
    return done ? Py_NewRef(self) : NULL;
}

static PyObject *module_unload(PyObject *self, PyObject *unused)
{
    (void)unused;
    PyObject *kernels = list_members((KpModule *)self, true);
    bool done = kernels;
    for (Py_ssize_t index = 0; done && index < PyList_Size(kernels); index++)
        done = kp_unload_kernel((KpKernel *)PyList_GetItem(kernels, index));
    Py_XDECREF(kernels);
    return kp_none_if(done);
}

static PyObject *module_hash(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                             PyObject *keywords)
{
    static const KpSignature signature = {"hash_module", 0, {KP_NAME_block_dim}};
    PyObject *block_dim;
    return kp_bind(kp_state_of(self), &signature, arguments, count, keywords, &block_dim)
               ? get_from_python(self, "hash_module")
               : NULL;
}

static PyObject *module_members(PyObject *self, PyObject *unused)
{
    (void)unused;
    return list_members((KpModule *)self, false);
}

static PyGetSetDef module_attributes[] = {
    {"options", get_from_python, NULL, "The options in force, which can be set here.", "options"},
    {"kernels", get_from_python, NULL, "A new dict of its kernels, by key.", "kernels"},
    {"functions", get_from_python, NULL, "A new dict of its functions, by key.", "functions"},
    {"structs", get_from_python, NULL, "A new dict of its structs, by name.", "structs"},
    {0},
};

static PyMethodDef module_methods[] = {
    {"load", KP_METHOD(module_load), METH_FASTCALL | METH_KEYWORDS,
     "load($self, device=None, block_dim=None)\n--\n\n"
     "Compile its kernels for one device, as force_load() does, and return the module."},
    {"unload", module_unload, METH_NOARGS,
     "unload($self)\n--\n\n"
     "Free the code of its kernels. Each reads its globals again when it is next launched."},
    {"mark_modified", module_unload, METH_NOARGS,
     "mark_modified($self)\n--\n\nThe same as unload."},
    {"hash_module", KP_METHOD(module_hash), METH_FASTCALL | METH_KEYWORDS,
     "hash_module($self, block_dim=None)\n--\n\n"
     "A digest of its options, its kernels, and the functions and values that they would now "
     "read."},
    {"get_module_hash", KP_METHOD(module_hash), METH_FASTCALL | METH_KEYWORDS,
     "get_module_hash($self, block_dim=None)\n--\n\nThe same as hash_module."},
    {"_members", module_members, METH_NOARGS,
     "_members($self)\n--\n\nIts kernels and functions, in the order of decoration."},
    {0},
};

static PyObject *module_repr(PyObject *self)
{
    return PyUnicode_FromFormat("<Module %U>", ((KpModule *)self)->name);
}

static int module_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((KpModule *)self)->overrides);
    Py_VISIT(((KpModule *)self)->top_level);
    return 0;
}

static void module_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    KpModule *module = (KpModule *)self;
    if (module->link && (*module->link = module->next))
        module->next->link = module->link;
    Py_CLEAR(module->name);
    Py_CLEAR(module->overrides);
    Py_CLEAR(module->top_level);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

static PyType_Spec module_spec = {
    .name = "kernpkg.Module",
    .basicsize = sizeof(KpModule),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
    .slots =
        (PyType_Slot[]){
            {Py_tp_doc,
             "Module(name, loader=None)\n--\n\n"
             "A name under which kernels share options and are loaded together. get_module() does\n"
             "not find one that is made directly."},
            {Py_tp_new, module_new},
            {Py_tp_repr, module_repr},
            {Py_tp_methods, module_methods},
            {Py_tp_traverse, module_traverse},
            {Py_tp_dealloc, module_dealloc},
            {Py_tp_members,
             (PyMemberDef[]){{"name", T_OBJECT, offsetof(KpModule, name), READONLY, NULL}, {0}}},
            {Py_tp_getset, module_attributes},
            {0},
        },
};

bool kp_init_modules(PyObject *core, KpState *state)
{
    return (state->module_type = kp_add_type(core, &module_spec, NULL)) &&
           (state->modules = PyDict_New()) && PyModule_AddFunctions(core, functions) == 0;
}
