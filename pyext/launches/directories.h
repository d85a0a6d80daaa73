/* The hidden arguments through which a kernel finds meshes, trees and grids; see ir/directory.h.
 * kernpkg._geometry._structure makes the directories. */
#ifndef KP_PYEXT_DIRECTORIES_H
#define KP_PYEXT_DIRECTORIES_H

#include "launches/packing.h"

#include "runtime/launch.h"

bool kp_init_directories(PyObject *module, KpState *state);

/* Appends the directories that the plan asks for to a block that has its other arguments. Returns a
 * new list of the arrays that they lead to, which hold the rest. */
PyObject *kp_pack_directories(const KpKernel *kernel, const KpBuild *build, PyObject *device,
                              KpBlock *block);
/* Steals and returns such a list, or NULL, once its records have their arrays' present gradients.
 */
PyObject *kp_follow_gradients(PyObject *arrays);
/* Lets the launch know of those arguments. */
bool kp_declare_directories(KpBuild *build, KpLaunch *launch);

#endif
