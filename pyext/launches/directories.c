#include "launches/directories.h"

#include "arrays/array.h"
#include "errors.h"

#include "ir/directory.h"

#include <string.h>

static const char structures[] = "kernpkg._geometry._structure";

enum { LISTED_DEVICE, LISTED_DIRECTORY, LISTED_RECORD };

/* These two give a list of arrays, the first of which is the directory. It must not be changed. */
static PyObject *whole_directory(KpState *state, PyObject *device)
{
    PyObject *known = PyDict_GetItem(state->whole_directories, device);
    return known && PyList_Size(known) > 0
               ? Py_NewRef(known)
               : kp_call_python(structures, "whole_directory", "(O)", device);
}

static PyObject *directory_of(KpState *state, PyObject *device, uint64_t id)
{
    PyObject *directory = NULL, *record = NULL, *found = NULL;
    PyObject *key = PyLong_FromUnsignedLongLong(id);
    if (!key)
        return NULL;
    PyObject *entry = Py_XNewRef(PyDict_GetItem(state->structures, key));
    if (!entry || PyTuple_GetItem(entry, LISTED_DEVICE) != device)
        found = whole_directory(state, device);
    else if ((directory = PyObject_CallNoArgs(PyTuple_GetItem(entry, LISTED_DIRECTORY))) &&
             (record = PyObject_CallNoArgs(PyTuple_GetItem(entry, LISTED_RECORD))))
        found = directory == Py_None || record == Py_None
                    ? whole_directory(state, device)
                    : Py_BuildValue("[OO]", directory, record);
    Py_XDECREF(record);
    Py_XDECREF(directory);
    Py_XDECREF(entry);
    Py_DECREF(key);
    return found;
}

static PyObject *find_directory(const KpKernel *kernel, int source, PyObject *device,
                                const KpBlock *block)
{
    KpState *state = kp_state_of((PyObject *)kernel);
    if (source == KP_ANY_ID)
        return whole_directory(state, device);
    uint64_t id;
    memcpy(&id, block->bytes + kp_argument_offset(kernel->leaves.types, (uint32_t)source),
           sizeof id);
    return directory_of(state, device, id);
}

static bool are_arrays(KpState *state, PyObject *list)
{
    bool are = PyList_Check(list) && PyList_Size(list) > 0;
    for (Py_ssize_t at = 0; are && at < PyList_Size(list); at++)
        are = kp_is_array(state, PyList_GetItem(list, at));
    return are || kp_raise(state, KP_EXCEPTION_INTERNAL, "a directory is not a list of arrays");
}

PyObject *kp_pack_directories(const KpKernel *kernel, const KpBuild *build, PyObject *device,
                              KpBlock *block)
{
    const KpLeaves *leaves = &kernel->leaves;
    char *slot = block->bytes + kp_argument_offset(leaves->types, leaves->count);
    PyObject *all = PyList_New(0);
    for (unsigned k = 0; all && k < build->plan.directory_count; k++, slot += sizeof(uint64_t)) {
        PyObject *arrays = find_directory(kernel, build->plan.directories[k], device, block);
        if (arrays && are_arrays(kp_state_of((PyObject *)kernel), arrays) &&
            PyList_SetSlice(all, 0, 0, arrays) == 0)
            memcpy(slot, &((KpArray *)PyList_GetItem(all, 0))->view.data, sizeof(uint64_t));
        else
            Py_CLEAR(all);
        Py_XDECREF(arrays);
    }
    return all;
}

PyObject *kp_follow_gradients(PyObject *arrays)
{
    if (arrays && !kp_succeeded(kp_call_python(structures, "follow_gradients", "(O)", arrays)))
        Py_CLEAR(arrays);
    return arrays;
}

static PyObject *record_kind(PyObject *module, PyObject *records)
{
    KpState *state = PyModule_GetState(module);
    if (!kp_is_array(state, records))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "_record_kind() takes an array");
    KpType element = kp_element_of(((KpArray *)records)->view.type);
    return PyLong_FromUnsignedLongLong(kp_record_kind(element));
}

static PyMethodDef functions[] = {
    {"_record_kind", record_kind, METH_O,
     "_record_kind(records, /)\n--\n\nWhat stands for an array's element type in a directory."},
    {0},
};

bool kp_init_directories(PyObject *module, KpState *state)
{
    return (state->structures = PyDict_New()) && (state->whole_directories = PyDict_New()) &&
           PyModule_AddObjectRef(module, "_structures", state->structures) == 0 &&
           PyModule_AddObjectRef(module, "_whole_directories", state->whole_directories) == 0 &&
           PyModule_AddFunctions(module, functions) == 0;
}
