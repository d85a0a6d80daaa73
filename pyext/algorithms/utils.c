#include "algorithms/utils.h"

#include "algorithms/job.h"
#include "arrays/array_create.h"
#include "errors.h"
#include "gradients/call.h"
#include "gradients/ranges.h"
#include "gradients/watch.h"
#include "graphs/capture.h"
#include "signature.h"
#include "unlocked.h"

/* Has the same operations as kernels, whose derivatives come for free. */
static const char differentiable[] = "kernpkg.lib._utils";

static KpType element_of(const KpOperand *operand)
{
    return kp_element_of(operand->array->view.type);
}

static int64_t size_of(const KpOperand *operand)
{
    return kp_view_size(&operand->array->view);
}

static void *data_of(const KpOperand *operand)
{
    return operand->dense->view.data;
}

static bool check_type(const KpJobCall *call, const KpOperand *operand, bool is_right,
                       const char *wanted)
{
    return is_right ||
           kp_raise(call->state, KP_EXCEPTION_ARGUMENT, "`%s` of %s must hold %s, not %s",
                    operand->name, call->function, wanted, kp_element_name(element_of(operand)));
}

static KpOperand *add_int32s(KpJobCall *call, PyObject *object, const char *name)
{
    KpOperand *operand = kp_add_operand(call, object, name);
    return operand && check_type(call, operand, element_of(operand) == KP_I32, "int32") ? operand
                                                                                        : NULL;
}

static bool is_word(KpType type)
{
    return kp_element_bytes(type) == 4 || kp_element_bytes(type) == 8;
}

static bool check_count(const KpJobCall *call, const char *what, int64_t count)
{
    return (count >= 0 && count <= INT32_MAX) ||
           kp_raise(call->state, KP_EXCEPTION_VALUE,
                    "%s of %s must be from 0 to 2**31 - 1, not %lld", what, call->function,
                    (long long)count);
}

static PyObject *finish(KpJobCall *call, bool done)
{
    kp_clear_job_call(call);
    return kp_none_if(done);
}

/* Sorts. Their operands are the keys, the values, and perhaps the segments' starts and ends. */

enum { KEYS, VALUES, STARTS, ENDS };

static bool read_pairs(KpJobCall *call, PyObject *const *given, KpSort *sort)
{
    KpOperand *keys = kp_add_operand(call, given[KEYS], "keys");
    KpOperand *values = keys ? kp_add_operand(call, given[VALUES], "values") : NULL;
    int64_t count = 0;
    if (!values ||
        !check_type(call, keys, kp_is_scalar(element_of(keys)) && is_word(element_of(keys)),
                    "integers or floats of 32 or 64 bits") ||
        !check_type(call, values, is_word(element_of(values)), "elements of 4 or 8 bytes"))
        return false;
    if (!kp_given(given[2]))
        return kp_raise(call->state, KP_EXCEPTION_ARGUMENT,
                        "`count` of %s must be an integer, not None", call->function);
    if (!kp_read_integer(call->state, given[2], "`count`", &count) ||
        !check_count(call, "`count`", count))
        return false;
    *sort = (KpSort){.count = (int32_t)count,
                     .key_type = element_of(keys),
                     .value_bytes = kp_element_bytes(element_of(values)),
                     .end_bit = 8 * kp_element_bytes(element_of(keys))};
    return kp_use_operand(call, keys, 2 * count, count, count) &&
           kp_use_operand(call, values, 2 * count, count, count);
}

static bool read_bits(const KpJobCall *call, PyObject *begin_bit, PyObject *end_bit, KpSort *sort)
{
    int64_t begin = 0, end = sort->end_bit;
    if (!kp_read_integer(call->state, begin_bit, "`begin_bit`", &begin) ||
        !kp_read_integer(call->state, end_bit, "`end_bit`", &end))
        return false;
    if (begin < 0 || begin > end || end > sort->end_bit)
        return kp_raise(call->state, KP_EXCEPTION_VALUE,
                        "%s needs 0 <= begin_bit <= end_bit <= %u, but they are %lld and %lld",
                        call->function, sort->end_bit, (long long)begin, (long long)end);
    sort->begin_bit = (unsigned)begin;
    sort->end_bit = (unsigned)end;
    return true;
}

static bool read_segments(KpJobCall *call, PyObject *given_starts, PyObject *given_ends,
                          KpSort *sort)
{
    KpOperand *starts = add_int32s(call, given_starts, "segment_start_indices"), *ends = NULL;
    if (!starts ||
        (kp_given(given_ends) && !(ends = add_int32s(call, given_ends, "segment_end_indices"))))
        return false;
    int64_t size = size_of(starts), count = ends || !size ? size : size - 1;
    sort->segments.count = (int32_t)count;
    return check_count(call, "the number of segments", count) &&
           kp_use_operand(call, starts, size, size, 0) &&
           (!ends || kp_use_operand(call, ends, size, size, 0));
}

/* The touched elements of a staged operand, on the host. On CUDA this waits for the stream. */
static KpArray *fetch(KpState *state, const KpOperand *operand)
{
    const KpView *view = &operand->dense->view;
    if (!kp_check_not_capturing(state, view->device, "return a number"))
        return NULL;
    if (!view->device)
        return (KpArray *)Py_NewRef((PyObject *)operand->dense);
    KpView part;
    kp_view_run(view, 0, operand->touched, &part);
    return kp_array_clone(state, &part, (KpPlacement){.device = state->cpu});
}

static KpSegments segments_in(const KpArray *starts, const KpArray *ends, int32_t count)
{
    const int32_t *first = (int32_t *)starts->view.data;
    return (KpSegments){first, ends ? (int32_t *)ends->view.data : first + 1, count};
}

static bool check_segments(const void *work, KpError *error)
{
    const KpSort *sort = work;
    return kp_check_segments(sort->segments, sort->count, error);
}

/* A graph on CUDA cannot check them, so there bad segments only spoil the order. */
static bool stage_segments(const KpJobCall *call, KpSort *sort)
{
    const KpOperand *operands = call->operands;
    const KpView *first = &operands[STARTS].dense->view;
    sort->segments =
        segments_in(operands[STARTS].dense, operands[ENDS].dense, sort->segments.count);
    KpCapture *capture = kp_capture_on(call->state, first->device);
    if (capture)
        return kp_keep_view(capture, first, false) &&
               (call->count <= ENDS || kp_keep_view(capture, &operands[ENDS].dense->view, false)) &&
               (first->device || kp_capture_work(capture, check_segments, sort, sizeof *sort));
    KpArray *starts = fetch(call->state, &operands[STARTS]), *ends = NULL;
    bool done = starts && (call->count <= ENDS || (ends = fetch(call->state, &operands[ENDS])));
    if (done) {
        KpUnlocked unlocked;
        kp_unlock(&unlocked);
        done = kp_check_segments(segments_in(starts, ends, sort->segments.count), sort->count,
                                 &unlocked.error);
        done = kp_relock(call->state, &unlocked, done);
    }
    Py_XDECREF((PyObject *)starts);
    Py_XDECREF((PyObject *)ends);
    return done;
}

/* For derivatives, a copy of the keys is sorted with their indices, and kernels move the pairs. */
static bool run_sort(KpJobCall *call, KpSort *sort)
{
    static const KpJob job = {kp_sort_on_cpu, kp_sort_on_cuda, kp_sort_cpu_scratch_bytes,
                              sizeof(KpSort)};
    KpState *state = call->state;
    KpOperand *keys = &call->operands[KEYS], *values = &call->operands[VALUES];
    bool is_segmented = call->count > STARTS;
    if (is_segmented && !sort->segments.count)
        return true;
    bool finds_order = keys->is_kept = values->is_kept =
        kp_is_differentiated(state, keys->array) || kp_is_differentiated(state, values->array);
    if (finds_order)
        values->read = 0;
    if (!kp_stage_operands(call) || (is_segmented && !stage_segments(call, sort)))
        return false;
    if (sort->count < 2 || sort->begin_bit == sort->end_bit)
        return true;
    if (finds_order) {
        PyObject *order =
            kp_call_python(differentiable, "indices", "(iO)", sort->count, keys->array->device);
        if (!order)
            return false;
        Py_DECREF(values->dense);
        values->dense = (KpArray *)order;
        sort->value_bytes = sizeof(int32_t);
    }
    sort->keys = data_of(keys);
    sort->values = data_of(values);
    return kp_run_job(call, &job, sort) &&
           (!finds_order ||
            kp_succeeded(kp_call_python(differentiable, "permute", "(OiOO)", values->dense,
                                        sort->count, keys->array, values->array)));
}

static PyObject *radix_sort_pairs(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                                  PyObject *keywords)
{
    static const KpSignature signature = {
        "radix_sort_pairs",
        3,
        {KP_NAME_keys, KP_NAME_values, KP_NAME_count, KP_NAME_begin_bit, KP_NAME_end_bit}};
    KpJobCall call = {PyModule_GetState(module), .function = "radix_sort_pairs()"};
    PyObject *given[5];
    KpSort sort = {0};
    return finish(&call, kp_bind(call.state, &signature, arguments, count, keywords, given) &&
                             read_pairs(&call, given, &sort) &&
                             read_bits(&call, given[3], given[4], &sort) && run_sort(&call, &sort));
}

static PyObject *segmented_sort_pairs(PyObject *module, PyObject *const *arguments,
                                      Py_ssize_t count, PyObject *keywords)
{
    static const KpSignature signature = {"segmented_sort_pairs",
                                          4,
                                          {KP_NAME_keys, KP_NAME_values, KP_NAME_count,
                                           KP_NAME_segment_start_indices,
                                           KP_NAME_segment_end_indices}};
    KpJobCall call = {PyModule_GetState(module), .function = "segmented_sort_pairs()"};
    PyObject *given[5];
    KpSort sort = {0};
    return finish(&call, kp_bind(call.state, &signature, arguments, count, keywords, given) &&
                             read_pairs(&call, given, &sort) &&
                             read_segments(&call, given[3], given[4], &sort) &&
                             run_sort(&call, &sort));
}

/* Scans. */

static bool run_scan(KpJobCall *call, PyObject *in_array, PyObject *out_array, bool is_inclusive)
{
    static const KpJob job = {kp_scan_on_cpu, kp_scan_on_cuda, kp_scan_cpu_scratch_bytes,
                              sizeof(KpScan)};
    KpState *state = call->state;
    KpOperand *from = kp_add_operand(call, in_array, "in_array");
    KpOperand *to = from ? kp_add_operand(call, out_array, "out_array") : NULL;
    if (!to)
        return false;
    KpType element = element_of(from), scalar = kp_component_of(element);
    int64_t count = size_of(from);
    if (!check_type(call, from, kp_is_scalar(scalar) && is_word(scalar),
                    "integers or floats of 32 or 64 bits, or vectors or matrices of them") ||
        !check_type(call, to, element_of(to) == element, kp_element_name(element)))
        return false;
    if (size_of(to) != count)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "%s needs arrays of one size, but `in_array` has %lld elements and "
                        "`out_array` has %lld",
                        call->function, (long long)count, (long long)size_of(to));
    if (!kp_use_operand(call, from, count, count, 0) || !kp_use_operand(call, to, count, 0, count))
        return false;
    if (!count)
        return true;
    if (kp_is_differentiated(state, from->array) || kp_is_differentiated(state, to->array))
        return kp_succeeded(kp_call_python(differentiable, "scan", "(OOO)", from->array, to->array,
                                           is_inclusive ? Py_True : Py_False));
    from->alignment = to->alignment = kp_element_bytes(scalar);
    to->may_be_first = true;
    return kp_stage_operands(call) &&
           kp_run_job(call, &job,
                      &(KpScan){data_of(from), data_of(to), count,
                                kp_element_bytes(element) / kp_element_bytes(scalar),
                                kp_unsigned_of(scalar), is_inclusive});
}

static PyObject *array_scan(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                            PyObject *keywords)
{
    static const KpSignature signature = {
        "array_scan", 2, {KP_NAME_in_array, KP_NAME_out_array, KP_NAME_inclusive}};
    KpJobCall call = {PyModule_GetState(module), .function = "array_scan()"};
    PyObject *given[3];
    bool is_inclusive = true;
    return finish(&call, kp_bind(call.state, &signature, arguments, count, keywords, given) &&
                             kp_read_flag(given[2], &is_inclusive) &&
                             run_scan(&call, given[0], given[1], is_inclusive));
}

/* Run-length encoding. */

static PyObject *encode_runs(KpJobCall *call, PyObject *const *given)
{
    static const KpJob job = {kp_encode_runs_on_cpu, kp_encode_runs_on_cuda, NULL, sizeof(KpRuns)};
    KpState *state = call->state;
    KpOperand *values, *run_values, *run_lengths, *run_count;
    if (!(values = add_int32s(call, given[0], "values")) ||
        !(run_values = add_int32s(call, given[1], "run_values")) ||
        !(run_lengths = add_int32s(call, given[2], "run_lengths")))
        return NULL;
    PyObject *counter =
        kp_given(given[3])
            ? Py_NewRef(given[3])
            : (PyObject *)kp_new_scratch(state, values->array->device, KP_I32, 1, -1, false);
    run_count = counter ? add_int32s(call, counter, "run_count") : NULL;
    Py_XDECREF(counter);

    /* The outputs are also read, so that past the last run a stand-in holds what the array did. */
    int64_t count = size_of(values);
    if (!run_count || !kp_read_integer(state, given[4], "`value_count`", &count) ||
        !check_count(call, "`value_count`", count) ||
        !kp_use_operand(call, values, count, count, 0) ||
        !kp_use_operand(call, run_values, count, count, count) ||
        !kp_use_operand(call, run_lengths, count, count, count) ||
        !kp_use_operand(call, run_count, 1, 0, 1) || !kp_stage_operands(call) ||
        !kp_run_job(call, &job,
                    &(KpRuns){data_of(values), data_of(run_values), data_of(run_lengths),
                              data_of(run_count), (int32_t)count}))
        return NULL;
    if (kp_given(given[3]))
        return Py_NewRef(given[3]);
    KpArray *fetched = fetch(state, run_count);
    PyObject *result = fetched ? PyLong_FromLong(*(int32_t *)fetched->view.data) : NULL;
    Py_XDECREF((PyObject *)fetched);
    return result;
}

static PyObject *runlength_encode(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                                  PyObject *keywords)
{
    static const KpSignature signature = {"runlength_encode",
                                          3,
                                          {KP_NAME_values, KP_NAME_run_values, KP_NAME_run_lengths,
                                           KP_NAME_run_count, KP_NAME_value_count}};
    KpJobCall call = {PyModule_GetState(module), .function = "runlength_encode()"};
    PyObject *given[5], *result = NULL;
    if (kp_bind(call.state, &signature, arguments, count, keywords, given))
        result = encode_runs(&call, given);
    kp_clear_job_call(&call);
    return result;
}

/* What the operations that are kernels cannot ask in Python without exposing an array's memory. */

static PyObject *is_dense(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    KpArray *array, *other = NULL;
    if (!PyArg_ParseTuple(arguments, "O!|O!", state->array_type, &array, state->array_type, &other))
        return NULL;
    unsigned alignment = kp_alignment_of(kp_element_of(array->view.type));
    return PyBool_FromLong(
        kp_view_is_dense(&array->view, alignment) &&
        (!array->gradient || kp_view_is_dense(&array->gradient->view, alignment)) &&
        !(other && kp_views_share_memory(&array->view, &other->view)));
}

static PyObject *is_differentiated(PyObject *module, PyObject *array)
{
    KpState *state = PyModule_GetState(module);
    return PyBool_FromLong(kp_is_array(state, array) &&
                           kp_is_differentiated(state, (KpArray *)array));
}

static PyMethodDef functions[] = {
    KP_FUNCTION(
        radix_sort_pairs, "keys, values, count, begin_bit=0, end_bit=None",
        "Sort the first `count` keys, and move the values with them. The sort is stable.\n\n"
        "Both arrays need 2 * count elements, of which the second half is overwritten. Keys are\n"
        "integers or floats of 32 or 64 bits, and values are anything of 4 or 8 bytes. Floats go\n"
        "-NaN, -inf, ..., -0.0, 0.0, ..., inf, NaN. Only the key's bits from `begin_bit` up to\n"
        "`end_bit` count."),
    KP_FUNCTION(
        segmented_sort_pairs,
        "keys, values, count, segment_start_indices, segment_end_indices=None",
        "Sort each segment of the first `count` pairs, as radix_sort_pairs does.\n\n"
        "Segments are given by int32 arrays, in any order, and must not overlap. With no ends,\n"
        "each runs to the next start. Pairs that are in no segment stay where they are."),
    KP_FUNCTION(
        array_scan, "in_array, out_array, inclusive=True",
        "Write the running sums of `in_array`, in row-major order and component by component.\n\n"
        "Unless `inclusive`, each sum stops before its own element. The arrays have one size and\n"
        "one dtype, of 32- or 64-bit scalars, and may be the same."),
    KP_FUNCTION(
        runlength_encode, "values, run_values, run_lengths, run_count=None, value_count=None",
        "Write the value and the length of each run of equal numbers among the first\n"
        "`value_count`.\n\n"
        "All the arrays hold int32, and the outputs need `value_count` elements. Returns the\n"
        "number of runs, or else `run_count` with that as its first element."),
    {"_is_dense", is_dense, METH_VARARGS,
     "Whether an array and its gradient are contiguous and aligned, and it is apart from another."},
    {"_is_differentiated", is_differentiated, METH_O,
     "Whether an open tape or set of tangents follows the array."},
    {0},
};

bool kp_init_utils(PyObject *module, KpState *Py_UNUSED(state))
{
    return PyModule_AddFunctions(module, functions) == 0;
}
