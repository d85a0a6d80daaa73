/* Indexed and fabric arrays on the host. They are structs (ir/indirect.h) that never change, and
 * kernpkg/_indirect.py has their classes. */
#ifndef KP_PYEXT_INDIRECT_H
#define KP_PYEXT_INDIRECT_H

#include "values/element.h"

#include "ir/indirect.h"

#define KP_INDIRECT_MODULE "kernpkg._indirect"

bool kp_init_indirect(PyObject *module, KpState *state);

static inline bool kp_is_indirect_array(KpState *state, PyObject *object)
{
    return kp_is_indirect(kp_type_of_instance(state, object));
}

#endif
