/* Types that are made of others. Each is interned, once for the life of the process, so that two
 * are equal if their KpTypes are. Any thread may call these. */
#ifndef KP_IR_COMPOUND_H
#define KP_IR_COMPOUND_H

#include "base/limits.h"
#include "ir/type.h"

#include <stddef.h>

/* The first four are the tensors: components of one scalar type, row after row. */
typedef enum KpKind {
    KP_KIND_NONE, /* not a compound */
    KP_KIND_VEC,
    KP_KIND_MAT,
    KP_KIND_QUAT,      /* x, y, z, w */
    KP_KIND_TRANSFORM, /* a translation, then a quaternion */
    KP_KIND_STRUCT,
    KP_KIND_TUPLE, /* only ever an annotation */
} KpKind;

/* What a struct of our own stands for; see ir/indirect.h. */
typedef enum KpIndirection {
    KP_DIRECT,
    KP_INDEXED,
    KP_FABRIC,
    KP_INDEXED_FABRIC,
    KP_BUCKET_ENTRY,
} KpIndirection;

typedef struct KpMember {
    const char *name; /* "" in a tuple */
    KpType type;
    uint32_t offset;
} KpMember;

/* An array as a struct holds it in memory. */
typedef struct KpStoredArray {
    uint64_t data, gradient;
    int64_t shape[KP_MAX_RANK], strides[KP_MAX_RANK]; /* strides in bytes; 0 beyond the rank */
} KpStoredArray;

typedef struct KpCompound {
    KpKind kind;
    const char *name;
    uint32_t bytes, alignment; /* as C would lay it out */
    /* Of a tensor, in which only a matrix has more than one row. 0 stands for any size. */
    uint32_t rows, columns;
    KpType component;
    uint32_t count; /* of components or members */
    const KpMember *members;
    unsigned depth; /* of structs within structs, arrays of them included */
    bool has_arrays, is_generic;
    bool repeats; /* tuple[T, ...] */
    KpIndirection indirection;
    KpType array; /* with one, the element and rank */
} KpCompound;

/* These give KP_VOID past a limit above, or without memory. A component is a scalar or a wildcard.
 */
KpType kp_tensor_type(KpKind kind, KpType component, uint32_t rows, uint32_t columns);
/* Offsets are worked out, not read. The names are copied. */
KpType kp_struct_type(const char *name, const KpMember *members, uint32_t count);
KpType kp_tuple_type(const KpMember *members, uint32_t count, bool repeats);
KpType kp_intern_type(const KpCompound *wanted);

static inline KpType kp_vec_type(KpType component, uint32_t length)
{
    return kp_tensor_type(KP_KIND_VEC, component, 1, length);
}

/* Of the type, or an array's element, which must be a compound. */
const KpCompound *kp_compound(KpType type);

/* These are false for an array. */

static inline bool kp_is_compound(KpType type)
{
    return type >= KP_FIRST_COMPOUND && type == kp_element_of(type);
}

static inline KpKind kp_kind_of(KpType type)
{
    return kp_is_compound(type) ? kp_compound(type)->kind : KP_KIND_NONE;
}

static inline bool kp_is_tensor(KpType type)
{
    return kp_is_compound(type) && kp_compound(type)->kind < KP_KIND_STRUCT;
}

/* A tensor's component; any other type itself. */
static inline KpType kp_component_of(KpType type)
{
    return kp_is_tensor(type) ? kp_compound(type)->component : type;
}

/* Of a value of this type in memory, so for an array of its KpStoredArray. */
uint32_t kp_bytes_of(KpType type);
uint32_t kp_alignment_of(KpType type);
bool kp_holds_arrays(KpType type); /* is one, or has one among its members */
bool kp_is_generic(KpType type);
/* Whether `type` is one of those that `pattern` stands for. */
bool kp_type_matches(KpType pattern, KpType type);

/* Takes a type apart as far as its arrays, and no further: calls visit for each array and each
 * member that holds none, in order, with the `depth` members that lead to it. A type that is an
 * array, or holds none, is its own leaf. Stops when visit returns false, and returns that. */
typedef bool KpLeafVisitor(void *context, KpType type, const KpMember *const *path, unsigned depth);
bool kp_each_leaf(KpType type, KpLeafVisitor *visit, void *context);

#endif
