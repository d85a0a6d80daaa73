/* An entry is a hit exactly when it is whole, as docs/runtime.md lays it out. */
#include "fuzzer.h"

#include "runtime/cache.h"

#include <string.h>
#include <zlib.h>

#define KEY "the key"

typedef struct Header {
    char magic[8];
    uint64_t key_size, object_size, checksum;
} Header;

enum { KEY_SIZE = sizeof KEY - 1, OBJECT_AT = sizeof(Header) + KEY_SIZE };

static uint64_t checksum(const char *bytes, size_t size)
{
    return crc32_z(0, (const Bytef *)bytes, size);
}

static void read_entry(const char *entry, size_t size, bool is_whole, size_t object_size)
{
    char path[64];
    snprintf(path, sizeof path, "./%08x-%x.kernel", (unsigned)checksum(KEY, KEY_SIZE), KEY_SIZE);
    write_file(path, entry, size);
    CHECK(kp_cache_is_entry(path) == !memcmp(entry, "kernpkg1", size < 8 ? size : 8));
    KpBytes object;
    CHECK(kp_cache_read(".", KEY, &object) == is_whole);
    if (is_whole) {
        CHECK(object.size == object_size && !memcmp(object.data, entry + OBJECT_AT, object_size));
        free(object.data);
    }
}

/* Each input is read as it is, and again with the right checksum. */
void fuzz_cache(char *input, size_t size)
{
    Header header = {0};
    memcpy(&header, input, size < sizeof header ? size : sizeof header);
    bool fits = size >= OBJECT_AT && header.object_size <= size - OBJECT_AT;
    bool is_ours = fits && !memcmp(header.magic, "kernpkg1", 8) && header.key_size == KEY_SIZE &&
                   !memcmp(input + sizeof header, KEY, KEY_SIZE);
    uint64_t sum = fits ? checksum(input + OBJECT_AT, header.object_size) : 0;
    read_entry(input, size, is_ours && header.checksum == sum, header.object_size);
    if (fits) {
        header.checksum = sum;
        read_entry(memcpy(input, &header, sizeof header), size, is_ours, header.object_size);
    }
}
