#include "values/tensor.h"

#include "arrays/array.h"
#include "errors.h"
#include "interop/torch_tensor.h"
#include "numpy_api.h"
#include "values/scalar.h"

#include <string.h>

typedef struct Filling {
    KpState *state;
    const KpCompound *form;
    KpFit fit;
    const char *what;
    char *bytes;
    uint32_t count; /* of the components so far */
} Filling;

static bool store_number(KpState *state, PyObject *object, KpType type, KpFit fit, const char *what,
                         void *bytes)
{
    KpValue number;
    if (!kp_read_number(state, object, type, what, &number))
        return false;
    bool casts = kp_is_float(type) ||
                 (fit == KP_FIT_CAST && (kp_is_bool(type) || !kp_is_float(number.type)));
    KpScalar value = kp_scalar_cast(type, number.type, number.scalar);
    if (!casts && !kp_scalar_from_python(state, object, type, what, &value))
        return false;
    kp_scalar_store(type, bytes, value);
    return true;
}

static bool refuse_count(const Filling *filling, Py_ssize_t count)
{
    const KpCompound *form = filling->form;
    return kp_raise(filling->state, KP_EXCEPTION_VALUE,
                    "%s needs %u number%s for a %s, but got %s%zd", filling->what, form->count,
                    form->count == 1 ? "" : "s", form->name,
                    filling->count && count > filling->count ? "at least " : "", count);
}

static char *next_component(Filling *filling)
{
    return filling->bytes + (size_t)filling->count++ * kp_element_bytes(filling->form->component);
}

static bool add_number(Filling *filling, PyObject *object)
{
    if (filling->count == filling->form->count)
        return refuse_count(filling, filling->count + 1);
    KpType type = filling->form->component;
    char *component = next_component(filling);
    if (kp_is_float(type) && PyFloat_CheckExact(object)) {
        kp_scalar_store(type, component, (KpScalar){.f = PyFloat_AsDouble(object)});
        return true;
    }
    return store_number(filling->state, object, type, filling->fit, filling->what, component);
}

/* Whether `count` numbers may come next. A group within another is a row, a translation or a
 * rotation, or any stretch of a vector. */
static bool admit_group(const Filling *filling, Py_ssize_t count, bool is_inner)
{
    const KpCompound *form = filling->form;
    uint32_t at = filling->count;
    if (is_inner && form->kind == KP_KIND_MAT && (count != form->columns || at % form->columns))
        return kp_raise(filling->state, KP_EXCEPTION_ARGUMENT,
                        "%s needs whole rows of %u numbers for a %s, but got one of %zd",
                        filling->what, form->columns, form->name, count);
    if (is_inner && form->kind == KP_KIND_TRANSFORM && !(at == 0 && count == 3) &&
        !(at == 3 && count == 4))
        return kp_raise(filling->state, KP_EXCEPTION_VALUE,
                        "%s needs a translation of 3 numbers and then a rotation of 4",
                        filling->what);
    return count <= form->count - at || refuse_count(filling, at + count);
}

static bool add_tensor(Filling *filling, PyObject *tensor, bool is_inner)
{
    const KpCompound *from = kp_form_of(tensor), *to = filling->form;
    if (from->kind == KP_KIND_MAT &&
        (to->kind != KP_KIND_MAT || from->rows != to->rows || from->columns != to->columns))
        return kp_raise(filling->state, is_inner ? KP_EXCEPTION_ARGUMENT : KP_EXCEPTION_VALUE,
                        "%s needs a %s, but got a %s", filling->what, to->name, from->name);
    if (!admit_group(filling, from->count, is_inner))
        return false;
    for (uint32_t k = 0; k < from->count; k++) {
        KpScalar value = kp_scalar_load(from->component, kp_component_at(tensor, k));
        if (filling->fit == KP_FIT_CAST || kp_is_float(to->component)) {
            kp_scalar_store(to->component, next_component(filling),
                            kp_scalar_cast(to->component, from->component, value));
            continue;
        }
        PyObject *number = kp_scalar_to_python(from->component, value);
        bool added = number && add_number(filling, number);
        Py_XDECREF(number);
        if (!added)
            return false;
    }
    return true;
}

static bool is_sequence(KpState *state, PyObject *object)
{
    if (PyArray_Check(object))
        return PyArray_NDIM((PyArrayObject *)object) > 0;
    return PySequence_Check(object) && !PyUnicode_Check(object) && !PyBytes_Check(object) &&
           !kp_is_array(state, object) && !PyArray_IsScalar(object, Generic);
}

static bool add(Filling *filling, PyObject *object, unsigned depth);

static bool add_sequence(Filling *filling, PyObject *sequence, unsigned depth)
{
    bool is_tuple = PyTuple_CheckExact(sequence);
    Py_ssize_t count = is_tuple ? PyTuple_Size(sequence) : PySequence_Size(sequence);
    bool ok = count >= 0 && admit_group(filling, count, depth > 0);
    for (Py_ssize_t k = 0; ok && k < count; k++) {
        PyObject *item =
            is_tuple ? Py_NewRef(PyTuple_GetItem(sequence, k)) : PySequence_GetItem(sequence, k);
        ok = item && add(filling, item, depth + 1);
        Py_XDECREF(item);
    }
    return ok;
}

/* One that has a single element stands for that number. */
static bool add_torch_tensor(Filling *filling, PyObject *tensor, unsigned depth)
{
    PyObject *count = PyObject_CallMethod(tensor, "numel", NULL), *numbers = NULL;
    bool ok = count && (PyLong_AsLong(count) == 1
                            ? add_number(filling, tensor)
                            : (numbers = PyObject_CallMethod(tensor, "tolist", NULL)) &&
                                  add_sequence(filling, numbers, depth) &&
                                  (depth > 0 || filling->count == filling->form->count ||
                                   refuse_count(filling, filling->count)));
    Py_XDECREF(numbers);
    Py_XDECREF(count);
    return ok;
}

static bool add(Filling *filling, PyObject *object, unsigned depth)
{
    if (PyFloat_CheckExact(object) || PyLong_CheckExact(object) || depth == 2)
        return add_number(filling, object);
    if (PyTuple_CheckExact(object))
        return add_sequence(filling, object, depth);
    if (kp_is_tensor_instance(filling->state, object))
        return add_tensor(filling, object, depth > 0);
    if (is_sequence(filling->state, object))
        return add_sequence(filling, object, depth);
    return kp_is_torch_tensor(filling->state, object) ? add_torch_tensor(filling, object, depth)
                                                      : add_number(filling, object);
}

bool kp_fill_components(KpState *state, PyObject *object, KpType type, KpFit fit, const char *what,
                        void *bytes)
{
    if (kp_is_scalar(type))
        return store_number(state, object, type, fit, what, bytes);
    Filling filling = {state, kp_compound(type), fit, what, bytes, 0};
    if (!add(&filling, object, 0))
        return false;
    if (filling.count == filling.form->count)
        return true;
    if (is_sequence(state, object))
        return refuse_count(&filling, filling.count);
    while (filling.count < filling.form->count)
        memcpy(next_component(&filling), bytes, kp_element_bytes(filling.form->component));
    return true;
}
