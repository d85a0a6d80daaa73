#include "graphs/capture.h"

#include "arrays/array_create.h"
#include "arrays/holdings.h"
#include "devices/device.h"
#include "errors.h"
#include "interop/loan.h"
#include "interop/torch_tensor.h"
#include "settings.h"
#include "unlocked.h"

#include "ir/indirect.h"
#include "runtime/move.h"

#include <string.h>

KpCapture *kp_thread_capture(KpState *state)
{
    KpCapture *capture = state->captures;
    while (capture && capture->thread != PyThread_get_thread_ident())
        capture = capture->next;
    return capture;
}

KpCapture *kp_search_captures(KpState *state, const KpCudaDevice *device)
{
    KpCapture *capture = state->captures;
    while (capture && (capture->thread != PyThread_get_thread_ident() ||
                       kp_cuda_of(capture->graph->device) != device))
        capture = capture->next;
    return capture;
}

bool kp_check_not_capturing(KpState *state, const KpCudaDevice *device, const char *action)
{
    const KpCapture *capture = kp_capture_on(state, device);
    return !capture || kp_raise(state, KP_EXCEPTION_RUNTIME,
                                "cannot %s while a graph is being captured on %S, since nothing "
                                "runs until it is launched; do that outside the capture",
                                action, capture->graph->device);
}

bool kp_enter_by_address(PyObject *dict, const void *address, PyObject *object)
{
    PyObject *key = object ? PyLong_FromVoidPtr((void *)address) : NULL;
    bool done = key && PyDict_SetItem(dict, key, object) == 0;
    Py_XDECREF(key);
    return done;
}

bool kp_keep_object(KpCapture *capture, PyObject *object)
{
    return kp_enter_by_address(capture->graph->kept, object, object);
}

static bool enter_array(KpState *state, PyObject *dict, const KpView *view)
{
    PyObject *array = kp_is_array(state, view->holder)
                          ? Py_NewRef(view->holder)
                          : (PyObject *)kp_array_wrap(state, view, view->holder);
    bool done = kp_enter_by_address(dict, view->holder, array);
    Py_XDECREF(array);
    return done;
}

bool kp_keep_view(KpCapture *capture, const KpView *view, bool is_written)
{
    KpGraph *graph = capture->graph;
    KpState *state = kp_state_of((PyObject *)graph);
    if (!view->data)
        return true;
    if (!view->holder) /* on CUDA, the driver's graph has the block */
        return view->memory ||
               kp_raise(state, KP_EXCEPTION_INTERNAL, "a graph cannot keep this memory alive");
    graph->writes_anywhere |= view->holdings != NULL;
    PyObject *loan = kp_loan_behind(state, view->holder);
    return kp_secure_lease(state, view->holder) && kp_keep_object(capture, view->holder) &&
           (!loan || kp_keep_object(capture, loan)) &&
           (!is_written || capture->is_rewinding || enter_array(state, graph->written, view));
}

static bool keep_loans(KpState *state, KpCapture *capture, const KpView *view, bool *found)
{
    PyObject *held = kp_held_arrays(view);
    bool done = held;
    for (Py_ssize_t at = 0; done && at < PyList_Size(held); at++) {
        PyObject *loan = kp_loan_behind(state, PyList_GetItem(held, at));
        *found |= loan != NULL;
        done = !loan || kp_keep_object(capture, loan);
    }
    Py_XDECREF(held);
    return done;
}

bool kp_keep_held(KpCapture *capture, const KpView *view, bool writes_buckets)
{
    KpGraph *graph = capture->graph;
    KpState *state = kp_state_of((PyObject *)graph);
    bool has_loan = false;
    if (!keep_loans(state, capture, view, &has_loan))
        return false;
    /* A lender that lets a graph outlast its loan knows when a replay is safe, which we do not. */
    if (!kp_is_bucket_table(view->type))
        return !view->holder || has_loan || enter_array(state, graph->structs, view);
    if (!writes_buckets)
        return true;
    PyObject *buckets = kp_held_arrays(view);
    bool done = buckets;
    for (Py_ssize_t at = 0; done && at < PyList_Size(buckets); at++)
        done = kp_keep_view(capture, &((KpArray *)PyList_GetItem(buckets, at))->view, true);
    Py_XDECREF(buckets);
    return done;
}

static void release_build(PyObject *capsule)
{
    kp_build_release(PyCapsule_GetPointer(capsule, NULL));
}

bool kp_keep_build(KpCapture *capture, KpKernel *kernel, KpBuild *build)
{
    PyObject *capsule = PyCapsule_New(build, NULL, release_build);
    build->references += capsule != NULL;
    capture->graph->writes_anywhere |= kp_address_use(build).follows;
    bool done = kp_enter_by_address(capture->graph->kept, build, capsule) &&
                kp_keep_object(capture, (PyObject *)kernel);
    Py_XDECREF(capsule);
    return done;
}

bool kp_capture_work(KpCapture *capture, KpNodeWork *work, const void *context, size_t size_bytes)
{
    KpError error = {0};
    return kp_check(kp_state_of((PyObject *)capture->graph),
                    kp_add_work(capture->sequence, work, context, size_bytes, &error), &error);
}

static KpMoveSide side_of(const KpView *view, int64_t offset, int64_t count)
{
    KpView run;
    if (kp_view_run(view, offset, count, &run)) {
        view = &run;
        offset = 0;
    }
    KpMoveSide side = {view->data, kp_rank_of(view->type), .offset = offset};
    memcpy(side.shape, view->shape, sizeof side.shape);
    memcpy(side.strides, view->strides, sizeof side.strides);
    return side;
}

static bool add_move(KpCapture *capture, KpMoveSide to, KpMoveSide from, int64_t count, KpType type)
{
    const KpSettings *settings = kp_global_settings(kp_state_of((PyObject *)capture->graph));
    return settings && kp_capture_work(capture, kp_move,
                                       &(KpMove){to, from, count, kp_element_bytes(type),
                                                 settings->max_threads},
                                       sizeof(KpMove));
}

bool kp_capture_fill(KpCapture *capture, const KpView *destination, const void *element)
{
    int64_t count = kp_view_size(destination);
    char *kept = kp_sequence_alloc(capture->sequence, kp_element_bytes(destination->type));
    if (!kept)
        return PyErr_NoMemory();
    memcpy(kept, element, kp_element_bytes(destination->type));
    return add_move(capture, side_of(destination, 0, count),
                    (KpMoveSide){kept, 1, .shape = {count}}, count, destination->type);
}

bool kp_capture_copy(KpCapture *capture, const KpView *destination, const KpView *source,
                     KpCopyRange range)
{
    KpMoveSide to = side_of(destination, range.destination_offset, range.count);
    KpMoveSide from = side_of(source, range.source_offset, range.count);
    if (kp_views_may_overlap(destination, source)) {
        int64_t bytes = kp_element_bytes(source->type);
        KpMoveSide between = {kp_sequence_alloc(capture->sequence, (size_t)(range.count * bytes)),
                              1,
                              {range.count},
                              {bytes},
                              0};
        if (!between.data)
            return PyErr_NoMemory();
        if (!add_move(capture, between, from, range.count, source->type))
            return false;
        from = between;
    }
    return add_move(capture, to, from, range.count, source->type);
}
