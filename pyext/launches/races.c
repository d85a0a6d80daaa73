#include "launches/races.h"

#include "errors.h"
#include "kernels/derivative.h"
#include "unlocked.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct Indices {
    char text[KP_MAX_RANK * 24];
} Indices;

static Indices spell(const int64_t *indices, unsigned count, bool as_tuple)
{
    Indices spelt = {{0}};
    int length = 0;
    for (unsigned k = 0; k < count; k++)
        length +=
            snprintf(spelt.text + length, sizeof spelt.text - (size_t)length, "%s%" PRId64 "%s",
                     k          ? ", "
                     : as_tuple ? "("
                                : "",
                     indices[k], as_tuple && k + 1 == count ? ")" : "");
    return spelt;
}

static const char *advice_for(const KpRace *race)
{
    if (race->racers[0].parameter != race->racers[1].parameter)
        return "pass a different array for each";
    if (race->loses_update)
        return "an update can be lost; use `+=` or another atomic, or give each thread an element "
               "of its own";
    if (race->racers[0].touch == KP_TOUCH_LOAD)
        return "it may see the old value or the new; write to a second array, or read in a later "
               "launch";
    if (race->racers[1].touch == KP_TOUCH_ATOMIC)
        return "the update can be lost; store before this launch";
    return "either may stay; store from one thread only, or give each an element of its own";
}

static void describe(const KpKernel *kernel, const KpRaceSearch *search, const KpRace *race,
                     KpError *error)
{
    const KpRacer *first = &race->racers[0], *second = &race->racers[1];
    const KpPosition *here = kp_program_position(search->program, first->span),
                     *there = kp_program_position(search->program, second->span);
    const char *const *names = kernel->leaves.names;
    char alias[160] = "", place[160] = "";
    if (first->parameter != second->parameter)
        snprintf(alias, sizeof alias, " through `%s`, which is the same array",
                 names[second->parameter]);
    if (here && there && (here->line != there->line || here->function != there->function))
        snprintf(place, sizeof place, " at line %u of `%s`", there->line, there->function);
    bool loads = first->touch == KP_TOUCH_LOAD;
    kp_error_set(
        error, KP_ERROR_RUNTIME, here,
        "a race in kernel `%s`: thread %s %s `%s[%s]`, and thread %s %s%s%s. Threads run in no "
        "order, so %s",
        kernel->decorated.definition.name,
        spell(first->thread, search->rank, search->rank > 1).text, loads ? "reads" : "stores to",
        names[first->parameter],
        spell(race->element, kp_rank_of(kernel->leaves.types[first->parameter]), false).text,
        spell(second->thread, search->rank, search->rank > 1).text,
        second->touch == KP_TOUCH_ATOMIC ? "updates it"
        : loads                          ? "writes it"
                                         : "stores another value there",
        place, alias, advice_for(race));
}

static bool warn_once(KpState *state, KpKernel *kernel, const KpError *error)
{
    PyObject *line = Py_BuildValue("(yI)", error->position.path, error->position.line);
    bool done = line && (kernel->raced_lines || (kernel->raced_lines = PySet_New(NULL)));
    if (done && PySet_Contains(kernel->raced_lines, line) != 1)
        done = PySet_Add(kernel->raced_lines, line) == 0 && kp_warn_error(state, error);
    Py_XDECREF(line);
    return done;
}

/* A recording or a tangent runs in its kernel's place, and is judged by that kernel's code. */
static const KpProgram *program_to_search(const KpKernel *kernel, const KpBuild *build)
{
    if (!kernel->derivative)
        return build->program;
    KpDerivativeKind kind = kernel->derivative->derivation.kind;
    bool stands_in = (kind == KP_DERIVE_RECORDING || kind == KP_DERIVE_TANGENT) &&
                     !((const KpKernel *)kernel->decorated.original)->derivative;
    return stands_in ? kernel->derivative->source : NULL;
}

bool kp_report_races(KpState *state, KpKernel *kernel, KpBuild *build, const KpLaunch *launch,
                     const KpExtents *extents)
{
    bool runs_in_order =
        build->machine.cpu && kernel->settings.max_threads == 1 && build->plan.width == 1;
    KpRaceSearch search; /* an initialiser would clear the races */
    if (kernel->settings.ignores_races || runs_in_order || launch->thread_count < 2 ||
        launch->has_windows || !(search.program = program_to_search(kernel, build)))
        return true;
    search.plan = &build->plan;
    search.arguments = launch->arguments;
    search.extents = extents->along;
    search.rank = extents->rank;
    search.is_strict = kernel->settings.refuses_races;
    search.memo = &build->races;
    KpError error = {0};
    if (!kp_find_races(&search, &error))
        return kp_check(state, false, &error);
    bool done = true;
    kernel = kp_underived(kernel);
    for (unsigned k = 0; done && k < search.race_count; k++) {
        describe(kernel, &search, &search.races[k], &error);
        done = search.is_strict ? kp_raise_error(state, &error) != NULL
                                : warn_once(state, kernel, &error);
        kp_error_clear(&error);
    }
    return done;
}
