/* The lanes pass runs `width` threads of a launch in the lanes of explicit vectors, as ISPC does
 * (Pharr and Mark, 2012). Its files share this.
 *
 * Code runs only while some lane is active, so uniform work needs no mask. A lane that is not
 * active holds garbage, and never faults or stores. Width 1 is the same with every value uniform.
 */
#ifndef KP_PASSES_LANES_LANES_H
#define KP_PASSES_LANES_LANES_H

#include "passes/address.h"
#include "passes/group.h"
#include "passes/lanes/shape.h"
#include "passes/pass.h"

enum { KP_WARP_SIZE = 32, KP_QUAD = 4 };

/* A function, for one set of shapes of its arguments. */
typedef struct KpVersion {
    const KpFunction *from;
    const KpShape *shapes; /* by value */
    bool is_built;
    uint32_t index; /* then, among the pass's output */
} KpVersion;

/* Where an atomic's updates collect until the entry ends. */
typedef struct KpAccumulator {
    KpRef atomic; /* in the scalar kernel */
    KpRef slot, pointer, fits;
} KpAccumulator;

typedef struct KpLanesPass {
    KpCompile *c;
    unsigned width;
    bool is_folded;              /* see fold.c */
    bool gathers;                /* the kernel indexes by data, outside any loop or branch */
    KpRef dims[KP_MAX_RANK + 1]; /* in the entry, as i64: the axes of tid(), then the repeats */
    KP_LIST(KpVersion *) versions;
    KP_LIST(KpAccumulator) accumulators;
    unsigned inline_transfers; /* gathers and scatters so far that got code of their own */
    KpFunctions output;
} KpLanesPass;

/* What is known throughout a run of the launch's last axis; see steady.c. Both are by value. */
typedef struct KpSteady {
    KpGuess *values; /* at the run's first thread; `base` is 0 for a value that is not settled */
    /* Likewise for an access that is in range throughout, with strides in elements. For a check
     * that holds throughout, any value. */
    KpGuess *pointers;
    KpRef *slots; /* where an atomic's updates go instead of memory; see window.c */
    KP_LIST(const struct KpWindow *) windows;
    KpRef run, fits; /* for how many threads all that holds, if it does at all */
    /* Whether the accesses that every thread makes find their rows, and by value, which those are.
     * The vectors outside the run share this one test. */
    KpRef rows_exist;
    bool *is_certain;
} KpSteady;

typedef struct KpLaneValue {
    KpGuess guess; /* unless it is varying */
    KpRef vector;  /* if it is not, made on demand */
} KpLaneValue;

/* The widening of one function body. */
typedef struct KpLanes {
    KpLanesPass *pass;
    KpBuilder *b;
    const KpFunction *from;
    const KpShape *shapes;
    const bool *live;
    const uint32_t *use_counts;
    KpLaneValue *values;
    bool *is_done;      /* by instruction: widened with an earlier one */
    const KpRef *later; /* the instructions after the one being widened, in its region */
    uint32_t later_count;
    unsigned loop_depth;
    KpRef mask;              /* 0 when every lane is known to be active */
    KpRef count;             /* an i64: lanes from here on are never active */
    KpRef count_mask;        /* the mask of all the lanes before that, or 0 if not known */
    KpRef tids[KP_MAX_RANK]; /* lane 0's if the shape is not varying */
    /* If the launch is folded: each lane's steps from lane 0 along the last axis but one, and as
     * i64 how many places along it the lanes before `count` cover, and all the lanes do. */
    KpRef steps, reach, whole_reach;
    KpRef span;   /* in a routine that many accesses share, the u32 that says which called it */
    KpRef thread; /* lane 0's number, if lanes run over the flattened launch */
    const KpSteady *steady; /* or NULL */
    const KpSteady *beside; /* outside a steady run, the probe of one in the same row; or NULL */
    /* With `steady`, as i64: how far into the run lane 0 is, in threads and in steps. */
    KpRef progress, steps_made;
    /* What the last access came to, for its remark. */
    const char *last_check;
    bool was_uniform;
} KpLanes;

/* Whether the steady run has shown that this access or check cannot fault. */
static inline bool kp_is_proven(const KpLanes *l, KpRef ref)
{
    return l->steady && l->steady->pointers[ref].base;
}

/* remarks.c. Each is about the instruction `ref`. */
void kp_remark_on(const KpLanes *l, KpRef ref, const char *topic, const char *kind, int64_t amount);
/* The kind of a check whose widened test is `ok`. */
const char *kp_check_kind(const KpLanes *l, KpRef ok);
/* `kind` holds unless a steady run has hoisted it. */
void kp_remark_check(const KpLanes *l, KpRef ref, const char *kind);
void kp_remark_transfer(const KpLanes *l, KpRef ref, const char *kind, const char *check);
void kp_remark_control(const KpLanes *l, KpRef ref, bool diverges, bool is_skippable);
/* On CUDA the hardware has the lanes, so the shapes across a warp say what it will do. */
void kp_remark_warps(KpCompile *c);

/* uniform.c. `steady` may be NULL. */
const KpShape *kp_kernel_shapes(KpLanesPass *pass, const KpSteady *steady);
KpVersion *kp_version_for(KpLanesPass *pass, const KpInst *call, const KpShape *shapes);
/* The shape with which a value crosses the edge of a region or function. */
KpShape kp_passed_shape(KpShape shape);

/* widen.c */
KpLanes kp_lanes_start(KpLanesPass *pass, KpBuilder *b, const KpFunction *from,
                       const KpShape *shapes);
void kp_widen_region(KpLanes *l, const KpRegion *region);
KpGuess kp_guess(KpLanes *l, KpRef ref);
/* A scalar if the value is uniform, else its vector. */
KpRef kp_widened(KpLanes *l, KpRef ref);
/* Records a result, which is a scalar unless its shape is varying. */
void kp_set_value(KpLanes *l, KpRef ref, KpRef value);
void kp_widen_pure(KpLanes *l, KpRef ref);

/* fold.c */
/* The threads in one step, as an i64. */
KpRef kp_fold_length(const KpLanes *l);
/* Sets the last two tids from lane 0's i64 place in the folded axis. */
void kp_unfold(KpLanes *l, KpRef place);
/* The last tid of each lane. */
KpRef kp_last_tids(KpLanes *l);
/* The threads, from lane 0's on, that lie within `run` steps. */
KpRef kp_threads_within(KpLanes *l, KpRef run);
/* Whether the last two indices of an access move as the two axes do. */
bool kp_follows_fold(const KpLanes *l, const KpInst *inst);
/* Whether such an access is contiguous, at run time. */
KpRef kp_is_packed(KpLanes *l, const KpAccess *access);
/* If the load is of a few neighbouring elements that the lanes repeat, as in mask[i, j] or
 * weights[channel], sets its value from one load and one shuffle. */
bool kp_load_repeated(KpLanes *l, KpRef ref);

/* control.c */
void kp_widen_if(KpLanes *l, KpRef ref);
void kp_widen_loop(KpLanes *l, KpRef ref);
void kp_widen_call(KpLanes *l, KpRef ref);

/* mask.c */
/* The active lanes in which `condition` holds. */
KpRef kp_active_where(KpLanes *l, KpRef condition);
KpRef kp_all_active(KpLanes *l);
/* `value` in the active lanes and `otherwise` in the rest. */
KpRef kp_where_active(KpLanes *l, KpRef value, KpRef otherwise);
KpRef kp_first_lane(KpLanes *l, KpRef mask);
KpRef kp_last_active_lane(KpLanes *l);
/* Opens a cold branch for when `ok` is false in an active lane, and gives the first such lane. */
KpBranch kp_failure_open(KpLanes *l, KpRef ok, KpRef *lane);
/* Calls build for each active lane in order. If `type` is not void, gathers what it returns.
 * `is_hot` spends code on the case where all lanes are active. */
typedef KpRef KpPerLane(KpLanes *l, KpRef lane, const void *context);
KpRef kp_each_lane(KpLanes *l, KpType type, bool is_hot, KpPerLane *build, const void *context);

/* The same for inactive lanes too, and without branches. */
KpRef kp_all_lanes(KpLanes *l, KpType type, KpPerLane *build, const void *context);

/* One scalar of an element, on its way to or from memory. */
typedef struct KpPart {
    KpType type;
    uint32_t offset;
    KpRef ref;   /* the access, in the scalar function */
    KpRef value; /* what is to be written, or has been read */
} KpPart;

/* What a group of accesses moves, by rising offset. */
typedef struct KpParts {
    KpPart *items;
    uint32_t count;
    unsigned element_bytes;
    bool writes;
    bool is_row; /* they are elements of their own; see row.c */
} KpParts;

/* Lanes that lie a fixed distance apart in memory. */
typedef struct KpSpacing {
    KpRef holds;   /* at run time, with all of them in range */
    KpRef pointer; /* lane 0's */
    KpRef step;    /* an i64 of bytes */
    KpRef last;    /* an i64: lanes after it read where it does. 0 if each has its own place */
} KpSpacing;

/* parts.c */
/* Those of the group that starts at the access being widened, less the loads that nothing uses. The
 * group's other members are then skipped. */
KpParts kp_take_parts(KpLanes *l);
KpParts kp_parts_of(KpLanes *l, const KpGroup *group);
void kp_sort_parts(KpParts *parts);
/* Whether they are not simply an element that is one scalar. */
bool kp_is_partial(const KpParts *parts);
/* Through one pointer for all the lanes. */
void kp_move_parts_at(KpLanes *l, KpParts *parts, KpRef pointer);
/* Through a pointer for each lane, active or not. If `are_adjacent`, each is one element on. */
void kp_move_parts(KpLanes *l, KpParts *parts, const KpRef *pointers, bool are_adjacent);
/* Whether the parts are better written by kp_write_active_parts than by testing the mask. */
bool kp_diverts(const KpLanes *l, const KpParts *parts);
/* As kp_move_parts, but the inactive lanes write to a place that nothing reads. */
void kp_write_active_parts(KpLanes *l, KpParts *parts, KpRef *pointers);
/* As kp_move_parts, for lanes that are evenly spaced. */
void kp_move_spaced_parts(KpLanes *l, KpParts *parts, KpSpacing spacing);
KpRef kp_mix_quads(KpBuilder *b, KpRef first, KpRef second, uint32_t lanes);
/* Records what was read as the values of the loads. */
void kp_set_parts(KpLanes *l, const KpParts *parts);
/* For a branch whose arms both read the parts: kp_if_else, and then kp_if_close. */
KpRef *kp_parts_else(KpLanes *l, KpBranch *branch, const KpParts *parts);
void kp_parts_close(KpLanes *l, KpBranch *branch, const KpRef *first, KpParts *parts);

/* memory.c */
bool kp_is_dense_access(const KpLanes *l, const KpInst *inst);
bool kp_is_interleaved(const KpLanes *l, const KpInst *inst);
/* With the operands of `inst` widened, or else as they are in lane 0. */
KpAccess kp_widened_access(KpLanes *l, const KpInst *inst);
KpAccess kp_first_lane_access(KpLanes *l, const KpInst *inst);
/* Whether every active lane is in range. */
KpRef kp_all_fit(KpLanes *l, const KpAccess *access);
/* These check the active lanes' indices, if the access asks for that. */
KpAddress kp_check_access(KpLanes *l, const KpAccess *access);
KpAddress kp_checked_address(KpLanes *l, const KpInst *inst);
KpRef kp_lane_pointer(KpBuilder *b, KpAddress address, KpRef lane);

/* The case in which the lanes of an access reach neighbouring elements, or all the same one. */
typedef struct KpAdjacent {
    KpRef holds;       /* at run time; 0 if it never will */
    KpRef pointer;     /* lane 0's */
    int stride;        /* 1, -1 or 0 elements */
    bool is_whole;     /* inactive lanes are in range too */
    bool is_own;       /* and their elements are no other thread's, so they may be written back */
    bool is_piecewise; /* an index is only nearly linear */
} KpAdjacent;

/* The axis along which the lanes move by one element, if there is such a pattern; `stride` is 0 if
 * they do not move at all. */
bool kp_lane_axis(const KpLanes *l, const KpInst *inst, unsigned *axis, int *stride);
/* Of the access `ref`, for moving `parts`. */
KpAdjacent kp_find_adjacent(KpLanes *l, KpRef ref, const KpParts *parts);
void kp_remark_adjacent(const KpLanes *l, const KpParts *parts, KpAdjacent adjacent);
void kp_move_adjacent(KpLanes *l, KpAdjacent adjacent, KpParts *parts);
KpRef kp_read(KpBuilder *b, KpType type, KpRef pointer, KpRef mask);
void kp_write(KpBuilder *b, KpRef pointer, KpRef value, KpRef mask);
KpRef kp_swap_lanes(KpBuilder *b, KpRef vector, unsigned bits);
void kp_widen_transfer(KpLanes *l, KpRef ref);

/* gather.c */
/* Through an address for each active lane. `is_hot` spends code on stores whose lanes all are. */
void kp_move_each(KpLanes *l, KpAddress address, KpParts *parts, bool is_hot);
bool kp_is_evenly_spaced(const KpLanes *l, const KpInst *inst, const KpParts *parts);
/* Of such an access, from lane 0's. */
KpSpacing kp_find_spacing(KpLanes *l, const KpInst *inst, KpAccess first, const KpParts *parts);
/* Checks the access, then moves the parts. */
void kp_transfer(KpLanes *l, KpAccess access, KpParts *parts, bool is_hot);
/* The same for `inst`, where its lanes are not expected to be adjacent. Returns whether they are
 * taken to be evenly spaced. */
bool kp_transfer_apart(KpLanes *l, const KpInst *inst, KpParts *parts);
/* Remarks on what that did with the parts. */
void kp_remark_apart(const KpLanes *l, const KpParts *parts, bool is_spaced);
/* For a load of a scalar from a dense array whose lanes were expected to be adjacent, and are not.
 */
KpRef kp_gather_edge(KpLanes *l, const KpInst *inst);
/* Whether one more transfer may have code of its own, rather than call a shared routine. */
bool kp_may_inline_transfer(KpLanes *l);
/* The cold path of a load whose element is one scalar. */
KpRef kp_load_slowly(KpLanes *l, KpAccess access);
/* Whether the CPU shuffles a vector of that scalar by a variable in one instruction. */
bool kp_can_permute(const KpLanes *l, KpType scalar);
/* The elements of the last axis at `indices`, all within a vector of `start`. Only those of the
 * vector that `mask` has are read, if it is not 0. */
KpRef kp_permuted_window(KpLanes *l, KpAccess row, KpRef start, KpRef indices, KpRef mask);

/* Accesses to neighbouring elements, as the parts of one. */
typedef struct KpRow {
    const KpInst *first;
    int lowest, highest; /* the elements that it spans, counted from the first's */
    KpParts parts;
} KpRow;

/* row.c */
/* The row that starts at the access being widened, which may have only that member. */
KpGroup kp_row_from(const KpLanes *l, const KpInst *inst);
KpRow kp_take_row(KpLanes *l, const KpGroup *group);
/* From the first member's access, an unchecked one to the lowest, which fits only if all do. */
KpAccess kp_row_access(KpBuilder *b, const KpRow *row, KpAccess first);
KpPart *kp_part_for(const KpParts *parts, KpRef ref);
/* If the load or store being widened is one of several to a row, moves them all. */
bool kp_transfer_row(KpLanes *l, const KpInst *inst);

/* atomic.c */
void kp_widen_atomic(KpLanes *l, KpRef ref);
void kp_flush_accumulators(KpLanesPass *pass, KpBuilder *b);

/* window.c. Opening is part of the probe, and gives a condition for the run. */
KpRef kp_open_windows(KpLanes *l, KpSteady *steady);
/* Before and after each vector. */
void kp_empty_windows(KpLanes *l);
void kp_advance_windows(KpLanes *l);
void kp_close_windows(KpLanes *l, KpRef length);

/* steady.c. `l` has its tids, and no body yet. False if the kernel has nothing to gain. What the
 * caller does not use of the probe is dead, so each use may have its own. */
bool kp_probe_steady(KpLanes *l, KpSteady *steady);

#endif
