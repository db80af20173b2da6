#include "symbols/contents.h"

#include "symbols/contents_units.h"

static contents_unit *const units[] = {recognise_libstdcxx, recognise_libcxx, recognise_rust, recognise_go};

static bool shows_members;

const struct contents *type_contents(const struct type *type)
{
    if (type->contents || type->lacks_contents || type->kind != TYPE_STRUCT || !type->binary)
        return type->contents;
    /* Only types of the cache have a binary, and those are not constant. */
    struct type *cached = (struct type *)type;
    struct arena *arena = type_arena(type->binary);
    cached->lacks_contents = true;
    for (size_t i = 0; i < G_N_ELEMENTS(units) && !type->contents; i++) {
        struct contents found = {0};
        if (units[i](type, &found, arena))
            cached->contents = arena_copy(arena, &found, sizeof found);
    }
    return type->contents;
}

const struct contents *type_shown_contents(const struct type *type)
{
    const struct contents *contents = type_contents(type);
    return contents && (!shows_members || contents->is_made_up || type->has_variants) ? contents : NULL;
}

void contents_show_members(void)
{
    shows_members = true;
}

const struct type *type_of_extent(enum contents_kind kind, const struct type *element, struct arena *arena)
{
    struct contents contents = {kind, true, .pointer = type_pointer_to(element, arena), .count = sizeof(uint64_t)};
    g_autofree char *name = g_strconcat(element->name, "[]", NULL);
    struct type type = {TYPE_STRUCT, arena_strdup(arena, name), 2 * sizeof(uint64_t), sizeof(uint64_t),
                        .contents = arena_copy(arena, &contents, sizeof contents)};
    return arena_copy(arena, &type, sizeof type);
}
