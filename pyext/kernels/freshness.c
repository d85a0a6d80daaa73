/* One walk over a kernel's answers serves both to record them and to compare them. Values are taken
 * by content, since a vector can change in place and an equal float is often another object. */
#include "kernels/freshness.h"

#include "functions/host.h"
#include "functions/static.h"
#include "values/element.h"
#include "values/scalar.h"
#include "values/tensor.h"
#include "values/types.h"

#include <string.h>

/* Its functions return false at a difference as well as on failure. */
typedef struct Walk {
    KpState *state;
    const KpDecorated *adopted;
    PyObject *function;
    PyObject *record; /* a bytearray, or NULL when comparing */
    const char *expected, *end;
} Walk;

static bool put(Walk *walk, const void *bytes, Py_ssize_t size)
{
    if (!walk->record) {
        if (walk->end - walk->expected < size || memcmp(walk->expected, bytes, (size_t)size) != 0)
            return false;
        walk->expected += size;
        return true;
    }
    Py_ssize_t used = PyByteArray_Size(walk->record);
    return PyByteArray_Resize(walk->record, used + size) == 0 &&
           memcpy(PyByteArray_AsString(walk->record) + used, bytes, (size_t)size);
}

static bool put_word(Walk *walk, uint64_t word)
{
    return put(walk, &word, sizeof word);
}

static bool put_struct(Walk *walk, PyObject *object, KpType type)
{
    char *bytes = PyMem_Calloc(1, kp_bytes_of(type));
    bool done = (bytes || PyErr_NoMemory()) &&
                kp_element_from_python(walk->state, object, type, "the value", bytes, NULL) &&
                put(walk, bytes, kp_bytes_of(type));
    PyMem_Free(bytes);
    return done;
}

static bool put_object(Walk *walk, PyObject *object, unsigned depth)
{
    KpState *state = walk->state;
    if (!put_word(walk, (uintptr_t)Py_TYPE(object)))
        return false;
    if (object == Py_None || PyType_Check(object) || PyModule_CheckExact(object) ||
        Py_IS_TYPE(object, state->builtin_type) || Py_IS_TYPE(object, state->function_type))
        return put_word(walk, (uintptr_t)object);
    if (PyTuple_Check(object) && depth < KP_MAX_COMPOUND_DEPTH) {
        bool done = put_word(walk, (uint64_t)PyTuple_Size(object));
        for (Py_ssize_t index = 0; done && index < PyTuple_Size(object); index++)
            done = put_object(walk, PyTuple_GetItem(object, index), depth + 1);
        return done;
    }
    KpValue number;
    if (kp_value_from_python(state, object, &number) > 0)
        return put_word(walk, number.type) && put_word(walk, number.scalar.u);
    Py_ssize_t length;
    const char *text = PyUnicode_Check(object) ? PyUnicode_AsUTF8AndSize(object, &length) : NULL;
    if (text)
        return put_word(walk, (uint64_t)length) && put(walk, text, length);
    PyErr_Clear(); /* a huge integer or a surrogate, which are objects like any other */

    KpType type = kp_type_of_instance(state, object);
    if (kp_is_tensor(type))
        return put(walk, ((KpTensor *)object)->bytes, kp_bytes_of(type));
    if (type && !kp_holds_arrays(type))
        return put_struct(walk, object, type);
    /* An annotation such as tuple[float, float] is made anew each time that it is written. */
    type = kp_type_from_python(state, object);
    return put_word(walk, type ? type : (uintptr_t)object);
}

/* Steals `object`. Where reading it raised, lowering is left to meet that and say where. */
static bool put_read(Walk *walk, PyObject *object)
{
    if (!object && PyErr_Occurred()) {
        if (!PyErr_ExceptionMatches(PyExc_Exception))
            return false;
        bool is_absent = PyErr_ExceptionMatches(PyExc_AttributeError);
        PyErr_Clear();
        if (!is_absent)
            return false;
    }
    bool done = put_object(walk, object ? object : walk->state->unbound, 0);
    Py_XDECREF(object);
    return done;
}

static PyObject *field_of(const Walk *walk, KpName name)
{
    return PyObject_GetAttr(walk->function, walk->state->names[name]);
}

static bool put_field(Walk *walk, KpName name)
{
    PyObject *field = field_of(walk, name), *key, *value;
    bool done = field && (PyDict_Check(field) ? put_word(walk, (uint64_t)PyDict_Size(field))
                                              : put_object(walk, field, 0));
    for (Py_ssize_t at = 0; done && PyDict_Check(field) && PyDict_Next(field, &at, &key, &value);)
        done = put_object(walk, key, 0) && put_object(walk, value, 0);
    Py_XDECREF(field);
    return done;
}

/* As kp_find_name, which leaves nothing raised for a name that is unbound. */
static PyObject *find_in_function(const Walk *walk, PyObject *name)
{
    PyObject *holder, *found = NULL, *key;
    if (PyDict_GetItem(walk->adopted->cells, name)) {
        Py_ssize_t index = 0;
        for (Py_ssize_t at = 0; PyDict_Next(walk->adopted->cells, &at, &key, NULL) &&
                                PyUnicode_Compare(key, name) != 0;)
            index++;
        holder = field_of(walk, KP_NAME___closure__);
        PyObject *cell = holder ? PyTuple_GetItem(holder, index) : NULL;
        found = cell ? PyObject_GetAttr(cell, walk->state->names[KP_NAME_cell_contents]) : NULL;
        if (!found && PyErr_ExceptionMatches(PyExc_ValueError))
            PyErr_Clear();
    } else if ((holder = field_of(walk, KP_NAME___globals__))) {
        found = PyDict_GetItem(holder, name);
        found = Py_XNewRef(found ? found : PyDict_GetItem(walk->adopted->builtins, name));
    }
    Py_XDECREF(holder);
    return found;
}

static bool is_adopted(const Walk *walk, const KpDecorated *scope)
{
    return walk->adopted && scope == walk->adopted;
}

static PyObject *read_name(const Walk *walk, const KpDecorated *scope, PyObject *name)
{
    PyObject *found = NULL;
    if (is_adopted(walk, scope))
        found = find_in_function(walk, name);
    else
        kp_find_name(scope, name, &found);
    return found || PyErr_Occurred() || PyDict_GetItem(scope->cells, name)
               ? found
               : kp_find_unprefixed(walk->state, name);
}

static PyObject *run_static(const Walk *walk, const KpStatic *expression)
{
    PyObject *names = PyDict_New();
    for (Py_ssize_t index = 0; names && index < PyList_Size(expression->outer_names); index++) {
        PyObject *name = PyList_GetItem(expression->outer_names, index);
        PyObject *found = find_in_function(walk, name);
        if (found ? PyDict_SetItem(names, name, found) < 0 : PyErr_Occurred() != NULL)
            Py_CLEAR(names);
        Py_XDECREF(found);
    }
    PyObject *result = names ? kp_run_static(expression, names) : NULL;
    Py_XDECREF(names);
    return result;
}

static bool put_answer(Walk *walk, PyObject *question, PyObject *answer)
{
    void *subject = PyLong_AsVoidPtr(PyTuple_GetItem(question, 1));
    PyObject *detail = PyTuple_GetItem(question, 2);
    const KpDefinition *scope = subject;
    const KpStatic *expression = subject;
    switch ((KpQuestion)PyLong_AsLong(PyTuple_GetItem(question, 0))) {
    case KP_ASK_NAME:
        return scope->is_library ||
               put_read(walk,
                        walk->record ? Py_NewRef(answer) : read_name(walk, scope->handle, detail));
    case KP_ASK_ATTRIBUTE:
        return put_read(walk, walk->record ? Py_NewRef(answer) : PyObject_GetAttr(subject, detail));
    case KP_ASK_STATIC:
        /* What a @func evaluated at its decoration is part of it, but a plain function has none. */
        return !expression->result || !is_adopted(walk, expression->owner) ||
               put_read(walk, walk->record ? Py_NewRef(answer) : run_static(walk, expression));
    default:
        return expression->owner->definition.is_library ||
               put_read(walk, walk->record ? Py_NewRef(PyTuple_GetItem(answer, 1))
                                           : kp_run_static(expression, PyTuple_GetItem(answer, 0)));
    }
}

static bool put_all(Walk *walk, const KpKernel *kernel)
{
    PyObject *answers = Py_NewRef(kernel->answers), *question, *answer;
    bool done = !walk->adopted ||
                (put_field(walk, KP_NAME___defaults__) && put_field(walk, KP_NAME___kwdefaults__) &&
                 put_field(walk, KP_NAME___annotations__));
    for (Py_ssize_t at = 0; done && PyDict_Next(answers, &at, &question, &answer);)
        done = put_answer(walk, question, answer);
    Py_DECREF(answers);
    return done;
}

PyObject *kp_fingerprint(const KpKernel *kernel, const KpDecorated *adopted)
{
    Walk walk = {kp_state_of((PyObject *)kernel), adopted, adopted ? adopted->function : NULL,
                 .record = PyByteArray_FromStringAndSize(NULL, 0)};
    bool done = walk.record && put_all(&walk, kernel);
    PyObject *fingerprint = done ? PyBytes_FromObject(walk.record) : NULL;
    Py_XDECREF(walk.record);
    return fingerprint;
}

int kp_is_fresh(const KpKernel *kernel, const KpDecorated *adopted, PyObject *function,
                PyObject *fingerprint)
{
    Walk walk = {kp_state_of((PyObject *)kernel), adopted, function,
                 .expected = PyBytes_AsString(fingerprint)};
    walk.end = walk.expected + PyBytes_Size(fingerprint);
    bool is_same = put_all(&walk, kernel) && walk.expected == walk.end;
    return is_same ? 1 : PyErr_Occurred() ? -1 : 0;
}
