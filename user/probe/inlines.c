#include "probe/inlines.h"

#include <dwarf.h>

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
        if (copy.function)
            g_array_index(copies, struct inlined_copy, kept++) = copy;
    }
    return g_array_set_size(copies, kept);
}
