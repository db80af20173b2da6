/* jit: probes. Generated code has no file to take a uprobe, so each site is a hardware breakpoint on every thread. */
#include "engine/jit_runtime.h"

#include <bpf/bpf.h>
#include <linux/hw_breakpoint.h>
#include <signal.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/perf_group.h"
#include "engine/processes.h"
#include "engine/tallies.h"
#include "engine/tracer.h"
#include "probe/pattern.h"

enum {
    MAX_TRAPS = 256, /* in one process, armed or waiting for a slot */
    MAX_UNARMED_NOTICES = 10,
};

struct trap {
    struct placement *placement;
    size_t site;
    struct module *module;
    struct perf_group *events; /* NULL while it waits for a slot */
};

/* The placement of code that has gone, kept until the last record that names it has been handled. */
struct retired {
    struct placement *placement;
    uint64_t time_ns;
};

static const struct site *site_of(const struct trap *trap)
{
    return &g_array_index(trap->placement->plan->sites, struct site, trap->site);
}

static bool stops(const struct trap *trap)
{
    return trap->placement->probe->breakpoint.action == BREAKPOINT_STOP;
}

static int sites_fd(const struct jit_runtime *runtime)
{
    return programs_map_fd(runtime->watch->engine->programs, "hardware_sites");
}

static struct hardware_key key_of(const struct jit_runtime *runtime, const struct trap *trap)
{
    return (struct hardware_key){site_of(trap)->address, runtime->context->pid};
}

static struct perf_group *open_events(struct jit_runtime *runtime, uint64_t address, GError **error)
{
    struct perf_group_setup setup = {
        .purpose = "a hardware breakpoint",
        .attributes = {.type = PERF_TYPE_BREAKPOINT,
                       .bp_type = HW_BREAKPOINT_X,
                       .bp_addr = address,
                       .bp_len = sizeof(long),
                       .sample_period = 1,
                       .exclude_kernel = true,
                       .remove_on_exec = true},
        .never_every_cpu = true,
        .program_fd = programs_fd(runtime->watch->engine->programs, PROGRAM_BREAKPOINT, false, error),
    };
    if (setup.program_fd < 0)
        return NULL;
    struct perf_group *events = perf_group_create(&setup);
    if (!perf_group_add_process(events, runtime->context->pid, error))
        g_clear_pointer(&events, perf_group_destroy);
    return events;
}

static size_t count_armed(const struct jit_runtime *runtime, bool only_stops)
{
    size_t count = 0;
    for (size_t i = 0; i < runtime->traps->len; i++) {
        const struct trap *trap = runtime->traps->pdata[i];
        count += trap->events && (!only_stops || stops(trap));
    }
    return count;
}

static void unseize_if_idle(struct jit_runtime *runtime)
{
    if (!runtime->is_seized || count_armed(runtime, true))
        return;
    tracer_unwatch(runtime->watch->engine->tracer, runtime->context->pid);
    runtime->is_seized = false;
}

static bool arm(struct jit_runtime *runtime, struct trap *trap, GError **error)
{
    struct hardware_key key = key_of(runtime, trap);
    uint32_t index = trap->placement->first_site + trap->site;
    if (count_armed(runtime, false) >= HARDWARE_BREAKPOINT_SLOTS)
        return fail(error, STATUS_RESOURCE_EXHAUSTED, "all %d hardware breakpoints are in use; narrow the probes",
                    HARDWARE_BREAKPOINT_SLOTS);
    if (bpf_map_update_elem(sites_fd(runtime), &key, &index, BPF_NOEXIST))
        return errno == EEXIST ? fail(error, STATUS_ALREADY_EXISTS, "another probe is on it, and it can take only one")
                               : fail_errno(error, "cannot note its hardware breakpoint");
    if (stops(trap) && !runtime->is_seized)
        runtime->is_seized = tracer_watch(runtime->watch->engine->tracer, runtime->context->pid, error);
    if (!stops(trap) || runtime->is_seized)
        trap->events = open_events(runtime, key.address, error);
    if (trap->events)
        return true;
    bpf_map_delete_elem(sites_fd(runtime), &key);
    unseize_if_idle(runtime);
    return false;
}

static void say_unarmed(struct jit_runtime *runtime, const char *function, const char *reason)
{
    tally_trouble(runtime->watch->engine, "JIT functions that were not armed at once, whose calls may be missing", 1);
    if (runtime->unarmed_notices++ < MAX_UNARMED_NOTICES)
        log_warning("jit:%s is not armed in %d: %s", function, runtime->context->pid, reason);
}

static void refuse(struct probe *probe, GError *error)
{
    if (probe->refusal)
        g_error_free(error);
    else
        probe->refusal = error;
}

/* If snag dies between a hit and its stop, the signal goes to the target, which must take no notice of it. */
static bool may_stop_by_signal(const struct jit_runtime *runtime, GError **error)
{
    struct proc_status status;
    if (g_getenv("SNAG_FORCE_SIGURG") || !proc_read_status(processes_live_thread(runtime->context), &status, NULL))
        return true;
    bool catches = status.caught_signals >> (SIGURG - 1) & 1, blocks = status.blocked_signals >> (SIGURG - 1) & 1;
    return (!catches && !blocks) ||
           fail(error, STATUS_FAILED_PRECONDITION,
                "JIT code is stopped with SIGURG, which process %d %s; set SNAG_FORCE_SIGURG=1 to do so all the same",
                runtime->context->pid, catches ? "catches" : "blocks");
}

static struct placement *place(struct jit_runtime *runtime, struct probe *probe, struct module *module, GError **error)
{
    struct jit_object *object = module->backing;
    if (probe->breakpoint.action == BREAKPOINT_STOP && !may_stop_by_signal(runtime, error))
        return NULL;
    struct plan_options options = probe->request.plan;
    options.hardware = true;
    struct binary *binary = jit_object_binary(object);
    auto_ptr(plan) plan = binary ? plan_probe(probe->spec, binary, &options, error) : NULL;
    if (plan && !plan->sites->len && plan->refusals->len)
        error_set(error, STATUS_FAILED_PRECONDITION, "%s", (const char *)plan->refusals->pdata[0]);
    if (!plan || !plan->sites->len)
        return NULL;
    return placement_create(runtime->watch->engine, probe, g_steal_pointer(&plan), module->name, error);
}

/* Most objects match no probe, and this spares them the planner. */
static const struct jit_symbol *first_match(const struct probe *probe, const struct jit_object *object)
{
    auto_ptr(pattern) pattern = pattern_create(probe->spec->name);
    for (size_t i = 0; i < object->symbol_count; i++) {
        const struct jit_symbol *symbol = &object->symbols[i];
        bool is_candidate = object->is_bytecode ? *probe->spec->name != '*' : symbol->flags & JIT_CALLABLE;
        if (is_candidate && (g_str_has_prefix(probe->spec->name, "_Z") || pattern_matches(pattern, symbol->name)))
            return symbol;
    }
    return NULL;
}

static void add_trap(struct jit_runtime *runtime, struct trap wanted)
{
    struct trap *trap = g_memdup2(&wanted, sizeof wanted);
    g_autoptr(GError) error = NULL;
    runtime->has_had_traps = true;
    if (!arm(runtime, trap, &error) && error->code != STATUS_NOT_FOUND)
        say_unarmed(runtime, site_of(trap)->function->name, error->message);
    if (trap->events || runtime->traps->len < MAX_TRAPS)
        g_ptr_array_add(runtime->traps, trap);
    else
        g_free(trap);
}

static void add_for_probe(struct jit_runtime *runtime, struct module *module, struct probe *probe)
{
    const struct jit_symbol *match = first_match(probe, module->backing);
    GError *error = NULL;
    if (!match)
        return;
    if (module->kind == MODULE_BYTECODE) {
        error_set(&error, STATUS_FAILED_PRECONDITION,
                  "%s is bytecode, which the CPU never runs; probe the interpreter's own functions", match->name);
        refuse(probe, error);
        return;
    }
    if (runtime->traps->len >= MAX_TRAPS) {
        say_unarmed(runtime, match->name, "too many functions wait for a hardware breakpoint; narrow the probes");
        return;
    }
    struct placement *placement = place(runtime, probe, module, &error);
    if (error)
        refuse(probe, error);
    if (!placement)
        return;
    g_ptr_array_add(probe->placements, placement);
    for (size_t i = 0; i < placement->plan->sites->len; i++)
        add_trap(runtime, (struct trap){.placement = placement, .site = i, .module = module});
    probe_resolve(probe, runtime->context, module, placement->plan);
}

void jit_traps_add(struct jit_runtime *runtime, struct module *module, struct probe *probe)
{
    const GPtrArray *probes = runtime->watch->probes;
    for (size_t i = 0; i < probes->len; i++)
        if (!probe || probe == probes->pdata[i])
            add_for_probe(runtime, module, probes->pdata[i]);
}

void jit_traps_add_present(struct jit_runtime *runtime, struct probe *probe)
{
    if (!runtime->watch->probes->len)
        return;
    g_autoptr(GPtrArray) modules = jit_modules_of(runtime->context);
    for (size_t i = 0; i < modules->len; i++)
        jit_traps_add(runtime, modules->pdata[i], probe);
}

/* Counts live in their sites until the end, and a stopped thread may still refer to its own. */
static void retire(struct jit_watch *watch, const struct trap *trap)
{
    enum breakpoint_action action = trap->placement->probe->breakpoint.action;
    struct retired retired = {trap->placement, clock_now_ns()};
    if (trap->site == 0 && (action == BREAKPOINT_LOG || action == BREAKPOINT_SAMPLE))
        g_queue_push_tail(&watch->retired, g_memdup2(&retired, sizeof retired));
}

void jit_traps_free_retired(struct jit_watch *watch, const struct probe *removed)
{
    for (GList *link = watch->retired.head, *next; link; link = next) {
        struct retired *retired = link->data;
        struct probe *probe = retired->placement->probe;
        next = link->next;
        if (!removed && retired->time_ns + NS_PER_SECOND > watch->engine->drained_ns)
            return;
        if (removed && probe != removed)
            continue;
        /* A probe that is being removed frees its own. */
        if (!removed && g_ptr_array_remove_fast(probe->placements, retired->placement))
            placement_destroy(watch->engine, retired->placement);
        g_free(retired);
        g_queue_delete_link(&watch->retired, link);
    }
}

static void remove_trap(struct jit_runtime *runtime, size_t index)
{
    g_autofree struct trap *trap = g_ptr_array_remove_index(runtime->traps, index);
    struct hardware_key key = key_of(runtime, trap);
    if (trap->events) {
        perf_group_destroy(trap->events);
        bpf_map_delete_elem(sites_fd(runtime), &key);
    }
    retire(runtime->watch, trap);
}

static void hand_on_slots(struct jit_runtime *runtime)
{
    for (size_t i = 0; i < runtime->traps->len && count_armed(runtime, false) < HARDWARE_BREAKPOINT_SLOTS; i++) {
        struct trap *trap = runtime->traps->pdata[i];
        if (!trap->events && arm(runtime, trap, NULL) && runtime->unarmed_notices++ < MAX_UNARMED_NOTICES)
            log_note("jit:%s is now armed in %d", site_of(trap)->function->name, runtime->context->pid);
    }
    unseize_if_idle(runtime);
}

void jit_traps_remove_module(struct jit_runtime *runtime, const struct module *module)
{
    size_t before = runtime->traps->len;
    for (size_t i = before; i-- > 0;)
        if (((struct trap *)runtime->traps->pdata[i])->module == module)
            remove_trap(runtime, i);
    if (runtime->traps->len != before)
        hand_on_slots(runtime);
}

void jit_traps_remove_probe(struct jit_runtime *runtime, const struct probe *probe)
{
    for (size_t i = runtime->traps->len; i-- > 0;)
        if (!probe || ((struct trap *)runtime->traps->pdata[i])->placement->probe == probe)
            remove_trap(runtime, i);
    if (runtime->watch->engine->shared && runtime->watch->engine->shared->active)
        hand_on_slots(runtime);
    else
        unseize_if_idle(runtime);
}
