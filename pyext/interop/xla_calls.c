/* Compiles a launch whose arrays do not exist yet, from what kernpkg._jax.launch says of them. */
#include "interop/xla.h"

#include "devices/device.h"
#include "errors.h"
#include "kernels/variant.h"
#include "launches/launch.h"
#include "launches/races.h"
#include "launches/sums.h"
#include "unlocked.h"

#include "ir/exact_sum.h"
#include "runtime/arguments.h"
#include "runtime/sums.h"
#include "runtime/xla/call.h"

#include <string.h>

enum { SLOT_ADDRESS_BITS = 48 };

typedef struct Maker {
    KpState *state;
    KpKernel *kernel;
    KpBuild *build;
    KpXlaCall *call;
    PyObject *scratch; /* a list: the bytes, for each launch, of the results that we add */
    size_t allocation_count;
    void *allocations[4 * KP_MAX_PARAMETERS]; /* to free, if the call is never published */
} Maker;

static void *allocate(Maker *maker, size_t count, size_t size_bytes)
{
    void *memory = PyMem_Calloc(count + 1, size_bytes);
    return memory ? maker->allocations[maker->allocation_count++] = memory : PyErr_NoMemory();
}

static bool read_integers(PyObject *tuple, int64_t *values, Py_ssize_t most)
{
    for (Py_ssize_t index = 0; index < Py_MIN(PyTuple_Size(tuple), most); index++)
        values[index] = PyLong_AsLongLong(PyTuple_GetItem(tuple, index));
    return !PyErr_Occurred();
}

static bool read_slots(Maker *maker, PyObject *slots)
{
    KpXlaCall *call = maker->call;
    call->slot_count = (uint32_t)PyTuple_Size(slots);
    bool done = (call->slots = allocate(maker, call->slot_count + maker->build->plan.sum_count,
                                        sizeof(KpXlaSlot)));
    for (uint32_t index = 0; done && index < call->slot_count; index++) {
        KpXlaSlot *slot = &call->slots[index];
        long long size_bytes = 0;
        PyObject *steps;
        int is_cleared = 0;
        done = PyArg_ParseTuple(PyTuple_GetItem(slots, index), "LO!p", &size_bytes, &PyTuple_Type,
                                &steps, &is_cleared) &&
               read_integers(steps, slot->steps, KP_MAX_BATCH_AXES);
        slot->size_bytes = size_bytes;
        slot->is_cleared = is_cleared;
    }
    return done;
}

/* The step has room for its block and bindings, and no arguments yet. */
static KpXlaStep *add_step(Maker *maker, const KpBuild *build, const KpType *types,
                           const char *const *names)
{
    KpXlaStep *step = &maker->call->steps[maker->call->step_count++];
    step->launch = (KpLaunch){build->program, &build->plan, types, .names = names};
    step->block_bytes = kp_block_bytes(&step->launch);
    bool done =
        (step->launch.arguments = allocate(maker, step->block_bytes, 1)) &&
        (step->bindings = allocate(maker, build->plan.parameter_count, sizeof(KpXlaBinding)));
    return done ? step : NULL;
}

/* Until the handler runs, each slot has an address that is far from any other's. */
static void bind(KpXlaStep *step, size_t offset, uint32_t slot)
{
    uint64_t address = (uint64_t)(slot + 1) << SLOT_ADDRESS_BITS;
    memcpy((char *)step->launch.arguments + offset, &address, sizeof address);
    step->bindings[step->binding_count++] = (KpXlaBinding){(uint32_t)offset, slot};
}

/* Returns the array's bytes. With a negative slot it has a shape and no memory, but is not null. */
static int64_t put_array(KpXlaStep *step, size_t offset, KpType type, int slot,
                         const int64_t *shape)
{
    KpArrayArgument *array = (KpArrayArgument *)((char *)step->launch.arguments + offset);
    int64_t stride = kp_element_bytes(type);
    for (unsigned axis = kp_rank_of(type); axis-- > 0; stride *= shape[axis]) {
        array->shape[axis] = shape[axis];
        array->strides[axis] = stride;
    }
    if (slot >= 0)
        bind(step, offset, (uint32_t)slot);
    else
        array->data = (char *)array;
    return stride;
}

/* An argument is a value's bytes, or an array's slot and shape. */
static bool put_argument(Maker *maker, KpXlaStep *step, uint32_t leaf, size_t offset,
                         PyObject *argument)
{
    KpType type = step->launch.types[leaf];
    const KpParameterUse *use = &maker->build->plan.uses[leaf];
    PyObject *tuple;
    int slot;
    int64_t shape[KP_MAX_RANK] = {0};
    if (!kp_rank_of(type) && PyBytes_Size(argument) == kp_bytes_of(type)) {
        memcpy((char *)step->launch.arguments + offset, PyBytes_AsString(argument),
               kp_bytes_of(type));
        return true;
    }
    if (kp_rank_of(type) && PyArg_ParseTuple(argument, "iO!", &slot, &PyTuple_Type, &tuple) &&
        read_integers(tuple, shape, KP_MAX_RANK) && slot < (int)maker->call->slot_count &&
        (slot >= 0 || !(use->read || use->written))) {
        put_array(step, offset, type, slot, shape);
        return true;
    }
    PyErr_Clear();
    return kp_raise(maker->state, KP_EXCEPTION_RUNTIME, "%s cannot be given %R within JAX",
                    maker->kernel->leaves.labels[leaf], argument);
}

static bool compile_step(Maker *maker, KpXlaStep *step, KpBuild *build, const KpExtents *extents)
{
    KpError error = {0};
    bool prepared = (build->machine.cpu ? kp_launch_prepare : kp_cuda_launch_prepare)(
        &step->launch, extents->along, extents->rank, &error);
    if (!kp_check(maker->state,
                  prepared && (!build->plan.has_sums || kp_check_sums(&step->launch, &error)),
                  &error))
        return false;
    if (!step->launch.thread_count)
        return true;
    const KpVariantCode *code =
        kp_ready_variant(maker->state, maker->kernel, build, step->launch.variant);
    if (code) {
        step->code = code->code;
        step->function = code->function;
    }
    return code;
}

/* A further result, with a part for each launch, which starts as zeros. */
static bool add_scratch(Maker *maker, int64_t part_bytes)
{
    KpXlaCall *call = maker->call;
    KpXlaSlot *slot = &call->slots[call->slot_count++];
    *slot = (KpXlaSlot){.size_bytes = part_bytes, .is_cleared = true};
    for (unsigned axis = call->batch_rank; axis-- > 0; slot->size_bytes *= call->batch[axis])
        slot->steps[axis] = slot->size_bytes;
    PyObject *size = PyLong_FromLongLong(part_bytes);
    bool done = size && PyList_Append(maker->scratch, size) == 0;
    Py_XDECREF(size);
    return done;
}

/* Gives the kernel an accumulator (see ir/exact_sum.h), and adds the step that rounds it. */
static bool add_sum(Maker *maker, KpXlaStep *main, const KpSumCursor *at)
{
    static const char *const names[] = {"sums", "accumulator"};
    size_t offset = kp_argument_offset(main->launch.types, at->parameter);
    const KpArrayArgument *array = kp_array_at(main->launch.arguments, offset);
    int slot = (int)((uintptr_t)array->data >> SLOT_ADDRESS_BITS) - 1;
    int limbs = (int)maker->call->slot_count;
    int64_t count = array->shape[0] * array->strides[0] / kp_element_bytes(at->scalar);
    int64_t shape[KP_MAX_RANK] = {kp_limb_count(at->scalar), count};
    if (count > INT32_MAX)
        return kp_raise(maker->state, KP_EXCEPTION_VALUE,
                        "with `deterministic`, %s is too large to sum into",
                        maker->kernel->leaves.labels[at->parameter]);
    offset = kp_argument_offset(main->launch.types, at->accumulator);
    bind(main, offset + sizeof(KpArrayArgument), (uint32_t)slot);

    KpBuild *build;
    KpType *types;
    KpXlaStep *step;
    if (!add_scratch(maker, put_array(main, offset, KP_ACCUMULATOR, limbs, shape)) ||
        !(build = kp_rounding_build(maker->state, maker->build, at->scalar)) ||
        !(types = allocate(maker, 2, sizeof(KpType))))
        return false;
    types[0] = kp_array_of(at->scalar, 1);
    types[1] = KP_ACCUMULATOR;
    if (!(step = add_step(maker, build, types, names)))
        return false;
    step->geometry = kp_rounding_geometry;
    put_array(step, kp_argument_offset(step->launch.types, 0), types[0], slot,
              (int64_t[KP_MAX_RANK]){count});
    put_array(step, kp_argument_offset(step->launch.types, 1), types[1], limbs, shape);
    return compile_step(maker, step, build, &(KpExtents){{count}, 1});
}

static bool add_steps(Maker *maker, const KpExtents *extents, PyObject *arguments,
                      int64_t block_threads)
{
    KpKernel *kernel = maker->kernel;
    const KpPlan *plan = &maker->build->plan;
    /* XLA runs it at a time of its own, when the structure may have other arrays, or none. */
    if (plan->directory_count)
        return kp_raise(maker->state, KP_EXCEPTION_UNSUPPORTED,
                        "kernel `%U` queries a mesh, a tree or a grid, which jax_kernel cannot "
                        "keep hold of; launch it from a function given to jax_callable",
                        kernel->decorated.name);
    const KpParameterList *parameters = kp_list_parameters(kernel, maker->build);
    if (!parameters ||
        !(maker->call->steps = allocate(maker, 1 + plan->sum_count, sizeof(KpXlaStep))))
        return false;
    KpXlaStep *step = add_step(maker, maker->build, parameters->types, parameters->names);
    bool done = step;
    for (uint32_t leaf = 0; done && leaf < kernel->leaves.count; leaf++) {
        PyObject *argument = PyTuple_GetItem(arguments, leaf);
        done = argument && put_argument(maker, step, leaf,
                                        kp_argument_offset(step->launch.types, leaf), argument);
    }
    for (KpSumCursor at = {0}; done && kp_next_sum(plan, &at);)
        done = add_sum(maker, step, &at);
    return done &&
           (maker->build->machine.cpu ||
            kp_choose_geometry(maker->state, kernel, maker->build,
                               &(KpSite){.block_threads = block_threads}, &step->geometry)) &&
           compile_step(maker, step, maker->build, extents) &&
           kp_check_races(maker->state, kernel, maker->build, &step->launch, extents);
}

static PyObject *publish(PyObject *module, PyObject *given)
{
    KpState *state = PyModule_GetState(module);
    Maker maker = {.state = state};
    unsigned long long key;
    long long block_threads, spare_chunks;
    int cursor_slot;
    PyObject *name, *device, *dim, *arguments, *batch, *slots;
    KpExtents extents;
    if (!PyArg_ParseTuple(given, "KO!OOLO!O!O!iL", &key, state->kernel_type, &maker.kernel, &name,
                          &dim, &block_threads, &PyTuple_Type, &arguments, &PyTuple_Type, &batch,
                          &PyTuple_Type, &slots, &cursor_slot, &spare_chunks) ||
        !kp_read_extents(state, maker.kernel, dim, &extents) ||
        !(device = kp_find_device(state, name)))
        return NULL;
    KpKernel *kernel = maker.kernel;
    if (PyTuple_Size(batch) > KP_MAX_BATCH_AXES)
        return kp_raise(state, KP_EXCEPTION_VALUE, "kernel `%U` is inside over %d levels of vmap",
                        kernel->decorated.name, KP_MAX_BATCH_AXES);
    bool done = (maker.build = kp_current_build(state, kernel, kp_cuda_of(device))) &&
                (maker.scratch = PyList_New(0)) &&
                (maker.call = allocate(&maker, 1, sizeof(KpXlaCall)));
    if (done)
        *maker.call = (KpXlaCall){key,
                                  kp_cuda_of(device),
                                  PyUnicode_AsUTF8AndSize(kernel->decorated.name, NULL),
                                  kernel->settings.max_threads,
                                  kernel->settings.verify_cuda,
                                  (unsigned)PyTuple_Size(batch),
                                  .cursor_slot = cursor_slot,
                                  .spare_chunks = spare_chunks};
    if (done && read_integers(batch, maker.call->batch, KP_MAX_BATCH_AXES) &&
        read_slots(&maker, slots) && add_steps(&maker, &extents, arguments, block_threads) &&
        (kp_xla_publish(maker.call) || PyErr_NoMemory())) {
        Py_INCREF((PyObject *)kernel); /* this, the build and the memory now belong to the call */
        return maker.scratch;
    }
    while (maker.allocation_count)
        PyMem_Free(maker.allocations[--maker.allocation_count]);
    kp_build_release(maker.build);
    Py_XDECREF(maker.scratch);
    return NULL;
}

static PyObject *handler(PyObject *Py_UNUSED(module), PyObject *is_cuda)
{
    return PyLong_FromUnsignedLongLong(
        (uintptr_t)(is_cuda == Py_True ? kp_xla_handle_on_cuda : kp_xla_handle_on_cpu));
}

static PyObject *forget_streams(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    kp_xla_forget_streams();
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"_xla_publish", publish, METH_VARARGS,
     "Compile a call for one device. Gives the sizes of the scratch results that it adds."},
    {"_xla_handler", handler, METH_O, "The address of the kernels' handler, for CUDA or the CPU."},
    {"_xla_forget_streams", forget_streams, METH_NOARGS, "Let go of XLA's CUDA streams."},
    {0},
};

bool kp_init_xla_calls(PyObject *module, KpState *Py_UNUSED(state))
{
    return PyModule_AddFunctions(module, functions) == 0;
}
