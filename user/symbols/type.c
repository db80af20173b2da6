#include "symbols/type.h"

#include <string.h>

#include "symbols/dies.h"

enum {
    MAX_NESTING = 64,
    MAX_DIMENSIONS = 8,
};

/* Keeps sums and products of sizes and offsets far from overflow. */
static const uint64_t MAX_TYPE_SIZE = UINT64_C(1) << 40;

struct type_cache {
    GHashTable *by_die;
    struct arena arena;
    unsigned nesting;
};

const struct type type_void = {.name = "void", .passing = PASSED_UNKNOWN};
const struct type type_bool = {TYPE_BOOL, "bool", 1, .alignment = 1};
const struct type type_char = {TYPE_INTEGER, "char", 1, 1, .is_signed = true, .is_char = true};
const struct type type_double = {TYPE_FLOAT, "double", 8, .alignment = 8};
static const struct type type_unknown = {.name = "?", .passing = PASSED_UNKNOWN};

const struct type *type_integer(size_t size, bool is_signed)
{
    static const struct type integers[] = {
        {TYPE_INTEGER, "unsigned char", 1, 1, .is_signed = false},
        {TYPE_INTEGER, "signed char", 1, 1, .is_signed = true},
        {TYPE_INTEGER, "unsigned short", 2, 2, .is_signed = false},
        {TYPE_INTEGER, "short", 2, 2, .is_signed = true},
        {TYPE_INTEGER, "unsigned int", 4, 4, .is_signed = false},
        {TYPE_INTEGER, "int", 4, 4, .is_signed = true},
        {TYPE_INTEGER, "unsigned long", 8, 8, .is_signed = false},
        {TYPE_INTEGER, "long", 8, 8, .is_signed = true},
    };
    return &integers[2 * (g_bit_storage(size) - 1) + is_signed];
}

/* Of the part of its name that comes before an array's dimensions. */
static int base_length(const struct type *type)
{
    return (int)strcspn(type->name, type->kind == TYPE_ARRAY ? "[" : "");
}

const struct type *type_pointer_to(const struct type *target, struct arena *arena)
{
    int base = base_length(target);
    g_autofree char *name = target->name[base]
                                ? g_strdup_printf("%.*s (*)%s", base, target->name, target->name + base)
                                : g_strconcat(target->name, g_str_has_suffix(target->name, "*") ? "*" : " *", NULL);
    struct type *pointer = arena_new(arena, struct type, 1);
    *pointer = (struct type){TYPE_POINTER, arena_strdup(arena, name), 8, 8, .target = target};
    return pointer;
}

const struct type *type_array_of(const struct type *element, uint64_t size, struct arena *arena)
{
    g_autofree char *name = g_strdup_printf("%.*s[%" G_GUINT64_FORMAT "]%s", base_length(element), element->name,
                                            size / element->size, element->name + base_length(element));
    struct type *array = arena_new(arena, struct type, 1);
    *array = (struct type){TYPE_ARRAY,         arena_strdup(arena, name),     size,
                           element->alignment, .count = size / element->size, .target = element};
    return array;
}

static void cache_destroy(void *data)
{
    struct type_cache *cache = data;
    g_hash_table_unref(cache->by_die);
    arena_deinit(&cache->arena);
    g_free(cache);
}

static struct type_cache *cache_of(struct binary *binary)
{
    static const char key;
    struct type_cache *cache = binary_attachment(binary, &key);
    if (!cache) {
        cache = g_new0(struct type_cache, 1);
        cache->by_die = g_hash_table_new(NULL, NULL);
        binary_attach(binary, &key, cache, cache_destroy);
    }
    return cache;
}

struct arena *type_arena(struct binary *binary)
{
    return &cache_of(binary)->arena;
}

static void read_complex(struct type *type, struct arena *arena)
{
    struct type *part = arena_new(arena, struct type, 1);
    struct member *members = arena_new(arena, struct member, 2);
    *part = (struct type){TYPE_FLOAT, "float", type->size / 2, .alignment = type->size / 2};
    members[0] = (struct member){.name = "real", .type = part};
    members[1] = (struct member){.name = "imag", .type = part, .offset = part->size};
    type->kind = TYPE_STRUCT;
    type->is_complex = true;
    type->alignment = part->size;
    type->members = members;
    type->count = 2;
}

static void read_base(struct type *type, struct arena *arena)
{
    uint64_t encoding = die_number_or(&type->die, DW_AT_encoding, 0);
    /* Sixteen bytes can also be an IEEE quadruple, which has another layout and travels in other registers. */
    bool is_extended = strstr(type->name, "long double");
    type->alignment = type->size;
    if (encoding == DW_ATE_complex_float && (type->size == 8 || type->size == 16 || (type->size == 32 && is_extended)))
        return read_complex(type, arena);
    if (!type->size || type->size > 16 || (type->size & (type->size - 1)))
        return;
    switch (encoding) {
    case DW_ATE_boolean:
        type->kind = TYPE_BOOL;
        break;
    case DW_ATE_float:
        if (type->size == 4 || type->size == 8 || (type->size == 16 && is_extended))
            type->kind = TYPE_FLOAT;
        break;
    case DW_ATE_signed:
    case DW_ATE_signed_char:
    case DW_ATE_unsigned:
    case DW_ATE_unsigned_char:
    case DW_ATE_UTF:
        type->kind = TYPE_INTEGER;
        type->is_signed = encoding == DW_ATE_signed || encoding == DW_ATE_signed_char;
        type->is_char = type->size == 1 && g_str_equal(type->name, "char");
    }
}

static void read_enum(struct type *type, struct arena *arena)
{
    const struct type *underlying = type_of(type->binary, &type->die);
    type->size = type->size ?: underlying->size;
    if (type->size != 1 && type->size != 2 && type->size != 4 && type->size != 8)
        return;
    g_autoptr(GArray) all = g_array_new(false, false, sizeof(struct enumerator));
    Dwarf_Die child;
    type->is_signed = underlying->is_signed;
    FOR_EACH_CHILD (child, &type->die) {
        struct enumerator one = {dwarf_diename(&child), die_number_or(&child, DW_AT_const_value, 0)};
        if (dwarf_tag(&child) != DW_TAG_enumerator || !one.name)
            continue;
        type->is_signed |= underlying == &type_void && (int64_t)one.value < 0;
        g_array_append_val(all, one);
    }
    struct enumerator *enumerators = arena_copy(arena, all->data, all->len * sizeof(*enumerators));
    for (size_t i = 0; i < all->len; i++) {
        enumerators[i].name = arena_strdup(arena, enumerators[i].name);
        enumerators[i].value = word_extend(enumerators[i].value, type->size * 8, type->is_signed);
    }
    type->kind = TYPE_ENUM;
    type->alignment = type->size;
    type->enumerators = enumerators;
    type->count = all->len;
}

static void read_array(struct type *type, struct arena *arena)
{
    uint64_t counts[MAX_DIMENSIONS];
    size_t dimensions = 0;
    Dwarf_Die child;
    FOR_EACH_CHILD (child, &type->die) {
        if (dimensions == MAX_DIMENSIONS)
            return;
        counts[dimensions++] = die_element_count(&child);
    }
    const struct type *element = type_of(type->binary, &type->die);
    while (dimensions--) {
        struct type *array = dimensions ? arena_copy(arena, type, sizeof(*type)) : type;
        /* A row of unknown length leaves the distance between rows unknown. */
        if (!element->size || counts[dimensions] > MAX_TYPE_SIZE / element->size)
            return;
        array->kind = TYPE_ARRAY;
        if (dimensions && counts[dimensions])
            array->name = type_array_of(element, counts[dimensions] * element->size, arena)->name;
        array->target = element;
        array->count = counts[dimensions];
        array->size = array->count * element->size;
        array->passing = element->passing;
        array->is_vector = die_flag(&type->die, DW_AT_GNU_vector);
        array->alignment = array->is_vector ? array->size : element->alignment;
        element = array;
    }
}

/* False for a member without a fixed place: a virtual base. */
static bool place_member(Dwarf_Die *die, struct member *member)
{
    Dwarf_Attribute attribute;
    Dwarf_Word offset = 0;
    if (dwarf_attr(die, DW_AT_data_member_location, &attribute) && dwarf_formudata(&attribute, &offset) != 0) {
        Dwarf_Op *ops;
        size_t count;
        if (dwarf_getlocation(&attribute, &ops, &count) != 0 || count != 1 || ops->atom != DW_OP_plus_uconst)
            return false;
        offset = ops->number;
    }
    uint64_t bit_size = die_number_or(die, DW_AT_bit_size, 0);
    uint64_t bit = offset * 8 + die_number_or(die, DW_AT_data_bit_offset, 0);
    /* The older attribute counts from the most significant bit of a storage unit. */
    if (dwarf_hasattr(die, DW_AT_bit_offset))
        bit += die_number_or(die, DW_AT_byte_size, member->type->size) * 8 - die_number_or(die, DW_AT_bit_offset, 0) -
               bit_size;
    member->offset = bit / 8;
    member->bit_offset = bit % 8;
    member->bit_size = bit_size;
    if (bit_size && (bit_size > 64 || !type_is_word(member->type)))
        *member = (struct member){.name = member->name, .type = &type_unknown, .offset = member->offset};
    return member->offset < MAX_TYPE_SIZE;
}

/* What a class's own functions say about how it is passed, for compilers that do not state it. */
struct special_members {
    enum type_passing passing;
    bool suppresses_copy, can_be_copied;
};

/* The tag of a function's first declared parameter if that is a reference to `class`, or else 0. */
static int reference_to_class(Dwarf_Die *function, Dwarf_Die *class, bool *has_more)
{
    g_autoptr(GArray) parameters = g_array_new(false, false, sizeof(Dwarf_Die));
    die_append_parameters(function, parameters);
    Dwarf_Die reference, target;
    size_t first = 0;
    while (first < parameters->len && die_flag(&g_array_index(parameters, Dwarf_Die, first), DW_AT_artificial))
        first++;
    *has_more = parameters->len > first + 1;
    if (first == parameters->len || !die_follow(&g_array_index(parameters, Dwarf_Die, first), DW_AT_type, &reference) ||
        dwarf_peel_type(&reference, &reference) != 0 || !die_follow(&reference, DW_AT_type, &target) ||
        dwarf_peel_type(&target, &target) != 0 || g_strcmp0(dwarf_diename(&target), dwarf_diename(class)) != 0)
        return 0;
    int tag = dwarf_tag(&reference);
    return tag == DW_TAG_reference_type || tag == DW_TAG_rvalue_reference_type ? tag : 0;
}

static void note_member_function(Dwarf_Die *function, Dwarf_Die *class, struct special_members *special)
{
    const char *name = dwarf_diename(function) ?: "", *class_name = dwarf_diename(class) ?: "";
    size_t length = strcspn(class_name, "<");
    bool is_deleted = die_flag(function, DW_AT_deleted), has_more;
    bool is_provided = !is_deleted && !die_flag(function, DW_AT_artificial) &&
                       die_number_or(function, DW_AT_defaulted, DW_DEFAULTED_no) != DW_DEFAULTED_in_class;
    if (die_number_or(function, DW_AT_virtuality, 0) || (name[0] == '~' && is_provided)) {
        special->passing = PASSED_BY_REFERENCE;
    } else if (g_str_equal(name, "operator=")) {
        special->suppresses_copy |= reference_to_class(function, class, &has_more) == DW_TAG_rvalue_reference_type;
    } else if (strncmp(name, class_name, length) == 0 && !name[length] &&
               reference_to_class(function, class, &has_more)) {
        /* With more parameters it is a copy constructor only if they have defaults, which DWARF leaves out. */
        if (is_provided)
            special->passing = MAX(special->passing, has_more ? PASSED_UNKNOWN : PASSED_BY_REFERENCE);
        special->suppresses_copy |= is_deleted && !has_more;
        special->can_be_copied |= !is_deleted && !has_more;
    }
}

static enum type_passing passing_of(Dwarf_Die *class, const struct special_members *special)
{
    uint64_t stated = die_number_or(class, DW_AT_calling_convention, 0);
    if (stated)
        return stated == DW_CC_pass_by_reference ? PASSED_BY_REFERENCE : PASSED_BY_VALUE;
    return special->suppresses_copy && !special->can_be_copied ? PASSED_BY_REFERENCE : special->passing;
}

/* clang only declares the string of a C++ library, whose namespace then tells its size. */
static void read_declared(struct type *type)
{
    if (!g_str_has_prefix(dwarf_diename(&type->die) ?: "", "basic_string<char,"))
        return;
    g_autofree char *scopes = die_scopes(&type->die);
    type->size = g_str_equal(scopes, "std::__cxx11::") ? 32 : g_str_equal(scopes, "std::__1::") ? 24 : 0;
    type->kind = type->size ? TYPE_STRUCT : TYPE_OPAQUE;
    type->alignment = sizeof(uint64_t);
    type->passing = PASSED_BY_REFERENCE;
}

static void read_struct(struct type *type, struct arena *arena)
{
    if (dwarf_hasattr(&type->die, DW_AT_declaration))
        return read_declared(type);
    g_autoptr(GArray) members = g_array_new(false, false, sizeof(struct member));
    struct special_members special = {0};
    Dwarf_Die child;
    type->alignment = 1;
    FOR_EACH_CHILD (child, &type->die) {
        int tag = dwarf_tag(&child);
        type->has_variants |= tag == DW_TAG_variant_part;
        if (tag == DW_TAG_subprogram && special.passing != PASSED_BY_REFERENCE)
            note_member_function(&child, &type->die, &special);
        if ((tag != DW_TAG_member && tag != DW_TAG_inheritance) || dwarf_hasattr(&child, DW_AT_declaration))
            continue;
        struct member member = {arena_strdup(arena, dwarf_diename(&child)), type_of(type->binary, &child),
                                .is_base = tag != DW_TAG_member};
        if (member.is_base)
            member.name = member.type->name;
        special.passing = MAX(special.passing, member.type->passing);
        if (!place_member(&child, &member)) {
            special.passing = PASSED_BY_REFERENCE;
            continue;
        }
        type->alignment = MAX(type->alignment, die_number_or(&child, DW_AT_alignment, member.type->alignment));
        g_array_append_val(members, member);
    }
    type->kind = TYPE_STRUCT;
    type->is_union = dwarf_tag(&type->die) == DW_TAG_union_type;
    type->alignment = die_number_or(&type->die, DW_AT_alignment, type->alignment);
    type->members = arena_copy(arena, members->data, members->len * sizeof(struct member));
    type->count = members->len;
    type->passing = type->has_variants ? PASSED_UNKNOWN : passing_of(&type->die, &special);
}

static void read_type(struct type *type, struct arena *arena)
{
    Dwarf_Die definition;
    int tag = dwarf_tag(&type->die);
    const char *name = type->name;
    if (die_follow(&type->die, DW_AT_signature, &definition)) {
        *type = *type_from_die(type->binary, &definition);
        return;
    }
    switch (tag) {
    case DW_TAG_typedef:
    case DW_TAG_const_type:
    case DW_TAG_volatile_type:
    case DW_TAG_restrict_type:
    case DW_TAG_atomic_type:
        *type = *type_of(type->binary, &type->die);
        type->name = name;
        /* clang passes an atomic struct in memory, and gcc does not. */
        if (tag == DW_TAG_atomic_type && type->kind == TYPE_STRUCT)
            type->passing = PASSED_UNKNOWN;
        break;
    case DW_TAG_base_type:
        return read_base(type, arena);
    case DW_TAG_enumeration_type:
        return read_enum(type, arena);
    case DW_TAG_array_type:
        return read_array(type, arena);
    case DW_TAG_structure_type:
    case DW_TAG_class_type:
    case DW_TAG_union_type:
        return read_struct(type, arena);
    case DW_TAG_pointer_type:
    case DW_TAG_reference_type:
    case DW_TAG_rvalue_reference_type:
        type->kind = TYPE_POINTER;
        type->size = type->alignment = sizeof(uint64_t);
        type->is_reference = tag != DW_TAG_pointer_type;
        type->leads_to_value = type->is_reference || g_str_has_prefix(name, "alloc::boxed::Box<") ||
                               (name[0] == '&' && die_language(&type->die) == DW_LANG_Rust);
    }
}

const struct type *type_from_die(struct binary *binary, Dwarf_Die *die)
{
    struct type_cache *cache = cache_of(binary);
    const struct type *known = g_hash_table_lookup(cache->by_die, die->addr);
    if (known || cache->nesting == MAX_NESTING)
        return known ?: &type_unknown;
    /* A type that contains itself finds this in its place. */
    g_hash_table_insert(cache->by_die, die->addr, (void *)&type_unknown);
    g_autofree char *name = type_declaration(die, "");
    struct type *type = arena_new(&cache->arena, struct type, 1);
    *type = (struct type){.name = arena_strdup(&cache->arena, name), .binary = binary, .die = *die};
    type->size = MIN(die_number_or(die, DW_AT_byte_size, 0), MAX_TYPE_SIZE);
    cache->nesting++;
    read_type(type, &cache->arena);
    cache->nesting--;
    if (type->kind == TYPE_OPAQUE)
        type->passing = PASSED_UNKNOWN;
    g_hash_table_insert(cache->by_die, die->addr, type);
    return type;
}

const struct type *type_of(struct binary *binary, Dwarf_Die *owner)
{
    Dwarf_Die die;
    if (die_follow(owner, DW_AT_type, &die))
        return type_from_die(binary, &die);
    return dwarf_hasattr_integrate(owner, DW_AT_type) ? &type_unknown : &type_void;
}

const struct type *type_target(const struct type *pointer)
{
    if (!pointer->target) {
        /* Only types of the cache lack a target, and those are not constant. */
        struct type *cached = (struct type *)pointer;
        cached->target = type_of(cached->binary, &cached->die);
    }
    return pointer->target;
}
