#include "arrays/array_create.h"

#include "arrays/cuda_memory.h"
#include "arrays/holdings.h"
#include "arrays/transfer.h"
#include "devices/device.h"
#include "errors.h"
#include "graphs/capture.h"
#include "interop/loan.h"
#include "interop/torch_tensor.h"
#include "launches/placement.h"
#include "numpy_api.h"
#include "signature.h"
#include "values/types.h"

#include "runtime/pages.h"

bool kp_read_placement(KpState *state, PyObject *device, PyObject *pinned, KpPlacement *placement)
{
    if (kp_given(device) || !placement->device)
        placement->device = kp_find_device(state, device);
    return placement->device && kp_read_flag(pinned, &placement->pinned);
}

bool kp_read_element(KpState *state, PyObject *dtype, KpType *element)
{
    return !kp_given(dtype) || kp_type_from_python(state, dtype) == KP_WILD_ANY ||
           kp_read_dtype(state, dtype, element);
}

static KpReach reach_of(const KpView *checked_view)
{
    KpReach reach;
    kp_view_reach(checked_view, &reach);
    return reach;
}

KpArray *kp_array_wrap(KpState *state, const KpView *view, PyObject *owner)
{
    PyObject *device = kp_secure_lease(state, owner) ? kp_device_object(state, view->device) : NULL;
    KpArray *array = device ? (KpArray *)PyType_GenericAlloc(state->array_type, 0) : NULL;
    if (!array)
        return NULL;
    array->view = *view;
    array->view.holder = (PyObject *)array;
    array->capacity = reach_of(view).size_bytes;
    array->device = Py_NewRef(device);
    array->owner = Py_XNewRef(owner);
    if (view->holdings)
        Py_INCREF(view->holdings);
    else if (kp_holds_arrays(kp_element_of(view->type)) &&
             !(array->view.holdings = kp_holdings_new(state, array->capacity)))
        Py_CLEAR(array);
    if (array && !kp_join_loan(state, array))
        Py_CLEAR(array);
    return array;
}

KpArray *kp_array_alias(KpArray *array, const KpView *view)
{
    KpArray *alias = kp_array_wrap(kp_state_of((PyObject *)array), view, array->owner);
    if (alias && (alias->allocation = array->allocation))
        alias->allocation->array_count++;
    return alias;
}

/* NumPy's allocator maps big zeroed blocks lazily, and is seen by tracemalloc. */
static PyObject *allocate_on_host(KpState *state, int64_t size_bytes, bool zeroed, KpView *view)
{
    npy_intp padded = (npy_intp)kp_room_for((size_t)size_bytes);
    PyObject *block = NULL;
    if (padded > 0)
        block = zeroed ? PyArray_ZEROS(1, &padded, NPY_UINT8, false)
                       : PyArray_EMPTY(1, &padded, NPY_UINT8, false);
    if (!block)
        return kp_raise(state, KP_EXCEPTION_MEMORY, "cannot allocate %lld bytes for an array",
                        (long long)size_bytes);
    view->data = kp_place_in(PyArray_BYTES((PyArrayObject *)block), (size_t)size_bytes);
    return block;
}

/* With no `device`, pinned. */
static PyObject *allocate_with_cuda(KpState *state, PyObject *device, int64_t size_bytes,
                                    bool zeroed, bool is_scratch, KpView *view)
{
    KpCudaStream *stream = device ? kp_take_stream(state, device, NULL) : NULL;
    PyObject *block = stream || !device ? (is_scratch ? kp_allocate_scratch : kp_allocate_block)(
                                              state, stream, size_bytes, view)
                                        : NULL;
    kp_cuda_stream_release(stream);
    /* As bytes, so that strides need no kernel. */
    KpView bytes = {view->data,
                    {size_bytes},
                    {1},
                    kp_array_of(KP_U8, 1),
                    .writable = true,
                    .device = view->device,
                    .memory = view->memory,
                    .holder = block};
    if (block && zeroed && !kp_fill(state, &bytes, NULL))
        Py_CLEAR(block);
    return block;
}

/* A program that pins its buffers should still run where there is no GPU to pin them for. */
static bool can_pin(void)
{
    KpError reason = {0};
    bool can = kp_count_cuda_devices(&reason) > 0;
    kp_error_clear(&reason);
    return can;
}

KpArray *kp_array_allocate(KpState *state, KpView layout, bool zeroed, KpPlacement placement)
{
    KpReach reach = reach_of(&layout);
    layout.data = NULL;
    layout.writable = true;
    layout.device = kp_cuda_of(placement.device);
    if (reach.size_bytes == 0)
        return kp_array_wrap(state, &layout, NULL);

    bool replays_zero = zeroed && !layout.device && kp_capture_on(state, NULL);
    /* A kernel would follow whatever addresses were left there. */
    zeroed |= kp_holds_arrays(kp_element_of(layout.type));
    PyObject *block =
        layout.device || (placement.pinned && can_pin())
            ? allocate_with_cuda(state, layout.device ? placement.device : NULL, reach.size_bytes,
                                 zeroed, placement.is_scratch, &layout)
            : allocate_on_host(state, reach.size_bytes, zeroed, &layout);
    if (!block)
        return NULL;
    layout.data -= reach.low;
    KpArray *array = kp_array_wrap(state, &layout, block);
    Py_DECREF(block);
    if (array && (array->allocation = PyMem_Malloc(sizeof(KpAllocation))))
        *array->allocation =
            (KpAllocation){layout.data + reach.low, reach.size_bytes, .array_count = 1};
    if (array && replays_zero) {
        KpView bytes = {layout.data + reach.low, {reach.size_bytes}, {1},
                        kp_array_of(KP_U8, 1),   .writable = true,   .holder = (PyObject *)array};
        if (!kp_fill(state, &bytes, NULL))
            Py_CLEAR(array);
    }
    return array;
}

KpArray *kp_array_clone(KpState *state, const KpView *source, KpPlacement placement)
{
    KpArray *array = kp_array_allocate(state, kp_compact_layout(source), false, placement);
    if (array && !kp_copy_elements(state, &array->view, source, (KpCopyRange){0}, NULL))
        Py_CLEAR(array);
    return array;
}

KpArray *kp_array_download(KpState *state, const KpView *source)
{
    if (!kp_check_not_capturing(state, source->device, "read an array"))
        return NULL;
    /* The whole device, as any stream may have written part of the array. */
    if (!kp_synchronize_device(state, source->device))
        return NULL;
    return kp_array_clone(state, source, (KpPlacement){.device = state->cpu});
}
