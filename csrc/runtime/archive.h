/* The kernels of one module, compiled ahead of time for one target, and the file that holds them.
 * docs/ahead-of-time.md has the format, which later releases must still read. Thread-safe. */
#ifndef KP_RUNTIME_ARCHIVE_H
#define KP_RUNTIME_ARCHIVE_H

#include "base/arena.h"
#include "ir/abi.h"
#include "ir/program.h"
#include "lang/syntax.h"
#include "runtime/bytes.h"

/* The numbers are the file's. */
typedef enum KpArchiveKind {
    KP_ARCHIVE_OBJECT = 0,
    KP_ARCHIVE_PTX = 1,
    KP_ARCHIVE_CUBIN = 2,
} KpArchiveKind;

/* A leaf's type, in words that mean the same in any process. */
typedef struct KpArchivedType {
    const char *element;
    unsigned rank;
} KpArchivedType;

typedef struct KpArchivedKernel {
    const char *name;
    KpFacts facts;
    KpPlan plan;
    const KpArchivedType *types; /* of the plan's parameters */
    /* What a CUDA launch must know of the code; see KpDeviceOptions. */
    bool has_grid_stride;
    unsigned max_block_threads;
    const KpPosition *positions; /* by span */
    uint32_t position_count;
    KpBytes code[KP_STORED_VARIANT_COUNT]; /* once read, each is aligned and has a NUL after it */
} KpArchivedKernel;

/* Starts zeroed. */
typedef struct KpArchive {
    KpArena arena; /* holds all that was read; the user of an archive frees it */
    const char *release, *module;
    KpArchiveKind kind;
    const char *machine;   /* "x86_64", "aarch64" or "cuda" */
    const char *features;  /* that a CPU needs, with spaces between; or "a" or "f", as in sm_90a */
    unsigned architecture; /* of CUDA code, such as 90 */
    KpArchivedKernel *kernels;
    uint32_t kernel_count;
} KpArchive;

/* Lists, in `arena`, the types of all the leaves of a kernel's parameters. */
bool kp_archive_types(KpArena *arena, const KpParameter *parameters, uint32_t count,
                      const KpArchivedType **types, KpError *error);

/* Replaces the file at once, or leaves it as it was. `release` is ignored. */
bool kp_archive_write(const KpArchive *archive, const char *path, KpError *error);
/* Refuses a file that is not whole, or is of a format or kernel ABI that we do not know. Whether it
 * suits a device and a module is for the caller to check. */
bool kp_archive_read(const char *path, KpArchive *archive, KpError *error);

#endif
