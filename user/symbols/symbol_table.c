#include "symbols/symbol_table.h"

#include "arch/instruction.h"
#include "base/arena.h"
#include "symbols/binary_parts.h"
#include "symbols/debug_info.h"
#include "symbols/elf_symbols.h"
#include "symbols/go_functions.h"
#include "symbols/names.h"
#include "symbols/ranges.h"
#include "symbols/sections.h"

enum {
    LONGEST_UNSIZED = 4096 /* of the code that is read to find such a function's end */
};

struct symbol_table {
    GArray *symbols;       /* struct symbol */
    struct ranges sized;   /* functions, by their index in `symbols` */
    struct ranges unsized; /* those without a size, each as far as it could reach */
    struct arena names;
};

struct collector {
    GArray *entries; /* struct elf_symbol */
    struct arena *names;
    bool copies_names; /* those in a mapped file could vanish */
};

static bool collect(const struct elf_symbol *symbol, void *user)
{
    struct collector *collector = user;
    struct elf_symbol entry = *symbol;
    const char *name = entry.symbol.name;
    /* mold labels its stubs, which are no functions: each call would count there too. */
    if (g_str_has_suffix(name, "$plt") || g_str_has_suffix(name, "$pltgot"))
        return true;
    size_t length = 1 + strcspn(name + 1, "@");
    if (name[length] || collector->copies_names)
        entry.symbol.name = arena_copy(collector->names, name, length);
    g_array_append_val(collector->entries, entry);
    return true;
}

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_places(const void *left, const void *right)
{
    const struct symbol *a = &((const struct elf_symbol *)left)->symbol;
    const struct symbol *b = &((const struct elf_symbol *)right)->symbol;
    return compare_numbers(a->address, b->address) ?: strcmp(a->name, b->name);
}

/* The name that a programmer would call comes first: malloc, not __libc_malloc; free, not cfree. */
static int compare_aliases(const void *left, const void *right)
{
    const struct elf_symbol *x = left, *y = right;
    const struct symbol *a = &x->symbol, *b = &y->symbol;
    const int preferences[] = {
        (a->kind == SYMBOL_DATA) - (b->kind == SYMBOL_DATA),
        x->is_label - y->is_label,
        !a->size - !b->size,
        b->is_exported - a->is_exported,
        x->is_old_version - y->is_old_version,
        compare_numbers(strspn(a->name, "_"), strspn(b->name, "_")),
        a->is_weak - b->is_weak,
        compare_numbers(strlen(a->name), strlen(b->name)),
    };
    for (size_t i = 0; i < G_N_ELEMENTS(preferences); i++)
        if (preferences[i])
            return preferences[i];
    return strcmp(a->name, b->name);
}

static void merge_repeats(GArray *entries)
{
    struct elf_symbol *items = (struct elf_symbol *)entries->data;
    size_t kept = 0;
    for (size_t i = 0; i < entries->len; i++) {
        if (!kept || compare_places(&items[kept - 1], &items[i]) != 0) {
            items[kept++] = items[i];
            continue;
        }
        struct elf_symbol *first = &items[kept - 1];
        /* A local entry says nothing about versions. */
        if (items[i].symbol.is_exported)
            first->is_old_version = items[i].is_old_version && (first->is_old_version || !first->symbol.is_exported);
        first->symbol.is_exported |= items[i].symbol.is_exported;
        first->symbol.size = MAX(first->symbol.size, items[i].symbol.size);
    }
    g_array_set_size(entries, kept);
}

/* Assembly also labels loops and tables, and a probe in a table would corrupt it. */
static bool label_is_function(struct binary *binary, const struct symbol *label, uint64_t covered_until)
{
    uint64_t start, end;
    if (label->address < covered_until)
        return false;
    if (binary_unwind_range_at(binary, label->address, &start, &end))
        return start == label->address;
    return label->is_exported;
}

static void add_symbols(struct binary *binary, struct symbol_table *table, GArray *entries)
{
    struct elf_symbol *items = (struct elf_symbol *)entries->data;
    uint64_t covered_until = 0;
    for (size_t first = 0, next; first < entries->len; first = next) {
        uint64_t address = items[first].symbol.address, size = 0;
        for (next = first; next < entries->len && items[next].symbol.address == address; next++)
            if (items[next].symbol.kind != SYMBOL_DATA)
                size = MAX(size, items[next].symbol.size);
        qsort(items + first, next - first, sizeof *items, compare_aliases);
        size_t best = table->symbols->len;
        for (size_t i = first; i < next; i++)
            if (!items[i].is_label || label_is_function(binary, &items[i].symbol, covered_until))
                g_array_append_val(table->symbols, items[i].symbol);
        if (best == table->symbols->len || g_array_index(table->symbols, struct symbol, best).kind == SYMBOL_DATA)
            continue;
        if (size)
            ranges_add(&table->sized, address, address + size, best);
        else
            ranges_add(&table->unsized, address, items[first].section_end, best);
        covered_until = MAX(covered_until, address + size);
    }
    ranges_sort(&table->sized);
    ranges_sort(&table->unsized);
}

static void *load_table(struct binary *binary)
{
    struct symbol_table *table = g_new0(struct symbol_table, 1);
    g_autoptr(GArray) entries = g_array_new(false, false, sizeof(struct elf_symbol));
    struct collector collector = {.entries = entries, .names = &table->names};
    elf_symbols_walk_own(binary, NULL, collect, &collector);
    if (!has_debug_section(binary->elf, "info")) {
        elf_symbols_walk(debug_info_mini(binary), NULL, collect, &collector);
        collector.copies_names = true;
        elf_symbols_walk(debug_info_elf(binary), NULL, collect, &collector);
        GElf_Shdr header;
        if (!debug_info_elf(binary) && !section_named(binary->elf, ".symtab", &header))
            go_functions_walk(binary, collect, &collector);
    }
    g_array_sort(entries, compare_places);
    merge_repeats(entries);
    table->symbols = g_array_sized_new(false, false, sizeof(struct symbol), entries->len);
    add_symbols(binary, table, entries);
    return table;
}

static void table_destroy(void *pointer)
{
    struct symbol_table *table = pointer;
    g_array_unref(table->symbols);
    ranges_deinit(&table->sized);
    ranges_deinit(&table->unsized);
    arena_deinit(&table->names);
    g_free(table);
}

static struct symbol_table *table_of(struct binary *binary)
{
    static const char key;
    return binary_cached(binary, &key, load_table, table_destroy);
}

const struct symbol *binary_symbols(struct binary *binary, size_t *count)
{
    GArray *symbols = table_of(binary)->symbols;
    *count = symbols->len;
    return (const struct symbol *)symbols->data;
}

static bool keep_newest(const struct elf_symbol *symbol, void *found)
{
    *(struct symbol *)found = symbol->symbol;
    return symbol->is_old_version;
}

bool binary_find_symbol(struct binary *binary, const char *name, struct symbol *found)
{
    struct symbol symbol = {0};
    elf_symbols_walk_own(binary, name, keep_newest, &symbol);
    if (!symbol.name)
        return false;
    *found = symbol;
    if (strcmp(symbol.name, name) != 0)
        found->name = g_intern_string(name);
    return true;
}

bool binary_find_thread_local(struct binary *binary, const char *name, struct symbol *found)
{
    return elf_symbols_find_thread_local(binary->elf, name, found) ||
           elf_symbols_find_thread_local(debug_info_elf(binary), name, found);
}

/* Whether its own jumps lead past every return before the address, so that this is not the next, nameless function. */
static bool flows_to(struct binary *binary, uint64_t start, uint64_t address)
{
    uint8_t code[LONGEST_UNSIZED];
    size_t size = binary_read(binary, start, code, sizeof code);
    struct instruction_outline at;
    for (uint64_t next = start, furthest = start; next <= address; next += at.length) {
        if (next - start >= size || !instruction_outline(code + (next - start), size - (next - start), next, &at))
            return true;
        if (at.is_direct && at.flow != FLOW_CALL && at.target - start < size)
            furthest = MAX(furthest, at.target);
        bool ends = at.flow == FLOW_RETURN || (at.flow == FLOW_JUMP && at.is_direct && at.target - start >= size);
        if (ends && furthest <= next)
            return address < next + at.length;
    }
    return true;
}

/* A function without a size ends where the next one begins, be that named or known only to .eh_frame. */
static bool reaches(struct binary *binary, const struct symbol_table *table, const struct range *unsized,
                    uint64_t address)
{
    const struct symbol *symbols = (const struct symbol *)table->symbols->data;
    for (size_t i = unsized->value; i < table->symbols->len && symbols[i].address <= address; i++)
        if (symbols[i].address > unsized->start)
            return false;
    uint64_t start, end;
    if (binary_unwind_range_at(binary, unsized->start, &start, &end))
        return address < end;
    return !binary_unwind_range_at(binary, address, &start, &end) && flows_to(binary, unsized->start, address);
}

const struct symbol *binary_function_at(struct binary *binary, uint64_t address)
{
    const struct symbol_table *table = table_of(binary);
    const struct range *range = ranges_find(&table->sized, address);
    if (!range) {
        range = ranges_find(&table->unsized, address);
        if (!range || !reaches(binary, table, range, address))
            return NULL;
    }
    return &g_array_index(table->symbols, struct symbol, range->value);
}

bool binary_is_cold_at(struct binary *binary, uint64_t address)
{
    const struct symbol *function = binary_function_at(binary, address);
    return function && name_part_of(function->name) == PART_COLD;
}
