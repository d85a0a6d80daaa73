/* A key is the function, or a plain one's code, with the operands' types and the way that they
 * broadcast. Under it is a list of entries, the newest first, which differ in what they have read.
 */
#include "algorithms/map_kernel.h"

#include "functions/host.h"
#include "kernels/build.h"
#include "kernels/freshness.h"
#include "kernels/kernel_module.h"
#include "values/types.h"
#include "values/values.h"

enum { MAX_KEYS = 1024, MAX_ENTRIES = 16 };
/* An entry is a tuple. Its callee keeps the address in the key from coming to mean another. */
enum { KERNEL, CALLEE, ANSWERS, ANSWER_COUNT, FINGERPRINT };

static bool is_plain(KpState *state, PyObject *function)
{
    return Py_IS_TYPE(function, state->python_function_type);
}

/* A bit for each axis along which the input has one element, and the result has not. */
static unsigned stretched_axes(const KpMapCall *call, const KpMapOperand *input)
{
    unsigned rank = kp_rank_of(input->array), axes = 0;
    for (unsigned axis = 0; axis < rank; axis++)
        if (input->shape[axis] != call->shape->along[call->shape->rank - rank + axis])
            axes |= 1U << axis;
    return axes;
}

static PyObject *make_key(KpState *state, const KpMapCall *call)
{
    PyObject *identity = is_plain(state, call->function)
                             ? PyObject_GetAttr(call->function, state->names[KP_NAME___code__])
                             : Py_NewRef(call->function);
    if (!identity)
        return NULL;
    Py_DECREF(identity);
    uint64_t words[2 + 2 * KP_MAX_MAP_OPERANDS], *word = words;
    *word++ = (uintptr_t)identity;
    *word++ = call->input_count;
    for (const KpMapOperand *input = call->inputs; input < call->inputs + call->input_count;
         input++)
        *word++ =
            (uint64_t)input->type << 32 | stretched_axes(call, input) << 1 | input->is_literal;
    for (uint32_t index = 0; index < call->output_count; index++)
        *word++ = call->outputs[index].type;
    return PyBytes_FromStringAndSize((char *)words, (char *)word - (char *)words);
}

static const KpDecorated *adopted_of(KpState *state, PyObject *function, PyObject *callee)
{
    return is_plain(state, function) ? (KpDecorated *)callee : NULL;
}

static PyObject *make_entry(KpState *state, PyObject *function, KpKernel *kernel, PyObject *callee)
{
    return Py_BuildValue("(OOOnN)", kernel, callee, kernel->answers, PyDict_Size(kernel->answers),
                         kp_fingerprint(kernel, adopted_of(state, function, callee)));
}

/* As kp_is_fresh. The caller holds the entry, which is at `index` in the list unless it has moved.
 */
static int check_entry(KpState *state, PyObject *function, PyObject *entries, Py_ssize_t index,
                       PyObject *entry)
{
    KpKernel *kernel = (KpKernel *)PyTuple_GetItem(entry, KERNEL);
    PyObject *callee = PyTuple_GetItem(entry, CALLEE);
    if (!kp_refresh_kernel(state, kernel))
        return -1;
    /* Lowered again, as after a change of options, it could read more of the old closure. */
    if (!kernel->program || kernel->answers != PyTuple_GetItem(entry, ANSWERS))
        return 0;
    /* A derivative may have read more since. */
    bool has_grown =
        PyDict_Size(kernel->answers) != PyLong_AsSsize_t(PyTuple_GetItem(entry, ANSWER_COUNT));
    PyObject *current = has_grown ? make_entry(state, function, kernel, callee) : Py_NewRef(entry);
    if (!current)
        return -1;
    if (has_grown && index < PyList_Size(entries) && PyList_GetItem(entries, index) == entry)
        PyList_SetItem(entries, index, Py_NewRef(current));
    int is_fresh = kp_is_fresh(kernel, adopted_of(state, function, callee), function,
                               PyTuple_GetItem(current, FINGERPRINT));
    Py_DECREF(current);
    return is_fresh;
}

/* NULL, with nothing raised, if none is fresh. */
static KpKernel *find_fresh(KpState *state, PyObject *function, PyObject *entries)
{
    PyObject *kernel = NULL;
    int is_fresh = 0;
    for (Py_ssize_t index = 0; !is_fresh && index < PyList_Size(entries); index++) {
        PyObject *entry = Py_NewRef(PyList_GetItem(entries, index));
        if ((is_fresh = check_entry(state, function, entries, index, entry)) > 0)
            kernel = Py_NewRef(PyTuple_GetItem(entry, KERNEL));
        Py_DECREF(entry);
    }
    return (KpKernel *)kernel;
}

/* As _map.Operand. */
static PyObject *describe(KpState *state, const KpMapCall *call, const KpMapOperand *operand)
{
    if (operand->array)
        return Py_BuildValue("(NNI)", kp_type_to_python(state, kp_element_of(operand->array)),
                             kp_type_to_python(state, operand->type),
                             stretched_axes(call, operand));
    PyObject *argument = !operand->is_literal         ? kp_type_to_python(state, operand->type)
                         : kp_is_float(operand->type) ? PyNumber_Float(operand->object)
                                                      : PyNumber_Long(operand->object);
    return Py_BuildValue("(NOI)", argument, Py_None, 0);
}

static PyObject *describe_all(KpState *state, const KpMapCall *call, const KpMapOperand *operands,
                              uint32_t count)
{
    PyObject *all = PyTuple_New(count);
    for (uint32_t index = 0; all && index < count; index++) {
        PyObject *one = describe(state, call, &operands[index]);
        if (!one || PyTuple_SetItem(all, index, one) < 0)
            Py_CLEAR(all);
    }
    return all;
}

/* Fixes what the kernel reads, while the function's variables still are as its caller left them. */
static bool lower_now(KpState *state, KpKernel *kernel)
{
    if (!kp_refresh_kernel(state, kernel))
        return false;
    KpOptions options = kernel->settings.code;
    KpProgram *program = kp_lower(kernel, &options);
    bool done = program;
    if (!kernel->program && kp_options_equal(&options, &kernel->settings.code))
        kernel->program = program;
    else
        kp_program_free(program);
    return done;
}

static PyObject *assemble(KpState *state, const KpMapCall *call)
{
    PyObject *function = call->function, *kernel, *callee, *entry = NULL;
    PyObject *inputs = describe_all(state, call, call->inputs, call->input_count);
    PyObject *outputs =
        inputs ? describe_all(state, call, call->outputs, call->output_count) : NULL;
    PyObject *pair = kp_call_python("kernpkg._map", "assemble", "(ONNI)", function, inputs, outputs,
                                    KP_MAX_MAP_OPERANDS);
    if (pair && PyArg_ParseTuple(pair, "O!O", state->kernel_type, &kernel, &callee)) {
        /* They follow their module's options, but are not loaded, hashed or saved with it. */
        kp_module_remove((KpDecorated *)kernel);
        if (is_plain(state, function))
            kp_module_remove((KpDecorated *)callee);
        if (lower_now(state, (KpKernel *)kernel))
            entry = make_entry(state, function, (KpKernel *)kernel, callee);
    }
    Py_XDECREF(pair);
    return entry;
}

static bool keep(KpState *state, PyObject *key, PyObject *entries, PyObject *entry)
{
    PyObject *kept = entries ? PyList_GetSlice(entries, 0, MAX_ENTRIES - 1) : PyList_New(0);
    bool done = kept && PyList_Insert(kept, 0, entry) == 0 &&
                PyDict_SetItem(state->map_kernels, key, kept) == 0;
    Py_XDECREF(kept);
    PyObject *oldest;
    if (done && PyDict_Size(state->map_kernels) > MAX_KEYS &&
        PyDict_Next(state->map_kernels, &(Py_ssize_t){0}, &oldest, NULL)) {
        Py_INCREF(oldest);
        done = PyDict_DelItem(state->map_kernels, oldest) == 0;
        Py_DECREF(oldest);
    }
    return done;
}

KpKernel *kp_map_kernel(KpState *state, const KpMapCall *call)
{
    PyObject *key = make_key(state, call), *entry = NULL;
    PyObject *entries = key ? Py_XNewRef(PyDict_GetItem(state->map_kernels, key)) : NULL;
    KpKernel *kernel = entries ? find_fresh(state, call->function, entries) : NULL;
    if (!kernel && !PyErr_Occurred() && (entry = assemble(state, call)) &&
        keep(state, key, entries, entry))
        kernel = (KpKernel *)Py_NewRef(PyTuple_GetItem(entry, KERNEL));
    Py_XDECREF(entry);
    Py_XDECREF(entries);
    Py_XDECREF(key);
    return kernel;
}

static PyObject *list_types(KpState *state, const KpType *types, uint32_t count)
{
    PyObject *tuple = PyTuple_New(count);
    for (uint32_t index = 0; tuple && index < count; index++) {
        PyObject *type = kp_type_to_python(state, types[index]);
        if (!type || PyTuple_SetItem(tuple, index, type) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *infer(PyObject *core, PyObject *given)
{
    KpState *state = PyModule_GetState(core);
    PyObject *callee, *arguments, *module, *answer = NULL;
    if (!PyArg_ParseTuple(given, "OO!O!", &callee, &PyTuple_Type, &arguments, state->module_type,
                          &module))
        return NULL;
    KpValue values[1 + KP_MAX_MAP_OPERANDS], result;
    KpType types[KP_MAX_MAP_OPERANDS];
    uint32_t count = (uint32_t)Py_MIN(PyTuple_Size(arguments), KP_MAX_MAP_OPERANDS);
    KpArena arena = {0};
    KpSettings settings = {0};
    bool done = kp_read_settings(state, ((KpModule *)module)->overrides, NULL, &settings) &&
                kp_convert_object(state, &arena, callee, values);
    for (uint32_t index = 0; done && index < count; index++)
        done =
            kp_convert_object(state, &arena, PyTuple_GetItem(arguments, index), &values[1 + index]);
    KpRequest request = {KP_REQUEST_CALL, .values = values, .count = 1 + count,
                         .options = &settings.code};
    if (done && kp_infer_types(state, request, &arena, types, &result))
        answer = Py_BuildValue("(NN)", list_types(state, types, count),
                               kp_convert_value(state, &result));
    kp_clear_settings(&settings);
    kp_arena_free(&arena);
    return answer;
}

static PyMethodDef functions[] = {
    {"_infer", infer, METH_VARARGS,
     "_infer(callee, arguments, module, /)\n--\n\n"
     "From the types of a call's arguments, or Python numbers, all their types and its result's."},
    {0},
};

bool kp_init_map_kernels(PyObject *module, KpState *state)
{
    return (state->map_kernels = PyDict_New()) && PyModule_AddFunctions(module, functions) == 0;
}
