#include "arrays/cuda_memory.h"

#include "devices/device.h"
#include "errors.h"
#include "unlocked.h"

#include "runtime/cuda/graph.h"

static const char capsule_name[] = "kernpkg.memory";

static void release_block(PyObject *capsule)
{
    kp_cuda_memory_release(PyCapsule_GetPointer(capsule, capsule_name));
}

/* Steals `memory`. */
static PyObject *own(KpCudaDevice *device, KpCudaMemory *memory, KpView *view)
{
    PyObject *owner = PyCapsule_New(memory, capsule_name, release_block);
    if (!owner) {
        kp_cuda_memory_release(memory);
        return NULL;
    }
    view->device = device;
    view->memory = memory;
    return owner;
}

static KpCudaMemory *allocate(KpState *state, KpCudaStream *stream, size_t size_bytes)
{
    KpUnlocked call;
    kp_unlock(&call);
    KpCudaMemory *memory = stream ? kp_cuda_allocate(stream, size_bytes, &call.error)
                                  : kp_cuda_allocate_pinned(size_bytes, &call.error);
    kp_relock(state, &call, memory);
    return memory;
}

PyObject *kp_allocate_scratch(KpState *state, KpCudaStream *stream, int64_t size_bytes,
                              KpView *view)
{
    KpCudaMemory *memory = allocate(state, stream, (size_t)size_bytes);
    /* Python's collector sees only small objects here, so dead cycles can hold a whole device. */
    if (!memory && PyErr_ExceptionMatches(PyExc_MemoryError)) {
        PyErr_Clear();
        PyGC_Collect();
        memory = allocate(state, stream, (size_t)size_bytes);
    }
    if (!memory)
        return NULL;
    view->data = kp_cuda_memory_address(memory);
    return own(stream ? kp_cuda_stream_device(stream) : NULL, memory, view);
}

static _Thread_local unsigned scratch_calls;

PyObject *kp_call_for_scratch(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords)
{
    PyObject *maker = PyTuple_GetItem(arguments, 0);
    PyObject *rest = maker ? PyTuple_GetSlice(arguments, 1, PY_SSIZE_T_MAX) : NULL;
    scratch_calls++;
    PyObject *made = rest ? PyObject_Call(maker, rest, keywords) : NULL;
    scratch_calls--;
    Py_XDECREF(rest);
    return made;
}

PyObject *kp_allocate_block(KpState *state, KpCudaStream *stream, int64_t size_bytes, KpView *view)
{
    KpError error = {0};
    return kp_check(state, !stream || scratch_calls || kp_cuda_allow_array(stream, &error), &error)
               ? kp_allocate_scratch(state, stream, size_bytes, view)
               : NULL;
}

/* The runtime calls this with or without the GIL. Once Python is shutting down, the holder leaks.
 */
static void drop_holder(void *holder)
{
    if (!Py_IsInitialized())
        return;
    PyGILState_STATE gil = PyGILState_Ensure();
    Py_DECREF((PyObject *)holder);
    PyGILState_Release(gil);
}

/* A kernel given a wrong address would ruin the context, so it is checked while that is cheap. */
static KpCudaDevice *find_home(KpState *state, KpCudaDevice *expected, const char *what,
                               const KpView *view)
{
    if (kp_view_size(view) == 0) {
        PyObject *current = expected ? NULL : kp_current_cuda_device(state);
        return current ? kp_cuda_of(current) : expected;
    }
    KpError error = {0};
    KpCudaDevice *home = kp_cuda_device_of_address(view->data, &error);
    if (!home)
        kp_raise(state, KP_EXCEPTION_DEVICE, "%s cannot be used as CUDA memory: %s%s", what,
                 error.message, expected ? "; for the host's memory, pass device='cpu'" : "");
    kp_error_clear(&error);
    if (home && expected && home != expected)
        return kp_raise(state, KP_EXCEPTION_DEVICE, "%s is on cuda:%d, not on cuda:%d", what,
                        home->ordinal, expected->ordinal);
    return home;
}

PyObject *kp_borrow_block(KpState *state, KpCudaDevice *device, PyObject *holder, const char *what,
                          KpView *view)
{
    /* Making the Device applies the options that are read at initialisation. */
    if (!(device = find_home(state, device, what, view)) || !kp_device_object(state, device))
        return NULL;
    KpError error = {0};
    KpCudaMemory *memory =
        kp_cuda_memory_wrap(device, view->data, holder ? drop_holder : NULL, holder, &error);
    if (!kp_check(state, memory, &error))
        return NULL;
    Py_XINCREF(holder);
    PyObject *block = own(device, memory, view);
    if (block)
        PyCapsule_SetContext(block, holder);
    return block;
}

PyObject *kp_holder_of_block(PyObject *capsule)
{
    return PyCapsule_GetName(capsule) == capsule_name ? PyCapsule_GetContext(capsule) : NULL;
}
