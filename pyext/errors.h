/* Raising kernpkg's exceptions, and its log. Formats are PyUnicode_FromFormat's: %R, %U, %lld. */
#ifndef KP_PYEXT_ERRORS_H
#define KP_PYEXT_ERRORS_H

#include "state.h"

/* The levels of Python's `logging`. */
enum { KP_LOG_DEBUG = 10, KP_LOG_INFO = 20, KP_LOG_WARNING = 30, KP_LOG_ERROR = 40 };

bool kp_init_errors(PyObject *module, KpState *state);

/* Both raise and return NULL, which converts to false. */
void *kp_raise(KpState *state, KpException exception, const char *format, ...);
/* Shows the error's file, line and caret, and sets `filename` and `lineno`. Leaves `error` as it
 * is, so it can be raised again. KP_ERROR_HOST keeps the pending exception and notes the place. */
void *kp_raise_error(KpState *state, const KpError *error);
/* Turns NumPy's pending complaint about an argument into one of ours that begins with `what`. */
void *kp_raise_from_numpy(KpState *state, const char *what);

/* Clears the pending exception and returns it. */
PyObject *kp_fetch_exception(void);

/* The name of an object's type, for messages: "float", "ndarray". Truncated; never fails. */
typedef struct KpTypeName {
    char text[64];
} KpTypeName;
KpTypeName kp_type_name_of(PyObject *object);

/* Sends a line to the logger "kernpkg". Below state->log_level it costs one comparison. */
bool kp_log(KpState *state, int level, const char *format, ...);
/* Logs a warning laid out as kp_raise_error would. */
bool kp_warn_error(KpState *state, const KpError *error);

#endif
