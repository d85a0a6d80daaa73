#include "interop/adopt.h"

#include "arrays/array_create.h"
#include "arrays/indirect.h"
#include "errors.h"
#include "launches/placement.h"
#include "signature.h"
#include "values/types.h"

static KpArray *wrap(KpState *state, PyObject *object, KpType element, const char *what,
                     bool may_copy)
{
    if (kp_is_array(state, object))
        return (KpArray *)Py_NewRef(object);
    KpView view;
    PyObject *keeper;
    if (!kp_view_as(state, object, element, what, &view, &keeper))
        return NULL;
    KpArray *array = NULL;
    if (view.is_staged && !may_copy) {
        kp_raise(state, KP_EXCEPTION_VALUE,
                 "%s cannot be shared, since the components of each %s lie apart; pass a "
                 "contiguous copy",
                 what, kp_element_name(element));
    } else if (kp_adopt_writes(state, &view)) {
        view.is_staged = false;
        array = kp_array_wrap(state, &view, keeper ? keeper : object);
    }
    Py_XDECREF(keeper);
    return array;
}

KpArray *kp_as_array(KpState *state, PyObject *object, KpType element, const char *what)
{
    if (object == Py_None)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "%s must be an array, not None", what);
    if (kp_is_indirect_array(state, object))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s must be a plain array, not an indexed or fabric one; copy it to one",
                        what);
    return wrap(state, object, element, what, false);
}

PyObject *kp_adopt_array(KpState *state, PyObject *object, KpType element, const char *what)
{
    return object == Py_None ? Py_NewRef(object)
                             : (PyObject *)wrap(state, object, element, what, true);
}

static PyObject *adopt(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    PyObject *object, *dtype;
    const char *what;
    KpType element = KP_VOID;
    if (!PyArg_ParseTuple(arguments, "OOs", &object, &dtype, &what) ||
        (kp_given(dtype) && !kp_read_dtype(state, dtype, &element)))
        return NULL;
    return (PyObject *)kp_as_array(state, object, element, what);
}

static PyMethodDef functions[] = {
    {"_adopt", adopt, METH_VARARGS,
     "An array over the memory of another library's, given a dtype or None, and what to call it."},
    {0},
};

bool kp_init_adoption(PyObject *module, KpState *Py_UNUSED(state))
{
    return PyModule_AddFunctions(module, functions) == 0;
}
