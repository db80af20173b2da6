#include "engine/holds.h"

#include "base/log.h"
#include "kernel/counters.h"
#include "track/processes.h"

static void serve_gate(struct holds *holds, pid_t pid)
{
    loop_catch_up(holds->loop);
    if (!registry_find_process(holds->tracking->registry, pid))
        return;
    bool was_loading = launcher_is_loading(holds->launcher);
    launcher_note_gate(holds->launcher, pid);
    gatekeeper_note_passage(holds->gatekeeper, pid);
    GError *error = NULL;
    if (!probes_settle(holds->probes, &error))
        outlet_fail(holds->outlet, error);
    /* A probe was wrong, and the command has done nothing yet. */
    if (holds->outlet->failure && was_loading)
        launcher_kill(holds->launcher);
}

static bool may_go_first(struct holds *holds, const struct request *request)
{
    return request->kind == REQUEST_LANDING && loop_knows_mappings_of(holds->loop, (pid_t)request->pid);
}

static void pass_on_request(struct holds *holds, const struct request *request)
{
    struct context *context = registry_find_process(holds->tracking->registry, (pid_t)request->pid);
    if (!context && holds->is_wide)
        context = processes_adopt(holds->tracking, (pid_t)request->pid, NULL);
    if (context)
        announce(holds->tracking->announcer,
                 (struct announcement){PROCESS_ASKS, context->pid, .context = context, .request = request});
}

void holds_on_breather(void *user)
{
    struct holds *holds = user;
    const struct request *request = holds->gate_requests ? requests_peek(holds->gate_requests) : NULL;
    if (!request || !may_go_first(holds, request))
        return;
    pass_on_request(holds, request);
    requests_answer(holds->gate_requests, request);
}

static void serve_gate_request(void *user, const struct request *request)
{
    struct holds *holds = user;
    if (request->kind == REQUEST_PROBES) {
        serve_gate(holds, (pid_t)request->pid);
        return;
    }
    if (!may_go_first(holds, request))
        loop_catch_up(holds->loop);
    pass_on_request(holds, request);
}

gboolean holds_on_gate_requests(int fd G_GNUC_UNUSED, GIOCondition condition G_GNUC_UNUSED, void *holds)
{
    requests_serve(((struct holds *)holds)->gate_requests, serve_gate_request, holds);
    return G_SOURCE_CONTINUE;
}

/* A stop can be the first sign of a process that has joined a cgroup. */
static struct invocation *invocation_of(const struct holds *holds, const struct record *record)
{
    struct registry *registry = holds->tracking->registry;
    if (holds->is_wide && !registry_find_process(registry, record->thread.pid))
        processes_adopt(holds->tracking, record->thread.pid, NULL);
    return registry_find_thread(registry, record->thread.tid);
}

/* It has only what the record has. */
static bool meets_condition(const struct site *site, const struct record *record)
{
    struct memory_piece pieces[MAX_RECORD_COPIES];
    struct memory_snapshot memory = memory_snapshot_of(pieces, record_copies(record, pieces));
    struct registers registers = record_registers(record);
    struct value_source source = {&registers, &memory.memory, .pid = record->thread.pid, .tid = record->thread.tid};
    uint64_t verdict;
    return !site->condition.length || program_run(site->condition, &source, &verdict) != VM_OK || verdict;
}

/* False if the stop is nobody's any more. */
static bool hand_over(struct holds *holds, const struct record *record)
{
    loop_catch_up(holds->loop);
    struct invocation *invocation = invocation_of(holds, record);
    struct installation *installation;
    const struct site *site = installations_find_site(holds->installations, record->site, &installation);
    if (!invocation || !site || ((record->flags & RECORD_UNCHECKED) && !meets_condition(site, record)))
        return false;
    struct probe *probe = installation->probe;
    if (probe->request.on_stop)
        probe->request.on_stop(probe->request.user, &(struct probe_stop){&probe->breakpoint, invocation, record});
    return probe->request.on_stop;
}

void holds_on_held(void *user, const struct record *record)
{
    struct holds *holds = user;
    if (!record->site)
        serve_gate(holds, (pid_t)record->thread.pid);
    if (!record->site || !hand_over(holds, record))
        tracer_release(holds->tracer, (pid_t)record->thread.tid);
}

static void miss_gate(struct holds *holds, pid_t pid, const GError *why)
{
    if (!registry_find_process(holds->tracking->registry, pid) || why->code == STATUS_CANCELLED)
        return;
    launcher_miss_gate(holds->launcher, pid);
    gatekeeper_note_passage(holds->gatekeeper, pid);
    log_warning("code that %d is loading gets its probes late: %s", pid, why->message);
    /* Without ptrace, threads can still wait in BPF. */
    if (why->code == STATUS_PERMISSION_DENIED || why->code == STATUS_UNAVAILABLE)
        holds->shared->has_breakpoints = false;
}

void holds_on_missed(void *user, const struct record *record, const GError *why)
{
    struct holds *holds = user;
    if (!record->site) {
        miss_gate(holds, (pid_t)record->thread.pid, why);
        return;
    }
    /* A client hears of a late stop as a count, and gains nothing from a warning too. */
    if (why->code == STATUS_DEADLINE_EXCEEDED)
        log_note("warning: %s", why->message);
    else
        log_warning("%s", why->message);
    /* BPF has counted the waits that it gave up, and a thread that ended did not run on. */
    if (why->code != STATUS_DEADLINE_EXCEEDED && why->code != STATUS_NOT_FOUND && why->code != STATUS_CANCELLED)
        counter_add_one(holds->shared, COUNTER_HOLDS_MISSED);
}
