/* Builds a function, optimising as it goes: constants fold, equal values are shared, pure ops leave
 * the loops that they do not depend on, and a cheap pure `if` becomes selects. So a pass gets all
 * of that by rebuilding. Where one operand of a pure op is a vector, the scalar ones are splatted.
 */
#ifndef KP_IR_BUILD_H
#define KP_IR_BUILD_H

#include "ir/ir.h"

/* Running this much for nothing is cheaper than testing a mask and branching. */
enum { KP_SPECULATED_COST = 16 };

/* A region while it is being built. */
typedef struct KpScope {
    KpRegion region;
    struct KpScope *outer;
    uint32_t depth;
    bool is_open, is_loop;
    bool is_cold; /* nothing is hoisted out of it */
} KpScope;

typedef struct KpPlace {
    KpScope *scope;
    uint32_t epoch; /* of memory, for a load */
    KpRef same_hash;
} KpPlace;

typedef struct KpBuilder {
    KpArena *arena;
    const KpProgram *program; /* for the positions of errors; may be NULL */
    KpFunction *function;
    KpScope *scope, *root;
    uint32_t span;         /* given to each new instruction */
    bool verbatim;         /* optimise nothing */
    bool separates_faults; /* until lazy_where: two alike may belong to different arms */
    uint32_t epoch;        /* moves on whenever memory may have changed */
    /* Those from both arms of an `if`, and each with the loads that follow it. Only once accesses
     * have had their checks. */
    bool merges_stores;
    KP_LIST(KpPlace) places;
    KpRef *buckets;
    uint32_t bucket_count;
} KpBuilder;

void kp_builder_start(KpBuilder *b, KpArena *arena, const KpProgram *program, const char *name);
KpRef kp_param(KpBuilder *b, KpType type);
KpFunction *kp_builder_finish(KpBuilder *b, const KpRef *results, uint32_t count);

static inline const KpInst *kp_built(const KpBuilder *b, KpRef ref)
{
    return kp_inst(b->function, ref);
}

static inline KpType kp_type_of(const KpBuilder *b, KpRef ref)
{
    return kp_built(b, ref)->type;
}

/* Goes on building in the region of a visible value. Returns the scope to come back to. */
KpScope *kp_move_to(KpBuilder *b, KpRef ref);
/* Whether `ref` may be used here: its region is still open. */
bool kp_is_visible(const KpBuilder *b, KpRef ref);
bool kp_constant_of(const KpBuilder *b, KpRef ref, KpScalar *value);
/* Whether `ref` is that integer or bool constant. */
bool kp_is_int(const KpBuilder *b, KpRef ref, int64_t value);

/* Fills the `args` and `arg_count` of a KpInst. */
#define KP_ARGS(...) \
    .args = (const KpRef[]){__VA_ARGS__}, .arg_count = KP_COUNT(((const KpRef[]){__VA_ARGS__}))

/* Any instruction but an if, a loop or a call. The args are copied. */
KpRef kp_build(KpBuilder *b, KpInst inst);
/* Gives the value a label, unless it has one or that is 0. Returns it. */
KpRef kp_label(KpBuilder *b, KpRef ref, uint16_t label);
/* An arithmetic op, a comparison or a select, whose type follows from its operands. */
#define kp_op(b, id, ...) kp_build_inferred((b), (KpInst){.op = (id), KP_ARGS(__VA_ARGS__)})
KpRef kp_build_inferred(KpBuilder *b, KpInst inst);

KpRef kp_const(KpBuilder *b, KpType type, KpScalar value);
KpRef kp_int(KpBuilder *b, KpType type, int64_t value); /* of any scalar or vector type */
KpRef kp_float(KpBuilder *b, KpType type, double value);
KpRef kp_bool(KpBuilder *b, bool value);
KpRef kp_undef(KpBuilder *b, KpType type);
/* `op` between `value` and an integer, taken in the type of `value`. */
KpRef kp_op_int(KpBuilder *b, KpOp op, KpRef value, int64_t operand);
/* A vector stays a vector. */
KpRef kp_cast(KpBuilder *b, KpType scalar, KpRef value);
KpRef kp_bitcast(KpBuilder *b, KpType scalar, KpRef value);
/* Equality as a compare-and-exchange sees it: a NaN equals itself, and -0 is not 0. */
KpRef kp_same_bits(KpBuilder *b, KpRef x, KpRef y);
KpRef kp_splat(KpBuilder *b, KpRef value);
KpRef kp_coordinate(KpBuilder *b, KpCoordinate which);
/* A scalar is its own value in every lane. */
KpRef kp_extract(KpBuilder *b, KpRef value, KpRef lane);
KpRef kp_mask_bits(KpBuilder *b, KpRef mask);
/* Whether a bool, or any lane of a mask, is true. */
KpRef kp_any(KpBuilder *b, KpRef mask);
/* EXTENT, LENGTH, STRIDE, DATA or RELAXED. */
KpRef kp_field(KpBuilder *b, KpOp op, KpRef array, unsigned axis);
/* Field `index` in the order of an ARRAY's operands. */
KpRef kp_field_at(KpBuilder *b, KpRef array, unsigned index);
KpRef kp_array(KpBuilder *b, KpType type, const KpRef *fields);
/* A pointer as a u64. */
KpRef kp_address_of(KpBuilder *b, KpRef pointer);
/* Likewise, where an array's elements start. */
KpRef kp_data_address(KpBuilder *b, KpRef array);
/* A pointer to a variable that holds the constant `first` when the function starts. */
KpRef kp_slot(KpBuilder *b, KpRef first);
/* Returns the results. */
KpRef *kp_call(KpBuilder *b, uint32_t index, const KpFunction *callee, const KpRef *args);

/* kp_if_open, the first region, kp_if_else (optional), the second, kp_if_close. */
typedef struct KpBranch {
    KpRef condition;
    uint16_t flags;
    uint32_t span;
    KpScope *arms[2];
} KpBranch;

KpBranch kp_if_open(KpBuilder *b, KpRef condition, uint16_t flags);
void kp_if_else(KpBuilder *b, KpBranch *branch);
/* results[k] is first[k] or second[k]; it may be either of those arrays. */
void kp_if_close(KpBuilder *b, KpBranch *branch, const KpRef *first, const KpRef *second,
                 uint32_t count, KpRef *results);
/* The same with one value, or none if `first` is 0. */
KpRef kp_if_end(KpBuilder *b, KpBranch *branch, KpRef first, KpRef second);

typedef struct KpLoop {
    KpScope *scope;
    KpRefs starts;
    uint32_t flags;
    uint32_t span;
} KpLoop;

KpLoop kp_loop_open(KpBuilder *b, uint32_t flags);
/* A new carried value, at any time until the loop closes. `start` comes from outside it. */
KpRef kp_loop_carry(KpBuilder *b, KpLoop *loop, KpRef start, uint16_t flags);
/* `next` has a value for each carry. The last of them become `results`, which may be NULL. */
void kp_loop_close(KpBuilder *b, KpLoop *loop, KpRef again, const KpRef *next, KpRef *results);

/* For the builder's own files. */
KpRef kp_fold(KpBuilder *b, const KpInst *inst);
KpRef kp_define(KpBuilder *b, KpScope *scope, KpInst inst);
KpScope *kp_scope_open(KpBuilder *b);

#endif
