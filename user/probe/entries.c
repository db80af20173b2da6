#include "probe/entries.h"

#include <string.h>

#include "arch/ifunc.h"
#include "probe/handovers.h"
#include "probe/plan_notes.h"
#include "symbols/names.h"
#include "symbols/symbol_table.h"

enum {
    MAX_LABEL_NAMES = 8
};

struct match {
    const char *label;
    struct span body;
    bool follows_abi;
    bool is_implementation;
    bool is_form; /* see handovers.h */
    GArray *family;
};

struct finder {
    struct plan *plan;
    const struct pattern *pattern;
    struct entries *entries;
    GArray *matches;
};

static GArray *family_of(struct finder *finder, const char *linker_name)
{
    g_autofree char *key = name_form_rank(linker_name) ? name_with_parameters(linker_name) : name_stem(linker_name);
    GArray *family = g_hash_table_lookup(finder->entries->families, key);
    if (!family) {
        family = g_array_sized_new(false, false, sizeof(struct span), 1);
        g_hash_table_insert(finder->entries->families, g_steal_pointer(&key), family);
    }
    return family;
}

static struct span body_at(struct binary *binary, uint64_t address)
{
    struct span body;
    return (struct span){address, code_span_at(binary, address, &body) ? body.end : address};
}

static void add_match(struct finder *finder, struct match match)
{
    g_array_append_val(match.family, match.body);
    g_array_append_val(finder->matches, match);
}

static void add_ifunc(struct finder *finder, const struct symbol *symbol, const char *label)
{
    struct binary *binary = finder->plan->binary;
    g_autoptr(GArray) addresses = g_array_new(false, false, sizeof(uint64_t));
    const char *reason = ifunc_implementations(binary, symbol->address, addresses);
    if (reason) {
        plan_refuse(finder->plan, label, symbol->address, "%s", reason);
        return;
    }
    GArray *family = family_of(finder, symbol->name);
    for (unsigned i = 0; i < addresses->len; i++)
        add_match(finder, (struct match){label, body_at(binary, g_array_index(addresses, uint64_t, i)), true, true,
                                         true, family});
}

static void add_symbol(struct finder *finder, const struct symbol *symbol, const char *label)
{
    enum name_part part = name_part_of(symbol->name);
    struct span body = body_at(finder->plan->binary, symbol->address);
    bool is_named_exactly = strcmp(finder->pattern->name, symbol->name) == 0;
    if (part == PART_COLD || (part == PART_SPLIT && !is_named_exactly)) {
        if (part == PART_COLD)
            g_array_append_val(family_of(finder, symbol->name), body);
        if (part == PART_SPLIT || !finder->entries->lone_part) {
            finder->entries->lone_part = symbol->name;
            finder->entries->lone_part_address = symbol->address;
        }
        return;
    }
    bool is_whole = part == PART_WHOLE;
    bool is_form = is_whole && (symbol->is_exported || name_form_rank(symbol->name));
    add_match(finder, (struct match){label, body, is_whole, false, is_form, family_of(finder, symbol->name)});
}

static int compare_matches(const void *left, const void *right)
{
    const struct match *a = left, *b = right;
    if (a->body.start != b->body.start)
        return a->body.start < b->body.start ? -1 : 1;
    return b->is_implementation - a->is_implementation;
}

/* Beside malloc, __libc_malloc says nothing new. */
static bool adds_name(const char *const *names, const char *name)
{
    for (; *names; names++) {
        if (name[0] == '_' ? g_str_has_suffix(name, *names) : strcmp(name, *names) == 0)
            return false;
    }
    return true;
}

/* An implementation goes by its IFUNC's name if that matched, so that all of them count as one function. */
static const char *join_labels(struct plan *plan, const struct match *matches, size_t count)
{
    const char *names[MAX_LABEL_NAMES + 2] = {matches->label};
    size_t used = 1;
    for (size_t i = 1; i < count && matches[i].is_implementation == matches->is_implementation; i++) {
        if (used <= MAX_LABEL_NAMES && adds_name(names, matches[i].label)) {
            names[used] = used < MAX_LABEL_NAMES ? matches[i].label : "...";
            used++;
        }
    }
    if (used == 1)
        return matches->label;
    g_autofree char *joined = g_strjoinv("|", (char **)names);
    return arena_strdup(&plan->arena, joined);
}

/* Of the functions that have several. Two exported symbols of one name can only be versions. */
static GHashTable *list_forms(const GArray *matches)
{
    g_autoptr(GHashTable) firsts = g_hash_table_new(NULL, NULL);
    GHashTable *forms = g_hash_table_new(NULL, NULL);
    for (unsigned i = 0; i < matches->len; i++) {
        const struct match *match = &g_array_index(matches, struct match, i);
        if (!match->is_form || match->family->len == 1)
            continue;
        void *start = GSIZE_TO_POINTER(match->body.start), *first = g_hash_table_lookup(firsts, match->family);
        if (!first) {
            g_hash_table_insert(firsts, match->family, start);
        } else if (first != start) {
            g_hash_table_insert(forms, first, match->family);
            g_hash_table_insert(forms, start, match->family);
        }
    }
    return forms;
}

static void merge_aliases(struct finder *finder)
{
    g_array_sort(finder->matches, compare_matches);
    const struct match *matches = (const struct match *)finder->matches->data;
    for (size_t first = 0, end; first < finder->matches->len; first = end) {
        for (end = first; end < finder->matches->len && matches[end].body.start == matches[first].body.start;)
            end++;
        struct entry entry = {
            join_labels(finder->plan, matches + first, end - first),
            matches[first].body,
            matches[first].follows_abi,
            matches[first].family,
            g_hash_table_lookup(finder->entries->handovers, GSIZE_TO_POINTER(matches[first].body.start)),
            matches[first].is_implementation};
        g_array_append_val(finder->entries->items, entry);
    }
}

/* Beside open, open64 is another spelling. So is a name of the library's own, such as __libc_malloc. */
static bool is_other_function(const GPtrArray *names, const char *name)
{
    for (size_t i = 0; i < names->len; i++) {
        if (strstr(name, names->pdata[i]) || strstr(names->pdata[i], name))
            return false;
    }
    return name[0] != '_';
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* `symbols` share the entry's code. Beside an exported name, the others are a library's names for its own use. */
static void add_twins(struct plan *plan, struct entry *entry, const struct symbol *symbols, size_t count)
{
    bool has_c_export = false;
    for (size_t i = 0; i < count; i++)
        has_c_export |= symbols[i].is_exported && !name_is_mangled(symbols[i].name);
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    g_auto(GStrv) matched = g_strsplit(entry->name, strstr(entry->name, "operator|") ? "\n" : "|", -1);
    for (char **name = matched; *name; name++)
        g_ptr_array_add(names, g_strdup(*name));
    size_t matched_count = names->len;
    for (size_t i = 0; i < count && names->len <= MAX_LABEL_NAMES; i++) {
        g_autofree char *name = name_bare(symbols[i].name);
        if (symbols[i].kind != SYMBOL_DATA && symbols[i].size && (symbols[i].is_exported || !has_c_export) &&
            is_other_function(names, name))
            g_ptr_array_add(names, g_steal_pointer(&name));
    }
    if (names->len == matched_count)
        return;
    g_ptr_array_sort(names, compare_names);
    if (names->len > MAX_LABEL_NAMES)
        g_ptr_array_add(names, g_strdup("..."));
    g_ptr_array_add(names, NULL);
    g_autofree char *joined = g_strjoinv("|", (char **)names->pdata);
    entry->name = arena_strdup(&plan->arena, joined);
}

/* Compilers and linkers fold equal functions into one, whose calls are then those of all. Both lists are by address. */
static void name_folded_twins(struct finder *finder)
{
    size_t count, first = 0;
    const struct symbol *symbols = binary_symbols(finder->plan->binary, &count);
    for (size_t i = 0; i < finder->entries->items->len; i++) {
        struct entry *entry = &g_array_index(finder->entries->items, struct entry, i);
        while (first < count && symbols[first].address < entry->body.start)
            first++;
        size_t end = first;
        while (end < count && symbols[end].address == entry->body.start)
            end++;
        if (end - first > 1 && !entry->is_implementation && !name_is_mangled(entry->name))
            add_twins(finder->plan, entry, &symbols[first], end - first);
    }
}

/* For each name of an IFUNC that matched, an array of the IFUNCs (struct symbol) that share an implementation with it.
 */
static GHashTable *list_fellow_ifuncs(const struct finder *finder)
{
    GHashTable *fellows = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_array_unref);
    g_autoptr(GHashTable) names = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < finder->entries->items->len; i++) {
        const struct entry *entry = &g_array_index(finder->entries->items, struct entry, i);
        if (!entry->is_implementation)
            continue;
        g_hash_table_insert(names, GSIZE_TO_POINTER(entry->body.start), (char *)entry->name);
        g_hash_table_insert(fellows, (char *)entry->name, g_array_new(false, false, sizeof(struct symbol)));
    }
    size_t count;
    const struct symbol *symbols = binary_symbols(finder->plan->binary, &count);
    for (size_t i = 0; g_hash_table_size(names) && i < count; i++) {
        g_autoptr(GArray) addresses = g_array_new(false, false, sizeof(uint64_t));
        if (symbols[i].kind == SYMBOL_IFUNC && symbols[i].is_exported)
            ifunc_implementations(finder->plan->binary, symbols[i].address, addresses);
        for (size_t k = 0; k < addresses->len; k++) {
            const char *name = g_hash_table_lookup(names, GSIZE_TO_POINTER(g_array_index(addresses, uint64_t, k)));
            if (name)
                g_array_append_val(g_hash_table_lookup(fellows, name), symbols[i]);
        }
    }
    return fellows;
}

/* A count of memcpy has memmove's calls in it. */
static void name_fellow_ifuncs(struct finder *finder)
{
    g_autoptr(GHashTable) fellows = list_fellow_ifuncs(finder);
    for (size_t i = 0; i < finder->entries->items->len; i++) {
        struct entry *entry = &g_array_index(finder->entries->items, struct entry, i);
        const GArray *symbols = entry->is_implementation ? g_hash_table_lookup(fellows, entry->name) : NULL;
        if (symbols)
            add_twins(finder->plan, entry, (const struct symbol *)symbols->data, symbols->len);
    }
}

struct entries *entries_find(struct plan *plan, const struct pattern *pattern)
{
    struct entries *entries = g_new0(struct entries, 1);
    entries->items = g_array_new(false, false, sizeof(struct entry));
    entries->families = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_array_unref);
    g_autoptr(GArray) matches = g_array_new(false, false, sizeof(struct match));
    struct finder finder = {plan, pattern, entries, matches};

    size_t count;
    bool has_ifunc = false;
    uint64_t resolver = 0;
    const struct symbol *symbols = binary_symbols(plan->binary, &count);
    for (size_t i = 0; i < count; i++) {
        g_autofree char *label = symbols[i].kind == SYMBOL_DATA ? NULL : pattern_label(pattern, symbols[i].name);
        if (label && symbols[i].kind == SYMBOL_IFUNC) {
            has_ifunc = true;
            resolver = symbols[i].address;
            add_ifunc(&finder, &symbols[i], arena_strdup(&plan->arena, label));
        } else if (label && !(has_ifunc && symbols[i].address == resolver)) {
            add_symbol(&finder, &symbols[i], arena_strdup(&plan->arena, label));
        }
    }
    g_autoptr(GHashTable) forms = list_forms(matches);
    entries->handovers = handovers_find(plan->binary, forms);
    merge_aliases(&finder);
    name_folded_twins(&finder);
    if (has_ifunc)
        name_fellow_ifuncs(&finder);
    return entries;
}

void entries_destroy(struct entries *entries)
{
    g_array_unref(entries->items);
    g_hash_table_unref(entries->families);
    g_hash_table_unref(entries->handovers);
    g_free(entries);
}
