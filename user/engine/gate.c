#include "engine/gate.h"

#include <signal.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/jit_watch.h"
#include "engine/launch.h"
#include "engine/mappings.h"
#include "engine/probes.h"
#include "engine/tracer.h"
#include "engine/uprobes.h"
#include "symbols/symbol_table.h"

/* glibc and musl call this empty function for debuggers, before and after they change the list of libraries. */
static const char notifier_name[] = "_dl_debug_state";

void gate_close(struct process *process)
{
    g_clear_pointer(&process->gate, uprobes_detach);
    process->gate_loader = NULL;
    process->gated_since_ns = UINT64_MAX;
}

static void attach_gate(struct engine *engine, struct context *context, struct binary *loader, uint64_t address)
{
    struct process *process = context->state;
    g_autoptr(GError) error = NULL;
    auto_ptr(plan) plan = plan_address(loader, address, notifier_name, &error);
    gate_close(process);
    process->gate_loader = loader;
    if (plan) {
        struct uprobe_point point = {.offset = g_array_index(plan->sites, struct site, 0).offset, .cookie = 1};
        struct uprobes_request request = {loader, &point, 1, PROGRAM_GATE, .pid = context->pid};
        process->gate = uprobes_attach(engine->programs, &request, &error);
    }
    if (process->gate)
        process->gated_since_ns = clock_now_ns();
    else if (error->code != STATUS_NOT_FOUND)
        log_warning("libraries that %d opens are attached late: %s", context->pid, error->message);
}

/* The gate outlives an exec, and serves the new program if that has the same loader. */
static bool has_gated_loader(const struct process *process)
{
    for (size_t i = 0; process->gate_loader && i < process->mapped->len; i++) {
        if (((const struct module *)process->mapped->pdata[i])->backing == process->gate_loader)
            return true;
    }
    return false;
}

void gate_update(struct engine *engine, struct context *context)
{
    const struct process *process = context->state;
    /* Holding every exec on a machine would cost more than the first few calls are worth. */
    if (engine->options.wide || !(probes_await_modules(engine) || (engine->jit && jit_watch_wants_gate(engine->jit))))
        return;
    if (engine->options.follow)
        engine->shared->reports_forks = true;
    if (has_gated_loader(process))
        return;
    for (size_t i = 0; i < process->mapped->len; i++) {
        const struct module *module = process->mapped->pdata[i];
        struct symbol notifier;
        if (module->kind == MODULE_FILE && module->backing &&
            binary_find_symbol(module->backing, notifier_name, &notifier)) {
            attach_gate(engine, context, module->backing, notifier.address);
            return;
        }
    }
}

void gate_pass(struct engine *engine, const struct record *record)
{
    engine_catch_up(engine);
    struct context *context = registry_find_process(engine->registry, record->thread.pid);
    if (context && record->kind == RECORD_HOLD) {
        bool was_loading = launch_is_loading(engine);
        mappings_scan(engine, context, clock_now_ns(), NULL);
        launch_note_gate(engine, context->pid);
        probes_settle(engine);
        /* A probe was wrong, and the command has done nothing yet. */
        if (engine->failure && was_loading)
            engine_end_launched(engine, SIGKILL);
    }
    tracer_release(engine->tracer, record->thread.tid);
}

void gate_missed(struct engine *engine, const struct record *record, const GError *why)
{
    struct context *context = registry_find_process(engine->registry, record->thread.pid);
    if (!context || record->kind != RECORD_HOLD)
        return;
    struct process *process = context->state;
    launch_miss_gate(engine, context->pid);
    bool had_jit_holds = engine->jit && jit_watch_give_up_holds(engine->jit, context);
    log_warning("libraries that %d is opening%s are attached late: %s", context->pid,
                had_jit_holds ? ", and its JIT functions," : "", why->message);
    /* Without ptrace, each later hold would only stall the thread. The loader stays noted, so no new gate is made. */
    if (why->code == STATUS_PERMISSION_DENIED || why->code == STATUS_UNAVAILABLE) {
        g_clear_pointer(&process->gate, uprobes_detach);
        process->gated_since_ns = UINT64_MAX;
    }
}
