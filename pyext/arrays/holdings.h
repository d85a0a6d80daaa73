/* An array of structs stores only the addresses of the arrays among their members. Its holdings
 * keep those arrays alive. All views of one block of memory share them. */
#ifndef KP_PYEXT_HOLDINGS_H
#define KP_PYEXT_HOLDINGS_H

#include "arrays/view.h"

#include "ir/abi.h"

bool kp_init_holdings(PyObject *module, KpState *state);

/* None yet, for memory that spans `size_bytes`. */
PyObject *kp_holdings_new(KpState *state, int64_t size_bytes);
/* What lies behind a memoryview, such as the one that np.asarray() puts between itself and our
 * array. Borrowed; NULL, with nothing raised, if it has been released. */
PyObject *kp_exporter_of(KpState *state, PyObject *memoryview);
/* Those of the array whose memory an ndarray views, borrowed. NULL, with nothing raised, if none.
 */
PyObject *kp_holdings_behind(KpState *state, PyObject *ndarray);

/* A new list of the arrays that a view holds. */
PyObject *kp_held_arrays(const KpView *view);
/* Call it before writing the addresses of `arrays`, a list, to a view. */
bool kp_hold(const KpView *view, PyObject *arrays);
/* Whether any that it has held is read-only. */
bool kp_holds_read_only(const KpView *view);
/* Call it after writing `count` elements of a view. If they are all of its block, only `arrays` are
 * still needed, and the rest are let go. */
bool kp_hold_only(const KpView *view, int64_t count, PyObject *arrays);
/* Before a kernel writes a view: holds `source` if its structs could refer to it, and likewise each
 * array that `source` holds. */
bool kp_hold_candidates(const KpView *view, PyObject *source);
/* A new list of the held arrays that one element, on the host, refers to. */
PyObject *kp_arrays_of_element(const KpView *view, const char *element);

/* Before a launch: refuses a read-only array in a member that the kernel writes. On CUDA the
 * structs are out of reach, so nothing is checked. */
bool kp_check_held_writes(KpState *state, const KpView *view, const KpPlan *plan, const char *what);
/* Before a launch on `device`, which is NULL for the CPU: refuses held arrays that are elsewhere,
 * or whose loan has ended. With a stream, it is also kp_use_view for each. */
bool kp_use_holdings(KpState *state, const KpView *view, KpCudaDevice *device, KpCudaStream *stream,
                     const char *what);

#endif
