/* Running, stopping and stepping threads, and what the service says of them. */
#include "capture/wire_value.h"
#include "dap/adapter.h"
#include "output/text.h"
#include "service/inquiries.h"

bool dap_configuration_done(struct adapter *adapter, struct dap_request *request G_GNUC_UNUSED, GError **error)
{
    adapter->is_configured = true;
    dap_review_catch(adapter);
    return client_run(adapter->client, (struct rpc_call){.kind = RPC_CALL_MAKE_READY}, error);
}

bool dap_threads(struct adapter *adapter, struct dap_request *request, GError **error)
{
    const struct rpc_reply *reply =
        client_call(adapter->client, (struct rpc_call){.kind = RPC_CALL_LIST_INVOCATIONS}, &request->arena, error);
    json_t *threads = json_array();
    for (size_t i = 0; reply && i < reply->list_invocations_reply->invocations_count; i++) {
        const struct rpc_invocation *thread = &reply->list_invocations_reply->invocations[i];
        g_autofree char *name = g_strdup_printf("%s %d", thread->comm ?: "", thread->tid);
        json_array_append_new(threads, json_pack("{s:i, s:o}", "id", thread->tid, "name", dap_text(name)));
    }
    json_object_set_new(request->body, "threads", threads);
    return reply;
}

bool dap_continue(struct adapter *adapter, struct dap_request *request, GError **error)
{
    const json_t *is_single = json_object_get(request->arguments, "singleThread");
    bool only_one = is_single ? json_is_true(is_single) : adapter->continues_one_thread;
    json_object_set_new(request->body, "allThreadsContinued", json_boolean(!only_one));
    if (only_one) {
        const struct rpc_invocation *thread = dap_find_thread(adapter, request, error);
        if (!thread || !client_resume(adapter->client, thread->invocation_id, error))
            return false;
        dap_mark_running(adapter, thread->invocation_id);
        return true;
    }
    /* Only those that the editor knows of: a hit that is still on its way has to stop its thread. */
    g_autoptr(GList) stopped = g_hash_table_get_keys(adapter->stopped);
    for (GList *link = stopped; link; link = link->next) {
        client_resume(adapter->client, GPOINTER_TO_SIZE(link->data), NULL);
        dap_mark_running(adapter, GPOINTER_TO_SIZE(link->data));
    }
    return true;
}

/* The thread may be slow to stop, so the answer is the `stopped` event. */
bool dap_pause(struct adapter *adapter, struct dap_request *request, GError **error)
{
    const struct rpc_invocation *thread = dap_find_thread(adapter, request, error);
    if (!thread)
        return false;
    struct rpc_suspend_invocations suspend = {&thread->invocation_id, 1};
    client_send(adapter->client, (struct rpc_call){RPC_CALL_SUSPEND_INVOCATIONS, {&suspend}});
    return true;
}

static bool step(struct adapter *adapter, struct dap_request *request, enum rpc_step_mode mode, GError **error)
{
    const struct rpc_invocation *thread = dap_find_thread(adapter, request, error);
    if (!thread)
        return false;
    if (mode != RPC_STEP_MODE_OUT && !g_strcmp0(dap_string(request->arguments, "granularity"), "instruction"))
        mode = RPC_STEP_MODE_INSTRUCTION;
    struct rpc_step_invocation call = {thread->invocation_id, adapter->step_id, .mode = mode};
    if (!client_run(adapter->client, (struct rpc_call){RPC_CALL_STEP_INVOCATION, {&call}}, error))
        return false;
    dap_mark_running(adapter, thread->invocation_id);
    return true;
}

bool dap_next(struct adapter *adapter, struct dap_request *request, GError **error)
{
    return step(adapter, request, RPC_STEP_MODE_OVER, error);
}

bool dap_step_in(struct adapter *adapter, struct dap_request *request, GError **error)
{
    return step(adapter, request, RPC_STEP_MODE_INTO, error);
}

bool dap_step_out(struct adapter *adapter, struct dap_request *request, GError **error)
{
    return step(adapter, request, RPC_STEP_MODE_OUT, error);
}

static void keep_cause(struct stopped_thread *stopped, const struct wire_value *cause, size_t count)
{
    g_autoptr(GString) text = g_string_new(NULL);
    const struct value *values = values_from_wire(cause, count, &stopped->arena);
    bool is_signal = cause_signal(cause, count);
    if (is_signal) {
        text_append_value(text, values);
        stopped->signal = arena_strdup(&stopped->arena, text->str);
    }
    for (size_t i = is_signal; i < count; i++) {
        if (is_signal && values[i].kind == VALUE_UNAVAILABLE)
            continue;
        g_string_append_printf(text, "%s%s = ", text->len ? ", " : "", values[i].name ?: "?");
        text_append_value(text, &values[i]);
    }
    stopped->cause = count ? arena_strdup(&stopped->arena, text->str) : NULL;
}

static void tell_of_stop(struct adapter *adapter, const char *reason, struct rpc_breakpoint_hit hit)
{
    const struct rpc_invocation *thread = hit.invocation;
    /* Another session may have moved it since the last stop. */
    dap_mark_running(adapter, thread->invocation_id);
    struct stopped_thread *stopped = dap_mark_stopped(adapter, thread);
    keep_cause(stopped, hit.cause, hit.cause_count);
    dap_drain_output(adapter);
    bool is_numbered = hit.breakpoint_id && hit.breakpoint_id <= G_MAXINT;
    if (stopped->signal)
        reason = "exception";
    else if (is_numbered)
        reason = dap_breakpoint_reason(adapter, hit.breakpoint_id);
    dap_send_event(adapter, "stopped",
                   json_pack("{s:s, s:i, s:b, s:o*, s:o*, s:o*}", "reason", reason, "threadId", thread->tid,
                             "allThreadsStopped", false, "description", dap_text(stopped->cause), "text",
                             dap_text(stopped->signal), "hitBreakpointIds",
                             is_numbered ? json_pack("[I]", (json_int_t)hit.breakpoint_id) : NULL));
}

static void tell_of_failure(struct adapter *adapter, const struct rpc_status *status)
{
    if (status && status->code != RPC_CODE_CANCELLED && status->code != RPC_CODE_ABORTED)
        dap_alert(adapter, status->message ?: "failed");
}

static void tell_of_missed_stops(struct adapter *adapter, const struct rpc_stops_missed *missed)
{
    g_autofree char *message = client_describe_missed_stops(missed);
    dap_alert(adapter, message);
}

static void tell_of_thread(struct adapter *adapter, const char *reason, const struct rpc_invocation *thread)
{
    dap_send_event(adapter, "thread", json_pack("{s:s, s:i}", "reason", reason, "threadId", thread->tid));
}

static void tell_of_module(struct adapter *adapter, const char *reason, const struct rpc_module *module)
{
    /* A JIT can make thousands a second. */
    if (module->kind == RPC_MODULE_KIND_FILE)
        dap_send_event(adapter, "module",
                       json_pack("{s:s, s:{s:I, s:o, s:o*}}", "reason", reason, "module", "id",
                                 (json_int_t)module->module_id, "name", dap_text(module->name ?: ""), "path",
                                 dap_text(module->path)));
}

static void on_pause_response(struct adapter *adapter, const struct rpc_response *response)
{
    tell_of_failure(adapter, response->status);
    if (response->reply.kind != RPC_REPLY_SUSPEND_INVOCATIONS_REPLY)
        return;
    const struct rpc_suspend_invocations_reply *reply = response->reply.suspend_invocations_reply;
    for (size_t i = 0; i < reply->invocations_count; i++)
        tell_of_stop(adapter, "pause", (struct rpc_breakpoint_hit){.invocation = &reply->invocations[i]});
}

static void on_step_completed(struct adapter *adapter, const struct rpc_step_completed *step)
{
    if (step->step_id != adapter->step_id)
        return;
    tell_of_failure(adapter, step->status);
    /* A step is cancelled by a pause, which tells of the stop itself. */
    if (step->invocation->frames_count && !(step->status && step->status->code == RPC_CODE_CANCELLED))
        tell_of_stop(adapter, "step",
                     (struct rpc_breakpoint_hit){step->breakpoint_id, step->invocation, .cause = step->cause,
                                                 .cause_count = step->cause_count});
}

static void on_end(struct adapter *adapter, const struct rpc_targets_ended *end)
{
    dap_drain_output(adapter);
    if (end && end->launched)
        dap_send_event(adapter, "exited", json_pack("{s:i}", "exitCode", end->exit_status));
    dap_send_event(adapter, "terminated", NULL);
    dap_close_target(adapter);
}

void dap_on_packet(struct adapter *adapter, const struct rpc_packet *packet)
{
    const struct rpc_event *event = &packet->event;
    if (packet->response)
        on_pause_response(adapter, packet->response);
    switch (event->kind) {
    case RPC_EVENT_BREAKPOINT_HIT:
        tell_of_stop(adapter, "breakpoint", *event->breakpoint_hit);
        break;
    case RPC_EVENT_BREAKPOINT_LOGGED:
        dap_on_logged(adapter, event->breakpoint_logged);
        break;
    case RPC_EVENT_STEP_COMPLETED:
        on_step_completed(adapter, event->step_completed);
        break;
    case RPC_EVENT_BREAKPOINT_RESOLVED:
        dap_on_resolved(adapter, event->breakpoint_resolved);
        break;
    case RPC_EVENT_INVOCATION_REGISTERED:
        tell_of_thread(adapter, "started", event->invocation_registered->invocation);
        break;
    case RPC_EVENT_INVOCATION_UNREGISTERED:
        dap_mark_running(adapter, event->invocation_unregistered->invocation->invocation_id);
        tell_of_thread(adapter, "exited", event->invocation_unregistered->invocation);
        break;
    case RPC_EVENT_MODULE_LOADED:
        tell_of_module(adapter, "new", event->module_loaded->module);
        break;
    case RPC_EVENT_MODULE_UNLOADED:
        tell_of_module(adapter, "removed", event->module_unloaded->module);
        break;
    case RPC_EVENT_STOPS_MISSED:
        tell_of_missed_stops(adapter, event->stops_missed);
        break;
    case RPC_EVENT_WARNING:
        dap_alert(adapter, event->warning->text ?: "");
        break;
    case RPC_EVENT_TARGETS_ENDED:
        on_end(adapter, event->targets_ended);
        break;
    case RPC_EVENT_SERVICE_SHUTDOWN:
        on_end(adapter, NULL);
        break;
    default:
        break;
    }
}
