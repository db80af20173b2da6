/* Finding where functions were inlined. No index in the DWARF lists that, so each unit that may have the name is
 * walked. */
#include <dwarf.h>

#include "symbols/debug_info.h"
#include "symbols/dies.h"
#include "symbols/names.h"
#include "symbols/source.h"
#include "symbols/split_units.h"
#include "symbols/unit_sieve.h"

struct search {
    struct binary *binary;
    const char *pattern;
    const char *own_word; /* what a match's own name contains, without its scopes; may be empty */
    GHashTable *verdicts; /* by the address of the DWARF that copies refer to: the name if it matches, or NULL */
    GArray *copies;
};

/*
 * The words of a pattern that must stand in the DWARF as they are. What follows a bracket is left out, because
 * demanglers and compilers spell types and closures differently.
 */
static GStrv sure_words(const char *pattern)
{
    g_autofree char *head = g_strndup(pattern, strcspn(pattern, "<([{ "));
    return g_strsplit(g_strcanon(head, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_", ' '), " ", 0);
}

static const char *matching_name(struct search *search, Dwarf_Die *copy)
{
    Dwarf_Attribute storage;
    Dwarf_Die origin;
    if (!dwarf_formref_die(dwarf_attr(copy, DW_AT_abstract_origin, &storage), &origin))
        return NULL;
    void *verdict = NULL;
    if (g_hash_table_lookup_extended(search->verdicts, origin.addr, NULL, &verdict))
        return verdict;
    const char *name = NULL;
    if (strstr(dwarf_diename(copy) ?: "", search->own_word) || strstr(die_linkage_name(copy) ?: "", search->own_word))
        name = source_function_name(search->binary, copy);
    if (name && !name_matches(search->pattern, name))
        name = NULL;
    g_hash_table_insert(search->verdicts, origin.addr, (void *)name);
    return name;
}

/* gcc marks where a copy is entered, which may lie far from its first range. Others begin with the first range. */
static bool find_entry(Dwarf_Die *copy, uint64_t *entry)
{
    Dwarf_Attribute storage;
    if (dwarf_formaddr(dwarf_attr(copy, DW_AT_entry_pc, &storage), entry) == 0)
        return true;
    Dwarf_Addr base, end;
    for (ptrdiff_t at = 0; (at = dwarf_ranges(copy, at, &base, entry, &end)) > 0;)
        if (*entry < end)
            return true;
    return false;
}

/*
 * gcc splits f into a head and f.part.0, and may inline the part again. That shows as a copy of f that is called from
 * f's own name; the call was counted at the head already.
 */
static bool is_split_part(Dwarf_Die *copy)
{
    uint64_t line = die_number_or(copy, DW_AT_call_line, 0);
    return line && line == die_number_or(copy, DW_AT_decl_line, 0) && die_number_or(copy, DW_AT_decl_column, 0) &&
           die_number_or(copy, DW_AT_call_column, 0) == die_number_or(copy, DW_AT_decl_column, 0) &&
           g_strcmp0(die_file(copy, DW_AT_call_file), die_file(copy, DW_AT_decl_file)) == 0;
}

/* False in a function that the linker discarded, whose addresses are none or belong to another. */
static bool is_linked(struct binary *binary, Dwarf_Die *path, size_t depth, uint64_t entry)
{
    while (depth && dwarf_tag(&path[depth]) != DW_TAG_subprogram)
        depth--;
    Dwarf_Die function;
    return source_function_at(binary, entry, &function) && function.addr == path[depth].addr;
}

static bool visit(Dwarf_Die *path, size_t depth, void *user)
{
    struct search *search = user;
    Dwarf_Die *die = &path[depth];
    int tag = dwarf_tag(die);
    if (tag != DW_TAG_inlined_subroutine)
        return tag != DW_TAG_enumeration_type && tag != DW_TAG_call_site && tag != DW_TAG_GNU_call_site;
    struct inlined_copy copy = {.function = matching_name(search, die), .die = *die};
    if (copy.function && find_entry(die, &copy.entry) && !is_split_part(die) &&
        is_linked(search->binary, path, depth, copy.entry))
        g_array_append_val(search->copies, copy);
    return true;
}

GArray *source_inlined_copies(struct binary *binary, const char *pattern)
{
    GArray *copies = g_array_new(false, false, sizeof(struct inlined_copy));
    g_auto(GStrv) words = sure_words(pattern);
    const char *last_word = "";
    for (char **word = words; *word; last_word = *word++)
        if (!debug_info_may_mention(binary, *word))
            return copies;
    g_autoptr(GHashTable) verdicts = g_hash_table_new(NULL, NULL);
    bool ends_in_word = !strpbrk(pattern, "*?<([{ ");
    struct search search = {binary, pattern, ends_in_word ? last_word : "", verdicts, copies};
    Dwarf *dwarf = binary_dwarf(binary);
    auto_ptr(unit_sieve) sieve = unit_sieve_create(binary, search.own_word);
    Dwarf_Die root;
    for (Dwarf_CU *unit = NULL; dies_next_unit(dwarf, &unit, &root);) {
        if (!unit_sieve_passes(sieve, &root))
            continue;
        Dwarf_Die entries = split_unit_entries(binary, &root);
        dies_walk(&entries, visit, &search);
    }
    return copies;
}
