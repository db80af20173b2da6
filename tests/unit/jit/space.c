#include <criterion/criterion.h>

#include "jit/space.h"

static struct registry *registry;
static struct context *context;
static struct jit_space *space;
static GString *changes;

static void note(void *user G_GNUC_UNUSED, const struct jit_change *change)
{
    g_string_append_printf(changes, "%c%s ", change->action == JIT_REMOVED ? '-' : '+', change->object->name);
}

static void set_up(void)
{
    registry = registry_create();
    context = registry_add_context(registry, (struct ancestry){0}, 1, 0, "runtime", NULL);
    space = jit_space_create(registry, context, note, NULL);
    changes = g_string_new("");
}

static void tear_down(void)
{
    jit_space_destroy(space);
    registry_destroy(registry);
    g_string_free(changes, true);
}

TestSuite(space, .init = set_up, .fini = tear_down);

/* The result is borrowed from the space. */
static struct jit_object *add(enum jit_source source, const char *name, uint64_t address, uint64_t size,
                              uint64_t time_ns)
{
    struct code_description code = {.name = name, .address = address, .size = size};
    auto_ptr(jit_object) object = jit_object_from_range(source, &code, NULL, 0);
    cr_assert(jit_space_add(space, object, time_ns));
    return object;
}

static const struct jit_object *at(uint64_t address, uint64_t time_ns)
{
    static const struct jit_object NOTHING = {.name = ""};
    struct region region;
    return region_map_find(context->generated, address, time_ns, &region) ? region.module->backing : &NOTHING;
}

Test(space, an_address_has_the_name_of_its_time)
{
    jit_space_remove(space, add(JIT_SOURCE_GDB, "a", 100, 10, 1000), 2000);
    add(JIT_SOURCE_GDB, "b", 100, 10, 3000);
    cr_expect_str_eq(at(105, 999)->name, "");
    cr_expect_str_eq(at(105, 1999)->name, "a");
    cr_expect_str_eq(at(105, 2500)->name, "");
    cr_expect_str_eq(at(105, 3000)->name, "b");
    cr_expect_eq(g_hash_table_size(context->modules), 1);
}

Test(space, code_of_a_file_goes_when_all_of_it_is_covered)
{
    add(JIT_SOURCE_JITDUMP, "a", 100, 20, 1000);
    add(JIT_SOURCE_JITDUMP, "b", 90, 20, 2000);
    cr_expect_str_eq(at(115, 2500)->name, "a");
    add(JIT_SOURCE_JITDUMP, "c", 110, 20, 3000);
    cr_expect_str_eq(changes->str, "+a +b -a +c ");
}

Test(space, merging_entries_leaves_the_code_named)
{
    struct jit_object *old = add(JIT_SOURCE_ART, "old", 100, 10, 1000);
    add(JIT_SOURCE_ART, "merged", 100, 10, 2000);
    jit_space_remove(space, old, 3000);
    cr_expect_str_eq(at(100, 4000)->name, "merged");
    cr_expect_str_eq(changes->str, "+old +merged -old ");
}

Test(space, the_source_that_knows_more_stands_alone)
{
    add(JIT_SOURCE_GDB, "f", 100, 10, 1000);
    add(JIT_SOURCE_JITDUMP, "_Z1fv", 100, 10, 1001);
    add(JIT_SOURCE_PERF_MAP, "f", 100, 10, 900);
    cr_expect_str_eq(changes->str, "+f ");

    add(JIT_SOURCE_JITDUMP, "g", 200, 10, 2001);
    add(JIT_SOURCE_GDB, "g", 200, 10, 2000);
    cr_expect_eq(at(200, 3000)->source, JIT_SOURCE_GDB);
    cr_expect_eq(g_hash_table_size(context->modules), 2);
}

Test(space, a_record_that_comes_late_leaves_later_code_alone)
{
    add(JIT_SOURCE_PERF_MAP, "new", 100, 10, 2000);
    add(JIT_SOURCE_JITDUMP, "old", 100, 10, 1000);
    cr_expect_str_eq(at(100, 1500)->name, "old");
    cr_expect_str_eq(at(100, 2500)->name, "new");
    cr_expect_str_eq(changes->str, "+new +old -old ");
}

Test(space, a_repeated_line_changes_nothing)
{
    add(JIT_SOURCE_PERF_MAP, "a", 100, 10, 1000);
    add(JIT_SOURCE_PERF_MAP, "a", 100, 10, 2000);
    cr_expect_str_eq(changes->str, "+a ");
}

Test(space, moved_code_keeps_its_name)
{
    add(JIT_SOURCE_JITDUMP, "a", 100, 10, 1000);
    jit_space_move(space, 100, 500, 2000);
    cr_expect_str_eq(at(100, 1500)->name, "a");
    cr_expect_str_eq(at(100, 2500)->name, "");
    cr_expect_str_eq(at(509, 2500)->name, "a");
}
