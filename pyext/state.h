/* The state of kernpkg._core. Every file in pyext/ includes this before any system header.
 *
 * Unless a header says otherwise, its functions need the GIL, return new references, and report
 * failure by raising and returning NULL or false. */
#ifndef KP_PYEXT_STATE_H
#define KP_PYEXT_STATE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "base/error.h"
#include "ir/compound.h"
#include "names.h"

/* Each derives from kernpkg.Error and from the built-in classes beside it. */
typedef enum KpException {
    KP_EXCEPTION_BASE,
    KP_EXCEPTION_COMPILE,           /* RuntimeError; the next five derive from it */
    KP_EXCEPTION_COMPILE_TYPE,      /* TypeError */
    KP_EXCEPTION_COMPILE_NAME,      /* KeyError */
    KP_EXCEPTION_COMPILE_ATTRIBUTE, /* AttributeError */
    KP_EXCEPTION_COMPILE_VALUE,     /* ValueError */
    KP_EXCEPTION_COMPILE_INDEX,     /* IndexError */
    KP_EXCEPTION_INDEX,             /* IndexError */
    KP_EXCEPTION_ZERO_DIVISION,     /* ZeroDivisionError */
    KP_EXCEPTION_FLOATING_POINT,    /* FloatingPointError */
    KP_EXCEPTION_ASSERTION,         /* AssertionError */
    KP_EXCEPTION_ARGUMENT,          /* RuntimeError, TypeError: a wrong count, type or layout */
    KP_EXCEPTION_OVERFLOW,          /* RuntimeError, OverflowError: a number does not fit */
    KP_EXCEPTION_VALUE,             /* RuntimeError, ValueError */
    KP_EXCEPTION_DEVICE,            /* RuntimeError, ValueError */
    KP_EXCEPTION_OPTION,            /* AttributeError, ValueError: no option has the name */
    KP_EXCEPTION_MEMBER,            /* AttributeError, RuntimeError */
    KP_EXCEPTION_SUBSCRIPT,         /* KeyError, TypeError */
    KP_EXCEPTION_RUNTIME,           /* RuntimeError */
    KP_EXCEPTION_UNSUPPORTED,       /* NotImplementedError */
    KP_EXCEPTION_MEMORY,            /* MemoryError */
    KP_EXCEPTION_INTERNAL,          /* RuntimeError */
    KP_EXCEPTION_COUNT,
} KpException;

typedef struct KpState {
    /* Everything before `objects_end` is an owned reference or NULL. The module traverses and
     * clears that stretch as one array, so a new object needs only its field. */
    PyObject *names[KP_NAME_COUNT];
    PyObject *exceptions[KP_EXCEPTION_COUNT];
    PyTypeObject *scalar_base, *scalar_types[KP_SCALAR_END];
    PyTypeObject *operand_base, *tensor_bases[KP_KIND_STRUCT]; /* the first is the others' base */
    PyTypeObject *struct_base, *layout_type;
    PyObject *tensor_classes, *tensor_types; /* dicts from a KpType to its class, and back */
    PyObject *struct_layouts;                /* a dict by KpType */
    PyObject *wildcards[KP_FIRST_COMPOUND], *enum_metaclass, *alias_classes;
    PyTypeObject *annotation_type, *array_type, *device_type, *stream_type, *event_type;
    PyTypeObject *holdings_type, *graph_type;
    PyObject *buffer_formats; /* a dict by struct type; NULL until one is exported */
    PyObject *cpu;
    PyObject *devices;        /* a dict by name of the CPU and the CUDA devices found so far */
    PyObject *chosen_device;  /* by set_device or a scope; NULL if neither has */
    PyObject *default_device; /* NULL until it is needed, since choosing starts the driver */
    PyTypeObject *builtin_type, *function_type, *kernel_type, *module_type, *command_type;
    PyTypeObject *python_function_type, *grad_type;
    PyObject *builtin_aliases;   /* a dict from Python's `abs`, `math.sin` and so on to ours */
    PyObject *builtin_functions; /* a dict by name */
    PyObject *static_builtin;
    PyObject *unbound;     /* what a kernel remembers of a name that had no value */
    PyObject *modules;     /* a dict of kernpkg.Module by name */
    PyObject *map_kernels; /* a dict; see map_kernel.c */
    PyObject *structures, *whole_directories; /* dicts; see directories.h */
    PyTypeObject *lease_type;
    /* NULL until a tensor is seen or asked for; see _torch/memory.py. */
    PyTypeObject *torch_tensor_type, *descriptor_type;
    PyObject *torch_scalars, *torch_is_grad_enabled, *torch_increment_version;
    PyObject *settings_owner;
    PyObject *objects_end;

    uint64_t config_epoch;                   /* never 0; moves whenever an option is set */
    int log_level;                           /* what `log_level`, `verbose` and `quiet` come to */
    bool has_wide_floats, has_wide_integers; /* read them through kp_default_types */
    bool has_used_default_types;             /* so they can no longer change */
    bool has_located_toolkit;
    bool times_launches;        /* between timing_begin() and timing_end() */
    bool returns_plain_scalars; /* `legacy_scalar_return_types` */
    struct KpModule *all_modules;
    struct KpTape *tapes;
    struct KpTangents *open_tangents; /* a list, which holds a reference to each */
    struct KpCapture *captures;
    uint64_t capture_count;
    int watcher_count;        /* of the tapes and tangents that must hear of writes; see watch.h */
    uint64_t unique_count;    /* of the modules made by module="unique" */
    struct KpMemoEntry *memo; /* the KpMemo of operators and built-ins */

    struct KpSettings *settings; /* read them through kp_global_settings */
} KpState;

/* For an instance of one of our types that cannot be subclassed from Python. Never fails. */
static inline KpState *kp_state_of(PyObject *self)
{
    return PyType_GetModuleState(Py_TYPE(self));
}

/* Creates a heap type and adds it to the module under the last part of its name. */
PyTypeObject *kp_add_type(PyObject *module, PyType_Spec *spec, PyTypeObject *base);

/* The tp_traverse of an object that refers to nothing but its type. */
int kp_traverse_type(PyObject *self, visitproc visit, void *arg);

/* A dict's item, borrowed; raises if there is none. PyDict_GetItemString would pass off a lack of
 * memory as a lack of the item. */
PyObject *kp_item_named(PyObject *dict, const char *name);

/* Unlike a thread's identifier, this is never given to another. */
static inline uint64_t kp_thread_number(void)
{
    return PyThreadState_GetID(PyThreadState_Get());
}

/* `from module_name import name`. */
PyObject *kp_import_name(const char *module_name, const char *name);
/* Imports a module and calls one of its functions; `format` builds the tuple of arguments. */
PyObject *kp_call_python(const char *module_name, const char *name, const char *format, ...);

/* Drops the result of a call that was made for its effect. */
static inline bool kp_succeeded(PyObject *result)
{
    bool ok = result != NULL;
    Py_XDECREF(result);
    return ok;
}

/* The result of a function that is called for its effect. */
static inline PyObject *kp_none_if(bool done)
{
    return done ? Py_NewRef(Py_None) : NULL;
}

/* For PyMethodDef rows, whose functions have several signatures. */
#define KP_METHOD(function) ((PyCFunction)(void (*)(void))(function))

#endif
