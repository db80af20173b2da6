#include "service/stops.h"

#include "capture/wire_value.h"
#include "service/describe.h"
#include "service/frames.h"

void stops_announce_hit(void *service, struct debugged_thread *thread, uint64_t breakpoint_id)
{
    auto_arena arena = {0};
    struct rpc_invocation invocation = frames_describe_thread(thread, &arena);
    struct rpc_breakpoint_hit event = {.breakpoint_id = breakpoint_id, .invocation = &invocation};
    event.arguments = frames_arguments(thread, &arena, &event.arguments_count);
    event.cause_count = thread->stop->cause_count;
    event.cause = values_to_wire(thread->stop->cause, event.cause_count, &arena);
    service_broadcast(service, RPC_EVENT_BREAKPOINT_HIT, &event);
}

void stops_announce_step(void *service, struct debugged_thread *thread, uint64_t breakpoint_id)
{
    auto_arena arena = {0};
    struct rpc_invocation invocation = frames_describe_thread(thread, &arena);
    struct rpc_step_completed event = {
        .step_id = thread->step_id,
        .invocation = &invocation,
        .breakpoint_id = breakpoint_id,
        .status = describe_status(thread->step_failure, &arena),
    };
    if (thread->stop)
        event.arguments = frames_arguments(thread, &arena, &event.arguments_count);
    event.cause_count = breakpoint_id && thread->stop ? thread->stop->cause_count : 0;
    event.cause = event.cause_count ? values_to_wire(thread->stop->cause, event.cause_count, &arena) : NULL;
    bool has_arrived = thread->step && !thread->step_failure && !breakpoint_id;
    size_t count = 0;
    const struct value *results = has_arrived ? step_results(thread->step, thread->stop, &arena, &count) : NULL;
    event.result = values_to_wire(results, count, &arena);
    event.further_results = count > 1 ? event.result + 1 : NULL;
    event.further_results_count = MAX(count, 1) - 1;
    service_broadcast(service, RPC_EVENT_STEP_COMPLETED, &event);
}

static bool plan_step(struct debugged_thread *thread, const struct rpc_step_invocation *request,
                      struct step_request *step, GError **error)
{
    static const enum step_kind kinds[] = {
        [RPC_STEP_MODE_INSTRUCTION] = STEP_INSTRUCTION,
        [RPC_STEP_MODE_INTO] = STEP_INTO,
        [RPC_STEP_MODE_OVER] = STEP_OVER,
        [RPC_STEP_MODE_OUT] = STEP_OUT,
        [RPC_STEP_MODE_TO_ADDRESS] = STEP_TO_ADDRESS,
        [RPC_STEP_MODE_TO_LINE] = STEP_TO_LINE,
    };
    if (request->mode >= G_N_ELEMENTS(kinds))
        return fail(error, STATUS_INVALID_ARGUMENT, "there is no step mode %u", request->mode);
    *step = (struct step_request){
        .kind = request->mode == RPC_STEP_MODE_TO_LINE && request->line == 0 ? STEP_PAST_LINE : kinds[request->mode],
        .address = request->address,
        .file = request->file && *request->file ? request->file : NULL,
        .line = request->line,
    };
    if (step->kind == STEP_OUT &&
        !thread_stop_locate(thread->stop, request->frame_index, &step->frame, &step->inline_depth, error))
        return false;
    return step->inline_depth != INLINE_DEPTH_OF_MANAGED ||
           fail(error, STATUS_FAILED_PRECONDITION, "snag steps only in native code; select a native frame");
}

bool handle_step_invocation(struct call *call, GError **error)
{
    const struct rpc_step_invocation *request = call->request.step_invocation;
    struct debugged_thread *thread = service_find_stopped(call->service, request->invocation_id, error);
    struct step_request step;
    if (!thread || !plan_step(thread, request, &step, error))
        return false;
    if (call->service->is_waiting)
        return fail(error, STATUS_FAILED_PRECONDITION, "the command has not started; continue to a breakpoint first");
    if (!threads_begin_step(thread, step, call->session, request->step_id, error))
        return false;
    /* The response comes before the step's end, which can be at once. */
    call->is_deferred = true;
    service_respond(call->session, call->request_id, call->reply, NULL);
    threads_run_step(thread);
    return true;
}
