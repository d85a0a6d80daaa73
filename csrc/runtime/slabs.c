#include "runtime/slabs.h"

#include "runtime/rows.h"

#include <stdlib.h>

static int64_t unit_count(const KpSlabs *slabs)
{
    return kp_divide_up(slabs->threads.end, slabs->unit) - slabs->threads.begin / slabs->unit;
}

KpSlabs kp_cut_slabs(const KpLaunch *launch, KpRange threads, unsigned count)
{
    int64_t unit =
        kp_threads_per_index(launch) * (launch->plan->rank > 1 ? 1 : launch->plan->width);
    KpSlabs slabs = {threads, unit, .phase_count = 1};
    slabs.count = (count < unit_count(&slabs) ? count : (unsigned)unit_count(&slabs)) / 2 * 2;
    return slabs;
}

KpRange kp_slab(const KpSlabs *slabs, int64_t index)
{
    int64_t first = slabs->threads.begin / slabs->unit, units = unit_count(slabs);
    int64_t begin = (first + units * index / slabs->count) * slabs->unit;
    int64_t end = (first + units * (index + 1) / slabs->count) * slabs->unit;
    return (KpRange){index ? begin : slabs->threads.begin,
                     index + 1 < slabs->count ? end : slabs->threads.end};
}

typedef struct Piece {
    KpInterval rows;
    unsigned parity; /* of its slab */
} Piece;

static int by_first_row(const void *first, const void *second)
{
    int64_t a = ((const Piece *)first)->rows.low, b = ((const Piece *)second)->rows.low;
    return (a > b) - (a < b);
}

/* One slab's pieces lie apart, so any two that meet are of different slabs. */
static unsigned phases_for(Piece *pieces, size_t count)
{
    qsort(pieces, count, sizeof *pieces, by_first_row);
    int64_t highest[2] = {-1, -1};
    unsigned phase_count = 1;
    for (const Piece *piece = pieces; piece < pieces + count; piece++) {
        if (piece->rows.low <= highest[piece->parity])
            return 0;
        if (piece->rows.low <= highest[!piece->parity])
            phase_count = 2;
        highest[piece->parity] = piece->rows.high;
    }
    return phase_count;
}

/* For the first `slab_count` slabs. */
static unsigned check_slabs(const KpLaunch *launch, const KpArrayCursor *at, const KpSlabs *slabs,
                            unsigned slab_count, Piece *pieces)
{
    size_t count = 0;
    for (unsigned slab = 0; slab < slab_count; slab++) {
        KpIntervals rows = kp_rows_updated(launch, at, kp_slab(slabs, slab));
        for (unsigned k = 0; k < rows.count; k++)
            pieces[count++] = (Piece){rows.items[k], slab % 2};
    }
    return phases_for(pieces, count);
}

unsigned kp_phases_needed(const KpLaunch *launch, const KpArrayCursor *at, const KpSlabs *slabs)
{
    enum { SAMPLE = 3 }; /* most failures show in these */
    Piece *pieces = malloc(sizeof(Piece) * slabs->count * KP_MAX_INTERVALS);
    unsigned phase_count = 0;
    if (pieces && (slabs->count < SAMPLE || check_slabs(launch, at, slabs, SAMPLE, pieces)))
        phase_count = check_slabs(launch, at, slabs, slabs->count, pieces);
    free(pieces);
    return phase_count;
}
