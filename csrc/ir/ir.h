/* The IR: scalar SSA in nested regions, as plain data. An `if` yields values from its two regions
 * and a `loop` carries them round its one, so every region has a single exit.
 *
 * A finished function never changes: a pass builds a new one (ir/rewrite.h). */
#ifndef KP_IR_IR_H
#define KP_IR_IR_H

#include "base/text.h"
#include "ir/abi.h"
#include "ir/compound.h"
#include "ir/program.h"

typedef enum KpOp {
#define OP(id, text, operands, traits, cost) KP_##id,
#include "ir/ops.def"
    KP_OP_COUNT
} KpOp;

/* What an op takes and gives. Up to COMPARE, all its operands have one type. */
typedef enum KpOperands {
    KP_OPERANDS_NUMBER1,
    KP_OPERANDS_NUMBER2,
    KP_OPERANDS_INTEGER1,
    KP_OPERANDS_INTEGER2,
    KP_OPERANDS_BITS1, /* integers or bool */
    KP_OPERANDS_BITS2,
    KP_OPERANDS_FLOAT1,
    KP_OPERANDS_FLOAT2,
    KP_OPERANDS_FLOAT3,
    KP_OPERANDS_COMPARE,
    KP_OPERANDS_CHOICE,
    KP_OPERANDS_CONVERT,
    KP_OPERANDS_ACCESS,
    KP_OPERANDS_FIELD,
    KP_OPERANDS_FREE,
} KpOperands;

enum {
    KP_COMMUTES = 1 << 0,
    KP_LIBM = 1 << 1,
    KP_READS = 1 << 2,
    KP_WRITES = 1 << 3, /* memory or output */
    KP_FAULTS = 1 << 4,
    KP_UNIQUE = 1 << 5, /* two alike are still two */
    KP_CONTROL = 1 << 6,
    KP_PINNED = KP_READS | KP_WRITES | KP_FAULTS | KP_UNIQUE | KP_CONTROL,
};

typedef struct KpOpInfo {
    const char *text;
    KpOperands operands;
    uint8_t traits, cost;
} KpOpInfo;

extern const KpOpInfo kp_ops[KP_OP_COUNT];

/* clang-format off */
#define KP_FLAGS(X)                                                                              \
    X(CHECKED,     "checked")     /* access, view: an index out of range faults */               \
    X(WRAP0,       "wrap0")       /* access, view: that index may be negative */                 \
    X(WRAP1,       "wrap1")                                                                      \
    X(WRAP2,       "wrap2")                                                                      \
    X(WRAP3,       "wrap3")                                                                      \
    X(STRIDED,     "strided")     /* access: the dense variant promises nothing of its array */  \
    X(INTERLEAVED, "interleaved") /* stack: the lanes' elements alternate in it */               \
    X(REGISTER,    "register")    /* atomic: KP_SHARING_REGISTER */                              \
    X(BUFFER,      "buffer")      /* atomic: KP_SHARING_BUFFER */                                \
    X(ORDERED,     "ordered")     /* atomic, update: acquires and releases */                    \
    X(NONNEGATIVE, "nonnegative") /* param, argument */                                          \
    X(FINITE,      "finite")      /* loop: it ends, so it can go if nothing needs it */          \
    X(BRIEF,       "brief")       /* loop: too short to need a poll */                           \
    X(UNLIKELY,    "unlikely")    /* if: its first region is cold */                             \
    X(LIKELY,      "likely")      /* if: its second region is cold */                            \
    X(KEPT,        "kept")        /* if: it is never decided, nor made into selects */           \
    X(NATIVE,      "native")      /* arithmetic: exactly the hardware's instruction */       \
    X(OVERLAPPING, "overlapping") /* loop: neighbouring threads count through much the same */   \
    X(DENSE,       "dense")       /* array: it keeps what the dense variant promises */         \
    /* The rest are about derivatives, and later passes may drop them. */                        \
    X(BLUNT,       "blunt")       /* sqrt: it is a length, whose derivative at 0 is 0 */         \
    X(TRANSIENT,   "transient")   /* local: a run of its one loop reads only its own writes */   \
    X(PASSIVE,     "passive")     /* access: a rule gives the derivative of its function */      \
    X(AFTER,       "after")       /* load: a rule's, which sees what the launch left */          \
    X(REPEATED,    "repeated")    /* load: it has passed its check once, so it can go if unused */
/* clang-format on */

enum {
#define X(id, text) KP_FLAG_BIT_##id,
    KP_FLAGS(X)
#undef X
        KP_FLAG_COUNT
};
enum {
#define X(id, text) KP_FLAG_##id = 1 << KP_FLAG_BIT_##id,
    KP_FLAGS(X)
#undef X
};
extern const char *const kp_flag_names[KP_FLAG_COUNT];

/* A value: an index into its function's instructions. 0 is no value. */
typedef uint32_t KpRef;
typedef KP_LIST(KpRef) KpRefs;

/* Constants, params and results are values, but are not among a region's `insts`. */
typedef struct KpRegion {
    KpRefs params, insts, yields;
    KpRef again; /* of a loop: whether to go round once more */
} KpRegion;

typedef struct KpInst {
    uint8_t op;
    uint16_t label; /* for comments in generated code: see kp_label_text. 0 for none */
    uint32_t flags;
    KpType type;
    uint32_t span;
    uint32_t immediate;
    uint32_t offset; /* of an access, an INSIDE or a PART: the bytes before it in its element */
    uint32_t arg_count;
    uint32_t result_count; /* of an if, loop or call; see kp_result */
    const KpRef *args;
    union {
        KpScalar constant;
        KpRegion *regions; /* two for an if, one for a loop */
    };
} KpInst;

/* A function with rules stays a call until it has been differentiated. */
typedef enum KpRole {
    KP_ROLE_PLAIN,
    KP_ROLE_RULED,
    /* What is left of such a call once its body is inlined: it takes the arguments and then the
     * results, and returns those results. */
    KP_ROLE_MARKER,
    KP_ROLE_RULE, /* kept, though nothing may call it */
} KpRole;

typedef struct KpFunction {
    const char *name; /* the user's: never written into generated code */
    KP_LIST(KpInst) insts;
    KpRegion body;
    uint8_t traits;   /* of all that it does, its callees included */
    uint32_t nesting; /* of its regions and calls, likewise */
    KpRole role;
    uint32_t rules[KP_RULE_COUNT]; /* 1 + the index of each, or 0 */
} KpFunction;

/* A callee comes before its callers, and the kernel is last. One that is not called may be NULL. */
typedef KP_LIST(const KpFunction *) KpFunctions;

struct KpProgram {
    KpArena arena;
    KpFunctions functions;
    KP_LIST(KpPosition) spans; /* span 0 lies nowhere */
    unsigned rank;             /* as in KpPlan */
    KpProgram *origin;         /* owned: what a derivative was made from, whose spans it shares */
    bool is_adjoint;           /* so all that it writes are gradients */
    bool lacks_lanes; /* as its origin does: libm and libmvec round apart, and a replay must not */
    bool keeps_duplicates; /* its builders share no float arithmetic */
    KP_LIST(KpUnrolling) unrollings;
    /* With `annotate_inames`. A label is 1 + an axis for a thread's index, and otherwise
     * KP_FIRST_LOOP_LABEL + an index into the second. */
    const char *index_names[KP_MAX_RANK];
    KP_LIST(const char *) loop_labels;
    _Atomic unsigned other_owners;
};

enum { KP_FIRST_LOOP_LABEL = 1 + KP_MAX_RANK };

/* What a value with this label, which is not 0, is to the user. */
const char *kp_label_text(KpArena *arena, const KpProgram *program, uint16_t label);

#define KP_EACH_INST(ref, region)                                                           \
    for (KpRef ref##_at = 0, ref;                                                           \
         ref##_at < (region)->insts.count && (ref = (region)->insts.items[ref##_at], true); \
         ref##_at++)

/* Building moves the instructions, but what this points to stays readable. */
static inline const KpInst *kp_inst(const KpFunction *function, KpRef ref)
{
    return &function->insts.items[ref];
}

static inline KpRef kp_result(KpRef control, uint32_t index)
{
    return control + 1 + index;
}

static inline unsigned kp_region_count(const KpInst *inst)
{
    return inst->op == KP_IF ? 2 : inst->op == KP_LOOP;
}

static inline bool kp_is_pure(KpOp op)
{
    return !(kp_ops[op].traits & KP_PINNED);
}

/* Of the double function, for a float op that libm has. */
const char *kp_libm_name(KpOp op);

static inline bool kp_is_access(KpOp op)
{
    return kp_ops[op].operands == KP_OPERANDS_ACCESS;
}

static inline bool kp_is_tid(const KpFunction *function, KpRef ref, unsigned axis)
{
    return kp_inst(function, ref)->op == KP_TID && kp_inst(function, ref)->immediate == axis;
}

typedef enum KpCoordinate {
    KP_THREAD_IN_BLOCK,
    KP_BLOCK,
    KP_BLOCK_SIZE,
    KP_BLOCK_COUNT
} KpCoordinate;

/* The operands of an ARRAY. */
enum { KP_FIELD_DATA, KP_FIELD_RELAXED, KP_FIELD_SHAPE, KP_MAX_FIELDS = 2 + 2 * KP_MAX_RANK };

static inline unsigned kp_field_count(KpType array)
{
    return KP_FIELD_SHAPE + 2 * kp_rank_of(array);
}

static inline KpType kp_field_type(unsigned index)
{
    return index == KP_FIELD_DATA ? KP_POINTER : index == KP_FIELD_RELAXED ? KP_BOOL : KP_I64;
}

/* Calls visit for each instruction in `region` and the regions inside it, in order. */
void kp_walk(const KpFunction *function, const KpRegion *region,
             void (*visit)(void *context, const KpFunction *function, KpRef ref), void *context);
/* The summed cost of the same instructions. */
unsigned kp_region_cost(const KpFunction *function, const KpRegion *region);
/* True only if the integer `ref` is never negative. */
bool kp_is_nonnegative(const KpFunction *function, KpRef ref);

/* A pure op on constants, as it is at run time. False for an op that has no value of its own. */
bool kp_evaluate(KpOp op, KpType type, KpType operand_type, const KpScalar *operands,
                 KpScalar *result);

/* Which values and instructions the function's effects and results need; indexed by KpRef. */
bool *kp_find_live(KpArena *arena, const KpFunction *function);
/* How many live operands and yields name each value. */
uint32_t *kp_count_uses(KpArena *arena, const KpFunction *function, const bool *live);

/* A copy that owes nothing to the arena of the original. */
const KpFunction *kp_copy_function(KpArena *arena, const KpFunction *function);

/* Unless `positions` is NULL, comments say where in its source each instruction lies. */
void kp_print_functions(KpText *text, const KpFunctions *functions, const KpProgram *positions);
KpFunctions kp_parse_functions(KpArena *arena, const char *text);
/* Fails with KP_ERROR_INTERNAL, blaming `pass`, unless the IR is well formed. */
void kp_verify_functions(KpArena *arena, const KpFunctions *functions, const char *pass);

#endif
