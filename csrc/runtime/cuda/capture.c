/* The captures in progress, and the work that must wait until there are none. */
#include "runtime/cuda/capture.h"

_Atomic unsigned kp_recording_count;
atomic_bool kp_has_seen_external_capture;

static pthread_mutex_t lock;
static KpRecording *recordings;

static pthread_mutex_t deferral_lock = PTHREAD_MUTEX_INITIALIZER; /* comes after every other */
static _Atomic(KpDeferred *) deferred;

static void make_lock(void)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

void kp_lock_captures(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_lock);
    pthread_mutex_lock(&lock);
}

void kp_unlock_captures(void)
{
    pthread_mutex_unlock(&lock);
}

static bool fail_as_invalidated(KpError *error)
{
    return kp_error_set(error, KP_ERROR_RUNTIME, NULL,
                        "the CUDA graph capture failed, because a call that the driver does not "
                        "allow during one was made, as by another library that allocated, waited "
                        "or used the legacy default stream");
}

/* cuStreamIsCapturing comes first, as only that promises to leave the
 * capture valid when it is asked about the legacy stream. */
bool kp_read_capture(KpCuStream handle, uint64_t *id, KpError *error)
{
    unsigned status;
    *id = 0;
    KpCuResult result = kp_driver.cuStreamIsCapturing(handle, &status);
    if (result == KP_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        return kp_error_set(error, KP_ERROR_RUNTIME, NULL,
                            "the legacy default stream cannot be used while a graph is being "
                            "captured on its device");
    if (!kp_driver_check("cuStreamIsCapturing", result, error))
        return false;
    if (status == KP_CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return fail_as_invalidated(error);
    return status == KP_CU_STREAM_CAPTURE_STATUS_NONE ||
           KP_DRIVER(error, cuStreamGetCaptureInfo, handle, &status, id, NULL, NULL, NULL);
}

bool kp_read_stream_capture(KpCudaStream *stream, uint64_t *id, KpError *error)
{
    KpContextScope scope;
    if (!kp_stream_enter(&scope, stream, error))
        return false;
    bool is_known = kp_read_capture(stream->handle, id, error);
    kp_stream_leave(&scope, stream);
    return is_known;
}

bool kp_share_a_capture(KpCuStream a, KpCuStream b)
{
    uint64_t first, second;
    KpError ignored = {0};
    bool is_shared = kp_read_capture(a, &first, &ignored) &&
                     kp_read_capture(b, &second, &ignored) && first == second;
    kp_error_clear(&ignored);
    return is_shared;
}

KpRecording *kp_recordings(void)
{
    return recordings;
}

KpRecording *kp_find_recording(uint64_t id)
{
    KpRecording *recording = recordings;
    while (recording && recording->id != id)
        recording = recording->next;
    return recording;
}

/* The driver is asked before the lock is taken, as the stream's may be held for a long time. */
bool kp_search_recordings(KpCudaStream *stream, KpRecording **recording, KpError *error)
{
    uint64_t id;
    if (!kp_read_stream_capture(stream, &id, error))
        return false;
    if (!id)
        return true;
    kp_lock_captures();
    if (!(*recording = kp_find_recording(id)))
        kp_unlock_captures();
    return true;
}

bool kp_handle_is_captured(KpCuStream handle)
{
    unsigned status = KP_CU_STREAM_CAPTURE_STATUS_NONE;
    KpCuResult result = kp_driver.cuStreamIsCapturing(handle, &status);
    return result == KP_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
           (result == KP_CUDA_SUCCESS && status != KP_CU_STREAM_CAPTURE_STATUS_NONE);
}

bool kp_is_captured_by_anyone(KpCudaStream *stream)
{
    KpContextScope scope;
    if (!kp_stream_enter(&scope, stream, NULL))
        return false;
    bool is_captured = kp_handle_is_captured(stream->handle);
    kp_stream_leave(&scope, stream);
    return is_captured;
}

bool kp_is_captured(KpCudaStream *stream)
{
    return kp_recording_count && kp_is_captured_by_anyone(stream);
}

bool kp_refuse_unknown_capture(KpError *error)
{
    return kp_error_set(error, KP_ERROR_RUNTIME, NULL,
                        "another library is capturing a graph on the stream; call capture_begin "
                        "with external=True");
}

bool kp_cuda_stream_is_capturing(KpCudaStream *stream)
{
    KpContextScope scope;
    unsigned status;
    if (!kp_stream_enter(&scope, stream, NULL))
        return false;
    bool is_known = KP_DRIVER(NULL, cuStreamIsCapturing, stream->handle, &status);
    kp_stream_leave(&scope, stream);
    return is_known && status != KP_CU_STREAM_CAPTURE_STATUS_NONE;
}

bool kp_cuda_device_is_capturing(const KpCudaDevice *device)
{
    if (!kp_recording_count || !kp_driver_is_ours(NULL))
        return false;
    bool is_capturing = false;
    kp_lock_captures();
    for (const KpRecording *recording = recordings; recording; recording = recording->next)
        KP_EACH (member, recording->members)
            is_capturing = is_capturing ||
                           (member->stream->device == device && kp_is_captured(member->stream));
    kp_unlock_captures();
    return is_capturing;
}

bool kp_read_frontier(KpCuStream stream, KpFrontier *frontier, KpError *error)
{
    unsigned status;
    return KP_DRIVER(error, cuStreamGetCaptureInfo, stream, &status, NULL, &frontier->graph,
                     &frontier->nodes, &frontier->count) &&
           (status == KP_CU_STREAM_CAPTURE_STATUS_ACTIVE || fail_as_invalidated(error));
}

bool kp_set_frontier(KpCuStream stream, KpCuNode *nodes, size_t count, KpError *error)
{
    return KP_DRIVER(error, cuStreamUpdateCaptureDependencies, stream, nodes, count,
                     KP_CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

static KpCuStream exchange_handle(KpCudaStream *stream, KpCuStream handle)
{
    pthread_mutex_lock(&stream->lock);
    KpCuStream previous = stream->handle;
    stream->handle = handle;
    pthread_mutex_unlock(&stream->lock);
    return previous;
}

/* A stream with a lent handle must not be closed, so it gets a reference. */
bool kp_add_member(KpRecording *recording, KpCudaStream *stream, bool lends_handle, KpError *error)
{
    KpParticipant member = {.stream = stream};
    if (!KP_RESERVE(recording->members, error))
        return false;
    if (lends_handle) {
        if (!KP_DRIVER(error, cuStreamCreateWithPriority, &member.lent, KP_CU_STREAM_NON_BLOCKING,
                       stream->priority))
            return false;
        member.own = exchange_handle(kp_cuda_stream_retain(stream), member.lent);
    }
    return KP_APPEND(recording->members, error, member);
}

void kp_close_recording(KpRecording *recording)
{
    KP_EACH (member, recording->members) {
        if (member->lent) {
            kp_driver.cuStreamDestroy(exchange_handle(member->stream, member->own));
            kp_cuda_stream_release(member->stream);
        }
    }
    KpRecording **link = &recordings;
    while (*link != recording)
        link = &(*link)->next;
    *link = recording->next;
    if (!recording->outer)
        recording->graph->recording = NULL;
    kp_recording_count--;
    free(recording->members.items);
    free(recording);
}

/* Before the driver's capture begins, so that nothing is freed on the stream from then on. */
KpRecording *kp_open_recording(KpCudaGraph *graph, KpTrace *trace, KpCudaStream *stream,
                               KpRecording *outer, bool lends_handle, KpError *error)
{
    KpRecording *recording = malloc(sizeof *recording);
    if (!recording) {
        kp_fail_for_host_memory(error);
        return NULL;
    }
    *recording = (KpRecording){graph, trace, outer, recordings, .thread = pthread_self()};
    recordings = recording;
    if (!outer)
        graph->recording = recording;
    kp_recording_count++;
    if (kp_add_member(recording, stream, lends_handle, error))
        return recording;
    kp_close_recording(recording);
    return NULL;
}

static KpRecording *start(KpRecording *recording, KpCuGraph body, KpError *error)
{
    if (!recording)
        return NULL;
    KpCuStream handle = kp_origin_of(recording)->handle;
    unsigned mode = recording->graph->mode;
    bool has_begun =
        body ? KP_DRIVER(error, cuStreamBeginCaptureToGraph, handle, body, NULL, NULL, 0, mode)
             : KP_DRIVER(error, cuStreamBeginCapture, handle, mode);
    if (has_begun && kp_read_capture(handle, &recording->id, error))
        return recording;
    KpCuGraph made = NULL;
    if (has_begun && KP_DRIVER(NULL, cuStreamEndCapture, handle, &made) && !body)
        kp_driver.cuGraphDestroy(made);
    kp_close_recording(recording);
    return NULL;
}

KpRecording *kp_begin_apart(KpCudaGraph *graph, KpTrace *trace, KpCudaStream *stream,
                            KpRecording *outer, KpCuGraph body, KpError *error)
{
    return start(kp_open_recording(graph, trace, stream, outer, true, error), body, error);
}

bool kp_check_capture_end(KpCuResult result, KpError *error)
{
    if (result == KP_CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        return fail_as_invalidated(error);
    if (result == KP_CUDA_ERROR_STREAM_CAPTURE_UNJOINED)
        return kp_error_set(error, KP_ERROR_RUNTIME, NULL,
                            "the CUDA graph capture failed, because work that was forked to "
                            "another stream was not joined; make the capturing stream wait for it "
                            "before the capture ends");
    return kp_driver_check("cuStreamEndCapture", result, error);
}

/* A failure ends the capture too, as a rule. If not, the stream would be lost for good. */
static KpCuResult end_capture(const KpRecording *recording, KpCuGraph *made)
{
    KpCuStream handle = kp_origin_of(recording)->handle;
    KpCuResult result = kp_driver.cuStreamEndCapture(handle, made);
    return result != KP_CUDA_SUCCESS && kp_handle_is_captured(handle)
               ? kp_driver.cuStreamEndCapture(handle, made)
               : result;
}

bool kp_end_recording(KpRecording *recording, KpError *error)
{
    KpCudaGraph *graph = recording->graph;
    KpCuGraph made = NULL;
    bool is_traced = kp_close_trace(recording, error);
    bool has_ended = kp_check_capture_end(end_capture(recording, &made), error);
    if (!recording->outer && has_ended)
        graph->handle = made;
    graph->is_spoiled |= !is_traced || !has_ended;
    kp_close_recording(recording);
    return is_traced && has_ended;
}

static bool check_can_begin(KpCudaStream *stream, KpError *error)
{
    uint64_t id;
    if (kp_cuda_stream_handle(stream) == KP_LEGACY_STREAM)
        return kp_error_set(error, KP_ERROR_RUNTIME, NULL,
                            "a graph cannot be captured on the legacy default stream; use a Stream "
                            "of its own");
    return kp_read_stream_capture(stream, &id, error) &&
           (!id || kp_error_set(error, KP_ERROR_RUNTIME, NULL,
                                "a graph is already being captured on this stream; if another "
                                "library began that, pass external=True"));
}

static bool begin_own(KpCudaGraph *graph, KpError *error)
{
    KpCudaStream *stream = graph->home;
    return check_can_begin(stream, error) && kp_mark_past(stream, error) &&
           start(kp_open_recording(graph, &graph->trace, stream, NULL, false, error), NULL, error);
}

static KpCudaGraph *begin(KpCudaStream *stream, unsigned mode,
                          bool (*how)(KpCudaGraph *, KpError *), KpError *error)
{
    KpContextScope scope;
    kp_settle_captures();
    if (!kp_context_enter(&scope, stream->device, error))
        return NULL;
    kp_lock_captures();
    KpCudaGraph *graph = kp_new_graph(stream, mode, error);
    bool has_begun = graph && how(graph, error);
    kp_unlock_captures();
    kp_context_leave(&scope);
    if (has_begun)
        return graph;
    kp_cuda_graph_release(graph);
    return NULL;
}

KpCudaGraph *kp_cuda_capture_begin(KpCudaStream *stream, unsigned mode, bool may_pause,
                                   KpError *error)
{
    KpCudaGraph *graph = begin(stream, mode, begin_own, error);
    if (graph)
        graph->may_pause = may_pause;
    return graph;
}

KpCudaGraph *kp_cuda_capture_adopt(KpCudaStream *stream, KpError *error)
{
    kp_has_seen_external_capture = true;
    return begin(stream, KP_CU_STREAM_CAPTURE_MODE_RELAXED, kp_join_external, error);
}

static bool end_own(KpCudaGraph *graph, KpError *error)
{
    KpRecording *recording = graph->recording;
    if (!recording)
        return kp_error_set(error, KP_ERROR_RUNTIME, NULL, "the capture has already ended");
    for (const KpRecording *other = recordings; other; other = other->next)
        if (other->outer == recording)
            return kp_error_set(error, KP_ERROR_RUNTIME, NULL,
                                "a capture cannot end inside the body of a conditional");
    if (graph->mode != KP_CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal(recording->thread, pthread_self()))
        return kp_error_set(error, KP_ERROR_RUNTIME, NULL,
                            "a capture must end on the thread that began it");
    return kp_end_recording(recording, error) &&
           (!graph->is_spoiled ||
            kp_error_set(error, KP_ERROR_RUNTIME, NULL,
                         "the CUDA graph capture failed, because of an earlier error in it"));
}

bool kp_cuda_capture_end(KpCudaGraph *graph, KpError *error)
{
    KpContextScope scope;
    if (!kp_context_enter(&scope, graph->home->device, error))
        return false;
    kp_lock_captures();
    bool has_ended = graph->is_external || end_own(graph, error);
    kp_unlock_captures();
    kp_context_leave(&scope);
    kp_settle_captures();
    return has_ended;
}

void kp_cuda_graph_release(KpCudaGraph *graph)
{
    if (!graph || !kp_driver_is_ours(NULL))
        return;
    if (graph->is_external) {
        graph->owners--;
    } else {
        KpError ignored = {0};
        if (graph->recording)
            kp_cuda_capture_end(graph, &ignored);
        kp_error_clear(&ignored);
        if (!graph->recording) /* or else only another thread could have ended it */
            kp_destroy_graph(graph);
    }
    kp_settle_captures();
}

bool kp_cuda_allow_array(KpCudaStream *stream, KpError *error)
{
    KpRecording *recording;
    if (!kp_lock_recording(stream, &recording, error))
        return false;
    if (!recording)
        return true;
    bool is_allowed = !recording->outer;
    recording->graph->has_arrays |= is_allowed;
    kp_unlock_captures();
    return is_allowed ||
           kp_error_set(error, KP_ERROR_RUNTIME, NULL,
                        "on CUDA, the body of a conditional cannot hold a memory allocation; "
                        "allocate the array before capture_if or capture_while");
}

void kp_put_off(KpDeferred *work, void (*run)(KpDeferred *))
{
    pthread_mutex_lock(&deferral_lock);
    *work = (KpDeferred){run, deferred};
    deferred = work;
    pthread_mutex_unlock(&deferral_lock);
}

bool kp_defer(KpDeferred *work, void (*run)(KpDeferred *))
{
    if (!kp_recording_count)
        return false;
    kp_put_off(work, run);
    return true;
}

void kp_settle_captures(void)
{
    kp_release_external_graphs();
    if (!deferred || kp_recording_count || !kp_driver_is_ours(NULL))
        return;
    pthread_mutex_lock(&deferral_lock);
    KpDeferred *work = atomic_exchange(&deferred, NULL);
    pthread_mutex_unlock(&deferral_lock);
    for (KpDeferred *next; work; work = next) {
        next = work->next;
        work->run(work);
    }
}
