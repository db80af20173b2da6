#include "engine/probes.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/copy_guard.h"
#include "engine/files.h"
#include "engine/gate.h"
#include "engine/jit_watch.h"
#include "engine/launch.h"
#include "engine/loader_gates.h"
#include "engine/resolve.h"
#include "engine/tallies.h"
#include "engine/targets.h"
#include "probe/pattern.h"

/* Declares `probe`. The inner loop runs once, and is there to give it a scope. */
#define for_each_probe(engine)                                       \
    for (size_t turn = 0; turn < (engine)->probes->all->len; turn++) \
        for (struct probe *probe = (engine)->probes->all->pdata[turn]; probe; probe = NULL)

struct probes *probes_create(void)
{
    struct probes *probes = g_new0(struct probes, 1);
    probes->all = g_ptr_array_new();
    return probes;
}

void probes_destroy(struct engine *engine)
{
    GPtrArray *all = engine->probes->all;
    while (all->len)
        engine_remove_probe(engine, all->pdata[all->len - 1]);
    g_ptr_array_unref(all);
    g_clear_pointer(&engine->probes, g_free);
}

static enum probe_action kernel_action(enum breakpoint_action action)
{
    static const enum probe_action actions[] = {[BREAKPOINT_COUNT] = ACTION_COUNT,
                                                [BREAKPOINT_HISTOGRAM] = ACTION_HISTOGRAM,
                                                [BREAKPOINT_LOG] = ACTION_REPORT,
                                                [BREAKPOINT_SAMPLE] = ACTION_REPORT,
                                                [BREAKPOINT_STOP] = ACTION_STOP};
    return actions[action];
}

static bool is_index_taken(const struct engine *engine, uint32_t index)
{
    for_each_probe (engine) {
        if (probe->index == index)
            return true;
    }
    return index == 0;
}

static struct probe *probe_create(struct engine *engine, uint64_t id, const struct probe_request *request,
                                  GError **error)
{
    struct probes *probes = engine->probes;
    if (!engine->programs || probes->all->len >= MAX_PROBES - 1) {
        error_set(error, STATUS_RESOURCE_EXHAUSTED, "more than %d probes; a glob counts as one", MAX_PROBES - 1);
        return NULL;
    }
    while (is_index_taken(engine, probes->next_index))
        probes->next_index = (probes->next_index + 1) % MAX_PROBES;
    struct probe *probe = g_new(struct probe, 1);
    *probe = (struct probe){.request = *request,
                            .index = probes->next_index,
                            .placements = g_ptr_array_new(),
                            .searched = g_ptr_array_new_with_free_func((GDestroyNotify)binary_unref)};
    probes->next_index = (probes->next_index + 1) % MAX_PROBES;
    breakpoint_init(&probe->breakpoint, id, request->text, request->action);
    probe->request.text = probe->breakpoint.text;
    probe->request.plan.values = request->action == BREAKPOINT_LOG || request->action == BREAKPOINT_STOP;
    probe->request.plan.stops = request->action == BREAKPOINT_STOP;
    probe->request.plan.returns |= request->action == BREAKPOINT_HISTOGRAM;
    engine->shared->probes[probe->index] = (struct probe_entry){
        .every = request->every,
        .only_tid = request->only_tid,
        .only_pursued = request->only_pursued,
        .action = kernel_action(request->action),
        .wants_stack = request->stack || request->action == BREAKPOINT_SAMPLE,
    };
    g_ptr_array_add(probes->all, probe);
    return probe;
}

static bool is_breakpoint(const struct probe *probe)
{
    return probe->spec && probe->request.action == BREAKPOINT_STOP;
}

static void note_breakpoints(struct engine *engine)
{
    bool has_any = false;
    for_each_probe (engine)
        has_any |= is_breakpoint(probe);
    engine->shared->has_breakpoints = has_any;
}

void engine_remove_probe(struct engine *engine, struct breakpoint *breakpoint)
{
    struct probe *probe = (struct probe *)breakpoint;
    engine->shared->probes[probe->index].action = ACTION_NONE;
    if (engine->jit && probe->spec && probe->spec->kind == PROBE_JIT)
        jit_watch_remove_probe(engine->jit, probe);
    g_ptr_array_remove(engine->probes->all, probe);
    if (is_breakpoint(probe)) {
        note_breakpoints(engine);
        g_autoptr(GPtrArray) contexts = registry_contexts(engine->registry);
        for (size_t i = 0; i < contexts->len; i++)
            gate_update(engine, contexts->pdata[i]);
    }
    for (size_t i = 0; i < probe->placements->len; i++)
        placement_destroy(engine, probe->placements->pdata[i]);
    g_ptr_array_unref(probe->placements);
    g_ptr_array_unref(probe->searched);
    g_clear_pointer(&probe->named_file, binary_unref);
    g_clear_pointer(&probe->spec, probe_spec_destroy);
    g_clear_error(&probe->refusal);
    g_free(probe->path);
    breakpoint_deinit(&probe->breakpoint);
    g_free(probe);
}

void probe_resolve(struct probe *probe, struct context *context, struct module *module, const struct plan *plan)
{
    breakpoint_resolve(&probe->breakpoint, context);
    if (probe->request.on_resolved)
        probe->request.on_resolved(probe->request.user, &probe->breakpoint, context, module, plan);
}

/* A file that is not there may be mapped all the same: deleted since, or in a container. */
static bool open_named_file(struct engine *engine, struct probe *probe, GError **error)
{
    if (!probe_spec_names_path(probe->spec))
        return true;
    probe->path = realpath(probe->spec->module, NULL);
    if (!probe->path) {
        probe->path = g_canonicalize_filename(probe->spec->module, NULL);
        return true;
    }
    probe->named_file = files_open_path(engine->files, probe->path, error);
    return probe->named_file;
}

static bool has_sites(const struct probe *probe)
{
    for (size_t i = 0; i < probe->placements->len; i++) {
        if (g_hash_table_size(((struct placement *)probe->placements->pdata[i])->attached))
            return true;
    }
    return probe->breakpoint.ever_resolved;
}

/* A name alone is taken for a mistake at once, unless programs that could have it are still to come. */
static bool can_still_match(const struct engine *engine, const struct probe *probe)
{
    if (probe->spec->kind == PROBE_JIT)
        return true;
    if (probe->spec->module)
        return !probe->searched->len;
    return probe->request.may_wait || engine->launch || engine_probes_everyone(engine);
}

static bool settle(struct engine *engine, struct probe *probe, GError **error)
{
    if (has_sites(probe)) {
        if (probe->refusal)
            log_warning("%.*s", (int)strcspn(probe->refusal->message, "\n"), probe->refusal->message);
        g_clear_error(&probe->refusal);
        return true;
    }
    /* One module's refusal is not the last word: ld.so has a malloc of its own, and is there before libc is. */
    if (probe->refusal && launch_is_loading(engine) && !probe->spec->module)
        return true;
    if (probe->refusal) {
        g_propagate_error(error, g_steal_pointer(&probe->refusal));
        return false;
    }
    return can_still_match(engine, probe) || resolve_explain_absence(probe, error);
}

void probes_settle(struct engine *engine)
{
    for_each_probe (engine) {
        GError *error = NULL;
        if (!probe->spec || probe->is_hopeless || settle(engine, probe, &error))
            continue;
        probe->is_hopeless = true;
        if (!probe->request.may_wait && probe->request.action != BREAKPOINT_STOP) {
            engine_fail(engine, error);
            continue;
        }
        log_error(error);
        g_error_free(error);
    }
}

/* Where probes are for everyone, a link for each of so many processes would slow them all. See copy_guard_learn(). */
static void guard_module(struct engine *engine, const struct context *context, const struct module *module)
{
    bool is_guarded = engine->probes->all->len && (!engine_probes_everyone(engine) || targets_name(engine, context));
    if (is_guarded && module->kind == MODULE_FILE && module->backing)
        copy_guard_cover(engine->copy_guard, context->pid, module->backing);
}

static void guard_context(struct engine *engine, const struct context *context)
{
    const struct process *process = context->state;
    for (size_t i = 0; i < process->mapped->len; i++)
        guard_module(engine, context, process->mapped->pdata[i]);
}

static bool resolve_everywhere(struct engine *engine, struct probe *probe, GError **error)
{
    if (probe->request.action == BREAKPOINT_STOP && probe_defers_calls(probe))
        return fail(error, STATUS_INVALID_ARGUMENT,
                    "a breakpoint stops at the call, where there is no retval or duration");
    if (probe->spec->kind == PROBE_JIT && !engine->jit)
        return fail(error, STATUS_FAILED_PRECONDITION, "this run does not read JIT code");
    if (probe->spec->kind == PROBE_JIT && !jit_watch_add_probe(engine->jit, probe, error))
        return false;
    if (engine_probes_everyone(engine))
        resolve_named_file(engine, probe, 0);
    g_autoptr(GPtrArray) contexts = registry_contexts(engine->registry);
    for (size_t i = 0; i < contexts->len; i++) {
        if (probe->spec->kind != PROBE_JIT)
            guard_context(engine, contexts->pdata[i]);
        resolve_in_context(engine, probe, contexts->pdata[i]);
    }
    if (!settle(engine, probe, error))
        return false;
    note_breakpoints(engine);
    for (size_t i = 0; i < contexts->len; i++) {
        gate_update(engine, contexts->pdata[i]);
        loader_gates_unsettle(engine->gates, ((struct context *)contexts->pdata[i])->pid);
    }
    return true;
}

struct breakpoint *engine_add_probe(struct engine *engine, const struct probe_request *request, GError **error)
{
    engine_catch_up(engine);
    struct probe *probe = probe_create(engine, ++engine->probes->last_number, request, error);
    if (!probe)
        return NULL;
    probe->spec = probe_spec_parse(request->text, error);
    if (probe->spec && open_named_file(engine, probe, error) && resolve_everywhere(engine, probe, error))
        return &probe->breakpoint;
    engine_remove_probe(engine, &probe->breakpoint);
    return NULL;
}

struct breakpoint *engine_add_probe_at(struct engine *engine, struct context *context, uint64_t address,
                                       const struct probe_request *request, GError **error)
{
    struct module *module = engine_module_at(context, address);
    if (!module || module->kind != MODULE_FILE || !module->backing) {
        error_set(error, STATUS_UNAVAILABLE,
                  "0x%" G_GINT64_MODIFIER "x is in %s, which is no file that can take a uprobe", address,
                  module ? module->name : "no module");
        return NULL;
    }
    struct probe *probe = probe_create(engine, UINT64_MAX - registry_next_id(engine->registry), request, error);
    if (!probe)
        return NULL;
    guard_context(engine, context);
    struct plan *plan = plan_address(module->backing, address - module->bias, request->text, error);
    struct placement *placement = plan ? placement_create(engine, probe, plan, module->name, error) : NULL;
    bool is_new;
    if (placement)
        g_ptr_array_add(probe->placements, placement);
    if (!placement || !placement_attach(engine, placement, context->pid, &is_new, error)) {
        engine_remove_probe(engine, &probe->breakpoint);
        return NULL;
    }
    probe_resolve(probe, context, module, plan);
    return &probe->breakpoint;
}

bool engine_check_resolved(struct engine *engine, GError **error)
{
    for_each_probe (engine) {
        if (probe->spec && !probe->placements->len && !probe->breakpoint.ever_resolved)
            return probe->refusal ? fail(error, probe->refusal->code, "%s", probe->refusal->message)
                                  : resolve_explain_absence(probe, error);
    }
    return true;
}

void probes_begin_process(struct engine *engine, struct context *context)
{
    guard_context(engine, context);
    for_each_probe (engine) {
        if (probe->path || !g_hash_table_contains(probe->breakpoint.contexts, context))
            resolve_in_context(engine, probe, context);
    }
    gate_update(engine, context);
}

/* The gate comes before the code of a library runs, and of a program that has a loader. */
static bool is_in_time(struct engine *engine, const struct context *context, struct module *module, uint64_t time_ns)
{
    const struct process *process = context->state;
    bool is_static_program = process->mapped->len == 1 && !binary_interpreter(module->backing);
    if (!engine->started || (!time_ns && !engine->options.wide))
        return true;
    return !is_static_program && loader_gates_still_hold(engine->gates, context->pid, time_ns);
}

void probes_module_mapped(struct engine *engine, struct context *context, struct module *module, uint64_t time_ns)
{
    guard_module(engine, context, module);
    for_each_probe (engine) {
        if (!resolve_in_module(engine, probe, context, module) || is_in_time(engine, context, module, time_ns))
            continue;
        log_warning("'%s' attached late in %s: its first calls may be missing", probe->spec->text, module->path);
        tally_trouble(engine, "modules attached late", 1);
    }
    gate_update(engine, context);
}

void probes_end_context(struct engine *engine, struct context *context)
{
    for_each_probe (engine)
        breakpoint_unresolve(&probe->breakpoint, context);
}

static bool may_await_modules(const struct probe *probe)
{
    return probe->spec && !probe->named_file && !probe->is_detached;
}

bool probes_may_await_modules(const struct engine *engine)
{
    for_each_probe (engine) {
        if (may_await_modules(probe))
            return true;
    }
    return false;
}

static void add_anchor(struct gate_anchors *anchors, uint64_t address)
{
    if (anchors->count < MAX_GATE_ANCHORS)
        anchors->addresses[anchors->count] = address;
    anchors->count++;
}

/* Adds an anchor in the first module of the process that has the probe, unless `homes` has that module already. */
static bool is_placed_in(const struct probe *probe, const struct process *process, GHashTable *homes,
                         struct gate_anchors *anchors)
{
    for (size_t i = 0; i < probe->placements->len; i++) {
        const struct plan *plan = ((const struct placement *)probe->placements->pdata[i])->plan;
        for (size_t j = 0; j < process->mapped->len; j++) {
            struct module *module = process->mapped->pdata[j];
            if (module->backing != plan->binary)
                continue;
            if (g_hash_table_add(homes, module))
                add_anchor(anchors, module->bias + g_array_index(plan->sites, struct site, 0).address);
            return true;
        }
    }
    return false;
}

/* A glob over every module may match in any library. A plain name, or a plain module's, has been found when it has. */
static bool names_one_place(const struct probe_spec *spec)
{
    auto_ptr(pattern) pattern = pattern_create(spec->module ? spec->module : spec->name);
    return spec->kind != PROBE_JIT && !pattern->has_wildcard;
}

/*
 * A namesake could come with any library, but that is too rare to hold a running process for: it is attached late,
 * with a warning.
 */
bool probes_await_modules(const struct engine *engine, const struct context *context, struct gate_anchors *anchors)
{
    g_autoptr(GHashTable) homes = g_hash_table_new(NULL, NULL);
    const struct process *process = context->state;
    bool is_eager = engine->launch || engine->shared->has_breakpoints || process->was_seen_starting;
    for_each_probe (engine) {
        if (may_await_modules(probe) &&
            (is_eager || !names_one_place(probe->spec) || !is_placed_in(probe, process, homes, anchors)))
            return true;
    }
    return false;
}

void probes_detach_process(struct engine *engine, pid_t pid)
{
    for_each_probe (engine) {
        for (size_t i = 0; i < probe->placements->len; i++)
            g_hash_table_remove(((struct placement *)probe->placements->pdata[i])->attached, GINT_TO_POINTER(pid));
    }
}

static void detach(struct engine *engine, struct probe *probe)
{
    engine->shared->probes[probe->index].action = ACTION_NONE;
    probe->is_detached = true;
    if (engine->jit && probe->spec && probe->spec->kind == PROBE_JIT)
        jit_watch_remove_probe(engine->jit, probe);
    for (size_t i = 0; i < probe->placements->len; i++)
        g_hash_table_remove_all(((struct placement *)probe->placements->pdata[i])->attached);
}

void probes_detach_all(struct engine *engine)
{
    probes_detach_too_frequent(engine);
    for_each_probe (engine)
        detach(engine, probe);
}

void probes_detach_too_frequent(struct engine *engine)
{
    for_each_probe (engine) {
        if (probe->is_detached || !engine->shared->probes[probe->index].is_too_frequent)
            continue;
        detach(engine, probe);
        log_warning("'%s' fired more than %" G_GUINT64_FORMAT " times in a second, and is detached (--max-rate)",
                    probe->breakpoint.text, engine->options.max_rate);
        tally_trouble(engine, "probes detached for firing too often", 1);
    }
}
