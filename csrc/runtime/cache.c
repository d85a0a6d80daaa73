/* An entry is a Header, the whole key, and the object. The key is compared byte for byte, so the
 * file's name needs only a weak hash: a collision costs a recompile and cannot give wrong code. */
#include "runtime/cache.h"

#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <zlib.h>

#define MAGIC "kernpkg1"

typedef struct Header {
    char magic[8];
    uint64_t key_size, object_size, object_checksum;
} Header;

static uint64_t checksum(const char *data, size_t size)
{
    return crc32_z(0, (const Bytef *)data, size);
}

static Header header_of(const char *key, KpBytes object)
{
    Header header = {.key_size = strlen(key),
                     .object_size = object.size,
                     .object_checksum = checksum(object.data, object.size)};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    return header;
}

static bool entry_path(char path[static PATH_MAX], const char *directory, const char *key)
{
    size_t size = strlen(key);
    return snprintf(path, PATH_MAX, "%s/%08x-%zx.kernel", directory, (unsigned)checksum(key, size),
                    size) < PATH_MAX;
}

static bool read_entry(int file, const char *key, KpBytes *object)
{
    struct stat status;
    Header header;
    size_t key_size = strlen(key);
    if (fstat(file, &status) != 0 || read(file, &header, sizeof header) != sizeof header ||
        header.object_size > (uint64_t)status.st_size)
        return false;

    char *stored_key = malloc(key_size);
    *object = (KpBytes){malloc(header.object_size), header.object_size};
    struct iovec parts[] = {{stored_key, key_size}, {object->data, object->size}};
    bool intact = stored_key && object->data &&
                  readv(file, parts, 2) == (ssize_t)(key_size + object->size) &&
                  memcmp(stored_key, key, key_size) == 0;
    if (intact) {
        Header expected = header_of(key, *object);
        intact = memcmp(&header, &expected, sizeof header) == 0;
    }
    free(stored_key);
    if (!intact)
        free(object->data);
    return intact;
}

bool kp_cache_read(const char *directory, const char *key, KpBytes *object)
{
    char path[PATH_MAX];
    int file = entry_path(path, directory, key) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return false;
    bool found = read_entry(file, key, object);
    close(file);
    return found;
}

/* Private, because whoever can write an entry can run code in this process. */
static void make_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

static int create_beside(char *path, char temporary[static PATH_MAX])
{
    if (snprintf(temporary, PATH_MAX, "%s.XXXXXX", path) >= PATH_MAX)
        return -1;
    make_parents(path);
    return mkostemp(temporary, O_CLOEXEC);
}

/* No fsync: an entry torn by a power cut fails its checksum. */
void kp_cache_write(const char *directory, const char *key, KpBytes object)
{
    char path[PATH_MAX], temporary[PATH_MAX];
    int file = entry_path(path, directory, key) ? create_beside(path, temporary) : -1;
    if (file < 0)
        return;
    Header header = header_of(key, object);
    struct iovec parts[] = {
        {&header, sizeof header}, {(char *)key, header.key_size}, {object.data, object.size}};
    bool written =
        writev(file, parts, 3) == (ssize_t)(sizeof header + header.key_size + object.size);
    if (close(file) != 0 || !written || rename(temporary, path) != 0)
        unlink(temporary);
}
