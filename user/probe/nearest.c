/* The names to offer when a probe matches nothing. */
#include <string.h>

#include "probe/pattern.h"
#include "probe/plan.h"
#include "symbols/names.h"
#include "symbols/symbol_table.h"

enum {
    OFFERED = 3,
    MAX_COMPARED = 128,
    NO_LIKENESS = 1000,
};

struct offers {
    const char *wanted;
    char *names[OFFERED + 1];
    unsigned distances[OFFERED];
};

/* Insertions, deletions, changes and swaps of neighbours, whatever the case. */
static unsigned edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    unsigned rows[3][MAX_COMPARED + 1] = {{0}};
    for (size_t i = 0; i <= a_length; i++) {
        unsigned *row = rows[i % 3], *above = rows[(i + 2) % 3], *second_above = rows[(i + 1) % 3];
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                row[j] = i + j;
                continue;
            }
            unsigned change = above[j - 1] + (g_ascii_tolower(a[i - 1]) != g_ascii_tolower(b[j - 1]));
            row[j] = MIN(change, MIN(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = MIN(row[j], second_above[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

static unsigned distance_to(const char *wanted, const char *name)
{
    size_t wanted_length = strlen(wanted), length = strlen(name), allowed = 1 + wanted_length / 4;
    if (length > wanted_length && g_str_has_suffix(name, wanted) && strchr(":.", name[length - wanted_length - 1]))
        return 0;
    if (MAX(length, wanted_length) <= MAX_COMPARED &&
        MAX(length, wanted_length) - MIN(length, wanted_length) <= allowed) {
        unsigned distance = edit_distance(wanted, wanted_length, name, length);
        if (distance <= allowed)
            return distance;
    }
    return wanted_length > 2 && strstr(name, wanted) ? MIN(allowed + length - wanted_length, NO_LIKENESS - 1)
                                                     : NO_LIKENESS;
}

static void offer(struct offers *offers, const char *name, unsigned distance)
{
    if (distance >= offers->distances[OFFERED - 1] || g_strv_contains((const char *const *)offers->names, name))
        return;
    size_t place = OFFERED - 1;
    g_free(offers->names[place]);
    for (; place > 0 && offers->distances[place - 1] > distance; place--) {
        offers->names[place] = offers->names[place - 1];
        offers->distances[place] = offers->distances[place - 1];
    }
    offers->names[place] = g_strdup(name);
    offers->distances[place] = distance;
}

static void offer_functions(struct offers *offers, struct binary *binary, bool with_parameters)
{
    size_t count;
    const struct symbol *symbols = binary_symbols(binary, &count);
    for (size_t i = 0; i < count; i++) {
        if (symbols[i].kind == SYMBOL_DATA)
            continue;
        g_autofree char *bare = name_bare(symbols[i].name);
        unsigned distance = distance_to(offers->wanted, bare);
        g_autofree char *full =
            with_parameters && distance < NO_LIKENESS ? name_with_parameters(symbols[i].name) : NULL;
        offer(offers, full ? full : bare, distance);
    }
}

static void offer_usdt(struct offers *offers, struct binary *binary)
{
    size_t count;
    const struct usdt_note *notes = binary_usdt_notes(binary, &count);
    for (size_t i = 0; i < count; i++) {
        g_autofree char *name = g_strdup_printf("usdt:%s:%s", notes[i].provider, notes[i].name);
        offer(offers, name, distance_to(offers->wanted, notes[i].name));
    }
}

char *probe_nearest_names(const struct probe_spec *spec, struct binary *const *binaries, size_t count)
{
    if (spec->kind == PROBE_LINE)
        return NULL;
    auto_ptr(pattern) pattern = pattern_create(spec->name);
    g_autoptr(GString) wanted = g_string_new(pattern->name);
    if (pattern->has_wildcard)
        g_string_replace(wanted, "*", "", 0);
    struct offers offers = {.wanted = wanted->str, .distances = {NO_LIKENESS, NO_LIKENESS, NO_LIKENESS}};
    for (size_t i = 0; i < count; i++) {
        if (spec->kind == PROBE_USDT)
            offer_usdt(&offers, binaries[i]);
        else
            offer_functions(&offers, binaries[i], pattern->parameters != NULL);
    }
    char *joined = offers.names[0] ? g_strjoinv(", ", offers.names) : NULL;
    for (size_t i = 0; i < OFFERED; i++)
        g_free(offers.names[i]);
    return joined;
}
