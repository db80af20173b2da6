#include "attach/trap_providers.h"

#include "base/log.h"
#include "probe/pattern.h"
#include "runtime/jit.h"

enum {
    MAX_TRAPS = 256, /* in one process, armed or waiting for a slot */
    MAX_UNARMED_NOTICES = 10,
};

struct trap {
    struct installation *installation;
    size_t site;
    struct module *module;       /* the context's */
    struct hardware_trap *armed; /* NULL while it waits for a slot */
};

struct jit_provider {
    struct provider provider;
    struct trap_provider_setup setup;
    GPtrArray *probes;     /* those that are attached, oldest first */
    GHashTable *processes; /* struct context -> struct trapped, which it owns */
};

/* A process that has had traps. */
struct trapped {
    struct jit_provider *provider;
    struct context *context;
    GPtrArray *traps; /* struct trap, oldest first */
    unsigned unarmed_notices;
};

static const struct site *site_of(const struct trap *trap)
{
    return &g_array_index(trap->installation->plan->sites, struct site, trap->site);
}

static bool arm(struct trapped *process, struct trap *trap, GError **error)
{
    struct trap_request request = {process->context->pid, site_of(trap)->address,
                                   .stops = trap->installation->probe->breakpoint.action == BREAKPOINT_STOP,
                                   .site.site = trap->installation->first_site + trap->site};
    trap->armed = hardware_trap_arm(process->provider->setup.traps, &request, error);
    return trap->armed;
}

static void say_unarmed(struct trapped *process, const char *function, const char *reason)
{
    tally_trouble(process->provider->setup.tallies,
                  "JIT functions that were not armed at once, whose calls may be missing", 1);
    if (process->unarmed_notices++ < MAX_UNARMED_NOTICES)
        log_warning("jit:%s is not armed in %d: %s", function, process->context->pid, reason);
}

static struct installation *place(struct trapped *process, struct probe *probe, struct module *module, GError **error)
{
    struct jit_object *object = module->backing;
    if (probe->breakpoint.action == BREAKPOINT_STOP &&
        !hardware_traps_may_stop(process->provider->setup.traps, process->context, error))
        return NULL;
    struct plan_options options = probe->request.plan;
    options.hardware = true;
    struct binary *binary = jit_object_binary(object);
    auto_ptr(plan) plan =
        binary ? bindings_plan(process->provider->setup.bindings, probe, binary, options, error) : NULL;
    if (plan && !plan->sites->len && plan->refusals->len)
        error_set(error, STATUS_FAILED_PRECONDITION, "%s", (const char *)plan->refusals->pdata[0]);
    if (!plan || !plan->sites->len)
        return NULL;
    return installation_create(process->provider->setup.installations, probe, g_steal_pointer(&plan), module->name,
                               error);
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

static void add_trap(struct trapped *process, struct trap wanted)
{
    struct trap *trap = g_memdup2(&wanted, sizeof wanted);
    g_autoptr(GError) error = NULL;
    if (!arm(process, trap, &error) && error->code != STATUS_NOT_FOUND)
        say_unarmed(process, site_of(trap)->function->name, error->message);
    if (trap->armed || process->traps->len < MAX_TRAPS)
        g_ptr_array_add(process->traps, trap);
    else
        g_free(trap);
}

static struct trapped *trapped_of(struct jit_provider *self, struct context *context)
{
    struct trapped *process = g_hash_table_lookup(self->processes, context);
    if (!process) {
        process = g_new(struct trapped, 1);
        *process = (struct trapped){self, context, .traps = g_ptr_array_new()};
        g_hash_table_insert(self->processes, context, process);
    }
    return process;
}

static void resolve_in_module(struct jit_provider *self, struct probe *probe, struct context *context,
                              struct module *module)
{
    const struct jit_symbol *match = first_match(probe, module->backing);
    GError *error = NULL;
    if (!match)
        return;
    if (module->kind == MODULE_BYTECODE) {
        error_set(&error, STATUS_FAILED_PRECONDITION,
                  "%s is bytecode, which the CPU never runs; probe the interpreter's own functions", match->name);
        probe_note_refusal(probe, error);
        return;
    }
    struct trapped *process = trapped_of(self, context);
    if (process->traps->len >= MAX_TRAPS) {
        say_unarmed(process, match->name, "too many functions wait for a hardware breakpoint; narrow the probes");
        return;
    }
    struct installation *installation = place(process, probe, module, &error);
    if (error)
        probe_note_refusal(probe, error);
    if (!installation)
        return;
    for (size_t i = 0; i < installation->plan->sites->len; i++)
        add_trap(process, (struct trap){.installation = installation, .site = i, .module = module});
    probe_note_resolved(probe, process->context, module, installation->plan);
}

static void resolve_in_context(struct jit_provider *self, struct probe *probe, struct context *context)
{
    g_autoptr(GPtrArray) modules = jit_modules_of(context);
    for (size_t i = 0; i < modules->len; i++)
        resolve_in_module(self, probe, context, modules->pdata[i]);
}

/* An installation's traps go together, from the last to the first. */
static void remove_trap(struct trapped *process, size_t index)
{
    g_autofree struct trap *trap = g_ptr_array_remove_index(process->traps, index);
    g_clear_pointer(&trap->armed, hardware_trap_disarm);
    if (trap->site == 0)
        installation_retire(process->provider->setup.installations, trap->installation);
}

static void hand_on_slots(struct trapped *process)
{
    for (size_t i = 0;
         i < process->traps->len && hardware_traps_free_slots(process->provider->setup.traps, process->context->pid);
         i++) {
        struct trap *trap = process->traps->pdata[i];
        if (!trap->armed && arm(process, trap, NULL) && process->unarmed_notices++ < MAX_UNARMED_NOTICES)
            log_note("jit:%s is now armed in %d", site_of(trap)->function->name, process->context->pid);
    }
}

/* Of that module or that probe. Returns whether there were any. */
static bool remove_traps(struct trapped *process, const struct module *module, const struct probe *probe)
{
    size_t before = process->traps->len;
    for (size_t i = before; i-- > 0;) {
        const struct trap *trap = process->traps->pdata[i];
        if (trap->module == module || trap->installation->probe == probe)
            remove_trap(process, i);
    }
    return process->traps->len != before;
}

static void trapped_destroy(void *pointer)
{
    struct trapped *process = pointer;
    while (process->traps->len)
        remove_trap(process, process->traps->len - 1);
    g_ptr_array_unref(process->traps);
    g_free(process);
}

static void on_code(void *user, const struct jit_change *change)
{
    struct jit_provider *self = user;
    if (change->action != JIT_REMOVED) {
        for (size_t i = 0; i < self->probes->len; i++)
            resolve_in_module(self, self->probes->pdata[i], change->context, change->module);
        return;
    }
    struct trapped *process = g_hash_table_lookup(self->processes, change->context);
    if (process && remove_traps(process, change->module, NULL))
        hand_on_slots(process);
}

static bool accepts(const struct probe *probe)
{
    return probe->spec && probe->spec->kind == PROBE_JIT;
}

static bool attach(struct provider *provider, struct probe *probe, GError **error)
{
    struct jit_provider *self = (struct jit_provider *)provider;
    if (!runtimes_are_read(self->setup.runtimes))
        return fail(error, STATUS_FAILED_PRECONDITION, "this run does not read JIT code");
    if (!probe->request.plan.span && (probe->request.plan.returns || probe_awaits_end(probe)))
        return fail(error, STATUS_INVALID_ARGUMENT,
                    "'%s': the returns of JIT code cannot be probed; leave out -r, --hist, retval and duration, or "
                    "give --until",
                    probe->spec->text);
    if (!hardware_traps_prepare(self->setup.traps, probe->request.action == BREAKPOINT_STOP, error))
        return false;
    g_ptr_array_add(self->probes, probe);
    kernel_state(self->setup.kernel)->has_jit_probes = true;
    g_autoptr(GPtrArray) contexts = registry_contexts(self->setup.registry);
    for (size_t i = 0; i < contexts->len; i++)
        resolve_in_context(self, probe, contexts->pdata[i]);
    return true;
}

static void detach(struct provider *provider, struct probe *probe)
{
    struct jit_provider *self = (struct jit_provider *)provider;
    struct shared_state *shared = kernel_state(self->setup.kernel);
    g_ptr_array_remove(self->probes, probe);
    shared->has_jit_probes = self->probes->len > 0;
    g_autoptr(GList) processes = g_hash_table_get_values(self->processes);
    for (GList *link = processes; link; link = link->next) {
        remove_traps(link->data, NULL, probe);
        if (shared->active)
            hand_on_slots(link->data);
    }
}

static bool can_still_match(const struct provider *provider G_GNUC_UNUSED, const struct probe *probe G_GNUC_UNUSED)
{
    return true;
}

/* A child has its parent's code. What its own sources add comes later, through on_code(). */
static void inherit(struct jit_provider *self, struct context *child, const struct context *parent)
{
    for (size_t i = 0; i < self->probes->len; i++)
        resolve_in_context(self, self->probes->pdata[i], child);
    /* Nothing holds a child between its fork and this, which may even come after the probes have ended. */
    tally_trouble(self->setup.tallies, "times jit: probes were armed late in a forked child, and may lack calls",
                  g_hash_table_contains(self->processes, parent));
}

static void note_late_program(struct jit_provider *self)
{
    tally_trouble(self->setup.tallies, "times jit: probes were armed late in a new program, and may lack calls", 1);
    for (size_t i = 0; i < self->probes->len; i++)
        ((struct probe *)self->probes->pdata[i])->has_missed_process = true;
}

static void hear(struct provider *provider, const struct announcement *news)
{
    struct jit_provider *self = (struct jit_provider *)provider;
    if (news->kind == PROCESS_BEGAN && news->parent)
        inherit(self, news->context, news->parent);
    else if (news->kind == PROCESS_PROGRAM_ENDING)
        g_hash_table_remove(self->processes, news->context);
    else if (self->probes->len && loader_gates_come_late(self->setup.gates, news, self->setup.is_wide) &&
             jit_is_offered_by(news->module))
        note_late_program(self);
}

static void destroy(struct provider *provider)
{
    struct jit_provider *self = (struct jit_provider *)provider;
    runtimes_observe(self->setup.runtimes, NULL, NULL);
    g_hash_table_unref(self->processes);
    g_ptr_array_unref(self->probes);
    g_free(self);
}

struct provider *jit_provider_create(const struct trap_provider_setup *setup)
{
    struct jit_provider *self = g_new(struct jit_provider, 1);
    *self = (struct jit_provider){
        .provider = {accepts, attach, detach, can_still_match, hear, NULL, destroy},
        .setup = *setup,
        .probes = g_ptr_array_new(),
        .processes = g_hash_table_new_full(NULL, NULL, NULL, trapped_destroy),
    };
    runtimes_observe(setup->runtimes, on_code, self);
    return &self->provider;
}
