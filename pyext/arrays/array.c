/* The attributes and methods of kernpkg.array. */
#include "arrays/array_create.h"
#include "arrays/array_gradient.h"
#include "arrays/array_methods.h"
#include "arrays/array_operators.h"
#include "arrays/indirect.h"
#include "arrays/transfer.h"
#include "devices/device.h"
#include "errors.h"
#include "functions/pickling.h"
#include "gradients/watch.h"
#include "interop/dlpack.h"
#include "signature.h"
#include "values/types.h"

#include <structmember.h>

static const KpView *view_of(PyObject *self)
{
    return &((KpArray *)self)->view;
}

static int array_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((KpArray *)self)->device);
    Py_VISIT(((KpArray *)self)->owner);
    Py_VISIT(((KpArray *)self)->deleter);
    Py_VISIT(((KpArray *)self)->attributes);
    Py_VISIT(((KpArray *)self)->gradient);
    Py_VISIT(((KpArray *)self)->stored_gradients);
    Py_VISIT(view_of(self)->holdings);
    return 0;
}

/* Any other cycle runs through a dict or a list, which clears itself. */
static int array_clear(PyObject *self)
{
    Py_CLEAR(((KpArray *)self)->gradient);
    return 0;
}

static void destroy(KpArray *array)
{
    PyTypeObject *class = Py_TYPE((PyObject *)array);
    Py_CLEAR(array->attributes);
    Py_CLEAR(array->gradient);
    Py_CLEAR(array->stored_gradients);
    Py_CLEAR(array->deleter);
    if (array->allocation && --array->allocation->array_count == 0) {
        Py_XDECREF(array->allocation->torch_counter);
        PyMem_Free(array->allocation);
    }
    Py_CLEAR(array->owner);
    Py_CLEAR(array->view.holdings);
    Py_CLEAR(array->device);
    PyObject_GC_Del(array);
    Py_DECREF(class);
}

/* Arrays can hold each other in a chain of any length, as owners or as gradients, and the limited
 * API has no trashcan. So one that would be freed too deep in the stack waits for its holder. */
static void array_dealloc(PyObject *self)
{
    enum { MAX_DEPTH = 32 };
    static int depth; /* the GIL guards both */
    static KpArray *waiting;
    KpArray *array = (KpArray *)self;
    PyObject_GC_UnTrack(self);
    if (array->weak_references)
        PyObject_ClearWeakRefs(self);
    array->next_to_free = waiting;
    waiting = array;
    if (depth == MAX_DEPTH)
        return;
    depth++;
    while ((array = waiting)) {
        waiting = array->next_to_free;
        destroy(array);
    }
    depth--;
}

static PyObject *array_shape(PyObject *self, void *Py_UNUSED(closure))
{
    return kp_integers_tuple(view_of(self)->shape, kp_rank_of(view_of(self)->type));
}

static PyObject *array_strides(PyObject *self, void *Py_UNUSED(closure))
{
    return kp_integers_tuple(view_of(self)->strides, kp_rank_of(view_of(self)->type));
}

static PyObject *array_ndim(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLong(kp_rank_of(view_of(self)->type));
}

static PyObject *array_size(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromLongLong(kp_view_size(view_of(self)));
}

static PyObject *array_dtype(PyObject *self, void *Py_UNUSED(closure))
{
    return kp_type_to_python(kp_state_of(self), kp_element_of(view_of(self)->type));
}

static PyObject *array_ptr(PyObject *self, void *Py_UNUSED(closure))
{
    if (!kp_expose((KpArray *)self, true))
        return NULL;
    return view_of(self)->data ? PyLong_FromVoidPtr(view_of(self)->data) : Py_NewRef(Py_None);
}

static PyObject *array_is_contiguous(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(kp_view_is_contiguous(view_of(self)));
}

static PyObject *array_pinned(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(kp_view_is_pinned(view_of(self)));
}

static Py_ssize_t array_length(PyObject *self)
{
    return view_of(self)->shape[0];
}

static PyObject *array_repr(PyObject *self)
{
    PyObject *shape = array_shape(self, NULL);
    PyObject *text = shape ? PyUnicode_FromFormat("array(shape=%R, dtype=%s)", shape,
                                                  kp_element_name(view_of(self)->type))
                           : NULL;
    Py_XDECREF(shape);
    return text;
}

static PyObject *array_fill(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                            PyObject *keywords)
{
    static const KpSignature signature = {"fill_", 1, {KP_NAME_value}};
    KpState *state = kp_state_of(self);
    PyObject *value;
    return kp_none_if(kp_bind(state, &signature, arguments, count, keywords, &value) &&
                      kp_fill_array(state, (KpArray *)self, value));
}

static PyObject *array_zero(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    return kp_none_if(kp_fill_array(kp_state_of(self), (KpArray *)self, NULL));
}

static PyObject *array_assign(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                              PyObject *keywords)
{
    static const KpSignature signature = {"assign", 1, {KP_NAME_src}};
    KpState *state = kp_state_of(self);
    PyObject *data;
    KpArray *source = NULL;
    if (!kp_bind(state, &signature, arguments, count, keywords, &data))
        return NULL;
    if (kp_is_indirect_array(state, data))
        return kp_call_python(KP_INDIRECT_MODULE, "copy", "(OO)", self, data);
    bool ok = (source = kp_array_over_data(state, data, kp_element_of(view_of(self)->type))) &&
              ((PyObject *)source == data || !kp_is_array(state, data) ||
               kp_note_conversion(state, (KpArray *)self, (KpArray *)data)) &&
              kp_copy_array(state, (KpArray *)self, source, (KpCopyRange){0}, NULL);
    Py_XDECREF((PyObject *)source);
    return kp_none_if(ok);
}

static PyObject *array_to(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                          PyObject *keywords)
{
    static const KpSignature signature = {"to", 1, {KP_NAME_device, KP_NAME_requires_grad}};
    KpState *state = kp_state_of(self);
    PyObject *values[2], *device;
    KpGradientWish wish = {.is_required = ((KpArray *)self)->gradient != NULL};
    if (!kp_bind(state, &signature, arguments, count, keywords, values) ||
        !kp_read_gradient_wish(state, values[1], NULL, &wish) ||
        !(device = kp_find_device(state, values[0])))
        return NULL;
    if (device == ((KpArray *)self)->device)
        return Py_NewRef(self);
    KpArray *copy = kp_array_clone(state, view_of(self), (KpPlacement){.device = device});
    return kp_note_clone(state, kp_grant_gradient_wish(state, copy, wish), self);
}

static PyObject *array_class_getitem(PyObject *class, PyObject *subscript)
{
    return kp_subscript_array(PyType_GetModuleState((PyTypeObject *)class), subscript, 0);
}

static PyObject *array_deepcopy(PyObject *self, PyObject *Py_UNUSED(memo))
{
    KpState *state = kp_state_of(self);
    const KpArray *array = (KpArray *)self;
    KpPlacement placement = {array->device, .pinned = kp_view_is_pinned(&array->view)};
    KpGradientWish wish = {.is_retained = array->retains_gradient};
    if (array->gradient &&
        !(wish.given = (PyObject *)kp_array_clone(state, &array->gradient->view, placement)))
        return NULL;
    PyObject *copy =
        kp_grant_gradient_wish(state, kp_array_clone(state, &array->view, placement), wish);
    Py_XDECREF(wish.given);
    return copy;
}

/* Shallow, as in Warp: another array over the same memory. */
static PyObject *array_copy(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    return PyObject_GetItem(self, Py_Ellipsis);
}

static PyObject *array_contiguous(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    KpState *state = kp_state_of(self);
    const KpArray *array = (KpArray *)self;
    if (kp_view_is_contiguous(&array->view))
        return Py_NewRef(self);
    KpPlacement placement = {array->device, .pinned = kp_view_is_pinned(&array->view)};
    KpGradientWish wish = {.is_required = array->gradient != NULL};
    KpArray *copy = kp_array_clone(state, &array->view, placement);
    return kp_note_clone(state, kp_grant_gradient_wish(state, copy, wish), self);
}

static PyObject *array_itself(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    return Py_NewRef(self);
}

static int array_set_subscript(PyObject *self, PyObject *Py_UNUSED(subscript),
                               PyObject *Py_UNUSED(value))
{
    kp_raise(kp_state_of(self), KP_EXCEPTION_UNSUPPORTED,
             "an array's elements cannot be assigned outside a kernel; call fill_() or assign() on "
             "a slice%s",
             view_of(self)->device ? "" : ", or index its .numpy(), which shares the memory");
    return -1;
}

static PyMethodDef methods[] = {
    {"numpy", kp_array_numpy, METH_NOARGS,
     "numpy($self)\n--\n\nA NumPy array over the same memory, which it keeps alive.\n\n"
     "For a CUDA array it is a copy, made once all work on the device has finished."},
    {"to", KP_METHOD(array_to), METH_FASTCALL | METH_KEYWORDS,
     "to($self, device, requires_grad=None)\n--\n\n"
     "This array if it is on `device`, and otherwise a contiguous copy there."},
    {"list", kp_array_list, METH_NOARGS,
     "list($self)\n--\n\nThe elements as one flat list, in row-major order."},
    {"fill_", KP_METHOD(array_fill), METH_FASTCALL | METH_KEYWORDS,
     "fill_($self, value)\n--\n\nSet every element to `value`, which must fit the dtype."},
    {"zero_", array_zero, METH_NOARGS, "zero_($self)\n--\n\nSet every element to zero."},
    {"assign", KP_METHOD(array_assign), METH_FASTCALL | METH_KEYWORDS,
     "assign($self, src)\n--\n\nConvert an array, buffer or sequence to this dtype and copy it "
     "here, in row-major order.\n\nA shorter source leaves the later elements as they are."},
    {"contiguous", array_contiguous, METH_NOARGS,
     "contiguous($self)\n--\n\nThis array if it is contiguous, and otherwise a copy that is."},
    {"flatten", kp_array_flatten, METH_NOARGS,
     "flatten($self)\n--\n\nA view of one dimension. It raises where that would take a copy."},
    {"reshape", KP_METHOD(kp_array_reshape), METH_FASTCALL | METH_KEYWORDS,
     "reshape($self, shape)\n--\n\nA view with another shape, in which one extent may be -1.\n\n"
     "It raises where that would take a copy."},
    {"transpose", KP_METHOD(kp_array_transpose), METH_FASTCALL | METH_KEYWORDS,
     "transpose($self, axes=None)\n--\n\nA view with the axes in the given order, or reversed."},
    {"view", KP_METHOD(kp_array_reinterpret), METH_FASTCALL | METH_KEYWORDS,
     "view($self, dtype)\n--\n\nThe same bytes as another type of the same size.\n\n"
     "Between scalars and vectors or matrices, the last axes become the components or the "
     "reverse."},
    {"cptr", kp_array_cptr, METH_NOARGS,
     "cptr($self)\n--\n\nA ctypes pointer to the scalars or structs of a contiguous CPU array.\n\n"
     "It keeps the memory alive, and checks no bounds. Half floats appear as uint16."},
    {"__dlpack__", KP_METHOD(kp_array_dlpack), METH_FASTCALL | METH_KEYWORDS,
     "__dlpack__($self, stream=None, max_version=None, dl_device=None, copy=None)\n--\n\n"
     "A DLPack capsule, as the Python array API standard describes."},
    {"__dlpack_device__", kp_array_dlpack_device, METH_NOARGS,
     "__dlpack_device__($self)\n--\n\nDLPack's device type and number."},
    {"__ctype__", array_itself, METH_NOARGS,
     "__ctype__($self)\n--\n\nThe array itself, which a Launch's *_from_ctype methods take."},
    {"__copy__", array_copy, METH_NOARGS, NULL},
    {"__deepcopy__", array_deepcopy, METH_O, NULL},
    {"__reduce_ex__", kp_reduce, METH_O, NULL},
    {"__array__", KP_METHOD(kp_array_array), METH_VARARGS | METH_KEYWORDS, NULL},
    KP_ARRAY_UFUNC_METHOD,
    {"__class_getitem__", array_class_getitem, METH_O | METH_CLASS,
     "The annotation array[dtype] or array[dtype, Literal[ndim]]."},
    {0},
};

static PyGetSetDef attributes[] = {
    {"shape", array_shape, .doc = "The length of each axis."},
    {"strides", array_strides, .doc = "The step along each axis, in bytes."},
    {"ndim", array_ndim, .doc = "The number of axes, from 1 to 4."},
    {"size", array_size, .doc = "The number of elements."},
    {"dtype", array_dtype, .doc = "The element type, such as kernpkg.float32."},
    {"ptr", array_ptr, .doc = "The address of the first element; None if there is no memory."},
    {"is_contiguous", array_is_contiguous,
     .doc = "Whether the elements lie in row-major order with no gaps."},
    {"requires_grad", kp_array_get_requires_grad, kp_array_set_requires_grad,
     .doc = "Whether it has a gradient. Setting it makes one of zeros, or drops it."},
    {"retain_grad", kp_array_get_retain_grad, kp_array_set_retain_grad,
     .doc = "Whether the backward pass leaves the gradient of the elements that were stored."},
    {"grad", kp_array_get_grad, kp_array_set_grad,
     .doc = "The gradient, an array of the same dtype, shape and device; or None."},
    {"__dict__", PyObject_GenericGetDict, .doc = "The attributes that the program has set."},
    {"__array_interface__", kp_array_interface,
     .doc = "How other libraries share an array on the CPU. A CUDA array lacks it."},
    {"pinned", array_pinned, .doc = "Whether it is host memory that a GPU can copy by itself."},
    {"__cuda_array_interface__", kp_array_cuda_interface,
     .doc = "How other libraries share a CUDA array. An array on the CPU lacks it."},
    {0},
};

static PyMemberDef members[] = {
    {"device", T_OBJECT_EX, offsetof(KpArray, device), READONLY, "The Device that holds the data."},
    {"capacity", T_LONGLONG, offsetof(KpArray, capacity), READONLY, "The memory's size in bytes."},
    {"deleter", T_OBJECT, offsetof(KpArray, deleter), READONLY,
     "What array() was given to free the memory with, or None."},
    {"is_transposed", T_BOOL, offsetof(KpArray, is_transposed), READONLY,
     "Whether it comes of an odd number of transpose() calls in a row."},
    {"__dictoffset__", T_PYSSIZET, offsetof(KpArray, attributes), READONLY, NULL},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(KpArray, weak_references), READONLY, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc,
     "array(data=None, dtype=None, shape=None, strides=None, ptr=None, capacity=None, device=None, "
     "pinned=False, copy=True, deleter=None, ndim=None, grad=None, requires_grad=False, "
     "retain_grad=False)\n--\n\n"
     "Typed memory of one to four dimensions.\n\n"
     "With `data`, a sequence or buffer is converted to `dtype` and copied; `copy=False` shares a\n"
     "buffer's memory instead. With `ptr` and `shape`, the array lies over memory that the caller\n"
     "keeps alive, or that `deleter(ptr, capacity)` frees. With `shape` alone, it is allocated "
     "and\n"
     "left unset. With only `dtype` and `ndim`, the result is\n"
     "an annotation for a kernel's parameter, the same as `array[dtype]`."},
    {Py_tp_new, kp_array_construct},
    {Py_tp_traverse, array_traverse},
    {Py_tp_clear, array_clear},
    {Py_tp_dealloc, array_dealloc},
    {Py_tp_repr, array_repr},
    {Py_tp_str, kp_array_str},
    {Py_tp_methods, methods},
    {Py_tp_getset, attributes},
    {Py_tp_members, members},
    {Py_mp_length, array_length},
    {Py_mp_subscript, kp_array_subscript},
    {Py_mp_ass_subscript, array_set_subscript},
    KP_ARRAY_OPERATOR_SLOTS,
    {Py_bf_getbuffer, kp_array_get_buffer},
    {0},
};

static PyType_Spec spec = {
    .name = "kernpkg.array",
    .basicsize = sizeof(KpArray),
    .flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = slots,
};

bool kp_init_array(PyObject *module, KpState *state)
{
    return (state->array_type = kp_add_type(module, &spec, NULL));
}
