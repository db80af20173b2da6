#include "probe/inlines.h"

#include <dwarf.h>
#include <stdlib.h>
#include <string.h>

static Dwarf_Word number_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number = 0;
    dwarf_formudata(dwarf_attr_integrate(die, name, &attribute), &number);
    return number;
}

static bool is_inside_namesake(Dwarf_Die *copy)
{
    Dwarf_Die *scopes = NULL;
    int count = dwarf_getscopes_die(copy, &scopes), i = 1;
    while (i < count && dwarf_tag(&scopes[i]) == DW_TAG_lexical_block)
        i++;
    bool is_inside = i < count && g_strcmp0(dwarf_diename(&scopes[i]), dwarf_diename(copy)) == 0;
    free(scopes);
    return is_inside;
}

/* gcc splits f, may inline f.part.0 back, and describes that as f calling itself from the place of its own name. */
static bool is_split_part(Dwarf_Die *copy)
{
    Dwarf_Word line = number_of(copy, DW_AT_call_line);
    return (line == 0 || (line == number_of(copy, DW_AT_decl_line) &&
                          number_of(copy, DW_AT_call_column) == number_of(copy, DW_AT_decl_column))) &&
           is_inside_namesake(copy);
}

static const char *label_of(const struct pattern *pattern, struct inlined_copy *copy, struct arena *arena)
{
    if (!pattern->parameters)
        return pattern_matches(pattern, copy->function) ? copy->function : NULL;
    Dwarf_Attribute attribute;
    const char *linker_name = dwarf_formstring(dwarf_attr_integrate(&copy->die, DW_AT_linkage_name, &attribute));
    g_autofree char *label = linker_name ? pattern_label(pattern, linker_name) : NULL;
    return arena_strdup(arena, label);
}

GArray *inlines_find(struct binary *binary, const struct pattern *pattern, struct arena *arena)
{
    GArray *copies = source_inlined_copies(binary, pattern->name);
    unsigned kept = 0;
    for (unsigned i = 0; i < copies->len; i++) {
        struct inlined_copy copy = g_array_index(copies, struct inlined_copy, i);
        copy.function = label_of(pattern, &copy, arena);
        if (copy.function && !is_split_part(&copy.die))
            g_array_index(copies, struct inlined_copy, kept++) = copy;
    }
    return g_array_set_size(copies, kept);
}
