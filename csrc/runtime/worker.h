/* One launch while it runs, and each thread's part in it: where kernels' calls to kp_rt_* arrive.
 */
#ifndef KP_RUNTIME_WORKER_H
#define KP_RUNTIME_WORKER_H

#include "runtime/chunks.h"
#include "runtime/launch.h"
#include "runtime/output.h"
#include "runtime/thread.h"

#include <setjmp.h>

/* Shared by the launch's workers, who read its first line at each chunk. The flags, and the fields
 * after `output`, start zeroed. */
typedef struct KpRun {
    KP_OWN_CACHE_LINE const KpLaunch *launch;
    KpEntry *entry;
    const KpLaunchHost *host;
    KpError *warning, *error; /* each belongs to the thread that first sets the flag below */
    atomic_bool warned, stopped;
    KP_OWN_CACHE_LINE KpOutput output;
    /* The calling thread's. */
    bool host_failed;
    int64_t next_check; /* when to ask the host about signals; 0 until the clock is first read */
} KpRun;

/* One thread's own. */
typedef struct KpRunner {
    KpWorker worker; /* first, since generated code hands back a pointer to it */
    KpRun *run;
    bool is_caller;
    jmp_buf escape;
} KpRunner;

void kp_runner_start(KpRunner *runner, KpRun *run, bool is_caller);
/* Runs some threads of the launch. False if it has been stopped, by them or by another. */
bool kp_runner_call(KpRunner *runner, const void *arguments, KpRange range);

/* The rest is for the calling thread. */

/* Hands over output, and looks for signals, if either is due. Call it often. */
void kp_run_attend(KpRun *run, int64_t now);
/* Once the workers have left. Hands over the last output, and says whether the run succeeded. */
bool kp_run_finish(KpRun *run);

#endif
