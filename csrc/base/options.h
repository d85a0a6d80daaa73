/* The options that shape generated code, and the machine that it is for. */
#ifndef KP_BASE_OPTIONS_H
#define KP_BASE_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

enum { KP_MAX_WIDTH = 64 };

typedef enum KpBounds { KP_BOUNDS_OFF, KP_BOUNDS_RAISE, KP_BOUNDS_WARN } KpBounds;

typedef struct KpOptions {
    KpBounds bounds;
    bool debug, verify_fp, fast_math, fuse_fp, deterministic;
    bool line_tables, line_directives;       /* the second needs the first */
    bool has_wide_floats, has_wide_integers; /* `float` and `int` have 64 bits */
    bool keeps_duplicates, keeps_branches;   /* `opt_level` is 0; `cfg_optimization` is off */
    int max_unroll;
    int simd_width;         /* a power of two up to KP_MAX_WIDTH, or 0 for the best */
    int optimization_level; /* 0 to 3, or -1 for our own short list of LLVM passes */
    bool traces_assignments, traces_values; /* the second needs the first */
    bool labels_indices;
} KpOptions;

static inline bool kp_options_equal(const KpOptions *a, const KpOptions *b)
{
    _Static_assert(sizeof(KpOptions) == 32, "a new option must be compared here too");
    return a->bounds == b->bounds && a->debug == b->debug && a->verify_fp == b->verify_fp &&
           a->fast_math == b->fast_math && a->fuse_fp == b->fuse_fp &&
           a->deterministic == b->deterministic && a->line_tables == b->line_tables &&
           a->line_directives == b->line_directives && a->max_unroll == b->max_unroll &&
           a->has_wide_floats == b->has_wide_floats &&
           a->has_wide_integers == b->has_wide_integers &&
           a->keeps_duplicates == b->keeps_duplicates && a->keeps_branches == b->keeps_branches &&
           a->simd_width == b->simd_width && a->optimization_level == b->optimization_level &&
           a->traces_assignments == b->traces_assignments && a->traces_values == b->traces_values &&
           a->labels_indices == b->labels_indices;
}

/* What shapes CUDA code besides KpOptions, of which `simd_width` has no effect there. */
typedef struct KpDeviceOptions {
    bool uses_llvm;       /* emit LLVM IR for the NVPTX target, not CUDA C */
    bool has_grid_stride; /* each CUDA thread loops, so that the grid may be smaller than the launch
                           */
    /* These go into the code, each unless it is 0. The second needs the first. */
    unsigned max_block_threads, min_blocks, max_registers;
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
