#include "runtime/cuda/record.h"

#include "ir/device_abi.h"
#include "runtime/cuda/capture.h"
#include "runtime/fault.h"

#include <stdlib.h>
#include <string.h>

/* A KpDeviceRecord without its output. */
typedef struct KpRecordHead {
    uint32_t stop, unused;
    uint64_t output_words;
    KpDeviceReport error, warning;
} KpRecordHead;

#define SAME_PLACE(field) (offsetof(KpRecordHead, field) == offsetof(KpDeviceRecord, field))
_Static_assert(SAME_PLACE(stop) && SAME_PLACE(output_words) && SAME_PLACE(error) &&
                   SAME_PLACE(warning) && sizeof(KpRecordHead) == offsetof(KpDeviceRecord, output),
               "the head must follow the record");

enum { PRINT_KERNEL, PRINT_SPAN, PRINT_COUNT, PRINT_VALUES };

static bool is_blank_head(const KpRecordHead *head)
{
    return !head->error.claimed && !head->warning.claimed && !head->output_words;
}

/* By the side stream, so that it waits for no kernel. */
static bool read_bytes(const KpCudaStream *stream, size_t offset, void *data, size_t size,
                       KpError *error)
{
    KpCuStream side = stream->device->state->side_stream;
    return KP_DRIVER(error, cuMemcpyDtoHAsync, data, stream->record.address + offset, size, side) &&
           KP_DRIVER(error, cuStreamSynchronize, side);
}

/* Not a memset, which may need a multiprocessor when other streams' kernels hold them all. */
static bool write_bytes(KpCuStream by, KpCuAddress address, const void *data, size_t size,
                        KpError *error)
{
    return KP_DRIVER(error, cuMemcpyHtoDAsync, address, data, size, by) &&
           KP_DRIVER(error, cuStreamSynchronize, by);
}

/* The output is read only as far as the head says that it was written. */
static bool clear(KpCuStream by, KpCuAddress address, KpError *error)
{
    return write_bytes(by, address, &(KpRecordHead){0}, sizeof(KpRecordHead), error);
}

static bool allocate(KpCudaStream *stream, KpError *error)
{
    KpRecord *record = &stream->record;
    if (!record->mirror) {
        void *mirror;
        if (!KP_DRIVER(error, cuMemHostAlloc, &mirror, sizeof(KpRecordHead),
                       KP_CU_MEMHOSTALLOC_PORTABLE))
            return false;
        record->mirror = mirror;
    }
    KpCuAddress address;
    if (!KP_DRIVER(error, cuMemAlloc, &address, sizeof(KpDeviceRecord)))
        return false;
    if (!clear(stream->device->state->side_stream, address, error)) {
        kp_driver.cuMemFree(address);
        return false;
    }
    record->address = address;
    return true;
}

/* A token is a function's address, but it comes from memory that an unchecked kernel can spoil. */
static KpCudaFunction *function_of(const KpRecord *record, uint64_t token)
{
    for (size_t i = record->function_count; i-- > 0;)
        if ((uintptr_t)record->functions[i] == token)
            return record->functions[i];
    return NULL;
}

static bool hold(KpRecord *record, KpCudaFunction *function, KpError *error)
{
    if (record->function_count == record->function_capacity) {
        size_t capacity = 2 * record->function_capacity + 8;
        KpCudaFunction **functions = realloc(record->functions, capacity * sizeof *functions);
        if (!functions)
            return kp_fail_for_host_memory(error);
        record->functions = functions;
        record->function_capacity = capacity;
    }
    record->functions[record->function_count++] = kp_cuda_function_retain(function);
    return true;
}

bool kp_record_note_launch(KpCudaStream *stream, KpCudaFunction *function, KpError *error)
{
    KpRecord *record = &stream->record;
    if ((!record->address && !allocate(stream, error)) ||
        (!function_of(record, (uintptr_t)function) && !hold(record, function, error)))
        return false;
    record->launches++;
    return true;
}

bool kp_record_note_launches(KpCudaStream *stream, KpCudaFunction *const *functions, size_t count,
                             uint64_t *ticket, KpError *error)
{
    KpRecord *record = &stream->record;
    bool was_empty = !record->function_count;
    for (size_t i = 0; *ticket <= record->heard_launches && i < count; i++)
        if ((was_empty || !function_of(record, (uintptr_t)functions[i])) &&
            !hold(record, functions[i], error))
            return false;
    *ticket = ++record->launches;
    return true;
}

bool kp_record_note_replay(KpCudaStream *stream, KpCudaFunction *const *functions, size_t count,
                           uint64_t *ticket, KpError *error)
{
    pthread_mutex_lock(&stream->lock);
    bool is_noted = kp_record_note_launches(stream, functions, count, ticket, error);
    pthread_mutex_unlock(&stream->lock);
    return is_noted;
}

bool kp_record_find(KpCudaStream *stream, KpCuAddress *address, KpError *error)
{
    KpContextScope scope;
    if (!stream->record.address && kp_stream_enter(&scope, stream, error)) {
        if (!stream->record.address)
            allocate(stream, error);
        kp_stream_leave(&scope, stream);
    }
    return (*address = stream->record.address);
}

/* Every launch has ended, and been heard. */
static void forget_launches(KpRecord *record)
{
    while (record->function_count)
        kp_cuda_function_release(record->functions[--record->function_count]);
    record->heard_launches = record->launches;
}

bool kp_record_queue_check(KpCudaStream *stream, uint64_t *ticket, KpError *error)
{
    KpRecord *record = &stream->record;
    KpContextScope scope;
    *ticket = 0;
    if (!kp_record_is_unheard(stream))
        return true;
    if (!kp_stream_enter(&scope, stream, error))
        return false;
    *ticket = record->launches;
    bool queued = KP_DRIVER(error, cuMemcpyDtoHAsync, record->mirror, record->address,
                            sizeof(KpRecordHead), stream->handle);
    kp_stream_leave(&scope, stream);
    return queued;
}

/* Another thread's later copy may be landing in the mirror. It can only add to what is there,
 * unless that thread has collected the reports. */
bool kp_record_was_blank(KpCudaStream *stream, uint64_t ticket)
{
    if (!ticket)
        return true;
    pthread_mutex_lock(&stream->lock);
    bool is_blank = is_blank_head(stream->record.mirror);
    if (is_blank && ticket == stream->record.launches)
        forget_launches(&stream->record);
    pthread_mutex_unlock(&stream->lock);
    return is_blank;
}

bool kp_record_peek(KpCudaStream *stream, bool *is_blank, KpError *error)
{
    KpContextScope scope;
    KpRecordHead head;
    if (!kp_context_enter(&scope, stream->device, error))
        return false;
    bool was_read = read_bytes(stream, 0, &head, sizeof head, error);
    *is_blank = was_read && is_blank_head(&head);
    kp_context_leave(&scope);
    return was_read;
}

bool kp_record_settle(KpCudaStream *stream)
{
    KpContextScope scope;
    if (!kp_stream_enter(&scope, stream, NULL))
        return false;
    bool is_settled = !kp_handle_is_captured(stream->handle) &&
                      kp_driver.cuStreamQuery(stream->handle) == KP_CUDA_SUCCESS;
    if (is_settled && kp_record_is_unheard(stream) && kp_record_peek(stream, &is_settled, NULL) &&
        is_settled)
        forget_launches(&stream->record);
    is_settled = is_settled && !kp_record_is_unheard(stream);
    kp_stream_leave(&scope, stream);
    return is_settled;
}

static const KpPosition *position_of(const KpRecord *record, uint64_t token, uint64_t span)
{
    const KpCudaFunction *function = function_of(record, token);
    return function ? kp_program_position(function->program, (uint32_t)span) : NULL;
}

static void describe(const KpRecord *record, const KpDeviceReport *report, KpError *first)
{
    if (!report->claimed || first->kind)
        return;
    if (function_of(record, report->kernel) && report->value_count <= KP_MAX_REPORT_VALUES)
        kp_describe_fault(first, position_of(record, report->kernel, report->span),
                          (KpFault)report->fault, report->values, report->value_count);
    if (!first->kind)
        kp_error_set(first, KP_ERROR_RUNTIME, NULL,
                     "a kernel wrote outside its arrays; turn bounds checks on to find where");
}

bool kp_record_peek_fault(KpCudaStream *stream, KpError *fault, KpError *error)
{
    KpContextScope scope;
    KpRecordHead head;
    if (!kp_stream_enter(&scope, stream, error))
        return false;
    bool was_read = read_bytes(stream, 0, &head, sizeof head, error);
    if (was_read)
        describe(&stream->record, &head.error, fault);
    kp_stream_leave(&scope, stream);
    return was_read;
}

static bool format_prints(const KpRecord *record, const uint64_t *words, size_t count,
                          KpOutput *output)
{
    for (size_t at = 0; at + PRINT_VALUES <= count && words[at + PRINT_KERNEL];) {
        const uint64_t *print = words + at;
        uint64_t value_count = print[PRINT_COUNT];
        if (value_count > KP_MAX_PRINT_ARGUMENTS || at + PRINT_VALUES + value_count > count)
            break;
        KpScalar values[KP_MAX_PRINT_ARGUMENTS] = {0};
        memcpy(values, print + PRINT_VALUES, value_count * sizeof *values);
        const KpPosition *position = position_of(record, print[PRINT_KERNEL], print[PRINT_SPAN]);
        if (position && position->note && !kp_output_print(output, position->note, values))
            return false;
        at += PRINT_VALUES + value_count;
    }
    return true;
}

static bool take_prints(const KpCudaStream *stream, size_t count, KpOutput *output, KpError *error)
{
    uint64_t *words = malloc(count * sizeof *words);
    if (!words)
        return kp_fail_for_host_memory(error);
    bool taken =
        read_bytes(stream, sizeof(KpRecordHead), words, count * sizeof *words, error) &&
        (format_prints(&stream->record, words, count, output) || kp_fail_for_host_memory(error));
    free(words);
    return taken;
}

static bool take_reports(KpCudaStream *stream, KpReports *reports, KpError *error)
{
    KpRecord *record = &stream->record;
    KpRecordHead head;
    if (!KP_DRIVER(error, cuStreamSynchronize, stream->handle) ||
        !read_bytes(stream, 0, &head, sizeof head, error))
        return false;
    if (!is_blank_head(&head)) {
        bool overflowed = head.output_words > KP_DEVICE_OUTPUT_WORDS;
        size_t count = overflowed ? KP_DEVICE_OUTPUT_WORDS : head.output_words;
        reports->dropped_prints |= overflowed;
        describe(record, &head.error, &reports->fault);
        describe(record, &head.warning, &reports->warning);
        /* On the stream itself, so that it cannot wipe a later fault, even if its wait fails. */
        if ((count && !take_prints(stream, count, &reports->output, error)) ||
            !clear(stream->handle, record->address, error))
            return false;
    }
    forget_launches(record);
    return true;
}

bool kp_record_collect(KpCudaStream *stream, KpReports *reports, KpError *error)
{
    KpContextScope scope;
    if (!kp_stream_enter(&scope, stream, error))
        return false;
    bool collected = !kp_record_is_unheard(stream) || take_reports(stream, reports, error);
    kp_stream_leave(&scope, stream);
    return collected;
}

/* The lock comes after the write, because a launch may hold it while it waits for room behind the
 * kernels that are to stop. */
void kp_record_stop(KpCudaStream *stream)
{
    const uint32_t stop = 1;
    KpCuAddress address = stream->record.address + offsetof(KpDeviceRecord, stop);
    KpContextScope scope;
    if (!kp_record_is_unheard(stream) || kp_is_captured(stream) ||
        !kp_context_enter(&scope, stream->device, NULL))
        return;
    write_bytes(stream->device->state->side_stream, address, &stop, sizeof stop, NULL);
    pthread_mutex_lock(&stream->lock);
    kp_driver.cuMemsetD32Async(address, 0, 1, stream->handle);
    kp_stream_leave(&scope, stream);
}
