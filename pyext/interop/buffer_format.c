#include "interop/buffer_format.h"

#include "ir/compound.h"

#include <stdio.h>
#include <stdlib.h>

static void write_padding(FILE *text, uint32_t from, uint32_t to)
{
    if (to > from)
        fprintf(text, "%ux", to - from);
}

/* In standard sizes, with no padding implied. */
static void write_format(FILE *text, KpType type)
{
    static const char letters[KP_POINTER] = {
        [KP_BOOL] = '?', [KP_I8] = 'b',  [KP_I16] = 'h', [KP_I32] = 'i', [KP_I64] = 'q',
        [KP_U8] = 'B',   [KP_U16] = 'H', [KP_U32] = 'I', [KP_U64] = 'Q', [KP_F16] = 'e',
        [KP_BF16] = 'H', [KP_F32] = 'f', [KP_F64] = 'd'};
    const KpCompound *form = kp_is_compound(type) ? kp_compound(type) : NULL;
    if (kp_rank_of(type)) {
        fputs("T{Q:data:Q:grad:(4)q:shape:(4)q:strides:}", text); /* a KpStoredArray */
    } else if (!form) {
        fputc(letters[type], text);
    } else if (form->kind == KP_KIND_MAT) {
        fprintf(text, "(%u,%u)%c", form->rows, form->columns, letters[form->component]);
    } else if (form->kind != KP_KIND_STRUCT) {
        fprintf(text, "(%u)%c", form->count, letters[form->component]);
    } else {
        uint32_t end = 0;
        fputs("T{", text);
        for (const KpMember *member = form->members; member < form->members + form->count;
             member++) {
            write_padding(text, end, member->offset);
            write_format(text, member->type);
            fprintf(text, ":%s:", member->name);
            end = member->offset + kp_bytes_of(member->type);
        }
        write_padding(text, end, form->bytes);
        fputc('}', text);
    }
}

static PyObject *make_format(KpType type)
{
    char *bytes = NULL;
    size_t size;
    FILE *text = open_memstream(&bytes, &size);
    if (!text)
        return PyErr_NoMemory();
    fputc('=', text);
    write_format(text, type);
    PyObject *format = fclose(text) == 0 ? PyBytes_FromString(bytes) : PyErr_NoMemory();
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
