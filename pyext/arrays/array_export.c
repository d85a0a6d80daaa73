/* An array's elements as an ndarray, a buffer, a list or a pointer. */
#include "arrays/array_create.h"
#include "arrays/array_methods.h"
#include "arrays/holdings.h"
#include "errors.h"
#include "gradients/watch.h"
#include "graphs/capture.h"
#include "interop/buffer_format.h"
#include "interop/cuda_interface.h"
#include "numpy_api.h"
#include "values/element.h"

static const KpView *view_of(PyObject *self)
{
    return &((KpArray *)self)->view;
}

static KpType unit_of(PyObject *self)
{
    return kp_component_of(kp_element_of(view_of(self)->type));
}

/* Borrowed: what `owner` has its memory from, through any NumPy views and their memoryviews. */
static PyObject *root_of(KpState *state, PyObject *owner)
{
    while (PyArray_CheckExact(owner) &&
           !PyArray_CHKFLAGS((PyArrayObject *)owner, NPY_ARRAY_OWNDATA)) {
        PyObject *base = PyArray_BASE((PyArrayObject *)owner);
        if (base && PyMemoryView_Check(base))
            base = kp_exporter_of(state, base);
        /* Any other exporter may move its memory, once no memoryview holds it. */
        if (!base || !PyArray_Check(base))
            break;
        owner = base;
    }
    return owner;
}

/* An ndarray over the same memory, which it keeps alive. For a CUDA array, a copy, made once all
 * work on the device has finished. bfloat16 comes as uint16. */
static PyObject *array_to_numpy(KpArray *array)
{
    KpState *state = kp_state_of((PyObject *)array);
    if (array->view.device) {
        KpArray *copy = kp_array_download(state, &array->view);
        PyObject *ndarray = copy ? array_to_numpy(copy) : NULL;
        Py_XDECREF((PyObject *)copy);
        return ndarray;
    }
    if (!kp_check_not_capturing(state, NULL, "read an array") ||
        !kp_expose(array, array->view.holdings != NULL))
        return NULL;
    /* Based on the owner, so that going to NumPy and back in a loop builds no chain of objects.
     * Only the array itself leads to its holdings. */
    KpSpread spread = kp_spread(&array->view);
    PyObject *base =
        array->owner && !array->view.holdings ? root_of(state, array->owner) : (PyObject *)array;
    return kp_spread_to_numpy(state, &spread, base);
}

PyObject *kp_array_numpy(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    PyObject *ndarray = array_to_numpy((KpArray *)self);
    if (!ndarray || unit_of(self) != KP_BF16)
        return ndarray;
    PyObject *package = PyImport_ImportModule("ml_dtypes");
    if (!package && PyErr_ExceptionMatches(PyExc_ImportError)) {
        PyErr_Clear();
        return ndarray;
    }
    PyObject *dtype = package ? PyObject_GetAttrString(package, "bfloat16") : NULL;
    PyObject *typed = dtype ? PyObject_CallMethod(ndarray, "view", "(O)", dtype) : NULL;
    Py_XDECREF(dtype);
    Py_XDECREF(package);
    Py_DECREF(ndarray);
    return typed;
}

/* float32 in place of the components. */
static KpType widened(KpType type)
{
    if (!kp_is_tensor(kp_element_of(type)))
        return KP_F32;
    const KpCompound *tensor = kp_compound(type);
    return kp_tensor_type(tensor->kind, KP_F32, tensor->rows, tensor->columns);
}

PyObject *kp_array_str(PyObject *self)
{
    /* The numbers of a bfloat16 array, not their bits. */
    KpArray *shown = unit_of(self) == KP_BF16
                         ? kp_array_over_data(kp_state_of(self), self, widened(view_of(self)->type))
                         : (KpArray *)Py_NewRef(self);
    PyObject *ndarray = shown ? array_to_numpy(shown) : NULL;
    PyObject *text = ndarray ? PyObject_Str(ndarray) : NULL;
    Py_XDECREF(ndarray);
    Py_XDECREF((PyObject *)shown);
    return text;
}

/* The buffer is the ndarray's, which holds the memory and is the one to be released. */
int kp_array_get_buffer(PyObject *self, Py_buffer *buffer, int flags)
{
    buffer->obj = NULL;
    if (view_of(self)->device) {
        PyErr_Format(PyExc_BufferError,
                     "the host cannot address an array on %S; copy it with .numpy() or .to('cpu')",
                     ((KpArray *)self)->device);
        return -1;
    }
    PyObject *ndarray = array_to_numpy((KpArray *)self);
    int status = ndarray
                     ? kp_get_numpy_buffer(kp_state_of(self), ndarray, unit_of(self), buffer, flags)
                     : -1;
    Py_XDECREF(ndarray);
    return status;
}

PyObject *kp_array_array(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    PyObject *ndarray = NULL, *method = NULL, *result = NULL;
    if (view_of(self)->device && keywords &&
        PyDict_GetItem(keywords, kp_state_of(self)->names[KP_NAME_copy]) == Py_False)
        return kp_raise(kp_state_of(self), KP_EXCEPTION_VALUE,
                        "NumPy cannot have an array on %S without a copy",
                        ((KpArray *)self)->device);
    if ((ndarray = kp_array_numpy(self, NULL)) &&
        (method = PyObject_GetAttrString(ndarray, "__array__")))
        result = PyObject_Call(method, arguments, keywords);
    Py_XDECREF(method);
    Py_XDECREF(ndarray);
    return result;
}

PyObject *kp_array_cuda_interface(PyObject *self, void *Py_UNUSED(closure))
{
    if (view_of(self)->device)
        return kp_expose((KpArray *)self, true)
                   ? kp_describe_cuda_view(kp_state_of(self), view_of(self))
                   : NULL;
    PyErr_SetString(PyExc_AttributeError, "an array on the CPU has no __cuda_array_interface__");
    return NULL;
}

PyObject *kp_array_interface(PyObject *self, void *Py_UNUSED(closure))
{
    if (view_of(self)->device)
        return PyErr_Format(PyExc_AttributeError, "an array on %S has no __array_interface__",
                            ((KpArray *)self)->device);
    PyObject *ndarray = kp_expose((KpArray *)self, true) ? array_to_numpy((KpArray *)self) : NULL;
    PyObject *entries =
        ndarray ? PyObject_GetAttr(ndarray, kp_state_of(self)->names[KP_NAME___array_interface__])
                : NULL;
    /* NumPy reads the padding in its own list of fields as further fields, but takes a dtype. */
    if (entries && !kp_is_scalar(unit_of(self)) &&
        PyDict_SetItemString(entries, "descr",
                             (PyObject *)PyArray_DESCR((PyArrayObject *)ndarray)) < 0)
        Py_CLEAR(entries);
    Py_XDECREF(ndarray);
    return entries;
}

static PyObject *element_at(KpState *state, const KpView *view, const char *bytes)
{
    PyObject *arrays = view->holdings ? kp_arrays_of_element(view, bytes) : NULL;
    PyObject *element = arrays || !view->holdings
                            ? kp_element_to_python(state, kp_element_of(view->type), bytes, arrays)
                            : NULL;
    Py_XDECREF(arrays);
    return element;
}

PyObject *kp_array_list(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    KpState *state = kp_state_of(self);
    if (!kp_check_not_capturing(state, view_of(self)->device, "read an array"))
        return NULL;
    KpArray *packed = view_of(self)->device || !kp_view_is_contiguous(view_of(self))
                          ? kp_array_download(state, view_of(self))
                          : (KpArray *)Py_NewRef(self);
    int64_t size = kp_view_size(view_of(self)), bytes = kp_element_bytes(view_of(self)->type);
    PyObject *list = packed ? PyList_New(size) : NULL;
    for (int64_t index = 0; list && index < size; index++) {
        PyObject *element = element_at(state, &packed->view, packed->view.data + index * bytes);
        if (!element || PyList_SetItem(list, index, element) < 0)
            Py_CLEAR(list);
    }
    Py_XDECREF((PyObject *)packed);
    return list;
}

PyObject *kp_array_cptr(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    if (view_of(self)->device || !kp_view_is_contiguous(view_of(self)))
        return kp_raise(kp_state_of(self), KP_EXCEPTION_VALUE,
                        "cptr() needs a contiguous array on the CPU; make one with "
                        "clone(a, device='cpu')");
    if (!view_of(self)->data)
        Py_RETURN_NONE;
    return kp_call_python("kernpkg._pointers", "point_at", "(N)", array_to_numpy((KpArray *)self));
}
