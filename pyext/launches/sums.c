#include "launches/sums.h"

#include "kernels/variant.h"
#include "unlocked.h"

#include "ir/exact_sum.h"
#include "runtime/arguments.h"
#include "runtime/cuda/copy.h"
#include "runtime/cuda/launch.h"
#include "runtime/pages.h"

#include <stdlib.h>
#include <string.h>

const KpCudaGeometry kp_rounding_geometry = {.block_threads = 256, .has_grid_stride = true};

/* One accumulator, and the launch of kp_rounding_program that ends it. */
typedef struct Sum {
    struct {
        KpGrid grid;
        KpArrayArgument floats, limbs;
    } block;
    KpType types[2];
    const char *names[2];
    KpLaunch rounding;
    const KpVariantCode *code; /* NULL if the array is empty */
    KpCudaMemory *memory;
} Sum;

struct KpSums {
    KpState *state;
    KpKernel *kernel;
    KpBuild *build;
    KpCudaStream *stream;
    unsigned count;
    Sum items[];
};

KpBuild *kp_rounding_build(KpState *state, KpBuild *build, KpType scalar)
{
    KpBuild **kept = &build->roundings[scalar - KP_F16];
    if (*kept)
        return *kept;
    KpError error = {0};
    KpProgram *program = kp_rounding_program(scalar, &error);
    if (!kp_check(state, program, &error))
        return NULL;
    KpSettings settings = build->settings;
    settings.code = (KpOptions){.bounds = KP_BOUNDS_OFF, .optimization_level = -1};
    settings.cuda.code =
        (KpDeviceOptions){.uses_llvm = settings.cuda.code.uses_llvm, .has_grid_stride = true};
    KpBuild *made = kp_build_planned(state, &settings, build->machine, program);
    if (!made || *kept) { /* the latter by another thread, meanwhile */
        kp_build_release(made);
        return *kept && !PyErr_Occurred() ? *kept : NULL;
    }
    made->is_rounding = true;
    return *kept = made;
}

static bool allocate_on_cuda(const KpSums *sums, Sum *sum, size_t bytes)
{
    KpUnlocked call;
    kp_unlock(&call);
    bool done = (sum->memory = kp_cuda_allocate(sums->stream, bytes, &call.error));
    if (done) {
        KpCudaTransfer transfer = {sums->stream, .host = &call.host, .warning = &call.warning};
        KpCudaView view = {sums->build->machine.device,
                           sum->memory,
                           sum->block.limbs.data = kp_cuda_memory_address(sum->memory),
                           {1}};
        done = kp_cuda_fill(&transfer, &view, &(KpCudaShape){1, {(int64_t)bytes}, 1}, &(char){0},
                            &call.error);
    }
    return kp_relock(sums->state, &call, done);
}

static bool allocate(const KpSums *sums, Sum *sum)
{
    KpArrayArgument *limbs = &sum->block.limbs;
    double bytes = (double)limbs->shape[0] * (double)limbs->shape[1] * sizeof(int64_t);
    if (limbs->shape[1] <= INT32_MAX) {
        limbs->strides[1] = sizeof(int64_t);
        limbs->strides[0] = limbs->shape[1] * limbs->strides[1];
        if (sums->stream)
            return allocate_on_cuda(sums, sum, (size_t)bytes);
        if ((limbs->data = kp_with_huge_pages(calloc(1, (size_t)bytes), (size_t)bytes)))
            return true;
    }
    KpError error = {0};
    return kp_check(sums->state,
                    kp_error_set(&error, KP_ERROR_MEMORY, NULL,
                                 "with `deterministic`, summing into `%s` needs %.0f bytes of "
                                 "scratch memory, which cannot be had; pass a smaller or more "
                                 "compact array",
                                 sum->names[0], bytes),
                    &error);
}

static bool begin_sum(const KpSums *sums, Sum *sum, KpType scalar, KpAddresses span)
{
    int64_t bytes = kp_element_bytes(scalar), slots = (int64_t)((span.end - span.begin) / bytes);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    sum->block.floats = (KpArrayArgument){(char *)span.begin, {slots}, {bytes}, 0};
    sum->block.limbs = (KpArrayArgument){.shape = {kp_limb_count(scalar), slots}};
    if (!slots)
        return true;
    KpBuild *build = kp_rounding_build(sums->state, sums->build, scalar);
    if (!build || !allocate(sums, sum))
        return false;
    sum->types[0] = kp_array_of(scalar, 1);
    sum->types[1] = KP_ACCUMULATOR;
    sum->rounding =
        (KpLaunch){build->program, &build->plan, sum->types, sum->names, .arguments = &sum->block};
    KpError error = {0};
    bool prepared = kp_launch_prepare(&sum->rounding, &slots, 1, &error);
    return kp_check(sums->state, prepared, &error) &&
           (sum->code = kp_ready_variant(sums->state, sums->kernel, build, sum->rounding.variant));
}

KpSums *kp_begin_sums(KpState *state, KpKernel *kernel, KpBuild *build, KpLaunch *launch,
                      KpCudaStream *stream)
{
    const KpPlan *plan = &build->plan;
    KpSums *sums = PyMem_Calloc(1, sizeof(KpSums) + plan->sum_count * sizeof(Sum));
    if (!sums)
        return (KpSums *)PyErr_NoMemory();
    *sums = (KpSums){state, kernel, build, stream, .count = 0};

    KpArrayCursor array = {0}, accumulator = {0};
    for (KpSumCursor at = {0}; kp_next_sum(plan, &at);) {
        while (array.next_parameter <= at.parameter)
            kp_next_array(launch, &array);
        while (accumulator.next_parameter <= at.accumulator)
            kp_next_array(launch, &accumulator);
        Sum *sum = &sums->items[sums->count++];
        sum->names[0] = sum->names[1] = launch->names[at.parameter];
        KpAddresses span = kp_addresses_of(kp_array_in(launch->arguments, &array), &array);
        if (!begin_sum(sums, sum, at.scalar, span)) {
            kp_release_sums(sums);
            return NULL;
        }
        KpArrayArgument *slot = kp_array_in(launch->arguments, &accumulator);
        *slot = sum->block.limbs;
        memcpy(slot + 1, &(uint64_t){span.begin}, sizeof(uint64_t));
    }
    return sums;
}

static bool never_interrupted(void *Py_UNUSED(context))
{
    return false;
}

bool kp_finish_sums(KpSums *sums)
{
    if (!sums->count)
        return true;
    unsigned max_threads = sums->kernel->settings.max_threads;
    /* So that an array gets all of a launch's sums or none. */
    KpLaunchHost host = {.interrupted = never_interrupted};
    KpUnlocked call;
    kp_unlock(&call);
    bool done = true;
    for (const Sum *sum = sums->items; done && sum < sums->items + sums->count; sum++) {
        if (sum->code && sums->stream)
            done = kp_cuda_launch_enqueue(&sum->rounding, sum->code->function, kp_rounding_geometry,
                                          sums->stream, &call.error);
        else if (sum->code)
            done = kp_launch_run(&sum->rounding, sum->code->code, max_threads, &host, &call.warning,
                                 &call.error);
    }
    return kp_relock(sums->state, &call, done);
}

static void release_captured(PyObject *capsule)
{
    kp_release_sums(PyCapsule_GetPointer(capsule, NULL));
}

static bool clear_limbs(const void *context, KpError *Py_UNUSED(error))
{
    const KpArrayArgument *limbs = context;
    memset(limbs->data, 0, (size_t)(limbs->shape[0] * limbs->strides[0]));
    return true;
}

bool kp_capture_sums(KpSums **given, KpCapture *capture, const KpLaunch *launch, KpCode *code)
{
    const KpSums *sums = *given;
    const Sum *end = sums->items + sums->count;
    PyObject *capsule = PyCapsule_New(*given, NULL, release_captured);
    *given = capsule ? NULL : *given;
    bool done = capsule && kp_keep_object(capture, capsule);
    Py_XDECREF(capsule);
    if (!done)
        return false;
    unsigned max_threads = sums->kernel->settings.max_threads;
    KpError error = {0};
    for (const Sum *sum = sums->items; done && sum < end; sum++)
        done = !sum->code || kp_add_work(capture->sequence, clear_limbs, &sum->block.limbs,
                                         sizeof(KpArrayArgument), &error);
    done = done && kp_add_launch(capture->sequence, launch, code, max_threads, &error);
    for (const Sum *sum = sums->items; done && sum < end; sum++)
        done = !sum->code || kp_add_launch(capture->sequence, &sum->rounding, sum->code->code,
                                           max_threads, &error);
    return kp_check(sums->state, done, &error);
}

void kp_release_sums(KpSums *sums)
{
    for (unsigned k = 0; k < sums->count; k++) {
        if (sums->stream)
            kp_cuda_memory_release(sums->items[k].memory);
        else
            free(sums->items[k].block.limbs.data);
    }
    PyMem_Free(sums);
}
