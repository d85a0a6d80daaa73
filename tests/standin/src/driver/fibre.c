/* swapcontext makes a system call, so it only starts each stack; _longjmp does the switching. */
#include "fibre.h"

#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { STACK_BYTES = 1 << 20, SUSPENDED = 1, ENDED = 2 };

struct Fibre {
    jmp_buf start, suspended;
    bool has_started;
    void (*function)(void);
    char *stack;
    Fibre *next_idle;
};

static jmp_buf scheduler;
static Fibre *running, *idle;

static void mark_start(void)
{
    if (!_setjmp(running->start))
        _longjmp(scheduler, SUSPENDED);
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
    if (!_setjmp(scheduler))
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
    switch (_setjmp(scheduler)) {
    case SUSPENDED:
        return true;
    case ENDED:
        running->next_idle = idle;
        idle = running;
        return false;
    default:
        if (running->has_started)
            _longjmp(running->suspended, 1);
        running->has_started = true;
        _longjmp(running->start, 1);
    }
}

void fibre_suspend(void)
{
    if (!_setjmp(running->suspended))
        _longjmp(scheduler, SUSPENDED);
}

void fibre_end(void)
{
    _longjmp(scheduler, ENDED);
}

bool fibre_stack_holds(const void *address)
{
    return (uintptr_t)address - (uintptr_t)running->stack < STACK_BYTES;
}
