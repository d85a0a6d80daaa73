/* split.c: cut a very large function into pieces. LLVM's code generator takes time that grows with
 * the square of a function's size, in several places, and with pieces the total grows in step.
 * In:    IR that is ready to be emitted, for the CPU.
 * Out:   the same, with runs of instructions as functions of their own. A value that crosses from
 *        one piece to another lies in a frame, which is each piece's only parameter. The frame is a
 *        +checked STACK, as only the thread that runs it knows whether it has the room.
 * Holds: a function of ordinary size is untouched. A piece is cut from the inside out, so a small
 *        loop stays whole, and it reads the frame before that loop. */
#include "passes/address.h"
#include "passes/pass.h"

/* In the units of own_size. A path tracer of 500 lines is under the first. Smaller pieces compile
 * no sooner, and from this size their calls do not show. */
enum { WHOLE_SIZE = 5000, PIECE_SIZE = 600 };

typedef struct Note {
    uint32_t size; /* of an instruction, with what stays inside it */
    uint32_t
        run_length; /* if a piece starts with it, how many of its region's instructions it takes */
    KpRef home;     /* the first instruction of the piece that defines it, or 0 */
    uint32_t depth; /* of the region that defines it */
    bool crosses;
    uint32_t offset;       /* then, in the frame */
    KpRef copy;            /* in its home */
    KpRef reader, reading; /* the last piece that read it from the frame, and what that gave */
} Note;

typedef struct Splitter {
    const KpCompile *c;
    const KpFunction *from;
    Note *notes;
    size_t frame_bytes;
    KpFunctions *output;
    const uint32_t *indices; /* of the functions so far, in that */
} Splitter;

/* Where copying is. */
typedef struct Piece {
    KpBuilder b;
    KpRef first, frame;
    uint32_t depth; /* of the region that it was cut from */
} Piece;

/* Only the whole function has the launch's arguments, and memory that outlasts a piece. */
static bool is_anchored(const KpInst *inst)
{
    return inst->op == KP_ARGUMENT || inst->op == KP_ARGUMENTS || inst->op == KP_STACK ||
           inst->op == KP_SLOT;
}

/* LLVM's scheduler compares each write with every access of its block, and a vector of float
 * constants becomes a load. */
static uint32_t own_size(const KpFunction *function, const KpInst *inst)
{
    uint32_t size = inst->op == KP_WRITE ? 4 : 1 + inst->result_count + 2 * kp_region_count(inst);
    for (uint32_t k = 0; k < inst->arg_count; k++) {
        const KpInst *operand = kp_inst(function, inst->args[k]);
        size +=
            operand->op == KP_CONST && kp_is_float(operand->type) && kp_is_vector(operand->type);
    }
    return size;
}

/* Chooses the pieces in a region, and returns the size of what is left. */
static uint32_t cut(Splitter *s, const KpRegion *region)
{
    uint32_t total = 0;
    KP_EACH_INST (ref, region) {
        const KpInst *inst = kp_inst(s->from, ref);
        s->notes[ref].size = own_size(s->from, inst);
        for (unsigned k = 0; k < kp_region_count(inst); k++)
            s->notes[ref].size += cut(s, &inst->regions[k]);
        total += s->notes[ref].size;
    }
    uint32_t left = total, start = 0, size = 0;
    for (uint32_t at = 0; left >= PIECE_SIZE && at < region->insts.count; at++) {
        size += s->notes[region->insts.items[at]].size;
        if (size < PIECE_SIZE)
            continue;
        s->notes[region->insts.items[start]].run_length = at + 1 - start;
        left -= size - 1;
        start = at + 1;
        size = 0;
    }
    return left;
}

static bool is_constant(const Splitter *s, KpRef ref)
{
    return kp_inst(s->from, ref)->op == KP_CONST || kp_inst(s->from, ref)->op == KP_UNDEF;
}

/* Whether another piece is as quick to make it again from its operands as to read it. */
static bool is_remade(const Splitter *s, const KpInst *inst)
{
    return inst->op == KP_SPLAT || (inst->op == KP_OFFSET && is_constant(s, inst->args[1]) &&
                                    kp_inst(s->from, inst->args[0])->op != KP_OFFSET);
}

/* A mask lies in the frame as most CPUs hold it. */
static KpType stored_type(const Splitter *s, KpRef ref)
{
    KpType type = kp_inst(s->from, ref)->type;
    return kp_is_bool(type) ? KP_I32 | (type & KP_TYPE_VECTOR) : type;
}

static void note_definition(Splitter *s, KpRef ref, KpRef piece, uint32_t depth)
{
    s->notes[ref].home = piece;
    s->notes[ref].depth = depth;
}

static void note_use(Splitter *s, KpRef ref, KpRef piece)
{
    Note *note = &s->notes[ref];
    if (note->home == piece || note->crosses || is_constant(s, ref))
        return;
    if (is_remade(s, kp_inst(s->from, ref))) {
        note_use(s, kp_inst(s->from, ref)->args[0], piece);
        return;
    }
    KpType type = stored_type(s, ref);
    size_t bytes = kp_element_bytes(type) * (kp_is_vector(type) ? s->c->plan.width : 1);
    note->crosses = true;
    note->offset = (uint32_t)((s->frame_bytes + bytes - 1) / bytes * bytes);
    s->frame_bytes = note->offset + bytes;
}

static void find_crossings(Splitter *s, const KpRegion *region, KpRef outer, uint32_t depth)
{
    for (uint32_t k = 0; k < region->params.count; k++)
        note_definition(s, region->params.items[k], outer, depth);
    KpRef run = 0;
    for (uint32_t at = 0, end = 0; at < region->insts.count; at++) {
        KpRef ref = region->insts.items[at];
        const KpInst *inst = kp_inst(s->from, ref);
        if (s->notes[ref].run_length) {
            run = ref;
            end = at + s->notes[ref].run_length;
        }
        KpRef piece = is_anchored(inst) ? 0 : at < end ? run : outer;
        for (uint32_t k = 0; k < inst->arg_count; k++)
            note_use(s, inst->args[k], piece);
        for (unsigned k = 0; k < kp_region_count(inst); k++)
            find_crossings(s, &inst->regions[k], piece, depth + 1);
        for (uint32_t k = 0; k <= inst->result_count; k++)
            note_definition(s, ref + k, piece, depth);
    }
    for (uint32_t k = 0; k < region->yields.count; k++)
        note_use(s, region->yields.items[k], outer);
    note_use(s, region->again, outer);
}

static void define(Splitter *s, Piece *p, KpRef ref, KpRef copy)
{
    KpBuilder *b = &p->b;
    Note *note = &s->notes[ref];
    note->copy = kp_label(b, copy, kp_inst(s->from, ref)->label);
    if (!note->crosses)
        return;
    KpType type = stored_type(s, ref);
    if (type != kp_type_of(b, copy))
        copy = kp_op(b, KP_SELECT, copy, kp_int(b, type, -1), kp_int(b, type, 0));
    kp_build(b, (KpInst){.op = KP_WRITE, KP_ARGS(kp_bytes_on(b, p->frame, note->offset), copy)});
}

static KpRef *operands(Splitter *s, Piece *p, const KpRef *refs, uint32_t count);

static KpRef fetch(Splitter *s, Piece *p, KpRef ref)
{
    KpInst inst = *kp_inst(s->from, ref);
    if (is_remade(s, &inst)) {
        inst.args = operands(s, p, inst.args, inst.arg_count);
        return kp_build(&p->b, inst);
    }
    KpRef pointer = kp_bytes_on(&p->b, p->frame, s->notes[ref].offset);
    KpRef value =
        kp_build(&p->b, (KpInst){.op = KP_READ, .type = stored_type(s, ref), KP_ARGS(pointer)});
    return kp_is_bool(inst.type) ? kp_op_int(&p->b, KP_LT, value, 0) : value;
}

static KpRef operand(Splitter *s, Piece *p, KpRef ref)
{
    KpBuilder *b = &p->b;
    Note *note = &s->notes[ref];
    if (is_constant(s, ref))
        return kp_build(b, *kp_inst(s->from, ref));
    if (note->home == p->first)
        return note->copy;
    if (note->reader == p->first && kp_is_visible(b, note->reading))
        return note->reading;
    KpScope *here = b->scope;
    for (KpScope *scope = here;
         scope->outer && !scope->is_cold && p->depth + scope->depth > note->depth;
         scope = scope->outer)
        if (scope->is_loop)
            b->scope = scope->outer;
    note->reader = p->first;
    note->reading = fetch(s, p, ref);
    b->scope = here;
    return note->reading;
}

static KpRef *operands(Splitter *s, Piece *p, const KpRef *refs, uint32_t count)
{
    KpRef *copies = KP_NEW(p->b.arena, KpRef, count);
    for (uint32_t k = 0; k < count; k++)
        copies[k] = operand(s, p, refs[k]);
    return copies;
}

static KpRef *copy_region(Splitter *s, Piece *p, const KpRegion *region);

static KpRef *copy_if(Splitter *s, Piece *p, const KpInst *inst, KpRef condition)
{
    KpBranch branch = kp_if_open(&p->b, condition, (uint16_t)inst->flags);
    KpRef *results = copy_region(s, p, &inst->regions[0]);
    kp_if_else(&p->b, &branch);
    kp_if_close(&p->b, &branch, results, copy_region(s, p, &inst->regions[1]), inst->result_count,
                results);
    return results;
}

static KpRef *copy_loop(Splitter *s, Piece *p, const KpInst *inst, const KpRef *starts)
{
    KpLoop loop = kp_loop_open(&p->b, inst->flags);
    for (uint32_t k = 0; k < inst->arg_count; k++)
        define(s, p, inst->regions->params.items[k], kp_loop_carry(&p->b, &loop, starts[k], 0));
    KpRef *next = copy_region(s, p, inst->regions);
    kp_loop_close(&p->b, &loop, operand(s, p, inst->regions->again), next, next);
    return next;
}

static void copy_inst(Splitter *s, Piece *p, KpRef ref)
{
    KpInst inst = *kp_inst(s->from, ref);
    p->b.span = inst.span;
    inst.args = operands(s, p, inst.args, inst.arg_count);
    const KpRef *results = NULL;
    if (inst.op == KP_IF) {
        results = copy_if(s, p, &inst, inst.args[0]);
    } else if (inst.op == KP_LOOP) {
        results = copy_loop(s, p, &inst, inst.args);
    } else if (inst.op == KP_CALL) {
        uint32_t index = s->indices[inst.immediate];
        results = kp_call(&p->b, index, s->output->items[index], inst.args);
    } else {
        define(s, p, ref, kp_build(&p->b, inst));
    }
    for (uint32_t k = 0; results && k < inst.result_count; k++)
        define(s, p, kp_result(ref, k), results[k]);
}

static void start_piece(const Splitter *s, Piece *p)
{
    kp_builder_start(&p->b, s->c->arena, s->c->program, s->from->name);
    p->b.verbatim = true;
}

static void call_piece(Splitter *s, Piece *caller, const KpRef *run, uint32_t length)
{
    Piece p = {.first = *run, .depth = caller->depth + caller->b.scope->depth};
    start_piece(s, &p);
    p.frame = kp_param(&p.b, KP_POINTER);
    for (uint32_t at = 0; at < length; at++)
        if (!is_anchored(kp_inst(s->from, run[at])))
            copy_inst(s, &p, run[at]);
    KP_PUSH(s->c->arena, *s->output, kp_builder_finish(&p.b, NULL, 0));
    kp_call(&caller->b, s->output->count - 1, p.b.function, &caller->frame);
}

/* Returns what it yields. */
static KpRef *copy_region(Splitter *s, Piece *p, const KpRegion *region)
{
    for (uint32_t at = 0; at < region->insts.count;) {
        const KpRef *run = region->insts.items + at;
        uint32_t length = s->notes[*run].run_length;
        if (length)
            call_piece(s, p, run, length);
        else if (!is_anchored(kp_inst(s->from, *run)))
            copy_inst(s, p, *run);
        at += length ? length : 1;
    }
    return operands(s, p, region->yields.items, region->yields.count);
}

static const KpFunction *split(Splitter *s, bool is_large)
{
    const KpRegion *body = &s->from->body;
    if (is_large)
        cut(s, body);
    find_crossings(s, body, 0, 0);
    if (s->frame_bytes > KP_MAX_FRAME_BYTES)
        kp_fail(s->c->arena, KP_ERROR_COMPILE, NULL,
                "`%s` keeps %zu bytes of values for its %u lanes, and the limit is %d; use a loop "
                "that is not unrolled, or lower `cpu_simd_width`",
                s->from->name, s->frame_bytes, s->c->plan.width, KP_MAX_FRAME_BYTES);
    Piece p = {0};
    start_piece(s, &p);
    if (is_large)
        p.frame = kp_build(&p.b, (KpInst){.op = KP_STACK,
                                          .flags = KP_FLAG_CHECKED,
                                          .type = KP_POINTER,
                                          .immediate = (uint32_t)s->frame_bytes});
    for (uint32_t k = 0; k < body->params.count; k++)
        define(s, &p, body->params.items[k],
               kp_param(&p.b, kp_inst(s->from, body->params.items[k])->type));
    KP_EACH_INST (ref, body)
        if (is_anchored(kp_inst(s->from, ref)))
            copy_inst(s, &p, ref);
    return kp_builder_finish(&p.b, copy_region(s, &p, body), body->yields.count);
}

static void add_size(void *total, const KpFunction *function, KpRef ref)
{
    *(uint32_t *)total += own_size(function, kp_inst(function, ref));
}

static bool is_large(const KpFunction *function)
{
    uint32_t size = 0;
    if (function)
        kp_walk(function, &function->body, add_size, &size);
    return size > WHOLE_SIZE;
}

void kp_pass_split(KpCompile *c)
{
    bool has_large = false;
    for (uint32_t index = 0; index < c->functions.count; index++)
        has_large |= is_large(c->functions.items[index]);
    if (c->device || !has_large)
        return;
    KpFunctions output = {0};
    uint32_t *indices = KP_NEW(c->arena, uint32_t, c->functions.count);
    for (uint32_t index = 0; index < c->functions.count; index++) {
        const KpFunction *function = c->functions.items[index];
        if (!function)
            continue;
        Splitter s = {c, function, KP_NEW(c->arena, Note, function->insts.count),
                      0, &output,  indices};
        function = split(&s, is_large(function));
        indices[index] = output.count;
        KP_PUSH(c->arena, output, function);
    }
    c->functions = output;
}
