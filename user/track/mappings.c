#include "track/mappings.h"

#include "track/files.h"
#include "track/moved_code.h"
#include "track/program_name.h"

/* Takes over the reference to `binary`. */
static struct module *find_or_add_module(struct tracking *tracking, struct context *context, enum module_kind kind,
                                         const char *path, struct binary *binary, uint64_t bias, bool *is_new)
{
    struct tracked *process = tracked_of(context);
    for (size_t i = 0; i < process->mapped->len; i++) {
        struct module *known = process->mapped->pdata[i];
        if (known->kind == kind && known->backing == binary && known->bias == bias &&
            (binary || !strcmp(known->path, path))) {
            g_clear_pointer(&binary, binary_unref);
            return known;
        }
    }
    g_autofree char *whole_path = g_strconcat(path, binary ? files_member_path(binary) : NULL, NULL);
    struct module *module = module_create(kind, whole_path, binary ? binary_build_id(binary) : "", bias, binary,
                                          binary ? (GDestroyNotify)binary_unref : NULL);
    if (kind == MODULE_FILE && binary)
        module->link_name = program_name_by_link(context_live_thread(context), context->comm, process->root_fd, binary);
    module->name = module->link_name ?: module->name;
    *is_new = true;
    g_ptr_array_add(process->mapped, module);
    registry_add_module(tracking->registry, context, module);
    module_unref(module);
    return module;
}

/* The module whose code was in the place of a mapping that is of no ELF file, if that now has a copy of the code. */
static struct module *replaced_module(const struct context *context, const struct proc_mapping *mapping)
{
    struct region before;
    if (!region_map_find(context->mappings, mapping->start, TIME_LATEST, &before) ||
        before.module->kind != MODULE_FILE || !before.module->backing)
        return NULL;
    struct module *module = before.module;
    /* A library may have been unloaded unseen. A program never is, and its copy may not have been filled yet. */
    bool is_copy = binary_is_program(module->backing) ||
                   moved_code_is_of(context_live_thread(context), mapping, module->backing, module->bias);
    return is_copy ? module : NULL;
}

/* As replaced_module(), where snag never saw the file's code mapped and has only the mapping of its data beside it. */
static struct module *neighbouring_module(struct tracking *tracking, struct context *context,
                                          const struct proc_mapping *mapping, const struct proc_mapping *neighbour,
                                          bool *is_new)
{
    pid_t tid = context_live_thread(context);
    auto_ptr(binary) binary = files_open_mapped(tracking->files, tid, tracked_of(context)->root_fd, neighbour, NULL);
    uint64_t bias;
    for (unsigned index = 0; binary && binary_nth_bias(binary, index, neighbour->start, neighbour->offset, &bias);
         index++) {
        if (moved_code_is_of(tid, mapping, binary, bias))
            return find_or_add_module(tracking, context, MODULE_FILE, neighbour->path, g_steal_pointer(&binary), bias,
                                      is_new);
    }
    return NULL;
}

static struct module *copied_module(struct tracking *tracking, struct context *context,
                                    const struct proc_mapping *mapping, const struct proc_mapping *neighbour,
                                    bool *is_new)
{
    struct module *module = replaced_module(context, mapping);
    if (!module && neighbour)
        module = neighbouring_module(tracking, context, mapping, neighbour, is_new);
    if (module) {
        module->copy_start = module->copy_end ? MIN(module->copy_start, mapping->start) : mapping->start;
        module->copy_end = MAX(module->copy_end, mapping->end);
    }
    return module;
}

static struct module *module_for(struct tracking *tracking, struct context *context, const struct proc_mapping *mapping,
                                 const struct proc_mapping *neighbour, bool *is_new)
{
    const struct tracked *process = tracked_of(context);
    enum module_kind kind = MODULE_ANONYMOUS;
    struct binary *binary = NULL;
    g_autoptr(GError) error = NULL;
    if (!strcmp(mapping->path, "[vdso]") && mapping->start > UINT32_MAX && files_vdso(tracking->files)) {
        kind = MODULE_VDSO;
        binary = binary_ref(files_vdso(tracking->files));
    } else if (g_str_has_prefix(mapping->path, "[uprobes")) {
        kind = MODULE_UPROBES;
    } else if (mapping->inode && *mapping->path == '/') {
        binary = files_open_mapped(tracking->files, context_live_thread(context), process->root_fd, mapping, &error);
        bool holds_generated_code = mapping->is_shared || (error && error->code == STATUS_INVALID_ARGUMENT);
        kind = binary || !holds_generated_code ? MODULE_FILE : MODULE_ANONYMOUS;
    }
    struct module *copied =
        kind == MODULE_ANONYMOUS ? copied_module(tracking, context, mapping, neighbour, is_new) : NULL;
    if (copied)
        return copied;
    uint64_t bias = 0;
    if (binary && !binary_bias(binary, mapping->start, mapping->offset, &bias))
        g_clear_pointer(&binary, binary_unref);
    struct module *module =
        find_or_add_module(tracking, context, kind, *mapping->path ? mapping->path : "[anon]", binary, bias, is_new);
    if (*is_new && kind == MODULE_FILE && error)
        tally_trouble(tracking->tallies, "mapped files that could not be opened", 1);
    return module;
}

static void remove_modules_without_regions(struct tracking *tracking, struct context *context)
{
    const struct tracked *process = tracked_of(context);
    g_autoptr(GArray) regions = region_map_list(context->mappings, 0, UINT64_MAX);
    g_autoptr(GHashTable) present = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < regions->len; i++)
        g_hash_table_add(present, g_array_index(regions, struct region, i).module);
    for (size_t i = process->mapped->len; i-- > 0;) {
        if (g_hash_table_contains(present, process->mapped->pdata[i]))
            continue;
        struct module *gone = g_ptr_array_remove_index(process->mapped, i);
        announce(tracking->announcer, (struct announcement){PROCESS_UNMAPPED, .context = context, .module = gone});
        registry_remove_module(tracking->registry, context, gone);
    }
}

static struct module *add_mapping(struct tracking *tracking, struct context *context,
                                  const struct proc_mapping *mapping, const struct proc_mapping *neighbour,
                                  uint64_t time_ns)
{
    bool is_new = false;
    struct module *module = module_for(tracking, context, mapping, neighbour, &is_new);
    g_autoptr(GArray) before = region_map_list(context->mappings, mapping->start, mapping->end);
    const struct region *only = before->len == 1 ? (const struct region *)before->data : NULL;
    bool repeats = only && only->module == module;
    if (repeats && only->start <= mapping->start && only->end >= mapping->end)
        return module;
    region_map_add(context->mappings, mapping->start, mapping->end, time_ns, module);
    if (before->len && !repeats)
        remove_modules_without_regions(tracking, context);
    if (is_new) {
        bool is_early = !tracking->observed_since_ns || (time_ns && time_ns < tracking->observed_since_ns);
        announce(tracking->announcer,
                 (struct announcement){PROCESS_MAPPED, .time_ns = time_ns, .context = context, .module = module,
                                       .mapping = mapping, .is_early = is_early});
    }
    return module;
}

void mappings_add(struct tracking *tracking, struct context *context, const struct proc_mapping *mapping,
                  uint64_t time_ns)
{
    add_mapping(tracking, context, mapping, NULL, time_ns);
}

bool mappings_prune(struct tracking *tracking, struct context *context, uint64_t time_ns)
{
    const struct tracked *process = tracked_of(context);
    g_autoptr(GArray) mappings = proc_read_mappings(context_live_thread(context), NULL);
    /* /proc shows no mappings for a process that is ending, and its last records still need the known ones. */
    if (!mappings || !mappings->len)
        return false;
    g_autoptr(GArray) regions = region_map_list(context->mappings, 0, UINT64_MAX);
    size_t next = 0, count_before = process->mapped->len;
    for (size_t i = 0; i < regions->len; i++) {
        const struct region *region = &g_array_index(regions, struct region, i);
        const struct proc_mapping *all = (const struct proc_mapping *)mappings->data;
        while (next < mappings->len && (!all[next].is_executable || all[next].end <= region->start))
            next++;
        if (next == mappings->len || all[next].start >= region->end)
            region_map_end(context->mappings, region->start, region->end, time_ns, region->module);
    }
    remove_modules_without_regions(tracking, context);
    return process->mapped->len < count_before;
}

bool mappings_scan(struct tracking *tracking, struct context *context, uint64_t time_ns, GError **error)
{
    g_autoptr(GArray) mappings = proc_read_mappings(context_live_thread(context), error);
    if (!mappings)
        return false;
    g_autoptr(GHashTable) present = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < mappings->len; i++) {
        const struct proc_mapping *mapping = &g_array_index(mappings, struct proc_mapping, i);
        if (mapping->is_executable)
            g_hash_table_add(present,
                             add_mapping(tracking, context, mapping, moved_code_neighbour(mappings, i), time_ns));
    }
    g_autoptr(GArray) regions = region_map_list(context->mappings, 0, UINT64_MAX);
    for (size_t i = 0; i < regions->len; i++) {
        const struct region *region = &g_array_index(regions, struct region, i);
        if (!g_hash_table_contains(present, region->module))
            region_map_end(context->mappings, region->start, region->end, time_ns, region->module);
    }
    remove_modules_without_regions(tracking, context);
    return true;
}
