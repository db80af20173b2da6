#include "symbols/type_die.h"

enum {
    MAX_PARAMETERS = 128,
    MAX_ORIGINS = 8,
};

static void append_if_parameter(Dwarf_Die *die, GArray *parameters)
{
    if (dwarf_tag(die) == DW_TAG_formal_parameter && parameters->len < MAX_PARAMETERS)
        g_array_append_vals(parameters, die, 1);
}

void die_append_parameters(Dwarf_Die *function, GArray *parameters)
{
    Dwarf_Die child, packed;
    FOR_EACH_CHILD (child, function) {
        append_if_parameter(&child, parameters);
        if (dwarf_tag(&child) == DW_TAG_GNU_formal_parameter_pack)
            FOR_EACH_CHILD (packed, &child)
                append_if_parameter(&packed, parameters);
    }
}

Dwarf_Die die_origin(Dwarf_Die *die)
{
    Dwarf_Die origin = *die, next;
    Dwarf_Attribute attribute;
    for (int i = 0; i < MAX_ORIGINS && dwarf_formref_die(dwarf_attr(&origin, DW_AT_abstract_origin, &attribute), &next);
         i++)
        origin = next;
    return origin;
}
