/* What the options show of a compile: listings, dumps of its stages, and the times of its phases.
 */
#ifndef KP_PYEXT_LISTINGS_H
#define KP_PYEXT_LISTINGS_H

#include "kernels/build.h"

typedef enum KpListing {
    KP_LISTING_IR,
    KP_LISTING_WRAPPER,
    KP_LISTING_CODE,
    KP_LISTING_OPTIMIZED, /* only in dumps */
    KP_LISTING_ASSEMBLY,
    KP_LISTING_COUNT,
    KP_LISTING_DUMP = KP_LISTING_COUNT, /* of all the others */
} KpListing;

/* Those of one compile. Starts with only `due`. */
typedef struct KpListings {
    unsigned due, written;         /* a bit for each; the second also counts what was only dumped */
    char *texts[KP_LISTING_COUNT]; /* owned */
    PyObject *dump;                /* its folder, once made */
} KpListings;

static inline bool kp_wants_listing(const KpListings *listings, KpListing listing)
{
    return listings->due & (1U << listing | 1U << KP_LISTING_DUMP);
}

/* For KpSettings.listings, from the rest. */
unsigned kp_enabled_listings(const KpSettings *settings);

/* A bit for each that the settings ask for, and that the variant has not had. */
static inline unsigned kp_due_listings(const KpSettings *settings, const KpBuild *build,
                                       KpVariant variant)
{
    unsigned due = settings->listings & ~build->variants[variant].listed;
    return due && !build->is_stored && !build->is_rounding ? due : 0;
}

/* A listing that has been switched on, or sent elsewhere, is due again. */
void kp_forget_listings(KpBuild *build, const KpSettings *before, const KpSettings *after);

/* ".ll" or ".cu". */
const char *kp_code_suffix(const KpBuild *build);

/* Writes the texts that have come since the last call. `subject` names the compile, in a str. */
bool kp_write_listings(KpListings *listings, const KpSettings *settings, const KpBuild *build,
                       PyObject *subject);
void kp_clear_listings(KpListings *listings);

/* Adds the phases to the file of `compile_time_trace`, if that is on, and empties the timeline. */
bool kp_trace_phases(const KpSettings *settings, PyObject *subject, KpTimeline *timeline);

#endif
