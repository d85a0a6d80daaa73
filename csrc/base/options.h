/* The options that shape generated code, and the machine that it is for. */
#ifndef KP_BASE_OPTIONS_H
#define KP_BASE_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

enum { KP_MAX_WIDTH = 64 };

typedef enum KpBounds { KP_BOUNDS_OFF, KP_BOUNDS_RAISE, KP_BOUNDS_WARN } KpBounds;

typedef struct KpOptions {
#define OPTION(type, field, value) type field;
#include "base/options.def"
} KpOptions;

static inline bool kp_options_equal(const KpOptions *a, const KpOptions *b)
{
    bool is_equal = true;
#define OPTION(type, field, value) is_equal &= a->field == b->field;
#include "base/options.def"
    return is_equal;
}

/* What shapes CUDA code besides KpOptions. */
typedef struct KpDeviceOptions {
#define CUDA_OPTION(type, field, value) type field;
#include "base/options.def"
} KpDeviceOptions;

/* What the passes and the emitter need to know of a CPU. */
typedef struct KpTarget {
    unsigned vector_bytes;    /* of the widest float register */
    unsigned masked_bytes;    /* the smallest element with masked loads and stores; 0 for none */
    bool has_fma;             /* without it nothing is fused: emulation is far slower */
    bool has_rounding;        /* floor, ceil, trunc and rint are instructions */
    bool has_integer_vectors; /* as wide as the float ones, where that is 32 bytes */
    bool has_gather;          /* a fast one, of 4- and 8-byte elements */
    bool has_scatter;         /* likewise */
    bool has_mask_registers;  /* else a mask is best kept as a vector of int32 */
    bool is_x86;              /* whose min, max and float-to-int casts have rules of their own */
    /* The vector routine for a libm function such as "sinf" that takes `arity` full registers.
     * Writes its symbol and returns true, or returns false when the C library has none. */
    bool (*find_vector_math)(const struct KpTarget *target, const char *function, unsigned arity,
                             unsigned lanes, char symbol[static 32]);
} KpTarget;

#endif
