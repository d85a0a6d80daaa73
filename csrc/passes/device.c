/* device.c: build in the IR what the CPU's runtime does for a kernel, so that CUDA C and NVPTX
 * share it: faults, warnings, prints and polls become accesses to the KpDeviceRecord.
 *
 * In:    IR from the lanes pass, of width 1.
 * Out:   no FAULT, WARN, PRINT or POLL; atomics of 4 or 8 bytes, on floats only to add; arguments
 *        counted from the KpDeviceHeader. */
#include "ir/atomic.h"
#include "ir/device_abi.h"
#include "passes/address.h"
#include "passes/pass.h"

/* The first functions fill a report, one for each count of values. */
enum { REPORTER_COUNT = KP_MAX_REPORT_VALUES + 1 };

typedef struct Device {
    KpCompile *c;
    KpFunctions output;
    KpRef record, kernel; /* in the function being built */
    KpRef trips;          /* a slot that counts polls, once there is one */
} Device;

static KpRef at(KpBuilder *b, KpRef base, size_t offset)
{
    return kp_bytes_on(b, base, (int64_t)offset);
}

static void write_at(KpBuilder *b, KpRef base, size_t offset, KpRef value)
{
    kp_build(b, (KpInst){.op = KP_WRITE, KP_ARGS(at(b, base, offset), value)});
}

static KpRef read(KpBuilder *b, KpType type, KpRef pointer, uint16_t flags)
{
    return kp_build(b, (KpInst){.op = KP_READ, .type = type, .flags = flags, KP_ARGS(pointer)});
}

/* `expected` is 0 but for a compare-and-exchange. */
static KpRef update(KpBuilder *b, KpAtomic kind, KpRef pointer, KpRef expected, KpRef value)
{
    KpRef args[] = {pointer, expected ? expected : value, value};
    return kp_build(b, (KpInst){.op = KP_UPDATE,
                                .type = kp_type_of(b, value),
                                .immediate = kind,
                                .args = args,
                                .arg_count = expected ? 3 : 2});
}

/* As a KpScalar. */
static KpRef as_word(KpBuilder *b, KpRef value)
{
    return kp_is_float(kp_type_of(b, value)) ? kp_bitcast(b, KP_U64, kp_cast(b, KP_F64, value))
                                             : kp_cast(b, KP_U64, value);
}

/* (report, kernel, fault, span, values...) */
static const KpFunction *build_reporter(const KpCompile *c, unsigned count)
{
    KpBuilder b;
    kp_builder_start(&b, c->arena, c->program, "report");
    KpRef report = kp_param(&b, KP_POINTER), kernel = kp_param(&b, KP_U64);
    KpRef fault = kp_param(&b, KP_U32), span = kp_param(&b, KP_U32);
    KpRef claimed = at(&b, report, offsetof(KpDeviceReport, claimed)), zero = kp_int(&b, KP_U32, 0);
    /* Millions of threads may fail at once, and a read is far cheaper than an atomic. */
    KpBranch looks_free =
        kp_if_open(&b, kp_op(&b, KP_EQ, read(&b, KP_U32, claimed, KP_FLAG_ORDERED), zero), 0);
    KpRef before = update(&b, KP_ATOMIC_EXCHANGE, claimed, 0, kp_int(&b, KP_U32, 1));
    KpBranch is_first = kp_if_open(&b, kp_op(&b, KP_EQ, before, zero), 0);
    write_at(&b, report, offsetof(KpDeviceReport, fault), fault);
    write_at(&b, report, offsetof(KpDeviceReport, span), span);
    write_at(&b, report, offsetof(KpDeviceReport, value_count), kp_int(&b, KP_U32, count));
    write_at(&b, report, offsetof(KpDeviceReport, kernel), kernel);
    for (unsigned k = 0; k < count; k++)
        write_at(&b, report, offsetof(KpDeviceReport, values) + k * sizeof(KpScalar),
                 kp_param(&b, KP_U64));
    kp_if_end(&b, &is_first, 0, 0);
    kp_if_end(&b, &looks_free, 0, 0);
    return kp_builder_finish(&b, NULL, 0);
}

static void build_report(KpBuilder *b, Device *d, const KpInst *inst)
{
    bool is_fault = inst->op == KP_FAULT;
    unsigned count = inst->arg_count - is_fault;
    KpRef args[4 + KP_MAX_REPORT_VALUES] = {
        at(b, d->record,
           is_fault ? offsetof(KpDeviceRecord, error) : offsetof(KpDeviceRecord, warning)),
        d->kernel, kp_int(b, KP_U32, inst->immediate),
        is_fault ? inst->args[0] : kp_int(b, KP_U32, inst->span)};
    for (unsigned k = 0; k < count; k++)
        args[4 + k] = as_word(b, inst->args[is_fault + k]);
    if (!d->output.items[count])
        d->output.items[count] = build_reporter(d->c, count);
    kp_call(b, count, d->output.items[count], args);
    if (is_fault) {
        write_at(b, d->record, offsetof(KpDeviceRecord, stop), kp_int(b, KP_U32, 1));
        kp_build(b, (KpInst){.op = KP_EXIT});
    }
}

static void build_print(KpBuilder *b, const Device *d, const KpInst *inst)
{
    KpRef head[] = {d->kernel, kp_int(b, KP_U64, inst->span), kp_int(b, KP_U64, inst->arg_count)};
    int64_t length = (int64_t)KP_COUNT(head) + inst->arg_count;
    KpRef used = at(b, d->record, offsetof(KpDeviceRecord, output_words));
    KpRef first = update(b, KP_ATOMIC_ADD, used, 0, kp_int(b, KP_U64, length));
    KpRef words =
        kp_offset(b, at(b, d->record, offsetof(KpDeviceRecord, output)), first, sizeof(uint64_t));
    KpBranch fits = kp_if_open(b, kp_op_int(b, KP_LE, first, KP_DEVICE_OUTPUT_WORDS - length), 0);
    for (size_t k = 0; k < (size_t)length; k++)
        write_at(b, words, k * sizeof(uint64_t),
                 k < KP_COUNT(head) ? head[k] : as_word(b, inst->args[k - KP_COUNT(head)]));
    kp_if_else(b, &fits);
    KpBranch straddles = kp_if_open(b, kp_op_int(b, KP_LT, first, KP_DEVICE_OUTPUT_WORDS), 0);
    write_at(b, words, 0, kp_int(b, KP_U64, 0));
    kp_if_end(b, &straddles, 0, 0);
    kp_if_end(b, &fits, 0, 0);
}

static void build_poll(KpBuilder *b, Device *d)
{
    if (!d->trips)
        d->trips = kp_slot(b, kp_int(b, KP_U32, 0));
    KpRef trips = kp_op_int(b, KP_ADD, read(b, KP_U32, d->trips, 0), 1);
    write_at(b, d->trips, 0, trips);
    KpBranch is_due = kp_if_open(
        b, kp_op_int(b, KP_EQ, kp_op_int(b, KP_REM, trips, KP_POLL_TRIPS), 0), KP_FLAG_UNLIKELY);
    KpRef stop = read(b, KP_U32, at(b, d->record, offsetof(KpDeviceRecord, stop)), KP_FLAG_ORDERED);
    KpBranch stops = kp_if_open(b, kp_cast(b, KP_BOOL, stop), 0);
    kp_build(b, (KpInst){.op = KP_EXIT});
    kp_if_end(b, &stops, 0, 0);
    kp_if_end(b, &is_due, 0, 0);
}

/* One or two bytes, by exchanging the word that holds them. Allocations are whole words. */
static KpRef update_within_word(KpBuilder *b, KpAtomic kind, KpRef pointer, KpRef expected,
                                KpRef value)
{
    KpType type = kp_type_of(b, value);
    KpRef address = kp_address_of(b, pointer);
    KpRef byte = kp_cast(b, KP_I64, kp_op_int(b, KP_AND, address, 3));
    KpRef shift = kp_op_int(b, KP_MUL, kp_cast(b, KP_U32, byte), 8);
    pointer = kp_offset(b, pointer, kp_op(b, KP_NEG, byte), 1);
    KpRef word = read(b, KP_U32, pointer, KP_FLAG_ORDERED);

    KpLoop retry = kp_loop_open(b, KP_FLAG_BRIEF);
    word = kp_loop_carry(b, &retry, word, 0);
    KpRef old = kp_cast(b, type, kp_op(b, KP_SHR, word, shift));
    KpRef change = kp_op(b, KP_XOR, old, kp_atomic_result(b, kind, old, expected, value));
    change = kp_op(b, KP_SHL, kp_cast(b, KP_U32, kp_cast(b, kp_unsigned_of(type), change)), shift);
    KpRef found =
        update(b, KP_ATOMIC_COMPARE_EXCHANGE, pointer, word, kp_op(b, KP_XOR, word, change));
    kp_loop_close(b, &retry, kp_op(b, KP_NE, found, word), &found, &found);
    return kp_cast(b, type, kp_op(b, KP_SHR, found, shift));
}

static KpRef build_update(KpBuilder *b, const KpInst *inst)
{
    KpAtomic kind = inst->immediate;
    KpRef pointer = inst->args[0], value = inst->args[inst->arg_count - 1], old;
    KpRef expected = kind == KP_ATOMIC_COMPARE_EXCHANGE ? inst->args[1] : 0;
    unsigned bytes = kp_element_bytes(inst->type);
    if (inst->flags & KP_FLAG_ORDERED)
        kp_build(b, (KpInst){.op = KP_FENCE});
    if (bytes < 4) {
        old = update_within_word(b, kind, pointer, expected, value);
    } else {
        /* CUDA has every atomic for unsigned words, and only these for other types. */
        bool needs_type = kind == KP_ATOMIC_MIN || kind == KP_ATOMIC_MAX ||
                          (kind == KP_ATOMIC_ADD && kp_is_float(inst->type));
        KpType type = needs_type ? inst->type : bytes == 4 ? KP_U32 : KP_U64;
        expected = expected ? kp_bitcast(b, type, expected) : 0;
        old = kp_bitcast(b, inst->type,
                         update(b, kind, pointer, expected, kp_bitcast(b, type, value)));
    }
    if (inst->flags & KP_FLAG_ORDERED)
        kp_build(b, (KpInst){.op = KP_FENCE});
    return old;
}

/* A function takes the record and the kernel's token before its own parameters. */
static void build_call(KpRewriter *r, KpRef ref, const KpInst *inst)
{
    const Device *d = r->context;
    KpRef *args = KP_NEW(r->b->arena, KpRef, inst->arg_count + 2);
    args[0] = d->record;
    args[1] = d->kernel;
    for (uint32_t k = 0; k < inst->arg_count; k++)
        args[2 + k] = inst->args[k];
    uint32_t index = REPORTER_COUNT + inst->immediate;
    const KpRef *results = kp_call(r->b, index, d->output.items[index], args);
    for (uint32_t k = 0; k < inst->result_count; k++)
        r->map[kp_result(ref, k)] = results[k];
}

static bool rewrite(KpRewriter *r, KpRef ref, const KpInst *old)
{
    if (kp_region_count(old))
        return false;
    KpInst inst = kp_mapped_inst(r, old);
    switch (inst.op) {
    case KP_ARGUMENT:
        r->map[ref] =
            kp_argument(r->b, inst.type, sizeof(KpDeviceHeader) + inst.immediate, inst.flags);
        return true;
    case KP_ARGUMENTS:
        r->map[ref] = at(r->b, kp_build(r->b, inst), sizeof(KpDeviceHeader));
        return true;
    case KP_FAULT:
    case KP_WARN:
        build_report(r->b, r->context, &inst);
        return true;
    case KP_PRINT:
        build_print(r->b, r->context, &inst);
        return true;
    case KP_POLL:
        build_poll(r->b, r->context);
        return true;
    case KP_UPDATE:
        r->map[ref] = build_update(r->b, &inst);
        return true;
    case KP_CALL:
        build_call(r, ref, &inst);
        return true;
    default:
        return false;
    }
}

void kp_pass_device(KpCompile *c)
{
    Device d = {.c = c};
    while (d.output.count < REPORTER_COUNT)
        KP_PUSH(c->arena, d.output, NULL);
    for (uint32_t index = 0; index < c->functions.count; index++) {
        const KpFunction *function = c->functions.items[index];
        const KpRefs *params = &function->body.params;
        KpBuilder b;
        kp_builder_start(&b, c->arena, c->program, function->name);
        KpRef *args = KP_NEW(c->arena, KpRef, params->count + 1);
        if (function == kp_kernel(c)) {
            d.record = kp_argument(&b, KP_POINTER, offsetof(KpDeviceHeader, record), 0);
            d.kernel = kp_argument(&b, KP_U64, offsetof(KpDeviceHeader, kernel), 0);
            args[0] = kp_argument(&b, KP_I64, offsetof(KpDeviceHeader, thread_count), 0);
        } else {
            d.record = kp_param(&b, KP_POINTER);
            d.kernel = kp_param(&b, KP_U64);
            for (uint32_t k = 0; k < params->count; k++)
                args[k] = kp_param(&b, kp_inst(function, params->items[k])->type);
        }
        d.trips = 0;
        KpRewriter r = kp_rewriter(&b, function, &d.output, rewrite, &d);
        KpRefs results = kp_rewrite_body(&r, args);
        KP_PUSH(c->arena, d.output, kp_builder_finish(&b, results.items, results.count));
    }
    c->functions = d.output;
}
