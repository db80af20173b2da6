/* Rust's enums with data, its slices, and its crate `alloc`. */
#include "symbols/contents_units.h"
#include "symbols/dies.h"

enum {
    MAX_VARIANTS = 1024
};

static bool find_child(Dwarf_Die *parent, int tag, Dwarf_Die *found)
{
    Dwarf_Die child;
    FOR_EACH_CHILD (child, parent) {
        *found = child;
        if (dwarf_tag(found) == tag)
            return true;
    }
    return false;
}

static bool read_variant(const struct type *type, Dwarf_Die *die, size_t tag_size, struct variant *variant,
                         struct arena *arena)
{
    Dwarf_Die member;
    if (!find_child(die, DW_TAG_member, &member) || !dwarf_diename(&member))
        return false;
    const struct type *fields = type_of(type->binary, &member);
    *variant = (struct variant){arena_strdup(arena, dwarf_diename(&member)), dwarf_hasattr(die, DW_AT_discr_value),
                                word_extend(die_number_or(die, DW_AT_discr_value, 0), tag_size * 8, false),
                                fields->members, fields->count};
    return fields->kind == TYPE_STRUCT && die_number_or(&member, DW_AT_data_member_location, 0) == 0;
}

static bool take_enum(const struct type *type, struct contents *out, struct arena *arena)
{
    Dwarf_Die die = type->die, part, tag, child;
    if (!find_child(&die, DW_TAG_variant_part, &part))
        return false;
    if (die_follow(&part, DW_AT_discr, &tag)) {
        out->tag_offset = die_number_or(&tag, DW_AT_data_member_location, 0);
        out->tag_size = type_of(type->binary, &tag)->size;
        if (out->tag_size - 1 >= sizeof(uint64_t) || out->tag_offset > type->size)
            return false;
    }
    g_autoptr(GArray) variants = g_array_new(false, false, sizeof(struct variant));
    FOR_EACH_CHILD (child, &part) {
        struct variant variant;
        if (dwarf_tag(&child) != DW_TAG_variant)
            continue;
        if (variants->len == MAX_VARIANTS || !read_variant(type, &child, out->tag_size, &variant, arena))
            return false;
        g_array_append_val(variants, variant);
    }
    unit_take_variants(type, (struct variant *)(void *)variants->data, variants->len, out, arena);
    return variants->len == 1 || (variants->len && out->tag_size);
}

/* Its buffer is one of bytes, so the element's type is that of the template's first argument. */
static bool take_vector(const struct type *type, struct contents *out, struct arena *arena)
{
    Dwarf_Die die = type->die, argument;
    if (!unit_take_extent(type, "buf", "len", false, out) ||
        !find_child(&die, DW_TAG_template_type_parameter, &argument))
        return false;
    out->pointer = type_pointer_to(type_of(type->binary, &argument), arena);
    return true;
}

/* It points to its counts, and the value follows them. */
static bool take_counted_pointer(const struct type *type, struct contents *out, struct arena *arena)
{
    if (!unit_take_pointer(type, "ptr", out) || type_target(out->pointer)->kind != TYPE_STRUCT ||
        type->size != sizeof(uint64_t))
        return false;
    const struct type *block = type_target(out->pointer);
    for (size_t i = 0; i < block->count; i++) {
        const struct member *member = &block->members[i];
        if (g_strcmp0(member->name, "value") != 0 && g_strcmp0(member->name, "data") != 0)
            continue;
        out->kind = CONTENTS_OWNER;
        out->target_offset = member->offset;
        out->pointer = type_pointer_to(member->type, arena);
        return true;
    }
    return false;
}

/* Any pointer to something without a size has these two members. */
static bool take_slice(const struct type *type, struct contents *out, struct arena *arena)
{
    static const char *const texts[] = {"&str", "&mut str", "alloc::boxed::Box<str,", "&std::path::Path",
                                        "&std::ffi::os_str::OsStr"};
    static const char *const slices[] = {"&[", "&mut [", "alloc::boxed::Box<["};
    Dwarf_Die die = type->die;
    const char *name = dwarf_diename(&die) ?: "";
    bool is_text = false, is_slice = false;
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        is_text |= g_str_has_suffix(texts[i], ",") ? g_str_has_prefix(name, texts[i]) : g_str_equal(name, texts[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(slices); i++)
        is_slice |= g_str_has_prefix(name, slices[i]);
    if (!(is_text || is_slice) || !unit_take_extent(type, "data_ptr", "length", false, out))
        return false;
    out->kind = is_text ? CONTENTS_TEXT : CONTENTS_SEQUENCE;
    out->pointer = is_text ? type_pointer_to(&type_char, arena) : out->pointer;
    return true;
}

bool recognise_rust(const struct type *type, struct contents *out, struct arena *arena)
{
    Dwarf_Die die = type->die;
    if (die_language(&die) != DW_LANG_Rust)
        return false;
    if (type->has_variants)
        return take_enum(type, out, arena);
    if (unit_is_class(type, "alloc::string::", "String") || unit_is_class(type, "std::path::", "PathBuf"))
        return unit_take_extent(type, "buf", "len", true, out);
    if (unit_is_class(type, "alloc::vec::", "Vec"))
        return take_vector(type, out, arena);
    if (unit_is_class(type, "alloc::rc::", "Rc") || unit_is_class(type, "alloc::sync::", "Arc"))
        return take_counted_pointer(type, out, arena);
    return take_slice(type, out, arena);
}
