/* Calling the runtime without the GIL, and turning what it reports into prints, warnings and
 * exceptions.
 *
 *     KpUnlocked call;
 *     kp_unlock(&call);
 *     bool done = kp_cuda_stream_synchronize(stream, &call.host, &call.warning, &call.error);
 *     return kp_relock(state, &call, done);
 */
#ifndef KP_PYEXT_UNLOCKED_H
#define KP_PYEXT_UNLOCKED_H

#include "state.h"

#include "runtime/launch.h"

typedef struct KpUnlocked {
    KpLaunchHost host;
    KpError warning, error;
} KpUnlocked;

void kp_unlock(KpUnlocked *call);
/* Logs the warning and, unless `done`, raises the error. Clears both. */
bool kp_relock(KpState *state, KpUnlocked *call, bool done);

/* For a call made with the GIL: unless `done`, raises `error` and clears it. */
bool kp_check(KpState *state, bool done, KpError *error);

/* Writes to sys.stdout. Steals `text`, which may be NULL after a failure. */
bool kp_print_text(PyObject *text);

#endif
