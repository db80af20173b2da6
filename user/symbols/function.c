#include "symbols/function.h"

#include <stdlib.h>
#include <string.h>

#include "symbols/names.h"
#include "symbols/source.h"
#include "symbols/symbol_table.h"

enum {
    /* From LLVM 15 on, a function that has lost its result is marked DW_CC_nocall. */
    FIRST_CLANG_TO_MARK_CHANGES = 15,
    FIRST_RUST_TO_MARK_CHANGES = 65,
};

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
    /* Go keeps its types in one unit, and describes its assembly as functions without parameters too. */
    if (dwarf_srclang(unit) == DW_LANG_Go && !parameters->len)
        return !g_str_has_suffix(die_file(&origin, DW_AT_decl_file) ?: ".s", ".s");
    return dwarf_srclang(unit) != DW_LANG_Mips_Assembler &&
           (parameters->len || die_flag(function, DW_AT_prototyped) || dwarf_hasattr_integrate(function, DW_AT_type) ||
            unit_has_types(unit));
}

bool function_starts_at(Dwarf_Die *function, uint64_t address)
{
    Dwarf_Addr base, start, end;
    return (dwarf_entrypc(function, &start) == 0 || dwarf_ranges(function, 0, &base, &start, &end) > 0) &&
           start == address;
}

bool function_is_go(struct binary *binary, uint64_t address)
{
    if (!binary_is_go(binary))
        return false;
    const struct symbol *symbol = binary_function_at(binary, address);
    return !symbol || strchr(symbol->name, '.');
}

static const char *producer_of(Dwarf_Die *unit)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(unit, DW_AT_producer, &attribute)) ?: "";
}

bool function_is_from_llvm(Dwarf_Die *die)
{
    Dwarf_Die unit;
    return dwarf_diecu(die, &unit, NULL, NULL) && strstr(producer_of(&unit), "clang");
}

static long number_after(const char *text, const char *words)
{
    const char *found = strstr(text, words);
    return found ? strtol(found + strlen(words), NULL, 10) : 0;
}

bool function_describe(struct binary *binary, uint64_t entry, Dwarf_Die *die, struct function *function)
{
    Dwarf_Die unit;
    if (!function_starts_at(die, entry) || !dwarf_diecu(die, &unit, NULL, NULL) || !is_described(die, &unit))
        return false;
    /* After link-time optimisation, the unit that knows the language is that of the origin. */
    Dwarf_Die origin = die_origin(die);
    dwarf_diecu(&origin, &unit, NULL, NULL);
    if (!dwarf_hasattr(&unit, DW_AT_language))
        dwarf_diecu(die, &unit, NULL, NULL);
    const char *producer = producer_of(&unit);
    *function = (struct function){
        .binary = binary,
        .entry = entry,
        .die = *die,
        .language = dwarf_srclang(&unit),
        .is_llvm = function_is_from_llvm(&unit),
        .is_optimised = dwarf_hasattr(die, DW_AT_call_all_calls) || dwarf_hasattr(die, DW_AT_GNU_all_call_sites),
        .marks_changes = number_after(producer, "clang version ") >= FIRST_CLANG_TO_MARK_CHANGES ||
                         number_after(producer, "rustc version 1.") >= FIRST_RUST_TO_MARK_CHANGES,
        .go_uses_registers = strstr(producer, "regabi"),
    };
    return true;
}

bool function_find(struct binary *binary, uint64_t entry, struct function *function)
{
    Dwarf_Die die;
    return source_function_at(binary, entry, &die) && function_describe(binary, entry, &die, function);
}

static bool is_c_family(const struct function *function)
{
    return language_is_c(function->language) || language_is_cxx(function->language) ||
           function->language == DW_LANG_ObjC;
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

GArray *function_parameters(Dwarf_Die *function, bool go_results)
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

/* Rust's own convention agrees with C's about a first result that is one word. */
bool function_result_follows_convention(struct function *function, const struct type *type)
{
    if (!has_normal_convention(function))
        return false;
    if (function->language == DW_LANG_Rust)
        return function_keeps_rust_result(function) && (type_is_word(type) || type->kind == TYPE_FLOAT);
    return is_c_family(function) && (!may_be_rewritten(function) || (function->marks_changes && type_is_word(type)));
}

bool function_keeps_rust_result(struct function *function)
{
    return function->language == DW_LANG_Rust && function->marks_changes && has_normal_convention(function);
}

bool function_arguments_follow_convention(struct function *function)
{
    return is_c_family(function) && has_normal_convention(function) && !may_be_rewritten(function);
}

char *function_signature(struct binary *binary, uint64_t entry)
{
    struct function function;
    if (!function_find(binary, entry, &function))
        return NULL;
    const struct symbol *symbol = binary_function_at(binary, entry);
    Dwarf_Die origin = die_origin(&function.die);
    g_autofree char *name = symbol ? name_bare(symbol->name) : g_strdup(dwarf_diename(&origin));
    return type_function_declaration(&origin, name);
}
