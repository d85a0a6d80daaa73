/* A file is refused as a bad value, or else can be read to its last text and byte. */
#include "fuzzer.h"

#include "runtime/archive.h"
#include "runtime/archive_format.h"

#include <string.h>

static size_t length_of(const char *text)
{
    return text ? strlen(text) : 0;
}

static void visit_kernel(const KpArchivedKernel *kernel, size_t size)
{
    CHECK(strlen(kernel->name) < size && kernel->plan.width && kernel->plan.rank <= KP_MAX_RANK);
    for (uint32_t k = 0; k < kernel->facts.count; k++)
        CHECK(strlen(kernel->facts.items[k].subject) + strlen(kernel->facts.items[k].value) < size);
    for (unsigned k = 0; k < kernel->plan.parameter_count; k++)
        CHECK(strlen(kernel->types[k].element) < size && kernel->types[k].rank <= KP_MAX_RANK);
    for (uint32_t k = 0; k < kernel->position_count; k++) {
        const KpPosition *at = &kernel->positions[k];
        CHECK(length_of(at->path) + length_of(at->function) + length_of(at->line_text) +
                  length_of(at->note) <
              size);
    }
    for (size_t variant = 0; variant < KP_COUNT(kernel->code); variant++)
        CHECK(kernel->code[variant].data[kernel->code[variant].size] == '\0');
}

static void read_file(const char *bytes, size_t size)
{
    write_file("module.kpaot", bytes, size);
    KpArchive archive = {0};
    KpError error = {0};
    bool is_read = kp_archive_read("module.kpaot", &archive, &error);
    CHECK(error.kind == (is_read ? KP_ERROR_NONE : KP_ERROR_VALUE));
    for (uint32_t k = 0; is_read && k < archive.kernel_count; k++)
        visit_kernel(&archive.kernels[k], size);
    kp_error_clear(&error);
    kp_arena_free(&archive.arena);
}

/* Each input is read as it is, and again with the right size and checksum. */
void fuzz_archive(char *input, size_t size)
{
    read_file(input, size);
    if (size < KP_ARCHIVE_HEADER_BYTES + KP_ARCHIVE_CHECKSUM_BYTES)
        return;
    memcpy(input + KP_ARCHIVE_SIZE_OFFSET, &(uint64_t){size}, sizeof(uint64_t));
    uint32_t sum = kp_archive_checksum(input, size - sizeof sum);
    memcpy(input + size - sizeof sum, &sum, sizeof sum);
    read_file(input, size);
}
