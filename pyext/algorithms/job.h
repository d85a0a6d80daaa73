/* Running a job of csrc/native/ on the user's arrays, whatever their layout and device. */
#ifndef KP_PYEXT_JOB_H
#define KP_PYEXT_JOB_H

#include "arrays/array.h"

#include "native/job.h"

enum { KP_MAX_OPERANDS = 5 };

typedef struct KpOperand {
    const char *name;
    KpArray *array;
    /* These count elements from the array's start, in row-major order. */
    int64_t touched, read, written;
    unsigned alignment;
    bool is_kept;      /* the job may spoil it, and must be given a copy */
    bool may_be_first; /* it is written, and may be the very same memory as the first */
    KpArray *dense;    /* what the job uses: the array, or a contiguous stand-in */
} KpOperand;

/* Starts with its first two fields, and is always cleared. */
typedef struct KpJobCall {
    KpState *state;
    const char *function; /* for messages: "array_scan()" */
    unsigned count;
    KpOperand operands[KP_MAX_OPERANDS];
} KpJobCall;

/* Adds an argument, which is anything that has an array's memory, on the device of the first. */
KpOperand *kp_add_operand(KpJobCall *call, PyObject *object, const char *name);
/* Raises if it is too small, or is read-only and written. */
bool kp_use_operand(KpJobCall *call, KpOperand *operand, int64_t touched, int64_t read,
                    int64_t written);
/* Raises if two outputs overlap. Otherwise it gives each operand a dense array. */
bool kp_stage_operands(KpJobCall *call);
/* Runs `work`, which points into the dense arrays, and copies its results to the user's. */
bool kp_run_job(KpJobCall *call, const KpJob *job, const void *work);
void kp_clear_job_call(KpJobCall *call);

/* Contiguous, and at a multiple of `alignment`. */
bool kp_view_is_dense(const KpView *view, unsigned alignment);

#endif
