#include "arrays/indirect.h"

#include "arrays/array_create.h"
#include "arrays/axes.h"
#include "arrays/holdings.h"
#include "errors.h"
#include "values/annotation.h"
#include "values/struct.h"
#include "values/types.h"

#include <string.h>

static bool read_type(KpState *state, int indirection, PyObject *dtype, PyObject *ndim,
                      KpType *type)
{
    PyObject *plain = kp_annotate_array(state, dtype, ndim);
    if (!plain)
        return false;
    KpType array = ((KpAnnotation *)plain)->type;
    Py_DECREF(plain);
    if (indirection <= KP_DIRECT || indirection > KP_BUCKET_ENTRY)
        return kp_raise(state, KP_EXCEPTION_VALUE, "%d is no kind of indirect array", indirection);
    if ((*type = kp_indirect_type(indirection, array)))
        return true;
    if (indirection != KP_INDEXED && kp_rank_of(array) > 2)
        return kp_raise(state, KP_EXCEPTION_VALUE,
                        "a fabric array has 1 dimension, or 2 if it is jagged, not %u",
                        kp_rank_of(array));
    return kp_raise(state, KP_EXCEPTION_VALUE, "`%s` has too many levels of structs",
                    kp_element_name(array));
}

static PyObject *annotate_indirect(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    int indirection;
    PyObject *dtype, *ndim;
    KpType type;
    return PyArg_ParseTuple(arguments, "iOO", &indirection, &dtype, &ndim) &&
                   read_type(state, indirection, dtype, ndim, &type)
               ? kp_annotation_new(state, type, false)
               : NULL;
}

static PyObject *make_indirect(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    PyObject *annotation, *members;
    if (!PyArg_ParseTuple(arguments, "OO!", &annotation, &PyTuple_Type, &members))
        return NULL;
    KpType type = kp_type_from_python(state, annotation);
    if (!kp_indirection_of(type) || kp_is_generic(type))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "%R is not the type of any array",
                        annotation);
    PyObject *instance = kp_struct_new(state, type, NULL, NULL);
    if (instance && kp_struct_init(instance, members, NULL) < 0)
        Py_CLEAR(instance);
    return instance;
}

static PyObject *annotation_of(PyObject *module, PyObject *instance)
{
    KpState *state = PyModule_GetState(module);
    return kp_type_to_python(state, kp_type_of_instance(state, instance));
}

static KpArray *require_array(KpState *state, PyObject *object)
{
    return kp_is_array(state, object)
               ? (KpArray *)object
               : kp_raise(state, KP_EXCEPTION_ARGUMENT, "%R is not an array", object);
}

static PyObject *addresses_of(PyObject *module, PyObject *object)
{
    const KpArray *array = require_array(PyModule_GetState(module), object);
    KpReach reach = {0};
    if (!array)
        return NULL;
    kp_view_reach(&array->view, &reach);
    unsigned long long data = (uintptr_t)array->view.data;
    return Py_BuildValue("KK", data + reach.low, data + reach.high);
}

static PyObject *arrays_in(PyObject *module, PyObject *object)
{
    const KpArray *array = require_array(PyModule_GetState(module), object);
    return array ? kp_held_arrays(&array->view) : NULL;
}

static PyObject *repeated(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    PyObject *one, *shape;
    KpAxes axes;
    if (!PyArg_ParseTuple(arguments, "O!O", state->array_type, &one, &shape) ||
        !kp_read_axes(state, shape, NULL, 1, KP_MAX_RANK, &axes))
        return NULL;
    const KpView *view = &((KpArray *)one)->view;
    if (!kp_view_size(view))
        return kp_raise(state, KP_EXCEPTION_VALUE, "an empty array has no element to repeat");
    memset(axes.strides, 0, sizeof axes.strides);
    KpView many = kp_view_with(view, kp_element_of(view->type), &axes);
    return (PyObject *)kp_array_alias((KpArray *)one, &many);
}

static PyMethodDef functions[] = {
    {"_annotate_indirect", annotate_indirect, METH_VARARGS, "The type of a kind, dtype and ndim."},
    {"_make_indirect", make_indirect, METH_VARARGS, "An instance of a type, from its members."},
    {"_annotation_of", annotation_of, METH_O, "The type of such an instance."},
    {"_addresses_of", addresses_of, METH_O,
     "Where an array's memory begins and ends. Unlike `ptr`, this does not expose it."},
    {"_arrays_in", arrays_in, METH_O, "The arrays that an array's structs hold."},
    {"_repeated", repeated, METH_VARARGS,
     "A view of an array's first element, at every index of a shape."},
    {0},
};

bool kp_init_indirect(PyObject *module, KpState *Py_UNUSED(state))
{
    return PyModule_AddFunctions(module, functions) == 0;
}
