/* kernpkg.Function, which @func makes. It has no code of its own, since it is lowered anew with
 * each kernel that calls it. */
#ifndef KP_PYEXT_FUNCTION_H
#define KP_PYEXT_FUNCTION_H

#include "functions/decorated.h"
#include "settings.h"

#include "lang/lang.h"

typedef struct KpFunction {
    KpDecorated decorated;
    uint64_t redefined_at; /* the epoch at which its global came to name a newer one, or 0 */
    uint64_t ruled_at;     /* the epoch at which it last got a rule, or 0 */
    KpSettings settings;   /* its module's, for calls from Python */
    KpMemo memo; /* of those calls, if it is the library's and so reads no global that changes */
} KpFunction;

bool kp_init_functions(PyObject *module, KpState *state);
/* One that has joined no overloads and no module's list. `name` and `module` may be NULL. */
KpFunction *kp_new_function(KpState *state, PyObject *function, PyObject *name, PyObject *module);
/* Up to date, until Python next runs. */
const KpSettings *kp_function_settings(KpState *state, KpFunction *self);

#endif
