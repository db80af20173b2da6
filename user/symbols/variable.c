#include "symbols/variable.h"

#include "arch/abi.h"
#include "base/log.h"
#include "symbols/contents.h"
#include "symbols/entry_checks.h"
#include "symbols/names.h"
#include "symbols/source.h"
#include "symbols/symbol_table.h"
#include "symbols/variable_go.h"

enum {
    MAX_LOCALS = 1024
};

const char *argument_name(size_t index, struct arena *arena)
{
    char name[32];
    g_snprintf(name, sizeof(name), "arg%zu", index);
    return arena_strdup(arena, name);
}

static struct variable read_variable(const struct location_site *site, Dwarf_Die *die, size_t index,
                                     struct arena *arena)
{
    const struct type *type = type_of(site->binary, die);
    return (struct variable){arena_strdup(arena, dwarf_diename(die)) ?: argument_name(index, arena), type,
                             .location = parameter_has_lost_its_pointer(site, die, type, arena)
                                             ? NULL
                                             : location_from_die(site, die, type->size, arena)};
}

/* The members of a parameter pack share its name, and so do parameters named "_". */
static struct variables named_apart(struct variable *items, size_t count, struct arena *arena)
{
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < i; k++)
            if (g_str_equal(items[i].name, items[k].name))
                items[i].name = argument_name(i, arena);
    return (struct variables){items, count};
}

static struct variables read_parameters(const struct location_site *site, Dwarf_Die *function, struct arena *arena)
{
    g_autoptr(GArray) parameters = function_parameters(function, false);
    struct variable *items = arena_new(arena, struct variable, parameters->len);
    for (size_t i = 0; i < parameters->len; i++)
        items[i] = read_variable(site, &g_array_index(parameters, struct parameter, i).placed, i, arena);
    return named_apart(items, parameters->len, arena);
}

static bool starts_in_another_register(const struct location *a, const struct location *b)
{
    return a && b && a->pieces->kind == PIECE_REGISTER && b->pieces->kind == PIECE_REGISTER &&
           a->pieces->offset == b->pieces->offset && a->pieces->number != b->pieces->number;
}

static bool overlaps(const struct location *location, const struct piece *piece)
{
    for (size_t i = 0; location && i < location->count; i++) {
        const struct piece *other = &location->pieces[i];
        if (other->offset < piece->offset + piece->size && piece->offset < other->offset + other->size)
            return true;
    }
    return false;
}

/* LLVM's callers leave out each register of a value that the function never reads, and its DWARF leaves it out too. */
static const struct location *pieces_received(const struct location *placed, const struct location *told,
                                              struct arena *arena)
{
    if (!placed || placed->count < 2)
        return placed;
    g_autoptr(GArray) kept = g_array_new(false, false, sizeof(struct piece));
    for (size_t i = 0; i < placed->count; i++) {
        if (overlaps(told, &placed->pieces[i]))
            g_array_append_val(kept, placed->pieces[i]);
    }
    return location_new((struct piece *)(void *)kept->data, kept->len, arena);
}

/* Replaces what DWARF gave by what the convention says, unless they disagree: gcc does not mark ms_abi. */
static void place_by_convention(struct function *function, GArray *parameters, struct variable *items,
                                struct arena *arena)
{
    struct abi_call call = abi_call_begin(type_of(function->binary, &function->die), function->is_llvm);
    g_autofree const struct location **locations = g_new0(const struct location *, parameters->len);
    bool promotes = !language_is_cxx(function->language) && !die_flag(&function->die, DW_AT_prototyped);
    for (size_t i = 0; i < parameters->len; i++) {
        Dwarf_Die *placed = &g_array_index(parameters, struct parameter, i).placed;
        locations[i] = abi_next_argument(&call, items[i].type, arena);
        if (!function->is_llvm && starts_in_another_register(locations[i], items[i].location))
            return;
        /* LLVM's callers do not pass what the function never uses; without a prototype, a float comes as a double. */
        if ((function->is_llvm && function->is_optimised && !dwarf_hasattr(placed, DW_AT_location)) ||
            (promotes && items[i].type->kind == TYPE_FLOAT && items[i].type->size == sizeof(float)))
            locations[i] = NULL;
        if (function->is_llvm && function->is_optimised)
            locations[i] = pieces_received(locations[i], items[i].location, arena);
    }
    for (size_t i = 0; i < parameters->len; i++)
        items[i].location = locations[i] ?: items[i].location;
}

static bool needs_only_argument_registers(const struct location *location)
{
    for (const struct piece *piece = location->pieces; piece < location->pieces + location->count; piece++) {
        if (piece->kind == PIECE_MEMORY)
            return false;
        for (const struct vm_op *op = piece->program.ops; op && op < piece->program.ops + piece->program.length; op++)
            if (op->code == OP_LOAD || (op->code == OP_REGISTER && abi_is_preserved(op->operand)))
                return false;
    }
    return true;
}

/* What is to be believed of a location that DWARF gives for the entry. */
static const struct location *vet_at_entry(const struct function *function, const struct location_site *site,
                                           Dwarf_Die *die, const struct variable *variable, struct arena *arena)
{
    const struct location *location = variable->location;
    if ((function->is_llvm && parameter_may_be_later_value(variable)) ||
        parameter_has_lost_its_pointer(site, die, variable->type, arena))
        return NULL;
    if (!dwarf_hasattr(die, DW_AT_location))
        return location;
    bool is_list = location_is_list(die), is_early = location && parameter_awaits_prologue(function, location, is_list);
    if (location && !is_early && (is_list || needs_only_argument_registers(location)))
        return location;
    /* Go fills its slots, which are in the caller's frame, after the prologue. */
    return function->language == DW_LANG_Go ? NULL : location_before_prologue(site, die, variable->type->size, arena);
}

/* For the same reason, two parameters are in one register where the first statement assigns one to the other. */
static void drop_shared_registers(struct variable *items, size_t count)
{
    uint32_t seen = 0, shared = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (struct variable *item = items; item < items + count; item++) {
            const struct piece *first = item->location ? item->location->pieces : NULL;
            if (!first || (first->kind != PIECE_REGISTER && first->kind != PIECE_COMPUTED))
                continue;
            uint32_t bit = UINT32_C(1) << first->program.ops->operand;
            if (pass == 0)
                shared |= seen & bit;
            else if (shared & bit)
                item->location = NULL;
            seen |= bit;
        }
    }
}

static struct variables parameters_at_entry(struct function *function, bool follows_abi, struct arena *arena)
{
    g_autoptr(GArray) parameters = function_parameters(&function->die, false);
    bool is_go = function->language == DW_LANG_Go && function->go_uses_registers;
    struct location_site site = {function->binary, &function->die, function->entry, function->entry, true, true};
    struct variable *items = arena_new(arena, struct variable, parameters->len);
    for (size_t i = 0; i < parameters->len; i++) {
        Dwarf_Die *placed = &g_array_index(parameters, struct parameter, i).placed;
        items[i] = read_variable(&site, placed, i, arena);
        if (!is_go)
            items[i].location = vet_at_entry(function, &site, placed, &items[i], arena);
    }
    if (function->is_llvm)
        drop_shared_registers(items, parameters->len);
    if (follows_abi && function_arguments_follow_convention(function))
        place_by_convention(function, parameters, items, arena);
    else if (is_go)
        go_place_arguments(function, items, parameters->len, arena);
    for (size_t i = 0; function->is_llvm && function->is_optimised && i < parameters->len; i++) {
        if (items[i].type->kind == TYPE_STRUCT && parameter_is_unread(function, items[i].location))
            items[i].location = NULL;
    }
    return named_apart(items, parameters->len, arena);
}

struct variables variables_at_entry(struct binary *binary, uint64_t entry, bool follows_abi, struct arena *arena)
{
    struct function function;
    if (function_find(binary, entry, &function))
        return parameters_at_entry(&function, follows_abi, arena);
    struct variable *items = arena_new(arena, struct variable, ABI_ARGUMENT_REGISTERS);
    for (unsigned i = 0; i < ABI_ARGUMENT_REGISTERS; i++) {
        items[i].name = argument_name(i, arena);
        if (follows_abi)
            items[i].location =
                (function_is_go(binary, entry) ? abi_go_argument_register : abi_argument_register)(i, arena);
    }
    return (struct variables){items, ABI_ARGUMENT_REGISTERS};
}

struct variables variables_moved(struct variables variables, uint64_t distance, int64_t stack_change,
                                 struct arena *arena)
{
    int64_t changes[REGISTER_COUNT] = {[REGISTER_PC] = distance, [REGISTER_SP] = stack_change};
    struct variable *items = arena_copy(arena, variables.items, variables.count * sizeof(*items));
    for (size_t i = 0; i < variables.count; i++)
        items[i].location = location_shifted(items[i].location, changes, arena);
    return (struct variables){items, variables.count};
}

struct variables variables_of_inlined(struct binary *binary, Dwarf_Die *copy, uint64_t address, struct arena *arena)
{
    g_autoptr(GArray) scopes = source_scopes_at(binary, address);
    Dwarf_Die *function = scopes->len ? &g_array_index(scopes, Dwarf_Die, scopes->len - 1) : NULL;
    struct location_site site = {binary, function, address, address, function && function_starts_at(function, address),
                                 true};
    struct variables parameters = read_parameters(&site, copy, arena);
    struct variable *items = (struct variable *)parameters.items;
    for (size_t i = 0; i < parameters.count && function_is_from_llvm(copy); i++) {
        if (parameter_may_be_later_value(&items[i]))
            items[i].location = NULL;
    }
    return parameters;
}

static void append_locals(const struct location_site *site, Dwarf_Die *scope, GArray *found, struct arena *arena)
{
    static bool has_warned;
    Dwarf_Die child;
    FOR_EACH_CHILD (child, scope) {
        if (dwarf_tag(&child) != DW_TAG_variable || !dwarf_diename(&child) || die_flag(&child, DW_AT_declaration) ||
            die_flag(&child, DW_AT_artificial))
            continue;
        if (found->len >= MAX_LOCALS) {
            log_warning_once(&has_warned, "a scope has more than %d variables; the rest are left out", MAX_LOCALS);
            return;
        }
        struct variable variable = read_variable(site, &child, 0, arena);
        variable.is_local = true;
        g_array_append_val(found, variable);
    }
}

/* Until the prologue has run, the frame's slots hold nothing, and may not even be the frame's. */
static void drop_unwritten(const struct location_site *site, struct variable *items, size_t count)
{
    Dwarf_Addr entry;
    uint64_t end;
    if (site->pc != site->address || dwarf_entrypc(site->function, &entry) != 0 || site->address < entry ||
        !source_prologue_end(site->binary, entry, &end) || site->address >= end)
        return;
    for (struct variable *item = items; item < items + count; item++) {
        const struct piece *piece = item->location ? item->location->pieces : NULL;
        if (piece && piece->kind == PIECE_MEMORY && piece->program.ops->operand != REGISTER_PC &&
            (item->is_local || !site->is_entry))
            item->location = NULL;
    }
}

static struct variables parameters_in_scope(const struct location_site *site, Dwarf_Die *scope, struct arena *arena)
{
    struct function function;
    if (scope != site->function)
        return read_parameters(site, scope, arena);
    const struct symbol *symbol = binary_function_at(site->binary, site->address);
    if (site->is_entry && function_describe(site->binary, site->address, scope, &function))
        return parameters_at_entry(&function, !symbol || name_part_of(symbol->name) == PART_WHOLE, arena);
    return read_parameters(site, scope, arena);
}

struct variables variables_in_scope(struct binary *binary, uint64_t address, uint64_t pc, unsigned inline_depth,
                                    unsigned classes, struct arena *arena)
{
    g_autoptr(GArray) scopes = source_scopes_at(binary, address);
    if (!scopes->len) {
        const struct symbol *symbol = binary_function_at(binary, address);
        if (symbol && symbol->address == pc && address == pc && (classes & VARIABLES_PARAMETERS))
            return variables_at_entry(binary, address, name_part_of(symbol->name) == PART_WHOLE, arena);
        return (struct variables){0};
    }
    Dwarf_Die *function = &g_array_index(scopes, Dwarf_Die, scopes->len - 1);
    struct location_site site = {binary, function, address, pc,
                                 .is_entry = pc == address && function_starts_at(function, address)};
    g_autoptr(GArray) found = g_array_new(false, false, sizeof(struct variable));
    unsigned depth = 0;
    for (size_t i = 0; i < scopes->len && depth <= inline_depth; i++) {
        Dwarf_Die *scope = &g_array_index(scopes, Dwarf_Die, i);
        bool is_function = scope == function || dwarf_tag(scope) == DW_TAG_inlined_subroutine;
        if (depth == inline_depth && (classes & VARIABLES_LOCALS))
            append_locals(&site, scope, found, arena);
        if (depth == inline_depth && is_function && (classes & VARIABLES_PARAMETERS)) {
            struct variables parameters = parameters_in_scope(&site, scope, arena);
            g_array_append_vals(found, parameters.items, parameters.count);
        }
        depth += is_function;
    }
    struct variable *items = arena_copy(arena, found->data, found->len * sizeof(*items));
    drop_unwritten(&site, items, found->len);
    return (struct variables){items, found->len};
}

/* Of gcc's clones, those made only for constant arguments still return what the function does. */
static bool keeps_result(struct binary *binary, uint64_t entry)
{
    const struct symbol *symbol = binary_function_at(binary, entry);
    return symbol && g_regex_match_simple("^[^.]+(\\.constprop\\.[0-9]+)+$", symbol->name, G_REGEX_RAW, 0);
}

struct variables variables_at_return(struct binary *binary, uint64_t entry, bool follows_abi, struct arena *arena)
{
    struct variable *result = arena_new(arena, struct variable, 1);
    struct function function;
    follows_abi = follows_abi || keeps_result(binary, entry);
    if (!function_find(binary, entry, &function)) {
        result->location = follows_abi ? abi_result(type_integer(sizeof(uint64_t), true), arena) : NULL;
        return (struct variables){result, 1};
    }
    if (function.language == DW_LANG_Go)
        return go_results(&function, arena);
    result->type = type_of(binary, &function.die);
    if (follows_abi && result->type != &type_void && function_result_follows_convention(&function, result->type))
        result->location = abi_result(result->type, arena);
    else if (follows_abi && function_keeps_rust_result(&function))
        result->location = abi_rust_result(result->type, contents_have_extent(type_contents(result->type)), arena);
    return (struct variables){result, result->type != &type_void};
}
