#include "runtime/worker.h"

#include "runtime/attention.h"
#include "runtime/fault.h"
#include "runtime/symbols.h"
#include "runtime/thread.h"
#include "runtime/windows.h"

#include <stdlib.h>

/* Output goes to the host from the first size. At the second, other workers wait for that. */
enum { FLUSH_BYTES = 64 << 10, BACKLOG_BYTES = 1 << 20 };
/* Under a tick, so that none is let pass. */
enum { CHECK_INTERVAL = KP_TICK * 4 / 5 };

/* True for the first to stop the run. */
static bool stop(KpRun *run)
{
    if (atomic_exchange(&run->stopped, true))
        return false;
    kp_attention_call();
    return true;
}

static void fail_for_host(KpRun *run)
{
    run->host_failed = true;
    stop(run);
}

static void flush(KpRun *run)
{
    KpBytes text = kp_output_take(&run->output);
    if (text.size && !run->host_failed &&
        !run->host->write(run->host->context, text.data, text.size))
        fail_for_host(run);
    free(text.data);
}

void kp_run_attend(KpRun *run, int64_t now)
{
    if (!run->next_check)
        run->next_check = now + CHECK_INTERVAL;
    bool is_due = now >= run->next_check;
    if (is_due || run->output.pending_bytes >= FLUSH_BYTES)
        flush(run);
    if (!is_due || run->host_failed)
        return;
    if (run->host->interrupted(run->host->context))
        fail_for_host(run);
    run->next_check = kp_nanoseconds() + CHECK_INTERVAL;
}

bool kp_run_finish(KpRun *run)
{
    if (run->output.text.chars)
        flush(run);
    if (run->host_failed) /* even after a fault, because the host holds an exception */
        return kp_error_set(run->error, KP_ERROR_HOST, NULL, "the launch was interrupted");
    return !run->stopped;
}

/* The counter is read first: a stop or a tick that comes later then cannot be missed. */
static void watch(KpRunner *runner)
{
    kp_attention_watch(&runner->worker);
    if (runner->is_caller && runner->run->launch->plan->has_loops)
        kp_attention_want_tick();
}

void kp_runner_start(KpRunner *runner, KpRun *run, bool is_caller)
{
    runner->run = run;
    runner->is_caller = is_caller;
    watch(runner);
}

bool kp_runner_call(KpRunner *runner, const void *arguments, KpRange range)
{
    if (runner->run->stopped)
        return false;
    /* This one leaves the signal mask alone, so makes no system call. */
    if (_setjmp(runner->escape))
        return false;
    const KpRun *run = runner->run;
    if (run->launch->has_windows)
        kp_call_through_windows(run->launch, run->entry, arguments, range.begin, range.end,
                                &runner->worker);
    else
        run->entry(arguments, range.begin, range.end, &runner->worker);
    return true;
}

static _Noreturn void escape(KpRunner *runner)
{
    _longjmp(runner->escape, 1);
}

void kp_rt_fault(KpWorker *worker, uint32_t fault, uint32_t span, const KpScalar *values,
                 uint32_t value_count)
{
    KpRunner *runner = (KpRunner *)worker;
    KpRun *run = runner->run;
    if (stop(run))
        kp_describe_fault(run->error, kp_program_position(run->launch->program, span), fault,
                          values, value_count);
    escape(runner);
}

void kp_rt_warn(KpWorker *worker, uint32_t fault, uint32_t span, const KpScalar *values,
                uint32_t value_count)
{
    KpRun *run = ((KpRunner *)worker)->run;
    if (!run->warned && !atomic_exchange(&run->warned, true))
        kp_describe_fault(run->warning, kp_program_position(run->launch->program, span), fault,
                          values, value_count);
}

uint64_t kp_rt_claim_stack(KpWorker *worker, uint64_t bytes)
{
    enum { SPARE_BYTES = 32 << 10 }; /* for what the pieces spill and call */
    KpRunner *runner = (KpRunner *)worker;
    size_t room = kp_stack_room(), needed = bytes + SPARE_BYTES;
    if (needed <= room)
        return bytes;
    if (stop(runner->run))
        kp_error_set(runner->run->error, KP_ERROR_MEMORY, NULL,
                     "the kernel's values need %zu KiB of stack, and this thread has %zu KiB left; "
                     "raise threading.stack_size(), or lower `cpu_simd_width`",
                     needed >> 10, room >> 10);
    escape(runner);
}

void kp_rt_poll(KpWorker *worker)
{
    KpRunner *runner = (KpRunner *)worker;
    watch(runner);
    if (runner->is_caller)
        kp_run_attend(runner->run, kp_nanoseconds());
    if (runner->run->stopped)
        escape(runner);
}

void kp_rt_print(KpWorker *worker, uint32_t span, const KpScalar *values)
{
    KpRunner *runner = (KpRunner *)worker;
    KpRun *run = runner->run;
    const KpPosition *position = kp_program_position(run->launch->program, span);
    if (!position || !position->note) /* in a faulty ahead-of-time file */
        return;
    if (!kp_output_print(&run->output, position->note, values) && stop(run))
        kp_error_set(run->error, KP_ERROR_MEMORY, NULL, "out of memory for the kernel's output");
    if (runner->is_caller) {
        kp_run_attend(run, kp_nanoseconds());
    } else {
        while (run->output.pending_bytes >= BACKLOG_BYTES && !run->stopped) {
            kp_attention_call(); /* the caller may be deep in a loop */
            kp_sleep(KP_MILLISECOND);
        }
    }
    if (run->stopped)
        escape(runner);
}
