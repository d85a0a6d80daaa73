/* zeros, full, clone, copy and the other functions over arrays. */
#include "arrays/array_create.h"
#include "arrays/array_gradient.h"
#include "arrays/indirect.h"
#include "arrays/transfer.h"
#include "devices/device.h"
#include "errors.h"
#include "gradients/watch.h"
#include "interop/dlpack.h"
#include "interop/foreign.h"
#include "numpy_api.h"
#include "signature.h"
#include "values/element.h"
#include "values/types.h"

typedef enum Contents { UNSET, ZEROS, ONES, VALUE, SOURCE } Contents;

/* The functions that allocate differ only in their parameters and in what they put in the array. */
typedef struct Maker {
    Contents contents;
    KpSignature signature;
} Maker;

/* What was bound to a parameter; NULL if it was left out or the maker has none of the name. */
static PyObject *bound(const Maker *maker, PyObject *const *values, KpName name)
{
    for (int index = 0; maker->signature.parameters[index] != KP_NAME_END; index++)
        if (maker->signature.parameters[index] == name)
            return values[index];
    return NULL;
}

static bool view_argument(KpState *state, PyObject *object, KpType element, const char *what,
                          KpView *view, PyObject **keeper)
{
    if (object == Py_None)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "%s must be an array, not None", what);
    return kp_view_as(state, object, element, what, view, keeper);
}

/* The vector or matrix that the last `rank` axes of an ndarray make; with none, its scalar. */
static bool infer_element(KpState *state, PyObject *ndarray, unsigned rank, const char *what,
                          KpType *element)
{
    PyArrayObject *array = (PyArrayObject *)ndarray;
    KpType scalar = kp_has_bfloat16(ndarray) ? KP_BF16 : kp_type_from_numpy(PyArray_TYPE(array));
    if (scalar == KP_VOID)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s has the dtype %S, which names no element type; pass `dtype`", what,
                        PyArray_DESCR(array));
    *element = scalar;
    if (rank == 0)
        return true;
    npy_intp columns = PyArray_DIM(array, PyArray_NDIM(array) - 1);
    npy_intp rows = rank == 2 ? PyArray_DIM(array, PyArray_NDIM(array) - 2) : 1;
    bool fits = rank <= 2 && rows > 0 && columns > 0 && rows <= KP_MAX_COMPONENTS / columns;
    *element = fits ? kp_tensor_type(rank == 2 ? KP_KIND_MAT : KP_KIND_VEC, scalar, (uint32_t)rows,
                                     (uint32_t)columns)
                    : KP_VOID;
    return *element != KP_VOID ||
           kp_raise(
               state, KP_EXCEPTION_VALUE,
               "the last axes of %s make no vector or matrix of 1 to %d components; pass `dtype`",
               what, KP_MAX_COMPONENTS);
}

/* The dtype for full(): for a number, that which it would have in a kernel. */
static bool infer_from_value(KpState *state, PyObject *value, KpType *element)
{
    if (!value) {
        *element = kp_default_types(state).of_int;
        return true;
    }
    if ((*element = kp_type_of_instance(state, value)) ||
        (*element = kp_type_from_python(state, (PyObject *)Py_TYPE(value))))
        return true;
    bool has_axes = PyList_Check(value) || PyTuple_Check(value) ||
                    (PyArray_Check(value) && PyArray_NDIM((PyArrayObject *)value) > 0);
    if (!has_axes) {
        KpDefaultTypes defaults = kp_default_types(state);
        *element = PyIndex_Check(value) ? defaults.of_int : defaults.of_float;
        return true;
    }
    PyObject *ndarray = PyArray_FROM_O(value);
    if (!ndarray)
        return kp_raise_from_numpy(state, "the fill value");
    bool done = infer_element(state, ndarray, (unsigned)PyArray_NDIM((PyArrayObject *)ndarray),
                              "the fill value", element);
    Py_DECREF(ndarray);
    return done;
}

static PyObject *make_from(const Maker *maker, KpState *state, PyObject *const *values)
{
    PyObject *keeper = NULL, *one = NULL;
    KpArray *array = NULL;
    KpFill fill = {0};
    PyObject *like = bound(maker, values, KP_NAME_src),
             *value = bound(maker, values, KP_NAME_value);
    PyObject *dtype = bound(maker, values, KP_NAME_dtype);
    KpGradientWish wish = {.is_required =
                               like && kp_is_array(state, like) && ((KpArray *)like)->gradient};
    if (!kp_read_gradient_wish(state, bound(maker, values, KP_NAME_requires_grad),
                               bound(maker, values, KP_NAME_retain_grad), &wish))
        return NULL;

    KpPlacement placement = {0};
    KpView source = {0}, layout;
    if (like) {
        if (!view_argument(state, like, KP_VOID, "`src`", &source, &keeper) ||
            !(placement.device = kp_device_object(state, source.device)))
            goto done;
        placement.pinned = kp_view_is_pinned(&source);
        layout = kp_compact_layout(&source);
    } else {
        PyObject *length = bound(maker, values, KP_NAME_n);
        KpType element = maker->contents == VALUE ? KP_VOID : kp_default_types(state).of_float;
        if (!kp_read_element(state, dtype, &element) ||
            (element == KP_VOID && !infer_from_value(state, value, &element)) ||
            !kp_read_layout(state, element,
                            kp_given(length) ? length : bound(maker, values, KP_NAME_shape),
                            bound(maker, values, KP_NAME_strides), &layout))
            goto done;
    }

    if (maker->contents == ONES && !(value = one = PyLong_FromLong(1)))
        goto done;
    if (value && !kp_read_fill(state, value, kp_element_of(layout.type), &fill))
        goto done;
    bool zeroed = value ? fill.is_zero : maker->contents == ZEROS || maker->contents == VALUE;
    if (!kp_read_placement(state, bound(maker, values, KP_NAME_device),
                           bound(maker, values, KP_NAME_pinned), &placement) ||
        !(array = kp_array_allocate(state, layout, zeroed, placement)))
        goto done;
    if (maker->contents == SOURCE
            ? !kp_copy_elements(state, &array->view, &source, (KpCopyRange){0}, NULL)
            : value && !zeroed && !kp_fill_with(state, &array->view, &fill))
        Py_CLEAR(array);
done:
    kp_fill_clear(&fill);
    Py_XDECREF(one);
    Py_XDECREF(keeper);
    PyObject *made = kp_grant_gradient_wish(state, array, wish);
    return maker->contents == SOURCE ? kp_note_clone(state, made, like) : made;
}

static PyObject *make(const Maker *maker, PyObject *module, PyObject *const *arguments,
                      Py_ssize_t count, PyObject *keywords)
{
    KpState *state = PyModule_GetState(module);
    PyObject *values[KP_MAX_SIGNATURE];
    if (!kp_bind(state, &maker->signature, arguments, count, keywords, values))
        return NULL;
    if (maker->signature.parameters[0] != KP_NAME_src || !kp_is_indirect_array(state, values[0]))
        return make_from(maker, state, values);
    values[0] = maker->contents == SOURCE
                    ? PyObject_CallMethod(values[0], "contiguous", NULL)
                    : kp_call_python(KP_INDIRECT_MODULE, "model_of", "(O)", values[0]);
    PyObject *made = values[0] ? make_from(maker, state, values) : NULL;
    Py_XDECREF(values[0]);
    return made;
}

#define PLACEMENT KP_NAME_device, KP_NAME_requires_grad, KP_NAME_pinned, KP_NAME_retain_grad
/* Warp takes `n` as an older name for `shape`, and ignores `ndim`. */
#define LAYOUT KP_NAME_strides, KP_NAME_n, KP_NAME_ndim
#define MAKER(name, contents, required, ...)                                                      \
    static PyObject *array_##name(PyObject *module, PyObject *const *arguments, Py_ssize_t count, \
                                  PyObject *keywords)                                             \
    {                                                                                             \
        static const Maker maker = {contents, {#name, required, {__VA_ARGS__}}};                  \
        return make(&maker, module, arguments, count, keywords);                                  \
    }
MAKER(empty, UNSET, 0, KP_NAME_shape, KP_NAME_dtype, PLACEMENT, LAYOUT)
MAKER(zeros, ZEROS, 0, KP_NAME_shape, KP_NAME_dtype, PLACEMENT, LAYOUT)
MAKER(ones, ONES, 0, KP_NAME_shape, KP_NAME_dtype, PLACEMENT, LAYOUT)
MAKER(full, VALUE, 0, KP_NAME_shape, KP_NAME_value, KP_NAME_dtype, PLACEMENT, LAYOUT)
MAKER(empty_like, UNSET, 1, KP_NAME_src, PLACEMENT)
MAKER(zeros_like, ZEROS, 1, KP_NAME_src, PLACEMENT)
MAKER(ones_like, ONES, 1, KP_NAME_src, PLACEMENT)
MAKER(full_like, VALUE, 2, KP_NAME_src, KP_NAME_value, PLACEMENT)
MAKER(clone, SOURCE, 1, KP_NAME_src, PLACEMENT)

/* Tapes and tangents know only our arrays. `keeper` is that of the view, or NULL. */
static KpArray *as_ours(KpState *state, PyObject *object, KpView view, PyObject *keeper)
{
    if (kp_is_array(state, object))
        return (KpArray *)Py_NewRef(object);
    return kp_array_wrap(state, &view, keeper ? keeper : object);
}

static PyObject *array_copy(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                            PyObject *keywords)
{
    enum { DEST, SRC, DEST_OFFSET, SRC_OFFSET, ELEMENTS, STREAM, COUNT };
    static const KpSignature signature = {"copy",
                                          2,
                                          {KP_NAME_dest, KP_NAME_src, KP_NAME_dest_offset,
                                           KP_NAME_src_offset, KP_NAME_count, KP_NAME_stream}};
    KpState *state = PyModule_GetState(module);
    PyObject *values[COUNT], *destination_keeper = NULL, *source_keeper = NULL;
    if (!kp_bind(state, &signature, arguments, count, keywords, values))
        return NULL;

    KpCopyRange range = {0};
    KpView destination = {0}, source = {0};
    KpArray *to = NULL, *from = NULL;
    /* Another library's data is read as the elements of ours. */
    PyObject *ours = values[kp_is_array(state, values[DEST]) ? DEST : SRC];
    KpType element =
        kp_is_array(state, ours) ? kp_element_of(((KpArray *)ours)->view.type) : KP_VOID;
    bool ok =
        kp_read_integer(state, values[DEST_OFFSET], "`dest_offset`", &range.destination_offset) &&
        kp_read_integer(state, values[SRC_OFFSET], "`src_offset`", &range.source_offset) &&
        kp_read_integer(state, values[ELEMENTS], "`count`", &range.count);
    if (ok &&
        (kp_is_indirect_array(state, values[DEST]) || kp_is_indirect_array(state, values[SRC])))
        return kp_call_python(KP_INDIRECT_MODULE, "copy", "(OOiO)", values[DEST], values[SRC],
                              range.destination_offset || range.source_offset || range.count,
                              values[STREAM] ? values[STREAM] : Py_None);
    ok = ok &&
         view_argument(state, values[DEST], element, "`dest`", &destination, &destination_keeper) &&
         view_argument(state, values[SRC], element, "`src`", &source, &source_keeper) &&
         (to = as_ours(state, values[DEST], destination, destination_keeper)) &&
         (from = as_ours(state, values[SRC], source, source_keeper)) &&
         kp_copy_array(state, to, from, range, values[STREAM]) &&
         (!destination.is_staged || kp_write_back(state, destination_keeper, values[STREAM]));
    Py_XDECREF((PyObject *)from);
    Py_XDECREF((PyObject *)to);
    Py_XDECREF(source_keeper);
    Py_XDECREF(destination_keeper);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *array_from_numpy(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                                  PyObject *keywords)
{
    enum { ARR, DTYPE, SHAPE, DEVICE, REQUIRES_GRAD, RETAIN_GRAD, COUNT };
    static const KpSignature signature = {"from_numpy",
                                          1,
                                          {KP_NAME_arr, KP_NAME_dtype, KP_NAME_shape,
                                           KP_NAME_device, KP_NAME_requires_grad,
                                           KP_NAME_retain_grad}};
    KpState *state = PyModule_GetState(module);
    PyObject *values[COUNT];
    KpType element = KP_VOID;
    KpGradientWish wish = {0};
    if (!kp_bind(state, &signature, arguments, count, keywords, values) ||
        !kp_read_element(state, values[DTYPE], &element) ||
        !kp_read_gradient_wish(state, values[REQUIRES_GRAD], values[RETAIN_GRAD], &wish))
        return NULL;
    int rank = PyArray_Check(values[ARR]) ? PyArray_NDIM((PyArrayObject *)values[ARR]) : 0;
    if (element == KP_VOID && (rank == 2 || rank == 3) &&
        !infer_element(state, values[ARR], (unsigned)rank - 1, "`arr`", &element))
        return NULL;
    return kp_grant_gradient_wish(
        state,
        kp_array_from_data(state, values[ARR], element, values[SHAPE], true, values[DEVICE], NULL),
        wish);
}

#define FUNCTION(name, parameters, doc)                                \
    {                                                                  \
#name, KP_METHOD(array_##name), METH_FASTCALL | METH_KEYWORDS, \
            #name "(" parameters ")\n--\n\n" doc                       \
    }
#define NEW                                                                           \
    "dtype=None, device=None, requires_grad=False, pinned=False, retain_grad=False, " \
    "strides=None, n=None, ndim=None"
#define LIKE "device=None, requires_grad=None, pinned=None, retain_grad=False"

static PyMethodDef functions[] = {
    FUNCTION(empty, "shape=None, " NEW, "A new array, left unset; float32 by default."),
    FUNCTION(zeros, "shape=None, " NEW, "A new array of zeros; float32 by default."),
    FUNCTION(ones, "shape=None, " NEW, "A new array of ones; float32 by default."),
    FUNCTION(full, "shape=None, value=0, " NEW,
             "A new array of `value`; by default a float gives float32 and an int gives int32."),
    FUNCTION(empty_like, "src, " LIKE, "A new array of the shape and dtype of `src`, left unset."),
    FUNCTION(zeros_like, "src, " LIKE, "A new array of zeros with the shape and dtype of `src`."),
    FUNCTION(ones_like, "src, " LIKE, "A new array of ones with the shape and dtype of `src`."),
    FUNCTION(full_like, "src, value, " LIKE,
             "A new array of `value` with the shape and dtype of `src`."),
    FUNCTION(clone, "src, " LIKE, "A new, contiguous array with the contents of `src`."),
    FUNCTION(
        copy, "dest, src, dest_offset=0, src_offset=0, count=0, stream=None",
        "Copy elements between arrays or buffers of one dtype, which may overlap.\n\n"
        "Offsets count elements in row-major order. A `count` of 0 takes the rest of `src`.\n\n"
        "With CUDA memory the copy is queued on `stream`, or else on the current stream of\n"
        "`dest`, or else of `src`. One to the host is waited for, unless `dest` is pinned."),
    FUNCTION(
        from_numpy,
        "arr, dtype=None, shape=None, device=None, requires_grad=False, retain_grad=False",
        "A new array with a copy of `arr`. To share its memory, use array(arr, copy=False).\n\n"
        "With no `dtype`, data of two dimensions gives vectors, and of three matrices."),
    {"from_ptr", KP_METHOD(kp_array_from_ptr), METH_FASTCALL | METH_KEYWORDS,
     "from_ptr(ptr, length, dtype=None, shape=None, device=None)\n--\n\n"
     "An array over `length` elements at an address, which the caller keeps alive."},
    {"from_dlpack", KP_METHOD(kp_from_dlpack), METH_FASTCALL | METH_KEYWORDS,
     "from_dlpack(source, dtype=None, hint=None)\n--\n\n"
     "An array over the memory of a DLPack capsule, or of an object with __dlpack__().\n\n"
     "`dtype` may take the last axes as a vector or a matrix, or change an integer's sign."},
    {"to_dlpack", KP_METHOD(kp_to_dlpack), METH_FASTCALL | METH_KEYWORDS,
     "to_dlpack(wp_array)\n--\n\nA DLPack capsule over an array's memory, which it keeps alive."},
    {0},
};

bool kp_init_array_functions(PyObject *module, KpState *Py_UNUSED(state))
{
    return PyModule_AddFunctions(module, functions) == 0;
}
