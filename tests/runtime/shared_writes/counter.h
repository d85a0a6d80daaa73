/* Stands in for ThreadSanitizer's runtime, and counts who touches each cache line. */
#ifndef COUNTER_H
#define COUNTER_H

#include <stdbool.h>

typedef struct Counts {
    unsigned writers;       /* the most threads that wrote one line */
    unsigned handovers;     /* the most times that one line was written by another than before */
    unsigned common_lines;  /* how many lines every thread touched */
    unsigned common_writes; /* the most writes to one of those */
    unsigned worker_allocations;
} Counts;

/* On the thread that launches. */
void start_counting(void);
Counts stop_counting(unsigned thread_count);

/* Returns once `count` threads have called it. Not counted. */
void wait_for_all(unsigned count);

#endif
