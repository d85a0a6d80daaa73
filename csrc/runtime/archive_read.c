/* The checksum catches accidents. Every length and enum is checked as well, so that a faulty writer
 * cannot send the reader or a launch out of bounds; the code itself can only be trusted. */
#include "runtime/archive.h"

#include "base/options.h"
#include "runtime/archive_format.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The least that each takes in the file, which bounds a count before memory is set aside for it. */
enum { FACT_BYTES = 8, PARAMETER_BYTES = 8, POSITION_BYTES = 28, KERNEL_BYTES = 40 };

#define AGAIN "compile the module again with compile_aot_module()"

typedef struct Reader {
    KpArchive *archive;
    KpArena *arena;
    const char *path;
    int file;
    uint64_t format;
    const char *at, *end;
} Reader;

static _Noreturn void refuse(const Reader *r, const char *reason)
{
    kp_fail(r->arena, KP_ERROR_VALUE, NULL, "%s %s", r->path, reason);
}

static void require(const Reader *r, bool condition)
{
    if (!condition)
        refuse(r, "is damaged: its contents are malformed; " AGAIN);
}

static const char *take(Reader *r, size_t size)
{
    require(r, size <= (size_t)(r->end - r->at));
    r->at += size;
    return r->at - size;
}

static uint64_t load(const char *at, size_t size)
{
    uint64_t value = 0;
    for (size_t index = 0; index < size; index++)
        value |= (uint64_t)(unsigned char)at[index] << 8 * index;
    return value;
}

static uint32_t get(Reader *r, size_t size, uint32_t highest)
{
    uint64_t value = load(take(r, size), size);
    require(r, value <= highest);
    return (uint32_t)value;
}

static uint32_t get_word(Reader *r)
{
    return get(r, 4, UINT32_MAX);
}

static uint32_t get_count(Reader *r, size_t item_bytes)
{
    uint32_t count = get_word(r);
    require(r, count <= (size_t)(r->end - r->at) / item_bytes);
    return count;
}

static KpBytes get_bytes(Reader *r, uint32_t size)
{
    return (KpBytes){kp_copy_text(r->arena, take(r, size), size), size};
}

static const char *get_sized_text(Reader *r, uint32_t length)
{
    const char *text = get_bytes(r, length).data;
    require(r, strlen(text) == length);
    return text;
}

static const char *get_text(Reader *r)
{
    return get_sized_text(r, get_word(r));
}

static const char *get_place(Reader *r, const char *before)
{
    uint32_t length = get_word(r);
    if (length == KP_TEXT_ABSENT)
        return NULL;
    return length == KP_TEXT_REPEATED ? before : get_sized_text(r, length);
}

static void get_positions(Reader *r, KpArchivedKernel *kernel)
{
    kernel->position_count = get_count(r, POSITION_BYTES);
    KpPosition *positions = KP_NEW(r->arena, KpPosition, kernel->position_count), at = {0};
    for (uint32_t span = 0; span < kernel->position_count; span++) {
        at.path = get_place(r, at.path);
        at.function = get_place(r, at.function);
        at.line_text = get_place(r, at.line_text);
        at.note = get_place(r, at.note);
        at.line = get_word(r);
        at.column = get_word(r);
        at.end_column = get_word(r);
        positions[span] = at;
    }
    kernel->positions = positions;
}

static KpParameterUse get_use(Reader *r)
{
    uint32_t bits = get(r, 1, 2 * KP_USE_WRITES_HELD - 1);
    KpParameterUse use = {.read = bits & KP_USE_READ,
                          .written = bits & KP_USE_WRITTEN,
                          .atomic = bits & KP_USE_ATOMIC,
                          .own_element = bits & KP_USE_OWN_ELEMENT,
                          .writes_held = bits & KP_USE_WRITES_HELD};
    use.sharing = (KpSharing)get(r, 1, KP_SHARING_BUFFER);
    use.reduction = (KpAtomic)get(r, 1, KP_ATOMIC_XOR);
    return use;
}

static KpFacts get_facts(Reader *r)
{
    uint32_t count = get_count(r, FACT_BYTES);
    KpFact *facts = KP_NEW(r->arena, KpFact, count);
    for (uint32_t index = 0; index < count; index++) {
        facts[index].subject = get_text(r);
        facts[index].value = get_text(r);
    }
    return (KpFacts){facts, count};
}

static void get_kernel(Reader *r, KpArchivedKernel *kernel)
{
    KpPlan *plan = &kernel->plan;
    kernel->name = get_text(r);
    kernel->facts = get_facts(r);
    plan->rank = get(r, 1, KP_MAX_RANK);
    plan->width = get(r, 1, KP_MAX_WIDTH);
    plan->has_loops = get(r, 1, 1);
    kernel->has_grid_stride = get(r, 1, 1);
    plan->cost = get_word(r);
    plan->stack_bytes = r->format >= 2 ? get_word(r) : 0;
    kernel->max_block_threads = get_word(r);
    plan->parameter_count = get_count(r, PARAMETER_BYTES);
    require(r, __builtin_popcount(plan->width) == 1 && plan->parameter_count <= KP_MAX_PARAMETERS);
    KpArchivedType *types = KP_NEW(r->arena, KpArchivedType, plan->parameter_count);
    for (unsigned index = 0; index < plan->parameter_count; index++) {
        types[index].element = get_text(r);
        types[index].rank = get(r, 1, KP_MAX_RANK);
        plan->uses[index] = get_use(r);
    }
    kernel->types = types;
    get_positions(r, kernel);
    for (KpVariant variant = 0; variant < KP_STORED_VARIANT_COUNT; variant++) {
        kernel->code[variant] = get_bytes(r, get_word(r));
        require(r, kernel->code[variant].size > 0);
    }
}

static _Noreturn void fail_to_read(KpArena *arena, const char *path)
{
    kp_fail(arena, KP_ERROR_RUNTIME, NULL, "cannot read %s: %s", path, strerror(errno));
}

/* Fewer bytes only at the end of the file. */
static size_t read_some(const Reader *r, char *bytes, size_t size)
{
    size_t total = 0;
    while (total < size) {
        ssize_t count = pread(r->file, bytes + total, size - total, (off_t)total);
        if (count == 0)
            break;
        if (count < 0 && errno != EINTR)
            fail_to_read(r->arena, r->path);
        total += count > 0 ? (size_t)count : 0;
    }
    return total;
}

/* Returns the file's size. Every format begins with the magic and its own number. */
static size_t check_header(Reader *r)
{
    char header[KP_ARCHIVE_HEADER_BYTES];
    struct stat status;
    if (fstat(r->file, &status) != 0)
        fail_to_read(r->arena, r->path);
    size_t size = S_ISREG(status.st_mode) ? read_some(r, header, sizeof header) : 0;
    if (size < KP_ARCHIVE_MAGIC_BYTES ||
        memcmp(header, KP_ARCHIVE_MAGIC, KP_ARCHIVE_MAGIC_BYTES) != 0)
        refuse(r, "is not an ahead-of-time module of kernpkg");
    if (size < sizeof header)
        refuse(r, "is truncated; copy it again");
    uint64_t format = r->format = load(header + KP_ARCHIVE_MAGIC_BYTES, 4);
    if (format > KP_ARCHIVE_FORMAT)
        refuse(r, kp_format(r->arena,
                            "has format %" PRIu64 ", which is newer than kernpkg " KP_VERSION
                            " can read; upgrade kernpkg, or " AGAIN,
                            format));
    uint64_t stated = load(header + KP_ARCHIVE_SIZE_OFFSET, 8), actual = (uint64_t)status.st_size;
    if (stated != actual)
        refuse(r, kp_format(r->arena,
                            "is %s: it has %" PRIu64 " bytes, not %" PRIu64 "; copy it again",
                            actual < stated ? "truncated" : "damaged", actual, stated));
    require(r, format > 0 && actual >= sizeof header + KP_ARCHIVE_CHECKSUM_BYTES);
    return actual;
}

static void decode(void *context)
{
    Reader *r = context;
    KpArchive *archive = r->archive;
    if (r->file < 0)
        fail_to_read(r->arena, r->path);
    size_t size = check_header(r), summed = size - KP_ARCHIVE_CHECKSUM_BYTES;
    char *bytes = kp_alloc(r->arena, size);
    if (read_some(r, bytes, size) != size ||
        load(bytes + summed, KP_ARCHIVE_CHECKSUM_BYTES) != kp_archive_checksum(bytes, summed))
        refuse(r, "is damaged: its checksum is wrong; copy it again, or " AGAIN);

    r->at = bytes + KP_ARCHIVE_HEADER_BYTES;
    r->end = bytes + summed;
    archive->release = get_text(r);
    uint64_t abi = load(bytes + KP_ARCHIVE_MAGIC_BYTES + 4, 4);
    if (abi != KP_ABI_VERSION)
        refuse(r, kp_format(r->arena,
                            "was made by kernpkg %s for kernel ABI %" PRIu64
                            ", but kernpkg " KP_VERSION " runs ABI %d; " AGAIN,
                            archive->release, abi, KP_ABI_VERSION));
    archive->module = get_text(r);
    archive->kind = (KpArchiveKind)get(r, 4, KP_ARCHIVE_CUBIN);
    archive->machine = get_text(r);
    archive->features = get_text(r);
    archive->architecture = get_word(r);
    archive->kernel_count = get_count(r, KERNEL_BYTES);
    archive->kernels = KP_NEW(r->arena, KpArchivedKernel, archive->kernel_count);
    for (uint32_t index = 0; index < archive->kernel_count; index++)
        get_kernel(r, &archive->kernels[index]);
    require(r, r->at == r->end);
}

bool kp_archive_read(const char *path, KpArchive *archive, KpError *error)
{
    Reader r = {archive, &archive->arena, path,
                .file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    bool done = kp_arena_run(r.arena, error, decode, &r);
    if (r.file >= 0)
        close(r.file);
    return done;
}
