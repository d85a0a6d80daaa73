#include "ir/type.h"

#include <math.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an integer's low bytes come first");

static const struct {
    const char *name, *ir_name;
    unsigned bytes;
} scalars[KP_SCALAR_END] = {[KP_VOID] = {"None", "void", 0},
                            [KP_POINTER] = {"pointer", "ptr", 8},
#define X(id, name, ir_name, bytes) [KP_##id] = {name, ir_name, bytes},
                            KP_SCALARS(X)
#undef X
};

unsigned kp_scalar_bytes(KpType type)
{
    return scalars[kp_scalar_of(type)].bytes;
}

const char *kp_scalar_name(KpType type)
{
    return scalars[kp_scalar_of(type)].name;
}

const char *kp_scalar_ir_name(KpType type)
{
    return scalars[kp_scalar_of(type)].ir_name;
}

KpScalar kp_scalar_load(KpType type, const void *element)
{
    KpScalar value = {0};
    if (type == KP_F32) {
        float single;
        memcpy(&single, element, sizeof single);
        return (KpScalar){.f = single};
    }
    memcpy(&value, element, kp_scalar_bytes(type));
    return type == KP_BOOL ? (KpScalar){.u = value.u != 0} : kp_scalar_narrow(type, value);
}

void kp_scalar_store(KpType type, void *element, KpScalar value)
{
    if (type == KP_F32) {
        float single = (float)value.f;
        memcpy(element, &single, sizeof single);
    } else {
        memcpy(element, &value, kp_scalar_bytes(type));
    }
}

KpScalar kp_scalar_narrow(KpType type, KpScalar value)
{
    if (kp_is_float(type))
        return kp_scalar_bytes(type) == 4 ? (KpScalar){.f = (float)value.f} : value;
    if (kp_is_bool(type))
        return (KpScalar){.u = value.u & 1};
    unsigned spare_bits = (64 - 8 * kp_scalar_bytes(type)) & 63;
    value.u <<= spare_bits;
    return kp_is_signed(type) ? (KpScalar){.i = value.i >> spare_bits}
                              : (KpScalar){.u = value.u >> spare_bits};
}

/* Out of range and NaN give the lowest int32 or int64, which narrower types then wrap. */
static KpScalar truncate_float(KpType to, double value)
{
    if (to == KP_U64 && value >= 0x1p63 && value < 0x1p64)
        return (KpScalar){.u = (uint64_t)value};
    bool wide = to == KP_U32 || kp_scalar_bytes(to) == 8;
    double limit = wide ? 0x1p63 : 0x1p31;
    return kp_scalar_narrow(to, (KpScalar){.i = (int64_t)(fabs(value) < limit ? value : -limit)});
}

KpScalar kp_scalar_cast(KpType to, KpType from, KpScalar value)
{
    if (to == KP_BOOL)
        return (KpScalar){.u = kp_is_float(from) ? value.f != 0 : value.u != 0};
    if (kp_is_float(from) == kp_is_float(to))
        return kp_scalar_narrow(to, value);
    if (kp_is_float(from))
        return truncate_float(to, value.f);
    if (to == KP_F32) /* through a double would round twice */
        return (KpScalar){.f = kp_is_signed(from) ? (float)value.i : (float)value.u};
    return (KpScalar){.f = kp_is_signed(from) ? (double)value.i : (double)value.u};
}

KpScalar kp_scalar_lowest(KpType type)
{
    if (kp_is_float(type))
        return (KpScalar){.f = -INFINITY};
    return (KpScalar){.u = kp_is_signed(type) ? ~kp_scalar_highest(type).u : 0};
}

KpScalar kp_scalar_highest(KpType type)
{
    if (kp_is_float(type))
        return (KpScalar){.f = INFINITY};
    KpScalar ones = {.u = UINT64_MAX >> ((64 - 8 * kp_scalar_bytes(type)) & 63)};
    return kp_is_signed(type) ? (KpScalar){.u = ones.u >> 1} : kp_scalar_narrow(type, ones);
}
