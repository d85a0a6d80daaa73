/* Launches that update the same memory atomically take turns, if either does so with plain
 * instructions (KP_SHARING_OWN and KP_SHARING_BUFFER). Thread-safe, and safe across fork. */
#ifndef KP_RUNTIME_TURNS_H
#define KP_RUNTIME_TURNS_H

#include "runtime/worker.h"

/* Lives on the launching thread's stack. The fields are private. */
typedef struct KpTurn {
    const KpLaunch *launch; /* NULL when it has no atomics, and so is not listed */
    pthread_t thread;
    bool running;
    struct KpTurn *next;
} KpTurn;

/* Waits, attending to the host, until the run may start. False if it was stopped instead. Either
 * way, call kp_turn_end. */
bool kp_turn_begin(KpTurn *turn, KpRun *run);
void kp_turn_end(KpTurn *turn);

#endif
