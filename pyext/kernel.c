#include "kernel.h"

#include "build.h"
#include "errors.h"
#include "kernel_module.h"
#include "probe.h"
#include "signature.h"

static bool list_parameters(KpKernel *self)
{
    KpDecorated *decorated = &self->decorated;
    const KpDefinition *definition = &decorated->definition;
    uint32_t count = definition->parameter_count;
    if (count > KP_MAX_PARAMETERS)
        return kp_raise_at(decorated, &definition->header, KP_ERROR_COMPILE,
                           "a kernel can have at most %d parameters, not %u; pass some in an array",
                           KP_MAX_PARAMETERS, count);
    KpType *types = kp_keep_memory(decorated, count * sizeof(*types));
    const char **names = kp_keep_memory(decorated, count * sizeof(*names));
    const char **labels = kp_keep_memory(decorated, count * sizeof(*labels));
    if (!types || !names || !labels)
        return false;
    for (uint32_t index = 0; index < count; index++) {
        types[index] = definition->parameters[index].type;
        names[index] = definition->parameters[index].name;
        labels[index] =
            kp_keep_text(decorated, PyUnicode_FromFormat("parameter `%s` of kernel `%U`",
                                                         names[index], decorated->name));
        if (!labels[index])
            return false;
    }
    self->types = types;
    self->names = names;
    self->labels = labels;
    return true;
}

/* The decorator's own keywords, of which any other is an option. */
static const KpSignature signature = {
    "kernel",
    0,
    {KP_NAME_f, KP_NAME_name, KP_NAME_module, KP_NAME_module_options, KP_NAME_options}};
enum { FUNCTION, NAME, MODULE, MODULE_OPTIONS, OPTIONS, PARAMETER_COUNT };

/* Sorts `keywords`, which may be NULL, into two dicts. An option that is None is left out. */
static bool sort_keywords(KpState *state, PyObject *keywords, PyObject *own, PyObject *options)
{
    PyObject *keyword, *value;
    for (Py_ssize_t at = 0; keywords && PyDict_Next(keywords, &at, &keyword, &value);) {
        bool is_own = false;
        for (int index = 0; index < PARAMETER_COUNT; index++)
            is_own |= PyUnicode_Compare(keyword, state->names[signature.parameters[index]]) == 0;
        if (value != Py_None && PyDict_SetItem(is_own ? own : options, keyword, value) < 0)
            return false;
    }
    return true;
}

/* The overrides that come of `options=` and of the option keywords together. */
static PyObject *read_options(KpState *state, PyObject *options, PyObject *keywords)
{
    PyObject *overrides = PyDict_New(), *more = overrides ? PyDict_New() : NULL, *name, *value;
    bool done =
        more && (!options || kp_override_options(state, overrides, options, KP_SCOPE_KERNEL)) &&
        (!PyDict_Size(keywords) || kp_override_options(state, more, keywords, KP_SCOPE_KERNEL));
    for (Py_ssize_t at = 0; done && PyDict_Next(more, &at, &name, &value);)
        if (PyDict_GetItem(overrides, name))
            done = kp_raise(state, KP_EXCEPTION_ARGUMENT,
                            "option `%S` is given both as a keyword and in `options`", name);
    done = done &&
           (!PyDict_Size(more) || kp_override_options(state, overrides, more, KP_SCOPE_KERNEL));
    Py_XDECREF(more);
    if (!done)
        Py_CLEAR(overrides);
    return overrides;
}

static PyObject *new_kernel(KpState *state, PyObject *const *values, PyObject *overrides)
{
    KpKernel *self = (KpKernel *)kp_decorate(state, state->kernel_type, values[FUNCTION],
                                             values[NAME], values[MODULE]);
    if (!self)
        return NULL;
    self->overrides = Py_NewRef(overrides);
    if (!(self->answers = PyDict_New()) || !list_parameters(self) ||
        (values[MODULE_OPTIONS] &&
         !kp_override_options(state, ((KpModule *)self->decorated.module)->overrides,
                              values[MODULE_OPTIONS], KP_SCOPE_MODULE)))
        Py_CLEAR(self);
    else
        kp_module_add((KpModule *)self->decorated.module, self);
    return (PyObject *)self;
}

static PyObject *kernel(PyObject *module, PyObject *arguments, PyObject *keywords)
{
    KpState *state = PyModule_GetState(module);
    PyObject *own = NULL, *options = NULL, *overrides = NULL, *result = NULL;
    PyObject *values[PARAMETER_COUNT];
    if (!kp_check_decorator_call(state, "kernel", arguments) || !(own = PyDict_New()) ||
        !(options = PyDict_New()) || !sort_keywords(state, keywords, own, options) ||
        !kp_bind_tuple(state, &signature, arguments, own, values) ||
        !(overrides = read_options(state, values[OPTIONS], options)))
        goto done;
    if (values[MODULE_OPTIONS] && !kp_is_unique(values[MODULE]))
        kp_raise(state, KP_EXCEPTION_VALUE,
                 "module_options needs module=\"unique\", as it would change other kernels too; "
                 "for those, call set_module_options()");
    else if (kp_given(values[FUNCTION]))
        result = new_kernel(state, values, overrides);
    else
        result = kp_partial_decorator(module, "kernel", keywords);
done:
    Py_XDECREF(overrides);
    Py_XDECREF(options);
    Py_XDECREF(own);
    return result;
}

static PyMethodDef functions[] = {
    {"kernel", KP_METHOD(kernel), METH_VARARGS | METH_KEYWORDS,
     "kernel(f=None, *, name=None, module=None, module_options=None, options=None, **keywords)\n"
     "--\n\n"
     "Decorate a function so that launch() can run it once for each thread of a grid.\n\n"
     "Each parameter needs a type annotation. The kernel is compiled at its first launch, which\n"
     "is also when the globals and closure variables that it uses are read, once.\n\n"
     "`name` is the name that messages use. `module` is a Module, the name of one, or \"unique\"\n"
     "for one of its own, whose options `module_options` then sets. `options`, a dict or an\n"
     "option string, and any other keywords set options for this kernel alone."},
    {0},
};

static PyObject *kernel_call(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    (void)arguments, (void)keywords;
    return kp_raise(kp_state_of(self), KP_EXCEPTION_ARGUMENT,
                    "kernel `%U` cannot be called; run it with "
                    "kernpkg.launch(kernel, dim=..., inputs=[...])",
                    ((KpDecorated *)self)->name);
}

static PyObject *get_options(PyObject *self, void *unused)
{
    (void)unused;
    return PyDictProxy_New(((KpKernel *)self)->overrides);
}

static int kernel_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((KpKernel *)self)->overrides);
    Py_VISIT(((KpKernel *)self)->answers);
    return kp_decorated_traverse(self, visit, arg);
}

static void kernel_dealloc(PyObject *object)
{
    KpKernel *self = (KpKernel *)object;
    PyObject_GC_UnTrack(object);
    kp_module_remove(self);
    Py_CLEAR(self->overrides);
    Py_CLEAR(self->answers);
    kp_clear_settings(&self->settings);
    kp_drop_builds(self);
    kp_decorated_dealloc(object);
}

static PyType_Spec kernel_spec = {
    .name = "kernpkg.Kernel",
    .basicsize = sizeof(KpKernel),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE |
             Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots =
        (PyType_Slot[]){
            {Py_tp_doc, "A function that launch() runs on many threads; @kernel makes one."},
            {Py_tp_call, kernel_call},
            {Py_tp_repr, kp_decorated_repr},
            {Py_tp_members, kp_decorated_members},
            {Py_tp_methods, kp_kernel_probes},
            {Py_tp_getset, (PyGetSetDef[]){{"options", .get = get_options,
                                            .doc = "The options set for this kernel alone."},
                                           {0}}},
            {Py_tp_traverse, kernel_traverse},
            {Py_tp_dealloc, kernel_dealloc},
            {0},
        },
};

bool kp_init_kernels(PyObject *module, KpState *state)
{
    return (state->unbound = PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type)) &&
           (state->kernel_type = kp_add_type(module, &kernel_spec, NULL)) &&
           PyModule_AddFunctions(module, functions) == 0;
}
