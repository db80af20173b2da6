#include "collect/key_names.h"

#include <inttypes.h>

#include "expr/values.h"
#include "kernel/map.h"
#include "probe/code.h"
#include "runtime/modules.h"
#include "track/jobs.h"

enum {
    MAX_KNOWN = 4 * MAX_GROUPS
};

struct key_names {
    const struct collector_setup *setup;
    struct generation {
        GHashTable *values; /* a word -> struct value */
        struct arena arena;
    } newer, older;
};

struct key_names *key_names_create(const struct collector_setup *setup)
{
    struct key_names *names = g_new(struct key_names, 1);
    *names = (struct key_names){setup, .newer.values = g_hash_table_new(NULL, NULL),
                                .older.values = g_hash_table_new(NULL, NULL)};
    return names;
}

static void generation_deinit(struct generation *generation)
{
    g_hash_table_unref(generation->values);
    arena_deinit(&generation->arena);
}

void key_names_destroy(struct key_names *names)
{
    generation_deinit(&names->newer);
    generation_deinit(&names->older);
    g_free(names);
}

static struct value value_of_name(const char *name, struct arena *arena)
{
    if (!name || !*name)
        return (struct value){.kind = VALUE_UNAVAILABLE};
    return (struct value){VALUE_ENUM, .text = arena_strdup(arena, name), .length = strlen(name)};
}

struct value name_of_caller(const struct collector_setup *setup, const struct context *context, uint64_t time_ns,
                            uint64_t return_address, struct arena *arena)
{
    uint64_t address = return_address - 1;
    struct unwind_code code;
    if (!context || !runtimes_find_code(setup->runtimes, context, address, time_ns, &code) || !code.owner)
        return (struct value){.kind = VALUE_UNAVAILABLE};
    const struct module *module = code.owner;
    size_t count;
    const struct source_frame *frames = runtimes_describe(setup->runtimes, module, address, false, &count);
    if (frames && !g_str_equal(frames[count - 1].function, "[unknown]"))
        return value_of_name(frames[count - 1].function, arena);
    /* A function without a name goes by where it begins. */
    struct span span = {.start = address - module->bias};
    if (module_binary(module))
        code_span_at(module_binary(module), span.start, &span);
    g_autofree char *place = g_strdup_printf("%s+0x%" PRIx64, module->name, span.start);
    return value_of_name(place, arena);
}

struct value name_of_cgroup(const struct collector_setup *setup, uint64_t cgroup_id, struct arena *arena)
{
    return value_of_name(jobs_observe(setup->jobs, NULL, cgroup_id), arena);
}

static void remember(struct generation *generation, uint64_t word, struct value value)
{
    g_hash_table_insert(generation->values, GSIZE_TO_POINTER(word),
                        arena_copy(&generation->arena, &value, sizeof value));
}

void key_names_learn(struct key_names *names, struct context *context, const struct record *record)
{
    struct generation *newer = &names->newer;
    if (g_hash_table_size(newer->values) >= MAX_KNOWN ||
        g_hash_table_contains(newer->values, GSIZE_TO_POINTER(record->amount)))
        return;
    remember(newer, record->amount,
             record->cgroup
                 ? name_of_cgroup(names->setup, record->cgroup, &newer->arena)
                 : name_of_caller(names->setup, context, record->time_ns, record->return_address, &newer->arena));
}

static struct value value_of_text(const struct stored_text *text, struct arena *arena)
{
    size_t length = MIN(text->length, sizeof text->bytes);
    return (struct value){VALUE_STRING, text->is_cut, .text = arena_copy(arena, text->bytes, length), .length = length};
}

static struct value look_up(const struct key_names *names, uint64_t word, struct arena *arena)
{
    const struct value *known = g_hash_table_lookup(names->newer.values, GSIZE_TO_POINTER(word))
                                    ?: g_hash_table_lookup(names->older.values, GSIZE_TO_POINTER(word));
    struct stored_text text;
    if (known)
        return *known;
    if (map_get(names->setup->maps.short_texts, &word, &text) || map_get(names->setup->maps.long_texts, &word, &text))
        return value_of_text(&text, arena);
    return (struct value){.kind = VALUE_UNAVAILABLE};
}

struct value key_names_value(const struct key_names *names, const struct key_part *part, uint64_t word,
                             struct arena *arena)
{
    if (part->kind == KEY_WORD)
        return value_of_word(part->type, word);
    if (part->kind == KEY_CONSTANT)
        return value_of_name(part->text, arena);
    if (part->kind == KEY_MESSAGE && !word)
        return (struct value){.kind = VALUE_POINTER};
    struct value found = look_up(names, word, arena);
    return part->kind == KEY_FOREIGN && !found.kind ? (struct value){VALUE_SIGNED, .bits = word} : found;
}

static bool take_text(void *generation, const void *word, const void *text)
{
    remember(generation, *(const uint64_t *)word, value_of_text(text, &((struct generation *)generation)->arena));
    return true;
}

static bool drop(void *user G_GNUC_UNUSED, const void *key G_GNUC_UNUSED, const void *value G_GNUC_UNUSED)
{
    return true;
}

void key_names_renew(struct key_names *names)
{
    generation_deinit(&names->older);
    names->older = names->newer;
    names->newer = (struct generation){.values = g_hash_table_new(NULL, NULL)};
    map_sweep(names->setup->maps.short_texts, take_text, &names->newer);
    map_sweep(names->setup->maps.long_texts, take_text, &names->newer);
    map_sweep(names->setup->maps.named_keys, drop, NULL);
}
