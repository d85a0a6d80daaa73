/* What the files of the differentiator share. Errors unwind (base/arena.h).
 *
 * A kernel is flattened to one function and studied. Forward mode then copies it with a tangent
 * beside each value. Reverse mode copies it with only the arrays' shadows, plans what the adjoint
 * must recompute or be told, and builds the adjoint or the recording from that plan. */
#ifndef KP_AUTODIFF_AUTODIFF_H
#define KP_AUTODIFF_AUTODIFF_H

#include "autodiff/derive.h"
#include "passes/pass.h"

typedef struct KpDeriver {
    KpArena *arena;
    const KpProgram *program;
    KpFunctions *functions; /* markers are added to it */
    const KpDerivation *derivation;
    bool fuses;
    bool rounds_anew; /* flattening has folded a call to libm that the kernel itself may make */
    uint8_t partial_inputs[KP_OP_COUNT][3]; /* 1 + kp_partial_inputs, once it is known */
} KpDeriver;

_Noreturn void kp_cannot_derive(const KpDeriver *d, const KpInst *inst, const char *format, ...)
    KP_PRINTF(3, 4);

/* flatten.c. Inlines every call, and leaves a marker for one that has a rule for its derivative. */
const KpFunction *kp_flatten_calls(KpDeriver *d, const KpFunction *function, bool replays);
/* Of a marker's call; NULL if it has no such rule. */
const KpFunction *kp_rule_of(const KpDeriver *d, const KpInst *call, KpRule rule);
/* How many of its operands are the arguments of the call that it marks. */
static inline uint32_t kp_marked_count(const KpInst *call)
{
    return call->arg_count - call->result_count;
}

/* study.c */

/* Arrays that may be the same: views of one, or chosen by a branch. */
typedef struct KpFamily {
    bool varies;
    bool is_shared;  /* it is not only the thread's locals */
    bool is_foreign; /* it may come from an address */
    bool is_anyones; /* some access may be to another thread's element */
    bool has_passive_load;
    uint16_t
        stray_axes;     /* for each tid(), four bits: the axes that some access indexes otherwise */
    uint32_t uses;      /* KP_USE bits, also of the arguments that overlap it */
    KpRef first_writer; /* of these and all that may overlap them, as are the next two */
    uint32_t first_write, last_write; /* positions, widened to the loops around them */
    struct KpFamily *memory;          /* the one that stands for all that may overlap this one */
} KpFamily;

/* Below these is a bit for each KpAtomic. The last is for an atomic whose result is active. */
enum { KP_USE_LOAD = 1 << 8, KP_USE_STORE = 1 << 9, KP_USE_RESULT = 1 << 10 };

typedef struct KpStudy {
    KpDeriver *d;
    const KpFunction *function;
    KpRefs order; /* the instructions by position: each before those inside it */
    /* The rest are by value. */
    uint32_t *position;
    uint32_t *end; /* of an instruction: the position after all that is inside it */
    KpRef *parent; /* the if or loop that an instruction lies in, or whose parameter it is */
    KpRef *outermost_loop;
    KpRef *kin;         /* toward the array that stands for its family */
    KpFamily *families; /* by that array */
    bool *varied;       /* a float that follows what varies */
    bool *active;       /* and that something which varies follows */
    bool *is_raced;     /* it depends on what another thread's atomic left */
    bool has_order;     /* threads may wait for each other, in an order that no replay follows */
} KpStudy;

/* `varies` is by value, and is true for some parameters and arrays. The function's float results
 * count as wanted. */
KpStudy kp_study(KpDeriver *d, const KpFunction *function, const bool *varies);
KpFamily *kp_family(const KpStudy *s, KpRef array);
/* Whether no other thread can reach the element of an access. */
bool kp_is_private(const KpStudy *s, const KpInst *access);
/* Whether a float access is to an array that varies, in code that no rule speaks for. */
bool kp_moves_derivative(const KpStudy *s, const KpInst *access);
/* An atomic minimum or maximum whose winner is known by the value that the launch leaves. */
bool kp_wins_by_result(const KpStudy *s, const KpInst *atomic);

static inline KpRef kp_owner_of(const KpFunction *function, KpRef result)
{
    return result - 1 - kp_inst(function, result)->immediate;
}

static inline bool kp_is_inside(const KpStudy *s, KpRef ref, KpRef control)
{
    return s->parent[ref] == control ||
           (s->position[ref] > s->position[control] && s->position[ref] < s->end[control]);
}

/* derivable.c. Fails at the first thing on the path that has no derivative. */
void kp_check_derivable(const KpStudy *s, bool is_reverse);

/* tangent.c */
typedef struct KpShadowed {
    const KpFunction *function; /* its parameters are the old ones, then the shadows */
    KpRef *shadows;             /* by its arrays; 0 for one that does not vary */
} KpShadowed;

/* With `has_tangents`, the whole of forward mode. */
KpShadowed kp_add_shadows(const KpStudy *s, bool has_tangents, KpDerivedUse *uses);
/* Whether the array's shadow exists, which for one from an address is known only at run time. */
KpRef kp_has_shadow(const KpStudy *s, KpBuilder *b, KpRef array, KpRef shadow);

/* needs.c: what the adjoint must know of the forward run, and where it will come from. */
typedef struct KpNeeds {
    const KpStudy *study;
    const KpRef *shadows;
    /* By value. */
    bool *works;     /* an instruction whose adjoint does something, or that holds one */
    bool *needed;    /* the replay computes it */
    bool *logged;    /* it comes from the log; for a loop, its needed results do */
    bool *skipped;   /* a loop whose results are logged in place of all that it read */
    bool *restored;  /* a write to a local array that the first replay makes again */
    uint32_t *words; /* where in the log's fixed part, if it is in no loop */
    uint32_t fixed_words;
    bool has_chain;
    KpRef first_logged;
    bool *reads_before, *reads_after; /* by the array that stands for a family */
} KpNeeds;

/* Whether a replay takes the instruction's second operand, and checks nothing. An id is checked
 * again, since an adjoint may be launched with one of its own, and with no checks of indices. */
static inline bool kp_is_taken_on_trust(const KpInst *inst)
{
    return inst->op == KP_SUPPLIED ||
           (inst->op == KP_ENSURE && inst->immediate != KP_FAULT_NO_STRUCTURE);
}

KpNeeds kp_find_needs(const KpStudy *s, const KpRef *shadows);
/* The values that the log holds for a logged instruction. */
KpRefs kp_logged_values(const KpNeeds *n, KpRef site);
/* By value: the loop's parameters that its body's adjoint depends on, over any number of trips. */
bool *kp_find_loop_state(const KpNeeds *n, KpRef loop);

/* totals.c. Whether the loop's trips have adjoints that can run in the forward order. */
bool kp_is_sum(const KpNeeds *n, KpRef loop);

/* log.c */
typedef struct KpLog {
    const KpNeeds *needs;
    KpRef fixed, chain, cursor, thread;
    KpRef place; /* a local array that holds the thread's place in the chain */
} KpLog;

/* Adds the log's parameters, if there is one. */
KpLog kp_log_open(KpBuilder *b, const KpNeeds *needs);
KpRef kp_log_read(KpBuilder *b, const KpLog *log, KpRef site);
/* These do nothing if there is no chain. */
KpRef kp_log_tell(KpBuilder *b, const KpLog *log);
void kp_log_seek(KpBuilder *b, const KpLog *log, KpRef place);
const KpFunction *kp_build_recording(const KpNeeds *needs, uint32_t parameter_count);

/* reverse.c */

/* `value` where `gate` holds; elsewhere nothing has contributed. No `value` means never. */
typedef struct KpAdjoint {
    KpRef value, gate;
    bool is_clean; /* it is zero where the gate is shut */
} KpAdjoint;

/* Builds the adjoint of the planned function. `adjoints` has one for each of its results on the way
 * in, and `gradients` one for each parameter on the way out; either may be NULL. */
void kp_reverse(KpBuilder *b, const KpNeeds *needs, const KpLog *log, const KpRef *arguments,
                const KpAdjoint *adjoints, KpAdjoint *gradients);
/* `vary` is by parameter. `uses` may be NULL if no array does. */
KpStudy kp_study_parameters(KpDeriver *d, const KpFunction *function, const bool *vary);
KpNeeds kp_plan_reverse(KpDeriver *d, const KpFunction *flattened, const bool *vary,
                        KpDerivedUse *uses);
/* Plans and builds for any function that needs no log, with respect to the parameters that `vary`.
 */
void kp_reverse_function(KpDeriver *d, KpBuilder *b, const KpFunction *flattened, const bool *vary,
                         const KpRef *arguments, const KpAdjoint *adjoints, KpAdjoint *gradients);
/* As a plain value of `type`. */
KpRef kp_adjoint_value(KpBuilder *b, KpAdjoint adjoint, KpType type);

/* footprint.c. NULL if there is none. */
const KpFunction *kp_build_footprint(const KpStudy *s, KpRef parameter);

/* log.c. Plain accesses to arrays of scalars. */
KpRef kp_array_load(KpBuilder *b, KpRef array, KpRef index);
void kp_array_store(KpBuilder *b, KpRef array, KpRef index, KpRef value);
void kp_array_store_if_room(KpBuilder *b, KpRef array, KpRef index, KpRef value);
/* Adds one to the first element of an int64 array, and returns what that held. */
KpRef kp_array_count(KpBuilder *b, KpRef counter);
KpRef kp_array_local(KpBuilder *b, KpType scalar, int64_t length);

#endif
