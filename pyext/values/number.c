/* Python's and NumPy's numbers as the compiler's values, and back. Declared in scalar.h. */
#include "values/scalar.h"

#include "errors.h"
#include "numpy_api.h"
#include "values/types.h"

PyObject *kp_scalar_to_python(KpType type, KpScalar value)
{
    if (kp_is_float(type))
        return PyFloat_FromDouble(value.f);
    if (kp_is_bool(type))
        return PyBool_FromLong(value.u != 0);
    return kp_is_signed(type) ? PyLong_FromLongLong(value.i) : PyLong_FromUnsignedLongLong(value.u);
}

PyObject *kp_value_to_python(KpState *state, const KpValue *value)
{
    if (value->kind == KP_VALUE_LITERAL || value->type == KP_BOOL)
        return kp_scalar_to_python(value->type, value->scalar);
    return kp_scalar_new(state, value->type, value->scalar);
}

PyObject *kp_component_to_python(KpState *state, KpType type, KpScalar value)
{
    bool is_plain = type == KP_F32 || type == KP_I32 || type == KP_BOOL ||
                    state->returns_plain_scalars || (type == KP_F64 && state->has_wide_floats) ||
                    (type == KP_I64 && state->has_wide_integers);
    return is_plain ? kp_scalar_to_python(type, value) : kp_scalar_new(state, type, value);
}

static int found(KpValue *value, KpValueKind kind, KpType type, KpScalar scalar)
{
    *value = (KpValue){.kind = kind, .type = type, .scalar = scalar};
    return 1;
}

static int from_integer(KpState *state, PyObject *integer, KpValue *value)
{
    int overflow;
    int64_t small = PyLong_AsLongLongAndOverflow(integer, &overflow);
    if (!overflow)
        return found(value, KP_VALUE_LITERAL, KP_I64, (KpScalar){.i = small});
    uint64_t large = PyLong_AsUnsignedLongLong(integer);
    if (large != UINT64_MAX || !PyErr_Occurred())
        return found(value, KP_VALUE_LITERAL, KP_U64, (KpScalar){.u = large});
    kp_raise(state, KP_EXCEPTION_OVERFLOW, "the integer does not fit in 64 bits");
    return -1;
}

static int from_numpy_scalar(PyObject *object, KpValue *value)
{
    PyArray_Descr *descriptor = PyArray_DescrFromScalar(object);
    if (!descriptor)
        return -1;
    KpType type = kp_type_from_numpy(descriptor->type_num);
    Py_DECREF((PyObject *)descriptor);
    if (type == KP_VOID)
        return 0;
    KpScalar element;
    PyArray_ScalarAsCtype(object, &element);
    return found(value, KP_VALUE_CONSTANT, type, kp_scalar_load(type, &element));
}

int kp_value_from_python(KpState *state, PyObject *object, KpValue *value)
{
    if (PyBool_Check(object))
        return found(value, KP_VALUE_CONSTANT, KP_BOOL, (KpScalar){.u = object == Py_True});
    if (PyLong_CheckExact(object) || PyLong_Check(object))
        return from_integer(state, object, value);
    /* numpy.float64 is a float too. It stays open, so that `SCALE = np.sqrt(2.0)` serves in a
     * float32 kernel and loses nothing in a float64 one. */
    if (PyFloat_Check(object))
        return found(value, KP_VALUE_LITERAL, KP_F64, (KpScalar){.f = PyFloat_AsDouble(object)});
    if (PyObject_TypeCheck(object, state->scalar_base)) {
        const KpHostScalar *scalar = (KpHostScalar *)object;
        return found(value, KP_VALUE_CONSTANT, scalar->type, scalar->value);
    }
    return PyArray_IsScalar(object, Generic) ? from_numpy_scalar(object, value) : 0;
}

/* A new int or float for the other things that stand for one: a Fraction, a longdouble, an ndarray
 * of no dimensions. NULL, with nothing raised, for the rest. */
static PyObject *as_plain_number(PyObject *object)
{
    if (PyArray_Check(object) && PyArray_NDIM((PyArrayObject *)object) != 0)
        return NULL;
    if (PyArray_IsScalar(object, ComplexFloating) || PyArray_IsScalar(object, Flexible))
        return NULL;
    PyObject *number = PyNumber_Index(object);
    if (!number && PyType_GetSlot(Py_TYPE(object), Py_nb_float)) {
        PyErr_Clear();
        number = PyNumber_Float(object);
    }
    if (!number && PyErr_ExceptionMatches(PyExc_TypeError))
        PyErr_Clear();
    return number;
}

bool kp_read_number(KpState *state, PyObject *object, KpType type, const char *what, KpValue *value)
{
    int status = kp_value_from_python(state, object, value);
    if (status == 0) {
        PyObject *plain = as_plain_number(object);
        if (!plain && PyErr_Occurred())
            return false;
        if (!plain)
            return kp_raise(state, KP_EXCEPTION_ARGUMENT, "%s must be a number (%s), not %s", what,
                            kp_element_name(type), kp_type_name_of(object).text);
        status = kp_value_from_python(state, plain, value);
        Py_DECREF(plain);
    }
    if (status > 0)
        return true;
    if (!PyErr_ExceptionMatches(PyExc_OverflowError))
        return false;

    PyErr_Clear();
    double approximation = kp_is_float(type) ? PyFloat_AsDouble(object) : 0;
    if (!kp_is_float(type) || PyErr_Occurred())
        return kp_raise(state, KP_EXCEPTION_OVERFLOW, "%s is far outside the range of %s", what,
                        kp_element_name(type));
    return found(value, KP_VALUE_LITERAL, KP_F64, (KpScalar){.f = approximation});
}

static bool fits(KpType type, const KpValue *integer)
{
    if (kp_is_signed(integer->type) && integer->scalar.i < 0)
        return integer->scalar.i >= kp_scalar_lowest(type).i;
    return integer->scalar.u <= kp_scalar_highest(type).u;
}

bool kp_scalar_from_python(KpState *state, PyObject *object, KpType type, const char *what,
                           KpScalar *value)
{
    KpValue number;
    if (!kp_read_number(state, object, type, what, &number))
        return false;
    if (!kp_is_float(type) && kp_is_float(number.type))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s must be %s, but got the float %S; convert it with %s()", what,
                        kp_element_name(type), object, kp_is_bool(type) ? "bool" : "int");
    if (!kp_is_float(type) && !fits(type, &number))
        return kp_raise(state, KP_EXCEPTION_OVERFLOW,
                        "%s must be %s, but %S is outside its range of %lld to %llu", what,
                        kp_element_name(type), object, (long long)kp_scalar_lowest(type).i,
                        (unsigned long long)kp_scalar_highest(type).u);
    *value = kp_scalar_cast(type, number.type, number.scalar);
    return true;
}
