/* Branches and loops in a graph. A branch is two IF nodes, since one with two bodies needs a newer
 * driver. One kernel sets both, so the first body may change the condition. */
#include "base/embed.h"
#include "ir/device_abi.h"
#include "native/parameters.h"
#include "runtime/cuda/capture.h"
#include "runtime/cuda/native.h"
#include "runtime/cuda/view.h"

KP_EMBED(kp_condition_text, "csrc/native/condition.cu");

typedef struct Builder {
    KpCudaStream *stream;
    KpCudaFunction *setter;
    const KpCudaConditional *conditional;
    KpRecording *outer;
    KpConditionParameter parameter;
    KpCommand command;
    KpCuGraph bodies[2];
    KpCuNode last_node;
    bool has_failed; /* the host is then asked for no more bodies */
} Builder;

static bool launch_setter(const Builder *builder, const KpConditionParameter *parameter,
                          KpError *error)
{
    KpCommand command = {KP_COMMAND_LAUNCH, .launch = {builder->setter, 1, 1, parameter}};
    return kp_issue(builder->stream->handle, &command, error);
}

static bool add_node(Builder *builder, unsigned body, KpError *error)
{
    KpCuStream handle = builder->stream->handle;
    KpCuNodeParameters parameters = {
        .type = KP_CU_GRAPH_NODE_TYPE_CONDITIONAL,
        .conditional = {.handle = builder->parameter.handles[body],
                        .type = builder->conditional->is_loop ? KP_CU_GRAPH_COND_TYPE_WHILE
                                                              : KP_CU_GRAPH_COND_TYPE_IF,
                        .size = 1,
                        .context = builder->stream->device->state->context}};
    KpFrontier frontier;
    if (!kp_read_frontier(handle, &frontier, error) ||
        !KP_DRIVER(error, cuGraphAddNode, &builder->last_node, frontier.graph, frontier.nodes, NULL,
                   frontier.count, &parameters))
        return false;
    builder->bodies[body] = parameters.conditional.bodies[0];
    return kp_set_frontier(handle, &builder->last_node, 1, error);
}

static bool add_handle(Builder *builder, unsigned body, KpError *error)
{
    KpFrontier frontier;
    uint64_t handle;
    if (!kp_read_frontier(builder->stream->handle, &frontier, error) ||
        !KP_DRIVER(error, cuGraphConditionalHandleCreate, &handle, frontier.graph,
                   builder->stream->device->state->context, 0, 0))
        return false;
    builder->parameter.handles[body] = handle;
    builder->parameter.has_node[body] = true;
    return true;
}

/* All the nodes come before any body, so that a body that fails leaves a whole graph. */
static bool add_nodes(Builder *builder, KpError *error)
{
    KpCudaGraph *graph = builder->outer->graph;
    KpCudaStream *stream = builder->stream;
    const bool *has_body = builder->conditional->has_body;
    KpCuAddress record;
    size_t first_edge, depth = 0;
    for (const KpRecording *recording = builder->outer; recording; recording = recording->outer)
        depth++;
    if (depth > KP_MAX_GRAPH_DEPTH)
        return kp_error_set(error, KP_ERROR_RUNTIME, NULL,
                            "branches and loops nest at most %d deep in a graph",
                            KP_MAX_GRAPH_DEPTH);
    if (builder->conditional->is_loop) {
        if (!kp_find_record(graph, stream, &record, error))
            return false;
        builder->parameter.stop = (void *)(uintptr_t)(record + offsetof(KpDeviceRecord, stop));
    }
    KpTrace *first = has_body[0] ? calloc(1, sizeof *first) : NULL;
    KpTrace *second = has_body[1] ? calloc(1, sizeof *second) : NULL;
    builder->command.conditional.bodies[0] = first;
    builder->command.conditional.bodies[1] = second;
    graph->has_conditionals = true;
    if (((has_body[0] == !!first && has_body[1] == !!second) || kp_fail_for_host_memory(error)) &&
        kp_open_step(builder->outer, stream, &first_edge, error) &&
        (!has_body[0] || add_handle(builder, 0, error)) &&
        (!has_body[1] || add_handle(builder, 1, error)) &&
        launch_setter(builder, &builder->parameter, error) &&
        (!has_body[0] || add_node(builder, 0, error)) &&
        (!has_body[1] || add_node(builder, 1, error)) &&
        kp_close_step(builder->outer, stream, &builder->command, first_edge, error))
        return true; /* NOLINT(clang-analyzer-unix.Malloc): the step has the bodies */
    free(first);
    free(second);
    graph->is_spoiled = true;
    return false;
}

/* A body that is left unjoined would take the whole graph with it. */
static bool join_forks(KpRecording *recording, KpCudaStream *stream, KpError *error)
{
    for (size_t i = 1; i < recording->members.count; i++)
        if (!kp_cuda_stream_wait_stream(stream, recording->members.items[i].stream, error))
            return false;
    return true;
}

/* Another library that took the stream's handle earlier adds its work after the node, not in it. */
static bool check_outer_is_untouched(const Builder *builder, KpError *error)
{
    KpFrontier frontier;
    if (!kp_read_frontier(builder->stream->handle, &frontier, error))
        return false;
    return (frontier.count == 1 && frontier.nodes[0] == builder->last_node) ||
           kp_error_set(error, KP_ERROR_RUNTIME, NULL,
                        "in the body of a conditional, work was queued on the handle that the "
                        "stream had outside it; read `cuda_stream` again inside the body");
}

/* A loop ends by setting its condition. Not every driver takes an empty body, so such a branch gets
 * a setter that sets nothing. */
static bool add_last_node(const Builder *builder, KpError *error)
{
    if (builder->conditional->is_loop)
        return launch_setter(builder, &builder->parameter, error);
    KpFrontier frontier;
    return kp_read_frontier(builder->stream->handle, &frontier, error) &&
           (frontier.count || launch_setter(builder, &(KpConditionParameter){0}, error));
}

static bool end_body(Builder *builder, KpRecording *recording, bool is_whole, KpError *error)
{
    KpCudaGraph *graph = recording->graph;
    if (!is_whole) {
        builder->parameter.condition = NULL;
        graph->is_opaque |= builder->conditional->is_loop; /* a trace could not say that */
    }
    /* The setter is no part of the trace, since adding the loop again adds another. */
    bool is_closed = join_forks(recording, builder->stream, error) &&
                     kp_close_trace(recording, error) && add_last_node(builder, error);
    bool has_ended =
        kp_end_recording(recording, error) && is_closed && check_outer_is_untouched(builder, error);
    graph->is_spoiled |= !has_ended;
    return has_ended;
}

static bool fill_body(Builder *builder, unsigned body, KpError *error)
{
    const KpCudaConditional *conditional = builder->conditional;
    KpCudaDevice *device = builder->stream->device;
    KpContextScope scope;
    if (!kp_context_enter(&scope, device, error))
        return false;
    kp_lock_captures();
    KpRecording *recording =
        kp_begin_apart(builder->outer->graph, builder->command.conditional.bodies[body],
                       builder->stream, builder->outer, builder->bodies[body], error);
    builder->outer->graph->is_spoiled |= !recording;
    kp_unlock_captures();
    kp_context_leave(&scope);
    if (!recording)
        return false;

    bool is_whole = !builder->has_failed && conditional->fill(conditional->context, body, error);

    KpError later = {0};
    /* A body that is not ended leaves its stream capturing for good, so it gets a second try. */
    bool has_entered = kp_context_enter(&scope, device, NULL);
    has_entered = has_entered || kp_context_enter(&scope, device, NULL);
    kp_lock_captures();
    bool has_ended = end_body(builder, recording, is_whole, is_whole ? error : &later);
    kp_unlock_captures();
    if (has_entered)
        kp_context_leave(&scope);
    kp_error_clear(&later);
    return is_whole && has_ended;
}

/* The host may go on capturing after a failure, so the second body is never left empty. */
static bool fill_bodies(Builder *builder, KpError *error)
{
    KpError later = {0};
    for (unsigned body = 0; body < 2; body++)
        if (builder->conditional->has_body[body] &&
            !(builder->has_failed && builder->outer->graph->is_spoiled))
            builder->has_failed = !fill_body(builder, body, builder->has_failed ? &later : error);
    kp_error_clear(&later);
    return !builder->has_failed;
}

bool kp_add_conditional(KpCudaStream *stream, KpCudaFunction *setter,
                        const KpCudaConditional *conditional, KpError *error)
{
    const int *condition = (const int *)conditional->condition.data;
    Builder builder = {stream, setter, conditional, .parameter = {.condition = condition},
                       .command = {KP_COMMAND_CONDITIONAL,
                                   .conditional = {setter, condition, conditional->is_loop}}};
    if (!kp_lock_recording(stream, &builder.outer, error))
        return false;
    if (!builder.outer)
        return kp_error_set(error, KP_ERROR_RUNTIME, NULL,
                            "the stream is not part of the graph that is being captured; make it "
                            "wait for the stream that is");
    KpContextScope scope;
    bool is_added = kp_context_enter(&scope, stream->device, error);
    if (is_added) {
        is_added = add_nodes(&builder, error);
        kp_context_leave(&scope);
    }
    kp_unlock_captures();
    return is_added && fill_bodies(&builder, error);
}

bool kp_cuda_capture_conditional(const KpCudaTransfer *transfer,
                                 const KpCudaConditional *conditional, KpError *error)
{
    static const KpNativeKernel kernel = {kp_condition_text, "set_condition",
                                          "KpConditionParameter"};
    int version = kp_cuda_driver_version();
    if (version < KP_CUDA_HAS_CONDITIONALS)
        return kp_error_set(
            error, KP_ERROR_RUNTIME, NULL,
            "conditional graph nodes need a driver for CUDA 12.4 or later, and this "
            "one is for %d.%d",
            version / 1000, version % 1000 / 10);
    if ((uintptr_t)conditional->condition.data % sizeof(int32_t))
        return kp_error_set(error, KP_ERROR_VALUE, NULL,
                            "on CUDA, a condition must be aligned to 4 bytes");
    if (!conditional->has_body[0] && !conditional->has_body[1])
        return true;
    KpCudaStream *stream = transfer->stream;
    KpCudaFunction *setter =
        kp_load_native(transfer, stream, "a conditional in a graph", &kernel, error);
    return setter && kp_view_use(transfer, &conditional->condition, stream, 0, error) &&
           kp_add_conditional(stream, setter, conditional, error);
}
