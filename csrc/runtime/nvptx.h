/* PTX from LLVM's NVPTX target, for `llvm_cuda`. Thread-safe, and safe across fork. */
#ifndef KP_RUNTIME_NVPTX_H
#define KP_RUNTIME_NVPTX_H

#include "base/error.h"
#include "base/options.h"
#include "runtime/bytes.h"

/* Whether the text, from kp_compile_cuda, calls maths that is in libdevice. */
bool kp_nvptx_needs_libdevice(const char *text);

/* The newest architecture, such as 86, that this LLVM knows and that is not above `architecture`.
 */
unsigned kp_nvptx_architecture(unsigned architecture);

/* PTX, with a NUL after its last byte, for an architecture from kp_nvptx_architecture. `libdevice`
 * is the path of libdevice.10.bc, or NULL if the text does not need it. */
bool kp_nvptx_generate(const char *text, const KpOptions *options, unsigned architecture,
                       const char *libdevice, KpBytes *ptx, KpError *error);

#endif
