#include "arrays/array_gradient.h"

#include "arrays/array_create.h"
#include "errors.h"
#include "signature.h"

#include <string.h>

static bool refuse_retaining(KpState *state)
{
    return kp_raise(state, KP_EXCEPTION_VALUE, "retain_grad=True needs requires_grad=True");
}

bool kp_read_gradient_wish(KpState *state, PyObject *requires_grad, PyObject *retain_grad,
                           KpGradientWish *wish)
{
    return kp_read_flag(requires_grad, &wish->is_required) &&
           kp_read_flag(retain_grad, &wish->is_retained) &&
           (!wish->is_retained || wish->is_required || wish->given || refuse_retaining(state));
}

/* Atomics need aligned elements, and each index needs an element of its own. */
static bool suits_a_gradient(const KpView *view)
{
    KpType element = kp_element_of(view->type);
    int64_t alignment =
        kp_is_scalar(element) ? kp_element_bytes(element) : kp_compound(element)->alignment;
    for (unsigned axis = 0; axis < kp_rank_of(view->type); axis++)
        if (view->shape[axis] > 1 && (!view->strides[axis] || view->strides[axis] % alignment))
            return false;
    KpReach reach;
    kp_view_reach(view, &reach);
    return reach.size_bytes / kp_element_bytes(element) >= kp_view_size(view);
}

KpArray *kp_allocate_gradient(KpState *state, const KpArray *array, bool is_scratch)
{
    KpView layout = kp_compact_layout(&array->view);
    /* With the same strides, it has every view that the array has. */
    if (suits_a_gradient(&array->view))
        memcpy(layout.strides, array->view.strides, sizeof layout.strides);
    return kp_array_allocate(
        state, layout, true,
        (KpPlacement){array->device, kp_view_is_pinned(&array->view), is_scratch});
}

static bool check_shape(KpState *state, const KpView *view, const KpView *gradient)
{
    if (kp_rank_of(view->type) == kp_rank_of(gradient->type) &&
        !memcmp(view->shape, gradient->shape, sizeof view->shape))
        return true;
    PyObject *wanted = kp_integers_tuple(view->shape, kp_rank_of(view->type));
    PyObject *got = wanted ? kp_integers_tuple(gradient->shape, kp_rank_of(gradient->type)) : NULL;
    if (got)
        kp_raise(state, KP_EXCEPTION_VALUE, "`grad` must have the array's shape, %R, but has %R",
                 wanted, got);
    Py_XDECREF(wanted);
    Py_XDECREF(got);
    return false;
}

static bool check_gradient(KpState *state, const KpArray *array, PyObject *object)
{
    if (!kp_is_array(state, object))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "`grad` must be a kernpkg array or None, not %s",
                        kp_type_name_of(object).text);
    const KpArray *gradient = (KpArray *)object;
    if (kp_element_of(gradient->view.type) != kp_element_of(array->view.type))
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "`grad` must have the array's dtype, %s, but has %s",
                        kp_element_name(array->view.type), kp_element_name(gradient->view.type));
    if (gradient->device != array->device)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "`grad` must be on the array's device, %S, but is on %S", array->device,
                        gradient->device);
    if (!gradient->view.writable)
        return kp_raise(state, KP_EXCEPTION_VALUE, "`grad` must not be read-only");
    if (gradient->view.data == array->view.data && kp_view_size(&array->view) > 0)
        return kp_raise(state, KP_EXCEPTION_VALUE, "`grad` must not be the array's own memory");
    return check_shape(state, &array->view, &gradient->view);
}

bool kp_set_gradient(KpState *state, KpArray *array, PyObject *gradient)
{
    if (kp_given(gradient) && !check_gradient(state, array, gradient))
        return false;
    PyObject *old = (PyObject *)array->gradient;
    array->gradient = kp_given(gradient) ? (KpArray *)Py_NewRef(gradient) : NULL;
    array->retains_gradient &= kp_given(gradient);
    Py_XDECREF(old);
    return true;
}

static bool require_gradient(KpState *state, KpArray *array)
{
    if (array->gradient)
        return true;
    PyObject *zeros = (PyObject *)kp_allocate_gradient(state, array, false);
    bool done = zeros && kp_set_gradient(state, array, zeros);
    Py_XDECREF(zeros);
    return done;
}

PyObject *kp_grant_gradient_wish(KpState *state, KpArray *array, KpGradientWish wish)
{
    if (array && (wish.given ? !kp_set_gradient(state, array, wish.given)
                             : wish.is_required && !require_gradient(state, array)))
        Py_CLEAR(array);
    if (array)
        array->retains_gradient = wish.is_retained;
    return (PyObject *)array;
}

static PyObject *gradient_or_none(const KpArray *array)
{
    return array->gradient ? (PyObject *)array->gradient : Py_None;
}

bool kp_stored_gradient_is_stale(const KpArray *array)
{
    PyObject *stored = array->stored_gradients;
    if (!stored)
        return array->is_stored && array->gradient;
    return PyList_GetItem(stored, PyList_Size(stored) - 1) != gradient_or_none(array);
}

static bool keep_stored_gradient(KpArray *array)
{
    array->is_stored = true;
    if (!kp_stored_gradient_is_stale(array))
        return true;
    if (array->stored_gradients)
        return PyList_Append(array->stored_gradients, gradient_or_none(array)) == 0;
    return (array->stored_gradients = Py_BuildValue("[O]", gradient_or_none(array)));
}

bool kp_store_array(KpState *state, KpArray *array, const char *what, KpStoredArray *stored)
{
    const KpView *view = &array->view;
    *stored = (KpStoredArray){.data = (uintptr_t)view->data};
    memcpy(stored->shape, view->shape, sizeof stored->shape);
    memcpy(stored->strides, view->strides, sizeof stored->strides);
    if (!keep_stored_gradient(array))
        return false;
    if (!array->gradient)
        return true;
    for (unsigned axis = 0; axis < KP_MAX_RANK; axis++)
        if (view->shape[axis] > 1 && view->strides[axis] != array->gradient->view.strides[axis])
            return kp_raise(state, KP_EXCEPTION_VALUE,
                            "%s holds an array whose gradient has other strides, which an array of "
                            "structs cannot store; use its .contiguous()",
                            what);
    stored->gradient = (uintptr_t)array->gradient->view.data;
    return true;
}

PyObject *kp_array_get_grad(PyObject *self, void *Py_UNUSED(closure))
{
    return Py_NewRef(gradient_or_none((KpArray *)self));
}

PyObject *kp_array_get_requires_grad(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(((KpArray *)self)->gradient != NULL);
}

PyObject *kp_array_get_retain_grad(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(((KpArray *)self)->retains_gradient);
}

static void note_new_gradient(PyObject *self)
{
    KpAllocation *allocation = ((KpArray *)self)->allocation;
    if (allocation && allocation->array_count > 1)
        allocation->has_new_gradient = true;
}

int kp_array_set_grad(PyObject *self, PyObject *value, void *Py_UNUSED(closure))
{
    note_new_gradient(self);
    return kp_set_gradient(kp_state_of(self), (KpArray *)self, value) ? 0 : -1;
}

int kp_array_set_requires_grad(PyObject *self, PyObject *value, void *Py_UNUSED(closure))
{
    bool is_required = false;
    if (!kp_read_flag(value, &is_required))
        return -1;
    if (!is_required)
        return kp_array_set_grad(self, NULL, NULL);
    note_new_gradient(self);
    return require_gradient(kp_state_of(self), (KpArray *)self) ? 0 : -1;
}

int kp_array_set_retain_grad(PyObject *self, PyObject *value, void *Py_UNUSED(closure))
{
    KpArray *array = (KpArray *)self;
    bool is_retained = false;
    if (!kp_read_flag(value, &is_retained) ||
        (is_retained && !array->gradient && !refuse_retaining(kp_state_of(self))))
        return -1;
    array->retains_gradient = is_retained;
    return 0;
}
