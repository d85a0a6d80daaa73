/* Compiling one variant of a build, and writing its listings. */
#ifndef KP_PYEXT_VARIANT_H
#define KP_PYEXT_VARIANT_H

#include "kernels/build.h"

#include "emit/compile.h"

extern const char *const kp_variant_names[KP_VARIANT_COUNT];

/* Makes the variant ready to launch, for as long as `build` lasts, and writes the listings that are
 * due. */
const KpVariantCode *kp_ready_variant(KpState *state, KpKernel *kernel, KpBuild *build,
                                      KpVariant variant);
/* The variant's object file or image, for any machine. The caller frees it. Writes listings too. */
bool kp_export_variant(KpState *state, KpKernel *kernel, KpBuild *build, KpVariant variant,
                       KpBytes *bytes);
void kp_clear_variant(KpVariantCode *code);

/* Needs no GIL. The LLVM IR or CUDA C, which the caller frees. `listener` may be NULL. */
char *kp_variant_text(const KpBuild *build, KpVariant variant, const KpListener *listener,
                      KpError *error);

#endif
