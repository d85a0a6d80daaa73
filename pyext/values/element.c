#include "values/element.h"

#include "arrays/array_create.h"
#include "arrays/array_gradient.h"
#include "arrays/indirect.h"
#include "errors.h"
#include "numpy_api.h"
#include "values/scalar.h"
#include "values/struct.h"
#include "values/tensor.h"
#include "values/types.h"

#include <stddef.h>
#include <string.h>

KpType kp_type_of_instance(KpState *state, PyObject *object)
{
    if (PyObject_TypeCheck(object, state->operand_base))
        return ((KpOperand *)object)->type;
    return PyObject_TypeCheck(object, state->struct_base) ? ((KpStruct *)object)->type : KP_VOID;
}

bool kp_require_type(KpState *state, PyObject *object, KpType type, const char *what)
{
    KpType given = kp_is_array(state, object) ? ((KpArray *)object)->view.type
                                              : kp_type_of_instance(state, object);
    if (given == type || ((kp_rank_of(type) || kp_is_indirect(type)) && object == Py_None))
        return true;
    KpSpelling wanted = kp_spell_type(type), spelling = kp_spell_type(given);
    const char *advice = "";
    if (kp_rank_of(type) && PyArray_Check(object))
        advice = "; wrap it with kernpkg.array(data, copy=False)";
    else if (strcmp(wanted.text, spelling.text) == 0)
        advice = " from a definition with other members";
    return kp_raise(state, KP_EXCEPTION_ARGUMENT, "%s must be %s, but got %s%s", what, wanted.text,
                    given ? spelling.text : kp_type_name_of(object).text, advice);
}

static KpStoredArray stored_form_of(PyObject *array)
{
    const KpView *view = &((KpArray *)array)->view;
    KpStoredArray stored = {.data = (uintptr_t)view->data};
    memcpy(stored.shape, view->shape, sizeof stored.shape);
    memcpy(stored.strides, view->strides, sizeof stored.strides);
    return stored;
}

bool kp_element_from_python(KpState *state, PyObject *object, KpType type, const char *what,
                            void *bytes, PyObject *arrays)
{
    if (kp_is_tensor(type) && kp_type_of_instance(state, object) == type) {
        memmove(bytes, ((KpTensor *)object)->bytes, kp_compound(type)->bytes);
        return true;
    }
    if (kp_is_scalar(type) || kp_is_tensor(type))
        return kp_fill_components(state, object, type, KP_FIT_EXACT, what, bytes);
    if (!kp_require_type(state, object, type, what))
        return false;
    memset(bytes, 0, kp_bytes_of(type)); /* so that equal values have equal padding */
    if (object == Py_None)
        return true;
    if (kp_rank_of(type)) {
        KpStoredArray stored;
        if (!kp_store_array(state, (KpArray *)object, what, &stored))
            return false;
        memcpy(bytes, &stored, sizeof stored);
        return !arrays || PyList_Append(arrays, object) == 0;
    }
    const KpCompound *form = kp_compound(type);
    for (uint32_t k = 0; k < form->count; k++)
        if (!kp_element_from_python(state, ((KpStruct *)object)->members[k], form->members[k].type,
                                    what, (char *)bytes + form->members[k].offset, arrays))
            return false;
    return true;
}

/* Makes `part` the view that is stored, if that lies within `whole`. Any bytes may be stored. */
static bool is_part_of(const KpView *whole, KpType type, const KpStoredArray *stored, KpView *part)
{
    *part = *whole;
    part->type = type;
    part->data += (int64_t)(stored->data - (uintptr_t)whole->data);
    for (unsigned axis = 0; axis < KP_MAX_RANK; axis++) {
        part->shape[axis] = axis < kp_rank_of(type) ? stored->shape[axis] : 0;
        part->strides[axis] = axis < kp_rank_of(type) ? stored->strides[axis] : 0;
        if (part->shape[axis] < 0)
            return false;
    }
    KpReach inner, outer;
    if (kp_element_of(whole->type) != kp_element_of(type) || !kp_view_reach(part, &inner) ||
        !kp_view_reach(whole, &outer))
        return false;
    __int128 offset = (int64_t)(stored->data - (uintptr_t)whole->data);
    return offset + inner.low >= outer.low && offset + inner.high <= outer.high;
}

static PyObject *find_array(KpType type, const void *bytes, PyObject *arrays)
{
    KpStoredArray stored;
    memcpy(&stored, bytes, sizeof stored);
    stored.gradient = 0; /* the array may have another by now */
    Py_ssize_t count = arrays ? PyList_Size(arrays) : 0;
    for (Py_ssize_t k = 0; k < count; k++) {
        PyObject *array = PyList_GetItem(arrays, k);
        KpStoredArray known = stored_form_of(array);
        if (((KpArray *)array)->view.type == type && memcmp(&known, &stored, sizeof stored) == 0)
            return Py_NewRef(array);
    }
    KpView part;
    for (Py_ssize_t k = 0; stored.data && k < count; k++) {
        PyObject *array = PyList_GetItem(arrays, k);
        if (is_part_of(&((KpArray *)array)->view, type, &stored, &part))
            return (PyObject *)kp_array_alias((KpArray *)array, &part);
    }
    Py_RETURN_NONE;
}

PyObject *kp_element_to_python(KpState *state, KpType type, const void *bytes, PyObject *arrays)
{
    if (kp_is_scalar(type))
        return kp_scalar_to_python(type, kp_scalar_load(type, bytes));
    if (kp_rank_of(type))
        return find_array(type, bytes, arrays);
    return kp_is_tensor(type) ? kp_tensor_new(state, type, bytes)
                              : kp_struct_new(state, type, bytes, arrays);
}

/* As NumPy's dtype() takes it. */
static PyObject *format_of_member(KpState *state, KpType type)
{
    _Static_assert(sizeof(KpStoredArray) == 80 && offsetof(KpStoredArray, shape) == 16,
                   "the fields below");
    if (kp_rank_of(type))
        return Py_BuildValue("[(ss)(ss)(ss)(ss)]", "data", "u8", "grad", "u8", "shape", "4i8",
                             "strides", "4i8");
    PyObject *dtype = kp_numpy_dtype_of(state, type);
    if (!kp_is_tensor(type))
        return dtype;
    const KpCompound *form = kp_compound(type);
    return form->kind == KP_KIND_MAT ? Py_BuildValue("N(II)", dtype, form->rows, form->columns)
                                     : Py_BuildValue("N(I)", dtype, form->columns);
}

static bool append(PyObject *fields, const char *key, PyObject *stolen)
{
    PyObject *list = stolen ? kp_item_named(fields, key) : NULL;
    bool ok = list && PyList_Append(list, stolen) == 0;
    Py_XDECREF(stolen);
    return ok;
}

PyObject *kp_numpy_dtype_of(KpState *state, KpType type)
{
    if (kp_kind_of(kp_element_of(type)) != KP_KIND_STRUCT)
        return (PyObject *)PyArray_DescrFromType(kp_type_to_numpy(type));
    const KpCompound *form = kp_compound(type);
    PyObject *fields =
        Py_BuildValue("{s[]s[]s[]sI}", "names", "formats", "offsets", "itemsize", form->bytes);
    bool ok = fields;
    for (const KpMember *member = form->members; ok && member < form->members + form->count;
         member++)
        ok = append(fields, "names", PyUnicode_FromString(member->name)) &&
             append(fields, "formats", format_of_member(state, member->type)) &&
             append(fields, "offsets", PyLong_FromUnsignedLong(member->offset));
    PyArray_Descr *descriptor = NULL;
    if (ok)
        PyArray_DescrConverter(fields, &descriptor);
    Py_XDECREF(fields);
    return (PyObject *)descriptor;
}

PyObject *kp_struct_to_numpy(KpState *state, PyObject *instance)
{
    KpType type = ((KpStruct *)instance)->type;
    PyArray_Descr *stolen = (PyArray_Descr *)kp_numpy_dtype_of(state, type);
    PyObject *record = stolen ? PyArray_Empty(0, NULL, stolen, false) : NULL;
    if (!record)
        return NULL;
    PyArray_CLEARFLAGS((PyArrayObject *)record, NPY_ARRAY_WRITEABLE);
    if (!kp_element_from_python(state, instance, type, "the struct",
                                PyArray_DATA((PyArrayObject *)record), NULL))
        Py_CLEAR(record);
    return record;
}
