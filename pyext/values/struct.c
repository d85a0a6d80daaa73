#include "values/struct.h"

#include "arrays/indirect.h"
#include "errors.h"
#include "values/element.h"
#include "values/scalar.h"
#include "values/tensor.h"

#include "base/text.h"

#include <stdio.h>
#include <string.h>

static KpStruct *struct_of(PyObject *self)
{
    return (KpStruct *)self;
}

static KpState *state_of(PyObject *self)
{
    return kp_state_of((PyObject *)struct_of(self)->layout);
}

static const KpCompound *form_of(PyObject *self)
{
    return kp_compound(struct_of(self)->type);
}

PyObject *kp_struct_member(PyObject *instance, uint32_t index)
{
    return Py_NewRef(struct_of(instance)->members[index]);
}

/* Steals `value`, which may be NULL. */
static bool replace_member(PyObject *self, uint32_t index, PyObject *value)
{
    if (!value)
        return false;
    PyObject *old = struct_of(self)->members[index];
    struct_of(self)->members[index] = value;
    Py_XDECREF(old);
    return true;
}

/* Takes over `members`, a full set from PyMem_Calloc, or frees one that stopped short. An instance
 * comes last so that the garbage collector never shows a half-made one to Python. */
static PyObject *assemble(KpLayout *layout, PyObject **members, bool is_complete)
{
    KpStruct *self = is_complete ? (KpStruct *)PyType_GenericAlloc(layout->class, 0) : NULL;
    if (self) {
        self->type = layout->type;
        self->layout = (KpLayout *)Py_NewRef((PyObject *)layout);
        self->members = members;
        return (PyObject *)self;
    }
    if (!members)
        return PyErr_NoMemory();
    for (uint32_t k = 0; k < kp_compound(layout->type)->count; k++)
        Py_XDECREF(members[k]);
    PyMem_Free((void *)members);
    return NULL;
}

static PyObject *load_struct(KpLayout *layout, const char *bytes, PyObject *arrays);

static bool is_zero(const char *bytes, size_t count)
{
    return !bytes[0] && memcmp(bytes, bytes + 1, count - 1) == 0;
}

/* Zero if `bytes`, which are the whole struct's, is NULL. */
static PyObject *load_member(KpLayout *layout, uint32_t index, const char *bytes, PyObject *arrays)
{
    KpState *state = kp_state_of((PyObject *)layout);
    const KpMember *member = &kp_compound(layout->type)->members[index];
    KpType type = member->type;
    const char *at = bytes ? bytes + member->offset : NULL;
    if (kp_is_scalar(type))
        return at ? kp_component_to_python(state, type, kp_scalar_load(type, at))
                  : kp_value_to_python(state, &(KpValue){KP_VALUE_CONSTANT, type, .scalar = {0}});
    if (kp_is_tensor(type))
        return kp_tensor_new(state, type, at);
    if (kp_rank_of(type))
        return at ? kp_element_to_python(state, type, at, arrays) : Py_NewRef(Py_None);
    if (kp_is_indirect(type))
        return at && !is_zero(at, kp_bytes_of(type)) ? kp_struct_new(state, type, at, arrays)
                                                     : Py_NewRef(Py_None);
    return load_struct((KpLayout *)PyTuple_GetItem(layout->inner, index), at, arrays);
}

static PyObject *load_struct(KpLayout *layout, const char *bytes, PyObject *arrays)
{
    uint32_t count = kp_compound(layout->type)->count;
    PyObject **members = (PyObject **)PyMem_Calloc(count, sizeof(PyObject *));
    bool ok = members;
    Py_INCREF((PyObject *)layout); /* a finalizer may redefine the struct meanwhile */
    for (uint32_t k = 0; ok && k < count; k++)
        ok = (members[k] = load_member(layout, k, bytes, arrays));
    PyObject *self = assemble(layout, members, ok);
    Py_DECREF((PyObject *)layout);
    return self;
}

PyObject *kp_struct_new(KpState *state, KpType type, const char *bytes, PyObject *arrays)
{
    KpLayout *layout = kp_layout_of_type(state, type);
    return layout ? load_struct(layout, bytes, arrays) : NULL;
}

bool kp_struct_load(PyObject *instance, const char *bytes, PyObject *arrays)
{
    bool ok = true;
    for (uint32_t k = 0; ok && k < form_of(instance)->count; k++)
        ok =
            replace_member(instance, k, load_member(struct_of(instance)->layout, k, bytes, arrays));
    return ok;
}

/* Arrays are shared, as when a kernel copies a struct. */
static PyObject *struct_copy(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    const KpCompound *form = form_of(self);
    PyObject **members = (PyObject **)PyMem_Calloc(form->count, sizeof(PyObject *));
    bool ok = members;
    for (uint32_t k = 0; ok && k < form->count; k++) {
        KpType type = form->members[k].type;
        PyObject *member = kp_struct_member(self, k);
        ok = (members[k] = !kp_is_compound(type) || kp_is_indirect(type) ? Py_NewRef(member)
                           : kp_is_tensor(type)
                               ? kp_tensor_new(state_of(self), type, kp_component_at(member, 0))
                               : struct_copy(member, NULL));
        Py_DECREF(member);
    }
    return assemble(struct_of(self)->layout, members, ok);
}

/* A number that is of the member's kind is kept as it was given. */
static PyObject *admit_number(KpState *state, PyObject *value, KpType type, const char *what)
{
    KpScalar scalar;
    if (!kp_scalar_from_python(state, value, type, what, &scalar))
        return NULL;
    PyTypeObject *plain = kp_is_float(type)  ? &PyFloat_Type
                          : kp_is_bool(type) ? &PyBool_Type
                                             : &PyLong_Type;
    return Py_IS_TYPE(value, plain) || Py_IS_TYPE(value, state->scalar_types[type])
               ? Py_NewRef(value)
               : kp_component_to_python(state, type, scalar);
}

static PyObject *admit_tensor(KpState *state, PyObject *value, KpType type, const char *what)
{
    /* Filling a whole vector with one number is more often a slip than meant. */
    if (!PySequence_Check(value))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "%s must be a %s or a sequence, not %s", what,
                        kp_element_name(type), kp_type_name_of(value).text);
    PyObject *tensor = kp_tensor_new(state, type, NULL);
    if (tensor &&
        !kp_element_from_python(state, value, type, what, kp_component_at(tensor, 0), NULL))
        Py_CLEAR(tensor);
    return tensor;
}

/* What member `index` holds once `value` is assigned to it. */
static PyObject *admit(PyObject *self, uint32_t index, PyObject *value)
{
    KpState *state = state_of(self);
    const KpMember *member = &form_of(self)->members[index];
    KpType type = member->type;
    if (value == Py_None && (kp_kind_of(type) != KP_KIND_STRUCT || kp_is_indirect(type)))
        return load_member(struct_of(self)->layout, index, NULL, NULL);
    if (kp_is_float(type) && PyFloat_CheckExact(value)) /* cannot fail, so needs no message */
        return Py_NewRef(value);
    if (kp_is_tensor(type) && kp_type_of_instance(state, value) == type)
        return kp_tensor_new(state, type, kp_component_at(value, 0));
    char what[160];
    snprintf(what, sizeof what, "member `%s` of struct `%s`", member->name, form_of(self)->name);
    if (kp_is_scalar(type))
        return admit_number(state, value, type, what);
    if (kp_is_tensor(type))
        return admit_tensor(state, value, type, what);
    if (!kp_require_type(state, value, type, what))
        return NULL;
    return kp_rank_of(type) || kp_is_indirect(type) ? Py_NewRef(value) : struct_copy(value, NULL);
}

/* -1, with nothing raised, if no member has the name. */
static Py_ssize_t index_of(PyObject *self, PyObject *name)
{
    PyObject *index = PyDict_GetItem(struct_of(self)->layout->indices, name);
    return index ? PyLong_AsSsize_t(index) : -1;
}

static void *refuse_name(PyObject *self, PyObject *name, KpException exception)
{
    const KpCompound *form = form_of(self);
    KpSuggestion suggestion = {.typed = PyUnicode_AsUTF8AndSize(name, NULL)};
    if (!suggestion.typed)
        return NULL;
    for (uint32_t k = 0; k < form->count; k++)
        kp_suggest(&suggestion, form->members[k].name);
    return kp_raise(state_of(self), exception,
                    suggestion.best ? "struct `%s` has no member `%U`; did you mean `%s`?"
                                    : "struct `%s` has no member `%U`",
                    form->name, name, suggestion.best);
}

static bool is_property(PyObject *self, PyObject *name)
{
    PyObject *found = PyObject_GetAttr((PyObject *)Py_TYPE(self), name);
    PyErr_Clear();
    bool sets = found && PyType_GetSlot(Py_TYPE(found), Py_tp_descr_set);
    Py_XDECREF(found);
    return sets;
}

static PyObject *struct_get(PyObject *self, PyObject *name)
{
    Py_ssize_t index = index_of(self, name);
    if (index >= 0)
        return kp_struct_member(self, (uint32_t)index);
    PyObject *found = PyObject_GenericGetAttr(self, name);
    if (found || !PyErr_ExceptionMatches(PyExc_AttributeError))
        return found;
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    bool is_from_property = is_property(self, name);
    PyErr_Restore(kind, error, traceback);
    if (is_from_property)
        return NULL;
    PyErr_Clear();
    return refuse_name(self, name, KP_EXCEPTION_MEMBER);
}

static int struct_set(PyObject *self, PyObject *name, PyObject *value)
{
    Py_ssize_t index = index_of(self, name);
    if (index < 0 && is_property(self, name))
        return PyObject_GenericSetAttr(self, name, value);
    if (index < 0)
        refuse_name(self, name, KP_EXCEPTION_MEMBER);
    else if (!value)
        kp_raise(state_of(self), KP_EXCEPTION_ARGUMENT, "a struct's member cannot be deleted");
    else if (replace_member(self, (uint32_t)index, admit(self, (uint32_t)index, value)))
        return 0;
    return -1;
}

static PyObject *struct_new(PyTypeObject *class, PyObject *Py_UNUSED(arguments),
                            PyObject *Py_UNUSED(keywords))
{
    PyTypeObject *root = class, *base;
    while ((base = PyType_GetSlot(root, Py_tp_base)) != &PyBaseObject_Type)
        root = base;
    KpState *state = PyType_GetModuleState(root);
    KpLayout *layout = kp_layout_of_class(state, class);
    return layout ? load_struct(layout, NULL, NULL)
                  : kp_raise(state, KP_EXCEPTION_ARGUMENT, "%R was not made by @struct", class);
}

int kp_struct_init(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    const KpCompound *form = form_of(self);
    Py_ssize_t count = PyTuple_Size(arguments);
    bool ok = count <= form->count ||
              kp_raise(state_of(self), KP_EXCEPTION_ARGUMENT,
                       "struct `%s` has %u member%s, but got %zd values", form->name, form->count,
                       form->count == 1 ? "" : "s", count);
    for (uint32_t k = 0; ok && k < count; k++)
        ok = replace_member(self, k, admit(self, k, PyTuple_GetItem(arguments, k)));
    PyObject *name, *value;
    for (Py_ssize_t at = 0; ok && keywords && PyDict_Next(keywords, &at, &name, &value);) {
        Py_ssize_t index = index_of(self, name);
        if (index < 0)
            ok = refuse_name(self, name, KP_EXCEPTION_ARGUMENT);
        else if (index < count)
            ok = kp_raise(state_of(self), KP_EXCEPTION_ARGUMENT,
                          "member `%U` of struct `%s` got two values", name, form->name);
        else
            ok = replace_member(self, (uint32_t)index, admit(self, (uint32_t)index, value));
    }
    return ok ? 0 : -1;
}

/* The members are not stored side by side, so this is a read-only record of them as they are. */
static int struct_get_buffer(PyObject *self, Py_buffer *view, int flags)
{
    view->obj = NULL;
    if (form_of(self)->has_arrays) {
        PyErr_Format(PyExc_BufferError, "struct `%s` holds arrays", form_of(self)->name);
        return -1;
    }
    PyObject *record = kp_struct_to_numpy(state_of(self), self);
    int status = record ? PyObject_GetBuffer(record, view, flags) : -1;
    Py_XDECREF(record);
    return status;
}

static PyObject *struct_numpy_value(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    PyObject *record = kp_struct_to_numpy(state_of(self), self);
    PyObject *value = record ? PyObject_CallMethod(record, "item", NULL) : NULL;
    Py_XDECREF(record);
    return value;
}

static int struct_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(struct_of(self)->layout);
    for (uint32_t k = 0; k < form_of(self)->count; k++)
        Py_VISIT(struct_of(self)->members[k]);
    return 0;
}

/* A cycle can only lead through an array, and None is a valid one. */
static int struct_clear(PyObject *self)
{
    for (uint32_t k = 0; k < form_of(self)->count; k++)
        if (kp_rank_of(form_of(self)->members[k].type))
            replace_member(self, k, Py_NewRef(Py_None));
    return 0;
}

static void struct_dealloc(PyObject *self)
{
    PyTypeObject *class = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    for (uint32_t k = 0; k < form_of(self)->count; k++)
        Py_DECREF(struct_of(self)->members[k]);
    PyMem_Free((void *)struct_of(self)->members);
    Py_DECREF((PyObject *)struct_of(self)->layout);
    PyObject_GC_Del(self);
    Py_DECREF((PyObject *)class);
}

static PyMethodDef struct_methods[] = {
    {"__copy__", struct_copy, METH_NOARGS, NULL},
    {"numpy_value", struct_numpy_value, METH_NOARGS,
     "numpy_value($self)\n--\n\nThe members as a tuple, to store in an ndarray of numpy_dtype()."},
    {0},
};

PyType_Spec kp_struct_spec = {
    .name = "kernpkg._core.StructBase",
    .basicsize = sizeof(KpStruct),
    .flags = Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
    .slots =
        (PyType_Slot[]){
            {Py_tp_doc, "What holds the members of a struct."},
            {Py_tp_new, struct_new},
            {Py_tp_init, kp_struct_init},
            {Py_tp_getattro, struct_get},
            {Py_tp_setattro, struct_set},
            {Py_tp_traverse, struct_traverse},
            {Py_tp_clear, struct_clear},
            {Py_tp_dealloc, struct_dealloc},
            {Py_tp_methods, struct_methods},
            {Py_bf_getbuffer, struct_get_buffer},
            {0},
        },
};
