/* What kernels and functions share: a Python function, read into a KpDefinition at decoration. */
#ifndef KP_PYEXT_DECORATED_H
#define KP_PYEXT_DECORATED_H

#include "state.h"

#include "base/arena.h"
#include "lang/syntax.h"

#include <structmember.h>

/* Its definition never changes once made. Like a tuple it needs no tp_clear, since a cycle through
 * it also passes through a dict or a list. */
typedef struct KpDecorated {
    PyObject ob_base;
    KpDefinition definition; /* its `handle` is this object */
    KpArena arena;           /* holds the definition */
    PyObject *kept;          /* a list of the objects that the definition points into */
    PyObject *function, *name, *module;
    PyObject *cells, *globals, *builtins; /* dicts; the first maps a name to its closure cell */
    PyObject *dict, *weak_references;
    struct KpDecorated *original; /* what kp_derive made it from, or NULL; `kept` holds that */
    /* In its module's list, which holds no references. `link` is what points to this one. */
    struct KpDecorated *next, **link;
} KpDecorated;

bool kp_init_decoration(PyObject *module, KpState *state);

/* An instance of `type`, which starts with a KpDecorated. `name` and `module` are the decorator's
 * arguments, or NULL. */
KpDecorated *kp_decorate(KpState *state, PyTypeObject *type, PyObject *function, PyObject *name,
                         PyObject *module);
/* An object of the same type with a copy of the definition, for the caller to alter. */
KpDecorated *kp_derive(KpDecorated *original);
/* Raises unless the function is all that a decorator is given by position. */
bool kp_check_decorator_call(KpState *state, const char *decorator, PyObject *arguments);
/* What `@decorator(keywords)` stands for; `decorator` is an attribute of the module `core`. */
PyObject *kp_partial_decorator(PyObject *core, const char *decorator, PyObject *keywords);

/* Slots for both types. */
int kp_decorated_traverse(PyObject *object, visitproc visit, void *arg);
void kp_decorated_dealloc(PyObject *object);
PyObject *kp_decorated_repr(PyObject *self);
extern PyMemberDef kp_decorated_members[];

/* Raises unless a constructor's argument, which only Warp's own compiler could use, is left out or
 * is empty. */
bool kp_refuse_argument(KpState *state, const char *name, PyObject *value);

/* A closure variable, global or built-in as it is now, or NULL if it is unbound. */
bool kp_find_name(const KpDecorated *self, PyObject *name, PyObject **found);

/* Steals `object`, which then lasts as long as `self`, and returns it borrowed. Takes NULL. */
PyObject *kp_keep(KpDecorated *self, PyObject *object);
/* Zeroed memory that lasts as long as `self`. */
void *kp_keep_memory(KpDecorated *self, size_t size_bytes);
/* Steals a str, and returns its UTF-8, which lasts as long as `self`. Takes NULL. */
const char *kp_keep_text(KpDecorated *self, PyObject *text);

/* Raises a compile error that points at `node`. The format is PyUnicode_FromFormat's. */
bool kp_raise_at(const KpDecorated *self, const KpNode *node, KpErrorKind kind, const char *format,
                 ...);

/* Fills in the parameters and the result, from the function and its `ast.FunctionDef`. If they name
 * a feature that kernpkg lacks, *refusal becomes a statement that says so. */
bool kp_read_parameters(KpDecorated *self, PyObject *tree, const KpNode **refusal);
/* Fills in the header and the body. */
bool kp_read_body(KpDecorated *self, PyObject *tree);
/* Gives `node` the position of a node of Python's tree. */
bool kp_read_position(PyObject *tree, KpNode *node);

/* Steals `object`, which may be NULL, and gives it back; but in the library, `float` and `int`
 * become float32 and int32, and a class that has `_in_kernels_` becomes that. */
PyObject *kp_as_meant_in(const KpDecorated *self, PyObject *object);

#endif
