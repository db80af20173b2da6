#include "symbols/go_types.h"

#include "symbols/binary_parts.h"
#include "symbols/dies.h"
#include "symbols/symbol_table.h"

struct go_types {
    GHashTable *offsets; /* an address -> the offset of its entry */
    GArray *plain_errors;
};

static void add_unit(struct go_types *types, Dwarf_Die *unit, uint64_t base)
{
    static const char *const plain_errors[] = {"*errors.errorString", "*fmt.wrapError", "*fmt.wrapErrors", NULL};
    Dwarf_Die child;
    FOR_EACH_CHILD (child, unit) {
        Dwarf_Attribute attribute;
        Dwarf_Addr place;
        if (dwarf_formaddr(dwarf_attr(&child, DW_AT_GO_RUNTIME_TYPE, &attribute), &place) != 0 || !place)
            continue;
        uint64_t address = place < base ? base + place : place;
        g_hash_table_insert(types->offsets, GSIZE_TO_POINTER(address), GSIZE_TO_POINTER(dwarf_dieoffset(&child)));
        if (g_strv_contains(plain_errors, dwarf_diename(&child) ?: ""))
            g_array_append_val(types->plain_errors, address);
    }
}

static void *load_types(struct binary *binary)
{
    struct go_types *types = g_new(struct go_types, 1);
    *types = (struct go_types){g_hash_table_new(NULL, NULL), g_array_new(false, false, sizeof(uint64_t))};
    size_t count;
    const struct symbol *symbols = binary_symbols(binary, &count), *first = symbols;
    while (first < symbols + count && !g_str_equal(first->name, "runtime.types"))
        first++;
    Dwarf *dwarf = first < symbols + count ? binary_dwarf(binary) : NULL;
    Dwarf_Die root;
    for (Dwarf_CU *unit = NULL; dwarf && dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &root, NULL) == 0;) {
        if (root.addr && dwarf_srclang(&root) == DW_LANG_Go)
            add_unit(types, &root, first->address);
    }
    return types;
}

static void types_destroy(void *pointer)
{
    struct go_types *types = pointer;
    g_hash_table_unref(types->offsets);
    g_array_unref(types->plain_errors);
    g_free(types);
}

static const struct go_types *types_of(struct binary *binary)
{
    static const char key;
    return binary_cached(binary, &key, load_types, types_destroy);
}

const struct type *go_type_at(struct binary *binary, uint64_t address)
{
    Dwarf_Off offset = GPOINTER_TO_SIZE(g_hash_table_lookup(types_of(binary)->offsets, GSIZE_TO_POINTER(address)));
    Dwarf_Die die;
    return offset && dwarf_offdie(binary_dwarf(binary), offset, &die) ? type_from_die(binary, &die) : NULL;
}

bool go_type_is_direct(const struct type *type)
{
    while (type->size == sizeof(uint64_t) && type->kind >= TYPE_STRUCT && type->count == 1)
        type = type->kind == TYPE_ARRAY ? type->target : type->members->type;
    return type->size == sizeof(uint64_t) && (type->kind == TYPE_POINTER || type->kind == TYPE_OPAQUE);
}

const GArray *go_plain_error_types(struct binary *binary)
{
    return types_of(binary)->plain_errors;
}
