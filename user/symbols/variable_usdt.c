/* The arguments of a USDT probe, whose note gives a size and an operand for each. */
#include <stdlib.h>
#include <string.h>

#include "arch/abi.h"
#include "symbols/variable.h"

enum {
    MAX_USDT_ARGUMENTS = 12
};

/* SIZE@OPERAND, where a negative size means signed, and an "f" after it floating point. Old notes have no size. */
static struct variable usdt_argument(struct binary *binary, const char *text, uint64_t address, struct arena *arena)
{
    static const struct type type_float = {TYPE_FLOAT, "float", sizeof(float), .alignment = sizeof(float)};
    const char *at = strchr(text, '@');
    long size = at ? strtol(text, NULL, 10) : 8;
    uint64_t bytes = size < 0 ? -(uint64_t)size : (uint64_t)size;
    if (!bytes || bytes > VM_COPY_MAX)
        return (struct variable){0};
    struct variable variable = {.location = abi_operand(binary, at ? at + 1 : text, address, bytes, arena)};
    if (bytes > sizeof(uint64_t) || (bytes & (bytes - 1)))
        variable.type = type_array_of(type_integer(MIN(bytes & -bytes, sizeof(uint64_t)), false), bytes, arena);
    else if (at && at[-1] == 'f')
        variable.type = bytes == sizeof(double) ? &type_double : &type_float;
    else if (at)
        variable.type = type_integer(bytes, size < 0);
    variable.may_be_pointer = size == sizeof(uint64_t);
    return variable;
}

struct variables variables_of_usdt(struct binary *binary, const struct usdt_note *note, struct arena *arena)
{
    g_auto(GStrv) words = g_strsplit(note->arguments, " ", -1);
    struct variable *items = arena_new(arena, struct variable, MAX_USDT_ARGUMENTS);
    size_t count = 0;
    for (char **word = words; *word && count < MAX_USDT_ARGUMENTS; word++) {
        if (!**word)
            continue;
        items[count] = usdt_argument(binary, *word, note->address, arena);
        items[count].name = argument_name(count, arena);
        count++;
    }
    return (struct variables){items, count};
}
