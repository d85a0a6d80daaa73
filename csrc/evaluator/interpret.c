#include "evaluator/interpret.h"

#include "base/stack.h"
#include "ir/atomic.h"
#include "runtime/fault.h"
#include "runtime/output.h"

#include <stdlib.h>

enum { TRIPS_BETWEEN_POLLS = 1 << 14 };

typedef union Slot {
    KpScalar scalar;
    KpStoredArray array;
} Slot;

typedef struct KpMachine {
    KpProgram *program;
    KpFunctions functions;
    const KpRequest *request;
    Slot **frames; /* by function, and by value in it; nothing is recursive */
    uint32_t trips;
} Machine;

typedef struct Frame {
    Machine *m;
    const KpFunction *function;
    Slot *slots;
} Frame;

static _Noreturn void fault(const Frame *f, const KpInst *inst, KpFault kind,
                            const KpScalar *values, uint32_t count)
{
    KpArena *arena = &f->m->program->arena;
    kp_describe_fault(arena->error, kp_program_position(f->m->program, inst->span), kind, values,
                      count);
    kp_unwind(arena);
}

static _Noreturn void stop(const Frame *f)
{
    kp_fail(&f->m->program->arena, KP_ERROR_HOST, NULL, "the call was stopped");
}

static KpScalar scalar(const Frame *f, const KpInst *inst, uint32_t index)
{
    return f->slots[inst->args[index]].scalar;
}

static void read_scalars(const Frame *f, const KpInst *inst, uint32_t first, KpScalar *values)
{
    for (uint32_t k = first; k < inst->arg_count; k++)
        values[k - first] = scalar(f, inst, k);
}

/* The address at `count` indices, the first of which is for `first_axis`. */
static uint64_t locate(const Frame *f, const KpInst *inst, unsigned first_axis, unsigned count)
{
    const KpStoredArray *array = &f->slots[inst->args[0]].array;
    unsigned rank = kp_rank_of(kp_inst(f->function, inst->args[0])->type);
    KpScalar details[2 * KP_MAX_RANK] = {{0}};
    uint64_t address = array->data + inst->offset;
    bool fits = true;
    for (unsigned axis = 0; axis < rank; axis++) {
        details[rank + axis].i = array->shape[axis];
        if (axis - first_axis >= count)
            continue;
        int64_t index = details[axis].i = scalar(f, inst, 1 + axis - first_axis).i;
        index += index < 0 ? array->shape[axis] : 0;
        fits &= index >= 0 && index < array->shape[axis];
        address += (uint64_t)index * (uint64_t)array->strides[axis];
    }
    if (!fits)
        fault(f, inst, KP_FAULT_INDEX, details, 2 * rank);
    return address;
}

static KpScalar access(const Frame *f, const KpInst *inst)
{
    unsigned rank = kp_rank_of(kp_inst(f->function, inst->args[0])->type);
    void *element = (void *)(uintptr_t)locate(f, inst, 0, rank); // NOLINT(*-int-to-ptr)
    if (inst->op == KP_LOAD)
        return kp_scalar_load(inst->type, element);
    KpType type = kp_inst(f->function, inst->args[inst->arg_count - 1])->type;
    KpScalar values[3] = {kp_scalar_load(type, element), scalar(f, inst, inst->arg_count - 1)};
    KpScalar result = values[1];
    if (inst->op == KP_ATOMIC && kp_is_reduction(inst->immediate))
        kp_evaluate(kp_atomic_op(inst->immediate), type, type, values, &result);
    if (inst->immediate != KP_ATOMIC_COMPARE_EXCHANGE || values->u == scalar(f, inst, 1 + rank).u)
        kp_scalar_store(type, element, result);
    return values[0];
}

static KpStoredArray view(const Frame *f, const KpInst *inst)
{
    KpStoredArray array = f->slots[inst->args[0]].array;
    unsigned axis = inst->immediate;
    if (inst->op == KP_SLICE) {
        array.data += scalar(f, inst, 1).u * (uint64_t)array.strides[axis];
        array.shape[axis] = scalar(f, inst, 2).i;
        array.strides[axis] = (int64_t)((uint64_t)array.strides[axis] * scalar(f, inst, 3).u);
        return array;
    }
    array.data = locate(f, inst, axis, 1);
    for (; axis + 1 < KP_MAX_RANK; axis++) {
        array.shape[axis] = array.shape[axis + 1];
        array.strides[axis] = array.strides[axis + 1];
    }
    if (inst->op == KP_INSIDE) {
        array.shape[0] = scalar(f, inst, 2).i;
        array.strides[0] = kp_element_bytes(inst->type);
    }
    return array;
}

static void make_array(const Frame *f, const KpInst *inst, KpStoredArray *array)
{
    unsigned rank = kp_rank_of(inst->type);
    int64_t bytes = kp_element_bytes(inst->type);
    bool is_local = inst->op == KP_LOCAL;
    for (unsigned axis = rank; axis-- > 0;) {
        array->shape[axis] = scalar(f, inst, axis + (is_local ? 0 : KP_FIELD_SHAPE)).i;
        array->strides[axis] = is_local ? bytes : scalar(f, inst, KP_FIELD_SHAPE + rank + axis).i;
        bytes *= is_local ? array->shape[axis] : 1;
    }
    if (!is_local)
        array->data = scalar(f, inst, KP_FIELD_DATA).u;
    else if (!array->data)
        array->data = (uintptr_t)kp_alloc(&f->m->program->arena, (size_t)bytes);
}

static KpScalar field(const Frame *f, const KpInst *inst)
{
    const KpStoredArray *array = &f->slots[inst->args[0]].array;
    KpScalar value = {.i = inst->op == KP_DATA     ? (int64_t)array->data
                           : inst->op == KP_STRIDE ? array->strides[inst->immediate]
                                                   : array->shape[inst->immediate]};
    if (inst->op == KP_LENGTH && value.i > INT32_MAX)
        fault(f, inst, KP_FAULT_EXTENT_OVERFLOW, &value, 1);
    return value;
}

static void print(const Frame *f, const KpInst *inst)
{
    const KpRequest *request = f->m->request;
    KpScalar values[KP_MAX_PRINT_ARGUMENTS];
    read_scalars(f, inst, 0, values);
    KpOutput output = KP_OUTPUT_EMPTY;
    bool printed =
        kp_output_print(&output, kp_program_position(f->m->program, inst->span)->note, values);
    KpBytes text = kp_output_take(&output);
    bool goes_on =
        !printed || !request->write || request->write(request->context, text.data, text.size);
    free(text.data);
    if (!printed)
        kp_fail(&f->m->program->arena, KP_ERROR_MEMORY, NULL, "out of memory while printing");
    if (!goes_on)
        stop(f);
}

/* Even a warning is an error here. */
static KpScalar check(const Frame *f, const KpInst *inst)
{
    KpScalar details[2 * KP_MAX_RANK];
    uint32_t first = inst->op == KP_ENSURE ? 2 : inst->op == KP_CHECK;
    if (inst->op != KP_WARN && scalar(f, inst, 0).u)
        return scalar(f, inst, first - 1);
    read_scalars(f, inst, first, details);
    fault(f, inst, inst->op == KP_WARN ? KP_FAULT_INDEX : inst->immediate, details,
          inst->arg_count - first);
}

static KpScalar compute(const Frame *f, const KpInst *inst)
{
    KpScalar operands[3] = {{0}}, result = {0};
    read_scalars(f, inst, 0, operands);
    if (kp_ops[inst->op].operands > KP_OPERANDS_CONVERT)
        kp_fail(&f->m->program->arena, KP_ERROR_INTERNAL, NULL, "`%s` cannot be interpreted",
                kp_ops[inst->op].text);
    kp_evaluate(inst->op, inst->type, kp_inst(f->function, inst->args[0])->type, operands, &result);
    return result;
}

static Frame frame_of(Machine *m, uint32_t index)
{
    const KpFunction *function = m->functions.items[index];
    if (!m->frames[index]) {
        m->frames[index] = KP_NEW(&m->program->arena, Slot, function->insts.count);
        for (KpRef ref = 0; ref < function->insts.count; ref++)
            if (kp_inst(function, ref)->op == KP_CONST)
                m->frames[index][ref].scalar = kp_inst(function, ref)->constant;
    }
    return (Frame){m, function, m->frames[index]};
}

static void run_region(const Frame *f, const KpRegion *region);

/* Runs `region`, which belongs to `inner`, and makes what it yields the results of `ref`. */
static void run_for_results(const Frame *f, KpRef ref, const Frame *inner, const KpRegion *region)
{
    run_region(inner, region);
    for (uint32_t k = 0; k < region->yields.count; k++)
        f->slots[kp_result(ref, k)] = inner->slots[region->yields.items[k]];
}

static void run_control(const Frame *f, KpRef ref, const KpInst *inst)
{
    KpProgram *program = f->m->program;
    if (!kp_has_stack(kp_program_position(program, inst->span), program->arena.error))
        kp_unwind(&program->arena);
    if (inst->op == KP_IF) {
        run_for_results(f, ref, f, &inst->regions[!scalar(f, inst, 0).u]);
        return;
    }
    Frame inner = inst->op == KP_CALL ? frame_of(f->m, inst->immediate) : *f;
    const KpRegion *body = inst->op == KP_CALL ? &inner.function->body : inst->regions;
    const KpRequest *request = f->m->request;
    bool is_first = true;
    do {
        for (uint32_t k = 0; k < inst->arg_count; k++)
            inner.slots[body->params.items[k]] =
                f->slots[is_first ? inst->args[k] : kp_result(ref, k)];
        run_for_results(f, ref, &inner, body);
        if (++f->m->trips % TRIPS_BETWEEN_POLLS == 0 && request->interrupted &&
            request->interrupted(request->context))
            stop(f);
        is_first = false;
    } while (body->again && inner.slots[body->again].scalar.u);
}

/* Not inlined, or its buffers would lie in the frame of every region. */
__attribute__((noinline)) static void run_simple(const Frame *f, const KpInst *inst, Slot *slot)
{
    switch (inst->op) {
    case KP_SELECT:
        *slot = f->slots[inst->args[scalar(f, inst, 0).u ? 1 : 2]];
        break;
    case KP_VIEW:
    case KP_SLICE:
    case KP_INSIDE:
        slot->array = view(f, inst);
        break;
    case KP_ARRAY:
    case KP_LOCAL:
        make_array(f, inst, &slot->array);
        break;
    case KP_ENSURE:
    case KP_CHECK:
    case KP_WARN:
        slot->scalar = check(f, inst);
        break;
    case KP_PRINT:
        print(f, inst);
        break;
    case KP_FOREIGN:
    case KP_ADDRESS:
        slot->scalar = scalar(f, inst, 0);
        break;
    case KP_DIRECTORY:
        kp_fail(&f->m->program->arena, KP_ERROR_COMPILE, NULL,
                "only a kernel can query a mesh, a tree or a grid; launch one that calls this");
    case KP_COORDINATE: /* the size of a block */
        slot->scalar.u = 1;
        break;
    default:
        slot->scalar = kp_is_access(inst->op)                           ? access(f, inst)
                       : kp_ops[inst->op].operands == KP_OPERANDS_FIELD ? field(f, inst)
                                                                        : compute(f, inst);
    }
}

/* The few instructions that take most of the time, without kp_evaluate's dispatch. A double holds
 * more than twice a float32's digits, so rounding these twice gives the same result. */
static inline bool run_common(const Frame *f, const KpInst *inst, KpScalar *result)
{
    if (inst->op == KP_SELECT && kp_is_scalar(inst->type)) {
        *result = scalar(f, inst, scalar(f, inst, 0).u ? 1 : 2);
        return true;
    }
    if ((inst->type != KP_F32 && inst->type != KP_F64) ||
        (inst->op != KP_ADD && inst->op != KP_SUB && inst->op != KP_MUL))
        return false;
    double a = scalar(f, inst, 0).f, b = scalar(f, inst, 1).f;
    double exact = inst->op == KP_MUL ? a * b : inst->op == KP_ADD ? a + b : a - b;
    result->f = inst->type == KP_F32 ? (float)exact : exact;
    return true;
}

static void run_region(const Frame *f, const KpRegion *region)
{
    KP_EACH_INST (ref, region) {
        const KpInst *inst = kp_inst(f->function, ref);
        if (run_common(f, inst, &f->slots[ref].scalar))
            continue;
        if (kp_ops[inst->op].traits & KP_CONTROL)
            run_control(f, ref, inst);
        else
            run_simple(f, inst, &f->slots[ref]);
    }
}

KpMachine *kp_new_machine(KpProgram *program, KpFunctions functions)
{
    Machine m = {program, functions, .frames = KP_NEW(&program->arena, Slot *, functions.count)};
    return kp_copy(&program->arena, &m, sizeof m);
}

void kp_interpret(KpMachine *machine, const KpRequest *request, KpScalar *numbers)
{
    machine->request = request;
    Frame f = frame_of(machine, machine->functions.count - 1);
    const KpRegion *body = &f.function->body;
    for (uint32_t k = 0; k < body->params.count; k++)
        f.slots[body->params.items[k]].scalar = numbers[k];
    run_region(&f, body);
    for (uint32_t k = 0; k < body->yields.count; k++)
        numbers[k] = f.slots[body->yields.items[k]].scalar;
}
