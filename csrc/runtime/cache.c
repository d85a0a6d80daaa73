/* An entry is a Header, the whole key, and the object. The key is compared byte for byte, so the
 * file's name needs only a weak hash: a collision costs a recompile and cannot give wrong code. */
#include "runtime/cache.h"

#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <zlib.h>

#define MAGIC "kernpkg1"

/* The directory is measured about once for each such share of the limit that is written. */
enum { MEASURES_PER_LIMIT = 1024 };

static _Atomic uint64_t limit_bytes;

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
    if (found)
        futimens(file, NULL); /* the time of last use: mounts often keep no access time */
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

/* An entry has one temporary name, so its next writer clears away what a killed one has left. If
 * that one is alive after all, it renames the new file early, and the checksum covers the gap. */
static int create_beside(char *path, char temporary[static PATH_MAX])
{
    if (snprintf(temporary, PATH_MAX, "%s.unmade", path) >= PATH_MAX)
        return -1;
    make_parents(path);
    unlink(temporary);
    return open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

void kp_cache_set_limit(uint64_t size_bytes)
{
    atomic_store(&limit_bytes, size_bytes);
}

/* What entry_path makes, or a temporary beside it that a crash has left. */
static bool is_entry_name(const char *name)
{
    int end = 0, suffix = 0;
    sscanf(name, "%*8[0-9a-f]-%*16[0-9a-f].kernel%n", &end);
    sscanf(name + end, ".%*6[0-9A-Za-z]%n", &suffix);
    return end && name[8] == '-' && !name[end + suffix] && (!suffix || suffix == strlen(".XXXXXX"));
}

/* The user chooses the folder, and may keep a 20260101-1.kernel there. A crash can leave one of
 * ours empty. */
static bool begins_as_entry(int folder, const char *path)
{
    char start[sizeof MAGIC - 1];
    int file = openat(folder, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return false;
    ssize_t length = pread(file, start, sizeof start, 0);
    close(file);
    return length >= 0 && memcmp(start, MAGIC, (size_t)length) == 0;
}

bool kp_cache_is_entry(const char *path)
{
    return is_entry_name(kp_file_name(path)) && begins_as_entry(AT_FDCWD, path);
}

static int may_be_entry(const struct dirent *file)
{
    return is_entry_name(file->d_name);
}

typedef struct Entry {
    const char *name;
    int64_t used_at; /* in nanoseconds */
    uint64_t size_bytes;
} Entry;

static int compare_uses(const void *a, const void *b)
{
    int64_t first = ((const Entry *)a)->used_at, second = ((const Entry *)b)->used_at;
    return (first > second) - (first < second);
}

static void evict(int folder, struct dirent **files, size_t count, uint64_t limit)
{
    Entry *entries = calloc(count, sizeof *entries);
    if (!entries)
        return;
    uint64_t total = 0;
    size_t found = 0;
    for (size_t index = 0; index < count; index++) {
        struct stat status;
        if (fstatat(folder, files[index]->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        int64_t used_at = status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
        entries[found++] = (Entry){files[index]->d_name, used_at, (uint64_t)status.st_size};
        total += (uint64_t)status.st_size;
    }
    qsort(entries, found, sizeof *entries, compare_uses);
    for (size_t index = 0; index < found && total > limit; index++) {
        if (begins_as_entry(folder, entries[index].name))
            unlinkat(folder, entries[index].name, 0);
        total -= entries[index].size_bytes;
    }
    free(entries);
}

/* Measuring a full cache at each write would cost more than the compile. So an entry draws a lot
 * with its checksum, at odds that follow its size, which needs nothing shared between processes. */
static void trim(const char *directory, const Header *written)
{
    uint64_t limit = atomic_load(&limit_bytes), stride = limit / MEASURES_PER_LIMIT + 1;
    uint64_t lot = (uint64_t)((double)written->object_checksum / 0x1p32 * (double)stride);
    if (!limit || lot >= sizeof *written + written->key_size + written->object_size)
        return;
    int folder = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct dirent **files = NULL;
    int count = folder < 0 ? 0 : scandir(directory, &files, may_be_entry, NULL);
    if (count > 0)
        evict(folder, files, (size_t)count, limit);
    for (int index = 0; index < count; index++)
        free(files[index]);
    free((void *)files);
    if (folder >= 0)
        close(folder);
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
    if (close(file) != 0 || !written || (rename(temporary, path) != 0 && errno != ENOENT))
        unlink(temporary);
    trim(directory, &header);
}
