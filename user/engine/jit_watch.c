#include "engine/jit_runtime.h"

#include "base/clock.h"
#include "engine/gate.h"
#include "engine/processes.h"
#include "engine/tallies.h"

static void on_change(void *user, const struct jit_change *change)
{
    struct jit_runtime *runtime = user;
    if (change->action == JIT_REMOVED)
        jit_traps_remove_module(runtime, change->module);
    else
        jit_traps_add(runtime, change->module, NULL);
    if (runtime->watch->observer)
        runtime->watch->observer(runtime->watch->observer_user, change);
}

static struct jit_runtime *find_runtime(const struct jit_watch *watch, const struct context *context)
{
    return g_hash_table_lookup(watch->runtimes, context);
}

static struct jit_runtime *add_runtime(struct jit_watch *watch, struct context *context)
{
    struct jit_runtime *runtime = g_new(struct jit_runtime, 1);
    *runtime = (struct jit_runtime){
        .watch = watch,
        .context = context,
        .space = jit_space_create(watch->engine->registry, context, on_change, runtime),
        .traps = g_ptr_array_new(),
    };
    jit_sources_init(runtime);
    g_hash_table_insert(watch->runtimes, context, runtime);
    return runtime;
}

static void runtime_destroy(void *pointer)
{
    struct jit_runtime *runtime = pointer;
    jit_traps_remove_probe(runtime, NULL);
    jit_samples_release(runtime, true);
    jit_sources_deinit(runtime);
    jit_space_destroy(runtime->space);
    g_ptr_array_unref(runtime->traps);
    g_free(runtime);
}

struct jit_watch *jit_watch_create(struct engine *engine)
{
    struct jit_watch *watch = g_new(struct jit_watch, 1);
    *watch = (struct jit_watch){
        .engine = engine,
        .runtimes = g_hash_table_new_full(NULL, NULL, NULL, runtime_destroy),
        .notifiers = jit_notifiers_create(engine),
        .probes = g_ptr_array_new(),
        .advised = g_hash_table_new(NULL, NULL),
    };
    return watch;
}

void jit_watch_destroy(struct jit_watch *watch)
{
    g_hash_table_unref(watch->runtimes);
    jit_notifiers_destroy(watch->notifiers);
    g_ptr_array_unref(watch->probes);
    g_hash_table_unref(watch->advised);
    g_free(watch);
}

void jit_watch_mapped(struct jit_watch *watch, struct context *context, struct module *module,
                      const struct proc_mapping *mapping)
{
    const struct runtime_kind *kind = module->kind == MODULE_FILE ? runtime_kind_of_module(module->name) : NULL;
    if (!kind && !jit_sources_may_be_in(module))
        return;
    struct jit_runtime *runtime = find_runtime(watch, context) ?: add_runtime(watch, context);
    if (kind)
        runtime->kind = kind;
    jit_sources_find(runtime, module, mapping);
    jit_sources_poll(runtime, !watch->engine->programs);
}

void jit_watch_forked(struct jit_watch *watch, struct context *child, struct context *parent)
{
    if (!find_runtime(watch, parent))
        return;
    struct jit_runtime *runtime = add_runtime(watch, child);
    runtime->kind = find_runtime(watch, parent)->kind;
    const GPtrArray *mapped = ((const struct process *)child->state)->mapped;
    for (size_t i = 0; i < mapped->len; i++)
        jit_sources_find(runtime, mapped->pdata[i], NULL);
    jit_traps_add_present(runtime, NULL);
    /* Nothing holds a child between its fork and this, which may even come after the probes have ended. */
    if (find_runtime(watch, parent)->has_had_traps)
        tally_trouble(watch->engine, "times jit: probes were armed late in a forked child, and may lack calls", 1);
    jit_sources_poll(runtime, false);
}

void jit_watch_end_context(struct jit_watch *watch, struct context *context)
{
    struct jit_runtime *runtime = find_runtime(watch, context);
    if (!runtime)
        return;
    /* The pid may have another program's memory by now, but the files are still this one's. */
    jit_notifiers_drain(watch->notifiers);
    g_ptr_array_set_size(runtime->descriptors, 0);
    if (runtime->samples.length || watch->observer)
        jit_sources_poll(runtime, true);
    g_hash_table_remove(watch->runtimes, context);
}

static void poll_all(struct jit_watch *watch, bool is_last)
{
    jit_notifiers_drain(watch->notifiers);
    GHashTableIter runtimes;
    g_hash_table_iter_init(&runtimes, watch->runtimes);
    for (void *runtime; g_hash_table_iter_next(&runtimes, NULL, &runtime);) {
        jit_sources_poll(runtime, is_last);
        jit_samples_release(runtime, is_last);
    }
    jit_traps_free_retired(watch, NULL);
}

void jit_watch_poll(struct jit_watch *watch)
{
    poll_all(watch, false);
}

void jit_watch_finish(struct jit_watch *watch)
{
    poll_all(watch, true);
}

void jit_watch_unnamed(struct jit_watch *watch, struct context *context)
{
    struct jit_runtime *runtime = find_runtime(watch, context);
    if (runtime)
        runtime->has_unnamed_code = true;
}

bool jit_watch_wants_gate(const struct jit_watch *watch)
{
    return watch->observer && watch->engine->launch;
}

bool jit_watch_add_probe(struct jit_watch *watch, struct probe *probe, GError **error)
{
    if (probe->request.plan.returns || probe_defers_calls(probe))
        return fail(error, STATUS_INVALID_ARGUMENT,
                    "'%s': the returns of JIT code cannot be probed; leave out -r, --hist, retval and duration",
                    probe->spec->text);
    g_ptr_array_add(watch->probes, probe);
    g_autoptr(GList) runtimes = g_hash_table_get_values(watch->runtimes);
    watch->engine->shared->has_jit_probes = true;
    for (GList *link = runtimes; link; link = link->next)
        jit_traps_add_present(link->data, probe);
    return true;
}

void jit_watch_remove_probe(struct jit_watch *watch, struct probe *probe)
{
    g_ptr_array_remove(watch->probes, probe);
    g_autoptr(GList) runtimes = g_hash_table_get_values(watch->runtimes);
    watch->engine->shared->has_jit_probes = watch->probes->len > 0;
    for (GList *link = runtimes; link; link = link->next)
        jit_traps_remove_probe(link->data, probe);
    jit_traps_free_retired(watch, probe);
}

static int by_address(const void *left, const void *right)
{
    const struct jit_object *a = (*(struct module *const *)left)->backing;
    const struct jit_object *b = (*(struct module *const *)right)->backing;
    uint64_t first = a->symbol_count ? a->symbols[0].address : 0, second = b->symbol_count ? b->symbols[0].address : 0;
    return (first > second) - (first < second);
}

static void report_present(struct jit_watch *watch, struct context *context)
{
    g_autoptr(GPtrArray) modules = jit_modules_of(context);
    g_ptr_array_sort(modules, by_address);
    uint64_t now_ns = clock_now_ns();
    for (size_t i = 0; i < modules->len; i++) {
        struct module *module = modules->pdata[i];
        watch->observer(watch->observer_user,
                        &(struct jit_change){JIT_PRESENT, context, module, module->backing, now_ns});
    }
}

void engine_observe_jit(struct engine *engine, jit_observer *observer, void *user)
{
    engine_catch_up(engine);
    engine->jit->observer = observer;
    engine->jit->observer_user = user;
    g_autoptr(GPtrArray) contexts = registry_contexts(engine->registry);
    for (size_t i = 0; observer && i < contexts->len; i++) {
        report_present(engine->jit, contexts->pdata[i]);
        gate_update(engine, contexts->pdata[i]);
    }
}
