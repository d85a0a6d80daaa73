#include "values/annotation.h"

#include "errors.h"
#include "functions/pickling.h"
#include "signature.h"
#include "values/types.h"

#include "ir/indirect.h"

static KpType type_of(PyObject *self)
{
    return ((KpAnnotation *)self)->type;
}

static bool is_reference(PyObject *self)
{
    return ((KpAnnotation *)self)->is_reference;
}

PyObject *kp_annotation_new(KpState *state, KpType type, bool refers)
{
    KpAnnotation *annotation = (KpAnnotation *)PyType_GenericAlloc(state->annotation_type, 0);
    if (annotation) {
        annotation->type = type;
        annotation->is_reference = refers;
    }
    return (PyObject *)annotation;
}

KpType kp_referred_type(KpState *state, PyObject *object)
{
    return Py_IS_TYPE(object, state->annotation_type) && is_reference(object) ? type_of(object)
                                                                              : KP_VOID;
}

/* For an `ndim` argument. One that was not given leaves *rank as it is. */
static bool read_rank(KpState *state, PyObject *object, unsigned *rank)
{
    int64_t value = *rank;
    if (!kp_read_integer(state, object, "the number of dimensions", &value))
        return false;
    if (value < 1 || value > KP_MAX_RANK)
        return kp_raise(state, KP_EXCEPTION_VALUE, "an array has 1 to %d dimensions, not %lld",
                        KP_MAX_RANK, (long long)value);
    *rank = (unsigned)value;
    return true;
}

/* `Literal[2]`, a plain 2, or Any. */
static bool read_annotated_rank(KpState *state, PyObject *literal, unsigned *rank)
{
    if (literal == state->wildcards[KP_WILD_ANY]) {
        *rank = KP_WILD_RANK;
        return true;
    }
    PyObject *arguments = PyObject_GetAttrString(literal, "__args__");
    PyErr_Clear();
    bool single = arguments && PyTuple_Check(arguments) && PyTuple_Size(arguments) == 1;
    bool ok = read_rank(state, single ? PyTuple_GetItem(arguments, 0) : literal, rank);
    Py_XDECREF(arguments);
    return ok;
}

static PyObject *annotate(KpState *state, PyObject *dtype, unsigned rank)
{
    KpType element;
    return kp_read_dtype_pattern(state, dtype, &element)
               ? kp_annotation_new(state, kp_array_of(element, rank), false)
               : NULL;
}

PyObject *kp_annotate_array(KpState *state, PyObject *dtype, PyObject *ndim)
{
    unsigned rank = 1;
    if (kp_given(ndim) && !read_annotated_rank(state, ndim, &rank))
        return NULL;
    return annotate(state, kp_given(dtype) ? dtype : state->wildcards[KP_WILD_ANY], rank);
}

PyObject *kp_subscript_array(KpState *state, PyObject *subscript, unsigned rank)
{
    if (rank == 0 && PyTuple_Check(subscript) && PyTuple_Size(subscript) == 2)
        return kp_annotate_array(state, PyTuple_GetItem(subscript, 0),
                                 PyTuple_GetItem(subscript, 1));
    return annotate(state, subscript, rank ? rank : 1);
}

static PyObject *refuse_use(PyObject *self)
{
    return kp_raise(kp_state_of(self), KP_EXCEPTION_ARGUMENT, "%R is only an annotation%s", self,
                    is_reference(self) ? "" : "; make an array with array() or zeros()");
}

static PyObject *annotation_subscript(PyObject *self, PyObject *subscript)
{
    KpState *state = kp_state_of(self);
    if (kp_element_of(type_of(self)) != KP_VOID)
        return refuse_use(self);
    if (!is_reference(self))
        return kp_subscript_array(state, subscript, kp_rank_of(type_of(self)));
    KpType type = kp_type_from_python(state, subscript);
    if (!kp_rank_of(type) && !kp_is_indirect(type) &&
        !kp_read_dtype_pattern(state, subscript, &type))
        return NULL;
    return kp_annotation_new(state, type, true);
}

static PyObject *annotation_call(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    if (kp_element_of(type_of(self)) != KP_VOID || is_reference(self))
        return refuse_use(self);
    PyObject *result = NULL, *merged = Py_BuildValue("{sI}", "ndim", kp_rank_of(type_of(self)));
    if (merged && (!keywords || PyDict_Merge(merged, keywords, false) == 0))
        result = PyObject_Call((PyObject *)kp_state_of(self)->array_type, arguments, merged);
    Py_XDECREF(merged);
    return result;
}

/* For `array[float] | None` in the annotations of ordinary Python functions. */
static PyObject *annotation_or(PyObject *left, PyObject *right)
{
    PyObject *typing = NULL, *form = NULL, *members = NULL, *result = NULL;
    if ((typing = PyImport_ImportModule("typing")) &&
        (form = PyObject_GetAttrString(typing, "Union")) &&
        (members = PyTuple_Pack(2, left, right)))
        result = PyObject_GetItem(form, members);
    Py_XDECREF(members);
    Py_XDECREF(form);
    Py_XDECREF(typing);
    return result;
}

static PyObject *annotation_repr(PyObject *self)
{
    const char *format = !is_reference(self) ? "%s" : type_of(self) ? "ref[%s]" : "ref";
    return PyUnicode_FromFormat(format, kp_spell_type(type_of(self)).text);
}

static Py_hash_t annotation_hash(PyObject *self)
{
    return type_of(self);
}

static PyObject *annotation_compare(PyObject *self, PyObject *other, int operation)
{
    if (!Py_IS_TYPE(other, Py_TYPE(self)) || (operation != Py_EQ && operation != Py_NE))
        Py_RETURN_NOTIMPLEMENTED;
    bool same = type_of(self) == type_of(other) && is_reference(self) == is_reference(other);
    return PyBool_FromLong(same == (operation == Py_EQ));
}

static KpType array_of(PyObject *self)
{
    return kp_is_indirect(type_of(self)) ? kp_compound(type_of(self))->array : type_of(self);
}

static PyObject *annotation_dtype(PyObject *self, void *Py_UNUSED(closure))
{
    return kp_type_to_python(kp_state_of(self), kp_element_of(array_of(self)));
}

static PyObject *annotation_ndim(PyObject *self, void *Py_UNUSED(closure))
{
    if (kp_rank_of(array_of(self)) == KP_WILD_RANK)
        return kp_type_to_python(kp_state_of(self), KP_WILD_ANY);
    return PyLong_FromUnsignedLong(kp_rank_of(array_of(self)));
}

static PyGetSetDef annotation_attributes[] = {
    {"dtype", annotation_dtype, .doc = "The element type."},
    {"ndim", annotation_ndim, .doc = "The number of dimensions."},
    {0},
};

static PyType_Slot annotation_slots[] = {
    {Py_tp_doc, "The type of a parameter, such as array2d[float] or ref[float]."},
    {Py_tp_traverse, kp_traverse_type},
    {Py_tp_repr, annotation_repr},
    {Py_tp_hash, annotation_hash},
    {Py_tp_richcompare, annotation_compare},
    {Py_tp_call, annotation_call},
    {Py_tp_methods, (PyMethodDef[]){KP_SHARED_PICKLE_METHODS, {0}}},
    {Py_tp_getset, annotation_attributes},
    {Py_mp_subscript, annotation_subscript},
    {Py_nb_or, annotation_or},
    {0},
};

static PyType_Spec annotation_spec = {
    .name = "kernpkg._core.ArrayAnnotation",
    .basicsize = sizeof(KpAnnotation),
    .flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = annotation_slots,
};

static bool add_open(PyObject *module, KpState *state, const char *name, KpType type, bool refers)
{
    PyObject *open = kp_annotation_new(state, type, refers);
    bool ok = PyModule_AddObjectRef(module, name, open) == 0;
    Py_XDECREF(open);
    return ok;
}

bool kp_init_annotations(PyObject *module, KpState *state)
{
    bool ok = (state->annotation_type = kp_add_type(module, &annotation_spec, NULL));
    for (unsigned rank = 1; ok && rank <= KP_MAX_RANK; rank++) {
        KpType type = kp_array_of(KP_VOID, rank);
        ok = add_open(module, state, kp_spell_type(type).text, type, false);
    }
    return ok && add_open(module, state, "ref", KP_VOID, true);
}
