/* kernpkg._core: the module, its state and the order in which its parts start. */
#define KP_DEFINE_NUMPY_API
#include "numpy_api.h"

#include "algorithms/map.h"
#include "algorithms/tree.h"
#include "algorithms/utils.h"
#include "arrays/array.h"
#include "arrays/holdings.h"
#include "arrays/indirect.h"
#include "devices/device.h"
#include "devices/event.h"
#include "devices/stream.h"
#include "errors.h"
#include "functions/builtin.h"
#include "functions/decorated.h"
#include "functions/function.h"
#include "functions/grad.h"
#include "functions/pickling.h"
#include "functions/rules.h"
#include "gradients/tangents.h"
#include "gradients/tape.h"
#include "graphs/capture.h"
#include "interop/adopt.h"
#include "interop/loan.h"
#include "interop/torch_tensor.h"
#include "interop/xla.h"
#include "kernels/archive.h"
#include "kernels/kernel.h"
#include "kernels/kernel_module.h"
#include "kernels/probe.h"
#include "launches/command.h"
#include "launches/directories.h"
#include "launches/launch.h"
#include "machine.h"
#include "settings.h"
#include "values/annotation.h"
#include "values/scalar.h"
#include "values/struct.h"
#include "values/tensor.h"
#include "values/types.h"

#include "runtime/fork.h"

#include <stddef.h>

enum { OBJECT_COUNT = offsetof(KpState, objects_end) / sizeof(PyObject *) };

PyTypeObject *kp_add_type(PyObject *module, PyType_Spec *spec, PyTypeObject *base)
{
    PyObject *type = PyType_FromModuleAndSpec(module, spec, (PyObject *)base);
    if (type && PyModule_AddType(module, (PyTypeObject *)type) < 0)
        Py_CLEAR(type);
    return (PyTypeObject *)type;
}

int kp_traverse_type(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    return 0;
}

PyObject *kp_item_named(PyObject *dict, const char *name)
{
    PyObject *item = PyMapping_GetItemString(dict, name);
    Py_XDECREF(item);
    return item;
}

PyObject *kp_import_name(const char *module_name, const char *name)
{
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *found = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return found;
}

/* For `print_full_traceback`. The pending exception stays, whatever goes wrong here. */
static void hide_frames(void)
{
    PyObject *exception = kp_fetch_exception();
    PyObject *hide = kp_import_name("kernpkg._report", "hide_frames");
    Py_XDECREF(hide ? PyObject_CallFunctionObjArgs(hide, exception, NULL) : NULL);
    Py_XDECREF(hide);
    PyErr_Restore(Py_NewRef((PyObject *)Py_TYPE(exception)), exception,
                  PyException_GetTraceback(exception));
}

PyObject *kp_call_python(const char *module_name, const char *name, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *module = NULL, *function = NULL, *result = NULL;
    if (arguments && (module = PyImport_ImportModule(module_name)) &&
        (function = PyObject_GetAttrString(module, name)))
        result = PyObject_CallObject(function, arguments);
    if (function && !result)
        hide_frames();
    Py_XDECREF(function);
    Py_XDECREF(module);
    Py_XDECREF(arguments);
    return result;
}

static bool init_names(PyObject *module, KpState *state)
{
    (void)module;
    static const char *const texts[KP_NAME_COUNT] = {
#define X(name) [KP_NAME_##name] = #name,
        KP_NAMES(X)
#undef X
    };
    for (int name = KP_NAME_END + 1; name < KP_NAME_COUNT; name++)
        if (!(state->names[name] = PyUnicode_InternFromString(texts[name])))
            return false;
    return true;
}

/* A part may use those above it. */
static bool (*const parts[])(PyObject *module, KpState *state) = {
    init_names,       /* interned keywords */
    kp_init_errors,   /* Error and its subclasses */
    kp_init_settings, /* the hook that kernpkg.config calls */
    kp_init_machine,
    kp_init_adoption,
    kp_init_operands,         /* the operators of the next two */
    kp_init_scalars,          /* float32 and its kin */
    kp_init_types,            /* Scalar, Float, Int */
    kp_init_tensors,          /* vec3, mat33, types.vector */
    kp_init_structs,          /* what @struct builds on */
    kp_init_annotations,      /* array2d, ref */
    kp_init_devices,          /* Device */
    kp_init_device_functions, /* get_device, synchronize */
    kp_init_pools,            /* set_mempool_enabled, set_peer_access_enabled */
    kp_init_events,           /* Event */
    kp_init_streams,          /* Stream */
    kp_init_scopes,           /* ScopedDevice, ScopedStream */
    kp_init_indirect,         /* indexed and fabric arrays */
    kp_init_graphs,           /* Graph, and captures */
    kp_init_holdings,         /* what keeps the arrays in structs alive */
    kp_init_array,            /* array */
    kp_init_array_functions,  /* zeros, copy, from_numpy */
    kp_init_torch,            /* the memory of tensors */
    kp_init_directories,      /* the ids of meshes, trees and grids */
    kp_init_builtins,         /* sin, tid and the rest of the table */
    kp_init_modules,          /* Module, set_module_options */
    kp_init_decoration,       /* what the next two share */
    kp_init_functions,        /* Function, func */
    kp_init_rules,            /* func_grad, func_replay */
    kp_init_grad,             /* what grad() gives */
    kp_init_kernels,          /* Kernel, kernel */
    kp_init_commands,         /* Launch */
    kp_init_launch,           /* launch */
    kp_init_map,              /* map */
    kp_init_tapes,            /* what Tape builds on */
    kp_init_tangents,         /* forward mode */
    kp_init_trees,            /* their builders */
    kp_init_utils,            /* sorts and scans */
    kp_init_archive_saving,   /* for compile_aot_module */
    kp_init_archive_loading,  /* for load_aot_module */
    kp_init_loans,            /* arrays that last for one call */
    kp_init_xla_queries,      /* these three are for JAX */
    kp_init_xla_calls,
    kp_init_xla_callbacks,
    kp_init_pickling, /* for kernpkg._pickling */
    kp_init_probes,   /* for our tests */
};

static int execute(PyObject *module)
{
    if (_import_array() < 0 || PyModule_AddStringConstant(module, "__version__", KP_VERSION) < 0)
        return -1;
    for (size_t part = 0; part < KP_COUNT(parts); part++)
        if (!parts[part](module, PyModule_GetState(module)))
            return -1;
    Py_AtExit(kp_end_compiling);
    return 0;
}

static int traverse(PyObject *module, visitproc visit, void *arg)
{
    PyObject **objects = PyModule_GetState(module);
    for (size_t index = 0; index < OBJECT_COUNT; index++)
        Py_VISIT(objects[index]);
    return 0;
}

static int clear(PyObject *module)
{
    PyObject **objects = PyModule_GetState(module);
    for (size_t index = 0; index < OBJECT_COUNT; index++)
        Py_CLEAR(objects[index]);
    return 0;
}

static void free_module(void *module)
{
    KpState *state = PyModule_GetState(module);
    clear(module);
    kp_forget(&state->memo);
    kp_detach_modules(state);
    kp_detach_tapes(state);
}

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "kernpkg._core",
    .m_doc = "The objects and the compiler behind kernpkg.",
    .m_size = sizeof(KpState),
    .m_slots = (PyModuleDef_Slot[]){{Py_mod_exec, execute}, {0}},
    .m_traverse = traverse,
    .m_clear = clear,
    .m_free = free_module,
};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    return PyModuleDef_Init(&definition);
}
