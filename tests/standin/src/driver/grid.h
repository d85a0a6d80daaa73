/* Runs a launch, a block at a time, with a fibre for each thread that has to wait. Blocks start
 * in order, as cards start them. Threads start in reverse, since nothing should rely on theirs. */
#ifndef STANDIN_GRID_H
#define STANDIN_GRID_H

#include "module.h"

typedef struct Grid Grid;

/* Takes `parameters`, which is from malloc. */
Grid *new_grid(CUfunction function, Index grid_size, Index block_size, char *parameters);

/* Runs it for a turn. True once it has ended or faulted, and then it has been freed. */
bool run_grid(Grid *grid);

#endif
