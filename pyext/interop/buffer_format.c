#include "interop/buffer_format.h"

#include "base/heap_text.h"
#include "ir/compound.h"

#include <stdlib.h>

static void write_padding(KpHeapText *text, uint32_t from, uint32_t to)
{
    if (to > from)
        kp_heap_printf(text, "%ux", to - from);
}

/* In standard sizes, with no padding implied. */
static void write_format(KpHeapText *text, KpType type)
{
    static const char letters[KP_POINTER] = {
        [KP_BOOL] = '?', [KP_I8] = 'b',  [KP_I16] = 'h', [KP_I32] = 'i', [KP_I64] = 'q',
        [KP_U8] = 'B',   [KP_U16] = 'H', [KP_U32] = 'I', [KP_U64] = 'Q', [KP_F16] = 'e',
        [KP_BF16] = 'H', [KP_F32] = 'f', [KP_F64] = 'd'};
    const KpCompound *form = kp_is_compound(type) ? kp_compound(type) : NULL;
    if (kp_rank_of(type)) {
        kp_heap_printf(text, "T{Q:data:Q:grad:(4)q:shape:(4)q:strides:}"); /* a KpStoredArray */
    } else if (!form) {
        kp_heap_printf(text, "%c", letters[type]);
    } else if (form->kind == KP_KIND_MAT) {
        kp_heap_printf(text, "(%u,%u)%c", form->rows, form->columns, letters[form->component]);
    } else if (form->kind != KP_KIND_STRUCT) {
        kp_heap_printf(text, "(%u)%c", form->count, letters[form->component]);
    } else {
        uint32_t end = 0;
        kp_heap_printf(text, "T{");
        for (const KpMember *member = form->members; member < form->members + form->count;
             member++) {
            write_padding(text, end, member->offset);
            write_format(text, member->type);
            kp_heap_printf(text, ":%s:", member->name);
            end = member->offset + kp_bytes_of(member->type);
        }
        write_padding(text, end, form->bytes);
        kp_heap_printf(text, "}");
    }
}

static PyObject *make_format(KpType type)
{
    KpHeapText text = {0};
    kp_heap_printf(&text, "=");
    write_format(&text, type);
    char *bytes = kp_heap_text_take(&text);
    PyObject *format = bytes ? PyBytes_FromString(bytes) : PyErr_NoMemory();
    free(bytes);
    return format;
}

/* It lasts as long as the module. */
static char *find_format(KpState *state, KpType type)
{
    if (!state->buffer_formats && !(state->buffer_formats = PyDict_New()))
        return NULL;
    PyObject *key = PyLong_FromUnsignedLong(type), *made = NULL;
    PyObject *format = key ? PyDict_GetItem(state->buffer_formats, key) : NULL;
    if (key && !format && (made = make_format(type)) &&
        PyDict_SetItem(state->buffer_formats, key, made) == 0)
        format = made;
    Py_XDECREF(made);
    Py_XDECREF(key);
    return format ? PyBytes_AsString(format) : NULL;
}

int kp_get_numpy_buffer(KpState *state, PyObject *exporter, KpType unit, Py_buffer *buffer,
                        int flags)
{
    if (kp_is_scalar(unit) || !(flags & PyBUF_FORMAT))
        return PyObject_GetBuffer(exporter, buffer, flags);
    char *format = find_format(state, unit);
    if (!format || PyObject_GetBuffer(exporter, buffer, flags & ~PyBUF_FORMAT) < 0)
        return -1;
    buffer->format = format;
    return 0;
}
