#include "values/scalar.h"

#include "numpy_api.h"
#include "signature.h"
#include "values/types.h"

#include <math.h>

static KpHostScalar *scalar_of(PyObject *self)
{
    return (KpHostScalar *)self;
}

PyObject *kp_scalar_new(KpState *state, KpType type, KpScalar value)
{
    KpHostScalar *scalar = PyObject_New(KpHostScalar, state->scalar_types[type]);
    if (scalar) {
        scalar->type = type;
        scalar->value = value;
    }
    return (PyObject *)scalar;
}

/* A cast, as in a kernel: it truncates and wraps. */
static PyObject *scalar_new(PyTypeObject *class, PyObject *arguments, PyObject *keywords)
{
    KpState *state = PyType_GetModuleState(class);
    KpType type = kp_type_from_python(state, (PyObject *)class);
    const KpSignature signature = {kp_element_name(type), 0, {KP_NAME_value}};
    PyObject *object;
    KpValue number = {.type = KP_I64};
    if (!kp_bind_tuple(state, &signature, arguments, keywords, &object) ||
        (object && !kp_read_number(state, object, type, "the value", &number)))
        return NULL;
    return kp_scalar_new(state, type, kp_scalar_cast(type, number.type, number.scalar));
}

static PyObject *scalar_value(PyObject *self, void *Py_UNUSED(closure))
{
    return kp_scalar_to_python(scalar_of(self)->type, scalar_of(self)->value);
}

/* Converts through the plain Python number. */
static PyObject *through_value(PyObject *self, PyObject *(*convert)(PyObject *))
{
    PyObject *value = scalar_value(self, NULL);
    PyObject *result = value ? convert(value) : NULL;
    Py_XDECREF(value);
    return result;
}

static PyObject *scalar_int(PyObject *self)
{
    return through_value(self, PyNumber_Long);
}

static PyObject *scalar_float(PyObject *self)
{
    return through_value(self, PyNumber_Float);
}

static int scalar_bool(PyObject *self)
{
    return (int)kp_scalar_cast(KP_BOOL, scalar_of(self)->type, scalar_of(self)->value).u;
}

static Py_hash_t scalar_hash(PyObject *self)
{
    /* Python hashes a NaN by its address, and ours would be a new object each time. */
    if (kp_is_float(scalar_of(self)->type) && isnan(scalar_of(self)->value.f))
        return 0;
    PyObject *value = scalar_value(self, NULL);
    Py_hash_t hash = value ? PyObject_Hash(value) : -1;
    Py_XDECREF(value);
    return hash;
}

static PyObject *to_ndarray(PyObject *self)
{
    /* NumPy has no bfloat16, and a float32 holds any. */
    KpType type = scalar_of(self)->type == KP_BF16 ? KP_F32 : scalar_of(self)->type;
    PyObject *ndarray = PyArray_SimpleNew(0, NULL, kp_type_to_numpy(type));
    if (ndarray)
        kp_scalar_store(type, PyArray_DATA((PyArrayObject *)ndarray), scalar_of(self)->value);
    return ndarray;
}

/* NumPy knows the shortest digits that name a float32. */
static PyObject *scalar_str(PyObject *self)
{
    PyObject *ndarray = to_ndarray(self);
    PyObject *text = ndarray ? PyObject_Str(ndarray) : NULL;
    Py_XDECREF(ndarray);
    return text;
}

static PyObject *scalar_repr(PyObject *self)
{
    return PyUnicode_FromFormat("%s(%S)", kp_element_name(scalar_of(self)->type), self);
}

static PyObject *scalar_format(PyObject *self, PyObject *specification)
{
    if (PyUnicode_Check(specification) && PyUnicode_GetLength(specification) == 0)
        return scalar_str(self);
    PyObject *value = scalar_value(self, NULL);
    PyObject *text = value ? PyObject_Format(value, specification) : NULL;
    Py_XDECREF(value);
    return text;
}

static PyObject *scalar_round(PyObject *self, PyObject *arguments)
{
    PyObject *value = scalar_value(self, NULL);
    PyObject *method = value ? PyObject_GetAttrString(value, "__round__") : NULL;
    PyObject *result = method ? PyObject_CallObject(method, arguments) : NULL;
    Py_XDECREF(method);
    Py_XDECREF(value);
    return result;
}

/* NumPy does the conversion that its arguments ask for, and the result is always a copy. */
static PyObject *scalar_array(PyObject *self, PyObject *Py_UNUSED(arguments),
                              PyObject *Py_UNUSED(keywords))
{
    return to_ndarray(self);
}

static PyObject *scalar_reduce(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    return Py_BuildValue("O(N)", Py_TYPE(self), scalar_value(self, NULL));
}

static PyObject *scalar_absolute(PyObject *self)
{
    const KpHostScalar *scalar = scalar_of(self);
    bool negative = kp_is_float(scalar->type) ? signbit(scalar->value.f) != 0
                                              : kp_is_signed(scalar->type) && scalar->value.i < 0;
    return negative ? PyNumber_Negative(self) : Py_NewRef(self);
}

static PyObject *scalar_compare(PyObject *self, PyObject *other, int comparison)
{
    static const KpOperator operators[] = {
        [Py_LT] = KP_OPERATOR_LESS,    [Py_LE] = KP_OPERATOR_LESS_EQUAL,
        [Py_EQ] = KP_OPERATOR_EQUAL,   [Py_NE] = KP_OPERATOR_NOT_EQUAL,
        [Py_GT] = KP_OPERATOR_GREATER, [Py_GE] = KP_OPERATOR_GREATER_EQUAL,
    };
    PyObject *result = kp_operate(operators[comparison], self, other);
    if (result || !PyErr_ExceptionMatches(kp_state_of(self)->exceptions[KP_EXCEPTION_BASE]))
        return result;
    /* Containers rely on == to answer, even for a pair that a kernel would refuse. */
    PyErr_Clear();
    PyObject *value = scalar_value(self, NULL);
    result = value ? PyObject_RichCompare(value, other, comparison) : NULL;
    Py_XDECREF(value);
    return result;
}

static PyMethodDef base_methods[] = {
    {"__array__", KP_METHOD(scalar_array), METH_VARARGS | METH_KEYWORDS, NULL},
    {"__format__", scalar_format, METH_O, NULL},
    {"__round__", scalar_round, METH_VARARGS, NULL},
    {"__reduce__", scalar_reduce, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef base_attributes[] = {
    {"value", scalar_value, .doc = "The number as a plain bool, int or float."},
    {0},
};

static PyType_Slot base_slots[] = {
    {Py_tp_doc, "The base of the scalar types."},
    {Py_tp_repr, scalar_repr},
    {Py_tp_str, scalar_str},
    {Py_tp_hash, scalar_hash},
    {Py_tp_richcompare, scalar_compare},
    {Py_tp_methods, base_methods},
    {Py_tp_getset, base_attributes},
    {Py_nb_bool, scalar_bool},
    {Py_nb_int, scalar_int},
    {Py_nb_float, scalar_float},
    {Py_nb_absolute, scalar_absolute},
    {0},
};

static PyType_Spec base_spec = {
    .name = "kernpkg._core.ScalarBase",
    .basicsize = sizeof(KpHostScalar),
    .flags = Py_TPFLAGS_BASETYPE | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = base_slots,
};

PyObject *kp_ctype_of(KpType type)
{
    static const char *const names[KP_POINTER] = {
        [KP_BOOL] = "c_bool",  [KP_I8] = "c_int8",    [KP_I16] = "c_int16",   [KP_I32] = "c_int32",
        [KP_I64] = "c_int64",  [KP_U8] = "c_uint8",   [KP_U16] = "c_uint16",  [KP_U32] = "c_uint32",
        [KP_U64] = "c_uint64", [KP_F16] = "c_uint16", [KP_BF16] = "c_uint16", [KP_F32] = "c_float",
        [KP_F64] = "c_double"};
    return kp_is_scalar(type) ? kp_import_name("ctypes", names[type]) : Py_NewRef(Py_None);
}

bool kp_init_scalars(PyObject *module, KpState *state)
{
    static const struct {
        const char *name, *doc;
    } texts[KP_POINTER] = {
#define X(id, name, ir_name, bytes)                                                            \
    [KP_##id] = {"kernpkg." name,                                                              \
                 name "(value=0)\n--\n\nA dtype and an annotation. Calling it casts a number " \
                      "as a kernel would."},
        KP_SCALARS(X)
#undef X
    };

    if (!(state->scalar_base = kp_add_type(module, &base_spec, state->operand_base)))
        return false;
    for (int type = KP_BOOL; type < KP_POINTER; type++) {
        PyType_Slot slots[4] = {{Py_tp_doc, (void *)texts[type].doc}, {Py_tp_new, scalar_new}};
        if (!kp_is_float(type))
            slots[2] = (PyType_Slot){Py_nb_index, scalar_int};
        PyType_Spec spec = {texts[type].name, .flags = Py_TPFLAGS_IMMUTABLETYPE, .slots = slots};
        if (!(state->scalar_types[type] = kp_add_type(module, &spec, state->scalar_base)) ||
            !kp_describe_class(state->scalar_types[type],
                               Py_BuildValue("{sisN}", "_length_", 1, "_type_", kp_ctype_of(type))))
            return false;
    }
    return true;
}
