/* search.c: rehearse the threads that are likeliest to meet, and compare what they do. */
#include "base/stack.h"
#include "passes/races/rehearse.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_THREADS = 40, FUEL = 40000, NEIGHBOURS = 2, MAX_LEADS = 4 };

typedef struct Searcher {
    KpRehearsal r;
    KpRaceSearch *search;
    int64_t threads[MAX_THREADS][KP_MAX_RANK];
    uint32_t thread_count;
} Searcher;

static KpType type_of(const Searcher *s, const KpEvent *event)
{
    const KpFunctions *functions = &s->search->program->functions;
    const KpFunction *kernel = functions->items[functions->count - 1];
    return kp_inst(kernel, kernel->body.params.items[event->parameter])->type;
}

static void find_element(const Searcher *s, const KpEvent *event, int64_t *indices)
{
    const KpArrayArgument *array = kp_array_at(s->search->arguments, event->array);
    uint64_t number = event->place / kp_element_bytes(type_of(s, event));
    for (unsigned axis = kp_rank_of(type_of(s, event)); axis-- > 0;) {
        indices[axis] = (int64_t)(number % (uint64_t)array->shape[axis]);
        number /= (uint64_t)array->shape[axis];
    }
}

/* Unless it is outside the launch, or there already. */
static void add_thread(Searcher *s, const int64_t *coordinates)
{
    for (unsigned axis = 0; axis < KP_MAX_RANK; axis++)
        if (coordinates[axis] < 0 ||
            coordinates[axis] >= (axis < s->search->rank ? s->search->extents[axis] : 1))
            return;
    for (uint32_t k = 0; k < s->thread_count; k++)
        if (!memcmp(s->threads[k], coordinates, sizeof *s->threads))
            return;
    if (s->thread_count < MAX_THREADS)
        memcpy(s->threads[s->thread_count++], coordinates, sizeof *s->threads);
}

/* The first, middle and last threads, and their neighbours along each axis. */
static void add_landmarks(Searcher *s)
{
    for (unsigned halves = 0; halves <= 2; halves++) {
        for (int64_t distance = 0; distance <= NEIGHBOURS; distance++) {
            for (unsigned moved = 0; moved < s->search->rank; moved++) {
                int64_t at[KP_MAX_RANK] = {0};
                for (unsigned axis = 0; axis < s->search->rank; axis++)
                    at[axis] = (s->search->extents[axis] - 1) * halves / 2;
                at[moved] += halves == 2 ? -distance : distance;
                add_thread(s, at);
            }
        }
    }
}

/* An element is likely to be written by the thread that has its indices. */
static void follow_leads(Searcher *s, uint32_t first_event)
{
    uint32_t limit = s->thread_count + MAX_LEADS;
    for (uint32_t at = first_event; at < s->r.events.count && s->thread_count < limit; at++) {
        int64_t indices[KP_MAX_RANK] = {0};
        find_element(s, &s->r.events.items[at], indices);
        add_thread(s, indices);
    }
}

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_places(const KpEvent *a, const KpEvent *b)
{
    return a->array != b->array ? compare(a->array, b->array) : compare(a->place, b->place);
}

static int compare_events(const void *first, const void *second)
{
    const KpEvent *a = first, *b = second;
    int order = compare_places(a, b);
    return order
               ? order
               : compare((uint64_t)a->thread << 32 | a->span, (uint64_t)b->thread << 32 | b->span);
}

/* Whether the order of two threads' events at one scalar shows. */
static bool conflicts(const KpEvent *event, const KpEvent *write)
{
    if (write->touch == KP_TOUCH_LOAD || write->is_idle || event->thread == write->thread)
        return false;
    if (event->touch == KP_TOUCH_ATOMIC)
        return false;
    if (event->touch == KP_TOUCH_LOAD && !event->is_observed)
        return false;
    if (write->touch == KP_TOUCH_ATOMIC)
        return true;
    if (event->touch == KP_TOUCH_LOAD)
        return !event->is_forwarded || kp_symbols_differ(event->value, write->value);
    return !event->is_overwritten && !write->is_overwritten &&
           kp_symbols_differ(event->value, write->value);
}

static bool is_same_line(const KpProgram *program, uint32_t first, uint32_t second)
{
    const KpPosition *a = kp_program_position(program, first),
                     *b = kp_program_position(program, second);
    return a && b ? a->line == b->line && !strcmp(a->path, b->path) : a == b;
}

static KpRacer racer_of(const Searcher *s, const KpEvent *event)
{
    KpRacer racer = {.touch = event->touch, .span = event->span, .parameter = event->parameter};
    memcpy(racer.thread, s->threads[event->thread], sizeof racer.thread);
    return racer;
}

static bool is_reported(const KpRaceSearch *search, const KpEvent *write)
{
    for (const KpRace *race = search->races; race < search->races + search->race_count; race++)
        for (unsigned k = race->racers[0].touch == KP_TOUCH_LOAD; k < 2; k++)
            if (is_same_line(search->program, race->racers[k].span, write->span))
                return true;
    return search->race_count == KP_MAX_RACES;
}

/* Among the events at one scalar, those of one kind against the writes. */
static void compare_group(Searcher *s, const KpEvent *begin, const KpEvent *end, KpTouch touch)
{
    for (const KpEvent *event = begin; event < end; event++) {
        for (const KpEvent *write = begin; event->touch == touch && write < end; write++) {
            if (--s->r.fuel < 0)
                return;
            if (!conflicts(event, write) || is_reported(s->search, write) ||
                (touch == KP_TOUCH_STORE && is_reported(s->search, event)))
                continue;
            KpRace *race = &s->search->races[s->search->race_count++];
            *race = (KpRace){.racers = {racer_of(s, event), racer_of(s, write)}};
            find_element(s, event, race->element);
            for (const KpEvent *own = begin; touch == KP_TOUCH_LOAD && own < end; own++)
                race->loses_update |= own->thread == event->thread && own->touch == KP_TOUCH_STORE;
        }
    }
}

static void search_threads(void *context)
{
    Searcher *s = context;
    add_landmarks(s);
    for (uint32_t thread = 0; thread < s->thread_count && s->r.fuel > 0; thread++) {
        uint32_t first_event = s->r.events.count;
        kp_rehearse(&s->r, thread, s->threads[thread]);
        follow_leads(s, first_event);
    }
    if (!s->r.events.count)
        return;
    KpEvent *events = s->r.events.items, *end = events + s->r.events.count;
    qsort(events, s->r.events.count, sizeof *events, compare_events);
    s->r.fuel = (int64_t)FUEL * MAX_THREADS; /* now of comparisons */
    /* Loads come first: a lost update also stores different values, but that is not its cause. */
    for (KpTouch touch = KP_TOUCH_LOAD; touch <= KP_TOUCH_STORE; touch++) {
        for (const KpEvent *begin = events, *next = events; begin < end; begin = next) {
            bool is_written = false;
            for (; next < end && !compare_places(begin, next); next++)
                is_written |= next->touch != KP_TOUCH_LOAD;
            if (is_written)
                compare_group(s, begin, next, touch);
        }
    }
}

static uint32_t find_twins(const KpRaceSearch *search)
{
    const KpSuspects *suspects = &search->plan->suspects;
    uint32_t twins = 0;
    for (unsigned k = 0; k < suspects->pair_count; k++) {
        const KpSuspectPair *pair = &suspects->pairs[k];
        const KpArrayArgument *a = kp_array_at(search->arguments, pair->first),
                              *b = kp_array_at(search->arguments, pair->second);
        size_t bytes = pair->rank * sizeof(int64_t);
        if (a->data == b->data && !memcmp(a->shape, b->shape, bytes) &&
            !memcmp(a->strides, b->strides, bytes))
            twins |= 1U << k;
    }
    return twins;
}

/* Of all that a search depends on. */
static uint64_t hash_launch(const KpRaceSearch *search, uint32_t twins)
{
    uint64_t hash = kp_mix(search->is_strict, twins);
    for (unsigned axis = 0; axis < search->rank; axis++)
        hash = kp_mix(hash, (uint64_t)search->extents[axis]);
    const KpRaceMemo *memo = search->memo;
    for (unsigned k = 0; k < memo->input_count; k++) {
        uint64_t word = 0;
        memcpy(&word, (const char *)search->arguments + memo->inputs[k].offset,
               memo->inputs[k].bytes);
        hash = kp_mix(hash, word);
    }
    return hash;
}

bool kp_find_races(KpRaceSearch *search, KpError *error)
{
    KpRaceMemo *memo = search->memo;
    search->race_count = 0;
    if (!search->is_strict && memo->search_count >= KP_MAX_RACE_SEARCHES)
        return true;
    uint32_t twins = find_twins(search);
    uint64_t hash = hash_launch(search, twins);
    for (unsigned k = 0; k < KP_MAX_RACE_SEARCHES && k < memo->search_count; k++)
        if (memo->settled[k] == hash)
            return true;

    KpArena arena = {0};
    Searcher s = {.r = {&arena, search, twins, .fuel = FUEL}, .search = search};
    bool done = kp_arena_run_deep(&arena, error, search_threads, &s);
    kp_arena_free(&arena);
    if (done && !(search->is_strict && search->race_count))
        memo->settled[memo->search_count++ % KP_MAX_RACE_SEARCHES] = hash_launch(search, twins);
    return done;
}
