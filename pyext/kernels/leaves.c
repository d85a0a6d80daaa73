#include "kernels/leaves.h"

#include "ir/abi.h"

#include <string.h>

typedef struct Lister {
    KpDecorated *kernel;
    const char *parameter;
    uint32_t count;
    size_t size_bytes;
    KpType *types;
    const char **names, **labels;
} Lister;

static bool measure(void *context, KpType type, const KpMember *const *path, unsigned depth)
{
    (void)path, (void)depth;
    Lister *l = context;
    l->size_bytes += kp_argument_bytes(type);
    return ++l->count <= KP_MAX_PARAMETERS;
}

static bool check_limits(KpDecorated *kernel, uint32_t *count)
{
    const KpDefinition *definition = &kernel->definition;
    Lister l = {0};
    for (uint32_t index = 0; index < definition->parameter_count; index++)
        if (!kp_each_leaf(definition->parameters[index].type, measure, &l))
            return kp_raise_at(kernel, &definition->header, KP_ERROR_COMPILE,
                               "a kernel can have at most %d parameters, counting each member of a "
                               "struct that holds arrays; pass some in an array",
                               KP_MAX_PARAMETERS);
    *count = l.count;
    return l.size_bytes <= KP_MAX_ARGUMENT_BYTES ||
           kp_raise_at(kernel, &definition->header, KP_ERROR_COMPILE,
                       "a kernel's arguments can take at most %d bytes, not %zu; pass the large "
                       "ones in an array",
                       KP_MAX_ARGUMENT_BYTES, l.size_bytes);
}

static bool describe(void *context, KpType type, const KpMember *const *path, unsigned depth)
{
    Lister *l = context;
    PyObject *name = PyUnicode_FromString(l->parameter);
    for (unsigned step = 0; name && step < depth; step++)
        PyUnicode_AppendAndDel(&name, PyUnicode_FromFormat(".%s", path[step]->name));
    const char *text = l->names[l->count] = kp_keep_text(l->kernel, name);
    if (!text)
        return false;
    PyObject *label =
        depth ? PyUnicode_FromFormat("member `%s` of parameter `%s` of kernel `%U`",
                                     text + strlen(l->parameter) + 1, l->parameter, l->kernel->name)
              : PyUnicode_FromFormat("parameter `%s` of kernel `%U`", text, l->kernel->name);
    l->types[l->count] = type;
    return (l->labels[l->count++] = kp_keep_text(l->kernel, label));
}

bool kp_list_leaves(KpDecorated *kernel, KpLeaves *leaves)
{
    const KpDefinition *definition = &kernel->definition;
    Lister l = {.kernel = kernel};
    uint32_t count = 0, *first;
    if (!check_limits(kernel, &count) ||
        !(l.types = kp_keep_memory(kernel, count * sizeof(*l.types))) ||
        !(l.names = kp_keep_memory(kernel, count * sizeof(*l.names))) ||
        !(l.labels = kp_keep_memory(kernel, count * sizeof(*l.labels))) ||
        !(first = kp_keep_memory(kernel, definition->parameter_count * sizeof(*first))))
        return false;
    *leaves = (KpLeaves){count, l.types, l.names, l.labels, .first = first};
    for (uint32_t index = 0; index < definition->parameter_count; index++) {
        const KpParameter *parameter = &definition->parameters[index];
        first[index] = l.count;
        l.parameter = parameter->name;
        if (!kp_each_leaf(parameter->type, describe, &l))
            return false;
        leaves->has_members |= l.types[first[index]] != parameter->type;
    }
    return true;
}
