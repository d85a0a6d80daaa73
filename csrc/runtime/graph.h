/* The CPU's graphs: a sequence of nodes, each checked and prepared once. Any number of threads may
 * replay one at once, but none while it is being added to. */
#ifndef KP_RUNTIME_GRAPH_H
#define KP_RUNTIME_GRAPH_H

#include "runtime/launch.h"

typedef struct KpSequence KpSequence;

/* NULL without memory. */
KpSequence *kp_sequence_new(void);
void kp_sequence_free(KpSequence *sequence);
/* A sequence for the body of one of its branches or loops. It is freed with the outermost. */
KpSequence *kp_sequence_body(KpSequence *outer);
/* Zeroed memory that lasts as long, or NULL. */
void *kp_sequence_alloc(KpSequence *sequence, size_t size_bytes);

/* Any work that is not a kernel. */
typedef bool KpNodeWork(const void *context, KpError *error);

/* Each copies the launch with its block, or the context, but nothing that those point to. They are
 * false, with `error` filled, without memory or past the depth above. */
bool kp_add_launch(KpSequence *sequence, const KpLaunch *launch, KpCode *code, unsigned max_threads,
                   KpError *error);
bool kp_add_work(KpSequence *sequence, KpNodeWork *work, const void *context, size_t size_bytes,
                 KpError *error);
/* `condition` is an int32, which need not be aligned. A NULL body does nothing. */
bool kp_add_branch(KpSequence *sequence, const void *condition, const KpSequence *on_true,
                   const KpSequence *on_false, KpError *error);
bool kp_add_loop(KpSequence *sequence, const void *condition, const KpSequence *body,
                 KpError *error);
/* Another graph, which must outlast this one. */
bool kp_add_part(KpSequence *sequence, const KpSequence *part, KpError *error);

/* Hears of a launch that has just ended, with the host's context. False stops the replay, as the
 * host's own callbacks do. */
typedef bool KpLaunchTimer(void *context, const KpLaunch *launch, const KpCode *code,
                           int64_t start);

/* Stops at the first failure. `timer` may be NULL. The rest is as for kp_launch_run. */
bool kp_sequence_replay(const KpSequence *sequence, const KpLaunchHost *host, KpLaunchTimer *timer,
                        KpError *warning, KpError *error);

#endif
