/* Loaded images. Limits and sizes are read from the real CUBIN, for which PTX goes through ptxas as
 * it would through the driver's own compiler. */
#ifndef STANDIN_MODULE_H
#define STANDIN_MODULE_H

#include "driver.h"
#include "kernel_abi.h"
#include "store.h"

struct CUmod_st {
    Object object;
    uint64_t hash;
    char *cubin;
    int queued_launches;
    CUfunction functions;
};

struct CUfunc_st {
    Object object;
    CUmodule module;
    char *name;
    unsigned parameter_bytes, registers;
    unsigned bound; /* from __launch_bounds__, or MAX_BLOCK */
    const HostKernel *host;
    CUfunction next;
};

/* cubin.c */
int cubin_architecture(const char *cubin);
/* Fills in the function's sizes. False if the CUBIN has no such entry. */
bool describe_function(const char *cubin, CUfunction function);

/* module.c */
unsigned max_block_threads(CUfunction function);

/* tools.c. Each keeps its result in the store, and returns NULL on failure. */
char *assemble(const char *ptx, uint64_t hash, char **log);
const HostKernel *build_for_host(uint64_t hash, const char *entry);

#endif
