// Answers the calls that GCC's sanitizers plant before each access and on undefined arithmetic.
#pragma once

#include "../kernel_abi.h"

#define UNCHECKED __attribute__((no_sanitize("thread", "undefined")))

namespace standin
{
static const Gpu *gpu;
}

#define CHECK_ACCESS(name, size, alignment)                \
    extern "C" UNCHECKED void __tsan_##name(void *address) \
    {                                                      \
        standin::gpu->touch(address, size, alignment);     \
    }
#define CHECK_SIZE(size, alignment)           \
    CHECK_ACCESS(read##size, size, alignment) \
    CHECK_ACCESS(write##size, size, alignment)

CHECK_SIZE(1, 1)
CHECK_SIZE(2, 2)
CHECK_SIZE(4, 4)
CHECK_SIZE(8, 8)
CHECK_SIZE(16, 8)

#define CHECK_RANGE(name)                                                      \
    extern "C" UNCHECKED void __tsan_##name(void *address, unsigned long size) \
    {                                                                          \
        standin::gpu->touch(address, size, 1);                                 \
    }

CHECK_RANGE(read_range)
CHECK_RANGE(write_range)

extern "C" UNCHECKED void __tsan_init()
{
}

// NVRTC may assume that none of these happens, so the host's answer would prove nothing.
#define UNDEFINED_BEHAVIOUR(name)                                           \
    extern "C" UNCHECKED void __ubsan_handle_##name(void *, void *, void *) \
    {                                                                       \
        standin::gpu->trap("has undefined behaviour: " #name);              \
    }

UNDEFINED_BEHAVIOUR(add_overflow)
UNDEFINED_BEHAVIOUR(sub_overflow)
UNDEFINED_BEHAVIOUR(mul_overflow)
UNDEFINED_BEHAVIOUR(divrem_overflow)
UNDEFINED_BEHAVIOUR(shift_out_of_bounds)

extern "C" UNCHECKED void __ubsan_handle_negate_overflow(void *, void *)
{
    standin::gpu->trap("has undefined behaviour: negate_overflow");
}
