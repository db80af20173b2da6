/* Line tables, in both directions. libdw gives each unit's rows in address order. */
#include <dwarf.h>

#include "symbols/dies.h"
#include "symbols/source.h"
#include "symbols/symbol_table.h"

struct line_table {
    Dwarf_Die unit;
    Dwarf_Lines *lines;
    size_t count;
};

struct row {
    Dwarf_Addr address;
    const char *file; /* one pointer for all the rows of one entry of the file table */
    int line;
    bool is_statement, ends_sequence, ends_prologue;
};

static struct row row_at(const struct line_table *table, size_t index)
{
    Dwarf_Line *line = dwarf_onesrcline(table->lines, index);
    struct row row = {.file = dwarf_linesrc(line, NULL, NULL) ?: ""};
    dwarf_lineaddr(line, &row.address);
    dwarf_lineno(line, &row.line);
    dwarf_linebeginstatement(line, &row.is_statement);
    dwarf_lineendsequence(line, &row.ends_sequence);
    dwarf_lineprologueend(line, &row.ends_prologue);
    row.is_statement &= !row.ends_sequence;
    return row;
}

static bool table_at(struct binary *binary, uint64_t address, struct line_table *table)
{
    return source_unit_at(binary, address, &table->unit) &&
           dwarf_getsrclines(&table->unit, &table->lines, &table->count) == 0;
}

static size_t rows_below(const struct line_table *table, uint64_t address)
{
    size_t low = 0, high = table->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (row_at(table, middle).address < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Of the rows that share an address with this one, the last that begins a statement; failing that, the last. */
static struct row ruling_row(const struct line_table *table, size_t index)
{
    uint64_t address = row_at(table, index).address;
    size_t last = MAX(rows_below(table, address + 1), index + 1) - 1;
    for (size_t i = last + 1; i-- && row_at(table, i).address == address;)
        if (row_at(table, i).is_statement && row_at(table, i).line)
            return row_at(table, i);
    return row_at(table, last);
}

static bool continues(struct row row, struct row other)
{
    return !other.ends_sequence && other.line == row.line && strcmp(other.file, row.file) == 0;
}

bool source_line_at(struct binary *binary, uint64_t address, struct source_line *found)
{
    struct line_table table;
    size_t next = table_at(binary, address, &table) ? rows_below(&table, address + 1) : 0;
    if (!next || next == table.count)
        return false;
    struct row row = ruling_row(&table, next - 1);
    if (row.ends_sequence || !row.line)
        return false;
    size_t first = next - 1;
    while (first && continues(row, ruling_row(&table, first - 1)))
        first--;
    while (next + 1 < table.count && continues(row, ruling_row(&table, next)))
        next++;
    *found = (struct source_line){
        .file = source_path(binary, &table.unit, row.file),
        .line = row.line,
        .start = row_at(&table, first).address,
        .end = row_at(&table, next).address,
        .is_statement = row.is_statement && row.address == address,
    };
    return true;
}

static uint64_t end_of_range(Dwarf_Die *die, uint64_t address)
{
    Dwarf_Addr base, start, end;
    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;)
        if (start <= address && address < end)
            return end;
    return address;
}

/* clang, rustc and Go mark the place. For gcc it is the function's second statement. */
bool source_prologue_end(struct binary *binary, uint64_t entry, uint64_t *address)
{
    struct line_table table;
    Dwarf_Die function;
    if (!table_at(binary, entry, &table) || !source_function_at(binary, entry, &function))
        return false;
    size_t statements = 0, end = rows_below(&table, end_of_range(&function, entry));
    for (size_t i = rows_below(&table, entry); i < end; i++) {
        struct row row = row_at(&table, i);
        if (row.ends_prologue || (row.is_statement && ++statements == 2))
            *address = row.address;
        if (row.ends_prologue)
            return true;
    }
    return statements >= 2;
}

struct line_search {
    struct binary *binary;
    const char *file;
    uint32_t wanted, best; /* the best is the lowest line with code from the wanted one on */
    GArray *addresses;     /* uint64_t, of the best */
};

static bool path_ends_with(const char *path, const char *tail)
{
    size_t length = strlen(path), tail_length = strlen(tail);
    return g_str_has_suffix(path, tail) && (length == tail_length || path[length - tail_length - 1] == '/');
}

static bool is_wanted_file(const struct line_search *search, Dwarf_Die *unit, const char *file)
{
    const char *slash = strrchr(search->file, '/');
    return file && path_ends_with(file, slash ? slash + 1 : search->file) &&
           (path_ends_with(file, search->file) ||
            path_ends_with(source_path(search->binary, unit, file), search->file));
}

static bool mentions_file(const struct line_search *search, Dwarf_Die *unit)
{
    Dwarf_Files *files;
    size_t count;
    if (dwarf_getsrcfiles(unit, &files, &count) != 0)
        return false;
    for (size_t i = 0; i < count; i++)
        if (is_wanted_file(search, unit, dwarf_filesrc(files, i, NULL, NULL)))
            return true;
    return false;
}

static void search_unit(struct line_search *search, struct line_table *table)
{
    for (size_t i = 0; i < table->count; i++) {
        struct row row = row_at(table, i);
        uint32_t line = row.line;
        Dwarf_Die owner;
        /* Rows of a function that the linker discarded can lie over another unit's code. */
        if (!row.is_statement || line < search->wanted || line > search->best ||
            !is_wanted_file(search, &table->unit, row.file) || !source_unit_at(search->binary, row.address, &owner) ||
            owner.addr != table->unit.addr)
            continue;
        if (line < search->best)
            g_array_set_size(search->addresses, 0);
        search->best = line;
        g_array_append_val(search->addresses, row.address);
    }
}

/*
 * The function or inlined copy whose text has the line. That need not be the innermost at the address: a line may
 * begin with an instruction of a function that it calls.
 */
static const void *owner_of_line(const struct line_search *search, uint64_t address)
{
    g_autoptr(GArray) scopes = source_scopes_at(search->binary, address);
    const void *owner = NULL;
    uint64_t nearest = 0;
    for (size_t i = 0; i < scopes->len; i++) {
        Dwarf_Die *scope = &g_array_index(scopes, Dwarf_Die, i), unit;
        if (dwarf_tag(scope) == DW_TAG_lexical_block)
            continue;
        uint64_t line = die_number_or(scope, DW_AT_decl_line, 0);
        const char *file = die_file(scope, DW_AT_decl_file);
        if (line > nearest && line <= search->best && dwarf_diecu(scope, &unit, NULL, NULL) &&
            is_wanted_file(search, &unit, file)) {
            owner = scope->addr;
            nearest = line;
        }
        if (!owner && i + 1 == scopes->len)
            owner = scope->addr;
    }
    return owner ?: binary_function_at(search->binary, address);
}

/* Cold parts lie lowest in the file, but a line begins in one only if it is nowhere else. */
static int compare_beginnings(const void *left, const void *right, void *binary)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return binary_is_cold_at(binary, a) - binary_is_cold_at(binary, b) ?: (a > b) - (a < b);
}

GArray *source_line_addresses(struct binary *binary, const char *file, uint32_t line, uint32_t *actual_line)
{
    while (g_str_has_prefix(file, "./"))
        file += 2;
    g_autoptr(GArray) addresses = g_array_new(false, false, sizeof(uint64_t));
    struct line_search search = {binary, file, .wanted = MAX(line, 1), .best = UINT32_MAX, .addresses = addresses};
    struct line_table table;
    Dwarf *dwarf = binary_dwarf(binary);
    for (Dwarf_CU *unit = NULL; dies_next_unit(dwarf, &unit, &table.unit);)
        if (mentions_file(&search, &table.unit) && dwarf_getsrclines(&table.unit, &table.lines, &table.count) == 0)
            search_unit(&search, &table);

    g_array_sort_with_data(addresses, compare_beginnings, binary);
    g_autoptr(GHashTable) owners = g_hash_table_new(NULL, NULL);
    GArray *beginnings = g_array_new(false, false, sizeof(uint64_t));
    for (size_t i = 0; i < addresses->len; i++) {
        uint64_t address = g_array_index(addresses, uint64_t, i);
        const void *owner = owner_of_line(&search, address);
        if (owner && g_hash_table_add(owners, (void *)owner))
            g_array_append_val(beginnings, address);
    }
    if (actual_line)
        *actual_line = beginnings->len ? search.best : line;
    return beginnings;
}
