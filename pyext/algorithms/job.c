#include "algorithms/job.h"

#include "errors.h"
#include "gradients/call.h"
#include "gradients/ranges.h"
#include "gradients/tape.h"
#include "graphs/capture.h"
#include "interop/adopt.h"
#include "interop/torch_tensor.h"
#include "launches/placement.h"
#include "settings.h"
#include "unlocked.h"

#include "native/tree.h"
#include "runtime/pages.h"
#include "runtime/pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One whose arrays are differentiated runs as kernels instead, so a job writes only constants. */
static bool announce_write(const KpJobCall *call, const KpOperand *operand)
{
    return !call->state->watcher_count || !operand->written ||
           kp_before_write(call->state, NULL, operand->array, call->function);
}

KpOperand *kp_add_operand(KpJobCall *call, PyObject *object, const char *name)
{
    char what[128] = "";
    if (!kp_is_array(call->state, object)) /* else it is not read */
        snprintf(what, sizeof what, "`%s` of %s", name, call->function);
    KpArray *array = kp_as_array(call->state, object, KP_VOID, what);
    if (!array)
        return NULL;
    KpOperand *operand = &call->operands[call->count++], *first = call->operands;
    *operand = (KpOperand){name, array, .alignment = kp_element_bytes(array->view.type)};
    if (array->device != first->array->device)
        return kp_raise(call->state, KP_EXCEPTION_DEVICE,
                        "%s needs its arrays on one device, but `%s` is on %S and `%s` is on %S",
                        call->function, first->name, first->array->device, name, array->device);
    return operand;
}

bool kp_use_operand(KpJobCall *call, KpOperand *operand, int64_t touched, int64_t read,
                    int64_t written)
{
    const KpView *view = &operand->array->view;
    operand->touched = touched;
    operand->read = read;
    operand->written = written;
    if (kp_view_size(view) < touched)
        return kp_raise(call->state, KP_EXCEPTION_VALUE,
                        "`%s` of %s is too small: it has %lld elements, and needs %lld%s",
                        operand->name, call->function, (long long)kp_view_size(view),
                        (long long)touched,
                        written && touched > written ? ", which is twice `count`" : "");
    if (written && !view->writable)
        return kp_raise(call->state, KP_EXCEPTION_VALUE, "`%s` of %s is read-only", operand->name,
                        call->function);
    return !written || kp_note_torch_write(call->state, view);
}

bool kp_view_is_dense(const KpView *view, unsigned alignment)
{
    return kp_view_is_contiguous(view) && (uintptr_t)view->data % alignment == 0;
}

static KpView touched_part(const KpOperand *operand)
{
    KpView part;
    return kp_view_run(&operand->array->view, 0, operand->touched, &part) ? part
                                                                          : operand->array->view;
}

/* The first other operand that is written and shares its memory, or NULL. */
static const KpOperand *find_clash(const KpJobCall *call, const KpOperand *operand)
{
    KpView own = touched_part(operand);
    for (const KpOperand *other = call->operands; other < call->operands + call->count; other++) {
        KpView theirs = touched_part(other);
        bool is_in_place =
            other->may_be_first && operand == call->operands && kp_views_equal(&own, &theirs);
        if (other != operand && other->written && !is_in_place &&
            kp_views_share_memory(&own, &theirs))
            return other;
    }
    return NULL;
}

static bool stage(const KpJobCall *call, KpOperand *operand)
{
    KpArray *array = operand->array;
    const KpOperand *clash = find_clash(call, operand);
    if (clash && operand->written)
        return kp_raise(call->state, KP_EXCEPTION_VALUE,
                        "%s writes both `%s` and `%s`, so they must not share memory",
                        call->function, operand->name, clash->name);
    if (!clash && !operand->is_kept && kp_view_is_dense(&array->view, operand->alignment))
        return (operand->dense = (KpArray *)Py_NewRef((PyObject *)array));
    operand->dense = kp_new_scratch(call->state, array->device, kp_element_of(array->view.type),
                                    operand->touched, -1, false);
    return operand->dense &&
           (!operand->read || kp_copy_elements(call->state, &operand->dense->view, &array->view,
                                               (KpCopyRange){.count = operand->read}, NULL));
}

bool kp_stage_operands(KpJobCall *call)
{
    for (unsigned index = 0; index < call->count; index++)
        if (!stage(call, &call->operands[index]))
            return false;
    return true;
}

typedef struct CapturedJob {
    KpCpuRun *run;
    unsigned workers;
    size_t scratch_bytes;
    union {
        KpSort sort;
        KpScan scan;
        KpRuns runs;
        KpTree tree;
    } work;
} CapturedJob;

/* Scratch memory is for one run, and two threads may replay a graph at once. */
static bool replay_job(const void *context, KpError *error)
{
    const CapturedJob *captured = context;
    size_t bytes = captured->scratch_bytes + 1;
    KpCpuSite site = {captured->workers, kp_with_huge_pages(malloc(bytes), bytes)};
    if (!site.scratch)
        return kp_error_set(error, KP_ERROR_MEMORY, NULL,
                            "out of memory for a sort, a scan or a tree");
    captured->run(&captured->work, &site);
    free(site.scratch);
    return true;
}

static bool capture_on_cpu(KpCapture *capture, const KpJob *job, const void *work, unsigned workers)
{
    CapturedJob captured = {job->run_on_cpu, workers,
                            .scratch_bytes =
                                job->cpu_scratch_bytes ? job->cpu_scratch_bytes(work, workers) : 0};
    memcpy(&captured.work, work, job->work_bytes);
    return kp_capture_work(capture, replay_job, &captured, sizeof captured);
}

static bool run_on_cpu(KpState *state, const KpJob *job, const void *work)
{
    const KpSettings *settings = kp_global_settings(state);
    if (!settings)
        return false;
    KpCpuSite site = {.workers = kp_pool_size(settings->max_threads)};
    if (kp_capture_on(state, NULL))
        return capture_on_cpu(kp_capture_on(state, NULL), job, work, site.workers);
    size_t bytes = job->cpu_scratch_bytes ? job->cpu_scratch_bytes(work, site.workers) : 0;
    if (bytes && !(site.scratch = kp_with_huge_pages(PyMem_Malloc(bytes), bytes)))
        return PyErr_NoMemory();
    PyThreadState *thread = PyEval_SaveThread();
    job->run_on_cpu(work, &site);
    PyEval_RestoreThread(thread);
    PyMem_Free(site.scratch);
    return true;
}

static bool run_on_cuda(const KpJobCall *call, const KpJob *job, const void *work,
                        KpCudaStream *stream)
{
    KpState *state = call->state;
    for (const KpOperand *each = call->operands; each < call->operands + call->count; each++)
        if (!kp_use_view(state, &each->dense->view, stream, each->written))
            return false;
    const KpSettings *settings = kp_global_settings(state);
    if (!settings)
        return false;
    KpCudaTransfer transfer = {.preference = kp_cuda_preference(settings),
                               .cache_directory = settings->cache_directory};
    PyObject *strings = Py_NewRef(settings->strings);
    KpQueue queue;
    KpUnlocked unlocked;
    kp_unlock(&unlocked);
    bool done = kp_queue_prepare(&queue, &transfer, stream, call->function, job->recipe, work,
                                 &unlocked.error) &&
                kp_queue_run(&queue, job->recipe, work, &unlocked.error);
    done = kp_relock(state, &unlocked, done);
    Py_DECREF(strings);
    return done && kp_verify_stream(state, stream);
}

bool kp_run_job(KpJobCall *call, const KpJob *job, const void *work)
{
    KpState *state = call->state;
    const KpOperand *first = call->operands, *end = first + call->count;
    bool done = true;
    for (const KpOperand *each = first; done && each < end; each++)
        done = each->is_kept || announce_write(call, each);
    KpCapture *capture = kp_capture_on(state, first->array->view.device);
    for (const KpOperand *each = first; done && capture && each < end; each++)
        done = kp_keep_view(capture, &each->dense->view, each->written);
    if (done && first->array->view.device) {
        KpCudaStream *stream = kp_take_stream(state, first->array->device, NULL);
        done = stream && run_on_cuda(call, job, work, stream);
        kp_cuda_stream_release(stream);
    } else if (done) {
        done = run_on_cpu(state, job, work);
    }
    for (const KpOperand *each = first; done && each < end; each++)
        if (each->written && !each->is_kept && each->dense != each->array)
            done = kp_copy_elements(state, &each->array->view, &each->dense->view,
                                    (KpCopyRange){.count = each->written}, NULL);
    return done;
}

void kp_clear_job_call(KpJobCall *call)
{
    for (; call->count; call->count--) {
        Py_DECREF(call->operands[call->count - 1].array);
        Py_XDECREF((PyObject *)call->operands[call->count - 1].dense);
    }
}
