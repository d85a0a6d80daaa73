#include "unlocked.h"

#include "errors.h"

#include <pthread.h>
#include <unistd.h>

bool kp_print_text(PyObject *text)
{
    PyObject *file = Py_XNewRef(PySys_GetObject("stdout"));
    if (text && !file) /* that hides why, which may be a lack of memory */
        file = kp_import_name("sys", "stdout");
    bool done = text && file &&
                (file == Py_None || (PyFile_WriteObject(text, file, Py_PRINT_RAW) == 0 &&
                                     kp_succeeded(PyObject_CallMethod(file, "flush", NULL))));
    Py_XDECREF(file);
    Py_XDECREF(text);
    return done;
}

/* The runtime's callbacks. Their context is the state that the calling thread saved. */

static void hang(void *Py_UNUSED(unused))
{
    for (;;)
        pause();
}

/* During shutdown, Python before 3.14 ends a daemon thread that asks for the GIL. Workers are still
 * using this one's stack, so it hangs instead, as it would in later versions. */
static void take_gil(PyThreadState *thread)
{
    pthread_cleanup_push(hang, NULL);
    PyEval_RestoreThread(thread);
    pthread_cleanup_pop(false);
}

static bool is_interrupted(void *thread)
{
    take_gil(thread);
    bool interrupted = PyErr_CheckSignals() < 0;
    PyEval_SaveThread();
    return interrupted;
}

static bool write_output(void *thread, const char *text, size_t length)
{
    take_gil(thread);
    bool written = kp_print_text(PyUnicode_DecodeUTF8(text, (Py_ssize_t)length, "replace"));
    PyEval_SaveThread();
    return written;
}

void kp_unlock(KpUnlocked *call)
{
    /* Field by field: GCC clears the whole with `rep stos`, which a small launch would notice. */
    call->warning = call->error = (KpError){0};
    call->host = (KpLaunchHost){is_interrupted, write_output, PyEval_SaveThread()};
}

bool kp_relock(KpState *state, KpUnlocked *call, bool done)
{
    PyEval_RestoreThread(call->host.context);
    if (done && !call->warning.kind)
        return true;
    /* No Python code may run while a callback's exception is pending. */
    bool warned = !call->warning.kind || PyErr_Occurred() || kp_warn_error(state, &call->warning);
    if (warned && !done)
        kp_raise_error(state, &call->error);
    kp_error_clear(&call->warning);
    kp_error_clear(&call->error);
    return warned && done;
}

bool kp_check(KpState *state, bool done, KpError *error)
{
    if (!done) {
        kp_raise_error(state, error);
        kp_error_clear(error);
    }
    return done;
}
