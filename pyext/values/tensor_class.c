#include "values/tensor.h"

#include "errors.h"
#include "signature.h"
#include "values/scalar.h"
#include "values/types.h"

#include <stdio.h>

enum { CLASS_FLAGS = Py_TPFLAGS_BASETYPE | Py_TPFLAGS_IMMUTABLETYPE };

static PyObject *attributes_of(KpState *state, const KpCompound *form)
{
    PyObject *dtype = kp_type_to_python(state, form->component); /* cannot fail */
    PyObject *attributes =
        Py_BuildValue("{sOsOsNsIsN}", "dtype", dtype, "_wp_scalar_type_", dtype, "_type_",
                      kp_ctype_of(form->component), "_length_", form->count, "_shape_",
                      form->kind == KP_KIND_MAT ? Py_BuildValue("II", form->rows, form->columns)
                                                : Py_BuildValue("(I)", form->columns));
    Py_DECREF(dtype);
    return attributes;
}

static PyTypeObject *make_class(KpState *state, KpType type)
{
    const KpCompound *form = kp_compound(type);
    PyTypeObject *base = state->tensor_bases[form->kind];
    char name[64];
    snprintf(name, sizeof name, "kernpkg.%s", form->name);
    /* A subclass puts pointers after the components, so they are padded. */
    size_t size_bytes = sizeof(KpTensor) + (form->bytes / sizeof(void *) + 1) * sizeof(void *);
    PyType_Spec spec = {
        name, (int)size_bytes, .flags = CLASS_FLAGS,
        .slots = (PyType_Slot[]){
            {Py_tp_doc, PyType_GetSlot(base, Py_tp_doc)},
            {Py_tp_dealloc, PyType_GetSlot(state->tensor_bases[KP_KIND_NONE], Py_tp_dealloc)},
            {0}}};
    PyTypeObject *class =
        (PyTypeObject *)PyType_FromModuleAndSpec(PyType_GetModule(base), &spec, (PyObject *)base);
    if (class && !kp_describe_class(class, attributes_of(state, form)))
        Py_CLEAR(class);
    return class;
}

PyTypeObject *kp_tensor_class(KpState *state, KpType type)
{
    PyObject *key = PyLong_FromUnsignedLong(type);
    PyObject *class = key ? PyDict_GetItem(state->tensor_classes, key) : NULL;
    if (key && !class) {
        PyObject *made = (PyObject *)make_class(state, type);
        /* Another thread may have got there meanwhile. */
        if (made && !(class = PyDict_GetItem(state->tensor_classes, key)) &&
            PyDict_SetItem(state->tensor_types, made, key) == 0 &&
            PyDict_SetItem(state->tensor_classes, key, made) == 0)
            class = made;
        Py_XDECREF(made);
    }
    Py_XDECREF(key);
    return (PyTypeObject *)class;
}

KpType kp_type_of_tensor_class(KpState *state, PyTypeObject *class)
{
    for (; class; class = PyType_GetSlot(class, Py_tp_base)) {
        /* Another metaclass might hash with the user's code. */
        PyObject *type = PyType_CheckExact((PyObject *)class)
                             ? PyDict_GetItemWithError(state->tensor_types, (PyObject *)class)
                             : NULL;
        if (type)
            return (KpType)PyLong_AsUnsignedLong(type);
    }
    return KP_VOID;
}

/* Any, like 0, stands for any size. */
static bool read_size(KpState *state, PyObject *object, const char *what, uint32_t *size)
{
    int64_t value = object == Py_None ? -1 : 0;
    if (object != state->wildcards[KP_WILD_ANY] && !kp_read_integer(state, object, what, &value))
        return false;
    if (value < 0 || value > KP_MAX_COMPONENTS)
        return kp_raise(state, KP_EXCEPTION_VALUE, "%s must be from 1 to %d, or Any, not %R", what,
                        KP_MAX_COMPONENTS, object);
    *size = (uint32_t)value;
    return true;
}

static PyObject *find_class(KpState *state, KpKind kind, PyObject *dtype, uint32_t rows,
                            uint32_t columns)
{
    KpType component = KP_WILD_ANY;
    if (dtype && !kp_read_dtype_pattern(state, dtype, &component))
        return NULL;
    if (kp_is_compound(component))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "a component must be a scalar, not a %s",
                        kp_element_name(component));
    if ((uint64_t)rows * columns > KP_MAX_COMPONENTS)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "a matrix has at most %d components, not %u by %u", KP_MAX_COMPONENTS, rows,
                        columns);
    KpType type = kp_tensor_type(kind, component, rows, columns);
    return type ? kp_type_to_python(state, type) : PyErr_NoMemory();
}

static PyObject *vector(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                        PyObject *keywords)
{
    static const KpSignature signature = {"vector", 2, {KP_NAME_length, KP_NAME_dtype}};
    KpState *state = PyModule_GetState(module);
    PyObject *values[2];
    uint32_t length = 0;
    if (!kp_bind(state, &signature, arguments, count, keywords, values) ||
        !read_size(state, values[0], "a vector's length", &length))
        return NULL;
    return find_class(state, KP_KIND_VEC, values[1], 1, length);
}

static PyObject *matrix(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                        PyObject *keywords)
{
    static const KpSignature signature = {"matrix", 2, {KP_NAME_shape, KP_NAME_dtype}};
    KpState *state = PyModule_GetState(module);
    PyObject *values[2];
    if (!kp_bind(state, &signature, arguments, count, keywords, values))
        return NULL;
    if (!PySequence_Check(values[0]) || PySequence_Size(values[0]) != 2) {
        PyErr_Clear();
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "a matrix's shape must be (rows, columns), not %R", values[0]);
    }
    uint32_t sizes[2] = {0};
    for (int axis = 0; axis < 2; axis++) {
        PyObject *size = PySequence_GetItem(values[0], axis);
        bool ok = size && read_size(state, size, "a matrix's size", &sizes[axis]);
        Py_XDECREF(size);
        if (!ok)
            return NULL;
    }
    return find_class(state, KP_KIND_MAT, values[1], sizes[0], sizes[1]);
}

#define FIXED_SIZE(name, kind)                                                            \
    static PyObject *name(PyObject *module, PyObject *const *arguments, Py_ssize_t count, \
                          PyObject *keywords)                                             \
    {                                                                                     \
        static const KpSignature signature = {#name, 0, {KP_NAME_dtype}};                 \
        KpState *state = PyModule_GetState(module);                                       \
        PyObject *dtype;                                                                  \
        return kp_bind(state, &signature, arguments, count, keywords, &dtype)             \
                   ? find_class(state, kind, dtype, 0, 0)                                 \
                   : NULL;                                                                \
    }
FIXED_SIZE(quaternion, KP_KIND_QUAT)
FIXED_SIZE(transformation, KP_KIND_TRANSFORM)
#undef FIXED_SIZE

static PyMethodDef functions[] = {
    KP_FUNCTION(vector, "length, dtype", "The type of vectors of that length and scalar type."),
    KP_FUNCTION(matrix, "shape, dtype", "The type of matrices of that shape and scalar type."),
    KP_FUNCTION(quaternion, "dtype=...", "The type of quaternions of that scalar type."),
    KP_FUNCTION(transformation, "dtype=...", "The type of transforms of that scalar type."),
    {0},
};

bool kp_init_tensors(PyObject *module, KpState *state)
{
    static const struct {
        const char *name, *doc;
        PyType_Slot parts;
    } kinds[] = {
        [KP_KIND_VEC] = {"kernpkg._core.Vector",
                         "A vector, made from nothing (zeros), one number for all components, or "
                         "numbers and sequences that give each.",
                         {Py_tp_getset, kp_axis_attributes}},
        [KP_KIND_MAT] = {"kernpkg._core.Matrix",
                         "A matrix, made from nothing (zeros), one number for all components, its "
                         "rows, or its components row after row.",
                         {Py_tp_methods, kp_matrix_methods}},
        [KP_KIND_QUAT] = {"kernpkg._core.Quaternion",
                          "A quaternion (x, y, z, w), where w is the real part. Zeros by default.",
                          {Py_tp_getset, kp_axis_attributes}},
        [KP_KIND_TRANSFORM] = {"kernpkg._core.Transformation",
                               "A translation `p` and a rotation `q`. The identity by default.",
                               {Py_tp_getset, kp_transform_attributes}},
    };
    PyTypeObject **bases = state->tensor_bases;
    bool ok = (state->tensor_classes = PyDict_New()) && (state->tensor_types = PyDict_New()) &&
              (bases[KP_KIND_NONE] = kp_add_type(module, &kp_tensor_spec, state->operand_base));
    for (int kind = KP_KIND_VEC; ok && kind < KP_KIND_STRUCT; kind++) {
        PyType_Slot slots[] = {{Py_tp_doc, (void *)kinds[kind].doc}, kinds[kind].parts, {0}};
        PyType_Spec spec = {kinds[kind].name, .flags = CLASS_FLAGS, .slots = slots};
        ok = (bases[kind] = kp_add_type(module, &spec, bases[KP_KIND_NONE]));
    }
    return ok && PyModule_AddFunctions(module, functions) == 0;
}
