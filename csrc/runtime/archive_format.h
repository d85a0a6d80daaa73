/* What the writer and the reader of ahead-of-time files share. */
#ifndef KP_RUNTIME_ARCHIVE_FORMAT_H
#define KP_RUNTIME_ARCHIVE_FORMAT_H

#include "ir/device_abi.h"

#include <zlib.h>

/* As in PNG: a transfer that drops the high bit or changes line ends spoils it. */
#define KP_ARCHIVE_MAGIC "\x89KPAOT\r\n"

/* In place of a text's length. */
#define KP_TEXT_ABSENT UINT32_C(0xffffffff)
#define KP_TEXT_REPEATED UINT32_C(0xfffffffe) /* the same as in the position before */

enum {
    KP_ARCHIVE_FORMAT = 2,
    KP_ARCHIVE_MAGIC_BYTES = 8,
    KP_ARCHIVE_SIZE_OFFSET = 16,
    KP_ARCHIVE_HEADER_BYTES = 24,
    KP_ARCHIVE_CHECKSUM_BYTES = 4, /* at the end, of all before it */
};

enum {
    KP_USE_READ = 1,
    KP_USE_WRITTEN = 2,
    KP_USE_ATOMIC = 4,
    KP_USE_OWN_ELEMENT = 8,
    KP_USE_WRITES_HELD = 16
};

static inline uint32_t kp_archive_checksum(const char *bytes, size_t size)
{
    return (uint32_t)crc32_z(0, (const Bytef *)bytes, size);
}

_Static_assert(KP_ABI_VERSION == 1 && sizeof(KpGrid) == 40 && sizeof(KpArrayArgument) == 80 &&
                   sizeof(KpWorker) == 16 && sizeof(KpDeviceHeader) == 24 &&
                   sizeof(KpDeviceRecord) == 192 + (8 << 19) && KP_STORED_VARIANT_COUNT == 3 &&
                   KP_SHARING_BUFFER == 3 && KP_ATOMIC_XOR == 5 && KP_FAULT_NO_RETURN == 8,
               "stored code relies on these: add to the end of an enum, or raise KP_ABI_VERSION");

#endif
