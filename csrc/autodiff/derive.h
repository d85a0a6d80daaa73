/* Derivatives of a kernel. Each is an ordinary program, which is planned, compiled and launched
 * like any other. Needs no host and no lock. Parameters here are the IR's: one for each leaf. */
#ifndef KP_AUTODIFF_DERIVE_H
#define KP_AUTODIFF_DERIVE_H

#include "base/options.h"
#include "base/remarks.h"
#include "ir/abi.h"
#include "ir/program.h"

/* A chunk of the chain, in words; its last names the next. */
enum { KP_CHUNK_WORDS = 16 };

/* Each takes the kernel's parameters, then those named here, and is launched over the same grid.
 * A shadow is an array's gradient or tangent: the same type and shape, and any strides.
 *
 * The log has what memory alone cannot tell the adjoint: results of atomics, and loads of what the
 * launch may have written. Its parameters are three int64, the grid's extents 1 to 3 (1 for those
 * that it lacks); an array2d[uint32] of shape (fixed_words, threads); and if `has_chain`, an
 * array[uint32], the chain, and an array[int64] of one zero, its cursor. The chain was too short
 * if it has fewer than (threads + cursor) * KP_CHUNK_WORDS words afterwards. The launch was whole
 * all the same, but must be undone and recorded again with a longer one. */
typedef enum KpDerivativeKind {
    /* The shadows, then the log if there is one. Writes only shadows: it adds to those of what the
     * kernel read, and takes and zeroes those of what the kernel stored. */
    KP_DERIVE_ADJOINT,
    /* The log. Runs in place of the kernel, with the same results, when the adjoint has a log. */
    KP_DERIVE_RECORDING,
    /* An array[uint64], and an array[int64] of one zero. Writes nothing else. Counts the writes
     * that the kernel would make to `parameter`, and lists as many of their elements' addresses as
     * fit. It may list too many, and may fault where the kernel would not. */
    KP_DERIVE_FOOTPRINT,
    /* The shadows; then for each parameter with `needs_after`, a copy of what the kernel will leave
     * in it. Does what the kernel does, and carries the tangents along. */
    KP_DERIVE_TANGENT,
} KpDerivativeKind;

/* Starts zeroed, so that two can be compared as bytes. An adjoint and its recording have the same.
 */
typedef struct KpDerivation {
    KpDerivativeKind kind;
    unsigned launch_rank;    /* the axes of the grid */
    unsigned stack_size;     /* the option `ad_stack_size` */
    unsigned parameter;      /* of a footprint */
    bool ignores_overwrites; /* every load is repeated from memory as it then is */
    bool avoids_log;         /* a search is run again, where otherwise its result is logged */
    bool is_silent;          /* a recording that prints nothing */
    bool holds_gradients;    /* some array inside an array of structs has one */
    bool keeps_buckets;      /* every address leads to one, which no written parameter overlaps */
    bool varies[KP_MAX_PARAMETERS]; /* the array has a shadow of its own */
    /* 1 + an earlier parameter with which it may share memory, where either is written; or 0. */
    uint8_t overlaps[KP_MAX_PARAMETERS];
    /* Some such parameter is not the same array, with the same elements and the same gradient. */
    bool overlaps_in_part[KP_MAX_PARAMETERS];
    KpRemarks *remarks; /* may be NULL */
} KpDerivation;

typedef struct KpDerivedUse {
    /* Those that vary and are used. One that does not vary may need it too, if the kernel chooses
     * between it and one that does: any zeros will serve. */
    bool has_shadow;
    /* The adjoint reads it, and must find it as it was before the launch, or after. Never both
     * among arguments that overlap, if one of them is written. */
    bool needs_before, needs_after;
    /* If the adjoint needs it as it was before, and the kernel may change it: a line that does. */
    const KpPosition *overwritten_at;
} KpDerivedUse;

/* Its positions last as long as its program, or without one as long as the kernel's. */
typedef struct KpDerived {
    /* The caller frees it. NULL for an adjoint that has nothing to do, and for a footprint that
     * depends on what the launch writes. */
    KpProgram *program;
    unsigned parameter_count;
    KpType types[KP_MAX_PARAMETERS];
    KpDerivedUse uses[KP_MAX_PARAMETERS]; /* by the kernel's parameter */
    unsigned fixed_words;
    bool has_chain;
    const KpPosition *logged_at; /* a line that needs the log; NULL if there is no log */
    bool writes_held_arrays;     /* those inside arrays of structs, or at addresses */
} KpDerived;

/* `kernel` comes from kp_lower_with_rules, or is a tangent from here. `has_fma` is the target's,
 * and is true for CUDA; it changes only `program`. Fails with KP_ERROR_COMPILE, at its line, where
 * something on the path has no derivative. */
bool kp_differentiate(const KpProgram *kernel, const KpOptions *options, bool has_fma,
                      const KpDerivation *derivation, KpDerived *derived, KpError *error);

#endif
