#include "kernels/generic.h"

#include "arrays/array.h"
#include "arrays/view.h"
#include "errors.h"
#include "interop/torch_tensor.h"
#include "numpy_api.h"
#include "values/element.h"
#include "values/scalar.h"
#include "values/types.h"

static const KpParameter *parameters_of(const KpKernel *kernel)
{
    return kernel->decorated.definition.parameters;
}

static const char *label_of(const KpKernel *generic, uint32_t index)
{
    return generic->parameter_labels[index];
}

static KpKernel *find_instance(const KpKernel *generic, const KpType *types)
{
    uint32_t count = kp_parameter_count(generic);
    for (Py_ssize_t at = Py_SIZE(generic->instances); at-- > 0;) {
        KpKernel *instance = (KpKernel *)PyList_GetItem(generic->instances, at);
        uint32_t index = 0;
        while (index < count && parameters_of(instance)[index].type == types[index])
            index++;
        if (index == count)
            return instance;
    }
    return NULL;
}

static bool check_types(KpState *state, KpKernel *generic, const KpType *types)
{
    for (uint32_t index = 0; index < kp_parameter_count(generic); index++) {
        KpType pattern = parameters_of(generic)[index].type;
        if (kp_is_generic(types[index]))
            return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                            "%s needs a concrete type in an overload, not %s",
                            label_of(generic, index), kp_spell_type(types[index]).text);
        if (kp_kind_of(types[index]) == KP_KIND_TUPLE)
            return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                            "%s would be a tuple, which a @func can take but a kernel cannot",
                            label_of(generic, index));
        if (!kp_type_matches(pattern, types[index]))
            return kp_raise(state, KP_EXCEPTION_ARGUMENT, "%s takes %s, which %s is not",
                            label_of(generic, index), kp_spell_type(pattern).text,
                            kp_spell_type(types[index]).text);
    }
    return true;
}

__attribute__((cold)) static KpKernel *add_instance(KpState *state, KpKernel *generic,
                                                    const KpType *types)
{
    if (!check_types(state, generic, types))
        return NULL;
    uint32_t count = kp_parameter_count(generic);
    KpKernel *instance = (KpKernel *)kp_derive(&generic->decorated);
    KpParameter *parameters =
        instance ? kp_keep_memory(&instance->decorated, count * sizeof(*parameters)) : NULL;
    KpKernel *found = NULL;
    if (parameters) {
        for (uint32_t index = 0; index < count; index++) {
            parameters[index] = parameters_of(generic)[index];
            parameters[index].type = types[index];
        }
        instance->decorated.definition.parameters = parameters;
        /* A collection may have let another thread in, with the same types. */
        if (kp_complete_kernel(instance, generic->overrides) &&
            !(found = find_instance(generic, types)) &&
            PyList_Append(generic->instances, (PyObject *)instance) == 0)
            found = instance;
    }
    Py_XDECREF((PyObject *)instance);
    return found;
}

/* NumPy has no tensors, so where the annotation asks for them they are the last axes. */
static KpType group_axes(KpType pattern, const KpView *view)
{
    KpType wanted = kp_element_of(pattern), component = kp_element_of(view->type);
    KpKind kind = kp_kind_of(wanted);
    unsigned rank = kp_rank_of(view->type), axes = kind == KP_KIND_MAT ? 2 : 1;
    if (!kp_is_tensor(wanted) || !kp_is_scalar(component) || rank <= axes)
        return view->type;
    int64_t rows = axes == 2 ? view->shape[rank - 2] : 1, columns = view->shape[rank - 1];
    bool fits =
        rows > 0 && rows <= KP_MAX_COMPONENTS && columns > 0 && columns <= KP_MAX_COMPONENTS;
    KpType tensor = fits ? kp_tensor_type(kind, component, (uint32_t)rows, (uint32_t)columns) : 0;
    return tensor ? kp_array_of(tensor, rank - axes) : view->type;
}

static KpType infer_array(KpState *state, KpType pattern, PyObject *argument, const char *label)
{
    KpView view;
    PyObject *keeper;
    bool viewed = kp_view_from_python(state, argument, label, &view, &keeper);
    Py_XDECREF(keeper);
    return viewed ? group_axes(pattern, &view) : KP_VOID;
}

static KpType infer(KpState *state, KpType pattern, PyObject *argument, const char *label)
{
    if (kp_is_array(state, argument))
        return ((KpArray *)argument)->view.type;
    KpType type = kp_type_of_instance(state, argument);
    if (type)
        return type;
    if (PyArray_IsScalar(argument, Double)) /* which would pass for a Python float */
        return KP_F64;
    KpValue number;
    int is_number = kp_value_from_python(state, argument, &number);
    if (is_number < 0)
        return KP_VOID;
    if (is_number)
        return number.kind == KP_VALUE_CONSTANT ? number.type
               : kp_is_float(number.type)       ? kp_default_types(state).of_float
                                                : kp_default_types(state).of_int;
    if (argument != Py_None &&
        (kp_rank_of(pattern) || PyObject_CheckBuffer(argument) ||
         kp_is_torch_tensor(state, argument) ||
         PyObject_HasAttr(argument, state->names[KP_NAME___cuda_array_interface__])))
        return infer_array(state, pattern, argument, label);
    kp_raise(state, KP_EXCEPTION_ARGUMENT,
             "%s is generic, and its type cannot be told from %s; pass a number, an array or one "
             "of kernpkg's values, or launch the kernel that overload() gives",
             label, argument == Py_None ? "None" : kp_type_name_of(argument).text);
    return KP_VOID;
}

KpKernel *kp_instance_for(KpState *state, KpKernel *generic, PyObject *const *arguments)
{
    KpType types[KP_MAX_PARAMETERS];
    for (uint32_t index = 0; index < kp_parameter_count(generic); index++) {
        KpType type = parameters_of(generic)[index].type;
        if (kp_is_generic(type) &&
            !(type = infer(state, type, arguments[index], label_of(generic, index))))
            return NULL;
        types[index] = type;
    }
    KpKernel *instance = find_instance(generic, types);
    return instance ? instance : add_instance(state, generic, types);
}

static bool read_type(KpState *state, KpKernel *generic, uint32_t index, PyObject *annotation,
                      KpType *types)
{
    return (types[index] = kp_type_from_python(state, annotation)) ||
           kp_raise(state, KP_EXCEPTION_ARGUMENT,
                    "%s cannot be overloaded with %R, which is no type", label_of(generic, index),
                    annotation);
}

static bool read_types_by_name(KpState *state, KpKernel *generic, PyObject *given, KpType *types)
{
    PyObject *name, *annotation;
    for (uint32_t index = 0; index < kp_parameter_count(generic); index++)
        types[index] = parameters_of(generic)[index].type;
    PyObject *copy = PyDict_Copy(given);
    bool done = copy;
    for (Py_ssize_t at = 0; done && PyDict_Next(copy, &at, &name, &annotation);) {
        uint32_t index;
        done = kp_find_parameter(state, generic, name, &index) &&
               read_type(state, generic, index, annotation, types);
    }
    Py_XDECREF(copy);
    return done;
}

/* `given` is a dict by name, in which only the generic parameters are needed, or a list of all. */
static bool read_types(KpState *state, KpKernel *generic, PyObject *given, KpType *types)
{
    uint32_t count = kp_parameter_count(generic);
    if (!generic->instances)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "kernel `%U` is not generic, so it cannot have overloads; annotate a "
                        "parameter with Any",
                        generic->decorated.name);
    if (PyDict_Check(given))
        return read_types_by_name(state, generic, given, types);
    if (!PyList_Check(given) && !PyTuple_Check(given))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "an overload's types are a list, or a dict by name, not %s",
                        kp_type_name_of(given).text);
    PyObject *tuple = PySequence_Tuple(given);
    bool done = tuple && (PyTuple_Size(tuple) == count ||
                          kp_raise(state, KP_EXCEPTION_ARGUMENT,
                                   "kernel `%U` has %u parameters, but the overload has %zd types",
                                   generic->decorated.name, count, PyTuple_Size(tuple)));
    for (uint32_t index = 0; done && index < count; index++)
        done = read_type(state, generic, index, PyTuple_GetItem(tuple, index), types);
    Py_XDECREF(tuple);
    return done;
}

PyObject *kp_add_overload(PyObject *self, PyObject *given)
{
    KpState *state = kp_state_of(self);
    KpKernel *generic = (KpKernel *)self;
    KpType types[KP_MAX_PARAMETERS] = {0};
    if (!read_types(state, generic, given, types))
        return NULL;
    KpKernel *instance = find_instance(generic, types);
    return Py_XNewRef((PyObject *)(instance ? instance : add_instance(state, generic, types)));
}

PyObject *kp_get_overload(PyObject *self, PyObject *given)
{
    KpKernel *generic = (KpKernel *)self;
    KpType types[KP_MAX_PARAMETERS] = {0};
    if (!read_types(kp_state_of(self), generic, given, types))
        return NULL;
    KpKernel *instance = find_instance(generic, types);
    return Py_NewRef(instance ? (PyObject *)instance : Py_None);
}

static PyObject *spell_types(const KpKernel *kernel)
{
    PyObject *text = PyUnicode_FromString("");
    for (uint32_t index = 0; text && index < kp_parameter_count(kernel); index++)
        PyUnicode_AppendAndDel(
            &text, PyUnicode_FromFormat(index ? ", %s" : "%s",
                                        kp_spell_type(parameters_of(kernel)[index].type).text));
    return text;
}

PyObject *kp_get_overloads(PyObject *self, void *unused)
{
    (void)unused;
    PyObject *instances = ((KpKernel *)self)->instances, *overloads = PyDict_New();
    for (Py_ssize_t at = 0; overloads && instances && at < PyList_Size(instances); at++) {
        PyObject *instance = PyList_GetItem(instances, at);
        PyObject *key = spell_types((KpKernel *)instance);
        while (key && PyDict_GetItem(overloads, key)) /* two structs may share a name */
            PyUnicode_AppendAndDel(&key, PyUnicode_FromString("'"));
        if (!key || PyDict_SetItem(overloads, key, instance) < 0)
            Py_CLEAR(overloads);
        Py_XDECREF(key);
    }
    return overloads;
}
