#include "symbols/dies.h"

#include "symbols/names.h"

#include "base/log.h"

enum {
    MAX_REFERENCE_CHAIN = 16,
    MAX_PARAMETERS = 128,
};

void dies_walk(Dwarf_Die *root, die_visitor *visit, void *user)
{
    Dwarf_Die path[DIES_MAX_DEPTH];
    path[0] = *root;
    size_t depth = dwarf_child(root, &path[1]) == 0;
    /* Entries lie in the order of the walk. One that does not comes from a false DW_AT_sibling. */
    for (const char *last = root->addr; depth && (const char *)path[depth].addr > last;) {
        last = path[depth].addr;
        if (visit(path, depth, user) && depth + 1 < DIES_MAX_DEPTH &&
            dwarf_child(&path[depth], &path[depth + 1]) == 0) {
            depth++;
            continue;
        }
        while (depth && dwarf_siblingof(&path[depth], &path[depth]) != 0)
            depth--;
    }
}

bool dies_next_unit(Dwarf *dwarf, Dwarf_CU **unit, Dwarf_Die *root)
{
    uint8_t type;
    while (dwarf_get_units(dwarf, *unit, unit, NULL, &type, root, NULL) == 0)
        if ((type == DW_UT_compile || type == DW_UT_skeleton) && root->addr &&
            (dwarf_hasattr(root, DW_AT_low_pc) || dwarf_hasattr(root, DW_AT_ranges)))
            return true;
    return false;
}

static void append_if_parameter(Dwarf_Die *die, GArray *parameters)
{
    static bool has_warned;
    if (dwarf_tag(die) != DW_TAG_formal_parameter)
        return;
    if (parameters->len < MAX_PARAMETERS)
        g_array_append_vals(parameters, die, 1);
    else
        log_warning_once(&has_warned, "a function has more than %d parameters; the rest are left out", MAX_PARAMETERS);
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
    for (int i = 0;
         i < MAX_REFERENCE_CHAIN && dwarf_formref_die(dwarf_attr(&origin, DW_AT_abstract_origin, &attribute), &next);
         i++)
        origin = next;
    return origin;
}

int die_language(Dwarf_Die *die)
{
    Dwarf_Die unit;
    return dwarf_diecu(die, &unit, NULL, NULL) ? dwarf_srclang(&unit) : -1;
}

bool language_is_c(int language)
{
    return language == DW_LANG_C89 || language == DW_LANG_C || language == DW_LANG_C99 || language == DW_LANG_C11;
}

bool language_is_cxx(int language)
{
    return language == DW_LANG_C_plus_plus || language == DW_LANG_C_plus_plus_03 ||
           language == DW_LANG_C_plus_plus_11 || language == DW_LANG_C_plus_plus_14;
}

const char *die_file(Dwarf_Die *die, unsigned attribute)
{
    Dwarf_Attribute found;
    Dwarf_Word index;
    Dwarf_Die unit;
    Dwarf_Half version;
    Dwarf_Files *files;
    /* The index counts in the table of the unit that has the attribute, which under LTO is not the entry's own. */
    if (dwarf_formudata(dwarf_attr_integrate(die, attribute, &found), &index) != 0 ||
        !dwarf_cu_die(found.cu, &unit, &version, NULL, NULL, NULL, NULL, NULL) || (index == 0 && version < 5) ||
        dwarf_getsrcfiles(&unit, &files, NULL) != 0)
        return NULL;
    return dwarf_filesrc(files, index, NULL, NULL);
}

Dwarf_Die die_declaration(Dwarf_Die *function)
{
    Dwarf_Die die = *function, next;
    Dwarf_Attribute storage;
    for (int i = 0; i < MAX_REFERENCE_CHAIN; i++) {
        Dwarf_Attribute *reference =
            dwarf_attr(&die, DW_AT_abstract_origin, &storage) ?: dwarf_attr(&die, DW_AT_specification, &storage);
        if (!dwarf_formref_die(reference, &next))
            break;
        die = next;
    }
    return die;
}

const char *die_linkage_name(Dwarf_Die *function)
{
    Dwarf_Attribute storage;
    return dwarf_formstring(dwarf_attr_integrate(function, DW_AT_linkage_name, &storage)
                                ?: dwarf_attr_integrate(function, DW_AT_MIPS_linkage_name, &storage));
}

static bool find_child_around(Dwarf_Die *parent, const void *entry, Dwarf_Die *child)
{
    if (dwarf_child(parent, child) != 0)
        return false;
    for (Dwarf_Die next; dwarf_siblingof(child, &next) == 0 && (const char *)next.addr <= (const char *)entry;)
        *child = next;
    return true;
}

static void append_scope(GString *name, Dwarf_Die *scope)
{
    const char *own = dwarf_diename(scope);
    switch (dwarf_tag(scope)) {
    case DW_TAG_namespace:
        g_string_append_printf(name, "%s::", own ?: "(anonymous namespace)");
        break;
    case DW_TAG_class_type:
    case DW_TAG_structure_type:
    case DW_TAG_union_type:
    case DW_TAG_subprogram:
        g_string_append_printf(name, "%s::", own ?: "{unnamed}");
        break;
    default:
        break;
    }
}

static bool has_scopes(Dwarf_Die *function)
{
    int language = die_language(function);
    return !language_is_c(language) && language != DW_LANG_Go;
}

/* Appends the scopes around an entry, and gives the tag of the innermost. */
static int append_scopes(GString *name, Dwarf_Die *die)
{
    Dwarf_Die parent, scope;
    if (!dwarf_diecu(die, &parent, NULL, NULL))
        return DW_TAG_compile_unit;
    for (size_t depth = 0;
         depth < DIES_MAX_DEPTH && find_child_around(&parent, die->addr, &scope) && scope.addr != die->addr; depth++) {
        append_scope(name, &scope);
        parent = scope;
    }
    return dwarf_tag(&parent);
}

char *die_scopes(Dwarf_Die *die)
{
    GString *scopes = g_string_new(NULL);
    Dwarf_Die declaration = die_declaration(die);
    append_scopes(scopes, &declaration);
    return g_string_free(scopes, false);
}

char *die_function_name(Dwarf_Die *function)
{
    const char *linkage_name = die_linkage_name(function), *own = dwarf_diename(function);
    if (linkage_name && (name_is_mangled(linkage_name) || !own))
        return name_bare(linkage_name);
    if (!own || !has_scopes(function))
        return g_strdup(own);
    /* gcc gives no linkage name to what is local to a file, so the name comes from the scopes around it. */
    GString *name = g_string_new(NULL);
    Dwarf_Die declaration = die_declaration(function);
    bool is_in_namespace = append_scopes(name, &declaration) == DW_TAG_namespace;
    /* What other files can call and is not mangled is extern "C", and its symbol has no namespace. */
    if (is_in_namespace && !strchr(own, '<') && dwarf_hasattr_integrate(function, DW_AT_external))
        g_string_truncate(name, 0);
    return g_string_free(g_string_append(name, own), false);
}
