#include "probe/inlines.h"

#include "arch/branches.h"
#include "probe/inline_entries.h"
#include "symbols/dies.h"
#include "symbols/location.h"
#include "symbols/names.h"
#include "symbols/symbol_table.h"

enum {
    MAX_RANGES = 256,
    LARGEST_SURVEYED_HOST = 128 << 10, /* each copy costs a pass over it */
};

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

static GArray *ranges_of(struct inlined_copy *copy)
{
    GArray *ranges = g_array_new(false, false, sizeof(struct span));
    struct span span;
    Dwarf_Addr base;
    for (ptrdiff_t at = 0;
         ranges->len < MAX_RANGES && (at = dwarf_ranges(&copy->die, at, &base, &span.start, &span.end)) > 0;)
        g_array_append_val(ranges, span);
    return ranges;
}

/* At the head of a loop, each turn would count. */
static void add_entry(const struct flow *flow, const GArray *ranges, struct inlined_copy copy, GArray *kept)
{
    g_autoptr(GArray) earlier = inline_entries_before_loop(flow, ranges, copy.entry);
    for (size_t i = 0; i < (earlier ? earlier->len : 1); i++) {
        copy.before_loop = earlier ? g_array_index(earlier, uint64_t, i) : 0;
        g_array_append_val(kept, copy);
    }
}

/* `flow` is that of the last host, since the copies in one function come together. */
static void add_entries(struct binary *binary, struct inlined_copy copy, struct flow **flow, GArray *kept)
{
    g_autoptr(GArray) ranges = ranges_of(&copy);
    struct span host;
    bool is_known = dwarf_hasattr(&copy.die, DW_AT_entry_pc) || ranges->len < 2;
    if ((is_known && !inlines_loops_to_entry(binary, &copy)) || !code_span_at(binary, copy.entry, &host) ||
        host.end - host.start > LARGEST_SURVEYED_HOST) {
        g_array_append_val(kept, copy);
        return;
    }
    if (!*flow || (*flow)->span.start != host.start) {
        g_clear_pointer(flow, flow_destroy);
        *flow = flow_create(binary, host);
    }
    if (is_known)
        return add_entry(*flow, ranges, copy, kept);
    g_autoptr(GArray) entries = inline_entries_find(*flow, ranges, copy.entry);
    copy.has_begun_earlier = entries->len > 1;
    for (size_t i = 0; i < entries->len; i++) {
        copy.entry = g_array_index(entries, uint64_t, i);
        add_entry(*flow, ranges, copy, kept);
    }
}

GArray *inlines_find(struct binary *binary, const struct pattern *pattern, struct arena *arena)
{
    g_autoptr(GArray) copies = source_inlined_copies(binary, pattern->name);
    GArray *kept = g_array_new(false, false, sizeof(struct inlined_copy));
    auto_ptr(flow) flow = NULL;
    for (unsigned i = 0; i < copies->len; i++) {
        struct inlined_copy copy = g_array_index(copies, struct inlined_copy, i);
        copy.function = label_of(pattern, &copy, arena);
        if (copy.function && !is_in_another_form(binary, &copy))
            add_entries(binary, copy, &flow, kept);
    }
    return kept;
}

static bool is_filled_by(const struct piece *piece, const struct instruction_operand *store)
{
    struct vm_op sum = {0};
    for (size_t i = 0; piece->kind == PIECE_MEMORY && i < piece->program.length; i++) {
        const struct vm_op *op = &piece->program.ops[i];
        if (op->code != (i ? OP_CONSTANT : OP_REGISTER) && op->code != OP_ADD)
            return false;
        sum = (struct vm_op){OP_REGISTER, i ? sum.operand : op->operand, sum.value + op->value};
    }
    return sum.code == OP_REGISTER && sum.operand == store->base &&
           (store->displacement - sum.value < piece->size || sum.value - store->displacement < store->size);
}

struct variables inlines_variables(struct binary *binary, struct inlined_copy *copy, struct arena *arena)
{
    struct variables variables = variables_of_inlined(binary, &copy->die, copy->entry, arena);
    struct instruction first = {0};
    code_decode(binary, copy->before_loop ?: copy->entry, &first);
    bool stores = first.writes_operand && !first.reads_operand;
    /* Only a jump leaves all as it is. */
    bool is_lost = copy->has_begun_earlier || (copy->before_loop && first.flow != FLOW_JUMP && !first.is_nop);
    if (copy->before_loop)
        variables = variables_moved(variables, copy->before_loop - copy->entry, 0, arena);
    for (struct variable *one = (struct variable *)variables.items; one < variables.items + variables.count; one++) {
        /* gcc may give a slot from the very instruction that fills it. */
        for (size_t i = 0; one->location && i < one->location->count; i++) {
            if (is_lost || (stores && is_filled_by(&one->location->pieces[i], &first.operand)))
                one->location = NULL;
        }
    }
    return variables;
}

bool inlines_loops_to_entry(struct binary *binary, struct inlined_copy *copy)
{
    g_autoptr(GArray) jumps = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GArray) ranges = ranges_of(copy);
    struct span function;
    if (copy->before_loop || !code_span_at(binary, copy->entry, &function))
        return false;
    for (size_t i = 0; !jumps->len && i < ranges->len; i++) {
        struct span span = g_array_index(ranges, struct span, i);
        if (span_holds(function, span.start) && span_holds(function, span.end - 1))
            branches_find(binary, span, copy->entry, jumps);
    }
    return jumps->len > 0;
}
