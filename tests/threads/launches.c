/* Launches of kernels that are written in C, as ThreadSanitizer cannot see into generated code. It
 * therefore also checks each plain update that the runtime allows them. */
#include "driver.h"

#include "ir/ir.h"
#include "runtime/launch.h"

#include <sched.h>

enum { THREADS = 4096, BINS = 16, ROW = 64 };

typedef struct Block {
    KpGrid grid;
    KpArrayArgument array;
} Block;

typedef struct Trial {
    KpEntry *kernel;
    KpSharing sharing;
    int32_t *data;
    int64_t length;
    const KpFormula *rows; /* whose last term is the elements that a thread updates */
    bool is_interrupted;
    size_t printed_bytes;
} Trial;

static bool interrupted(void *trial)
{
    return ((Trial *)trial)->is_interrupted;
}

static bool take_output(void *trial, const char *text, size_t length)
{
    CHECK(text[length - 1] == '\n');
    ((Trial *)trial)->printed_bytes += length;
    return true;
}

/* The kind of its error, if it fails. */
static KpErrorKind launch(Trial *trial)
{
    bool updates = trial->sharing != KP_SHARING_NONE;
    KpPlan plan = {.rank = 1, .width = 4, .cost = 100, .has_loops = true, .parameter_count = 1};
    plan.uses[0] = (KpParameterUse){
        .read = updates, .written = updates, .atomic = updates, .sharing = trial->sharing};
    plan.uses[0].update_count = updates;
    plan.uses[0].may_merge = trial->sharing == KP_SHARING_REGISTER;
    if (trial->rows) {
        plan.formula = *trial->rows;
        plan.uses[0].row_term = trial->rows->count - 1;
    }
    Block block = {.array = {(char *)trial->data, {trial->length}, {sizeof(int32_t)}}};
    KpError warning = {0}, error = {0};
    KpProgram *program =
        kp_program_of_positions((KpPosition[]){{0}, {.note = "%31d\n"}}, 2, &error);
    KpLaunch launch = {.program = program,
                       .plan = &plan,
                       .types = (KpType[]){kp_array_of(KP_I32, 1)},
                       .names = (const char *[]){"array"},
                       .arguments = &block};
    CHECK(kp_launch_prepare(&launch, (int64_t[]){THREADS}, 1, &error));
    kp_launch_run(&launch, &(KpCode){.entry = trial->kernel}, 0,
                  &(KpLaunchHost){interrupted, take_output, trial}, &warning, &error);
    KpErrorKind kind = error.kind;
    kp_error_clear(&warning);
    kp_error_clear(&error);
    kp_program_free(program);
    return kind;
}

static void add_one_at(const Block *block, int64_t index)
{
    int32_t *element = (int32_t *)block->array.data + index % block->array.shape[0];
    if (block->array.relaxed)
        ++*element;
    else
        __atomic_fetch_add(element, 1, __ATOMIC_RELAXED);
}

static void add_one(const void *arguments, int64_t begin, int64_t end, KpWorker *worker)
{
    (void)worker;
    for (int64_t i = begin; i < end; i++)
        add_one_at(arguments, i);
    sched_yield(); /* or on a small machine one worker would do it all */
}

static int32_t own_elements[THREADS], bins[BINS], total, field[(THREADS + 1) * ROW];

void update_one_array(unsigned round)
{
    (void)round;
    CHECK(!launch(&(Trial){add_one, KP_SHARING_OWN, own_elements, THREADS}));
}

void reduce_through_buffers(unsigned round)
{
    (void)round;
    CHECK(!launch(&(Trial){add_one, KP_SHARING_BUFFER, bins, BINS}));
}

static void add_count(const void *arguments, int64_t begin, int64_t end, KpWorker *worker)
{
    (void)worker;
    int32_t *sum = (int32_t *)((const Block *)arguments)->array.data;
    __atomic_fetch_add(sum, (int32_t)(end - begin), __ATOMIC_RELAXED);
    sched_yield();
}

void reduce_through_totals(unsigned round)
{
    (void)round;
    CHECK(!launch(&(Trial){add_count, KP_SHARING_REGISTER, &total, 1}));
}

static void add_to_two_rows(const void *arguments, int64_t begin, int64_t end, KpWorker *worker)
{
    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        add_one_at(arguments, i * ROW);
        add_one_at(arguments, i * ROW + ROW);
    }
    sched_yield();
}

void reduce_in_slabs(unsigned round)
{
    (void)round;
    static const KpFormula rows = {6,
                                   {[1] = {KP_TID, KP_I32},
                                    [2] = {KP_CONST, KP_I32, .value = ROW},
                                    [3] = {KP_MUL, KP_I32, {1, 2}},
                                    [4] = {KP_ADD, KP_I32, {3, 2}},
                                    [5] = {KP_LOOP, KP_I32, {3, 4}}}};
    CHECK(!launch(&(Trial){add_to_two_rows, KP_SHARING_BUFFER, field, KP_COUNT(field), &rows}));
}

void check_updates(void)
{
    CHECK(total == CALLERS * ROUNDS * THREADS);
    for (size_t i = 1; i < THREADS; i++)
        CHECK(field[i * ROW] == 2 * CALLERS * ROUNDS);
    for (int i = 0; i < THREADS; i++)
        CHECK(own_elements[i] == CALLERS * ROUNDS &&
              bins[i % BINS] == CALLERS * ROUNDS * THREADS / BINS);
}

static void print_ids(const void *arguments, int64_t begin, int64_t end, KpWorker *worker)
{
    (void)arguments;
    for (int64_t i = begin; i < end; i++)
        kp_rt_print(worker, 1, &(KpScalar){.i = i});
}

void print_from_workers(unsigned round)
{
    (void)round;
    Trial trial = {print_ids};
    CHECK(!launch(&trial) && trial.printed_bytes == (size_t)32 * THREADS);
}

static void warn_and_fault(const void *arguments, int64_t begin, int64_t end, KpWorker *worker)
{
    (void)arguments;
    KpScalar values[] = {{.i = end}, {.i = begin}};
    kp_rt_warn(worker, KP_FAULT_INDEX_SKIPPED, 1, values, 2);
    sched_yield();
    kp_rt_fault(worker, KP_FAULT_INDEX, 1, values, 2);
}

void fault_in_workers(unsigned round)
{
    (void)round;
    CHECK(launch(&(Trial){warn_and_fault}) == KP_ERROR_INDEX);
}

static void loop_for_ever(const void *arguments, int64_t begin, int64_t end, KpWorker *worker)
{
    (void)arguments, (void)begin, (void)end;
    for (;; sched_yield())
        if (atomic_load_explicit(worker->attention, memory_order_relaxed) != worker->seen)
            kp_rt_poll(worker);
}

void interrupt_a_loop(unsigned round)
{
    (void)round;
    CHECK(launch(&(Trial){loop_for_ever, .is_interrupted = true}) == KP_ERROR_HOST);
}
