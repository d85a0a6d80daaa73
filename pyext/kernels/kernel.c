#include "kernels/kernel.h"

#include "errors.h"
#include "functions/pickling.h"
#include "kernels/build.h"
#include "kernels/derivative.h"
#include "kernels/explain.h"
#include "kernels/generic.h"
#include "kernels/kernel_module.h"
#include "kernels/loading.h"
#include "kernels/probe.h"
#include "signature.h"
#include "values/types.h"

#include "base/text.h"

#include <string.h>

static bool label_parameters(KpKernel *self)
{
    KpDecorated *decorated = &self->decorated;
    const KpDefinition *definition = &decorated->definition;
    uint32_t count = definition->parameter_count;
    if (count > KP_MAX_PARAMETERS)
        return kp_raise_at(decorated, &definition->header, KP_ERROR_COMPILE,
                           "a kernel can have at most %d parameters, not %u; pass some in an array",
                           KP_MAX_PARAMETERS, count);
    const char **labels = kp_keep_memory(decorated, count * sizeof(*labels));
    self->parameter_labels = labels;
    for (uint32_t index = 0; labels && index < count; index++) {
        PyObject *label = PyUnicode_FromFormat("parameter `%s` of kernel `%U`",
                                               definition->parameters[index].name, decorated->name);
        if (!(labels[index] = kp_keep_text(decorated, label)))
            return false;
    }
    return labels;
}

bool kp_complete_kernel(KpKernel *self, PyObject *overrides)
{
    bool is_generic = false;
    for (uint32_t index = 0; index < kp_parameter_count(self); index++)
        is_generic |= kp_is_generic(self->decorated.definition.parameters[index].type);
    self->overrides = Py_NewRef(overrides);
    if (!(self->answers = PyDict_New()) || !label_parameters(self) ||
        (is_generic ? !(self->instances = PyList_New(0))
                    : !kp_list_leaves(&self->decorated, &self->leaves)))
        return false;
    kp_module_add(&self->decorated);
    return true;
}

bool kp_find_parameter(KpState *state, const KpKernel *kernel, PyObject *name, uint32_t *index)
{
    if (!PyUnicode_Check(name))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "`name` must be a str, not %R", name);
    const KpParameter *parameters = kernel->decorated.definition.parameters;
    KpSuggestion suggestion = {.typed = PyUnicode_AsUTF8AndSize(name, NULL)};
    if (!suggestion.typed)
        return false;
    for (*index = 0; *index < kp_parameter_count(kernel); ++*index)
        if (strcmp(parameters[*index].name, suggestion.typed) == 0)
            return true;
    for (uint32_t other = 0; other < kp_parameter_count(kernel); other++)
        kp_suggest(&suggestion, parameters[other].name);
    if (suggestion.best)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "kernel `%U` has no parameter `%U`; did you mean `%s`?",
                        kernel->decorated.name, name, suggestion.best);
    return kp_raise(state, KP_EXCEPTION_VALUE, "kernel `%U` has no parameter `%U`",
                    kernel->decorated.name, name);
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
    if (self && (!kp_complete_kernel(self, overrides) ||
                 (values[MODULE_OPTIONS] &&
                  !kp_override_options(state, ((KpModule *)self->decorated.module)->overrides,
                                       values[MODULE_OPTIONS], KP_SCOPE_MODULE)) ||
                 !kp_module_hold(&self->decorated)))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *kernel_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    static const KpSignature constructor = {"Kernel",
                                            1,
                                            {KP_NAME_func, KP_NAME_key, KP_NAME_module,
                                             KP_NAME_options, KP_NAME_code_transformers,
                                             KP_NAME_source}};
    KpState *state = PyType_GetModuleState(type);
    PyObject *given[6], *overrides = NULL, *result = NULL;
    if (kp_bind_tuple(state, &constructor, arguments, keywords, given) &&
        kp_refuse_argument(state, "code_transformers", given[4]) &&
        kp_refuse_argument(state, "source", given[5]) && (overrides = PyDict_New()) &&
        (!given[3] || kp_override_options(state, overrides, given[3], KP_SCOPE_KERNEL)))
        result = new_kernel(state, (PyObject *[PARAMETER_COUNT]){given[0], given[1], given[2]},
                            overrides);
    Py_XDECREF(overrides);
    return result;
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

static PyObject *get_is_generic(PyObject *self, void *unused)
{
    (void)unused;
    return PyBool_FromLong(((KpKernel *)self)->instances != NULL);
}

static PyObject *get_generic_parent(PyObject *self, void *unused)
{
    (void)unused;
    KpDecorated *original = ((KpDecorated *)self)->original;
    return Py_NewRef(original ? (PyObject *)original : Py_None);
}

static PyObject *get_annotations(PyObject *self, void *Py_UNUSED(closure))
{
    const KpKernel *kernel = (KpKernel *)self;
    PyObject *types = PyTuple_New(kp_parameter_count(kernel));
    for (uint32_t index = 0; types && index < kp_parameter_count(kernel); index++) {
        PyObject *type = kp_type_to_python(kp_state_of(self),
                                           kernel->decorated.definition.parameters[index].type);
        if (!type || PyTuple_SetItem(types, index, type) < 0)
            Py_CLEAR(types);
    }
    return types;
}

static PyObject *get_unload_count(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(((KpKernel *)self)->unload_count);
}

static PyGetSetDef kernel_attributes[] = {
    {"_unload_count", get_unload_count, .doc = "Moves when the kernel's meaning may change."},
    {"_annotations", get_annotations, .doc = "The type of each parameter."},
    {"options", get_options, .doc = "The options set for this kernel alone."},
    {"is_generic", get_is_generic, .doc = "Whether a parameter's type is left open."},
    {"generic_parent", get_generic_parent, .doc = "The kernel that it is an instance of, or None."},
    {"overloads", kp_get_overloads, .doc = "A new dict of its instances, by their types."},
    {0},
};

static PyMethodDef kernel_methods[] = {
    {"add_overload", kp_add_overload, METH_O,
     "add_overload($self, arg_types, /)\n--\n\nThe same as overload(self, arg_types)."},
    {"get_overload", kp_get_overload, METH_O,
     "get_overload($self, arg_types, /)\n--\n\nThe instance for these types if it exists, or "
     "None."},
    {"explain", KP_METHOD(kp_explain_kernel), METH_VARARGS | METH_KEYWORDS,
     "explain($self, device=None, *, layout='dense')\n--\n\n"
     "An Explanation of what the compiler decides for this kernel, line by line: the vector\n"
     "width, how each access and atomic is done, which branches diverge, which checks remain,\n"
     "and what the adjoint saves. Print it, or look through its `notes`.\n\n"
     "`layout` is \"dense\" for contiguous arrays, \"strided\" for any others, \"folded\" for\n"
     "contiguous arrays and a launch whose last axis is short, or \"flat\" for any other such\n"
     "launch. A generic kernel must have exactly one overload."},
    {"_load", kp_load_kernel, METH_O, "_load($self, device, /)\n--\n\nCompile it for a device."},
    {"_facts", kp_kernel_facts, METH_NOARGS,
     "_facts($self)\n--\n\nIts source and what it would now read from Python, as pairs of bytes."},
    {"_llvm", KP_METHOD(kp_probe_llvm), METH_VARARGS | METH_KEYWORDS,
     "_llvm($self, variant=0, options=None)\n--\n\n"
     "The LLVM text of a variant, named as in explain(), under further options."},
    {"_assembly", KP_METHOD(kp_probe_assembly), METH_VARARGS | METH_KEYWORDS,
     "_assembly($self, variant=0, options=None)\n--\n\nLike _llvm, but the assembly."},
    {"_cuda", KP_METHOD(kp_probe_cuda), METH_VARARGS | METH_KEYWORDS,
     "_cuda(variant=0, options=None, *, llvm=config.llvm_cuda)\n\n"
     "Like _llvm, but the CUDA C, or with `llvm` the LLVM text for NVPTX."},
    {"_cuda_image", KP_METHOD(kp_probe_image), METH_VARARGS | METH_KEYWORDS,
     "_cuda_image(arch, variant=0, options=None, *, llvm=config.llvm_cuda, cubin=False)\n\n"
     "Like _cuda, but the bytes of the PTX or CUBIN for an architecture. Needs no device."},
    {"_plan", KP_METHOD(kp_probe_plan), METH_VARARGS | METH_KEYWORDS,
     "_plan($self, options=None)\n--\n\nWhat the runtime is told of the kernel, as a dict."},
    KP_SHARED_PICKLE_METHODS,
    {0},
};

static int kernel_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((KpKernel *)self)->overrides);
    Py_VISIT(((KpKernel *)self)->answers);
    Py_VISIT(((KpKernel *)self)->instances);
    Py_VISIT(((KpKernel *)self)->derivatives);
    return kp_decorated_traverse(self, visit, arg);
}

static void kernel_dealloc(PyObject *object)
{
    KpKernel *self = (KpKernel *)object;
    PyObject_GC_UnTrack(object);
    kp_module_remove(&self->decorated);
    Py_CLEAR(self->instances);
    Py_CLEAR(self->overrides);
    Py_CLEAR(self->answers);
    kp_clear_settings(&self->settings);
    kp_drop_builds(self);
    kp_free_derivative(self->derivative);
    Py_CLEAR(self->leaf_labels);
    Py_CLEAR(self->raced_lines);
    kp_decorated_dealloc(object);
}

static PyType_Spec kernel_spec = {
    .name = "kernpkg.Kernel",
    .basicsize = sizeof(KpKernel),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
    .slots =
        (PyType_Slot[]){
            {Py_tp_doc, "Kernel(func, key=None, module=None, options=None, code_transformers=None, "
                        "source=None)\n--\n\n"
                        "A function that launch() runs on many threads; @kernel makes one."},
            {Py_tp_new, kernel_new},
            {Py_tp_call, kernel_call},
            {Py_tp_repr, kp_decorated_repr},
            {Py_tp_members, kp_decorated_members},
            {Py_tp_methods, kernel_methods},
            {Py_tp_getset, kernel_attributes},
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
