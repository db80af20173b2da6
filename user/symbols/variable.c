#include "symbols/variable.h"

#include <stdlib.h>
#include <string.h>

#include "symbols/abi.h"
#include "symbols/names.h"
#include "symbols/source.h"
#include "symbols/symbol_table.h"
#include "symbols/type_die.h"

enum {
    MAX_LOCALS = 1024,
    /* From LLVM 15 on, a function that has lost its result is marked DW_CC_nocall. */
    FIRST_CLANG_TO_MARK_CHANGES = 15,
    FIRST_RUST_TO_MARK_CHANGES = 65,
};

/* A function that has debug information, and what its compiler may have done to it. */
struct function {
    struct binary *binary;
    uint64_t entry;
    Dwarf_Die die;
    int language;
    bool is_llvm, is_optimised;
    bool marks_changes;
    bool go_uses_registers;
};

struct parameter {
    Dwarf_Die declared, placed; /* the second has the location; they differ in a copy of a function */
};

const char *argument_name(size_t index, struct arena *arena)
{
    char name[32];
    g_snprintf(name, sizeof(name), "arg%zu", index);
    return arena_strdup(arena, name);
}

/* -g1 and -gline-tables-only describe every function as one without parameters or result. */
static bool unit_has_types(Dwarf_Die *unit)
{
    Dwarf_Die child;
    FOR_EACH_CHILD (child, unit) {
        int tag = dwarf_tag(&child);
        if (tag == DW_TAG_base_type || tag == DW_TAG_pointer_type || dwarf_hasattr(&child, DW_AT_type))
            return true;
    }
    return false;
}

static bool is_described(Dwarf_Die *function, Dwarf_Die *unit)
{
    g_autoptr(GArray) parameters = g_array_new(false, false, sizeof(Dwarf_Die));
    Dwarf_Die origin = die_origin(function);
    die_append_parameters(&origin, parameters);
    return dwarf_srclang(unit) != DW_LANG_Mips_Assembler &&
           (parameters->len || die_flag(function, DW_AT_prototyped) || dwarf_hasattr_integrate(function, DW_AT_type) ||
            unit_has_types(unit));
}

static bool starts_at(Dwarf_Die *function, uint64_t address)
{
    Dwarf_Addr base, start, end;
    return (dwarf_entrypc(function, &start) == 0 || dwarf_ranges(function, 0, &base, &start, &end) > 0) &&
           start == address;
}

static long number_after(const char *text, const char *words)
{
    const char *found = strstr(text, words);
    return found ? strtol(found + strlen(words), NULL, 10) : 0;
}

static bool describe_function(struct binary *binary, uint64_t entry, Dwarf_Die *die, struct function *function)
{
    Dwarf_Die unit;
    Dwarf_Attribute attribute;
    if (!starts_at(die, entry) || !dwarf_diecu(die, &unit, NULL, NULL) || !is_described(die, &unit))
        return false;
    /* After link-time optimisation, the unit that knows the language is that of the origin. */
    Dwarf_Die origin = die_origin(die);
    dwarf_diecu(&origin, &unit, NULL, NULL);
    if (!dwarf_hasattr(&unit, DW_AT_language))
        dwarf_diecu(die, &unit, NULL, NULL);
    const char *producer = dwarf_formstring(dwarf_attr_integrate(&unit, DW_AT_producer, &attribute)) ?: "";
    *function = (struct function){
        .binary = binary,
        .entry = entry,
        .die = *die,
        .language = dwarf_srclang(&unit),
        .is_llvm = strstr(producer, "clang"),
        .is_optimised = dwarf_hasattr(die, DW_AT_call_all_calls) || dwarf_hasattr(die, DW_AT_GNU_all_call_sites),
        .marks_changes = number_after(producer, "clang version ") >= FIRST_CLANG_TO_MARK_CHANGES ||
                         number_after(producer, "rustc version 1.") >= FIRST_RUST_TO_MARK_CHANGES,
        .go_uses_registers = strstr(producer, "regabi"),
    };
    return true;
}

static bool find_function(struct binary *binary, uint64_t entry, struct function *function)
{
    Dwarf_Die die;
    return source_function_at(binary, entry, &die) && describe_function(binary, entry, &die, function);
}

static bool is_c_family(const struct function *function)
{
    static const int languages[] = {
        DW_LANG_C89,
        DW_LANG_C,
        DW_LANG_C99,
        DW_LANG_C11,
        DW_LANG_ObjC,
        DW_LANG_C_plus_plus,
        DW_LANG_C_plus_plus_03,
        DW_LANG_C_plus_plus_11,
        DW_LANG_C_plus_plus_14,
    };
    for (size_t i = 0; i < G_N_ELEMENTS(languages); i++)
        if (function->language == languages[i])
            return true;
    return false;
}

static bool has_normal_convention(struct function *function)
{
    return die_number_or(&function->die, DW_AT_calling_convention, DW_CC_normal) == DW_CC_normal;
}

/* LLVM rewrites the parameters and result of a function whose callers it all sees, and keeps the name. */
static bool may_be_rewritten(const struct function *function)
{
    if (!function->is_llvm || !function->is_optimised)
        return false;
    const struct symbol *symbol = binary_function_at(function->binary, function->entry);
    return !symbol || !symbol->is_exported;
}

/* In the order of the source, which a copy of a function need not keep. Go lists results among the parameters. */
static GArray *list_parameters(Dwarf_Die *function, bool go_results)
{
    g_autoptr(GArray) declared = g_array_new(false, false, sizeof(Dwarf_Die));
    g_autoptr(GArray) placed = g_array_new(false, false, sizeof(Dwarf_Die));
    Dwarf_Die origin = die_origin(function);
    die_append_parameters(&origin, declared);
    die_append_parameters(function, placed);
    size_t origin_count = declared->len;
    /* The origin leaves out some: the members of a parameter pack, and unnamed results in Go. */
    for (size_t k = 0; origin.addr != function->addr && k < placed->len; k++)
        if (!dwarf_hasattr(&g_array_index(placed, Dwarf_Die, k), DW_AT_abstract_origin))
            g_array_append_val(declared, g_array_index(placed, Dwarf_Die, k));
    GArray *parameters = g_array_new(false, false, sizeof(struct parameter));
    for (size_t i = 0; i < declared->len; i++) {
        struct parameter parameter = {g_array_index(declared, Dwarf_Die, i), g_array_index(declared, Dwarf_Die, i)};
        bool is_placed = i >= origin_count;
        for (size_t k = 0; k < placed->len && !is_placed; k++) {
            is_placed = die_origin(&g_array_index(placed, Dwarf_Die, k)).addr == parameter.declared.addr;
            if (is_placed)
                parameter.placed = g_array_index(placed, Dwarf_Die, k);
        }
        /* gcc declares hidden parameters for all the variants of a constructor, of which each has only some. */
        bool is_other_variants = !is_placed && i > 0 && die_flag(&parameter.declared, DW_AT_artificial);
        if (!is_other_variants && die_flag(&parameter.declared, DW_AT_variable_parameter) == go_results)
            g_array_append_val(parameters, parameter);
    }
    return parameters;
}

static struct variable read_variable(const struct location_site *site, Dwarf_Die *die, size_t index,
                                     struct arena *arena)
{
    const struct type *type = type_of(site->binary, die);
    return (struct variable){dwarf_diename(die) ?: argument_name(index, arena), type,
                             .location = location_from_die(site, die, type->size, arena)};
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
    g_autoptr(GArray) parameters = list_parameters(function, false);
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

/* Replaces what DWARF gave by what the convention says, unless they disagree: gcc does not mark ms_abi. */
static void place_by_convention(struct function *function, GArray *parameters, struct variable *items,
                                struct arena *arena)
{
    struct abi_call call = abi_call_begin(type_of(function->binary, &function->die), function->is_llvm);
    g_autofree const struct location **locations = g_new0(const struct location *, parameters->len);
    bool promotes = function->language != DW_LANG_C_plus_plus && function->language != DW_LANG_C_plus_plus_11 &&
                    function->language != DW_LANG_C_plus_plus_14 && !die_flag(&function->die, DW_AT_prototyped);
    for (size_t i = 0; i < parameters->len; i++) {
        Dwarf_Die *placed = &g_array_index(parameters, struct parameter, i).placed;
        locations[i] = abi_next_argument(&call, items[i].type, arena);
        if (!function->is_llvm && starts_in_another_register(locations[i], items[i].location))
            return;
        /* LLVM's callers do not pass what the function never uses; without a prototype, a float comes as a double. */
        if ((function->is_llvm && function->is_optimised && !dwarf_hasattr(placed, DW_AT_location)) ||
            (promotes && items[i].type->kind == TYPE_FLOAT && items[i].type->size == sizeof(float)))
            locations[i] = NULL;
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

static bool only_masks_register(struct program program)
{
    const struct vm_op *ops = program.ops;
    for (size_t i = 1; i < program.length; i++)
        if (ops[i].code != OP_CONSTANT && ops[i].code != OP_AND && ops[i].code != OP_ZERO_EXTEND)
            return false;
    return ops->code == OP_REGISTER && !ops->value;
}

/*
 * LLVM drops empty ranges, so what is constant or computed at the entry may be what the first statement has made of
 * the parameter. Only a value that comes as a single bit is computed without having changed.
 */
static bool may_be_later_value(const struct variable *variable)
{
    const struct location *location = variable->location;
    bool may_be_bit = variable->type->size == 1 && variable->type->kind != TYPE_INTEGER;
    for (size_t i = 0; location && i < location->count; i++) {
        const struct piece *piece = &location->pieces[i];
        if (piece->kind == PIECE_CONSTANT ||
            (piece->kind == PIECE_COMPUTED && !(may_be_bit && only_masks_register(piece->program))))
            return true;
    }
    return false;
}

/* What is to be believed of a location that DWARF gives for the entry. */
static const struct location *vet_at_entry(const struct function *function, const struct location_site *site,
                                           Dwarf_Die *die, const struct variable *variable, struct arena *arena)
{
    const struct location *location = variable->location;
    if (function->is_llvm && may_be_later_value(variable))
        return NULL;
    if (!dwarf_hasattr(die, DW_AT_location))
        return location;
    if (location && (location_is_list(die) || needs_only_argument_registers(location)))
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
            if (!item->location || item->location->pieces->kind != PIECE_REGISTER)
                continue;
            uint32_t bit = UINT32_C(1) << item->location->pieces->number;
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
    g_autoptr(GArray) parameters = list_parameters(&function->die, false);
    struct location_site site = {function->binary, &function->die, function->entry, function->entry, true, true};
    struct variable *items = arena_new(arena, struct variable, parameters->len);
    for (size_t i = 0; i < parameters->len; i++) {
        Dwarf_Die *placed = &g_array_index(parameters, struct parameter, i).placed;
        items[i] = read_variable(&site, placed, i, arena);
        items[i].location = vet_at_entry(function, &site, placed, &items[i], arena);
    }
    if (function->is_llvm)
        drop_shared_registers(items, parameters->len);
    if (follows_abi && is_c_family(function) && has_normal_convention(function) && !may_be_rewritten(function))
        place_by_convention(function, parameters, items, arena);
    return named_apart(items, parameters->len, arena);
}

struct variables variables_at_entry(struct binary *binary, uint64_t entry, bool follows_abi, struct arena *arena)
{
    struct function function;
    if (find_function(binary, entry, &function))
        return parameters_at_entry(&function, follows_abi, arena);
    struct variable *items = arena_new(arena, struct variable, ABI_ARGUMENT_REGISTERS);
    for (unsigned i = 0; i < ABI_ARGUMENT_REGISTERS; i++) {
        items[i].name = argument_name(i, arena);
        items[i].location = follows_abi ? abi_argument_register(i, binary_is_go(binary), arena) : NULL;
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
    struct location_site site = {binary, function, address, address, function && starts_at(function, address), true};
    return read_parameters(&site, copy, arena);
}

static void append_locals(const struct location_site *site, Dwarf_Die *scope, GArray *found, struct arena *arena)
{
    Dwarf_Die child;
    FOR_EACH_CHILD (child, scope) {
        if (dwarf_tag(&child) != DW_TAG_variable || !dwarf_diename(&child) || found->len == MAX_LOCALS ||
            die_flag(&child, DW_AT_declaration) || die_flag(&child, DW_AT_artificial))
            continue;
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
    if (site->is_entry && describe_function(site->binary, site->address, scope, &function))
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
                                 .is_entry = pc == address && starts_at(function, address)};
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

/* Go's and Rust's own conventions agree with C's about a first result that is one word. */
static bool result_follows_convention(struct function *function, const struct type *type)
{
    if (!has_normal_convention(function))
        return false;
    if (function->language == DW_LANG_Go)
        return function->go_uses_registers && (type_is_word(type) || (type->kind == TYPE_FLOAT));
    if (function->language == DW_LANG_Rust)
        return function->marks_changes && (type_is_word(type) || type->kind == TYPE_FLOAT);
    return is_c_family(function) && (!may_be_rewritten(function) || (function->marks_changes && type_is_word(type)));
}

/* Of gcc's clones, those made only for constant arguments still return what the function does. */
static bool keeps_result(struct binary *binary, uint64_t entry)
{
    const struct symbol *symbol = binary_function_at(binary, entry);
    return symbol && g_regex_match_simple("^[^.]+(\\.constprop\\.[0-9]+)+$", symbol->name, G_REGEX_RAW, 0);
}

const struct variable *variable_result(struct binary *binary, uint64_t entry, bool follows_abi, struct arena *arena)
{
    struct variable *result = arena_new(arena, struct variable, 1);
    struct function function;
    follows_abi = follows_abi || keeps_result(binary, entry);
    if (!find_function(binary, entry, &function)) {
        result->location = follows_abi ? abi_result(type_integer(sizeof(uint64_t), true), arena) : NULL;
        return result;
    }
    g_autoptr(GArray) go_results = list_parameters(&function.die, true);
    result->type =
        type_of(binary, go_results->len ? &g_array_index(go_results, struct parameter, 0).declared : &function.die);
    if (result->type == &type_void)
        return NULL;
    if (follows_abi && result_follows_convention(&function, result->type))
        result->location = abi_result(result->type, arena);
    return result;
}

char *function_signature(struct binary *binary, uint64_t entry)
{
    struct function function;
    if (!find_function(binary, entry, &function))
        return NULL;
    const struct symbol *symbol = binary_function_at(binary, entry);
    Dwarf_Die origin = die_origin(&function.die);
    g_autofree char *name = symbol ? name_bare(symbol->name) : g_strdup(dwarf_diename(&origin));
    return type_function_declaration(&origin, name);
}
