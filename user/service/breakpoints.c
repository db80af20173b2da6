#include "service/breakpoints.h"

#include <inttypes.h>

#include "proc/proc.h"
#include "service/describe.h"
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

static void breakpoints_remove(struct service *service, struct service_breakpoint *breakpoint)
{
    engine_remove_probe(service->engine, breakpoint->breakpoint);
    g_ptr_array_remove(service->breakpoints, breakpoint);
    g_free(breakpoint);
}

struct stopping_breakpoint breakpoints_take_hits(void *service, const GArray *ids)
{
    struct stopping_breakpoint first = {0};
    for (guint i = 0; i < ids->len; i++) {
        struct service_breakpoint *hit = breakpoints_find(service, g_array_index(ids, uint64_t, i));
        if (!hit || !breakpoint_take_hit(hit->breakpoint))
            continue;
        if (!first.id || hit->breakpoint->id < first.id)
            first = (struct stopping_breakpoint){hit->breakpoint->id, hit->owner,
                                                 g_str_has_prefix(hit->breakpoint->text, "usdt:")};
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
    struct proc_status target, tracer;
    for (guint i = 0; i < contexts->len; i++) {
        const struct context *context = contexts->pdata[i];
        if (!proc_read_status(context->pid, &target, NULL) || !target.tracer ||
            !proc_read_status(target.tracer, &tracer, NULL) || tracer.pid == getpid())
            return true;
    }
    return contexts->len == 0 ||
           fail(error, STATUS_UNAVAILABLE, "cannot stop process %d: %s (pid %d) is tracing it; detach that first",
                target.pid, tracer.comm, tracer.pid);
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
    if (!check_stoppable(service, error))
        return false;

    g_autofree struct service_breakpoint *added = g_new(struct service_breakpoint, 1);
    *added = (struct service_breakpoint){.service = service, .owner = call->session};
    struct probe_request probe = {
        .text = request->probe,
        .action = BREAKPOINT_STOP,
        .may_wait = !request->must_resolve,
        .only_tid = only ? only->tid : 0,
        .on_stop = on_stop,
        .on_resolved = on_resolved,
        .user = added,
    };
    struct breakpoint *breakpoint = added->breakpoint = engine_add_probe(service->engine, &probe, error);
    if (!breakpoint)
        return false;
    breakpoint->ignore_count = request->ignore_count;
    breakpoint->one_shot = request->one_shot;
    g_ptr_array_add(service->breakpoints, g_steal_pointer(&added));

    struct rpc_breakpoint *described = arena_new(&call->arena, struct rpc_breakpoint, 1);
    *described = describe_breakpoint(breakpoint, &call->arena);
    struct rpc_add_breakpoint_reply *reply = call_reply(call, RPC_REPLY_ADD_BREAKPOINT_REPLY);
    reply->breakpoint = described;
    return true;
}

bool handle_remove_breakpoint(struct call *call, GError **error)
{
    uint64_t id = call->request.remove_breakpoint->breakpoint_id;
    struct service_breakpoint *breakpoint = breakpoints_find(call->service, id);
    if (!breakpoint)
        return fail(error, STATUS_NOT_FOUND, "there is no breakpoint %" PRIu64, id);
    breakpoints_remove(call->service, breakpoint);
    return true;
}

bool handle_list_breakpoints(struct call *call, GError **error G_GNUC_UNUSED)
{
    const GPtrArray *all = call->service->breakpoints;
    struct rpc_breakpoint *described = arena_new(&call->arena, struct rpc_breakpoint, all->len);
    for (guint i = 0; i < all->len; i++)
        described[i] = describe_breakpoint(((struct service_breakpoint *)all->pdata[i])->breakpoint, &call->arena);
    struct rpc_list_breakpoints_reply *reply = call_reply(call, RPC_REPLY_LIST_BREAKPOINTS_REPLY);
    *reply = (struct rpc_list_breakpoints_reply){described, all->len};
    return true;
}
