#include "probe/handovers.h"

#include "symbols/names.h"
#include "symbols/relocations.h"
#include "symbols/symbol_table.h"

struct search {
    struct binary *binary;
    GHashTable *forms;
    GHashTable *targets; /* by slot: the start of the form with which the binary itself would fill it */
    GHashTable *found;
};

static bool note_slot(const struct relocation *relocation, void *user)
{
    struct search *search = user;
    if (g_hash_table_contains(search->forms, GSIZE_TO_POINTER(relocation->value)))
        g_hash_table_insert(search->targets, GSIZE_TO_POINTER(relocation->address),
                            GSIZE_TO_POINTER(relocation->value));
    return true;
}

static uint64_t slot_of(struct binary *binary, const struct instruction_outline *exit)
{
    struct instruction instruction;
    if (exit->is_direct)
        return code_slot_of_stub(binary, exit->target);
    return code_decode(binary, exit->address, &instruction) && instruction.operand.is_pc_relative
               ? instruction.operand.displacement
               : 0;
}

static unsigned rank_at(struct binary *binary, uint64_t address)
{
    const struct symbol *function = binary_function_at(binary, address);
    return function ? name_form_rank(function->name) : 0;
}

static void consider(struct search *search, struct span form, const struct instruction_outline *exit)
{
    bool is_to_form = exit->is_direct && g_hash_table_contains(search->forms, GSIZE_TO_POINTER(exit->target));
    if (is_to_form && exit->flow != FLOW_CALL)
        return;
    uint64_t slot = is_to_form ? 0 : slot_of(search->binary, exit);
    void *target =
        is_to_form ? GSIZE_TO_POINTER(exit->target) : g_hash_table_lookup(search->targets, GSIZE_TO_POINTER(slot));
    /* A form that calls itself is recursive. */
    void *own = GSIZE_TO_POINTER(form.start);
    if (!target || target == own ||
        g_hash_table_lookup(search->forms, target) != g_hash_table_lookup(search->forms, own))
        return;
    /* Any other way round, a destructor is at work on another object. */
    unsigned own_rank = rank_at(search->binary, form.start);
    if (own_rank && own_rank <= rank_at(search->binary, GPOINTER_TO_SIZE(target)))
        return;
    GArray *handovers = g_hash_table_lookup(search->found, target);
    if (!handovers) {
        handovers = g_array_new(false, false, sizeof(struct handover));
        g_hash_table_insert(search->found, target, handovers);
    }
    g_array_append_vals(handovers, &(struct handover){exit->address, slot}, 1);
}

static void search_form(void *start, void *function G_GNUC_UNUSED, void *user)
{
    struct search *search = user;
    struct span form;
    struct sweep sweep;
    struct instruction_outline outline;
    if (!code_span_at(search->binary, GPOINTER_TO_SIZE(start), &form))
        return;
    form.start = GPOINTER_TO_SIZE(start);
    for (sweep_init(&sweep, search->binary, form); sweep_next(&sweep, &outline);) {
        bool branches = outline.flow == FLOW_CALL || outline.flow == FLOW_JUMP || outline.flow == FLOW_BRANCH;
        if (branches && !span_holds(form, outline.target))
            consider(search, form, &outline);
    }
}

GHashTable *handovers_find(struct binary *binary, GHashTable *forms)
{
    g_autoptr(GHashTable) targets = g_hash_table_new(NULL, NULL);
    struct search search = {binary, forms, targets,
                            g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref)};
    if (g_hash_table_size(forms))
        relocations_walk(binary, note_slot, &search);
    g_hash_table_foreach(forms, search_form, &search);
    return search.found;
}
