#include "service/service.h"

#include "service/breakpoints.h"
#include "service/catalog.h"
#include "service/describe.h"
#include "service/frames.h"
#include "service/memory.h"
#include "service/profiling.h"
#include "service/stops.h"
#include "service/suspends.h"

enum {
    TICK_MS = 100
};

void service_announce_shutdown(struct service *service)
{
    service_broadcast(service, RPC_EVENT_SERVICE_SHUTDOWN, &(struct rpc_service_shutdown){0});
}

static void tell_end(struct service *service, const GError *why)
{
    if (service->options.on_end)
        service->options.on_end(service->options.user, why);
}

/* By the count, since a stop that BPF did not even offer leaves no record. */
static void announce_missed_stops(struct service *service)
{
    struct rpc_stops_missed event = {engine_missed_stops(service->engine) - service->missed_stops};
    service->missed_stops += event.count;
    if (event.count)
        service_broadcast(service, RPC_EVENT_STOPS_MISSED, &event);
}

static void check_end(struct service *service)
{
    if (!service->has_targets || !engine_is_done(service->engine))
        return;
    service->has_targets = false;
    g_autoptr(GError) failure = NULL;
    if (registry_context_count(service->registry) > 0 && !engine_finish(service->engine, &failure)) {
        tell_end(service, failure);
        return;
    }
    announce_missed_stops(service);
    struct rpc_targets_ended event = {.missed_stops = service->missed_stops};
    event.launched = launcher_status(engine_launcher(service->engine), false, &event.exit_status);
    service_broadcast(service, RPC_EVENT_TARGETS_ENDED, &event);
    tell_end(service, NULL);
}

static gboolean on_tick(void *user)
{
    announce_missed_stops(user);
    check_end(user);
    return G_SOURCE_CONTINUE;
}

static gboolean settle(void *user)
{
    struct service *service = user;
    engine_catch_up(service->engine);
    tracer_dispatch(engine_tracer(service->engine));
    service->settle_source = 0;
    threads_settle(service->threads);
    check_end(service);
    return G_SOURCE_REMOVE;
}

/* Has the stops that were noted, and the targets' end, looked at once the engine's own call has returned. */
static void settle_soon(void *user)
{
    struct service *service = user;
    if (!service->settle_source)
        service->settle_source = g_idle_add_full(G_PRIORITY_DEFAULT, settle, service, NULL);
}

static void announce_module(struct service *service, const struct registry_change *change)
{
    struct rpc_module module = describe_module(change->context, change->module);
    if (change->kind == MODULE_ADDED)
        service_broadcast(service, RPC_EVENT_MODULE_LOADED, &(struct rpc_module_loaded){change->context->id, &module});
    else
        service_broadcast(service, RPC_EVENT_MODULE_UNLOADED,
                          &(struct rpc_module_unloaded){change->context->id, &module});
}

static void on_change(void *user, const struct registry_change *change)
{
    struct service *service = user;
    const struct context *context = change->context;
    struct rpc_invocation invocation;
    switch (change->kind) {
    case CONTEXT_ADDED:
        service->has_targets = true;
        service_broadcast(service, RPC_EVENT_CONTEXT_REGISTERED,
                          &(struct rpc_context_registered){context->id, context->pid, context->comm});
        break;
    case CONTEXT_REMOVED:
        service_broadcast(service, RPC_EVENT_CONTEXT_UNREGISTERED,
                          &(struct rpc_context_unregistered){context->id, context->pid});
        settle_soon(service);
        break;
    case MODULE_ADDED:
    case MODULE_REMOVED:
        announce_module(service, change);
        break;
    case INVOCATION_ADDED:
        invocation = describe_invocation(change->invocation);
        service_broadcast(service, RPC_EVENT_INVOCATION_REGISTERED, &(struct rpc_invocation_registered){&invocation});
        break;
    case INVOCATION_REMOVED:
        threads_forget_invocation(service->threads, change->invocation);
        invocation = describe_invocation(change->invocation);
        service_broadcast(service, RPC_EVENT_INVOCATION_UNREGISTERED,
                          &(struct rpc_invocation_unregistered){&invocation});
        break;
    }
}

static void on_warning(void *service, const char *text)
{
    service_broadcast(service, RPC_EVENT_WARNING, &(struct rpc_warning){text});
}

struct service *service_create(struct engine *engine, const struct service_options *options, GError **error)
{
    auto_ptr(service) service = g_new(struct service, 1);
    *service = (struct service){
        .engine = engine,
        .registry = engine_registry(engine),
        .options = *options,
        .is_waiting = options->wait,
        .has_targets = registry_context_count(engine_registry(engine)) > 0,
        .breakpoints = g_ptr_array_new(),
    };
    session_set_init(&service->sessions);
    service->threads =
        threads_create(engine, &(struct threads_observer){settle_soon, breakpoints_take_hits, stops_announce_hit,
                                                          stops_announce_step, suspends_finish_one, service});
    engine_observe_warnings(engine, on_warning, service);
    registry_observe(service->registry, on_change, service);
    service->tick = g_timeout_add(TICK_MS, on_tick, service);
    if (!options->wait && !engine_start(engine, error))
        return NULL;
    return g_steal_pointer(&service);
}

void service_destroy(struct service *service)
{
    registry_unobserve(service->registry, on_change, service);
    engine_observe_warnings(service->engine, NULL, NULL);
    threads_destroy(service->threads);
    g_source_remove(service->tick);
    g_clear_handle_id(&service->settle_source, g_source_remove);
    session_set_deinit(&service->sessions);
    g_ptr_array_unref(service->breakpoints);
    g_free(service);
}

static bool review_wait(struct service *service, GError **error)
{
    enum readiness readiness = session_set_readiness(&service->sessions);
    if (!service->is_waiting || readiness == READINESS_WAITING)
        return true;
    if (readiness == READINESS_ABORTED)
        return fail(error, STATUS_ABORTED, "every client left before it was ready, so the command was not started");
    service->is_waiting = false;
    return engine_start(service->engine, error);
}

struct session *service_open_session(struct service *service, packet_receiver *receive, void *user)
{
    struct receiver receiver = {receive, user};
    return session_set_open(&service->sessions, registry_next_id(service->registry),
                            g_memdup2(&receiver, sizeof receiver));
}

void service_close_session(struct service *service, struct session *session)
{
    g_autofree struct receiver *receiver = session->client;
    receiver->receive = NULL;
    breakpoints_forget_session(service, session);
    threads_forget_session(service->threads, session);
    profiling_forget_session(service, session);
    session_set_close(&service->sessions, session);
    g_autoptr(GError) why = NULL;
    if (!review_wait(service, &why))
        tell_end(service, why);
}

static bool handle_make_ready(struct call *call, GError **error)
{
    call->session->is_ready = true;
    return review_wait(call->service, error);
}

static bool handle_get_status(struct call *call, GError **error G_GNUC_UNUSED)
{
    struct rpc_get_status_reply *reply = call_reply(call, RPC_REPLY_GET_STATUS_REPLY);
    *reply = (struct rpc_get_status_reply){
        .protocol = RPC_PROTOCOL_VERSION,
        .session_id = call->session->id,
        .session_count = call->service->sessions.sessions->len,
        .waiting = call->service->is_waiting,
        .profiling = call->service->profile != NULL,
        .missed_stops = engine_missed_stops(call->service->engine),
    };
    return true;
}

static bool handle_add_target(struct call *call, GError **error)
{
    const struct rpc_add_target *request = call->request.add_target;
    struct engine *engine = call->service->engine;
    bool has_cgroup = request->cgroup && *request->cgroup;
    if ((request->pid > 0) + (request->tid > 0) + has_cgroup != 1)
        return fail(error, STATUS_INVALID_ARGUMENT, "AddTarget needs exactly one of a pid, a tid and a cgroup");
    if (has_cgroup)
        return targets_add_cgroup(engine_targets(engine), request->cgroup, error);
    return request->pid > 0 ? targets_add_process(engine_targets(engine), request->pid, error)
                            : targets_add_thread(engine_targets(engine), request->tid, error);
}

/* A service whose last target was dropped has not seen it end, and waits for others. */
static bool handle_drop_target(struct call *call, GError **error)
{
    struct service *service = call->service;
    if (!targets_drop_process(engine_targets(service->engine), call->request.drop_target->pid, error))
        return false;
    service->has_targets = registry_context_count(service->registry) > 0;
    return true;
}

static bool handle_launch(struct call *call, GError **error)
{
    const struct rpc_launch *request = call->request.launch;
    if (request->arguments_count == 0)
        return fail(error, STATUS_INVALID_ARGUMENT, "Launch needs a command");
    char **argv = arena_new(&call->arena, char *, request->arguments_count + 1);
    for (size_t i = 0; i < request->arguments_count; i++)
        argv[i] = (char *)request->arguments[i];
    struct launch_request launch = {
        .argv = argv,
        .user = request->user && *request->user ? request->user : NULL,
        .directory = request->directory && *request->directory ? request->directory : NULL,
    };
    struct rpc_launch_reply *reply = call_reply(call, RPC_REPLY_LAUNCH_REPLY);
    reply->pid = engine_launch(call->service->engine, &launch, error);
    if (!reply->pid)
        return false;
    /* Sessions that were running before have no reason to send MakeReady again. */
    const GPtrArray *sessions = call->service->sessions.sessions;
    for (guint i = 0; !call->service->is_waiting && i < sessions->len; i++)
        ((struct session *)sessions->pdata[i])->is_ready = true;
    call->session->is_ready = false;
    call->service->is_waiting = true;
    return true;
}

static call_handler *const handlers[] = {
    [RPC_CALL_MAKE_READY] = handle_make_ready,
    [RPC_CALL_GET_STATUS] = handle_get_status,
    [RPC_CALL_LIST_CONTEXTS] = handle_list_contexts,
    [RPC_CALL_GET_MODULE] = handle_get_module,
    [RPC_CALL_GET_FUNCTION] = handle_get_function,
    [RPC_CALL_RESOLVE_FUNCTION] = handle_resolve_function,
    [RPC_CALL_LIST_INVOCATIONS] = handle_list_invocations,
    [RPC_CALL_SUSPEND_INVOCATIONS] = handle_suspend_invocations,
    [RPC_CALL_RESUME_INVOCATIONS] = handle_resume_invocations,
    [RPC_CALL_STEP_INVOCATION] = handle_step_invocation,
    [RPC_CALL_GET_INVOCATION_LOCAL] = handle_get_invocation_local,
    [RPC_CALL_SET_INVOCATION_LOCAL] = handle_set_invocation_local,
    [RPC_CALL_LIST_BREAKPOINTS] = handle_list_breakpoints,
    [RPC_CALL_ADD_BREAKPOINT] = handle_add_breakpoint,
    [RPC_CALL_REMOVE_BREAKPOINT] = handle_remove_breakpoint,
    [RPC_CALL_START_PROFILING] = handle_start_profiling,
    [RPC_CALL_STOP_PROFILING] = handle_stop_profiling,
    [RPC_CALL_ADD_TARGET] = handle_add_target,
    [RPC_CALL_DROP_TARGET] = handle_drop_target,
    [RPC_CALL_LAUNCH] = handle_launch,
    [RPC_CALL_LIST_INVOCATION_LOCALS] = handle_list_invocation_locals,
    [RPC_CALL_GET_REGISTERS] = handle_get_registers,
    [RPC_CALL_EVALUATE] = handle_evaluate,
    [RPC_CALL_COMPLETE_FUNCTION] = handle_complete_function,
    [RPC_CALL_CHANGE_BREAKPOINT] = handle_change_breakpoint,
    [RPC_CALL_DESCRIBE_TYPE] = handle_describe_type,
    [RPC_CALL_READ_MEMORY] = handle_read_memory,
    [RPC_CALL_DISASSEMBLE] = handle_disassemble,
};

void service_handle(struct service *service, struct session *session, const struct rpc_request *request)
{
    engine_catch_up(service->engine);
    struct call call = {
        .service = service, .session = session, .request_id = request->request_id, .request = request->call};
    uint8_t kind = request->call.kind;
    g_autoptr(GError) why = NULL;
    if (kind < G_N_ELEMENTS(handlers) && handlers[kind]) {
        if (!call.request.member)
            call.request.member = arena_alloc(&call.arena, 1, flat_member_type(&rpc_call_type, kind)->size);
        handlers[kind](&call, &why);
    } else {
        error_set(&why, kind ? STATUS_UNIMPLEMENTED : STATUS_INVALID_ARGUMENT,
                  "this service has no request of the kind %u", kind);
    }
    if (!call.is_deferred)
        service_respond(session, request->request_id, call.reply, why);
    arena_deinit(&call.arena);
}
