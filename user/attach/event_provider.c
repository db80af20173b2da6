#include "attach/event_provider.h"

#include "arch/system_calls.h"
#include "base/clock.h"
#include "base/log.h"
#include "kernel/closer.h"
#include "kernel/looks.h"
#include "kernel/map.h"
#include "kernel/tracepoints.h"
#include "probe/events.h"

struct linked_tracepoint {
    const char *name; /* the catalogue's; NULL in an entry that was never used */
    int link;         /* or -1 */
};

struct event_provider {
    struct provider provider;
    struct event_provider_setup setup;
    GPtrArray *installed;          /* struct installation, oldest first */
    struct tracepoints *catalogue; /* NULL until it is needed */
    struct linked_tracepoint tracepoints[MAX_TRACEPOINTS];
};

struct listing {
    struct event_provider *provider;
    const struct probe_spec *spec;
    bool is_too_long;
};

static GArray *list_tracepoints(struct listing *listing, struct arena *arena)
{
    struct event_provider *self = listing->provider;
    GArray *points = g_array_new(false, false, sizeof(struct event_point));
    /* Other tools write a tracepoint's group before its name. */
    const char *colon = strrchr(listing->spec->name, ':'), *pattern = colon ? colon + 1 : listing->spec->name;
    g_autoptr(GPtrArray) names = tracepoints_match(self->catalogue, pattern);
    for (size_t i = 0; i < names->len; i++) {
        size_t slot = 0;
        while (slot < MAX_TRACEPOINTS && self->tracepoints[slot].name &&
               self->tracepoints[slot].name != names->pdata[i])
            slot++;
        listing->is_too_long = slot == MAX_TRACEPOINTS;
        if (listing->is_too_long)
            break;
        self->tracepoints[slot].name = names->pdata[i];
        struct event_point point = {names->pdata[i], FIRST_TRACEPOINT_EVENT + slot,
                                    .variables = tracepoint_arguments(self->catalogue, names->pdata[i], arena)};
        g_array_append_val(points, point);
    }
    return points;
}

static GArray *list_events(void *user, struct arena *arena)
{
    struct listing *listing = user;
    const struct probe_spec *spec = listing->spec;
    if (spec->kind == PROBE_TRACEPOINT)
        return list_tracepoints(listing, arena);
    return (spec->kind == PROBE_SIGNAL ? events_of_signals : events_of_system_calls)(spec->name, arena);
}

static bool stops(const struct installation *installation)
{
    return installation->probe->breakpoint.action == BREAKPOINT_STOP;
}

static bool is_crash(const struct probe_spec *spec)
{
    return spec->kind == PROBE_SIGNAL && g_str_equal(spec->name, CRASH_NAME);
}

static bool may_read_memory(const struct site *site)
{
    const struct program programs[] = {site->condition, site->weight, site->fetch,
                                       site->match,     site->tally,  site->saves};
    for (size_t i = 0; i < G_N_ELEMENTS(programs); i++) {
        if (program_inputs(programs[i]).reads_memory)
            return true;
    }
    return false;
}

static void describe_system_call(const struct site *site, struct event_sites *listed)
{
    auto_arena arena = {0};
    struct system_call call = system_call_describe((int64_t)site->origin, &arena);
    listed->never_returns = call.never_returns;
    if (may_read_memory(site) && !call.replaces_program && !call.never_returns)
        listed->texts = call.texts;
}

static bool only_times(const struct probe *probe)
{
    const struct probe_request *request = &probe->request;
    return probe_keeps_totals(probe) && question_is_only_duration(request->plan.question) && !request->plan.span &&
           !probe->spec->condition && request->every <= 1;
}

/* Entries come before exits in a plan. The end of a span is added last, and must fire first. */
static bool add_sites(const struct installation *installation, struct event_sites *table, GError **error)
{
    const GArray *sites = installation->plan->sites;
    for (size_t i = 0; i < sites->len; i++) {
        const struct site *site = &g_array_index(sites, struct site, i);
        struct event_sites *listed = &table[site->origin];
        if (site->role == SITE_EXIT) {
            listed->sites[listed->count - 1].exit = installation->first_site + i;
            continue;
        }
        if (listed->count == MAX_SITES_OF_EVENT)
            return fail(error, STATUS_RESOURCE_EXHAUSTED, "more than %d probes are on %s", MAX_SITES_OF_EVENT,
                        site->function->name);
        listed->sites[listed->count++].entry = installation->first_site + i;
        listed->wants_stack |=
            installation->probe->request.stack || installation->probe->request.action == BREAKPOINT_SAMPLE;
        if (site->origin >= MAX_SYSTEM_CALLS)
            continue;
        describe_system_call(site, listed);
        bool is_alone = listed->count == 1 && !listed->never_returns;
        listed->timing_probe = is_alone && only_times(installation->probe) ? installation->probe->serial : 0;
    }
    return true;
}

static bool follow_need(struct kernel *kernel, enum program_id program, bool is_needed, GError **error)
{
    if (!is_needed)
        kernel_detach_tracepoint(kernel, program);
    return !is_needed || kernel_attach_tracepoint(kernel, program, error);
}

static bool follow_system_calls(struct event_provider *self, bool are_needed, GError **error)
{
    struct kernel *kernel = self->setup.kernel;
    struct shared_state *shared = kernel_state(kernel);
    if (!are_needed)
        shared->calls_since_ns = 0;
    if (!follow_need(kernel, PROGRAM_SYSTEM_RETURN, are_needed, error) ||
        !follow_need(kernel, PROGRAM_SYSTEM_CALL, are_needed, error))
        return false;
    if (!are_needed || shared->calls_since_ns)
        return true;
    shared->calls_since_ns = clock_now_ns() & ~1ULL;
    g_autoptr(GPtrArray) contexts = registry_contexts(self->setup.registry);
    for (size_t i = 0; i < contexts->len; i++) {
        if (!looks_note_system_calls(kernel, ((const struct context *)contexts->pdata[i])->pid, error))
            return false;
    }
    return true;
}

static bool link_tracepoints(struct event_provider *self, const struct event_sites *table, GError **error)
{
    for (size_t i = 0; i < MAX_TRACEPOINTS; i++) {
        struct linked_tracepoint *tracepoint = &self->tracepoints[i];
        bool is_needed = table[FIRST_TRACEPOINT_EVENT + i].count;
        if (!is_needed && tracepoint->link >= 0)
            closer_close_later(g_steal_fd(&tracepoint->link));
        if (is_needed && tracepoint->link < 0)
            tracepoint->link =
                kernel_link_tracepoint(self->setup.kernel, tracepoint->name, FIRST_TRACEPOINT_EVENT + i, error);
        if (is_needed && tracepoint->link < 0)
            return false;
    }
    return true;
}

/* Brings the kernel's table and links into line with the installations. Every process pays a little for a link. */
static bool publish(struct event_provider *self, GError **error)
{
    struct kernel *kernel = self->setup.kernel;
    g_autofree struct event_sites *table = g_new0(struct event_sites, MAX_EVENTS);
    bool has_crashes = false;
    for (size_t i = self->installed->len; i-- > 0;) {
        const struct installation *installation = self->installed->pdata[i];
        has_crashes |= is_crash(installation->probe->spec);
        if (!stops(installation) && !add_sites(installation, table, error))
            return false;
    }
    bool has_calls = false, has_signals = false;
    for (size_t i = 0; i < FIRST_TRACEPOINT_EVENT; i++)
        *(i < MAX_SYSTEM_CALLS ? &has_calls : &has_signals) |= table[i].count > 0;
    if (!map_write_range(kernel_map(kernel, "event_sites"), 0, table, MAX_EVENTS))
        return fail_errno(error, "cannot write BPF's events");
    return follow_system_calls(self, has_calls, error) && follow_need(kernel, PROGRAM_CRASH, has_crashes, error) &&
           follow_need(kernel, PROGRAM_SIGNAL, has_signals, error) && link_tracepoints(self, table, error);
}

/* BPF hears too late of a signal from elsewhere, so a process that is to stop at one is seized beforehand. */
static void resolve(struct event_provider *self, struct installation *installation, struct context *context)
{
    struct probe *probe = installation->probe;
    const GArray *sites = installation->plan->sites;
    if (g_hash_table_contains(probe->breakpoint.contexts, context))
        return;
    for (size_t i = 0; stops(installation) && !is_crash(probe->spec) && i < sites->len; i++) {
        GError *error = NULL;
        struct signal_catch wanted = {context->pid,
                                      (int)g_array_index(sites, struct site, i).origin - FIRST_SIGNAL_EVENT,
                                      installation->first_site + i};
        if (!tracer_catch_signal(self->setup.tracer, wanted, &error)) {
            probe_note_refusal(probe, error);
            return;
        }
    }
    breakpoint_resolve(&probe->breakpoint, context);
}

static void uncatch(struct event_provider *self, const struct installation *installation, pid_t pid)
{
    if (stops(installation))
        tracer_uncatch_signals(self->setup.tracer, pid, installation->first_site, installation->plan->sites->len);
}

static bool accepts(const struct probe *probe)
{
    return probe->spec && probe->spec->kind >= PROBE_SYSTEM_CALL;
}

static bool refuse_name(const struct probe_spec *spec, GError **error)
{
    if (spec->kind == PROBE_SIGNAL)
        return fail(error, STATUS_NOT_FOUND, "there is no signal '%s'; write signal:SIGPIPE or signal:fatal",
                    spec->name);
    if (spec->kind == PROBE_SYSTEM_CALL)
        return fail(error, STATUS_NOT_FOUND, "there is no system call '%s'; snag list 'syscall:*' shows them",
                    spec->name);
    return fail(error, STATUS_NOT_FOUND, "the kernel has no tracepoint '%s'; %s", spec->name,
                strstr(spec->name, "sys_e") ? "write syscall:NAME" : "snag list 'tracepoint:*' shows them");
}

static bool check_stop(const struct event_provider *self, const struct probe_spec *spec, GError **error)
{
    if (spec->kind != PROBE_SIGNAL)
        return fail(error, STATUS_INVALID_ARGUMENT, "a thread cannot be stopped at '%s'; break on a function instead",
                    spec->text);
    const struct shared_state *shared = kernel_state(self->setup.kernel);
    return (!shared->all_processes && !shared->cgroups[0]) ||
           fail(error, STATUS_FAILED_PRECONDITION,
                "a stop at '%s' needs -p or a command; snag trace --stack shows signals anywhere", spec->text);
}

static bool catch_crashes(struct event_provider *self, const struct installation *installation, GError **error)
{
    struct kernel *kernel = self->setup.kernel;
    return tracer_catch_crashes(self->setup.tracer, kernel_map(kernel, "crashes"),
                                kernel_map_capacity(kernel, "crashes"), installation->first_site, error);
}

static bool attach(struct provider *provider, struct probe *probe, GError **error)
{
    struct event_provider *self = (struct event_provider *)provider;
    const struct probe_spec *spec = probe->spec;
    if (probe->request.action == BREAKPOINT_STOP && !check_stop(self, spec, error))
        return false;
    if (probe->request.action != BREAKPOINT_STOP && is_crash(spec))
        return fail(error, STATUS_INVALID_ARGUMENT, "'%s' is only for breakpoints; write signal:fatal", spec->text);
    if (spec->kind == PROBE_TRACEPOINT && !self->catalogue && !(self->catalogue = tracepoints_open(error)))
        return false;
    struct listing listing = {self, spec, false};
    struct plan_options options = probe->request.plan;
    options.list_events = list_events;
    options.events_user = &listing;
    auto_ptr(plan) plan = bindings_plan(self->setup.bindings, probe, NULL, options, error);
    if (listing.is_too_long && plan)
        return fail(error, STATUS_RESOURCE_EXHAUSTED, "more than %d tracepoints; narrow the probes", MAX_TRACEPOINTS);
    if (!plan || !plan->sites->len)
        return plan && refuse_name(spec, error);
    for (size_t i = 0; i < plan->notices->len; i++)
        log_note("%s", (const char *)plan->notices->pdata[i]);
    const char *module = spec->kind == PROBE_SYSTEM_CALL ? "syscall"
                         : spec->kind == PROBE_SIGNAL    ? "signal"
                                                         : "tracepoint";
    struct installation *installation =
        installation_create(self->setup.installations, probe, g_steal_pointer(&plan), module, error);
    if (!installation)
        return false;
    g_ptr_array_add(self->installed, installation);
    if (is_crash(spec) && !catch_crashes(self, installation, error))
        return false;
    g_autoptr(GPtrArray) contexts = registry_contexts(self->setup.registry);
    for (size_t i = 0; i < contexts->len; i++)
        resolve(self, installation, contexts->pdata[i]);
    return publish(self, error);
}

static void detach(struct provider *provider, struct probe *probe)
{
    struct event_provider *self = (struct event_provider *)provider;
    if (!probe->installations->len || !g_ptr_array_remove(self->installed, probe->installations->pdata[0]))
        return;
    uncatch(self, probe->installations->pdata[0], 0);
    publish(self, NULL);
}

static bool can_still_match(const struct provider *provider G_GNUC_UNUSED, const struct probe *probe G_GNUC_UNUSED)
{
    return true;
}

static void hear(struct provider *provider, const struct announcement *news)
{
    struct event_provider *self = (struct event_provider *)provider;
    struct kernel *kernel = self->setup.kernel;
    /* BPF follows the calls of a forked child from its birth. */
    bool has_unknown_calls = news->kind == PROCESS_BEGAN && !news->parent && kernel_state(kernel)->calls_since_ns;
    g_autoptr(GError) error = NULL;
    if (has_unknown_calls && !looks_note_system_calls(kernel, news->pid, &error))
        log_warning("%s", error->message);
    for (size_t i = 0; i < self->installed->len; i++) {
        if (news->kind == PROCESS_BEGAN)
            resolve(self, self->installed->pdata[i], news->context);
        else if (news->kind == PROCESS_PROGRAM_ENDING)
            uncatch(self, self->installed->pdata[i], news->pid);
    }
}

static void destroy(struct provider *provider)
{
    struct event_provider *self = (struct event_provider *)provider;
    g_clear_pointer(&self->catalogue, tracepoints_close);
    g_ptr_array_unref(self->installed);
    g_free(self);
}

struct provider *event_provider_create(const struct event_provider_setup *setup)
{
    struct event_provider *self = g_new(struct event_provider, 1);
    *self = (struct event_provider){
        {accepts, attach, detach, can_still_match, hear, NULL, destroy}, *setup, .installed = g_ptr_array_new()};
    for (size_t i = 0; i < MAX_TRACEPOINTS; i++)
        self->tracepoints[i].link = -1;
    return &self->provider;
}
