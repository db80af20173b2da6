#include "safeguard/copy_search.h"

#include <criterion/criterion.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "bpf/shared.h"

enum {
    CODE_SIZE = 300 << 10,
    ADDRESS = 0x7000,
};

/* A file of code, the traps that it has had, and how it reads with those that it has now. */
struct scene {
    uint8_t code[CODE_SIZE], trapped[CODE_SIZE];
    GHashTable *traps;
    GArray *entries; /* the offsets of the functions */
};

static int file_with(const void *bytes, size_t size, off_t offset)
{
    int fd = memfd_create("bytes", 0);
    cr_assert_eq(pwrite(fd, bytes, size, offset), (ssize_t)size);
    return fd;
}

/* As in real code, functions begin and end alike, have the trap's byte among their operands, and are padded with it. */
static struct scene *scene_create(GRand *random)
{
    struct scene *scene = g_new0(struct scene, 1);
    scene->traps = g_hash_table_new(NULL, NULL);
    scene->entries = g_array_new(false, false, sizeof(size_t));
    uint8_t phrases[6][24];
    for (size_t i = 0; i < sizeof phrases; i++)
        ((uint8_t *)phrases)[i] = g_rand_int_range(random, 1, BREAKPOINT_BYTE);
    for (size_t at = 0; at + 400 < CODE_SIZE;) {
        g_array_append_val(scene->entries, at);
        scene->code[at++] = g_rand_int_range(random, 0x50, 0x54);
        for (int parts = g_rand_int_range(random, 0, 6); parts; parts--) {
            memcpy(&scene->code[at], phrases[g_rand_int_range(random, 0, 6)], 24);
            at += 24;
            scene->code[at++] = g_rand_int_range(random, 0, 4) ? g_rand_int_range(random, 0x50, 0x54) : BREAKPOINT_BYTE;
        }
        for (int i = 0; i < 4; i++)
            scene->code[at++] = g_rand_int_range(random, 1, BREAKPOINT_BYTE);
        size_t padding = g_rand_int_range(random, 0, 64);
        memset(&scene->code[at], g_rand_boolean(random) ? BREAKPOINT_BYTE : 0x90, padding);
        at += padding;
    }
    memcpy(scene->trapped, scene->code, CODE_SIZE);
    return scene;
}

static void scene_destroy(struct scene *scene)
{
    g_hash_table_unref(scene->traps);
    g_array_unref(scene->entries);
    g_free(scene);
}

static void add_trap(struct scene *scene, size_t offset, bool is_present)
{
    g_hash_table_add(scene->traps, GSIZE_TO_POINTER(offset));
    if (is_present)
        scene->trapped[offset] = BREAKPOINT_BYTE;
}

static int lend_file(void *user G_GNUC_UNUSED, int file)
{
    return file;
}

/* Searches `copy` in place, and returns how many traps were mended. */
static uint64_t search(const struct scene *scene, uint8_t *copy, size_t size)
{
    auto_fd file = file_with(scene->code, CODE_SIZE, 0);
    auto_fd memory = file_with(copy, size, ADDRESS);
    g_autoptr(GArray) entries = g_array_new(false, false, sizeof(struct trap_entry));
    g_autoptr(GList) offsets = g_hash_table_get_keys(scene->traps);
    for (GList *link = offsets; link; link = link->next)
        trap_describe(file, GPOINTER_TO_SIZE(link->data), scene->traps, entries);
    struct trap_table *table = trap_table_create(NULL);
    for (size_t i = 0; i < entries->len; i++)
        trap_table_add(table, &g_array_index(entries, struct trap_entry, i));
    struct trap_index index = {0};
    trap_index_update(&index, table);
    struct copy_search_result result =
        copy_search_run(&(struct copy_search){&index, memory, ADDRESS, ADDRESS + size, .open_file = lend_file});
    cr_assert_eq(pread(memory, copy, size, ADDRESS), (ssize_t)size);
    cr_assert_eq(result.unmended, 0);
    trap_index_deinit(&index);
    trap_table_destroy(table);
    return result.mended;
}

static size_t any_entry(const struct scene *scene, GRand *random)
{
    return g_array_index(scene->entries, size_t, g_rand_int_range(random, 0, (int)scene->entries->len));
}

Test(copy_search, any_part_of_the_code_comes_out_as_the_file_has_it)
{
    for (unsigned seed = 0; seed < 60; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        struct scene *scene = scene_create(random);
        for (int count = 1 << seed % 12; count; count--) {
            size_t entry = any_entry(scene, random);
            add_trap(scene, entry, g_rand_int_range(random, 0, 4));
            if (g_rand_boolean(random))
                add_trap(scene, entry + g_rand_int_range(random, 1, 5), scene->trapped[entry] == BREAKPOINT_BYTE);
        }
        size_t start = seed % 2 ? 0 : any_entry(scene, random) / 2;
        size_t size = seed % 2 ? CODE_SIZE : (size_t)g_rand_int_range(random, 2000, CODE_SIZE / 2);
        uint64_t copied = 0;
        for (size_t at = start; at < start + size; at++)
            copied += scene->trapped[at] != scene->code[at];
        uint64_t mended = search(scene, &scene->trapped[start], size);
        cr_assert(memcmp(&scene->trapped[start], &scene->code[start], size) == 0, "seed %u", seed);
        cr_assert_eq(mended, copied, "seed %u", seed);
        scene_destroy(scene);
    }
}

Test(copy_search, a_copy_of_code_that_only_resembles_probed_code_is_left_alone)
{
    for (unsigned seed = 0; seed < 20; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        struct scene *scene = scene_create(random);
        for (size_t at = 0; at < CODE_SIZE / 2; at++) {
            if (scene->code[at] >= 0x50 && scene->code[at] < 0x54 && g_rand_int_range(random, 0, 8) == 0)
                add_trap(scene, at, true);
        }
        size_t start = CODE_SIZE / 2 + g_rand_int_range(random, 0, 9999), size = 64 << seed % 10;
        cr_assert_eq(search(scene, &scene->trapped[start], size), 0, "seed %u", seed);
        scene_destroy(scene);
    }
}

Test(copy_search, functions_copied_one_by_one_get_their_own_first_bytes)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct scene *scene = scene_create(random);
    static uint8_t copy[64 << 10], expected[sizeof copy];
    for (size_t i = 0; i + 1 < scene->entries->len; i++)
        add_trap(scene, g_array_index(scene->entries, size_t, i), true);
    for (size_t i = 0, at = 0; i < 100; i++, at += 512) {
        size_t start = g_array_index(scene->entries, size_t, 9 * i);
        size_t size = g_array_index(scene->entries, size_t, 9 * i + 1) - start;
        if (size < 100)
            continue;
        memcpy(&copy[at], &scene->trapped[start], size);
        memcpy(&expected[at], &scene->code[start], size);
    }
    cr_assert_gt(search(scene, copy, sizeof copy), 20);
    cr_assert(memcmp(copy, expected, sizeof copy) == 0);
    scene_destroy(scene);
}
