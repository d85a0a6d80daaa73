/* The lanes pass: wrap the kernel in its loop over threads, and widen it.
 * In:    scalar IR with arrays taken apart.
 * Out:   the last function is the entry, taking `begin` and `end`, or on CUDA only `end`; memory is
 *        reached by pointers.
 * Holds: see lanes.h. */
#include "passes/lanes/lanes.h"

#include <string.h>

enum { MAX_AXES = KP_MAX_RANK + 1 };

typedef struct Entry {
    KpLanesPass pass;
    KpBuilder *b;
    const KpFunction *kernel;
    const KpShape *shapes;
    const KpSteady *row_probe; /* of the row at hand, or NULL */
    /* Of the loops over threads, in which a folded pair of axes is one. */
    unsigned rank;
    KpRef dims[MAX_AXES];
} Entry;

static KpRef label_index(const Entry *e, KpRef index, unsigned axis)
{
    const KpCompile *c = e->pass.c;
    return kp_label(e->b, index, c->program && c->options->labels_indices ? 1 + axis : 0);
}

/* The first `left` lanes are active, or all of them if that is 0. */
static KpLanes start_body(Entry *e, const KpShape *shapes, const KpRef *coordinates, KpRef left)
{
    KpBuilder *b = e->b;
    KpLanes l = kp_lanes_start(&e->pass, b, e->kernel, shapes);
    if (left && e->pass.width > 1) {
        l.count = kp_op_int(b, KP_MIN, left, e->pass.width);
        l.mask = l.count_mask =
            kp_op(b, KP_LT, kp_lane_index(b, KP_I32), kp_cast(b, KP_I32, l.count));
    }
    for (unsigned axis = 0; axis < e->rank - e->pass.is_folded; axis++)
        l.tids[axis] = kp_cast(b, KP_I32, label_index(e, coordinates[axis], axis));
    if (e->pass.is_folded)
        kp_unfold(&l, coordinates[e->rank - 1]);
    for (unsigned axis = e->rank - 1; e->pass.is_folded && axis <= e->rank; axis++)
        label_index(e, l.tids[axis], axis);
    return l;
}

/* One vector of threads, of which the first `left`, or all, are active. */
static void build_vector(Entry *e, const KpRef *coordinates, KpRef left, KpRef thread)
{
    KpLanes l = start_body(e, e->shapes, coordinates, left);
    l.thread = e->pass.width > 1 ? thread : 0;
    l.beside = e->row_probe;
    kp_widen_region(&l, &e->kernel->body);
}

static KpSteady *probe_at(Entry *e, const KpRef *coordinates)
{
    KpSteady *steady = KP_NEW(e->b->arena, KpSteady, 1);
    KpLanes l = start_body(e, e->shapes, coordinates, 0);
    return kp_probe_steady(&l, steady) ? steady : NULL;
}

static bool depends_on_row(const Entry *e, const KpRef *coordinates, KpRef value)
{
    bool *depends = KP_NEW(e->b->arena, bool, e->b->function->insts.count);
    for (unsigned axis = 0; axis < e->rank - 1; axis++)
        depends[coordinates[axis]] = true;
    for (KpRef ref = 1; ref <= value; ref++)
        for (uint32_t k = 0; k < kp_built(e->b, ref)->arg_count; k++)
            depends[ref] |= depends[kp_built(e->b, ref)->args[k]];
    return depends[value];
}

/* Each row's run usually starts and ends where the last one's did, so the answer is kept. */
static KpRef remembered_run(Entry *e, const KpRef *coordinates)
{
    KpBuilder *b = e->b;
    KpRef column = coordinates[e->rank - 1];
    KpRef last_column = kp_slot(b, kp_int(b, KP_I64, -1));
    KpRef last_run = kp_slot(b, kp_int(b, KP_I64, 0));
    KpBranch is_new = kp_if_open(b, kp_op(b, KP_NE, column, kp_read(b, KP_I64, last_column, 0)), 0);
    kp_write(b, last_column, column, 0);
    kp_write(b, last_run, probe_at(e, coordinates)->run, 0);
    kp_if_end(b, &is_new, 0, 0);
    return kp_read(b, KP_I64, last_run, 0);
}

/* Whole vectors from `coordinates`, for as long as the kernel is steady. Returns how many threads
 * that was, or 0 if there is no such code. */
static KpRef build_steady_run(Entry *e, const KpRef *coordinates, KpRef left)
{
    KpBuilder *b = e->b;
    if (!e->row_probe)
        return 0;
    bool repeats = e->rank > 1 && !depends_on_row(e, coordinates, e->row_probe->run);
    KpRef length = repeats ? remembered_run(e, coordinates) : 0;
    KpSteady steady = *probe_at(e, coordinates);
    length = kp_op(b, KP_SELECT, steady.fits, length ? length : steady.run, kp_int(b, KP_I64, 0));
    length = kp_op_int(b, KP_MAX, kp_op(b, KP_MIN, length, left), 0);
    length = kp_op_int(b, KP_AND, length, -(int64_t)e->pass.width);

    KpBranch any = kp_if_open(b, kp_cast(b, KP_BOOL, length), 0);
    KpLoop loop = kp_loop_open(b, KP_FLAG_FINITE);
    KpRef progress = kp_loop_carry(b, &loop, kp_int(b, KP_I64, 0), 0);
    unsigned last = e->rank - 1;
    KpRef moved[MAX_AXES];
    memcpy(moved, coordinates, e->rank * sizeof(KpRef));
    moved[last] = kp_op(b, KP_ADD, moved[last], progress);
    KpLanes l = start_body(e, kp_kernel_shapes(&e->pass, &steady), moved, 0);
    l.steady = &steady;
    l.progress = l.steps_made = progress;
    if (e->pass.is_folded)
        l.steps_made = kp_cast(
            b, KP_I64,
            kp_op(b, KP_SUB, l.tids[last], start_body(e, e->shapes, coordinates, 0).tids[last]));
    kp_empty_windows(&l);
    kp_widen_region(&l, &e->kernel->body);
    kp_advance_windows(&l);
    progress = kp_op_int(b, KP_ADD, progress, e->pass.width);
    kp_loop_close(b, &loop, kp_op(b, KP_LT, progress, length), &progress, NULL);
    kp_close_windows(&l, length);
    kp_if_end(b, &any, 0, 0);
    return length;
}

/* The threads of one row, from the last of `coordinates` up to `stop`. Rows tend to have an edge at
 * each end, so starting with a general vector takes one probe rather than two. */
static void build_row(Entry *e, KpRef *coordinates, KpRef stop)
{
    KpBuilder *b = e->b;
    KpRef *column = &coordinates[e->rank ? e->rank - 1 : 0];
    KpLoop loop = kp_loop_open(b, KP_FLAG_FINITE);
    *column = kp_loop_carry(b, &loop, *column, 0);
    KpRef left = kp_op(b, KP_SUB, stop, *column);
    e->row_probe = probe_at(e, coordinates);
    build_vector(e, coordinates, left, 0);
    *column = kp_op_int(b, KP_ADD, *column, e->pass.width);
    left = kp_op_int(b, KP_SUB, left, e->pass.width);

    KpRef none = kp_int(b, KP_I64, 0);
    KpBranch has_room = kp_if_open(b, kp_op(b, KP_LE, kp_int(b, KP_I64, e->pass.width), left), 0);
    KpRef steady_count = build_steady_run(e, coordinates, left);
    steady_count = kp_if_end(b, &has_room, steady_count ? steady_count : none, none);
    *column = kp_op(b, KP_ADD, *column, steady_count);
    kp_loop_close(b, &loop, kp_op(b, KP_LT, steady_count, left), column, NULL);
}

/* Adds `amount` to the last of `count` digits, carrying by division. The first is not reduced. */
static void add_by_division(Entry *e, KpRef *digits, unsigned count, KpRef amount)
{
    KpBuilder *b = e->b;
    for (unsigned axis = count; axis-- > 0;) {
        KpRef sum = digits[axis]
                        ? kp_op(b, KP_ADD, kp_cast(b, kp_type_of(b, amount), digits[axis]), amount)
                        : amount;
        KpRef dim = kp_cast(b, kp_type_of(b, amount), e->dims[axis]);
        digits[axis] = axis ? kp_op(b, KP_REM, sum, dim) : sum;
        amount = kp_op(b, KP_DIV, sum, dim);
    }
}

/* Adds `steps`, digits that are already reduced, so that no carry is more than one. */
static void add_digits(Entry *e, KpRef *digits, unsigned count, const KpRef *steps)
{
    KpBuilder *b = e->b;
    KpRef carries = kp_bool(b, false);
    for (unsigned axis = count; axis-- > 0;) {
        KpType type = kp_type_of(b, digits[axis]);
        KpRef sum = kp_op(b, KP_ADD, digits[axis],
                          kp_op(b, KP_ADD, steps[axis], kp_cast(b, type, carries)));
        KpRef dim = kp_cast(b, type, e->dims[axis]);
        carries = kp_op(b, KP_LE, dim, sum);
        digits[axis] = axis ? kp_op(b, KP_SELECT, carries, kp_op(b, KP_SUB, sum, dim), sum) : sum;
    }
}

/* Up to `left` threads from `starts`, moving along `axis` and those after it. Returns how many are
 * still left. With a loop for each axis, what depends on the outer ones is hoisted. */
static KpRef build_axis(Entry *e, unsigned axis, const KpRef *starts, KpRef left)
{
    KpBuilder *b = e->b;
    KpRef coordinates[MAX_AXES], next[MAX_AXES + 1];
    memcpy(coordinates, starts, e->rank * sizeof(KpRef));
    if (axis == e->rank - 1) {
        KpRef taken = kp_op(b, KP_MIN, left, kp_op(b, KP_SUB, e->dims[axis], starts[axis]));
        build_row(e, coordinates, kp_op(b, KP_ADD, starts[axis], taken));
        return kp_op(b, KP_SUB, left, taken);
    }
    KpLoop loop = kp_loop_open(b, KP_FLAG_FINITE);
    left = kp_loop_carry(b, &loop, left, 0);
    for (unsigned inner = axis; inner < e->rank; inner++) {
        coordinates[inner] = kp_loop_carry(b, &loop, starts[inner], 0);
        next[1 + inner - axis] = kp_int(b, KP_I64, 0);
    }
    next[0] = build_axis(e, axis + 1, coordinates, left);
    next[1] = kp_op_int(b, KP_ADD, coordinates[axis], 1);
    KpRef again = kp_cast(b, KP_BOOL, next[0]);
    if (axis)
        again = kp_op(b, KP_AND, again, kp_op(b, KP_LT, next[1], e->dims[axis]));
    kp_loop_close(b, &loop, again, next, next);
    return next[0];
}

static void build_rows(Entry *e, KpRef begin, KpRef end)
{
    KpRef starts[MAX_AXES] = {0};
    if (e->rank <= 1) {
        build_row(e, &begin, end);
        return;
    }
    add_by_division(e, starts, e->rank, begin);
    build_axis(e, 0, starts, kp_op(e->b, KP_SUB, end, begin));
}

/* Each lane keeps its own coordinates, and moves on by `width` threads without dividing. */
static void build_flat(Entry *e, KpRef begin, KpRef end)
{
    KpBuilder *b = e->b;
    unsigned count = e->rank + 1, width = e->pass.width;
    KpRef next[MAX_AXES + 1] = {0}, *coordinates = next + 1, steps[MAX_AXES] = {0};
    add_by_division(e, coordinates, count, begin);
    add_by_division(e, coordinates, count,
                    width > 1 ? kp_lane_index(b, KP_U32) : kp_int(b, KP_U32, 0));
    add_by_division(e, steps, count, kp_int(b, KP_U32, width));
    KpRef total = kp_op(b, KP_SUB, end, begin);
    KpLoop loop = kp_loop_open(b, KP_FLAG_FINITE);
    KpRef left = kp_loop_carry(b, &loop, total, 0);
    for (unsigned axis = 0; axis < count; axis++)
        coordinates[axis] = kp_loop_carry(b, &loop, coordinates[axis], 0);
    build_vector(e, coordinates, left, kp_op(b, KP_SUB, end, left));
    next[0] = kp_op_int(b, KP_SUB, left, width);
    add_digits(e, coordinates, count, steps);
    kp_loop_close(b, &loop, kp_op(b, KP_LT, kp_int(b, KP_I64, 0), next[0]), next, NULL);
}

/* On CUDA the hardware has the lanes, and each of its threads is one of ours, or several in turn.
 */
static void build_grid(Entry *e, KpRef end)
{
    KpBuilder *b = e->b;
    const KpCompile *c = e->pass.c;
    bool is_dense = kp_is_dense_variant(c->variant);
    KpType type = is_dense ? KP_U32 : KP_U64;
    KpRef size = kp_cast(b, type, kp_coordinate(b, KP_BLOCK_SIZE));
    KpRef stride = kp_op(b, KP_MUL, kp_cast(b, type, kp_coordinate(b, KP_BLOCK_COUNT)), size);
    KpRef thread = kp_op(b, KP_MUL, kp_cast(b, type, kp_coordinate(b, KP_BLOCK)), size);
    thread = kp_op(b, KP_ADD, thread, kp_cast(b, type, kp_coordinate(b, KP_THREAD_IN_BLOCK)));
    end = kp_cast(b, type, end);

    /* Even without a stride it is a loop for now, as the builder hoists only out of loops. */
    KpRef coordinates[MAX_AXES] = {0};
    KpLoop loop = kp_loop_open(b, KP_FLAG_FINITE);
    thread = kp_loop_carry(b, &loop, thread, 0);
    KpBranch exists = kp_if_open(b, kp_op(b, KP_LT, thread, end), 0);
    add_by_division(e, coordinates, e->rank + !is_dense, thread);
    build_vector(e, coordinates, 0, 0);
    kp_if_end(b, &exists, 0, 0);
    /* Adding the stride first could overflow. */
    KpRef again = kp_op(b, KP_LT, stride, kp_op(b, KP_SUB, end, kp_op(b, KP_MIN, thread, end)));
    thread = kp_op(b, KP_ADD, thread, stride);
    kp_loop_close(b, &loop, c->device->has_grid_stride ? again : kp_bool(b, false), &thread, NULL);
}

static bool gathers(const Entry *e)
{
    KP_EACH_INST (ref, &e->kernel->body) {
        const KpInst *inst = kp_inst(e->kernel, ref);
        for (unsigned k = 1; inst->op == KP_LOAD && k < inst->arg_count; k++)
            if (e->shapes[inst->args[k]].kind == KP_VARYING &&
                kp_inst(e->kernel, inst->args[k])->op != KP_TID)
                return true;
    }
    return false;
}

void kp_pass_lanes(KpCompile *c)
{
    KpBuilder b;
    Entry e = {.pass = {.c = c, .width = c->plan.width},
               .b = &b,
               .kernel = kp_kernel(c),
               .rank = c->plan.rank};
    if (!c->plan.width || e.kernel->body.params.count)
        kp_fail(c->arena, KP_ERROR_INTERNAL, NULL,
                "the lanes pass needs `plan` and `arrays` first");
    kp_builder_start(&b, c->arena, c->program, e.kernel->name);
    KpRef begin = c->device ? 0 : kp_param(&b, KP_I64), end = kp_param(&b, KP_I64);
    for (unsigned axis = 0; axis <= e.rank; axis++) {
        size_t offset = axis < e.rank ? offsetof(KpGrid, dims) + axis * sizeof(int64_t)
                                      : offsetof(KpGrid, repeats);
        e.dims[axis] = e.pass.dims[axis] = kp_argument(&b, KP_I64, offset, KP_FLAG_NONNEGATIVE);
    }
    e.pass.is_folded = c->variant == KP_VARIANT_FOLDED && c->plan.folding != KP_FOLDS_NEVER;
    if (e.pass.is_folded) {
        e.rank--;
        e.dims[e.rank - 1] = kp_op(&b, KP_MUL, e.dims[e.rank - 1], e.dims[e.rank]);
    }
    e.shapes = kp_kernel_shapes(&e.pass, NULL);
    e.pass.gathers = gathers(&e);
    if (c->device && c->remarks)
        kp_remark_warps(c);
    if (c->device)
        build_grid(&e, end);
    else if (c->variant == KP_VARIANT_FLAT && e.rank)
        build_flat(&e, begin, end);
    else
        build_rows(&e, begin, end);
    kp_flush_accumulators(&e.pass, &b);
    KP_PUSH(c->arena, e.pass.output, kp_builder_finish(&b, NULL, 0));
    c->functions = e.pass.output;
}
