#include "machine.h"

#include "devices/device.h"
#include "unlocked.h"

#include "runtime/cache.h"
#include "runtime/cores.h"
#include "runtime/cpu.h"

#include <llvm/Config/llvm-config.h>

static PyObject *describe_cpu(PyObject *module, PyObject *Py_UNUSED(arguments))
{
    KpError error = {0};
    const KpCpu *cpu = kp_cpu_for(NULL, &error);
    if (!kp_check(PyModule_GetState(module), cpu, &error))
        return NULL;
    return Py_BuildValue("(sssII)", LLVM_VERSION_STRING, cpu->name, cpu->named_features,
                         cpu->target.vector_bytes, kp_count_cores());
}

static PyObject *cuda_obstacle(PyObject *module, PyObject *Py_UNUSED(arguments))
{
    if (!kp_locate_toolkit(PyModule_GetState(module)))
        return NULL;
    KpError reason = {0};
    PyObject *text = kp_can_run_on_cuda(&reason) ? Py_NewRef(Py_None)
                                                 : PyUnicode_FromFormat("%s", reason.message);
    kp_error_clear(&reason);
    return text;
}

static PyObject *is_cache_entry(PyObject *Py_UNUSED(module), PyObject *given)
{
    PyObject *path;
    if (!PyUnicode_FSConverter(given, (void *)&path))
        return NULL;
    bool is_entry = kp_cache_is_entry(PyBytes_AsString(path));
    Py_DECREF(path);
    return PyBool_FromLong(is_entry);
}

static PyMethodDef functions[] = {
    {"_describe_cpu", describe_cpu, METH_NOARGS,
     "LLVM's version; the CPU's name, features, bytes in a vector and usable cores."},
    {"_cuda_obstacle", cuda_obstacle, METH_NOARGS, "Why kernels cannot run on CUDA, or None."},
    {"_is_cache_entry", is_cache_entry, METH_O, "Whether a file is one of the cache's."},
    {0},
};

bool kp_init_machine(PyObject *module, KpState *Py_UNUSED(state))
{
    return PyModule_AddFunctions(module, functions) == 0;
}
