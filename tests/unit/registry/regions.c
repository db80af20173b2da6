#include "registry/regions.h"

#include <criterion/criterion.h>

enum {
    SPACE = 48,
    MODULE_COUNT = 4,
    OPERATIONS = 150,
};

static struct module *new_module(void)
{
    return module_create(MODULE_JIT, "code", "", 0, NULL, NULL);
}

static struct module *find(const struct region_map *map, uint64_t address, uint64_t time_ns)
{
    struct region found;
    return region_map_find(map, address, time_ns, &found) ? found.module : NULL;
}

/* The model keeps every change for ever, in time order, and replays them all for each question. */
struct change {
    uint64_t start, end, time_ns;
    struct module *module;
    bool is_end;
};

static struct module *replay(const GArray *model, uint64_t address, uint64_t time_ns)
{
    struct module *owner = NULL;
    for (unsigned i = 0; i < model->len; i++) {
        const struct change *change = &g_array_index(model, struct change, i);
        if (change->time_ns <= time_ns && address >= change->start && address < change->end)
            owner = !change->is_end ? change->module : owner == change->module ? NULL : owner;
    }
    return owner;
}

static void apply_to_both(struct region_map *map, GArray *model, struct change change)
{
    (change.is_end ? region_map_end : region_map_add)(map, change.start, change.end, change.time_ns, change.module);
    unsigned index = model->len;
    while (index && g_array_index(model, struct change, index - 1).time_ns > change.time_ns)
        index--;
    g_array_insert_val(model, index, change);
}

static bool finds_agree(const struct region_map *map, const GArray *model, uint64_t time_ns)
{
    struct module *owners[SPACE];
    for (uint64_t address = 0; address < SPACE; address++)
        owners[address] = replay(model, address, time_ns);
    for (uint64_t address = 0; address < SPACE; address++) {
        struct region found;
        if (region_map_find(map, address, time_ns, &found) != !!owners[address] || found.start > address ||
            found.end <= address)
            return false;
        for (uint64_t inside = found.start; inside < MIN(found.end, SPACE); inside++)
            if (owners[inside] != found.module)
                return false;
    }
    return true;
}

static bool list_agrees(const struct region_map *map, const GArray *model)
{
    g_autoptr(GArray) regions = region_map_list(map, 0, UINT64_MAX);
    struct module *listed[SPACE] = {0};
    for (unsigned i = 0; i < regions->len; i++) {
        const struct region *region = &g_array_index(regions, struct region, i);
        if (i && region[-1].end + (region[-1].module == region->module) > region->start)
            return false;
        for (uint64_t address = region->start; address < region->end; address++)
            listed[address] = region->module;
    }
    for (uint64_t address = 0; address < SPACE; address++)
        if (listed[address] != replay(model, address, TIME_LATEST))
            return false;
    return true;
}

Test(regions, agree_with_a_replay_of_every_change)
{
    struct module *modules[MODULE_COUNT];
    for (unsigned i = 0; i < MODULE_COUNT; i++)
        modules[i] = new_module();
    for (unsigned seed = 0; seed < 40; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        g_autoptr(GArray) model = g_array_new(false, false, sizeof(struct change));
        struct region_map *map = region_map_create();
        uint64_t pruned_ns = 0;
        for (unsigned i = 0; i < OPERATIONS; i++) {
            uint64_t start = g_rand_int_range(random, 0, SPACE);
            struct change change = {.start = start, .end = g_rand_int_range(random, start, MIN(SPACE, start + 16) + 1)};
            change.time_ns = pruned_ns + g_rand_int_range(random, 0, 12);
            change.module = modules[g_rand_int_range(random, 0, MODULE_COUNT)];
            change.is_end = g_rand_boolean(random);
            apply_to_both(map, model, change);
            if (g_rand_int_range(random, 0, 6) == 0)
                region_map_prune(map, pruned_ns += g_rand_int_range(random, 0, 14));
            cr_assert(finds_agree(map, model, pruned_ns + g_rand_int_range(random, 0, 12)), "seed %u", seed);
            cr_assert(list_agrees(map, model), "seed %u", seed);
        }
        region_map_destroy(map);
    }
    for (unsigned i = 0; i < MODULE_COUNT; i++) {
        cr_assert(g_ref_count_compare(&modules[i]->references, 1));
        module_unref(modules[i]);
    }
}

static void count_release(void *count)
{
    ++*(unsigned *)count;
}

Test(regions, a_reused_address_keeps_each_owner_until_the_prune)
{
    enum {
        REUSES = 20000
    };
    unsigned released = 0;
    struct region_map *map = region_map_create();
    for (uint64_t i = 0; i < REUSES; i++) {
        struct module *module = module_create(MODULE_JIT, "query", "", i, &released, count_release);
        region_map_add(map, 0x1000, 0x2000, 10 * i, module);
        region_map_end(map, 0x1000, 0x2000, 10 * i + 5, module);
        module_unref(module);
    }
    cr_assert_eq(find(map, 0x1fff, 12344)->bias, 1234);
    cr_assert_null(find(map, 0x1fff, 12345));
    cr_assert_eq(released, 0);
    region_map_prune(map, 12342);
    cr_assert_eq(released, 1234);
    region_map_prune(map, TIME_LATEST);
    cr_assert_eq(released, REUSES);
    region_map_destroy(map);
}

Test(regions, a_prune_joins_what_forgotten_ranges_had_split)
{
    struct module *small = new_module(), *large = new_module();
    struct region_map *map = region_map_create();
    for (uint64_t address = 0; address < 1000; address += 10)
        region_map_add(map, address, address + 5, 1, small);
    region_map_add(map, 0, 1000, 2, large);
    region_map_prune(map, 3);
    struct region found;
    cr_assert(region_map_find(map, 500, 3, &found));
    cr_assert(found.start == 0 && found.end == 1000 && found.module == large);
    region_map_destroy(map);
    module_unref(small);
    module_unref(large);
}
