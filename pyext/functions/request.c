#include "functions/request.h"

#include "arrays/array_create.h"
#include "errors.h"
#include "gradients/watch.h"
#include "numpy_api.h"
#include "unlocked.h"
#include "values/element.h"
#include "values/scalar.h"
#include "values/struct.h"
#include "values/tensor.h"
#include "values/values.h"

#include <string.h>

typedef struct Call {
    KpState *state;
    KpArena arena;
    KpRequest request;
    PyObject *arrays; /* a list of those whose addresses the request has; NULL while it has none */
} Call;

static bool write_output(void *Py_UNUSED(context), const char *text, size_t length)
{
    return kp_print_text(PyUnicode_DecodeUTF8(text, (Py_ssize_t)length, "replace"));
}

static bool is_interrupted(void *Py_UNUSED(context))
{
    return PyErr_CheckSignals() < 0;
}

static bool is_number(const KpValue *value)
{
    return value->kind == KP_VALUE_LITERAL ||
           (value->kind == KP_VALUE_CONSTANT && kp_is_scalar(value->type));
}

/* Whether all arguments are numbers, and one of them was given this type. */
static bool is_arithmetic_in(const KpRequest *request, KpType type)
{
    bool has_type = false;
    for (uint32_t k = request->kind == KP_REQUEST_CALL; k < request->count; k++) {
        if (!is_number(&request->values[k]))
            return false;
        has_type |= request->values[k].kind == KP_VALUE_CONSTANT && request->values[k].type == type;
    }
    return has_type;
}

/* A view of an argument; or a copy, since a local array ends with the call. */
static PyObject *array_to_python(Call *call, const KpValue *value)
{
    KpStoredArray stored;
    memcpy(&stored, value->bytes, sizeof stored);
    PyObject *found = kp_element_to_python(call->state, value->type, &stored, call->arrays);
    if (found != Py_None || !stored.data)
        return found;
    Py_DECREF(found);
    KpView view = {.type = value->type, .data = (char *)(uintptr_t)stored.data}; // NOLINT(*-to-ptr)
    memcpy(view.shape, stored.shape, sizeof view.shape);
    memcpy(view.strides, stored.strides, sizeof view.strides);
    return (PyObject *)kp_array_clone(call->state, &view,
                                      (KpPlacement){.device = call->state->cpu});
}

static PyObject *to_python(Call *call, const KpValue *value)
{
    if (value->kind == KP_VALUE_TUPLE) {
        PyObject *tuple = PyTuple_New(value->count);
        for (uint32_t k = 0; tuple && k < value->count; k++) {
            PyObject *item = to_python(call, &value->items[k]);
            if (!item || PyTuple_SetItem(tuple, k, item) < 0)
                Py_CLEAR(tuple);
        }
        return tuple;
    }
    if (value->kind == KP_VALUE_CONSTANT && kp_rank_of(value->type))
        return array_to_python(call, value);
    if (value->kind == KP_VALUE_CONSTANT && !kp_is_scalar(value->type))
        return kp_element_to_python(call->state, value->type, value->bytes, call->arrays);
    if (!is_number(value))
        return kp_convert_value(call->state, value);
    bool is_plain = call->state->returns_plain_scalars && call->request.kind == KP_REQUEST_CALL;
    return value->kind == KP_VALUE_LITERAL ||
                   (!is_plain && is_arithmetic_in(&call->request, value->type))
               ? kp_value_to_python(call->state, value)
               : kp_component_to_python(call->state, value->type, value->scalar);
}

static bool write_back(Call *call)
{
    const KpRequest *request = &call->request;
    for (uint32_t k = 0; request->written && k < request->count; k++) {
        const KpValue *given = &request->values[k], *written = &request->written[k];
        if (written->kind != KP_VALUE_CONSTANT || given->kind != KP_VALUE_CONSTANT ||
            written->type != given->type)
            continue;
        if (kp_is_tensor(given->type))
            memcpy(kp_component_at(given->handle, 0), written->bytes, kp_bytes_of(given->type));
        else if (kp_is_compound(given->type) &&
                 !kp_struct_load(given->handle, written->bytes, call->arrays))
            return false;
    }
    return true;
}

/* A built-in that has refused a list, a string or the like was given a wrong argument, whereas
 * among kernpkg's own values it has found no overload. */
static bool has_foreign_argument(const KpRequest *request, const KpError *error)
{
    const KpValue *values = request->values;
    if (values[0].kind != KP_VALUE_BUILTIN ||
        (error->kind != KP_ERROR_COMPILE && error->kind != KP_ERROR_COMPILE_TYPE))
        return false;
    for (const KpValue *value = values + 1; value < values + request->count; value++)
        if (!is_number(value) && value->kind != KP_VALUE_CONSTANT && value->kind != KP_VALUE_TYPE)
            return true;
    return false;
}

/* Lowering takes any ndarray that it meets for a global one. */
static bool has_passed_ndarray(const KpRequest *request, const KpError *error)
{
    if (request->values[0].kind != KP_VALUE_FUNCTION || error->kind != KP_ERROR_COMPILE_TYPE)
        return false;
    for (const KpValue *value = request->values; value < request->values + request->count; value++)
        if (value->kind == KP_VALUE_OBJECT && value->handle && PyArray_Check(value->handle))
            return true;
    return false;
}

static PyObject *fulfil(Call *call)
{
    KpValue value;
    KpError error = {0};
    PyObject *result = NULL;
    if (kp_fulfil(&call->request, &call->arena, &value, &error))
        result = write_back(call) ? to_python(call, &value) : NULL;
    else if (has_foreign_argument(&call->request, &error))
        kp_raise(call->state, KP_EXCEPTION_ARGUMENT,
                 "%s\nOnly numbers and kernpkg's own types take part in a call from Python.",
                 error.message);
    else if (has_passed_ndarray(&call->request, &error))
        kp_raise(call->state, KP_EXCEPTION_ARGUMENT,
                 "a call from Python cannot take a NumPy array; wrap it with "
                 "kernpkg.array(data, copy=False), or make a vector or matrix of it");
    else
        kp_raise_error(call->state, &error);
    kp_error_clear(&error);
    return result;
}

static bool read_argument(Call *call, PyObject *object, KpValue *value)
{
    KpState *state = call->state;
    int status = kp_value_from_python(state, object, value);
    if (status != 0)
        return status > 0;
    KpType type = kp_is_array(state, object) ? ((KpArray *)object)->view.type
                                             : kp_type_of_instance(state, object);
    if (!kp_holds_arrays(type))
        return kp_convert_object(state, &call->arena, object, value);
    return (call->arrays || (call->arrays = PyList_New(0))) &&
           kp_convert_element(state, &call->arena, object, type, call->arrays, value);
}

static bool check_arrays(const Call *call)
{
    for (Py_ssize_t k = 0; call->arrays && k < PyList_Size(call->arrays); k++) {
        const KpArray *array = (KpArray *)PyList_GetItem(call->arrays, k);
        if (array->view.device)
            return kp_raise(call->state, KP_EXCEPTION_DEVICE,
                            "a call from Python runs on the CPU, but got an array on %S",
                            array->device);
        if (!array->view.writable)
            return kp_raise(call->state, KP_EXCEPTION_ARGUMENT,
                            "a call from Python cannot take a read-only array; pass a copy");
    }
    return true;
}

static bool read_call(Call *call, const KpValue *callee, PyObject *arguments, PyObject *keywords)
{
    Py_ssize_t positional = PyTuple_Size(arguments);
    size_t count = (size_t)(1 + positional + (keywords ? PyDict_Size(keywords) : 0));
    KpValue *values = kp_arena_try_alloc(&call->arena, 2 * count * sizeof(*values));
    const char **names = (const char **)kp_arena_try_alloc(&call->arena, count * sizeof(*names));
    if (!values || !names)
        return PyErr_NoMemory();
    call->request.values = values;
    call->request.written = values + count;
    call->request.keywords = names;

    values[0] = *callee;
    uint32_t at = 1;
    for (Py_ssize_t k = 0; k < positional; k++)
        if (!read_argument(call, PyTuple_GetItem(arguments, k), &values[at++]))
            return false;
    PyObject *name, *argument;
    for (Py_ssize_t k = 0; at < count && PyDict_Next(keywords, &k, &name, &argument); at++)
        if (!(names[at] = PyUnicode_AsUTF8AndSize(name, NULL)) ||
            !read_argument(call, argument, &values[at]))
            return false;
    call->request.count = at;
    return check_arrays(call) && (!call->arrays || kp_expose_briefly(call->state, call->arrays));
}

PyObject *kp_request_call(KpState *state, const KpValue *callee, PyObject *arguments,
                          PyObject *keywords, KpHost *host, const KpOptions *options, KpMemo *memo)
{
    Call call = {state,
                 .request = {KP_REQUEST_CALL, .host = host, .options = options,
                             .write = write_output, .interrupted = is_interrupted, .memo = memo}};
    PyObject *result = read_call(&call, callee, arguments, keywords) ? fulfil(&call) : NULL;
    Py_XDECREF(call.arrays);
    kp_arena_free(&call.arena);
    return result;
}

/* As kp_value_from_python, for a tensor too. */
static int read_operand(KpState *state, PyObject *object, KpValue *value)
{
    if (!kp_is_tensor_instance(state, object))
        return kp_value_from_python(state, object, value);
    const KpTensor *tensor = (KpTensor *)object;
    *value = (KpValue){KP_VALUE_CONSTANT, tensor->type, .bytes = tensor->bytes};
    return 1;
}

/* On the host, `v + 1.0`, `v - 1.0` and `v % 2.0` apply the number to each component. */
static bool spread_number(Call *call, PyObject *const objects[2], KpValue operands[2])
{
    KpOperator operation = call->request.operation;
    int side = is_number(&operands[1]);
    KpType type = operands[!side].type;
    if ((operation != KP_OPERATOR_ADD && operation != KP_OPERATOR_SUB &&
         operation != KP_OPERATOR_MOD) ||
        !is_number(&operands[side]) || !kp_is_tensor(type) || kp_kind_of(type) == KP_KIND_MAT)
        return true;
    void *bytes = kp_arena_try_alloc(&call->arena, kp_bytes_of(type));
    if (!bytes)
        return PyErr_NoMemory();
    operands[side] = (KpValue){KP_VALUE_CONSTANT, type, .bytes = bytes};
    return kp_fill_components(call->state, objects[side], type, KP_FIT_CAST, "the operand", bytes);
}

PyObject *kp_request_operator(KpState *state, KpOperator operation, PyObject *left, PyObject *right)
{
    KpValue operands[2];
    int status = read_operand(state, left, &operands[0]);
    if (status > 0 && right)
        status = read_operand(state, right, &operands[1]);
    if (status <= 0)
        return status == 0 ? Py_NewRef(Py_NotImplemented) : NULL;

    Call call = {state,
                 .request = {KP_REQUEST_OPERATOR, operation, operands, .count = right ? 2 : 1,
                             .interrupted = is_interrupted, .memo = &state->memo}};
    bool is_ready = !right || spread_number(&call, (PyObject *[]){left, right}, operands);
    PyObject *result = is_ready ? fulfil(&call) : NULL;
    kp_arena_free(&call.arena);
    return result;
}
