#include "values/types.h"

#include "arrays/indirect.h"
#include "errors.h"
#include "numpy_api.h"
#include "values/annotation.h"
#include "values/element.h"
#include "values/struct.h"
#include "values/tensor.h"

#include <stdio.h>

enum { MAX_TUPLE_ITEMS = 64 }; /* with those of the tuples inside it */

static const int numpy_numbers[KP_SCALAR_END] = {
    [KP_BOOL] = NPY_BOOL,   [KP_I8] = NPY_INT8,     [KP_I16] = NPY_INT16,   [KP_I32] = NPY_INT32,
    [KP_I64] = NPY_INT64,   [KP_U8] = NPY_UINT8,    [KP_U16] = NPY_UINT16,  [KP_U32] = NPY_UINT32,
    [KP_U64] = NPY_UINT64,  [KP_F32] = NPY_FLOAT32, [KP_F64] = NPY_FLOAT64, [KP_F16] = NPY_HALF,
    [KP_BF16] = NPY_UINT16,
};

int kp_type_to_numpy(KpType type)
{
    KpType element = kp_element_of(type);
    return kp_kind_of(element) == KP_KIND_STRUCT ? NPY_VOID
                                                 : numpy_numbers[kp_component_of(element)];
}

KpType kp_type_from_numpy(int type_number)
{
    _Static_assert(sizeof(long) == 8, "long and long long are both int64");
    static const KpType types[] = {
        [NPY_BOOL] = KP_BOOL,     [NPY_BYTE] = KP_I8,    [NPY_UBYTE] = KP_U8,
        [NPY_SHORT] = KP_I16,     [NPY_USHORT] = KP_U16, [NPY_INT] = KP_I32,
        [NPY_UINT] = KP_U32,      [NPY_LONG] = KP_I64,   [NPY_ULONG] = KP_U64,
        [NPY_LONGLONG] = KP_I64,  [NPY_FLOAT] = KP_F32,  [NPY_DOUBLE] = KP_F64,
        [NPY_ULONGLONG] = KP_U64, [NPY_HALF] = KP_F16,
    };
    return (unsigned)type_number < KP_COUNT(types) ? types[type_number] : KP_VOID;
}

static KpType from_numpy_class(PyTypeObject *class)
{
    /* Not PyArray_DescrFromTypeObject, which would let an abstract class pass for a sized one. */
    for (int number = NPY_BOOL; number <= NPY_HALF; number++) {
        if (kp_type_from_numpy(number) == KP_VOID)
            continue;
        PyArray_Descr *descriptor = PyArray_DescrFromType(number);
        bool found = descriptor->typeobj == class;
        Py_DECREF((PyObject *)descriptor);
        if (found)
            return kp_type_from_numpy(number);
    }
    return KP_VOID;
}

static KpType from_class(KpState *state, PyTypeObject *class)
{
    if (class == &PyFloat_Type)
        return kp_default_types(state).of_float;
    if (class == &PyLong_Type)
        return kp_default_types(state).of_int;
    if (class == &PyBool_Type)
        return KP_BOOL;
    for (int type = KP_BOOL; type < KP_POINTER; type++)
        if (class == state->scalar_types[type])
            return type;
    if (class == state->function_type)
        return KP_WILD_FUNCTION;
    if (PyType_IsSubtype(class, state->tensor_bases[KP_KIND_NONE]))
        return kp_type_of_tensor_class(state, class);
    if (PyType_IsSubtype(class, state->struct_base))
        return kp_type_of_struct_class(state, class);
    return kp_is_integer_enum(state, (PyObject *)class) ? kp_default_types(state).of_int
                                                        : from_numpy_class(class);
}

bool kp_is_integer_enum(KpState *state, PyObject *object)
{
    return PyObject_TypeCheck(object, (PyTypeObject *)state->enum_metaclass) &&
           PyType_IsSubtype((PyTypeObject *)object, &PyLong_Type);
}

static KpType from_python(KpState *state, PyObject *object, Py_ssize_t *room);

/* From what is between the brackets of tuple[...]. */
static KpType from_tuple_items(KpState *state, PyObject *items, Py_ssize_t *room)
{
    Py_ssize_t count = items && PyTuple_Check(items) ? PyTuple_Size(items) : 0;
    if (count == 0 || (*room -= count) < 0)
        return KP_VOID;
    bool repeats = count == 2 && PyTuple_GetItem(items, 1) == Py_Ellipsis;
    KpMember members[MAX_TUPLE_ITEMS];
    for (Py_ssize_t k = 0; k < count - repeats; k++) {
        members[k] = (KpMember){"", from_python(state, PyTuple_GetItem(items, k), room), 0};
        if (members[k].type == KP_VOID)
            return KP_VOID;
    }
    return kp_tuple_type(members, (uint32_t)count - repeats, repeats);
}

static KpType from_alias(KpState *state, PyObject *alias, Py_ssize_t *room)
{
    PyObject *origin = PyObject_GetAttrString(alias, "__origin__"), *items = NULL;
    KpType type = origin == state->wildcards[KP_WILD_FUNCTION] ? KP_WILD_FUNCTION : KP_VOID;
    if (origin == (PyObject *)&PyTuple_Type)
        type = from_tuple_items(state, items = PyObject_GetAttrString(alias, "__args__"), room);
    PyErr_Clear();
    Py_XDECREF(items);
    Py_XDECREF(origin);
    return type;
}

static KpType from_python(KpState *state, PyObject *object, Py_ssize_t *room)
{
    for (int type = KP_WILD_ANY; type < KP_FIRST_COMPOUND; type++)
        if (object == state->wildcards[type])
            return type;
    if (PyType_Check(object))
        return from_class(state, (PyTypeObject *)object);
    if (Py_IS_TYPE(object, state->annotation_type)) {
        const KpAnnotation *annotation = (KpAnnotation *)object;
        return kp_element_of(annotation->type) && !annotation->is_reference ? annotation->type
                                                                            : KP_VOID;
    }
    if (PyArray_DescrCheck(object)) {
        PyArray_Descr *descriptor = (PyArray_Descr *)object;
        return PyArray_ISNBO(descriptor->byteorder) ? kp_type_from_numpy(descriptor->type_num)
                                                    : KP_VOID;
    }
    for (Py_ssize_t k = 0; k < PyTuple_Size(state->alias_classes); k++)
        if (PyObject_TypeCheck(object, (PyTypeObject *)PyTuple_GetItem(state->alias_classes, k)))
            return from_alias(state, object, room);
    return KP_VOID;
}

KpType kp_type_from_python(KpState *state, PyObject *object)
{
    return from_python(state, object, &(Py_ssize_t){MAX_TUPLE_ITEMS});
}

/* For dtype="float32", as NumPy would take it. */
static bool refuse_string(KpState *state, PyObject *text)
{
    PyArray_Descr *descriptor = NULL;
    KpType meant =
        PyArray_DescrConverter(text, &descriptor) ? kp_type_from_numpy(descriptor->type_num) : 0;
    Py_XDECREF((PyObject *)descriptor);
    PyErr_Clear();
    return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                    "the string %R is not an element type; use the type itself, as in kernpkg.%s",
                    text, kp_element_name(meant ? meant : KP_F32));
}

bool kp_read_dtype_pattern(KpState *state, PyObject *object, KpType *type)
{
    *type = kp_type_from_python(state, object);
    if (*type && !kp_rank_of(*type) && *type != KP_WILD_FUNCTION && !kp_is_indirect(*type) &&
        kp_kind_of(*type) != KP_KIND_TUPLE)
        return true;
    if (PyUnicode_Check(object))
        return refuse_string(state, object);
    return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                    "%R is not an element type; use bool, int, float, a sized type such as uint8 "
                    "or float64, a vector or matrix type, or a @struct",
                    object);
}

bool kp_read_dtype(KpState *state, PyObject *object, KpType *type)
{
    if (!kp_read_dtype_pattern(state, object, type))
        return false;
    if (kp_is_generic(*type))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s is generic, so it can only be an annotation; name a concrete type",
                        kp_element_name(*type));
    return true;
}

static PyObject *tuple_to_python(KpState *state, const KpCompound *tuple)
{
    PyObject *items = PyTuple_New(tuple->count + tuple->repeats);
    for (uint32_t k = 0; items && k < tuple->count + tuple->repeats; k++) {
        PyObject *item = k < tuple->count ? kp_type_to_python(state, tuple->members[k].type)
                                          : Py_NewRef(Py_Ellipsis);
        if (!item || PyTuple_SetItem(items, k, item) < 0)
            Py_CLEAR(items);
    }
    PyObject *alias = items ? Py_GenericAlias((PyObject *)&PyTuple_Type, items) : NULL;
    Py_XDECREF(items);
    return alias;
}

PyObject *kp_type_to_python(KpState *state, KpType type)
{
    if (kp_rank_of(type) || kp_indirection_of(type))
        return kp_annotation_new(state, type, false);
    if (kp_is_scalar(type))
        return Py_NewRef((PyObject *)state->scalar_types[type]);
    if (type == KP_WILD_FUNCTION)
        return Py_NewRef((PyObject *)state->function_type);
    if (!kp_is_compound(type))
        return Py_NewRef(type >= KP_WILD_ANY ? state->wildcards[type] : Py_None);
    if (kp_kind_of(type) == KP_KIND_TUPLE)
        return tuple_to_python(state, kp_compound(type));
    return Py_XNewRef(
        (PyObject *)(kp_is_tensor(type) ? kp_tensor_class : kp_struct_class)(state, type));
}

KpSpelling kp_spell_type(KpType type)
{
    KpSpelling spelling;
    const char *element = kp_element_name(type);
    unsigned rank = kp_rank_of(type);
    if (rank == 0)
        snprintf(spelling.text, sizeof spelling.text, "%s", element);
    else if (kp_element_of(type) == KP_VOID)
        snprintf(spelling.text, sizeof spelling.text, "array%ud", rank);
    else if (rank == KP_WILD_RANK)
        snprintf(spelling.text, sizeof spelling.text, "array[%s, Any]", element);
    else if (rank == 1)
        snprintf(spelling.text, sizeof spelling.text, "array[%s]", element);
    else
        snprintf(spelling.text, sizeof spelling.text, "array%ud[%s]", rank, element);
    return spelling;
}

/* What kernpkg.types builds its questions on. */
static PyObject *describe_type(PyObject *module, PyObject *object)
{
    static const char *const kinds[] = {
        "", "vector", "matrix", "quaternion", "transformation", "struct", "tuple"};
    KpState *state = PyModule_GetState(module);
    KpType type = kp_type_from_python(state, object);
    if (type == KP_VOID)
        Py_RETURN_NONE;
    const char *kind = kp_rank_of(type) || kp_is_indirect(type) ? "array"
                       : kp_is_compound(type)                   ? kinds[kp_kind_of(type)]
                       : kp_is_bool(type)                       ? "bool"
                       : kp_is_integer(type)                    ? "int"
                       : kp_is_float(type)                      ? "float"
                                                                : "wildcard";
    return Py_BuildValue("ssN", kind, kp_spell_type(type).text, kp_type_to_python(state, type));
}

static PyObject *numpy_dtype_of(PyObject *module, PyObject *object)
{
    KpState *state = PyModule_GetState(module);
    KpType type;
    return kp_read_dtype(state, object, &type) ? kp_numpy_dtype_of(state, type) : NULL;
}

static PyMethodDef functions[] = {
    {"describe_type", describe_type, METH_O,
     "A type's kind, name and usual spelling; None for what is no type."},
    {"numpy_dtype_of", numpy_dtype_of, METH_O, "NumPy's dtype for a scalar, component or struct."},
    {0},
};

/* The classes of tuple[int], of typing.Callable and of typing.Tuple[int]. */
static PyObject *find_alias_classes(void)
{
    PyObject *bare = kp_import_name("typing", "Tuple");
    PyObject *filled = bare ? PyObject_GetItem(bare, (PyObject *)&PyLong_Type) : NULL;
    PyObject *callable = filled ? kp_import_name("typing", "Callable") : NULL;
    PyObject *classes =
        callable ? PyTuple_Pack(3, &Py_GenericAliasType, Py_TYPE(callable), Py_TYPE(filled)) : NULL;
    Py_XDECREF(callable);
    Py_XDECREF(filled);
    Py_XDECREF(bare);
    return classes;
}

bool kp_init_types(PyObject *module, KpState *state)
{
    bool ok =
        (state->wildcards[KP_WILD_ANY] = kp_import_name("typing", "Any")) &&
        (state->wildcards[KP_WILD_FUNCTION] = kp_import_name("collections.abc", "Callable")) &&
        (state->enum_metaclass = kp_import_name("enum", "EnumType")) &&
        (state->alias_classes = find_alias_classes());
    for (KpType type = KP_WILD_SCALAR; ok && type <= KP_WILD_INT; type++) {
        const char *name = kp_element_name(type);
        state->wildcards[type] = kp_call_python("typing", "TypeVar", "(s)", name);
        ok = PyModule_AddObjectRef(module, name, state->wildcards[type]) == 0;
    }
    return ok && PyModule_AddFunctions(module, functions) == 0;
}
