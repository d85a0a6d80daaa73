#include "arrays/holdings.h"

#include "arrays/array.h"
#include "devices/device.h"
#include "errors.h"
#include "launches/placement.h"
#include "numpy_api.h"

#include <string.h>

typedef struct Holdings {
    PyObject ob_base;
    PyObject *arrays; /* a dict, by Key */
    int64_t size_bytes;
    /* Of any that it has held, so that a launch need not visit thousands. */
    bool has_read_only, has_device_memory, has_holdings, has_lent;
} Holdings;

/* With no padding, since its bytes are compared. */
typedef struct Key {
    KpStoredArray stored;
    uint64_t type;
} Key;

static PyObject *make_key(KpStoredArray stored, KpType type)
{
    stored.gradient = 0;
    return PyBytes_FromStringAndSize((const char *)&(Key){stored, type}, sizeof(Key));
}

PyObject *kp_holdings_new(KpState *state, int64_t size_bytes)
{
    Holdings *holdings = (Holdings *)PyType_GenericAlloc(state->holdings_type, 0);
    if (holdings && !(holdings->arrays = PyDict_New()))
        Py_CLEAR(holdings);
    if (holdings)
        holdings->size_bytes = size_bytes;
    return (PyObject *)holdings;
}

PyObject *kp_exporter_of(KpState *state, PyObject *memoryview)
{
    PyObject *exporter = PyObject_GetAttr(memoryview, state->names[KP_NAME_obj]);
    Py_XDECREF(exporter);
    PyErr_Clear();
    return exporter;
}

PyObject *kp_holdings_behind(KpState *state, PyObject *ndarray)
{
    PyObject *base = ndarray;
    while (base && (PyArray_Check(base) || PyMemoryView_Check(base)))
        base =
            PyArray_Check(base) ? PyArray_BASE((PyArrayObject *)base) : kp_exporter_of(state, base);
    return base && kp_is_array(state, base) ? ((KpArray *)base)->view.holdings : NULL;
}

PyObject *kp_held_arrays(const KpView *view)
{
    return view->holdings ? PyDict_Values(((Holdings *)view->holdings)->arrays) : PyList_New(0);
}

static bool enter(Holdings *holdings, PyObject *dict, PyObject *arrays)
{
    bool done = true;
    for (Py_ssize_t index = 0; done && index < PyList_Size(arrays); index++) {
        PyObject *array = PyList_GetItem(arrays, index);
        const KpView *view = &((KpArray *)array)->view;
        holdings->has_read_only |= !view->writable;
        holdings->has_device_memory |= view->device != NULL;
        holdings->has_holdings |= view->holdings != NULL;
        holdings->has_lent |= ((KpArray *)array)->is_lent;
        KpStoredArray stored = {.data = (uintptr_t)view->data};
        memcpy(stored.shape, view->shape, sizeof stored.shape);
        memcpy(stored.strides, view->strides, sizeof stored.strides);
        PyObject *key = make_key(stored, view->type);
        done = key && PyDict_SetItem(dict, key, array) == 0;
        Py_XDECREF(key);
    }
    return done;
}

bool kp_hold(const KpView *view, PyObject *arrays)
{
    Holdings *holdings = (Holdings *)view->holdings;
    return !holdings || enter(holdings, holdings->arrays, arrays);
}

bool kp_holds_read_only(const KpView *view)
{
    return view->holdings && ((Holdings *)view->holdings)->has_read_only;
}

bool kp_hold_only(const KpView *view, int64_t count, PyObject *arrays)
{
    Holdings *holdings = (Holdings *)view->holdings;
    if (!holdings || !kp_view_is_contiguous(view) ||
        count * kp_element_bytes(view->type) != holdings->size_bytes)
        return true;
    PyObject *dropped = PyDict_New();
    bool done = dropped && enter(holdings, dropped, arrays);
    if (done) {
        PyObject *kept = dropped;
        dropped = holdings->arrays;
        holdings->arrays = kept;
    }
    Py_XDECREF(dropped);
    return done;
}

static bool has_other_element(void *element, KpType type, const KpMember *const *path,
                              unsigned depth)
{
    (void)path, (void)depth;
    return !kp_rank_of(type) || kp_element_of(type) != *(KpType *)element;
}

bool kp_hold_candidates(const KpView *view, PyObject *source)
{
    const KpView *offered = &((KpArray *)source)->view;
    KpType element = kp_element_of(offered->type);
    if (!kp_each_leaf(kp_element_of(view->type), has_other_element, &element)) {
        PyObject *one = Py_BuildValue("[O]", source);
        bool is_held = one && kp_hold(view, one);
        Py_XDECREF(one);
        return is_held;
    }
    if (!offered->holdings || offered->holdings == view->holdings)
        return true;
    PyObject *inner = kp_held_arrays(offered);
    bool done = inner;
    for (Py_ssize_t index = 0; done && index < PyList_Size(inner); index++)
        done = kp_hold_candidates(view, PyList_GetItem(inner, index));
    Py_XDECREF(inner);
    return done;
}

typedef struct Search {
    const Holdings *holdings;
    const char *element;
    PyObject *found;
} Search;

static uint32_t offset_of(const KpMember *const *path, unsigned depth)
{
    uint32_t offset = 0;
    for (unsigned level = 0; level < depth; level++)
        offset += path[level]->offset;
    return offset;
}

/* *array is borrowed, or NULL if the one that is stored there is not held. */
static bool find_stored(const Holdings *holdings, const char *at, KpType type, PyObject **array)
{
    KpStoredArray stored;
    memcpy(&stored, at, sizeof stored);
    PyObject *key = make_key(stored, type);
    *array = key ? PyDict_GetItem(holdings->arrays, key) : NULL;
    return kp_succeeded(key);
}

static bool find_leaf(void *context, KpType type, const KpMember *const *path, unsigned depth)
{
    const Search *search = context;
    PyObject *array;
    return !kp_rank_of(type) ||
           (find_stored(search->holdings, search->element + offset_of(path, depth), type, &array) &&
            (!array || PyList_Append(search->found, array) == 0));
}

PyObject *kp_arrays_of_element(const KpView *view, const char *element)
{
    Search search = {(Holdings *)view->holdings, element, PyList_New(0)};
    if (search.found && search.holdings &&
        !kp_each_leaf(kp_element_of(view->type), find_leaf, &search))
        Py_CLEAR(search.found);
    return search.found;
}

typedef struct WriteCheck {
    KpState *state;
    const KpView *view;
    const KpPlan *plan;
    const char *what;
} WriteCheck;

static const char *element_at(const KpView *view, int64_t index)
{
    const char *at = view->data;
    for (unsigned axis = kp_rank_of(view->type); axis-- > 0; index /= view->shape[axis])
        at += index % view->shape[axis] * view->strides[axis];
    return at;
}

static bool check_leaf(void *context, KpType type, const KpMember *const *path, unsigned depth)
{
    const WriteCheck *check = context;
    const KpView *view = check->view;
    uint32_t offset = offset_of(path, depth);
    bool is_written = false;
    for (unsigned k = 0; kp_rank_of(type) && k < check->plan->written_held_count; k++)
        is_written |= check->plan->written_held[k].element == kp_element_of(view->type) &&
                      check->plan->written_held[k].offset == offset;
    for (int64_t index = 0; is_written && index < kp_view_size(view); index++) {
        PyObject *array;
        if (!find_stored((Holdings *)view->holdings, element_at(view, index) + offset, type,
                         &array))
            return false;
        if (array && !((KpArray *)array)->view.writable && kp_view_size(&((KpArray *)array)->view))
            return kp_raise(check->state, KP_EXCEPTION_ARGUMENT,
                            "%s holds a read-only array in `%s`, which the kernel writes; store a "
                            "writable one, such as a copy",
                            check->what, path[depth - 1]->name);
    }
    return true;
}

bool kp_check_held_writes(KpState *state, const KpView *view, const KpPlan *plan, const char *what)
{
    const Holdings *holdings = (Holdings *)view->holdings;
    if (!holdings || !plan->written_held_count || view->device)
        return true;
    if (holdings->has_read_only && !kp_each_leaf(kp_element_of(view->type), check_leaf,
                                                 &(WriteCheck){state, view, plan, what}))
        return false;
    if (!holdings->has_holdings)
        return true;
    PyObject *arrays = kp_held_arrays(view);
    bool done = arrays;
    for (Py_ssize_t index = 0; done && index < PyList_Size(arrays); index++)
        done = kp_check_held_writes(state, &((KpArray *)PyList_GetItem(arrays, index))->view, plan,
                                    what);
    Py_XDECREF(arrays);
    return done;
}

bool kp_use_holdings(KpState *state, const KpView *view, KpCudaDevice *device, KpCudaStream *stream,
                     const char *what)
{
    const Holdings *holdings = (Holdings *)view->holdings;
    if (holdings && !device && !stream && !holdings->has_device_memory && !holdings->has_holdings &&
        !holdings->has_lent)
        return true;
    PyObject *arrays = kp_held_arrays(view);
    bool done = arrays != NULL;
    for (Py_ssize_t index = 0; done && index < PyList_Size(arrays); index++) {
        const KpArray *held = (KpArray *)PyList_GetItem(arrays, index);
        if (held->is_recalled)
            done = kp_raise(state, KP_EXCEPTION_VALUE,
                            "%s holds an array that JAX lent for one call, and has taken back; "
                            "store a copy",
                            what);
        if (!held->view.data)
            continue;
        if (held->view.device == device) {
            done =
                (!stream || kp_use_view(state, &held->view, stream, held->view.writable)) &&
                (!held->view.holdings || kp_use_holdings(state, &held->view, device, stream, what));
            continue;
        }
        PyObject *here = kp_device_object(state, device);
        done = here && kp_raise(state, KP_EXCEPTION_ARGUMENT,
                                "%s has structs that hold an array on %S, but the launch is on %S; "
                                "copying structs does not move the arrays in them",
                                what, held->device, here);
    }
    Py_XDECREF(arrays);
    return done;
}

static int holdings_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((Holdings *)self)->arrays);
    return 0;
}

static void holdings_dealloc(PyObject *self)
{
    PyTypeObject *class = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_CLEAR(((Holdings *)self)->arrays);
    PyObject_GC_Del(self);
    Py_DECREF(class);
}

static PyType_Spec spec = {
    .name = "kernpkg._core._Holdings",
    .basicsize = sizeof(Holdings),
    .flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_traverse, holdings_traverse},
                             {Py_tp_dealloc, holdings_dealloc},
                             {0}},
};

bool kp_init_holdings(PyObject *module, KpState *state)
{
    return (state->holdings_type = (PyTypeObject *)PyType_FromModuleAndSpec(module, &spec, NULL));
}
