#include "symbols/variable_go.h"

#include "arch/abi.h"

static const struct piece *first_register(const struct location *location)
{
    const struct piece *piece = location ? location->pieces : NULL;
    return piece && !piece->offset && (piece->kind == PIECE_REGISTER || piece->kind == PIECE_VECTOR) ? piece : NULL;
}

/* Passes over the registers of parameters that are not listed. NULL if the value cannot begin there. */
static const struct location *place_at(struct abi_call *call, const struct type *type, const struct piece *anchor,
                                       bool *has_skipped, struct arena *arena)
{
    for (struct abi_call before = *call;; *has_skipped = true) {
        struct abi_call after = before;
        const struct location *location = abi_go_next_value(&after, type, arena);
        const struct piece *first = first_register(location);
        if (!first || first->kind != anchor->kind)
            return NULL;
        if (first->number == anchor->number) {
            *call = after;
            return location;
        }
        ++*(anchor->kind == PIECE_VECTOR ? &before.vectors : &before.registers);
    }
}

static bool is_in_memory(const struct location *location)
{
    return location && location->count == 1 && location->pieces->kind == PIECE_MEMORY;
}

static bool has_vectors(const struct location *location)
{
    for (size_t i = 0; location && i < location->count; i++) {
        if (location->pieces[i].kind == PIECE_VECTOR)
            return true;
    }
    return false;
}

void go_place_arguments(struct variable *items, size_t count, struct arena *arena)
{
    /* A place without an anchor is believed once a later anchor shows that no parameter was missing. */
    g_autofree const struct location **unconfirmed = g_new0(const struct location *, count);
    struct abi_call call = {0};
    for (size_t i = 0, confirmed = 0; i < count; i++) {
        const struct location *told = items[i].location;
        const struct piece *anchor = first_register(told);
        if (!anchor) {
            const struct location *placed = abi_go_next_value(&call, items[i].type, arena);
            unconfirmed[i] = has_vectors(placed) ? NULL : placed;
            items[i].location = !placed && !call.is_lost && is_in_memory(told) ? told : NULL;
            continue;
        }
        bool has_skipped = false;
        const struct location *placed = place_at(&call, items[i].type, anchor, &has_skipped, arena);
        items[i].location = placed ?: type_is_word(items[i].type) ? told : NULL;
        call.is_lost |= !placed;
        for (; anchor->kind == PIECE_REGISTER && confirmed < i; confirmed++) {
            if (placed && !has_skipped && unconfirmed[confirmed])
                items[confirmed].location = unconfirmed[confirmed];
        }
    }
}
