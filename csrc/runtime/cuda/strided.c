#include "runtime/cuda/strided.h"

#include "base/embed.h"
#include "runtime/chunks.h"
#include "runtime/cuda/image.h"
#include "runtime/cuda/state.h"

#include <stdlib.h>

KP_EMBED(kp_strided_copy_text, "csrc/native/strided_copy.cu");

enum { AXES = KP_MAX_RANK + 1, WIDEST_WORD = 16, BLOCK_THREADS = 256, MAX_BLOCKS = 1 << 20 };

typedef struct Parameter {
    char *to;
    const char *from;
    int64_t extents[AXES], to_strides[AXES], from_strides[AXES];
    int64_t word_count, word_bytes;
} Parameter;

_Static_assert(sizeof(Parameter) == 19 * 8, "must match native/strided_copy.cu");

/* Never unloaded. Two threads may add the same one, which does no harm. */
typedef struct Loaded {
    KpCudaTarget target;
    KpCudaFunction *function;
    struct Loaded *next;
} Loaded;

static _Atomic(Loaded *) loaded;

static KpCudaFunction *build(KpCudaDevice *device, KpCudaTarget target, const char *cache_directory,
                             KpError *error)
{
    KpCudaSource source = {.text = kp_strided_copy_text,
                           .options = &(KpOptions){.optimization_level = -1},
                           .device = &(KpDeviceOptions){0},
                           .target = target};
    KpBytes image;
    if (!kp_cuda_build_image(&source, cache_directory, &image, &(KpCodeReport){0}, error))
        return NULL;
    KpCudaFunction *function = kp_cuda_function_load(device, image, KP_ENTRY_SYMBOL, NULL, error);
    free(image.data);
    return function;
}

static KpCudaFunction *find(const KpCudaTransfer *transfer, KpCudaDevice *device, KpError *error)
{
    KpCudaPreference preference = transfer->preference;
    preference.uses_llvm = false;
    KpCudaTarget target;
    if (!kp_cuda_choose_target(device->architecture, &preference, &target, error)) {
        kp_error_set(error, error->kind, NULL,
                     "copying or filling a CUDA array that is not contiguous takes a kernel that "
                     "only NVRTC can compile: %s",
                     error->message);
        return NULL;
    }
    for (const Loaded *entry = loaded; entry; entry = entry->next)
        if (entry->function->device == device && entry->target.format == target.format &&
            entry->target.architecture == target.architecture &&
            entry->target.suffix == target.suffix)
            return entry->function;

    Loaded *entry = malloc(sizeof *entry);
    if (!entry) {
        kp_fail_for_host_memory(error);
        return NULL;
    }
    *entry = (Loaded){target, build(device, target, transfer->cache_directory, error), loaded};
    if (!entry->function) {
        free(entry);
        return NULL;
    }
    while (!atomic_compare_exchange_weak(&loaded, &entry->next, entry))
        ;
    return entry->function;
}

/* Each axis costs a division, so one that continues the next in both views is merged into it. */
static Parameter describe(const KpCudaView *to, const KpCudaView *from, const KpCudaShape *shape)
{
    enum { LAST = AXES - 1 };
    Parameter p = {.to = to->data, .from = from->data, .extents = {1, 1, 1, 1}, .word_count = 1};
    p.extents[LAST] = (int64_t)shape->element_bytes;
    p.to_strides[LAST] = p.from_strides[LAST] = 1;
    uint64_t bits = (uintptr_t)p.to | (uintptr_t)p.from | WIDEST_WORD;
    for (unsigned axis = shape->rank, inner = LAST; axis-- > 0;) {
        if (shape->extents[axis] == 1)
            continue;
        if (to->strides[axis] != p.extents[inner] * p.to_strides[inner] ||
            from->strides[axis] != p.extents[inner] * p.from_strides[inner]) {
            inner--;
            bits |= (uint64_t)(p.to_strides[inner] = to->strides[axis]);
            bits |= (uint64_t)(p.from_strides[inner] = from->strides[axis]);
        }
        p.extents[inner] *= shape->extents[axis];
    }
    bits |= (uint64_t)p.extents[LAST];
    p.word_bytes = p.to_strides[LAST] = p.from_strides[LAST] = (int64_t)(bits & -bits);
    p.extents[LAST] /= p.word_bytes;
    for (unsigned axis = 0; axis < AXES; axis++)
        p.word_count *= p.extents[axis];
    return p;
}

bool kp_strided_copy(const KpCudaTransfer *transfer, KpCudaStream *stream, const KpCudaView *to,
                     const KpCudaView *from, const KpCudaShape *shape, KpError *error)
{
    const KpCudaFunction *function = find(transfer, stream->device, error);
    KpContextScope scope;
    if (!function || !kp_context_enter(&scope, stream->device, error))
        return false;
    Parameter parameter = describe(to, from, shape);
    int64_t blocks = kp_divide_up(parameter.word_count, BLOCK_THREADS);
    void *parameters[] = {&parameter};
    bool queued = KP_DRIVER(error, cuLaunchKernel, function->handle,
                            blocks < MAX_BLOCKS ? (unsigned)blocks : MAX_BLOCKS, 1, 1,
                            BLOCK_THREADS, 1, 1, 0, stream->handle, parameters, NULL);
    kp_context_leave(&scope);
    return queued;
}
