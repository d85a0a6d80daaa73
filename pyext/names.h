/* Keywords and attribute names, interned once so that a call can match them by address. */
#ifndef KP_PYEXT_NAMES_H
#define KP_PYEXT_NAMES_H

#define KP_NAMES(X)   \
    X(adj_inputs)     \
    X(adj_outputs)    \
    X(adjoint)        \
    X(arr)            \
    X(block_dim)      \
    X(capacity)       \
    X(copy)           \
    X(count)          \
    X(data)           \
    X(deleter)        \
    X(dest)           \
    X(dest_offset)    \
    X(device)         \
    X(dim)            \
    X(dtype)          \
    X(f)              \
    X(grad)           \
    X(ident)          \
    X(index)          \
    X(inputs)         \
    X(kernel)         \
    X(max_blocks)     \
    X(module)         \
    X(module_options) \
    X(name)           \
    X(ndim)           \
    X(options)        \
    X(outputs)        \
    X(pinned)         \
    X(ptr)            \
    X(record_cmd)     \
    X(record_tape)    \
    X(requires_grad)  \
    X(retain_grad)    \
    X(shape)          \
    X(src)            \
    X(src_offset)     \
    X(stream)         \
    X(strides)        \
    X(value)          \
    X(values)         \
    X(variant)

typedef enum KpName {
    KP_NAME_END,
#define X(name) KP_NAME_##name,
    KP_NAMES(X)
#undef X
        KP_NAME_COUNT
} KpName;

#endif
