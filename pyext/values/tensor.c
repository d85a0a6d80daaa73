#include "values/tensor.h"

#include "errors.h"
#include "functions/pickling.h"
#include "interop/torch_tensor.h"
#include "signature.h"
#include "values/scalar.h"

#include <stddef.h>
#include <string.h>
#include <structmember.h>

static KpState *state_of(PyObject *self)
{
    return kp_state_of_operands(Py_TYPE(self));
}

static PyObject *allocate(PyTypeObject *class, KpType type, const void *bytes)
{
    KpTensor *tensor = (KpTensor *)PyType_GenericAlloc(class, 0);
    if (!tensor)
        return NULL;
    tensor->type = type;
    if (bytes)
        memcpy(tensor->bytes, bytes, kp_compound(type)->bytes);
    return (PyObject *)tensor;
}

PyObject *kp_tensor_new(KpState *state, KpType type, const void *bytes)
{
    PyTypeObject *class = kp_tensor_class(state, type);
    return class ? allocate(class, type, bytes) : NULL;
}

static PyObject *instantiate(PyTypeObject *class, const void *bytes)
{
    KpState *state = kp_state_of_operands(class);
    KpType type = kp_type_of_tensor_class(state, class);
    if (type == KP_VOID || kp_compound(type)->is_generic)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%R is generic, so it can only be an annotation; name a concrete type",
                        class);
    return allocate(class, type, bytes);
}

/* The arguments are left to __init__, which a subclass may replace. */
static PyObject *tensor_new(PyTypeObject *class, PyObject *Py_UNUSED(arguments),
                            PyObject *Py_UNUSED(keywords))
{
    return instantiate(class, NULL);
}

static bool has_items(KpState *state, PyObject *object)
{
    return PySequence_Check(object) || kp_is_torch_tensor(state, object);
}

static bool is_translation(KpState *state, PyObject *object)
{
    Py_ssize_t length = has_items(state, object) ? PyObject_Size(object) : 0;
    PyErr_Clear();
    return length == 3;
}

/* transform(p, q), where the identity has whichever is left out. */
static bool init_transform(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    KpState *state = state_of(self);
    const KpCompound *form = kp_form_of(self);
    const KpSignature signature = {form->name, 0, {KP_NAME_p, KP_NAME_q}};
    PyObject *parts[2];
    if (!kp_bind_tuple(state, &signature, arguments, keywords, parts))
        return false;
    memset(kp_component_at(self, 0), 0, form->bytes);
    kp_scalar_store(form->component, kp_component_at(self, 6),
                    kp_scalar_cast(form->component, KP_I64, (KpScalar){.i = 1}));
    for (int k = 0; k < 2; k++) {
        const PyGetSetDef *part = &kp_transform_attributes[k];
        if (parts[k] && !has_items(state, parts[k]))
            return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                            "`%s` of a transform must be a sequence, not %s", part->name,
                            kp_type_name_of(parts[k]).text);
        if (parts[k] && part->set(self, parts[k], part->closure) < 0)
            return false;
    }
    return true;
}

/* The usual case, vec3(x, y, z), without looking for sequences or for the module's state. */
static bool fill_from_floats(KpTensor *tensor, const KpCompound *form, PyObject *arguments)
{
    for (uint32_t k = 0; k < form->count; k++) {
        PyObject *number = PyTuple_GetItem(arguments, k);
        if (!PyFloat_CheckExact(number))
            return false;
        float single = (float)PyFloat_AsDouble(number);
        memcpy(tensor->bytes + k * sizeof single, &single, sizeof single);
    }
    return true;
}

static int tensor_init(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    KpTensor *tensor = (KpTensor *)self;
    const KpCompound *form = kp_compound(tensor->type);
    Py_ssize_t count = PyTuple_Size(arguments);
    if (count == form->count && form->component == KP_F32 && !keywords &&
        fill_from_floats(tensor, form, arguments))
        return 0;
    PyObject *source = count == 1 ? PyTuple_GetItem(arguments, 0) : arguments;
    bool has_keywords = keywords && PyDict_Size(keywords), ok;
    if (form->kind == KP_KIND_TRANSFORM && (has_keywords || count == 0 || count == 2 ||
                                            (count == 1 && is_translation(state_of(self), source))))
        ok = init_transform(self, arguments, keywords);
    else if (has_keywords)
        ok = kp_raise(state_of(self), KP_EXCEPTION_ARGUMENT, "%s() takes no keywords", form->name);
    else
        ok = count == 0 || kp_fill_components(state_of(self), source, tensor->type, KP_FIT_CAST,
                                              "the value", tensor->bytes);
    return ok ? 0 : -1;
}

static int tensor_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((KpTensor *)self)->attributes);
    return kp_traverse_type(self, visit, arg);
}

static void tensor_dealloc(PyObject *self)
{
    PyTypeObject *class = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((KpTensor *)self)->attributes);
    PyObject_GC_Del(self);
    Py_DECREF((PyObject *)class);
}

/* `memo` is NULL for __copy__. */
static PyObject *tensor_copy(PyObject *self, PyObject *memo)
{
    const KpTensor *tensor = (KpTensor *)self;
    PyObject *copy = allocate(Py_TYPE(self), tensor->type, tensor->bytes);
    if (!copy || !tensor->attributes)
        return copy;
    PyObject *attributes =
        memo ? kp_call_python("copy", "deepcopy", "(OO)", tensor->attributes, memo)
             : PyDict_Copy(tensor->attributes);
    if (!attributes || PyObject_GenericSetDict(copy, attributes, NULL) < 0)
        Py_CLEAR(copy);
    Py_XDECREF(attributes);
    return copy;
}

static PyObject *tensor_from_ptr(PyObject *class, PyObject *address)
{
    const void *bytes = PyLong_AsVoidPtr(address);
    if (bytes)
        return instantiate((PyTypeObject *)class, bytes);
    return PyErr_Occurred() ? NULL
                            : kp_raise(kp_state_of_operands((PyTypeObject *)class),
                                       KP_EXCEPTION_VALUE, "from_ptr() got a null address");
}

static PyObject *tensor_iterate(PyObject *self)
{
    /* Not PySeqIter, which would end each loop by raising an IndexError. */
    PyObject *items = PyTuple_New(kp_tensor_length(self));
    for (Py_ssize_t k = 0; items && k < kp_tensor_length(self); k++) {
        PyObject *item = kp_tensor_item(self, k);
        if (!item || PyTuple_SetItem(items, k, item) < 0)
            Py_CLEAR(items);
    }
    PyObject *iterator = items ? PyObject_GetIter(items) : NULL;
    Py_XDECREF(items);
    return iterator;
}

static KpScalar load(PyObject *self, uint32_t index)
{
    return kp_scalar_load(kp_form_of(self)->component, kp_component_at(self, index));
}

static bool equals_its_like(PyObject *self, PyObject *other)
{
    const KpCompound *form = kp_form_of(self);
    for (uint32_t k = 0; k < form->count; k++)
        if (kp_is_float(form->component) ? load(self, k).f != load(other, k).f
                                         : load(self, k).u != load(other, k).u)
            return false;
    return true;
}

static int equals_sequence(PyObject *self, PyObject *other)
{
    Py_ssize_t length = PySequence_Size(other);
    if (length < 0 && !PyErr_ExceptionMatches(PyExc_TypeError))
        return -1;
    PyErr_Clear(); /* an ndarray of no dimensions has no length */
    int equal = length == kp_tensor_length(self);
    for (Py_ssize_t k = 0; equal > 0 && k < length; k++) {
        PyObject *ours = kp_tensor_item(self, k);
        PyObject *theirs = ours ? PySequence_GetItem(other, k) : NULL;
        if (theirs && PySequence_Check(ours) != PySequence_Check(theirs))
            equal = 0;
        else
            equal = theirs ? PyObject_RichCompareBool(ours, theirs, Py_EQ) : -1;
        Py_XDECREF(theirs);
        Py_XDECREF(ours);
    }
    return equal;
}

static PyObject *tensor_compare(PyObject *self, PyObject *other, int comparison)
{
    if ((comparison != Py_EQ && comparison != Py_NE) || !PySequence_Check(other))
        Py_RETURN_NOTIMPLEMENTED;
    bool is_alike =
        kp_is_tensor_instance(state_of(self), other) && kp_form_of(other) == kp_form_of(self);
    int equal = is_alike ? equals_its_like(self, other) : equals_sequence(self, other);
    return equal < 0 ? NULL : PyBool_FromLong(equal == (comparison == Py_EQ));
}

/* As nested lists, with `row_break` between a matrix's rows. */
static PyObject *spell(PyObject *self, const char *row_break)
{
    const KpCompound *form = kp_form_of(self);
    PyObject *text = PyUnicode_FromString(form->kind == KP_KIND_MAT ? "[[" : "[");
    for (uint32_t k = 0; text && k < form->count; k++) {
        const char *after = (k + 1) % form->columns     ? ", "
                            : k + 1 < form->count       ? row_break
                            : form->kind == KP_KIND_MAT ? "]]"
                                                        : "]";
        PyObject *number = kp_scalar_new(state_of(self), form->component, load(self, k));
        PyUnicode_AppendAndDel(&text, number ? PyUnicode_FromFormat("%S%s", number, after) : NULL);
        Py_XDECREF(number);
    }
    return text;
}

static PyObject *tensor_str(PyObject *self)
{
    return spell(self, "],\n [");
}

static PyObject *tensor_repr(PyObject *self)
{
    PyObject *name = PyType_GetName(Py_TYPE(self));
    PyObject *components = name ? spell(self, "], [") : NULL;
    PyObject *text = components ? PyUnicode_FromFormat("%U(%U)", name, components) : NULL;
    Py_XDECREF(components);
    Py_XDECREF(name);
    return text;
}

static int tensor_get_buffer(PyObject *self, Py_buffer *view, int flags)
{
    static const char *const formats[KP_POINTER] = {
        [KP_BOOL] = "?", [KP_I8] = "b",  [KP_I16] = "h", [KP_I32] = "i", [KP_I64] = "l",
        [KP_U8] = "B",   [KP_U16] = "H", [KP_U32] = "I", [KP_U64] = "L", [KP_F16] = "e",
        [KP_BF16] = "H", [KP_F32] = "f", [KP_F64] = "d"};
    const KpCompound *form = kp_form_of(self);
    view->obj = NULL;
    if ((flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS && form->rows > 1 && form->columns > 1) {
        PyErr_SetString(PyExc_BufferError, "a matrix is stored row after row");
        return -1;
    }
    Py_ssize_t *axes = PyMem_Malloc(4 * sizeof(*axes));
    if (!axes) {
        PyErr_NoMemory();
        return -1;
    }
    Py_ssize_t item_bytes = kp_element_bytes(form->component);
    memcpy(axes, (Py_ssize_t[]){form->rows, form->columns, form->columns * item_bytes, item_bytes},
           4 * sizeof(*axes));
    int rank = form->kind == KP_KIND_MAT && flags & PyBUF_ND ? 2 : 1;
    *view =
        (Py_buffer){.buf = kp_component_at(self, 0),
                    .obj = Py_NewRef(self),
                    .len = form->bytes,
                    .itemsize = item_bytes,
                    .ndim = rank,
                    .format = flags & PyBUF_FORMAT ? (char *)formats[form->component] : NULL,
                    .shape = flags & PyBUF_ND ? axes + 2 - rank : NULL,
                    .strides = (flags & PyBUF_STRIDES) == PyBUF_STRIDES ? axes + 4 - rank : NULL,
                    .internal = axes};
    return 0;
}

static void tensor_release_buffer(PyObject *Py_UNUSED(self), Py_buffer *view)
{
    PyMem_Free(view->internal);
}

static PyMethodDef tensor_methods[] = {
    {"__copy__", tensor_copy, METH_NOARGS, NULL},
    {"__deepcopy__", tensor_copy, METH_O, NULL},
    KP_REDUCE_METHOD,
    {"from_ptr", tensor_from_ptr, METH_O | METH_CLASS,
     "from_ptr(ptr, /)\n--\n\nA copy of the value at an address in the host's memory."},
    {0},
};

static PyGetSetDef tensor_attributes[] = {
    {"__dict__", PyObject_GenericGetDict, .set = PyObject_GenericSetDict},
    {0},
};

PyType_Spec kp_tensor_spec = {
    .name = "kernpkg._core.Tensor",
    .basicsize = sizeof(KpTensor),
    .flags = Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
    .slots =
        (PyType_Slot[]){
            {Py_tp_doc, "The base of vectors, matrices, quaternions and transforms."},
            {Py_tp_new, tensor_new},
            {Py_tp_init, tensor_init},
            {Py_tp_dealloc, tensor_dealloc},
            {Py_tp_traverse, tensor_traverse},
            {Py_tp_members, (PyMemberDef[]){{"__dictoffset__", T_PYSSIZET,
                                             offsetof(KpTensor, attributes), READONLY, NULL},
                                            {0}}},
            {Py_tp_getset, tensor_attributes},
            {Py_tp_repr, tensor_repr},
            {Py_tp_str, tensor_str},
            {Py_tp_richcompare, tensor_compare},
            {Py_tp_iter, tensor_iterate},
            {Py_tp_methods, tensor_methods},
            {Py_sq_length, kp_tensor_length},
            {Py_sq_item, kp_tensor_item},
            {Py_mp_subscript, kp_tensor_subscript},
            {Py_mp_ass_subscript, kp_tensor_assign},
            {Py_bf_getbuffer, tensor_get_buffer},
            {Py_bf_releasebuffer, tensor_release_buffer},
            {0},
        },
};
