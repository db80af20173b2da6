#include "symbols/kernel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

/* A search finds the last name for an address, so that is the plainest. */
static int compare_symbols(const void *left, const void *right)
{
    const struct kernel_symbol *a = left, *b = right;
    if (a->address != b->address)
        return a->address > b->address ? 1 : -1;
    return (obscurity(a) < obscurity(b)) - (obscurity(a) > obscurity(b));
}

struct kernel_symbols *kernel_symbols_load(const char *path, GError **error)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        error_set_errno(error, "cannot read the kernel's symbols from %s", path);
        return NULL;
    }
    struct kernel_symbols *symbols = g_new(struct kernel_symbols, 1);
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
    g_array_sort(symbols->symbols, compare_symbols);
    return symbols;
}

void kernel_symbols_destroy(struct kernel_symbols *symbols)
{
    if (!symbols)
        return;
    g_array_unref(symbols->symbols);
    g_string_chunk_free(symbols->strings);
    g_free(symbols);
}

const char *kernel_symbols_find(const struct kernel_symbols *symbols, uint64_t address, const char **module)
{
    const struct kernel_symbol *items = (const struct kernel_symbol *)symbols->symbols->data;
    size_t low = 0, high = symbols->symbols->len;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (items[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    bool is_known = low && items[low - 1].name && address - items[low - 1].address < MAX_FUNCTION_BYTES;
    *module = is_known ? items[low - 1].module : "[kernel]";
    return is_known ? items[low - 1].name : NULL;
}
