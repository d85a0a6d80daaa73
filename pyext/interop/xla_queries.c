#include "interop/xla.h"

#include "devices/device.h"
#include "errors.h"
#include "kernels/derivative.h"
#include "launches/launch.h"
#include "values/element.h"
#include "values/types.h"

#include "ir/elementwise.h"

#include <string.h>

/* Steals `item`, which may be NULL after a failure; then it releases the list too. */
static void set_item(PyObject **list, Py_ssize_t index, PyObject *item)
{
    if (!item || PyList_SetItem(*list, index, item) < 0)
        Py_CLEAR(*list);
}

static PyObject *constant(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    PyObject *dtype, *value;
    const char *what;
    KpType type;
    if (!PyArg_ParseTuple(arguments, "OOs", &dtype, &value, &what) ||
        !kp_read_dtype(state, dtype, &type))
        return NULL;
    if (kp_holds_arrays(type))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s holds arrays, which JAX cannot pass in a struct; make each a parameter",
                        what);
    char *bytes = PyMem_Calloc(1, kp_bytes_of(type));
    if (!bytes)
        return PyErr_NoMemory();
    PyObject *result = kp_element_from_python(state, value, type, what, bytes, NULL)
                           ? Py_BuildValue("(y#N)", bytes, (Py_ssize_t)kp_bytes_of(type),
                                           kp_element_to_python(state, type, bytes, NULL))
                           : NULL;
    PyMem_Free(bytes);
    return result;
}

static PyObject *revision(PyObject *module, PyObject *object)
{
    KpState *state = PyModule_GetState(module);
    KpKernel *kernel = (KpKernel *)object;
    return kp_check_kernel(state, object) && kp_refresh_kernel(state, kernel)
               ? Py_BuildValue("(KK)", (unsigned long long)kernel->settings.epoch,
                               (unsigned long long)kernel->unload_count)
               : NULL;
}

/* Whether its atomics are more than reductions, or updates of a thread's own element. */
static bool takes_turns(const KpParameterUse *use)
{
    return use->atomic && use->sharing == KP_SHARING_NONE && !use->only_sums;
}

static PyObject *study(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    KpKernel *kernel;
    PyObject *name, *device, *dim;
    KpExtents extents = {0};
    KpBuild *build;
    if (!PyArg_ParseTuple(arguments, "O!OO", state->kernel_type, &kernel, &name, &dim) ||
        (dim != Py_None && !kp_read_extents(state, kernel, dim, &extents)) ||
        !(device = kp_find_device(state, name)) ||
        !(build = kp_current_build(state, kernel, kp_cuda_of(device))))
        return NULL;
    bool follows = kp_address_use(build).follows;
    PyObject *list = PyList_New(kernel->leaves.count);
    for (uint32_t leaf = 0; list && leaf < kernel->leaves.count; leaf++) {
        const KpParameterUse *use = &build->plan.uses[leaf];
        bool fills =
            !follows && use->written && !use->read && kp_stores_own_element(build->program, leaf);
        set_item(&list, leaf,
                 Py_BuildValue("(NNNN)", PyBool_FromLong(use->read), PyBool_FromLong(use->written),
                               PyBool_FromLong(fills), PyBool_FromLong(takes_turns(use))));
    }
    bool is_elementwise = build->plan.rank == extents.rank && kp_is_elementwise(build->program);
    PyObject *ids = PyList_New(build->plan.directory_count);
    for (unsigned k = 0; ids && k < build->plan.directory_count; k++)
        set_item(&ids, k, PyLong_FromLong(build->plan.directories[k]));
    kp_build_release(build);
    return Py_BuildValue("(NNNN)", list, PyBool_FromLong(is_elementwise), PyBool_FromLong(follows),
                         ids);
}

static PyObject *describe_adjoint(KpKernel *adjoint, KpKernel *recording, uint32_t leaf_count)
{
    const KpDerived *derived = &adjoint->derivative->derived;
    PyObject *list = PyList_New(leaf_count);
    for (uint32_t leaf = 0; list && leaf < leaf_count; leaf++)
        set_item(&list, leaf,
                 Py_BuildValue("(NNN)", PyBool_FromLong(derived->uses[leaf].has_shadow),
                               PyBool_FromLong(derived->uses[leaf].needs_before),
                               PyBool_FromLong(derived->uses[leaf].needs_after)));
    return Py_BuildValue("(OONIN)", derived->program ? (PyObject *)adjoint : Py_None,
                         recording ? (PyObject *)recording : Py_None, list, derived->fixed_words,
                         PyBool_FromLong(derived->has_chain));
}

static KpKernel *derive(KpState *state, KpKernel *kernel, const KpDerivation *derivation)
{
    KpKernel *derived = kp_derived_kernel(state, kernel, derivation);
    if (derived && !kp_check_derivative(state, derived))
        Py_CLEAR(derived);
    return derived;
}

/* XLA gives each written array memory of its own, so nothing overlaps. */
static PyObject *differentiate(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    KpKernel *kernel;
    const char *varies;
    Py_ssize_t count;
    KpDerivation derivation;
    memset(&derivation, 0, sizeof derivation);
    if (!PyArg_ParseTuple(arguments, "O!Iy#", state->kernel_type, &kernel, &derivation.launch_rank,
                          &varies, &count) ||
        !kp_refresh_kernel(state, kernel))
        return NULL;
    if (!kernel->settings.enable_backward)
        return kp_raise(state, KP_EXCEPTION_RUNTIME,
                        "kernel `%U` has no adjoint, as it has enable_backward=False",
                        kernel->decorated.name);
    derivation.kind = KP_DERIVE_ADJOINT;
    derivation.stack_size = kernel->settings.ad_stack_size;
    for (uint32_t leaf = 0; leaf < kernel->leaves.count && leaf < count; leaf++)
        derivation.varies[leaf] = varies[leaf];
    KpKernel *adjoint = derive(state, kernel, &derivation), *recording = NULL;
    if (!adjoint)
        return NULL;
    const KpDerived *derived = &adjoint->derivative->derived;
    derivation.kind = KP_DERIVE_RECORDING;
    PyObject *result = NULL;
    if (!derived->program || !derived->logged_at ||
        (recording = derive(state, kernel, &derivation)))
        result = describe_adjoint(adjoint, recording, kernel->leaves.count);
    Py_XDECREF((PyObject *)recording);
    Py_DECREF(adjoint);
    return result;
}

static PyMethodDef functions[] = {
    {"_xla_constant", constant, METH_VARARGS, "A value as `dtype`: its bytes, and itself."},
    {"_xla_revision", revision, METH_O, "What changes whenever a kernel's code may have."},
    {"_study", study, METH_VARARGS, "The fields of a kernpkg._frameworks.Study."},
    {"_xla_differentiate", differentiate, METH_VARARGS,
     "A kernel's adjoint and recording, what the former needs of each array, and the log's form."},
    {0},
};

bool kp_init_xla_queries(PyObject *module, KpState *Py_UNUSED(state))
{
    return PyModule_AddFunctions(module, functions) == 0;
}
