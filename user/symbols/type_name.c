/* Types spelled as C declares them, from the name outwards. */
#include "symbols/dies.h"
#include "symbols/type.h"

/* A declaration stops after this many entries, since damaged DWARF can hold cycles. */
enum {
    MAX_ENTRIES = 256
};

static void declare(Dwarf_Die *type, GString *text, int *budget);

static void declare_target(Dwarf_Die *owner, GString *text, int *budget)
{
    Dwarf_Die target;
    declare(die_follow(owner, DW_AT_type, &target) ? &target : NULL, text, budget);
}

static void prepend_word(GString *text, const char *word)
{
    if (text->len && text->str[0] != '[')
        g_string_prepend_c(text, ' ');
    g_string_prepend(text, word);
}

static void bind_pointer_first(GString *text)
{
    if (text->str[0] == '*' || text->str[0] == '&')
        g_string_append_c(g_string_prepend_c(text, '('), ')');
}

static void declare_function(Dwarf_Die *function, GString *text, int *budget)
{
    g_autoptr(GArray) parameters = g_array_new(false, false, sizeof(Dwarf_Die));
    die_append_parameters(function, parameters);
    const char *separator = "";
    g_string_append_c(text, '(');
    for (size_t i = 0; i < parameters->len && 0 < *budget; i++) {
        Dwarf_Die *parameter = &g_array_index(parameters, Dwarf_Die, i);
        /* Go lists its results among the parameters. */
        if (die_flag(parameter, DW_AT_variable_parameter))
            continue;
        g_autoptr(GString) declared = g_string_new(dwarf_diename(parameter));
        declare_target(parameter, declared, budget);
        g_string_append_printf(text, "%s%s", separator, declared->str);
        separator = ", ";
    }
    Dwarf_Die child;
    FOR_EACH_CHILD (child, function)
        if (dwarf_tag(&child) == DW_TAG_unspecified_parameters && parameters->len)
            g_string_append(text, ", ...");
    g_string_append(text, !parameters->len && die_flag(function, DW_AT_prototyped) ? "void)" : ")");
    declare_target(function, text, budget);
}

static void declare_array(Dwarf_Die *array, GString *text, int *budget)
{
    Dwarf_Die child;
    bind_pointer_first(text);
    FOR_EACH_CHILD (child, array) {
        uint64_t count = die_element_count(&child);
        if (count)
            g_string_append_printf(text, "[%" G_GUINT64_FORMAT "]", count);
        else
            g_string_append(text, "[]");
    }
    declare_target(array, text, budget);
}

static void declare_qualified(Dwarf_Die *type, const char *qualifier, GString *text, int *budget)
{
    Dwarf_Die target;
    bool follows_star = die_follow(type, DW_AT_type, &target) && dwarf_tag(&target) == DW_TAG_pointer_type;
    if (follows_star)
        prepend_word(text, qualifier);
    declare_target(type, text, budget);
    if (!follows_star)
        prepend_word(text, qualifier);
}

static void declare_tagged(Dwarf_Die *type, const char *keyword, GString *text)
{
    prepend_word(text, dwarf_diename(type) ?: "{...}");
    if (language_is_c(die_language(type)) || !dwarf_diename(type))
        prepend_word(text, keyword);
}

static void declare(Dwarf_Die *type, GString *text, int *budget)
{
    if (!type || --*budget < 0)
        return prepend_word(text, type ? "..." : "void");
    int tag = dwarf_tag(type);
    if (tag == DW_TAG_structure_type || tag == DW_TAG_class_type)
        return declare_tagged(type, "struct", text);
    if (tag == DW_TAG_union_type || tag == DW_TAG_enumeration_type)
        return declare_tagged(type, tag == DW_TAG_union_type ? "union" : "enum", text);
    if (dwarf_diename(type))
        return prepend_word(text, dwarf_diename(type));
    switch (tag) {
    case DW_TAG_const_type:
        return declare_qualified(type, "const", text, budget);
    case DW_TAG_volatile_type:
        return declare_qualified(type, "volatile", text, budget);
    case DW_TAG_array_type:
        return declare_array(type, text, budget);
    case DW_TAG_subroutine_type:
        bind_pointer_first(text);
        return declare_function(type, text, budget);
    case DW_TAG_pointer_type:
    case DW_TAG_ptr_to_member_type:
        g_string_prepend_c(text, '*');
        break;
    case DW_TAG_reference_type:
    case DW_TAG_rvalue_reference_type:
        g_string_prepend(text, tag == DW_TAG_reference_type ? "&" : "&&");
        break;
    }
    declare_target(type, text, budget);
}

char *type_declaration(Dwarf_Die *type, const char *name)
{
    int budget = MAX_ENTRIES;
    GString *text = g_string_new(name);
    declare(type, text, &budget);
    return g_string_free(text, false);
}

char *type_function_declaration(Dwarf_Die *function, const char *name)
{
    int budget = MAX_ENTRIES;
    GString *text = g_string_new(name);
    declare_function(function, text, &budget);
    return g_string_free(text, false);
}
