/* The part of XLA's foreign function interface that we use, so that building needs no JAX. XLA only
 * ever appends to a struct, so each here may stop short of its own. A test checks all of it
 * against jaxlib's xla/ffi/api/c_api.h. */
#ifndef KP_RUNTIME_XLA_FFI_API_H
#define KP_RUNTIME_XLA_FFI_API_H

#include <stddef.h>
#include <stdint.h>

/* What we claim. XLA takes any version from its oldest, this one, up to its own; so a later one
 * would only shut out older JAX. */
enum { KP_XLA_MAJOR_VERSION = 0, KP_XLA_MINOR_VERSION = 1 };

/* clang-format off */
/*    ours                  value  XLA's, after XLA_FFI_ */
#define KP_XLA_CONSTANTS(X)                                               \
    X(METADATA,             1,     Extension_Metadata)                    \
    X(UNKNOWN,              2,     Error_Code_UNKNOWN)                    \
    X(INVALID_ARGUMENT,     3,     Error_Code_INVALID_ARGUMENT)           \
    X(RESOURCE_EXHAUSTED,   8,     Error_Code_RESOURCE_EXHAUSTED)         \
    X(OUT_OF_RANGE,         11,    Error_Code_OUT_OF_RANGE)               \
    X(ARRAY,                1,     AttrType_ARRAY)                        \
    X(DICTIONARY,           2,     AttrType_DICTIONARY)                   \
    X(SCALAR,               3,     AttrType_SCALAR)                       \
    X(STRING,               4,     AttrType_STRING)

/*    a KpType  value  XLA's, after XLA_FFI_DataType_ */
#define KP_XLA_TYPES(X)  \
    X(BOOL,     1,  PRED) \
    X(I8,       2,  S8)   \
    X(I16,      3,  S16)  \
    X(I32,      4,  S32)  \
    X(I64,      5,  S64)  \
    X(U8,       6,  U8)   \
    X(U16,      7,  U16)  \
    X(U32,      8,  U32)  \
    X(U64,      9,  U64)  \
    X(F16,      10, F16)  \
    X(F32,      11, F32)  \
    X(F64,      12, F64)  \
    X(BF16,     16, BF16)
/* clang-format on */

enum {
#define X(name, value, theirs) KP_XLA_##name = (value),
    KP_XLA_CONSTANTS(X) KP_XLA_TYPES(X)
#undef X
};

typedef struct KpXlaError KpXlaError;

typedef struct KpXlaExtension {
    size_t struct_size;
    int type;
    struct KpXlaExtension *next;
} KpXlaExtension;

typedef struct KpXlaVersion {
    size_t struct_size;
    KpXlaExtension *extension_start;
    int major_version, minor_version;
} KpXlaVersion;

typedef struct KpXlaMetadata {
    size_t struct_size;
    KpXlaVersion api_version;
    uint32_t traits;
} KpXlaMetadata;

typedef struct KpXlaMetadataExtension {
    KpXlaExtension extension_base;
    KpXlaMetadata *metadata;
} KpXlaMetadataExtension;

typedef struct KpXlaErrorRequest {
    size_t struct_size;
    KpXlaExtension *extension_start;
    const char *message;
    int errc;
} KpXlaErrorRequest;

typedef struct KpXlaErrorDisposal {
    size_t struct_size;
    KpXlaExtension *extension_start;
    KpXlaError *error;
} KpXlaErrorDisposal;

typedef struct KpXlaStreamRequest {
    size_t struct_size;
    KpXlaExtension *extension_start;
    void *ctx, *stream;
} KpXlaStreamRequest;

typedef struct KpXlaApi {
    size_t struct_size;
    KpXlaExtension *extension_start;
    KpXlaVersion api_version;
    const void *internal_api;
    KpXlaError *(*XLA_FFI_Error_Create)(KpXlaErrorRequest *);
    void *XLA_FFI_Error_GetMessage;
    void (*XLA_FFI_Error_Destroy)(KpXlaErrorDisposal *);
    void *XLA_FFI_Handler_Register;
    KpXlaError *(*XLA_FFI_Stream_Get)(KpXlaStreamRequest *);
} KpXlaApi;

/* Always in row-major order. */
typedef struct KpXlaBuffer {
    size_t struct_size;
    KpXlaExtension *extension_start;
    int dtype;
    char *data;
    int64_t rank, *dims;
} KpXlaBuffer;

/* Both the operands and the results. */
typedef struct KpXlaBuffers {
    size_t struct_size;
    KpXlaExtension *extension_start;
    int64_t size;
    int *types;
    KpXlaBuffer **args;
} KpXlaBuffers;

typedef struct KpXlaText {
    const char *ptr;
    size_t len;
} KpXlaText;

typedef struct KpXlaScalar {
    int dtype;
    void *value;
} KpXlaScalar;

typedef struct KpXlaArray {
    int dtype;
    size_t size;
    void *data;
} KpXlaArray;

/* Sorted by name. Each is a KpXlaScalar, a KpXlaArray, a KpXlaText or another of these. */
typedef struct KpXlaAttributes {
    size_t struct_size;
    KpXlaExtension *extension_start;
    int64_t size;
    int *types;
    KpXlaText **names;
    void **attrs;
} KpXlaAttributes;

typedef struct KpXlaFrame {
    size_t struct_size;
    KpXlaExtension *extension_start;
    const KpXlaApi *api;
    void *ctx;
    int stage;
    KpXlaBuffers args, rets;
    KpXlaAttributes attrs;
} KpXlaFrame;

#endif
