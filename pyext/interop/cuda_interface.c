#include "interop/cuda_interface.h"

#include "arrays/cuda_memory.h"
#include "devices/device.h"
#include "errors.h"
#include "interop/foreign.h"
#include "numpy_api.h"
#include "signature.h"
#include "unlocked.h"
#include "values/element.h"
#include "values/scalar.h"
#include "values/types.h"

#include "runtime/cuda/graph.h"

typedef struct Reader {
    KpState *state;
    PyObject *entries; /* a dict of our own, so its values can be borrowed */
    const char *what;
} Reader;

static PyObject *entry(const Reader *reader, KpName key)
{
    return PyDict_GetItem(reader->entries, reader->state->names[key]);
}

static bool refuse(const Reader *reader, KpName key, const char *expected)
{
    PyObject *value = entry(reader, key);
    return kp_raise(reader->state, KP_EXCEPTION_ARGUMENT,
                    "%s has %R for `%U` in its __cuda_array_interface__, but kernpkg takes %s",
                    reader->what, value ? value : Py_None, reader->state->names[key], expected);
}

/* A record of the right size is taken to be the wanted struct, or bfloat16, which has no letter. */
static KpType unit_of_record(KpType wanted, int64_t size_bytes)
{
    KpType unit = kp_component_of(wanted);
    bool is_record = unit == KP_BF16 || kp_kind_of(unit) == KP_KIND_STRUCT;
    return is_record && size_bytes == kp_element_bytes(unit) ? unit : KP_VOID;
}

static bool read_unit(const Reader *reader, KpType wanted, KpType *unit)
{
    PyObject *text = entry(reader, KP_NAME_typestr);
    PyArray_Descr *dtype = NULL;
    *unit = KP_VOID;
    if (text && PyUnicode_Check(text) && PyArray_DescrConverter(text, &dtype) &&
        PyArray_ISNBO(dtype->byteorder))
        *unit = dtype->type_num == NPY_VOID ? unit_of_record(wanted, PyDataType_ELSIZE(dtype))
                                            : kp_type_from_numpy(dtype->type_num);
    Py_XDECREF((PyObject *)dtype);
    return *unit != KP_VOID ||
           refuse(reader, KP_NAME_typestr,
                  "bool, integers or floats in native byte order, or records of a struct's size");
}

static bool read_axes(const Reader *reader, int64_t unit_bytes, KpAxes *axes)
{
    PyObject *shape = entry(reader, KP_NAME_shape);
    if (!kp_given(shape) ||
        !kp_read_axes(reader->state, shape, NULL, unit_bytes, KP_MAX_AXES, axes))
        return refuse(reader, KP_NAME_shape, "1 to 4 extents, and then those of an element");
    return kp_read_axes(reader->state, shape, entry(reader, KP_NAME_strides), unit_bytes,
                        KP_MAX_AXES, axes) ||
           refuse(reader, KP_NAME_strides, "None, or a step in bytes for each axis");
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
    PyObject *data = entry(reader, KP_NAME_data);
    uint64_t address;
    bool read_only = false;
    if (!data || !PyTuple_Check(data) || PyTuple_Size(data) != 2 ||
        !read_address(reader, PyTuple_GetItem(data, 0), &address) ||
        !kp_read_flag(PyTuple_GetItem(data, 1), &read_only))
        return refuse(reader, KP_NAME_data, "an address and a read-only flag");
    view->data = (char *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    view->writable = !read_only;
    return true;
}

static bool read_stream(const Reader *reader, KpSpread *spread)
{
    PyObject *stream = entry(reader, KP_NAME_stream);
    uint64_t handle = 0;
    if (kp_given(stream) && (!read_address(reader, stream, &handle) || handle == 0))
        return refuse(reader, KP_NAME_stream, "None, or a handle other than 0");
    /* An empty array has no writes to wait for, and no address to tell whose stream this is. */
    spread->place.producer_stream = kp_axes_size(&spread->axes) ? handle : 0;
    return true;
}

/* Leaves reader->entries NULL if the object has no interface. */
static bool open_reader(Reader *reader, PyObject *object)
{
    /* A failed lookup costs more than the rest of a small launch on the CPU. */
    if (PyMemoryView_Check(object) || PyByteArray_CheckExact(object) ||
        PyBytes_CheckExact(object) || PyList_CheckExact(object))
        return true;
    PyObject *given;
    if (!kp_optional_attribute(reader->state, object, KP_NAME___cuda_array_interface__, &given))
        return false;
    if (!given)
        return true;
    reader->entries =
        PyDict_Check(given)
            ? PyDict_Copy(given)
            : kp_raise(reader->state, KP_EXCEPTION_ARGUMENT,
                       "the __cuda_array_interface__ of %s is not a dict", reader->what);
    Py_DECREF(given);
    return reader->entries != NULL;
}

bool kp_spread_cuda_interface(KpState *state, PyObject *object, KpType wanted, const char *what,
                              KpSpread *spread, PyObject **keeper)
{
    Reader reader = {state, NULL, what};
    *keeper = NULL;
    if (!open_reader(&reader, object))
        return false;
    if (!reader.entries)
        return true;
    *spread = (KpSpread){0};
    if (read_unit(&reader, wanted, &spread->unit) &&
        read_axes(&reader, kp_element_bytes(spread->unit), &spread->axes) &&
        read_data(&reader, &spread->place) && read_stream(&reader, spread) &&
        (!kp_given(entry(&reader, KP_NAME_mask)) || refuse(&reader, KP_NAME_mask, "None")))
        *keeper = kp_borrow_spread(state, NULL, object, what, spread);
    Py_DECREF(reader.entries);
    /* An object may offer both interfaces for memory that the driver does not know. */
    return *keeper || kp_falls_back_to(state, object, KP_NAME___array_interface__,
                                       state->exceptions[KP_EXCEPTION_DEVICE]);
}

PyObject *kp_borrow_spread(KpState *state, KpCudaDevice *device, PyObject *holder, const char *what,
                           KpSpread *spread)
{
    spread->place = kp_view_with(&spread->place, spread->unit,
                                 &(KpAxes){.count = 1, .shape = {kp_axes_size(&spread->axes)}});
    return kp_borrow_block(state, device, holder, what, &spread->place);
}

bool kp_locate_cuda_interface(KpState *state, PyObject *object, PyObject **home)
{
    Reader reader = {state, NULL, "the array"};
    KpSpread spread = {.unit = KP_U8};
    *home = NULL;
    if (!open_reader(&reader, object))
        return false;
    if (!reader.entries)
        return true;
    if (read_axes(&reader, 1, &spread.axes) && read_data(&reader, &spread.place) &&
        kp_succeeded(kp_borrow_spread(state, NULL, NULL, reader.what, &spread)))
        *home = kp_device_object(state, spread.place.device);
    Py_DECREF(reader.entries);
    return *home != NULL;
}

KpCudaStream *kp_gather_writes(const KpView *view, KpError *error)
{
    KpCudaStream *lasting = kp_cuda_default_stream(view->device, error);
    KpCudaStream *current = lasting ? kp_cuda_current_stream(view->device, error) : NULL;
    /* A wait between the two would cross the edge of the capture, or fork it. */
    if (current && kp_cuda_device_is_capturing(view->device))
        lasting = current;
    bool done =
        current && kp_cuda_stream_wait_stream(lasting, current, error) &&
        (!view->memory || kp_cuda_memory_use(view->memory, lasting, KP_CUDA_FOLLOWS_WRITER, error));
    return done ? lasting : NULL;
}

PyObject *kp_describe_cuda_view(KpState *state, const KpView *view)
{
    KpError error = {0};
    KpCudaStream *stream = kp_gather_writes(view, &error);
    if (!kp_check(state, stream, &error))
        return NULL;
    KpSpread spread = kp_spread(view);
    const KpAxes *axes = &spread.axes;
    PyObject *dtype = kp_numpy_dtype_of(state, spread.unit), *fields = NULL;
    if (!dtype)
        return NULL;
    PyObject *typestr = PyObject_GetAttrString(dtype, "str"); /* before anything has raised */
    PyObject *entries = Py_BuildValue(
        "{si sN sN sN s(NN) sN}", "version", 3, "shape",
        kp_integers_tuple(axes->shape, axes->count), "strides",
        kp_view_is_contiguous(view) ? Py_NewRef(Py_None)
                                    : kp_integers_tuple(axes->strides, axes->count),
        "typestr", typestr, "data", PyLong_FromVoidPtr(kp_view_size(view) ? view->data : NULL),
        PyBool_FromLong(!view->writable), "stream",
        PyLong_FromSize_t(kp_cuda_stream_handle(stream)));
    if (entries && !kp_is_scalar(spread.unit) &&
        (!(fields = PyObject_GetAttrString(dtype, "descr")) ||
         PyDict_SetItemString(entries, "descr", fields) < 0))
        Py_CLEAR(entries);
    Py_XDECREF(fields);
    Py_DECREF(dtype);
    return entries;
}
