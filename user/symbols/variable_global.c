#include "symbols/variable_global.h"

#include <string.h>

#include "arch/thread_locals.h"
#include "symbols/dies.h"
#include "symbols/location.h"
#include "symbols/names.h"
#include "symbols/relocations.h"
#include "symbols/source.h"
#include "symbols/split_units.h"
#include "symbols/symbol_table.h"
#include "symbols/type.h"

enum {
    MAX_NESTING = 32
};

struct search {
    struct location_site site;
    const char *name, *last_part;
    bool wants_type;
    struct arena *arena;
    GString *path;       /* the namespaces and classes around the entry at hand, each after "::" */
    GHashTable *visited; /* units */
    GHashTable *members; /* declarations that have the name, which a definition elsewhere may refer to */
    enum global_lookup outcome;
    bool is_exact; /* what was found has no namespaces beyond those in the name */
    struct variable found;
    uint64_t identity; /* the same for two entries that describe one thing */
};

static void offer(struct search *search, struct variable variable, uint64_t identity, bool is_exact)
{
    if (search->outcome == GLOBAL_MISSING || is_exact > search->is_exact) {
        search->outcome = GLOBAL_FOUND;
        search->found = variable;
        search->identity = identity;
        search->is_exact = is_exact;
    } else if (is_exact == search->is_exact && identity != search->identity) {
        search->outcome = GLOBAL_AMBIGUOUS;
    }
}

static bool take_if_slot_of(const struct relocation *relocation, void *user)
{
    struct relocation *wanted = user;
    if (relocation->is_got_slot && relocation->value == wanted->value)
        *wanted = *relocation;
    return !wanted->is_got_slot;
}

/* A program may hold its own copy of a library's variable, and then only the library's GOT says where that is. */
static bool find_got_slot(struct binary *binary, uint64_t address, uint64_t *slot)
{
    struct relocation wanted = {.value = address};
    relocations_walk(binary, take_if_slot_of, &wanted);
    *slot = wanted.address;
    return wanted.is_got_slot;
}

static void offer_located(struct search *search, struct variable variable, bool is_exact)
{
    const struct type *type = variable.type;
    const struct piece *piece = variable.location ? variable.location->pieces : NULL;
    uint64_t identity = 0, slot;
    if (piece && piece->kind == PIECE_CONSTANT)
        memcpy(&identity, piece->bytes, MIN(piece->size, sizeof(identity)));
    else if (piece && piece->program.length)
        identity = piece->program.ops->value + search->site.pc;
    if (piece && piece->kind == PIECE_MEMORY && piece->program.ops->code == OP_REGISTER &&
        find_got_slot(search->site.binary, identity, &slot)) {
        g_autoptr(GArray) code = code_new();
        code_emit(code, OP_REGISTER, REGISTER_PC, slot - search->site.pc);
        code_emit(code, OP_LOAD, sizeof(uint64_t), 0);
        variable.location = location_of_code(PIECE_MEMORY, code, type->size, search->arena);
    }
    offer(search, variable, identity, is_exact);
}

static void offer_variable(struct search *search, Dwarf_Die *die, bool is_exact)
{
    const struct type *type = type_of(search->site.binary, die);
    const struct location *location = location_from_die(&search->site, die, type->size, search->arena);
    offer_located(search, (struct variable){search->name, type, .location = location}, is_exact);
}

/* A symbol has only a size: it is an integer if it could be one, and else bytes. */
static struct variable variable_of_symbol(struct search *search, const GArray *address, uint64_t size)
{
    bool is_word = size == 1 || size == 2 || size == 4 || size == 8;
    const struct type *type = is_word ? type_integer(size, true)
                                      : type_array_of(type_integer(1, false), MIN(size, UINT32_MAX), search->arena);
    return (struct variable){search->name, type, location_of_code(PIECE_MEMORY, address, type->size, search->arena),
                             .may_be_pointer = size == sizeof(uint64_t)};
}

static bool is_named_data(const struct symbol *symbol, const char *name)
{
    if (symbol->kind != SYMBOL_DATA || !symbol->size || !name_is_mangled(symbol->name))
        return symbol->kind == SYMBOL_DATA && symbol->size && g_str_equal(symbol->name, name);
    const char *separator = strrchr(name, ':');
    g_autofree char *bare = strstr(symbol->name, separator ? separator + 1 : name) ? name_bare(symbol->name) : NULL;
    return g_strcmp0(bare, name) == 0;
}

static void search_symbols(struct search *search)
{
    struct binary *binary = search->site.binary;
    g_autoptr(GArray) address = code_new();
    size_t count;
    const struct symbol *symbols = binary_symbols(binary, &count);
    for (size_t i = 0; i < count; i++) {
        if (!is_named_data(&symbols[i], search->name))
            continue;
        g_array_set_size(address, 0);
        code_emit(address, OP_REGISTER, REGISTER_PC, symbols[i].address - search->site.pc);
        offer_located(search, variable_of_symbol(search, address, symbols[i].size), true);
    }
    struct symbol own;
    if (search->outcome != GLOBAL_MISSING || !binary_find_thread_local(binary, search->name, &own))
        return;
    code_emit(address, OP_CONSTANT, 0, own.address);
    bool is_placed = thread_locals_emit_start(binary, search->site.pc, address);
    code_op(address, OP_ADD);
    struct variable variable = variable_of_symbol(search, address, own.size);
    variable.location = is_placed ? variable.location : NULL;
    offer(search, variable, own.address, true);
}

bool global_has_symbol(struct binary *binary, const char *name)
{
    size_t count;
    const struct symbol *symbols = binary_symbols(binary, &count);
    for (size_t i = 0; i < count; i++) {
        if (is_named_data(&symbols[i], name))
            return true;
    }
    return binary_find_thread_local(binary, name, &(struct symbol){0});
}

/* C gives an enumerator the type int wherever it fits. */
static void offer_enumerator(struct search *search, Dwarf_Die *enumeration, bool is_exact)
{
    const struct type *type = type_from_die(search->site.binary, enumeration);
    for (size_t i = 0; type->kind == TYPE_ENUM && i < type->count; i++) {
        const uint64_t *value = &type->enumerators[i].value;
        if (!g_str_equal(type->enumerators[i].name, search->last_part))
            continue;
        bool fits = type->is_signed ? (int64_t)*value == (int32_t)*value : *value <= INT32_MAX;
        struct variable variable = {.name = search->name, .type = fits ? type_integer(sizeof(int), true) : type};
        struct piece piece = {PIECE_CONSTANT, .size = variable.type->size, .bytes = (const uint8_t *)value};
        variable.location = location_new(&piece, 1, search->arena);
        offer(search, variable, *value, is_exact);
    }
}

static void offer_type(struct search *search, Dwarf_Die *die, bool is_exact)
{
    const struct type *type = type_from_die(search->site.binary, die);
    uint64_t layout = type->size;
    for (size_t i = 0; type->kind == TYPE_STRUCT && i < type->count; i++)
        layout = layout * 31 + g_str_hash(type->members[i].name ?: "") + type->members[i].offset;
    if (type->kind != TYPE_OPAQUE)
        offer(search, (struct variable){.type = type}, layout, is_exact);
}

/* Whether the name is the end of the path's first `length` bytes followed by the name's last part. */
static bool is_within(const struct search *search, size_t length, bool *is_exact)
{
    size_t wanted = search->last_part - search->name;
    *is_exact = length == wanted;
    if (!wanted)
        return true;
    const char *start = search->path->str + length - MIN(length, wanted);
    return length >= wanted && g_str_has_prefix(start, "::") && memcmp(start + 2, search->name, wanted - 2) == 0;
}

static void consider(struct search *search, Dwarf_Die *die, Dwarf_Die *parent, size_t outer_length)
{
    int tag = dwarf_tag(die);
    bool is_exact, matches = is_within(search, search->path->len, &is_exact);
    Dwarf_Die declaration;
    if (search->wants_type) {
        if (matches && (tag == DW_TAG_structure_type || tag == DW_TAG_class_type || tag == DW_TAG_union_type ||
                        tag == DW_TAG_enumeration_type || tag == DW_TAG_typedef))
            offer_type(search, die, is_exact);
    } else if (tag == DW_TAG_enumerator) {
        bool is_exact_outside = false;
        if (!die_flag(parent, DW_AT_enum_class) && is_within(search, outer_length, &is_exact_outside))
            matches = true;
        if (matches)
            offer_enumerator(search, parent, is_exact || is_exact_outside);
    } else if (tag == DW_TAG_variable || (tag == DW_TAG_member && dwarf_hasattr(die, DW_AT_declaration))) {
        if (die_follow(die, DW_AT_specification, &declaration) && search->path->len == 0) {
            void *exactness = g_hash_table_lookup(search->members, declaration.addr);
            matches = exactness;
            is_exact = GPOINTER_TO_INT(exactness) == 2;
        }
        if (matches && (dwarf_hasattr(die, DW_AT_location) || dwarf_hasattr(die, DW_AT_const_value)))
            offer_variable(search, die, is_exact);
        else if (matches)
            g_hash_table_insert(search->members, die->addr, GINT_TO_POINTER(1 + is_exact));
    }
}

static void search_scope(struct search *search, Dwarf_Die *scope, size_t outer_length, unsigned nesting)
{
    Dwarf_Die child, imported;
    size_t length = search->path->len;
    if (nesting == MAX_NESTING)
        return;
    FOR_EACH_CHILD (child, scope) {
        int tag = dwarf_tag(&child);
        if (tag == DW_TAG_imported_unit && die_follow(&child, DW_AT_import, &imported) &&
            g_hash_table_add(search->visited, imported.addr))
            search_scope(search, &imported, length, nesting + 1);
        if (tag == DW_TAG_subprogram || (tag == DW_TAG_member && !dwarf_hasattr(&child, DW_AT_declaration)))
            continue;
        const char *name = dwarf_diename(&child);
        if (name && g_str_equal(name, search->last_part))
            consider(search, &child, scope, outer_length);
        if (tag == DW_TAG_namespace || tag == DW_TAG_structure_type || tag == DW_TAG_class_type ||
            tag == DW_TAG_enumeration_type) {
            if (name)
                g_string_append(g_string_append(search->path, "::"), name);
            search_scope(search, &child, length, nesting + 1);
            g_string_truncate(search->path, length);
        }
    }
}

static void search_unit(struct search *search, Dwarf_Die *unit)
{
    Dwarf_Die entries = split_unit_entries(search->site.binary, unit);
    if (g_hash_table_add(search->visited, entries.addr))
        search_scope(search, &entries, 0, 0);
}

static void search_binary(struct search *search)
{
    struct binary *binary = search->site.binary;
    Dwarf *dwarf = binary ? binary_dwarf(binary) : NULL;
    g_autoptr(GString) path = g_string_new("");
    g_autoptr(GHashTable) visited = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) members = g_hash_table_new(NULL, NULL);
    search->path = path;
    search->visited = visited;
    search->members = members;
    const char *separator = g_strrstr(search->name, "::");
    search->last_part = separator ? separator + 2 : search->name;
    search->outcome = GLOBAL_MISSING;
    if (!dwarf)
        return;
    Dwarf_Die unit;
    if (source_unit_at(binary, search->site.address, &unit))
        search_unit(search, &unit);
    if (search->outcome != GLOBAL_MISSING)
        return;
    for (Dwarf_CU *at = NULL; dwarf_get_units(dwarf, at, &at, NULL, NULL, &unit, NULL) == 0;)
        if (unit.addr)
            search_unit(search, &unit);
}

enum global_lookup global_find_variable(struct binary *binary, uint64_t address, const char *name,
                                        struct variable *found, struct arena *arena)
{
    struct search search = {.site = {binary, NULL, address, .pc = address}, .name = name, .arena = arena};
    search_binary(&search);
    if (binary && search.outcome == GLOBAL_MISSING)
        search_symbols(&search);
    *found = search.found;
    return search.outcome;
}

const struct type *global_find_type(struct binary *binary, uint64_t address, const char *name)
{
    struct search search = {.site = {binary, NULL, address, .pc = address}, .name = name, .wants_type = true};
    search_binary(&search);
    return search.outcome == GLOBAL_FOUND ? search.found.type : NULL;
}
