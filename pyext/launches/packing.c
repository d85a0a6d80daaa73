#include "launches/packing.h"

#include "arrays/array.h"
#include "arrays/holdings.h"
#include "arrays/indirect.h"
#include "devices/device.h"
#include "errors.h"
#include "gradients/call.h"
#include "interop/adopt.h"
#include "interop/torch_tensor.h"
#include "launches/launch_options.h"
#include "numpy_api.h"
#include "values/element.h"
#include "values/scalar.h"
#include "values/types.h"

#include <string.h>

__attribute__((cold)) static bool refuse_array(KpState *state, const char *label, KpType wanted,
                                               KpType given, bool written)
{
    unsigned rank = kp_rank_of(given);
    if (kp_element_of(wanted) != kp_element_of(given) &&
        (kp_is_compound(kp_element_of(wanted)) || kp_is_compound(kp_element_of(given)) ||
         kp_element_of(wanted) == KP_BF16)) {
        KpType component = kp_component_of(kp_element_of(wanted));
        bool is_regrouping = component == kp_component_of(kp_element_of(given));
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "%s is an %s, but was given an %s; %s", label,
                        kp_spell_type(wanted).text, kp_spell_type(given).text,
                        is_regrouping ? "regroup its numbers with .view(dtype)"
                                      : "convert the data with kernpkg.array(data, dtype=...), or "
                                        "change the annotation");
    }
    if (rank != kp_rank_of(wanted))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s is an %s, but was given an array of %u dimension%s, not %u; reshape "
                        "it, or annotate the parameter as kernpkg.%s",
                        label, kp_spell_type(wanted).text, rank, rank == 1 ? "" : "s",
                        kp_rank_of(wanted),
                        kp_spell_type(kp_array_of(kp_element_of(wanted), rank)).text);
    const char *reason = "";
    if (kp_element_of(wanted) == KP_F32 && kp_element_of(given) == KP_F64 &&
        !state->has_wide_floats)
        reason = " (in a kernel, float means float32)";
    else if (kp_element_of(wanted) == KP_I32 && kp_element_of(given) == KP_I64 &&
             !state->has_wide_integers)
        reason = " (in a kernel, int means int32)";
    return kp_raise(
        state, KP_EXCEPTION_ARGUMENT,
        "%s is an %s, but was given %s data%s; either convert the data with "
        ".astype(np.%s)%s, or annotate the parameter with the dtype kp.%s",
        label, kp_spell_type(wanted).text, kp_element_name(given), reason, kp_element_name(wanted),
        written ? " and keep that copy, which gets the results" : "", kp_element_name(given));
}

__attribute__((cold)) static bool refuse_device(KpState *state, const char *label,
                                                PyObject *argument, const KpView *view,
                                                KpCudaDevice *wanted)
{
    PyObject *here = kp_device_object(state, wanted);
    PyObject *there = here ? kp_device_object(state, view->device) : NULL;
    if (!there)
        return false;
    bool is_ours = kp_is_array(state, argument);
    PyObject *move = PyUnicode_FromFormat(is_ours        ? ".to(\"%S\")"
                                          : view->device ? "kernpkg.array(data).to(\"%S\")"
                                                         : "kernpkg.array(data, device=\"%S\")",
                                          here);
    if (move)
        kp_raise(state, KP_EXCEPTION_ARGUMENT,
                 "%s was given %s%s on %S, but the launch is on %S; copy it there with %U, or "
                 "launch with device=\"%S\"",
                 label, is_ours ? "an array" : "an object of type ",
                 is_ours ? "" : kp_type_name_of(argument).text, there, here, move, there);
    Py_XDECREF(move);
    return false;
}

/* None is on no device, and nor is another library's empty array, which has no address. */
static bool is_nowhere(const KpView *view, PyObject *keeper)
{
    return view->type == KP_VOID || (keeper && !view->data);
}

typedef struct KpStagedArray {
    KpView view;
    PyObject *argument, *keeper; /* borrowed */
    bool is_written;
} Staged;

/* What packing one leaf needs. */
typedef struct Packer {
    KpState *state;
    const KpKernel *kernel;
    const KpBuild *build;
    KpBlock *block;
} Packer;

/* For `skip_arg_checks`. A gradient through reinterpreted bits would be wrong, and an address made
 * of them could be anything. */
__attribute__((cold)) static bool may_reinterpret(const Packer *p, KpType wanted, KpType given)
{
    const KpKernel *kernel = p->kernel;
    return kernel->settings.skip_arg_checks && !kernel->derivative && !p->state->watcher_count &&
           kp_rank_of(wanted) == kp_rank_of(given) &&
           kp_element_bytes(wanted) == kp_element_bytes(given) &&
           !kp_holds_arrays(kp_element_of(wanted)) && !kp_holds_arrays(kp_element_of(given));
}

/* Indexing or transposing an ndarray twice gives two objects. */
static bool is_same_data(PyObject *a, PyObject *b)
{
    if (a == b || !PyArray_Check(a) || !PyArray_Check(b))
        return a == b;
    PyArrayObject *left = (PyArrayObject *)a, *right = (PyArrayObject *)b;
    size_t size_bytes = (size_t)PyArray_NDIM(left) * sizeof(npy_intp);
    return PyArray_DATA(left) == PyArray_DATA(right) && PyArray_NDIM(left) == PyArray_NDIM(right) &&
           memcmp(PyArray_DIMS(left), PyArray_DIMS(right), size_bytes) == 0 &&
           memcmp(PyArray_STRIDES(left), PyArray_STRIDES(right), size_bytes) == 0;
}

/* An array that is passed twice gets one copy, so that the kernel sees its own writes. */
__attribute__((cold)) static bool stage(const Packer *p, PyObject *argument, PyObject *keeper,
                                        bool is_written, KpView *view)
{
    KpBlock *block = p->block;
    if (!block->staged && !(block->staged = PyMem_Calloc(p->kernel->leaves.count, sizeof(Staged))))
        return PyErr_NoMemory();
    Staged *staged = block->staged, *end = staged + block->staged_count;
    while (staged < end &&
           (staged->view.type != view->type || staged->view.writable != view->writable ||
            !is_same_data(staged->argument, argument)))
        staged++;
    if (staged == end)
        block->staged[block->staged_count++] = (Staged){*view, argument, keeper, false};
    staged->is_written |= is_written;
    *view = staged->view;
    return true;
}

static inline bool pack_array(const Packer *p, uint32_t leaf, PyObject *argument,
                              KpArrayArgument *slot, KpView *view)
{
    KpState *state = p->state;
    KpType type = p->kernel->leaves.types[leaf];
    const char *label = p->kernel->leaves.labels[leaf];
    bool is_written = p->build->plan.uses[leaf].written;
    KpCudaDevice *device = p->build->machine.device;
    PyObject *keeper = NULL;
    bool viewed = kp_view_as(state, argument, kp_element_of(type), label, view, &keeper);
    if (keeper)
        p->block->keepers.at[p->block->keepers.count++] = keeper;
    if (!viewed)
        return false;
    if (view->type != type && view->type != KP_VOID && !may_reinterpret(p, type, view->type))
        return refuse_array(state, label, type, view->type, is_written);
    /* Pinned memory too: nothing would order the host's use of it with the kernel's. */
    if (view->device != device && !is_nowhere(view, keeper))
        return refuse_device(state, label, argument, view, device);
    if ((is_written && !view->writable) || (view->holdings && kp_holds_read_only(view) &&
                                            kp_writes_buckets(type, &p->build->plan.uses[leaf])))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s is written by the kernel, but was given a read-only array; pass a "
                        "writable one, such as a copy",
                        label);
    if (state->torch_tensor_type &&
        ((is_written && !kp_note_torch_write(state, view)) ||
         (view->holdings && kp_writes_buckets(type, &p->build->plan.uses[leaf]) &&
          !kp_note_torch_bucket_writes(state, view))))
        return false;
    if ((view->is_staged && !stage(p, argument, keeper, is_written, view)) ||
        (view->holdings && (!kp_use_holdings(state, view, device, NULL, label) ||
                            !kp_check_held_writes(state, view, &p->build->plan, label))))
        return false;
    p->block->stores_arrays |= is_written && view->holdings;
    slot->data = view->data;
    memcpy(slot->shape, view->shape, sizeof(slot->shape));
    memcpy(slot->strides, view->strides, sizeof(slot->strides));
    slot->relaxed = 0;
    return true;
}

/* Elsewhere one number fills a tensor, but among a launch's arguments it is more likely to be in
 * the wrong place. Warp still lets bools and NumPy's numbers through. */
static bool check_tensor(KpState *state, const char *label, KpType type, PyObject *argument)
{
    KpType given = kp_type_of_instance(state, argument);
    const char *name = kp_element_name(type);
    if (argument == Py_None)
        return kp_raise(state, KP_EXCEPTION_VALUE, "%s is a %s, but was given None", label, name);
    if (PyLong_CheckExact(argument) || PyFloat_CheckExact(argument) || kp_is_integer(given) ||
        kp_is_float(given))
        return kp_raise(state, KP_EXCEPTION_ARGUMENT,
                        "%s is a %s, but was given the one number %S; pass %s(...) or a sequence",
                        label, name, argument, name);
    return true;
}

static inline bool pack(const Packer *p, uint32_t leaf, PyObject *argument, void *slot,
                        KpView *view)
{
    KpType type = p->kernel->leaves.types[leaf];
    const char *label = p->kernel->leaves.labels[leaf];
    if (kp_rank_of(type))
        return pack_array(p, leaf, argument, slot, view);
    if (kp_is_compound(type))
        return (!kp_is_tensor(type) || check_tensor(p->state, label, type, argument)) &&
               kp_element_from_python(p->state, argument, type, label, slot, NULL);
    KpScalar value;
    if (!kp_scalar_from_python(p->state, argument, type, label, &value))
        return false;
    kp_scalar_store(type, slot, value);
    return true;
}

/* Packs `count` leaves from `first` on. */
static inline bool pack_leaves(const Packer *p, uint32_t first, uint32_t count,
                               PyObject *const *arguments, KpView *views)
{
    char *slot = p->block->bytes + sizeof(KpGrid);
    p->block->keepers.count = p->block->staged_count = 0;
    p->block->staged = NULL;
    p->block->stores_arrays = false;
    for (uint32_t index = 0; index < count; index++) {
        KpView view;
        if (!pack(p, first + index, arguments[index], slot, views ? &views[index] : &view))
            return false;
        slot += kp_argument_bytes(p->kernel->leaves.types[first + index]);
    }
    return true;
}

__attribute__((cold)) bool kp_hold_reachable(KpState *state, const KpLeaves *leaves,
                                             const KpPlan *plan, PyObject *const *arguments,
                                             PyObject *others)
{
    KpReferences arrays;
    arrays.count = 0;
    bool done = true;
    for (uint32_t leaf = 0; done && leaf < leaves->count; leaf++)
        done = kp_add_argument(&arrays, kp_rank_of(leaves->types[leaf])
                                            ? kp_adopt_array(state, arguments[leaf],
                                                             kp_element_of(leaves->types[leaf]),
                                                             leaves->labels[leaf])
                                            : Py_NewRef(Py_None));
    for (uint32_t leaf = 0; done && leaf < leaves->count; leaf++) {
        const KpArray *written = (KpArray *)arrays.at[leaf];
        if (arrays.at[leaf] == Py_None || !plan->uses[leaf].written || !written->view.holdings)
            continue;
        for (uint32_t other = 0; done && other < leaves->count; other++)
            done =
                arrays.at[other] == Py_None || kp_hold_candidates(&written->view, arrays.at[other]);
        for (Py_ssize_t at = 0; done && others && at < PyList_Size(others); at++)
            done = kp_hold_candidates(&written->view, PyList_GetItem(others, at));
    }
    kp_release_references(&arrays);
    return done;
}

bool kp_pack_arguments(KpState *state, const KpKernel *kernel, const KpBuild *build,
                       PyObject *const *arguments, KpBlock *block, KpView *views)
{
    return pack_leaves(&(Packer){state, kernel, build, block}, 0, kernel->leaves.count, arguments,
                       views) &&
           (!block->stores_arrays ||
            kp_hold_reachable(state, &kernel->leaves, &build->plan, arguments, NULL));
}

bool kp_write_back_copies(KpState *state, const KpBlock *block, PyObject *stream)
{
    for (uint32_t index = 0; index < block->staged_count; index++)
        if (block->staged[index].is_written &&
            !kp_write_back(state, block->staged[index].keeper, stream))
            return false;
    return true;
}

bool kp_check_argument(KpState *state, const KpKernel *kernel, const KpBuild *build, uint32_t index,
                       PyObject *argument)
{
    KpReferences leaves;
    leaves.count = 0;
    bool done = kp_check_no_numpy(state, kernel, index, argument) &&
                kp_spread_argument(state, kernel, index, argument, &leaves);
    if (done) {
        KpBlock block;
        done = pack_leaves(&(Packer){state, kernel, build, &block}, kernel->leaves.first[index],
                           leaves.count, leaves.at, NULL);
        kp_release_block(&block);
    }
    kp_release_references(&leaves);
    return done;
}

/* Steals `text`, to which it appends "(2, 3)". */
static PyObject *append_shape(PyObject *text, const int64_t *shape, unsigned rank)
{
    for (unsigned axis = 0; text && axis < rank; axis++)
        PyUnicode_AppendAndDel(
            &text, PyUnicode_FromFormat(axis ? ", %lld" : "(%lld", (long long)shape[axis]));
    if (text)
        PyUnicode_AppendAndDel(&text, PyUnicode_FromString(rank == 1 ? ",)" : ")"));
    return text;
}

static PyObject *describe_argument(KpState *state, const char *name, KpType type, const void *slot)
{
    if (kp_rank_of(type))
        return append_shape(
            PyUnicode_FromFormat(", %s=%s of shape ", name, kp_spell_type(type).text),
            ((const KpArrayArgument *)slot)->shape, kp_rank_of(type));
    PyObject *value = kp_element_to_python(state, type, slot, NULL);
    PyObject *text = value ? PyUnicode_FromFormat(", %s=%R", name, value) : NULL;
    Py_XDECREF(value);
    return text;
}

PyObject *kp_describe_launch(const KpKernel *kernel, PyObject *device, const KpExtents *extents,
                             const KpBlock *block)
{
    PyObject *line =
        append_shape(PyUnicode_FromFormat("launch %U on %S: dim=", kernel->decorated.name, device),
                     extents->along, extents->rank);
    const char *slot = block->bytes + sizeof(KpGrid);
    const KpLeaves *leaves = &kernel->leaves;
    for (uint32_t index = 0; line && index < leaves->count; index++) {
        PyUnicode_AppendAndDel(&line,
                               describe_argument(kp_state_of((PyObject *)kernel),
                                                 leaves->names[index], leaves->types[index], slot));
        slot += kp_argument_bytes(leaves->types[index]);
    }
    if (line)
        PyUnicode_AppendAndDel(&line, PyUnicode_FromString("\n"));
    return line;
}
