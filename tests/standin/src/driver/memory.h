/* Device and pinned memory. No address is used twice, and the pages of device memory are closed to
 * the host except while queued work is touching them. */
#ifndef STANDIN_MEMORY_H
#define STANDIN_MEMORY_H

#include "driver.h"

typedef struct Block {
    Object object; /* destroyed once the host has asked to free it */
    char *start;
    size_t size;
    CUmemoryPool pool;
    bool exists;      /* as the device sees it: for a pool's block, in the order of its streams */
    bool is_portable; /* pinned for every context */
    bool is_open;
    struct Block *next_open;
} Block;

struct CUmemPoolHandle_st {
    Object object;
    uint64_t used, most_used, release_threshold;
    unsigned peers;
    CUmemoryPool next;
};

/* It does not yet exist. */
Block *new_block(Kind kind, size_t size, Device *device);
void create_pages(Block *block);
void remove_pages(Block *block);
size_t free_bytes(const Device *device);

/* The block that has or had this address, or NULL. */
Block *find_block(const void *address);
bool holds(const Block *block, const void *address, size_t size);

/* Why the device may not touch these bytes now, or NULL. Then they are open until close_memory. */
const char *open_memory(Block *block, const void *address, size_t size);
void close_memory(void);
bool is_mapped_on(const Block *block, const Device *device);

/* pool.c */
void release_pooled_memory(Device *device);
void free_pooled_block(Block *block);

#endif
