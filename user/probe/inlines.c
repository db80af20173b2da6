#include "probe/inlines.h"

#include "arch/branches.h"
#include "symbols/dies.h"
#include "symbols/names.h"
#include "symbols/symbol_table.h"

static const char *label_of(const struct pattern *pattern, struct inlined_copy *copy, struct arena *arena)
{
    if (!pattern->parameters)
        return pattern_matches(pattern, copy->function) ? copy->function : NULL;
    const char *linker_name = die_linkage_name(&copy->die);
    g_autofree char *label = linker_name ? pattern_label(pattern, linker_name) : NULL;
    return arena_strdup(arena, label);
}

/* One form of a destructor that is inlined in another has been counted at that one's entry. */
static bool is_in_another_form(struct binary *binary, struct inlined_copy *copy)
{
    const struct symbol *host = binary_function_at(binary, copy->entry);
    const char *own_name = die_linkage_name(&copy->die);
    unsigned rank = host ? name_form_rank(host->name) : 0;
    if (rank < 2 || (own_name && name_form_rank(own_name) >= rank))
        return false;
    g_autofree char *host_name = name_with_parameters(host->name);
    g_autofree char *name = own_name ? name_with_parameters(own_name) : NULL;
    return g_strcmp0(host_name, name) == 0;
}

GArray *inlines_find(struct binary *binary, const struct pattern *pattern, struct arena *arena)
{
    GArray *copies = source_inlined_copies(binary, pattern->name);
    unsigned kept = 0;
    for (unsigned i = 0; i < copies->len; i++) {
        struct inlined_copy copy = g_array_index(copies, struct inlined_copy, i);
        copy.function = label_of(pattern, &copy, arena);
        if (copy.function && !is_in_another_form(binary, &copy))
            g_array_index(copies, struct inlined_copy, kept++) = copy;
    }
    return g_array_set_size(copies, kept);
}

bool inlines_loops_to_entry(struct binary *binary, struct inlined_copy *copy)
{
    g_autoptr(GArray) jumps = g_array_new(false, false, sizeof(uint64_t));
    struct span function, span;
    Dwarf_Addr base;
    if (!code_span_at(binary, copy->entry, &function))
        return false;
    for (ptrdiff_t at = 0; !jumps->len && (at = dwarf_ranges(&copy->die, at, &base, &span.start, &span.end)) > 0;) {
        if (span_holds(function, span.start) && span_holds(function, span.end - 1))
            branches_find(binary, span, copy->entry, jumps);
    }
    return jumps->len > 0;
}
