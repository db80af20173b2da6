/* The frames at an address, worked out once. Their strings are our own, so they outlive a truncated debug file. */
#include <dwarf.h>
#include <inttypes.h>

#include "base/arena.h"
#include "symbols/binary_parts.h"
#include "symbols/dies.h"
#include "symbols/names.h"
#include "symbols/plt.h"
#include "symbols/source.h"
#include "symbols/symbol_table.h"

struct answer {
    size_t count;
    struct source_frame frames[];
};

struct frame_cache {
    GHashTable *answers[2]; /* by address; without and with DWARF */
    GHashTable *names;      /* by the address of a struct symbol or of a declaration's DWARF */
    GStringChunk *strings;
    struct arena arena;
};

static void *cache_create(struct binary *binary G_GNUC_UNUSED)
{
    struct frame_cache *cache = g_new0(struct frame_cache, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(cache->answers); i++)
        cache->answers[i] = g_hash_table_new(NULL, NULL);
    cache->names = g_hash_table_new(NULL, NULL);
    cache->strings = g_string_chunk_new(1024);
    return cache;
}

static void cache_destroy(void *pointer)
{
    struct frame_cache *cache = pointer;
    for (size_t i = 0; i < G_N_ELEMENTS(cache->answers); i++)
        g_hash_table_unref(cache->answers[i]);
    g_hash_table_unref(cache->names);
    g_string_chunk_free(cache->strings);
    arena_deinit(&cache->arena);
    g_free(cache);
}

static struct frame_cache *cache_of(struct binary *binary)
{
    static const char key;
    return binary_cached(binary, &key, cache_create, cache_destroy);
}

/* Takes over `text`, and remembers it under `key` if there is one. */
static const char *keep(struct frame_cache *cache, const void *key, char *text)
{
    char *kept = text ? g_string_chunk_insert_const(cache->strings, text) : NULL;
    if (key)
        g_hash_table_insert(cache->names, (void *)key, kept);
    g_free(text);
    return kept;
}

const char *source_path(struct binary *binary, Dwarf_Die *unit, const char *file)
{
    Dwarf_Attribute storage;
    const char *folder = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &storage));
    /* Distributions make the folder relative, for reproducible builds; it then says nothing about where the file is. */
    bool is_whole = g_path_is_absolute(file) || (folder && g_path_is_absolute(folder));
    return keep(cache_of(binary), NULL,
                is_whole ? g_canonicalize_filename(file, g_path_is_absolute(file) ? "/" : folder) : g_strdup(file));
}

const char *source_function_name(struct binary *binary, Dwarf_Die *function)
{
    struct frame_cache *cache = cache_of(binary);
    const void *key = die_declaration(function).addr;
    return g_hash_table_lookup(cache->names, key) ?: keep(cache, key, die_function_name(function));
}

static const char *real_function_name(struct frame_cache *cache, struct binary *binary, uint64_t address,
                                      Dwarf_Die *function)
{
    const struct symbol *symbol = binary_function_at(binary, address);
    if (symbol)
        return g_hash_table_lookup(cache->names, symbol) ?: keep(cache, symbol, name_bare(symbol->name));
    const char *name = function ? source_function_name(binary, function) : NULL;
    if (name)
        return name;
    const char *target = plt_target_at(binary, address);
    if (target) {
        g_autofree char *bare = name_bare(target);
        return keep(cache, NULL, g_strconcat(bare, "@plt", NULL));
    }
    uint64_t start = address, end;
    binary_unwind_range_at(binary, address, &start, &end);
    return keep(cache, NULL, g_strdup_printf("%s+0x%" PRIx64, binary_name(binary), start));
}

static struct source_frame place(struct binary *binary, Dwarf_Die *unit, const char *file, uint32_t line)
{
    if (!file)
        return (struct source_frame){0};
    return (struct source_frame){.file = source_path(binary, unit, file), .line = line};
}

static struct source_frame innermost_place(struct binary *binary, Dwarf_Die *unit, uint64_t address)
{
    Dwarf_Line *row = dwarf_getsrc_die(unit, address);
    int line;
    if (dwarf_lineno(row, &line) != 0)
        return (struct source_frame){0};
    return place(binary, unit, dwarf_linesrc(row, NULL, NULL), line);
}

static struct answer *work_out(struct frame_cache *cache, struct binary *binary, uint64_t address, bool use_dwarf)
{
    Dwarf_Die unit;
    use_dwarf = use_dwarf && source_unit_at(binary, address, &unit);
    g_autoptr(GArray) scopes = use_dwarf ? source_scopes_at(binary, address) : NULL;
    size_t scope_count = scopes ? scopes->len : 0, frame_count = 1;
    for (size_t i = 0; i < scope_count; i++)
        frame_count += dwarf_tag(&g_array_index(scopes, Dwarf_Die, i)) == DW_TAG_inlined_subroutine;
    struct answer *answer = arena_alloc(&cache->arena, 1, sizeof *answer + frame_count * sizeof *answer->frames);

    struct source_frame frame = use_dwarf ? innermost_place(binary, &unit, address) : (struct source_frame){0};
    Dwarf_Die *scope = NULL;
    for (size_t i = 0; i < scope_count; i++) {
        scope = &g_array_index(scopes, Dwarf_Die, i);
        if (dwarf_tag(scope) != DW_TAG_inlined_subroutine || answer->count + 1 == frame_count)
            continue;
        frame.function = source_function_name(binary, scope) ?: "[unnamed]";
        answer->frames[answer->count++] = frame;
        frame = place(binary, &unit, die_file(scope, DW_AT_call_file), die_number_or(scope, DW_AT_call_line, 0));
    }
    frame.function = real_function_name(cache, binary, address, scope);
    answer->frames[answer->count++] = frame;
    return answer;
}

const struct source_frame *source_frames_at(struct binary *binary, uint64_t address, bool use_dwarf, size_t *count)
{
    struct frame_cache *cache = cache_of(binary);
    struct answer *answer = g_hash_table_lookup(cache->answers[use_dwarf], GSIZE_TO_POINTER(address));
    if (!answer) {
        answer = work_out(cache, binary, address, use_dwarf);
        g_hash_table_insert(cache->answers[use_dwarf], GSIZE_TO_POINTER(address), answer);
    }
    *count = answer->count;
    return answer->frames;
}
