#include "engine/resolve.h"

#include "arch/shadow_stacks.h"
#include "base/log.h"
#include "engine/debuggers.h"
#include "engine/launch.h"
#include "engine/processes.h"
#include "engine/support.h"
#include "engine/watchdog.h"

enum {
    MAX_SEARCHED = 256,
    MAX_LINES_SHOWN = 5,
};

/* The key of each binary's set of the probes that have nothing in it. */
static const char no_sites_key;

static GHashTable *probes_without_sites(struct binary *binary)
{
    GHashTable *ids = binary_attachment(binary, &no_sites_key);
    if (!ids) {
        ids = g_hash_table_new(NULL, NULL);
        binary_attach(binary, &no_sites_key, ids, (GDestroyNotify)g_hash_table_unref);
    }
    return ids;
}

static void note_refusal(struct probe *probe, GError *error)
{
    /* A process that has gone is no fault of the probe's. */
    if (probe->refusal || error->code == STATUS_NOT_FOUND)
        g_error_free(error);
    else
        probe->refusal = error;
}

static void show_lines(const GPtrArray *lines, void (*show)(const char *format, ...))
{
    for (size_t i = 0; i < MIN(lines->len, MAX_LINES_SHOWN); i++)
        show("%s", (const char *)lines->pdata[i]);
    if (lines->len > MAX_LINES_SHOWN)
        show("and %u more like that", lines->len - MAX_LINES_SHOWN);
}

static bool has_shadow_stack_in_a_target(struct engine *engine)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(engine->registry);
    for (size_t i = 0; i < contexts->len; i++) {
        if (((const struct process *)((struct context *)contexts->pdata[i])->state)->has_shadow_stack)
            return true;
    }
    return false;
}

static struct placement *place(struct engine *engine, struct probe *probe, struct binary *binary, GError **error)
{
    struct plan_options options = probe->request.plan;
    options.call_sites = shadow_stacks_judge(binary, has_shadow_stack_in_a_target(engine),
                                             engine_probes_everyone(engine) || engine->launch);
    options.fast_returns &= support_uretprobes(NULL) && options.call_sites != CALL_SITES_FORBIDDEN;
    auto_ptr(plan) plan = plan_probe(probe->spec, binary, &options, error);
    if (!plan)
        return NULL;
    if (!plan->sites->len && plan->refusals->len) {
        error_set(error, STATUS_FAILED_PRECONDITION, "%s", (const char *)plan->refusals->pdata[0]);
        return NULL;
    }
    show_lines(plan->refusals, log_warning);
    show_lines(plan->notices, log_note);
    return plan->sites->len ? placement_create(engine, probe, g_steal_pointer(&plan), binary_name(binary), error)
                            : NULL;
}

static struct placement *placement_in(struct engine *engine, struct probe *probe, struct binary *binary)
{
    for (size_t i = 0; i < probe->placements->len; i++) {
        struct placement *known = probe->placements->pdata[i];
        if (known->plan->binary == binary)
            return known;
    }
    void *id = GSIZE_TO_POINTER(probe->breakpoint.id);
    if (g_hash_table_contains(probes_without_sites(binary), id))
        return NULL;
    GError *error = NULL;
    struct placement *placement = place(engine, probe, binary, &error);
    if (placement) {
        g_ptr_array_add(probe->placements, placement);
        g_ptr_array_set_size(probe->searched, 0);
        return placement;
    }
    if (error)
        note_refusal(probe, error);
    g_hash_table_add(probes_without_sites(binary), id);
    if (!probe->placements->len && probe->searched->len < MAX_SEARCHED)
        g_ptr_array_add(probe->searched, binary_ref(binary));
    return NULL;
}

static struct placement *attach_in(struct engine *engine, struct probe *probe, struct binary *binary, pid_t pid,
                                   bool *is_new)
{
    struct placement *placement = probe->is_detached ? NULL : placement_in(engine, probe, binary);
    GError *error = NULL;
    if (!placement || placement_attach(engine, placement, engine_probes_everyone(engine) ? 0 : pid, is_new, &error))
        return placement;
    note_refusal(probe, error);
    return NULL;
}

/* A path also covers what a target has mapped under it: a file that has been replaced since, or a container's. */
static bool covers(const struct probe *probe, const struct module *module)
{
    if (!probe->spec || probe->spec->kind == PROBE_JIT || module->kind != MODULE_FILE || !module->backing)
        return false;
    if (probe->path)
        return module->backing == probe->named_file || !strcmp(module->path, probe->path);
    return probe_spec_covers(probe->spec, module->backing);
}

bool resolve_in_module(struct engine *engine, struct probe *probe, struct context *context, struct module *module)
{
    bool is_new = false;
    struct placement *placement =
        covers(probe, module) ? attach_in(engine, probe, module->backing, context->pid, &is_new) : NULL;
    if (placement) {
        debuggers_watch(watchdog_debuggers(engine->watchdog), context->pid);
        probe_resolve(probe, context, module, placement->plan);
    }
    return placement && is_new;
}

void resolve_named_file(struct engine *engine, struct probe *probe, pid_t pid)
{
    bool is_new;
    if (probe->named_file)
        attach_in(engine, probe, probe->named_file, pid, &is_new);
}

void resolve_in_context(struct engine *engine, struct probe *probe, struct context *context)
{
    const struct process *process = context->state;
    bool is_mapped = false;
    for (size_t i = 0; i < process->mapped->len; i++) {
        is_mapped |= covers(probe, process->mapped->pdata[i]);
        resolve_in_module(engine, probe, context, process->mapped->pdata[i]);
    }
    if (!is_mapped)
        resolve_named_file(engine, probe, context->pid);
}

bool resolve_explain_absence(const struct probe *probe, GError **error)
{
    static const char *const nouns[] = {[PROBE_FUNCTION] = "function",
                                        [PROBE_LINE] = "code for that line of",
                                        [PROBE_USDT] = "USDT probe",
                                        [PROBE_JIT] = "JIT function"};
    const struct probe_spec *spec = probe->spec;
    if (!error)
        return false;
    if (spec->kind == PROBE_JIT)
        return fail(error, STATUS_NOT_FOUND, "no JIT function '%s' was registered; snag jit lists them", spec->name);
    if (spec->module && !probe->searched->len)
        return fail(error, STATUS_NOT_FOUND,
                    "'%s' never resolved: no module %s was loaded; snag list shows the modules", spec->text,
                    spec->module);
    g_autofree char *nearest =
        probe_nearest_names(spec, (struct binary *const *)probe->searched->pdata, probe->searched->len);
    const char *remedy = spec->module ? "snag list shows what can be probed"
                                      : "see snag list, or write MODULE:NAME to wait for a library";
    return fail(error, STATUS_NOT_FOUND, "no %s '%s' in %s%s%s%s; %s", nouns[spec->kind], spec->name,
                spec->module ? spec->module : "the target", nearest ? " (nearest: " : "", nearest ? nearest : "",
                nearest ? ")" : "", remedy);
}
