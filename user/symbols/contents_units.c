#include "symbols/contents_units.h"

#include "symbols/dies.h"

enum {
    MAX_SEARCHED_MEMBERS = 128
};

bool unit_is_class(const struct type *type, const char *scope, const char *name)
{
    Dwarf_Die die = type->die;
    const char *own = dwarf_diename(&die) ?: "";
    if (!g_str_has_prefix(own, name) || (own[strlen(name)] && own[strlen(name)] != '<'))
        return false;
    g_autofree char *scopes = die_scopes(&die);
    return g_str_has_prefix(scopes, scope);
}

static const char *arguments_of(const struct type *type)
{
    Dwarf_Die die = type->die;
    return strchr(dwarf_diename(&die) ?: "", '<') ?: "";
}

bool unit_is_of_char(const struct type *type)
{
    return g_str_has_prefix(arguments_of(type), "<char, std::") && strstr(arguments_of(type), "::allocator<char>");
}

bool unit_is_of_array(const struct type *type)
{
    return strstr(arguments_of(type), "[]");
}

bool unit_has_no_elements(const struct type *type)
{
    return g_str_has_suffix(arguments_of(type), ", 0UL>") || g_str_has_suffix(arguments_of(type), ", 0>");
}

bool unit_find_member(const struct type *type, const char *names, struct member *found)
{
    g_auto(GStrv) wanted = g_strsplit(names, "|", -1);
    struct member queue[MAX_SEARCHED_MEMBERS] = {{.type = type}};
    for (size_t next = 0, count = 1; next < count; next++) {
        const struct type *outer = queue[next].type;
        for (size_t i = 0; outer->kind == TYPE_STRUCT && i < outer->count; i++) {
            *found = outer->members[i];
            found->offset += queue[next].offset;
            if (found->name && g_strv_contains((const char *const *)wanted, found->name))
                return found->offset + found->type->size <= type->size;
            if (count < MAX_SEARCHED_MEMBERS)
                queue[count++] = *found;
        }
    }
    return false;
}

static bool find_pointer(struct member *member, unsigned *budget)
{
    const struct member outer = *member;
    for (size_t i = 0; outer.type->kind == TYPE_STRUCT && i < outer.type->count && *budget; i++) {
        *member = outer.type->members[i];
        member->offset += outer.offset;
        --*budget;
        if (find_pointer(member, budget))
            return true;
    }
    return outer.type->kind == TYPE_POINTER;
}

bool unit_take_pointer(const struct type *type, const char *names, struct contents *out)
{
    struct member member;
    if (!unit_find_member(type, names, &member) || !find_pointer(&member, &(unsigned){MAX_SEARCHED_MEMBERS}))
        return false;
    out->pointer = member.type;
    out->pointer_offset = member.offset;
    return true;
}

bool unit_take_extent(const struct type *type, const char *pointer_names, const char *count_names, bool may_be_text,
                      struct contents *out)
{
    struct member count;
    if (!unit_take_pointer(type, pointer_names, out) || !unit_find_member(type, count_names, &count) ||
        !type_is_word(count.type) || count.type->size != sizeof(uint64_t) || count.bit_size)
        return false;
    out->kind = may_be_text && type_target(out->pointer)->size == 1 ? CONTENTS_TEXT : CONTENTS_SEQUENCE;
    out->count_rule = count.type->kind == TYPE_POINTER ? COUNT_TO_END : COUNT_STORED;
    out->count = count.offset;
    return out->count_rule == COUNT_STORED || type_target(out->pointer)->size;
}

bool unit_take_span(const struct type *type, const char *pointer_names, const char *count_names, struct contents *out)
{
    if (type->size > sizeof(uint64_t))
        return unit_take_extent(type, pointer_names, count_names, false, out);
    Dwarf_Die die = type->die, child;
    out->kind = CONTENTS_SEQUENCE;
    out->count_rule = COUNT_FIXED;
    FOR_EACH_CHILD (child, &die) {
        out->count = die_number_or(&child, DW_AT_const_value, UINT64_MAX);
        if (dwarf_tag(&child) == DW_TAG_template_value_parameter)
            return out->count != UINT64_MAX && unit_take_pointer(type, pointer_names, out);
    }
    return false;
}

bool unit_take_wrapped(const struct type *type, const char *names, struct contents *out)
{
    out->kind = CONTENTS_WRAPPER;
    return unit_find_member(type, names, &out->wrapped) && out->wrapped.type->kind == TYPE_ARRAY;
}

bool unit_take_optional(const struct type *type, const char *value_names, const char *flag_names, struct contents *out,
                        struct arena *arena)
{
    struct member value, flag;
    if (!unit_find_member(type, value_names, &value) || !unit_find_member(type, flag_names, &flag) ||
        flag.type->kind != TYPE_BOOL)
        return false;
    value.name = NULL;
    struct variant variants[] = {{"nullopt", .has_tag = true},
                                 {NULL, true, true, arena_copy(arena, &value, sizeof value), 1}};
    out->tag_offset = flag.offset;
    out->tag_size = flag.type->size;
    unit_take_variants(type, variants, G_N_ELEMENTS(variants), out, arena);
    return true;
}

void unit_take_variants(const struct type *type, struct variant *variants, size_t count, struct contents *out,
                        struct arena *arena)
{
    out->kind = CONTENTS_VARIANTS;
    out->is_option = count == 2 && !variants[0].field_count && variants[1].field_count == 1;
    out->variants = arena_copy(arena, variants, count * sizeof *variants);
    out->variant_count = count;
    struct enumerator *names = arena_new(arena, struct enumerator, count);
    for (size_t i = 0; i < count; i++)
        names[i] = (struct enumerator){variants[i].name ?: "value", i};
    struct type enumeration = {TYPE_ENUM, type->name,     sizeof(int),         sizeof(int),
                               true,      .count = count, .enumerators = names};
    out->variant_names = arena_copy(arena, &enumeration, sizeof enumeration);
}
