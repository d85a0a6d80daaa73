/* swapcontext makes a system call, so it only starts each stack. The compiler's own longjmp does
 * the switching, because AddressSanitizer takes the library's to stay within one stack. */
#include "fibre.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { STACK_BYTES = 1 << 20 };

typedef void *Place[5];

struct Fibre {
    Place start, suspended;
    bool has_started;
    void (*function)(void);
    char *stack;
    Fibre *next_idle;
};

static Place scheduler;
static Fibre *running, *idle;

/* The built-in may not be in the function that marked the place. */
static __attribute__((noipa)) _Noreturn void jump(Place place)
{
    __builtin_longjmp(place, 1);
}

static void mark_start(void)
{
    if (!__builtin_setjmp(running->start))
        jump(scheduler);
    running->function();
}

static void add_idle_fibre(void)
{
    running = idle = calloc(1, sizeof *idle);
    idle->stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (idle->stack == MAP_FAILED || mprotect(idle->stack, getpagesize(), PROT_NONE))
        abort();
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = idle->stack, .ss_size = STACK_BYTES};
    makecontext(&context, mark_start, 0);
    if (!__builtin_setjmp(scheduler))
        setcontext(&context);
}

Fibre *fibre_create(void (*function)(void))
{
    if (!idle)
        add_idle_fibre();
    Fibre *fibre = idle;
    idle = fibre->next_idle;
    fibre->function = function;
    fibre->has_started = false;
    return fibre;
}

bool fibre_resume(Fibre *fibre)
{
    running = fibre;
    if (!__builtin_setjmp(scheduler)) {
        if (running->has_started)
            jump(running->suspended);
        running->has_started = true;
        jump(running->start);
    }
    return idle != running;
}

void fibre_suspend(void)
{
    if (!__builtin_setjmp(running->suspended))
        jump(scheduler);
}

void fibre_end(void)
{
    running->next_idle = idle;
    idle = running;
    jump(scheduler);
}

bool fibre_stack_holds(const void *address)
{
    return (uintptr_t)address - (uintptr_t)running->stack < STACK_BYTES;
}
