#include "attach/installations.h"

#include "attach/quick_tally.h"
#include "base/clock.h"

/* A record can be a little older than the one before it, and a link fires until it has closed. */
#define RETIREMENT_NS NS_PER_SECOND

struct installations {
    struct site_table *table;
    GHashTable *all; /* a set */
    GQueue retired;  /* oldest first */
    GArray *observers;
    unsigned flags_so_far;
};

struct installations *installations_create(struct site_table *table)
{
    struct installations *installations = g_new(struct installations, 1);
    *installations =
        (struct installations){table, g_hash_table_new(NULL, NULL), G_QUEUE_INIT,
                               .observers = g_array_new(false, false, sizeof(struct installation_observer))};
    return installations;
}

void installations_destroy(struct installations *installations)
{
    g_hash_table_unref(installations->all);
    g_array_unref(installations->observers);
    g_free(installations);
}

static const struct installation_observer *observer_at(const struct installations *installations, size_t index)
{
    return &g_array_index(installations->observers, struct installation_observer, index);
}

void installations_observe(struct installations *installations, struct installation_observer observer)
{
    g_array_append_val(installations->observers, observer);
}

void installations_unobserve(struct installations *installations, const void *user)
{
    for (size_t i = installations->observers->len; i-- > 0;) {
        if (observer_at(installations, i)->user == user)
            g_array_remove_index(installations->observers, i);
    }
}

static bool store_code(struct site_table *table, struct installation *installation, struct program program,
                       struct code_range *range, GError **error)
{
    if (!site_table_store_code(table, program, range, error))
        return false;
    if (range->length)
        g_array_append_val(installation->code, *range);
    return true;
}

static bool store_sites(struct site_table *table, struct installation *installation, GError **error)
{
    const GArray *sites = installation->plan->sites;
    g_autofree struct site_entry *entries = g_new0(struct site_entry, sites->len);
    for (size_t i = 0; i < sites->len; i++) {
        const struct site *site = &g_array_index(sites, struct site, i);
        struct site_entry *entry = &entries[i];
        entry->probe = installation->probe->index;
        entry->function = installation->plan->landed ?: installation_number_of(installation, site->function);
        entry->role = site->role;
        entry->flags = site->flags;
        entry->frame_distance = site->frame_distance;
        entry->return_distance = site->return_distance;
        quick_tally_describe(site->tally, entry);
        const struct program programs[] = {site->guard, site->condition,      site->weight,
                                           site->fetch, site->match,          site->tally,
                                           site->saves, site->exit_condition, site->exit_fetch};
        struct code_range *ranges[] = {&entry->guard, &entry->condition,      &entry->weight,
                                       &entry->fetch, &entry->match,          &entry->tally,
                                       &entry->saves, &entry->exit_condition, &entry->exit_fetch};
        for (size_t j = 0; j < G_N_ELEMENTS(programs); j++) {
            if (!store_code(table, installation, programs[j], ranges[j], error))
                return false;
        }
    }
    return site_table_write(table, installation->first_site, entries, sites->len, error);
}

static void empty(struct site_table *table, struct installation *installation)
{
    if (installation->first_site)
        site_table_release(table, installation->first_site, installation->plan->sites->len);
    for (size_t i = 0; i < installation->code->len; i++)
        site_table_drop_code(table, g_array_index(installation->code, struct code_range, i));
    installation->first_site = 0;
    g_array_set_size(installation->code, 0);
}

static bool fill(struct site_table *table, struct installation *installation, GError **error)
{
    installation->first_site = site_table_reserve(table, installation->plan->sites->len, installation);
    if (!installation->first_site)
        return fail(error, STATUS_RESOURCE_EXHAUSTED, "the probes have more than %d sites; narrow them", MAX_SITES - 1);
    bool is_stored = store_sites(table, installation, error);
    if (!is_stored)
        empty(table, installation);
    return is_stored;
}

static void installation_free(struct installation *installation)
{
    plan_destroy(installation->plan);
    g_array_unref(installation->code);
    g_clear_pointer(&installation->landed, g_hash_table_unref);
    g_free(installation->module_name);
    g_free(installation);
}

/* Where there is no room, the retired go early, the oldest first. */
static bool fill_at_any_cost(struct installations *installations, struct installation *installation, GError **error)
{
    while (installations->retired.length) {
        if (fill(installations->table, installation, NULL))
            return true;
        for (size_t count = (installations->retired.length + 1) / 2; count--;)
            installation_destroy(installations, g_queue_peek_head(&installations->retired));
    }
    return fill(installations->table, installation, error);
}

struct installation *installation_create(struct installations *installations, struct probe *probe, struct plan *plan,
                                         const char *module_name, GError **error)
{
    struct installation *installation = g_new(struct installation, 1);
    *installation = (struct installation){probe, plan, g_strdup(module_name),
                                          .code = g_array_new(false, false, sizeof(struct code_range))};
    if (!fill_at_any_cost(installations, installation, error)) {
        installation_free(installation);
        return NULL;
    }
    g_hash_table_add(installations->all, installation);
    g_ptr_array_add(probe->installations, installation);
    probe->was_installed = true;
    for (size_t i = 0; i < plan->sites->len; i++)
        installations->flags_so_far |= g_array_index(plan->sites, struct site, i).flags;
    return installation;
}

void installation_retire(struct installations *installations, struct installation *installation)
{
    site_table_silence(installations->table, installation->first_site, installation->plan->sites->len);
    installation->retired_ns = clock_now_ns();
    g_queue_push_tail(&installations->retired, installation);
    for (size_t i = 0; i < installations->observers->len; i++) {
        const struct installation_observer *observer = observer_at(installations, i);
        if (observer->on_retired)
            observer->on_retired(observer->user, installation);
    }
}

void installation_destroy(struct installations *installations, struct installation *installation)
{
    for (size_t i = 0; i < installations->observers->len; i++) {
        const struct installation_observer *observer = observer_at(installations, i);
        if (observer->on_destroying)
            observer->on_destroying(observer->user, installation);
    }
    if (installation->retired_ns)
        g_queue_remove(&installations->retired, installation);
    g_hash_table_remove(installations->all, installation);
    g_ptr_array_remove(installation->probe->installations, installation);
    empty(installations->table, installation);
    installation_free(installation);
}

void installations_sweep(struct installations *installations, uint64_t handled_ns)
{
    struct installation *oldest;
    while ((oldest = g_queue_peek_head(&installations->retired)) && oldest->retired_ns + RETIREMENT_NS <= handled_ns)
        installation_destroy(installations, oldest);
}

unsigned installations_flags_so_far(const struct installations *installations)
{
    return installations->flags_so_far;
}

GList *installations_list(const struct installations *installations)
{
    return g_hash_table_get_keys(installations->all);
}

const struct site *installations_find_site(const struct installations *installations, uint32_t index,
                                           struct installation **installation)
{
    const struct installation *owner = *installation = site_table_owner(installations->table, index);
    return owner ? &g_array_index(owner->plan->sites, struct site, index - owner->first_site) : NULL;
}

struct site_entry *installation_read_sites(const struct installations *installations,
                                           const struct installation *installation)
{
    return site_table_read(installations->table, installation->first_site, installation->plan->sites->len);
}
