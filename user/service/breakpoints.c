#include "service/breakpoints.h"

#include <inttypes.h>

#include "proc/proc.h"
#include "service/describe.h"
#include "service/frames.h"
#include "symbols/source.h"

static struct service_breakpoint *breakpoints_find(struct service *service, uint64_t id)
{
    for (guint i = 0; i < service->breakpoints->len; i++) {
        struct service_breakpoint *found = service->breakpoints->pdata[i];
        if (found->breakpoint->id == id)
            return found;
    }
    return NULL;
}

/* What it has counted stays, for when it is enabled again. */
static void take_out(struct service_breakpoint *breakpoint)
{
    if (breakpoint->breakpoint == &breakpoint->disabled)
        return;
    const struct breakpoint *live = breakpoint->breakpoint;
    breakpoint_init(&breakpoint->disabled, live->id, live->text, live->action);
    breakpoint_carry_over(&breakpoint->disabled, live);
    engine_remove_probe(breakpoint->service->engine, breakpoint->breakpoint);
    breakpoint->breakpoint = &breakpoint->disabled;
}

static void breakpoints_remove(struct service *service, struct service_breakpoint *breakpoint)
{
    take_out(breakpoint);
    g_ptr_array_remove(service->breakpoints, breakpoint);
    breakpoint_deinit(&breakpoint->disabled);
    g_strfreev(breakpoint->logged);
    g_free(breakpoint);
}

static void log_hit(const struct service_breakpoint *breakpoint, struct debugged_thread *thread)
{
    auto_arena arena = {0};
    struct rpc_invocation invocation = describe_invocation(thread->invocation);
    struct rpc_breakpoint_logged event = {breakpoint->breakpoint->id, &invocation,
                                          frames_evaluate_all(thread, breakpoint->logged, &arena),
                                          g_strv_length(breakpoint->logged)};
    service_broadcast(breakpoint->service, RPC_EVENT_BREAKPOINT_LOGGED, &event);
}

struct stopping_breakpoint breakpoints_take_hits(void *service, struct debugged_thread *thread)
{
    const GArray *ids = thread->hit_breakpoints;
    struct stopping_breakpoint first = {0};
    for (guint i = 0; i < ids->len; i++) {
        struct service_breakpoint *hit = breakpoints_find(service, g_array_index(ids, uint64_t, i));
        if (!hit || hit->breakpoint == &hit->disabled || !breakpoint_take_hit(hit->breakpoint))
            continue;
        bool is_usdt = thread->is_at_usdt = g_str_has_prefix(hit->breakpoint->text, "usdt:");
        if (hit->logged)
            log_hit(hit, thread);
        else if (!first.id || hit->breakpoint->id < first.id)
            first = (struct stopping_breakpoint){hit->breakpoint->id, hit->owner, is_usdt};
        if (hit->breakpoint->one_shot)
            breakpoints_remove(service, hit);
    }
    return first;
}

void breakpoints_forget_session(struct service *service, const struct session *session)
{
    for (guint i = service->breakpoints->len; i-- > 0;) {
        struct service_breakpoint *breakpoint = service->breakpoints->pdata[i];
        if (breakpoint->owner == session)
            breakpoints_remove(service, breakpoint);
    }
}

static void on_stop(void *user, const struct probe_stop *stop)
{
    const struct service_breakpoint *breakpoint = user;
    threads_note_hit(breakpoint->service->threads, stop, stop->breakpoint->id);
}

static void on_resolved(void *user, struct breakpoint *breakpoint, struct context *context, struct module *module,
                        const struct plan *plan)
{
    const struct service_breakpoint *owned = user;
    auto_arena arena = {0};
    struct rpc_breakpoint described = describe_breakpoint(breakpoint, &arena);
    struct rpc_breakpoint_resolved event = {
        .breakpoint = &described, .context_id = context->id, .module = module->name};
    if (plan && plan->sites->len > 0) {
        const struct site *site = &g_array_index(plan->sites, struct site, 0);
        struct source_line line;
        event.function = site->function->name;
        event.address = site->address + module->bias;
        if (plan->binary && source_line_at(plan->binary, site->address, &line)) {
            event.file = line.file;
            event.line = line.line;
        }
    }
    service_broadcast(owned->service, RPC_EVENT_BREAKPOINT_RESOLVED, &event);
}

/* A breakpoint that could stop nothing is refused now, rather than missed at each hit. */
static bool check_stoppable(struct service *service, GError **error)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(service->registry);
    struct proc_status tracer;
    pid_t pid = 0;
    for (guint i = 0; i < contexts->len; i++) {
        pid = ((const struct context *)contexts->pdata[i])->pid;
        if (!proc_read_tracer_status(pid, &tracer) || tracer.pid == getpid())
            return true;
    }
    return contexts->len == 0 ||
           fail(error, STATUS_UNAVAILABLE, "cannot stop process %d: %s (pid %d) is tracing it; detach that first", pid,
                tracer.comm, tracer.pid);
}

static bool put_in(struct service_breakpoint *breakpoint, struct probe_request probe, GError **error)
{
    probe.action = BREAKPOINT_STOP;
    probe.only_tid = breakpoint->only_tid;
    probe.on_stop = on_stop;
    probe.on_resolved = probe.is_unnumbered ? NULL : on_resolved;
    probe.user = breakpoint;
    struct breakpoint *live = engine_add_probe(breakpoint->service->engine, &probe, error);
    if (!live)
        return false;
    breakpoint_carry_over(live, &breakpoint->disabled);
    breakpoint_deinit(&breakpoint->disabled);
    breakpoint->breakpoint = live;
    return true;
}

static struct rpc_breakpoint describe(const struct service_breakpoint *breakpoint, struct arena *arena)
{
    struct rpc_breakpoint described = describe_breakpoint(breakpoint->breakpoint, arena);
    described.disabled = breakpoint->breakpoint == &breakpoint->disabled;
    described.logs = breakpoint->logged;
    return described;
}

static const struct rpc_breakpoint *describe_one(const struct service_breakpoint *breakpoint, struct arena *arena)
{
    struct rpc_breakpoint described = describe(breakpoint, arena);
    return arena_copy(arena, &described, sizeof described);
}

static bool check_logged(const struct rpc_add_breakpoint *request, GError **error)
{
    for (size_t i = 0; i < request->logged_count; i++) {
        auto_ptr(expr) expr = expr_parse(request->logged[i], error);
        if (!expr)
            return false;
    }
    return true;
}

bool handle_add_breakpoint(struct call *call, GError **error)
{
    struct service *service = call->service;
    const struct rpc_add_breakpoint *request = call->request.add_breakpoint;
    if (!request->probe)
        return fail(error, STATUS_INVALID_ARGUMENT, "AddBreakpoint needs a probe");
    const struct invocation *only = NULL;
    if (request->invocation_id && !(only = service_find_invocation(service, request->invocation_id, error)))
        return false;
    if (!check_stoppable(service, error) || !check_logged(request, error))
        return false;

    struct service_breakpoint *added = g_new(struct service_breakpoint, 1);
    *added = (struct service_breakpoint){
        .service = service,
        .owner = call->session,
        .disabled = {.ignore_count = request->ignore_count, .one_shot = request->one_shot},
        .only_tid = only ? only->tid : 0,
        .is_unnumbered = request->unnumbered,
    };
    struct probe_request probe = {
        .text = request->probe, .may_wait = !request->must_resolve, .is_unnumbered = request->unnumbered};
    if (!put_in(added, probe, error)) {
        g_free(added);
        return false;
    }
    added->logged = request->logs ? g_new0(char *, request->logged_count + 1) : NULL;
    for (size_t i = 0; request->logs && i < request->logged_count; i++)
        added->logged[i] = g_strdup(request->logged[i]);
    g_ptr_array_add(service->breakpoints, added);
    struct rpc_add_breakpoint_reply *reply = call_reply(call, RPC_REPLY_ADD_BREAKPOINT_REPLY);
    reply->breakpoint = describe_one(added, &call->arena);
    return true;
}

static struct service_breakpoint *find_or_fail(struct service *service, uint64_t id, GError **error)
{
    struct service_breakpoint *breakpoint = breakpoints_find(service, id);
    if (!breakpoint)
        error_set(error, STATUS_NOT_FOUND, "there is no breakpoint %" PRIu64, id);
    return breakpoint;
}

bool handle_remove_breakpoint(struct call *call, GError **error)
{
    struct service_breakpoint *breakpoint =
        find_or_fail(call->service, call->request.remove_breakpoint->breakpoint_id, error);
    if (breakpoint)
        breakpoints_remove(call->service, breakpoint);
    return breakpoint;
}

static bool put_back(struct service_breakpoint *breakpoint, const char *text, GError **error)
{
    struct probe_request probe = {
        .text = text, .may_wait = true, .id = breakpoint->disabled.id, .is_unnumbered = breakpoint->is_unnumbered};
    return breakpoint->breakpoint != &breakpoint->disabled || put_in(breakpoint, probe, error);
}

/* The old probe goes first, since two of them may need more hardware breakpoints than there are. */
static bool change_condition(struct service_breakpoint *breakpoint, const char *condition, GError **error)
{
    auto_ptr(probe_spec) old = probe_spec_parse(breakpoint->breakpoint->text, error);
    g_autofree char *text = old ? g_strconcat(old->text, *condition ? " if " : "", condition, NULL) : NULL;
    auto_ptr(probe_spec) changed = text ? probe_spec_parse(text, error) : NULL;
    if (!changed)
        return false;
    if (breakpoint->breakpoint == &breakpoint->disabled) {
        g_free(breakpoint->disabled.text);
        breakpoint->disabled.text = g_steal_pointer(&text);
        return true;
    }
    take_out(breakpoint);
    bool is_changed = put_back(breakpoint, text, error);
    if (!is_changed)
        put_back(breakpoint, breakpoint->disabled.text, NULL);
    return is_changed;
}

bool handle_change_breakpoint(struct call *call, GError **error)
{
    const struct rpc_change_breakpoint *request = call->request.change_breakpoint;
    struct service_breakpoint *breakpoint = find_or_fail(call->service, request->breakpoint_id, error);
    if (!breakpoint)
        return false;
    if (request->change == RPC_BREAKPOINT_CHANGE_DISABLE)
        take_out(breakpoint);
    else if (request->change == RPC_BREAKPOINT_CHANGE_IGNORE)
        breakpoint->breakpoint->ignore_count = request->ignore_count;
    else if (request->change > RPC_BREAKPOINT_CHANGE_IGNORE)
        return fail(error, STATUS_INVALID_ARGUMENT, "there is no change %u", request->change);
    else if (request->change == RPC_BREAKPOINT_CHANGE_ENABLE
                 ? !put_back(breakpoint, breakpoint->disabled.text, error)
                 : !change_condition(breakpoint, request->condition ?: "", error))
        return false;
    struct rpc_change_breakpoint_reply *reply = call_reply(call, RPC_REPLY_CHANGE_BREAKPOINT_REPLY);
    reply->breakpoint = describe_one(breakpoint, &call->arena);
    return true;
}

bool handle_list_breakpoints(struct call *call, GError **error G_GNUC_UNUSED)
{
    const GPtrArray *all = call->service->breakpoints;
    struct rpc_breakpoint *described = arena_new(&call->arena, struct rpc_breakpoint, all->len);
    struct rpc_list_breakpoints_reply *reply = call_reply(call, RPC_REPLY_LIST_BREAKPOINTS_REPLY);
    reply->breakpoints = described;
    for (guint i = 0; i < all->len; i++) {
        const struct service_breakpoint *breakpoint = all->pdata[i];
        if (!breakpoint->is_unnumbered)
            described[reply->breakpoints_count++] = describe(breakpoint, &call->arena);
    }
    return true;
}
