/* The rows of an array that some threads of a launch may update, by interval arithmetic on the
 * plan's formula. A row is an index along the use's `row_axis`. Thread-safe. */
#ifndef KP_RUNTIME_ROWS_H
#define KP_RUNTIME_ROWS_H

#include "runtime/arguments.h"
#include "runtime/chunks.h"

/* Enough for a stencil that wraps round at both ends. More are joined across the smallest gap. */
enum { KP_MAX_INTERVALS = 4 };

typedef struct KpInterval {
    int64_t low, high; /* both included */
} KpInterval;

/* In increasing order, with gaps between them. */
typedef struct KpIntervals {
    unsigned count;
    KpInterval items[KP_MAX_INTERVALS + 1];
} KpIntervals;

/* How many threads in a row share their first index. The launch must have a tid(). */
int64_t kp_threads_per_index(const KpLaunch *launch);

/* Includes every row that `threads` update. The array's use must have a `row_term`. */
KpIntervals kp_rows_updated(const KpLaunch *launch, const KpArrayCursor *at, KpRange threads);

#endif
