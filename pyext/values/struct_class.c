#include "values/struct.h"

#include "arrays/indirect.h"
#include "errors.h"
#include "kernels/kernel_module.h"
#include "values/types.h"

KpLayout *kp_layout_of_class(KpState *state, PyTypeObject *class)
{
    PyObject *attributes = PyObject_GenericGetDict((PyObject *)class, NULL);
    PyObject *layout = PyDict_GetItem(attributes, state->names[KP_NAME__layout_]);
    Py_DECREF(attributes);
    return layout && Py_IS_TYPE(layout, state->layout_type) ? (KpLayout *)layout : NULL;
}

KpType kp_type_of_struct_class(KpState *state, PyTypeObject *class)
{
    const KpLayout *layout = kp_layout_of_class(state, class);
    return layout ? layout->type : KP_VOID;
}

/* That of an indirect array is made when it is first needed. Many share a class. */
static PyObject *add_indirect_layout(KpState *state, KpType type, PyObject *key)
{
    const KpCompound *form = kp_compound(type);
    KpLayout *layout = (KpLayout *)PyType_GenericAlloc(state->layout_type, 0);
    bool ok = layout && (layout->indices = PyDict_New()) &&
              (layout->class = (PyTypeObject *)kp_call_python(KP_INDIRECT_MODULE, "class_of", "(i)",
                                                              form->indirection));
    for (uint32_t k = 0; ok && k < form->count; k++) {
        PyObject *position = PyLong_FromUnsignedLong(k);
        ok =
            position && PyDict_SetItemString(layout->indices, form->members[k].name, position) == 0;
        Py_XDECREF(position);
    }
    if (ok)
        layout->type = type;
    ok = ok && PyDict_SetItem(state->struct_layouts, key, (PyObject *)layout) == 0;
    Py_XDECREF((PyObject *)layout);
    return ok ? (PyObject *)layout : NULL;
}

KpLayout *kp_layout_of_type(KpState *state, KpType type)
{
    PyObject *key = PyLong_FromUnsignedLong(type);
    PyObject *layout = key ? PyDict_GetItem(state->struct_layouts, key) : NULL;
    if (key && !layout && kp_indirection_of(type))
        layout = add_indirect_layout(state, type, key);
    else if (key && !layout)
        kp_raise(state, KP_EXCEPTION_RUNTIME, "struct `%s` has not been defined with @struct",
                 kp_element_name(type));
    Py_XDECREF(key);
    return (KpLayout *)layout;
}

PyTypeObject *kp_struct_class(KpState *state, KpType type)
{
    const KpLayout *layout = kp_layout_of_type(state, type);
    return layout ? layout->class : NULL;
}

static int layout_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((KpLayout *)self)->class);
    Py_VISIT(((KpLayout *)self)->inner);
    return 0;
}

static void layout_dealloc(PyObject *self)
{
    PyTypeObject *class = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_XDECREF((PyObject *)((KpLayout *)self)->class);
    Py_XDECREF(((KpLayout *)self)->indices);
    Py_XDECREF(((KpLayout *)self)->inner);
    PyObject_GC_Del(self);
    Py_DECREF((PyObject *)class);
}

/* For cloudpickle, which copies a class attribute by attribute. */
static PyObject *layout_reduce(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    return kp_call_python("kernpkg._struct", "reduce_layout", "(O)", ((KpLayout *)self)->class);
}

static PyMethodDef layout_methods[] = {{"__reduce__", layout_reduce, METH_NOARGS, NULL}, {0}};

static PyType_Spec layout_spec = {
    .name = "kernpkg._core.StructLayout",
    .basicsize = sizeof(KpLayout),
    .flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_traverse, layout_traverse},
                             {Py_tp_dealloc, layout_dealloc},
                             {Py_tp_methods, layout_methods},
                             {0}},
};

static bool read_member(KpLayout *layout, const char *struct_name, PyObject *pair, Py_ssize_t index,
                        KpMember *member)
{
    KpState *state = kp_state_of((PyObject *)layout);
    PyObject *annotation;
    if (!PyArg_ParseTuple(pair, "sO", &member->name, &annotation))
        return false;
    KpType type = member->type = kp_type_from_python(state, annotation);
    if (type == KP_VOID || kp_is_generic(type) || kp_kind_of(type) == KP_KIND_TUPLE)
        return kp_raise(
            state, KP_EXCEPTION_COMPILE_TYPE,
            "member `%s` of struct `%s` is annotated with %R; a member needs a concrete "
            "type such as float, kernpkg.vec3, kernpkg.array[float] or another struct",
            member->name, struct_name, annotation);
    PyObject *inner = kp_kind_of(type) == KP_KIND_STRUCT && !kp_indirection_of(type)
                          ? (PyObject *)kp_layout_of_class(state, (PyTypeObject *)annotation)
                          : Py_None;
    PyTuple_SetItem(layout->inner, index, Py_NewRef(inner));
    PyObject *position = PyLong_FromSsize_t(index);
    bool ok = position && PyDict_SetItem(layout->indices, PyTuple_GetItem(pair, 0), position) == 0;
    Py_XDECREF(position);
    return ok;
}

static bool read_members(KpLayout *layout, const char *name, PyObject *pairs)
{
    Py_ssize_t count = PyTuple_Size(pairs);
    KpMember *members = PyMem_Calloc((size_t)count, sizeof(*members));
    if (!members)
        return PyErr_NoMemory();
    bool ok = (layout->indices = PyDict_New()) && (layout->inner = PyTuple_New(count));
    for (Py_ssize_t k = 0; ok && k < count; k++)
        ok = read_member(layout, name, PyTuple_GetItem(pairs, k), k, &members[k]);
    if (ok && !(layout->type = kp_struct_type(name, members, (uint32_t)count)))
        ok = kp_raise(kp_state_of((PyObject *)layout), KP_EXCEPTION_COMPILE_VALUE,
                      "struct `%s` is too large: the limits are %d bytes and %d levels of structs",
                      name, KP_MAX_COMPOUND_BYTES, KP_MAX_COMPOUND_DEPTH);
    PyMem_Free(members);
    return ok;
}

static PyObject *define_struct(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    PyObject *class, *name, *pairs, *home, *key = NULL, *result = NULL;
    const char *text;
    if (!PyArg_ParseTuple(arguments, "O!UO!O", &PyType_Type, &class, &name, &PyTuple_Type, &pairs,
                          &home) ||
        !(text = PyUnicode_AsUTF8AndSize(name, NULL)))
        return NULL;
    if (!PyType_IsSubtype((PyTypeObject *)class, state->struct_base))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "%R does not derive from StructBase", class);
    KpLayout *layout = (KpLayout *)PyType_GenericAlloc(state->layout_type, 0);
    if (!layout)
        return NULL;
    layout->class = (PyTypeObject *)Py_NewRef(class);
    if (read_members(layout, text, pairs) &&
        PyObject_SetAttr(class, state->names[KP_NAME__layout_], (PyObject *)layout) == 0 &&
        (key = PyLong_FromUnsignedLong(layout->type)) &&
        PyDict_SetItem(state->struct_layouts, key, (PyObject *)layout) == 0)
        result = Py_BuildValue("ON", key, kp_module_for(state, home, class, name));
    Py_XDECREF(key);
    Py_DECREF((PyObject *)layout);
    return result;
}

static PyMethodDef functions[] = {
    {"define_struct", define_struct, METH_VARARGS,
     "Gives a class its name, its (name, annotation) pairs and its `module` argument. Returns a "
     "number that identical definitions share, and the Module."},
    {0},
};

bool kp_init_structs(PyObject *module, KpState *state)
{
    return (state->struct_base = kp_add_type(module, &kp_struct_spec, NULL)) &&
           (state->layout_type = kp_add_type(module, &layout_spec, NULL)) &&
           (state->struct_layouts = PyDict_New()) && PyModule_AddFunctions(module, functions) == 0;
}
