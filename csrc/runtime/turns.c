#include "runtime/turns.h"

#include "runtime/arguments.h"
#include "runtime/clock.h"
#include "runtime/thread.h"

enum { SPIN = 20 * KP_MICROSECOND, WAIT_SLICE = 10 * KP_MILLISECOND };

static struct {
    pthread_mutex_t lock;
    KpTurn *first;  /* the launches that are running or waiting, in order of arrival */
    uint32_t ended; /* counts the turns that have ended while others were listed */
    KpFlag news;    /* the same count, to sleep on */
} turns = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool updates_plainly(const KpLaunch *launch, const KpArrayCursor *at)
{
    return at->use->sharing != KP_SHARING_REGISTER && kp_array_in(launch->arguments, at)->relaxed;
}

static bool clash(const KpLaunch *a, const KpLaunch *b)
{
    for (KpArrayCursor in_a = {0}; kp_next_array(a, &in_a);)
        for (KpArrayCursor in_b = {0}; in_a.use->atomic && kp_next_array(b, &in_b);)
            if (in_b.use->atomic && (updates_plainly(a, &in_a) || updates_plainly(b, &in_b)) &&
                kp_addresses_overlap(kp_addresses_of(kp_array_in(a->arguments, &in_a), &in_a),
                                     kp_addresses_of(kp_array_in(b->arguments, &in_b), &in_b)))
                return true;
    return false;
}

static bool is_ours(const KpTurn *turn)
{
    return pthread_equal(turn->thread, pthread_self());
}

/* Those that wait go in order of arrival, or a thread that launches in a loop would starve them.
 * But a launch from a callback goes first, since they may be waiting for the one beneath it. */
static const KpTurn *find_obstacle(const KpTurn *turn)
{
    bool keeps_order = true;
    for (const KpTurn *other = turns.first; other != turn; other = other->next)
        keeps_order = keeps_order && !is_ours(other);
    for (const KpTurn *other = turns.first; other; other = other->next) {
        if (other == turn)
            keeps_order = false;
        else if ((other->running || keeps_order) && clash(turn->launch, other->launch))
            return other;
    }
    return NULL;
}

static bool has_atomics(const KpPlan *plan)
{
    for (unsigned parameter = 0; parameter < plan->parameter_count; parameter++)
        if (plan->uses[parameter].atomic)
            return true;
    return false;
}

/* The link that points to `turn`; with NULL, the one that ends the list. */
static KpTurn **link_to(const KpTurn *turn)
{
    KpTurn **link = &turns.first;
    while (*link != turn)
        link = &(*link)->next;
    return link;
}

static void lock(void)
{
    pthread_mutex_lock(&turns.lock);
}

static void unlock(void)
{
    pthread_mutex_unlock(&turns.lock);
}

bool kp_turn_begin(KpTurn *turn, KpRun *run)
{
    turn->launch = NULL;
    if (!has_atomics(run->launch->plan))
        return true;
    *turn = (KpTurn){.launch = run->launch, .thread = pthread_self()};
    lock();
    *link_to(NULL) = turn;
    for (const KpTurn *obstacle; !run->stopped && (obstacle = find_obstacle(turn)); lock()) {
        bool is_beneath = is_ours(obstacle);
        uint32_t seen = turns.ended;
        unlock();
        if (is_beneath) {
            run->stopped = true;
            kp_error_set(run->error, KP_ERROR_RUNTIME, NULL,
                         "this launch has interrupted another that is updating the same array "
                         "atomically, so updates would be lost; give it an array of its own");
        } else {
            kp_flag_wait_while(&turns.news, seen, SPIN, WAIT_SLICE);
            kp_run_attend(run, kp_nanoseconds());
        }
    }
    turn->running = !run->stopped;
    unlock();
    return !run->stopped;
}

void kp_turn_end(KpTurn *turn)
{
    if (!turn->launch)
        return;
    lock();
    *link_to(turn) = turn->next;
    if (turns.first) {
        turns.ended = (turns.ended + 1) & INT32_MAX;
        kp_flag_set(&turns.news, turns.ended);
    }
    unlock();
}

static void forget_other_threads(void)
{
    for (KpTurn **link = &turns.first; *link;) {
        if (is_ours(*link))
            link = &(*link)->next;
        else
            *link = (*link)->next;
    }
    unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock, unlock, forget_other_threads);
}
