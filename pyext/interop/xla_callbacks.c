#include "numpy_api.h"

#include "interop/xla.h"

#include "devices/device.h"
#include "errors.h"
#include "unlocked.h"
#include "values/element.h"
#include "values/types.h"

#include "runtime/xla/frame.h"

#include <fenv.h>

static PyObject *read_type(KpState *state, int dtype)
{
    KpType type = kp_xla_scalar_type(dtype);
    return type ? kp_type_to_python(state, type)
                : kp_raise(state, KP_EXCEPTION_ARGUMENT,
                           "kernels have no type for XLA's element type number %d", dtype);
}

static PyObject *read_buffer(KpState *state, const KpXlaBuffer *buffer)
{
    PyObject *shape = PyTuple_New(buffer->rank);
    for (int64_t axis = 0; shape && axis < buffer->rank; axis++) {
        PyObject *length = PyLong_FromLongLong(buffer->dims[axis]);
        if (!length || PyTuple_SetItem(shape, axis, length) < 0)
            Py_CLEAR(shape);
    }
    return shape ? Py_BuildValue("(KNN)", (unsigned long long)(uintptr_t)buffer->data,
                                 read_type(state, buffer->dtype), shape)
                 : NULL;
}

static PyObject *read_buffers(KpState *state, const KpXlaBuffers *buffers)
{
    PyObject *list = PyList_New(buffers->size);
    for (int64_t index = 0; list && index < buffers->size; index++) {
        PyObject *buffer = read_buffer(state, buffers->args[index]);
        if (!buffer || PyList_SetItem(list, index, buffer) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *read_array(KpState *state, const KpXlaArray *array)
{
    KpType type = kp_xla_scalar_type(array->dtype);
    if (!type)
        return read_type(state, array->dtype);
    PyObject *copy =
        PyArray_SimpleNew(1, &(npy_intp){(npy_intp)array->size}, kp_type_to_numpy(type));
    if (copy && array->size)
        memcpy(PyArray_DATA((PyArrayObject *)copy), array->data,
               array->size * kp_element_bytes(type));
    return copy;
}

static PyObject *read_scalar(KpState *state, const KpXlaScalar *scalar)
{
    KpType type = kp_xla_scalar_type(scalar->dtype);
    return type ? kp_element_to_python(state, type, scalar->value, NULL)
                : read_type(state, scalar->dtype);
}

static PyObject *read_text(const KpXlaText *text)
{
    return PyUnicode_DecodeUTF8(text->ptr, (Py_ssize_t)text->len, "surrogateescape");
}

static PyObject *read_attributes(KpState *state, const KpXlaAttributes *attributes)
{
    PyObject *dict = PyDict_New();
    for (int64_t index = 0; dict && index < attributes->size; index++) {
        const void *attribute = attributes->attrs[index];
        int kind = attributes->types[index];
        PyObject *value = kind == KP_XLA_SCALAR   ? read_scalar(state, attribute)
                          : kind == KP_XLA_ARRAY  ? read_array(state, attribute)
                          : kind == KP_XLA_STRING ? read_text(attribute)
                                                  : read_attributes(state, attribute);
        PyObject *name = value ? read_text(attributes->names[index]) : NULL;
        if (!name || PyDict_SetItem(dict, name, value) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(name);
        Py_XDECREF(value);
    }
    return dict;
}

/* Its device, and its stream's handle or None. */
static PyObject *read_place(KpState *state, const KpXlaFrame *frame, bool is_cuda)
{
    if (!is_cuda)
        return Py_BuildValue("(OO)", kp_device_object(state, NULL), Py_None);
    KpUnlocked call;
    kp_unlock(&call);
    KpCudaStream *stream = kp_xla_take_stream(frame, &call.warning, &call.error);
    PyObject *place = NULL;
    if (kp_relock(state, &call, stream))
        place = Py_BuildValue("(OK)", kp_device_object(state, kp_cuda_stream_device(stream)),
                              (unsigned long long)kp_cuda_stream_handle(stream));
    kp_cuda_stream_release(stream);
    return place;
}

static bool call_function(KpState *state, PyObject *function, const KpXlaFrame *frame, bool is_cuda)
{
    PyObject *operands = NULL, *results = NULL, *attributes = NULL, *place = NULL;
    bool done = (operands = read_buffers(state, &frame->args)) &&
                (results = read_buffers(state, &frame->rets)) &&
                (attributes = read_attributes(state, &frame->attrs)) &&
                (place = read_place(state, frame, is_cuda)) &&
                kp_succeeded(PyObject_CallFunctionObjArgs(function, operands, results, attributes,
                                                          place, NULL));
    Py_XDECREF(operands);
    Py_XDECREF(results);
    Py_XDECREF(attributes);
    Py_XDECREF(place);
    return done;
}

static KpXlaError *fail_with_exception(const KpXlaFrame *frame)
{
    PyObject *exception = kp_fetch_exception();
    PyObject *text = kp_call_python("kernpkg._jax.callback", "describe_failure", "(N)", exception);
    PyErr_Clear();
    KpXlaError *error = kp_xla_fail(frame, KP_XLA_UNKNOWN,
                                    text ? PyBytes_AsString(text) : "a Python callback has failed");
    Py_XDECREF(text);
    return error;
}

/* It never raises: ctypes would print the exception, and tell XLA that all went well. */
static PyObject *serve(PyObject *module, PyObject *arguments)
{
    PyObject *function;
    int is_cuda;
    unsigned long long address;
    if (!PyArg_ParseTuple(arguments, "OpK", &function, &is_cuda, &address))
        return NULL;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const KpXlaFrame *frame = (const KpXlaFrame *)(uintptr_t)address;
    if (kp_xla_introduce(frame))
        Py_RETURN_NONE;
    fenv_t theirs; /* as in kp_xla_handle_on_cpu */
    fegetenv(&theirs);
    fesetenv(FE_DFL_ENV);
    bool done = call_function(PyModule_GetState(module), function, frame, is_cuda);
    fesetenv(&theirs);
    return PyLong_FromVoidPtr(done ? NULL : fail_with_exception(frame));
}

static PyMethodDef functions[] = {
    {"_xla_serve", serve, METH_VARARGS,
     "Handle one of XLA's call frames by function(operands, results, attributes, place)."},
    {0},
};

bool kp_init_xla_callbacks(PyObject *module, KpState *Py_UNUSED(state))
{
    return PyModule_AddFunctions(module, functions) == 0;
}
