#include "engine/placement.h"

#include <bpf/bpf.h>

#include "arch/shadow_stacks.h"
#include "engine/copy_guard.h"
#include "engine/probes.h"
#include "engine/uprobes.h"

struct site_table {
    GPtrArray *owners; /* site index -> struct placement, or NULL */
    uint32_t next_site, next_op;
    GHashTable *programs; /* GBytes of ops -> where they start in the `code` map */
};

struct site_table *site_table_create(void)
{
    struct site_table *table = g_new(struct site_table, 1);
    *table = (struct site_table){
        .owners = g_ptr_array_new(),
        .next_site = 1,
        .programs = g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL),
    };
    return table;
}

void site_table_destroy(struct site_table *table)
{
    g_ptr_array_unref(table->owners);
    g_hash_table_unref(table->programs);
    g_free(table);
}

static struct placement *owner_of(const struct site_table *table, uint32_t index)
{
    return index < table->owners->len ? table->owners->pdata[index] : NULL;
}

const struct site *site_table_find(const struct site_table *table, uint32_t index, struct placement **placement)
{
    *placement = owner_of(table, index);
    return *placement ? &g_array_index((*placement)->plan->sites, struct site, index - (*placement)->first_site) : NULL;
}

/* Goes round the table, so that an index is used again only long after its link has closed. 0 if there is no room. */
static uint32_t find_free_sites(struct site_table *table, uint32_t count)
{
    uint32_t run = 0;
    for (uint32_t looked = 0; looked < 2 * MAX_SITES; looked++) {
        if (table->next_site == MAX_SITES) {
            table->next_site = 1;
            run = 0;
        }
        run = owner_of(table, table->next_site++) ? 0 : run + 1;
        if (run == count)
            return table->next_site - count;
    }
    return 0;
}

static bool write_array(struct engine *engine, const char *map, uint32_t first, const void *values, uint32_t count,
                        GError **error)
{
    g_autofree uint32_t *keys = g_new(uint32_t, count);
    for (uint32_t i = 0; i < count; i++)
        keys[i] = first + i;
    return !bpf_map_update_batch(programs_map_fd(engine->programs, map), keys, values, &count, NULL) ||
           fail_errno(error, "cannot write BPF's %s", map);
}

static bool store_program(struct engine *engine, struct program program, struct code_range *range, GError **error)
{
    struct site_table *table = engine->sites;
    if (!program.length)
        return true;
    g_autoptr(GBytes) ops = g_bytes_new(program.ops, program.length * sizeof(*program.ops));
    void *start;
    if (!g_hash_table_lookup_extended(table->programs, ops, NULL, &start)) {
        if (program.length > VM_MAX_OPS || program.length > MAX_CODE_OPS - table->next_op)
            return fail(error, STATUS_RESOURCE_EXHAUSTED,
                        "the probes' conditions and arguments need more than %d instructions; narrow the probes",
                        MAX_CODE_OPS);
        if (!write_array(engine, "code", table->next_op, program.ops, program.length, error))
            return false;
        start = GUINT_TO_POINTER(table->next_op);
        g_hash_table_insert(table->programs, g_steal_pointer(&ops), start);
        table->next_op += program.length;
    }
    *range = (struct code_range){GPOINTER_TO_UINT(start), program.length};
    return true;
}

static bool store_sites(struct engine *engine, const struct placement *placement, GError **error)
{
    const GArray *sites = placement->plan->sites;
    g_autofree struct site_entry *entries = g_new0(struct site_entry, sites->len);
    for (size_t i = 0; i < sites->len; i++) {
        const struct site *site = &g_array_index(sites, struct site, i);
        struct site_entry *entry = &entries[i];
        entry->probe = placement->probe->index;
        entry->function = placement->first_site + site->function->index;
        entry->role = site->role;
        entry->flags = site->flags;
        entry->frame_distance = site->frame_distance;
        if (site->role != SITE_ENTRY && probe_defers_calls(placement->probe))
            entry->flags |= SITE_DEFERS_CALL;
        if (!store_program(engine, site->guard, &entry->guard, error) ||
            !store_program(engine, site->condition, &entry->condition, error) ||
            !store_program(engine, site->weight, &entry->weight, error) ||
            !store_program(engine, site->fetch, &entry->fetch, error))
            return false;
    }
    return write_array(engine, "sites", placement->first_site, entries, sites->len, error);
}

static void set_owner(struct site_table *table, const struct placement *placement, struct placement *owner)
{
    uint32_t end = placement->first_site + placement->plan->sites->len;
    g_ptr_array_set_size(table->owners, (int)MAX(table->owners->len, end));
    for (uint32_t index = placement->first_site; index < end; index++)
        table->owners->pdata[index] = owner;
}

struct placement *placement_create(struct engine *engine, struct probe *probe, struct plan *plan,
                                   const char *module_name, GError **error)
{
    uint32_t first_site = find_free_sites(engine->sites, plan->sites->len);
    if (!first_site) {
        error_set(error, STATUS_RESOURCE_EXHAUSTED, "the probes have more than %d sites; narrow them", MAX_SITES - 1);
        plan_destroy(plan);
        return NULL;
    }
    struct placement *placement = g_new(struct placement, 1);
    *placement = (struct placement){probe, plan, g_strdup(module_name), first_site,
                                    g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref)};
    set_owner(engine->sites, placement, placement);
    if (store_sites(engine, placement, error))
        return placement;
    placement_destroy(engine, placement);
    return NULL;
}

void placement_destroy(struct engine *engine, struct placement *placement)
{
    /* The links fire until they have closed. Blank sites belong to probe 0, which does nothing. */
    g_autofree struct site_entry *blanks = g_new0(struct site_entry, placement->plan->sites->len);
    write_array(engine, "sites", placement->first_site, blanks, placement->plan->sites->len, NULL);
    set_owner(engine->sites, placement, NULL);
    g_hash_table_unref(placement->attached);
    plan_destroy(placement->plan);
    g_free(placement->module_name);
    g_free(placement);
}

/* All or none, since sites that share an address fire in order only within one link. */
static bool only_times(const struct placement *placement)
{
    const GArray *sites = placement->plan->sites;
    for (size_t i = 0; i < sites->len; i++) {
        const struct site *site = &g_array_index(sites, struct site, i);
        bool is_plain = site->role == SITE_ENTRY ? site->flags == SITE_TRACKS_CALL
                                                 : site->role == SITE_EXIT && !(site->flags & ~SITE_AFTER_RETURN);
        if (!is_plain || site->guard.length || site->condition.length)
            return false;
    }
    return placement->probe->breakpoint.action == BREAKPOINT_HISTOGRAM && placement->probe->request.every <= 1;
}

static enum program_id program_for(const struct placement *placement, const struct site *site, enum program_id usual)
{
    bool only_counts = placement->probe->breakpoint.action == BREAKPOINT_COUNT && site->role == SITE_ENTRY &&
                       !(site->flags & SITE_TRACKS_CALL) && !site->guard.length && !site->condition.length;
    return only_counts ? PROGRAM_COUNT : usual;
}

static bool attach_group(struct engine *engine, const struct placement *placement, struct uprobes_request request,
                         enum program_id usual, GPtrArray *links, GError **error)
{
    const GArray *sites = placement->plan->sites;
    g_autofree struct uprobe_point *points = g_new(struct uprobe_point, sites->len);
    for (size_t i = 0; i < sites->len; i++) {
        const struct site *site = &g_array_index(sites, struct site, i);
        if (program_for(placement, site, usual) == request.program &&
            !(site->flags & SITE_AFTER_RETURN) == !request.at_return)
            points[request.count++] =
                (struct uprobe_point){site->offset, site->semaphore_offset, placement->first_site + i};
    }
    request.points = points;
    if (!request.count)
        return true;
    copy_guard_learn(engine->copy_guard, &request);
    struct uprobes *uprobes = uprobes_attach(engine->uprobes, &request, error);
    if (uprobes)
        g_ptr_array_add(links, uprobes);
    return uprobes;
}

/* The plan may have been made before this process became a target. */
static bool check_shadow_stack(const struct plan *plan, pid_t pid, GError **error)
{
    bool has_call = false;
    for (size_t i = 0; i < plan->sites->len; i++)
        has_call |= g_array_index(plan->sites, struct site, i).is_call;
    return !has_call || !pid || !shadow_stack_is_on(pid) ||
           fail(error, STATUS_FAILED_PRECONDITION, "cannot probe %s in process %d: a site is " CALL_SITE_REFUSAL,
                binary_name(plan->binary), pid);
}

bool placement_attach(struct engine *engine, struct placement *placement, pid_t pid, bool *is_new, GError **error)
{
    enum program_id usual = only_times(placement) ? PROGRAM_TIME_CALL : PROGRAM_PROBE;
    /* Returns come first, so that no call is tracked whose return could not be seen. */
    const struct uprobes_request groups[] = {
        {.program = usual, .at_return = true},
        {.program = usual},
        {.program = PROGRAM_COUNT},
    };
    *is_new = !g_hash_table_contains(placement->attached, GINT_TO_POINTER(pid));
    if (!*is_new)
        return true;
    if (!check_shadow_stack(placement->plan, pid, error))
        return false;
    g_autoptr(GPtrArray) links = g_ptr_array_new_with_free_func((GDestroyNotify)uprobes_detach);
    for (size_t i = 0; i < G_N_ELEMENTS(groups); i++) {
        struct uprobes_request request = groups[i];
        request.binary = placement->plan->binary;
        request.pid = pid;
        request.probe_index = placement->probe->index;
        if (!attach_group(engine, placement, request, usual, links, error))
            return false;
    }
    g_hash_table_insert(placement->attached, GINT_TO_POINTER(pid), g_steal_pointer(&links));
    return true;
}

struct site_entry *placement_read_sites(struct engine *engine, const struct placement *placement)
{
    uint32_t count = placement->plan->sites->len, before = placement->first_site - 1, next;
    struct site_entry *entries = g_new0(struct site_entry, count);
    g_autofree uint32_t *keys = g_new(uint32_t, count);
    bpf_map_lookup_batch(programs_map_fd(engine->programs, "sites"), &before, &next, keys, entries, &count, NULL);
    return entries;
}
