#include "interop/loan.h"

#include "arrays/array_create.h"
#include "devices/device.h"
#include "errors.h"
#include "gradients/tape.h"
#include "values/types.h"

#include <string.h>

/* A loan is a capsule of this name, round a list of weak references. */
static const char loan_name[] = "kernpkg.loan";

static PyObject *borrowers_of(PyObject *loan)
{
    return PyCapsule_GetPointer(loan, loan_name);
}

static void release_loan(PyObject *loan)
{
    Py_DECREF(borrowers_of(loan));
}

PyObject *kp_loan_behind(KpState *state, PyObject *owner)
{
    while (owner && kp_is_array(state, owner))
        owner = ((KpArray *)owner)->owner;
    return owner && PyCapsule_CheckExact(owner) && PyCapsule_GetName(owner) == loan_name ? owner
                                                                                         : NULL;
}

bool kp_join_loan(KpState *state, KpArray *array)
{
    PyObject *loan = kp_loan_behind(state, array->owner);
    if (!loan)
        return true;
    array->is_lent = true;
    PyObject *reference = PyWeakref_NewRef((PyObject *)array, NULL);
    bool done = reference && PyList_Append(borrowers_of(loan), reference) == 0;
    Py_XDECREF(reference);
    return done;
}

static PyObject *begin_loan(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    PyObject *borrowers = PyList_New(0);
    PyObject *loan = borrowers ? PyCapsule_New(borrowers, loan_name, release_loan) : NULL;
    if (!loan)
        Py_XDECREF(borrowers);
    return loan;
}

static PyObject *borrow(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    PyObject *loan, *dtype, *shape, *device;
    unsigned long long address;
    int is_writable;
    KpType element;
    if (!PyArg_ParseTuple(arguments, "OKOO!Op", &loan, &address, &dtype, &PyTuple_Type, &shape,
                          &device, &is_writable) ||
        !borrowers_of(loan) || !kp_read_dtype(state, dtype, &element) ||
        !(device = kp_find_device(state, device)))
        return NULL;
    Py_ssize_t rank = PyTuple_Size(shape);
    if (rank < 1 || rank > KP_MAX_RANK)
        return kp_raise(state, KP_EXCEPTION_VALUE, "an array has 1 to %d axes, so not the shape %R",
                        KP_MAX_RANK, shape);
    KpView view = {.type = kp_array_of(element, (unsigned)rank)};
    for (Py_ssize_t axis = 0; axis < rank; axis++)
        if ((view.shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis))) == -1 &&
            PyErr_Occurred())
            return NULL;
    view = kp_compact_layout(&view);
    view.data = (char *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    view.writable = is_writable;
    view.device = kp_cuda_of(device);
    return (PyObject *)kp_array_wrap(state, &view, loan);
}

/* `object` may be anything, or NULL. */
static bool is_lent(KpState *state, const void *object, PyObject *loan)
{
    return kp_loan_behind(state, (PyObject *)object) == loan;
}

static bool uses_loan(KpState *state, const KpStep *step, PyObject *loan)
{
    bool found = is_lent(state, step->saved.array, loan) || is_lent(state, step->object, loan);
    const KpCall *call = step->launch ? &step->launch->call : NULL;
    for (uint32_t leaf = 0; call && leaf < call->kernel->leaves.count; leaf++)
        found |= is_lent(state, kp_call_array(call, leaf), loan);
    for (Py_ssize_t at = 0; call && at < kp_held_count(call); at++)
        found |= is_lent(state, kp_held_array(call, at), loan);
    return found;
}

static void spoil_tapes(KpState *state, PyObject *loan)
{
    for (KpTape *tape = state->tapes; tape; tape = tape->next)
        for (Py_ssize_t at = 0; at < tape->step_count && !tape->placing.obstacle; at++)
            if (uses_loan(state, &tape->steps[at], loan))
                tape->placing.obstacle =
                    "it has recorded arrays that JAX lent for one call, and has "
                    "taken back; record copies, made before the tape opens";
}

static PyObject *end_loan(PyObject *module, PyObject *loan)
{
    PyObject *borrowers = borrowers_of(loan);
    if (borrowers)
        spoil_tapes(PyModule_GetState(module), loan);
    for (Py_ssize_t index = 0; borrowers && index < PyList_Size(borrowers); index++) {
        PyObject *found = PyObject_CallNoArgs(PyList_GetItem(borrowers, index));
        if (!found)
            return NULL;
        if (found != Py_None) {
            KpArray *array = (KpArray *)found;
            array->is_recalled = true;
            array->view.data = NULL;
            array->capacity = 0;
            memset(array->view.shape, 0, sizeof array->view.shape);
            if (array->owner == loan)
                Py_CLEAR(array->owner);
        }
        Py_DECREF(found);
    }
    return borrowers ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef functions[] = {
    {"_begin_loan", begin_loan, METH_NOARGS, "An owner for arrays over memory that is lent."},
    {"_borrow", borrow, METH_VARARGS,
     "_borrow(loan, address, dtype, shape, device, is_writable, /)\n--\n\nA contiguous array."},
    {"_end_loan", end_loan, METH_O,
     "Empty a loan's arrays. Only what was exported from them then refers to it."},
    {0},
};

bool kp_init_loans(PyObject *module, KpState *Py_UNUSED(state))
{
    return PyModule_AddFunctions(module, functions) == 0;
}
