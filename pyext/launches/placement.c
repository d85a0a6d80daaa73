#include "launches/placement.h"

#include "arrays/array.h"
#include "devices/device.h"
#include "devices/stream.h"
#include "errors.h"
#include "graphs/capture.h"
#include "interop/torch_tensor.h"
#include "settings.h"
#include "signature.h"
#include "unlocked.h"

#include "runtime/cuda/graph.h"
#include "runtime/cuda/wait.h"

static PyObject *place_on_stream(KpState *state, PyObject *name, PyObject *stream)
{
    PyObject *device = kp_given(name) ? kp_find_device(state, name) : NULL;
    if ((kp_given(name) && !device) || (device == state->cpu && !kp_check_stream(state, stream)))
        return NULL;
    KpStream *checked = device ? kp_read_stream_on(state, stream, device)
                               : kp_read_stream(state, stream, "`stream`");
    return checked ? checked->device : NULL;
}

PyObject *kp_place_launch(KpState *state, PyObject *device, PyObject *stream, const KpType *types,
                          PyObject *const *arguments, uint32_t count)
{
    if (kp_given(stream))
        return place_on_stream(state, device, stream);
    if (kp_given(device) || state->chosen_device)
        return kp_find_device(state, device);
    PyObject *found = NULL;
    for (uint32_t index = 0; index < count; index++)
        if (kp_rank_of(types[index]) && arguments[index] != Py_None &&
            (found = kp_find_home(state, arguments[index])) != state->cpu)
            return found;
    return found ? found : kp_find_device(state, NULL);
}

static KpCudaStream *take_current_stream(KpState *state, KpCudaDevice *device)
{
    KpError error = {0};
    KpCudaStream *stream = kp_cuda_current_stream(device, &error);
    return kp_check(state, stream, &error) ? kp_cuda_stream_retain(stream) : NULL;
}

KpCudaStream *kp_take_stream(KpState *state, PyObject *device, PyObject *stream)
{
    if (!kp_given(stream))
        return take_current_stream(state, kp_cuda_of(device));
    KpStream *checked = kp_read_stream_on(state, stream, device);
    return checked ? kp_cuda_stream_retain(checked->cuda) : NULL;
}

bool kp_await_producer(KpState *state, const KpView *view, KpCudaStream *stream)
{
    if (!kp_check_lease(state, view))
        return false;
    if (!view->producer_stream)
        return true;
    /* A copy on another device's stream is ordered with this device's current one. */
    KpError error = {0};
    if (kp_cuda_stream_device(stream) != view->device)
        stream = kp_cuda_current_stream(view->device, &error);
    return kp_check(
        state, stream && kp_cuda_stream_wait_handle(stream, view->producer_stream, &error), &error);
}

bool kp_use_view(KpState *state, const KpView *view, KpCudaStream *stream, bool written)
{
    if (!view->memory)
        return true;
    const KpSettings *settings = kp_global_settings(state);
    if (!settings)
        return false;
    unsigned flags = (written ? KP_CUDA_WRITES : 0) |
                     (settings->manage_array_events ? KP_CUDA_FOLLOWS_WRITER : 0);
    KpError error = {0};
    return kp_await_producer(state, view, stream) &&
           kp_check(state, kp_cuda_memory_use(view->memory, stream, flags, &error), &error);
}

bool kp_adopt_writes(KpState *state, KpView *view)
{
    if (!view->producer_stream)
        return true;
    KpCudaStream *stream = take_current_stream(state, view->device);
    bool done = stream && kp_use_view(state, view, stream, true);
    kp_cuda_stream_release(stream);
    view->producer_stream = 0;
    return done;
}

bool kp_check_not_verifying(KpState *state)
{
    const KpSettings *settings = kp_global_settings(state);
    return settings && (!settings->verify_cuda ||
                        kp_raise(state, KP_EXCEPTION_RUNTIME,
                                 "a graph cannot be captured while `verify_cuda` is on, since that "
                                 "waits for each launch and captured work does not run"));
}

bool kp_verify_stream(KpState *state, KpCudaStream *stream)
{
    const KpSettings *settings = kp_global_settings(state);
    if (!settings || !settings->verify_cuda)
        return settings;
    if (kp_capture_on(state, kp_cuda_stream_device(stream)) || kp_cuda_stream_is_capturing(stream))
        return kp_check_not_verifying(state);
    return kp_synchronize_stream(state, stream);
}

bool kp_synchronize_stream(KpState *state, KpCudaStream *stream)
{
    if (!kp_check_not_capturing(state, kp_cuda_stream_device(stream), "synchronise a stream"))
        return false;
    KpUnlocked call;
    kp_unlock(&call);
    bool done = kp_cuda_stream_synchronize(stream, &call.host, &call.warning, &call.error);
    return kp_relock(state, &call, done);
}

bool kp_synchronize_device(KpState *state, KpCudaDevice *device)
{
    if (!kp_check_not_capturing(state, device, "synchronise"))
        return false;
    if (!device)
        return true;
    KpUnlocked call;
    kp_unlock(&call);
    bool done = kp_cuda_device_synchronize(device, &call.host, &call.warning, &call.error);
    return kp_relock(state, &call, done);
}
