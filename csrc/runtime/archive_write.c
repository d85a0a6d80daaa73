#include "runtime/archive.h"

#include "base/text.h"
#include "runtime/archive_format.h"
#include "runtime/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct Writer {
    KpText bytes;
    const KpArchive *archive;
    const char *path, *temporary;
} Writer;

static void store(char *at, uint64_t value, size_t size)
{
    for (size_t index = 0; index < size; index++)
        at[index] = (char)(value >> 8 * index);
}

static void put(Writer *w, uint64_t value, size_t size)
{
    char bytes[8];
    store(bytes, value, size);
    kp_text_append(&w->bytes, bytes, size);
}

static void put_bytes(Writer *w, const char *bytes, size_t size)
{
    if (size >= KP_TEXT_REPEATED)
        kp_fail(w->bytes.arena, KP_ERROR_VALUE, NULL, "a kernel is too large to store");
    put(w, size, 4);
    kp_text_append(&w->bytes, bytes, size);
}

static void put_text(Writer *w, const char *text)
{
    put_bytes(w, text, strlen(text));
}

static void put_place(Writer *w, const char *text, const char *before)
{
    if (!text)
        put(w, KP_TEXT_ABSENT, 4);
    else if (before && strcmp(text, before) == 0)
        put(w, KP_TEXT_REPEATED, 4);
    else
        put_text(w, text);
}

static void put_positions(Writer *w, const KpArchivedKernel *kernel)
{
    put(w, kernel->position_count, 4);
    KpPosition before = {0};
    for (uint32_t span = 0; span < kernel->position_count; span++) {
        KpPosition at = kernel->positions[span];
        put_place(w, at.path, before.path);
        put_place(w, at.function, before.function);
        put_place(w, at.line_text, before.line_text);
        put_place(w, at.note, before.note);
        put(w, at.line, 4);
        put(w, at.column, 4);
        put(w, at.end_column, 4);
        before = at;
    }
}

static void put_parameter(Writer *w, KpArchivedType type, const KpParameterUse *use)
{
    put_text(w, type.element);
    put(w, type.rank, 1);
    put(w,
        use->read * KP_USE_READ | use->written * KP_USE_WRITTEN | use->atomic * KP_USE_ATOMIC |
            use->own_element * KP_USE_OWN_ELEMENT | use->writes_held * KP_USE_WRITES_HELD,
        1);
    put(w, use->sharing, 1);
    put(w, use->sharing == KP_SHARING_BUFFER ? use->reduction : 0, 1);
}

static void put_kernel(Writer *w, const KpArchivedKernel *kernel)
{
    const KpPlan *plan = &kernel->plan;
    put_text(w, kernel->name);
    put(w, kernel->facts.count, 4);
    for (uint32_t index = 0; index < kernel->facts.count; index++) {
        put_text(w, kernel->facts.items[index].subject);
        put_text(w, kernel->facts.items[index].value);
    }
    put(w, plan->rank, 1);
    put(w, plan->width, 1);
    put(w, plan->has_loops, 1);
    put(w, kernel->has_grid_stride, 1);
    put(w, plan->cost, 4);
    put(w, plan->stack_bytes, 4);
    put(w, kernel->max_block_threads, 4);
    put(w, plan->parameter_count, 4);
    for (unsigned index = 0; index < plan->parameter_count; index++)
        put_parameter(w, kernel->types[index], &plan->uses[index]);
    put_positions(w, kernel);
    for (KpVariant variant = 0; variant < KP_STORED_VARIANT_COUNT; variant++)
        put_bytes(w, kernel->code[variant].data, kernel->code[variant].size);
}

static void encode(void *context)
{
    Writer *w = context;
    const KpArchive *archive = w->archive;
    kp_text_put(&w->bytes, KP_ARCHIVE_MAGIC);
    put(w, KP_ARCHIVE_FORMAT, 4);
    put(w, KP_ABI_VERSION, 4);
    put(w, 0, 8);
    put_text(w, KP_VERSION);
    put_text(w, archive->module);
    put(w, archive->kind, 4);
    put_text(w, archive->machine);
    put_text(w, archive->features);
    put(w, archive->architecture, 4);
    put(w, archive->kernel_count, 4);
    for (uint32_t index = 0; index < archive->kernel_count; index++)
        put_kernel(w, &archive->kernels[index]);
    store(w->bytes.chars + KP_ARCHIVE_SIZE_OFFSET, w->bytes.length + KP_ARCHIVE_CHECKSUM_BYTES, 8);
    put(w, kp_archive_checksum(w->bytes.chars, w->bytes.length), KP_ARCHIVE_CHECKSUM_BYTES);

    /* Not mkstemp: the file is for others to use, so its mode should follow the umask. */
    w->temporary = kp_format(w->bytes.arena, "%s.%x-%" PRIx64, w->path, (unsigned)getpid(),
                             (uint64_t)kp_nanoseconds());
}

static bool write_all(int file, const char *bytes, size_t size)
{
    while (size > 0) {
        ssize_t written = write(file, bytes, size);
        if (written < 0 && errno != EINTR)
            return false;
        if (written > 0)
            bytes += written, size -= (size_t)written;
    }
    return true;
}

/* Returns an errno. */
static int replace(const Writer *w)
{
    int file = open(w->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0)
        return errno;
    int cause = write_all(file, w->bytes.chars, w->bytes.length) && fsync(file) == 0 ? 0 : errno;
    if (close(file) != 0 && !cause)
        cause = errno;
    if (!cause && rename(w->temporary, w->path) != 0)
        cause = errno;
    if (cause)
        unlink(w->temporary);
    return cause;
}

bool kp_archive_write(const KpArchive *archive, const char *path, KpError *error)
{
    KpArena arena = {0};
    Writer w = {{.arena = &arena}, .archive = archive, .path = path};
    bool done = kp_arena_run(&arena, error, encode, &w);
    int cause = done ? replace(&w) : 0;
    if (cause)
        done = kp_error_set(error, KP_ERROR_RUNTIME, NULL, "cannot write %s: %s", path,
                            strerror(cause));
    kp_arena_free(&arena);
    return done;
}
