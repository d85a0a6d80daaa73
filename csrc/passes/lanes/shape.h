/* How a value changes from one lane to the next. */
#ifndef KP_PASSES_LANES_SHAPE_H
#define KP_PASSES_LANES_SHAPE_H

#include "ir/build.h"

typedef enum KpShapeKind {
    KP_UNIFORM,
    KP_LINEAR,        /* lane k holds base + k * stride, wrapping; the stride is not 0 */
    KP_NEARLY_LINEAR, /* the same for a run of lanes, which is usually long; any stride */
    KP_VARYING,
} KpShapeKind;

typedef struct KpShape {
    uint8_t kind;
    uint8_t depth; /* of the nearly linear ops that lead to it */
    int32_t stride;
} KpShape;

/* A value that is not varying, in the builder: lane k holds base + k * stride if k < run. */
typedef struct KpGuess {
    KpRef base;
    KpRef run; /* an i64, or 0 for all lanes */
    int32_t stride;
} KpGuess;

/* The shape of a pure op, from those of all the function's values before it. */
KpShape kp_shape_of_op(const KpFunction *function, const KpInst *inst, const KpShape *shapes);
/* Its guess, from those of its operands. `shape` is not varying. */
KpGuess kp_guess_op(KpBuilder *b, const KpInst *inst, KpShape shape, const KpGuess *operands);
/* Either may be 0. */
KpRef kp_shorter_run(KpBuilder *b, KpRef first, KpRef second);

#endif
