#include "engine/support.h"

#include <linux/hw_breakpoint.h>

#include "kernel/kernel.h"
#include "kernel/perf_group.h"
#include "kernel/uprobe_links.h"
#include "proc/cgroup.h"
#include "ptrace/trial.h"
#include "symbols/kernel.h"

static bool try_programs(struct kernel **kernel, GError **error)
{
    /* What these two contain depends on the kernel, so they are loaded only when they are needed. */
    unsigned left_out = 1U << PROGRAM_TRACEPOINT | 1U << PROGRAM_BREAKPOINT;
    struct kernel_request everything = {((1U << PROGRAM_IDS) - 1) & ~left_out,
                                        CPU_PAGE_SIZE,
                                        .may_have_cgroups = true,
                                        .has_uprobes = true,
                                        .has_trails = true,
                                        .has_heap = true};
    return (*kernel = kernel_load(&everything, error));
}

static bool try_uprobes(GError **error)
{
    return access("/sys/bus/event_source/devices/uprobe/type", R_OK) == 0 ||
           fail(error, STATUS_UNAVAILABLE, "the kernel was built without CONFIG_UPROBE_EVENTS");
}

static bool try_event(struct perf_event_attr attributes, GError **error)
{
    attributes.disabled = true;
    auto_fd event = perf_open(attributes, 0, -1);
    return event >= 0 || fail_errno(error, "perf_event_open");
}

static bool try_timer(GError **error)
{
    return try_event((struct perf_event_attr){.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CPU_CLOCK}, error);
}

static bool try_hardware_breakpoint(GError **error)
{
    return try_event((struct perf_event_attr){.type = PERF_TYPE_BREAKPOINT,
                                              .bp_type = HW_BREAKPOINT_X,
                                              .bp_addr = (uintptr_t)try_timer,
                                              .bp_len = sizeof(long)},
                     error);
}

static bool try_cgroups(GError **error)
{
    struct cgroups *cgroups = cgroups_open(error);
    bool works = cgroups;
    g_clear_pointer(&cgroups, cgroups_destroy);
    return works;
}

static bool try_kernel_symbols(GError **error)
{
    struct kernel_symbols *symbols = kernel_symbols_load("/proc/kallsyms", error);
    bool works = symbols;
    g_clear_pointer(&symbols, kernel_symbols_destroy);
    return works;
}

/* `otherwise` is NULL for what snag cannot do without. Frees the error. */
static void add(GArray *results, const char *name, GError *error, const char *otherwise)
{
    struct support support = {name, !otherwise, !error, NULL};
    if (error)
        support.detail = otherwise ? g_strdup_printf("%s; %s", error->message, otherwise) : g_strdup(error->message);
    g_array_append_val(results, support);
    g_clear_error(&error);
}

static void clear_support(void *support)
{
    g_free(((struct support *)support)->detail);
}

GArray *support_check(void)
{
    static const struct {
        const char *name;
        bool (*try)(GError **error);
        const char *otherwise;
    } checks[] = {
        {"uprobes", try_uprobes, NULL},
        {"uretprobes", uretprobes_are_safe, "--fast-returns has no effect"},
        {"perf_events", try_timer, NULL},
        {"ptrace", ptrace_works, "no stops, and a launched command is probed late"},
        {"hardware_breakpoints", try_hardware_breakpoint, "no jit:, py: or watch: probes"},
        {"cgroup_v2", try_cgroups, "no --cgroup"},
        {"kernel_symbols", try_kernel_symbols, "kernel frames have no names"},
    };
    GArray *results = g_array_new(FALSE, FALSE, sizeof(struct support));
    g_array_set_clear_func(results, clear_support);
    auto_ptr(kernel) kernel = NULL;
    GError *error = NULL;
    try_programs(&kernel, &error);
    add(results, "bpf", g_steal_pointer(&error), NULL);
    if (!kernel || !kernel_has_multi(kernel))
        error_set(&error, STATUS_UNAVAILABLE, "needs BPF and Linux 6.10");
    g_autofree char *one_by_one =
        g_strdup_printf("a probe has at most %d sites, and detaches slowly", MAX_PERF_UPROBES);
    add(results, "uprobe_multi", g_steal_pointer(&error), one_by_one);
    if (!kernel || !kernel_has_emulation(kernel))
        error_set(&error, STATUS_UNAVAILABLE, "BPF may not change a uprobe's registers");
    add(results, "emulation", g_steal_pointer(&error), "more probes are single-stepped");
    if (!kernel || !kernel_has_late_holds(kernel))
        error_set(&error, STATUS_UNAVAILABLE, "BPF may not give a thread work that sleeps");
    add(results, "late_holds", g_steal_pointer(&error), "a stop at a hardware breakpoint seizes every thread");
    for (size_t i = 0; i < G_N_ELEMENTS(checks); i++) {
        checks[i].try(&error);
        add(results, checks[i].name, g_steal_pointer(&error), checks[i].otherwise);
    }
    return results;
}
