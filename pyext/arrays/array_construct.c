/* The call array(...), which makes an array or an annotation, and arrays at a given address. */
#include "arrays/array_create.h"
#include "arrays/array_gradient.h"
#include "arrays/cuda_memory.h"
#include "devices/device.h"
#include "errors.h"
#include "signature.h"
#include "values/scalar.h"
#include "values/types.h"

static const char deleter_name[] = "kernpkg.deleter";

/* The capsule's pointer is the tuple (deleter, (ptr, capacity)). */
static void call_deleter(PyObject *capsule)
{
    PyObject *call = PyCapsule_GetPointer(capsule, deleter_name), *class, *value, *traceback;
    PyObject *deleter = PyTuple_GetItem(call, 0);
    PyErr_Fetch(&class, &value, &traceback);
    if (!kp_succeeded(PyObject_CallObject(deleter, PyTuple_GetItem(call, 1))))
        PyErr_WriteUnraisable(deleter);
    Py_DECREF(call);
    PyErr_Restore(class, value, traceback);
}

static int64_t bytes_spanned(const KpView *layout)
{
    KpReach reach;
    kp_view_reach(layout, &reach);
    return reach.size_bytes;
}

static bool read_address(KpState *state, PyObject *ptr, int64_t capacity, KpView *layout)
{
    KpScalar address;
    KpReach reach;
    kp_view_reach(layout, &reach);
    if (!kp_scalar_from_python(state, ptr, KP_U64, "`ptr`", &address))
        return false;
    if (capacity < reach.size_bytes)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "the shape and strides span %lld bytes, but `capacity` is %lld",
                        (long long)reach.size_bytes, (long long)capacity);
    if (address.u == 0 && reach.size_bytes > 0)
        return kp_raise(state, KP_EXCEPTION_VALUE, "`ptr` is null, but the shape is not empty");
    if (address.u < (uint64_t)-reach.low || address.u > UINT64_MAX - (uint64_t)reach.high)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "from `ptr`, the shape and strides leave the address space");
    layout->data = (char *)(uintptr_t)address.u; /* NOLINT(performance-no-int-to-ptr) */
    layout->writable = true;
    return true;
}

static PyObject *from_address(KpState *state, KpView layout, PyObject *ptr, int64_t capacity,
                              PyObject *device, PyObject *deleter, KpGradientWish wish)
{
    PyObject *call = NULL, *holder = NULL, *block = NULL;
    KpArray *array = NULL;
    if (!read_address(state, ptr, capacity, &layout))
        return NULL;
    if (kp_given(deleter)) {
        if (!PyCallable_Check(deleter))
            return kp_raise(state, KP_EXCEPTION_ARGUMENT, "`deleter` must be callable, not %s",
                            kp_type_name_of(deleter).text);
        call =
            Py_BuildValue("O(NL)", deleter, PyLong_FromVoidPtr(layout.data), (long long)capacity);
        if (!call || !(holder = PyCapsule_New(call, deleter_name, NULL)))
            goto done;
    }
    if (kp_cuda_of(device) &&
        !(block = kp_borrow_block(state, kp_cuda_of(device), holder, "`ptr`", &layout)))
        goto done;
    array = kp_array_wrap(state, &layout, block ? block : holder);
    if (!(array = (KpArray *)kp_grant_gradient_wish(state, array, wish)))
        goto done;
    array->capacity = capacity;
    array->deleter = holder ? Py_NewRef(deleter) : NULL;
    /* Only now: if no array comes of it, the memory is still the caller's. */
    if (holder && PyCapsule_SetDestructor(holder, call_deleter) == 0)
        call = NULL;
done:
    Py_XDECREF(block);
    Py_XDECREF(holder);
    Py_XDECREF(call);
    return (PyObject *)array;
}

/* It needs no device, so the default is not chosen for it. */
static PyObject *make_annotation(KpState *state, PyObject *dtype, PyObject *ndim, PyObject *device)
{
    return kp_given(device) && !kp_find_device(state, device)
               ? NULL
               : kp_annotate_array(state, dtype, ndim);
}

PyObject *kp_array_construct(PyTypeObject *class, PyObject *arguments, PyObject *keywords)
{
    enum {
        DATA,
        DTYPE,
        SHAPE,
        STRIDES,
        PTR,
        CAPACITY,
        DEVICE,
        PINNED,
        COPY,
        DELETER,
        NDIM,
        GRAD,
        REQUIRES_GRAD,
        RETAIN_GRAD,
        COUNT
    };
    static const KpSignature signature = {
        "array",
        0,
        {KP_NAME_data, KP_NAME_dtype, KP_NAME_shape, KP_NAME_strides, KP_NAME_ptr, KP_NAME_capacity,
         KP_NAME_device, KP_NAME_pinned, KP_NAME_copy, KP_NAME_deleter, KP_NAME_ndim, KP_NAME_grad,
         KP_NAME_requires_grad, KP_NAME_retain_grad}};
    KpState *state = PyType_GetModuleState(class);
    PyObject *values[COUNT];
    KpType element = KP_VOID;
    bool copy = true;
    if (!kp_bind_tuple(state, &signature, arguments, keywords, values) ||
        !kp_read_flag(values[COPY], &copy))
        return NULL;
    KpGradientWish wish = {.given = kp_given(values[GRAD]) ? values[GRAD] : NULL};
    if (!kp_read_gradient_wish(state, values[REQUIRES_GRAD], values[RETAIN_GRAD], &wish))
        return NULL;
    if (!kp_given(values[DATA]) && !kp_given(values[SHAPE])) {
        if (kp_given(values[PTR]) || kp_given(values[STRIDES]))
            return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                            "array() needs a `shape` with `ptr` or `strides`");
        return make_annotation(state, values[DTYPE], values[NDIM], values[DEVICE]);
    }
    if (!kp_read_element(state, values[DTYPE], &element))
        return NULL;

    if (kp_given(values[DATA])) {
        if (kp_given(values[PTR]) || kp_given(values[STRIDES]))
            return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                            "array() takes `data` or `%s`, but not both",
                            kp_given(values[PTR]) ? "ptr" : "strides");
        return kp_grant_gradient_wish(state,
                                      kp_array_from_data(state, values[DATA], element,
                                                         values[SHAPE], copy, values[DEVICE],
                                                         values[PINNED]),
                                      wish);
    }
    if (element == KP_VOID)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "array() needs `data` or a `dtype`");
    KpView layout;
    KpPlacement placement = {0};
    if (!kp_read_layout(state, element, values[SHAPE], values[STRIDES], &layout) ||
        !kp_read_placement(state, values[DEVICE], values[PINNED], &placement))
        return NULL;
    if (!kp_given(values[PTR]))
        return kp_grant_gradient_wish(state, kp_array_allocate(state, layout, false, placement),
                                      wish);
    int64_t capacity = bytes_spanned(&layout);
    if (!kp_read_integer(state, values[CAPACITY], "`capacity`", &capacity))
        return NULL;
    return from_address(state, layout, values[PTR], capacity, placement.device, values[DELETER],
                        wish);
}

PyObject *kp_array_from_ptr(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                            PyObject *keywords)
{
    enum { PTR, LENGTH, DTYPE, SHAPE, DEVICE, COUNT };
    static const KpSignature signature = {
        "from_ptr", 2, {KP_NAME_ptr, KP_NAME_length, KP_NAME_dtype, KP_NAME_shape, KP_NAME_device}};
    KpState *state = PyModule_GetState(module);
    PyObject *values[COUNT], *device;
    KpType element = kp_default_types(state).of_float;
    KpView all, layout;
    if (!kp_bind(state, &signature, arguments, count, keywords, values) ||
        !kp_read_element(state, values[DTYPE], &element) ||
        !kp_read_layout(state, element, values[LENGTH], NULL, &all) ||
        !kp_read_layout(state, element, values[kp_given(values[SHAPE]) ? SHAPE : LENGTH], NULL,
                        &layout) ||
        !(device = kp_find_device(state, values[DEVICE])))
        return NULL;
    return from_address(state, layout, values[PTR], bytes_spanned(&all), device, NULL,
                        (KpGradientWish){0});
}
