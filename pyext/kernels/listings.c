#include "kernels/listings.h"

#include <stdlib.h>

static KpDestination destination_of(const KpSettings *settings, KpListing listing)
{
    const KpDestination all[] = {
        [KP_LISTING_IR] = settings->print_ir,
        [KP_LISTING_WRAPPER] = settings->write_wrapper,
        [KP_LISTING_CODE] = settings->write_code,
        [KP_LISTING_ASSEMBLY] = settings->print_kernel_asm,
        [KP_LISTING_DUMP] = {settings->dump_directory != NULL, settings->dump_directory},
    };
    return all[listing];
}

unsigned kp_enabled_listings(const KpSettings *settings)
{
    unsigned enabled = 0;
    for (KpListing listing = 0; listing <= KP_LISTING_DUMP; listing++)
        enabled |= (unsigned)destination_of(settings, listing).enabled << listing;
    return enabled;
}

void kp_forget_listings(KpBuild *build, const KpSettings *before, const KpSettings *after)
{
    unsigned changed = (unsigned)(before->ir_shows_positions != after->ir_shows_positions)
                       << KP_LISTING_IR;
    for (KpListing listing = 0; listing <= KP_LISTING_DUMP; listing++) {
        KpDestination old = destination_of(before, listing), new = destination_of(after, listing);
        if (old.enabled != new.enabled || !kp_same_text(old.path, new.path))
            changed |= 1U << listing;
    }
    for (KpVariant variant = 0; variant < KP_VARIANT_COUNT; variant++)
        build->variants[variant].listed &= ~changed;
}

const char *kp_code_suffix(const KpBuild *build)
{
    return build->machine.cpu || build->settings.cuda.code.uses_llvm ? ".ll" : ".cu";
}

static bool show(const KpSettings *settings, KpListing listing, const char *text)
{
    static const char *const options[KP_LISTING_COUNT] = {
        [KP_LISTING_IR] = "print_ir",
        [KP_LISTING_WRAPPER] = "write_wrapper",
        [KP_LISTING_CODE] = "write_code",
        [KP_LISTING_ASSEMBLY] = "print_kernel_asm",
    };
    return kp_succeeded(kp_call_python("kernpkg._report", "write_listing", "(syy)",
                                       options[listing], destination_of(settings, listing).path,
                                       text));
}

static bool dump(KpListings *listings, const KpSettings *settings, const KpBuild *build,
                 PyObject *subject, KpListing listing)
{
    const char *const files[KP_LISTING_COUNT][2] = {
        [KP_LISTING_IR] = {"", ".ir"},
        [KP_LISTING_WRAPPER] = {"wrapper", ".txt"},
        [KP_LISTING_CODE] = {"kernel", kp_code_suffix(build)},
        [KP_LISTING_OPTIMIZED] = {"optimized", ".ll"},
        [KP_LISTING_ASSEMBLY] = {"kernel", build->machine.cpu ? ".s" : ".ptx"},
    };
    return (listings->dump ||
            (listings->dump = kp_call_python("kernpkg._stages", "Dump", "(yO)",
                                             settings->dump_directory, subject))) &&
           kp_succeeded(PyObject_CallMethod(listings->dump, "add", "ssy", files[listing][0],
                                            files[listing][1], listings->texts[listing]));
}

bool kp_write_listings(KpListings *listings, const KpSettings *settings, const KpBuild *build,
                       PyObject *subject)
{
    for (KpListing listing = 0; listing < KP_LISTING_COUNT; listing++) {
        const char *text = listings->texts[listing];
        if (!text || listings->written & 1U << listing)
            continue;
        listings->written |= 1U << listing;
        if ((listings->due & 1U << listing && !show(settings, listing, text)) ||
            (listings->due & 1U << KP_LISTING_DUMP &&
             !dump(listings, settings, build, subject, listing)))
            return false;
    }
    return true;
}

void kp_clear_listings(KpListings *listings)
{
    for (KpListing listing = 0; listing < KP_LISTING_COUNT; listing++)
        free(listings->texts[listing]);
    Py_XDECREF(listings->dump);
    *listings = (KpListings){0};
}

bool kp_trace_phases(const KpSettings *settings, PyObject *subject, KpTimeline *timeline)
{
    unsigned count = timeline->count;
    timeline->count = 0;
    if (!settings->compile_time_trace.enabled || !count)
        return true;
    PyObject *phases = PyList_New(count);
    for (unsigned k = 0; phases && k < count; k++) {
        KpPhase phase = timeline->phases[k];
        PyObject *item =
            Py_BuildValue("sLL", phase.name, (long long)phase.start, (long long)phase.end);
        if (!item || PyList_SetItem(phases, k, item) < 0)
            Py_CLEAR(phases);
    }
    bool done =
        phases && kp_succeeded(kp_call_python("kernpkg._stages", "trace_phases", "(yOO)",
                                              settings->compile_time_trace.path, subject, phases));
    Py_XDECREF(phases);
    return done;
}
