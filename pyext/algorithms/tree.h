/* The private functions with which Bvh runs the jobs of native/tree.h. */
#ifndef KP_PYEXT_TREE_H
#define KP_PYEXT_TREE_H

#include "state.h"

bool kp_init_trees(PyObject *module, KpState *state);

#endif
