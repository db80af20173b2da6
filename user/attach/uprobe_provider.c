#include "attach/uprobe_provider.h"

#include <inttypes.h>
#include <stdlib.h>

#include "arch/shadow_stacks.h"
#include "attach/return_watches.h"
#include "base/clock.h"
#include "base/log.h"
#include "kernel/closer.h"
#include "runtime/modules.h"
#include "track/files.h"

enum {
    MAX_SEARCHED = 256,
    MAX_LINES_SHOWN = 5,
};

struct uprobe_provider {
    struct provider provider;
    struct uprobe_provider_setup setup;
    GPtrArray *probes; /* those that are attached, oldest first */
    struct probed_files *files;
    struct return_watches *return_watches;
    GHashTable *stray_parents; /* a set of pids, whose children are no targets and still carry their traps */
};

static void show_lines(const GPtrArray *lines, void (*show)(const char *format, ...))
{
    for (size_t i = 0; i < MIN(lines->len, MAX_LINES_SHOWN); i++)
        show("%s", (const char *)lines->pdata[i]);
    if (lines->len > MAX_LINES_SHOWN)
        show("and %u more like that", lines->len - MAX_LINES_SHOWN);
}

/* A path also covers what a target has mapped under it: a file that has been replaced since, or a container's. */
static bool covers(const struct probe *probe, const struct module *module)
{
    if (!probe->spec || module->kind != MODULE_FILE || !module->backing)
        return false;
    if (probe->path)
        return module->backing == probe->named_file || !strcmp(module->path, probe->path);
    return probe_spec_covers(probe->spec, module->backing, module->link_name);
}

/* A file that is not there may be mapped all the same: deleted since, or in a container. */
static bool open_named_file(struct uprobe_provider *self, struct probe *probe, GError **error)
{
    if (!probe_spec_names_path(probe->spec))
        return true;
    /* The links of /proc lead into a container or to a deleted file, and their text does not. */
    bool is_in_proc = g_str_has_prefix(probe->spec->module, "/proc/") && access(probe->spec->module, F_OK) == 0;
    probe->path = is_in_proc ? g_strdup(probe->spec->module) : realpath(probe->spec->module, NULL);
    if (!probe->path) {
        probe->path = g_canonicalize_filename(probe->spec->module, NULL);
        return true;
    }
    probe->named_file = files_open_path(self->setup.files, probe->path, error);
    return probe->named_file;
}

static gboolean is_serial_unused(void *serial, void *value G_GNUC_UNUSED, void *user)
{
    const GPtrArray *probes = ((struct uprobe_provider *)user)->probes;
    for (size_t i = 0; i < probes->len; i++) {
        if (((const struct probe *)probes->pdata[i])->serial == GPOINTER_TO_SIZE(serial))
            return false;
    }
    return true;
}

/* The set of the serials of the probes that have nothing in a binary, which keeps it. */
static GHashTable *probes_without_sites(struct uprobe_provider *self, struct binary *binary)
{
    GHashTable *serials = binary_attachment(binary, self);
    if (!serials) {
        serials = g_hash_table_new(NULL, NULL);
        binary_attach(binary, self, serials, (GDestroyNotify)g_hash_table_unref);
    }
    if (g_hash_table_size(serials) > 2 * self->probes->len)
        g_hash_table_foreach_remove(serials, is_serial_unused, self);
    return serials;
}

static bool has_shadow_stack_in_a_target(const struct uprobe_provider *self)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(self->setup.registry);
    for (size_t i = 0; i < contexts->len; i++) {
        if (tracked_of(contexts->pdata[i])->has_shadow_stack)
            return true;
    }
    return false;
}

static bool are_programs_to_come(const struct uprobe_provider *self)
{
    return self->setup.is_for_everyone || launcher_pid(self->setup.launcher);
}

static bool may_fault(const struct plan *plan)
{
    for (size_t i = 0; i < plan->sites->len; i++) {
        if (g_array_index(plan->sites, struct site, i).flags & SITE_MAY_FAULT)
            return true;
    }
    return false;
}

static struct installation *install(struct uprobe_provider *self, struct probe *probe, struct binary *binary,
                                    const char *name, GError **error)
{
    struct plan_options options = probe->request.plan;
    options.call_sites = shadow_stacks_judge(binary, has_shadow_stack_in_a_target(self), are_programs_to_come(self));
    options.has_emulation = kernel_has_emulation(self->setup.kernel);
    options.may_land = kernel_has_multi(self->setup.kernel) && !options.has_emulation && !options.heap;
    options.fast_returns &=
        !options.has_emulation && uretprobes_are_safe(NULL) && options.call_sites != CALL_SITES_FORBIDDEN;
    auto_ptr(plan) plan = bindings_plan(self->setup.bindings, probe, binary, options, error);
    if (!plan)
        return NULL;
    if (!plan->sites->len && plan->refusals->len) {
        error_set(error, STATUS_FAILED_PRECONDITION, "%s", (const char *)plan->refusals->pdata[0]);
        return NULL;
    }
    show_lines(plan->refusals, log_warning);
    show_lines(plan->notices, log_note);
    if (!plan->sites->len || (may_fault(plan) && !kernel_attach_tracepoint(self->setup.kernel, PROGRAM_FAULT, error)))
        return NULL;
    struct installation *installation =
        probed_files_install(self->files, probe, g_steal_pointer(&plan), name, binary == probe->named_file, error);
    tally_trouble(self->setup.tallies, "modules left without a probe for lack of room: counts are incomplete",
                  !installation);
    return installation;
}

static struct installation *installation_in(struct uprobe_provider *self, struct probe *probe, struct binary *binary,
                                            const char *link_name)
{
    struct installation *installation = probed_files_find(self->files, probe, binary);
    void *serial = GSIZE_TO_POINTER(probe->serial);
    if (installation || g_hash_table_contains(probes_without_sites(self, binary), serial))
        return installation;
    installation = probed_files_find_touched(self->files, probe, binary);
    if (installation)
        return installation;
    GError *error = NULL;
    installation = install(self, probe, binary, link_name ?: binary_name(binary), &error);
    if (installation) {
        g_ptr_array_set_size(probe->searched, 0);
        return installation;
    }
    if (error)
        probe_note_refusal(probe, error);
    g_hash_table_add(probes_without_sites(self, binary), serial);
    if (!probe->was_installed && probe->searched->len < MAX_SEARCHED)
        g_ptr_array_add(probe->searched, binary_ref(binary));
    return NULL;
}

static bool attach_for(struct uprobe_provider *self, struct installation *installation, pid_t pid, bool *is_new)
{
    GError *error = NULL;
    if (!probed_files_attach(self->files, installation, self->setup.is_for_everyone ? 0 : pid, is_new, &error)) {
        probe_note_refusal(installation->probe, error);
        return false;
    }
    installation->probe->was_attached = true;
    if (*is_new && self->setup.is_for_everyone)
        installation->everywhere_ns = clock_now_ns();
    return true;
}

/* A process that has put a copy in the place of its code never reaches the file's. Returns whether any site is left. */
static bool reaches_sites(struct uprobe_provider *self, const struct installation *installation,
                          const struct context *context, const struct module *module)
{
    const GArray *sites = installation->plan->sites;
    size_t moved = 0;
    for (size_t i = 0; module->copy_end && i < sites->len; i++) {
        uint64_t address = module->bias + g_array_index(sites, struct site, i).address;
        moved += address >= module->copy_start && address < module->copy_end;
    }
    if (!moved)
        return true;
    GError *refusal = NULL;
    error_set(&refusal, STATUS_FAILED_PRECONDITION,
              "cannot probe %s'%s' in process %d: it runs a copy of that code of %s, as large pages need, and a copy "
              "takes no uprobes; snag record samples it",
              moved < sites->len ? "all of " : "", installation->probe->spec->text, context->pid, module->name);
    probe_note_refusal(installation->probe, refusal);
    tally_trouble(self->setup.tallies, "probed places that a target had replaced by a copy: counts are incomplete",
                  moved);
    return moved < sites->len;
}

/* Returns the installation if its uprobes came only now or after `mapped_ns`, or not at all. */
static struct installation *resolve_in_module(struct uprobe_provider *self, struct probe *probe,
                                              struct context *context, struct module *module, uint64_t mapped_ns)
{
    struct installation *installation =
        covers(probe, module) ? installation_in(self, probe, module->backing, module->link_name) : NULL;
    if (!installation || !reaches_sites(self, installation, context, module))
        return NULL;
    probed_files_join(self->files, installation, context);
    bool is_new;
    if (!attach_for(self, installation, context->pid, &is_new))
        return installation;
    debuggers_watch(self->setup.debuggers, context->pid);
    probe_note_resolved(probe, context, module, installation->plan);
    return is_new || (mapped_ns && mapped_ns < installation->everywhere_ns) ? installation : NULL;
}

/* It may have been rewritten since, and the old plan would then put traps amid the new instructions. */
static void follow_named_file(struct uprobe_provider *self, struct probe *probe)
{
    struct binary *now = probe->named_file ? files_open_path(self->setup.files, probe->path, NULL) : NULL;
    if (now && files_are_one(now, probe->named_file)) {
        binary_unref(probe->named_file);
        probe->named_file = g_steal_pointer(&now);
    }
    g_clear_pointer(&now, binary_unref);
}

static void resolve_named_file(struct uprobe_provider *self, struct probe *probe, pid_t pid)
{
    follow_named_file(self, probe);
    struct installation *installation =
        probe->named_file ? installation_in(self, probe, probe->named_file, NULL) : NULL;
    bool is_new;
    if (installation)
        attach_for(self, installation, pid, &is_new);
}

/* The file that the probe names may be mapped later. */
static void resolve_in_context(struct uprobe_provider *self, struct probe *probe, struct context *context)
{
    const GPtrArray *mapped = tracked_of(context)->mapped;
    bool is_mapped = false;
    for (size_t i = 0; i < mapped->len; i++) {
        is_mapped |= covers(probe, mapped->pdata[i]);
        resolve_in_module(self, probe, context, mapped->pdata[i], 0);
    }
    if (!is_mapped)
        resolve_named_file(self, probe, context->pid);
}

static bool is_readable_file(const struct module *module)
{
    return module->kind == MODULE_FILE && module->backing;
}

/* Where probes are for everyone, a link for each of so many processes would slow them all. See copy_guard_learn(). */
static void guard_module(struct uprobe_provider *self, const struct context *context, const struct module *module)
{
    bool has_own_links = !self->setup.is_for_everyone || targets_name(self->setup.targets, context);
    if (self->probes->len && has_own_links && is_readable_file(module))
        copy_guard_cover(self->setup.copy_guard, context->pid, module->backing);
}

static void guard_context(struct uprobe_provider *self, const struct context *context)
{
    const GPtrArray *mapped = tracked_of(context)->mapped;
    for (size_t i = 0; i < mapped->len; i++)
        guard_module(self, context, mapped->pdata[i]);
}

static bool attach_at_address(struct uprobe_provider *self, struct probe *probe, GError **error)
{
    struct context *context = registry_find_context(self->setup.registry, probe->place.context_id);
    struct module *module = module_at(context, probe->place.address);
    if (!module || !is_readable_file(module))
        return fail(error, STATUS_UNAVAILABLE, "0x%" PRIx64 " is in %s, which is no file that can take a uprobe",
                    probe->place.address, module ? module->name : "no module");
    guard_context(self, context);
    struct plan *plan = plan_address(module->backing, probe->place.address - module->bias, probe->request.text, error);
    struct installation *installation =
        plan ? probed_files_install(self->files, probe, plan, module->name, true, error) : NULL;
    bool is_new;
    if (!installation || !probed_files_attach(self->files, installation, context->pid, &is_new, error))
        return false;
    probe_note_resolved(probe, context, module, plan);
    return true;
}

static bool accepts(const struct probe *probe)
{
    return !probe->spec || probe->spec->kind == PROBE_FUNCTION || probe->spec->kind == PROBE_LINE ||
           probe->spec->kind == PROBE_USDT;
}

static bool attach(struct provider *provider, struct probe *probe, GError **error)
{
    struct uprobe_provider *self = (struct uprobe_provider *)provider;
    g_ptr_array_add(self->probes, probe);
    if (!probe->spec)
        return attach_at_address(self, probe, error);
    if (!open_named_file(self, probe, error))
        return false;
    if (self->setup.is_for_everyone)
        resolve_named_file(self, probe, 0);
    g_autoptr(GPtrArray) contexts = registry_contexts(self->setup.registry);
    for (size_t i = 0; i < contexts->len; i++) {
        guard_context(self, contexts->pdata[i]);
        resolve_in_context(self, probe, contexts->pdata[i]);
    }
    return true;
}

static void detach(struct provider *provider, struct probe *probe)
{
    struct uprobe_provider *self = (struct uprobe_provider *)provider;
    g_ptr_array_remove(self->probes, probe);
    probed_files_detach_probe(self->files, probe);
}

/* A name alone is taken for a mistake at once, unless programs that could have it are still to come. */
static bool can_still_match(const struct provider *provider, const struct probe *probe)
{
    if (probe->spec->module)
        return !probe->searched->len;
    return probe->request.may_wait || are_programs_to_come((const struct uprobe_provider *)provider);
}

static void begin_process(struct uprobe_provider *self, struct context *context)
{
    guard_context(self, context);
    for (size_t i = 0; i < self->probes->len; i++) {
        struct probe *probe = self->probes->pdata[i];
        if (probe->path || !g_hash_table_contains(probe->breakpoint.contexts, context))
            resolve_in_context(self, probe, context);
    }
}

static bool brings_missing_name(const struct probe *probe, struct binary *binary)
{
    for (char **name = probe->missing_names; name && *name; name++) {
        if (global_has_symbol(binary, *name))
            return true;
    }
    return false;
}

/* A program is mapped before the libraries whose variables its probes may name. */
static void try_again(struct uprobe_provider *self, struct probe *probe, struct context *context)
{
    const GPtrArray *mapped = tracked_of(context)->mapped;
    g_clear_pointer(&probe->missing_names, g_strfreev);
    g_clear_error(&probe->refusal);
    for (size_t i = 0; i < mapped->len; i++) {
        const struct module *module = mapped->pdata[i];
        if (is_readable_file(module))
            g_hash_table_remove(probes_without_sites(self, module->backing), GSIZE_TO_POINTER(probe->serial));
    }
    resolve_in_context(self, probe, context);
}

static void add_module(struct uprobe_provider *self, const struct announcement *news)
{
    guard_module(self, news->context, news->module);
    for (size_t i = 0; i < self->probes->len; i++) {
        struct probe *probe = self->probes->pdata[i];
        if (brings_missing_name(probe, news->module->backing))
            try_again(self, probe, news->context);
        struct installation *young = resolve_in_module(self, probe, news->context, news->module, news->time_ns);
        if (!young || !loader_gates_come_late(self->setup.gates, news, self->setup.is_wide))
            continue;
        if (!young->was_late)
            log_warning("'%s' attached late in %s: its first calls may be missing", probe->spec->text,
                        news->module->path);
        young->was_late = true;
        tally_trouble(self->setup.tallies, "modules attached late", 1);
    }
}

static void remove_module(struct uprobe_provider *self, const struct context *context, const struct module *gone)
{
    const GPtrArray *mapped = tracked_of(context)->mapped;
    for (size_t i = 0; i < mapped->len; i++) {
        if (((const struct module *)mapped->pdata[i])->backing == gone->backing)
            return;
    }
    probed_files_leave(self->files, context, gone->backing);
    copy_guard_uncover(self->setup.copy_guard, context->pid, gone->backing);
}

/* Without uprobe_multi, uprobes belong to a thread, and must move on when that has gone. */
static void follow_threads(struct uprobe_provider *self, const struct context *context)
{
    if (!g_hash_table_size(context->invocations) || context_has_main_thread(context))
        return;
    bool has_failed = !uprobe_set_follow_threads(self->setup.uprobes, context->pid);
    tally_trouble(self->setup.tallies, "threads that could not be probed after their main thread exited", has_failed);
}

static void forget_process(struct uprobe_provider *self, pid_t pid)
{
    probed_files_detach_process(self->files, pid);
    copy_guard_forget_process(self->setup.copy_guard, pid);
    debuggers_forget(self->setup.debuggers, pid);
    g_hash_table_remove(self->stray_parents, GINT_TO_POINTER(pid));
}

static void hear(struct provider *provider, const struct announcement *news)
{
    struct uprobe_provider *self = (struct uprobe_provider *)provider;
    if (announcement_ends_uprobes(news, !self->setup.has_multi))
        forget_process(self, news->pid);
    else if (news->kind == PROCESS_BEGAN)
        begin_process(self, news->context);
    else if (news->kind == PROCESS_MAPPED && is_readable_file(news->module))
        add_module(self, news);
    else if (news->kind == PROCESS_UNMAPPED && is_readable_file(news->module))
        remove_module(self, news->context, news->module);
    else if (news->kind == PROCESS_PROGRAM_ENDING)
        probed_files_leave(self->files, news->context, NULL);
    else if (news->kind == PROCESS_ASKS && news->request->kind == REQUEST_LANDING)
        return_watches_serve(self->return_watches, news->context, news->request);
    else if (news->kind == PROCESS_FORKED_STRAY)
        g_hash_table_add(self->stray_parents, GINT_TO_POINTER(news->pid));
    else if (news->kind == PROCESS_THREAD_BEGAN || news->kind == PROCESS_THREAD_ENDED)
        follow_threads(self, news->context);
    else if (news->kind == PROCESS_THREAD_EXITING)
        tally_trouble(self->setup.tallies,
                      "gaps in probing, from the exit of a thread that held the probes until snag noticed",
                      uprobe_set_lose_thread(self->setup.uprobes, news->pid, news->tid, news->time_ns));
}

static gboolean free_children(void *pid, void *value G_GNUC_UNUSED, void *uprobes)
{
    if (closer_is_busy())
        return false;
    uprobe_set_free_children(uprobes, GPOINTER_TO_INT(pid));
    return true;
}

static void upkeep(struct provider *provider)
{
    struct uprobe_provider *self = (struct uprobe_provider *)provider;
    g_hash_table_foreach_remove(self->stray_parents, free_children, self->setup.uprobes);
    probed_files_drop_deleted(self->files);
    return_watches_review(self->return_watches, self->probes);
}

static void destroy(struct provider *provider)
{
    struct uprobe_provider *self = (struct uprobe_provider *)provider;
    return_watches_destroy(self->return_watches);
    probed_files_destroy(self->files);
    g_hash_table_unref(self->stray_parents);
    g_ptr_array_unref(self->probes);
    g_free(self);
}

struct provider *uprobe_provider_create(const struct uprobe_provider_setup *setup)
{
    struct uprobe_provider *self = g_new(struct uprobe_provider, 1);
    *self = (struct uprobe_provider){
        .provider = {accepts, attach, detach, can_still_match, hear, upkeep, destroy},
        .setup = *setup,
        .probes = g_ptr_array_new(),
        .files = probed_files_create(setup->installations, setup->uprobes, setup->copy_guard),
        .stray_parents = g_hash_table_new(NULL, NULL),
    };
    self->return_watches = return_watches_create(&(struct landings_setup){
        setup->kernel, setup->registry, self->files, setup->installations, setup->is_for_everyone});
    return &self->provider;
}
