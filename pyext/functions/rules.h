/* func_grad and its kin, which give a function the rules that stand in for it in derivatives. */
#ifndef KP_PYEXT_RULES_H
#define KP_PYEXT_RULES_H

#include "state.h"

bool kp_init_rules(PyObject *module, KpState *state);

/* Whether any function that a kernel can reach through `object` alone got a rule after `epoch`. */
bool kp_gained_rule_since(KpState *state, PyObject *object, uint64_t epoch);

#endif
