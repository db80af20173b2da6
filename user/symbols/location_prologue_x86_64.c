#include "symbols/abi.h"

const struct location *location_before_prologue(const struct location_site *site, const struct location *location,
                                                struct arena *arena)
{
    g_autoptr(GArray) kept = g_array_new(false, false, sizeof(struct piece));
    for (size_t i = 0; site->is_entry && location && i < location->count; i++) {
        const struct piece *piece = &location->pieces[i];
        if (piece->kind == PIECE_CONSTANT || piece->kind == PIECE_VECTOR ||
            (piece->kind == PIECE_REGISTER && !abi_is_preserved(piece->number)))
            g_array_append_vals(kept, piece, 1);
    }
    return location_new((struct piece *)(void *)kept->data, kept->len, arena);
}
