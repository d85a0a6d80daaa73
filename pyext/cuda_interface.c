#include "cuda_interface.h"

#include "array_create.h"
#include "cuda_memory.h"
#include "errors.h"
#include "numpy_api.h"
#include "scalar.h"
#include "signature.h"
#include "types.h"
#include "unlocked.h"

typedef struct Reader {
    KpState *state;
    PyObject *entries; /* a dict of our own, so its values can be borrowed */
    const char *what;
} Reader;

static PyObject *entry(const Reader *reader, const char *key)
{
    return PyDict_GetItemString(reader->entries, key);
}

static bool refuse(const Reader *reader, const char *key, const char *expected)
{
    PyObject *value = entry(reader, key);
    return kp_raise(reader->state, KP_EXCEPTION_ARGUMENT,
                    "%s has %R for `%s` in its __cuda_array_interface__, but kernpkg takes %s",
                    reader->what, value ? value : Py_None, key, expected);
}

static bool read_element(const Reader *reader, KpType *element)
{
    PyObject *text = entry(reader, "typestr");
    PyArray_Descr *dtype = NULL;
    *element = KP_VOID;
    if (text && PyUnicode_Check(text) && PyArray_DescrConverter(text, &dtype) &&
        PyArray_ISNBO(dtype->byteorder))
        *element = kp_type_from_numpy(dtype->type_num);
    Py_XDECREF((PyObject *)dtype);
    return *element != KP_VOID ||
           refuse(reader, "typestr", "bool, integers, float32 or float64 in native byte order");
}

static bool read_layout(const Reader *reader, KpView *view)
{
    KpType element;
    PyObject *shape = entry(reader, "shape");
    if (!read_element(reader, &element))
        return false;
    if (!shape || !kp_read_layout(reader->state, element, shape, NULL, view) || !kp_given(shape))
        return refuse(reader, "shape", "1 to 4 extents");
    return kp_read_layout(reader->state, element, shape, entry(reader, "strides"), view) ||
           refuse(reader, "strides", "None, or a step in bytes for each axis");
}

static bool read_address(const Reader *reader, PyObject *object, uint64_t *address)
{
    KpScalar value = {0};
    bool done = kp_scalar_from_python(reader->state, object, KP_U64, reader->what, &value);
    *address = value.u;
    return done;
}

static bool read_data(const Reader *reader, KpView *view)
{
    PyObject *data = entry(reader, "data");
    uint64_t address;
    bool read_only = false;
    if (!data || !PyTuple_Check(data) || PyTuple_Size(data) != 2 ||
        !read_address(reader, PyTuple_GetItem(data, 0), &address) ||
        !kp_read_flag(PyTuple_GetItem(data, 1), &read_only))
        return refuse(reader, "data", "an address and a read-only flag");
    view->data = (char *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    view->writable = !read_only;
    return true;
}

static bool read_stream(const Reader *reader, KpView *view)
{
    PyObject *stream = entry(reader, "stream");
    uint64_t handle = 0;
    if (kp_given(stream) && (!read_address(reader, stream, &handle) || handle == 0))
        return refuse(reader, "stream", "None, or a handle other than 0");
    /* An empty array has no writes to wait for, and no address to tell whose stream this is. */
    view->producer_stream = kp_view_size(view) ? handle : 0;
    return true;
}

bool kp_view_cuda_interface(KpState *state, PyObject *object, const char *what, KpView *view,
                            PyObject **keeper)
{
    *keeper = NULL;
    /* A failed lookup costs more than the rest of a small launch on the CPU. */
    if (PyMemoryView_Check(object) || PyByteArray_CheckExact(object) ||
        PyBytes_CheckExact(object) || PyList_CheckExact(object))
        return true;
    PyObject *given = PyObject_GetAttr(object, state->names[KP_NAME___cuda_array_interface__]);
    if (!given) {
        if (!PyErr_ExceptionMatches(PyExc_AttributeError))
            return false;
        PyErr_Clear();
        return true;
    }
    Reader reader = {state, PyDict_Check(given) ? PyDict_Copy(given) : NULL, what};
    if (!PyDict_Check(given))
        kp_raise(state, KP_EXCEPTION_ARGUMENT, "the __cuda_array_interface__ of %s is not a dict",
                 what);
    if (reader.entries && read_layout(&reader, view) && read_data(&reader, view) &&
        read_stream(&reader, view) &&
        (!kp_given(entry(&reader, "mask")) || refuse(&reader, "mask", "None")))
        *keeper = kp_borrow_block(state, NULL, object, what, view);
    Py_XDECREF(reader.entries);
    Py_DECREF(given);
    return *keeper != NULL;
}

/* The stream that is named must live as long as the array, and must cover all its pending writes.
 * So it is the default stream, made to wait for the current one and for the last writer. */
static KpCudaStream *gather_writes(const KpView *view, KpError *error)
{
    KpCudaStream *lasting = kp_cuda_default_stream(view->device, error);
    KpCudaStream *current = lasting ? kp_cuda_current_stream(view->device, error) : NULL;
    bool done =
        current && kp_cuda_stream_wait_stream(lasting, current, error) &&
        (!view->memory || kp_cuda_memory_use(view->memory, lasting, KP_CUDA_FOLLOWS_WRITER, error));
    return done ? lasting : NULL;
}

PyObject *kp_describe_cuda_view(KpState *state, const KpView *view)
{
    KpError error = {0};
    KpCudaStream *stream = gather_writes(view, &error);
    if (!kp_check(state, stream, &error))
        return NULL;
    PyObject *dtype = (PyObject *)PyArray_DescrFromType(kp_type_to_numpy(view->type));
    if (!dtype)
        return NULL;
    PyObject *entries = Py_BuildValue(
        "{si sN sN sN s(NN) sN}", "version", 3, "shape", kp_axes_tuple(view->shape, view->type),
        "strides",
        kp_view_is_contiguous(view) ? Py_NewRef(Py_None) : kp_axes_tuple(view->strides, view->type),
        "typestr", PyObject_GetAttrString(dtype, "str"), "data",
        PyLong_FromVoidPtr(kp_view_size(view) ? view->data : NULL),
        PyBool_FromLong(!view->writable), "stream",
        PyLong_FromSize_t(kp_cuda_stream_handle(stream)));
    Py_DECREF(dtype);
    return entries;
}
