#include "engine/gate.h"

#include <signal.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/jit_watch.h"
#include "engine/launch.h"
#include "engine/loader_gates.h"
#include "engine/mappings.h"
#include "engine/probes.h"

/* A look at a process's mappings is followed by a rest of this many times its length. */
enum {
    REST_FACTOR = 100
};

/* The gate outlives an exec, and serves the new program if that has the same loader. */
static bool has_gated_loader(struct engine *engine, const struct context *context)
{
    const struct process *process = context->state;
    const struct binary *loader = loader_gates_loader(engine->gates, context->pid);
    for (size_t i = 0; loader && i < process->mapped->len; i++) {
        if (((const struct module *)process->mapped->pdata[i])->backing == loader)
            return true;
    }
    return false;
}

static void attach_gate(struct engine *engine, const struct context *context)
{
    const struct process *process = context->state;
    for (size_t i = 0; i < process->mapped->len; i++) {
        const struct module *module = process->mapped->pdata[i];
        if (module->kind != MODULE_FILE || !module->backing || !loader_gates_fit(module->backing))
            continue;
        g_autoptr(GError) error = NULL;
        if (!loader_gates_attach(engine->gates, context->pid, module->backing, &error) &&
            error->code != STATUS_NOT_FOUND)
            log_warning("libraries that %d opens are attached late: %s", context->pid, error->message);
        return;
    }
}

void gate_update(struct engine *engine, struct context *context)
{
    /* Holding every exec on a machine would cost more than the first few calls are worth. */
    if (!engine->gates || engine->options.wide)
        return;
    bool jit_waits = engine->jit && jit_watch_wants_gate(engine->jit);
    /* The C library of a launched command is awaited by the guard against copied traps. */
    bool guard_waits = launch_is_loading(engine) && engine->probes->all->len;
    if ((probes_may_await_modules(engine) || jit_waits || guard_waits) && !has_gated_loader(engine, context))
        attach_gate(engine, context);
    struct gate_anchors anchors = {0};
    bool is_idle = !jit_waits && !probes_await_modules(engine, context, &anchors);
    loader_gates_set_idle(engine->gates, context->pid, processes_live_thread(context), is_idle ? &anchors : NULL);
}

void gate_upkeep(struct engine *engine, struct context *context)
{
    struct process *process = context->state;
    uint64_t start_ns = clock_now_ns();
    if (start_ns < process->next_prune_ns || !loader_gates_saw_unload(engine->gates, context->pid))
        return;
    /* What snag knew of an unloaded library has gone with it. */
    if (mappings_prune(engine, context, start_ns))
        loader_gates_unsettle(engine->gates, context->pid);
    gate_update(engine, context);
    loader_gates_note_scan(engine->gates, context->pid, start_ns);
    process->next_prune_ns = start_ns + (clock_now_ns() - start_ns) * REST_FACTOR;
}

void gate_serve(struct engine *engine, pid_t pid)
{
    engine_catch_up(engine);
    if (!registry_find_process(engine->registry, pid))
        return;
    bool was_loading = launch_is_loading(engine);
    launch_note_gate(engine, pid);
    probes_settle(engine);
    /* A probe was wrong, and the command has done nothing yet. */
    if (engine->failure && was_loading)
        engine_end_launched(engine, SIGKILL);
}

void gate_missed(struct engine *engine, const struct record *record, const GError *why)
{
    struct context *context = registry_find_process(engine->registry, record->thread.pid);
    if (!context || why->code == STATUS_CANCELLED)
        return;
    launch_miss_gate(engine, context->pid);
    log_warning("code that %d is loading gets its probes late: %s", context->pid, why->message);
    /* Without ptrace, threads can still wait in BPF. */
    if (why->code == STATUS_PERMISSION_DENIED || why->code == STATUS_UNAVAILABLE)
        engine->shared->has_breakpoints = false;
}
