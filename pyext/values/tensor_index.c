/* Reading and assigning a tensor's components, rows and slices. What is read is a copy. */
#include "values/tensor.h"

#include "errors.h"
#include "values/scalar.h"

#include <string.h>

typedef struct Axis {
    Py_ssize_t start, step, count;
    bool is_kept; /* a slice keeps its axis, and an index drops it */
} Axis;

typedef struct Selection {
    Axis rows, columns;
    KpKind kind; /* of the result, if it is neither a vector nor a matrix */
} Selection;

static KpState *state_of(PyObject *self)
{
    return kp_state_of_operands(Py_TYPE(self));
}

static Axis one(Py_ssize_t index)
{
    return (Axis){index, 1, 1, false};
}

static Axis stretch(Py_ssize_t start, Py_ssize_t count)
{
    return (Axis){start, 1, count, true};
}

static bool refuse_index(PyObject *self, const char *noun, Py_ssize_t index)
{
    return kp_raise(state_of(self), KP_EXCEPTION_INDEX, "%s %zd is out of range for a %s", noun,
                    index, kp_form_of(self)->name);
}

static bool read_axis(PyObject *self, PyObject *key, const char *noun, Py_ssize_t length,
                      Axis *axis)
{
    if (PySlice_Check(key)) {
        Py_ssize_t stop;
        if (PySlice_Unpack(key, &axis->start, &stop, &axis->step) < 0)
            return false;
        axis->count = PySlice_AdjustIndices(length, &axis->start, &stop, axis->step);
        axis->is_kept = true;
        return true;
    }
    if (!PyIndex_Check(key))
        return kp_raise(state_of(self), KP_EXCEPTION_SUBSCRIPT,
                        "an index of a %s must be an integer or a slice, not %s",
                        kp_form_of(self)->name, kp_type_name_of(key).text);
    Py_ssize_t index = PyNumber_AsSsize_t(key, NULL);
    if (index == -1 && PyErr_Occurred())
        return false;
    *axis = one(index < 0 ? index + length : index);
    return (index >= -length && index < length) || refuse_index(self, noun, index);
}

static bool read_key(PyObject *self, PyObject *key, Selection *selection)
{
    const KpCompound *form = kp_form_of(self);
    *selection = (Selection){one(0), stretch(0, form->columns), KP_KIND_NONE};
    if (form->kind != KP_KIND_MAT)
        return read_axis(self, key, "index", form->columns, &selection->columns);
    if (!PyTuple_Check(key))
        return read_axis(self, key, "row", form->rows, &selection->rows);
    if (PyTuple_Size(key) != 2)
        return kp_raise(state_of(self), KP_EXCEPTION_SUBSCRIPT,
                        "a %s takes one index or two, but got %zd", form->name, PyTuple_Size(key));
    return read_axis(self, PyTuple_GetItem(key, 0), "row", form->rows, &selection->rows) &&
           read_axis(self, PyTuple_GetItem(key, 1), "column", form->columns, &selection->columns);
}

static bool is_component(const Selection *selection)
{
    return !selection->rows.is_kept && !selection->columns.is_kept;
}

static Py_ssize_t size_of(const Selection *selection)
{
    return selection->rows.count * selection->columns.count;
}

/* Component `index` of what is selected. */
static char *locate(PyObject *self, const Selection *selection, Py_ssize_t index)
{
    const Axis *rows = &selection->rows, *columns = &selection->columns;
    Py_ssize_t row = rows->start + index / columns->count * rows->step;
    Py_ssize_t column = columns->start + index % columns->count * columns->step;
    return kp_component_at(self, row * kp_form_of(self)->columns + column);
}

/* A tensor of zeros with the selection's shape. */
static PyObject *make_room(PyObject *self, const Selection *selection)
{
    bool is_matrix = selection->rows.is_kept && selection->columns.is_kept;
    KpKind kind = selection->kind ? selection->kind : is_matrix ? KP_KIND_MAT : KP_KIND_VEC;
    KpType type =
        kp_tensor_type(kind, kp_form_of(self)->component, (uint32_t)selection->rows.count,
                       (uint32_t)(is_matrix ? selection->columns.count : size_of(selection)));
    return type ? kp_tensor_new(state_of(self), type, NULL) : PyErr_NoMemory();
}

static PyObject *get(PyObject *self, const Selection *selection)
{
    KpType component = kp_form_of(self)->component;
    if (is_component(selection))
        return kp_component_to_python(state_of(self), component,
                                      kp_scalar_load(component, locate(self, selection, 0)));
    if (size_of(selection) == 0) /* no tensor is empty */
        return PyTuple_New(0);
    PyObject *part = make_room(self, selection);
    for (Py_ssize_t k = 0; part && k < size_of(selection); k++)
        memcpy(kp_component_at(part, k), locate(self, selection, k), kp_element_bytes(component));
    return part;
}

static bool set_nothing(PyObject *self, PyObject *value)
{
    Py_ssize_t length = PySequence_Check(value) ? PySequence_Size(value) : 0;
    if (length > 0)
        kp_raise(state_of(self), KP_EXCEPTION_VALUE, "an empty slice has no room for %R", value);
    return length == 0;
}

static bool set(PyObject *self, const Selection *selection, PyObject *value)
{
    static const char what[] = "the assigned value";
    KpState *state = state_of(self);
    KpType component = kp_form_of(self)->component;
    if (!value)
        return kp_raise(state, KP_EXCEPTION_ARGUMENT, "a component of a %s cannot be deleted",
                        kp_form_of(self)->name);
    if (is_component(selection))
        return kp_fill_components(state, value, component, KP_FIT_CAST, what,
                                  locate(self, selection, 0));
    if (size_of(selection) == 0)
        return set_nothing(self, value);
    /* By way of a copy, since the value may be this tensor, or turn out wrong half way. */
    PyObject *part = make_room(self, selection);
    bool ok = part && kp_fill_components(state, value, ((KpTensor *)part)->type, KP_FIT_CAST, what,
                                         kp_component_at(part, 0));
    for (Py_ssize_t k = 0; ok && k < size_of(selection); k++)
        memcpy(locate(self, selection, k), kp_component_at(part, k), kp_element_bytes(component));
    Py_XDECREF(part);
    return ok;
}

Py_ssize_t kp_tensor_length(PyObject *self)
{
    const KpCompound *form = kp_form_of(self);
    return form->kind == KP_KIND_MAT ? form->rows : form->columns;
}

PyObject *kp_tensor_item(PyObject *self, Py_ssize_t index)
{
    const KpCompound *form = kp_form_of(self);
    if (index < 0 || index >= kp_tensor_length(self)) {
        refuse_index(self, "index", index);
        return NULL;
    }
    return get(self, form->kind == KP_KIND_MAT
                         ? &(Selection){.rows = one(index), .columns = stretch(0, form->columns)}
                         : &(Selection){.rows = one(0), .columns = one(index)});
}

PyObject *kp_tensor_subscript(PyObject *self, PyObject *key)
{
    Selection selection;
    return read_key(self, key, &selection) ? get(self, &selection) : NULL;
}

int kp_tensor_assign(PyObject *self, PyObject *key, PyObject *value)
{
    Selection selection;
    return read_key(self, key, &selection) && set(self, &selection, value) ? 0 : -1;
}

/* The closure of an attribute is its name. */
static bool read_attribute(PyObject *self, const char *name, Selection *selection)
{
    static const char axes[] = "xyzw";
    *selection = (Selection){one(0), stretch(0, 3), KP_KIND_NONE};
    if (*name == 'q')
        *selection = (Selection){one(0), stretch(3, 4), KP_KIND_QUAT};
    else if (*name != 'p')
        selection->columns = one(strchr(axes, *name) - axes);
    if (selection->columns.start + selection->columns.count > kp_form_of(self)->count)
        return kp_raise(state_of(self), KP_EXCEPTION_MEMBER, "a %s has no component `%s`",
                        kp_form_of(self)->name, name);
    return true;
}

static PyObject *get_attribute(PyObject *self, void *name)
{
    Selection selection;
    return read_attribute(self, name, &selection) ? get(self, &selection) : NULL;
}

static int set_attribute(PyObject *self, PyObject *value, void *name)
{
    Selection selection;
    return read_attribute(self, name, &selection) && set(self, &selection, value) ? 0 : -1;
}

PyGetSetDef kp_axis_attributes[] = {
    {"x", get_attribute, set_attribute, "Component 0.", "x"},
    {"y", get_attribute, set_attribute, "Component 1.", "y"},
    {"z", get_attribute, set_attribute, "Component 2.", "z"},
    {"w", get_attribute, set_attribute, "Component 3.", "w"},
    {0},
};

PyGetSetDef kp_transform_attributes[] = {
    {"p", get_attribute, set_attribute, "The translation.", "p"},
    {"q", get_attribute, set_attribute, "The rotation.", "q"},
    {0},
};

static bool read_column(PyObject *self, PyObject *key, Selection *selection)
{
    *selection = (Selection){.rows = stretch(0, kp_form_of(self)->rows)};
    return read_axis(self, key, "column", kp_form_of(self)->columns, &selection->columns);
}

static PyObject *get_column(PyObject *self, PyObject *key)
{
    Selection selection;
    return read_column(self, key, &selection) ? get(self, &selection) : NULL;
}

static PyObject *set_column(PyObject *self, PyObject *arguments)
{
    PyObject *key, *value;
    Selection selection;
    return kp_none_if(PyArg_UnpackTuple(arguments, "set_col", 2, 2, &key, &value) &&
                      read_column(self, key, &selection) && set(self, &selection, value));
}

static PyObject *set_row(PyObject *self, PyObject *arguments)
{
    PyObject *key, *value;
    return kp_none_if(PyArg_UnpackTuple(arguments, "set_row", 2, 2, &key, &value) &&
                      kp_tensor_assign(self, key, value) == 0);
}

PyMethodDef kp_matrix_methods[] = {
    {"get_row", kp_tensor_subscript, METH_O, "get_row($self, r, /)\n--\n\nm[r]"},
    {"get_col", get_column, METH_O, "get_col($self, c, /)\n--\n\nm[:, c]"},
    {"set_row", set_row, METH_VARARGS, "set_row($self, r, v, /)\n--\n\nm[r] = v"},
    {"set_col", set_column, METH_VARARGS, "set_col($self, c, v, /)\n--\n\nm[:, c] = v"},
    {0},
};
