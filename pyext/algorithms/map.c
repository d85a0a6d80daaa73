/* One call of map(): the common shape and device of its operands, and the launch. Everything is
 * checked before anything is written. */
#include "algorithms/map.h"

#include "algorithms/map_kernel.h"
#include "arrays/array_create.h"
#include "arrays/array_gradient.h"
#include "devices/device.h"
#include "errors.h"
#include "gradients/call.h"
#include "signature.h"

#include <string.h>

typedef struct Operands {
    uint32_t count;
    KpMapOperand at[KP_MAX_MAP_OPERANDS];
} Operands;

typedef struct Map {
    KpState *state;
    PyObject *function, *device;
    KpKernel *kernel; /* owned */
    KpExtents shape;  /* 0 beyond the rank */
    Operands *inputs, *outputs;
} Map;

static PyObject *shape_of(const KpMapOperand *operand)
{
    return kp_integers_tuple(operand->shape, kp_rank_of(operand->array));
}

static PyObject *tuple_of(const Operands *operands)
{
    PyObject *tuple = PyTuple_New(operands->count);
    for (uint32_t index = 0; tuple && index < operands->count; index++)
        PyTuple_SetItem(tuple, index, Py_NewRef(operands->at[index].object));
    return tuple;
}

static bool refuse_shapes(KpState *state, const KpMapOperand *first, const KpMapOperand *second)
{
    PyObject *a = shape_of(first), *b = a ? shape_of(second) : NULL;
    if (b)
        kp_raise(state, KP_EXCEPTION_VALUE,
                 "shapes %R and %R do not broadcast; counted from the last, each two axes must be "
                 "equally long, or one of them 1",
                 a, b);
    Py_XDECREF(a);
    Py_XDECREF(b);
    return false;
}

static bool broadcast(Map *map)
{
    const KpMapOperand *first = map->inputs->at, *end = first + map->inputs->count;
    KpExtents *shape = &map->shape;
    for (const KpMapOperand *input = first; input < end; input++)
        shape->rank = Py_MAX(shape->rank, kp_rank_of(input->array));
    if (!shape->rank)
        return kp_raise(map->state, KP_EXCEPTION_VALUE, "map() needs an array among its inputs");
    for (unsigned back = 1; back <= shape->rank; back++) {
        int64_t *common = &shape->along[shape->rank - back];
        const KpMapOperand *setter = NULL;
        *common = 1;
        for (const KpMapOperand *input = first; input < end; input++) {
            unsigned rank = kp_rank_of(input->array);
            int64_t length = back <= rank ? input->shape[rank - back] : 1;
            if (length == 1 || length == *common)
                continue;
            if (setter)
                return refuse_shapes(map->state, setter, input);
            setter = input;
            *common = length;
        }
    }
    return true;
}

/* The device that is named, or else that of the inputs, or else that of `out`. Other libraries'
 * data on the host has no say, and is copied there. */
static bool place(Map *map, KpMapWish wish)
{
    KpState *state = map->state;
    if (kp_given(wish.device) && !(map->device = kp_find_device(state, wish.device)))
        return false;
    for (uint32_t index = 0; index < map->inputs->count; index++) {
        const KpMapOperand *input = &map->inputs->at[index];
        if (!input->device || (input->is_foreign && input->device == state->cpu))
            continue;
        if (map->device && map->device != input->device)
            return kp_raise(
                state, KP_EXCEPTION_DEVICE,
                "input %u of map() is on %S, but the map runs on %S; move it with .to()", index,
                input->device, map->device);
        map->device = input->device;
    }
    if (!map->device)
        map->device = map->outputs->count ? map->outputs->at->device : state->cpu;
    for (uint32_t index = 0; index < map->inputs->count; index++) {
        KpMapOperand *input = &map->inputs->at[index];
        if (input->device && input->device != map->device &&
            !kp_copy_map_operand(state, input, map->device))
            return false;
    }
    return true;
}

/* For the inputs, and any outputs that are indirect. */
static bool find_kernel(Map *map)
{
    bool is_plain = true;
    for (uint32_t index = 0; index < map->outputs->count; index++)
        is_plain &= map->outputs->at[index].type == map->outputs->at[index].array;
    KpMapCall call = {map->function,    &map->shape,        map->inputs->at,
                      map->outputs->at, map->inputs->count, is_plain ? 0 : map->outputs->count};
    Py_CLEAR(map->kernel);
    return (map->kernel = kp_map_kernel(map->state, &call));
}

static uint32_t result_count(const Map *map)
{
    return kp_parameter_count(map->kernel) - map->inputs->count;
}

static KpType output_type(const Map *map, uint32_t index)
{
    return map->kernel->decorated.definition.parameters[map->inputs->count + index].type;
}

static PyObject *allocate_output(const Map *map, KpType type, bool has_gradient)
{
    KpView like = {.type = type};
    int64_t bytes = kp_element_bytes(type);
    memcpy(like.shape, map->shape.along, sizeof like.shape);
    for (unsigned axis = 0; axis < map->shape.rank; axis++)
        if (__builtin_mul_overflow(bytes, Py_MAX(like.shape[axis], 1), &bytes))
            return kp_raise(map->state, KP_EXCEPTION_MEMORY,
                            "the inputs of map() broadcast to more elements than memory can hold");
    KpArray *array = kp_array_allocate(map->state, kp_compact_layout(&like), false,
                                       (KpPlacement){.device = map->device});
    KpGradientWish wish = {.is_required = has_gradient && kp_has_floats(type)};
    return kp_grant_gradient_wish(map->state, array, wish);
}

static bool add_output(Map *map, PyObject *array)
{
    Operands *outputs = map->outputs;
    KpType element = kp_element_of(output_type(map, outputs->count));
    bool done = kp_read_map_output(map->state, array, element, &outputs->at[outputs->count]);
    outputs->count += done;
    return done;
}

static bool allocate_outputs(Map *map)
{
    int has_gradient = 0;
    for (uint32_t index = 0; !has_gradient && index < map->inputs->count; index++)
        has_gradient = kp_holds_gradient(map->state, map->inputs->at[index].object);
    bool done = has_gradient >= 0;
    for (uint32_t index = 0; done && index < result_count(map); index++) {
        PyObject *array = allocate_output(map, output_type(map, index), has_gradient);
        done = array && add_output(map, array);
        Py_XDECREF(array);
    }
    return done;
}

static bool check_output(const Map *map, uint32_t index)
{
    KpState *state = map->state;
    const KpMapOperand *output = &map->outputs->at[index];
    KpType type = output_type(map, index);
    if (kp_element_of(output->array) != kp_element_of(type))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "output %u has dtype %s, but the function gives %s", index,
                        kp_element_name(output->array), kp_element_name(type));
    if (output->array != type ||
        memcmp(output->shape, map->shape.along, sizeof output->shape) != 0) {
        PyObject *shape = kp_integers_tuple(map->shape.along, map->shape.rank);
        if (shape)
            kp_raise(state, KP_EXCEPTION_ARGUMENT,
                     "output %u is %R, but the inputs broadcast to shape %R", index, output->object,
                     shape);
        Py_XDECREF(shape);
        return false;
    }
    if (output->device != map->device)
        return kp_raise(state, KP_EXCEPTION_DEVICE, "output %u is on %S, but the map runs on %S",
                        index, output->device, map->device);
    if (kp_may_repeat_elements(output))
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "output %u has strides under which its elements may overlap", index);
    int clobbers = 0;
    for (uint32_t other = 0; !clobbers && other < index; other++)
        if ((clobbers = kp_clobbers(state, output, &map->outputs->at[other], true)) > 0)
            kp_raise(state, KP_EXCEPTION_VALUE, "outputs %u and %u share memory", other, index);
    return !clobbers;
}

/* As in NumPy, the result is as if every input had been read first. A thread reads before it
 * writes, so an update in place needs no copy. */
static bool separate(Map *map, uint32_t index, const KpMapOperand *output)
{
    KpMapOperand *input = &map->inputs->at[index];
    int clobbers = kp_is_element_for_element(input, output)
                       ? 0
                       : kp_clobbers(map->state, output, input, false);
    if (clobbers <= 0)
        return clobbers == 0;
    /* A copy would hold the same arrays. */
    if (!input->array || kp_holds_arrays(kp_element_of(input->array)))
        return kp_raise(map->state, KP_EXCEPTION_VALUE,
                        "`out` shares memory with an array in input %u, which holds arrays; write "
                        "elsewhere",
                        index);
    return kp_copy_map_operand(map->state, input, map->device);
}

/* `given` is a tuple. The kernel that has been found tells what is wanted of them. */
static bool accept_outputs(Map *map, PyObject *given, KpMapWish wish)
{
    uint32_t count = result_count(map);
    if (PyTuple_Size(given) != count)
        return kp_raise(map->state, KP_EXCEPTION_ARGUMENT,
                        "`out` needs an array for each of the function's results: %u, not %zd",
                        count, PyTuple_Size(given));
    bool done = true, has_indirect = false;
    for (uint32_t index = 0; done && index < count; index++)
        done = add_output(map, PyTuple_GetItem(given, index));
    done = done && place(map, wish);
    for (uint32_t index = 0; done && index < count; index++) {
        done = check_output(map, index);
        has_indirect |= map->outputs->at[index].type != map->outputs->at[index].array;
    }
    for (uint32_t input = 0; done && input < map->inputs->count; input++) {
        KpType before = map->inputs->at[input].type;
        for (uint32_t index = 0; done && !wish.returns_kernel && index < count; index++)
            done = separate(map, input, &map->outputs->at[index]);
        has_indirect |= map->inputs->at[input].type != before;
    }
    return done && (!has_indirect || find_kernel(map));
}

static bool launch(const Map *map, PyObject *block_dim)
{
    PyObject *dim = kp_integers_tuple(map->shape.along, map->shape.rank);
    PyObject *inputs = dim ? tuple_of(map->inputs) : NULL;
    PyObject *outputs = inputs ? tuple_of(map->outputs) : NULL;
    bool done =
        outputs && kp_launch(map->state, map->kernel, dim, inputs, outputs, map->device, block_dim);
    Py_XDECREF(outputs);
    Py_XDECREF(inputs);
    Py_XDECREF(dim);
    return done;
}

static void release(Operands *operands)
{
    while (operands->count)
        Py_DECREF(operands->at[--operands->count].object);
}

/* 1 if a derivative is taken into an output whose elements may repeat, or -1 on failure. */
static int needs_copies(const Map *map)
{
    int may_repeat = 0, is_traced = 0;
    for (uint32_t index = 0; !may_repeat && index < map->outputs->count; index++) {
        const KpMapOperand *output = &map->outputs->at[index];
        if (output->type == output->array || !map->state->watcher_count)
            continue;
        PyObject *answer = PyObject_CallMethod(output->object, "_may_repeat", NULL);
        may_repeat = answer ? answer == Py_True : -1;
        Py_XDECREF(answer);
    }
    for (uint32_t index = 0; may_repeat > 0 && !is_traced && index < map->inputs->count; index++)
        is_traced = kp_is_traced(map->state, map->inputs->at[index].object);
    return may_repeat > 0 ? is_traced : may_repeat;
}

/* copy() sees to it that the element whose value stays is the one that gets the derivative. */
static bool run_through_copies(Map *map, PyObject *block_dim)
{
    PyObject *outputs = tuple_of(map->outputs);
    release(map->outputs);
    bool done = outputs && find_kernel(map) && allocate_outputs(map) && launch(map, block_dim);
    for (uint32_t index = 0; done && index < map->outputs->count; index++)
        done = kp_succeeded(kp_call_python("kernpkg._core", "copy", "(OO)",
                                           PyTuple_GetItem(outputs, index),
                                           map->outputs->at[index].object));
    Py_XDECREF(outputs);
    return done;
}

static PyObject *run(Map *map, KpMapWish wish)
{
    PyObject *given = NULL, *results = NULL, *result = NULL;
    int copies;
    bool done;
    if (wish.out) {
        given = PyList_Check(wish.out) || PyTuple_Check(wish.out) ? PySequence_Tuple(wish.out)
                                                                  : PyTuple_Pack(1, wish.out);
        done = given && accept_outputs(map, given, wish);
    } else {
        done = wish.returns_kernel || (place(map, wish) && allocate_outputs(map));
    }
    if (done && wish.returns_kernel) {
        result = Py_NewRef((PyObject *)map->kernel);
    } else if (done && (copies = needs_copies(map)) >= 0 &&
               (copies ? run_through_copies(map, wish.block_dim) : launch(map, wish.block_dim)) &&
               (results = given ? Py_NewRef(given) : tuple_of(map->outputs))) {
        result = map->outputs->count == 1 ? Py_NewRef(PyTuple_GetItem(results, 0))
                                          : PySequence_List(results);
    }
    Py_XDECREF(results);
    Py_XDECREF(given);
    return result;
}

PyObject *kp_map(KpState *state, PyObject *function, PyObject *const *given, uint32_t count,
                 KpMapWish wish)
{
    Operands inputs, outputs; /* an initialiser would clear them all */
    inputs.count = outputs.count = 0;
    Map map = {state, function, .inputs = &inputs, .outputs = &outputs};
    while (inputs.count < count &&
           kp_read_map_input(state, given[inputs.count], inputs.count, &inputs.at[inputs.count]))
        inputs.count++;
    PyObject *result =
        inputs.count == count && broadcast(&map) && find_kernel(&map) ? run(&map, wish) : NULL;
    Py_XDECREF((PyObject *)map.kernel);
    release(&inputs);
    release(&outputs);
    return result;
}

static PyObject *map(PyObject *module, PyObject *const *given, Py_ssize_t count, PyObject *keywords)
{
    static const KpSignature signature = {
        "map", 0, {KP_NAME_out, KP_NAME_return_kernel, KP_NAME_block_dim, KP_NAME_device}};
    KpState *state = PyModule_GetState(module);
    PyObject *values[4];
    if (!kp_bind(state, &signature, given + count, 0, keywords, values))
        return NULL;
    if (!count || !PyCallable_Check(given[0]))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "map() takes a function first, not %s",
                        count ? kp_type_name_of(given[0]).text : "nothing");
    if (count - 1 > KP_MAX_MAP_OPERANDS)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "map() takes at most %d inputs, not %zd",
                        KP_MAX_MAP_OPERANDS, count - 1);
    KpMapWish wish = {kp_given(values[0]) ? values[0] : NULL, values[2], values[3], false};
    return kp_read_flag(values[1], &wish.returns_kernel)
               ? kp_map(state, given[0], given + 1, (uint32_t)count - 1, wish)
               : NULL;
}

static PyObject *is_traced(PyObject *module, PyObject *object)
{
    int found = kp_is_traced(PyModule_GetState(module), object);
    return found < 0 ? NULL : PyBool_FromLong(found);
}

static PyMethodDef functions[] = {
    {"_is_traced", is_traced, METH_O,
     "_is_traced(data, /)\n--\n\nWhether a derivative is being taken through an array."},
    KP_FUNCTION(
        map, "func, /, *inputs, out=None, return_kernel=False, block_dim=None, device=None",
        "Apply a built-in, a @func, a plain function or a lambda to each element of arrays.\n\n"
        "The arrays broadcast as NumPy's do, and a number, a vector or a struct goes to every\n"
        "call. The result is an array, or a list of them if the function returns several values.\n"
        "They are new unless `out` gives them, and `out` may overlap the inputs. A new one of\n"
        "floats requires a gradient if any input does, and an open Tape records the map.\n\n"
        "It runs on `device`, or else where the arrays are. With `return_kernel`, nothing runs,\n"
        "and the result is a Kernel that takes the inputs and then the outputs."),
    {0},
};

bool kp_init_map(PyObject *module, KpState *state)
{
    return (state->builtin_functions = PyObject_GetAttrString(module, "builtin_functions")) &&
           kp_init_map_kernels(module, state) && PyModule_AddFunctions(module, functions) == 0;
}
