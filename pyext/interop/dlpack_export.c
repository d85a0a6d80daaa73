#include "interop/dlpack.h"

#include "arrays/array_create.h"
#include "errors.h"
#include "gradients/watch.h"
#include "interop/cuda_interface.h"
#include "interop/loan.h"
#include "launches/placement.h"
#include "signature.h"
#include "unlocked.h"

#include <stdlib.h>

/* As the `stream` of `__dlpack__`. */
enum { NO_STREAM = -1, LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 };

typedef struct Export {
    union {
        KpDlLegacy legacy;
        KpDlVersioned versioned;
    };
    KpArray *array; /* borrowed from `held` */
    /* The array, and its loan if it has one. Round trips make a chain of exports, and Python frees
     * nested tuples without recursing deeply. */
    PyObject *held;
    KpAxes axes;
} Export;

/* A consumer calls this on any thread, with or without the GIL. Once Python is shutting down, the
 * array leaks. */
static void release(Export *export)
{
    if (Py_IsInitialized()) {
        PyGILState_STATE gil = PyGILState_Ensure();
        Py_DECREF(export->held);
        PyGILState_Release(gil);
    }
    free(export);
}

static void delete_legacy(KpDlLegacy *managed)
{
    release(managed->context);
}

static void delete_versioned(KpDlVersioned *managed)
{
    release(managed->context);
}

KpArray *kp_exported_array(const void *managed, bool is_versioned)
{
    bool is_ours = is_versioned ? ((const KpDlVersioned *)managed)->deleter == delete_versioned
                                : ((const KpDlLegacy *)managed)->deleter == delete_legacy;
    return is_ours ? ((const Export *)managed)->array : NULL;
}

static void release_unless_taken(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, KP_DL_LEGACY_NAME) ||
        PyCapsule_IsValid(capsule, KP_DL_VERSIONED_NAME))
        release(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

static KpDlDevice device_of(const KpView *view)
{
    if (view->device)
        return (KpDlDevice){KP_DL_CUDA, view->device->ordinal};
    return (KpDlDevice){kp_view_is_pinned(view) ? KP_DL_CUDA_HOST : KP_DL_CPU, 0};
}

static PyObject *refuse(const char *reason)
{
    return PyErr_Format(PyExc_BufferError, "cannot export the array with DLPack: %s", reason);
}

static PyObject *make_capsule(KpState *state, KpArray *array, KpDlDevice device, bool is_versioned,
                              uint64_t flags)
{
    KpSpread spread = kp_spread(&array->view);
    int64_t bytes = kp_element_bytes(spread.unit);
    if (!kp_is_scalar(spread.unit))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "DLPack has no structs, so it cannot describe an array of %s",
                        kp_element_name(spread.unit));
    if (!array->view.writable && !is_versioned)
        return refuse("it is read-only, which only a consumer of version 1.0 or later can be told");
    for (unsigned axis = 0; axis < spread.axes.count; axis++) {
        if (spread.axes.strides[axis] % bytes != 0 && spread.axes.shape[axis] > 1)
            return refuse("a stride is not a whole number of scalars");
        spread.axes.strides[axis] /= bytes;
    }

    PyObject *loan = kp_loan_behind(state, array->owner);
    PyObject *held = PyTuple_Pack(loan ? 2 : 1, array, loan);
    Export *export = held ? malloc(sizeof *export) : NULL;
    if (!export) {
        Py_XDECREF(held);
        return PyErr_NoMemory();
    }
    *export = (Export){.array = array, .held = held, .axes = spread.axes};
    KpDlTensor tensor = {.data = kp_view_size(&array->view) ? array->view.data : NULL,
                         .device = device,
                         .rank = (int32_t)spread.axes.count,
                         .code = kp_dl_code_of(spread.unit),
                         .bits = (uint8_t)(8 * bytes),
                         .lanes = 1,
                         .shape = export->axes.shape,
                         .strides = export->axes.strides};
    flags |= array->view.writable ? 0 : KP_DL_READ_ONLY;
    if (is_versioned)
        export->versioned =
            (KpDlVersioned){KP_DL_MAJOR, KP_DL_MINOR, export, delete_versioned, flags, tensor};
    else
        export->legacy = (KpDlLegacy){tensor, export, delete_legacy};
    PyObject *capsule = PyCapsule_New(
        export, is_versioned ? KP_DL_VERSIONED_NAME : KP_DL_LEGACY_NAME, release_unless_taken);
    if (!capsule)
        release(export);
    return capsule;
}

/* The consumer's stream is only made to wait: it may be gone before the array is. */
static bool hand_over(KpState *state, const KpView *view, int64_t handle)
{
    if (!view->device || handle == NO_STREAM)
        return true;
    KpError error = {0};
    KpCudaStream *writes = kp_gather_writes(view, &error);
    /* Each thread's own stream follows the legacy one. */
    KpCudaStream *consumer =
        writes
            ? kp_cuda_stream_wrap(view->device,
                                  handle == PER_THREAD_STREAM ? LEGACY_STREAM : (uintptr_t)handle,
                                  &error)
            : NULL;
    bool done = consumer && kp_cuda_stream_wait_stream(consumer, writes, &error);
    kp_cuda_stream_release(consumer);
    return kp_check(state, done, &error);
}

static bool read_stream(KpState *state, PyObject *stream, bool is_on_cuda, int64_t *handle)
{
    *handle = is_on_cuda ? LEGACY_STREAM : NO_STREAM;
    if (!kp_read_integer(state, stream, "`stream`", handle))
        return false;
    return *handle == NO_STREAM || (is_on_cuda && *handle >= 0) ||
           kp_raise(state, KP_EXCEPTION_ARGUMENT, "`stream` must be None%s, not %R",
                    is_on_cuda ? ", -1 or a CUDA stream's handle" : " or -1 on the CPU", stream);
}

static bool read_pair(KpState *state, PyObject *object, const char *what, int32_t *first,
                      int32_t *second)
{
    return !kp_given(object) ||
           (PyTuple_Check(object) && PyArg_ParseTuple(object, "ii", first, second)) ||
           kp_raise(state, KP_EXCEPTION_ARGUMENT, "%s must be a tuple of two integers", what);
}

/* Borrowed. */
static PyObject *find_target(KpState *state, KpDlDevice device)
{
    if ((device.type == KP_DL_CPU || device.type == KP_DL_CUDA_HOST) && device.id == 0)
        return state->cpu;
    if (device.type != KP_DL_CUDA)
        return refuse("`dl_device` names neither the CPU nor a CUDA device");
    return kp_dl_cuda_device(state, device.id);
}

PyObject *kp_array_dlpack(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                          PyObject *keywords)
{
    enum { STREAM, MAX_VERSION, DL_DEVICE, COPY, COUNT };
    static const KpSignature signature = {
        "__dlpack__", 0, {KP_NAME_stream, KP_NAME_max_version, KP_NAME_dl_device, KP_NAME_copy}};
    KpState *state = kp_state_of(self);
    KpArray *array = (KpArray *)self;
    PyObject *values[COUNT], *target;
    KpDlDevice device = device_of(&array->view);
    int32_t major = 0, minor = 0;
    int64_t stream;
    bool copies = false;
    if (!kp_expose(array, true))
        return NULL;
    if (!kp_bind(state, &signature, arguments, count, keywords, values) ||
        !read_pair(state, values[MAX_VERSION], "`max_version`", &major, &minor) ||
        !read_pair(state, values[DL_DEVICE], "`dl_device`", &device.type, &device.id) ||
        !kp_read_flag(values[COPY], &copies) || !(target = find_target(state, device)) ||
        !read_stream(state, values[STREAM], device.type == KP_DL_CUDA, &stream))
        return NULL;
    KpPlacement placement = {target, .pinned = device.type == KP_DL_CUDA_HOST};
    bool moves = target != array->device || (placement.pinned && !kp_view_is_pinned(&array->view));
    if (moves && !copies && kp_given(values[COPY]))
        return refuse("`dl_device` needs a copy, which `copy` forbids");

    copies |= moves;
    array = copies ? kp_array_clone(state, &array->view, placement) : (KpArray *)Py_NewRef(self);
    /* A copy into pinned memory is only queued, and the host has no stream to wait on. */
    bool ready = array && (moves && placement.pinned
                               ? kp_synchronize_device(state, ((KpArray *)self)->view.device)
                               : hand_over(state, &array->view, stream));
    PyObject *capsule =
        ready ? make_capsule(state, array, device, major >= 1, copies ? KP_DL_IS_COPIED : 0) : NULL;
    Py_XDECREF((PyObject *)array);
    return capsule;
}

PyObject *kp_array_dlpack_device(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    KpDlDevice device = device_of(&((KpArray *)self)->view);
    return Py_BuildValue("ii", device.type, device.id);
}

PyObject *kp_to_dlpack(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                       PyObject *keywords)
{
    static const KpSignature signature = {"to_dlpack", 1, {KP_NAME_wp_array}};
    KpState *state = PyModule_GetState(module);
    PyObject *array;
    if (!kp_bind(state, &signature, arguments, count, keywords, &array))
        return NULL;
    if (!kp_is_array(state, array))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "to_dlpack() takes a kernpkg.array, not %s",
                        kp_type_name_of(array).text);
    return kp_array_dlpack(array, NULL, 0, NULL);
}
