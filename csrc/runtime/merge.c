#include "runtime/merge.h"

#include <string.h>

typedef KpMergedRow Row;

static inline Row after(Row row, int64_t count, int64_t bytes)
{
    return (Row){row.target + count * row.stride, row.stride,
                 (const char *)row.source + count * bytes, row.count - count};
}

#define COUNT(block) ((int)(sizeof(block) / sizeof *(block)))

/* A block of 16 bytes, which nothing can overlap, becomes one vector even at -O2. Signed
 * addition is done as unsigned, which wraps. Float min and max skip NaN, their identity. */
#define MERGE(Type, combined)                                                                    \
    for (Type block[16 / sizeof(Type)]; row.stride == sizeof(Type) && row.count >= COUNT(block); \
         row = after(row, COUNT(block), sizeof(Type))) {                                         \
        for (int i = 0; i < COUNT(block); i++) {                                                 \
            Type a = ((const Type *)row.target)[i], b = ((const Type *)row.source)[i];           \
            block[i] = (Type)(combined);                                                         \
        }                                                                                        \
        memcpy(row.target, block, sizeof block);                                                 \
    }                                                                                            \
    for (; row.count > 0; row = after(row, 1, sizeof(Type))) {                                   \
        Type a = *(const Type *)row.target, b = *(const Type *)row.source;                       \
        *(Type *)row.target = (Type)(combined);                                                  \
    }                                                                                            \
    return

#define MERGE_INTEGERS(name, Type, Unsigned)      \
    static void name(Row row, KpAtomic reduction) \
    {                                             \
        switch (reduction) {                      \
        case KP_ATOMIC_MIN:                       \
            MERGE(Type, b < a ? b : a);           \
        case KP_ATOMIC_MAX:                       \
            MERGE(Type, b > a ? b : a);           \
        case KP_ATOMIC_AND:                       \
            MERGE(Unsigned, (a) & (b));           \
        case KP_ATOMIC_OR:                        \
            MERGE(Unsigned, a | b);               \
        case KP_ATOMIC_XOR:                       \
            MERGE(Unsigned, a ^ b);               \
        default:                                  \
            MERGE(Unsigned, a + b);               \
        }                                         \
    }

#define MERGE_FLOATS(name, Type)                                  \
    static void name(Row row, KpAtomic reduction)                 \
    {                                                             \
        switch (reduction) {                                      \
        case KP_ATOMIC_MIN:                                       \
            MERGE(Type, (b < a) | ((a != a) & (b == b)) ? b : a); \
        case KP_ATOMIC_MAX:                                       \
            MERGE(Type, (b > a) | ((a != a) & (b == b)) ? b : a); \
        default:                                                  \
            MERGE(Type, a + b);                                   \
        }                                                         \
    }

MERGE_INTEGERS(merge_i8, int8_t, uint8_t)
MERGE_INTEGERS(merge_i16, int16_t, uint16_t)
MERGE_INTEGERS(merge_i32, int32_t, uint32_t)
MERGE_INTEGERS(merge_i64, int64_t, uint64_t)
MERGE_INTEGERS(merge_u8, uint8_t, uint8_t)
MERGE_INTEGERS(merge_u16, uint16_t, uint16_t)
MERGE_INTEGERS(merge_u32, uint32_t, uint32_t)
MERGE_INTEGERS(merge_u64, uint64_t, uint64_t)
MERGE_FLOATS(merge_f32, float)
MERGE_FLOATS(merge_f64, double)

static void (*const merge_row[KP_SCALAR_END])(Row row, KpAtomic reduction) = {
    [KP_BOOL] = merge_u8, [KP_I8] = merge_i8,   [KP_I16] = merge_i16, [KP_I32] = merge_i32,
    [KP_I64] = merge_i64, [KP_U8] = merge_u8,   [KP_U16] = merge_u16, [KP_U32] = merge_u32,
    [KP_U64] = merge_u64, [KP_F32] = merge_f32, [KP_F64] = merge_f64,
};

/* A row of tensors is a longer one of their components, or if it has gaps, one for each. */
void kp_merge_row(Row row, const KpArrayCursor *at)
{
    KpType scalar = kp_component_of(at->element);
    int64_t bytes = kp_element_bytes(scalar), each = at->element_bytes / bytes;
    if (each == 1) {
        merge_row[scalar](row, at->use->reduction);
        return;
    }
    int64_t step = row.stride == at->element_bytes ? row.count : 1;
    for (int64_t i = 0; i < row.count; i += step)
        merge_row[scalar]((Row){row.target + i * row.stride, bytes,
                                (const char *)row.source + i * at->element_bytes, step * each},
                          at->use->reduction);
}

static void merge_atomically(void *target, const void *source, KpType scalar, KpAtomic reduction)
{
    union {
        uint32_t narrow;
        uint64_t wide;
        float single;
        double twice;
    } old = {.wide = 0}, wanted;
    bool is_wide = kp_element_bytes(scalar) == sizeof old.wide;
    do { /* the first try may serve only to read it */
        wanted = old;
        merge_row[scalar]((Row){(char *)&wanted, 0, source, 1}, reduction);
    } while (is_wide
                 ? !atomic_compare_exchange_weak((_Atomic uint64_t *)target, &old.wide, wanted.wide)
                 : !atomic_compare_exchange_weak((_Atomic uint32_t *)target, &old.narrow,
                                                 wanted.narrow));
}

void kp_merge_row_atomically(Row row, const KpArrayCursor *at)
{
    KpType scalar = kp_component_of(at->element);
    unsigned bytes = kp_element_bytes(scalar);
    uint64_t identity;
    kp_scalar_store(scalar, &identity, kp_atomic_identity(at->use->reduction, scalar));
    for (; row.count > 0; row = after(row, 1, at->element_bytes)) {
        const char *source = row.source;
        for (unsigned offset = 0; offset < at->element_bytes; offset += bytes)
            if (memcmp(source + offset, &identity, bytes) != 0)
                merge_atomically(row.target + offset, source + offset, scalar, at->use->reduction);
    }
}
