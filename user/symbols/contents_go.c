/* Go's strings, slices and interfaces. */
#include "symbols/contents_units.h"
#include "symbols/dies.h"

bool recognise_go(const struct type *type, struct contents *out, struct arena *arena G_GNUC_UNUSED)
{
    enum {
        KIND_SLICE = 23,
        KIND_STRING = 24,
    };
    Dwarf_Die die = type->die;
    const char *name = dwarf_diename(&die) ?: "";
    if (die_language(&die) != DW_LANG_Go)
        return false;
    uint64_t kind = die_number_or(&die, DW_AT_GO_KIND, 0);
    if (kind == KIND_SLICE || kind == KIND_STRING)
        return unit_take_extent(type, "array|str", "len", kind == KIND_STRING, out);
    out->kind = CONTENTS_INTERFACE;
    out->has_methods = g_str_equal(name, "runtime.iface");
    return type->size == 2 * sizeof(uint64_t) && (out->has_methods || g_str_equal(name, "runtime.eface"));
}
