/* Keywords and attribute names, interned once so that a call can match them by address. */
#ifndef KP_PYEXT_NAMES_H
#define KP_PYEXT_NAMES_H

#define KP_NAMES(X)  \
    X(arr)           \
    X(capacity)      \
    X(copy)          \
    X(count)         \
    X(data)          \
    X(deleter)       \
    X(dest)          \
    X(dest_offset)   \
    X(device)        \
    X(dtype)         \
    X(grad)          \
    X(ident)         \
    X(ndim)          \
    X(pinned)        \
    X(ptr)           \
    X(requires_grad) \
    X(retain_grad)   \
    X(shape)         \
    X(src)           \
    X(src_offset)    \
    X(stream)        \
    X(strides)       \
    X(value)

typedef enum KpName {
    KP_NAME_END,
#define X(name) KP_NAME_##name,
    KP_NAMES(X)
#undef X
        KP_NAME_COUNT
} KpName;

#endif
