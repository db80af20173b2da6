/* Which unit, function and blocks an address lies in. A unit's functions are indexed when it is first asked about. */
#include <dwarf.h>

#include "symbols/binary_parts.h"
#include "symbols/dies.h"
#include "symbols/ranges.h"
#include "symbols/source.h"
#include "symbols/split_units.h"

/* DWARF entries by the addresses that they cover. */
struct die_index {
    struct ranges ranges; /* each value counts in `dies` */
    GArray *dies;         /* Dwarf_Die */
    uint64_t lowest_code;
};

struct scopes {
    struct die_index *units;
    struct die_index **functions; /* for each unit */
};

static struct die_index *index_create(uint64_t lowest_code)
{
    struct die_index *index = g_new0(struct die_index, 1);
    index->dies = g_array_new(false, false, sizeof(Dwarf_Die));
    index->lowest_code = lowest_code;
    return index;
}

static void index_destroy(struct die_index *index)
{
    if (!index)
        return;
    ranges_deinit(&index->ranges);
    g_array_unref(index->dies);
    g_free(index);
}

static void index_add(struct die_index *index, Dwarf_Die *die)
{
    bool has_code = false;
    Dwarf_Addr base, start, end;
    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;) {
        /* Linkers leave the DWARF of discarded functions behind, at address 0, where it can reach over real code. */
        if (start < index->lowest_code)
            continue;
        ranges_add(&index->ranges, start, end, index->dies->len);
        has_code = true;
    }
    if (has_code)
        g_array_append_val(index->dies, *die);
}

static uint64_t lowest_code_address(Elf *elf)
{
    uint64_t lowest = UINT64_MAX;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, &header) && (header.sh_flags & SHF_EXECINSTR))
            lowest = MIN(lowest, header.sh_addr);
    return lowest;
}

/* Each unit's own ranges serve, since clang writes no .debug_aranges and a mixed link has them only in part. */
static void *load_scopes(struct binary *binary)
{
    Dwarf *dwarf = binary_dwarf(binary);
    struct scopes *scopes = g_new(struct scopes, 1);
    scopes->units = index_create(lowest_code_address(dwarf_getelf(dwarf)));
    Dwarf_Die root;
    for (Dwarf_CU *unit = NULL; dies_next_unit(dwarf, &unit, &root);)
        index_add(scopes->units, &root);
    ranges_sort(&scopes->units->ranges);
    scopes->functions = g_new0(struct die_index *, scopes->units->dies->len);
    return scopes;
}

static void scopes_destroy(void *pointer)
{
    struct scopes *scopes = pointer;
    for (size_t i = 0; i < scopes->units->dies->len; i++)
        index_destroy(scopes->functions[i]);
    index_destroy(scopes->units);
    g_free(scopes->functions);
    g_free(scopes);
}

static struct scopes *find_unit(struct binary *binary, uint64_t address, size_t *number, Dwarf_Die *unit)
{
    static const char key;
    if (!binary_dwarf(binary))
        return NULL;
    struct scopes *scopes = binary_cached(binary, &key, load_scopes, scopes_destroy);
    const struct range *range = ranges_find(&scopes->units->ranges, address);
    if (!range)
        return NULL;
    *number = range->value;
    *unit = g_array_index(scopes->units->dies, Dwarf_Die, range->value);
    return scopes;
}

bool source_unit_at(struct binary *binary, uint64_t address, Dwarf_Die *unit)
{
    size_t number;
    return find_unit(binary, address, &number, unit);
}

/* Functions also stand inside namespaces, types and other functions. */
static bool add_function(Dwarf_Die *path, size_t depth, void *index)
{
    int tag = dwarf_tag(&path[depth]);
    if (tag == DW_TAG_subprogram)
        index_add(index, &path[depth]);
    return tag != DW_TAG_inlined_subroutine && tag != DW_TAG_enumeration_type;
}

bool source_function_at(struct binary *binary, uint64_t address, Dwarf_Die *function)
{
    size_t number;
    Dwarf_Die unit;
    struct scopes *scopes = find_unit(binary, address, &number, &unit);
    if (!scopes)
        return false;
    struct die_index **index = &scopes->functions[number];
    if (!*index) {
        *index = index_create(scopes->units->lowest_code);
        Dwarf_Die entries = split_unit_entries(binary, &unit);
        dies_walk(&entries, add_function, *index);
        ranges_sort(&(*index)->ranges);
    }
    const struct range *range = ranges_find(&(*index)->ranges, address);
    if (range)
        *function = g_array_index((*index)->dies, Dwarf_Die, range->value);
    return range;
}

struct search {
    uint64_t address;
    GArray *found; /* the deepest path so far, innermost first */
};

static bool enter_scope(Dwarf_Die *path, size_t depth, void *user)
{
    struct search *search = user;
    Dwarf_Die *die = &path[depth];
    int tag = dwarf_tag(die);
    if (tag != DW_TAG_inlined_subroutine && tag != DW_TAG_lexical_block)
        return false;
    /* A block without addresses only groups its children. */
    if (dwarf_haspc(die, search->address) <= 0)
        return tag == DW_TAG_lexical_block && !dwarf_hasattr(die, DW_AT_low_pc) && !dwarf_hasattr(die, DW_AT_ranges);
    if (depth >= search->found->len) {
        g_array_set_size(search->found, depth + 1);
        for (size_t i = 0; i <= depth; i++)
            g_array_index(search->found, Dwarf_Die, i) = path[depth - i];
    }
    return true;
}

GArray *source_scopes_at(struct binary *binary, uint64_t address)
{
    struct search search = {.address = address, .found = g_array_new(false, false, sizeof(Dwarf_Die))};
    Dwarf_Die function;
    if (source_function_at(binary, address, &function)) {
        g_array_append_val(search.found, function);
        dies_walk(&function, enter_scope, &search);
    }
    return search.found;
}
