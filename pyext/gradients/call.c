#include "gradients/call.h"

#include "arrays/array_create.h"
#include "arrays/holdings.h"
#include "devices/device.h"
#include "devices/stream.h"
#include "gradients/ranges.h"
#include "interop/adopt.h"
#include "kernels/generic.h"
#include "launches/directories.h"
#include "launches/placement.h"
#include "signature.h"
#include "unlocked.h"
#include "values/element.h"

#include "ir/indirect.h"

#include <string.h>

static bool hold_leaves(KpState *state, KpCall *call, PyObject *const *arguments,
                        const KpBlock *block)
{
    const KpLeaves *leaves = &call->kernel->leaves;
    const char *slot = block->bytes + sizeof(KpGrid);
    if (!(call->leaves = PyTuple_New(leaves->count)))
        return false;
    for (uint32_t leaf = 0; leaf < leaves->count; leaf++) {
        KpType type = leaves->types[leaf];
        PyObject *given = arguments[leaf];
        PyObject *item = kp_rank_of(type) ? kp_adopt_array(state, given, kp_element_of(type),
                                                           leaves->labels[leaf])
                         : PyFloat_CheckExact(given) || PyLong_CheckExact(given)
                             ? Py_NewRef(given)
                             : kp_element_to_python(state, type, slot, NULL);
        if (!item || PyTuple_SetItem(call->leaves, leaf, item) < 0)
            return false;
        slot += kp_argument_bytes(type);
    }
    return true;
}

/* Steals `inner`, a list of arrays or NULL. Types do not nest without end, so neither does this. */
static bool gather_held(KpCall *call, PyObject *inner)
{
    bool done = inner && (call->held || (call->held = PyList_New(0)));
    for (Py_ssize_t index = 0; done && index < PyList_Size(inner); index++) {
        KpArray *held = (KpArray *)PyList_GetItem(inner, index);
        done = !kp_view_size(&held->view) ||
               (PyList_Append(call->held, (PyObject *)held) == 0 &&
                (!held->view.holdings || gather_held(call, kp_held_arrays(&held->view))));
    }
    Py_XDECREF(inner);
    return done;
}

/* A plan does not say, but an adjoint does, even one that has nothing to do. */
static bool find_held_writes(KpState *state, KpCall *call, const bool *is_written)
{
    KpDerivation derivation;
    kp_begin_derivation(call, is_written, KP_DERIVE_ADJOINT, &derivation);
    KpKernel *adjoint = kp_derived_kernel(state, call->kernel, &derivation);
    call->writes_held_arrays = !adjoint || adjoint->derivative->error.kind ||
                               adjoint->derivative->derived.writes_held_arrays;
    Py_XDECREF((PyObject *)adjoint);
    return adjoint || kp_forget_fault(state);
}

__attribute__((noinline)) static bool hold_call(KpState *state, KpKernel *kernel,
                                                const KpSite *site, PyObject *const *arguments,
                                                KpCall *call, bool *is_written)
{
    KpBuild *build = kp_current_build(state, kernel, kp_cuda_of(site->device));
    if (!build)
        return false;
    KpBlock block;
    bool done = kp_pack_arguments(state, kernel, build, arguments, &block, NULL) &&
                hold_leaves(state, call, arguments, &block);
    for (uint32_t leaf = 0; done && leaf < kernel->leaves.count; leaf++) {
        const KpArray *array = kp_call_array(call, leaf);
        is_written[leaf] = array && build->plan.uses[leaf].written;
        done = !array || !array->view.holdings || gather_held(call, kp_held_arrays(&array->view));
    }
    call->first_behind_id = kp_held_count(call);
    if (done && build->plan.directory_count)
        done = gather_held(
            call, kp_follow_gradients(kp_pack_directories(kernel, build, site->device, &block)));
    call->addresses = kp_address_use(build);
    for (Py_ssize_t at = 0; call->addresses.follows_listed && at < kp_held_count(call); at++)
        call->addresses.follows |= kp_element_of(kp_held_array(call, at)->view.type) == KP_U64;
    kp_release_block(&block);
    kp_build_release(build);
    return done && (!kp_held_count(call) || find_held_writes(state, call, is_written));
}

bool kp_hold_call(KpState *state, KpKernel *kernel, const KpSite *site, const KpExtents *extents,
                  PyObject *const *arguments, KpCall *call, bool *is_written)
{
    *call = (KpCall){(KpKernel *)Py_NewRef((PyObject *)kernel), *site, .extents = *extents};
    return kp_has_launch_room(state, site) &&
           hold_call(state, kernel, site, arguments, call, is_written);
}

void kp_clear_call(KpCall *call)
{
    Py_CLEAR(call->kernel);
    Py_CLEAR(call->leaves);
    Py_CLEAR(call->held);
}

KpArray *kp_call_array(const KpCall *call, uint32_t leaf)
{
    if (!kp_rank_of(call->kernel->leaves.types[leaf]))
        return NULL;
    PyObject *item = PyTuple_GetItem(call->leaves, leaf);
    return item != Py_None && kp_view_size(&((KpArray *)item)->view) ? (KpArray *)item : NULL;
}

int64_t kp_call_threads(const KpCall *call)
{
    int64_t threads = 1;
    for (unsigned axis = 0; axis < call->extents.rank; axis++)
        if (__builtin_mul_overflow(threads, call->extents.along[axis], &threads))
            return INT64_MAX;
    return threads;
}

bool kp_has_floats(KpType type)
{
    type = kp_component_of(kp_element_of(type));
    if (!kp_is_compound(type))
        return kp_is_float(type);
    const KpCompound *compound = kp_compound(type);
    for (uint32_t index = 0; index < compound->count; index++)
        if (!kp_rank_of(compound->members[index].type) &&
            kp_has_floats(compound->members[index].type))
            return true;
    return false;
}

KpArray *kp_gradient_of(const KpArray *array)
{
    return array && array->gradient && kp_has_floats(array->view.type) ? array->gradient : NULL;
}

static uint32_t first_of_group(const KpDerivation *derivation, uint32_t leaf)
{
    while (derivation->overlaps[leaf])
        leaf = derivation->overlaps[leaf] - 1U;
    return leaf;
}

/* A table of buckets never changes, and only its owner writes a structure's record. So unlike other
 * structs they hold all that they point to. */
static bool keeps_buckets(const KpCall *call, const bool *is_written)
{
    if (call->addresses.follows || !call->held)
        return false;
    for (uint32_t leaf = 0; leaf < call->kernel->leaves.count; leaf++) {
        const KpArray *array = kp_call_array(call, leaf);
        if (array && array->view.holdings && !kp_is_bucket_table(array->view.type))
            return false;
        for (Py_ssize_t at = 0; is_written[leaf] && at < kp_held_count(call); at++)
            if (kp_views_share_memory(&array->view, &kp_held_array(call, at)->view))
                return false;
    }
    for (Py_ssize_t at = 0; at < call->first_behind_id; at++)
        if (kp_held_array(call, at)->view.holdings)
            return false;
    return true;
}

static bool is_same_array(const KpArray *a, const KpArray *b)
{
    const KpArray *of_a = kp_gradient_of(a), *of_b = kp_gradient_of(b);
    return kp_views_equal(&a->view, &b->view) &&
           (of_a && of_b ? kp_views_equal(&of_a->view, &of_b->view) : of_a == of_b);
}

void kp_begin_derivation(const KpCall *call, const bool *is_written, KpDerivativeKind kind,
                         KpDerivation *derivation)
{
    const KpSettings *settings = &call->kernel->settings;
    uint32_t count = call->kernel->leaves.count;
    memset(derivation, 0, sizeof *derivation);
    derivation->kind = kind;
    derivation->launch_rank = call->extents.rank;
    derivation->stack_size = settings->ad_stack_size;
    derivation->ignores_overwrites = kind == KP_DERIVE_ADJOINT && settings->ignores_overwrites;
    derivation->keeps_buckets = kind == KP_DERIVE_ADJOINT && keeps_buckets(call, is_written);
    for (uint32_t leaf = 0; leaf < count; leaf++)
        for (uint32_t other = 0; is_written[leaf] && other < count; other++) {
            const KpArray *array = other == leaf ? NULL : kp_call_array(call, other);
            if (!array || !kp_views_share_memory(&kp_call_array(call, leaf)->view, &array->view))
                continue;
            derivation->overlaps_in_part[leaf] |= !is_same_array(kp_call_array(call, leaf), array);
            uint32_t a = first_of_group(derivation, leaf), b = first_of_group(derivation, other);
            if (a != b)
                derivation->overlaps[Py_MAX(a, b)] = (uint8_t)(1 + Py_MIN(a, b));
        }
}

void kp_begin_arguments(const KpCall *call, PyObject *const *given, KpReferences *arguments)
{
    arguments->count = call->kernel->leaves.count;
    for (uint32_t leaf = 0; leaf < arguments->count; leaf++)
        arguments->at[leaf] = Py_NewRef(given ? given[leaf] : PyTuple_GetItem(call->leaves, leaf));
}

bool kp_add_argument(KpReferences *arguments, void *object)
{
    if (object)
        arguments->at[arguments->count++] = object;
    return object;
}

KpArray *kp_new_scratch(KpState *state, PyObject *device, KpType element, int64_t rows,
                        int64_t columns, bool zeroed)
{
    int64_t bytes;
    if (__builtin_mul_overflow(rows, Py_MAX(columns, 1), &bytes) ||
        __builtin_mul_overflow(bytes, kp_element_bytes(element), &bytes))
        return (KpArray *)PyErr_NoMemory();
    KpView like = {.shape = {rows, Py_MAX(columns, 0)},
                   .type = kp_array_of(element, columns < 0 ? 1 : 2)};
    return kp_array_allocate(state, kp_compact_layout(&like), zeroed,
                             (KpPlacement){device, .is_scratch = true});
}

bool kp_read_counter(KpState *state, const KpArray *counter, int64_t *count)
{
    KpArray *copy = counter->view.device ? kp_array_download(state, &counter->view) : NULL;
    if (counter->view.device && !copy)
        return false;
    memcpy(count, (copy ? copy : counter)->view.data, sizeof *count);
    Py_XDECREF((PyObject *)copy);
    return true;
}

bool kp_run_helper(KpState *state, const char *name, PyObject *device, const KpExtents *extents,
                   const char *format, ...)
{
    va_list values;
    va_start(values, format);
    PyObject *tuple = Py_VaBuildValue(format, values), *arguments[KP_MAX_PARAMETERS];
    va_end(values);
    for (Py_ssize_t index = 0; tuple && index < PyTuple_Size(tuple); index++)
        arguments[index] = PyTuple_GetItem(tuple, index);
    PyObject *generic = tuple ? kp_import_name("kernpkg.lib._tape", name) : NULL;
    KpKernel *kernel = generic && kp_check_kernel(state, generic)
                           ? kp_instance_for(state, (KpKernel *)generic, arguments)
                           : NULL;
    bool done =
        kernel && kp_run_kernel(state, kernel, &(KpSite){.device = device}, extents, arguments);
    Py_XDECREF(generic);
    Py_XDECREF(tuple);
    return done;
}

bool kp_join_streams(KpState *state, PyObject *device, PyObject *stream)
{
    if (!kp_given(stream) || !kp_cuda_of(device))
        return true;
    KpStream *given = kp_read_stream(state, stream, "`stream`");
    KpCudaStream *current = given ? kp_take_stream(state, device, NULL) : NULL;
    KpError error = {0};
    bool done = current && (current == given->cuda ||
                            kp_check(state,
                                     kp_cuda_stream_wait_stream(current, given->cuda, &error) &&
                                         kp_cuda_stream_wait_stream(given->cuda, current, &error),
                                     &error));
    kp_cuda_stream_release(current);
    return done;
}

bool kp_run_in_order(KpState *state, KpKernel *kernel, const KpSite *site, const KpExtents *extents,
                     PyObject *const *arguments)
{
    return kp_join_streams(state, site->device, site->stream) &&
           kp_run_kernel(state, kernel, site, extents, arguments) &&
           kp_join_streams(state, site->device, site->stream);
}

bool kp_forget_fault(KpState *state)
{
    bool is_fault = PyErr_ExceptionMatches(state->exceptions[KP_EXCEPTION_BASE]) &&
                    !PyErr_ExceptionMatches(PyExc_MemoryError);
    if (is_fault)
        PyErr_Clear();
    return is_fault;
}
