/* The hidden arguments through which a kernel finds meshes, trees and grids; see ir/directory.h.
 *
 * kernpkg._geometry._structure makes the directories, and lists them in two dicts of _core, so that
 * a launch finds them without running Python:
 *   _structures         by id, a tuple that begins with the device and weak references to the
 *                       directory of that id alone and to its record
 *   _whole_directories  by device, the directory of all its ids and then what that leads to. It is
 *                       empty or absent when it must be made again */
#ifndef KP_PYEXT_DIRECTORIES_H
#define KP_PYEXT_DIRECTORIES_H

#include "launches/packing.h"

bool kp_init_directories(PyObject *module, KpState *state);

/* Appends the directories that the plan asks for to a block that has its other arguments. Returns a
 * new list of the arrays that they lead to, which hold the rest. */
PyObject *kp_pack_directories(const KpKernel *kernel, const KpBuild *build, PyObject *device,
                              KpBlock *block);
/* Steals and returns such a list, or NULL, once its records have their arrays' present gradients.
 */
PyObject *kp_follow_gradients(PyObject *arrays);

#endif
