/* The contract between a compiled kernel and the runtime that launches it. */
#ifndef KP_IR_ABI_H
#define KP_IR_ABI_H

#include "ir/compound.h"

#include <stdatomic.h>
#include <stddef.h>

/* Stored with code that is compiled ahead of time. Raise it with any change, here or in
 * device_abi.h, that such code would not survive. */
enum { KP_ABI_VERSION = 1 };

/* A launch's arguments lie in one 8-byte aligned block: a KpGrid, then each parameter in order.
 * A scalar or a compound has its layout in memory, padded to a multiple of 8 bytes. An array is a
 * KpArrayArgument. A struct that holds arrays counts as one parameter for each of its leaves (see
 * kp_each_leaf), here and in the IR. */

/* Threads are numbered in row-major order over dims[0..KpPlan.rank) and then `repeats`. */
typedef struct KpGrid {
    int64_t dims[KP_MAX_RANK]; /* each from 1 to INT32_MAX; axes that the launch lacks are 1 */
    int64_t repeats; /* threads that share an id: the product of the axes that tid() does not ask
                        for, at most INT32_MAX. Always 1 when the kernel has no tid() */
} KpGrid;

typedef struct KpArrayArgument {
    char *data; /* aligned to the element only if the kernel has atomics on the array */
    int64_t shape[KP_MAX_RANK];
    int64_t strides[KP_MAX_RANK]; /* in bytes; may be zero or negative */
    int64_t relaxed;              /* 1 allows the shortcut that the array's KpSharing names */
} KpArrayArgument;

static inline const KpArrayArgument *kp_array_at(const void *block, size_t offset)
{
    return (const KpArrayArgument *)((const char *)block + offset);
}

static inline size_t kp_argument_bytes(KpType type)
{
    return kp_rank_of(type) ? sizeof(KpArrayArgument) : (kp_element_bytes(type) + 7) & ~7U;
}

/* Where a parameter lies in the block; for one past the last, the block's size. */
static inline size_t kp_argument_offset(const KpType *types, unsigned parameter)
{
    size_t offset = sizeof(KpGrid);
    for (unsigned earlier = 0; earlier < parameter; earlier++)
        offset += kp_argument_bytes(types[earlier]);
    return offset;
}

typedef enum KpVariant {
    /* Lanes run along the last axis, and `repeats` is 1. Every array that is read or written has a
     * last stride of one element, strides that are non-negative multiples of the element, and spans
     * under 2**31 bytes; no array has an axis over INT32_MAX. `relaxed` is taken to be 1 for
     * KP_SHARING_OWN and KP_SHARING_REGISTER. */
    KP_VARIANT_DENSE,
    KP_VARIANT_STRIDED, /* lanes run along the last axis, `repeats` is 1; any arrays */
    KP_VARIANT_FLAT,    /* lanes run over the flattened range; any launch */
    /* As dense, but lanes run over the last two axes as if they were one, which then has at most
     * INT32_MAX threads. The last has at most KP_LONGEST_FOLD. Only where KpPlan.folding allows. */
    KP_VARIANT_FOLDED,
    KP_VARIANT_COUNT,
    KP_STORED_VARIANT_COUNT = KP_VARIANT_FOLDED, /* those before it serve every launch */
} KpVariant;

enum { KP_LONGEST_FOLD = 512 };

static inline bool kp_is_dense_variant(KpVariant variant)
{
    return variant == KP_VARIANT_DENSE || variant == KP_VARIANT_FOLDED;
}

typedef enum KpFolding {
    KP_FOLDS_NEVER,
    KP_FOLDS_POORLY, /* it gathers what the dense variant would load, so beats only the flat one */
    KP_FOLDS_WELL,   /* every access stays contiguous, if the arrays' rows are the launch's */
} KpFolding;

/* How a kernel's atomics on one array may be made cheaper. Each needs that the array overlaps no
 * other argument that is read or written. With `relaxed` 0 they are real atomics. */
typedef enum KpSharing {
    KP_SHARING_NONE, /* no atomics, or no shortcut */
    /* Each thread keeps to its own elements, so it updates them plainly. Also needs that `repeats`
     * is 1 and that no two indices of the array name one element. It may overlap an identical
     * argument if both are `own_element`. */
    KP_SHARING_OWN,
    /* Only reductions into fixed elements: each call of the entry ends with one real atomic. */
    KP_SHARING_REGISTER,
    /* Only reductions, of one kind: they update plainly, one lane after another. So a worker needs
     * to itself the rows that its threads' indices name, which are all that it touches, or else a
     * buffer of its own that the runtime fills and merges. */
    KP_SHARING_BUFFER,
} KpSharing;

typedef enum KpAtomic {
    KP_ATOMIC_ADD, /* also subtraction, of the negated value */
    KP_ATOMIC_MIN, /* for floats, min and max skip NaN */
    KP_ATOMIC_MAX,
    KP_ATOMIC_AND,
    KP_ATOMIC_OR,
    KP_ATOMIC_XOR,
    KP_ATOMIC_EXCHANGE,
    KP_ATOMIC_COMPARE_EXCHANGE,
} KpAtomic;

/* The value that leaves any other unchanged under a reduction (ADD to XOR). */
KpScalar kp_atomic_identity(KpAtomic kind, KpType type);

typedef struct KpParameterUse {
    bool read, written, atomic; /* an atomic also counts as read and written */
    bool writes_held;           /* of a table of buckets: the kernel writes their elements */
    bool own_element;           /* every access is at exactly [tid()] */
    KpSharing sharing;
    KpAtomic reduction; /* for KP_SHARING_BUFFER, or with `may_merge` */
    /* These four are 0 in code that was compiled ahead of time. */
    uint8_t update_count; /* of a thread's atomics on it, counting each loop once */
    bool may_merge;       /* KP_SHARING_REGISTER would also work on buffers */
    uint8_t row_term;     /* of the formula, or 0: every index of a KP_SHARING_BUFFER array... */
    uint8_t row_axis;     /* ...along this axis */
    /* Of its sums of floats, under `deterministic`; see ir/exact_sum.h. */
    uint8_t summed; /* the kp_sum_bit of each type that goes to an accumulator */
    bool sums_own;  /* or else they are on each thread's own elements, and stay as they are */
    bool only_sums; /* nothing else is done to the array */
} KpParameterUse;

enum { KP_MAX_DIRECTORIES = 8, KP_ANY_ID = -1 };

enum { KP_MAX_SUSPECT_PAIRS = 32 };

/* Two array parameters of one type, by their offsets in the block. */
typedef struct KpSuspectPair {
    uint16_t first, second, rank;
} KpSuspectPair;

/* The launches in which threads could race; see passes/races/races.h. Code that was compiled ahead
 * of time has none. */
typedef struct KpSuspects {
    bool any_launch;
    bool shared_ids; /* those whose `repeats` is over 1 */
    uint8_t pair_count;
    KpSuspectPair pairs[KP_MAX_SUSPECT_PAIRS]; /* those that pass one array for both */
} KpSuspects;

enum { KP_MAX_TERMS = 128 };

/* An operation of the IR on earlier terms, where 0 stands for no operand. UNDEF is any value, and
 * LOOP any from one operand to the other. */
typedef struct KpTerm {
    uint8_t op, type; /* a KpOp, and bool or an integer type other than uint64 */
    uint8_t args[3];
    int64_t value; /* of a CONST; the axis of a TID; the offset in the block of an ARGUMENT */
} KpTerm;

/* Indices in terms of the thread and the arguments: from passes/formula.c, for runtime/rows.h. */
typedef struct KpFormula {
    unsigned count;
    KpTerm terms[KP_MAX_TERMS];
} KpFormula;

/* An array that a struct holds, by the type of the element in memory and the offset in that. */
typedef struct KpHeldArray {
    KpType element;
    uint32_t offset;
} KpHeldArray;

/* What the runtime must know of a kernel. The same for all its variants. */
typedef struct KpPlan {
    unsigned rank;  /* the most names that a tid() unpacks; 0 when there is no tid(), and then
                       dims[0] is unused and only the range passed to the entry matters */
    unsigned width; /* lanes; ranges run best when they start at multiples of it */
    unsigned cost;  /* roughly the scalar instructions in one thread, counting each loop once */
    bool has_loops; /* so `cost` is only a lower bound, and the code calls kp_rt_poll */
    bool is_ragged; /* its width is 1 only because that is faster, so no thread waits for another */
    KpFolding folding;
    unsigned stack_bytes; /* of the local arrays of all the lanes; 0 if that is not known */
    bool has_sums;        /* some use is `summed` or `sums_own` */
    unsigned sum_count;   /* of accumulators, which add to the parameters */
    unsigned parameter_count;
    /* See ir/directory.h. For each, the parameter that is its id, or KP_ANY_ID. */
    unsigned directory_count;
    int16_t directories[KP_MAX_DIRECTORIES];
    KpSuspects suspects;
    /* Those whose elements it writes. Code that was compiled ahead of time lists none. */
    unsigned written_held_count;
    KpHeldArray written_held[KP_MAX_PARAMETERS];
    KpFormula formula;
    KpParameterUse uses[KP_MAX_PARAMETERS];
} KpPlan;

/* The parameters of the kernel as it was written, which directories and accumulators follow. */
static inline unsigned kp_own_count(const KpPlan *plan)
{
    return plan->parameter_count - 2 * plan->sum_count - plan->directory_count;
}

typedef enum KpFault {
    KP_FAULT_INDEX,         /* values: an index for each axis, then the shape */
    KP_FAULT_INDEX_SKIPPED, /* the same values; passed to kp_rt_warn */
    KP_FAULT_ZERO_DIVISION,
    KP_FAULT_ZERO_STEP,       /* range(a, b, 0) */
    KP_FAULT_NOT_FINITE_READ, /* values: the number, as the bits of a double */
    KP_FAULT_NOT_FINITE_WRITE,
    KP_FAULT_ASSERTION,           /* the span's note is the message, or NULL */
    KP_FAULT_EXTENT_OVERFLOW,     /* values: a length from .shape that int32 cannot hold */
    KP_FAULT_NO_RETURN,           /* a function that has a result ran off its end */
    KP_FAULT_COMPONENT,           /* values: an index into a tensor or a tuple, then its length.
                                     The span's note says what is indexed */
    KP_FAULT_NOT_FINITE_GRADIENT, /* an adjoint's write; values as for any other */
    KP_FAULT_NO_STRUCTURE,        /* values: an id. The span's note says of what */
} KpFault;

/* The start of the runtime's record of one worker in one launch. */
typedef struct KpWorker {
    const _Atomic uint32_t *attention; /* loops call kp_rt_poll when this differs from `seen` */
    uint32_t seen;
} KpWorker;

/* Runs threads [begin, end), where begin < end. */
typedef void KpEntry(const void *arguments, int64_t begin, int64_t end, KpWorker *worker);
#define KP_ENTRY_SYMBOL "kp_entry"

/* Generated code calls these, libm, libmvec, memcpy and memset. `span` is for kp_program_position.
 * kp_rt_fault and kp_rt_poll may leave by longjmp: kernels hold nothing that needs releasing. */
_Noreturn void kp_rt_fault(KpWorker *worker, uint32_t fault, uint32_t span, const KpScalar *values,
                           uint32_t value_count);
void kp_rt_warn(KpWorker *worker, uint32_t fault, uint32_t span, const KpScalar *values,
                uint32_t value_count);
void kp_rt_poll(KpWorker *worker);
/* The span's note is a format that has passed kp_format_next, with a value for each conversion and
 * no %s. So none of the user's text is in generated code. */
void kp_rt_print(KpWorker *worker, uint32_t span, const KpScalar *values);

#endif
