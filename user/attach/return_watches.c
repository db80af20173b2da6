#include "attach/return_watches.h"

#include "base/clock.h"
#include "kernel/map.h"

/* Costs are in cheap traps, and like calls they are counted once in PASS_PERIOD. */
enum {
    STEP_COST = 8,
    LEAST_SAVING = 2,
    JUDGED_COST = 256,
    BUSY_CALLS_A_SECOND = 1000 / PASS_PERIOD,
    LEAST_BUSY_CALLS = 4,
    /* Where a jump has no other way to its end, its landings may cost this many steps for each call. */
    TOLERATED_STEPS = 16,
    /* The same for the exits of the functions that it jumps to, in hits. */
    TOLERATED_HITS = 4096,
};

struct load {
    uint64_t calls, cost;
};

struct watch {
    struct installation *installation; /* of the function itself */
    const struct plan_function *function;
    uint32_t number;
    struct load load; /* since it was last judged */
    bool has_asked, has_new_caller;
    bool is_moving;          /* to WATCH_LANDINGS: its `ret`s still have their probes */
    bool has_given_up;       /* or has tried to, where its state is not WATCH_EXITS */
    bool has_spare_landings; /* from before it did */
    bool is_refused;         /* even its jumps get none */
};

struct return_watches {
    struct landings_setup setup;
    struct shared_state *shared;
    GHashTable *all; /* BPF's number for a function -> struct watch, which it owns */
    uint64_t reviewed_ns;
};

static enum return_watch state_of(const struct return_watches *watches, const struct watch *watch)
{
    return watches->shared->return_watches[watch->number];
}

static void set_state(struct return_watches *watches, struct watch *watch, enum return_watch state)
{
    __atomic_store_n(&watches->shared->return_watches[watch->number], state, __ATOMIC_SEQ_CST);
    watch->load = (struct load){0};
}

static struct watch *find_watch(const struct return_watches *watches, uint32_t number)
{
    return g_hash_table_lookup(watches->all, GUINT_TO_POINTER(number));
}

static struct watch *watch_of(struct return_watches *watches, struct installation *installation,
                              const struct site *site)
{
    uint32_t number = installation_number_of(installation, site->function);
    struct watch *watch = find_watch(watches, number);
    if (!watch) {
        g_hash_table_insert(watches->all, GUINT_TO_POINTER(number), watch = g_new(struct watch, 1));
        *watch = (struct watch){installation, site->function, .number = number};
    }
    return watch;
}

/* The exits are back before any thread can rely on them. */
static void give_up(struct return_watches *watches, struct watch *watch)
{
    struct installation *installation = watch->installation;
    watch->has_given_up = true;
    if (installation->landed && g_hash_table_remove(installation->landed, watch->function) &&
        !probed_files_renew_ends(watches->setup.files, installation)) {
        g_hash_table_add(installation->landed, (void *)watch->function);
        return;
    }
    set_state(watches, watch, WATCH_EXITS);
    watch->has_spare_landings = true;
    watch->is_moving = false;
}

void return_watches_serve(struct return_watches *watches, struct context *context, const struct request *request)
{
    struct installation *installation;
    const struct site *site = installations_find_site(watches->setup.installations, request->value, &installation);
    if (!site || installation->retired_ns || installation->probe->is_detached)
        return;
    struct watch *watch = watch_of(watches, installation, site);
    bool is_entry = site->role == SITE_ENTRY;
    uint32_t distance = LANDING_REFUSED;
    if (is_entry ? state_of(watches, watch) != WATCH_EXITS : !watch->is_refused)
        distance = landings_provide(&watches->setup, request->value, context, request->range.start);
    if (is_entry && distance == LANDING_REFUSED && state_of(watches, watch) != WATCH_EXITS)
        give_up(watches, watch);
    watch->has_asked = watch->has_new_caller = true;
    struct landing_key key = landing_key_of(request);
    map_put(kernel_map(watches->setup.kernel, "landings"), &key, &distance);
}

static uint32_t take_passes(struct return_watches *watches, uint32_t site)
{
    uint32_t *passes = &watches->shared->passes[site];
    return *passes ? __atomic_exchange_n(passes, 0, __ATOMIC_RELAXED) : 0;
}

static bool may_land(const struct watch *watch)
{
    const GArray *sites = watch->installation->plan->sites;
    bool has_return = false;
    for (const struct site *site = (void *)sites->data; site < (struct site *)sites->data + sites->len; site++) {
        if (site->function == watch->function && site->role == SITE_ENTRY && !(site->flags & SITE_MAY_LAND))
            return false;
        has_return |= site->function == watch->function && site->role == SITE_EXIT;
    }
    return has_return;
}

static bool is_intolerable(struct load load)
{
    return load.cost > load.calls * STEP_COST * TOLERATED_STEPS;
}

/* Adds to the load of each function, and to that of their probe. */
static void gather(struct return_watches *watches, struct installation *installation, uint64_t busy_calls,
                   struct load *whole)
{
    const struct plan *plan = installation->plan;
    for (size_t i = 0; i < plan->sites->len && !installation->retired_ns; i++) {
        uint64_t passes = take_passes(watches, installation->first_site + i);
        if (!passes)
            continue;
        const struct site *site = &g_array_index(plan->sites, struct site, i);
        struct watch *watch = plan->landing ? find_watch(watches, plan->landed) : watch_of(watches, installation, site);
        /* The landing comes first, and a cancel on its instruction takes no trap of its own. */
        if (watch && plan->landing && (i == 0 || site->address != ((struct site *)plan->sites->data)->address)) {
            uint64_t cost = passes * (site->is_cheap ? 1 : STEP_COST);
            watch->load.cost += cost;
            whole->cost += cost;
        }
        if (plan->landing)
            continue;
        watch->load.calls += passes;
        whole->calls += passes;
        if (passes < busy_calls || watch->has_given_up || state_of(watches, watch) != WATCH_EXITS)
            continue;
        watch->has_given_up = !may_land(watch);
        if (!watch->has_given_up)
            set_state(watches, watch, WATCH_BOTH);
    }
}

/* Under a glob, one function's costly landings are as a rule a small part of what the probe costs. */
static void judge(struct return_watches *watches, struct watch *watch, bool is_probe_costly)
{
    if (watch->has_given_up && state_of(watches, watch) != WATCH_EXITS)
        give_up(watches, watch);
    struct load load = watch->load;
    if (load.calls * STEP_COST + load.cost < JUDGED_COST)
        return;
    bool has_new_caller = watch->has_new_caller;
    enum return_watch state = state_of(watches, watch);
    watch->load = (struct load){0};
    watch->has_new_caller = false;
    if (state == WATCH_EXITS) {
        if (is_probe_costly && is_intolerable(load) && !watch->has_spare_landings) {
            watch->is_refused = true;
            landings_forget(&watches->setup, watch->number);
            landings_drop(&watches->setup, watch->installation->probe, watch->number);
        }
    } else if (load.cost > load.calls * (state == WATCH_BOTH ? STEP_COST - LEAST_SAVING : STEP_COST + LEAST_SAVING)) {
        give_up(watches, watch);
    } else if (state == WATCH_BOTH && !has_new_caller) {
        set_state(watches, watch, WATCH_LANDINGS);
        watch->is_moving = true;
    }
}

struct look {
    struct return_watches *watches;
    GHashTable *jumping; /* the set of the struct watch that have a call under way which has left by a jump */
};

/* Calls that began before the function learnt its callers need their landings too. */
static bool look_at_call(void *user, const void *key_bytes, const void *call_bytes)
{
    const struct look *look = user;
    const struct landings_setup *setup = &look->watches->setup;
    const struct call_key *key = key_bytes;
    const struct open_call *call = call_bytes;
    struct watch *watch = find_watch(look->watches, key->function);
    struct context *context =
        watch && watch->is_moving ? registry_find_process(setup->registry, (pid_t)key->pid) : NULL;
    if (context && landings_provide(setup, call->site, context, call->return_address) == LANDING_REFUSED)
        give_up(look->watches, watch);
    if (watch && call->followed)
        g_hash_table_add(look->jumping, watch);
    return false;
}

static void carry_out(struct return_watches *watches, const GPtrArray *changing)
{
    g_autoptr(GHashTable) jumping = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) renewed = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) spare = g_hash_table_new(NULL, NULL);
    /* A jump that comes after this asks again, and one that came before is found in the table. */
    for (size_t i = 0; i < changing->len; i++) {
        struct watch *watch = changing->pdata[i];
        if (watch->has_spare_landings && g_hash_table_add(spare, watch))
            landings_forget(&watches->setup, watch->number);
    }
    map_sweep(kernel_map(watches->setup.kernel, "open_calls"), look_at_call, &(struct look){watches, jumping});
    for (size_t i = 0; i < changing->len; i++) {
        struct watch *watch = changing->pdata[i];
        struct installation *installation = watch->installation;
        if (watch->is_moving) {
            installation->landed = installation->landed ?: g_hash_table_new(NULL, NULL);
            g_hash_table_add(installation->landed, (void *)watch->function);
            g_hash_table_add(renewed, installation);
            watch->is_moving = false;
        } else if (g_hash_table_contains(spare, watch)) {
            watch->has_spare_landings = false;
            if (!g_hash_table_contains(jumping, watch))
                landings_drop(&watches->setup, installation->probe, watch->number);
        }
    }
    g_autoptr(GList) installations = g_hash_table_get_keys(renewed);
    for (GList *link = installations; link; link = link->next)
        probed_files_renew_ends(watches->setup.files, link->data);
}

/* The exits of a function that others jump to are passed by its own callers too. */
static void curb_followers(struct return_watches *watches, struct installation *installation)
{
    const GArray *sites = installation->plan->sites;
    g_autofree struct site_entry *entries = NULL;
    uint64_t waste = 0, calls = installation->probe->breakpoint.hit_count;
    for (size_t i = 0; i < sites->len && !entries && !installation->is_wasteful && !installation->retired_ns; i++) {
        if (g_array_index(sites, struct site, i).flags & SITE_COUNTS_WASTE)
            entries = installation_read_sites(watches->setup.installations, installation);
    }
    for (size_t i = 0; entries && i < sites->len; i++)
        *(entries[i].flags & SITE_COUNTS_WASTE ? &waste : &calls) += entries[i].hits;
    if (waste < TOLERATED_HITS || waste / TOLERATED_STEPS < calls)
        return;
    watches->shared->probes[installation->probe->index].has_no_followers = true;
    installation->is_wasteful = true;
    probed_files_renew_ends(watches->setup.files, installation);
}

void return_watches_review(struct return_watches *watches, const GPtrArray *probes)
{
    uint64_t now_ns = clock_now_ns();
    uint64_t busy_calls = MAX(LEAST_BUSY_CALLS, (now_ns - watches->reviewed_ns) * BUSY_CALLS_A_SECOND / NS_PER_SECOND);
    watches->reviewed_ns = now_ns;
    if (!(installations_flags_so_far(watches->setup.installations) & SITE_TRACKS_CALL))
        return;
    g_autoptr(GHashTable) costly = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < probes->len; i++) {
        const GPtrArray *installations = ((struct probe *)probes->pdata[i])->installations;
        struct load whole = {0};
        for (size_t k = 0; k < installations->len; k++) {
            gather(watches, installations->pdata[k], busy_calls, &whole);
            curb_followers(watches, installations->pdata[k]);
        }
        if (is_intolerable(whole))
            g_hash_table_add(costly, probes->pdata[i]);
    }
    g_autoptr(GPtrArray) changing = g_ptr_array_new();
    g_autoptr(GList) all = g_hash_table_get_values(watches->all);
    for (GList *link = all; link; link = link->next) {
        struct watch *watch = link->data;
        judge(watches, watch, g_hash_table_contains(costly, watch->installation->probe));
        if (watch->is_moving || watch->has_spare_landings)
            g_ptr_array_add(changing, watch);
    }
    if (changing->len)
        carry_out(watches, changing);
}

/* Its numbers will be another installation's. */
static void forget(struct return_watches *watches, const struct installation *installation, bool drops_landings)
{
    for (size_t i = 0; i < installation->plan->sites->len; i++) {
        uint32_t number = installation->first_site + i;
        take_passes(watches, number);
        const struct watch *watch = find_watch(watches, number);
        if (!watch)
            continue;
        bool may_have_landings = watch->has_asked || state_of(watches, watch) != WATCH_EXITS;
        g_hash_table_remove(watches->all, GUINT_TO_POINTER(number));
        watches->shared->return_watches[number] = WATCH_EXITS;
        if (!may_have_landings)
            continue;
        landings_forget(&watches->setup, number);
        if (drops_landings)
            landings_drop(&watches->setup, installation->probe, number);
    }
}

static void on_retired(void *watches, const struct installation *installation)
{
    forget(watches, installation, true);
}

static void on_destroying(void *watches, const struct installation *installation)
{
    forget(watches, installation, false);
}

struct return_watches *return_watches_create(const struct landings_setup *setup)
{
    struct return_watches *watches = g_new(struct return_watches, 1);
    *watches = (struct return_watches){*setup, kernel_state(setup->kernel),
                                       g_hash_table_new_full(NULL, NULL, NULL, g_free), clock_now_ns()};
    watches->shared->probes_everyone = setup->is_for_everyone;
    installations_observe(setup->installations, (struct installation_observer){on_retired, on_destroying, watches});
    return watches;
}

void return_watches_destroy(struct return_watches *watches)
{
    installations_unobserve(watches->setup.installations, watches);
    g_hash_table_unref(watches->all);
    g_free(watches);
}
