#include "launches/arguments.h"

#include "arrays/array.h"
#include "errors.h"
#include "signature.h"
#include "values/element.h"
#include "values/tensor.h"

#include <string.h>

static bool read_extent(KpState *state, const KpKernel *kernel, PyObject *dim, PyObject *item,
                        KpExtents *extents)
{
    PyObject *name = kernel->decorated.name;
    int overflow;
    long long extent = PyLong_AsLongLongAndOverflow(item, &overflow);
    if (extent == -1 && PyErr_Occurred()) {
        if (!PyErr_ExceptionMatches(PyExc_TypeError))
            return false;
        PyErr_Clear();
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "`dim` of kernel `%U` must be an integer or a sequence of them, not %R",
                        name, dim);
    }
    if (overflow > 0 || extent > KP_MAX_AXIS_THREADS)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "`dim` of kernel `%U` is %R, but an axis can have at most %d threads, as "
                        "tid() is an int32; launch over more axes",
                        name, dim, KP_MAX_AXIS_THREADS);
    if (extent < 0)
        return kp_raise(state, KP_EXCEPTION_VALUE, "`dim` of kernel `%U` cannot be negative: %R",
                        name, dim);
    extents->along[extents->rank++] = extent;
    return true;
}

bool kp_read_extents(KpState *state, const KpKernel *kernel, PyObject *dim, KpExtents *extents)
{
    extents->rank = 0;
    if (PyLong_CheckExact(dim) || !PySequence_Check(dim))
        return read_extent(state, kernel, dim, dim, extents);
    Py_ssize_t rank = PySequence_Size(dim);
    if (rank < 0) {
        PyErr_Clear(); /* a NumPy array of no dimensions has no length, and is an integer */
        return read_extent(state, kernel, dim, dim, extents);
    }
    if (rank < 1 || rank > KP_MAX_RANK)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "`dim` of kernel `%U` must have 1 to %d axes, not %zd",
                        kernel->decorated.name, KP_MAX_RANK, rank);
    bool done = true;
    for (Py_ssize_t axis = 0; done && axis < rank; axis++) {
        PyObject *item = PySequence_GetItem(dim, axis);
        done = item && read_extent(state, kernel, dim, item, extents);
        Py_XDECREF(item);
    }
    return done;
}

static PyObject *as_list_or_tuple(KpState *state, PyObject *sequence, const char *what)
{
    if (PyList_CheckExact(sequence) || PyTuple_CheckExact(sequence))
        return Py_NewRef(sequence);
    /* An array here is an argument that lacks its brackets. */
    if (PySequence_Check(sequence) && !PyObject_CheckBuffer(sequence) &&
        !PyUnicode_Check(sequence) && !kp_is_array(state, sequence))
        return PySequence_Tuple(sequence);
    return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                    "`%s` must be a list of arguments, as in %s=[x], not %s", what, what,
                    kp_type_name_of(sequence).text);
}

bool kp_gather_sequence(KpState *state, PyObject *sequence, const char *what,
                        KpReferences *arguments, Py_ssize_t *given)
{
    if (!kp_given(sequence))
        return true;
    PyObject *items = as_list_or_tuple(state, sequence, what);
    if (!items)
        return false;
    bool is_list = PyList_CheckExact(items);
    Py_ssize_t count = Py_SIZE(items);
    for (Py_ssize_t index = 0; index < count && arguments->count < KP_MAX_PARAMETERS; index++) {
        PyObject *item = is_list ? PyList_GetItem(items, index) : PyTuple_GetItem(items, index);
        /* A descriptor is a tuple that begins with its array. */
        if (Py_IS_TYPE(item, state->descriptor_type) && Py_SIZE(item) > 0)
            item = PyTuple_GetItem(item, 0);
        arguments->at[arguments->count++] = Py_NewRef(item);
    }
    *given += count;
    Py_DECREF(items);
    return true;
}

static bool refuse_count(KpState *state, const KpKernel *kernel, Py_ssize_t given)
{
    uint32_t count = kp_parameter_count(kernel);
    PyObject *names = PyUnicode_FromString("");
    for (uint32_t index = 0; names && index < count; index++)
        PyUnicode_AppendAndDel(
            &names, PyUnicode_FromFormat("%s%s", index ? ", " : "",
                                         kernel->decorated.definition.parameters[index].name));
    if (names && given < (Py_ssize_t)count)
        kp_raise(state, KP_EXCEPTION_ARGUMENT,
                 "%s has no argument: the kernel takes %u (%U), but was given %zd",
                 kernel->parameter_labels[given], count, names, given);
    else if (names)
        kp_raise(state, KP_EXCEPTION_ARGUMENT,
                 "kernel `%U` takes %u argument%s (%U), but was given %zd", kernel->decorated.name,
                 count, count == 1 ? "" : "s", names, given);
    Py_XDECREF(names);
    return false;
}

bool kp_gather_arguments(KpState *state, const KpKernel *kernel, PyObject *inputs,
                         PyObject *outputs, KpReferences *arguments)
{
    const KpDefinition *definition = &kernel->decorated.definition;
    Py_ssize_t given = 0;
    if (!kp_gather_sequence(state, inputs, "inputs", arguments, &given) ||
        !kp_gather_sequence(state, outputs, "outputs", arguments, &given))
        return false;
    if (given > (Py_ssize_t)definition->parameter_count)
        return refuse_count(state, kernel, given);
    while (arguments->count < definition->parameter_count) {
        const KpValue *default_value = definition->parameters[arguments->count].default_value;
        if (!default_value)
            return refuse_count(state, kernel, given);
        arguments->at[arguments->count++] = Py_NewRef(default_value->handle);
    }
    return true;
}

/* The instance's members are of the right types, as their struct is. */
static bool spread(KpState *state, KpType type, PyObject *object, KpReferences *leaves)
{
    if (!kp_is_compound(type) || !kp_holds_arrays(type)) {
        leaves->at[leaves->count++] = Py_NewRef(object);
        return true;
    }
    const KpCompound *compound = kp_compound(type);
    bool done = true;
    for (uint32_t index = 0; done && index < compound->count; index++) {
        KpType inner = compound->members[index].type;
        /* None is an empty array of any kind. */
        PyObject *member = object != Py_None     ? kp_struct_member(object, index)
                           : kp_is_tensor(inner) ? kp_tensor_new(state, inner, NULL)
                           : kp_is_scalar(inner) ? PyLong_FromLong(0)
                                                 : Py_NewRef(Py_None);
        done = member && spread(state, inner, member, leaves);
        Py_XDECREF(member);
    }
    return done;
}

bool kp_spread_argument(KpState *state, const KpKernel *kernel, uint32_t index, PyObject *argument,
                        KpReferences *leaves)
{
    KpType type = kernel->decorated.definition.parameters[index].type;
    return (kp_kind_of(type) != KP_KIND_STRUCT ||
            kp_require_type(state, argument, type, kernel->parameter_labels[index])) &&
           spread(state, type, argument, leaves);
}

bool kp_spread_members(KpState *state, const KpKernel *kernel, KpReferences *arguments)
{
    KpReferences given;
    given.count = arguments->count;
    memcpy(given.at, arguments->at, given.count * sizeof(PyObject *));
    arguments->count = 0;
    bool done = true;
    for (uint32_t index = 0; done && index < given.count; index++)
        done = kp_spread_argument(state, kernel, index, given.at[index], arguments);
    kp_release_references(&given);
    return done;
}
