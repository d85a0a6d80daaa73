/* kernpkg.Module: a name under which kernels share options. It lists its kernels and functions, but
 * holds only the newest top-level kernel of each name. Any other that is dropped is freed, with its
 * machine code. */
#ifndef KP_PYEXT_KERNEL_MODULE_H
#define KP_PYEXT_KERNEL_MODULE_H

#include "kernels/kernel.h"

typedef struct KpModule {
    PyObject ob_base;
    PyObject *name;
    PyObject *overrides;           /* a dict, for kp_read_settings */
    PyObject *top_level;           /* a dict of kernels, by the name of their Python function */
    KpDecorated *members;          /* the newest first */
    struct KpModule *next, **link; /* in state->all_modules, which holds no references */
} KpModule;

bool kp_init_modules(PyObject *core, KpState *state);
/* For when the state is freed. At exit, a Module in a cycle can outlast it. */
void kp_detach_modules(KpState *state);

/* Whether a decorator's `module` argument, which may be NULL, asks for a module of its own. */
bool kp_is_unique(PyObject *module);
/* The Module that such an argument means, for a function that is decorated as `name`. */
PyObject *kp_module_for(KpState *state, PyObject *module, PyObject *function, PyObject *name);

/* Lists a kernel or a function in its module. */
void kp_module_add(KpDecorated *member);
/* Holds the kernel if a `def` at the top level of an imported Python module made it. */
bool kp_module_hold(KpDecorated *kernel);
/* Takes one that is not listed. */
void kp_module_remove(KpDecorated *member);
/* A list of those that are not generic, in the order of decoration. Raises if it would be empty. */
PyObject *kp_module_kernels(KpModule *module);

#endif
