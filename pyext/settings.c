#include "settings.h"

#include "errors.h"
#include "kernels/listings.h"

#include "runtime/cache.h"
#include "runtime/cpu.h"

#include <string.h>

/* Reads values that kernpkg._options has already checked. After a failure the reads do nothing, so
 * each option takes one line and the caller tests `ok` once. */
typedef struct Reader {
    PyObject *values, *strings;
    bool ok;
} Reader;

/* Borrowed; None after a failure. */
static PyObject *find(Reader *reader, const char *name)
{
    PyObject *value = reader->ok ? kp_item_named(reader->values, name) : NULL;
    reader->ok = value;
    return value ? value : Py_None;
}

static bool read_flag(Reader *reader, const char *name)
{
    return find(reader, name) == Py_True;
}

static bool read_is(Reader *reader, const char *name, const char *word)
{
    PyObject *value = find(reader, name);
    return PyUnicode_Check(value) && PyUnicode_CompareWithASCIIString(value, word) == 0;
}

static int read_integer(Reader *reader, const char *name, int if_none)
{
    PyObject *value = find(reader, name);
    return PyLong_Check(value) ? (int)PyLong_AsLong(value) : if_none;
}

/* Steals `bytes`, which may be NULL after a failure, and returns its memory. */
static char *keep(Reader *reader, PyObject *bytes)
{
    reader->ok = bytes && PyList_Append(reader->strings, bytes) == 0;
    char *memory = reader->ok ? PyBytes_AsString(bytes) : NULL;
    Py_XDECREF(bytes);
    return memory;
}

/* NULL unless the value is a string. */
static const char *read_text(Reader *reader, const char *name)
{
    PyObject *value = find(reader, name);
    return PyUnicode_Check(value) ? keep(reader, PyUnicode_EncodeFSDefault(value)) : NULL;
}

static const char *const *read_texts(Reader *reader, const char *name)
{
    PyObject *tuple = find(reader, name);
    if (!reader->ok)
        return NULL;
    Py_ssize_t count = PyTuple_Size(tuple);
    const char **texts = (const char **)keep(
        reader, PyBytes_FromStringAndSize(NULL, (count + 1) * (Py_ssize_t)sizeof(*texts)));
    for (Py_ssize_t index = 0; reader->ok && index < count; index++)
        texts[index] = keep(reader, PyUnicode_EncodeFSDefault(PyTuple_GetItem(tuple, index)));
    if (reader->ok)
        texts[count] = NULL;
    return texts;
}

/* An item of a tuple of integers, for which a lone integer may stand; 0 if there is none. */
static unsigned read_item(Reader *reader, const char *name, Py_ssize_t index)
{
    PyObject *value = find(reader, name);
    if (PyTuple_Check(value) && index < PyTuple_Size(value))
        return (unsigned)PyLong_AsLong(PyTuple_GetItem(value, index));
    return index == 0 ? (unsigned)read_integer(reader, name, 0) : 0;
}

static KpDestination read_destination(Reader *reader, const char *name)
{
    const char *path = read_text(reader, name);
    return (KpDestination){.enabled = path || read_flag(reader, name), .path = path};
}

/* The readers that the rows of settings.def and base/options.def use. */
#define IS_ON(name) read_flag(reader, #name)
#define IS(name, word) read_is(reader, #name, word)
#define INTEGER(name, if_none) read_integer(reader, #name, if_none)
#define ITEM(name, index) read_item(reader, #name, index)
#define TEXT(name) read_text(reader, #name)
#define DESTINATION(name) read_destination(reader, #name)
#define OF_PROCESS(field) (state->field)

static void read_cuda_image(Reader *reader, KpCudaSettings *cuda)
{
    const char *suffix = TEXT(cuda_arch_suffix);
    cuda->output = IS(cuda_output, "ptx")     ? KP_CUDA_PTX
                   : IS(cuda_output, "cubin") ? KP_CUDA_CUBIN
                                              : KP_CUDA_ANY_FORMAT;
    cuda->ptx_architecture = (unsigned)INTEGER(ptx_target_arch, 0);
    cuda->build_options = read_texts(reader, "build_options");
    if (suffix)
        cuda->suffix = suffix[0];
}

static void read_options(const KpState *state, Reader *reader, KpSettings *settings)
{
#define OPTION(type, field, value) settings->code.field = (type)(value);
#define CUDA_OPTION(type, field, value) settings->cuda.code.field = (type)(value);
#include "base/options.def"
#define SETTING(type, field, value) settings->field = (value);
#include "settings.def"
    read_cuda_image(reader, &settings->cuda);
    settings->plain_epoch = settings->no_numpy || settings->return_dict ? 0 : settings->epoch;
    settings->print_ir.enabled |= settings->ir_shows_positions;
    settings->listings = kp_enabled_listings(settings);
}

static PyObject *or_none(PyObject *object)
{
    return object ? object : Py_None;
}

bool kp_read_settings(KpState *state, PyObject *module_overrides, PyObject *kernel_overrides,
                      KpSettings *settings)
{
    /* Taken first: an option that another thread sets meanwhile must leave these stale. */
    KpSettings fresh = {.epoch = state->config_epoch};
    Reader reader = {0};
    reader.ok =
        (reader.strings = PyList_New(0)) &&
        (reader.values = kp_call_python("kernpkg._options", "resolve", "(OO)",
                                        or_none(module_overrides), or_none(kernel_overrides)));
    read_options(state, &reader, &fresh);
    if (reader.ok) {
        fresh.strings = reader.strings;
        reader.strings = settings->strings;
        *settings = fresh;
    }
    Py_XDECREF(reader.strings);
    Py_XDECREF(reader.values);
    return reader.ok;
}

void kp_clear_settings(KpSettings *settings)
{
    Py_XDECREF(settings->strings);
    *settings = (KpSettings){0};
}

bool kp_same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool same_cuda(const KpCudaSettings *a, const KpCudaSettings *b)
{
    bool is_same_code = true;
#define CUDA_OPTION(type, field, value) is_same_code &= a->code.field == b->code.field;
#include "base/options.def"
    size_t index = 0;
    while (a->build_options[index] &&
           kp_same_text(a->build_options[index], b->build_options[index]))
        index++;
    return !a->build_options[index] && !b->build_options[index] && a->output == b->output &&
           a->ptx_architecture == b->ptx_architecture && a->suffix == b->suffix && is_same_code;
}

bool kp_same_code(const KpSettings *a, const KpSettings *b, bool for_cuda)
{
    if (a->edit_code != b->edit_code)
        return false;
    if (!for_cuda)
        return kp_options_equal(&a->code, &b->code) &&
               kp_same_text(a->cpu_compiler_flags, b->cpu_compiler_flags);
    KpOptions code = a->code;
    code.simd_width = b->code.simd_width;
    return kp_options_equal(&code, &b->code) && same_cuda(&a->cuda, &b->cuda);
}

KpCudaPreference kp_cuda_preference(const KpSettings *settings)
{
    const KpCudaSettings *cuda = &settings->cuda;
    return (KpCudaPreference){cuda->output, cuda->ptx_architecture, cuda->suffix,
                              cuda->code.uses_llvm};
}

const KpSettings *kp_global_settings(KpState *state)
{
    KpSettings *settings = state->settings;
    bool current =
        settings->epoch == state->config_epoch || kp_read_settings(state, NULL, NULL, settings);
    return current ? settings : NULL;
}

bool kp_override_options(KpState *state, PyObject *overrides, PyObject *options,
                         KpOptionScope scope)
{
    if (!options || options == Py_None)
        return true;
    bool ok = kp_succeeded(
        kp_call_python("kernpkg._options", "override", "(OOC)", overrides, options, scope));
    state->config_epoch++;
    return ok;
}

PyObject *kp_describe_options(PyObject *module_overrides)
{
    return kp_call_python("kernpkg._options", "module_options", "(O)", or_none(module_overrides));
}

static PyObject *options_changed(PyObject *module, PyObject *arguments)
{
    KpState *state = PyModule_GetState(module);
    int log_level, returns_plain_scalars, has_wide_floats, has_wide_integers;
    long long cache_bytes;
    if (!PyArg_ParseTuple(arguments, "ipppL", &log_level, &returns_plain_scalars, &has_wide_floats,
                          &has_wide_integers, &cache_bytes))
        return NULL;
    kp_cache_set_limit((uint64_t)cache_bytes);
    state->has_wide_floats = has_wide_floats;
    state->has_wide_integers = has_wide_integers;
    state->log_level = log_level;
    state->returns_plain_scalars = returns_plain_scalars;
    state->config_epoch++;
    Py_RETURN_NONE;
}

static PyObject *has_used_default_types(PyObject *module, PyObject *Py_UNUSED(arguments))
{
    return PyBool_FromLong(((KpState *)PyModule_GetState(module))->has_used_default_types);
}

static PyObject *check_cpu_flags(PyObject *module, PyObject *flags)
{
    const char *text = PyUnicode_AsUTF8AndSize(flags, NULL);
    if (!text)
        return NULL;
    KpError error = {0};
    PyObject *result = kp_cpu_for(text, &error) ? Py_NewRef(Py_None)
                                                : kp_raise_error(PyModule_GetState(module), &error);
    kp_error_clear(&error);
    return result;
}

static PyMethodDef functions[] = {
    {"options_changed", options_changed, METH_VARARGS,
     "Mark settings stale, and take those that hold for the whole process."},
    {"has_used_default_types", has_used_default_types, METH_NOARGS,
     "Whether `float`, `int` or a literal has been given a type yet."},
    {"check_cpu_flags", check_cpu_flags, METH_O, "Raise unless the text names a CPU."},
    {0},
};

static void free_global_settings(PyObject *capsule)
{
    KpSettings *settings = PyCapsule_GetPointer(capsule, NULL);
    kp_clear_settings(settings);
    PyMem_Free(settings);
}

bool kp_init_settings(PyObject *module, KpState *state)
{
    if (!(state->settings = PyMem_Calloc(1, sizeof(KpSettings))))
        return PyErr_NoMemory();
    if (!(state->settings_owner = PyCapsule_New(state->settings, NULL, free_global_settings))) {
        PyMem_Free(state->settings);
        return false;
    }
    state->config_epoch = 1;
    state->log_level = KP_LOG_INFO;
    return PyModule_AddFunctions(module, functions) == 0;
}
