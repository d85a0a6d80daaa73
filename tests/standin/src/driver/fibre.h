/* Stacks that take turns on whichever thread holds the driver's lock. */
#ifndef STANDIN_FIBRE_H
#define STANDIN_FIBRE_H

#include <stdbool.h>

typedef struct Fibre Fibre;

/* Its first resume calls `function`, which must end with fibre_end. */
Fibre *fibre_create(void (*function)(void));
/* False if it has ended, and is no more. */
bool fibre_resume(Fibre *fibre);

/* These are for the fibre that is running. */
void fibre_suspend(void);
_Noreturn void fibre_end(void);
bool fibre_stack_holds(const void *address);

#endif
