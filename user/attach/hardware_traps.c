#include "attach/hardware_traps.h"

#include <linux/hw_breakpoint.h>
#include <signal.h>

#include "kernel/map.h"
#include "kernel/perf_group.h"
#include "proc/proc.h"

struct hardware_traps {
    struct kernel *kernel;
    struct tracer *tracer;
    GHashTable *used; /* pid -> how many */
};

struct hardware_trap {
    struct hardware_traps *traps;
    struct hardware_key key;
    struct perf_group *events;
    bool has_seized;
};

struct hardware_traps *hardware_traps_create(struct kernel *kernel, struct tracer *tracer)
{
    struct hardware_traps *traps = g_new(struct hardware_traps, 1);
    *traps = (struct hardware_traps){kernel, tracer, g_hash_table_new(NULL, NULL)};
    return traps;
}

void hardware_traps_destroy(struct hardware_traps *traps)
{
    g_hash_table_unref(traps->used);
    g_free(traps);
}

static int program_for(struct hardware_traps *traps, bool stops, GError **error)
{
    bool holds_late = stops && kernel_has_late_holds(traps->kernel);
    return kernel_program(traps->kernel, holds_late ? PROGRAM_BREAKPOINT : PROGRAM_PLAIN_BREAKPOINT, false, error);
}

bool hardware_traps_prepare(struct hardware_traps *traps, bool stops, GError **error)
{
    return program_for(traps, stops, error) >= 0;
}

unsigned hardware_traps_free_slots(const struct hardware_traps *traps, pid_t pid)
{
    return HARDWARE_BREAKPOINT_SLOTS - GPOINTER_TO_UINT(g_hash_table_lookup(traps->used, GINT_TO_POINTER(pid)));
}

static void add_used(struct hardware_traps *traps, pid_t pid, int more)
{
    unsigned used = HARDWARE_BREAKPOINT_SLOTS - hardware_traps_free_slots(traps, pid) + more;
    if (used)
        g_hash_table_insert(traps->used, GINT_TO_POINTER(pid), GUINT_TO_POINTER(used));
    else
        g_hash_table_remove(traps->used, GINT_TO_POINTER(pid));
}

enum {
    SIGNAL_MASK_LOOKS = 40,
    SIGNAL_MASK_PAUSE_US = 2500,
};

/* If snag dies between a hit and its stop, the signal goes to the target, which must take no notice of it. */
bool hardware_traps_may_stop(struct hardware_traps *traps, const struct context *context, GError **error)
{
    if (kernel_has_late_holds(traps->kernel))
        return true;
    struct proc_status status;
    bool catches = false, blocks = true;
    /* The C library blocks every signal for a moment, as it starts a thread or a child. */
    for (int look = 0; look < SIGNAL_MASK_LOOKS && blocks && !catches; look++) {
        g_usleep(look ? SIGNAL_MASK_PAUSE_US : 0);
        if (g_getenv("SNAG_FORCE_SIGURG") || !proc_read_status(context_live_thread(context), &status, NULL))
            return true;
        catches = status.caught_signals >> (SIGURG - 1) & 1;
        blocks = status.blocked_signals >> (SIGURG - 1) & 1;
    }
    return (!catches && !blocks) ||
           fail(error, STATUS_FAILED_PRECONDITION,
                "a hardware breakpoint stops a thread with SIGURG, which process %d %s; set SNAG_FORCE_SIGURG=1 to do "
                "so all the same",
                context->pid, catches ? "catches" : "blocks");
}

static bool open_events(struct hardware_trap *trap, const struct trap_request *request, GError **error)
{
    bool is_code = request->site.kind == HARDWARE_CODE;
    struct perf_group_setup setup = {
        .purpose = "a hardware breakpoint",
        .attributes = {.type = PERF_TYPE_BREAKPOINT,
                       .bp_type = is_code                ? HW_BREAKPOINT_X
                                  : request->takes_reads ? HW_BREAKPOINT_RW
                                                         : HW_BREAKPOINT_W,
                       .bp_addr = request->address,
                       .bp_len = is_code ? sizeof(long) : request->size,
                       .sample_period = 1,
                       .exclude_kernel = request->site.kind != HARDWARE_DATA,
                       .remove_on_exec = true},
        .never_every_cpu = true,
        .program_fd = program_for(trap->traps, request->stops, error),
    };
    trap->events = setup.program_fd < 0 ? NULL : perf_group_create(&setup);
    return trap->events && perf_group_add_process(trap->events, request->pid, error);
}

struct hardware_trap *hardware_trap_arm(struct hardware_traps *traps, const struct trap_request *request,
                                        GError **error)
{
    struct hardware_key key = {request->address, request->pid};
    if (!hardware_traps_free_slots(traps, request->pid)) {
        error_set(error, STATUS_RESOURCE_EXHAUSTED,
                  "all %d hardware breakpoints are in use, which jit:, py: and watch: probes share; narrow the probes",
                  HARDWARE_BREAKPOINT_SLOTS);
        return NULL;
    }
    if (!map_add(kernel_map(traps->kernel, "hardware_sites"), &key, &request->site)) {
        if (errno == EEXIST)
            error_set(error, STATUS_ALREADY_EXISTS, "another probe is on it, and it can take only one");
        else
            error_set_errno(error, "cannot note its hardware breakpoint");
        return NULL;
    }
    struct hardware_trap *trap = g_new(struct hardware_trap, 1);
    bool must_seize = request->stops && !kernel_has_late_holds(traps->kernel);
    *trap = (struct hardware_trap){traps, key,
                                   .has_seized = must_seize && tracer_watch(traps->tracer, request->pid, error)};
    add_used(traps, request->pid, 1);
    if (trap->has_seized != must_seize || !open_events(trap, request, error))
        g_clear_pointer(&trap, hardware_trap_disarm);
    return trap;
}

void hardware_trap_disarm(struct hardware_trap *trap)
{
    g_clear_pointer(&trap->events, perf_group_destroy);
    map_delete(kernel_map(trap->traps->kernel, "hardware_sites"), &trap->key);
    if (trap->has_seized)
        tracer_unwatch(trap->traps->tracer, (pid_t)trap->key.pid);
    add_used(trap->traps, (pid_t)trap->key.pid, -1);
    g_free(trap);
}
