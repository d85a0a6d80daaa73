/* The limits that a user can meet, each with an error of its own. docs/limits.md has the same
 * table, and tests/limits/ goes past each. A stage's private budgets, past which it only makes
 * other code, are in its own file. */
#ifndef KP_BASE_LIMITS_H
#define KP_BASE_LIMITS_H

#include <stdint.h>

enum {
    /* Source. These bound our recursion, which then fits a stack of KP_DEEP_STACK_BYTES. */
    KP_MAX_SYNTAX_DEPTH = 2000,   /* of one function's tree */
    KP_MAX_LOWERING_DEPTH = 3000, /* the same, added up through calls */
    KP_MAX_NESTING = 600,         /* of regions in a function of the IR */
    KP_MAX_CALLED_NESTING = 3000, /* the same, added up through calls */

    /* Size, once loops are unrolled. */
    KP_MAX_UNROLLED_TRIPS = 100000,
    KP_MAX_EXPRESSIONS = 4000000, /* of a kernel and its functions, even those that fold away */
    KP_MAX_INSTRUCTIONS = 500000, /* of one function, in any pass */
    KP_MAX_ARENA_BYTES = 1 << 30, /* what one stage may hold: it catches all that the rest miss */

    /* Types. */
    KP_MAX_COMPONENTS = 1 << 16,
    KP_MAX_COMPOUND_BYTES = 1 << 24,
    KP_MAX_COMPOUND_DEPTH = 32, /* of structs, and of tuples */

    /* A thread's memory. */
    KP_MAX_LOCAL_BYTES = 500 << 10, /* CUDA allows little more */
    KP_MAX_FRAME_BYTES = 4 << 20,   /* what all the lanes keep between pieces: see passes/split.c */

    /* Arguments. */
    KP_MAX_PARAMETERS = 256,
    KP_MAX_ARGUMENT_BYTES = 1 << 15,
    KP_MAX_PRINT_ARGUMENTS = 160,
    KP_MAX_MAP_OPERANDS = 64, /* inputs, and likewise results */

    /* Launches. */
    KP_MAX_AXIS_THREADS = INT32_MAX, /* as tid() is an int32 */
    KP_MAX_THREAD_BITS = 62,         /* leaves room to round a range up without overflow */
    KP_MAX_GRAPH_DEPTH = 200,        /* of branches, loops and graphs, which recursion walks */
};

#endif
