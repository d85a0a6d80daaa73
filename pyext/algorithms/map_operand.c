#include "algorithms/map_operand.h"

#include "arrays/array_create.h"
#include "arrays/array_gradient.h"
#include "arrays/cuda_memory.h"
#include "arrays/holdings.h"
#include "arrays/indirect.h"
#include "errors.h"
#include "gradients/call.h"
#include "gradients/ranges.h"
#include "gradients/watch.h"
#include "interop/adopt.h"
#include "numpy_api.h"
#include "values/scalar.h"
#include "values/types.h"

#include <stdlib.h>
#include <string.h>

static const KpView *view_of(PyObject *array)
{
    return &((KpArray *)array)->view;
}

static bool is_plain(const KpMapOperand *operand)
{
    return kp_rank_of(operand->type);
}

/* Steals `array`, which may be NULL after a failure. */
static bool take_plain(PyObject *array, KpMapOperand *operand)
{
    if (!array)
        return false;
    const KpView *view = view_of(array);
    *operand = (KpMapOperand){array, ((KpArray *)array)->device, view->type, .array = view->type};
    memcpy(operand->shape, view->shape, sizeof operand->shape);
    return true;
}

static bool take_indirect(KpState *state, PyObject *given, KpType type, KpMapOperand *operand)
{
    *operand = (KpMapOperand){.type = type, .array = kp_compound(type)->array};
    if (kp_indirection_of(type) != KP_INDEXED && kp_rank_of(operand->array) > 1)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "map() cannot take %R, whose rows differ in length; write a kernel", given);
    int64_t *along = operand->shape;
    PyObject *shape = PyObject_GetAttr(given, state->names[KP_NAME_shape]);
    if (shape && PyArg_ParseTuple(shape, "L|LLL", along, along + 1, along + 2, along + 3) &&
        (operand->device = PyObject_GetAttr(given, state->names[KP_NAME_device]))) {
        Py_DECREF(operand->device); /* which lasts as long as the module */
        operand->object = Py_NewRef(given);
    }
    Py_XDECREF(shape);
    return operand->object;
}

static bool is_foreign_array(KpState *state, PyObject *object)
{
    return PyObject_CheckBuffer(object) ||
           PyObject_HasAttr(object, state->names[KP_NAME___cuda_array_interface__]) ||
           PyObject_HasAttr(object, state->names[KP_NAME___array_interface__]) ||
           PyObject_HasAttr(object, state->names[KP_NAME___dlpack__]);
}

static KpType default_type(KpState *state, KpValue literal)
{
    if (literal.type == KP_F64)
        return kp_default_types(state).of_float;
    return literal.type == KP_I64 && literal.scalar.i == (int32_t)literal.scalar.i
               ? kp_default_types(state).of_int
               : literal.type;
}

static bool take_foreign(KpState *state, PyObject *given, KpType element, const char *what,
                         KpMapOperand *operand)
{
    KpView view;
    PyObject *keeper;
    if (!kp_view_as(state, given, element, what, &view, &keeper))
        return false;
    /* A copy would be written in its place. */
    bool done = (!view.is_staged || kp_raise(state, KP_EXCEPTION_ARGUMENT,
                                             "%s must have the components of each %s next to one "
                                             "another",
                                             what, kp_element_name(element))) &&
                take_plain(kp_adopt_array(state, given, element, what), operand);
    Py_XDECREF(keeper);
    operand->is_foreign = true;
    return done;
}

bool kp_read_map_input(KpState *state, PyObject *given, uint32_t index, KpMapOperand *operand)
{
    if (kp_is_array(state, given))
        return take_plain(Py_NewRef(given), operand);
    if (PyArray_Check(given) && PyArray_NDIM((PyArrayObject *)given) == 0 &&
        PyArray_TYPE((PyArrayObject *)given) != NPY_OBJECT) {
        PyObject *scalar = PyArray_Return((PyArrayObject *)Py_NewRef(given));
        bool done = scalar && kp_read_map_input(state, scalar, index, operand);
        Py_XDECREF(scalar);
        return done;
    }
    KpValue number;
    int is_number = kp_value_from_python(state, given, &number);
    if (is_number < 0)
        return false;
    bool is_literal = is_number && number.kind == KP_VALUE_LITERAL;
    KpType type = is_literal  ? default_type(state, number)
                  : is_number ? number.type
                              : kp_type_of_instance(state, given);
    if (kp_is_indirect(type))
        return take_indirect(state, given, type, operand);
    if (type) {
        *operand = (KpMapOperand){Py_NewRef(given), .type = type, .is_literal = is_literal};
        return true;
    }
    if (is_foreign_array(state, given))
        return take_foreign(state, given, KP_VOID, "an input of map()", operand);
    return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                    "input %u of map() is %s; pass an array, a number, a vector or a struct", index,
                    given == Py_None ? "None" : kp_type_name_of(given).text);
}

bool kp_read_map_output(KpState *state, PyObject *given, KpType element, KpMapOperand *operand)
{
    if (kp_is_array(state, given))
        return take_plain(Py_NewRef(given), operand);
    KpType type = kp_type_of_instance(state, given);
    if (kp_is_indirect(type))
        return take_indirect(state, given, type, operand);
    if (!type && is_foreign_array(state, given))
        return take_foreign(state, given, element, "`out`", operand);
    return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                    "`out` must be an array, or a list with one for each result; it has %s",
                    given == Py_None ? "None" : kp_type_name_of(given).text);
}

bool kp_copy_map_operand(KpState *state, KpMapOperand *operand, PyObject *device)
{
    PyObject *source = operand->object, *copy;
    if (is_plain(operand)) {
        KpGradientWish wish = {.is_required = ((KpArray *)source)->gradient != NULL};
        KpArray *clone =
            kp_array_clone(state, view_of(source), (KpPlacement){device, .is_scratch = true});
        copy = kp_note_clone(state, kp_grant_gradient_wish(state, clone, wish), source);
    } else {
        PyObject *call = Py_BuildValue("(N)", PyObject_GetAttrString(source, "contiguous"));
        copy = call ? kp_call_for_scratch(NULL, call, NULL) : NULL;
        Py_XDECREF(call);
    }
    if (!take_plain(copy, operand))
        return false;
    Py_DECREF(source);
    return true;
}

typedef int ArrayTest(KpState *state, KpArray *array, void *context);

/* The first result that is not 0, over the plain arrays that `object` is or holds. */
static int any_array(KpState *state, PyObject *object, ArrayTest *test, void *context)
{
    int found = 0;
    if (kp_is_array(state, object)) {
        if ((found = test(state, (KpArray *)object, context)) || !view_of(object)->holdings)
            return found;
        PyObject *held = kp_held_arrays(view_of(object));
        for (Py_ssize_t index = 0; held && !found && index < PyList_Size(held); index++)
            found = any_array(state, PyList_GetItem(held, index), test, context);
        found = held ? found : -1;
        Py_XDECREF(held);
        return found;
    }
    KpType type = kp_type_of_instance(state, object);
    uint32_t count = type && kp_holds_arrays(type) ? kp_compound(type)->count : 0;
    for (uint32_t index = 0; !found && index < count; index++) {
        PyObject *member = kp_struct_member(object, index);
        found = member ? any_array(state, member, test, context) : -1;
        Py_XDECREF(member);
    }
    return found;
}

static int has_gradient(KpState *Py_UNUSED(state), KpArray *array, void *Py_UNUSED(context))
{
    return kp_gradient_of(array) != NULL;
}

int kp_holds_gradient(KpState *state, PyObject *object)
{
    return any_array(state, object, has_gradient, NULL);
}

static int is_traced(KpState *state, KpArray *array, void *Py_UNUSED(context))
{
    return kp_is_differentiated(state, array);
}

int kp_is_traced(KpState *state, PyObject *object)
{
    return state->watcher_count ? any_array(state, object, is_traced, NULL) : 0;
}

static int meets_view(KpState *Py_UNUSED(state), KpArray *array, void *view)
{
    return kp_views_share_memory(&array->view, view);
}

static int meets_ranges(KpState *Py_UNUSED(state), KpArray *array, void *ranges)
{
    return kp_search_ranges(*(KpRanges *)ranges, &array->view, NULL, NULL) != NULL;
}

static int add_range(KpState *Py_UNUSED(state), KpArray *array, void *ranges)
{
    return kp_note_range(ranges, array, NULL) ? 0 : -1;
}

/* Like any_array, but only over those that hold the elements. */
static int any_source(KpState *state, const KpMapOperand *operand, ArrayTest *test, void *context)
{
    if (is_plain(operand))
        return test(state, (KpArray *)operand->object, context);
    PyObject *sources = PyObject_CallMethod(operand->object, "_sources", NULL);
    int found = sources ? 0 : -1;
    for (Py_ssize_t index = 0; !found && index < PyList_Size(sources); index++)
        found = test(state, (KpArray *)PyList_GetItem(sources, index), context);
    Py_XDECREF(sources);
    return found;
}

int kp_clobbers(KpState *state, const KpMapOperand *output, const KpMapOperand *other,
                bool is_output)
{
    if (!kp_holds_arrays(other->type))
        return 0;
    /* Two fabric arrays have too many buckets to compare in pairs. */
    KpRanges ranges = NULL;
    ArrayTest *test = is_plain(output) ? meets_view : meets_ranges;
    void *context = is_plain(output) ? (void *)view_of(output->object) : (void *)&ranges;
    int found = is_plain(output) ? 0 : any_source(state, output, add_range, &ranges);
    if (!found)
        found = is_output ? any_source(state, other, test, context)
                          : any_array(state, other->object, test, context);
    kp_clear_ranges(&ranges);
    return found;
}

bool kp_is_element_for_element(const KpMapOperand *a, const KpMapOperand *b)
{
    /* Indices may repeat, so an indexed array is not even that with itself. */
    if (!is_plain(a) || !is_plain(b))
        return a->object == b->object && kp_indirection_of(a->type) == KP_FABRIC;
    const KpView *first = view_of(a->object), *second = view_of(b->object);
    bool is_same = first->data == second->data &&
                   kp_element_bytes(a->type) == kp_element_bytes(b->type) &&
                   memcmp(a->shape, b->shape, sizeof a->shape) == 0;
    for (unsigned axis = 0; is_same && axis < KP_MAX_RANK; axis++)
        is_same = a->shape[axis] <= 1 || first->strides[axis] == second->strides[axis];
    return is_same;
}

/* They cannot if each axis steps over all that those with shorter steps span. */
bool kp_may_repeat_elements(const KpMapOperand *operand)
{
    const KpView *view = view_of(operand->object);
    unsigned rank = kp_rank_of(operand->type);
    for (unsigned axis = 0; axis < rank && kp_view_size(view); axis++) {
        int64_t step = llabs(view->strides[axis]), span = kp_element_bytes(view->type);
        for (unsigned other = 0; other < rank; other++)
            if (other != axis && llabs(view->strides[other]) <= step)
                span += llabs(view->strides[other]) * (view->shape[other] - 1);
        if (view->shape[axis] > 1 && step < span)
            return true;
    }
    return false;
}
