#include "symbols/kernel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "symbols/ranges.h"

enum {
    /* The list has no sizes. Further than this from any symbol lies code that it does not know. */
    MAX_FUNCTION_BYTES = 256 << 10
};

struct kernel_symbol {
    uint64_t address;
    const char *name; /* NULL where code ends */
    const char *module;
};

struct kernel_symbols {
    GArray *symbols;
    struct ranges functions; /* each value counts in `symbols` */
    GStringChunk *strings;
};

/* "ffffffffc0a01000 t ext4_read\t[ext4]" */
static void add_line(struct kernel_symbols *symbols, char *line)
{
    static const char blanks[] = " \t\r\n";
    char *rest;
    struct kernel_symbol symbol = {.address = strtoull(line, &rest, 16)};
    const char *type = strtok_r(rest, blanks, &rest);
    const char *name = strtok_r(NULL, blanks, &rest);
    const char *module = strtok_r(NULL, blanks, &rest);
    if (!symbol.address || !name)
        return;
    if (strchr("tTwW", *type) && strcmp(name, "_etext") != 0 && strcmp(name, "_einittext") != 0) {
        symbol.name = g_string_chunk_insert(symbols->strings, name);
        symbol.module = module ? g_string_chunk_insert_const(symbols->strings, module) : "[kernel]";
    }
    g_array_append_val(symbols->symbols, symbol);
}

static size_t obscurity(const struct kernel_symbol *symbol)
{
    return symbol->name ? strspn(symbol->name, "_") : SIZE_MAX;
}

/* Only the last name for an address gets a range, so that is the plainest. */
static int compare_symbols(const void *left, const void *right)
{
    const struct kernel_symbol *a = left, *b = right;
    if (a->address != b->address)
        return a->address > b->address ? 1 : -1;
    return (obscurity(a) < obscurity(b)) - (obscurity(a) > obscurity(b));
}

static void add_ranges(struct kernel_symbols *symbols)
{
    g_array_sort(symbols->symbols, compare_symbols);
    const struct kernel_symbol *items = (const struct kernel_symbol *)symbols->symbols->data;
    for (size_t i = 0; i < symbols->symbols->len; i++) {
        uint64_t room = (i + 1 < symbols->symbols->len ? items[i + 1].address : UINT64_MAX) - items[i].address;
        if (items[i].name)
            ranges_add(&symbols->functions, items[i].address, items[i].address + MIN(room, MAX_FUNCTION_BYTES), i);
    }
    ranges_sort(&symbols->functions);
}

struct kernel_symbols *kernel_symbols_load(const char *path, GError **error)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        error_set_errno(error, "cannot read the kernel's symbols from %s", path);
        return NULL;
    }
    struct kernel_symbols *symbols = g_new0(struct kernel_symbols, 1);
    symbols->symbols = g_array_new(false, false, sizeof(struct kernel_symbol));
    symbols->strings = g_string_chunk_new(1 << 16);
    g_autofree char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, file) > 0;)
        add_line(symbols, line);
    fclose(file);
    if (!symbols->symbols->len) {
        error_set(error, STATUS_PERMISSION_DENIED,
                  "%s shows no addresses; naming kernel frames needs CAP_SYSLOG and kernel.kptr_restrict below 2",
                  path);
        kernel_symbols_destroy(symbols);
        return NULL;
    }
    add_ranges(symbols);
    return symbols;
}

void kernel_symbols_destroy(struct kernel_symbols *symbols)
{
    if (!symbols)
        return;
    g_array_unref(symbols->symbols);
    ranges_deinit(&symbols->functions);
    g_string_chunk_free(symbols->strings);
    g_free(symbols);
}

const char *kernel_symbols_find(const struct kernel_symbols *symbols, uint64_t address, const char **module)
{
    const struct range *range = ranges_find(&symbols->functions, address);
    const struct kernel_symbol *symbol =
        range ? &g_array_index(symbols->symbols, struct kernel_symbol, range->value) : NULL;
    *module = symbol ? symbol->module : "[kernel]";
    return symbol ? symbol->name : NULL;
}
