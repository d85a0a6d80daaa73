#ifndef DRIVER_H
#define DRIVER_H

#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)   \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

enum { CALLERS = 3, ROUNDS = 6 };

/* Each is called ROUNDS times by each of CALLERS threads at once. */
typedef void Scenario(unsigned round);
Scenario update_one_array, reduce_through_buffers, reduce_through_totals, reduce_in_slabs,
    print_from_workers, fault_in_workers, interrupt_a_loop;

/* Once the callers have ended. */
void check_updates(void);

#endif
