#include "stream.h"

#include <time.h>

struct CUevent_st {
    Object object;
    bool has_timing;
    Point point; /* of the latest record */
    unsigned record_count;
    double milliseconds;
};

typedef struct Record {
    Work work;
    CUevent event;
    unsigned number;
} Record;

static bool run_record(Work *work, Device *device)
{
    (void)device;
    Record *record = (Record *)work;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (record->number == record->event->record_count)
        record->event->milliseconds = 1e3 * now.tv_sec + 1e-6 * now.tv_nsec;
    return true;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    ENTER(CONTEXT);
    REQUIRE(!(flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)), INVALID_VALUE,
            "unknown flags %#x", flags);
    *event = new_object(EVENT, sizeof **event, current);
    (*event)->has_timing = !(flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    ENTER(CONTEXT);
    TRY(check_object(event, EVENT));
    destroy_object(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ENTER(CONTEXT);
    TRY(check_object(event, EVENT) ?: resolve_stream(&stream));
    REQUIRE(event->object.device == stream->object.device, INVALID_HANDLE,
            "the event and the stream are of different contexts");
    Record *record = new_work(sizeof *record, run_record);
    record->event = event;
    record->number = ++event->record_count;
    enqueue(stream, record);
    event->point = end_of(stream);
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    ENTER(INIT);
    TRY(check_object(event, EVENT));
    return poll_point(event->point);
}

CUresult cuEventSynchronize(CUevent event)
{
    ENTER(INIT);
    TRY(check_object(event, EVENT));
    return finish(event->point);
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    ENTER(CONTEXT);
    TRY(check_object(start, EVENT) ?: check_object(end, EVENT));
    REQUIRE(start->has_timing && end->has_timing, INVALID_HANDLE, "an event has no timing");
    REQUIRE(start->record_count && end->record_count, INVALID_HANDLE, "an event was not recorded");
    REQUIRE(start->object.device == end->object.device, INVALID_HANDLE,
            "the events are of different contexts");
    if (!has_passed(start->point) || !has_passed(end->point))
        return CUDA_ERROR_NOT_READY;
    *milliseconds = (float)(end->milliseconds - start->milliseconds);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    ENTER(CONTEXT);
    TRY(check_object(event, EVENT) ?: resolve_stream(&stream));
    REQUIRE(!flags, INVALID_VALUE, "unknown flags %#x", flags);
    enqueue_wait(stream, event->point);
    return CUDA_SUCCESS;
}
