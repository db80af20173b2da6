#include "symbols/variable_go.h"

#include "arch/abi.h"
#include "symbols/go_functions.h"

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

static bool has_vectors(const struct location *location)
{
    for (size_t i = 0; location && i < location->count; i++) {
        if (location->pieces[i].kind == PIECE_VECTOR)
            return true;
    }
    return false;
}

/* Those values of a call that are on the stack. */
struct stack_layout {
    const struct location **arguments, **results; /* NULL for a value in registers */
};

static uint64_t take_room(uint64_t *used, const struct type *type)
{
    uint64_t alignment = CLAMP(type->alignment, 1, sizeof(uint64_t)), offset = (*used + alignment - 1) & -alignment;
    *used = offset + type->size;
    return offset;
}

static void end_area(uint64_t *used)
{
    *used = (*used + sizeof(uint64_t) - 1) & -sizeof(uint64_t);
}

/* Values in registers take room in `spill`. */
static const struct location **lay_out(struct function *function, bool results, uint64_t *used, uint64_t *spill,
                                       struct arena *arena)
{
    g_autoptr(GArray) values = function_parameters(&function->die, results);
    const struct location **locations = arena_new(arena, const struct location *, values->len + 1);
    struct abi_call call = {0};
    for (size_t i = 0; i < values->len; i++) {
        const struct type *type = type_of(function->binary, &g_array_index(values, struct parameter, i).declared);
        if (abi_go_next_value(&call, type, arena))
            take_room(spill, type);
        else
            locations[i] = abi_on_stack(take_room(used, type), type->size, arena);
    }
    end_area(used);
    end_area(spill);
    return call.is_lost ? NULL : locations;
}

/* DWARF may leave a parameter out. It has not if the listed ones need as much room as Go's own table gives. */
static bool find_stack_layout(struct function *function, struct stack_layout *layout, struct arena *arena)
{
    uint64_t used = 0, spill = 0, unspilt = 0;
    layout->arguments = lay_out(function, false, &used, &spill, arena);
    layout->results = lay_out(function, true, &used, &unspilt, arena);
    uint32_t room;
    return layout->arguments && layout->results && used &&
           go_function_argument_room(function->binary, function->entry, &room) && room == used + spill;
}

struct variables go_results(struct function *function, struct arena *arena)
{
    g_autoptr(GArray) results = function_parameters(&function->die, true);
    struct variable *items = arena_new(arena, struct variable, results->len);
    struct stack_layout layout;
    bool has_layout = function->go_uses_registers && find_stack_layout(function, &layout, arena);
    struct abi_call call = {.is_lost = !function->go_uses_registers};
    for (size_t i = 0; i < results->len; i++) {
        g_autofree char *name = i ? g_strdup_printf("retval%zu", i) : NULL;
        items[i].name = arena_strdup(arena, name);
        items[i].type = type_of(function->binary, &g_array_index(results, struct parameter, i).declared);
        items[i].location = abi_go_next_value(&call, items[i].type, arena) ?: has_layout ? layout.results[i] : NULL;
    }
    return (struct variables){items, results->len};
}

void go_place_arguments(struct function *function, struct variable *items, size_t count, struct arena *arena)
{
    struct stack_layout layout;
    bool has_layout = find_stack_layout(function, &layout, arena);
    /* A place without an anchor is believed once a later anchor shows that no parameter was missing. */
    g_autofree const struct location **unconfirmed = g_new0(const struct location *, count);
    struct abi_call call = {0};
    for (size_t i = 0, confirmed = 0; i < count; i++) {
        const struct location *told = items[i].location;
        const struct piece *anchor = first_register(told);
        if (!anchor) {
            const struct location *placed = abi_go_next_value(&call, items[i].type, arena);
            unconfirmed[i] = has_vectors(placed) ? NULL : placed;
            items[i].location = placed || call.is_lost || !has_layout ? NULL : layout.arguments[i];
            continue;
        }
        bool has_skipped = false;
        const struct location *placed = place_at(&call, items[i].type, anchor, &has_skipped, arena);
        items[i].location = placed ?: type_is_word(items[i].type) ? told : NULL;
        call.is_lost |= !placed;
        for (size_t k = i; placed && has_skipped && k < count; k++)
            items[k].is_unnumbered = true;
        for (; anchor->kind == PIECE_REGISTER && confirmed < i; confirmed++) {
            if (placed && !has_skipped && unconfirmed[confirmed])
                items[confirmed].location = unconfirmed[confirmed];
        }
    }
}
